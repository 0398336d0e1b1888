"""Custom metrics: a function `f(captions, references, images)` that scores each image."""

import hashlib
import math
import reprlib
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from data.errors import InputError, MachineError, counted
from data.store.reader import Split, Store
from data.store.tokenizer import detokenize
from models.global_state import calling_metric, import_contained
from models.metrics.scores import Scores, Sentence
from models.throttle import Throttle

_CONTRACT = "f(captions, references, images) must return a number for each image, in order."
_NO_SERIES = (str, bytes, Mapping, Set)  # These can be iterated, but give no scores in order.
# Two means are equal up to rounding within these shares of the scores' spread and of their size.
_OF_SPREAD, _OF_SIZE = 1e-3, 1e-6
# A random metric may miss a score by this many standard deviations. They are measured in as few
# repeated calls as it takes to pass, and a slow metric gets no more than the fewest.
_TIMES_THE_NOISE, _FEWEST_REPEATS, _MOST_REPEATS = 10, 4, 16


@dataclass
class _Checks:
    """What this process has spent and learnt in checking one metric on one store."""

    throttle: Throttle = field(default_factory=Throttle)
    scores: dict[int, list[float]] = field(default_factory=dict)
    """The latest for each list of captions, by its hash."""
    noise: float = 0
    """The standard deviation of its mean score, if that had to be measured."""


_checks_on: WeakKeyDictionary[Store, dict[str, _Checks]] = WeakKeyDictionary()


class MetricError(MachineError):
    """A custom metric failed during a training.

    No configuration is at fault, so a search stops and its trials stay open.
    """


class _MisbehavedError(Exception):
    """A metric raised an error or gave bad scores. The message reads on from the metric's name."""


def find_metric(name: str) -> Callable[..., object]:
    """Import the function that `module:function` names."""
    if name.partition(":")[0] == "__main__":
        raise InputError(
            f"{name} is defined in the running script or notebook, which the processes that train "
            "cannot import. Move it into a file such as mine.py in the current folder, and write "
            f"objective: mine:{name.partition(':')[2]}."
        )
    if not callable(function := import_contained(name)):
        raise InputError(f"{name} is not a function. {_CONTRACT}")
    return function


def score_with(
    name: str, captions: Sequence[Sentence], store: Store, split: Split, apostrophes: Set[str]
) -> Scores:
    """Score a caption for each image of `split` with the custom metric `name`.

    `apostrophes` are the model's, which may have been trained on another store.
    """
    with _stopping_the_run(name):
        scores = _call(name, captions, store, split, apostrophes)
    return Scores({name: fmean(scores)}, {name: scores})


def made_up_captions(store: Store) -> list[Sentence]:
    """A caption for each validation image: right, wrong, cut short, stuttering or backwards."""
    truths = [store.tokens.captions_of(row)[0] for row in store.rows("val").tolist()]
    return [
        (truth, truths[row - 1], truth[:1], truth[:2] * 5, truth[::-1])[row % 5]
        for row, truth in enumerate(truths)
    ]


def try_metric(name: str, store: Store) -> str:
    """Refuse a metric that cannot score made-up captions. Returns a hash of its scores."""
    try:
        scores = _recent_scores(name, made_up_captions(store), store)
    except _MisbehavedError as error:
        raise InputError(
            f"Tried on made-up captions, the objective {name} {error}. {_CONTRACT}"
        ) from error.__cause__
    return hashlib.sha256(" ".join(f"{score:.6g}" for score in scores).encode()).hexdigest()


def mean_score(name: str, captions: Sequence[Sentence], store: Store) -> float:
    """A metric's score for validation captions, to which `gives_score` can hold it later."""
    with _stopping_the_run(name):
        return fmean(_recent_scores(name, captions, store))


def gives_score(
    name: str, captions: Sequence[Sentence], store: Store, recorded: float, *, exactly: bool = False
) -> bool:
    """Whether a metric gives validation captions the `recorded` mean score, up to rounding.

    Unless it must do so `exactly`, a random metric may also miss it by its own noise.
    """
    with _stopping_the_run(name):
        scores = _recent_scores(name, captions, store)
    gap = abs(fmean(scores) - recorded) - _OF_SPREAD * pstdev(scores) - _OF_SIZE * abs(recorded)
    if exactly:
        return gap <= 0
    checks, calls = _checks(name, store), [scores]
    repeats = _repeated_scores(name, captions, store)
    while gap > _TIMES_THE_NOISE * checks.noise:
        if (again := next(repeats, None)) is None:
            return False
        calls.append(again)
        checks.noise = _noise_of_the_mean(calls)
    return True


def is_random(name: str, store: Store) -> bool:
    first = next(repeats := _repeated_scores(name, made_up_captions(store), store))
    return any(scores != first for scores in repeats)


def _noise_of_the_mean(calls: list[list[float]]) -> float:
    """The standard deviation of a call's mean. If images vary independently, two calls show it."""
    scores = np.array(calls)
    if_independent = np.sqrt(scores.var(axis=0, ddof=1).sum()) / scores.shape[1]
    return float(max(if_independent, scores.mean(axis=1).std(ddof=1)))


def _checks(name: str, store: Store) -> _Checks:
    return _checks_on.setdefault(store, {}).setdefault(name, _Checks())


def _recent_scores(name: str, captions: Sequence[Sentence], store: Store) -> list[float]:
    """Score validation captions. A slow metric is not asked the same again while throttled."""
    checks, key = _checks(name, store), hash(tuple(map(tuple, captions)))
    if checks.throttle.allows_more or key not in checks.scores:
        with checks.throttle.counting():
            checks.scores[key] = _call(name, captions, store, "val", frozenset(store.apostrophes))
    return checks.scores[key]


def _repeated_scores(
    name: str, captions: Sequence[Sentence], store: Store
) -> Iterator[list[float]]:
    """The scores of further calls, each with other random numbers."""
    throttle = _checks(name, store).throttle
    for repeat in range(1, _MOST_REPEATS + 1):
        if repeat > _FEWEST_REPEATS and not throttle.allows_more:
            return
        with _stopping_the_run(name), throttle.counting():
            scores = _call(name, captions, store, "val", frozenset(store.apostrophes), repeat)
        yield scores


@contextmanager
def _stopping_the_run(name: str) -> Iterator[None]:
    """Turn a fault of a metric that has passed `try_metric` into a `MetricError`."""
    try:
        yield
    except _MisbehavedError as error:
        raise MetricError(f"The objective {name} {error}. Mend the cause.") from error.__cause__


def _call(
    name: str,
    captions: Sequence[Sentence],
    store: Store,
    split: Split,
    apostrophes: Set[str],
    repeat: int = 0,
) -> list[float]:
    """Call a metric and check its scores. It gets new lists each time, so it may change them.

    The global generators are seeded by the captions, so a metric that draws on them repeats itself.
    """
    function = find_metric(name)
    texts, images = [detokenize(c, apostrophes) for c in captions], store.image_names(split)
    references = [
        [detokenize(reference, apostrophes) for reference in store.tokens.captions_of(row)]
        for row in store.rows(split).tolist()
    ]
    try:
        with calling_metric(name, seed=zlib.crc32(ascii(texts).encode(), repeat)):
            returned = _plain(function(list(texts), references, list(images)))
            is_a_series = isinstance(returned, Iterable) and not isinstance(returned, _NO_SERIES)
            scores = list(map(_plain, returned)) if is_a_series else None
    except (Exception, SystemExit) as error:  # The user's code can raise anything.
        raise _MisbehavedError(f"raised {_described(error)}") from error
    if scores is None or len(scores) != len(images):
        given = reprlib.repr(returned) if scores is None else counted(len(scores), "score")
        raise _MisbehavedError(f"returned {given} for {counted(len(images), 'image')}")
    for score, image, text in zip(scores, images, texts, strict=True):
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise _MisbehavedError(
                f"gave {reprlib.repr(score)}, and no finite number, for {text!r} of {image}"
            )
    return list(map(float, scores))


def _plain(value: Any) -> Any:
    """Arrays, tensors and their elements as Python's lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _described(error: BaseException) -> str:
    """An error's type and text, with the last line that was reached in the metric's file."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    inside = [frame for frame in frames if frame.filename == frames[0].filename]
    where = f" ({Path(inside[-1].filename).name}, line {inside[-1].lineno})" if inside else ""
    return f"{type(error).__name__}: {error}{where}"
