"""Train the portfolio's candidates on tasks that vary as users' data does.

Each task is a part of Flickr8k, and gets a table in curves/tasks/. Run again, it goes on where it
stopped.
"""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from benchmarks.common import flickr8k
from benchmarks.record_curves import record
from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.reader import Split, Store
from models.device.hardware import usable_cores
from search.space import Space
from search.space.loading import load_space

CANDIDATES = Path(__file__).parent / "curves" / "candidates.yaml"
TABLES = CANDIDATES.with_name("tasks")
_VALIDATION_PHOTOS = 400
_WORDS_PER_SENTENCE = 20
_DECODING = {"beam_width": [1, 3], "length_penalty": 1}


@dataclass(frozen=True)
class Task:
    """So many training photos, from the `first`, each with `captions` of so many `sentences`."""

    encoder: str
    photos: int
    captions: int
    sentences: int = 1
    first: int = 0

    @property
    def table(self) -> Path:
        length = "long" if self.sentences > 1 else "short"
        return TABLES / f"{self.encoder}-{self.photos}x{self.captions}-{length}.jsonl"


TASKS = (
    Task("resnet50", 300, 5, first=1000),
    Task("siglip", 400, 1, first=1300),
    Task("siglip", 600, 5, first=1700),
    Task("resnet50", 2000, 1, first=2300),
    Task("siglip", 600, 1, sentences=3, first=4300),
    Task("siglip", 6000, 1),
)


def candidates() -> Iterator[Space]:
    """A space of one configuration for each row of candidates.yaml."""
    for listed in YAML(typ="safe").load(CANDIDATES).values():
        for row in listed["rows"]:
            parameters = listed["shared"] | dict(zip(listed["columns"], row, strict=False))
            yield load_space({"parameters": parameters, "decoding": _DECODING})


def store_of(task: Task, whole: Store, path: Path) -> Store:
    """The task's store. Validation keeps every reference, so that its scores are less noisy."""
    parts: dict[Split, slice] = {
        "train": slice(task.first, task.first + task.photos),
        "val": slice(-_VALIDATION_PHOTOS, None),
        "test": slice(1),
    }
    images = []
    for split, part in parts.items():
        for name, five in zip(
            whole.image_names(split)[part], whole.captions(split)[part], strict=True
        ):
            texts = [" ".join((five * 2)[n : n + task.sentences]) for n in range(len(five))]
            kept = texts[: task.captions] if split == "train" else texts
            images.append(CaptionedImage(name, kept, split))
    rows = np.concatenate([whole.rows(split)[part] for split, part in parts.items()])
    return write_store(
        path, images, whole.features[rows], whole.manifest.encoder, source="Flickr8k"
    )


def main() -> None:
    TABLES.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool,
    ):
        whole = {name: flickr8k(Path(scratch, name), name) for name in {t.encoder for t in TASKS}}
        stores = {t: store_of(t, whole[t.encoder], Path(scratch, t.table.stem)) for t in TASKS}
        done = {t: len(t.table.read_text().splitlines()) if t.table.exists() else 0 for t in TASKS}
        jobs = []
        for number, space in enumerate(candidates()):
            parameters = next(space.parameters.grid()).parameters
            for task in (task for task in TASKS if number >= done[task]):
                length = {"max_length": _WORDS_PER_SENTENCE * task.sentences}
                decodings = [option.model_copy(update=length) for option in space.decodings]
                jobs.append((task, pool.submit(record, stores[task].path, decodings, parameters)))
        for task, job in jobs:
            with task.table.open("a") as table:
                print(json.dumps(job.result(), separators=(",", ":")), file=table)


if __name__ == "__main__":
    main()
