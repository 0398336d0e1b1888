"""The portfolio: a short, ordered list of settings that did well on other captioning tasks.

Within a few trainings' time such a list beats searching from nothing (Feurer and others,
"Auto-Sklearn 2.0", 2022). `benchmarks.portfolio` makes portfolio.json from recorded trainings.
"""

import json
import math
import random
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from models.settings import Value
from search.record.distributions import Choice, Leaf, parameter_of
from search.record.state import is_pretrained
from search.space.parameters import Config, ParameterSpace

Settings = Mapping[str, Value]

FILE = Path(__file__).with_suffix(".json")
# What to take, in order, where a space lacks the value itself.
_NEXT_BEST: dict[Value, tuple[Value, ...]] = {
    "adamw": ("adam",),
    "cosine": ("step",),
    "standardised": ("centred_l2",),
    "centred_l2": ("standardised",),
    "init_inject": ("attention", "merge"),
}


@cache
def shipped() -> dict[str, list[Settings]]:
    """Two lists: `decaying`, and `constant` for spaces in which the rate cannot decay."""
    lists: dict[str, list[Settings]] = json.loads(FILE.read_bytes())
    return lists


def within(space: ParameterSpace, seed: int) -> list[Config]:
    """The space's nearest configurations to the portfolio's, in its order."""
    configs = []
    pairs = zip(shipped()["decaying"], shipped()["constant"], strict=True)
    for index, (decaying, constant) in enumerate(pairs):
        rng = random.Random(f"{seed}/portfolio {index}")
        config = nearest(decaying, space, rng, scales_rate=True)
        if config.parameters.get("lr_scheduler", "none") == "none":
            # The constant list has only the parameters that its candidates differed in.
            settings = {**decaying, **constant, "lr_scheduler": "none"}
            config = nearest(settings, space, rng, scales_rate=True)
        configs.append(config)
    # It was made with decoders from scratch.
    return [config for config in configs if not is_pretrained(config.parameters)]


def nearest(
    settings: Settings, space: ParameterSpace, rng: random.Random, *, scales_rate: bool = False
) -> Config:
    """The configuration of `space` that is most like `settings`. What they leave open is drawn.

    Args:
        scales_rate: Whether the learning rate follows, where the space has another width.
    """
    wanted = dict(settings)
    config = space.config(partial(_choose, wanted, rng))
    found = config.parameters
    # A narrower decoder needs a higher rate. On the recorded tasks, a quarter of the width doubles
    # the best one.
    if scales_rate and "hidden_size" in found and wanted.keys() >= {"hidden_size", "learning_rate"}:
        narrowing = float(wanted["hidden_size"]) / float(found["hidden_size"])
        wanted["learning_rate"] = float(wanted["learning_rate"]) * math.sqrt(narrowing)
    # Only AdamW decouples the decay from the gradient, and SGD's rates have another scale.
    ours, theirs = (each.get("optimizer", "adam") for each in (found, settings))
    if ours != theirs:
        wanted |= {"optimizer": ours, "weight_decay": 0}
        if "sgd" in (ours, theirs):
            wanted.pop("learning_rate", None)
    return config if wanted == settings else space.config(partial(_choose, wanted, rng))


def _choose(wanted: Settings, rng: random.Random, label: str, leaf: Leaf) -> Value:
    value = wanted.get(parameter_of(label))
    if value is None:
        return leaf.draw(rng)
    if isinstance(value, str):
        listed = (each for each in (value, *_NEXT_BEST.get(value, ())) if each in leaf)
        return next(listed, leaf.draw(rng))
    if not isinstance(leaf, Choice):
        return leaf.snap(min(max(value, leaf.low), leaf.last))
    numbers = [each for each in leaf.values if not isinstance(each, str)]
    if not numbers:
        return leaf.draw(rng)
    # Sizes and rates compare by ratio. A list with 0 in it has no such scale.
    scale = math.log if min(value, *numbers) > 0 else float
    return min(numbers, key=lambda number: abs(scale(number) - scale(value)))
