"""The `model/` folder: a description, a vocabulary, weights, and any local encoder weights."""

import json
import textwrap
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from data.errors import InputError, first_few, first_problem, is_cuda_error, is_out_of_memory
from data.io.aliases import aliases_in, with_aliases, with_paths
from data.io.files import digest_of, read_versioned, write_json
from data.store.encoder import Encoder
from data.store.vocabulary import Tokenizer, Vocabulary
from models.architectures import build_network, configure, import_architecture, spec_for
from models.base_model import Base
from models.device.hardware import default_device
from models.global_state import running_network
from models.migrate import MODEL_VERSION, migrate_model
from models.network import Network
from models.plugins import code_hashes, edited_files, is_custom, module_of, top_module
from models.probe import gives_answer, take_answer
from models.probe_answer import ProbeAnswer
from models.saved.encoder_files import (
    copy_encoder_weights,
    find_encoder_weights,
    record_for_a_model,
)
from models.saved.seen import SEEN, write_seen_photos
from models.settings import Decoding, Value
from models.training.trainer import Trainer, copy_weights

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
    """The SHA-256 of the weights, the vocabulary and the record of seen photos."""
    has_hashes: bool = Field(default=True, exclude=True)
    """Whether `files` must have them. It is set on reading, and never written."""
    code: dict[str, str] = {}
    """The SHA-256 of each file of a custom architecture."""
    check: str | None = None
    """A checksum of the settings in this file that shape a caption."""
    probe: ProbeAnswer | None = None
    """The network's answer to the probe, which it must give again wherever it is loaded."""
    kind: Literal["network", "adapter"] = "network"
    """An adapter's weights are only what was trained. Its base model is the `encoder`."""


def export_model(
    trainer: Trainer, decoding: Decoding, folder: Path, code: Mapping[str, str] | None = None
) -> None:
    """Write the trainer's network, with the weights that it holds, to a new `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest, has_base = trainer.store.manifest, trainer.network.has_base
    write_json(folder / VOCABULARY, trainer.vocabulary.words)
    (folder / WEIGHTS).write_bytes(save(copy_weights(trainer.network)))
    write_seen_photos(folder, trainer.store)
    description = Description(
        format_version=MODEL_VERSION,
        parameters=with_aliases(trainer.parameters.model_dump()),
        decoding=decoding,
        seed=trainer.seed,
        encoder=record_for_a_model(trainer.store),
        data=manifest.name,
        demo=manifest.demo,
        apostrophes=sorted(trainer.vocabulary.apostrophes),
        files={name: digest_of(folder / name) for name in (VOCABULARY, WEIGHTS, SEEN)},
        code=dict(code or {}),
        # A base model has a probe of its own, in the encoder's record.
        probe=None if has_base else take_answer(trainer.network, decoding.max_length),
        kind="adapter" if has_base else "network",
    )
    content = description.model_dump()
    write_json(folder / DESCRIPTION, content | {"check": _checksum_of(content)})
    include_encoder_weights(folder, [manifest.encoder])


def read_description(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. Give the model/ folder of a run.")
    return read_versioned(folder / DESCRIPTION, Description, REMEDY, MODEL_VERSION, migrate_model)


def read_network(
    folder: Path, about: Description, trust_code: bool, device: str | None = None
) -> tuple[Network, Tokenizer]:
    """Verify the model that `about` describes, and load its network, by default on any GPU."""
    _verify(folder, about)
    architecture = str(about.parameters.get("architecture"))
    import_architecture(architecture, folder.resolve(), trust_code)
    edited = first_few(_edited_code(about, architecture))
    parameters = configure(values := with_paths(about.parameters))
    try:
        words = TypeAdapter(list[str]).validate_json((folder / VOCABULARY).read_bytes())
        vocabulary = Vocabulary(words, about.apostrophes)
        spec = spec_for(parameters, about.encoder, len(vocabulary))
        if spec.base:
            place = find_encoder_weights(folder, about.encoder)
            spec = replace(spec, base=Base.of(about.encoder, place))
        weights = load_file(folder / WEIGHTS)
        with running_network(architecture, about.seed):
            (network := build_network(spec)).load_state_dict(weights)
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        _require_known_paths(values, folder)
        if edited:
            raise InputError(
                f"{edited} was edited since {folder} was trained, and no longer fits its "
                "weights. Undo that, or train the model again."
            ) from error
        cause = first_problem(error) if isinstance(error, ValidationError) else error
        cause = textwrap.shorten(str(cause), _LONGEST_CAUSE)
        raise InputError(f"The model in {folder} is damaged ({cause}). {REMEDY}") from error
    network.to(device or default_device()).load_base()
    if about.probe:
        _require_answer(network, about.probe, folder, edited)
    elif edited:
        raise InputError(
            f"{edited} was edited since {folder} was trained, and this model has no record of "
            "what its network computed. Undo the edit, or train the model again. If the edit "
            f"changes no result, delete `code` from {folder / DESCRIPTION}."
        )
    return network, network.subword_tokenizer or vocabulary


def _edited_code(about: Description, architecture: str) -> list[str]:
    """The files of a custom architecture that differ from those it was trained with."""
    now = code_hashes([architecture], [Path.cwd()])
    if about.code and top_module(architecture) not in map(module_of, about.code):  # It is renamed.
        moved = (file for file in now if module_of(file) == top_module(architecture))
        return [file for file in moved if now[file] not in about.code.values()]
    return edited_files(about.code, now)


def _require_known_paths(parameters: dict[str, Value], folder: Path) -> None:
    """For a network that fails to load: blame a parameter whose path this machine does not know."""
    if unknown := aliases_in(parameters):
        raise InputError(
            f"{folder} was trained with a file, {first_few(unknown)}, that its architecture reads "
            f"on loading. Put that file's path in its place in {DESCRIPTION}, and delete `check`."
        )


def _require_answer(network: Network, recorded: ProbeAnswer, folder: Path, edited: str) -> None:
    """Refuse a network that computes something else than when it was saved."""
    try:
        if gives_answer(network, recorded):
            return
        fault = "gives other word scores for the same input"
    except Exception as error:  # The user's code can raise anything.
        if is_out_of_memory(error) or is_cuda_error(error):
            raise
        fault = f"raises {type(error).__name__}: {textwrap.shorten(str(error), _LONGEST_CAUSE)}"
    _require_known_paths(network.spec.parameters.model_dump(), folder)
    architecture = network.spec.parameters.architecture
    if edited:
        cause = f"{edited} was edited"
    elif is_custom(architecture):
        cause = "A module, a file or a setting that it uses was changed"
    else:
        cause = f"The parameters in {DESCRIPTION}, or captune's own code, were edited"
    raise InputError(
        f"{architecture} no longer computes what it did when {folder} was trained: it {fault}. "
        f"{cause}. Undo that, or train the model again."
    )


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


def include_encoder_weights(folder: Path, originals: Iterable[Encoder] = ()) -> None:
    """Copy in the local weights that made the features, from where the stores' records say."""
    copy_encoder_weights(folder, read_description(folder).encoder, originals)
