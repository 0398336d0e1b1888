"""The key that a user probably meant, in whichever section of a space it is."""

import difflib
import re
from collections.abc import Collection, Iterable

from data.errors import suggest
from models.architectures import BUILT_IN, parameters_of
from models.settings import Decoding
from search.space.sections import Asha, Finalists, ModelLimits, Plan

# What other libraries call ours, where no spelling is near.
_ALIASES = {
    "lr": "learning_rate",
    "epochs": "max_epochs",
    "num_epochs": "max_epochs",
    "num_layers": "layers",
    "num_samples": "trials",
    "n_trials": "trials",
    "metric": "objective",
    "max_new_tokens": "max_length",
    "grace_period": "min_epochs",
}
_A_SLIP = 0.8


def unknown_key(typed: str, known: Collection[str]) -> str:
    """The message for a key that is not among those `known` where it stands."""
    elsewhere = {name: key for name, key in _every_key().items() if name not in known}
    meant = _meant(re.sub(r"[\s-]", "_", typed.lower()), known, elsewhere)
    if meant in elsewhere:
        place = elsewhere[meant] if "." in elsewhere[meant] else f"{meant}, at the top level"
        return f"unknown key. Did you mean {place}?"
    return f"unknown key. {suggest(meant or typed, known)}"


def _meant(typed: str, known: Collection[str], elsewhere: Collection[str]) -> str | None:
    every = [*known, *elsewhere]
    if (alias := _ALIASES.get(typed, typed)) in every:
        return alias
    for names in (known, elsewhere):
        if close := difflib.get_close_matches(typed, names, n=1, cutoff=_A_SLIP):
            return close[0]
    # A word that only one key has says more than shared letters: beam_size is no batch_size.
    owners = ([name for name in every if word in _words(name)] for word in _words(typed))
    return next((names[0] for names in owners if len(names) == 1), None)


def _words(name: str) -> list[str]:
    return [word.removesuffix("s") for word in name.split("_") if word]


def _every_key() -> dict[str, str]:
    sections: dict[str, Iterable[str]] = {
        "parameters.": [name for own in BUILT_IN for name in parameters_of(own).model_fields],
        "decoding.": Decoding.model_fields,
        "asha.": Asha.model_fields,
        "finalists.": Finalists.model_fields,
        "limits.": ModelLimits.model_fields,
        "": Plan.model_fields,
    }
    return {name: section + name for section, names in sections.items() for name in names}
