"""The transformer against torch's own, and self-critical epochs against likelihood ones.

Each pair takes turns, on the CPU or on a GPU, and needs no Ray. The default data is Flickr8k with
its SigLIP vectors and a 3x3 grid of noise, since speed does not depend on the patches' values.
"""

import argparse
import tempfile
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.common import flickr8k, report
from benchmarks.textbook_transformer import TextbookTransformer
from benchmarks.training import gap_to_the_cpu, timed
from data.captions import read_captions
from data.captions.caption_set import ReadOptions
from data.prepare.writer import write_store
from data.store.grid import GridShape
from data.store.reader import Store
from models.architectures import FROM_SCRATCH, configure
from models.architectures.transformer import Transformer
from models.decoding import decode
from models.device.hardware import default_device, use_threads
from models.settings import Decoding, Parameters, Value
from models.training.epochs import RunningEpoch
from models.training.optimization import build_optimizer
from models.training.trainer import Trainer

Work = Callable[[], object]

_COMMON: dict[str, Value] = {
    "optimizer": "adamw",
    "learning_rate": 2e-3,
    "weight_decay": 0.1,
    "gradient_clip": 1,
    "batch_size": 60,
    "min_token_count": 4,
    "cell": "gru",
    "feature_norm": "standardised",
    "image_dropout": 0.3,
    "embedding_dropout": 0.1,
    "label_smoothing": 0.1,
    "self_critical_epochs": 1,
    "max_epochs": 100,
}
_BEAM = Decoding(beam_width=3, length_penalty=1)
_IMAGES_TO_DECODE = 128


def shape_of(architecture: str) -> Parameters:
    return configure(_COMMON | {"architecture": architecture})


def with_noise_for_patches(store: Store, out: Path) -> Store:
    """A copy of `store` with a 3x3 grid of noise beside each vector."""
    shape = GridShape(patches=9, width=store.features.shape[1], columns=3)
    images, rng = read_captions(store.path, ReadOptions()).images, np.random.default_rng(0)
    images.sort(key=lambda image: image.name)  # as `prepare` orders the rows of features
    noise = (rng.normal(size=(9, shape.width)).astype(np.float16) for _ in images)
    encoder = store.manifest.encoder.model_copy(update={"grid": shape})
    return write_store(out, images, store.features, encoder, source="", grid=enumerate(noise))


def each_epoch(begin: Callable[[int], RunningEpoch]) -> Work:
    """A call that trains one more epoch. Its batches are new, so compiling kernels is counted."""
    numbers = count(2)
    return lambda: begin(next(numbers)).train()


def in_turns(first: Work, second: Work, rounds: int) -> Any:
    """Time two calls in turns. Returns each one's median, and that of second over first."""
    turns = [(timed(first), timed(second)) for _ in range(rounds + 1)][1:]
    seconds = [median(side) for side in zip(*turns, strict=True)]
    return {"seconds": seconds, "ratio": median(b / a for a, b in turns)}


def against_the_faster_kernel(ours: Work, theirs: Work, rounds: int) -> Any:
    """`in_turns`, with the baseline on the faster of torch's default and its plain attention."""

    def unfused() -> None:
        with sdpa_kernel(SDPBackend.MATH):
            theirs()

    return min((in_turns(ours, w, rounds) for w in (theirs, unfused)), key=lambda f: f["ratio"])


def training_step(ours: Trainer, rounds: int) -> Any:
    """Time ours against torch's, in the same loop with the same batches and optimizer."""
    assert isinstance(ours.network, Transformer)
    theirs = copy(ours)
    theirs.network = TextbookTransformer(ours.network)
    theirs.likelihood_optimizer = build_optimizer(theirs.network, ours.parameters)
    return against_the_faster_kernel(
        each_epoch(ours.likelihood_epoch), each_epoch(theirs.likelihood_epoch), rounds
    )


def beam_search(trainer: Trainer, rounds: int) -> Any:
    store, ours = trainer.store, trainer.network
    assert isinstance(ours, Transformer)
    rows, theirs = store.rows("val")[:_IMAGES_TO_DECODE], TextbookTransformer(ours)
    given = store.features[rows], _BEAM, 0, store.grid and store.grid[rows]
    pairs = list(zip(decode(ours, *given), decode(theirs, *given), strict=True))
    cached, uncached = (partial(decode, network, *given) for network in (ours, theirs))
    return against_the_faster_kernel(cached, uncached, rounds) | {
        "same_captions": np.mean([a == b for a, b in pairs]),
        "mean_length": np.mean([len(a) for a, _ in pairs]),
    }


def measure(store: Store, architecture: str, steps: int, rounds: int) -> dict[str, Any]:
    trainer = Trainer(store, chosen := shape_of(architecture))
    # Sampling and beams take as long as the captions that a model writes.
    trainer.likelihood_epoch(1).train()
    figures = {"beam_search": beam_search(trainer, rounds)} if architecture == "transformer" else {}
    trainer.captions.keep_first(steps * chosen.batch_size)
    figures["self_critical"] = in_turns(
        each_epoch(trainer.likelihood_epoch), each_epoch(trainer.self_critical_epoch), rounds
    )
    if architecture == "transformer":
        figures["training_step"] = training_step(trainer, rounds)
    return figures


def main() -> None:
    on_gpu = default_device().type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--architectures", nargs="+", default=["transformer", "attention", "init_inject"]
    )
    parser.add_argument("--steps", type=int, default=400 if on_gpu else 20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", type=Path, help="a store with a grid, in place of Flickr8k")
    flags = parser.parse_args()
    use_threads(flags.threads)
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(flags.data) if flags.data else flickr8k(Path(scratch), "siglip")
        if not flags.data:
            store = with_noise_for_patches(store, Path(scratch) / "grid")
        figures = {a: measure(store, a, flags.steps, flags.rounds) for a in flags.architectures}
        if torch.cuda.is_available():
            plain = {name: configure({"architecture": name}) for name in FROM_SCRATCH}
            figures["gap_to_the_cpu"] = {n: gap_to_the_cpu(store, c) for n, c in plain.items()}
    report({"threads": flags.threads} | figures)


if __name__ == "__main__":
    main()
