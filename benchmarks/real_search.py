"""The same space for the same time on Flickr8k: captune, and then the stock stack.

The stock stack is Tune, OptunaSearch and ASHAScheduler with their defaults, around the textbook
trainer, with the beam width as one more parameter. Both get a core for each trial.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import flickr8k, report
from benchmarks.textbook import Captions, Textbook
from data.store import Store
from models.architectures import configure
from models.hardware import usable_cores, use_threads
from models.scoring import coco
from models.scoring.metrics import CIDER
from models.training.loop import Training
from search.cluster.local import local_ray
from search.record.journal import EpochEnded, TrialEnded, read_journal
from search.record.ledger import Ledger
from search.space.document import to_yaml

_EPOCHS, _RATES, _WIDTHS = 4, (3e-4, 1e-2), [1, 3]
_CHOICES: dict[str, list[Any]] = {
    "architecture": ["merge", "par_inject"],
    "cell": ["lstm", "gru"],
    "hidden_size": [64, 128],
    "image_dropout": [0.0, 0.25],
    "batch_size": [50, 100],
}

Scores = list[tuple[float, float]]
"""Every validation CIDEr that was measured, after its seconds from the start."""


def with_captune(store: Store, seconds: int, out: Path) -> tuple[Scores, dict[str, Any]]:
    rates = {"low": _RATES[0], "high": _RATES[1], "log": True}
    space = {
        "trials": 1000,
        "finalists": "none",
        "parameters": _CHOICES | {"learning_rate": rates, "max_epochs": _EPOCHS},
        "decoding": {"beam_width": _WIDTHS},
    }
    (path := store.path.parent / "space.yaml").write_text(to_yaml(space))
    flags = ["--data", str(store.path), "--out", str(out), "--time-budget", f"{seconds}s"]
    began = time.time()
    subprocess.run(
        [sys.executable, "-m", "search.run", path, "--local", *flags], stdout=sys.stderr, check=True
    )
    events = read_journal(out / "journal.jsonl")
    ledger, epochs = Ledger(CIDER, events), [e for e in events if isinstance(e, EpochEnded)]
    scores = [(event.time - began, event.result.objective) for event in epochs]
    ends = [event for event in events if isinstance(event, TrialEnded) and event.decodings]
    scores += [(end.time - began, end.decodings[0].score) for end in ends]
    # Each core's time, from the command's start to that core's last report.
    cores = sum({epoch.worker: epoch.time - began for epoch in epochs}.values())
    shares = {
        "training": sum(epoch.result.training_seconds for epoch in epochs) / cores,
        "validation": sum(epoch.result.validation_seconds for epoch in epochs) / cores,
        "decoding_options": sum(end.seconds for end in ends) / cores,
    }
    shares["checkpoints_ray_and_start_up"] = 1 - sum(shares.values())
    return scores, {"trials": len(ledger), "epochs": len(epochs), "shares_of_core_time": shares}


def textbook_trial(config: dict[str, Any], path: Path, log: Path) -> None:
    from ray import tune

    use_threads(1)
    store, width = Store(path), config.pop("beam_width")
    sizes = dict.fromkeys(("embedding_size", "image_embedding_size"), config["hidden_size"])
    start = Training(store, configure(config | sizes))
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


def with_the_stock_stack(store: Store, seconds: int) -> tuple[Scores, dict[str, Any]]:
    began, log = time.time(), store.path.parent / "stock.jsonl"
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
            search_alg=OptunaSearch(seed=0),
            scheduler=ASHAScheduler(max_t=_EPOCHS),
            num_samples=-1,
            max_concurrent_trials=usable_cores(),
            time_budget_s=seconds,
            reuse_actors=True,
        )
        trainable = tune.with_parameters(textbook_trial, path=store.path, log=log)
        quiet = tune.RunConfig(storage_path=str(scratch), verbose=0)
        tune.Tuner(trainable, param_space=space, tune_config=settings, run_config=quiet).fit()
    rows = [
        row for row in map(json.loads, log.read_text().splitlines()) if row[0] < began + seconds
    ]
    counts = {"trials": len({trial for _, _, trial in rows}), "epochs": len(rows)}
    return [(at - began, score) for at, score, _ in rows], counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10, help="for each of the two")
    parser.add_argument("--out", type=Path, help="keep captune's run here")
    flags, figures = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        store, seconds = flickr8k(Path(scratch)), 60 * flags.minutes
        ours = with_captune(store, seconds, flags.out or Path(scratch, "run"))
        for name, (scores, facts) in {
            "captune": ours,
            "stock": with_the_stock_stack(store, seconds),
        }.items():
            by_minute = [
                max((score for at, score in scores if at <= 60 * minute), default=0)
                for minute in range(1, flags.minutes + 1)
            ]
            figures[name] = facts | {"best_cider_by_minute": by_minute}
    report(figures)


if __name__ == "__main__":
    main()
