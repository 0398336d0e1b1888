"""The commands that a report offers, each with the folder in which it works when pasted."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data.errors import first_few
from data.io.aliases import with_aliases
from models.plugins import is_custom, top_module
from search.record.distributions import Choice, cases
from search.record.pinned_stores import pinned
from search.record.summary import Summary
from search.report.run_view import RunView
from search.space.document import to_yaml

SEARCHED_SPACE = "searched_space.yaml"
_PLACEHOLDER = "RUN"


@dataclass(frozen=True)
class Command:
    """A shell command for the reader to paste."""

    purpose: str
    """The sentence that introduces it."""
    line: str


def searched_space(run: RunView) -> str:
    """The text of searched_space.yaml: the run's space, with its overrides and defaults.

    Commands name this file because the one that the run began from may have changed or gone.
    """
    space, data = dict(run.about.space), pinned(run.about.data)
    as_typed = space.pop("data", None)
    if isinstance(data, dict):  # A `by` or a `when` may name a store that was not used.
        data = {label: Path(source).name for label, source in as_typed.items()} | data
    text = to_yaml({"data": data} | with_aliases(space))
    return f"# The space of this run, with every default filled in. It is written anew.\n{text}"


def retraining(run: RunView, summary: Summary) -> Command:
    """The command that trains the exported model again, with the same seed and threads."""
    where, folder = _where_to_run(run, None)
    words = ["captune", "train", str(folder / "best_config.yaml"), "--out", "retrained"]
    words += ["--seed", str(summary.best.seed), "--threads", str(summary.best.threads)]
    purpose = "To train the exported model again"
    if summary.best.cut_off:
        purpose = "To train another model for as long as the exported one got before its cut"
    if origin := summary.best.reused_from:
        purpose += f", on the data of {origin.run}"
    return Command(f"{purpose}{where}:", shlex.join(words))


def widening(
    run: RunView, changes: dict[str, Any], given_as: Path | None = None, address: str | None = None
) -> Command:
    """The command that searches wider ranges, reusing this run and adding as many trials again.

    A run's space cannot change, so it starts a new run. `given_as` is the run's path as the user
    typed it, and `address` where it is kept in S3.
    """
    where, folder = _where_to_run(run, given_as)
    words = ["captune", "run", str(folder / SEARCHED_SPACE)]
    for key, entry in changes.items():
        words += ["--set", f"{key}={_inline_yaml(with_aliases(entry))}"]
    if len(run.run_state):  # A whole grid takes no number of trials.
        words += ["--trials", str(2 * len(run.run_state))]
    words += ["--seed", str(run.about.seed)] if run.about.seed else []
    beside = folder / ".." if folder.name in ("", "..") else folder.parent
    name = re.sub(r"[^\w.]+", "-", f"{run.name}-wider").lstrip("-")
    words += ["--reuse", address or str(folder)]
    words += ["--out", beside_in_s3(address, "wider") if address else str(beside / name)]
    cost = "building on this run"
    if "decoding.max_length" in changes:  # Epochs are scored with the longest option.
        cost = "training anew for another `max_length`, with this run as a guide"
    extent = "search further" if len(run.run_state) else "train the whole of a wider grid"
    return Command(f"To {extent}, {cost}{where}:", shlex.join(words))


def beside_in_s3(address: str, tag: object) -> str:
    """An address for a further run, in the same bucket."""
    is_a_bucket = "/" not in address.removeprefix("s3://")
    return f"{address}{'/' if is_a_bucket else '-'}{tag}"


def _where_to_run(run: RunView, given_as: Path | None) -> tuple[str, Path]:
    """The words that say in which folder to give a command, and the run's path from there.

    With no `given_as` the command is for a report, which names no folder outside the project.
    """
    architectures = cases(run.about.distributions.get("architecture", Choice(())))
    names = [str(v) for case, _ in architectures if isinstance(case, Choice) for v in case.values]
    names.append(run.objective.name)
    # Custom modules are never imported from a run's folder, so the command cannot be given there.
    if not (custom := sorted(set(filter(is_custom, names)))):
        return ("", given_as) if given_as else (", in the run's folder", Path())
    modules = dict.fromkeys(f"`{top_module(name)}`" for name in custom)
    where = f", in the folder that holds your module {first_few(modules)}"
    if given_as:
        return where, run.path
    for folder in run.path.parents:
        path = run.path.relative_to(folder)
        if _holds_modules(folder, custom) and run.redacted(str(path.parent)) == str(path.parent):
            return where, path
    return f"{where}, with this run's path for {_PLACEHOLDER}", Path(_PLACEHOLDER)


def _holds_modules(folder: Path, names: list[str]) -> bool:
    """Whether the modules of these `module:attribute` names would be imported from `folder`."""
    modules = (folder.joinpath(*name.partition(":")[0].split(".")) for name in names)
    return all(m.with_suffix(".py").is_file() or (m / "__init__.py").is_file() for m in modules)


def _inline_yaml(entry: Any) -> str:
    return to_yaml({"section": {"key": entry}}).partition("key: ")[2].strip()
