"""The headline use, from a laptop, on the shipped cluster.yaml. The tests go in order."""

import shlex
import shutil
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import captune
from data.store.reader import Store
from tests.cluster.hosts import ADDRESSES, CUSTOM_MODULE, HOME
from tests.gpu.stand_in import HEALTHY, install
from tests.helpers import ROOT, make_two_stores, read_events, read_json, read_trials

# It imports another of the user's modules, which must travel with it.
ARCHITECTURES = """
from torch.utils import _python_dispatch
from custom import Held

class OnCpu(Held):
    def to(self, device):
        # Whole epochs would take too long on the GPUs' stand-in, or under its arithmetic.
        if _python_dispatch._get_current_dispatch_mode():
            _python_dispatch._pop_mode()
        return self

class Broken(Held):
    def start(self, image):
        return 1 / 0
"""
# With the space's two optimizers, these make four trials.
PARAMETERS = {
    "architecture": "networks:OnCpu",
    "learning_rate": "[0.01,0.02]",
    "hidden_size": 8,
    "embedding_size": 8,
    "image_embedding_size": 8,
    "weight_decay": 0,
    "lr_scheduler": "none",
    "batch_size": 200,
    "max_epochs": 4,
    "patience": "none",
}
TINY = "exec python -m search.run spaces/lstm_concat.yaml --data demo " + shlex.join(
    f"--set=parameters.{name}={value}" for name, value in PARAMETERS.items()
)
SEARCH = (
    f"{TINY} --trials 4 --gpus-per-trial 0.5 --set asha=none "
    "--set 'decoding.temperature=[0, 0.5]' --set 'finalists={top: 1, seeds: 2}'"
)
# Only the workers have two cores. With no GPU asked for, no process is started to test one.
ON_A_WORKERS_CPUS = "--cpus-per-trial 2 --gpus-per-trial 0"


@pytest.fixture(scope="module")
def site(network):
    laptop, head = network.add("laptop"), network.add("head", '{"CPU": 1}')
    workers = [network.add(name, '{"CPU": 2, "GPU": 1}') for name in ("worker1", "worker2")]
    text = (ROOT / "cluster.yaml").read_text().replace("YOUR_SSH_USER", "root")
    text = text.replace("YOUR_HEAD_ADDRESS", head.address)
    text = text.replace("YOUR_WORKER_ADDRESSES", ", ".join(worker.address for worker in workers))
    config = YAML(typ="safe").load(text)
    config["setup_commands"][0] = f"ln -sfn {sys.prefix} ~/captune/venv"
    for worker in workers:
        machine = install(worker.home / "gpus", HEALTHY, seen_at=f"{HOME}/gpus")
    settings = " ".join(f"{name}={value}" for name, value in machine.items())
    starting = config["worker_start_ray_commands"]
    starting[-1] = f"export {settings}; {starting[-1]}"
    YAML().dump(config, laptop.home / "cluster.yaml")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, laptop.home)
    shutil.copy(CUSTOM_MODULE, laptop.home)
    (laptop.home / "networks.py").write_text(ARCHITECTURES)
    laptop.run("ray up --yes cluster.yaml").succeeded()
    run = laptop.home / "runs" / "lstm_concat-demo"
    return SimpleNamespace(laptop=laptop, head=head, workers=workers, run=run)


def epochs(run):
    return read_events(run, "epoch_ended")


def test_a_search_outlives_a_worker_a_cut_link_ctrl_c_and_a_stop(site):
    laptop, (survivor, victim), run = site.laptop, site.workers, site.run
    for worker in site.workers:
        worker.hold(after_epochs=1)

    def trials_by_node():
        found = defaultdict(set)
        for epoch in epochs(run):
            found[epoch["node"]].add(epoch["trial"])
        return found

    command = laptop.start(SEARCH)
    command.wait_until(lambda: [len(trials) for trials in trials_by_node().values()] == [2, 2])
    assert command.err.startswith(f"Running on the cluster captune (head {site.head.address})")
    assert set(trials_by_node()) == {"worker1", "worker2"}
    assert not read_events(run, "trial_ended")  # So the four are running side by side.
    command.wait_until(lambda: len(list((run / "tensorboard").glob("trial-*/events.*"))) >= 4)
    for host in (site.head, *site.workers):
        [copy] = (host.home / ".cache" / "captune" / "copies").iterdir()
        assert copy.name == Store(copy).content_hash == read_json(run / "run.json")["data"]["hash"]
    mapped = survivor.run("cat /proc/[0-9]*/maps | grep features.arrow").out.splitlines()
    assert len(mapped) == 2
    assert len({tuple(line.split()[4:]) for line in mapped}) == 1

    orphans = trials_by_node()["worker2"]
    victim.power_off()
    [on_head] = (site.head.home / "captune" / "runs").glob("*/run")
    laptop.set_link("down")
    survivor.hold(after_epochs=3)
    command.wait_until(lambda: "link to the head is lost" in command.err)
    command.wait_until(lambda: len(epochs(on_head)) > len(epochs(run)) + 2)
    laptop.set_link("up")
    command.wait_until(lambda: "link is back" in command.err)

    command.send("INT")
    detached = command.finish()
    assert (detached.status, "Detached" in detached.err) == (130, True)
    command = laptop.start(SEARCH)
    command.wait_until(lambda: "Attached to the job" in command.err)
    command.wait_until(lambda: command.err.count("lost its worker") == 2)
    assert "Stopped" in laptop.run("captune stop runs/lstm_concat-demo").succeeded().out
    assert command.finish().status == 143
    assert "unfinished" in {row["state"] for row in read_trials(run)}

    survivor.release()
    # With both cores for a trial, only one Ray worker has to start.
    assert "Winner: trial" in laptop.run(f"{SEARCH} --cpus-per-trial 2").succeeded().out
    assert [row["state"] for row in read_trials(run)] == ["complete"] * 4
    for trial in orphans:
        reports = [e for e in epochs(run) if (e["trial"], e["repeat"]) == (trial, 0)]
        assert [e["result"]["epoch"] for e in reports if e["node"] == "worker1"] == [2, 3, 4]


def test_the_run_folder_is_back_on_the_laptop(site, monkeypatch, demo_store):
    assert read_json(site.run / "summary.json")["best"]["confirmed"]
    assert "data: demo" in (site.run / "best_config.yaml").read_text()
    assert (site.run / "report.html").stat().st_size
    assert len(list((site.run / "checkpoints").iterdir())) == 3
    monkeypatch.syspath_prepend(site.laptop.home)
    assert captune.load_model(site.run / "model").caption_features(demo_store.features[:1])[0]


def test_the_dashboard_is_closed_to_the_network_and_wants_a_token(site):
    ask = "python -c 'import urllib.request as r; r.urlopen(\"http://%s:8265/api/jobs/\")'"
    assert "Connection refused" in site.laptop.run(ask % site.head.address).err
    assert "401" in site.head.run(ask % "127.0.0.1").err


def test_a_job_that_fails_gives_its_status_and_its_reason(site):
    broken = f"{TINY} --out broken --trials 1 --set parameters.architecture=networks:Broken"
    result = site.laptop.run(f"{broken} {ON_A_WORKERS_CPUS}")
    assert result.status == 1
    assert "ZeroDivisionError" in result.err.split("error: ")[-1]


def test_several_stores_and_a_users_metric_travel(site):
    make_two_stores(home := site.laptop.home)
    (home / "judge.py").write_text("def length(captions, *_):\n    return map(len, captions)")
    (home / "two.yaml").write_text(
        "{objective: 'judge:length', finalists: none, parameters: {hidden_size: 8, max_epochs: 1}}"
    )
    site.laptop.run(
        f"captune run two.yaml --data a=narrow --data b=wide --out two {ON_A_WORKERS_CPUS}"
    ).succeeded()
    assert [row["node"].startswith("worker") for row in read_trials(home / "two")] == [True] * 2
    summary = read_json(home / "two" / "summary.json")
    assert summary["best"]["test"]["judge:length"]["mean"] > 0
    assert [best["features"] for best in summary["encoders"]] == ["a", "b"]
    assert "b: wide@sha256:" in (home / "two" / "best_config.yaml").read_text()


def test_check_describes_the_clusters_nodes(site):
    report = site.laptop.run("captune check --gpus-per-trial 1").succeeded().out
    assert "head (1 core, 0 GPUs)" in report
    assert "NVIDIA A100, driver 580.65.06" in report.partition("worker1 (2 cores, 1 GPU)")[2]
    assert not list((site.head.home / "captune").glob("check-*"))


def test_a_version_mismatch_is_named_before_any_trial(site):
    (info := site.laptop.home / "older" / "optuna-4.0.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: optuna\nVersion: 4.0.0\n")
    site.laptop.run(f"PYTHONPATH=older {TINY} --out older/run").refused("optuna", "4.0.0", "head")
    assert not read_events(site.laptop.home / "older" / "run", "trial_started")


def test_a_cluster_that_does_not_answer_is_an_error_that_offers_local(site):
    site.head.set_link("down")
    result = site.laptop.run(f"{TINY} --out unreachable")
    site.head.set_link("up")
    assert result.status == 1
    assert ADDRESSES["head"] in result.err.splitlines()[-1]
    assert "--local" in result.err.splitlines()[-1]


def test_after_ray_down_the_run_goes_on_locally(site):
    site.laptop.run("ray down --yes cluster.yaml").succeeded()
    assert "gcs_server" not in site.head.run("cat /proc/[0-9]*/comm").out
    site.head.power_off()
    site.laptop.run(f"{SEARCH} --cluster cluster.yaml").refused("not up")
    result = site.laptop.run(f"{SEARCH} --gpus-per-trial 0").succeeded()
    assert result.err.startswith("Running on a local Ray")
    assert "started" not in result.err
