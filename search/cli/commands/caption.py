"""`captune caption`: caption photos, a store's split or a features file with a trained model."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from data.captions.caption_set import report_skipped
from data.captions.photo_files import photos_in
from data.errors import InputError, first_few
from data.features.vectors import open_features
from data.io.archives import Member, is_container
from data.io.photo_formats import READ
from data.io.photos import BrokenPhotoError, open_photo
from data.io.progress import progress
from models.saved.fetching import fetch_model
from models.saved.folder import read_description
from models.saved.inputs import open_fitting_store
from models.saved.model import Model, model_folder
from models.settings import Decoding
from search.console.output import demo_notice, note, one_line, say
from search.record.coco_results import under_source_ids

# Up to this many photos get no progress bar, as they are done before it could be read.
_MOST_WITHOUT_A_BAR = 50
_ROWS_AT_ONCE = 256


def main(arguments: Namespace) -> None:
    if sum(map(bool, (arguments.photos, arguments.data, arguments.features))) != 1:
        raise InputError("Give one of these to caption: photos, --data STORE or --features FILE.")
    folder = model_folder(fetch_model(arguments.model))
    about, model = read_description(folder), Model(folder, trust_code=arguments.trust_code)
    if about.demo:
        note(demo_notice())
    flags = {name: getattr(arguments, name) for name in (*Decoding.model_fields, "seed")}
    decoding = {name: value for name, value in flags.items() if value is not None}
    if arguments.photos:
        names: list[str] = []
        captions = model.caption(_open_photos(arguments.photos, names), **decoding)
    elif arguments.features:
        file = open_features(arguments.features, None, None)
        names, captions = file.names, model.caption_features(file, **decoding)
    else:
        store = open_fitting_store(
            arguments.data, arguments.split, about.encoder, needs_grid=model.needs_grid
        )
        names, captions = store.image_names(arguments.split), []
        rows = store.rows(arguments.split)
        for group in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
            grid = store.grid[group] if store.grid and model.needs_grid else None
            captions += model.caption_features(store.features[group], grid=grid, **decoding)
    pairs = list(zip(names, captions, strict=True))
    results = [{"image_id": name, "caption": text} for name, text in pairs]
    if arguments.data:
        say(json.dumps(under_source_ids(results, store, arguments.split) or results, indent=1))
    elif arguments.json:
        say(json.dumps(results, indent=1))
    else:
        say("\n".join(f"{one_line(name)}\t{one_line(text)}" for name, text in pairs))


def _open_photos(paths: list[Path], names: list[str]) -> Iterator[Image.Image]:
    """Open each photo in turn, and add its name to `names`. A broken one is named and skipped."""
    photos = [photo for path in paths for photo in _photos_at(path)]
    broken = []
    with progress("Captioning", len(photos), shown=len(photos) > _MOST_WITHOUT_A_BAR) as advance:
        for photo in photos:
            try:
                image = open_photo(photo)
            except BrokenPhotoError as error:
                broken.append(f"{photo.label} ({error})")
            else:
                names.append(photo.label)
                yield image
            advance(1)
    if not names:
        raise InputError(f"No photo could be read: {first_few(broken)}. Give {READ} files.")
    report_skipped("broken photo", "in all", broken)


def _photos_at(path: Path) -> list[Member]:
    """The photo at `path`, or those in the folder or zip there."""
    if path.suffix in (".npy", ".npz"):
        raise InputError(f"{path} is not a photo. Give features as --features {path}.")
    if not is_container(path):
        return [Member.of_file(path)]
    if photos := photos_in(path):
        return photos
    raise InputError(f"There are no photos in {path}. Check the path.")
