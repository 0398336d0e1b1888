"""What a comparison's captions show beyond its scores: where they differ, and their variety."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import TypedDict

import numpy as np

from data.captions.names import number_in
from models.metrics.scores import Sentence
from search.console.scores import score_text
from search.console.table import Table
from search.record.privacy import without_folders
from search.report.compared import ResultsFile
from search.report.paired_scores import Scored
from search.report.pairing import Pairing

# The table of examples fits a printed page.
_MOST_EXAMPLES, _MOST_ROWS, _LONGEST_CAPTION = 10, 40, 200


class Example(TypedDict):
    """One test photo, with each input's caption and its CIDEr, by the input's name."""

    image: str
    references: list[str]
    captions: dict[str, str]
    cider: dict[str, float]


class Variety(TypedDict):
    """How varied some captions are. Case and punctuation do not count."""

    distinct_captions: int
    commonest_caption: int
    """How many photos got it."""
    distinct_words: int
    distinct_bigrams: int
    mean_length: float


def largest_differences(pairing: Pairing, inputs: Sequence[Scored]) -> list[Example]:
    """The test photos whose best and worst captions are farthest apart in CIDEr."""
    photos, spreads = pairing.splits["test"].photos, np.ptp([s.ciders for s in inputs], axis=0)
    count = min(_MOST_EXAMPLES, max(1, _MOST_ROWS // (len(inputs) + 1)))
    by_spread = np.argsort(-spreads, kind="stable").tolist()
    differing = [at for at in by_spread if len({each.captions[at] for each in inputs}) > 1]
    return [
        Example(
            image=without_folders(photos[at].name),
            references=photos[at].captions,
            captions={each.name: each.captions[at] for each in inputs},
            cider={each.name: each.ciders[at] for each in inputs},
        )
        for at in differing[:count]
    ]


def examples_table(examples: Sequence[Example]) -> Table | None:
    rows = []
    for example in examples:
        lines = [[n, score_text(example["cider"][n]), t] for n, t in example["captions"].items()]
        lines += [["a reference", "", text] for text in example["references"][:1]]
        for number, (name, score, text) in enumerate(lines):
            rows.append(["" if number else example["image"], name, score, _shortened(text)])
    title = "The test photos on which they differ most."
    return Table(title, ["Photo", "By", "CIDEr", "Caption"], rows) if rows else None


def variety_of(captions: Sequence[Sentence]) -> Variety:
    uses = Counter(map(tuple, captions))
    return Variety(
        distinct_captions=len(uses),
        commonest_caption=max(uses.values()),
        distinct_words=len({word for caption in uses for word in caption}),
        distinct_bigrams=len({bigram for caption in uses for bigram in pairwise(caption)}),
        mean_length=fmean(map(len, captions)),
    )


def variety_table(varieties: dict[str, Variety], photos: int, *, has_seeds: bool) -> Table:
    rows = [
        [
            name,
            f"{each['distinct_captions']:,} ({each['distinct_captions'] / photos:.0%})",
            f"{each['commonest_caption']:,}",
            f"{each['distinct_words']:,}",
            f"{each['distinct_bigrams']:,}",
            f"{each['mean_length']:.1f}",
        ]
        for name, each in varieties.items()
    ]
    headings = ["", "Distinct captions", "Most repeats", "Words", "Bigrams", "Mean length"]
    note = "A run's captions are those of the one seed in `model/`." if has_seeds else ""
    return Table("How varied the test captions are.", headings, rows, note=note)


def may_have_other_ids(pairing: Pairing, scored: Scored) -> bool:
    """Whether a file's photos are numbers, and its captions fit them no better than by chance.

    Two sets may both count their photos from 0, and nothing else would show that.
    """
    source, photos = scored.source, pairing.splits["test"].photos
    if not (isinstance(source, ResultsFile) and all(map(number_in, source.results.captions))):
        return False
    return pairing.references.fit_by_chance([[text] for text in scored.captions], photos)


def _shortened(text: str) -> str:
    """Its first line's worth, cut within a word if the script has no spaces."""
    first, *rest = textwrap.wrap(text, _LONGEST_CAPTION) or [""]
    return f"{first} ..." if rest else first
