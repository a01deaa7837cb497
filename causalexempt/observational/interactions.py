"""Outcomes that are no sum of the features' effects, as when pay is a job's rate times hours.

A number may need a slope for each level of another feature, and those slopes are balanced exactly.

The logarithm of the outcome less a base c, such as a salary beneath a commission, is also regressed
on the exact terms and on the features' logarithms. If that fit s(X) is more likely than the linear
one (Box and Cox, 1964), the learners and the balancing work on (Y - c) / s(X), and each person's
weight is multiplied by s(X). The estimand is the same.

A product may be likelier only because the noise grows with s(X), as when the base differs by grade.
So the third form is the linear fit, with weights for that noise.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import LinearProjection, indicators
from causalexempt.contrasts.sample import FEWEST_PEOPLE, ROUNDING, Sample, means_by

#: A limit on work: the pairs of features that are tried, from those with the most levels.
_MOST_PAIRS = 32
#: The share of people who may get less than the base, as those who worked part of the year do.
_BELOW_BASE = 0.05
#: The base is sought so far below them, in logarithms of a standard deviation. Further down, the
#: fit is all but linear. The precision only limits work.
_DISTANCES = -4, 3
_PRECISION = 0.1


class OutcomeForm(NamedTuple):
    """The outcome less ``base``, over ``scale``, is about a sum of effects and of ``slopes``.

    Each has a row for each person. The effects are in the units of ``scale`` if they ``multiply``,
    and otherwise in the outcome's own.
    """

    base: np.ndarray
    scale: np.ndarray
    slopes: list[Any]
    multiply: bool = False

    def ratios(self, values: np.ndarray) -> np.ndarray:
        return (values - self.base) / self.scale


def outcome_form(features: Sequence[Feature], sample: Sample, values: np.ndarray) -> OutcomeForm:
    """The likeliest of a sum, a product, and a sum with the product's noise. None sees the group.

    The base is that at which the product has the least squared error in the outcome's own units.
    """
    everyone = np.arange(len(values))
    powers = [
        _logarithm(feature.line - feature.zero)[:, None]
        for feature in features
        if feature.line is not None and not feature.fixed_effects
    ]
    additive = LinearProjection(features, everyone, sample, powers)
    slopes = list(_slopes(features, sample, additive.residual(values) * additive.inflation**0.5))
    linear = OutcomeForm(np.zeros(len(values)), np.ones(len(values)), slopes)
    if values.dtype == bool or not np.ptp(values):
        return linear
    low = np.quantile(values, _BELOW_BASE)

    def product(distance: float) -> OutcomeForm:
        base = np.full(len(values), low - values.std() * np.exp(distance))
        logarithm = _logarithm(values - base)
        fitted = logarithm - additive.residual(logarithm)
        # With a geometric mean of 1, the likelihoods need no Jacobian.
        return OutcomeForm(base, np.exp(fitted - sample.average(fitted)), slopes, multiply=True)

    def squared_error(distance: float) -> float:
        base, scale, *_ = product(distance)
        factor = sample.average(values - base) / sample.average(scale)
        return sample.mass @ (values - base - factor * scale) ** 2

    best = minimize_scalar(squared_error, bounds=_DISTANCES, options={"xatol": _PRECISION})
    residual = LinearProjection(features, everyone, sample, powers + slopes).residual
    multiplied = product(best.x)
    scale = multiplied.scale
    left = LinearProjection(features, everyone, sample, slopes, scale).residual(values / scale)
    forms = linear, multiplied, OutcomeForm(values - scale * left, scale, slopes)
    errors = residual(values), residual(multiplied.ratios(values)), left
    return forms[np.argmin(np.square(errors) @ sample.mass)]


def _logarithm(numbers: np.ndarray) -> np.ndarray:
    """Less its mean, and 0 for a number that has none."""
    is_positive = numbers > ROUNDING * np.nanmax(abs(numbers))
    if not is_positive.any():
        return np.zeros(len(numbers))
    logarithm = np.log(numbers, where=is_positive, out=np.zeros(len(numbers)))
    return is_positive * (logarithm - logarithm[is_positive].mean())


def _slopes(features: Sequence[Feature], sample: Sample, residual: np.ndarray) -> Iterator[Any]:
    """A number's in each level of another feature, if they lower Mallows' Cp of an additive fit.

    There are at most as many as leave five people to each.
    """
    mass = sample.mass
    spare = sample.people.sum() / FEWEST_PEOPLE
    pairs = [
        (labels, number)
        for labels, number in permutations(features[::-1], 2)
        if labels.fixed_effects and not number.is_nominal
    ]
    for labels, number in pairs[:_MOST_PAIRS]:
        codes = labels.codes
        line = number.lines(slice(None))[0]
        line = line - means_by(codes, line, mass)[codes]
        squares = np.bincount(codes, mass * line**2)
        varies = np.flatnonzero(squares > ROUNDING)
        gain = np.bincount(codes, mass * line * residual)[varies] ** 2 @ (1 / squares[varies])
        if len(varies) < spare and gain > 2 * len(varies) * sample.average(residual**2):
            spare -= len(varies)
            yield (indicators(codes, labels.levels) * line[:, None]).tocsr()[:, varies]
