"""bfloat16 against float32: a training step, an epoch of Flickr8k, or an encoder.

The two take turns. Each turn of `steps` has new batches, as an epoch has, so the time that oneDNN
takes to compile a kernel for each new shape is counted.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch

from benchmarks.common import flickr8k, real_data, report
from benchmarks.training import SHAPES, timed
from data.bfloat16 import has_bfloat16
from data.encoders import PhotoEncoder
from data.io.archives import list_members
from data.io.photos import open_photo
from data.precision import PRECISIONS
from data.store.encoder import DEFAULT_ENCODER
from data.store.reader import Store
from models.device.hardware import default_device, use_threads
from models.settings import Parameters
from models.training.trainer import Trainer

_STEPS_IN_A_TURN, _PHOTOS_IN_A_TURN = 12, 8


def take_turns(
    works: Sequence[Callable[[int], object]], rounds: int, units: int
) -> dict[str, float]:
    """Time float32's and bfloat16's `works`. Each gets the turn's number, and does `units`."""
    turns = [[timed(partial(work, turn)) for work in works] for turn in range(rounds + 1)][1:]
    sides = zip(PRECISIONS, zip(*turns, strict=True), strict=True)
    times = {f"{precision}_ms": 1000 * median(side) / units for precision, side in sides}
    return times | {"speedup": median(slow / fast for slow, fast in turns)}


def both_trainers(store: Store, shape: Parameters, cell: str) -> list[Trainer]:
    changes = ({"precision": precision, "cell": cell} for precision in PRECISIONS)
    return [Trainer(store, shape.model_copy(update=change)) for change in changes]


def _train_epoch(trainer: Trainer, number: int) -> None:
    trainer.likelihood_epoch(number).train()


def steps(store: Store, flags: argparse.Namespace) -> dict[str, Any]:
    found = {}
    for name in flags.shapes:
        trainers = both_trainers(store, SHAPES[name], flags.cell)
        for trainer in trainers:
            trainer.captions.keep_first(_STEPS_IN_A_TURN * trainer.parameters.batch_size)
        works = [partial(_train_epoch, trainer) for trainer in trainers]
        found[name] = take_turns(works, flags.rounds, _STEPS_IN_A_TURN)
    return found | {"speedup": geometric_mean(entry["speedup"] for entry in found.values())}


def epoch(store: Store, flags: argparse.Namespace) -> dict[str, Any]:
    found = {}
    for name in flags.shapes:
        exact, lowered = (t.run_epoch() for t in both_trainers(store, SHAPES[name], flags.cell))
        found[name] = {
            "val_loss": [exact.val_loss, lowered.val_loss],
            "change_in_loss": lowered.val_loss / exact.val_loss - 1,
            "speedup": exact.training_seconds / lowered.training_seconds,
        }
    return found


def encoder(name: str, rounds: int) -> dict[str, float]:
    encoders = [PhotoEncoder(name, precision=precision) for precision in PRECISIONS]
    photos = list_members(real_data() / "flickr8k" / "images.zip")[:_PHOTOS_IN_A_TURN]
    inputs = [encoders[0].transform(open_photo(photo)) for photo in photos]

    def encode(one: PhotoEncoder, _turn: int) -> None:
        one.encode(inputs)

    exact, lowered = (one.encode(inputs) for one in encoders)
    lengths = np.linalg.norm(exact, axis=1) * np.linalg.norm(lowered, axis=1)
    speed = take_turns([partial(encode, one) for one in encoders], rounds, len(inputs))
    return speed | {"least_cosine": float(((exact * lowered).sum(axis=1) / lengths).min())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["steps", "epoch", "encoder"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cell", default="lstm")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--encoders", nargs="+", default=[DEFAULT_ENCODER])
    flags = parser.parse_args()
    figures = {"threads": flags.threads, "has_bfloat16": has_bfloat16(default_device().type)}
    if flags.part == "encoder":
        torch.set_num_threads(flags.threads)  # `prepare` leaves torch's other settings as they are.
        report(figures | {name: encoder(name, flags.rounds) for name in flags.encoders})
        return
    use_threads(flags.threads)
    with tempfile.TemporaryDirectory() as scratch:
        measure = steps if flags.part == "steps" else epoch
        report(figures | measure(flickr8k(Path(scratch)), flags))


if __name__ == "__main__":
    main()
