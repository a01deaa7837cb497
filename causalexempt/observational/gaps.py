"""Each group's gap to the reference, and the part of it that comparable people do not share.

This is the decomposition of Oaxaca, Blinder, Peters and Belson, by the doubly robust score for an
effect on the treated (Chernozhukov et al., 2018). docs/data-method.md has the formulas.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balancing.balance import ROUNDING
from causalexempt.contrasts.balancing.comparisons import GroupComparison, Pair
from causalexempt.contrasts.balancing.sieve import Sieve
from causalexempt.contrasts.balancing.slopes import Slopes
from causalexempt.contrasts.balancing.weighting import balanced_weights, odds_ridge
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.contrasts.sparsity import FEWEST_PEOPLE
from causalexempt.estimates.gaps import OVERLAP
from causalexempt.observational.adjustment import MOST_LEARNED, Adjustment


def comparisons(
    adjustment: Adjustment, values: np.ndarray
) -> Iterator[tuple[int, GroupComparison]]:
    """Each group that is present, but for the reference."""
    grouped = adjustment.grouped
    if grouped.probabilities is not None:
        yield from _by_slopes(adjustment, values.astype(float)).items()
        return
    if not (grouped.z == grouped.reference).any():
        return
    learned = uses_learners(adjustment)
    for group in np.setdiff1d(grouped.z, [grouped.reference]).tolist():
        rows = np.flatnonzero((grouped.z == group) | (grouped.z == grouped.reference))
        pair = Pair(grouped.sample.rows(rows), grouped.z[rows] == group, values[rows].astype(float))
        if learned:
            yield group, _doubly_robust(pair, adjustment, values, rows, group)
        else:
            yield group, _finite_sum(pair, np.unique(adjustment.x[rows], return_inverse=True)[1])


def uses_learners(adjustment: Adjustment) -> bool:
    """Sparse strata are used only if the user insists, and they match everyone."""
    grouped, x = adjustment.grouped, adjustment.x
    if grouped.probabilities is not None:
        return bool(x.any())
    if adjustment.learns and adjustment.enough_people:
        return True
    matched = np.isin(x, x[grouped.z == grouped.reference]).all()
    return bool(adjustment.sparse and not matched and len(grouped.groups) <= MOST_LEARNED)


def _finite_sum(pair: Pair, x: np.ndarray) -> GroupComparison:
    """The mean difference within strata. The unmatched are taken to be like the matched."""
    sample, member, cell = pair.sample, pair.member, 2 * x + pair.member
    mass, people, total = (
        np.bincount(cell, own, 2 * x.max() + 2).reshape(-1, 2)
        for own in (sample.mass, sample.people, sample.mass * pair.y)
    )
    shared = (mass[:, 0] > 0) & (mass[:, 1] > 0)
    if not shared.any():
        return pair.unidentified()
    mass = np.where(mass > 0, mass, np.inf)
    means, odds = total / mass, np.where(shared, mass[:, 1], 0) / mass[:, 0]
    difference = means[:, 1] - means[:, 0]
    found = sample.mean(difference[x], member & shared[x])
    alpha = np.where(member, shared[x], -odds[x]) / (sample.mass @ (member & shared[x]))
    # A mean of n people takes up 1/n of their variation. One of the reference who is alone in a
    # stratum shows theirs only against the group's mean there.
    size, residual = people.ravel()[cell], pair.y - means.ravel()[cell]
    scaled = residual * np.sqrt(size / np.maximum(size - 1, 1))
    alone = ~member & (size == 1) & (people[x, 1] > 1)
    scaled[alone] = (found.value - difference[x])[alone] * np.sqrt(1 - 1 / people[x[alone], 1])
    unexplained = LinearEstimate(sample, found.value, found.terms + alpha * scaled, alpha)
    unmatched = ~shared | (odds > OVERLAP / (1 - OVERLAP))
    pooled = np.bincount(x, sample.mass * pair.y) / np.bincount(x, sample.mass)
    spread = sample.spread(pair.y - pooled[x], len(pooled))
    return pair.comparison(unexplained, unmatched[x], residual, alpha, spread)


def _doubly_robust(
    pair: Pair, adjustment: Adjustment, values: np.ndarray, rows: np.ndarray, group: int
) -> GroupComparison:
    sample, member, both = pair.sample, pair.member, np.array([adjustment.grouped.reference, group])
    balance = adjustment.balance(rows)
    apart = balance.residual(member.astype(float))
    if not apart.any() or balance.degrees_of_freedom < FEWEST_PEOPLE:
        return pair.unidentified()
    chances = adjustment.propensities.held_out[np.ix_(rows, both)] + ROUNDING
    propensity = chances[:, 1] / chances.sum(axis=1)
    capped = np.minimum(propensity, OVERLAP)
    alpha = (member - capped) / (1 - capped) / (sample.mass @ member)
    # First only the reference's weights move, so that the group's people still count equally.
    balanced = alpha.copy()
    expected = adjustment.means(values).held_out[rows, both[0]]
    odds = capped / (1 - capped)
    balanced[~member] = -_reference_loading(pair, adjustment.sieve, rows, odds, pair.y - expected)
    # Then the nearest weights that balance each line and level exactly, and add the group to 1.
    length = sample.mass @ apart**2
    balanced = balance.residual(balanced)
    balanced += apart * (1 - sample.mass @ (balanced * member)) / length

    def estimate(means: np.ndarray) -> tuple[LinearEstimate, np.ndarray]:
        absent, present = means[np.ix_(rows, both)].T
        left, found = (
            pair.y - np.where(member, present, absent),
            sample.mean(present - absent, member),
        )
        return replace(found, value=found.value + float(sample.mass @ (balanced * left))), left

    (found, left), (refitted, _) = map(estimate, adjustment.means(values))
    residual = balance.residual(left)
    residual -= apart * (sample.mass @ (apart * residual)) / length
    residual *= np.sqrt(balance.inflation)
    terms = (
        found.terms + balanced * residual - found.loading * (sample.mass @ (balanced * residual))
    )
    unexplained = LinearEstimate(sample, found.value, terms, balanced, refitted.value - found.value)
    spread = sample.spread(residual + found.value * apart * np.sqrt(balance.inflation), 0)
    return pair.comparison(unexplained, propensity > OVERLAP, residual, alpha, spread)


def _reference_loading(
    pair: Pair, sieve: Sieve, rows: np.ndarray, odds: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Balance costs precision, so it is relaxed as far as the sieve fails to predict the scores."""
    member = pair.member
    group = pair.sample.rows(member)
    reference = pair.sample.rows(~member)
    odds = odds[~member]
    ridge = odds_ridge(sieve, sieve.terms(rows[~member]), reference.mass * odds, group)
    people = (reference.mass @ odds) ** 2 / (reference.squares @ odds**2)
    ridge = ridge.likeliest(scores[~member], people)
    weights = balanced_weights(ridge, sieve.totals(rows[member], group.mass))
    return np.asarray(weights / reference.mass / group.mass.sum())


def _by_slopes(adjustment: Adjustment, y: np.ndarray) -> dict[int, GroupComparison]:
    grouped = adjustment.grouped
    x = adjustment.x

    def predict(probabilities: np.ndarray) -> np.ndarray:
        """One value for equal features, or the terms would tell people apart by their folds."""
        predicted = adjustment.fits.regressions(probabilities).clip(0, 1)
        sums = np.column_stack([np.bincount(x, grouped.sample.mass * q) for q in predicted.T])
        return np.asarray((sums / np.bincount(x, grouped.sample.mass)[:, None])[x])

    slopes = Slopes(grouped, adjustment.features, predict)
    if not (x.any() and slopes.others):
        return slopes.comparisons(y, y)
    return slopes.comparisons(y, y - adjustment.outcome_fits.regressions(y[:, None])[:, 0])
