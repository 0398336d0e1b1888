"""A disk that really fills, which takes a mount and so a host of its own."""

from tests.helpers import read_json, read_trials

SPACE = """
finalists: none
parameters: {hidden_size: 16, max_epochs: 25, patience: none}
"""
SEARCH = "exec python -m search.run space.yaml --out disk/run"


def test_a_full_disk_is_a_clear_error_and_the_run_continues(network):
    laptop = network.add("laptop")
    (laptop.home / "space.yaml").write_text(SPACE)
    laptop.run("mkdir disk && mount -t tmpfs -o size=20m tmpfs disk").succeeded()
    command = laptop.start(SEARCH)
    command.wait_until(lambda: "epoch 2" in command.err)
    laptop.run("until test -e full; do cat /dev/zero >> disk/filler; sleep 0.05; done &")
    result = command.finish()
    (laptop.home / "full").touch()
    assert result.status == 1
    assert "Traceback" not in result.err
    assert "No space left" in result.err
    assert "the same command then continues" in result.err.splitlines()[-1]
    laptop.run("sleep 1; rm disk/filler").succeeded()
    assert "epoch 1:" not in laptop.run(SEARCH).succeeded().err
    laptop.run("cp -r disk/run run").succeeded()
    assert read_trials(laptop.home / "run")[0]["epochs"] == "25"
    assert read_json(laptop.home / "run" / "summary.json")["best"]["state"] == "complete"
