"""Exact reductions that turn one pair of tables into a constant and some smaller pairs.

Lemma 14 is a special case. If B is a function of T, each value of B is a block of its own, and
within a block Uni(T : A | B) is I(T; A). Those add up to I(T; A | B).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from causalexempt.information.shannon import equivocation
from causalexempt.information.solver.binary import binary_unique

# Columns whose normalised entries all agree to this relative error are merged.
_SAME = 1e-12
# Rows and entries below these are dropped, to keep products of probabilities from underflowing.
# All of them together are worth less than the allowance for rounding.
_RARE_ROW, _RARE_ENTRY = 1e-26, 1e-50
_CHUNK = 2**16


@dataclass
class Reduction:
    """Uni = ``constant`` + the sum of Uni over ``blocks``, to within ``error`` bits.

    Blocks keep their mass. Each has three or more rows, and no row or column that is empty.
    """

    constant: float = 0.0
    error: float = 0.0
    blocks: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)


def presolve(p_ta: np.ndarray, p_tb: np.ndarray) -> Reduction:
    """Merge symbols, split T into blocks and apply closed forms, until none of that helps."""
    reduction = Reduction()
    rows = (p_ta.sum(1) > _RARE_ROW) & (p_tb.sum(1) > _RARE_ROW)
    pending = [(p_ta, p_tb) if rows.all() else (p_ta[rows], p_tb[rows])]
    while pending:
        first, second = pending.pop()
        pending += _reduce(first, second, reduction)
    return reduction


def merge_symbols(p: np.ndarray) -> np.ndarray:
    """Add up the columns of ``p[t, a]`` that are proportional, and drop the empty ones."""
    return _merge(p)[0]


def _reduce(
    p_ta: np.ndarray, p_tb: np.ndarray, reduction: Reduction
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Record what is settled about one pair, and return the pairs that need another pass."""
    if len(p_ta) <= 1:
        return []
    if len(p_ta) == 2:
        reduction.constant += float(binary_unique(p_ta[None], p_tb[None])[0])
        return []

    # A relative change of d in every entry of a table moves Uni by at most 2 d log2 |T|.
    sensitivity = 2 * float(p_tb.sum() * np.log2(len(p_ta)))
    (p_ta, drift_a), (p_tb, drift_b) = _merge(p_ta), _merge(p_tb)
    if p_ta.shape[1] == 1:
        return []
    reduction.error += sensitivity * (drift_a + drift_b)
    if p_tb.shape[1] == 1:
        reduction.constant += float(equivocation(p_tb) - equivocation(p_ta))
        return []

    p_ta, p_tb = p_ta * (p_ta > _RARE_ENTRY), p_tb * (p_tb > _RARE_ENTRY)
    for table in (p_tb, p_ta):
        blocks = list(_blocks(table > 0))
        if len(blocks) > 1:
            # H(K|B) for the block K, which is 0 when it is B that tells the blocks apart.
            if table is p_ta:
                p_kb = np.array([p_tb[rows].sum(0) for rows in blocks])
                reduction.constant += float(equivocation(p_kb))
            return [(p_ta[rows], p_tb[rows]) for rows in blocks if len(rows) > 1]

    both, drift_t = _merge(np.concatenate([p_ta, p_tb], axis=1).T)
    if both.shape[1] < len(p_ta):
        reduction.error += 2 * sensitivity * drift_t
        return [(both.T[:, : p_ta.shape[1]], both.T[:, p_ta.shape[1] :])]
    reduction.blocks.append((p_ta[:, p_ta.any(0)], p_tb[:, p_tb.any(0)]))
    return []


def _merge(p: np.ndarray) -> tuple[np.ndarray, float]:
    """Merge proportional columns. Also bound the relative change in any entry that this implies."""
    mass = p.sum(0)
    columns = np.flatnonzero(mass > _RARE_ENTRY)
    # These weights satisfy no rational relation, so columns that differ seldom share a key.
    key = ((2 + np.cos(np.arange(1.0, len(p) + 1) ** 2)) @ p)[columns] / mass[columns]
    order = key.argsort()
    columns, key = columns[order], key[order]
    repeats = np.flatnonzero(key[1:] - key[:-1] <= 3 * _SAME) + 1
    if not len(repeats):
        return (p if len(columns) == p.shape[1] else p[:, np.sort(columns)]), 0.0

    # The key only nominates. A column is merged if it matches the first of its run entry by entry.
    leader = np.arange(len(columns))
    leader[repeats] = 0
    leader = np.maximum.accumulate(leader)
    symbols = np.ascontiguousarray(p.T)[columns]
    drift = 0.0
    step = max(1, _CHUNK // len(p))
    for start in range(0, len(repeats), step):
        these = repeats[start : start + step]
        own, led = (symbols[i] / mass[columns[i], None] for i in (these, leader[these]))
        apart = (np.abs(own - led) / (own + led + 1e-300)).max(1)
        same = apart <= _SAME / 2
        leader[these[~same]] = these[~same]
        drift = max(drift, 4 * float(apart.max(initial=0.0, where=same)))
    order = leader.argsort(kind="stable")
    if (order[1:] < order[:-1]).any():
        symbols, leader = symbols[order], leader[order]
    starts = np.flatnonzero(leader == order)
    return np.ascontiguousarray(np.add.reduceat(symbols, starts).T), drift


def _blocks(support: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sets of rows that are linked through shared columns."""
    if support.all(0).any():
        yield np.arange(len(support))
        return
    by_column = np.ascontiguousarray(support.T)
    rows_left, columns_left = np.ones(len(support), bool), support.sum(0) > 1
    alone = ~by_column[columns_left].any(0)
    yield from np.flatnonzero(alone)[:, None]
    rows_left[alone] = False
    while rows_left.any():
        found = [np.flatnonzero(rows_left)[:1]]
        while len(found[-1]):
            rows_left[found[-1]] = False
            columns = np.flatnonzero(support[found[-1]].any(0) & columns_left)
            columns_left[columns] = False
            found.append(np.flatnonzero(by_column[columns].any(0) & rows_left))
        yield np.concatenate(found)
