"""One space on a part of Flickr8k: captune for a time T, and the stock stack for 3T.

The stock stack is Tune, OptunaSearch and ASHAScheduler with their defaults, around the textbook
trainer, with the beam width as one more parameter. Both get a core for each trial, and their
times include their start. captune's also includes scoring the test split and writing the report.
"""

import argparse
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.common import flickr8k, report, run_captune, subset
from benchmarks.textbook import Captions, Textbook
from data.store.reader import Split, Store
from models.architectures import configure
from models.device.hardware import usable_cores, use_threads
from models.metrics import coco
from models.training.trainer import Trainer
from search.cluster.session import local_ray
from search.record.journal import EpochEnded, Event, Key, TrialEnded, read_journal
from search.record.summary import Summary
from search.space.document import to_yaml

_EPOCHS, _RATES, _WIDTHS = 4, (3e-4, 1e-2), [1, 3]
_CHOICES: dict[str, list[Any]] = {
    "architecture": ["merge", "par_inject"],
    "cell": ["lstm", "gru"],
    "hidden_size": [64, 128],
    "image_dropout": [0.0, 0.25],
    "batch_size": [50, 100],
}

_TIMES_AS_LONG = 3
_CURVE = (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3)  # in multiples of T

Scores = list[tuple[float, float]]
"""Every validation CIDEr that was measured, after its seconds from the start."""
Outcome = tuple[Scores, dict[str, float]]
"""With figures of the run, of which `delivered` is the score of the model that it ends with."""


def with_captune(store: Path, seconds: int, seed: int, out: Path, portfolio: bool) -> Outcome:
    rates = {"low": _RATES[0], "high": _RATES[1], "log": True}
    space = {
        "trials": "auto",
        "portfolio": portfolio,
        "parameters": _CHOICES | {"learning_rate": rates, "max_epochs": _EPOCHS},
        "decoding": {"beam_width": _WIDTHS},
    }
    (path := store.parent / "space.yaml").write_text(to_yaml(space))
    flags = ["--data", store, "--out", out, "--time-budget", f"{seconds}s", "--seed", seed]
    began, took = time.time(), run_captune("run", path, "--local", *flags)
    events = read_journal(out / "journal.jsonl")
    epochs = [event for event in events if isinstance(event, EpochEnded)]
    scores = [(event.time - began, event.result.objective) for event in epochs]
    ends = [event for event in events if isinstance(event, TrialEnded) and event.decodings]
    scores += [(end.time - began, end.decodings[0].score) for end in ends]
    facts = {"delivered": Summary.read(out).best.score, "seconds": took}
    counts = {"trials": len({event.trial for event in epochs}), "validations": len(epochs)}
    return scores, facts | counts | shares_of_core_time(events)


def shares_of_core_time(events: list[Event]) -> dict[str, float]:
    """Of each worker's time from its first report to its last, which leaves out its start.

    All that is neither training, validation nor decoding is put down to pausing and resuming.
    """
    seconds: dict[str, float] = defaultdict(float)
    worker_of: dict[Key, int] = {}
    last_report: dict[int, float] = {}
    for event in events:
        if isinstance(event, EpochEnded):
            worker_of[event.key], epoch = event.worker, event.result
            work = {"training": epoch.training_seconds, "validation": epoch.validation_seconds}
        elif isinstance(event, TrialEnded) and event.decodings:
            work = {"decoding_options": event.seconds}
        else:
            continue
        if (worker := worker_of[event.key]) in last_report:
            work["pausing_and_resuming"] = event.time - last_report[worker] - sum(work.values())
            for name, spent in work.items():
                seconds[name] += spent
        last_report[worker] = event.time
    return {f"share_{name}": spent / sum(seconds.values()) for name, spent in seconds.items()}


def textbook_trial(config: dict[str, Any], path: Path, seed: int, log: Path) -> None:
    from ray import tune

    use_threads(1)
    store, width = Store(path), config.pop("beam_width")
    sizes = dict.fromkeys(("embedding_size", "image_embedding_size"), config["hidden_size"])
    start = Trainer(store, configure(config | sizes), seed=seed)
    network, vocabulary = Textbook.copy_of(start.network), start.vocabulary
    optimizer = torch.optim.Adam(network.parameters(), config["learning_rate"])
    train, val = (Captions(store, s, vocabulary, start.network.device) for s in ("train", "val"))
    references = [store.tokens.captions_of(row) for row in store.rows("val").tolist()]
    for _ in range(_EPOCHS):
        network.learn(optimizer, train)
        captions = [vocabulary.decode(network.beam_search(row, width)) for row in val.features]
        score = coco.cider(captions, references).corpus["cider"]
        with log.open("a") as file:
            print(json.dumps([time.time(), score, tune.get_context().get_trial_id()]), file=file)
        tune.report({"cider": score})


def with_the_stock_stack(store: Path, seconds: int, seed: int, out: Path) -> Outcome:
    """It is credited with its best score at any epoch, as if it had kept all their weights."""
    began, log = time.time(), out.with_suffix(".jsonl")
    log.write_text("")
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
    with local_ray(usable_cores(), 0) as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        space: dict[str, Any] = {name: tune.choice(values) for name, values in _CHOICES.items()}
        space |= {"learning_rate": tune.loguniform(*_RATES), "beam_width": tune.choice(_WIDTHS)}
        settings = tune.TuneConfig(
            metric="cider",
            mode="max",
            search_alg=OptunaSearch(seed=seed),
            scheduler=ASHAScheduler(max_t=_EPOCHS),
            num_samples=-1,
            max_concurrent_trials=usable_cores(),
            time_budget_s=seconds,
            reuse_actors=True,
        )
        trainable = tune.with_parameters(textbook_trial, path=store, seed=seed, log=log)
        quiet = tune.RunConfig(storage_path=str(scratch), verbose=0)
        tune.Tuner(trainable, param_space=space, tune_config=settings, run_config=quiet).fit()
    rows = [
        row for row in map(json.loads, log.read_text().splitlines()) if row[0] < began + seconds
    ]
    scores = [(at - began, score) for at, score, _ in rows]
    counts = {"trials": len({trial for _, _, trial in rows}), "validations": len(rows)}
    return scores, {"delivered": max(score for _, score in scores)} | counts


def mean_best(outcomes: list[Outcome], seconds: float) -> float:
    """The best score so far, as the mean over seeds."""
    return fmean(max((s for at, s in scores if at <= seconds), default=0) for scores, _ in outcomes)


def seconds_to_reach(score: float, outcomes: list[Outcome]) -> float | None:
    """When the mean over seeds first gets there, if it does."""
    moments = sorted(at for scores, _ in outcomes for at, _ in scores)
    return next((at for at in moments if mean_best(outcomes, at) >= score), None)


def _figures(outcomes: list[Outcome], seconds: int, times: int) -> dict[str, Any]:
    curve = {f"{n}T": mean_best(outcomes, n * seconds) for n in _CURVE if n <= times}
    by_seed = [facts["delivered"] for _, facts in outcomes]
    means = {name: fmean(facts[name] for _, facts in outcomes) for name in outcomes[0][1]}
    return means | {"delivered_by_seed": by_seed, "best_so_far": curve}


def _kept(method: Callable[[int, Path], Outcome], seed: int, out: Path) -> Outcome:
    """A run's outcome, which is kept in a file, so that an interrupted benchmark goes on."""
    if not (path := out.with_suffix(".json")).exists():
        path.write_text(json.dumps(method(seed, out)))
    scores, facts = json.loads(path.read_text())
    return scores, facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300 // usable_cores(), help="T")
    parser.add_argument("--photos", type=int, default=2000, help="to train on")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each method")
    parser.add_argument("--out", type=Path, help="keep the runs here, and go on from them")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, seconds = Path(name), flags.seconds
        (out := (flags.out or scratch).resolve()).mkdir(parents=True, exist_ok=True)
        # The portfolio was chosen on other validation photos than these.
        sizes: dict[Split, int] = {"train": flags.photos, "val": 500, "test": 100}
        store = subset(flickr8k(scratch), scratch / "subset", sizes).path
        methods = {
            "captune": partial(with_captune, store, seconds, portfolio=True),
            "no_portfolio": partial(with_captune, store, seconds, portfolio=False),
            "stock": partial(with_the_stock_stack, store, _TIMES_AS_LONG * seconds),
        }
        outcomes = defaultdict(list)
        for seed in range(flags.seeds):
            for label, method in methods.items():
                outcomes[label].append(_kept(method, seed, out / f"{label}-{seed}"))
    stock = outcomes.pop("stock")
    figures = {"stock": _figures(stock, seconds, _TIMES_AS_LONG)}
    for label, ours in outcomes.items():
        figures[label] = _figures(ours, seconds, 1)
        needed = seconds_to_reach(figures[label]["delivered"], stock)
        figures[label]["ratio"] = needed / seconds if needed else f"over {_TIMES_AS_LONG}"
    report(figures)


if __name__ == "__main__":
    main()
