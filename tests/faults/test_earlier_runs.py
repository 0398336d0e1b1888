"""Runs that earlier versions wrote continue, with the very command that started them."""

import pytest

from tests.helpers import captions_of, read_events, read_json, read_trials


def test_the_unfinished_run_continues_from_its_last_epochs(old, captune, search_here):
    captune("report", old / "run").succeeded()
    before, ended = read_events(old / "run", "epoch_ended"), read_events(old / "run", "trial_ended")
    assert "unfinished" in {row["state"] for row in read_trials(old / "run")}
    began = read_json(old / "run" / "run.json")
    search_here("space.yaml", "--data", "store", "--out", "run", cwd=old).succeeded()
    now = read_json(old / "run" / "run.json")
    if began["format_version"] == 1:
        began["space"]["asha"] |= {"promote": "quota", "disk_gb": 20}
        began["space"]["decoding"] |= {"no_repeat_ngram": 0}
    began["space"].setdefault("portfolio", False)
    assert (now["space"], now["versions"]) == (began["space"], began["versions"])
    epochs = read_events(old / "run", "epoch_ended")
    assert (epochs[: len(before)], read_events(old / "run", "trial_ended")[: len(ended)]) == (
        before,
        ended,
    )
    if began["format_version"] == 3:  # Its last epoch came after its last checkpoint.
        again = epochs.pop(len(before))["result"]
        assert again["val_loss"] == pytest.approx(before[-1]["result"]["val_loss"], rel=1e-3)
    assert len({(e["trial"], e["repeat"], e["result"]["epoch"]) for e in epochs}) == len(epochs)
    assert read_json(old / "run" / "summary.json")["best"]["confirmed"]
    captune("report", old / "run").succeeded()


def test_a_finished_run_gives_its_answer_again_and_is_extended(released, search_here):
    run, command = released / "finished", ("space.yaml", "--data", "store", "--out", "finished")
    table, journal = ((run / name).read_text() for name in ("trials.csv", "journal.jsonl"))
    best, captions = read_json(run / "summary.json")["best"], captions_of(run)
    search_here(*command, cwd=released).succeeded()
    assert ((run / "journal.jsonl").read_text(), captions_of(run)) == (journal, captions)
    assert read_json(run / "summary.json")["best"]["parameters"] == best["parameters"]
    search_here(*command, "--trials", 8, cwd=released).succeeded()
    rows = zip(table.splitlines(), (run / "trials.csv").read_text().splitlines(), strict=False)
    assert all(now.startswith(f"{then},") for then, now in rows)
    assert len(read_trials(run)) == 8
