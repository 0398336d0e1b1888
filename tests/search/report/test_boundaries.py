import random
import shlex
import sys

import pytest

from data.store.reader import Store
from data.store.stores import Stores
from models.history import DecodingScore
from models.settings import Decoding
from search.cli.arguments import command_line
from search.record.description import DataRecord
from search.record.folder import open_run
from search.record.journal import JournalWriter
from search.report.boundaries import advise
from search.report.commands import searched_space, widening
from search.report.importance import importances, scale_of
from search.report.ranges import ranges_table
from search.report.run_view import RunView
from search.report.sections import self_critical_section
from tests.helpers import read_events, read_json, read_trials, space_from
from tests.search.events import complete, epoch, started
from tests.search.made_up import run_without_ray

CUSTOM = """
from typing import Annotated, Literal
from pydantic import Field
import captune

class Net(captune.Captioner):
    class Options(captune.Options):
        shift: Annotated[float, Field(le=2)] = 0.0
        groups: Literal[1, 2, 4, 16] = 1

    def start(self, image):
        return self.recurrent.start(len(image))
"""


@pytest.fixture
def won_by(tmp_path, demo_store):
    """A made-up run of a space, whose first trial has the `wanted` values and leads."""

    def make(parameters, wanted, epochs=None, decodings=None, rest=""):
        space = space_from(tmp_path, f"parameters: {{{parameters}}}\n{rest}")
        rng, end = random.Random(0), complete(1, 1)
        end.decodings = decodings or end.decodings
        events = [started(1, space.parameters.draw_matching(wanted, rng))]
        events += [*(epochs or [epoch(1, 1, 1, last=True)]), end]
        for number in range(2, 20):
            events += [started(number, space.parameters.draw(rng)), epoch(number, 1, 0)]
        with open_run(tmp_path / "run", space, DataRecord.of(Stores(demo_store)), 0) as folder:
            JournalWriter(folder.journal).append(*events)
        return RunView.of(folder)

    return make


def followed(run, folder):
    """The entries that the advice changes, once its command has been read as a user's would be."""
    if not (changes := advise(run).changes):
        return {}
    flags = command_line().parse_args(shlex.split(widening(run, changes).line)[1:])
    wider = space_from(folder, searched_space(run), *flags.set)
    assert all(wider.parameters.find(record.start.parameters) for record in run.run_state)
    return {key.partition(".")[2]: entry for key, entry in changes.items()}


def span(low, high, **more):
    return {"low": low, "high": high, **more}


@pytest.mark.parametrize(
    ("name", "entry", "value", "wider"),
    [
        ("learning_rate", span(1e-4, 0.1, log=True), 1e-4 * 1000**0.93, span(1e-4, 1, log=True)),
        ("learning_rate", span(1e-4, 0.1, log=True), 1.5e-4, span(1e-5, 0.1, log=True)),
        ("learning_rate", span(1e-4, 0.1, log=True), 3e-3, None),  # 3% of the way, if linear
        ("learning_rate", [0.01, 1e-4, 1e-3], 0.01, [0.01, 1e-4, 1e-3, 0.1]),
        ("learning_rate", [1e-4, 1e-3], 1e-3, None),
        ("hidden_size", [128, 256, 384], 384, [128, 256, 384, 512]),
        ("hidden_size", [128, 256, 384], 128, [64, 128, 256, 384]),
        ("hidden_size", [16, 17, 512], 17, None),
        ("hidden_size", span(64, 500, step=64), 448, span(64, 576, step=64)),
        ("hidden_size", span(64, 512, step=64), 64, span(32, 512, step=32)),
        ("hidden_size", span(16, 256, log=True), 17, span(8, 256, log=True, step=1)),
        ("hidden_size", list(range(8, 24)), 22, None),
        ("layers", [1, 2, 3], 1, None),
        ("layers", span(2, 3), 3, None),
        ("weight_decay", [0, 1e-4, 1e-3], 0, None),
        ("gradient_clip", [1, 2, 4], 1, [0.5, 1, 2, 4]),
        ("image_dropout", span(0, 0.5), 0.01, None),
        ("image_dropout", span(0.03, 0.5), 0.04, span(0, 0.5)),
        ("image_dropout", span(0, 0.8), 0.79, span(0, 0.9)),
        ("image_dropout", span(0.1, 0.5, step=0.1), 0.1, span(0, 0.5, step=0.1)),
        ("patience", [1, 2, 4, "none"], 4, None),
        ("patience", [1, 2, 4, "none"], "none", None),
        ("max_epochs", [4, 8, 16], 16, None),  # It stopped early.
    ],
)
def test_an_edge_goes_by_the_parameters_own_scale(won_by, tmp_path, name, entry, value, wider):
    run = won_by(f"{name}: {entry}", {name: value})
    assert followed(run, tmp_path) == ({name: wider} if wider else {})
    assert len(advise(run).sentences) == bool(wider)


@pytest.mark.parametrize(
    ("sizes", "wanted", "wider"),
    [
        ("heads: 8, hidden_size: [256, 384, 768]", {"hidden_size": 256}, [168, 256, 384, 768]),
        ("heads: [2, 4, 6], hidden_size: 300", {"heads": 6}, [2, 4, 6, 10]),
    ],
)
def test_a_transformer_is_widened_to_what_can_be_built(won_by, tmp_path, sizes, wanted, wider):
    run = won_by(f"architecture: transformer, {sizes}", wanted)
    assert followed(run, tmp_path) == dict.fromkeys(wanted, wider)


def test_a_command_that_can_take_nothing_over_says_so(won_by):
    command = widening(won_by("cell: gru", {}), {"decoding.max_length": [10, 15, 20, 25]})
    assert "training anew" in command.purpose


def test_only_what_was_drawn_counts_as_searched(won_by):
    run = won_by(
        "architecture: [merge, transformer], optimizer: [adam, adamw], "
        "max_epochs: {by: optimizer, adam: 2, adamw: 3}, "
        "weight_decay: {low: 1e-5, high: 0.1, log: true, when: {optimizer: adamw}}",
        {"architecture": "transformer"},
    )
    assert {"layers", "feature_norm", "max_epochs"} < set(run.varying)
    assert set(importances(run)) == {"architecture", "optimizer", "weight_decay"}
    assert scale_of(run, "weight_decay") == "log"


def test_only_the_winners_branch_is_widened_and_what_depends_on_it_follows(won_by, tmp_path):
    run = won_by(
        "optimizer: [adam, sgd], layers: [1, 2, 3], lr_scheduler: step, "
        "learning_rate: {by: optimizer, adam: [0.001, 0.002, 0.004], sgd: [0.1, 0.2, 0.4]}, "
        "step_factor: [0.25, 0.5, 1], hidden_size: {by: layers, 1: 32, 2: 16, 3: 8}, "
        "output_dropout: {values: 0.1, when: {layers: [2, 3]}}, "
        "image_dropout: {values: [0, 0.1, 0.2], when: {optimizer: adam}}",
        {"optimizer": "sgd", "learning_rate": 0.4, "layers": 3, "step_factor": 1},
    )
    rates = {"by": "optimizer", "adam": [0.001, 0.002, 0.004], "sgd": [0.1, 0.2, 0.4, 0.8]}
    assert followed(run, tmp_path) == {
        "layers": [1, 2, 3, 4],
        "hidden_size": {"by": "layers", "1": 32, "2": 16, "3": 8, "4": 8},
        "learning_rate": rates,
        "output_dropout": {"values": 0.1, "when": {"layers": [2, 3, 4]}},
    }


@pytest.mark.parametrize(
    ("wanted", "wider"),
    [
        ({"shift": 2, "groups": 4}, {"groups": [1, 2, 4, 16]}),
        ({"shift": 0, "groups": 1}, {"shift": [-1, 0, 1, 2]}),
    ],
)
def test_a_custom_architectures_bounds_hold_without_the_module(
    won_by, tmp_path, monkeypatch, wanted, wider
):
    (tmp_path / "bounded.py").write_text(CUSTOM)
    run = won_by("architecture: 'bounded:Net', shift: [0, 1, 2], groups: [1, 2, 4]", wanted)
    assert followed(run, tmp_path) == wider
    monkeypatch.setitem(sys.modules, "bounded", None)
    command = widening(run, advise(run).changes)
    assert "holds your module `bounded`" in command.purpose
    assert "--reuse run --out run-wider" in command.line
    next(tmp_path.glob("*.py")).unlink()
    command = widening(run, advise(run).changes)
    assert "this run's path for RUN" in command.purpose
    assert "--reuse RUN " in command.line


@pytest.mark.parametrize(("score", "wider"), [(0.9, {"beam_width": [1, 3, 5, 7]}), (1, {})])
def test_a_beam_is_widened_if_the_widest_was_best(won_by, tmp_path, score, wider):
    scores = {5: 1, 3: score, 1: 0.5}
    decodings = [DecodingScore(decoding=Decoding(beam_width=w), score=s) for w, s in scores.items()]
    run = won_by("cell: gru", {}, decodings=decodings, rest="decoding: {beam_width: [1, 3, 5]}")
    assert followed(run, tmp_path) == wider


@pytest.mark.parametrize(
    ("kept", "after", "wider"),
    [
        ("yyyy", "40.0%", {"max_epochs": [2, 4], "self_critical_epochs": [2, 4]}),
        ("ynyy", "40.0%", {"self_critical_epochs": [2, 4]}),
        ("yyyn", "30.0%", {"max_epochs": [2, 4]}),
        ("ynnn", "10.0%", {}),
    ],
)
def test_self_critical_epochs_are_told_from_the_others(won_by, tmp_path, kept, after, wider):
    epochs = [epoch(1, number, number, last=number == 4) for number in range(1, 5)]
    for n, (report, is_kept) in enumerate(zip(epochs, kept, strict=True), start=1):
        facts = {"is_best": is_kept == "y", "unfinished_share": n / 10, "words_used": 100 - n}
        report.result = report.result.model_copy(update=facts | {"self_critical": n > 2})
    run = won_by("max_epochs: 2, self_critical_epochs: 2", {}, epochs)
    assert followed(run, tmp_path) == wider
    endings, words, _ = self_critical_section(run).tables[0].rows
    assert endings[1:] == ["20.0%" if kept[1] == "y" else "10.0%", after]
    assert words[1] == ("98" if kept[1] == "y" else "99")


def test_the_reports_command_takes_over_the_run_and_goes_beyond_it(
    runs, tmp_path, monkeypatch, no_report
):
    monkeypatch.chdir(runs / "plain")
    [line] = (n for n in (runs / "plain/report.md").read_text().splitlines() if "captune run" in n)
    flags = command_line().parse_args(shlex.split(line)[1:])
    assert flags.out.resolve() == runs / "plain-wider"
    wider = run_without_ray(
        tmp_path / "wider",
        Store(runs / "store"),
        *flags.set,
        f"trials={flags.trials}",
        text=flags.space.read_text(),
        reuse=flags.reuse,
    )
    assert read_json(wider / "run.json")["space"]["data"].startswith("store@sha256:")
    assert [row["max_epochs"] for row in read_trials(wider)] == ["2", "2", "4", "4"]
    taken = [e["trial"] for e in read_events(wider, "trial_started") if e["reused_from"]]
    assert set(taken) == {1, 2}


def test_a_run_that_goes_on_loses_the_table_of_its_earlier_winner(released, captune):
    captune("report", "finished").succeeded()
    (released / "finished/summary.json").unlink()
    assert (released / "finished/results.tex").exists()
    captune("report", "finished").succeeded()
    assert not (released / "finished/results.tex").exists()


def test_a_released_run_gets_the_new_report(released, captune):
    captune("report", "finished").succeeded()
    captune("run", "finished/searched_space.yaml", "--data", "store", "--dry-run").succeeded()
    assert read_json(released / "finished/gallery.json")["exhibits"][0]["by_temperature"]["5"]
    page = (released / "finished/report.html").read_text()
    assert "<dt>0.4</dt>" in page
    assert "<dt>5</dt>" not in page
    assert all(words in page for words in ("version 1", "The ranges searched", "only 2 seeds"))


@pytest.mark.parametrize(("width", "penalty", "shown"), [(1, 0, ""), (3, 0.5, "0.5")])
def test_only_a_winner_with_a_beam_has_a_length_penalty(won_by, width, penalty, shown):
    best = DecodingScore(decoding=Decoding(beam_width=width, length_penalty=penalty), score=1)
    rest = "decoding: {beam_width: [1, 3], length_penalty: [0.5, 1]}"
    rows = ranges_table(won_by("cell: gru", {}, decodings=[best], rest=rest)).rows
    assert ["decoding.length_penalty", "0.5, 1", shown] in rows
