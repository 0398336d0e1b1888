"""Where the files of a store's vision-language model lie on this machine. This needs no torch."""

import hashlib
import re
from pathlib import Path

from data.errors import InputError
from data.io.aliases import recall, remember
from data.io.download import retrying_while_busy
from data.io.files import digest_of
from data.io.model_folders import has_weights, weight_files
from data.store.encoder import Encoder

# Beside the weights: the configs, the tokenizer and the chat template.
_SMALL_FILES = ("*.json", "*.jinja", "merges.txt", "vocab.txt", "*.model", "*.tiktoken")
_COMMIT = re.compile("[0-9a-f]{40}")


def files_key(encoder: Encoder) -> str:
    """A short name of the model's files: their commit on the hub, or else a checksum."""
    if encoder.revision and _COMMIT.fullmatch(encoder.revision):
        return encoder.revision
    language = encoder.language_model
    assert language
    # The same weights may come with another config or chat template.
    parts = encoder.local_weights or encoder.pinned_name, language.config, language.tokenizer
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def config_digest(folder: Path) -> str | None:
    """The SHA-256 of the folder's config.json, if it has one."""
    return digest_of(file) if (file := folder / "config.json").is_file() else None


def note_copy(encoder: Encoder, folder: Path) -> None:
    """Note in the cache that `folder` has the model's files, so that any process finds them."""
    remember(files_key(encoder), str(folder.resolve()))


def noted_copy(encoder: Encoder) -> Path | None:
    """The folder in which the model's files were last seen on this machine."""
    noted = recall(files_key(encoder))
    return Path(noted) if noted else None


def local_copy(encoder: Encoder, folder: Path | None = None) -> Path | None:
    """The folder to load the model from: `folder`, the recorded one or the noted one.

    It is None for a model that the hub, or the hub's cache, is to give.
    """
    noted = noted_copy(encoder)
    if encoder.local_folder is None:
        return next((place for place in (folder, noted) if place and weight_files(place)), None)
    for place in dict.fromkeys((folder, encoder.local_folder, noted)):
        if place and _is_as_recorded(place, encoder):
            note_copy(encoder, place)
            return place.resolve()
    raise InputError(
        f"The weights or the config.json of {encoder.local_folder} are missing or have changed. "
        "Put them back, or prepare the store again."
    )


def base_files(
    encoder: Encoder, folder: Path | None = None, *, download: bool = True
) -> list[Path]:
    """All the files that the model is loaded from, which are in one folder.

    Without `download`, the list is empty for a model of the hub that this machine lacks.
    """
    folder = local_copy(encoder, folder) or _snapshot(encoder, download=download)
    if folder is None:
        return []
    small = {file for pattern in _SMALL_FILES for file in folder.glob(pattern)}
    return [*weight_files(folder), *sorted(f for f in small if not f.name.startswith("."))]


def _is_as_recorded(folder: Path, encoder: Encoder) -> bool:
    config = encoder.language_model and encoder.language_model.config
    return config in (None, config_digest(folder)) and has_weights(folder, encoder.local_weights)


def _snapshot(encoder: Encoder, *, download: bool) -> Path | None:
    """The hub's cached folder of the pinned revision, if it has or gets the weights."""
    import huggingface_hub as hub

    name, revision = str(encoder.name), encoder.revision
    config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    if isinstance(config, str) and weight_files(Path(config).parent):
        return Path(config).parent
    if not download:
        return None
    wanted = ["*.safetensors", *_SMALL_FILES]
    try:
        return Path(
            retrying_while_busy(
                lambda: hub.snapshot_download(
                    name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
                )
            )
        )
    except Exception as error:  # Each HTTP client has errors of its own.
        raise InputError(
            f"{encoder.pinned_name} could not be fetched ({type(error).__name__}). "
            "Check the network."
        ) from error
