"""Outcomes that are no sum of the features' effects, as when pay is a job's rate times hours.

The logarithm of the outcome is regressed on the exact terms and on the features' logarithms. If
that fit s(X) is more likely than the linear one (Box and Cox, 1964), the learners and the balancing
work on Y / s(X), and each person's weight is multiplied by s(X). The estimand is the same.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from causalexempt.contrasts.balancing.comparisons import TwoGroups
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import LinearProjection, knots_of
from causalexempt.contrasts.sample import ROUNDING, Sample, recoded

# Both are limits on work. The effects only choose terms, so they need not have converged.
_SWEEPS = 10
_MOST_PRODUCTS = 32


def outcome_scale(features: Sequence[Feature], sample: Sample, values: np.ndarray) -> np.ndarray:
    """What to divide an outcome by: a log-linear fit, or 1 if a linear fit is the more likely.

    The two are compared as in Box and Cox (1964). Neither sees the group.
    """
    ones = np.ones(len(values))
    if values.dtype == bool or values.min() < 0 or not np.ptp(values):
        return ones
    powers = [
        _logarithm(feature.line - feature.zero)
        for feature in features
        if feature.line is not None and not feature.fixed_effects
    ]
    projection = LinearProjection(features, np.arange(len(values)), sample, powers)
    logarithm = _logarithm(values)
    fitted = logarithm - projection.residual(logarithm)
    # With a geometric mean of 1, the likelihoods need no Jacobian.
    scale = np.exp(fitted - sample.average(fitted))
    return min(ones, scale, key=lambda by: sample.mass @ projection.residual(values / by) ** 2)


def _logarithm(numbers: np.ndarray) -> np.ndarray:
    """Less its mean, and 0 for a number that has none."""
    is_positive = numbers > ROUNDING * np.nanmax(abs(numbers))
    if not is_positive.any():
        return np.zeros(len(numbers))
    logarithm = np.log(numbers, where=is_positive, out=np.zeros(len(numbers)))
    return is_positive * (logarithm - logarithm[is_positive].mean())


def interactions(features: Sequence[Feature], pair: TwoGroups) -> list[np.ndarray]:
    """Products of the largest effects, up to half the root of the people on the smaller side.

    Each is Tukey's (1949) one degree of freedom for non-additivity, for one pair of features.
    """
    if len(features) < 2:
        return []
    sample = pair.sample
    effects = _additive_effects(features, pair)
    sizes = [sample.average(effect**2) for effect in effects]
    present = [place for place, size in enumerate(sizes) if size > ROUNDING * max(sizes)]
    pairs = sorted(combinations(present, 2), key=lambda two: -sizes[two[0]] * sizes[two[1]])
    smaller = np.bincount(pair.member, sample.people).min()
    count = min(round(smaller**0.5 / 2), _MOST_PRODUCTS)
    return [effects[first] * effects[second] for first, second in pairs[:count]]


def _additive_effects(features: Sequence[Feature], pair: TwoGroups) -> list[np.ndarray]:
    """By backfitting (Hastie and Tibshirani, 1990), beside an effect of the group."""
    mass = pair.sample.mass
    # A histogram's bias and variance balance at about the cube root of the people.
    steps = round(pair.sample.people.sum() ** (1 / 3))
    factors = []
    for feature in features:
        codes = feature.codes[pair.rows]
        if not feature.fixed_effects:
            codes = np.searchsorted(knots_of(codes, steps), codes)
        factors.append(recoded(codes))
    factors.append(1 * pair.member)
    masses = [np.bincount(codes, mass) for codes in factors]
    effects = np.zeros((len(factors), len(mass)))
    left = pair.y - pair.sample.average(pair.y)
    for _ in range(_SWEEPS):
        for effect, codes, total in zip(effects, factors, masses, strict=True):
            change = (np.bincount(codes, mass * left) / total)[codes]
            effect += change
            left -= change
    return list(effects[:-1])
