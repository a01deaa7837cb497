"""Sums of any columns, and ratios and the like of two, that hold in every row of a table."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from graphlib import CycleError
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.clock import check_time
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.features.formulas import TOLERANCE, Formula, parents_first

_SEARCHED_ROWS = 2**11
#: Pairs are sought among so many columns, the given ones first.
_MOST_OPERANDS = 2**6
#: An unrelated index orders so many pairs of rows rightly once in 2^31 times.
_PAIRS_OF_ROWS = 2**5
_MOST_DECIMALS = 6
_OPERATIONS: tuple[Callable[[Any, Any], Any], ...] = (
    np.divide,
    np.multiply,
    np.subtract,
    np.add,
    np.maximum,
    np.minimum,
)


def find_formulas(
    columns: Mapping[str, CodedColumn], given: Collection[str], leading: Collection[str]
) -> list[Formula]:
    """The formulas, parents first. Of the columns in a tie, the last is computed if it can be.

    A ``given`` column never is. Nor is a ``leading`` one, unless it follows from the given ones.
    """
    names = [name for name, column in columns.items() if column.is_amount]
    if len(names) < 2:
        return []
    table = pd.DataFrame({name: column.cells for name, column in columns.items()}, copy=False)
    rows = np.random.default_rng(0).permutation(len(table))[:_SEARCHED_ROWS]
    sample = table.iloc[rows].reset_index(drop=True)
    numbers = sample[names].to_numpy(float, na_value=np.nan)
    children = [name for name in columns if name not in given and columns[name].numbers is not None]
    of_pairs = (_of_pairs(name, columns, names[:_MOST_OPERANDS], rows) for name in children[::-1])
    found: dict[str, Formula] = {}
    for ways in chain(_sums(names, numbers), of_pairs):
        check_time()
        for formula in ways:
            name = formula.name
            is_fixed = name in leading and not set(formula.parents) <= set(given)
            if is_fixed or name in given or name in found or _reaches(formula, found):
                continue
            if not (len(formula.disagreements(sample)) or len(formula.disagreements(table))):
                found[name] = formula
                break
    return parents_first(found)


def _reaches(formula: Formula, found: Mapping[str, Formula]) -> bool:
    """Whether any of its parents is already computed from it."""
    try:
        parents_first({**found, formula.name: formula})
    except CycleError:
        return True
    return False


def _sums(names: Sequence[str], numbers: np.ndarray) -> Iterator[list[Formula]]:
    """For each column that is a line of earlier ones, the ways to compute one from the rest."""
    # Any column is a line of as many others as there are rows.
    numbers = np.where(np.isfinite(numbers), numbers, 0.0)[:, : len(numbers) // 2]
    means = numbers.mean(axis=0)
    lengths = np.linalg.norm(numbers - means, axis=0)
    varied = np.flatnonzero(lengths)
    if len(varied) < 3:
        return
    triangle = np.asarray(np.linalg.qr((numbers - means)[:, varied] / lengths[varied], mode="r"))
    dependent = np.abs(np.diag(triangle)) < TOLERANCE
    for place in np.flatnonzero(dependent):
        earlier = np.flatnonzero(~dependent[:place])
        weights = np.linalg.lstsq(triangle[:, earlier], triangle[:, place])[0]
        used = np.abs(weights) > TOLERANCE
        members = varied[np.append(earlier[used], place)]
        weights = np.append(weights[used], -1) / lengths[members]
        last = len(members) - 1
        ways = [last]
        # A part that is never negative would become so, if it were a total less the other parts.
        totals = np.flatnonzero(weights > 0)
        if len(totals) == 1 < last and numbers[:, members].min() >= 0:
            ways.insert(0, totals[0])
        yield [_line(np.take(names, members), numbers[:, members], weights, at) for at in ways]


def _line(names: np.ndarray, numbers: np.ndarray, weights: np.ndarray, at: int) -> Formula:
    """One column from the others, where ``numbers @ weights`` is constant."""
    name = str(names[at])
    parents = tuple(np.delete(names, at).tolist())
    weights = _tidy(-np.delete(weights, at) / weights[at])
    constant = np.mean(numbers[:, at] - np.delete(numbers, at, axis=1) @ weights)
    if abs(constant) < TOLERANCE * np.abs(numbers[:, at]).mean():
        constant = 0.0
    return Formula(name, parents, partial(_sum, name, parents, weights, _tidy(constant)))


def _of_pairs(
    name: str, columns: Mapping[str, CodedColumn], operands: Sequence[str], rows: np.ndarray
) -> Iterator[Formula]:
    """Each way in which the column may rise or fall with an index of two others.

    That finds a ratio however it was scaled or rounded, and its logarithm, and a flag made from it.
    """
    operands = [other for other in operands if other != name]
    values = columns[name].values(rows)
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    # Rows are paired with those of the next value up, which a merely correlated index gets wrong.
    starts = np.flatnonzero(values[order][1:] > values[order][:-1]) + 1
    if len(operands) < 2 or not len(starts):
        return
    rng = np.random.default_rng(0)
    steps = rng.integers(len(starts), size=_PAIRS_OF_ROWS)
    edges = np.concatenate([[0], starts, [len(order)]])
    places = [rng.integers(edges[steps + side], edges[steps + side + 1]) for side in (0, 1)]
    compared = rows[order[np.array(places)]]
    numbers = np.array([columns[other].values(compared) for other in operands])
    pairs = np.array(np.triu_indices(len(operands), 1))
    for operation in _OPERATIONS:
        # Dividing the other way round gives the same order only if no sign changes.
        tried = np.hstack([pairs, pairs[::-1]]) if operation is np.divide else pairs
        with np.errstate(all="ignore"):
            index = operation(*numbers[tried])
            moves = index[:, 1] - index[:, 0]
        rises = np.count_nonzero(moves > 0, axis=1)
        falls = np.count_nonzero(moves < 0, axis=1)
        is_monotone = (np.minimum(rises, falls) == 0) & (2 * (rises + falls) >= _PAIRS_OF_ROWS)
        for pair in tried.T[is_monotone][np.argsort(-rises[is_monotone], kind="stable")][:2]:
            parents = operands[pair[0]], operands[pair[1]]
            yield from _of_index(name, parents, operation, columns)


def _of_index(
    name: str, parents: tuple[str, str], operation: Any, columns: Mapping[str, CodedColumn]
) -> Iterator[Formula]:
    """As a rounded multiple of the index, or else as the cell of the row with the nearest index."""
    values = columns[name].values()
    with np.errstate(all="ignore"):
        index = operation(*(columns[parent].values() for parent in parents))
    known = np.isfinite(index) & np.isfinite(values)
    # Where the index has no value, the column must have nothing of its own to say.
    if len(np.unique(values[~np.isfinite(index) & np.isfinite(values)])) > 1:
        return
    order = np.flatnonzero(known)[np.argsort(index[known], kind="stable")]
    index = index[order]
    values = values[order]
    if not index.any():
        return
    if columns[name].is_amount:
        factor = index @ values / (index @ index)
        factors = dict.fromkeys([float(f"{factor:.2g}"), factor])
        rounded = [
            d for d in range(_MOST_DECIMALS + 1) if np.allclose(values.round(d), values, 1e-7, 0)
        ]
        for factor in factors:
            compute = partial(
                _multiple, name, parents, operation, factor, min(rounded, default=None)
            )
            yield Formula(name, parents, compute)
    steps = np.diff(values)
    has_evidence = np.count_nonzero(values != np.median(values)) >= _PAIRS_OF_ROWS
    if has_evidence and ((steps >= 0).all() or (steps <= 0).all()):
        cells = columns[name].cells.to_numpy()[order]
        yield Formula(name, parents, partial(_looked_up, name, parents, operation, index, cells))


def _index_of(parents: Sequence[str], operation: Any, people: pd.DataFrame) -> np.ndarray:
    return np.asarray(operation(*people[list(parents)].to_numpy(float, na_value=np.nan).T))


def _multiple(
    name: str,
    parents: Sequence[str],
    operation: Any,
    factor: float,
    decimals: int | None,
    people: pd.DataFrame,
) -> np.ndarray:
    computed = factor * _index_of(parents, operation, people)
    if decimals is not None:
        # A number that lies half way may have been rounded either way.
        cells = people[name].to_numpy(float, na_value=np.nan)
        is_right = np.abs(computed - cells) <= 0.5 * 10.0**-decimals + TOLERANCE * np.abs(cells)
        computed = np.where(is_right, cells, computed.round(decimals))
    return _like(people[name], computed)


def _looked_up(
    name: str,
    parents: Sequence[str],
    operation: Any,
    index: np.ndarray,
    cells: np.ndarray,
    people: pd.DataFrame,
) -> np.ndarray:
    wanted = _index_of(parents, operation, people)
    nearest = cells[np.searchsorted(index, wanted).clip(max=len(index) - 1)]
    return np.where(np.isfinite(wanted) & people[name].notna(), nearest, people[name])


def _tidy(numbers: Any) -> Any:
    """Without the error of the fit, where a number has only a few figures."""
    short = np.vectorize(lambda number: float(f"{number:.4g}"), otypes=[float])(numbers)
    return np.where(np.isclose(short, numbers, TOLERANCE, 0), short, numbers)


def _sum(
    name: str,
    parents: Sequence[str],
    weights: np.ndarray,
    constant: float,
    people: pd.DataFrame,
) -> np.ndarray:
    total = people[list(parents)].to_numpy(float, na_value=0.0) @ weights + constant
    return _like(people[name], total)


def _like(cells: pd.Series, computed: np.ndarray) -> np.ndarray:
    """A cell stays as it is if it is missing, or if the formula has no value there."""
    numbers = cells.to_numpy(float, na_value=np.nan)
    if cells.dtype.kind in "iu":
        computed = computed.round()
    return np.where(np.isfinite(computed) & ~np.isnan(numbers), computed, numbers)
