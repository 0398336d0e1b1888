"""One real search on Ray Tune, and everything that it should leave behind."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups
from tensorboard.util.tensor_util import make_ndarray

import captune as api
from data.prepare import demo
from models.architectures import configure
from models.device.hardware import usable_cores, use_threads
from models.metrics.registry import CIDER
from models.training.trainer import Trainer
from search.record.journal import Key, read_journal
from search.record.state import RunState
from tests.helpers import (
    BUILT_IN_NAMES,
    Finished,
    read_events,
    read_json,
    read_trials,
    start_search,
)

ARGUMENTS = [
    "spaces/demo.yaml", "--trials", "12", "--set", "finalists={top: 2, seeds: 2}",
    "--set", "parameters.optimizer=[adam, sgd]",
    "--set", "start_with={architecture: merge, optimizer: adam, learning_rate: 0.01}",
]  # fmt: skip


@dataclass
class Search:
    folder: Path
    result: Finished
    processes: list
    listening: set
    live_curves: bool

    @property
    def run(self):
        return self.folder / "runs" / "demo-demo"


def tensorboard(run):
    events = plugin_event_multiplexer.EventMultiplexer()
    events.AddRunsFromDirectory(str(run / "tensorboard"))
    events.Reload()
    return events


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    # A researcher's folder often has files with the names of captune's packages.
    for name in ("models.py", "data.py"):
        (folder / name).write_text("raise SystemExit('the wrong module was imported')")
    run = folder / "runs" / "demo-demo"
    with start_search(*ARGUMENTS, cwd=folder, HOME=str(folder)) as command:
        command.wait_until(lambda: len(read_events(run, "epoch_ended")) > 1)
        processes = command.children
        own = {command.process.pid, *(process.pid for process in processes)}
        listening = {c.laddr.ip for c in psutil.net_connections() if c.pid in own and not c.raddr}
        live_curves = any(
            "loss/val" in tags["tensors"] for tags in tensorboard(run).Runs().values()
        )
        return Search(folder, command.finish().succeeded(), processes, listening, live_curves)


def test_ray_stays_on_loopback_and_leaves_nothing_behind(search):
    assert search.listening
    assert search.listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    _, alive = psutil.wait_procs(search.processes, timeout=20)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not (search.folder / ".ray").exists()


def test_trials_are_distinct_and_some_are_pruned(search):
    trials = read_trials(search.run)
    assert list(trials[0]) == [
        "trial",
        "state",
        "epochs",
        "seconds",
        "node",
        "score",
        *BUILT_IN_NAMES,
        "val_loss",
        "parameter_count",
        "latency_ms",
    ]
    assert len({tuple(row.values())[6:-3] for row in trials}) == 12
    assert {row["state"] for row in trials} == {"complete", "pruned"}
    assert all(int(row["epochs"]) < 8 for row in trials if row["state"] == "pruned")
    assert (trials[0]["architecture"], trials[0]["learning_rate"]) == ("merge", "0.01")
    assert all((row["momentum"] == "") == (row["optimizer"] == "adam") for row in trials)


def test_workers_are_reused_and_keep_to_their_share_of_cores(search):
    epochs = read_events(search.run, "epoch_ended")
    assert len({epoch["worker"] for epoch in epochs if not epoch["repeat"]}) <= usable_cores()
    assert {epoch["threads"] for epoch in epochs} == {max(1, usable_cores() // 12)}


def test_the_best_complete_trials_are_retrained_and_the_best_mean_wins(search):
    summary = read_json(search.run / "summary.json")
    best, finalists = summary["best"], summary["finalists"]
    scores = [float(row["score"]) for row in read_trials(search.run) if row["state"] == "complete"]
    assert sorted(entry["search_score"] for entry in finalists) == sorted(scores)[-2:]
    assert best["val"]["cider"]["mean"] == pytest.approx(max(f["score"] for f in finalists))
    assert best["score"] == pytest.approx(max(entry["score"] for entry in best["decodings"]))
    assert ([seed["seed"] for seed in best["seeds"]], len(best["decodings"])) == ([1, 2], 3)
    assert f"Winner: trial {best['trial']}" in search.result.out


def test_the_winners_captions_fit_their_scenes(search, demo_store):
    model = api.load_model(search.run / "model")
    captions = model.caption_features(demo_store.features[demo_store.rows("test")])
    assert captions == [entry["caption"] for entry in read_json(search.run / "test_captions.json")]
    assert any(f"model:     {caption}" in search.result.out for caption in captions)
    facts = {*demo.RADII, *demo.COLOURS, *demo.SHAPES, *demo.PLACES, *demo.BACKGROUNDS}
    fitting = 0
    for caption, references in zip(captions, demo_store.captions("test"), strict=True):
        stated = facts.intersection(caption.split())
        fitting += len(stated) >= 4 and stated <= set(references[0].split())
    assert fitting >= 60


def test_demo_data_is_announced_first_and_last(search):
    assert search.result.err.startswith("Running on a local Ray of its own, with DEMO DATA")
    assert search.result.out.splitlines()[-1].startswith("DEMO DATA")
    assert read_json(search.run / "summary.json")["demo"]
    assert read_json(search.run / "model" / "model.json")["demo"]


def test_piped_progress_is_plain_lines(search):
    assert "\x1b" not in search.result.err + search.result.out
    assert re.search(r"12 of 12 trials started, \d+ ended, \d+ paused \| best", search.result.err)
    assert "paused after epoch 1" in search.result.err
    assert "promoted, up to epoch 2" in search.result.err


def test_the_folder_holds_no_pickle_and_few_checkpoints(search):
    files = [p for p in search.run.rglob("*") if p.is_file() and "tfevents" not in p.name]
    finalists = read_json(search.run / "summary.json")["finalists"]
    kinds = {"json", "jsonl", "csv", "yaml", "safetensors", "html", "md", "tex", "pdf", "lock"}
    assert {path.name.rpartition(".")[2] for path in files} == kinds
    paused = sum(row["state"] == "pruned" for row in read_trials(search.run))
    assert len(list((search.run / "checkpoints").iterdir())) == paused + 1 + 2 * len(finalists)


def test_a_trial_that_was_paused_has_the_losses_of_an_unbroken_training(search, demo_store):
    paused = {event["trial"] for event in read_events(search.run, "trial_paused")}
    run_state = RunState(CIDER, read_journal(search.run / "journal.jsonl"))
    resumed = next(r for r in run_state.ranking() if r.number in paused and r.state == "complete")
    use_threads(resumed.reports[0].threads)
    unbroken = Trainer(demo_store, configure(resumed.start.parameters))
    for epoch in resumed.epochs:
        assert epoch.val_loss == unbroken.run_epoch().val_loss


def test_tensorboard_and_the_report_show_pauses_and_promotions(search):
    events = tensorboard(search.run)
    for row in read_trials(search.run):
        steps = events.Tensors(Key(int(row["trial"])).file_name, "schedule/paused")
        assert make_ndarray(steps[-1].tensor_proto) == (row["state"] == "pruned")
    pauses, promotions = (
        len(read_events(search.run, f"trial_{k}")) for k in ("paused", "promoted")
    )
    assert f"{pauses} pauses and {promotions} promotions" in (search.run / "report.md").read_text()


def test_tensorboard_has_every_curve_and_sample_captions(search):
    assert search.live_curves
    events = tensorboard(search.run)
    for report in read_events(search.run, "epoch_ended"):
        name, epoch = Key(report["trial"], report["repeat"]).file_name, report["result"]
        tags = {"loss/train": "train_loss", "loss/val": "val_loss", "val/greedy_cider": "objective"}
        for tag, key in (tags | {"learning_rate": "learning_rate"}).items():
            curve = {
                event.step: make_ndarray(event.tensor_proto) for event in events.Tensors(name, tag)
            }
            assert curve[epoch["epoch"]] == pytest.approx(epoch[key])
        texts = [
            str(make_ndarray(event.tensor_proto)) for event in events.Tensors(name, "captions")
        ]
        assert any(epoch["samples"]["demo-400.jpg"] in text for text in texts)
    assert events.Tensors("trial-0001", "photos/validation 1")[0].step == 1
    assert len(events.Tensors(".", "photos of the winner/test, worst 3")) == 1


def test_tensorboards_hparams_table_is_complete(search):
    provider = data_provider.MultiplexerDataProvider(tensorboard(search.run), "")
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=99, allowed_statuses=api_pb2.Status.values()
    )
    table = list_session_groups.Handler(context.RequestContext(), backend, "", request).run()
    for row, trial in zip(table.session_groups, read_trials(search.run), strict=True):
        assert set(row.hparams) == set(BUILT_IN_NAMES)
        assert row.hparams["momentum"].string_value == (trial["momentum"] or "n/a")
        assert row.hparams["hidden_size"].number_value == int(trial["hidden_size"])
        metrics = {metric.name.tag: metric.value for metric in row.metric_values}
        assert metrics["score"] == pytest.approx(float(trial["score"]))


def test_training_the_best_config_gives_the_exported_model_again(search, captune, tmp_path):
    best = read_json(search.run / "summary.json")["best"]
    flags = ("--out", tmp_path, "--seed", best["seed"], "--threads", best["threads"])
    captune("train", search.run / "best_config.yaml", *flags).succeeded()
    for file in ("model/weights.safetensors", "test_captions.json"):
        assert (tmp_path / file).read_bytes() == (search.run / file).read_bytes()
    captune("run", search.run / "best_config.yaml", "--dry-run").succeeded()


def test_a_moved_run_is_extended_by_a_higher_trials(search, search_here, tmp_path):
    moved = shutil.copytree(search.run, tmp_path / "moved")
    search_here(*ARGUMENTS, "--trials", "14", "--out", moved, cwd=tmp_path).succeeded()
    trials = read_trials(moved)
    for before, after in zip(read_trials(search.run), trials, strict=False):
        assert after == before or int(after["epochs"]) > int(before["epochs"])
    assert len({tuple(row.values())[6:-3] for row in trials}) == 14
    assert len(tensorboard(moved).Runs()) == 1 + len(read_events(moved, "trial_started"))
