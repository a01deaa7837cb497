"""Variables that are functions of independent causes, and the tables that they induce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.checks import MAX_CELLS
from causalexempt.information.solver.presolve import merge_symbols

_CHUNK_CELLS = 2**22


class TooManyCellsError(CausalExemptError):
    """A table over the latents to be split would be past the limit."""


@dataclass(frozen=True)
class Worlds:
    """Independent causes: the group Z, then each latent.

    A variable is an integer array with an axis for each cause, holding its symbol in each world.
    Causes are named by their axis, so Z is 0 and the latents count from 1.
    """

    marginals: Sequence[np.ndarray]

    @property
    def latents(self) -> range:
        return range(1, len(self.marginals))

    def weights(self, causes: Sequence[int]) -> np.ndarray:
        """The joint probability of some causes, flattened."""
        return reduce(np.multiply.outer, (self.marginals[c] for c in causes), np.ones(1)).ravel()

    def table(
        self, variable: np.ndarray, target: Sequence[int], revealed: Sequence[int] = ()
    ) -> np.ndarray:
        """The table ``p[*target, symbol]``, where a symbol is the variable with ``revealed``.

        Symbols that say the same about the target are merged. Other causes are summed out.
        """
        active = influences(variable)
        revealed = [cause for cause in revealed if cause in active]
        hidden = sorted(active - {*target, *revealed})
        order = [*revealed, *target, *hidden]
        kept = variable[
            tuple(slice(None) if c in order else slice(1) for c in range(variable.ndim))
        ]
        kept = kept.transpose([*order, *(c for c in range(variable.ndim) if c not in order)])
        rows, within = self.weights(target), self.weights(hidden)
        response_types, shares = distinct_rows(
            kept.reshape(-1, len(rows) * len(within)), self.weights(revealed)
        )
        table = tabulate(response_types.reshape(-1, len(rows), len(within)), shares, rows, within)
        return table.reshape(*(len(self.marginals[cause]) for cause in target), -1)


def influences(variable: np.ndarray) -> set[int]:
    """The causes that change the variable, alone, for some setting of the others."""
    found = set()
    for axis, size in enumerate(variable.shape):
        folded = variable.reshape(int(np.prod(variable.shape[:axis])), size, -1)
        if any((folded[:, level] != folded[:, 0]).any() for level in range(1, size)):
            found.add(axis)
    return found


def is_function_of(variable: np.ndarray, other: np.ndarray, causes: Sequence[int]) -> bool:
    """Whether the variable is determined by ``other``, which ``causes`` do not change, and them."""
    rest = [axis for axis in range(variable.ndim) if axis not in causes]
    keys = other[tuple(0 if axis in causes else slice(None) for axis in range(other.ndim))].ravel()
    rows = variable.transpose([*rest, *causes]).reshape(len(keys), -1)
    example = np.empty(int(keys.max()) + 1, np.intp)
    example[keys] = np.arange(len(keys))
    return bool((rows == rows[example[keys]]).all())


def distinct_rows(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of an integer matrix, each with the total weight of its copies."""
    raw = np.ascontiguousarray(rows).view(np.uint8)
    # Short rows sort far faster as one integer than as a string of bytes.
    short = raw.shape[1] <= 8
    keys = np.pad(raw, ((0, 0), (0, 8 - raw.shape[1]))) if short else raw
    _, first, index = np.unique(
        keys.view(np.uint64 if short else f"V{raw.shape[1]}").ravel(),
        return_index=True,
        return_inverse=True,
    )
    return rows[first], np.bincount(index, weights)


def tabulate(
    outcomes: np.ndarray, shares: np.ndarray, rows: np.ndarray, within: np.ndarray
) -> np.ndarray:
    """``p[t, (r, y)]`` from ``outcomes[r, t, h]``, given the probabilities of r, of t and of h."""
    levels = int(outcomes.max()) + 1
    width = min(levels, len(rows) * len(within))
    _check_size(len(rows) * width)
    step = max(_CHUNK_CELLS // (len(rows) * max(width, len(within))), 1)
    table = np.zeros((len(rows), 0))
    for start in range(0, len(outcomes), step):
        part = outcomes[start : start + step]
        symbol = np.arange(len(part))[:, None, None] * levels + part
        count = len(part) * levels
        if width < levels:
            seen, symbol = np.unique(symbol, return_inverse=True)
            symbol, count = symbol.reshape(part.shape), len(seen)
        cell = symbol + np.arange(len(rows))[:, None] * count
        mass = shares[start : start + step, None, None] * rows[:, None] * within
        fresh = np.bincount(cell.ravel(), mass.ravel(), len(rows) * count).reshape(-1, count)
        _check_size(len(rows) * (table.shape[1] + count))
        table = merge_symbols(np.hstack([table, fresh]))
    return table


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise TooManyCellsError(
            "The latents that reach both the critical features and the output need a table of "
            f"{cells:,} cells, and the limit is {MAX_CELLS:,}."
        )
