"""The terms that are balanced between a group and the reference: levels, splines and products."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import chain, combinations, islice
from math import prod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.grouped import GroupedTable

#: The levels that get a term. Solving for the weights takes the cube of the number of terms.
MOST_LEVELS = 2**11
_MOST_KNOTS = 2**8
#: At most so many products, leaves, and cells of the features' levels together.
_MOST_CELLS = 2**6
_MOST_GROWN = 2**15
_ROWS_AT_ONCE = 2**14
#: A value that this share of the people have is a spike, and gets a term of its own.
_SPIKE = 0.1
#: Levels are balanced all but exactly, since people who share one share any error about it.
_LEVEL_PENALTY = 0.01
#: Products are of second order, so they are shrunk more than lines are.
_PRODUCT_SCALE = 0.3
_PENALTY_FACTORS = 4.0 ** np.arange(10)


class Sieve:
    """Terms that grow in number with the people on the smaller side of a study's comparisons.

    They are each feature's levels or spline, products of ranks, Gaussian bumps around some people,
    and the leaves of a tree of the groups, for a mix that jumps at an edge. None sees an outcome.

    Attributes
    ----------
    penalties
        The ridge on each term. The first term is a constant, and has none.
    """

    def __init__(self, features: Sequence[Feature], grouped: GroupedTable) -> None:
        self.features = features
        reference = grouped.sample.people @ grouped.membership(grouped.reference)
        size = max(min(reference, grouped.sample.people.sum() - reference), 1)
        self._numbers = [at for at, feature in enumerate(features) if feature.line is not None]
        self._levelled = [at for at, feature in enumerate(features) if feature.fixed_effects]
        curved = [at for at in self._numbers if at not in self._levelled]
        self._ranks = {at: _rank_of_level(features[at].codes) for at in self._numbers}
        self._places = {at: _place_of_level(features[at].codes) for at in self._levelled}
        # The number of knots that balances the bias of a linear spline against its variance.
        knots = min(round(size ** (1 / 5)), _MOST_KNOTS // max(len(curved), 1))
        self._knots = {at: self._knots_of(at, knots) for at in curved}
        self._spikes = {at: _spikes_of(features[at]) for at in curved}
        # No more joint terms of a kind than the root of the number of people can estimate well.
        joint = min(round(size**0.5), _MOST_CELLS)
        self._pairs = list(islice(combinations(self._numbers, 2), joint))
        self._bumps = None
        if curved and self._pairs:
            centres = grouped.rng("centres").permutation(len(grouped.z))[: 2 * joint]
            self._bumps = _Bumps(np.column_stack(self.ranks(centres)))
        self._tree = _tree_of_groups(features, grouped) if curved else None

        anyone = np.zeros(1, np.intp)
        self.penalties = np.full(self.terms(anyone).shape[1], _LEVEL_PENALTY)
        self.penalties[: len(self._smooth_terms(self._each(anyone)))] = 1.0
        self.penalties[0] = 0.0

    def terms(self, rows: np.ndarray | Sequence[np.ndarray]) -> Any:
        """A matrix, sparse if there are many levels. ``rows`` may differ by feature."""
        sources = self._each(rows)
        blocks = self._blocks(sources)
        first = next(blocks)
        if sparse.issparse(first):
            return sparse.vstack([first, *blocks], format="csr")
        terms = np.empty((len(sources[0]), first.shape[1]))
        for some, block in zip(_parts(len(terms)), chain([first], blocks), strict=True):
            terms[some] = block
        return terms

    def totals(self, rows: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """``mass @ terms(rows)``, without holding that matrix."""
        blocks = zip(_parts(len(rows)), self._blocks(self._each(rows)), strict=True)
        return np.sum([mass[some] @ block for some, block in blocks], axis=0)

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

    def _blocks(self, sources: Sequence[np.ndarray]) -> Iterator[Any]:
        for some in _parts(len(sources[0])):
            part = [rows[some] for rows in sources]
            yield beside(np.array(self._smooth_terms(part)).T, *self._level_terms(part))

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
        if self._bumps is not None:
            terms += [*self._bumps(np.column_stack([*ranks.values()]))]
        if self._tree is not None:
            leaves = self._tree.apply(_codes(self.features, sources))
            terms += [leaves == leaf for leaf in np.flatnonzero(self._tree.tree_.feature < 0)]
        terms += [_PRODUCT_SCALE * ranks[first] * ranks[second] for first, second in self._pairs]
        return terms

    def _level_terms(self, sources: Sequence[np.ndarray]) -> list[sparse.csr_array]:
        codes = [self.features[at].codes[sources[at]] for at in self._levelled]
        blocks = []
        for at, levels in zip(self._levelled, codes, strict=True):
            places = np.minimum(self._places[at][levels], MOST_LEVELS)
            blocks.append(indicators(places, min(len(self._places[at]), MOST_LEVELS + 1)))
        shape = [self.features[at].levels for at in self._levelled]
        if len(shape) > 1 and prod(shape) <= _MOST_CELLS:
            blocks.append(indicators(np.asarray(np.ravel_multi_index(codes, shape)), prod(shape)))
        return blocks


class _Bumps:
    """A Gaussian bump at each centre, as wide as it usually is to the nearest other."""

    def __init__(self, centres: np.ndarray) -> None:
        self._centres = np.unique(centres, axis=0)
        apart = cdist(self._centres, self._centres, "sqeuclidean")
        np.fill_diagonal(apart, np.inf)
        self._reach = 2 * apart.min(axis=1).mean()

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-cdist(self._centres, points, "sqeuclidean") / self._reach))


class WeightedRidge:
    """Least squares on fixed terms and weights, for any number of targets."""

    def __init__(self, terms: Any, weights: np.ndarray, penalties: np.ndarray) -> None:
        self.terms = terms
        self.weights = weights
        gram: Any = 0
        for some in _parts(len(weights)):
            gram = gram + terms[some].T @ (terms[some] * weights[some, None])
        if sparse.issparse(gram):
            gram = gram.toarray()
        self._gram = gram
        self.penalties = penalties

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self._gram + np.diag(self.penalties))

    @property
    def rank(self) -> float:
        """The effective number of parameters."""
        return float(np.sum(self.inverse * self._gram))

    def likeliest(self, target: np.ndarray, people: float) -> "WeightedRidge":
        """With the penalties raised as far as the marginal likelihood asks (MacKay, 1992).

        The weights are as precise as so many ``people`` of equal weight.
        """
        moments = self.terms.T @ (self.weights * target)
        total = self.weights @ target**2

        def deviance(factor: float) -> float:
            system = self._gram + np.diag(factor * self.penalties)
            left = total - moments @ np.linalg.solve(system, moments)
            volume = np.linalg.slogdet(system)[1] - (len(system) - 1) * np.log(factor)
            return float(people * np.log(max(left, np.finfo(float).tiny)) + volume)

        ridge = copy(self)
        ridge.penalties = min(_PENALTY_FACTORS, key=deviance) * self.penalties
        return ridge

    def coefficients(self, targets: np.ndarray) -> np.ndarray:
        """``targets`` is a column, or several side by side."""
        return np.asarray(self.inverse @ (self.terms.T @ (targets.T * self.weights).T))

    def leverage(self) -> np.ndarray:
        """That of a unit of weight in each row."""
        blocks = (self.terms[some] for some in _parts(len(self.weights)))
        return np.concatenate([(block * (block @ self.inverse)).sum(axis=1) for block in blocks])


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count or 1, _ROWS_AT_ONCE)]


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


def _tree_of_groups(features: Sequence[Feature], grouped: GroupedTable) -> Any:
    """Pruned until each split gains more than the best of pure noise would. None if none does."""
    from sklearn.tree import DecisionTreeRegressor

    rows = grouped.rng("tree").permutation(len(grouped.z))[:_MOST_GROWN]
    others = (group for group in range(len(grouped.groups)) if group != grouped.reference)
    members = np.column_stack([grouped.membership(group)[rows] for group in others])
    people = grouped.sample.people[rows]
    centred = members - np.average(members, axis=0, weights=people)
    spreads = np.sqrt(np.average(centred**2, axis=0, weights=people))
    if not spreads.any():
        return None
    members = members[:, spreads > 0] / spreads[spreads > 0]
    # The largest of n squared normals is about 2 log n (Donoho and Johnstone, 1994).
    noise = 1 + 2 * np.log(people.sum()) / members.shape[1]
    tree = DecisionTreeRegressor(
        # A small leaf may be picked for having hardly any of the reference, who then weigh much.
        min_samples_leaf=round(2 * len(rows) ** 0.5),
        max_leaf_nodes=_MOST_CELLS,
        ccp_alpha=noise / people.sum(),
        random_state=0,
    )
    tree.fit(_codes(features, [rows] * len(features)), members, people)
    return tree if tree.get_n_leaves() > 1 else None


def _codes(features: Sequence[Feature], sources: Sequence[np.ndarray]) -> np.ndarray:
    pairs = zip(features, sources, strict=True)
    return np.column_stack([feature.codes[rows] for feature, rows in pairs]).astype(np.float32)


def _rank_of_level(codes: np.ndarray) -> np.ndarray:
    """The middle of each level's share, scaled as a uniform variable with a variance of 1."""
    shares = np.bincount(codes) / len(codes)
    return np.asarray((shares.cumsum() - shares / 2 - 0.5) * 12**0.5)


def _spikes_of(feature: Feature) -> np.ndarray:
    return np.flatnonzero(np.bincount(feature.codes) > _SPIKE * len(feature.codes))


def _place_of_level(codes: np.ndarray) -> np.ndarray:
    """From 0 for the commonest."""
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
