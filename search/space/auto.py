"""A space's `auto` entries: finding them, and putting fitted values in their place."""

from collections.abc import Mapping
from typing import Any

from data.prepare.catalog import FIRST_SET, PUBLIC_SETS
from search.space.fitting import Compute, TrainingSet, fitted_entries
from search.space.values import means_auto

FITTED = "fitted"
"""The key of a run's defaults that holds what each `auto` stood for as the run began."""

PROVISIONAL = fitted_entries(TrainingSet.of(PUBLIC_SETS[FIRST_SET]), Compute(is_here=False), True)
"""Values with which a space can be checked before its data is opened."""


def auto_entries(content: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The section and name of each entry of a document that is left to be fitted."""
    return [
        (section, name)
        for section in ("asha", "parameters", "decoding")
        if isinstance(entries := content.get(section), dict)
        for name, entry in entries.items()
        if means_auto(entry) and f"{section}.{name}" in PROVISIONAL
    ]


def filled_in(content: Mapping[str, Any], fitted: Mapping[str, Any] | None) -> dict[str, Any]:
    """A document's content with `fitted` values for its `auto` entries, or provisional ones."""
    if not (entries := auto_entries(content)):
        return dict(content)
    filled, values = dict(content), PROVISIONAL | dict(fitted or {})
    for section, name in entries:
        filled[section] = filled[section] | {name: values[f"{section}.{name}"]}

    def fitted_start(start: Any) -> Any:
        """A start's `auto` is dropped, and so drawn, where the parameter's own entry is given."""
        if not isinstance(start, dict):
            return start
        names = [n for n in start if means_auto(start[n]) and f"start_with.{n}" in values]
        chosen = {n: values[f"start_with.{n}"] for n in names if ("parameters", n) in entries}
        return {name: start[name] for name in start if name not in names} | chosen

    # A start may lie within the fitted space, and yet outside the provisional one.
    starts = content.get("start_with") if fitted else None
    each = list(map(fitted_start, starts)) if isinstance(starts, list) else fitted_start(starts)
    return filled | {"start_with": each}
