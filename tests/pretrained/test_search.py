"""Searches of a tiny pretrained model, from the space to the report."""

import os
import pickle
import shlex
import shutil
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest
from ruamel.yaml import YAML

from data.encoders import vision_language
from data.errors import MachineError
from data.store.base_model import base_files, files_key
from data.store.stores import Stores
from models import base_model
from search.cluster.file_server import FileServer
from search.cluster.transport import ClusterStorage
from search.constraints.limits import constraints_on
from search.own_process import in_own_process
from search.record.folder import RunFolder, read_state
from search.record.journal import GuideMeasured, Key
from search.scheduler.coordinator import Coordinator
from search.space import fitting_pretrained
from search.space.fitting import Compute
from search.space.loading import default_space, fit_space, load_space
from search.trial.worker import Storage, run_trial
from tests.helpers import (
    Command,
    captions_of,
    read_events,
    read_json,
    read_trials,
    space_from,
    write_space,
)
from tests.search.made_up import run_without_ray

SPACE = """
trials: 5
startup_trials: 4
finalists: none
asha: {min_epochs: 0.25}
start_with: [{max_epochs: 0, prompt: Say.}]
parameters:
  architecture: pretrained
  prompt: [Say., "Tell <b>`all`</b>."]
  learning_rate: {low: 3e-3, high: 3e-2, log: true}
  max_epochs: {by: prompt, Say.: 0, "Tell <b>`all`</b>.": 1}
  lora_dropout: 0.1
  batch_size: 6
  precision: float32
decoding: {beam_width: [1, 2], max_length: 6}
"""


@pytest.fixture(scope="module")
def searched(tiny, tmp_path_factory):
    """A finished run, and how often it loaded the base model."""
    store, load = tiny().store, vision_language.load_pretrained
    base_model._loaded.clear()
    with mock.patch.object(vision_language, "load_pretrained", side_effect=load) as loading:
        run = run_without_ray(tmp_path_factory.mktemp("search") / "run", store, text=SPACE)
    return run, loading.call_count


@pytest.fixture
def other_process(monkeypatch):
    """Stands in for one, whose imports would take long. It counts the calls."""

    def copied(value):
        return pickle.loads(pickle.dumps(value))

    call = mock.Mock(side_effect=lambda function: copied(copied(function)()))
    for module in ("constraints.profiler", "scheduler.earlier_model", "results.delivery"):
        monkeypatch.setattr(f"search.{module}.in_own_process", call)
    return call


def trained_in(run):
    return next(r for r in read_state(RunFolder(run)) if r.state == "complete" and r.progress)


def test_a_guide_is_never_a_score_and_the_base_is_loaded_once(searched):
    run, loads = searched
    trials = read_trials(run)
    early = [row for row in trials if 0 < float(row["epochs"]) < 1]
    assert early
    assert {(row["state"], row["score"], row["val_loss"]) for row in early} == {("pruned", "", "")}
    assert {event["result"]["epoch"] for event in read_events(run, "epoch_ended")} == {0, 1}
    assert {event["epoch"] for event in read_events(run, "guide_measured")} == {0.25, 0.5}
    assert (trials[0]["state"], trials[0]["learning_rate"], loads) == ("complete", "", 1)
    assert "has no score. Its guide is" in (run / "report.html").read_text()


def test_the_untrained_model_is_a_baseline_with_its_trials_score(searched):
    run, _ = searched
    _, zero_shot = read_json(run / "summary.json")["baselines"]
    assert (zero_shot["name"], zero_shot["prompt"]) == ("zero_shot", "Say.")
    assert zero_shot["val"]["cider"]["mean"] == pytest.approx(float(read_trials(run)[0]["score"]))
    assert "The untrained model" in (run / "report.html").read_text()
    row = f'no training, asked "Say." | {zero_shot["test"]["cider"]["mean"]:.3f}'
    assert row in (run / "model/README.md").read_text()


def test_pausing_at_guides_changes_no_weight(searched, tiny, tmp_path, captune):
    record = trained_in(searched[0])
    config = {"parameters": record.start.parameters, "decoding": {"max_length": 6}}
    YAML().dump(config, file := tmp_path / "config.yaml")
    flags = ("--data", tiny().store.path, "--out", tmp_path / "again", "--threads", 1)
    captune("train", file, *flags).succeeded()
    [again] = read_json(tmp_path / "again" / "metrics.json")["history"]
    assert len(record.guides) == 2
    assert (again["val_loss"], again["objective"]) == (record.best.val_loss, record.best.objective)


def test_the_best_config_trains_again_and_the_run_is_evaluated(searched, tiny, tmp_path, captune):
    run, _ = searched
    best, out = read_json(run / "summary.json")["best"], tmp_path / "again"
    captune("train", run / "best_config.yaml", "--out", out, "--threads", 1).succeeded()
    assert read_json(out / "metrics.json")["test"]["loss"] == best["test"]["loss"]["mean"]
    assert "CIDEr" in captune("evaluate", run, "--data", tiny().store.path).succeeded().out


@pytest.mark.parametrize("needs_a_score", [True, False])
def test_a_deadline_validates_only_while_no_such_trial_is_trained(
    searched, tiny, tmp_path, needs_a_score
):
    run = shutil.copytree(searched[0], tmp_path / "run")
    constraints = constraints_on(space_from(tmp_path, SPACE), stores := Stores(tiny().store), run)
    coordinator = Coordinator(constraints, stores, RunFolder(run), 0)
    paused = next(record for record in coordinator.run_state if record.progress == 0.25)
    spec = coordinator.spec(paused.key, 1)
    assert not spec.guiding.needs_a_score
    spec = replace(spec, deadline=0, guiding=replace(spec.guiding, needs_a_score=needs_a_score))
    last = next(e for e in run_trial(spec, Storage()) if getattr(e, "at_deadline", False))
    assert isinstance(last, GuideMeasured) != needs_a_score
    coordinator.take(last)
    assert 0.25 < paused.progress < 1


def test_reuse_takes_over_guided_trials(searched, tiny, tmp_path, no_report, other_process):
    earlier, sets = searched[0], ("asha.promote=quota", "trials=7")
    run = run_without_ray(tmp_path / "run", tiny().store, *sets, text=SPACE, reuse=[earlier])
    assert other_process.called
    assert len(list(run.glob("checkpoints/*"))) >= len(list(earlier.glob("checkpoints/*")))
    guides = read_events(run, "guide_measured")
    assert len({(guide["trial"], guide["epoch"]) for guide in guides}) == len(guides)
    assert sum(bool(g["reused_from"]) for g in guides) == len(
        read_events(earlier, "guide_measured")
    )
    summary = read_json(run / "summary.json")
    assert [each["name"] for each in summary["baselines"]] == ["nearest", "zero_shot", "reused"]


def test_a_reused_trial_is_timed_here_so_that_a_budget_keeps_time_to_score(
    tiny, tmp_path, no_report, other_process
):
    earlier, sets = tmp_path / "earlier", ("trials=1", "start_with=none", "parameters.max_epochs=2")
    sets += ("parameters.prompt=Say.", "parameters.batch_size=24", "asha.min_epochs=1")
    sets += ("decoding={max_length: 1}",)
    with (  # It ends at its first rung.
        mock.patch.object(Coordinator, "is_done", property(lambda c: bool(c.run_state.leader()))),
        mock.patch.object(Coordinator, "_promote_or_pause"),
    ):
        run_without_ray(earlier, tiny().store, *sets, text=SPACE)
    given = {"text": SPACE, "reuse": [earlier], "budget": 100}
    run = run_without_ray(tmp_path / "run", tiny().store, *sets, **given)
    own = [event.event for event in read_state(RunFolder(run)).events if not event.reused_from]
    assert own.index("trial_timed") < own.index("epoch_ended")


def test_a_base_model_that_will_not_load_fails_no_trial(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(base_model, "_loaded", {})
    monkeypatch.setattr("data.store.encoder.Probe.allows_logits", lambda *_: False)
    with pytest.raises(MachineError, match=r"answers otherwise.* No trial is to blame"):
        run_without_ray(tmp_path / "run", tiny().store, text=SPACE)
    assert not read_events(tmp_path / "run", "trial_ended")


def test_an_earlier_model_that_wins_keeps_its_text(
    searched, tiny, tmp_path, no_report, other_process
):
    earlier, sets = searched[0], ("trials=1", "decoding.max_length=1", "start_with=none")
    with mock.patch("search.results.write.best_earlier_model", lambda kept, *_: kept[0]):
        run = run_without_ray(tmp_path / "run", tiny().store, *sets, text=SPACE, reuse=[earlier])
    assert other_process.call_count == 2
    assert captions_of(run) == captions_of(earlier)
    assert read_json(run / "gallery.json") == read_json(earlier / "gallery.json")


def test_a_latency_limit_is_checked_in_another_process(tiny, tmp_path, search_here, other_process):
    flags = (write_space(tmp_path, SPACE), "--data", tiny().store.path, "--dry-run")
    search_here(*flags, "--set", "limits.latency_ms=0.01", cwd=tmp_path).refused("ms, over the")
    assert other_process.called
    assert in_own_process(os.getpid) != os.getpid()
    with pytest.raises(MachineError, match="died"):
        in_own_process(partial(os._exit, 1))


def test_stores_of_both_kinds_and_self_critical_epochs(tiny, tmp_path, search_here, captune):
    store, plain = tiny().store.path, tmp_path / "plain"
    text = """
    finalists: none
    asha: {min_epochs: 0.5}
    parameters: {architecture: [merge, pretrained], max_epochs: 1, self_critical_epochs: 0.25}
    decoding: {max_length: 4}
    """
    features = tmp_path / "features.npz"
    np.savez(features, names=[name for name, *_ in tiny().store.images()], features=np.eye(24))
    captune("prepare", store, "--features", features, "--out", plain).succeeded()
    flags = (write_space(tmp_path, text), "--data", f"vlm={store}", "--data", f"plain={plain}")
    refusal = search_here(*flags, cwd=tmp_path)
    refusal.refused("--encoder", "--set")
    remedy = shlex.split(refusal.err.strip().splitlines()[-1])
    search_here(*flags, *remedy, "--set", "objective=loss", cwd=tmp_path).refused("tokenizer")
    search_here(*flags, *remedy, "--time-budget", "1h", "--out", "run", cwd=tmp_path).succeeded()
    trials = read_trials(tmp_path / "run")
    [ours] = (row for row in trials if row["architecture"] == "pretrained")
    assert (len(trials), ours["features"], ours["epochs"]) == (3, "vlm", "1.25")


def test_what_cannot_run_is_refused_before_any_work(tiny, tmp_path, search_here, monkeypatch):
    for data in ("demo", "coco2014"):
        flags = ("spaces/pretrained.yaml", "--data", data, "--dry-run")
        search_here(*flags, cwd=tmp_path).refused("--encoder HuggingFaceTB/SmolVLM")
    flags = ("--data", tiny().store.path)
    alone = ("--set", "parameters.architecture=pretrained")
    search_here(*flags, *alone, cwd=tmp_path).refused("spaces/pretrained.yaml")
    monkeypatch.setattr("data.errors.find_spec", lambda name: name != "peft")
    search_here("spaces/pretrained.yaml", *flags, cwd=tmp_path).refused("pip install")
    assert not (tmp_path / "runs").exists()


def test_a_dry_run_sizes_it_unloaded_and_an_estimate_times_it(tiny, tmp_path, search_here):
    flags = ("spaces/pretrained.yaml", "--data", tiny().store.path, "--dry-run")
    base_model._loaded.clear()
    limit = tiny().store.manifest.encoder.language_model.parameters
    search_here(*flags, "--set", f"limits.parameter_count={limit}", cwd=tmp_path).refused("limit")
    assert "lora_rank=16" in search_here(*flags, cwd=tmp_path).succeeded().err
    assert not base_model._loaded
    printed = (
        search_here(*flags, "--estimate", "--time-budget", "20s", cwd=tmp_path).succeeded().err
    )
    assert "the results alone take" in printed
    assert "from a few steps of 1 configuration" in printed


def test_with_no_space_it_is_searched_if_it_can_see_enough_photos(tiny, monkeypatch, caplog):
    stores, space = Stores(tiny().store), load_space(default_space(), data=str(tiny().store.path))
    monkeypatch.setattr(fitting_pretrained, "_CORE_SPEED", 2e6)
    least = fitting_pretrained._Work.on(stores.first, Compute()).least_seconds

    def lengths(seconds):
        fitted = fit_space(space, stores, None, Compute(seconds))
        assert fitted.has_from_scratch
        return fitted.has_pretrained and fitted.to_plain()["parameters"]["max_epochs"]["pretrained"]

    with caplog.at_level("INFO"):
        assert [lengths(times * least) for times in (0.9, 1.1, 20)] == [False, 1, [1, 2]]
    assert caplog.text.count("only decoders from scratch") == 1


def test_a_node_gets_the_base_model_from_the_head_once(searched, tiny, tmp_path, monkeypatch):
    store, files = tiny().store, base_files(tiny().store.manifest.encoder)
    head, key = shutil.copytree(tiny().model, tmp_path / "head"), files_key(store.manifest.encoder)
    server, asked = FileServer({key: head}, tmp_path), []

    class Direct(ClusterStorage):
        def fetch(self, folder, destination):
            asked.append(destination.name)
            destination.write_bytes(server.read(folder, destination.name, 0))

    constraints = constraints_on(space_from(tmp_path, SPACE), Stores(store), searched[0])
    spec = Coordinator(constraints, Stores(store), RunFolder(searched[0]), 0).spec(Key(1), 1)
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path / "node"))
    hidden = tiny().model.rename(tmp_path / "hidden")
    try:
        for worker in ("one", "another"):
            Direct(worker, "", tuple((key, file.name) for file in files)).store(spec)
        assert vision_language.load_pretrained(store.manifest.encoder).probe_logits()
    finally:
        hidden.rename(tiny().model)
    assert asked == [file.name for file in files]


def test_on_ray_one_worker_has_every_trial_and_the_driver_no_base_model(tiny, tmp_path):
    flags = ["--data", str(tiny().store.path), "--out", "run", "--cpus-per-trial", "1", "--local"]
    flags += ["--set", "parameters.prompt=Say.", "--trials", "3"]
    flags += ["--set", "parameters.max_epochs=[0, 1]", "--set", "asha.min_epochs=0.5"]
    program = f"""
import os, sys, search.cli, search.driver
search.driver.write_report = lambda folder: []
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
status = search.cli.main({["run", str(write_space(tmp_path, SPACE)), *flags]})
sys.exit(status or sorted({{"peft", "data.encoders.vision_language"}} & sys.modules.keys()) or 0)
"""
    with Command("-c", program, cwd=tmp_path) as command:
        command.finish(commands=3).succeeded()
    epochs = read_events(run := tmp_path / "run", "epoch_ended")
    assert (
        len({event["trial"] for event in epochs}) > len({event["worker"] for event in epochs}) == 1
    )
    assert read_json(run / "summary.json")["baselines"][1]["name"] == "zero_shot"
