"""Each group's gap to the reference, and the part of it that comparable people do not share.

This is the decomposition of Oaxaca, Blinder, Peters and Belson, by the doubly robust score for an
effect on the treated (Chernozhukov et al., 2018). docs/data-method.md has the formulas.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.observational.adjustment import MOST_LEARNED, Adjustment
from causalexempt.observational.balance import ROUNDING
from causalexempt.observational.sample import LinearEstimate, Sample
from causalexempt.observational.sparsity import FEWEST_PEOPLE
from causalexempt.results.gaps import OVERLAP


@dataclass(frozen=True)
class GroupComparison:
    """One group against the reference.

    Attributes
    ----------
    observed, baseline
        The mean outcome of the group, and of the reference.
    smaller
        The effective size of the smaller of the two.
    unmatched
        The share of the group that is like almost nobody in the reference.
    noise
        E[(Y - E[Y | X, Z])^2] E[alpha^2], which scales what an omitted feature could do.
    raw_spread, spread
        The outcome's variance in the two groups together: in all, and among comparable people.
    weighted_gap
        For probabilities of groups, the gap between means that are weighted by them.
    """

    observed: LinearEstimate
    baseline: LinearEstimate
    unexplained: LinearEstimate
    smaller: float
    unmatched: float
    noise: float
    raw_spread: float = 0.0
    spread: float = 0.0
    weighted_gap: float | None = None


def comparisons(
    adjustment: Adjustment, values: np.ndarray
) -> Iterator[tuple[int, GroupComparison]]:
    """Each group that is present, but for the reference."""
    study = adjustment.study
    if study.probabilities is not None:
        from causalexempt.observational.imputed import imputed_comparisons

        yield from imputed_comparisons(adjustment, values.astype(float))
        return
    if not (study.z == study.reference).any():
        return
    learned = uses_learners(adjustment)
    for group in np.setdiff1d(study.z, [study.reference]).tolist():
        rows = np.flatnonzero((study.z == group) | (study.z == study.reference))
        pair = _Pair(study.sample.rows(rows), study.z[rows] == group, values[rows].astype(float))
        if learned:
            yield group, _doubly_robust(pair, adjustment, values, rows, group)
        else:
            yield group, _finite_sum(pair, np.unique(adjustment.x[rows], return_inverse=True)[1])


def uses_learners(adjustment: Adjustment) -> bool:
    """Sparse strata are used only if the user insists, and they match everyone."""
    study, x = adjustment.study, adjustment.x
    if study.probabilities is not None:
        return bool(x.any())
    if adjustment.learns and adjustment.enough_people:
        return True
    matched = np.isin(x, x[study.z == study.reference]).all()
    return bool(adjustment.sparse and not matched and len(study.groups) <= MOST_LEARNED)


@dataclass(frozen=True)
class _Pair:
    """The people of one group, who are ``member``, and those of the reference."""

    sample: Sample
    member: np.ndarray
    y: np.ndarray

    def comparison(
        self,
        unexplained: LinearEstimate,
        unmatched: np.ndarray,
        residual: np.ndarray,
        alpha: np.ndarray,
        spread: float,
    ) -> GroupComparison:
        sample, member = self.sample, self.member
        return GroupComparison(
            observed=sample.mean(self.y, member),
            baseline=sample.mean(self.y, ~member),
            unexplained=unexplained,
            smaller=min(sample.rows(member).size, sample.rows(~member).size),
            unmatched=sample.mean(unmatched, member).value,
            noise=float((sample.mass @ residual**2) * (sample.mass @ alpha**2)),
            raw_spread=sample.spread(self.y - np.average(self.y, weights=sample.mass)),
            spread=spread,
        )

    def unidentified(self) -> GroupComparison:
        blank = np.full(len(self.y), np.nan)
        unexplained = LinearEstimate(self.sample, np.nan, blank, blank)
        return self.comparison(unexplained, np.ones(len(self.y)), blank, blank, 0.0)


def _finite_sum(pair: _Pair, x: np.ndarray) -> GroupComparison:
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
    pair: _Pair, adjustment: Adjustment, values: np.ndarray, rows: np.ndarray, group: int
) -> GroupComparison:
    sample, member, both = pair.sample, pair.member, np.array([adjustment.study.reference, group])
    balance = adjustment.balance(rows)
    apart = balance.residual(member.astype(float))
    if not apart.any() or balance.degrees_of_freedom < FEWEST_PEOPLE:
        return pair.unidentified()
    chances = adjustment.propensities.held_out[np.ix_(rows, both)] + ROUNDING
    propensity = chances[:, 1] / chances.sum(axis=1)
    capped = np.minimum(propensity, OVERLAP)
    alpha = (member - capped) / (1 - capped) / (sample.mass @ member)
    # The nearest weights that balance each line and level, and under which the group adds to 1.
    length = sample.mass @ apart**2
    balanced = balance.residual(alpha)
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
