"""The `model/` folder: a description, a vocabulary, weights, and any local encoder weights."""

import json
import logging
import shutil
import textwrap
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from data.errors import InputError, first_few, first_problem
from data.io.files import digest_of, new_file, new_folder, read_versioned, require_plain, write_json
from data.store.encoder import Encoder
from data.store.vocabulary import Vocabulary
from models.architectures import build_network, configure, import_architecture, spec_for
from models.migrate import MODEL_VERSION, migrate_model
from models.network import Network
from models.plugins import code_hashes, edited_files
from models.settings import Decoding, Value
from models.training.trainer import Trainer, copy_weights

log = logging.getLogger(__name__)

DESCRIPTION, VOCABULARY, WEIGHTS = "model.json", "vocabulary.json", "weights.safetensors"
REMEDY = "Copy the model's folder again, or train it again."
_LONGEST_CAUSE = 200  # torch lists every weight that does not fit.


class Description(BaseModel):
    """The content of `model.json`."""

    model_config = ConfigDict(extra="forbid")

    format_version: int
    parameters: dict[str, Value]
    decoding: Decoding
    seed: Annotated[int, Field(ge=0)]
    encoder: Encoder
    data: str
    demo: bool
    apostrophes: list[str] = []
    """The forms, such as "'s", in which its captions have an apostrophe in place of a space."""
    files: dict[str, str] = {}
    """The SHA-256 of the weights and of the vocabulary."""
    has_hashes: bool = Field(default=True, exclude=True)
    """Whether `files` must have them. It is set on reading, and never written."""
    code: dict[str, str] = {}
    """The SHA-256 of each file of a custom architecture."""
    check: str | None = None
    """A checksum of the settings in this file that shape a caption."""


def export_model(
    trainer: Trainer, decoding: Decoding, folder: Path, code: Mapping[str, str] | None = None
) -> None:
    """Write the trainer's network, with the weights that it holds, to `folder`."""
    require_plain([folder])
    manifest = trainer.store.manifest
    with new_folder(folder) as draft:
        write_json(draft / VOCABULARY, trainer.vocabulary.words)
        (draft / WEIGHTS).write_bytes(save(copy_weights(trainer.network)))
        description = Description(
            format_version=MODEL_VERSION,
            parameters=trainer.parameters.model_dump(),
            decoding=decoding,
            seed=trainer.seed,
            encoder=manifest.encoder,
            data=manifest.name,
            demo=manifest.demo,
            apostrophes=sorted(trainer.vocabulary.apostrophes),
            files={name: digest_of(draft / name) for name in (VOCABULARY, WEIGHTS)},
            code=dict(code or {}),
        )
        content = description.model_dump()
        write_json(draft / DESCRIPTION, content | {"check": _checksum_of(content)})
        include_encoder_weights(draft)


def read_description(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. Give the model/ folder of a run.")
    return read_versioned(folder / DESCRIPTION, Description, REMEDY, MODEL_VERSION, migrate_model)


def read_network(folder: Path, about: Description, trust_code: bool) -> tuple[Network, Vocabulary]:
    """Verify the model that `about` describes, and load its network on the CPU."""
    _verify(folder, about)
    architecture = str(about.parameters.get("architecture"))
    import_architecture(architecture, folder.resolve(), trust_code)
    edited = first_few(edited_files(about.code, code_hashes([architecture], [Path.cwd()])))
    parameters = configure(about.parameters)
    try:
        words = TypeAdapter(list[str]).validate_json((folder / VOCABULARY).read_bytes())
        vocabulary = Vocabulary(words, about.apostrophes)
        spec = spec_for(parameters, about.encoder, len(vocabulary))
        weights = load_file(folder / WEIGHTS)
        (network := build_network(spec)).load_state_dict(weights)
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        if edited:
            raise InputError(
                f"{edited} was edited since {folder} was trained, and no longer fits its "
                "weights. Undo that, or train the model again."
            ) from error
        cause = first_problem(error) if isinstance(error, ValidationError) else error
        cause = textwrap.shorten(str(cause), _LONGEST_CAUSE)
        raise InputError(f"The model in {folder} is damaged ({cause}). {REMEDY}") from error
    if edited:
        log.warning(
            "%s was edited since %s was trained. If that changed what the network computes, "
            "its captions are wrong: undo the edit, or train it again.",
            edited,
            folder,
        )
    return network, vocabulary


def _verify(folder: Path, about: Description) -> None:
    """Refuse a model whose files are missing, or do not match their checksums."""
    if about.check and about.check != _checksum_of(json.loads((folder / DESCRIPTION).read_bytes())):
        raise InputError(
            f"{folder / DESCRIPTION} is damaged: its checksum is wrong. {REMEDY} "
            "If you changed it on purpose, delete its `check`."
        )
    for name in (VOCABULARY, WEIGHTS):
        file = folder / name
        if not file.is_file():
            raise InputError(f"The model in {folder} is damaged: {name} is missing. {REMEDY}")
        if about.has_hashes and digest_of(file) != about.files.get(name):
            raise InputError(f"{file} is damaged: its checksum is wrong. {REMEDY}")


def _checksum_of(content: dict[str, Any]) -> str:
    """A description's `check`. It leaves out `architecture`, since a user may rename a class."""
    parameters = content["parameters"] | {"architecture": None}
    preprocessing = content["encoder"].get("preprocessing")
    settings = [parameters, content["decoding"], content["seed"], preprocessing]
    return f"{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}"


def include_encoder_weights(folder: Path) -> None:
    """Copy in the local weights that made the features, if there were any and they are at hand."""
    encoder = read_description(folder).encoder
    if (found := find_encoder_weights(folder, encoder)) and found.parent != folder:
        with new_file(folder / f"encoder{found.suffix}") as draft:
            shutil.copyfile(found, draft)


def find_encoder_weights(folder: Path, encoder: Encoder) -> Path | None:
    """The encoder's local weights, in `folder` or where they first were, if they are unchanged."""
    if encoder.weights is None:
        return None
    original = Path(encoder.weights["path"])
    places = (folder / f"encoder{original.suffix}", original)
    wanted = encoder.weights["sha256"]
    return next((path for path in places if path.is_file() and digest_of(path) == wanted), None)
