"""`--reuse`, with real trainings in this process."""

import json
import shlex
import shutil
import sys

import pytest

from data.errors import InputError
from data.store.reader import Store
from search.cli.arguments import command_line
from search.record.priors import Priors
from tests.helpers import ROOT, make_store, read_events, read_json, read_trials, write_space
from tests.search.conftest import KNOWN, TEST
from tests.search.made_up import run_without_ray

pytestmark = pytest.mark.usefixtures("no_report")

SPACE = """
finalists: {top: 1, seeds: 1}
parameters:
  {hidden_size: [4, 8, 12, 16], min_token_count: 1, learning_rate: [0.03, 1e-5], max_epochs: 4}
decoding: {beam_width: [1, 2]}
"""
WIDER = "parameters.hidden_size=[4, 8, 12, 16, 20]"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("reuse") / "store", **KNOWN, test=TEST)


@pytest.fixture(scope="module")
def earlier(store):
    return run_without_ray(store.path.parent / "earlier", store, text=SPACE)


@pytest.fixture
def later(tmp_path, store, earlier):
    def run(*sets, reuse=(earlier,), out="later", data=store, text=SPACE, seed=0):
        return run_without_ray(tmp_path / out, data, *sets, text=text, reuse=reuse, seed=seed)

    return run


def files_of(run):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in run.rglob("*") if p.is_file()}


def new_epochs(run):
    return [event for event in read_events(run, "epoch_ended") if not event["reused_from"]]


def test_the_same_search_trains_nothing_and_gives_the_same_model(earlier, later):
    run = later()
    assert (new_epochs(run), read_json(run / "summary.json")["core_seconds"]) == ([], 0)
    assert read_trials(run) == read_trials(earlier)
    weights = "model/weights.safetensors"
    assert (run / weights).read_bytes() == (earlier / weights).read_bytes()


def test_a_wider_search_keeps_every_epoch_and_leaves_the_earlier_run_untouched(
    earlier, later, captune
):
    before, run = files_of(earlier), later(WIDER, "finalists.top=9")
    assert files_of(earlier) == before
    assert len(read_trials(run)) == 10
    epochs = [
        (e["trial"], e["repeat"], e["result"]["epoch"]) for e in read_events(run, "epoch_ended")
    ]
    assert len(epochs) == len(set(epochs))
    assert any(epoch["trial"] <= 8 and not epoch["repeat"] for epoch in new_epochs(run))
    spent = new_epochs(run) + [e for e in read_events(run, "trial_ended") if not e["reused_from"]]
    cost = read_json(run / "summary.json")["core_seconds"]
    assert cost == pytest.approx(sum(event["seconds"] for event in spent))
    captune("report", run).succeeded()
    assert "Reused from" in (run / "report.html").read_text()


def test_a_paused_training_goes_on_to_the_scores_of_an_unbroken_one(later):
    only = ("parameters.hidden_size=4", "parameters.learning_rate=1e-5", "finalists=none")
    resumed, unbroken = later(*only), later(*only, "asha=none", reuse=(), out="unbroken")
    assert 0 < len(new_epochs(resumed)) < 4
    # The earlier run's model is the better one, so `model/` does not hold the resumed training.
    ours, theirs = (read_json(run / "summary.json") for run in (resumed, unbroken))
    assert ours["outdone"]["seeds"] == theirs["best"]["seeds"]


def test_runs_are_reused_once_however_often_they_are_named_and_may_then_go(
    earlier, later, tmp_path
):
    copy = shutil.copytree(earlier, tmp_path / "copy")
    run = later(reuse=(copy, earlier, earlier))
    journal = (run / "journal.jsonl").read_text()
    assert read_trials(run) == read_trials(earlier)
    shutil.rmtree(copy)
    assert (later(reuse=(copy, earlier)) / "journal.jsonl").read_text() == journal


@pytest.mark.parametrize(
    "change",
    ["seed", "data", "objective=bleu1", "decoding.max_length=3", "parameters.max_epochs=3"],
)
def test_any_other_result_is_only_a_prior(later, tmp_path, change):
    if change == "data":
        run = later("trials=2", data=make_store(tmp_path / "other", **KNOWN, test=TEST[::-1]))
    else:
        run = later("trials=2", seed=5) if change == "seed" else later("trials=2", change)
    assert len(read_trials(run)) == 2
    assert new_epochs(run) == read_events(run, "epoch_ended")
    assert [len(curves) for curves in Priors.read(run).runs.values()] == [8]


def test_new_decoding_options_are_scored_with_no_training(later):
    run = later("decoding.beam_width=[2, 3]")
    tried = read_json(run / "summary.json")["best"]["decodings"]
    assert (new_epochs(run), {entry["decoding"]["beam_width"] for entry in tried}) == ([], {2, 3})


def test_a_winner_whose_weights_were_not_kept_is_the_only_one_trained_again(later):
    whole = [later("finalists=none", "asha=none", reuse=(), out="whole")]
    best, *others = sorted(read_trials(whole[0]), key=lambda row: -float(row["score"]))
    more = later("finalists=none", "decoding.beam_width=[1, 2, 3]", reuse=whole, out="more")
    assert not new_epochs(more)
    others = [row for row in others if row["hidden_size"] != best["hidden_size"]]
    sizes = sorted({int(row["hidden_size"]) for row in others})
    run = later("finalists=none", f"parameters.hidden_size={sizes}", reuse=whole)
    winner = read_json(run / "summary.json")["outdone"]
    assert winner["score"] == pytest.approx(float(others[0]["score"]))
    assert [epoch["trial"] for epoch in new_epochs(run)] == [winner["trial"]] * 4


def test_results_of_edited_code_are_not_taken_over_or_continued(later, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = tmp_path / "edited_net.py"
    code.write_text("from models.architectures.recurrent import Merge\nclass Net(Merge): ...\n")
    sets = ("parameters.architecture=edited_net:Net", "trials=2")
    first = later(*sets, reuse=(), out="first")
    assert not new_epochs(later(*sets, reuse=[first], out="same"))
    code.write_text(code.read_text() + "# Edited.\n")
    edited = later(*sets, reuse=[first], out="edited")
    assert new_epochs(edited) == read_events(edited, "epoch_ended")
    with pytest.raises(InputError, match=r"edited_net\.py was edited"):
        later(*sets, reuse=(), out="first")


@pytest.mark.parametrize(
    ("failure", "is_taken"),
    [
        ({"cause": "diverged", "reason": "The loss blew up."}, True),
        ({"cause": "error", "reason": "Training diverged, says a custom class."}, False),
        # A journal from before there were causes
        ({"reason": "Training diverged in epoch 1."}, True),
        ({"reason": "Out of memory."}, False),
    ],
)
def test_only_a_failure_that_would_come_again_is_taken_over(
    earlier, later, tmp_path, failure, is_taken
):
    copy = shutil.copytree(earlier, tmp_path / "copy")
    start = {n: v for n, v in read_events(copy, "trial_started")[0].items() if n != "check"}
    end = {"event": "trial_ended", "trial": 1, "state": "failed"} | failure
    (copy / "journal.jsonl").write_text(f"{json.dumps(start)}\n{json.dumps(end)}\n")
    run = later("trials=2", "finalists=none", "asha=none", reuse=[copy])
    failed = [e["reused_from"] for e in read_events(run, "trial_ended") if e["state"] == "failed"]
    assert failed == ["copy"] * is_taken


def test_a_run_of_format_1_is_taken_over(later, tmp_path):
    old = shutil.copytree(ROOT / "tests/formats/version-1-released", tmp_path / "old")
    text, data = (old / "space.yaml").read_text(), Store(old / "store")
    run = later(reuse=[old / "finished"], text=text, data=data)
    for then, now in zip(read_trials(old / "finished"), read_trials(run), strict=True):
        assert now.items() >= (then | {"precision": "float32"}).items() or then["state"] == "pruned"
    assert not any(event["reused_from"] == "" for event in read_events(run, "trial_started")[:6])


def test_what_is_no_run_is_refused_before_a_folder_is_made(captune, store, earlier, tmp_path):
    command = ("run", write_space(tmp_path, SPACE), "--local", "--data", store.path, "--out")
    captune(*command, tmp_path / "new", "--reuse", store.path).refused("is not a run")
    assert not (tmp_path / "new").exists()
    captune(*command, earlier, "--reuse", earlier).refused("own folder")


def test_a_changed_space_is_refused_with_the_command_that_goes_on(
    captune, store, earlier, tmp_path
):
    flags = ("--data", store.path, "--out", earlier, "--set", WIDER, "--local", "--trials", 2)
    (refusal := captune("run", write_space(tmp_path, SPACE), *flags)).refused("hidden_size was")
    program, *words = shlex.split(refusal.err.splitlines()[-1])
    given = command_line().parse_args(words)
    assert (program, given.reuse, given.set, given.trials) == ("captune", [earlier], [WIDER], 10)
    refusal = captune("run", tmp_path / "space.yaml", *flags, "--seed", 9)
    assert "--seed 9 --trials 2 " in refusal.err  # Nothing would be taken over.
    assert (given.out, given.data) == (earlier.with_name("earlier-2"), [str(store.path)])
