"""Products of the features' effects on an outcome, as when pay is a job's rate times hours.

Each is Tukey's (1949) one degree of freedom for non-additivity, for one pair of features.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from causalexempt.contrasts.balancing.comparisons import TwoGroups
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import knots_of
from causalexempt.contrasts.sample import ROUNDING, recoded

# Both are limits on work. The effects only choose terms, so they need not have converged.
_SWEEPS = 10
_MOST_PRODUCTS = 32


def interactions(
    features: Sequence[Feature], rows: np.ndarray, pair: TwoGroups
) -> list[np.ndarray]:
    """Those of the largest effects, up to half the root of the people on the smaller side."""
    if len(features) < 2:
        return []
    sample = pair.sample
    effects = _additive_effects(features, rows, pair)
    sizes = [sample.average(effect**2) for effect in effects]
    present = [place for place, size in enumerate(sizes) if size > ROUNDING * max(sizes)]
    pairs = sorted(combinations(present, 2), key=lambda two: -sizes[two[0]] * sizes[two[1]])
    smaller = np.bincount(pair.member, sample.people).min()
    count = min(round(smaller**0.5 / 2), _MOST_PRODUCTS)
    return [effects[first] * effects[second] for first, second in pairs[:count]]


def _additive_effects(
    features: Sequence[Feature], rows: np.ndarray, pair: TwoGroups
) -> list[np.ndarray]:
    """By backfitting (Hastie and Tibshirani, 1990), beside an effect of the group."""
    mass = pair.sample.mass
    # A histogram's bias and variance balance at about the cube root of the people.
    steps = round(pair.sample.people.sum() ** (1 / 3))
    factors = []
    for feature in features:
        codes = feature.codes[rows]
        if not feature.fixed_effects:
            codes = np.searchsorted(knots_of(codes, steps), codes)
        factors.append(recoded(codes))
    factors.append(1 * pair.member)
    masses = [np.bincount(codes, mass) for codes in factors]
    effects = np.zeros((len(factors), len(rows)))
    left = pair.y - pair.sample.average(pair.y)
    for _ in range(_SWEEPS):
        for effect, codes, total in zip(effects, factors, masses, strict=True):
            change = (np.bincount(codes, mass * left) / total)[codes]
            effect += change
            left -= change
    return list(effects[:-1])
