"""Caption photos, or features, with the model in this folder. Each gets a line: name, tab, text."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))

from data.errors import InputError
from data.io.photo_formats import EXTENSIONS
from data.io.photos import BrokenPhotoError
from models.export.onnx.runtime.features import load_features
from models.export.onnx.runtime.model import Model


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="*", metavar="IMAGE", help="photos, or folders")
    parser.add_argument("--features", type=Path, metavar="FILE", help="a .npy, with a row for each")
    arguments = parser.parse_args()
    if bool(arguments.photos) == bool(arguments.features):
        parser.error("Give either photos or --features FILE.")
    model, status = Model(Path(__file__).resolve().parent), 0
    if arguments.features:
        names, features, grid = load_features(arguments.features)
        for name, caption in zip(names, model.caption_features(features, grid=grid), strict=True):
            show(name, caption)
    for photo in photos_at(arguments.photos):
        try:
            show(str(photo), model.caption(photo))
        except BrokenPhotoError as error:
            print(f"error: {photo} was skipped ({error}).", file=sys.stderr)
            status = 2
    return status


def photos_at(paths: list[Path]) -> Iterator[Path]:
    """The paths, each folder replaced by the photos that are in or below it and not hidden."""
    pattern = re.compile(rf"([^.][^/]*/)*[^.][^/]*\.({EXTENSIONS})", re.IGNORECASE)
    for path in paths:
        inside = [f for f in path.rglob("*") if pattern.fullmatch(f.relative_to(path).as_posix())]
        if path.is_dir() and not inside:
            raise InputError(f"There are no photos in {path}. Check the path.")
        yield from sorted(inside) or [path]


def show(name: str, caption: str) -> None:
    """Print a line in UTF-8, with any tab or line break in the name spelt out."""
    name = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda match: ascii(match[0])[1:-1], name)
    sys.stdout.buffer.write(f"{name}\t{caption}\n".encode(errors="backslashreplace"))
    sys.stdout.flush()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # The reader left, as `| head` does.
        os._exit(141)
