"""A table of estimates, from which every frame, export and interval of a result is read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError, as_list, check_known, quoted
from causalexempt.estimates.contrast import group_label, group_name
from causalexempt.estimates.intervals import Ends, Quantity, check_level

if TYPE_CHECKING:
    import pandas as pd

Key = tuple[Any, ...]
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Estimates:
    """Rows whose cells are plain values, or quantities that carry their intervals.

    Attributes
    ----------
    names
        The levels of the index, of which each record has its key.
    without_ends
        The quantities that get no columns for the ends of their 95% intervals.
    """

    names: tuple[str, ...]
    records: Sequence[tuple[Key, Row]] = ()
    without_ends: tuple[str, ...] = ()
    columns_if_empty: tuple[str, ...] = ()

    def quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        for key, row in self.records:
            for name, cell in row.items():
                if hasattr(cell, "interval"):
                    yield name, key, cell

    def frame(self) -> pd.DataFrame:
        import numpy as np
        import pandas as pd

        index = pd.MultiIndex.from_tuples([key for key, _ in self.records], names=self.names)
        if index.nlevels == 1:
            index = index.get_level_values(0)
        rows = [self._columns(row) for _, row in self.records]
        empty = {name: np.zeros(0, bool) for name in self.columns_if_empty}
        return pd.DataFrame(rows or empty).set_axis(index)

    def plain(self, index_name: str = "group") -> list[dict[str, Any]]:
        """Fit for JSON, which has no NaN or infinity. The index is a mapping, under its name."""
        return [
            {index_name: dict(zip(self.names, plain_label(key), strict=True))}
            | {name: finite_or_none(value) for name, value in self._columns(row).items()}
            for key, row in self.records
        ]

    def _columns(self, row: Row) -> dict[str, Any]:
        columns = {}
        for name, cell in row.items():
            columns[name] = getattr(cell, "value", cell)
            if hasattr(cell, "interval") and name not in self.without_ends:
                columns[f"{name}_lower"], columns[f"{name}_upper"] = cell.interval()
        return columns


def find_interval(
    quantities: Sequence[tuple[str, Key, Quantity]], name: str, level: float, group: Any
) -> Ends:
    """That of the quantity with this name, in the row that ``group`` labels or the only one."""
    names = list(dict.fromkeys(column for column, _, _ in quantities))
    check_known([name], names, kind="estimate", argument="interval")
    check_level(level)
    rows = [(key, number) for column, key, number in quantities if column == name]
    # A later frame may have the same column with a longer index, as the slices have.
    keys = [key for key, _ in rows if len(key) == len(rows[0][0])]
    choice = f"Choose from {quoted(map(group_label, keys))}." if keys[0] else "Leave group out."
    if group is None and len(keys) > 1:
        raise CausalExemptError(f"{name!r} has several rows, so it needs a group. {choice}")
    wanted = keys[0] if group is None else tuple(as_list(group))
    for key, number in rows:
        if key == wanted or group_name(key) == group_name(wanted):
            low, high = number.interval(level)
            return float(low), float(high)
    raise CausalExemptError(f"group: {name!r} has no row {group!r}. {choice}")


def plain_label(label: Any) -> Any:
    """A level, or a tuple of them, as JSON can hold it."""
    if isinstance(label, tuple):
        return list(map(plain_label, label))
    if isinstance(label, str | int | float | None) and label not in (math.inf, -math.inf):
        return label
    return str(label)


def finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
