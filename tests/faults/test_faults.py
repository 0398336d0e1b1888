"""Searches that are cut short, and trials that go wrong.

`start_search` and `run_search` use a real Ray, and are for faults that reach its processes.
"""

import os
import re
import shlex
import shutil
import signal
import sys

import psutil
import pytest

from models.architectures import configure
from models.training.trainer import Trainer
from search.cli.commands.run import print_winner
from search.record.folder import RunFolder
from search.report.pages import write_report
from tests.helpers import (
    ROOT,
    WITHOUT_RAY,
    Command,
    read_events,
    read_json,
    read_trials,
    run_search,
    start_search,
    write_space,
)
from tests.search.made_up import run_without_ray

LONG_TRIAL = """
finalists: none
parameters:
  {hidden_size: 16, output_dropout: 0.1, lr_scheduler: cosine, max_epochs: 30, patience: none}
"""


def report_on(run):
    write_report(RunFolder(run))
    return (run / "report.md").read_text()


def test_no_work_is_lost_to_signals_a_dead_worker_or_a_torn_journal(
    tmp_path, demo_store, terminal_signals
):
    run = tmp_path / "run"
    arguments = (write_space(tmp_path, LONG_TRIAL), "--out", run, "--cpus-per-trial", 1)

    def epochs():
        return read_events(run, "epoch_ended")

    def wait_for_more(command):
        so_far = len(epochs())
        command.wait_until(lambda: len(epochs()) >= so_far + 2)

    endings = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGHUP: 129, signal.SIGKILL: -9}
    for number, status in endings.items():
        with start_search(*arguments, cwd=tmp_path) as command:
            wait_for_more(command)
            # Ray's idle agents leave by themselves, a minute after a kill -9.
            children = [child for child in command.children if "Agent" not in child.name()]
            # A terminal and `timeout` send their signals to the whole group of processes.
            (os.kill if number == signal.SIGKILL else os.killpg)(command.process.pid, number)
            result = command.finish()
            _, alive = psutil.wait_procs(children, timeout=60)
            assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
        assert result.status == status, result.err
        assert "Traceback" not in result.err
        assert read_trials(run)[0]["state"] == "unfinished"
    with (run / "journal.jsonl").open("a") as journal:
        journal.write('{"event": "epoch_en')
    with start_search(*arguments, cwd=tmp_path) as command:
        wait_for_more(command)
        os.kill(epochs()[-1]["worker"], signal.SIGKILL)
        assert "lost its worker" in command.finish().succeeded().err

    undisturbed = Trainer(
        demo_store, configure(read_json(run / "summary.json")["best"]["parameters"])
    )
    expected = [undisturbed.run_epoch().val_loss for _ in range(30)]
    reported = [(epoch["result"]["epoch"], epoch["result"]["val_loss"]) for epoch in epochs()]
    assert set(reported) == set(enumerate(expected, start=1))
    assert len(reported) <= 30 + 5 * 4  # Each of the five faults may cost the unsaved epochs.


def test_pauses_survive_kill_9_and_a_wider_search_reuses_them(tmp_path, search_here):
    text = "finalists: none\n"
    text += "parameters: {hidden_size: 16, learning_rate: [1e-6, 1e-5, 1e-4, 1e-2], max_epochs: 4}"
    arguments = (write_space(tmp_path, text), "--set", "parameters.cell=[lstm, gru]", "--out", "a")
    with start_search(*arguments, cwd=tmp_path) as command:
        command.wait_until(lambda: len(read_events(tmp_path / "a", "trial_paused")) >= 3)
        command.process.kill()
    search_here(*arguments, cwd=tmp_path).succeeded()
    refusal = search_here(*arguments, "--set", "parameters.cell=[lstm, gru, rnn]", cwd=tmp_path)
    refusal.refused("holds another search")
    search_here(*shlex.split(refusal.err.splitlines()[-1])[2:], cwd=tmp_path).succeeded()
    earlier, wider = (read_events(tmp_path / name, "epoch_ended") for name in ("a", "a-2"))
    assert len({(epoch["trial"], epoch["result"]["epoch"]) for epoch in wider}) == len(wider)
    first_epochs = [epoch for epoch in earlier if epoch["result"]["epoch"] == 1]
    assert (len(first_epochs), len(read_trials(tmp_path / "a-2"))) == (8, 12)
    assert "pruned" in {row["state"] for row in read_trials(tmp_path / "a")}


def test_a_run_cut_short_by_its_budget_exports_its_best_model_so_far(
    tmp_path, demo_store, no_report, capsys
):
    text = LONG_TRIAL + "decoding: {beam_width: [1, 2]}"
    endless = ("parameters.max_epochs=100000", "parameters.learning_rate=0.03")
    print_winner(run_without_ray(tmp_path / "run", demo_store, *endless, text=text, budget=30))
    summary = read_json(tmp_path / "run" / "summary.json")
    assert summary["cut_short"]
    assert summary["best"]["state"] == read_trials(tmp_path / "run")[0]["state"] == "unfinished"
    assert summary["best"]["test"]["cider"]["mean"] > 0
    assert (tmp_path / "run" / "model" / "weights.safetensors").exists()
    assert "unconfirmed: no trial is complete" in capsys.readouterr().out


def test_a_budget_too_short_for_one_epoch_is_a_failure(tmp_path):
    result = run_search(write_space(tmp_path, LONG_TRIAL), "--time-budget", "0.001s", cwd=tmp_path)
    assert result.status == 1
    assert "This machine" not in result.err  # Ray was never started.
    assert "--time-budget" in result.err.splitlines()[-1]


FAULTY_ARCHITECTURES = """
class Broken(Gated):
    def start(self, image):
        return 1 / 0

class Crashing(Gated):
    def start(self, image):
        return __import__("ctypes").string_at(0)

class Huge(Gated):
    def start(self, image):
        return image.new_zeros(2**60)
"""


@pytest.fixture
def custom_module(tmp_path):
    """custom.py, with the example in CONTRIBUTING.md and the faulty architectures."""
    [example] = re.findall(
        r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL
    )
    (tmp_path / "custom.py").write_text(example + FAULTY_ARCHITECTURES)
    yield
    sys.modules.pop("custom", None)


def test_failed_trials_are_recorded_and_a_used_up_grid_ends_the_run(
    tmp_path, custom_module, search_here
):
    space = write_space(
        tmp_path,
        "finalists: none\n"
        "parameters: {architecture: ['custom:Gated', 'custom:Broken', 'custom:Huge'], "
        "hidden_size: 16, optimizer: sgd, learning_rate: [0.5, 1e12], max_epochs: 2}",
    )
    result = search_here(space, "--out", run := tmp_path / "run", cwd=tmp_path).succeeded()
    assert "grid is used up" in result.err
    assert sorted(row["state"] for row in read_trials(run)) == ["complete"] + ["failed"] * 5
    reasons = " ".join(end["reason"] for end in read_events(run, "trial_ended"))
    for cause in ("diverged", "ZeroDivisionError: division by zero (custom.py", "Out of memory"):
        assert cause in reasons
    assert read_json(run / "summary.json")["best"]["parameters"]["architecture"] == "custom:Gated"
    assert "diverged" in report_on(run)


def test_when_every_trial_fails_the_search_stops_early_with_the_cause(
    tmp_path, custom_module, search_here
):
    text = "parameters: {architecture: 'custom:Broken', hidden_size: {low: 1, high: 99}}"
    result = search_here(write_space(tmp_path, text), "--out", "run", "--trials", 90, cwd=tmp_path)
    assert result.status == 1
    assert "ZeroDivisionError" in result.err.split("error: ")[-1]
    assert len(read_trials(tmp_path / "run")) < 90
    assert "ZeroDivisionError" in report_on(tmp_path / "run")


def test_a_segmentation_fault_is_not_called_out_of_memory(tmp_path, custom_module):
    text = "parameters: {architecture: 'custom:Crashing', hidden_size: 4}"
    result = run_search(write_space(tmp_path, text), cwd=tmp_path)
    assert (result.status, "segmentation fault" in result.err) == (1, True)
    assert "memory" not in result.err


def test_a_checkpoint_that_cannot_be_written_stops_the_run_but_fails_no_trial(tmp_path):
    run, endless = tmp_path / "run", ("--set", "parameters.max_epochs=100000")
    arguments = (write_space(tmp_path, LONG_TRIAL), *endless, "--out", run)
    with start_search(*arguments, cwd=tmp_path) as command:
        command.wait_until(lambda: read_events(run, "trial_started"))
        shutil.rmtree(run / "checkpoints")
        result = command.finish()
    assert result.status == 1
    assert "cannot be written" in result.err
    assert read_trials(run)[0]["state"] == "unfinished"


FINALISTS = """
finalists: {top: 2, seeds: 2}
asha: none
parameters: {hidden_size: [8, 12, 16], max_epochs: 3, patience: none}
"""
# The `captune` program, which waits for a signal in the middle of its first retraining.
WAITS_IN_A_RETRAINING = """
import pathlib, signal
from search.cli import main
from search.scheduler.executor import InProcessExecutor

def train(self, spec, train=InProcessExecutor.train):
    for number, event in enumerate(train(self, spec)):
        if event.repeat and number == 1:
            pathlib.Path("waiting").touch()
            signal.pause()
        yield event

InProcessExecutor.train = train
raise SystemExit(main())
"""


def test_finalists_continue_after_a_stop_and_while_they_run_the_folder_is_locked(
    tmp_path, captune, search_here
):
    arguments = (write_space(tmp_path, FINALISTS), "--out", run := tmp_path / "run")
    program = ("-c", WAITS_IN_A_RETRAINING, "run", *arguments)
    with Command(*program, cwd=tmp_path, **WITHOUT_RAY) as command:
        command.wait_until((tmp_path / "waiting").exists)
        search_here(*arguments, cwd=tmp_path).refused("Another process")
        captune("report", run).succeeded()
        assert "has not finished" in (run / "report.html").read_text()
        assert "Stopped" in captune("stop", run).succeeded().out
        assert command.finish().status == 143
    assert "is not running" in captune("stop", run).out
    assert not (run / "test_captions.json").exists()
    search_here(*arguments, cwd=tmp_path).succeeded()
    assert len(read_events(run, "trial_started")) == 3 + 2 * 2
    assert read_json(run / "summary.json")["best"]["confirmed"]


def test_a_time_budget_keeps_time_back_for_the_finalists(tmp_path, demo_store, no_report):
    text = "finalists: {top: 2, seeds: 2}\ntrials: 100000\n"
    text += "parameters: {hidden_size: 16, learning_rate: {low: 1e-3, high: 1e-2}, max_epochs: 4}"
    run = run_without_ray(tmp_path / "run", demo_store, text=text, budget=100)
    summary = read_json(run / "summary.json")
    assert (summary["cut_short"], summary["best"]["confirmed"]) == (True, True)


def test_a_winner_whose_weights_are_gone_is_trained_again(tmp_path, search_here):
    space = write_space(tmp_path, LONG_TRIAL)
    arguments = (space, "--set", "parameters.max_epochs=2", "--out", "r")
    search_here(*arguments, cwd=tmp_path).succeeded()
    before = read_json(tmp_path / "r" / "summary.json")["best"]
    shutil.rmtree(tmp_path / "r" / "checkpoints")
    assert "trained again" in search_here(*arguments, cwd=tmp_path).succeeded().err
    assert read_json(tmp_path / "r" / "summary.json")["best"] == before
