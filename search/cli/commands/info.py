"""`captune info`: describe a store or a run, or print a trial's config."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import InputError
from data.io.aliases import remember_paths
from data.io.s3_copies import NothingThereError
from data.prepare.catalog import is_name, is_unprepared, open_data
from data.store.grid import GridShape
from data.store.reader import Store, is_store
from data.store.vocabulary import Vocabulary
from search.console.output import demo_notice, labelled, pairs, say, split_line
from search.console.scores import score_text
from search.record.fetching import fetch_results
from search.record.folder import RunFolder
from search.record.pinned_stores import remember, store_of
from search.record.state import describe_counts
from search.report.run_view import RunView
from search.report.trial_config import trial_config

_MIN_TOKEN_COUNTS = (1, 2, 3, 4, 5, 10)


def main(arguments: Namespace) -> None:
    target = arguments.target
    try:
        path = fetch_results(target)
    except NothingThereError:
        if arguments.trial is not None:
            raise
        path = open_data(target).path
    if arguments.trial is not None:
        _print_trial(RunFolder(path), arguments.trial, arguments.json)
        return
    if RunFolder(path).is_run:
        facts, describe = _run_facts(path), _describe_run
    elif is_unprepared(target):
        raise InputError(f"{target} is not in the cache. Get it with `captune prepare {target}`.")
    elif path.exists() and not is_name(target) and not is_store(path):
        raise InputError(
            f"{target} is neither a store nor a run. "
            "Give a folder that `captune prepare` or a search wrote."
        )
    else:
        facts, describe = _store_facts(open_data(target)), _describe_store
    if arguments.json:
        say(json.dumps(facts, indent=2))
        return
    say("\n".join(describe(facts)))
    if facts["demo"]:
        say(demo_notice())


def _print_trial(folder: RunFolder, number: int, as_json: bool) -> None:
    config, comment = trial_config(folder, number)
    # The config leaves the run, whose run.json is what tells where its files are.
    remember_paths((run := folder.description()).space["parameters"])
    for data in run.data.by_label.values():
        if store := store_of(data, folder.path):
            remember(store)
    if as_json:
        say(json.dumps(config, indent=2))
        return
    from search.space.document import to_yaml  # Its package brings in torch.

    say(f"# {comment}\n{to_yaml(config).rstrip()}")


def _store_facts(store: Store) -> dict[str, Any]:
    """What `--json` prints for a store."""
    store.verify()
    manifest, lengths = store.manifest, np.diff(store.tokens.caption_starts)
    return {
        **manifest.model_dump(include={"format_version", "name", "source", "demo", "encoder"}),
        "hash": store.content_hash,
        "understood": manifest.understood,
        "token": "character" if store.goes_by_character else "word",
        "splits": {split: counts.model_dump() for split, counts in manifest.counts.items()},
        "caption_length": {
            "min": int(lengths.min()),
            "median": float(np.median(lengths)),
            "mean": round(float(lengths.mean()), 1),
            "p95": float(np.percentile(lengths, 95, method="higher")),
            "max": int(lengths.max()),
        },
        "vocabulary_size": {
            str(count): Vocabulary.size_at(store, count) for count in _MIN_TOKEN_COUNTS
        },
    }


def _describe_store(facts: dict[str, Any]) -> list[str]:
    encoder, sizes = facts["encoder"], facts["vocabulary_size"]
    lengths = ", ".join(f"{name} {value:g}" for name, value in facts["caption_length"].items())
    grid = f", and {GridShape(**encoder['grid'])}" if encoder["grid"] else ""
    name = encoder["name"] or "not recorded"
    if revision := encoder["revision"]:
        name += f" at revision {revision[:12]}"
    return [
        f"Store {facts['name']}, from {facts['source']}",
        f"Encoder: {name}, {encoder['feature_size']:,} features{grid}",
        *labelled(facts["understood"]),
        *(split_line(split, **counts) for split, counts in facts["splits"].items()),
        f"{facts['token'].capitalize()}s per caption: {lengths}",
        "min_token_count" + "".join(f"{count:>8}" for count in sizes),
        "vocabulary size" + "".join(f"{size:>8,}" for size in sizes.values()),
    ]


def _run_facts(path: Path) -> dict[str, Any]:
    """What `--json` prints for a run."""
    run = RunView.of(RunFolder(path))
    about, run_state, summary = run.about, run.run_state, run.summary
    best = None
    if summary:
        best = summary.best.model_dump(include={"trial", "score", "parameters", "confirmed"})
        best["reused_from"] = (origin := summary.best.reused_from) and origin.run
    elif leader := run_state.leader():
        best = {"trial": leader.number, "score": leader.score, "confirmed": False}
        best |= {"parameters": leader.start.parameters, "reused_from": None}
    return {
        "format_version": about.format_version,
        "data": about.data.name,
        "demo": about.data.demo,
        "objective": run_state.objective.name,
        "finished": bool(summary and not summary.cut_short),
        "trials": run_state.counts(),
        "paused": run.paused_count,
        "retrainings": len(run_state.retrainings),
        "best": best,
        "stores": {
            label: store.model_dump(include={"name", "path", "encoder"})
            for label, store in about.data.stores.items()
        },
        "shortfalls": summary.shortfalls if summary else [],
    }


def _describe_run(facts: dict[str, Any]) -> list[str]:
    counts = describe_counts(facts["trials"], facts["paused"])
    lines = [
        f"{'Finished' if facts['finished'] else 'Unfinished'} run on {facts['data']}",
        f"Trials: {counts}. Retrainings: {facts['retrainings']}.",
    ]
    for label, store in facts["stores"].items():
        encoder = store["encoder"] or "not recorded"
        lines.append(f"Features {label}: {store['path']}, encoder {encoder}")
    if best := facts["best"]:
        score = f"validation {facts['objective']} {score_text(best['score'], 4)}"
        caveat = "" if best["confirmed"] else ", unconfirmed"
        name = f"the model of {run}" if (run := best["reused_from"]) else f"trial {best['trial']}"
        lines += [f"Best: {name}, {score}{caveat}", f"  {pairs(best['parameters'])}"]
    return [*lines, *facts["shortfalls"]]
