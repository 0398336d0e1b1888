"""A trained model, opened from its folder to write captions."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike
from PIL import Image
from pydantic import ValidationError
from torch import Tensor

from data.errors import InputError, first_problem
from data.features.vectors import FeatureFile
from data.store.grid import Grid
from data.store.reader import Features
from data.store.vocabulary import Tokenizer
from models.decoding import decode
from models.global_state import import_contained, running_network
from models.network import Network
from models.plugins import imported_anew
from models.saved.encoder import Encode, load_encoder
from models.saved.fetching import fetch_model
from models.saved.folder import DESCRIPTION, read_description, read_network
from models.saved.inputs import as_file, in_groups
from models.saved.photos import Photo, Pixels, is_one_photo, pictures_in
from models.settings import Decoding

Numbers = ArrayLike | Tensor | Sequence[ArrayLike | Tensor] | Grid

_PHOTOS_AT_ONCE = 8


class Model:
    """A trained captioner. Get one from `load_model`.

    Both of its methods take `temperature`, `beam_width`, `length_penalty`, `max_length`,
    `no_repeat_ngram` and `seed` as keywords, which override the decoding saved with it.
    """

    def __init__(self, folder: Path, *, trust_code: bool = False) -> None:
        self._folder, self._about = folder, read_description(folder)
        self._network, self._vocabulary = read_network(folder, self._about, trust_code)

    @overload
    def caption(self, photos: str | PathLike[str] | Image.Image, **decoding: float) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def caption(self, photos: Pixels, **decoding: float) -> str | list[str]: ...  # type: ignore[overload-overlap]

    @overload
    def caption(self, photos: Iterable[Photo], **decoding: float) -> list[str]: ...

    def caption(self, photos: Photo | Iterable[Photo], **decoding: float) -> str | list[str]:
        """The caption of a photo, or a list for several or for a batch.

        A photo is a path, a Pillow image, or an array of numpy or torch: grey, RGB or RGBA, with
        its channels first or last, in uint8 or in floats from 0 to 1.
        """
        pictures, captions = pictures_in(photos), []
        while group := list(islice(pictures, _PHOTOS_AT_ONCE)):
            captions += self._write(*self._encode(group), decoding)
        return captions[0] if is_one_photo(photos) else captions

    def caption_features(
        self, features: Numbers | FeatureFile, *, grid: Numbers | None = None, **decoding: float
    ) -> list[str]:
        """A caption for each row of features, which must come from the model's own encoder.

        `grid` has each image's patches, in any form that `prepare --features` takes. If the model
        was trained on patches alone, they may be given as `features`.
        """
        file = features if isinstance(features, FeatureFile) else as_file(features, grid)
        groups = in_groups(file, self._about.encoder, needs_grid=self.needs_grid)
        return [caption for group in groups for caption in self._write(*group, decoding)]

    @property
    def needs_grid(self) -> bool:
        """Whether it looks at patches, and not just at one vector for each image."""
        return self._network.spec.grid is not None

    def _write(
        self, features: Features, grid: Grid | None, decoding: dict[str, float]
    ) -> list[str]:
        changes = dict(decoding)
        if (seed := int(changes.pop("seed", self._about.seed))) < 0:
            raise InputError(f"The seed is {seed}. Give one of 0 or more.")
        how = _changed(self._about.decoding, changes)
        with running_network(self._network.spec.parameters.architecture):
            captions = decode(self._network, features, how, seed, grid=grid)
        return [self._vocabulary.text(self._vocabulary.decode(caption)) for caption in captions]

    @cached_property
    def _encode(self) -> Encode:
        device = self._network.device.type
        return load_encoder(self._folder, self._about.encoder, device, needs_grid=self.needs_grid)


def load_model(folder: str | PathLike[str], *, trust_code: bool = False) -> Model:
    """Open the `model/` folder of a run or of a training, here or in S3.

    A module inside that folder, or inside its run's, is imported only with `trust_code`.
    """
    about = read_description(path := model_folder(fetch_model(folder)))
    again = partial(import_contained, trust_code=True)  # This process has run it before.
    with imported_anew(str(about.parameters.get("architecture")), about.code, again):
        return Model(path, trust_code=trust_code)


def parts_of(model: Model) -> tuple[Network, Tokenizer]:
    """A model's network and tokenizer. It is a function, to keep them out of the public class."""
    return model._network, model._vocabulary


def model_folder(path: Path) -> Path:
    """`path`, or the model in it if it is a run."""
    return path / "model" if (path / "model" / DESCRIPTION).is_file() else path


def _changed(chosen: Decoding, changes: dict[str, Any]) -> Decoding:
    """The model's decoding with `changes`. Sampling turns its beam off, and a beam its sampling."""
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
    return chosen.model_copy(update=asked.model_dump(include=names))
