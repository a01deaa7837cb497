"""Columns that are computed from others: those that the user names, and sums and ratios."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.trained.features.columns import FEW_LEVELS, CodedColumn

#: Numbers this near are the same but for rounding, even if they were stored as float32.
_TOLERANCE = 1e-6
_TRIED_ROWS = 2**8
_SEARCHED_ROWS = 2**11
_PAIRS_OF_ROWS = 8


@dataclass(frozen=True)
class Formula:
    """How the column ``name`` follows from its ``parents``."""

    name: str
    parents: tuple[str, ...]
    compute: Callable[[pd.DataFrame], Any]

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


def _agree(computed: pd.Series, cells: pd.Series) -> np.ndarray:
    if computed.dtype.kind in "biuf" and cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(float, na_value=np.nan)
        finite = np.abs(numbers[np.isfinite(numbers)])
        # A difference of large numbers keeps their rounding, however small it is itself.
        slack = _TOLERANCE * np.median(finite) if len(finite) else 0.0
        return np.isclose(computed.to_numpy(float), numbers, _TOLERANCE, slack, equal_nan=True)
    both_missing = computed.isna() & cells.isna()
    return np.asarray(both_missing | computed.astype(object).eq(cells.astype(object)), bool)


def read_derived(derived: Any, table: pd.DataFrame, labels: pd.Index) -> list[Formula]:
    """The user's formulas, parents first. Each must give its column, whose rows have ``labels``."""
    if derived is None:
        return []
    if not isinstance(derived, Mapping) or not all(map(callable, derived.values())):
        raise CausalExemptError(
            "derived takes a function for each column, such as "
            f"{{'use': lambda x: x['bill'] / x['limit']}}, not {derived!r}."
        )
    check_known(map(str, derived), list(table), kind="column", argument="derived")
    tried = np.random.default_rng(0).permutation(len(table))[:_TRIED_ROWS]
    sample = table.iloc[tried].reset_index(drop=True)
    formulas = {}
    for name, compute in derived.items():
        formula = Formula(str(name), (), compute)
        _check_agreement(formula, table, labels)
        if len(formula.disagreements(sample[: max(len(sample) // 2, 1)])):
            raise CausalExemptError(
                f"derived: the function for {name!r} looks at the other rows. Make it a function "
                "of one row, with any mean or scale as a constant."
            )
        parents = tuple(other for other in table if _needs(formula, sample, other))
        formulas[formula.name] = Formula(formula.name, parents, compute)
    try:
        return _parents_first(formulas)
    except CycleError as error:
        raise CausalExemptError(
            f"derived: {quoted(dict.fromkeys(error.args[1]))} cannot be computed, as a column "
            "depends on itself. Derive each only from other columns."
        ) from None


def _check_agreement(formula: Formula, table: pd.DataFrame, labels: pd.Index) -> None:
    wrong = formula.disagreements(table)
    if not len(wrong):
        return
    first = table.iloc[wrong[:1]]
    [computed] = np.asarray(formula.compute(table))[wrong[:1]].tolist()
    raise CausalExemptError(
        f"derived: the function for {formula.name!r} disagrees with that column in {len(wrong):,} "
        f"of {len(table):,} rows. In row {labels[wrong[:1]].tolist()[0]!r} it gives {computed!r}, "
        f"and the table has {first[formula.name].tolist()[0]!r}. It must round, and leave cells "
        "missing, as the table does."
    )


def _needs(formula: Formula, sample: pd.DataFrame, name: str) -> bool:
    """Whether it fails, or changes, without that column."""

    def without(people: pd.DataFrame) -> Any:
        return formula.compute(people.drop(columns=name))

    try:
        return len(Formula(formula.name, (), without).disagreements(sample)) > 0
    except CausalExemptError:
        return True


def find_formulas(columns: Mapping[str, CodedColumn], fixed: Collection[str]) -> list[Formula]:
    """The sums and ratios that hold in every row, parents first.

    Of the columns in one, the last is computed if it can be, and the ``fixed`` ones never are.
    """
    names = [name for name, column in columns.items() if column.is_amount]
    if len(names) < 3:
        return []
    table = pd.DataFrame({name: columns[name].cells for name in names}, copy=False)
    rows = np.random.default_rng(0).permutation(len(table))[:_SEARCHED_ROWS]
    sample = table.iloc[rows].reset_index(drop=True)
    numbers = sample.to_numpy(float, na_value=np.nan)
    varied = [at for at, name in enumerate(names) if columns[name].levels > FEW_LEVELS]
    ties = [*_sums(names, numbers), *_ratios(np.take(names, varied), numbers[:, varied])]
    found: dict[str, Formula] = {}
    for ways in ties:
        for formula in ways:
            if formula.name in fixed or formula.name in found or _reaches(formula, found):
                continue
            if not (len(formula.disagreements(sample)) or len(formula.disagreements(table))):
                found[formula.name] = formula
                break
    return _parents_first(found)


def _reaches(formula: Formula, found: Mapping[str, Formula]) -> bool:
    """Whether any of its parents is already computed from it."""
    try:
        _parents_first({**found, formula.name: formula})
    except CycleError:
        return True
    return False


def _parents_first(formulas: Mapping[str, Formula]) -> list[Formula]:
    order = TopologicalSorter({name: formula.parents for name, formula in formulas.items()})
    return [formulas[name] for name in order.static_order() if name in formulas]


def _sums(names: Sequence[str], numbers: np.ndarray) -> Iterator[list[Formula]]:
    """For each column that is a line of earlier ones, the ways to compute one from the rest."""
    # Any column is a line of as many others as there are rows.
    numbers = np.asarray(np.nan_to_num(numbers[:, : len(numbers) // 2], posinf=0.0, neginf=0.0))
    means = numbers.mean(axis=0)
    lengths = np.linalg.norm(numbers - means, axis=0)
    varied = np.flatnonzero(lengths)
    if len(varied) < 3:
        return
    triangle = np.linalg.qr((numbers - means)[:, varied] / lengths[varied], mode="r")
    dependent = np.abs(np.diag(triangle)) < _TOLERANCE
    for place in np.flatnonzero(dependent):
        earlier = np.flatnonzero(~dependent[:place])
        weights = np.linalg.lstsq(triangle[:, earlier], triangle[:, place])[0]
        used = np.abs(weights) > _TOLERANCE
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
    if abs(constant) < _TOLERANCE * np.abs(numbers[:, at]).mean():
        constant = 0.0
    return Formula(name, parents, partial(_sum, name, parents, weights, _tidy(constant)))


def _ratios(names: np.ndarray, numbers: np.ndarray) -> Iterator[list[Formula]]:
    """For each column that is a product of two others and a constant, the ways to compute one.

    Between two rows, the logarithm of a product changes by the sum of its factors' changes.
    """
    with np.errstate(all="ignore"):
        logs = np.log(np.abs(numbers))
    logs[~np.isfinite(logs)] = np.nan
    fullest = np.argsort(np.isnan(logs).sum(axis=1), kind="stable")[: 2 * _PAIRS_OF_ROWS]
    triples: set[tuple[int, ...]] = set()
    for change in logs[fullest[1::2]] - logs[fullest[:-1:2]]:
        known = np.flatnonzero(np.abs(change) > _TOLERANCE)
        if len(known) < 3:
            continue
        known = known[np.argsort(change[known])]
        first, second = known[np.stack(np.triu_indices(len(known), 1))]
        totals = change[first] + change[second]
        nearest = np.searchsorted(change[known], totals - _TOLERANCE).clip(max=len(known) - 1)
        met = np.abs(change[known[nearest]] - totals) < _TOLERANCE
        triples |= set(zip(first[met], second[met], known[nearest][met], strict=True))
    for triple in sorted(triples):
        powers = np.array([1, 1, -1])
        left = logs[:, triple] @ powers
        complete = np.flatnonzero(np.isfinite(left))
        if len(complete) < FEW_LEVELS or np.ptp(left[complete]) > _TOLERANCE:
            continue
        row = numbers[complete[0], triple]
        latest = np.argsort(triple)[::-1]
        yield [_ratio(names[list(triple)], row, powers, at) for at in latest]


def _ratio(names: np.ndarray, row: np.ndarray, powers: np.ndarray, at: int) -> Formula:
    """One column from the others, where the product of their ``powers`` is constant."""
    name = str(names[at])
    parents = tuple(np.delete(names, at).tolist())
    powers = -powers[at] * np.delete(powers, at)
    factor = _tidy(row[at] / np.prod(np.delete(row, at) ** powers))
    return Formula(name, parents, partial(_product, name, parents, powers, factor))


def _tidy(numbers: Any) -> Any:
    """Without the error of the fit, where a number has only a few figures."""
    short = np.vectorize(lambda number: float(f"{number:.4g}"), otypes=[float])(numbers)
    return np.where(np.isclose(short, numbers, _TOLERANCE, 0), short, numbers)


def _sum(
    name: str,
    parents: Sequence[str],
    weights: np.ndarray,
    constant: float,
    people: pd.DataFrame,
) -> np.ndarray:
    total = people[list(parents)].to_numpy(float, na_value=0.0) @ weights + constant
    return _like(people[name], total)


def _product(
    name: str, parents: Sequence[str], powers: np.ndarray, factor: float, people: pd.DataFrame
) -> np.ndarray:
    factors = people[list(parents)].to_numpy(float, na_value=np.nan)
    return _like(people[name], factor * np.prod(factors**powers, axis=1))


def _like(cells: pd.Series, computed: np.ndarray) -> np.ndarray:
    """A cell stays as it is if it is missing, or if the formula has no value there."""
    numbers = cells.to_numpy(float, na_value=np.nan)
    if cells.dtype.kind in "iu":
        computed = computed.round()
    return np.where(np.isfinite(computed) & ~np.isnan(numbers), computed, numbers)
