"""The reference, weighted to be like a group, and the gap that is then left in any score.

The weights start from the odds of the group, and are moved until they balance the sieve, with a
ridge, as in augmented balancing weights. docs/data-method.md has the formulas.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgWarning
from scipy.special import softmax

from causalexempt.contrasts.balancing.comparisons import GroupComparison, Pair
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import LinearEstimate, Sample
from causalexempt.estimates.gaps import OVERLAP

#: The people of each side that the odds are fitted to. Balancing mends what more would.
_MOST_FITTED = 2**14
_ODDS_PENALTY = 0.3
#: Someone alone in a level has a leverage of 1 and no residual, which HC2 would divide by 0.
_MOST_LEVERAGE = 0.9
_MOST_ODDS = OVERLAP / (1 - OVERLAP)


def odds_ridge(sieve: Sieve, terms: Any, odds: np.ndarray, group: Sample) -> WeightedRidge:
    """On the reference's ``terms``, weighted by its ``odds`` to be as large as the ``group``."""
    mass = group.mass.sum()
    # Each penalty is in people of that group.
    return WeightedRidge(
        terms, odds * mass / odds.sum(), sieve.penalties * mass / group.people.sum()
    )


def balanced_weights(ridge: WeightedRidge, totals: np.ndarray) -> np.ndarray:
    """The weights near those of the ridge under which its terms have a group's ``totals``."""
    shortfall = totals - ridge.terms.T @ ridge.weights
    return np.asarray(ridge.weights * (1 + ridge.terms @ (ridge.inverse @ shortfall)))


@dataclass(frozen=True)
class _Side:
    """One group: its ``rows`` in the study, its ``places`` in the sieve, and its terms."""

    rows: np.ndarray
    places: np.ndarray
    terms: Any


class _WeightedPair:
    """One group and the reference. Its sample has the reference's rows, and then the group's."""

    def __init__(self, grouped: GroupedTable, sieve: Sieve, reference: _Side, group: _Side) -> None:
        self.rows = np.concatenate([reference.rows, group.rows])
        self.sample = grouped.sample.rows(self.rows)
        self.member = np.arange(len(self.rows)) >= len(reference.rows)
        self.coefficients = _log_odds(grouped, reference, group)
        self._group = group

        log_odds = reference.terms @ self.coefficients
        self._comparable = sieve.shares_levels(group.places, reference.places)
        likest = min(log_odds.max(), np.log(_MOST_ODDS)) + np.log(2)
        beyond = group.terms @ self.coefficients > likest
        self.unmatched = np.concatenate([np.zeros(len(log_odds)), beyond | ~self._comparable])
        self.identified = not self.unmatched[self.member].all()
        if not self.identified:
            self._comparable[:] = True

        group_mass = self.sample.mass[self.member] * self._comparable
        reference_mass = self.sample.mass[~self.member]
        odds = reference_mass * np.minimum(np.exp(log_odds), _MOST_ODDS)
        compared = self.sample.rows(self.member).rows(self._comparable)
        self._ridge = odds_ridge(sieve, reference.terms, odds, compared)
        weights = balanced_weights(self._ridge, group.terms.T @ group_mass)
        self.loading = np.concatenate([-weights / reference_mass, self._comparable])
        self.loading /= group_mass.sum()
        leverage = self._ridge.leverage() * self._ridge.weights / self.sample.people[~self.member]
        self._inflation = (1 - np.minimum(leverage, _MOST_LEVERAGE)) ** -0.5

    def residual(self, scores: np.ndarray) -> np.ndarray:
        """The scores less their fit in the reference, as in HC2, and less the group's gap."""
        of_reference = scores[self.rows[~self.member]]
        fit = self._ridge.coefficients(of_reference)
        of_reference = (of_reference - self._ridge.terms @ fit) * self._inflation
        of_group = scores[self._group.rows] - self._group.terms @ fit
        mass = self.sample.mass[self.member] * self._comparable
        return np.concatenate([of_reference, of_group - np.average(of_group, weights=mass)])

    def gap(self, scores: np.ndarray) -> LinearEstimate:
        value = float(self.sample.mass @ (self.loading * scores[self.rows]))
        residual = self.residual(scores)
        # Those with no comparable people are taken to be like the rest, but may be as they seem.
        shift = np.average(residual[self.member], weights=self.sample.mass[self.member])
        shift = 0.0 if self._comparable.all() else float(shift)
        spread = self.sample.spread(residual, 0)
        return LinearEstimate(
            self.sample, value, self.loading * residual, self.loading, shift, spread
        )

    def comparison(self, values: np.ndarray, scores: np.ndarray) -> GroupComparison:
        pair = Pair(self.sample, self.member, values[self.rows].astype(float))
        if not self.identified:
            return pair.unidentified()
        gap = self.gap(scores)
        return pair.comparison(gap, self.unmatched, self.residual(scores), self.loading, gap.spread)


class ReferenceWeighting:
    """Each known group of a study against the reference, with the features of a sieve held equal.

    ``places`` are those of the study's people among the sieve's.
    """

    def __init__(self, grouped: GroupedTable, sieve: Sieve, places: np.ndarray) -> None:
        sides = {}
        for group in np.unique(grouped.z).tolist():
            rows = np.flatnonzero(grouped.z == group)
            sides[group] = _Side(rows, places[rows], sieve.terms(places[rows]))
        self._groups = len(grouped.groups)
        self._pairs: dict[int, _WeightedPair] = {}
        if grouped.reference in sides:
            reference = sides.pop(grouped.reference)
            for group, side in sides.items():
                self._pairs[group] = _WeightedPair(grouped, sieve, reference, side)

    def gaps(self, scores: np.ndarray) -> dict[int, LinearEstimate]:
        return {group: pair.gap(scores) for group, pair in self._pairs.items() if pair.identified}

    def comparisons(self, values: np.ndarray, scores: np.ndarray) -> dict[int, GroupComparison]:
        return {group: pair.comparison(values, scores) for group, pair in self._pairs.items()}

    def propensities(self, terms: Any) -> np.ndarray:
        """P(Z | X) by row and group, from the odds against the reference (Begg and Gray, 1984)."""
        log_odds = np.zeros((terms.shape[0], self._groups))
        for group, pair in self._pairs.items():
            log_odds[:, group] = terms @ pair.coefficients
        return np.asarray(softmax(log_odds, axis=1))


def _log_odds(grouped: GroupedTable, reference: _Side, group: _Side) -> np.ndarray:
    """The coefficients of a logistic regression of being in the group."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rng = grouped.rng("odds")
    blocks = []
    masses = []
    intercept = 0.0
    for sign, side in ((-1, reference), (1, group)):
        fitted = np.sort(rng.permutation(len(side.rows))[:_MOST_FITTED])
        blocks.append(side.terms[fitted])
        masses.append(grouped.sample.mass[side.rows[fitted]])
        intercept += sign * np.log(len(side.rows) / len(fitted))
    if sparse.issparse(blocks[0]):
        terms = sparse.vstack(blocks, format="csr")
        logit = LogisticRegression(C=_ODDS_PENALTY, solver="lbfgs")
    else:
        terms = np.vstack(blocks)
        logit = LogisticRegression(C=_ODDS_PENALTY, solver="newton-cholesky")
    member = np.arange(terms.shape[0]) >= len(masses[0])
    with warnings.catch_warnings():
        # Odds that are only near are enough, as the balancing follows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", LinAlgWarning)
        logit.fit(terms, member, sample_weight=np.concatenate(masses))
    coefficients = logit.coef_[0].copy()
    coefficients[0] += logit.intercept_[0] + intercept
    return np.asarray(coefficients)
