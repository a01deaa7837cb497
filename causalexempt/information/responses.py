"""Response types: the tables that they give, and the least and most bias that a table allows.

A person's response type is their decision in each group, or at each value of T. If the group has no
causes, a table fixes only the margins of the types. docs/method.md proves the bounds that follow.
"""

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import MAX_CELLS, bits
from causalexempt.information.solver.solve import certify_batch, merge_symbols

# These are limits on work and on memory.
_MAX_TYPES = 2**12
_CELLS_AT_ONCE = 2**22


class TooManyTypesError(CausalExemptError):
    """There are too many response types to list."""


class TooManyCellsError(CausalExemptError):
    """A table over the latents to be split would be past the limit."""


def distinct_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of an integer matrix, each with the total weight of its copies."""
    raw = np.ascontiguousarray(rows).view(np.uint8)
    width = raw.shape[1]
    if width <= 8:
        # Short rows sort far faster as one integer than as a string of bytes.
        keys = np.pad(raw, ((0, 0), (0, 8 - width))).view(np.uint64)
    else:
        keys = raw.view(f"V{width}")
    _, first, index = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return rows[first], np.bincount(index, weights)


def tabulate(y: np.ndarray, p_r: np.ndarray, p_t: np.ndarray, p_h: np.ndarray) -> np.ndarray:
    """``p[t, (r, y)]`` from ``y[r, t, h]``, for independent causes: r is revealed, and h hidden.

    Symbols that say the same about t are merged.
    """
    size_t = len(p_t)
    types, shares = distinct_rows(y.reshape(len(y), -1), p_r)
    levels = int(types.max()) + 1
    width = min(levels, types.shape[1])
    step = max(_CELLS_AT_ONCE // (size_t * max(width, len(p_h))), 1)
    table = np.zeros((size_t, 0))
    for start in range(0, len(types), step):
        chunk = types[start : start + step]
        symbols = np.arange(len(chunk))[:, None] * levels + chunk
        count = len(chunk) * levels
        if width < levels:
            seen, symbols = np.unique_inverse(symbols)
            count = len(seen)
        size = size_t * (table.shape[1] + count)
        if size > MAX_CELLS:
            raise TooManyCellsError(
                "The latents that reach both the critical features and the output need a table of "
                f"{size:,} cells, and the limit is {MAX_CELLS:,}."
            )
        cells = symbols.reshape(-1, *y.shape[1:]) + np.arange(size_t)[:, None] * count
        mass = shares[start : start + step, None, None] * p_t[:, None] * p_h
        columns = np.bincount(cells.ravel(), mass.ravel(), size_t * count).reshape(-1, count)
        table = merge_symbols(np.hstack([table, columns]))
    return table


def response_types(groups: int, decisions: int) -> np.ndarray:
    """Whether each type has each decision in each group: ``(type, group, decision)``."""
    if groups * np.log2(decisions) > np.log2(_MAX_TYPES):
        raise TooManyTypesError(
            f"Bounds list each way to give {groups:,} groups one of {decisions:,} decisions, and "
            f"the limit is {_MAX_TYPES:,} ways. Merge rare groups or decisions."
        )
    chosen = np.indices((decisions,) * groups).reshape(groups, -1).T
    return np.eye(decisions, dtype=bool)[chosen]


def type_entropies(types: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """H(Y | type) for each type, as a last axis, where groups have these ``shares``."""
    return bits(np.einsum("tgd,...g->...td", types, shares), axis=-1)


def extremes(p_zy: np.ndarray, types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most flip rate, and the same for the total bias. All four are sharp."""
    shares = p_zy.sum(axis=1)
    rates = p_zy / shares[:, None]
    if len(rates) == 2:
        flips = np.array([1 - rates.min(axis=0).sum(), 2 - rates.sum(axis=0).max()]).clip(0, 1)
        return flips, flips * bits(shares)
    from scipy.optimize import linprog

    def least_and_most(cost: np.ndarray) -> np.ndarray:
        margins = types.reshape(len(types), -1).T * 1.0
        ends = [
            sign * linprog(sign * cost, A_eq=margins, b_eq=rates.ravel()).fun for sign in (1, -1)
        ]
        # Adding 0 turns -0.0 into 0.0.
        return np.maximum(ends, 0) + 0.0

    flips = 1.0 * (types.any(axis=1).sum(axis=1) > 1)
    return least_and_most(flips), least_and_most(type_entropies(types, shares))


def erasure_bound(p_zx: np.ndarray, flip_rate: float) -> np.ndarray:
    """For two groups, Uni(Z : E | X_c), where E is Z for this share of people and else blank.

    There is a value for each table of ``p_zx[..., z, x]``.
    """
    tables = p_zx.reshape(-1, *p_zx.shape[-2:])
    channel = np.array([[flip_rate, 0, 1 - flip_rate], [0, flip_rate, 1 - flip_rate]])
    lower, upper = certify_batch(tables.sum(-1, keepdims=True) * channel, tables, 1e-8)
    return np.where(lower > 0, (lower + upper) / 2, 0).reshape(p_zx.shape[:-2])
