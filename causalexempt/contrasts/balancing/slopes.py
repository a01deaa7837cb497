"""Gaps when each person's group is known only as probabilities q, as from BISG.

If q is calibrated given X, and the outcome does not depend on q given the group and X, then
E[Y | X, q] = m(X) + sum of q_g tau_g(X). The slopes are found as in the R-learner (Nie and Wager,
2021), from the part of q that X does not predict.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.contrasts.balancing.balance import ROUNDING, Balance
from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.estimates.gaps import OVERLAP


@dataclass(frozen=True)
class _SlopeFit:
    coefficients: np.ndarray
    residual: np.ndarray


class Slopes:
    """tau(X) for each of the ``others``, by least squares on a few terms of X.

    ``predict`` takes columns of probabilities, and gives their means given the ``features``.
    """

    def __init__(
        self,
        grouped: GroupedTable,
        features: Sequence[Feature],
        predict: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        assert grouped.probabilities is not None
        self._study = grouped
        self._sample = grouped.sample
        present = np.asarray(grouped.probabilities.any(axis=0))
        self.others = [at for at in np.flatnonzero(present).tolist() if at != grouped.reference]
        if not (self.others and present[grouped.reference]):
            self.others = []
            return
        mass = grouped.sample.mass
        self._q = grouped.probabilities[:, self.others]
        self._expected = np.tile(mass @ self._q / mass.sum(), (len(mass), 1))
        spread = mass @ (self._q - self._expected) ** 2
        if features:
            self._expected = predict(self._q)
        self._balance = Balance(features, np.arange(len(mass)), grouped.sample)
        apart = np.column_stack([self._balance.residual(q) for q in (self._q - self._expected).T])
        self._identified = mass @ apart**2 > (1 - OVERLAP) * spread
        self._identified &= np.ptp(self._q, axis=0) > 0
        self._terms = [_terms(grouped, features, expected) for expected in self._expected.T]
        self._design = self._by_term(apart)
        gram = self._design.T * mass @ self._design
        self._inverse = np.linalg.pinv(gram, ROUNDING, hermitian=True)
        # Each residual is scaled as in HC2, since a few people can settle one of the slopes.
        leverage = (self._design @ self._inverse * self._design).sum(axis=1)
        leverage *= mass / grouped.sample.people
        self._inflation = np.sqrt(self._balance.inflation / (1 - leverage.clip(max=OVERLAP)))

    def gaps(self, scores: np.ndarray) -> dict[int, LinearEstimate]:
        if not self.others:
            return {}
        fit = self._fit(scores)
        known = np.compress(self._identified, self.others).tolist()
        return {group: self._gap(fit, group) for group in known}

    def comparisons(self, values: np.ndarray, scores: np.ndarray) -> dict[int, GroupComparison]:
        if not self.others:
            return {}
        fit = self._fit(scores)
        baseline = self._group_mean(fit, values, self._study.reference)
        if not self._identified.any():
            baseline = baseline * np.nan
        return {group: self._comparison(fit, values, group, baseline) for group in self.others}

    def _comparison(
        self, fit: _SlopeFit, values: np.ndarray, group: int, baseline: LinearEstimate
    ) -> GroupComparison:
        sample = self._sample
        at = self.others.index(group)
        share = self._study.membership(group)
        reference = self._study.membership(self._study.reference)
        observed = self._group_mean(fit, values, group)
        unexplained = self._gap(fit, group)
        chance = self._expected[:, at]
        of_either = chance + 1 - self._expected.sum(axis=1)
        unmatched = sample.mean(chance > OVERLAP * of_either, share).value
        if not self._identified[at]:
            observed = observed * np.nan
            unexplained = unexplained * np.nan
            unmatched = 1.0
        return GroupComparison(
            observed=observed,
            baseline=baseline,
            unexplained=unexplained,
            smaller=float(min(sample.people @ share, sample.people @ reference)),
            unmatched=unmatched,
            noise=(sample.mass @ fit.residual**2) * (sample.mass @ unexplained.loading**2),
            weighted_gap=sample.mean(values, share).value - sample.mean(values, reference).value,
        )

    def _fit(self, scores: np.ndarray) -> _SlopeFit:
        centred = self._balance.residual(scores)
        coefficients = self._inverse @ (self._design.T @ (self._sample.mass * centred))
        return _SlopeFit(coefficients, (centred - self._design @ coefficients) * self._inflation)

    def _gap(self, fit: _SlopeFit, group: int) -> LinearEstimate:
        effect = np.broadcast_to(np.equal(self.others, group), self._q.shape)
        return self._mean(fit, np.zeros(len(effect)), effect, group)

    def _group_mean(self, fit: _SlopeFit, values: np.ndarray, group: int) -> LinearEstimate:
        """The weighted mean, less the effects of the other groups that it mixes in."""
        return self._mean(fit, values, np.equal(self.others, group) - self._q, group)

    def _mean(
        self, fit: _SlopeFit, values: np.ndarray, effects: np.ndarray, group: int
    ) -> LinearEstimate:
        """The group's mean of ``values + effects @ tau``, where ``effects`` is ``[row, other]``."""
        gradient = self._by_term(effects)
        share = self._study.membership(group)
        mean = self._sample.mean(values + gradient @ fit.coefficients, share)
        loading = self._design @ (self._inverse @ (self._sample.mass * mean.loading @ gradient))
        terms = mean.terms + loading * fit.residual
        if values.any():
            loading = loading + mean.loading
        return replace(mean, terms=terms, loading=loading)

    def _by_term(self, columns: np.ndarray) -> np.ndarray:
        pairs = zip(columns.T, self._terms, strict=True)
        return np.hstack([column[:, None] * terms for column, terms in pairs])


def _terms(grouped: GroupedTable, features: Sequence[Feature], expected: np.ndarray) -> np.ndarray:
    """What a slope may vary with. To miss a term does harm only if the mix of groups follows it."""
    people = grouped.sample.people
    columns = [np.ones(len(expected))]
    for feature in features:
        columns += feature.lines(slice(None))
        if feature.fixed_effects:
            # No more levels than the fourth root of the people, so that each slope is well known.
            large = np.bincount(feature.codes, people) > min(people.sum() ** 0.75, people.sum() / 2)
            columns += [feature.codes == level for level in np.flatnonzero(large)]
    if features:
        columns += [expected, expected**2]
    return np.column_stack(columns).astype(float)
