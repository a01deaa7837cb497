"""Columns as numbers that a linear learner can bend to: lines, squares, ramps and products."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from causalexempt.tables.cells import Cells
from causalexempt.tables.quantities import quantities

MOST_LEVELS = 200
_MOST_KNOTS, _MOST_STEPS = 24, 48
_MOST_MULTIPLIED = 12
# Trees work in single precision.
_LARGEST = 1e30

Block = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Features:
    """``values[row, column]``: numbers, NaN if missing, or codes of words, the commonest first."""

    values: np.ndarray
    nominal: tuple[bool, ...]

    def beside(self, numbers: np.ndarray) -> "Features":
        return Features(np.column_stack([self.values, numbers]), (*self.nominal, False))

    def joined(self, other: "Features") -> "Features":
        return Features(np.hstack([self.values, other.values]), self.nominal + other.nominal)

    def rows(self, index: np.ndarray) -> "Features":
        return Features(self.values[index], self.nominal)


def features_of(cells: Cells, names: Sequence[str], as_words: Sequence[str] = ()) -> Features:
    frame, people, columns, nominal = cells.frame, cells.people, [], []
    for name in names:
        levels, codes = frame[name].cat.categories, frame[name].cat.codes.to_numpy()
        if name in as_words:
            numbers = None
        elif levels.dtype.kind in "iufb":
            numbers = levels.to_numpy(float)
        else:
            numbers = quantities(levels.astype(str), cells.decimal)
        nominal.append(numbers is None)
        if numbers is None:
            sizes = np.bincount(codes.astype(np.int64) + 1, people)
            rank = np.argsort(np.argsort(-sizes, kind="stable"))
            columns.append(np.minimum(rank[codes.astype(np.int64) + 1], MOST_LEVELS))
        else:
            finite = numbers[np.isfinite(numbers)]
            ends = finite.min(initial=0) - 1, finite.max(initial=0) + 1
            columns.append(np.append(numbers.clip(*ends).clip(-_LARGEST, _LARGEST), np.nan)[codes])
    return Features(np.column_stack(columns).astype(float), tuple(nominal))


class Basis:
    """Blocks of terms, after an intercept. The learner shrinks each block as a whole."""

    def __init__(self, features: Features) -> None:
        self._blocks = list(_blocks(features))
        widths = [block(features.values[:1]).shape[1] for block in self._blocks]
        self.block_of = np.repeat(np.arange(len(widths) + 1), [1, *widths])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(values), 1)), *(block(values) for block in self._blocks)])


def _blocks(features: Features) -> Iterator[Block]:
    lines: list[Block] = []
    for at, (column, nominal) in enumerate(zip(features.values.T, features.nominal, strict=True)):
        distinct = np.unique(column[~np.isnan(column)])
        if np.isnan(column).any():
            yield _gaps(at)
        if len(distinct) < 2:
            continue
        if nominal and len(distinct) > 2:
            yield _indicators(at, distinct)
            continue
        lines.append(line := _line(at, column))
        yield line
        if len(distinct) > 2:
            yield _products([(line, line)])
            if len(distinct) > _MOST_STEPS:
                count = int(np.clip(len(column) ** (1 / 3), 5, _MOST_KNOTS))
                shares = np.linspace(0, 1, count)
                distinct = np.unique(np.nanquantile(column, shares, method="nearest"))
            yield _ramps(at, distinct)
    if len(lines) > 1:
        yield _products(list(combinations(lines[:_MOST_MULTIPLIED], 2)))


def _gaps(at: int) -> Block:
    return lambda values: np.isnan(values[:, [at]])


def _indicators(at: int, codes: np.ndarray) -> Block:
    return lambda values: values[:, [at]] == codes


def _line(at: int, column: np.ndarray) -> Block:
    centre, spread = np.nanmean(column), np.nanstd(column)
    return lambda values: np.nan_to_num((values[:, [at]] - centre) / spread).clip(-6, 6)


def _ramps(at: int, knots: np.ndarray) -> Block:
    """Each rises from one knot to the next, so on a column of few values they are steps."""
    widths = np.diff(knots)
    return lambda values: np.nan_to_num((values[:, [at]] - knots[:-1]) / widths).clip(0, 1) - 0.5


def _products(pairs: list[tuple[Block, Block]]) -> Block:
    return lambda values: np.hstack([first(values) * second(values) for first, second in pairs])
