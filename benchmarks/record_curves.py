"""Train every configuration of a space in curves/ in full, for `benchmarks.replay`.

The data is Flickr8k's first 1,000 training images by name, and its whole validation split.
Costs are one thread's CPU seconds. Run again, it goes on where it stopped.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.common import flickr8k, subset
from data.store.reader import Split, Store
from models.architectures import configure
from models.device.hardware import usable_cores, use_threads
from models.metrics.registry import CIDER
from models.settings import Decoding, Value
from models.training.epochs import DivergedError
from models.training.trainer import Trainer
from search.space.identity import identity
from search.space.loading import load_space

_CURVES = Path(__file__).parent / "curves"
SPACE, TABLE = _CURVES / "space.yaml", _CURVES / "table.jsonl"
UNEVEN_TABLE = _CURVES / "uneven.jsonl"
_RECIPES = {
    "table": (SPACE, "resnet50", TABLE),
    "uneven": (_CURVES / "uneven.yaml", "siglip", UNEVEN_TABLE),
}
_IMAGES: dict[Split, int] = {"train": 1000, "val": 1000, "test": 1}
_open_store = cache(Store)


def record(store: Path, decodings: list[Decoding], parameters: dict[str, Value]) -> dict[str, Any]:
    """Train one configuration. Returns the cost and score of each epoch and each decoding."""
    use_threads(1)
    longest = max(option.max_length for option in decodings)
    trainer = Trainer(_open_store(store), configure(parameters), max_length=longest)
    epochs: list[dict[str, float | None]] = []
    options = []
    while not trainer.finished:
        began = time.process_time()
        try:
            epoch = trainer.run_epoch()
        except DivergedError:
            epochs.append({"seconds": round(time.process_time() - began, 2), "score": None})
            return {"parameters": parameters, "epochs": epochs, "decodings": []}
        cost = round(time.process_time() - began, 2)
        epochs.append(
            {"seconds": cost, "loss": round(epoch.val_loss, 4), "score": round(epoch.objective, 4)}
        )
    trainer.load_best_weights()
    for decoding in decodings:
        began = time.process_time()
        score = round(trainer.validation.rank_decodings([decoding], CIDER)[0].score, 4)
        cost = round(time.process_time() - began, 2)
        options.append(
            decoding.model_dump(exclude_defaults=True) | {"seconds": cost, "score": score}
        )
    return {"parameters": parameters, "epochs": epochs, "decodings": options}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=_RECIPES, default="table")
    space_file, encoder, path = _RECIPES[parser.parse_args().name]
    space = load_space(space_file)
    lines = path.read_text().splitlines() if path.exists() else []
    done = {identity(json.loads(line)["parameters"]) for line in lines}
    missing = [p.parameters for p in space.parameters.distinct_configs() if p.identity not in done]
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool,
        path.open("a") as table,
    ):
        store = subset(flickr8k(Path(scratch), encoder), Path(scratch, "subset"), _IMAGES).path
        for row in pool.map(partial(record, store, space.decodings), missing):
            print(json.dumps(row, separators=(",", ":")), file=table, flush=True)


if __name__ == "__main__":
    main()
