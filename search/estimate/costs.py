"""What each part of a training costs, for a sample of a space's configurations."""

import math
import random
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from data.errors import CaptuneError
from models.architectures import configure
from models.scoring import score_captions
from models.scoring.array_cider import ArrayCider
from models.scoring.metrics import CIDER
from models.scoring.own_metric import score_with
from models.settings import Parameters
from models.training.pace import Pace, time_pace, usual_seconds
from search.estimate.material import Material
from search.space import Space
from search.space.gauge import shapes_network

SELF_CRITICAL_FACTOR = 1.5
"""The most that such an epoch costs, in likelihood epochs. An untrained network cannot show it."""

_SAMPLE, _DRAWS, _TIMINGS = 60, 600, 10
_PHOTOS_TO_SCORE = 100
_SET_THE_PACE = ("batch_size", "precision", "optimizer")


@dataclass(frozen=True)
class Cost:
    """One configuration's, in seconds."""

    parameters: Parameters
    setting_up: float
    learning: float
    validation: float
    decoding_options: float
    measuring: float
    """Every metric on one split, for the results."""

    @property
    def epochs(self) -> range:
        return range(self.parameters.max_epochs + self.parameters.self_critical_epochs)

    @property
    def whole(self) -> float:
        return self.of(self.epochs)

    def of(self, epochs: range) -> float:
        """On one worker. The last epoch is followed by the decoding options."""
        self_critical = len(range(max(epochs.start, self.parameters.max_epochs), epochs.stop))
        learning = self.learning * (len(epochs) + (SELF_CRITICAL_FACTOR - 1) * self_critical)
        closing = self.decoding_options if epochs.stop == self.epochs.stop else 0
        return self.setting_up + learning + len(epochs) * self.validation + closing


def sample_costs(space: Space, material: Material, most_timed: int) -> tuple[list[Cost], int]:
    """Also gives how many were timed. Each of the others is scaled from the one most like it."""
    sample, store, counts = _sample(space), material.stores.first, material.counts
    widths = {1, *(option.beam_width for option in space.decodings)}
    words = min(space.max_length, round(store.caption_lengths("train").mean()) + 1)
    paces = {c: _time(material, c, widths, words) for c in _spread(space, sample, most_timed)}
    scoring, all_scoring = _scoring_seconds(space, material)
    photos, captions, costs = counts["val"].images, counts["val"].captions, []
    for chosen in sample:
        timed = min(paces, key=partial(_distance, space, chosen))
        pace, scale = paces[timed], _size(space, chosen) / _size(space, timed)
        writing = {width: scale * photos * pace.decoding[width] for width in widths}
        loss = scale * captions * pace.loss
        cost = Cost(
            chosen,
            setting_up=scale * pace.setting_up,
            learning=scale * counts["train"].captions * pace.learning,
            validation=loss + writing[1] + photos * scoring * space.objective.judges_captions,
            decoding_options=sum(writing[o.beam_width] + photos * scoring for o in space.decodings),
            measuring=loss + writing[max(widths)] + photos * all_scoring,
        )
        costs.append(cost)
    return costs, len(paces)


def _sample(space: Space) -> list[Parameters]:
    rng, gate = random.Random(0), space.gate
    if space.count <= _DRAWS:
        points = list(space.parameters.distinct_points())
        rng.shuffle(points)
    else:
        points = [space.parameters.draw(rng) for _ in range(_DRAWS)]
    if space.trains_whole_grid and space.planned < space.count - len(gate.kept_out):
        points = list(space.whole_grid.values())
    allowed = list(islice(filter(gate.sparing(_TIMINGS), points), _SAMPLE))
    return [configure(point.parameters) for point in allowed or filter(None, [gate.example])]


def _spread(space: Space, sample: list[Parameters], most: int) -> list[Parameters]:
    """Of each architecture, a few from evenly along its sizes."""
    architectures = dict.fromkeys(chosen.architecture for chosen in sample)
    each, picked = math.ceil(most / len(architectures)), {}
    for architecture in architectures:
        own = sorted(
            (c for c in sample if c.architecture == architecture), key=partial(_size, space)
        )
        for part in range(each):
            chosen = own[int((part + 0.5) / each * len(own))]
            picked[tuple(_traits(chosen).items())] = chosen
    return list(picked.values())


def _traits(chosen: Parameters) -> dict[str, Hashable]:
    return {name: value for name, value in chosen if shapes_network(name) or name in _SET_THE_PACE}


def _distance(space: Space, one: Parameters, other: Parameters) -> tuple[bool, bool, float]:
    differing = len(_traits(one).items() - _traits(other).items())
    apart = abs(math.log(_size(space, one) / _size(space, other))) + 0.1 * differing
    return one.architecture != other.architecture, one.precision != other.precision, apart


def _size(space: Space, chosen: Parameters) -> int:
    return (space.gauge and space.gauge.footprint(dict(chosen)).parameter_count) or 1


def _time(material: Material, chosen: Parameters, widths: set[int], words: int) -> Pace:
    try:
        return time_pace(*material.for_timing(chosen), widths, words)
    except CaptuneError:
        raise
    except Exception as error:  # A user's own architecture can raise anything.
        raise CaptuneError(
            f"A step of {chosen.architecture} failed ({type(error).__name__}: {error}), so the "
            "search cannot be timed. Mend that, or leave the architecture out with --set."
        ) from error


def _scoring_seconds(space: Space, material: Material) -> tuple[float, float]:
    """For one photo: by the objective, and by every metric."""
    store = material.stores.first
    rows = store.rows("val")[:_PHOTOS_TO_SCORE]
    references = [store.tokens.captions_of(row) for row in rows.tolist()]
    captions, objective = [own[0] for own in references], space.objective.for_decodings
    every = usual_seconds(partial(score_captions, captions, references), 2)
    if objective == CIDER:
        own = usual_seconds(partial(ArrayCider(store.tokens, rows).mean, captions), 2)
    elif objective.is_own and not material.stands_in:  # It is only ever given a whole split.
        whole = [store.tokens.captions_of(row)[0] for row in store.rows("val").tolist()]
        own = usual_seconds(
            lambda: score_with(objective.name, whole, store, "val", frozenset(store.apostrophes)), 2
        )
        own *= len(captions) / len(whole)
        every += own
    else:
        own = usual_seconds(partial(score_captions, captions, references, [objective]), 2)
    return own / len(captions), every / len(captions)
