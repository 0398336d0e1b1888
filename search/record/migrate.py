"""Bringing a run's files of earlier formats up to date as they are read.

Nothing here writes a file, and no other module of a run asks for a version. docs/formats.md says
what each version holds.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from models.migrate import migrate_epoch

RUN_VERSION = 3

# The parameters of version 1, in its order and with its defaults.
_PARAMETERS = {
    "architecture": "merge",
    "cell": "lstm",
    "layers": 1,
    "hidden_size": 256,
    "embedding_size": {"same_as": "hidden_size"},
    "image_embedding_size": {"same_as": "hidden_size"},
    "embeddings": "separate",
    "optimizer": "adam",
    "learning_rate": 0.001,
    "momentum": 0.9,
    "weight_decay": 0.0,
    "gradient_clip": 0.0,
    "label_smoothing": 0.0,
    "lr_scheduler": "none",
    "step_factor": 0.1,
    "step_epochs": 3,
    "image_dropout": 0.0,
    "embedding_dropout": 0.0,
    "output_dropout": 0.0,
    "feature_norm": "l2",
    "init": "xavier",
    "batch_size": 50,
    "min_token_count": 3,
    "max_epochs": 10,
    "patience": 3,
}


def migrate_description(content: dict[str, Any]) -> dict[str, Any]:
    """Add to run.json what it lacks: an id, and the defaults and behaviour that its run began with.

    The id is a hash of the file as it is stored, so that it stays the same when the run is moved.
    """
    if content["format_version"] < 3:
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        content = content | {"id": digest[:16], "keeps_preset_weights": False}
    if content["format_version"] == 1 and isinstance(space := content.get("space"), dict):
        content = content | {"defaults": _version_1_defaults(space)}
    with suppress(TypeError, AttributeError):  # The reader names what is damaged.
        return content | {"defaults": _with_later_keys(content.get("defaults", {}))}
    return content


def migrate_gallery(content: dict[str, Any]) -> dict[str, Any]:
    """Drop from gallery.json the captions sampled at temperature 5, which are noise."""
    with suppress(KeyError, TypeError, AttributeError):  # The reader names what is damaged.
        for exhibit in content["exhibits"]:
            exhibit["by_temperature"].pop("5", None)
    return content


class JournalMigration:
    """Adds `is_best` to an epoch and `cause` to a failure, where a journal's line lacks them.

    Call it on each line's content in turn. Lines carry no version, so it goes by their keys.
    """

    def __init__(self) -> None:
        self._epochs: dict[object, list[dict[str, Any]]] = defaultdict(list)

    def __call__(self, event: Any) -> Any:
        with suppress(KeyError, TypeError, AttributeError):  # The reader names what is damaged.
            if event["event"] == "epoch_ended":
                earlier = self._epochs[event["trial"], event.get("repeat", 0)]
                # An epoch may be reported again.
                earlier[:] = [each for each in earlier if each["epoch"] < event["result"]["epoch"]]
                earlier.append(migrate_epoch(event["result"], earlier))
                return event | {"result": earlier[-1]}
            if event.get("state") == "failed" and "cause" not in event:
                diverged = event.get("reason", "").startswith("Training diverged")
                return event | {"cause": "diverged" if diverged else "error"}
        return event


def _with_later_keys(defaults: dict[str, Any]) -> dict[str, Any]:
    """A run's defaults, with each key that they predate set to what was done without it."""
    finalists = {"auto": False} | defaults.get("finalists", {})
    return {"trials": 40, "portfolio": False} | defaults | {"finalists": finalists}


def _version_1_defaults(space: dict[str, Any]) -> dict[str, Any]:
    """The defaults that a version-1 run began with, which its run.json does not record.

    Three of them differ among the builds that wrote that format, so for those the run's own
    resolved `space` is the best witness.
    """
    asha = space["asha"] if isinstance(space.get("asha"), dict) else {}
    return {
        "objective": "cider",
        "trials": 40,
        "sampler": "tpe",
        "startup_trials": space.get("startup_trials", 4),
        "asha": {
            "min_epochs": 1,
            "reduction_factor": asha.get("reduction_factor", 4),
            "watch": asha.get("watch", "objective"),
            "promote": "quota",
        },
        "finalists": {"top": 3, "seeds": 3},
        "parameters": _PARAMETERS,
        "decoding": {"temperature": 0.0, "beam_width": 1, "length_penalty": 0.0, "max_length": 20},
    }


def in_column_order(names: Iterable[str]) -> list[str]:
    """Version 1's parameters in its order, and then any others as they come, each once.

    A seed's trials depend on this order too, since the sampler draws the values one by one.
    """
    given = dict.fromkeys(names)
    return [name for name in _PARAMETERS | given if name in given]
