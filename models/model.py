"""A trained model, opened from its folder to write captions."""

import logging
import textwrap
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from data import demo
from data.bfloat16 import has_bfloat16
from data.errors import InputError, first_few, first_problem
from data.members import Member
from data.photos import BrokenPhotoError, open_photo, tidied
from data.store import Features
from models.architectures import build_network, configure
from models.decoding import decode
from models.hardware import default_device
from models.model_folder import (
    DESCRIPTION,
    REMEDY,
    WEIGHTS,
    find_encoder_weights,
    import_architecture,
    read_description,
    read_vocabulary,
    verify_model,
)
from models.network import ModelSpec
from models.own_code import code_hashes, edited_files
from models.settings import Decoding

log = logging.getLogger(__name__)

Photo = str | PathLike[str] | Image.Image

_PHOTOS_AT_ONCE = 8
_LONGEST_CAUSE = 200  # torch lists every weight that does not fit.
_GIVE_FEATURES = "Give it features instead: `--features FILE`, or `caption_features` in Python."


class Model:
    """A trained captioner. Get one from `load_model`.

    Both of its methods take `temperature`, `beam_width`, `length_penalty`, `max_length` and
    `seed` as keywords, in place of the decoding that the model was chosen with.
    """

    def __init__(self, folder: Path, *, trust_code: bool = False) -> None:
        self._folder, self._about = folder, read_description(folder)
        verify_model(folder, self._about)
        architecture = str(self._about.parameters.get("architecture"))
        import_architecture(architecture, folder.resolve(), trust_code)
        edited = first_few(
            edited_files(self._about.code, code_hashes([architecture], [Path.cwd()]))
        )
        parameters, feature_size = (
            configure(self._about.parameters),
            self._about.encoder.feature_size,
        )
        try:
            self._vocabulary = read_vocabulary(folder, self._about.apostrophes)
            spec = ModelSpec(parameters, feature_size, len(self._vocabulary))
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
        self._network = network.to(default_device())

    @overload
    def caption(self, photos: Photo, **decoding: float) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def caption(self, photos: Iterable[Photo], **decoding: float) -> list[str]: ...

    def caption(self, photos: Photo | Iterable[Photo], **decoding: float) -> str | list[str]:
        """The caption of a photo, given as a path or a Pillow image, or a list for several."""
        if isinstance(photos, str | PathLike | Image.Image):
            return self.caption([photos], **decoding)[0]
        pictures, captions = map(_picture, photos), []
        while group := list(islice(pictures, _PHOTOS_AT_ONCE)):
            captions += self.caption_features(self._encode(group), **decoding)
        return captions

    def caption_features(self, features: ArrayLike, **decoding: float) -> list[str]:
        """A caption for each row of features, which must come from the model's own encoder."""
        rows = np.atleast_2d(np.asarray(features, dtype=np.float32))
        size = self._about.encoder.feature_size
        if rows.shape[1:] != (size,) or not np.isfinite(rows).all():
            raise InputError(
                f"This model needs {size} finite numbers for each image, as its encoder gives "
                f"them; the features have shape {rows.shape}."
            )
        if (seed := int(decoding.pop("seed", self._about.seed))) < 0:
            raise InputError(f"The seed is {seed}. Give one of 0 or more.")
        captions = decode(self._network, rows, _changed(self._about.decoding, decoding), seed)
        return [self._vocabulary.text(self._vocabulary.decode(caption)) for caption in captions]

    @cached_property
    def _encode(self) -> Callable[[list[Image.Image]], Features]:
        recorded = self._about.encoder
        if recorded.name is None:
            raise InputError(
                f"The encoder of {self._folder} is unknown, since its store was made from features "
                f"with no --encoder. So it cannot read photos. {_GIVE_FEATURES}"
            )
        if recorded.name == demo.DEMO:
            return lambda pictures: np.stack([demo.encode(picture) for picture in pictures])
        weights = find_encoder_weights(self._folder, recorded)
        if recorded.weights and not weights:
            raise InputError(
                f"The encoder's weights, {recorded.weights['path']}, are missing or have changed. "
                f"Put that file back. {_GIVE_FEATURES}"
            )
        from data.encoders import PhotoEncoder  # timm takes seconds to import.

        # Both precisions give much the same features, so emulating bfloat16 is not worth the wait.
        precision = recorded.precision if has_bfloat16(self._network.device.type) else "float32"
        try:
            encoder = PhotoEncoder(recorded.name, weights, recorded.preprocessing, precision)
        except (InputError, TypeError, KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"The model's encoder cannot be used: {error} {_GIVE_FEATURES}"
            ) from error
        if recorded.preprocessing is None:
            log.warning(
                "The training features were made elsewhere, so photos get the usual "
                "preprocessing of %s, which may differ from theirs.",
                recorded.name,
            )
        return lambda pictures: encoder.encode(list(map(encoder.transform, pictures)))


def load_model(folder: str | PathLike[str], *, trust_code: bool = False) -> Model:
    """Open the `model/` folder of a run or of a training.

    A module inside that folder, or inside its run's, is imported only with `trust_code`.
    """
    return Model(model_folder(Path(folder)), trust_code=trust_code)


def model_folder(path: Path) -> Path:
    """`path`, or the model in it if it is a run."""
    return path / "model" if (path / "model" / DESCRIPTION).is_file() else path


def _picture(photo: Photo) -> Image.Image:
    if isinstance(photo, Image.Image):
        return tidied(photo)
    try:
        return open_photo(Member.of_file(Path(photo)))
    except BrokenPhotoError as error:
        raise InputError(f"{photo} is a broken photo ({error}). Check the file.") from error


def _changed(own: Decoding, changes: dict[str, Any]) -> Decoding:
    """Asking for sampling turns the model's own beam off, and the other way round."""
    try:
        asked = Decoding.model_validate(changes)
    except ValidationError as error:
        raise InputError(f"The decoding is not valid ({first_problem(error)}).") from error
    if asked.temperature > 0 and asked.beam_width > 1:
        raise InputError(
            "A temperature above 0 samples, which needs a beam width of 1. Change either."
        )
    switches = asked.temperature > 0 or asked.beam_width > 1
    names = {*changes, "temperature", "beam_width"} if switches else set(changes)
    return own.model_copy(update=asked.model_dump(include=names))
