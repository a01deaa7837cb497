"""Each group's gap to the reference, and the part of it that comparable people do not share.

This is the decomposition of Oaxaca, Blinder, Peters and Belson, by the doubly robust score for an
effect on the treated (Chernozhukov et al., 2018). docs/data-method.md has the formulas.
"""

from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparisons, GroupComparison, TwoGroups
from causalexempt.contrasts.balancing.sieve import LinearProjection, Sieve
from causalexempt.contrasts.balancing.slopes import Slopes
from causalexempt.contrasts.balancing.weighting import MOST_ODDS, ReferenceWeighting, odds_ridge
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import (
    FEWEST_PEOPLE,
    ROUNDING,
    LinearEstimate,
    Sample,
    means_by,
    recoded,
)
from causalexempt.estimates.gaps import OVERLAP
from causalexempt.observational.adjustment import Adjustment, adjusted


def comparisons(adjustment: Adjustment, values: np.ndarray) -> Comparisons:
    """Each group that is present, but for the reference."""
    grouped = adjustment.grouped
    if grouped.probabilities is not None:
        return _by_slopes(adjustment, values.astype(float))
    if grouped.slates:
        sieve = Sieve(adjustment.features, grouped)
        comparer = ReferenceWeighting(grouped, sieve, np.arange(len(values)))
        return comparer.comparisons(values, values)
    in_reference = grouped.z == grouped.reference
    if not in_reference.any():
        return {}
    compared = {}
    for group in np.unique(grouped.z[~in_reference]).tolist():
        member = grouped.z == group
        rows = np.flatnonzero(member | in_reference)
        # Of two groups the pair is everyone, and a large table is not copied.
        sample = grouped.sample if len(rows) == len(member) else grouped.sample.rows(rows)
        pair = TwoGroups(rows, sample, member[rows], values[rows].astype(float))
        if adjustment.learns_gaps:
            compared[group] = _doubly_robust(pair, adjustment, values, group)
        else:
            compared[group] = _finite_sum(pair, recoded(adjustment.x[rows]))
    return compared


def within_slice(grouped: GroupedTable, outcome: Outcome, rows: np.ndarray) -> Comparisons:
    adjustment = adjusted(grouped, outcome)
    return comparisons(adjustment, adjustment.outcomes[0].numbers)


def _finite_sum(pair: TwoGroups, x: np.ndarray) -> GroupComparison:
    """The mean difference within strata. The unmatched are taken to be like the matched."""
    sample = pair.sample
    member = pair.member
    cell = 2 * x + member
    # Each is by stratum, for the reference and for the group.
    mass, people, total = (
        np.bincount(cell, column, 2 * x.max() + 2).reshape(-1, 2)
        for column in (sample.mass, sample.people, sample.mass * pair.y)
    )
    shared = mass.min(axis=1) > 0
    if not shared.any():
        return pair.unidentified()
    pooled = total.sum(axis=1) / mass.sum(axis=1)
    mass[mass == 0] = np.inf
    means = total / mass
    odds = np.where(shared, mass[:, 1], 0) / mass[:, 0]
    difference = (means[:, 1] - means[:, 0])[x]
    matched = member & shared[x]
    gap = sample.mean(difference, matched)
    alpha = np.where(member, matched, -odds[x]) / (sample.mass @ matched)
    # A mean of n people takes up 1/n of their variation. One of the reference who is alone in a
    # stratum shows theirs only against the group's mean there.
    size = people.ravel()[cell]
    residual = pair.y - means.ravel()[cell]
    scaled = residual * np.sqrt(size / np.maximum(size - 1, 1))
    alone = ~member & (size == 1) & (people[x, 1] > 1)
    scaled[alone] = (gap.value - difference[alone]) * np.sqrt(1 - 1 / people[x[alone], 1])
    spread = sample.spread(pair.y - pooled[x], len(pooled))
    gap = replace(gap, terms=gap.terms + alpha * scaled, loading=alpha, spread=spread)
    unmatched = ~shared | (odds > MOST_ODDS)
    return pair.comparison(gap, unmatched[x], residual, alpha)


def _doubly_robust(
    pair: TwoGroups, adjustment: Adjustment, values: np.ndarray, group: int
) -> GroupComparison:
    rows = pair.rows
    sample = pair.sample
    member = pair.member
    grouped = adjustment.grouped
    size = sample.mass @ member
    chances = adjustment.fits.propensities.held_out[rows][:, [grouped.reference, group]] + ROUNDING
    propensity = chances[:, 1] / chances.sum(axis=1)
    capped = np.minimum(propensity, OVERLAP)
    form, *fits = adjustment.outcome_means(values)
    # From here the outcome is over its scale, and each person counts by their scale instead.
    scale = form.scale[rows] / sample.mean(form.scale[rows], member).value
    left, left_by_refit = ((pair.y - means[rows, grouped.reference]) / scale for means in fits)
    odds = capped / (1 - capped)
    alpha = scale * np.where(member, 1, -odds) / size

    divisor = np.where(form.multiply, 1, scale)
    projection = LinearProjection(adjustment.features, rows, grouped.sample, form.slopes, divisor)
    group_term = member / divisor
    apart = projection.residual(group_term)
    if not apart.any() or projection.degrees_of_freedom < FEWEST_PEOPLE:
        return pair.unidentified()
    length = sample.mass @ apart**2

    def projected(weights: np.ndarray) -> np.ndarray:
        """The nearest weights that balance the projection exactly, and add the group to 1."""
        weights = projection.residual(weights)
        return weights + apart * (1 - sample.mass @ (weights * group_term)) / length

    # Only the reference's weights move to balance the sieve, so the group's people keep theirs.
    balanced = alpha.copy()
    balanced[~member] = -_balanced(pair, adjustment.sieve, scale, odds) / size
    balanced = projected(balanced)
    loading = projected(alpha)
    change = balanced - loading
    residual = projection.residual(left)
    residual -= apart * (sample.mass @ (apart * residual)) / length
    inflation = np.sqrt(projection.inflation)
    loading += change * _share_of_change(sample, loading, change, residual, inflation)
    residual *= inflation
    value = float(sample.mass @ (loading * left))
    terms = loading * residual
    terms += member * (value * (scale / divisor - 1) - sample.mass @ terms) / size
    # The interval also covers the gap with all of that change, and learners that saw everyone.
    shift = float(sample.mass @ (balanced * left_by_refit)) - value
    spread = sample.spread(residual + value * apart * inflation, 0)
    gap = LinearEstimate(sample, value, terms, loading, shift, spread)
    return pair.comparison(gap, propensity > OVERLAP, residual, alpha)


def _share_of_change(
    sample: Sample, weights: np.ndarray, change: np.ndarray, residual: np.ndarray, inflation: float
) -> float:
    """How much of a change of the weights to make, if it removes bias but may cost precision.

    It is the share that evens the weights out most, as when one person has far too much, or else
    what the positive-part rule of James and Stein gives, if that is more.
    """
    evenest = -(sample.squares @ (weights * change)) / (sample.squares @ change**2 or 1)
    terms = change * residual
    square = (sample.mass @ terms) ** 2
    stein = (square - sample.variance(terms * inflation)) / (square or 1)
    return float(np.clip(max(evenest, stein), 0, 1))


def _balanced(pair: TwoGroups, sieve: Sieve, scale: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The reference's odds times its scale, moved until they balance the sieve."""
    rows = pair.rows
    member = pair.member
    mass = pair.sample.mass
    start = (mass * scale * odds)[~member]
    ridge = odds_ridge(sieve, sieve.terms(rows[~member]), start, pair.sample.rows(member))
    return ridge.balanced(sieve.totals(rows[member], (mass * scale)[member])) / mass[~member]


def _by_slopes(adjustment: Adjustment, y: np.ndarray) -> Comparisons:
    mass = adjustment.grouped.sample.mass
    x = adjustment.x

    def predict(probabilities: np.ndarray) -> np.ndarray:
        """One value for equal features, or the terms would tell people apart by their folds."""
        predicted = adjustment.fits.regressions(probabilities).clip(0, 1)
        return np.column_stack([means_by(x, q, mass) for q in predicted.T])[x]

    slopes = Slopes(adjustment.grouped, adjustment.features, predict)
    scores = y
    if x.any() and slopes.others:
        scores = y - adjustment.outcome_fits.regressions(y[:, None])[:, 0]
    return slopes.comparisons(y, scores)
