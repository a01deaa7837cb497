"""Equation 12: the minimum of Uni((Z, A) : (Y, B) | X_c), over pairs of functions of the latents.

A and B are independent, and together identify the latents. For finite latents, such a pair lays
their settings out in a matrix whose probabilities are an outer product. A is then a setting's row,
and B its column.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.solver.solve import certify_batch
from causalexempt.information.splits import SplitTables
from causalexempt.work import OutOfTime, check_time

# These are limits on work.
MAX_SETTINGS = 2**10
MAX_PAIRS = 2**14
_PAIRS_AT_ONCE = 2**7
# Probabilities whose logarithms are this close are equal but for rounding.
_SAME = 1e-9


def check_settings(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_SETTINGS:
        raise _too_many(f"{prod(shape):,} settings, and the limit is {MAX_SETTINGS:,}")


def least_over_functions(
    tables: SplitTables, floor: float, bounds: tuple[float, float], tol: float
) -> tuple[float, float, np.ndarray | None]:
    """Bounds on the minimum, and the matrix of settings that attains the upper one.

    ``bounds`` are those of the best split into subsets, and there is no matrix if none is better.
    No pair is below ``floor``, which is the lower bound if time runs out.
    """
    output, critical = (
        table.reshape(len(table), -1, table.shape[-1]) for table in (tables.output, tables.critical)
    )
    lower, upper = bounds
    best = None
    with suppress(OutOfTime):
        for matrices in list(_matrices(output, critical)):
            check_time()
            count, rows, _ = matrices.shape
            p_ta = output[:, matrices].swapaxes(0, 1).reshape(count, len(output) * rows, -1)
            p_tb = critical[:, matrices].sum(3).swapaxes(0, 1).reshape(*p_ta.shape[:2], -1)
            lows, highs = certify_batch(p_ta, p_tb, tol)
            lower = min(lower, lows.min())
            if highs.min() < upper - tol:
                upper = highs.min()
                best = matrices[highs.argmin()]
            if upper <= floor + tol:
                break
        else:
            return float(lower), float(upper), best
    return min(floor, upper), float(upper), best


def _matrices(output: np.ndarray, critical: np.ndarray) -> Iterator[np.ndarray]:
    """Batches ``(pair, row, column)`` of all layouts of the settings, but one row or one column.

    Settings of one kind have the same probability and the same effects, so their order is moot.
    """
    chances = output.sum((0, 2))
    costs = np.sort(-np.log(chances))
    costs = costs[np.diff(costs, prepend=-np.inf) > _SAME]
    level = costs.searchsorted(-np.log(chances), "right") - 1
    effects = np.dstack([output, critical]).swapaxes(0, 1).reshape(len(level), -1)
    traits = np.column_stack([level, (effects / chances[:, None]).round(12)])
    _, first, kind, counts = np.unique(traits, True, True, True, axis=0)
    left = MAX_PAIRS
    for levels in _outer_products(costs, np.bincount(level)):
        kinds = _fillings(levels, level[first], counts, left)
        left -= len(kinds)
        matrices = kind.argsort()[kinds.argsort().argsort()].reshape(-1, *levels.shape)
        yield from np.split(matrices, range(_PAIRS_AT_ONCE, len(kinds), _PAIRS_AT_ONCE))


def _outer_products(costs: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
    """Each matrix of levels that uses level i ``counts[i]`` times, and is an outer product.

    ``costs`` are minus the logarithms of the levels' probabilities, in rising order. With rows and
    columns in that order too, the likeliest setting that is left starts a new row or a new column.
    """
    pending = [np.zeros((1, 1), int)]
    seen = set()
    while pending:
        levels = pending.pop()
        margins = (levels[0].tobytes(), levels[:, 0].tobytes())
        left = counts - np.bincount(levels.ravel(), minlength=len(counts))
        if margins in seen or left.min() < 0:
            continue
        seen.add(margins)
        if not left.any():
            if 1 not in levels.shape:
                yield levels
            continue
        for axis in (0, 1):
            wanted = costs[levels.take([0], axis)] + costs[(left > 0).argmax()] - costs[0]
            line = costs[:-1].searchsorted(wanted - _SAME)
            if abs(costs[line] - wanted).max() <= _SAME:
                pending.append(np.concatenate([levels, line], axis))


def _fillings(levels: np.ndarray, level: np.ndarray, counts: np.ndarray, most: int) -> np.ndarray:
    """The ways ``(way, cell)`` to give each cell a kind of its ``level``, ``counts`` times each.

    Equally likely rows may be swapped, and so may columns. So the first cell gets the first kind,
    and the kinds along the first row and the first column do not fall.
    """
    width = levels.shape[1]
    kinds = np.arange(len(counts))
    filled = np.zeros((1, 1), np.int16)
    left = counts[None] - (kinds == 0)
    for cell in range(1, levels.size):
        allowed = (left > 0) & (level == levels.flat[cell])
        if cell < width:
            allowed &= kinds >= filled[:, [-1]]
        elif cell % width == 0:
            allowed &= kinds >= filled[:, [-width]]
        way, kind = allowed.nonzero()
        if len(way) > most:
            raise _too_many(f"so many equally likely settings that over {MAX_PAIRS:,} pairs arise")
        filled = np.column_stack([filled[way], kind])
        left = left[way] - (kinds == kind[:, None])
    return filled


def _too_many(what: str) -> CausalExemptError:
    return CausalExemptError(
        f'splits="functions" tries each pair of functions of the latents, but they have {what}. '
        'Use splits="best", whose minimum is never lower, or a model with fewer settings.'
    )


def as_partition(matrix: np.ndarray, names: Sequence[str], shape: Sequence[int]) -> str:
    """A setting's row as a function, such as ``u: {0, 1} | {2, 3}``."""

    def written(values: Sequence[object]) -> str:
        text = ", ".join(map(str, values))
        return f"({text})" if len(values) > 1 else text

    rows = sorted(map(sorted, matrix.tolist()))
    cells = (", ".join(written(np.unravel_index(place, shape)) for place in row) for row in rows)
    return f"{written(names)}: " + " | ".join(f"{{{cell}}}" for cell in cells)
