"""`captune train`, and what `captune run` settles before Ray starts."""

import sys
from importlib import metadata
from pathlib import Path

import pytest

from data.errors import CaptuneError
from data.io.cache import cache_path
from data.store.stores import Stores
from search.api.stores import open_stores, space_on
from search.cli.prompts import choose_data
from search.console.output import printable
from search.console.table import Table
from search.record.description import DataRecord
from search.record.folder import open_run
from search.space.loading import load_space
from tests.helpers import ROOT, Command, Terminal, make_store, read_json, write_space

CONFIG = """
parameters: {hidden_size: 16, max_epochs: 2, learning_rate: 0.02, min_token_count: 1}
decoding: {beam_width: [1, 2]}
"""
METRICS = {
    "cider", "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l",
    "sentence_bleu1", "sentence_bleu4_only", "vocabulary_used", "loss",
}  # fmt: skip


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_space(tmp_path, CONFIG)


def test_train_writes_a_model_its_captions_and_its_metrics(captune, config, demo_store):
    result = captune("train", config, "--out", "out").succeeded()
    assert result.err.startswith("DEMO DATA")
    assert result.out.splitlines()[-1].startswith("DEMO DATA")
    metrics = read_json(Path("out/metrics.json"))
    assert (metrics["epochs"], metrics["vocabulary_size"], metrics["demo"]) == (2, 36, True)
    assert set(metrics["val"]) == set(metrics["test"]) == METRICS
    captions = read_json(Path("out/test_captions.json"))
    assert sum(c["scores"]["cider"] for c in captions) / 100 == pytest.approx(
        metrics["test"]["cider"]
    )
    scored = captune("score", "out/test_captions.json", "--references", demo_store.path).succeeded()
    assert f"{metrics['test']['cider']:.4f}" in scored.out


def test_the_test_captions_change_nothing_but_the_test_scores(captune, config):
    known = {"train": [["a dog runs"], ["a cat naps"]] * 9, "val": [["a dog naps"], ["a cat"]]}
    for name, test in (("a", [["a dog"], ["a cat"]]), ("b", [["naps naps naps"], ["yak"]])):
        make_store(Path(name), **known, test=test)
        captune("train", config, "--data", name, "--out", f"out-{name}").succeeded()
    for file in ("model/weights.safetensors", "model/vocabulary.json", "val_captions.json"):
        assert Path("out-a", file).read_bytes() == Path("out-b", file).read_bytes()
    assert len({read_json(Path(f"out-{name}/metrics.json"))["test"]["loss"] for name in "ab"}) == 2


def test_train_refuses_a_space_with_choices_left(captune):
    result = captune("train", "spaces/inject_vs_merge.yaml", "--out", "unused")
    result.refused("architecture", "hidden_size", "--set")


def test_a_diverged_training_exits_with_1(captune, config):
    result = captune("train", config, "--out", "out", "--set", "parameters.learning_rate=1e9")
    assert result.status == 1
    assert "diverged" in result.err


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_folder_of_the_users_is_left_alone(captune, config, command):
    captune(command, config, "--out", ".").refused("space.yaml", "--out")
    captune(command, config, "--out", "space.yaml").refused("is a file")
    assert [entry.name for entry in Path().iterdir()] == ["space.yaml"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--data", "stores/absent"], ["stores/absent does not exist"]),
        (["--set", "data=stores/absent"], ["stores/absent does not exist"]),
        (["--data", "."], ["not a store"]),
        (["--data", "flickr30k"], ["request form", "captune prepare"]),
        (["--time-budget", "soon"], ["30m"]),
        (["--time-budget", "30"], ["30m"]),
        (["--trials", "0"], ["--trials"]),
        (["--gpus-per-trial", "1"], ["--gpus-per-trial 1", "0 GPUs"]),
        (["--set", "parameters.min_token_count=99999"], ["Lower min_token_count"]),
    ],
)
def test_bad_input_to_run_is_refused_before_anything_is_written(captune, config, flags, words):
    captune("run", config, *flags).refused(*words)
    assert not Path("runs").exists()


def test_another_search_under_the_same_out_is_refused_with_the_difference(
    captune, config, demo_store
):
    make_store(Path("other"), train=[["a"]], val=[["a"]], test=[["a"]])
    with open_run(Path("run"), load_space(config), DataRecord.of(Stores(demo_store)), seed=0):
        captune("run", config, "--out", "run").refused("Another process")
    for flags, difference in [
        (["--set", "parameters.hidden_size=8"], "parameters.hidden_size was 16, and is now 8"),
        (["--set", "finalists.top=all"], "`finalists.top: all` was off"),
        (["--seed", "1"], "--seed was 0"),
        (["--data", "other"], "differs from the run's data"),
    ]:
        captune("run", config, "--out", "run", *flags).refused(difference)


def chosen(in_space, flag=None):
    space = {"data": in_space, "parameters": {}}
    return open_stores(space_on(space, choose_data(space_on(space, flag, ())), ())).first


def test_a_named_set_comes_from_the_cache_or_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("CAPTUNE_CACHE", str(tmp_path))
    with pytest.raises(CaptuneError, match=r"(?s)captune prepare coco2014.*--data demo"):
        chosen("coco2014")
    make_store(cache_path("coco2014"), train=[["a"]], val=[["a"]], test=[["a"]])
    assert chosen("coco2014").manifest.name == "coco2014"
    assert chosen("coco2014", flag="demo").manifest.demo


def test_a_terminal_user_is_asked_before_the_demo_stands_in(monkeypatch):
    untimed = Table("", ["Data"], [])
    monkeypatch.setattr("search.estimate.datasets.table_of_choices", lambda *_: untimed)
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdin", Terminal("y\ndemo\ndownload\n"))
    assert chosen("flickr8k").manifest.demo
    with pytest.raises(CaptuneError, match=r"127\.0\.0\.1:9/Flickr8k_text\.zip could not be"):
        chosen("flickr8k")


def test_the_bare_program_lists_its_commands_and_the_module_is_the_program(captune):
    assert "search for the best captioner" in captune().succeeded().out
    with Command("-m", "captune", "--version", cwd=ROOT) as command:
        assert command.finish().succeeded().out == f"captune {metadata.version('captune')}\n"


def test_control_characters_never_reach_the_terminal():
    assert printable("a\x1b[2J\rb\né") == "a\\x1b[2J\\x0db\né"


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["train", "space.yaml", "--out", "out"], ["ray", "optuna", "tensorboard", "matplotlib"]),
        (["prepare", "demo", "--out", "store"], ["ray", "optuna", "torch"]),
        (["run", "space.yaml", "--dry-run"], ["ray"]),
        (["--help"], ["ray", "optuna", "torch"]),
    ],
)
def test_a_command_works_without_the_libraries_that_it_has_no_use_for(config, arguments, absent):
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); "
        f"from search.cli import main; sys.exit(main({arguments}))"
    )
    with Command("-c", program, cwd=config.parent, PYTHONPATH=str(ROOT)) as command:
        assert command.finish().succeeded().out
