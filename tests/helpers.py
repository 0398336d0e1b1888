import csv
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from uv import find_uv_bin

from data.captions.caption_set import CaptionedImage
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.grid import Grid, GridShape
from models.architectures import build_network, configure, spec_for
from search.space.loading import load_space

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 240
UV_RUN = [find_uv_bin(), "run", "--offline", "--no-cache", "--no-project", "-p", sys.executable]
# In a search's environment, this makes it train in its own process, one trial at a time.
WITHOUT_RAY = {"CAPTUNE_EXECUTOR": "in-process"}
# Put before a program, this gives it the flock of a Lustre that is mounted without one.
NO_FLOCK = """
import errno, fcntl, os
def flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
fcntl.flock = flock
"""
TILES = GridShape(patches=4, width=6, columns=2)
REGIONS = GridShape(patches=4, width=6, varies=True)
BUILT_IN_NAMES = list(load_space(ROOT / "spaces" / "demo.yaml").parameters.names)


@dataclass
class Finished:
    """A command's exit status and what it printed."""

    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words):
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        for word in words:
            assert str(word) in self.err


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Command:
    """A Python process of its own, which may reach nothing but loopback.

    Its output goes to files, unless `stderr` is another descriptor. Leaving the `with` block kills
    it and its children.
    """

    def __init__(self, *arguments, cwd, stderr=None, **environment):
        self._logs = tempfile.TemporaryDirectory(prefix="t", dir="/tmp")
        self._out, self._err, self._outside = (Path(self._logs.name) / n for n in "oer")
        environment = os.environ | {"TMPDIR": self._logs.name} | environment
        paths = [str(ROOT / "tests" / "guard"), environment.get("PYTHONPATH", "")]
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=cwd,
                env=environment | {"OUTSIDE_REQUESTS": str(self._outside)},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=stderr or err,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in psutil.pids():  # Ray's are in its session, but not in its group.
            with suppress(ProcessLookupError):
                if os.getsid(process) == self.process.pid:
                    os.kill(process, signal.SIGKILL)
        self.process.wait()
        self._logs.cleanup()

    @property
    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.process.poll() is None, self._err.read_text()
            assert time.monotonic() < deadline, self._err.read_text()
            time.sleep(0.05)

    def finish(self, commands=1):
        status = self.process.wait(commands * PATIENCE_SECONDS)
        assert not self._outside.exists(), self._outside.read_text()
        return Finished(status, self._out.read_text(), self._err.read_text())


def start_search(*arguments, cwd, **environment):
    return Command("-m", "search.run", *arguments, cwd=cwd, **environment)


def run_search(*arguments, cwd, **environment):
    with start_search(*arguments, cwd=cwd, **environment) as command:
        return command.finish()


def read_json(path):
    return json.loads(path.read_text())


def read_trials(run):
    return list(csv.DictReader((run / "trials.csv").read_text().splitlines()))


def read_events(run, kind):
    journal = run / "journal.jsonl"
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def write_space(folder, text):
    path = folder / "space.yaml"
    path.write_text(text)
    return path


def space_from(folder, text, *overrides, data=None):
    return load_space(write_space(folder, text), overrides, data=data)


def small(**changes):
    """Parameters that train in a blink. The sizes differ, so that none can stand in for another."""
    sizes = {"hidden_size": 24, "embedding_size": 16, "image_embedding_size": 20}
    return configure(sizes | {"learning_rate": 0.01, "batch_size": 200} | changes)


def random_grid(photos, shape):
    """Regions, which have no columns, are from 1 to `shape.patches` in number."""
    rng = np.random.default_rng(1)
    counts = shape.patches - np.arange(photos) % (1 if shape.columns else shape.patches)
    return Grid.of([rng.normal(size=(count, shape.width)) for count in counts], shape.patches)


def new_network(parameters, tokens, feature_size=8, grid=TILES):
    encoder = Encoder(name=None, feature_size=feature_size, grid=grid)
    network = build_network(spec_for(parameters, encoder, tokens))
    network.fill_weights([f"word{number}" for number in range(tokens)])
    return network


def make_store(path, grid=None, feature_size=8, **captions_by_split):
    """A store with random features, from a list of each image's captions for each split."""
    images = [
        CaptionedImage(f"{split}{number}.jpg", captions, split)
        for split, entries in captions_by_split.items()
        for number, captions in enumerate(entries)
    ]
    features = np.random.default_rng(0).normal(size=(len(images), feature_size)).astype(np.float32)
    encoder = Encoder(name=None, feature_size=feature_size, grid=grid)
    patches = random_grid(len(images), grid).by_row() if grid else ()
    return write_store(path, images, features, encoder, source="test", grid=patches)


def make_two_stores(folder):
    """`narrow` and `wide`, which differ only in their features."""
    splits = ["train"] * 4 + ["val", "test"] * 2
    images = [CaptionedImage(f"{n}.jpg", ["a dog runs"], split) for n, split in enumerate(splits)]
    for name, width in {"narrow": 8, "wide": 12}.items():
        features, encoder = (
            np.eye(8, width, dtype=np.float32),
            Encoder(name=name, feature_size=width),
        )
        write_store(folder / name, images, features, encoder, source="test")


def captions_of(folder):
    return [entry["caption"] for entry in read_json(folder / "test_captions.json")]
