"""`objective: module:function`."""

import shutil
import sys
from statistics import fmean

import pytest

from models.metrics.custom import MetricError
from search.record.folder import OtherSearchError
from tests.helpers import make_store, read_events, read_json, read_trials, write_space
from tests.search.made_up import run_without_ray

pytestmark = pytest.mark.usefixtures("no_report")

SPACE = """
objective: mine:overlap
finalists: {top: 2, seeds: 2}
parameters:
  {hidden_size: [8, 16], min_token_count: 1, learning_rate: 0.05, batch_size: 4, max_epochs: 2}
decoding: {max_length: [1, 4]}
"""
# It is negative and far from 1, and spoils its arguments.
METRIC = """
from pathlib import Path
import torch

def overlap(captions, references, images):
    if Path("down").exists() and Path("down").read_text() in images:
        raise ConnectionError("the judge is away")
    shared = [set(c.split()) & set(r.pop().split()) for c, r in zip(captions, references)]
    captions.clear(), images.reverse()
    return torch.tensor([10.0 * len(words) - 100 for words in shared], requires_grad=True)
"""
HELD_OUT = [["A dog naps."], ["A cat!"], ["A dog runs."]]
KEY = "mine:overlap"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    train = [["A dog runs."], ["A cat naps."]] * 9
    return make_store(
        tmp_path_factory.mktemp("custom") / "s", train=train, val=HELD_OUT, test=HELD_OUT
    )


@pytest.fixture
def write_metric(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        sys.modules.pop("mine", None)
        (tmp_path / "mine.py").write_text(text)

    write(METRIC)
    yield write
    sys.modules.pop("mine", None)


def test_it_chooses_the_winner_and_is_reported_with_no_import(
    store, write_metric, tmp_path, captune
):
    run = run_without_ray(tmp_path / "run", store, text=SPACE)
    best = read_json(run / "summary.json")["best"]
    assert (best["decoding"]["max_length"], best["score"]) == (4, best["val"][KEY]["mean"])
    assert all(-100 <= float(row["score"]) < 0 for row in read_trials(run))
    results = read_json(run / "test_captions.json")
    expected = [
        10 * len(set(result["caption"].split()) & set(truth[:-1].lower().split())) - 100
        for result, [truth] in zip(results, HELD_OUT, strict=True)
    ]
    assert [result["scores"][KEY] for result in results] == expected
    figure = best["test"][KEY]
    assert figure["low"] < figure["mean"] < figure["high"]

    flags = ("--seed", best["seed"], "--threads", 1, "--out", "again")
    assert KEY in captune("train", run / "best_config.yaml", *flags).succeeded().out
    assert read_json(tmp_path / "again" / "metrics.json")["test"][KEY] == fmean(expected)

    plain = run_without_ray(tmp_path / "plain", store, "objective=cider", text=SPACE)
    twin = shutil.copytree(run, tmp_path / "twin")
    write_metric("raise SystemExit('imported')")
    captune("report", run).succeeded()
    for name in ("report.html", "report.md", "results.tex"):
        assert KEY in (run / name).read_text()
    assert KEY in captune("info", run).succeeded().out
    assert KEY in captune("compare", run, twin).succeeded().out
    assert KEY not in captune("compare", run, plain).succeeded().out
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero (mine.py, line 2)"),
        ("[1 / (len(c.split()) - 1) for c in captions]", "ZeroDivisionError"),
        ("__import__('sys').exit(0)", "raised SystemExit"),
        ("0.5", "returned 0.5 for 3 images"),
        ("None", "returned None for 3 images"),
        ("dict.fromkeys(range(3), 1)", "returned {0: 1, 1: 1, 2: 1}"),
        ("[1, 2]", "returned 2 scores for 3 images"),
        ("[[1], [2], [3]]", "gave [1], and no finite number"),
        ("[1, float('nan'), 3]", "gave nan, and no finite number, for 'a dog naps' of val1.jpg"),
        ("['1', '2', '3']", "gave '1'"),
    ],
)
def test_one_that_misbehaves_is_refused_before_the_first_trial(
    store, write_metric, tmp_path, captune, returned, words
):
    write_metric(f"def overlap(captions, references, images):\n    return {returned}")
    space = write_space(tmp_path, SPACE)
    captune("run", space, "--data", store.path, "--local", "--out", "run").refused(KEY, words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("__main__:overlap", "Move it into a file such as mine.py"),
        ("mine:overlab", "Check the name after the colon"),
        ("mine.py:overlap", "such as mine, not its file"),
        ("absent:overlap", "Put the module in the current folder"),
        ("mine:torch", "is not a function"),
        ("mine.overlap", "as module:function"),
    ],
)
def test_a_name_that_leads_to_no_function_is_explained(
    write_metric, tmp_path, captune, name, words
):
    space = write_space(tmp_path, SPACE.replace(KEY, name))
    captune("run", space, "--dry-run").refused("line 2: objective", words)


def test_a_later_failure_loses_nothing_even_if_it_takes_an_edit(
    store, write_metric, tmp_path, captune, monkeypatch
):
    def search(name, *overrides, **options):
        return run_without_ray(tmp_path / name, store, *overrides, text=SPACE, **options)

    def trained(run):
        return [epoch for epoch in read_events(run, "epoch_ended") if not epoch["reused_from"]]

    (tmp_path / "down").write_text("test0.jpg")
    with pytest.raises(MetricError, match=r"the judge is away \(mine.py, line 7\)"):
        search("run")
    write_metric(METRIC.replace("down", "never"))
    with pytest.raises(OtherSearchError, match=r"mine\.py was edited"):
        search("run")
    mended = search("mended", reuse=[tmp_path / "run"])
    assert not trained(mended)

    write_metric(METRIC.replace("down", "never").replace("- 100", "- 99"))
    assert trained(search("changed", "finalists=none", reuse=[tmp_path / "run"]))
    assert "was changed between them" in captune("compare", mended, "changed").succeeded().err

    write_metric("raise SystemExit('imported')")
    shutil.move("mine.py", mended)
    monkeypatch.chdir(mended)
    monkeypatch.syspath_prepend(mended)  # as under `python -m`
    captune("train", "best_config.yaml", "--out", "again").refused("lies inside")
