"""The same person in another group: numbers keep their rank, and labels change as little as can be.

docs/trained-models.md has the method. Each draw refits the groups' part of it to a Bayesian
bootstrap of the people (Rubin, 1981).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from causalexempt.contrasts.balancing.sieve import WeightedRidge, beside, indicators
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.donors import draw_within
from causalexempt.trained.features.blocks import ColumnBlock

#: The normal scores at which each group's quantiles are taken.
_GRID = np.linspace(-8, 8, 129)
_GROUP_PENALTY = 1e-6
#: A class keeps this part of its usual chance where a line would give it none.
_LEAST_CHANCE = 1e-3
_SCALING_ROUNDS = 10
_TINY = 1e-12


@dataclass(frozen=True)
class Journey:
    """Some people, each to be put from the group ``origin`` into the group ``target``.

    ``terms`` are those of what they are given, and ``later_terms`` those of their twins.
    ``donors`` has, for any row, people of the reference who are like that row.
    """

    rows: np.ndarray
    origin: np.ndarray
    target: np.ndarray
    terms: Any
    later_terms: Any
    donors: np.ndarray | None
    draw: int
    rng: np.random.Generator


@dataclass(frozen=True)
class _Trend:
    """A fit on the sieve's terms, for people of the average group.

    ``signal`` is the share of its variation that is not noise, as James and Stein estimate it.
    """

    coefficients: np.ndarray
    signal: np.ndarray

    def along(self, journey: Journey) -> tuple[np.ndarray, np.ndarray]:
        """Its values for the people, and for their twins."""
        before = journey.terms @ self.coefficients
        if journey.later_terms is None:
            return before, before
        return before, before + self.signal * (journey.later_terms @ self.coefficients - before)


class Couplings:
    """Those of any blocks, given what a cohort is given. Its fitted people are in groups ``z``."""

    def __init__(self, cohort: Cohort, z: np.ndarray) -> None:
        self.rows, grouped = cohort.fitted
        self.z = z
        self.groups = len(grouped.groups)
        self.mass = grouped.sample.mass
        self.terms = cohort.sieve.terms(self.rows)
        self.grouped = grouped
        self._design = beside(self.terms, indicators(z, self.groups))
        self._penalties = np.append(cohort.sieve.penalties, np.full(self.groups, _GROUP_PENALTY))
        self._ridge = WeightedRidge(self._design, self.mass, self._penalties)
        self._couplings: dict[tuple[str, ...], BlockCoupling] = {}
        self._weights: dict[int, np.ndarray] = {}

    def of(self, block: ColumnBlock) -> "BlockCoupling":
        if block.columns not in self._couplings:
            self._couplings[block.columns] = BlockCoupling(block, self)
        return self._couplings[block.columns]

    def weights(self, draw: int) -> np.ndarray:
        """Those of the fitted people in one draw. A cluster shares its factor."""
        if draw not in self._weights:
            units = self.grouped.sample.unit_codes
            factors = self.grouped.rng("bootstrap", draw).exponential(size=units.max() + 1)
            self._weights[draw] = self.mass * factors[units]
        return self._weights[draw]

    def trend(self, targets: np.ndarray, among: np.ndarray) -> _Trend:
        """For the fitted people who are ``among``, with a column for each target."""
        ridge = self._ridge
        if not among.all():
            ridge = WeightedRidge(self._design, self.mass * among, self._penalties)
        mass = ridge.weights
        everything = ridge.coefficients(targets)
        coefficients, of_groups = np.split(everything, [self.terms.shape[1]])
        coefficients[0] += np.bincount(self.z, mass, self.groups) @ of_groups / mass.sum()
        fitted = self.terms @ coefficients
        explained = mass @ (fitted - mass @ fitted / mass.sum()) ** 2
        left = mass @ (targets - self._design @ ridge.coefficients(targets)) ** 2
        noise = left / max(among.sum() - ridge.rank, 1) * max(ridge.rank - self.groups, 0)
        return _Trend(coefficients, (1 - noise / (explained + _TINY)).clip(0))


class BlockCoupling:
    """How one block's cells move. ``laws`` name the group whose law each group is taken to have."""

    def __init__(self, block: ColumnBlock, fits: Couplings) -> None:
        self._block = block
        self._fits = fits
        self._classes = block.classes[fits.rows].astype(np.intp)
        self._tilts: dict[int, np.ndarray] = {}
        self._quantiles: dict[int, np.ndarray] = {}

    def move(self, journey: Journey, laws: np.ndarray, strength: float = 1.0) -> np.ndarray:
        """The row whose cells each twin has. The groups' difference is scaled by ``strength``."""
        block = self._block
        sources = journey.rows.copy()
        before = block.classes[journey.rows]
        after = before
        if block.class_count > 1:
            after = self._moved_classes(journey, laws, strength)
            changed = np.flatnonzero(after != before)
            sources[changed] = self._members(after[changed], journey.target[changed], journey.rng)
            if journey.donors is not None:
                # A class may pool labels, of which only some go with what the person is given.
                changed = changed[journey.target[changed] == self._fits.grouped.reference]
                donors = journey.donors[journey.rows[changed]]
                luck = journey.rng.random(donors.shape) * (
                    block.classes[donors] == after[changed, None]
                )
                chosen = donors[np.arange(len(changed)), luck.argmax(axis=1)]
                sources[changed] = np.where(luck.any(axis=1), chosen, sources[changed])
        if block.edges is not None and (self._classes == 0).any():
            levels = self._moved_levels(journey, laws, strength, before != 0)
            changed = np.flatnonzero((after == 0) & (levels != block.codes[journey.rows]))
            sources[changed] = block.examples[levels[changed]]
        return sources

    def _moved_classes(self, journey: Journey, laws: np.ndarray, strength: float) -> np.ndarray:
        """By the maximal coupling: a class is left only as far as its chance falls."""
        tilts = self._tilt(journey.draw)
        base, later = map(self._chances, self._class_trend.along(journey))
        tilt = tilts[laws[journey.origin]]
        before = _normalised(base * tilt)
        after = _normalised(later * tilt * (tilts[laws[journey.target]] / tilt) ** strength)
        classes = self._block.classes[journey.rows].astype(np.intp)
        present = np.arange(len(classes)), classes
        leaving, choosing = journey.rng.random((2, len(classes)))
        leaves = np.flatnonzero(leaving * before[present] > after[present])
        gains = np.maximum(after[leaves] - before[leaves], 0).cumsum(axis=1)
        classes[leaves] = (gains < choosing[leaves, None] * gains[:, -1:]).sum(axis=1)
        return classes

    def _members(
        self, classes: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A row of each class: of that group, if it has one."""
        fits = self._fits
        cells = self._classes * fits.groups + fits.z
        wanted = classes * fits.groups + groups
        is_met = np.isin(wanted, cells)
        places = np.empty(len(classes), np.intp)
        places[is_met] = draw_within(cells, fits.mass, wanted[is_met], rng)
        places[~is_met] = draw_within(self._classes, fits.mass, classes[~is_met], rng)
        return np.asarray(fits.rows[places])

    @cached_property
    def _shares(self) -> np.ndarray:
        totals = np.bincount(self._classes, self._fits.mass, self._block.class_count)
        return totals / totals.sum()

    @cached_property
    def _class_trend(self) -> _Trend:
        targets = np.eye(self._block.class_count)[self._classes]
        return self._fits.trend(targets, np.ones(len(targets), bool))

    def _chances(self, fitted: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(fitted, _LEAST_CHANCE * self._shares) * (self._shares > 0))

    def _totals(self, weights: np.ndarray) -> np.ndarray:
        """``[group, class]``."""
        count = self._block.class_count
        cells = self._fits.z * count + self._classes
        return np.bincount(cells, weights, self._fits.groups * count).reshape(-1, count) + _TINY

    @cached_property
    def _fitted_tilt(self) -> np.ndarray:
        """Each group's factor on each class's chance, by iterative proportional fitting."""
        fits = self._fits
        base = self._chances(fits.terms @ self._class_trend.coefficients)
        by_group = indicators(fits.z, fits.groups).T * fits.mass
        observed = self._totals(fits.mass)
        tilt = np.ones_like(observed)
        for _ in range(_SCALING_ROUNDS):
            tilt *= observed / (by_group @ _normalised(base * tilt[fits.z]) + _TINY)
        return tilt

    def _tilt(self, draw: int) -> np.ndarray:
        if draw not in self._tilts:
            redrawn = self._totals(self._fits.weights(draw)) / self._totals(self._fits.mass)
            self._tilts[draw] = self._fitted_tilt * redrawn
        return self._tilts[draw]

    def _moved_levels(
        self, journey: Journey, laws: np.ndarray, strength: float, unranked: np.ndarray
    ) -> np.ndarray:
        """Each residual goes to the same rank among the other group's. The unranked draw one."""
        block = self._block
        scores = block.normal_scores(journey.rows, journey.rng.random(len(journey.rows)))
        before, after = (fit[:, 0] for fit in self._ranking.trend.along(journey))
        residuals = scores - before
        origin = laws[journey.origin]
        target = laws[journey.target]
        moving = np.flatnonzero((origin != target) | unranked)
        if len(moving):
            quantiles = self._quantiles_in(journey.draw)
            ranks = _by_group(origin[moving], residuals[moving], lambda at: (quantiles[at], _GRID))
            fresh = unranked[moving]
            ranks[fresh] = journey.rng.standard_normal(fresh.sum())
            moved = _by_group(target[moving], ranks, lambda at: (_GRID, quantiles[at]))
            residuals[moving] += np.where(fresh, 1.0, strength) * (moved - residuals[moving])
        levels = block.levels_at(ndtr(after + residuals))
        still = (origin == target) & ~unranked & (after == before)
        levels[still] = block.codes[journey.rows[still]]
        lowest, highest = self._ranking.ranges[target[moving]].T
        if strength:
            levels[moving] = levels[moving].clip(lowest, highest)
        return levels

    @property
    def spread(self) -> float:
        """The standard deviation of its normal scores, among people who are otherwise alike."""
        parts = [residuals - residuals.mean() for residuals in self._ranking.residuals]
        return float(np.concatenate(parts).std())

    @property
    def shifts(self) -> np.ndarray:
        """Each group's mean normal score, among people who are otherwise alike."""
        return np.array([residuals.mean() for residuals in self._ranking.residuals])

    @cached_property
    def _ranking(self) -> "_Ranking":
        fits = self._fits
        within = fits.grouped.rng("ties").random(len(fits.rows))
        ranked = self._classes == 0
        scores = self._block.normal_scores(fits.rows, within) * ranked
        trend = fits.trend(scores[:, None], ranked)
        residuals = scores - fits.terms @ trend.coefficients[:, 0]
        order = np.flatnonzero(ranked)[np.argsort(residuals[ranked])]
        members = []
        ranges = []
        for group in range(fits.groups):
            places = order[fits.z[order] == group]
            # Without two people to tell a spread, a group has everyone's law.
            members.append(places if len(places) > 1 else order)
            levels = self._block.codes[fits.rows[members[-1]]]
            ranges.append((levels.min(), levels.max()))
        return _Ranking(trend, members, [residuals[places] for places in members], np.array(ranges))

    def _quantiles_in(self, draw: int) -> np.ndarray:
        """``[group, grid]``, with normal tails beyond a group's farthest people."""
        if draw not in self._quantiles:
            rows = []
            for places, residuals in zip(
                self._ranking.members, self._ranking.residuals, strict=True
            ):
                weights = self._fits.weights(draw)[places]
                ranks = ndtri((weights.cumsum() - weights / 2) / weights.sum())
                beyond = _GRID - _GRID.clip(ranks[0], ranks[-1])
                rows.append(np.interp(_GRID, ranks, residuals) + residuals.std() * beyond)
            self._quantiles[draw] = np.array(rows)
        return self._quantiles[draw]


@dataclass(frozen=True)
class _Ranking:
    """For each group: its fitted people and their residuals, rising, and its range of levels."""

    trend: _Trend
    members: list[np.ndarray]
    residuals: list[np.ndarray]
    ranges: np.ndarray


def _by_group(
    groups: np.ndarray, points: np.ndarray, curve: Callable[[int], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Each point on its own group's curve."""
    values = np.empty(len(points))
    for group in np.flatnonzero(np.bincount(groups)).tolist():
        members = groups == group
        values[members] = np.interp(points[members], *curve(group))
    return values


def _normalised(chances: np.ndarray) -> np.ndarray:
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))
