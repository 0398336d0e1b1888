"""What `prepare` understood, in a few lines that a user can check at a glance."""

import textwrap
from collections.abc import Mapping

import numpy as np

from data.store import Split, Store
from search.report.console import split_line

_LONGEST_EXAMPLE = 160


def describe_contents(store: Store) -> list[str]:
    understood, counts = dict(store.manifest.understood), store.manifest.counts
    left_out = {"left out": understood.pop("left out")} if understood else {}
    split: Split = "val" if counts["val"].images else "test"
    name, (caption, *_) = store.image_names(split)[0], store.captions(split)[0]
    shown = caption if len(caption) <= _LONGEST_EXAMPLE else f"{caption[:_LONGEST_EXAMPLE]}..."
    lengths = np.diff(store.tokens.caption_starts)
    unit = "characters, as this script has no spaces" if store.goes_by_character else "words"
    length = f"usually {np.median(lengths):.0f} and at most {lengths.max():,} {unit}"
    if grid := store.manifest.encoder.grid:
        understood.setdefault("grid", str(grid))
    return [
        *labelled(understood | {"example": f"{name}: {shown}", "length": length}),
        *(
            split_line(split, own.images, own.captions)
            for split, own in counts.items()
            if own.images
        ),
        *labelled(left_out),
    ]


def labelled(facts: Mapping[str, str]) -> list[str]:
    return [
        f"  {label:<10}{textwrap.indent(text, ' ' * 12).lstrip()}" for label, text in facts.items()
    ]
