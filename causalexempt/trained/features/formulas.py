"""Columns that are computed from others, and those of them that the user names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted

#: Numbers this near are the same but for rounding, even if they were stored as float32.
TOLERANCE = 1e-6
_TRIED_ROWS = 2**8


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
        slack = TOLERANCE * np.median(finite) if len(finite) else 0.0
        return np.isclose(computed.to_numpy(float), numbers, TOLERANCE, slack, equal_nan=True)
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
        return parents_first(formulas)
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


def parents_first(formulas: Mapping[str, Formula]) -> list[Formula]:
    order = TopologicalSorter({name: formula.parents for name, formula in formulas.items()})
    return [formulas[name] for name in order.static_order() if name in formulas]
