"""ONNX folders, in an environment with no torch, against `captune caption`.

Agreement: each built-in architecture is trained briefly on ResNet-18's features of 300 Flickr8k
photos, and captions 500 others. The model's own captions are written from the store, which holds
what its encoder gives for those photos. The folder's caption.py gets the photos themselves.

Timings: a model of the default sizes with a beam of 3, from a new process each time. They need an
idle core. The start-up time is that for one photo, and a photo's time is that of 50 more.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.common import real_data, report
from data.io.files import write_json
from data.prepare.build import Request, prepare
from data.store.reader import Split, Store
from models.architectures import configure
from models.export.onnx.scripts import REQUIREMENTS
from models.saved.folder import export_model
from models.saved.model import load_model
from models.settings import Decoding, Value
from models.training.trainer import Trainer
from search.api.export import export

_ENCODER = "resnet18.a1_in1k"
_SMALL: dict[str, Value] = {
    "hidden_size": 96, "embedding_size": 96, "image_embedding_size": 96, "learning_rate": 0.004,
    "feature_norm": "standardised", "max_epochs": 5,
}  # fmt: skip
_MODELS: dict[str, tuple[dict[str, Value], Decoding]] = {
    "merge": ({"cell": "lstm"}, Decoding(beam_width=3)),
    "init_inject": ({"cell": "gru", "embeddings": "tied"}, Decoding()),
    "pre_inject": ({"cell": "lstm", "layers": 2}, Decoding(temperature=0.7)),
    "par_inject": ({"cell": "rnn"}, Decoding(no_repeat_ngram=2)),
    "attention": ({"cell": "gru"}, Decoding(beam_width=5, length_penalty=1, no_repeat_ngram=3)),
    "transformer": ({"layers": 2}, Decoding(beam_width=2, length_penalty=0.5)),
}
_TIMED_PHOTOS, _REPEATS = 50, 2


def make_store(folder: Path, counts: dict[Split, int], grid: int | None) -> Store:
    """A store of the first photos of Flickr8k's splits, which are unpacked into `folder`."""
    source, entries = real_data() / "flickr8k", []
    captions: dict[str, list[dict[str, str]]] = {}
    for line in (source / "text" / "Flickr8k.token.txt").read_text().splitlines():
        key, _, text = line.partition("\t")
        captions.setdefault(key.partition("#")[0], []).append({"raw": text})
    with zipfile.ZipFile(source / "images.zip") as archive:
        members = {Path(member).name: member for member in archive.namelist()}
        (folder / "photos").mkdir(parents=True)
        for split, count in counts.items():
            listed = source / "text" / f"Flickr_8k.{split.replace('val', 'dev')}Images.txt"
            for name in listed.read_text().split()[:count]:
                (folder / "photos" / name).write_bytes(archive.read(members[name]))
                entries.append({"filename": name, "split": split, "sentences": captions[name]})
    write_json(file := folder / "captions.json", {"images": entries})
    return prepare(Request(file, folder / "store", folder / "photos", encoder=_ENCODER, grid=grid))


def train_and_export(store: Store, values: dict[str, Value], how: Decoding, folder: Path) -> None:
    trainer = Trainer(store, configure(values))
    while not trainer.finished:
        trainer.run_epoch()
    export_model(trainer, how, folder / "model")
    export(folder / "model", format="onnx", out=folder / "onnx")


def make_environment(folder: Path) -> Path:
    """The Python of a virtual environment with an export's requirements, and nothing else."""
    if not (python := folder / "bin" / "python").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pins = Path(__file__).parent.parent / "constraints.txt"
        pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet"]
        subprocess.run([*pip, "--constraint", pins, *REQUIREMENTS], check=True)
    if not subprocess.run([python, "-I", "-c", "import torch"], capture_output=True).returncode:
        raise SystemExit(f"{folder} has torch. Give another --environment.")
    return python


def captions_by(*command: str | Path) -> list[str]:
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [line.partition("\t")[2] for line in printed.splitlines()]


def agreement(scratch: Path, python: Path) -> dict[str, Any]:
    store = make_store(scratch, {"train": 300, "val": 10, "test": 500}, grid=2)
    rows, figures = store.rows("test"), {}
    photos = [scratch / "photos" / name for name in store.image_names("test")]
    for name, (options, how) in _MODELS.items():
        folder = scratch / name
        train_and_export(store, _SMALL | options | {"architecture": name}, how, folder)
        model = load_model(folder)
        grid = store.grid[rows] if store.grid and model.needs_grid else None
        own = model.caption_features(store.features[rows], grid=grid)
        exported = captions_by(python, "-I", folder / "onnx" / "caption.py", *photos)
        figures[name] = {
            "decoding": str(how),
            "photos": len(own),
            "distinct_captions": len(set(own)),
            "same_caption": sum(a == b for a, b in zip(own, exported, strict=True)),
        }
        print(name, figures[name], file=sys.stderr)
    return figures


def timings(scratch: Path, python: Path) -> dict[str, Any]:
    store = make_store(scratch, {"train": 60, "val": 2, "test": 2}, grid=None)
    train_and_export(store, {"max_epochs": 5}, Decoding(beam_width=3), scratch)
    photos = sorted((scratch / "photos").iterdir())[: 1 + _TIMED_PHOTOS]
    weights = Path(hf_hub_download(f"timm/{_ENCODER}", "model.safetensors"))
    site = next(python.parent.parent.glob("lib/*/site-packages"))
    onnx = timed([python, "-I", scratch / "onnx" / "caption.py"], photos) | {
        "packages_mb": megabytes_of_packages(REQUIREMENTS, [str(site)]),
        "model_mb": megabytes((scratch / "onnx").rglob("*")),
    }
    own = timed([sys.executable, "-m", "captune", "caption", scratch / "model"], photos) | {
        "packages_mb": megabytes_of_packages(["captune"], sys.path),
        "model_mb": megabytes([*(scratch / "model").iterdir(), weights]),
    }
    return {"caption.py": onnx, "captune caption": own}


def timed(command: list[str | Path], photos: list[Path]) -> dict[str, float]:
    def seconds(given: list[Path]) -> float:
        began = time.perf_counter()
        captions_by(*command, *given)
        return time.perf_counter() - began

    one, every = (min(seconds(given) for _ in range(_REPEATS)) for given in (photos[:1], photos))
    return {"start_up_seconds": one, "ms_per_photo": 1000 * (every - one) / (len(photos) - 1)}


def megabytes_of_packages(requirements: Iterable[str], path: list[str]) -> float:
    """The size of these packages and of all that they require, as they are installed on `path`."""
    installed = {canonicalize_name(each.name): each for each in distributions(path=path)}
    waiting, seen = list(map(Requirement, requirements)), set()
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in ("", *wanted.extras):
            if name in installed and (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, installed[name].requires or ())
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    packages = (installed[name] for name, extra in seen if not extra)
    return megabytes(Path(file.locate()) for each in packages for file in each.files or ())


def megabytes(files: Iterable[Path]) -> float:
    """Without compiled Python, which only some installations have."""
    return sum(f.stat().st_size for f in files if f.suffix != ".pyc" and f.is_file()) / 1e6


def main() -> None:
    parts = {"agreement": agreement, "timings": timings}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--environment", type=Path, help="where to keep the one with no torch")
    arguments = parser.parse_args()
    real_data()
    with tempfile.TemporaryDirectory() as scratch:
        python = make_environment(arguments.environment or Path(scratch, "environment"))
        chosen = [arguments.only] if arguments.only else parts
        report({name: parts[name](Path(scratch, name), python) for name in chosen})


if __name__ == "__main__":
    main()
