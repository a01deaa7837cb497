"""People of the reference who are like each person, and can lend them their other features."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from causalexempt.clock import check_time
from causalexempt.contrasts.balancing.sieve import WeightedRidge
from causalexempt.trained.cohort import MOST_FITTED, Cohort
from causalexempt.trained.features.blocks import ColumnBlock

#: The principal components of the borrowed columns that trees predict, and that they may split on.
_COMPONENTS = 8
_INDICES = 4
#: An index is fitted to the donors themselves, so it is shrunk as if by this many people of no
#: effect.
_INDEX_PENALTY = 30.0
_SMALLEST_LEAF = 5
_MOST_GROWN = 2**13


def draw_donors(
    cohort: Cohort,
    blocks: Sequence[ColumnBlock],
    weights: np.ndarray,
    people: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """``[person, twin]``: a row in the same leaf of a random tree that never saw that person.

    The trees predict the ``blocks`` from what the cohort is given. A row is drawn in proportion to
    its weight.
    """
    pool = rng.permutation(np.flatnonzero(weights))[:MOST_FITTED]
    targets = _components(blocks, pool)
    splits = _splits(cohort, np.concatenate([pool, people]), targets, weights[pool])
    of_pool, of_people = np.split(splits, [len(pool)])
    units = cohort.grouped.sample.unit_codes
    lenders = np.unique(units[pool])
    # A histogram's bias and variance balance at about the cube root of the people.
    leaf = max(_SMALLEST_LEAF, round(min(len(pool), 2 * _MOST_GROWN) ** (1 / 3) / 2))
    donors = np.empty((len(people), count), np.int32)
    for twin in range(count):
        check_time()
        sides = rng.integers(2, size=units.max() + 1)
        sides[rng.permutation(lenders)] = np.arange(len(lenders)) % 2
        for side in (0, 1):
            grown = np.flatnonzero((sides[units[pool]] == side) | (len(lenders) == 1))
            grown = rng.permutation(grown)[:_MOST_GROWN]
            asking = np.flatnonzero(sides[units[people]] != side)
            if not len(asking):
                continue
            tree = DecisionTreeRegressor(
                splitter="random", min_samples_leaf=leaf, random_state=rng.integers(2**31)
            )
            tree.fit(of_pool[grown], targets[grown])
            leaves = tree.apply(of_pool[grown])
            drawn = draw_within(leaves, weights[pool[grown]], tree.apply(of_people[asking]), rng)
            donors[asking, twin] = pool[grown[drawn]]
    return donors


def draw_within(
    cells: np.ndarray, weights: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each ``wanted`` cell, the place of one of its members, in proportion to their weights."""
    order = np.argsort(cells, kind="stable")
    totals = np.bincount(cells, weights)
    below = totals.cumsum() - totals
    ends = np.bincount(cells).cumsum()
    points = below[wanted] + rng.random(len(wanted)) * totals[wanted]
    places = np.searchsorted(weights[order].cumsum(), points, side="right")
    return np.asarray(order[np.minimum(places, ends[wanted] - 1)])


def _components(blocks: Sequence[ColumnBlock], rows: np.ndarray) -> np.ndarray:
    columns = [column for block in blocks for column in block.statistics(rows, moments=1)]
    centred = np.column_stack([np.zeros(len(rows)), *columns])
    centred -= centred.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1]
    return np.asarray(centred @ axes[:, ::-1][:, :_COMPONENTS])


def _splits(
    cohort: Cohort, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The ranks of the given numbers, and indices of all that is given. The pool comes first."""
    terms = cohort.sieve.terms(rows)
    penalties = _INDEX_PENALTY * cohort.sieve.penalties
    ridge = WeightedRidge(terms[: len(targets)], weights / weights.mean(), penalties)
    columns = [*cohort.sieve.ranks(rows), terms @ ridge.coefficients(targets[:, :_INDICES])]
    if cohort.grouped.probabilities is None:
        columns.append(cohort.propensities(terms)[:, cohort.grouped.reference])
    return np.column_stack(columns).astype(np.float32)
