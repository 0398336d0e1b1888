"""A trained model with all that it needs to write captions, and its folder on disk."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from data.errors import InputError
from data.files import new_folder, read_versioned, write_json
from data.store import Encoder
from data.tokens import detokenize
from data.vocabulary import Vocabulary
from models.architectures import build_network
from models.captioner import Captioner, ModelSpec
from models.decoding import decode
from models.hardware import default_device
from models.settings import Decoding, Parameters
from models.training import Training, copy_weights

FORMAT_VERSION = 1
_DESCRIPTION, _VOCABULARY, _WEIGHTS = "model.json", "vocabulary.json", "weights.safetensors"
_REMEDY = "Copy the model's folder again, or train it again."


class Description(BaseModel):
    format_version: int
    parameters: Parameters
    decoding: Decoding
    seed: int
    encoder: Encoder
    data: str
    demo: bool


@dataclass(frozen=True)
class Model:
    """A trained captioner. Get one from `load_model`."""

    _network: Captioner
    _vocabulary: Vocabulary
    _description: Description

    def caption_features(self, features: ArrayLike) -> list[str]:
        """A caption for each row of features, which must come from the model's own encoder."""
        rows = np.atleast_2d(np.asarray(features, dtype=np.float32))
        described = self._description
        if rows.shape[1:] != (described.encoder.feature_size,) or not np.isfinite(rows).all():
            raise InputError(
                f"This model needs {described.encoder.feature_size} finite numbers for each "
                f"image, as its encoder gives them; the features have shape {rows.shape}."
            )
        captions = decode(self._network, rows, described.decoding, described.seed)
        return [detokenize(self._vocabulary.decode(caption)) for caption in captions]


def export_model(training: Training, decoding: Decoding, folder: Path) -> None:
    """Write the training's network, as its weights are now, to `folder`."""
    manifest = training.store.manifest
    description = Description(
        format_version=FORMAT_VERSION,
        parameters=training.parameters,
        decoding=decoding,
        seed=training.seed,
        encoder=manifest.encoder,
        data=manifest.name,
        demo=manifest.demo,
    )
    with new_folder(folder) as draft:
        write_json(draft / _DESCRIPTION, description.model_dump())
        write_json(draft / _VOCABULARY, training.vocabulary.words)
        (draft / _WEIGHTS).write_bytes(save(copy_weights(training.network)))


def load_model(folder: str | PathLike[str]) -> Model:
    """Open the `model/` folder of a run or of a training."""
    folder = Path(folder)
    if not (folder / _DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {_DESCRIPTION}. Give the model/ folder of a run.")
    description = read_versioned(folder / _DESCRIPTION, Description, FORMAT_VERSION, _REMEDY)
    try:
        vocabulary = Vocabulary(json.loads((folder / _VOCABULARY).read_bytes()))
        spec = ModelSpec(description.parameters, description.encoder.feature_size, len(vocabulary))
        network = build_network(spec)
        network.load_state_dict(load_file(folder / _WEIGHTS))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged ({error}). {_REMEDY}") from error
    return Model(network.to(default_device()), vocabulary, description)
