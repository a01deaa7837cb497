"""The terms that are balanced between a group and the reference: levels, splines and products."""

from collections.abc import Sequence
from itertools import combinations, islice
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from causalexempt.contrasts.features import Feature

#: The levels that get a term. Solving for the weights takes the cube of the number of terms.
MOST_LEVELS = 2**11
_MOST_KNOTS = 2**8
_MOST_CELLS = 2**6
#: A value that this share of the people have is a spike, and gets a term of its own.
_SPIKE = 0.1
#: Levels are balanced all but exactly, since people who share one share any error about it.
_LEVEL_PENALTY = 0.01
#: Products are of second order, so they are shrunk more than lines are.
_PRODUCT_SCALE = 0.3


class Sieve:
    """Terms that grow in number with ``size``, the people on the smaller side of a comparison.

    Attributes
    ----------
    penalties
        The ridge on each term. The first term is a constant, and has none.
    """

    def __init__(self, features: Sequence[Feature], size: float) -> None:
        self.features = features
        self._numbers = [at for at, feature in enumerate(features) if feature.line is not None]
        self._levelled = [at for at, feature in enumerate(features) if feature.fixed_effects]
        self._ranks = {at: _rank_of_level(features[at].codes) for at in self._numbers}
        # The number of knots that balances the bias of a linear spline against its variance.
        knots = min(round(size ** (1 / 5)), _MOST_KNOTS // max(len(self._numbers), 1))
        curved = [at for at in self._numbers if at not in self._levelled]
        self._knots = {at: self._knots_of(at, knots) for at in curved}
        self._spikes = {at: _spikes_of(features[at]) for at in curved}
        # No more products than the root of the number of people can estimate well.
        products = min(round(size**0.5), _MOST_CELLS)
        self._pairs = list(islice(combinations(self._numbers, 2), products))
        self._places = {at: _place_of_level(features[at].codes) for at in self._levelled}
        self._shape = [features[at].levels for at in self._levelled]
        anyone = np.zeros(1, np.intp)
        smooth = len(self._smooth_terms(self._each(anyone)))
        self.penalties = np.full(self.terms(anyone).shape[1], _LEVEL_PENALTY)
        self.penalties[:smooth] = 1.0
        self.penalties[0] = 0.0

    def terms(self, rows: np.ndarray | Sequence[np.ndarray]) -> Any:
        """A matrix, sparse if there are many levels. ``rows`` may differ by feature."""
        sources = self._each(rows)
        smooth = np.column_stack(self._smooth_terms(sources))
        return beside(smooth, *self._level_terms(sources))

    def ranks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Those of each feature that is a number, with a variance of about 1."""
        return [self._rank(at, rows) for at in self._numbers]

    def shares_levels(self, rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Whether each label of these rows is one that someone of the reference has."""
        shared = np.ones(len(rows), bool)
        for at in self._levelled:
            feature = self.features[at]
            if feature.line is None or feature.lacks_fit:
                present = np.bincount(feature.codes[reference], minlength=feature.levels) > 0
                present &= self._places[at] < MOST_LEVELS
                shared &= present[feature.codes[rows]]
        return shared

    def _each(self, rows: np.ndarray | Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if isinstance(rows, np.ndarray):
            return [rows] * max(len(self.features), 1)
        return rows

    def _rank(self, at: int, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._ranks[at][self.features[at].codes[rows]])

    def _knots_of(self, at: int, count: int) -> np.ndarray:
        ranks = self._ranks[at][self.features[at].codes]
        shares = np.linspace(0, 1, count + 2)[1:-1]
        return np.unique(np.quantile(ranks, shares, method="lower"))

    def _smooth_terms(self, sources: Sequence[np.ndarray]) -> list[np.ndarray]:
        terms = [np.ones(len(sources[0]))]
        ranks = {at: self._rank(at, sources[at]) for at in self._numbers}
        for at in self._numbers:
            terms += self.features[at].lines(sources[at])
        for at, knots in self._knots.items():
            codes = self.features[at].codes[sources[at]]
            terms.append(ranks[at])
            terms += [np.maximum(ranks[at] - knot, 0) for knot in knots]
            terms += [codes == level for level in self._spikes[at]]
        terms += [_PRODUCT_SCALE * ranks[first] * ranks[second] for first, second in self._pairs]
        return terms

    def _level_terms(self, sources: Sequence[np.ndarray]) -> list[sparse.csr_array]:
        codes = [self.features[at].codes[sources[at]] for at in self._levelled]
        blocks = []
        for at, levels in zip(self._levelled, codes, strict=True):
            places = np.minimum(self._places[at][levels], MOST_LEVELS)
            blocks.append(indicators(places, min(len(self._places[at]), MOST_LEVELS + 1)))
        if len(codes) > 1 and prod(self._shape) <= _MOST_CELLS:
            cells = np.ravel_multi_index(codes, self._shape)
            blocks.append(indicators(np.asarray(cells), prod(self._shape)))
        return blocks


class WeightedRidge:
    """Least squares on fixed terms and weights, for any number of targets."""

    def __init__(self, terms: Any, weights: np.ndarray, penalties: np.ndarray) -> None:
        self.terms = terms
        self.weights = weights
        gram = terms.T @ (terms * weights[:, None])
        if sparse.issparse(gram):
            gram = gram.toarray()
        self.inverse = np.linalg.inv(gram + np.diag(penalties))
        #: The effective number of parameters.
        self.rank = float(np.sum(self.inverse * gram))

    def coefficients(self, targets: np.ndarray) -> np.ndarray:
        """``targets`` is a column, or several side by side."""
        return np.asarray(self.inverse @ (self.terms.T @ (targets.T * self.weights).T))

    def leverage(self) -> np.ndarray:
        """That of a unit of weight in each row."""
        step = 2**24 // len(self.inverse)
        blocks = (self.terms[start : start + step] for start in range(0, len(self.weights), step))
        return np.concatenate([(block * (block @ self.inverse)).sum(axis=1) for block in blocks])


def indicators(codes: np.ndarray, levels: int) -> sparse.csr_array:
    places = np.arange(len(codes) + 1, dtype=np.int32)
    return sparse.csr_array(
        (np.ones(len(codes)), codes.astype(np.int32), places), (len(codes), levels)
    )


def beside(first: Any, *others: Any) -> Any:
    """Blocks of columns as one matrix, which is sparse if under an eighth of it is filled."""
    blocks = [first, *others]
    cells = first.shape[0] * sum(block.shape[1] for block in blocks)
    if sparse.issparse(first) or 8 * sum(block.size for block in blocks) < cells:
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])


def _rank_of_level(codes: np.ndarray) -> np.ndarray:
    """The middle of each level's share, scaled as a uniform variable with a variance of 1."""
    shares = np.bincount(codes) / len(codes)
    return np.asarray((shares.cumsum() - shares / 2 - 0.5) * 12**0.5)


def _spikes_of(feature: Feature) -> np.ndarray:
    return np.flatnonzero(np.bincount(feature.codes) > _SPIKE * len(feature.codes))


def _place_of_level(codes: np.ndarray) -> np.ndarray:
    """From 0 for the commonest."""
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
