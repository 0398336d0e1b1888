"""`compare`: runs, trainings and results files, paired on the photos that all have."""

from pathlib import Path
from typing import Any

from data.captions.caption_set import ReadOptions
from data.io.publishing import check_output
from search.api.arguments import File, KeyedBy, Place, Places, optional_path, places_of
from search.console.output import note
from search.record.fetching import fetch_compared
from search.record.outputs import COMPARISON
from search.report.comparison import Comparison


def compare(
    *inputs: Places,
    references: File | None = None,
    out: File | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    split_column: str | None = None,
    id_column: str | None = None,
    keyed_by: KeyedBy | None = None,
    encoding: str | None = None,
    match: str | None = None,
) -> dict[str, Any]:
    """Compare two or more runs, trainings or results files. Returns what compare.json holds.

    They may be given one by one, or as a list.
    """
    options = ReadOptions(
        image_column, caption_column, split_column, encoding, match, id_column, keyed_by
    )
    places: list[Place] = [place for given in inputs for place in places_of(given)]
    return comparison_of(places, optional_path(references), optional_path(out), options).as_json()


def comparison_of(
    places: list[Place], references: Path | None, out: Path | None, options: ReadOptions
) -> Comparison:
    """Compare them, give the warnings, and write the comparison to `out`, if there is one."""
    if out:
        check_output(out, COMPARISON)
    comparison = Comparison(list(map(fetch_compared, places)), references, options)
    for warning in comparison.warnings:
        note(warning)
    if out:
        comparison.write(out)
    return comparison
