"""The reference, weighted to be like a group, and the gap that is then left in any score.

The weights start from the odds of the group, and are moved until they balance the sieve, with a
ridge, as in augmented balancing weights. docs/data-method.md has the formulas.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from causalexempt.contrasts.balancing.comparisons import Comparisons, GroupComparison, TwoGroups
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge, indicators, logit_slopes
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING, LinearEstimate, Sample
from causalexempt.estimates.gaps import OVERLAP
from causalexempt.information.shannon import crosstab, joint

#: The people of each side that the odds are fitted to. This only limits work.
_MOST_FITTED = 16_384
#: The data's weight against the ridge penalty. It matters little: the odds only start a balancing.
_DATA_WEIGHT = 0.3
#: Someone alone in a level has a leverage of 1 and no residual, which HC2 would divide by 0.
_MOST_LEVERAGE = 0.9
#: A limit on work: in a large slate, a person is paired with so many rivals, or up to twice that.
_RIVALS = 8
MOST_ODDS = OVERLAP / (1 - OVERLAP)


def odds_ridge(sieve: Sieve, terms: Any, odds: np.ndarray, group: Sample) -> WeightedRidge:
    """On the reference's ``terms``, weighted by its ``odds`` to be as large as the ``group``."""
    mass = group.mass.sum()
    # Each penalty is in people of that group.
    penalties = sieve.penalties * mass / group.people.sum()
    return WeightedRidge(terms, odds * mass / odds.sum(), penalties)


class _Side(NamedTuple):
    """One group: its ``rows`` in the table, its ``places`` in the sieve, and its terms."""

    rows: np.ndarray
    places: np.ndarray
    terms: Any
    sample: Sample


class _WeightedPair:
    """One group and the reference. Its sample has the reference's rows, and then the group's."""

    def __init__(self, grouped: GroupedTable, sieve: Sieve, reference: _Side, group: _Side) -> None:
        self._reference = reference
        self._group = group
        self._rows = np.append(reference.rows, group.rows)
        self._sample = grouped.sample.rows(self._rows)
        self.coefficients = _log_odds(grouped, reference, group)
        self._balance(grouped, sieve, reference, group)

    def _balance(self, grouped: GroupedTable, sieve: Sieve, reference: _Side, group: _Side) -> None:
        log_odds = reference.terms @ self.coefficients
        comparable = sieve.shares_levels(group.places, reference.places)
        # A person is beyond the reference at twice the highest odds of anyone in it.
        highest = min(log_odds.max(), np.log(MOST_ODDS)) + np.log(2)
        unmatched = (group.terms @ self.coefficients > highest) | ~comparable
        self._unmatched = np.append(np.zeros_like(log_odds), unmatched)
        self.identified = not unmatched.all()
        if not self.identified:
            comparable[:] = True
        self._comparable = comparable
        self._mass = group.sample.mass * comparable

        odds = reference.sample.mass * np.minimum(np.exp(log_odds), MOST_ODDS)
        ridge = odds_ridge(sieve, reference.terms, odds, group.sample.rows(comparable))
        self._ridge = ridge
        weights = ridge.balanced(group.terms.T @ self._mass)
        self._loading = np.append(-weights / reference.sample.mass, comparable) / self._mass.sum()
        leverage = ridge.leverage() * ridge.weights / reference.sample.people
        self._inflation = (1 - np.minimum(leverage, _MOST_LEVERAGE)) ** -0.5

    def gap(self, scores: np.ndarray) -> tuple[LinearEstimate, np.ndarray]:
        """With the scores less their fit in the reference, as in HC2, and less the group's gap."""
        of_reference = scores[self._reference.rows]
        fit = self._ridge.coefficients(of_reference)
        of_reference = (of_reference - self._reference.terms @ fit) * self._inflation
        of_group = scores[self._group.rows] - self._group.terms @ fit
        of_group -= np.average(of_group, weights=self._mass)
        residual = np.append(of_reference, of_group)
        # Those with no comparable people are taken to be like the rest, but may be as they seem.
        shift = 0.0
        if not self._comparable.all():
            shift = float(self._group.sample.average(of_group))
        sample = self._sample
        value = float(sample.mass @ (self._loading * scores[self._rows]))
        terms = self._loading * residual
        spread = sample.spread(residual, 0)
        return LinearEstimate(sample, value, terms, self._loading, shift, spread), residual

    def comparison(self, values: np.ndarray, scores: np.ndarray) -> GroupComparison:
        member = np.arange(len(self._rows)) >= len(self._reference.rows)
        pair = TwoGroups(self._rows, self._sample, member, values[self._rows].astype(float))
        if not self.identified:
            return pair.unidentified()
        gap, residual = self.gap(scores)
        return pair.comparison(gap, self._unmatched, residual, self._loading)


class _RivalPair(_WeightedPair):
    """The same within slates: each member is set against the reference's people in their own.

    Two rivals count by the chance that their groups were the other way round, given their critical
    features. These are overlap weights (Li, Morgan and Zaslavsky, 2018) from a conditional logit,
    in which all that a slate's people share cancels.
    """

    def _balance(self, grouped: GroupedTable, sieve: Sieve, reference: _Side, group: _Side) -> None:
        mass = self._sample.mass
        slates = self._sample.unit_codes
        self._member = member = grouped.z[self._rows] != grouped.reference
        # Pairs grow as the square of a slate, so one with many of both is dealt into parts.
        smaller = crosstab(slates, member, None).min(axis=1)[slates]
        parts = joint(slates, grouped.rng("rivals").integers((smaller // _RIVALS).clip(1)))
        inside = indicators(parts, len(mass))
        members, rivals = ((inside * member[:, None]) @ (inside.T * ~member)).nonzero()

        # By pair, it takes the rival's value from the member's.
        self._apart = indicators(members, len(mass)) - indicators(rivals, len(mass))
        self._terms = sieve.terms(np.append(reference.places, group.places))
        terms = self._apart @ self._terms
        # A member's weight is shared among their rivals.
        weights = mass[members] * mass[rivals] / np.bincount(members, mass[rivals])[members]
        penalties = sieve.penalties.clip(ROUNDING)
        swapped = special.expit(-terms @ logit_slopes(terms, 1, weights, penalties))
        weights *= swapped
        self._ridge = WeightedRidge(terms, weights * (1 - swapped), penalties)
        self._weights = weights / weights.sum()
        self._loading = self._weights @ self._apart / mass
        overlap = np.bincount(members, weights, len(mass)) / mass
        self._unmatched = (overlap > 0) & (overlap < 1 - OVERLAP)
        self.identified = not self._unmatched[members].all()

    def gap(self, scores: np.ndarray) -> tuple[LinearEstimate, np.ndarray]:
        """With the scores less their fit, which takes out any imbalance that is left."""
        sample = self._sample
        scores = scores[self._rows]
        differences = self._apart @ scores
        fit = self._ridge.coefficients(differences - self._weights @ differences)
        residual = scores - self._terms @ fit
        differences = self._apart @ residual
        value = float(self._weights @ differences)
        residual -= value * self._member
        # As in HC1, where it takes two people to tell one difference.
        leverage = min(2 * self._ridge.rank / np.count_nonzero(self._loading), _MOST_LEVERAGE)
        residual = (residual - sample.average(residual)) / np.sqrt(1 - leverage)
        # That of one person if there were no gap, as in a score test.
        spread = self._weights @ differences**2 / 2
        terms = self._loading * residual
        return LinearEstimate(sample, value, terms, self._loading, spread=spread), residual


class ReferenceWeighting:
    """Each known group of a table against the reference, with the features of a sieve held equal.

    ``places`` are those of the table's people among the sieve's.
    """

    def __init__(self, grouped: GroupedTable, sieve: Sieve, places: np.ndarray) -> None:
        sides = {}
        for group in np.unique(grouped.z).tolist():
            rows = np.flatnonzero(grouped.z == group)
            terms = sieve.terms(places[rows])
            sides[group] = _Side(rows, places[rows], terms, grouped.sample.rows(rows))
        self._groups = len(grouped.groups)
        pair = _RivalPair if grouped.slates else _WeightedPair
        self._pairs = {
            group: pair(grouped, sieve, sides[grouped.reference], sides[group])
            for group in grouped.others
            if group in sides and grouped.reference in sides
        }

    def gaps(self, scores: np.ndarray) -> dict[int, LinearEstimate]:
        pairs = self._pairs.items()
        return {group: pair.gap(scores)[0] for group, pair in pairs if pair.identified}

    def comparisons(self, values: np.ndarray, scores: np.ndarray) -> Comparisons:
        return {group: pair.comparison(values, scores) for group, pair in self._pairs.items()}

    def propensities(self, terms: Any) -> np.ndarray:
        """P(Z | X) by row and group, from the odds against the reference (Begg and Gray, 1984)."""
        log_odds = np.zeros((terms.shape[0], self._groups))
        for group, pair in self._pairs.items():
            log_odds[:, group] = terms @ pair.coefficients
        return special.softmax(log_odds, axis=1)


def _log_odds(grouped: GroupedTable, reference: _Side, group: _Side) -> np.ndarray:
    """The coefficients of a logistic regression of being in the group."""
    rng = grouped.rng("odds")
    blocks = []
    masses = []
    intercept = 0.0
    for sign, side in ((-1, reference), (1, group)):
        fitted = np.sort(rng.permutation(len(side.rows))[:_MOST_FITTED])
        blocks.append(side.terms[fitted])
        masses.append(side.sample.mass[fitted])
        intercept += sign * np.log(len(side.rows) / len(fitted))
    stack = sparse.vstack if sparse.issparse(group.terms) else np.vstack
    terms = stack(blocks)
    member = np.arange(terms.shape[0]) >= len(masses[0])
    # The first term is the constant, which is not shrunk.
    penalties = np.sign(np.arange(terms.shape[1], dtype=float))
    coefficients = logit_slopes(terms, member, _DATA_WEIGHT * np.concatenate(masses), penalties)
    coefficients[0] += intercept
    return coefficients
