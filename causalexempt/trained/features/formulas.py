"""Columns that are computed from others: those that the user names, and those that are found.

The search finds sums of any columns, and ratios and the like of two, that hold in every row.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.work import check_time

#: Numbers this near are the same but for rounding, even if they were stored as float32.
_TOLERANCE = 1e-6
#: Those to which a column may have been rounded.
_DECIMALS = range(7)
# Limits on work: the rows on which a user's formula is probed, those that are searched, and the
# columns among which pairs are sought, the given ones first.
_TRIED_ROWS = 2**8
_SEARCHED_ROWS = 2**11
_MOST_OPERANDS = 2**6
#: An unrelated index orders so many pairs of rows rightly once in 2^31 times.
_PAIRS_OF_ROWS = 2**5
_OPERATIONS = np.divide, np.multiply, np.subtract, np.add, np.maximum, np.minimum

Compute = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True)
class Formula:
    """How the column ``name`` follows from its ``parents``."""

    name: str
    parents: tuple[str, ...]
    compute: Compute

    def applied(self, people: pd.DataFrame) -> pd.Series:
        """The column computed again. A cell that was right already stays exactly as it is."""
        cells = people[self.name]
        computed = self._computed(people)
        kept = _agree(computed, cells)
        if cells.dtype.kind in "iu" and (computed[~kept] % 1 != 0).any():
            cells = cells.astype(float)
        return cells.where(kept, computed.where(~kept, cells).astype(cells.dtype))

    def disagreements(self, people: pd.DataFrame) -> np.ndarray:
        return np.flatnonzero(~_agree(self._computed(people), people[self.name]))

    def _computed(self, people: pd.DataFrame) -> pd.Series:
        try:
            with np.errstate(all="ignore"):
                computed = self.compute(people.copy(deep=False))
            return pd.Series(np.asarray(computed), people.index)
        except Exception as error:
            raise CausalExemptError(
                f"derived: the function for {self.name!r} failed with {type(error).__name__}: "
                f"{error}. It must take a frame, and return a value for each row."
            ) from error


def some_rows(total: int, count: int | None = None) -> np.ndarray:
    """So many rows in a random order, which is the same for every seed of an audit."""
    return np.random.default_rng(0).permutation(total)[:count]


def _floats(cells: pd.Series | pd.DataFrame) -> np.ndarray:
    return cells.to_numpy(float, na_value=np.nan)


def _agree(computed: pd.Series, cells: pd.Series) -> np.ndarray:
    if computed.dtype.kind in "biuf" and cells.dtype.kind in "biuf":
        numbers = _floats(cells)
        finite = np.abs(numbers[np.isfinite(numbers)])
        # A difference of large numbers keeps their rounding, however small it is itself.
        slack = _TOLERANCE * np.median(finite) if len(finite) else 0.0
        return np.isclose(computed.to_numpy(float), numbers, _TOLERANCE, slack, equal_nan=True)
    both_missing = computed.isna() & cells.isna()
    return np.asarray(both_missing | computed.astype(object).eq(cells.astype(object)), bool)


def read_derived(derived: object, table: pd.DataFrame) -> list[Formula]:
    """The user's formulas, parents first. Each must give its column."""
    if derived is None:
        return []
    if not isinstance(derived, Mapping) or not all(map(callable, derived.values())):
        raise CausalExemptError(
            "derived takes a function for each column, such as "
            f"{{'use': lambda x: x['bill'] / x['limit']}}, not {derived!r}."
        )
    check_known(map(str, derived), list(table), kind="column", argument="derived")
    sample = table.iloc[some_rows(len(table), _TRIED_ROWS)]
    formulas = {}
    for name, compute in derived.items():
        formula = Formula(str(name), (), compute)
        wrong = formula.disagreements(table)
        if len(wrong):
            first = wrong[0]
            label = table.index.tolist()[first]
            cells = table[formula.name].astype(object)
            computed = np.asarray(compute(table), object)
            raise CausalExemptError(
                f"derived: the function for {formula.name!r} disagrees with that column in "
                f"{len(wrong):,} of {len(table):,} rows. In row {label!r} it gives "
                f"{computed[first]!r}, and the table has {cells.iloc[first]!r}. It must round, and "
                "leave cells missing, as the table does."
            )
        if len(formula.disagreements(sample.iloc[::2])):
            raise CausalExemptError(
                f"derived: the function for {name!r} looks at the other rows. Make it a function "
                "of one row, with any mean or scale as a constant."
            )
        parents = tuple(other for other in table if _needs(formula, sample, other))
        formulas[formula.name] = replace(formula, parents=parents)
    try:
        return _parents_first(formulas)
    except CycleError as error:
        raise CausalExemptError(
            f"derived: {quoted(dict.fromkeys(error.args[1]))} cannot be computed, as a column "
            "depends on itself. Derive each only from other columns."
        ) from None


def _needs(formula: Formula, sample: pd.DataFrame, name: str) -> bool:
    """Whether it fails, or changes, without that column."""

    def without(people: pd.DataFrame) -> object:
        return formula.compute(people.drop(columns=name))

    try:
        return len(replace(formula, compute=without).disagreements(sample)) > 0
    except CausalExemptError:
        return True


def _parents_first(formulas: Mapping[str, Formula]) -> list[Formula]:
    order = TopologicalSorter({name: formula.parents for name, formula in formulas.items()})
    return [formulas[name] for name in order.static_order() if name in formulas]


@np.errstate(all="ignore")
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
    rows = some_rows(len(table), _SEARCHED_ROWS)
    sample = table.iloc[rows]
    children = [name for name in columns if name not in given and columns[name].numbers is not None]
    of_pairs = (_of_pairs(name, columns, names[:_MOST_OPERANDS], rows) for name in children[::-1])
    formulas: dict[str, Formula] = {}
    for ways in chain(_sums(names, _floats(sample[names])), of_pairs):
        check_time()
        for formula in ways:
            name = formula.name
            is_fixed = name in leading and not set(formula.parents) <= set(given)
            if is_fixed or name in given or name in formulas or _is_circular(formula, formulas):
                continue
            if not (len(formula.disagreements(sample)) or len(formula.disagreements(table))):
                formulas[name] = formula
                break
    return _parents_first(formulas)


def _is_circular(formula: Formula, formulas: Mapping[str, Formula]) -> bool:
    """Whether any of its parents is already computed from it."""
    try:
        _parents_first({**formulas, formula.name: formula})
    except CycleError:
        return True
    return False


def _sums(names: Sequence[str], numbers: np.ndarray) -> Iterator[list[Formula]]:
    """For each column that is a line of earlier ones, the ways to compute one from the rest."""
    # Any column is a line of as many others as there are rows.
    numbers = np.where(np.isfinite(numbers), numbers, 0.0)[:, : len(numbers) // 2]
    centred = numbers - numbers.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varied = np.flatnonzero(lengths)
    if len(varied) < 3:
        return
    triangle: Any = np.linalg.qr(centred[:, varied] / lengths[varied], mode="r")
    dependent = np.abs(np.diag(triangle)) < _TOLERANCE
    for place in np.flatnonzero(dependent):
        earlier = np.flatnonzero(~dependent[:place])
        weights = np.linalg.lstsq(triangle[:, earlier], triangle[:, place])[0]
        used = np.abs(weights) > _TOLERANCE
        members = varied[np.append(earlier[used], place)]
        weights = np.append(weights[used], -1) / lengths[members]
        ways = [-1]
        # A part that is never negative would become so, if it were a total less the other parts.
        totals = np.flatnonzero(weights > 0)
        if len(totals) == 1 and len(members) > 2 and numbers[:, members].min() >= 0:
            ways.insert(0, totals[0])
        yield [_line(np.take(names, members), numbers[:, members], weights, way) for way in ways]


def _line(names: np.ndarray, numbers: np.ndarray, weights: np.ndarray, child: int) -> Formula:
    """One column from the others, where ``numbers @ weights`` is constant."""
    name = str(names[child])
    parents = np.delete(names, child).tolist()
    weights = _tidy(-np.delete(weights, child) / weights[child])
    constant = np.mean(numbers[:, child] - np.delete(numbers, child, axis=1) @ weights)
    if abs(constant) < _TOLERANCE * np.abs(numbers[:, child]).mean():
        constant = 0.0
    return Formula(name, tuple(parents), partial(_sum, name, parents, weights, _tidy(constant)))


def _tidy(numbers: Any) -> Any:
    """Without the error of the fit, where a number has only a few figures."""
    short = np.vectorize(lambda number: float(f"{number:.4g}"), otypes=[float])(numbers)
    return np.where(np.isclose(short, numbers, _TOLERANCE, 0), short, numbers)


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
    starts = np.flatnonzero(np.diff(values[order]) > 0) + 1
    if len(operands) < 2 or not len(starts):
        return
    rng = np.random.default_rng(0)
    steps = rng.integers(len(starts), size=_PAIRS_OF_ROWS)
    edges = np.r_[0, starts, len(order)]
    sides = np.array([steps, steps + 1])
    compared = rows[order[rng.integers(edges[sides], edges[sides + 1])]]
    numbers = np.array([columns[other].values(compared) for other in operands])
    pairs = np.array(np.triu_indices(len(operands), 1))
    for operation in _OPERATIONS:
        # Dividing the other way round gives the same order only if no sign changes.
        tried = np.hstack([pairs, pairs[::-1]]) if operation is np.divide else pairs
        index = operation(*numbers[tried])
        moves = index[:, 1] - index[:, 0]
        rises = np.count_nonzero(moves > 0, axis=1)
        falls = np.count_nonzero(moves < 0, axis=1)
        is_monotone = (np.minimum(rises, falls) == 0) & (2 * (rises + falls) >= _PAIRS_OF_ROWS)
        likeliest = np.argsort(-rises[is_monotone], kind="stable")[:2]
        for first, second in tried.T[is_monotone][likeliest]:
            yield from _of_index(name, (operands[first], operands[second]), operation, columns)


def _of_index(
    name: str, parents: tuple[str, str], operation: np.ufunc, columns: Mapping[str, CodedColumn]
) -> Iterator[Formula]:
    """As a rounded multiple of the index, or else as the cell of the row with the nearest index."""
    values = columns[name].values()
    index = operation(*(columns[parent].values() for parent in parents))
    has_index = np.isfinite(index)
    has_value = np.isfinite(values)
    # Where the index has no value, the column must have nothing of its own to say.
    if len(np.unique(values[has_value & ~has_index])) > 1:
        return
    known = np.flatnonzero(has_index & has_value)
    order = known[np.argsort(index[known], kind="stable")]
    index = index[order]
    values = values[order]
    if not index.any():
        return
    index_of = partial(_index, parents, operation)
    if columns[name].is_amount:
        fitted = index @ values / (index @ index)
        exact = (n for n in _DECIMALS if np.allclose(values.round(n), values, 1e-7, 0))
        decimals = next(exact, None)
        for factor in dict.fromkeys([float(f"{fitted:.2g}"), fitted]):
            yield Formula(name, parents, partial(_multiple, name, index_of, factor, decimals))
    steps = np.diff(values)
    has_evidence = np.count_nonzero(values != np.median(values)) >= _PAIRS_OF_ROWS
    if has_evidence and ((steps >= 0).all() or (steps <= 0).all()):
        cells = columns[name].cells.to_numpy()[order]
        yield Formula(name, parents, partial(_looked_up, name, index_of, index, cells))


# What the found formulas compute. These are no closures, so that a result can be pickled.


def _index(parents: Sequence[str], operation: np.ufunc, people: pd.DataFrame) -> np.ndarray:
    return operation(*_floats(people[list(parents)]).T)


def _multiple(
    name: str, index_of: Compute, factor: float, decimals: int | None, people: pd.DataFrame
) -> np.ndarray:
    computed = factor * index_of(people)
    if decimals is not None:
        # A number that lies half way may have been rounded either way.
        cells = _floats(people[name])
        is_right = np.abs(computed - cells) <= 0.5 * 10.0**-decimals + _TOLERANCE * np.abs(cells)
        computed = np.where(is_right, cells, computed.round(decimals))
    return _like(people[name], computed)


def _looked_up(
    name: str, index_of: Compute, index: np.ndarray, cells: np.ndarray, people: pd.DataFrame
) -> np.ndarray:
    wanted = index_of(people)
    nearest = cells.take(np.searchsorted(index, wanted), mode="clip")
    return np.where(np.isfinite(wanted) & people[name].notna(), nearest, people[name])


def _sum(
    name: str, parents: list[str], weights: np.ndarray, constant: float, people: pd.DataFrame
) -> np.ndarray:
    return _like(people[name], people[parents].to_numpy(float, na_value=0.0) @ weights + constant)


def _like(cells: pd.Series, computed: np.ndarray) -> np.ndarray:
    """A cell stays as it is if it is missing, or if the formula has no value there."""
    if cells.dtype.kind in "iu":
        computed = computed.round()
    return np.where(np.isfinite(computed) & cells.notna(), computed, _floats(cells))
