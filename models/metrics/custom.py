"""Custom metrics: a function `f(captions, references, images)` that scores each image."""

import hashlib
import math
import reprlib
import traceback
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Real
from pathlib import Path
from statistics import fmean, pstdev, stdev
from typing import Any
from weakref import WeakKeyDictionary

from data.errors import InputError, MachineError, counted
from data.store.reader import Split, Store
from data.store.tokenizer import detokenize
from models.global_state import calling_metric, import_contained
from models.metrics.scores import Scores, Sentence

_CONTRACT = "f(captions, references, images) must return a number for each image, in order."
_NO_SERIES = (str, bytes, Mapping, Set)  # These can be iterated, but give no scores in order.
# Two means are equal up to rounding within these shares of the scores' spread and of their size.
_OF_SPREAD, _OF_SIZE = 1e-3, 1e-6
# With this many calls to measure its noise, a random metric strays so far once in a million times.
_CALLS_FOR_NOISE, _TIMES_THE_NOISE = 16, 8

_noise_on: WeakKeyDictionary[Store, dict[str, float]] = WeakKeyDictionary()
"""The standard deviation of each metric's mean score, where that had to be measured."""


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
    scores = _scores(name, captions, store, split, apostrophes)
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
        scores = _call(name, made_up_captions(store), store, "val", frozenset(store.apostrophes))
    except _MisbehavedError as error:
        raise InputError(
            f"Tried on made-up captions, the objective {name} {error}. {_CONTRACT}"
        ) from error.__cause__
    return hashlib.sha256(" ".join(f"{score:.6g}" for score in scores).encode()).hexdigest()


def mean_score(name: str, captions: Sequence[Sentence], store: Store, repeat: int = 0) -> float:
    """A metric's score for validation captions. Each `repeat` has other random numbers."""
    return fmean(_scores(name, captions, store, "val", frozenset(store.apostrophes), repeat))


def gives_score(
    name: str, captions: Sequence[Sentence], store: Store, recorded: float, *, exactly: bool = False
) -> bool:
    """Whether a metric gives validation captions the `recorded` mean score, up to rounding.

    Unless it must do so `exactly`, a random metric may also miss it by its own noise.
    """
    scores = _scores(name, captions, store, "val", frozenset(store.apostrophes))
    rounding = _OF_SPREAD * pstdev(scores) + _OF_SIZE * abs(recorded)
    gap, noise = abs(fmean(scores) - recorded) - rounding, _noise_on.setdefault(store, {})
    if exactly:
        return gap <= 0
    if gap <= _TIMES_THE_NOISE * noise.get(name, 0):
        return True
    means = _repeated_means(name, captions, store)
    noise[name] = stdev(means)
    return abs(fmean(means) - recorded) - rounding <= _TIMES_THE_NOISE * noise[name]


def is_random(name: str, store: Store) -> bool:
    return len(set(_repeated_means(name, made_up_captions(store), store))) > 1


def _repeated_means(name: str, captions: Sequence[Sentence], store: Store) -> list[float]:
    return [mean_score(name, captions, store, 1 + repeat) for repeat in range(_CALLS_FOR_NOISE)]


def _scores(
    name: str,
    captions: Sequence[Sentence],
    store: Store,
    split: Split,
    apostrophes: Set[str],
    repeat: int = 0,
) -> list[float]:
    try:
        return _call(name, captions, store, split, apostrophes, repeat)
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
