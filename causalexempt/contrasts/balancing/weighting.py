"""The reference, weighted to be like a group, and the gap that is then left in any score.

The weights start from the odds of the group, and are moved until they balance the sieve, with a
ridge, as in augmented balancing weights. docs/data-method.md has the formulas.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from causalexempt.contrasts.balancing.comparisons import Comparisons, GroupComparison, TwoGroups
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge, dense, indicators
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING, LinearEstimate, Sample
from causalexempt.estimates.gaps import OVERLAP

#: The people of each side that the odds are fitted to. This only limits work.
_MOST_FITTED = 16_384
#: scikit-learn's C. The odds are only a start for the balancing, so its exact value matters little.
_ODDS_PENALTY = 0.3
#: Someone alone in a level has a leverage of 1 and no residual, which HC2 would divide by 0.
_MOST_LEVERAGE = 0.9
# Limits on work: about how many rivals a person is paired with, and the steps of Newton's method.
_MOST_RIVALS = 16
_MOST_STEPS = 50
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
        pair = TwoGroups(self._sample, member, values[self._rows].astype(float))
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
        count = len(self._rows)
        mass = self._sample.mass
        self._members, rivals = _rivals(grouped, self._rows, len(reference.rows))
        members = self._members
        self.identified = bool(len(members))
        if not self.identified:
            return
        # By pair, it takes the rival's value from the member's.
        self._apart = apart = indicators(members, count) - indicators(rivals, count)
        self._terms = terms = sieve.terms(np.append(reference.places, group.places))
        shares = mass[rivals] / np.bincount(members, mass[rivals])[members]
        penalties = np.maximum(sieve.penalties, ROUNDING)
        slopes = np.zeros(len(penalties))
        for _ in range(_MOST_STEPS):
            swapped = special.expit(-(apart @ (terms @ slopes)))
            weights = mass[members] * shares * swapped
            self._curvature = weights * (1 - swapped)
            gram = dense(terms.T @ (apart.T @ (apart * self._curvature[:, None]) @ terms))
            self._inverse = np.linalg.inv(gram + np.diag(penalties))
            imbalance = weights @ apart @ terms - penalties * slopes
            slopes += self._inverse @ imbalance
            if imbalance @ self._inverse @ imbalance < ROUNDING:
                break
        self._weights = weights / weights.sum()
        self._loading = self._weights @ apart / mass
        overlap = np.bincount(members, shares * swapped, count)
        self._unmatched = (overlap > 0) & (overlap < 1 - OVERLAP)
        # Each pair of people tells one difference, and the fit takes up some of those.
        told = np.count_nonzero(self._loading) / 2
        left = told - np.vdot(self._inverse, gram)
        self.identified = left > 0 and not self._unmatched[members].all()
        self._inflation = np.sqrt(told / max(left, ROUNDING))

    def gap(self, scores: np.ndarray) -> tuple[LinearEstimate, np.ndarray]:
        """With the size of a person's residual. The fit takes out any imbalance that is left."""
        sample = self._sample
        weights = self._weights
        differences = self._apart @ scores[self._rows].astype(float)
        centred = self._curvature * (differences - weights @ differences)
        fit = self._inverse @ (centred @ self._apart @ self._terms)
        differences -= self._apart @ (self._terms @ fit)
        value = float(weights @ differences)
        residual = (differences - value) * self._inflation
        terms = np.bincount(self._members, weights * residual, len(self._rows)) / sample.mass
        spread = weights @ residual**2 / 2
        gap = LinearEstimate(sample, value, terms, self._loading, spread=spread)
        return gap, np.full(len(terms), spread**0.5)


def _rivals(grouped: GroupedTable, rows: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that share a slate, by their places in ``rows``: one from ``start`` on, and not.

    A slate with many of both is dealt at random into parts, since pairs grow as its square.
    """
    assert grouped.slates
    people = pd.DataFrame({"slate": grouped.slates.of_people(grouped.cells)[rows]}).reset_index()
    people = people.sample(frac=1, random_state=grouped.rng("rivals"))
    member = people.index >= start
    sides = people.groupby(["slate", member])
    smaller = sides["slate"].transform("size").groupby(people["slate"]).transform("min")
    people["part"] = sides.cumcount() % np.ceil(smaller / _MOST_RIVALS)
    pairs = people[member].merge(people[~member], on=["slate", "part"])
    return pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy()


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
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    rng = grouped.rng("odds")
    blocks = []
    masses = []
    intercept = 0.0
    for sign, side in ((-1, reference), (1, group)):
        fitted = np.sort(rng.permutation(len(side.rows))[:_MOST_FITTED])
        blocks.append(side.terms[fitted])
        masses.append(side.sample.mass[fitted])
        intercept += sign * np.log(len(side.rows) / len(fitted))
    if sparse.issparse(group.terms):
        terms = sparse.vstack(blocks, format="csr")
        solver = "lbfgs"
    else:
        terms = np.vstack(blocks)
        solver = "newton-cholesky"
    member = np.arange(terms.shape[0]) >= len(masses[0])
    logit = LogisticRegression(C=_ODDS_PENALTY, solver=solver)
    with warnings.catch_warnings():
        # Odds that are only near are enough, as the balancing follows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", linalg.LinAlgWarning)
        logit.fit(terms, member, np.concatenate(masses))
    coefficients = logit.coef_[0]
    coefficients[0] += logit.intercept_[0] + intercept
    return coefficients
