"""The `decoding` section of a space, and the caption length that `max_length: auto` stands for."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

from data.store.reader import Store
from models.settings import LONGEST_CAPTION, CaptionLength, Decoding, Settings
from search.record.distributions import Choice
from search.space.document import BadValueError
from search.space.entries import read_choice
from search.space.foreign import in_our_form
from search.space.sections import AUTO
from search.space.values import read_mapping, read_value

DECODING_DEFAULTS = Decoding().model_dump() | {"max_length": AUTO}
SHORTEST_AUTO = Decoding().max_length

_PERCENT_THAT_FIT = 99
_MOST_DECODINGS = 10_000


class _Length(Settings):
    """`max_length` as a space may give it."""

    max_length: CaptionLength | Literal["auto"]


def auto_length(store: Store) -> int:
    """Room for nearly all of the training captions, so that a few stray ones cost no time."""
    store.require_training_split()
    enough = np.percentile(store.caption_lengths("train"), _PERCENT_THAT_FIT, method="higher")
    return min(max(SHORTEST_AUTO, int(enough)), LONGEST_CAPTION)


def cut_short(store: Store, max_length: int) -> str | None:
    """A sentence that says so, if no model could write most of the store's references."""
    if (too_long := np.mean(np.diff(store.tokens.caption_starts) > max_length)) <= 0.5:
        return None
    unit = "characters" if store.goes_by_character else "words"
    return (
        f"{too_long:.0%} of the references are longer than max_length, {max_length} {unit}, so "
        "every model's captions are cut short and score too low."
    )


def read_decoding(raw: Any, defaults: dict[str, Any]) -> dict[str, Choice]:
    """Each key's choices. Each value must be usable in at least one combination."""
    choices = {}
    for name, entry in (defaults | read_mapping(raw, Decoding.model_fields, ("decoding",))).items():
        owner, key = _Length if name == "max_length" else Decoding, ("decoding", name)
        choices[name] = read_choice(partial(read_value, owner, name), in_our_form(entry, key), key)
    if (count := math.prod(len(c.values) for c in choices.values())) > _MOST_DECODINGS:
        raise BadValueError(
            ("decoding",),
            f"these values make {count:,} combinations, over the limit of {_MOST_DECODINGS:,}. "
            "Each is tried on every complete model, so list fewer.",
        )
    temperatures, widths = choices["temperature"], choices["beam_width"]
    if 1 not in widths and temperatures.values != (0,):
        raise BadValueError(
            ("decoding", "temperature"),
            "a temperature above 0 samples, which needs width 1. Add 1 to beam_width.",
        )
    if 0 not in temperatures and widths.values != (1,):
        raise BadValueError(
            ("decoding", "beam_width"),
            "a beam wider than 1 does not sample, so it needs temperature 0. Add 0 to temperature.",
        )
    return choices
