"""Where the decoder looked as it wrote each word of the gallery's captions."""

import io
from collections.abc import Sequence

from PIL import Image

from models.looking import where_it_looked
from models.training.loop import Training
from search.record.summary import Looks


def looks_of(
    training: Training, row: int, words: Sequence[str], jpeg: bytes | None
) -> Looks | None:
    """None without a photo to lay a map over, patches with known places, or attention to them."""
    store, encoder = training.store, training.store.manifest.encoder
    if not (jpeg and words and store.grid and encoder.grid and encoder.grid.columns):
        return None
    view, rows = encoder.grid.view, slice(row, row + 1)
    if view is None and encoder.preprocessing:  # It was tried, and does not keep the centre.
        return None
    caption = training.vocabulary.encode(words).tolist()
    maps = where_it_looked(training.network, store.features[rows], store.grid[rows], [caption])
    if maps is None:
        return None
    size = Image.open(io.BytesIO(jpeg), formats=["JPEG"]).size
    shares = maps[0].astype(float).reshape(len(words), -1, encoder.grid.columns)
    seen = view and view.shares_of(*size)
    return Looks(words=list(words), shares=shares.round(4).tolist(), photo_size=size, seen=seen)
