"""Gaps when each person's group is known only as probabilities q, as from BISG.

If q is calibrated given X, and the outcome does not depend on q given the group and X, then
E[Y | X, q] = m(X) + sum of q_g tau_g(X). The slopes are found as in the R-learner (Nie and Wager,
2021), from the part of q that X does not predict.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparisons, GroupComparison
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import LinearProjection
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING, LinearEstimate
from causalexempt.estimates.gaps import OVERLAP

#: The coefficients of the slopes, and each row's residual.
_Fit = tuple[np.ndarray, np.ndarray]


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
        self._grouped = grouped
        present = grouped.probabilities.sum(axis=0) > 0
        self.others = [
            group for group in grouped.others if present[[group, grouped.reference]].all()
        ]
        if not self.others:
            return
        sample = grouped.sample
        self._q = q = grouped.probabilities[:, self.others]
        self._expected = np.broadcast_to(sample.average(q), q.shape)
        spread = sample.mass @ (q - self._expected) ** 2
        if features:
            self._expected = predict(q)
        self._projection = LinearProjection(features, np.arange(len(q)), sample)
        apart = np.apply_along_axis(self._projection.residual, 0, q - self._expected)
        varies = (sample.mass @ apart**2 > (1 - OVERLAP) * spread) & (np.ptp(q, axis=0) > 0)
        self._identified = np.compress(varies, self.others).tolist()
        self._terms = [_terms(sample.people, features, chance) for chance in self._expected.T]
        self._design = design = self._by_term(apart)
        self._inverse = np.linalg.pinv(design.T * sample.mass @ design, ROUNDING, hermitian=True)
        # Each residual is scaled as in HC2, since a few people can settle one of the slopes.
        leverage = (design @ self._inverse * design).sum(axis=1) * sample.mass / sample.people
        self._inflation = np.sqrt(self._projection.inflation / (1 - leverage.clip(max=OVERLAP)))

    def gaps(self, scores: np.ndarray) -> dict[int, LinearEstimate]:
        if not self.others:
            return {}
        fit = self._fit(scores)
        return {group: self._mean(fit, group) for group in self._identified}

    def comparisons(self, values: np.ndarray, scores: np.ndarray) -> Comparisons:
        if not self.others:
            return {}
        grouped = self._grouped
        sample = grouped.sample
        reference = grouped.membership(grouped.reference)
        fit = self._fit(scores)
        baseline = self._mean(fit, grouped.reference, values)
        if not self._identified:
            baseline *= np.nan
        comparisons = {}
        for group, chance in zip(self.others, self._expected.T, strict=True):
            share = grouped.membership(group)
            observed = self._mean(fit, group, values)
            unexplained = self._mean(fit, group)
            of_either = chance + 1 - self._expected.sum(axis=1)
            unmatched = sample.mean(chance > OVERLAP * of_either, share).value
            if group not in self._identified:
                observed *= np.nan
                unexplained *= np.nan
                unmatched = 1.0
            weighted = sample.mean(values, share) - sample.mean(values, reference)
            comparisons[group] = GroupComparison(
                np.arange(len(values)),
                observed,
                baseline,
                unexplained,
                smaller=float(min(sample.people @ share, sample.people @ reference)),
                unmatched=unmatched,
                noise=(sample.mass @ fit[1] ** 2) * (sample.mass @ unexplained.loading**2),
                weighted_gap=weighted.value,
            )
        return comparisons

    def _fit(self, scores: np.ndarray) -> _Fit:
        centred = self._projection.residual(scores)
        coefficients = self._inverse @ (self._design.T @ (self._grouped.sample.mass * centred))
        return coefficients, (centred - self._design @ coefficients) * self._inflation

    def _mean(self, fit: _Fit, group: int, values: np.ndarray | None = None) -> LinearEstimate:
        """The group's mean of its tau, which is its gap, or else its mean of ``values``.

        That is their mean weighted by q, less the effects of the other groups that this mixes in.
        """
        coefficients, residual = fit
        sample = self._grouped.sample
        effects = np.equal([self.others], group)
        if values is None:
            values = np.zeros_like(residual)
        else:
            effects = effects - self._q
        gradient = self._by_term(effects)
        mean = sample.mean(values + gradient @ coefficients, self._grouped.membership(group))
        loading = self._design @ (self._inverse @ (sample.mass * mean.loading @ gradient))
        terms = mean.terms + loading * residual
        if values.any():
            loading += mean.loading
        return replace(mean, terms=terms, loading=loading)

    def _by_term(self, columns: np.ndarray) -> np.ndarray:
        """Each group's terms times its column of ``columns``, side by side."""
        return np.hstack([columns[:, [place]] * terms for place, terms in enumerate(self._terms)])


def _terms(people: np.ndarray, features: Sequence[Feature], expected: np.ndarray) -> np.ndarray:
    """What a slope may vary with. To miss a term does harm only if the mix of groups follows it."""
    columns = [np.ones(len(expected))]
    for feature in features:
        columns += feature.lines(slice(None))
        if feature.fixed_effects:
            # No more levels than the fourth root of the people, so that each slope is well known.
            large = np.bincount(feature.codes, people) > min(people.sum() ** 0.75, people.sum() / 2)
            columns += [feature.codes == level for level in np.flatnonzero(large)]
    if features:
        columns += [expected, expected**2]
    return np.column_stack(columns)
