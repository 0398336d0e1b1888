"""Timing a few steps, to find what a sample of a space's configurations would cost."""

import math
import random
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from data.captions.caption_set import CaptionedImage
from data.errors import CaptuneError
from data.prepare.catalog import FEATURE_SIZE, PublicSet
from data.prepare.writer import write_store
from data.store.encoder import Encoder
from data.store.reader import SPLITS, Split, SplitCounts, Store
from data.store.stores import Stores
from models.architectures import configure
from models.metrics import score_captions
from models.metrics.cider import ArrayCider
from models.metrics.custom import score_with
from models.metrics.registry import CIDER
from models.settings import Decoding, Parameters, as_epochs
from models.training.timing import StepTimes, time_steps, usual_seconds
from search.constraints.checker import Constraints
from search.constraints.profiler import shapes_network
from search.record.state import PRETRAINED
from search.scheduler.cost import Cost
from search.space import Space
from search.trial.guide import guide_share

SELF_CRITICAL_FACTOR = 1.5
"""The most that such an epoch costs, in likelihood epochs. It cannot be timed before training."""

_SAMPLE, _DRAWS, _TIMINGS = 60, 600, 10
_PHOTOS_TO_SCORE = 100
_SAMPLES_PER_CAPTION = 0.8  # A self-critical epoch writes four for each five training captions.
_AFFECT_SPEED = ("batch_size", "precision", "optimizer")
_CAPTIONS_EACH, _WORDS_EACH = 5, 11  # as in Flickr8k and COCO
_PHOTOS: dict[Split, int] = {"train": 400, "val": 64, "test": 1}

Sample = list[tuple[Parameters, Cost]]
"""Drawn configurations and their costs. One that was drawn twice counts twice."""


@dataclass(frozen=True)
class TimingData:
    """The data that steps are timed on: the search's stores, or a stand-in for an absent set.

    Either way, `counts` are those of the real data.
    """

    stores: Stores
    counts: dict[Split, SplitCounts]
    stands_in: bool = False

    @classmethod
    def of(cls, stores: Stores) -> "TimingData":
        return cls(stores, stores.first.manifest.counts)

    def for_timing(self, chosen: Parameters) -> tuple[Store, Parameters]:
        if self.stands_in:  # It has the vocabulary's size, but not its words' counts.
            return self.stores.first, chosen.model_copy(update={"min_token_count": 1})
        return self.stores[chosen.features], chosen


@contextmanager
def standing_in_for(public: PublicSet) -> Iterator[TimingData]:
    """A small store of random words and features, which cost as much as the set's own."""
    rng, size = np.random.default_rng(0), public.vocabulary_size
    splits = [split for split in SPLITS for _ in range(_PHOTOS[split])]
    frequencies = 1 / np.arange(1, size + 1)
    count = len(splits) * _CAPTIONS_EACH * _WORDS_EACH
    words = rng.choice(size, count, p=frequencies / frequencies.sum())
    words[:size] = np.arange(size)
    by_photo = words.reshape(len(splits), _CAPTIONS_EACH, _WORDS_EACH).tolist()
    images = [
        CaptionedImage(f"{row}.jpg", [" ".join(f"w{n}" for n in each) for each in captions], split)
        for row, (split, captions) in enumerate(zip(splits, by_photo, strict=True))
    ]
    features = rng.random((len(images), FEATURE_SIZE), np.float32)
    encoder = Encoder(name=None, feature_size=FEATURE_SIZE)
    counts = {
        split: SplitCounts(images=photos, captions=_CAPTIONS_EACH * photos)
        for split, photos in zip(SPLITS, public.photos_by_split, strict=True)
    }
    with tempfile.TemporaryDirectory() as scratch:
        store = write_store(Path(scratch, "s"), images, features, encoder, source="", demo=True)
        yield TimingData(Stores(store), counts, stands_in=True)


def sample_costs(constraints: Constraints, data: TimingData, most_timed: int) -> tuple[Sample, int]:
    """Each sampled configuration's cost, and how many of them were timed.

    Each of the others is scaled, by its parameter count, from the timed one that is most like it.
    """
    space = constraints.space
    sample, store, counts = _sample(constraints), data.stores.first, data.counts
    widths = {1, *(option.beam_width for option in space.decodings)}
    words = min(space.max_length, round(store.caption_lengths("train").mean()) + 1)
    measured = {c: _time(data, c, widths, words) for c in _spread(constraints, sample, most_timed)}
    scoring, all_scoring = _scoring_seconds(space, data)
    photos, captions, costs = counts["val"].images, counts["val"].captions, []
    has_greedy = Decoding(max_length=space.max_length) in space.decodings
    for chosen in sample:
        timed = min(measured, key=partial(_distance, constraints, chosen))
        times, scale = measured[timed], _size(constraints, chosen) / _size(constraints, timed)
        writing = {width: scale * photos * times.decoding[width] for width in widths}
        loss = scale * captions * times.loss
        learning = scale * counts["train"].captions * times.learning
        validation = loss + writing[1] + photos * scoring * space.objective.judges_captions
        cost = Cost(
            length=as_epochs(chosen.max_epochs + chosen.self_critical_epochs),
            epoch=learning + validation,
            decoding=sum(writing[o.beam_width] + photos * scoring for o in space.decodings),
            validation=validation,
            setup=scale * times.setting_up,
            scoring=loss + writing[max(widths)] + photos * all_scoring,
            self_critical_epochs=chosen.self_critical_epochs,
            self_critical_extra=(SELF_CRITICAL_FACTOR - 1) * learning,
        )
        if chosen.architecture == PRETRAINED:  # Its captions cost far more than its steps.
            samples = _SAMPLES_PER_CAPTION * counts["train"].captions
            cost = replace(
                cost,
                decoding=cost.decoding - writing[1] * has_greedy,  # Its validation has done that.
                self_critical_extra=samples * scale * times.decoding[1],
                guide=loss * guide_share(photos),
            )
        costs.append((chosen, cost))
    return costs, len(measured)


def _sample(constraints: Constraints) -> list[Parameters]:
    """Allowed configurations, drawn at random."""
    rng, space = random.Random(0), constraints.space
    if space.count <= _DRAWS:
        configs = list(space.parameters.distinct_configs())
        rng.shuffle(configs)
    else:
        configs = [space.parameters.draw(rng) for _ in range(_DRAWS)]
    if space.trains_whole_grid and constraints.planned < constraints.remaining:
        configs = list(constraints.whole_grid.values())
    allowed = list(islice(filter(constraints.allows_within(_TIMINGS), configs), _SAMPLE))
    return [configure(each.parameters) for each in allowed or filter(None, [constraints.example])]


def _spread(constraints: Constraints, sample: list[Parameters], most: int) -> list[Parameters]:
    """Those to time: of each architecture a few, spread evenly over its sizes."""
    architectures = dict.fromkeys(chosen.architecture for chosen in sample)
    each, picked = math.ceil(most / len(architectures)), dict[Hashable, Parameters]()
    ordered = sorted(sample, key=partial(_size, constraints))
    for architecture in architectures:
        by_size = [chosen for chosen in ordered if chosen.architecture == architecture]
        if architecture == PRETRAINED:  # Its base takes nearly all the time, and much of it.
            by_base = {(chosen.features, chosen.precision): chosen for chosen in by_size}
            picked |= {tuple(_traits(chosen).items()): chosen for chosen in by_base.values()}
            continue
        for part in range(each):
            chosen = by_size[int((part + 0.5) / each * len(by_size))]
            picked[tuple(_traits(chosen).items())] = chosen
    return list(picked.values())


def _traits(chosen: Parameters) -> dict[str, Hashable]:
    """The parameters on which the time of a step depends."""
    return {name: value for name, value in chosen if shapes_network(name) or name in _AFFECT_SPEED}


def _distance(constraints: Constraints, one: Parameters, other: Parameters) -> tuple[float, ...]:
    """How unlike two configurations are: by architecture, then precision, then size and traits."""
    differing = len(_traits(one).items() - _traits(other).items())
    apart = abs(math.log(_size(constraints, one) / _size(constraints, other))) + 0.1 * differing
    return one.architecture != other.architecture, one.precision != other.precision, apart


def _size(constraints: Constraints, chosen: Parameters) -> int:
    profiler = constraints.profiler
    return (profiler and profiler.profile(dict(chosen)).parameter_count) or 1


def _time(data: TimingData, chosen: Parameters, widths: set[int], words: int) -> StepTimes:
    try:
        return time_steps(*data.for_timing(chosen), widths, words)
    except CaptuneError:
        raise
    except Exception as error:  # A custom architecture can raise anything.
        raise CaptuneError(
            f"A step of {chosen.architecture} failed ({type(error).__name__}: {error}), so the "
            "search cannot be timed. Mend that, or leave the architecture out with --set."
        ) from error


def _scoring_seconds(space: Space, data: TimingData) -> tuple[float, float]:
    """The seconds to score one photo by the objective, and by every metric."""
    store = data.stores.first
    rows = store.rows("val")[:_PHOTOS_TO_SCORE]
    references = [store.tokens.captions_of(row) for row in rows.tolist()]
    captions, objective = [each[0] for each in references], space.objective.for_decodings
    every = usual_seconds(partial(score_captions, captions, references), 2)
    if objective == CIDER:
        alone = usual_seconds(partial(ArrayCider(store.tokens, rows).mean, captions), 2)
    elif objective.is_custom and not data.stands_in:  # It is only ever given a whole split.
        whole = [store.tokens.captions_of(row)[0] for row in store.rows("val").tolist()]
        run = partial(score_with, objective.name, whole, store, "val", frozenset(store.apostrophes))
        alone = usual_seconds(run, 2) * (len(captions) / len(whole))
        every += alone
    else:
        alone = usual_seconds(partial(score_captions, captions, references, [objective]), 2)
    return alone / len(captions), every / len(captions)
