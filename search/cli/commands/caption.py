"""`captune caption`: caption photos, a store's split or a features file with a trained model."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from data.catalog import open_data
from data.errors import InputError
from data.features import open_features
from data.left_out import report_skipped
from data.members import Member, is_container, list_members
from data.names import has_photo_extension
from data.photos import BrokenPhotoError, open_photo
from data.progress import progress
from data.store import Encoder, Features
from models.model import Model, model_folder
from models.model_folder import read_description
from models.settings import Decoding
from search.report.console import note, one_line, say
from search.report.demo_notice import demo_notice

# Fewer photos than this are done before a progress bar could be read.
_PHOTOS_WORTH_A_BAR = 50


def main(arguments: Namespace) -> None:
    if sum(map(bool, (arguments.photos, arguments.data, arguments.features))) != 1:
        raise InputError("Give one of these to caption: photos, --data STORE or --features FILE.")
    folder = model_folder(arguments.model)
    about, model = read_description(folder), Model(folder, trust_code=arguments.trust_code)
    if about.demo:
        note(demo_notice())
    flags = {name: getattr(arguments, name) for name in (*Decoding.model_fields, "seed")}
    decoding = {name: value for name, value in flags.items() if value is not None}
    if arguments.photos:
        names: list[str] = []
        captions = model.caption(_pictures(arguments.photos, names), **decoding)
    else:
        names, features = _features(arguments, about.encoder)
        captions = model.caption_features(features, **decoding)
    pairs = list(zip(names, captions, strict=True))
    if arguments.json or arguments.data:
        say(json.dumps([{"image_id": name, "caption": text} for name, text in pairs], indent=1))
    else:
        say("\n".join(f"{one_line(name)}\t{one_line(text)}" for name, text in pairs))


def _pictures(paths: list[Path], names: list[str]) -> Iterator[Image.Image]:
    """Open each photo in turn, and add its name to `names`. A broken one is named and skipped."""
    photos = [photo for path in paths for photo in _photos_at(path)]
    broken = []
    with progress("Captioning", len(photos), shown=len(photos) > _PHOTOS_WORTH_A_BAR) as advance:
        for photo in photos:
            try:
                picture = open_photo(photo)
            except BrokenPhotoError as error:
                broken.append(f"{photo.label} ({error})")
            else:
                names.append(photo.label)
                yield picture
            advance(1)
    report_skipped("broken photo", "in all", broken)
    if not names:
        raise InputError("No photo could be read. Give JPEG, PNG or WebP files.")


def _photos_at(path: Path) -> list[Member]:
    if path.suffix in (".npy", ".npz"):
        raise InputError(f"{path} is not a photo. Give features as --features {path}.")
    if not is_container(path):
        return [Member.of_file(path)]
    if photos := [member for member in list_members(path) if has_photo_extension(member.name)]:
        return photos
    raise InputError(f"There are no photos in {path}. Check the path.")


def _features(arguments: Namespace, own: Encoder) -> tuple[list[str], Features]:
    if arguments.features:
        file = open_features(arguments.features, None, None)
        return file.names, file.gather({row: row for row in range(file.count)})
    store = open_data(arguments.data)
    store.verify()
    _require_same_encoder(own, store.manifest.encoder, arguments.data)
    if not len(store.rows(arguments.split)):
        raise InputError(f"{arguments.data} has only a test split. Leave out --split.")
    return store.image_names(arguments.split), store.features[store.rows(arguments.split)]


def _require_same_encoder(own: Encoder, other: Encoder, data: str) -> None:
    def described(encoder: Encoder) -> str:
        weights = f", weights {encoder.weights['sha256'][:12]}" if encoder.weights else ""
        name = re.sub("^timm[/:]", "", encoder.name or "an unknown encoder")
        return f"{name} ({encoder.feature_size} features{weights})"

    both_known = own.name and other.name
    if own.feature_size != other.feature_size or (
        both_known and described(own) != described(other)
    ):
        raise InputError(
            f"The model reads features from {described(own)}, but {data} was made by "
            f"{described(other)}. Prepare the store again with the model's --encoder."
        )
    if own.preprocessing and other.preprocessing and _averages(own) != _averages(other):
        raise InputError(
            f"The model's features and those of {data} were pooled differently from {own.name}. "
            f"Caption the photos themselves, or train the model again on {data}."
        )
    if not both_known:
        note("An encoder is unknown, so the model's and the store's are taken to be the same.")


def _averages(encoder: Encoder) -> bool:
    """Stores that record no pooling have a first patch where later ones have the mean of all."""
    return (encoder.preprocessing or {}).get("pooling") == "mean"
