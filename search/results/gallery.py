"""The test photos that a report shows: the model's best, its most typical and its worst."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from models.decoding import attention_maps, decode
from models.evaluation import Evaluation
from models.metrics.registry import CIDER
from models.settings import Decoding
from models.training.trainer import Trainer
from search.record.summary import Exhibit, Gallery, Group, Looks
from search.scheduler.earlier_model import LoadedModel

_TEMPERATURES = (0, 0.001, 0.4)  # those of Lister 2022's figures
_IN_A_GROUP = 3


def make_gallery(model: Trainer | LoadedModel, decoding: Decoding, test: Evaluation) -> Gallery:
    """Choose the photos, and caption them again at each temperature."""
    store, scores = model.store, test.scores.per_image[CIDER.name]
    groups, vocabulary = _choose(scores), model.vocabulary
    features = store.features[store.rows("test")[list(groups)]]
    grid = store.grid and store.grid[store.rows("test")[list(groups)]]
    written = {}
    for temperature in _TEMPERATURES:
        how = Decoding(temperature=temperature, max_length=decoding.max_length)
        captions = decode(model.network, features, how, model.seed, grid)
        written[f"{temperature:g}"] = [vocabulary.text(vocabulary.decode(c)) for c in captions]
    references, jpegs = store.captions("test"), store.thumbnails()
    rows = store.rows("test").tolist()
    exhibits = [
        Exhibit(
            group=group,
            image=test.images[row],
            score=scores[row],
            caption=vocabulary.text(test.captions[row]),
            by_temperature={temperature: texts[place] for temperature, texts in written.items()},
            references=references[row],
            jpeg=base64.b64encode(jpegs.get(test.images[row], b"")).decode() or None,
            looks=_looks_of(model, rows[row], test.captions[row], jpegs.get(test.images[row])),
        )
        for place, (row, group) in enumerate(groups.items())
    ]
    return Gallery(metric=CIDER.name, exhibits=exhibits)


def _choose(scores: list[float]) -> dict[int, Group]:
    """A few rows each from the top, the middle and the bottom of the scores."""
    ranked: list[int] = np.argsort(np.negative(scores), kind="stable").tolist()
    size = min(_IN_A_GROUP, len(ranked) // 3)
    if size == 0:
        return dict.fromkeys(ranked, "typical")
    middle = (len(ranked) - size) // 2
    starts: dict[Group, int] = {"best": 0, "typical": middle, "worst": len(ranked) - size}
    return {row: group for group, start in starts.items() for row in ranked[start : start + size]}


def _looks_of(
    model: Trainer | LoadedModel, row: int, words: Sequence[str], jpeg: bytes | None
) -> Looks | None:
    """Where the decoder looked for each word.

    It is None without a photo, patches with known places on it, and attention to them.
    """
    store, encoder = model.store, model.store.manifest.encoder
    if not (jpeg and words and store.grid and encoder.grid and encoder.grid.columns):
        return None
    view, rows = encoder.grid.view, slice(row, row + 1)
    if view is None and encoder.preprocessing:  # The encoder's crop is not about the centre.
        return None
    caption = model.vocabulary.encode(words).tolist()
    maps = attention_maps(model.network, store.features[rows], store.grid[rows], [caption])
    if maps is None:
        return None
    size = Image.open(io.BytesIO(jpeg), formats=["JPEG"]).size
    shares = maps[0].astype(float).reshape(len(words), -1, encoder.grid.columns)
    seen = view and view.shares_of(*size)
    return Looks(words=list(words), shares=shares.round(4).tolist(), photo_size=size, seen=seen)
