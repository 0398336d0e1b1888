"""A search over a 7x7 grid at Flickr8k's size and at ten times that: a trial's private memory."""

import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import report
from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.grid import GridShape
from data.store.reader import Split

_FLICKR8K: dict[Split, int] = {"train": 6000, "val": 1000, "test": 1000}
_GRID = GridShape(patches=49, width=128, columns=7)
_CAPTIONS, _WORDS_PER_CAPTION, _WORDS = 5, 11, 200
_SPACE = """
asha: none
finalists: none
parameters:
  {architecture: attention, hidden_size: 16, embedding_size: 16, batch_size: 250, max_epochs: 1}
"""


def generate(out: Path, scale: int) -> None:
    """Every split grows. The vocabulary does not, since it would grow the model."""
    rng = np.random.default_rng(0)
    splits = [split for split, size in _FLICKR8K.items() for _ in range(size * scale)]
    images = []
    for number, split in enumerate(splits):
        ranks = rng.zipf(1.3, (_CAPTIONS, _WORDS_PER_CAPTION)) % _WORDS
        captions = [" ".join(f"w{rank}" for rank in caption) for caption in ranks.tolist()]
        images.append(CaptionedImage(f"{number:06}.jpg", captions, split))
    features = rng.random((len(images), _GRID.width), dtype=np.float32)
    size = _GRID.patches, _GRID.width
    patches = (rng.random(size, dtype=np.float32).astype(np.float16) for _ in images)
    encoder = Encoder(name=None, feature_size=_GRID.width, grid=_GRID)
    write_store(out, images, features, encoder, source="generated", grid=enumerate(patches))


def private_megabytes(process: psutil.Process) -> float:
    """Resident, and backed by no file and no shared segment: Linux's RssAnon."""
    memory = process.memory_info()
    return float(memory.rss - memory.shared) / 1e6


def watch_a_trial(store: Path) -> dict[str, float]:
    """The search is stopped when its one trial has ended, before it scores the winner."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "space.yaml").write_text(_SPACE)
        flags = ["space.yaml", "--data", str(store), "--local", "--out", "run"]
        search = psutil.Popen([sys.executable, "-m", "search.run", *flags], cwd=scratch, stdout=2)
        journal, peak = Path(scratch, "run", "journal.jsonl"), 0.0
        try:
            while not (journal.exists() and '"complete"' in journal.read_text()):
                if search.poll() is not None:
                    raise SystemExit("the search failed")
                with suppress(psutil.Error):
                    family = search.children(recursive=True)
                    workers = (child for child in family if child.name().startswith("ray::"))
                    peak = max([peak, *map(private_megabytes, workers)])
                time.sleep(0.1)
        finally:
            with suppress(psutil.NoSuchProcess):
                search.send_signal(signal.SIGINT)
            search.wait()
    return {"grid_mb": (store / "grid.arrow").stat().st_size / 1e6, "trial_mb": peak}


def measure(scale: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        generate(store := Path(scratch, "store"), scale)
        return watch_a_trial(store)


def main() -> None:
    once, tenfold = measure(1), measure(10)
    ratio = tenfold["trial_mb"] / once["trial_mb"]
    report({"flickr8k_size": once, "ten_times": tenfold, "trial_memory_ratio": ratio})


if __name__ == "__main__":
    main()
