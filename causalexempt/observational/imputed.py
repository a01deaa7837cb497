"""Gaps when each person's group is known only as probabilities q, as from BISG.

If q is calibrated given X, and the outcome does not depend on q given the group and X, then
E[Y | X, q] = m(X) + sum of q_g tau_g(X). The slopes are found as in the R-learner (Nie and Wager,
2021), from the part of q that X does not predict.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.balance import ROUNDING
from causalexempt.observational.gaps import GroupComparison
from causalexempt.observational.sample import LinearEstimate
from causalexempt.results.gaps import OVERLAP


def imputed_comparisons(
    adjustment: Adjustment, y: np.ndarray
) -> Iterator[tuple[int, GroupComparison]]:
    study = adjustment.study
    sample, q, reference = study.sample, study.probabilities, study.reference
    assert q is not None
    others = [at for at in range(q.shape[1]) if at != reference and q[:, at].any()]
    if not (others and q[:, reference].any()):
        return
    slopes = _Slopes(adjustment, y, others)
    own = q[:, others]

    def mean(group: int) -> LinearEstimate:
        """The weighted mean, less the effects of the other groups that it mixes in."""
        return slopes.mean(y, np.equal(others, group) - own, q[:, group])

    baseline = mean(reference) * (1.0 if slopes.identified.any() else np.nan)
    for at, group in enumerate(others):
        effect = np.broadcast_to(np.equal(others, group), own.shape)
        observed, unexplained = mean(group), slopes.mean(0 * y, effect, q[:, group])
        chances = slopes.expected[:, at], 1 - slopes.expected.sum(axis=1)
        unmatched = sample.mean(chances[0] > OVERLAP * sum(chances), q[:, group]).value
        weighted = sample.mean(y, q[:, group]).value - sample.mean(y, q[:, reference]).value
        if not slopes.identified[at]:
            observed, unexplained, unmatched = observed * np.nan, unexplained * np.nan, 1.0
        smaller = min(float(sample.people @ q[:, one]) for one in (group, reference))
        noise = (sample.mass @ slopes.residual**2) * (sample.mass @ unexplained.loading**2)
        yield (
            group,
            GroupComparison(
                observed, baseline, unexplained, smaller, unmatched, noise, weighted_gap=weighted
            ),
        )


class _Slopes:
    """tau(X) for each of the ``others``, by least squares on a few terms of X."""

    def __init__(self, adjustment: Adjustment, y: np.ndarray, others: list[int]) -> None:
        study, everyone = adjustment.study, np.arange(len(y))
        self._sample, mass = study.sample, study.sample.mass
        q = np.column_stack([study.membership(group) for group in others])
        self.expected, centred = np.tile(mass @ q / mass.sum(), (len(y), 1)), y
        spread = mass @ (q - self.expected) ** 2
        if adjustment.x.any():
            # One value for equal features, or the terms would tell people apart by their folds.
            x, predicted = adjustment.x, adjustment.fits.regressions(q).clip(0, 1)
            sums = np.column_stack([np.bincount(x, mass * own) for own in predicted.T])
            self.expected = (sums / np.bincount(x, mass)[:, None])[x]
            centred = y - adjustment.outcome_fits.regressions(y[:, None])[:, 0]
        balance = adjustment.balance(everyone)
        apart = np.column_stack([balance.residual(own) for own in (q - self.expected).T])
        self.identified = mass @ apart**2 > (1 - OVERLAP) * spread
        self.identified &= np.ptp(q, axis=0) > 0
        self._terms = [_terms(adjustment, own) for own in self.expected.T]
        pairs = zip(apart.T, self._terms, strict=True)
        self._design = np.hstack([own[:, None] * terms for own, terms in pairs])
        self._inverse = np.linalg.pinv(
            self._design.T * mass @ self._design, ROUNDING, hermitian=True
        )
        centred = balance.residual(centred)
        self._coefficients = self._inverse @ (self._design.T @ (mass * centred))
        # Each residual is scaled as in HC2, since a few people can settle one of the slopes.
        weight = mass / study.sample.people
        leverage = weight * (self._design @ self._inverse * self._design).sum(axis=1)
        inflation = balance.inflation / (1 - leverage.clip(max=OVERLAP))
        self.residual = (centred - self._design @ self._coefficients) * np.sqrt(inflation)

    def mean(self, values: np.ndarray, effects: np.ndarray, share: np.ndarray) -> LinearEstimate:
        """The mean of ``values + effects @ tau``, where ``effects`` is ``[row, other]``."""
        pairs = zip(effects.T, self._terms, strict=True)
        gradient = np.hstack([own[:, None] * terms for own, terms in pairs])
        found = self._sample.mean(values + gradient @ self._coefficients, share)
        loading = self._design @ (self._inverse @ (self._sample.mass * found.loading @ gradient))
        direct = found.loading if values.any() else 0.0
        return replace(found, terms=found.terms + loading * self.residual, loading=direct + loading)


def _terms(adjustment: Adjustment, expected: np.ndarray) -> np.ndarray:
    """What a slope may vary with. To miss a term does harm only if the mix of groups follows it."""
    people, columns = adjustment.study.sample.people, [np.ones(len(expected))]
    for own in adjustment.features:
        columns += own.lines(slice(None))
        if own.fixed_effects:
            # No more levels than the fourth root of the people, so that each slope is well known.
            large = np.bincount(own.codes, people) > min(people.sum() ** 0.75, people.sum() / 2)
            columns += [own.codes == level for level in np.flatnonzero(large)]
    if adjustment.x.any():
        columns += [expected, expected**2]
    return np.column_stack(columns).astype(float)
