"""Finding out how features that were made elsewhere came from their photos.

An encoder's name does not say which weights and preprocessing another program used, so a model
may encode new photos only if captune has reproduced some of the features that it was trained on.
"""

import logging
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image

from data.encoders import PhotoEncoder
from data.errors import InputError
from data.io.archives import Member
from data.io.photos import BrokenPhotoError, open_photo
from data.store.encoder import Encoder
from data.store.reader import Features

log = logging.getLogger(__name__)

_PHOTOS = 8
# The error allowed in a vector, as a share of the usual distance between two photos' vectors.
# bfloat16 stays below it, and another crop or other weights go far beyond it.
_TOLERANCE = 0.15
# The whole photo, squeezed to the input's size. Only timm's encoders can be set to do so.
_SQUEEZED = {"crop_mode": "squash", "crop_pct": 1.0}


def identify(given: Encoder, features: Features, photos: Mapping[int, Member]) -> Encoder:
    """The full record of the encoder that `given` names, if it turns `photos` into `features`.

    `photos` are keyed by their rows in `features`. If the two do not agree, `given` is returned.
    """
    if given.name is None:
        return given
    try:
        return _reproducing(given, features, _a_few(photos))
    except InputError as error:
        log.warning(
            "A model of this store will caption features, but not photos, since captune cannot "
            "make these features itself. %s",
            error,
        )
        return given


def _reproducing(given: Encoder, features: Features, pictures: dict[int, Image.Image]) -> Encoder:
    if len(pictures) < 2:
        raise InputError("To let it try, give their photos with --images.")
    for encoder in _candidates(given):
        ours, patches = encoder.encode_with_grid(list(map(encoder.transform, pictures.values())))
        if given.is_averaged and patches is not None:
            ours = patches.mean(1, dtype=np.float32)
        if _agree(ours, features[list(pictures)].astype(np.float32)):
            view = encoder.record.grid and encoder.record.grid.view
            grid = given.grid and given.grid.model_copy(update={"view": view})
            return encoder.record.model_copy(update={"feature_size": ours.shape[1], "grid": grid})
    raise InputError(
        f"{given.name} gives these photos other features. To have them computed by captune, leave "
        "out --features."
    )


def _candidates(given: Encoder) -> Iterator[PhotoEncoder]:
    """Yield the named encoder with its own preprocessing, and then without its crop."""
    name, side = str(given.name), given.grid.columns if given.grid else None
    yield (usual := PhotoEncoder(name, grid=side))
    if _SQUEEZED.keys() <= (usual.record.preprocessing or {}).keys():
        yield PhotoEncoder(name, preprocessing=_SQUEEZED, grid=side)


def _a_few(photos: Mapping[int, Member]) -> dict[int, Image.Image]:
    """Some of the photos by row, from all over the set, without any that are broken."""
    pictures = {}
    for row in list(photos)[:: max(1, len(photos) // _PHOTOS)][:_PHOTOS]:
        try:
            pictures[row] = open_photo(photos[row])
        except BrokenPhotoError:
            continue
    return pictures


def _agree(ours: Features, theirs: Features) -> bool:
    if ours.shape != theirs.shape:
        return False
    errors = np.linalg.norm(ours - theirs, axis=1)
    distances = np.linalg.norm(np.diff(theirs, axis=0), axis=1)
    return bool(errors.mean() <= _TOLERANCE * distances.mean())
