"""The `model/` folder: a description, a vocabulary, weights, and any local encoder weights."""

import shutil
from pathlib import Path

from pydantic import BaseModel
from safetensors.torch import save

from data.errors import InputError
from data.files import FORMAT_VERSION, digest_of, new_file, new_folder, read_versioned, write_json
from data.store import Encoder
from models.settings import Decoding, Value
from models.training.loop import Training, copy_weights

DESCRIPTION, VOCABULARY, WEIGHTS = "model.json", "vocabulary.json", "weights.safetensors"
REMEDY = "Copy the model's folder again, or train it again."


class Description(BaseModel):
    format_version: int
    parameters: dict[str, Value]
    decoding: Decoding
    seed: int
    encoder: Encoder
    data: str
    demo: bool


def export_model(training: Training, decoding: Decoding, folder: Path) -> None:
    """Write the training's network, as its weights are now, to `folder`."""
    manifest = training.store.manifest
    description = Description(
        format_version=FORMAT_VERSION,
        parameters=training.parameters.model_dump(),
        decoding=decoding,
        seed=training.seed,
        encoder=manifest.encoder,
        data=manifest.name,
        demo=manifest.demo,
    )
    with new_folder(folder) as draft:
        write_json(draft / DESCRIPTION, description.model_dump())
        write_json(draft / VOCABULARY, training.vocabulary.words)
        (draft / WEIGHTS).write_bytes(save(copy_weights(training.network)))
        include_encoder_weights(draft)


def read_description(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. Give the model/ folder of a run.")
    return read_versioned(folder / DESCRIPTION, Description, REMEDY)


def include_encoder_weights(folder: Path) -> None:
    """Copy in the local weights that made the features, if there were any and they are at hand."""
    encoder = read_description(folder).encoder
    if (found := find_encoder_weights(folder, encoder)) and found.parent != folder:
        with new_file(folder / f"encoder{found.suffix}") as draft:
            shutil.copyfile(found, draft)


def find_encoder_weights(folder: Path, encoder: Encoder) -> Path | None:
    if encoder.weights is None:
        return None
    original = Path(encoder.weights["path"])
    places = (folder / f"encoder{original.suffix}", original)
    wanted = encoder.weights["sha256"]
    return next((path for path in places if path.is_file() and digest_of(path) == wanted), None)
