"""A run's results: trials.csv, summary.json, best_config.yaml and the closing words."""

import csv
import io
import shlex
import textwrap
from pathlib import Path
from typing import Any

from data.catalog import cache_path
from data.errors import counted
from data.files import write_json, write_text
from data.store import Store
from search.console import pairs, say, score_table
from search.coordinator import Coordinator
from search.data_choice import demo_notice
from search.ledger import Ledger
from search.progress import describe_counts
from search.run_folder import FORMAT_VERSION
from search.space.dimensions import NAMES
from search.space.document import to_yaml
from search.winner import Winner

_SAMPLE_CAPTIONS = 4


def write_trials_table(ledger: Ledger, folder: Path) -> None:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(["trial", "state", "epochs", "seconds", "node", "score", *NAMES])
    for record in ledger:
        node = record.reports[-1].node if record.reports else None
        row = [record.number, record.state, len(record.reports), round(record.seconds, 2), node]
        row += [record.score, *map(record.start.parameters.get, NAMES)]
        table.writerow(map(_never_a_formula, row))
    write_text(folder / "trials.csv", text.getvalue())


def write_results(coordinator: Coordinator, winner: Winner, cut_short: bool) -> None:
    store, record, folder = coordinator.store, winner.record, coordinator.folder.path
    decoding, scores = winner.decodings[0].decoding.model_dump(), winner.delivery.scores
    config = {
        "data": _data_argument(store),
        "objective": record.objective,
        "parameters": record.start.parameters,
        "decoding": decoding,
    }
    heading = f"# Trial {record.number}, which was trained with --seed {record.start.seed}.\n"
    notice = textwrap.wrap(demo_notice(), 98) if store.manifest.demo else []
    heading += "".join(f"# {line}\n" for line in notice)
    write_text(folder / "best_config.yaml", heading + to_yaml(config))
    best: dict[str, Any] = {
        "trial": record.number,
        "state": record.state,
        "confirmed": False,
        "score": scores["val"][record.objective],
        "seed": record.start.seed,
        "threads": record.reports[-1].threads,
        "kept_epoch": winner.epoch,
        "parameter_count": winner.parameter_count,
        "vocabulary_size": winner.vocabulary_size,
        "parameters": record.start.parameters,
        "decoding": decoding,
        "decodings": [entry.model_dump() for entry in winner.decodings],
    }
    for split, metrics in scores.items():
        best[split] = {metric: {"mean": value} for metric, value in metrics.items()}
    summary = {
        "format_version": FORMAT_VERSION,
        "data": store.manifest.name,
        "demo": store.manifest.demo,
        "objective": record.objective,
        "cut_short": cut_short,
        "trials": coordinator.ledger.counts(),
        "best": best,
    }
    write_json(folder / "summary.json", summary)


def print_winner(coordinator: Coordinator, winner: Winner, out: Path) -> None:
    record, store, ledger = winner.record, coordinator.store, coordinator.ledger
    scores = winner.delivery.scores
    say(f"\n{counted(len(ledger), 'trial')}: {describe_counts(ledger)}.")
    say(
        f"Winner: trial {record.number}, with validation {record.objective} "
        f"{scores['val'][record.objective]:.4f} at epoch {winner.epoch}."
    )
    if record.state != "complete":
        say(f"No trial is complete, so this is the best one so far; it is {record.state}.")
    say(textwrap.indent(textwrap.fill(pairs(record.start.parameters), 96), "  "))
    say(f"  decoding: {winner.decodings[0].decoding}\n")
    say(score_table(scores))
    say(
        "\nThe winner is unconfirmed: it was trained with one seed, and no finalists were "
        "retrained.\nIt was picked for its validation score, so that score flatters it.\n"
    )
    samples = winner.delivery.test.as_coco_results()[:_SAMPLE_CAPTIONS]
    for sample, references in zip(samples, store.captions("test"), strict=False):
        say(f"{sample['image_id']}\n  model:     {sample['caption']}\n  reference: {references[0]}")
    say(f"\nResults: {out} (trials.csv, summary.json, best_config.yaml, model/)")
    say(f"Curves:  {tensorboard_command(out)}")
    if store.manifest.demo:
        say(demo_notice(coordinator.space.data))


def tensorboard_command(out: Path) -> str:
    return shlex.join(["tensorboard", "--logdir", str(out / "tensorboard")])


def _data_argument(store: Store) -> str:
    """A cached set goes by its name, which holds on other machines too."""
    name = store.manifest.name
    return name if store.path == cache_path(name).resolve() else str(store.path)


def _never_a_formula(cell: object) -> object:
    runs_in_spreadsheet = isinstance(cell, str) and cell.startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{cell}" if runs_in_spreadsheet else cell
