"""The same person in another group: numbers keep their rank, and labels change as little as can be.

docs/model-method.md has the method. Each draw refits the groups' part of it to a Bayesian
bootstrap of the people.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from causalexempt.contrasts.balancing.sieve import WeightedRidge, beside, indicators
from causalexempt.trained.cohort import Cohort, draw_within
from causalexempt.trained.features.columns import ColumnBlock
from causalexempt.trained.scoring import Sources
from causalexempt.work import check_time

#: The normal scores at which each group's quantiles are taken, in steps of an eighth.
_GRID = np.linspace(-8, 8, 129)
#: The groups add up to the constant term. This is just enough to make the fit unique.
_GROUP_PENALTY = 1e-6
#: A class keeps this part of its usual chance where a line would give it none, so that it can
#: still be entered and left.
_LEAST_CHANCE = 1e-3
#: A limit on work, for iterative proportional fitting.
_SCALING_ROUNDS = 10
_TINY = 1e-12


class _Move(NamedTuple):
    """Some ``rows`` whose cells in one block are to be those of the groups ``target``.

    Attributes
    ----------
    old_law, new_law
        For each row, the group whose law the block is taken to have before, and after.
    terms, later_terms
        Those of what the people are given, and of what their twins are if that differs.
    strength
        The factor on the groups' difference.
    """

    rows: np.ndarray
    target: np.ndarray
    old_law: np.ndarray
    new_law: np.ndarray
    terms: Any
    later_terms: Any
    draws: np.ndarray | int
    strength: float
    rng: np.random.Generator


class Couplings:
    """How some ``blocks`` follow the group and what a cohort is given.

    ``donors`` has, for any row, people of the reference who are like that row. ``z`` stands in for
    the people's groups in a placebo.
    """

    def __init__(
        self,
        cohort: Cohort,
        blocks: Sequence[ColumnBlock],
        donors: np.ndarray | None = None,
        z: np.ndarray | None = None,
    ) -> None:
        self.cohort = cohort
        self.blocks = blocks
        self.donors = donors
        self._group_of_row = cohort.z if z is None else z
        # These describe the fitted people.
        self.rows = cohort.fitted_rows
        self.z = self._group_of_row[self.rows]
        self.mass = cohort.fitted.sample.mass
        self.terms = cohort.fitted_terms
        design = beside(self.terms, indicators(self.z, cohort.groups))
        penalties = np.append(cohort.sieve.penalties, np.full(cohort.groups, _GROUP_PENALTY))
        self.ridge = WeightedRidge(design, self.mass, penalties)
        self._fitted: dict[int, list[_ClassCoupling | RankCoupling]] = {}

    def moved(
        self,
        differs: np.ndarray,
        rows: np.ndarray,
        target: np.ndarray,
        given: Mapping[str, np.ndarray],
        draws: np.ndarray | int,
        rng: np.random.Generator,
        strength: float | np.ndarray = 1.0,
    ) -> Sources:
        """The rows from which twins in the groups ``target`` take each block.

        ``differs[block, group]`` says where the group's law is not the reference's. ``given`` has
        the twins' source of each given column, if that is not their own row.
        """
        cohort = self.cohort
        terms = cohort.terms(rows)
        later_terms = None
        lenders = [given.get(feature.name, rows) for feature in cohort.features]
        if any((lender != rows).any() for lender in lenders):
            later_terms = cohort.terms(lenders)
        laws = np.where(differs, np.arange(cohort.groups), cohort.reference)
        strengths = np.broadcast_to(strength, len(laws))
        seed = int(rng.integers(2**63))
        sources = {}
        for place, block in enumerate(self.blocks):
            check_time()
            sources[block.columns] = rows
            if differs[place].any() or later_terms is not None:
                move = _Move(
                    rows,
                    target,
                    laws[place, self._group_of_row[rows]],
                    laws[place, target],
                    terms,
                    later_terms,
                    draws,
                    strengths[place],
                    # A stream for each block, so that one's change leaves the others' luck alone.
                    np.random.default_rng([seed, place]),
                )
                for coupling in self._couplings_of(place):
                    sources[block.columns] = coupling.moved(move, sources[block.columns])
        return sources

    def _couplings_of(self, place: int) -> "list[_ClassCoupling | RankCoupling]":
        """A block's class moves first, and then its rank. Each is fitted when first needed."""
        if place not in self._fitted:
            block = self.blocks[place]
            self._fitted[place] = []
            if block.class_count > 1:
                self._fitted[place].append(_ClassCoupling(block, self))
            if block.edges is not None and not block.classes[self.rows].all():
                self._fitted[place].append(RankCoupling(block, self))
        return self._fitted[place]


class _Trend:
    """A fit of some ``targets`` on the sieve's terms, for people of the average group.

    Only the fitted people who are ``among`` count.
    """

    def __init__(self, fits: Couplings, targets: np.ndarray, among: np.ndarray) -> None:
        groups = fits.cohort.groups
        ridge = fits.ridge
        if not among.all():
            ridge = WeightedRidge(ridge.terms, fits.mass * among, ridge.penalties)
        mass = ridge.weights
        coefficients = ridge.coefficients(targets)
        left = mass @ (targets - ridge.terms @ coefficients) ** 2
        self.coefficients, of_groups = np.split(coefficients, [-groups])
        self.coefficients[0] += np.bincount(fits.z, mass, groups) @ of_groups / mass.sum()
        fitted = fits.terms @ self.coefficients
        explained = mass @ (fitted - mass @ fitted / mass.sum()) ** 2
        noise = left / max(among.sum() - ridge.rank, 1) * max(ridge.rank - groups, 0)
        # The share of its variation that is not noise, as James and Stein estimate it.
        self._signal = (1 - noise / (explained + _TINY)).clip(0)

    def along(self, move: _Move) -> tuple[np.ndarray, np.ndarray]:
        """Its values for the people, and for their twins."""
        before = move.terms @ self.coefficients
        if move.later_terms is None:
            return before, before
        return before, before + self._signal * (move.later_terms @ self.coefficients - before)


class _ClassCoupling:
    """The maximal coupling of a block's classes: one is left only as far as its chance falls."""

    def __init__(self, block: ColumnBlock, fits: Couplings) -> None:
        self._block = block
        self._fits = fits
        groups = fits.cohort.groups
        self._classes = block.classes[fits.rows].astype(np.intp)
        self._cells = self._classes * groups + fits.z
        totals = np.bincount(self._classes, fits.mass, block.class_count)
        self._shares = totals / totals.sum()
        targets = np.eye(len(totals))[self._classes]
        self._trend = _Trend(fits, targets, np.ones(len(targets), bool))

        # Each group's factor on each class's chance, by iterative proportional fitting.
        observed, *redrawn = (
            np.bincount(self._cells, mass, len(totals) * groups).reshape(-1, groups).T + _TINY
            for mass in (fits.mass, *fits.cohort.bootstraps)
        )
        base = self._chances(fits.terms @ self._trend.coefficients)
        by_group = indicators(fits.z, groups).T * fits.mass
        tilt = np.ones(observed.shape)
        for _ in range(_SCALING_ROUNDS):
            tilt *= observed / (by_group @ _normalised(base * tilt[fits.z]) + _TINY)
        #: ``[draw, group, class]``.
        self._tilts = tilt * (redrawn / observed)

    def moved(self, move: _Move, sources: np.ndarray) -> np.ndarray:
        fits = self._fits
        classes = self._moved_classes(move)
        changed = np.flatnonzero(classes != self._block.classes[sources])
        # The twin's cells come from someone of the new class: of the new group, if it has any.
        wanted = classes[changed] * fits.cohort.groups + move.target[changed]
        is_met = np.isin(wanted, self._cells)
        places = np.empty_like(changed)
        places[is_met] = draw_within(self._cells, fits.mass, wanted[is_met], move.rng)
        places[~is_met] = draw_within(self._classes, fits.mass, classes[changed][~is_met], move.rng)
        sources = sources.copy()
        sources[changed] = fits.rows[places]
        if fits.donors is not None and move.later_terms is None:
            # A class may pool labels, of which only some go with what the person is given.
            changed = changed[move.target[changed] == fits.cohort.reference]
            donors = fits.donors[move.rows[changed]]
            is_in_class = self._block.classes[donors] == classes[changed, None]
            luck = move.rng.random(donors.shape) * is_in_class
            chosen = donors[np.arange(len(changed)), luck.argmax(axis=1)]
            sources[changed] = np.where(luck.any(axis=1), chosen, sources[changed])
        return sources

    def _moved_classes(self, move: _Move) -> np.ndarray:
        classes = self._block.classes[move.rows].astype(np.intp)
        base, later = map(self._chances, self._trend.along(move))
        tilt = self._tilts[move.draws, move.old_law]
        before = _normalised(base * tilt)
        after = _normalised(
            later * tilt * (self._tilts[move.draws, move.new_law] / tilt) ** move.strength
        )
        present = np.arange(len(classes)), classes
        leaving, choosing = move.rng.random((2, len(classes)))
        leaves = leaving * before[present] > after[present]
        gains = np.maximum(after[leaves] - before[leaves], 0).cumsum(axis=1)
        classes[leaves] = (gains < choosing[leaves, None] * gains[:, -1:]).sum(axis=1)
        return classes

    def _chances(self, fitted: np.ndarray) -> np.ndarray:
        return np.maximum(fitted, _LEAST_CHANCE * self._shares) * (self._shares > 0)


class RankCoupling:
    """The residual of a block's normal score goes to the same rank among the other group's.

    Attributes
    ----------
    shifts, spread
        Among people who are otherwise alike: each group's mean normal score, and the standard
        deviation about those.
    """

    def __init__(self, block: ColumnBlock, fits: Couplings) -> None:
        self._block = block
        self._fits = fits
        ranked = block.classes[fits.rows] == 0
        within = fits.cohort.rng("ties").random(len(ranked))
        scores = block.normal_scores(fits.rows, within) * ranked
        self._trend = _Trend(fits, scores[:, None], ranked)
        residuals = scores - fits.terms @ self._trend.coefficients[:, 0]
        order = np.flatnonzero(ranked)[np.argsort(residuals[ranked])]
        # For each group: its fitted people and their residuals, rising, and its range of levels.
        self._members = []
        ranges = []
        for group in range(fits.cohort.groups):
            places = order[fits.z[order] == group]
            if len(places) < 2:
                # Without two people to tell a spread, a group has everyone's law.
                places = order
            self._members.append((places, residuals[places]))
            levels = block.codes[fits.rows[places]]
            ranges.append((levels.min(), levels.max()))
        self._ranges = np.array(ranges)
        self.shifts = np.array([rising.mean() for _, rising in self._members])
        self.spread = np.concatenate([rising - rising.mean() for _, rising in self._members]).std()

    def moved(self, move: _Move, sources: np.ndarray) -> np.ndarray:
        """``sources`` have the twins' classes. One who has come into class 0 draws a rank."""
        block = self._block
        unranked = block.classes[move.rows] != 0
        scores = block.normal_scores(move.rows, move.rng.random(len(sources)))
        before, after = (fit[:, 0] for fit in self._trend.along(move))
        residuals = scores - before
        moving = (move.old_law != move.new_law) | unranked
        first = move.draws * len(self._members)
        grid = np.broadcast_to(_GRID, self._quantiles.shape)
        ranks = _interpolated(residuals, first + move.old_law, self._quantiles, grid)
        ranks[unranked] = move.rng.standard_normal(unranked.sum())
        steps = _interpolated(ranks, first + move.new_law, grid, self._quantiles) - residuals
        residuals += np.where(unranked, 1.0, move.strength * moving) * steps
        levels = block.levels_at(ndtr(after + residuals))
        if move.strength:
            levels[moving] = levels.clip(*self._ranges[move.new_law].T)[moving]
        changed = (moving | (after != before)) & (levels != block.codes[move.rows])
        return np.where(changed & (block.classes[sources] == 0), block.examples[levels], sources)

    @cached_property
    def _quantiles(self) -> np.ndarray:
        """A row for each group in each draw, with normal tails beyond its farthest people."""
        quantiles = []
        for mass in self._fits.cohort.bootstraps:
            for places, residuals in self._members:
                weights = mass[places]
                ranks = ndtri((weights.cumsum() - weights / 2) / weights.sum())
                beyond = _GRID - _GRID.clip(ranks[0], ranks[-1])
                quantiles.append(np.interp(_GRID, ranks, residuals) + residuals.std() * beyond)
        return np.array(quantiles)


def _interpolated(
    points: np.ndarray, curves: np.ndarray, knots: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Each point on its own curve. The curves are laid end to end, to be searched at once."""
    starts = np.arange(len(knots)) * (np.ptp(knots) + 1)
    points = points.clip(knots[curves, 0], knots[curves, -1]) + starts[curves]
    return np.interp(points, np.ravel(knots + starts[:, None]), heights.ravel())


def _normalised(chances: np.ndarray) -> np.ndarray:
    return chances / chances.sum(axis=1, keepdims=True)
