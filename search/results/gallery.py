"""The test photos that a report shows: the model's best, its most typical and its worst."""

import base64

import numpy as np

from models.decoding import decode
from models.evaluation import Evaluation
from models.scoring.metrics import CIDER
from models.settings import Decoding
from models.training.loop import Training
from search.record.summary import Exhibit, Gallery, Group
from search.results.looks import looks_of

_TEMPERATURES = (0, 0.001, 0.4)  # those of Lister 2022's figures, less the one that is noise
_IN_A_GROUP = 3


def make_gallery(training: Training, decoding: Decoding, test: Evaluation) -> Gallery:
    store, scores = training.store, test.scores.per_image[CIDER.name]
    groups, vocabulary = _choose(scores), training.vocabulary
    features = store.features[store.rows("test")[list(groups)]]
    grid = store.grid and store.grid[store.rows("test")[list(groups)]]
    written = {}
    for temperature in _TEMPERATURES:
        how = Decoding(temperature=temperature, max_length=decoding.max_length)
        captions = decode(training.network, features, how, training.seed, grid)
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
            looks=looks_of(training, rows[row], test.captions[row], jpegs.get(test.images[row])),
        )
        for place, (row, group) in enumerate(groups.items())
    ]
    return Gallery(metric=CIDER.name, exhibits=exhibits)


def _choose(scores: list[float]) -> dict[int, Group]:
    ranked: list[int] = np.argsort(np.negative(scores), kind="stable").tolist()
    size = min(_IN_A_GROUP, len(ranked) // 3)
    if size == 0:
        return dict.fromkeys(ranked, "typical")
    middle = (len(ranked) - size) // 2
    starts: dict[Group, int] = {"best": 0, "typical": middle, "worst": len(ranked) - size}
    return {row: group for group, start in starts.items() for row in ranked[start : start + size]}
