"""The terms that are balanced between a group and the reference, and least squares on them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, cycle, islice
from math import prod
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import aslinearoperator, cg, lsmr, norm
from scipy.spatial.distance import cdist

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import ROUNDING, Sample, recoded

# These five are only limits on work, which grows as the cube of the number of terms.
#: The levels of one feature that get a term.
MOST_LEVELS = 2048
_MOST_KNOTS = 256
#: Products, leaves, and cells of the features' levels together.
_MOST_CELLS = 64
#: The rows that the tree of the groups is grown on.
_MOST_GROWN = 32_768
_ROWS_AT_ONCE = 16_384
# These three are choices and have no derivation. They trade a little bias against variance.
#: A value that this share of the people have is a spike, and gets a term of its own.
_SPIKE = 0.1
#: Levels are balanced all but exactly, since people who share one share any error about it.
_LEVEL_PENALTY = 0.01
#: Products are of second order, so they are shrunk more than lines are.
_PRODUCT_SCALE = 0.3
#: Newton's method for a logit takes about 6 steps, and up to 20 if the classes are separable.
_NEWTON_STEPS = 30
#: The share of the gradient that an inexact step may leave. Any share under 1 converges.
_FORCING = 0.1


class Sieve:
    """Terms that grow in number with the people on the smaller side of a table's comparisons.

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
        self._numbers = [feature for feature in features if feature.line is not None]
        self._levelled = [feature for feature in features if feature.fixed_effects]
        curved = [feature for feature in self._numbers if not feature.fixed_effects]
        self._splines = []
        for feature in curved:
            # The number of knots that balances the bias of a linear spline against its variance.
            count = min(round(size**0.2), _MOST_KNOTS // len(curved))
            spikes = np.flatnonzero(np.bincount(feature.codes) > _SPIKE * len(feature.codes))
            self._splines.append((feature, knots_of(feature.ranks, count), spikes))
        # No more joint terms of a kind than the root of the number of people can estimate well.
        joint = min(round(size**0.5), _MOST_CELLS)
        self._pairs = list(islice(combinations(self._numbers, 2), joint))
        self._centres = None
        if curved and self._pairs:
            people = grouped.rng("centres").permutation(len(grouped.z))[: 2 * joint]
            ranks = [feature.ranks[people] for feature in self._numbers]
            self._centres = np.unique(np.column_stack(ranks), axis=0)
            # A bump is as wide as it usually is to the nearest other.
            apart = cdist(self._centres, self._centres, "sqeuclidean")
            np.fill_diagonal(apart, np.inf)
            self._reach = 2 * apart.min(axis=1).mean()
        self._tree = None
        if curved:
            self._tree = _tree_of_groups(features, grouped)

        smooth, *levels = self._columns(np.zeros((1, 1), int))
        self.penalties = np.full(beside(smooth, *levels).shape[1], _LEVEL_PENALTY)
        self.penalties[: smooth.size] = 1.0
        self.penalties[0] = 0.0

    def terms(self, rows: np.ndarray | Sequence[np.ndarray]) -> Any:
        """A matrix, sparse if there are many levels. ``rows`` may differ by feature."""
        sources = np.atleast_2d(rows)
        parts = _parts(sources.shape[1])
        blocks = (beside(*self._columns(sources[:, part])) for part in parts)
        first = next(blocks)
        if sparse.issparse(first):
            return sparse.vstack([first, *blocks], format="csr")
        # Filled in place, since stacking would hold the matrix twice.
        terms = np.empty((sources.shape[1], first.shape[1]))
        for part, block in zip(parts, chain([first], blocks), strict=True):
            terms[part] = block
        return terms

    def totals(self, rows: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """``mass @ terms(rows)``, without holding that matrix."""
        return np.sum([mass[part] @ self.terms(rows[part]) for part in _parts(len(rows))], axis=0)

    def shares_levels(self, rows: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Whether each label of these rows is one that someone of the reference has."""
        shared = np.ones(len(rows), bool)
        for feature in self._levelled:
            if feature.is_nominal:
                places = feature.places[rows]
                shared &= np.isin(places, feature.places[reference]) & (places < MOST_LEVELS)
        return shared

    def _columns(self, sources: np.ndarray) -> Iterator[Any]:
        """The smooth terms, and then blocks of levels.

        ``sources`` has the rows that each feature is read from, or one line that serves them all.
        """
        rows = dict(zip(self.features, cycle(sources)))
        codes = {feature: feature.codes[rows[feature]] for feature in rows}
        ranks = {feature: feature.ranks[rows[feature]] for feature in self._numbers}
        terms = [np.ones(sources.shape[1])]
        for feature in self._numbers:
            terms += feature.lines(rows[feature])
        for feature, knots, spikes in self._splines:
            terms.append(ranks[feature])
            terms += [np.maximum(ranks[feature] - knot, 0) for knot in knots]
            terms += [codes[feature] == level for level in spikes]
        if self._centres is not None:
            apart = cdist(self._centres, np.column_stack([*ranks.values()]), "sqeuclidean")
            terms.extend(np.exp(-apart / self._reach))
        if self._tree is not None:
            leaves = self._tree.apply(np.column_stack([*codes.values()]))
            terms += [leaves == leaf for leaf in np.flatnonzero(self._tree.tree_.feature < 0)]
        terms += [_PRODUCT_SCALE * ranks[first] * ranks[second] for first, second in self._pairs]
        yield np.array(terms).T

        for feature in self._levelled:
            places = np.minimum(feature.places[rows[feature]], MOST_LEVELS)
            yield indicators(places, min(feature.levels, MOST_LEVELS + 1))
        shape = [feature.levels for feature in self._levelled]
        if len(shape) > 1 and prod(shape) <= _MOST_CELLS:
            cells = np.ravel_multi_index([codes[feature] for feature in self._levelled], shape)
            yield indicators(cells, prod(shape))


class WeightedRidge:
    """Least squares on fixed terms and weights, for any number of targets."""

    def __init__(self, terms: Any, weights: np.ndarray, penalties: np.ndarray) -> None:
        self.terms = terms
        self.weights = weights
        self.penalties = penalties
        parts = _parts(len(weights))
        grams = (terms[part].T @ (terms[part] * weights[part, None]) for part in parts)
        self._gram = dense(sum(grams))

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self._gram + np.diag(self.penalties))

    @property
    def rank(self) -> float:
        """The effective number of parameters."""
        return np.vdot(self.inverse, self._gram)

    def coefficients(self, targets: np.ndarray) -> np.ndarray:
        """``targets`` is a column, or several side by side."""
        return self.inverse @ (self.terms.T @ (targets.T * self.weights).T)

    def balanced(self, totals: np.ndarray) -> np.ndarray:
        """The weights near these under which the terms have a group's ``totals``."""
        shortfall = totals - self.terms.T @ self.weights
        return self.weights * (1 + self.terms @ (self.inverse @ shortfall))

    def leverage(self) -> np.ndarray:
        """That of a unit of weight in each row."""
        blocks = (self.terms[part] for part in _parts(len(self.weights)))
        return np.concatenate([(block * (block @ self.inverse)).sum(axis=1) for block in blocks])


def logit_slopes(terms: Any, target: Any, weights: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Those of a weighted logistic regression with a ridge, by Newton's method."""
    slopes = np.zeros(len(penalties))
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(terms @ slopes)
        gradient = terms.T @ (weights * (target - chances)) - penalties * slopes
        curvature = weights * (chances * (1 - chances) + ROUNDING)
        if sparse.issparse(terms):
            # Thousands of levels make the Hessian too large to invert at every step.
            hessian = aslinearoperator(terms.T) @ aslinearoperator(terms * curvature[:, None])
            hessian += aslinearoperator(sparse.diags_array(penalties))
            step = cg(hessian, gradient, rtol=_FORCING)[0]
        else:
            step = WeightedRidge(terms, curvature, penalties).inverse @ gradient
        slopes += step
        if step @ gradient < ROUNDING * weights.sum():
            break
    return slopes


class LinearProjection:
    """Least squares on the features' lines and fixed effects, among some ``rows`` of a sample.

    Any ``further`` blocks of columns, with a row for everyone, are terms too. Each of the rows has
    its terms divided by its ``divisor``.

    Learners shrink, most of all the effects of rare levels. People who share a level then share an
    error, in the group and in the outcome, and that looks like a gap. Weights that balance those
    terms exactly remove it (Athey, Imbens and Wager, 2018).

    Attributes
    ----------
    degrees_of_freedom
        Those that are left.
    inflation
        What undoes the shrinking of a sum of squared residuals.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        rows: np.ndarray,
        everyone: Sample,
        further: Sequence[Any] = (),
        divisor: np.ndarray | float = 1.0,
    ) -> None:
        sample = everyone.rows(rows)
        lines = [np.ones(len(rows))]
        effects = []
        for feature in features:
            if feature.fixed_effects:
                codes = recoded(feature.codes[rows])
                effects.append(indicators(codes, codes.max() + 1))
            else:
                lines += feature.lines(rows)
        self._root = np.sqrt(sample.mass)
        # By columns, and scaled in place, since each copy of a large table's terms is costly.
        blocks = [*(line[:, None] for line in lines), *(block[rows] for block in further), *effects]
        design = sparse.hstack([sparse.csc_array(block) for block in blocks], format="csc")
        design.eliminate_zeros()
        design.data *= (self._root / divisor)[design.indices]
        lengths = norm(design, axis=0)
        design.data /= lengths.repeat(np.diff(design.indptr))
        self._design = design
        people = sample.people.sum()
        self.degrees_of_freedom = people - np.count_nonzero(lengths) + len(effects)
        self.inflation = people / max(self.degrees_of_freedom, 1)

    def residual(self, values: np.ndarray) -> np.ndarray:
        scaled = self._root * values
        tolerance = ROUNDING**1.5
        most = 10 * self._design.shape[1]
        fit = lsmr(self._design, scaled, atol=tolerance, btol=tolerance, conlim=0, maxiter=most)[0]
        left = scaled - self._design @ fit
        if np.linalg.norm(left) <= ROUNDING * np.linalg.norm(scaled):
            return np.zeros(len(values))
        return left / self._root


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count or 1, _ROWS_AT_ONCE)]


def knots_of(values: np.ndarray, count: int) -> np.ndarray:
    """At most so many, with equal shares of the values between them."""
    return np.unique(np.quantile(values, np.linspace(0, 1, count + 2)[1:-1], method="lower"))


def indicators(codes: Any, levels: int) -> sparse.csr_array:
    count = len(codes)
    starts = np.arange(count + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(count), np.int32(codes), starts), (count, levels))


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def beside(*blocks: Any) -> Any:
    """Blocks of columns as one matrix, which is sparse if under an eighth of it is filled."""
    cells = sum(prod(block.shape) for block in blocks)
    if sparse.issparse(blocks[0]) or 8 * sum(block.size for block in blocks) < cells:
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    return np.hstack(list(map(dense, blocks)))


def _tree_of_groups(features: Sequence[Feature], grouped: GroupedTable) -> Any:
    """Pruned until each split gains more than the best of pure noise would. None if none does."""
    from sklearn.tree import DecisionTreeRegressor

    rows = grouped.rng("tree").permutation(len(grouped.z))[:_MOST_GROWN]
    members = np.column_stack([grouped.membership(group)[rows] for group in grouped.others])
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
    tree.fit(np.column_stack([feature.codes[rows] for feature in features]), members, people)
    return tree if tree.get_n_leaves() > 1 else None
