"""A Gaussian process over learning curves. Its constants are fixed, so nothing is fitted.

One process covers every configuration at every epoch, so that a paused trial and an untried
configuration can be compared, as in freeze-thaw optimisation (Swersky, Snoek and Adams, 2014).
The kernel over epochs is a simpler one than theirs.

An observation is a trial's best score so far at some epoch, mapped to the normal quantile of its
rank among all observations (the Gaussian copula of Salinas, Shen and Perrone, 2020). An epoch
enters as its *time* t: its logarithm, scaled to run from 0 to 1 at the longest. It is 0 at the
first epoch, or at any earlier observation. Between configurations x and x', the covariance is

    k(x, x') exp(-|t - t'| / T)  +  1 + t t' + min(t, t')

The first term is how a configuration departs from the rest, with `Kernel` as k. The others are the
curve that all trials share: a level, a slope and a random walk.

The posterior is the usual one: see chapter 2 of Rasmussen and Williams, "Gaussian Processes for
Machine Learning" (2006).
"""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata

from models.settings import Value
from search.record.distributions import Choice, Leaf
from search.record.priors import Curve
from search.space.parameters import ParameterSpace, value_for

Array = NDArray[Any]
Coordinates = dict[str, float]
"""A configuration as the kernel's input: for each choice in effect, by label, a number's position
from 0 to 1 or a category's index."""

_LENGTH_SCALE = 0.25
_INTERACTIONS = 0.3
KERNEL_VARIANCE = 1 + _INTERACTIONS
"""k(x, x)"""
# The indices of two more categories: a value from another space, and a choice with no effect.
_UNLISTED, _NO_EFFECT = -1, -2
# T. It is long, since a trial's rank changes little from its first epoch to its last.
_TIME_SCALE = 6.0
_NOISE_VARIANCE = 0.003
# The cost of a forecast grows with the cube of the observations.
_BEST_TRIALS, _OTHER_TRIALS = 60, 100


class GaussianProcess:
    """The posterior over configurations' learning curves, given those observed so far.

    Args:
        kernel: k, as [configurations, trials]. The trials are the first of the configurations.
        curves: The observations of the first trials.
        pending: Trials in progress, each with the epoch that it will reach. They lower the
            variance near them and leave the mean alone, so that parallel workers try different
            configurations (GP-BUCB: Desautels, Krause and Burdick, 2014).
        prior_mean: [configurations]
        longest: The epoch whose time is 1.
    """

    def __init__(
        self,
        kernel: Array,
        curves: Sequence[Curve],
        pending: Sequence[tuple[int, float]],
        prior_mean: Array,
        longest: float,
    ) -> None:
        self._kernel, self._prior_mean, self._longest = kernel, prior_mean, longest
        observed = [(index, epoch) for index, curve in enumerate(curves) for epoch in curve.merits]
        # [inputs] each: the observed pairs of a trial and an epoch, and then the pending ones
        trials, epochs = np.array([*observed, *pending], dtype=float).reshape(-1, 2).T
        self._trials, self._first = trials.astype(int), float(epochs[epochs > 0].min(initial=1))
        self._times, known = self._time_of(epochs), slice(len(observed))
        self._covariance = (  # [inputs, inputs]
            self._individual(self._trials, self._times)
            + self._shared(self._times)
            + _NOISE_VARIANCE * np.eye(len(epochs))
        )
        targets = _normal_scores([score for curve in curves for score in curve.merits.values()])
        self._alpha = np.zeros(len(epochs))  # [inputs]: the weights of the mean, 0 where pending
        residuals = targets - prior_mean[self._trials[known]]
        self._alpha[known] = np.linalg.solve(self._covariance[known, known], residuals)

    def predict(self, epochs: Sequence[float], prior_variance: Array) -> tuple[Array, Array]:
        """Each configuration's posterior mean and sd at its epoch. All are [configurations]."""
        times = self._time_of(np.array(epochs))
        individual = self._individual(np.arange(len(epochs)), times)
        mean = self._prior_mean + (individual + self._shared(times)) @ self._alpha
        # The shared curve's variance is left out. It is no reason to prefer any one configuration.
        solved = np.linalg.solve(self._covariance, individual.T)
        explained = np.einsum("ij,ji->i", individual, solved)
        return mean, np.sqrt(np.maximum(prior_variance - explained, 0))

    def trial_weights(self) -> Array:
        """[trials]. k(x, trials) times these is the mean of x at time 1, less the shared curve."""
        fading = np.exp(-np.abs(1 - self._times) / _TIME_SCALE)
        return np.bincount(self._trials, self._alpha * fading, self._kernel.shape[1])

    def _individual(self, configs: Array, times: Array) -> Array:
        """The covariance's first term, as [configs, inputs]."""
        gap = np.abs(np.subtract.outer(times, self._times))
        term: Array = self._kernel[configs][:, self._trials] * np.exp(-gap / _TIME_SCALE)
        return term

    def _shared(self, times: Array) -> Array:
        """The covariance of the curve that all trials share, as [times, inputs]."""
        linear: Array = 1 + np.multiply.outer(times, self._times)
        return linear + np.minimum.outer(times, self._times)

    def _time_of(self, epochs: Array) -> Array:
        times: Array = np.log(np.maximum(1, epochs / self._first))
        return times / math.log(max(2, self._longest / self._first))


class Kernel:
    """How alike two configurations of a space are.

    With d the squared distance in each choice, k = mean(exp(-d)) + 0.3 exp(-mean(d)). The first
    term adds up each parameter's effect alone, which a few trials can already tell. The second is
    a squared exponential over all of them, for their interactions.
    """

    def __init__(self, parameters: ParameterSpace) -> None:
        self._parameters = parameters
        self._is_ordered: dict[str, bool] = {}  # for each label that `encode` has met

    def encode(self, values: Mapping[str, Value]) -> Coordinates:
        """A configuration's coordinates. It may come from another space, and lie outside this."""
        coordinates = {}
        for label, leaf in self._parameters.leaves_behind(values).items():
            if label not in self._is_ordered:
                self._is_ordered[label] = _is_ordered(leaf)
            if (position := _position(value_for(label, values), leaf)) is not None:
                coordinates[label] = position
        return coordinates

    def __call__(self, these: Sequence[Coordinates], those: Sequence[Coordinates]) -> Array:
        """k, as [these, those]."""
        if not (labels := sorted(self._is_ordered)):
            return np.full((len(these), len(those)), KERNEL_VARIANCE)
        # Single precision halves the time, and its errors are far below the process's noise.
        additive, distances = np.zeros((2, len(these), len(those)), dtype=np.float32)
        for label in labels:
            left, right = (
                np.array([each.get(label, math.nan) for each in side], dtype=np.float32)
                for side in (these, those)
            )
            distance = _squared_distance(left, right, self._is_ordered[label])
            additive += np.exp(-distance)
            distances += distance
        kernel = additive / len(labels) + _INTERACTIONS * np.exp(-distances / len(labels))
        return np.asarray(kernel, dtype=np.float64)


def subset_of_data(curves: Sequence[Curve]) -> list[int]:
    """The indices of the curves to condition on: the best ones, and a sample of the rest."""
    if len(curves) <= _BEST_TRIALS + _OTHER_TRIALS:
        return list(range(len(curves)))
    ranked = sorted(range(len(curves)), key=lambda index: -curves[index].latest)
    others = random.Random(len(curves)).sample(ranked[_BEST_TRIALS:], _OTHER_TRIALS)
    return sorted(ranked[:_BEST_TRIALS] + others)


def _squared_distance(left: Array, right: Array, is_ordered: bool) -> Array:
    """The distances in one choice, as [left, right]. Different categories are 1 apart.

    NaN marks a choice with no effect, which is one more category. For a number it also counts as
    the middle of the range.
    """
    if not is_ordered:
        left, right = (np.where(np.isnan(side), _NO_EFFECT, side) for side in (left, right))
        return np.asarray(np.not_equal.outer(left, right), dtype=np.float32)
    only_one = np.not_equal.outer(np.isnan(left), np.isnan(right))
    left, right = (np.where(np.isnan(side), 0.5, side) / _LENGTH_SCALE for side in (left, right))
    return np.asarray(np.subtract.outer(left, right) ** 2 + only_one)


def _is_ordered(leaf: Leaf) -> bool:
    """Whether its values lie on a line: a range, or a list of three numbers or more."""
    if not isinstance(leaf, Choice):
        return True
    return len(leaf.values) > 2 and all(map(_is_number, leaf.values))


def _position(value: Value | None, leaf: Leaf) -> float | None:
    """A value's coordinate, if it has one. A list's numbers are evenly spaced in their order."""
    if value is None:
        return None
    if not isinstance(leaf, Choice):
        if not _is_number(value):
            return None
        return 0 if leaf.log and float(value) <= 0 else leaf.position(float(value))
    if not (_is_number(value) and all(map(_is_number, leaf.values))):
        return leaf.values.index(value) if value in leaf else _UNLISTED
    numbers = sorted(map(float, leaf.values))
    if value in leaf:
        return numbers.index(float(value)) / (len(numbers) - 1)
    position = float(np.interp(float(value), numbers, np.linspace(0, 1, len(numbers))))
    return position if _is_ordered(leaf) else round(position)


def _is_number(value: Value) -> bool:
    return type(value) in (int, float)


def _normal_scores(scores: list[float | None]) -> Array:
    """The normal quantile of each score's rank. Ties share their mean rank; failures rank last."""
    numbers = [-math.inf if score is None else score for score in scores]
    quantiles: Array = ndtri((rankdata(numbers) - 0.5) / max(1, len(numbers)))
    return quantiles
