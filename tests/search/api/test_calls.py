"""The functions, as a program calls them. tests/installed has those that start Ray."""

import inspect
import logging
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from pydantic import TypeAdapter, ValidationError

import captune as api
from search.api.arguments import Count, checked
from search.api.isolation import in_subprocess
from search.api.stores import open_stores, space_on
from search.cli.arguments import command_line, keywords_of
from tests.custom_networks import Sharp
from tests.helpers import Command, read_json

TINY = {"parameters": {"hidden_size": 8, "max_epochs": 1}}


def process_state():
    return {
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "environment": dict(os.environ),
        "folder": Path.cwd(),
        "path": list(sys.path),
        "logging": [list(logging.getLogger(name).handlers) for name in ("", "data", "search")],
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist()),
    }


@pytest.mark.parametrize(
    "words",
    [
        "prepare source",
        "run",
        "train space --out out",
        "evaluate run --data store",
        "score results --references source",
    ],
)
def test_the_keywords_are_the_flags_with_their_defaults(words):
    flags = keywords_of(arguments := command_line().parse_args(words.split()))
    keywords = inspect.signature(getattr(api, arguments.command)).parameters
    assert set(flags) == set(keywords)
    for name, keyword in keywords.items():
        if keyword.default is not keyword.empty:
            assert (flags[name] or None) == (keyword.default or None), name


def test_a_training_in_a_thread_is_the_commands_and_leaves_no_trace(tmp_path, captune, capsys):
    space = {"parameters": {"architecture": Sharp, "sharpness": np.float32(2), "max_epochs": 1}}
    flags = {"data": "demo", "threads": 1, "seed": 3, "set": {"parameters.hidden_size": 8}}
    torch.set_num_threads(3)
    before = process_state()
    with ThreadPoolExecutor() as pool:
        metrics = pool.submit(api.train, space, out=tmp_path / "called", **flags).result()
    assert process_state() == before
    assert "epoch 1: train loss" in capsys.readouterr().err
    assert metrics == read_json(tmp_path / "called" / "metrics.json")
    (config := tmp_path / "config.yaml").write_text(
        "parameters: {architecture: tests.custom_networks:Sharp, sharpness: 2, max_epochs: 1}"
    )
    same = ("--threads", 1, "--seed", 3, "--set", "parameters.hidden_size=8")
    captune("train", config, *same, "--out", tmp_path / "typed").succeeded()
    assert read_json(tmp_path / "typed" / "metrics.json")["test"] == metrics["test"]


def test_a_store_is_prepared_and_scored_against(tmp_path):
    store = api.prepare("demo", out=str(tmp_path / "store"))
    assert store == tmp_path / "store"
    (results := tmp_path / "results.tsv").write_text("demo-500.jpg\ta red\ndemo-501.jpg\tthe top\n")
    assert 0 <= api.score(results, references=store)["rouge_l"] <= 1
    with pytest.raises(api.InputError, match="Leave out --encoder"):
        api.prepare("demo", out=store, encoder="resnet18")


def test_an_interruption_ends_the_work_and_is_raised(tmp_path, terminal_signals):
    os.mkfifo(ready := tmp_path / "ready")

    def interrupt():
        ready.read_bytes()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    finished = tmp_path / "finished"
    work = f"import time; open({str(ready)!r}, 'w').close(); time.sleep(60); "
    work += f"open({str(finished)!r}, 'w').close()"
    before, children = process_state(), psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        in_subprocess(exec)(work)
    assert not finished.exists()
    assert (process_state(), psutil.Process().children()) == (before, children)


@pytest.mark.parametrize(
    ("work", "kind", "words"),
    [
        ("raise SystemExit(3)", api.CaptuneError, "SystemExit: 3"),
        ("import os; os.kill(os.getpid(), 9)", api.CaptuneError, r"died \(Killed\)"),
        ("open('/no/such/file')", FileNotFoundError, "no/such"),
        ("from search.api.isolation import *; in_subprocess(id)(1)", api.InputError, "__main__"),
    ],
)
def test_whatever_ends_the_work_is_an_exception(work, kind, words):
    with pytest.raises(kind, match=words):
        in_subprocess(exec)(work)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"trials": 0}, "trials cannot be 0"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"time_budget": "soon"}, "such as 90s"),
        ({"gpus_per_trial": 2}, "one GPU at most"),
        ({"data": 5}, "a path is needed"),
        ({"set": {"objective": lambda *_: 0}}, "at the top level of a module"),
        ({"set": {"parameters.cell": {"gru"}}}, "cannot hold"),
        ({"set": {"parameters.architecture": "__main__:Net"}}, "%%writefile"),
    ],
)
def test_a_bad_keyword_is_refused(flags, words):
    with pytest.raises(api.InputError, match=words):
        api.run(TINY, **flags)


def test_only_a_bad_argument_becomes_an_input_error():
    @checked
    def parse(count: Count, text: str = "no number"):
        return TypeAdapter(int).validate_python(text) * count

    assert parse(2, text="3") == 6
    with pytest.raises(api.InputError, match="count cannot be 0"):
        parse(0)
    with pytest.raises(ValidationError):
        parse(1)
    with pytest.raises(TypeError, match="txet"):
        parse(1, txet="3")


def test_a_dict_is_checked_as_a_file_is_and_starts_no_download():
    with pytest.raises(api.InputError, match=r"^space: parameters.hiden_size: .*'hidden_size'"):
        space_on({"parameters": {"hiden_size": 8}}, None, ())
    with pytest.raises(api.InputError, match="`captune prepare coco2014`"):
        open_stores(space_on(TINY | {"data": "coco2014"}, None, ()))


def test_a_script_with_no_guard_is_refused_and_the_import_is_light(tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong module was imported')")
    (tmp_path / "study.py").write_text(
        "import sys, captune\n"
        "assert not {'ray', 'optuna', 'matplotlib', 'tensorboard', 'timm'} & set(sys.modules)\n"
        "class Net(captune.Captioner): ...\n"
        "captune.run({'parameters': {'architecture': Net}})\n"
    )
    with Command("study.py", cwd=tmp_path) as command:
        assert "InputError: The trials' processes import study.py" in command.finish().err
    assert not (tmp_path / "runs").exists()
