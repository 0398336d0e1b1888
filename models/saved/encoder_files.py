"""Encoders with local weights, which a model carries with it and never names by their path.

A file from --weights is kept as `encoder.SUFFIX`, and a Hugging Face folder as `encoder/`. A
vision-language model is too large to carry: the cache notes where it lies on this machine.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from data.io.files import digest_of, write_json
from data.io.model_folders import has_weights, settings_files, weight_files
from data.store.base_model import noted_copy
from data.store.encoder import Encoder
from data.store.reader import Store

_COPY = "encoder"
_NUMBERS_OF_THE_MEAN = 512


def record_for_a_model(store: Store) -> Encoder:
    """The store's encoder as model.json has it: with its features' mean, and with no folders."""
    encoder = store.manifest.encoder.model_copy(deep=True)
    mean = store.training_feature_mean[:_NUMBERS_OF_THE_MEAN]
    encoder.feature_mean = [float(f"{number:.4g}") for number in mean]
    if encoder.weights:
        encoder.weights["path"] = Path(encoder.weights["path"]).name
    if encoder.preprocessing and encoder.local_folder:
        encoder.name = encoder.preprocessing["local_folder"] = f"./{encoder.local_folder.name}"
    elif encoder.name and encoder.name.startswith(("/", "..", "~")):
        encoder.name = f"./{Path(encoder.name).name}"
    return encoder


def find_encoder_weights(
    model: Path, encoder: Encoder, originals: Iterable[Encoder] = ()
) -> Path | None:
    """The file or folder with the encoder's local weights, if it has any and they are unchanged.

    They are looked for in the folder `model`, and then where `encoder` or any of `originals` says.
    """
    if local_path(encoder) is None:
        return None
    recorded = filter(None, map(local_path, [*originals, encoder]))
    # A model that is being written replaces an earlier one, which may have the only copy left.
    models = [model, *(root / "model" for root in model.absolute().parents)]
    places = [_copy_in(folder, encoder) for folder in models]
    places += [place for path in recorded for place in _places(path, model)]
    if encoder.language_model and (noted := noted_copy(encoder)):
        places.append(noted)
    return next((place for place in dict.fromkeys(places) if _holds(place, encoder)), None)


def copy_encoder_weights(model: Path, encoder: Encoder, originals: Iterable[Encoder]) -> None:
    """Copy the encoder's local weights into the folder `model`, if it has any at hand."""
    found = None if encoder.language_model else find_encoder_weights(model, encoder, originals)
    if found is None or found == (copy := _copy_in(model, encoder)):
        return
    if encoder.weights:
        shutil.copyfile(found, copy)
        return
    copy_model_files([*weight_files(found), *settings_files(found)], copy)


def copy_model_files(files: Iterable[Path], folder: Path) -> None:
    """Copy a Hugging Face model's files into `folder`, without the paths that its configs note."""
    folder.mkdir(exist_ok=True)
    for file in files:
        if file.name.endswith("config.json"):
            settings = json.loads(file.read_bytes(), object_hook=_without_origin)
            write_json(folder / file.name, settings)
        else:
            shutil.copyfile(file, folder / file.name)


def local_path(encoder: Encoder) -> Path | None:
    """The recorded path of the encoder's weights file or folder, if it is a local one."""
    return Path(encoder.weights["path"]) if encoder.weights else encoder.local_folder


def _copy_in(model: Path, encoder: Encoder) -> Path:
    return model / (_COPY + (Path(encoder.weights["path"]).suffix if encoder.weights else ""))


def _places(recorded: Path, model: Path) -> Iterator[Path]:
    """Yield `recorded`, and where it would be if it had been moved in one project with `model`."""
    yield recorded
    parts = recorded.relative_to(recorded.anchor).parts
    for root in (*model.absolute().parents, Path.cwd()):
        yield from (root.joinpath(*parts[start:]) for start in range(len(parts)))


def _holds(place: Path, encoder: Encoder) -> bool:
    try:
        if encoder.weights:
            return place.is_file() and digest_of(place) == encoder.weights["sha256"]
        return has_weights(place, encoder.local_weights)
    except OSError:
        return False


def _without_origin(settings: dict[str, object]) -> dict[str, object]:
    """Settings without the path that transformers notes of where it loaded them from."""
    return {key: value for key, value in settings.items() if not key.endswith("name_or_path")}
