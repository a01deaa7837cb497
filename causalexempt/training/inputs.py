"""The columns that a network is fitted to, as numbers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from causalexempt.errors import CausalExemptError, as_list, check_known, quoted, warn
from causalexempt.tables.columns import UNKNOWN, Column, in_rows
from causalexempt.tables.options import FrameSpelling

# A limit on memory: each level takes a column.
_MAX_LEVELS = 1000
# The level of a missing label, which sorts first. No real label is blank.
_MISSING = ""


def positions(chosen: Any, frame: pd.DataFrame, argument: str) -> list[int]:
    """The places of columns that were given by name, or by place if they have no names."""
    names = list(frame)
    places = []
    for column in as_list(chosen):
        if isinstance(column, Integral) and 0 <= int(column) < len(names):
            places.append(int(column))
        elif has_names(frame):
            check_known([column], names, kind="column", argument=argument)
            places.append(names.index(column))
        else:
            raise CausalExemptError(
                f"{argument}: there is no column {column!r}. X has no column names, so give places "
                f"from 0 to {len(names) - 1}. In a Pipeline, set_output(transform='pandas') "
                "keeps the names."
            )
    return list(dict.fromkeys(places))


def has_names(frame: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in frame)


class Encoder:
    """Numbers and truth values are standardised, and labels one-hot, with missing as a label.

    Attributes
    ----------
    numeric
        The places of the columns of numbers, which are encoded first.
    nominal
        The levels of each other column, by its place.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.names = list(frame)
        columns = self._read(frame)
        self.nominal = {
            place: _levels(column)
            for place, column in enumerate(columns)
            if column.kind.endswith("labels")
        }
        self.numeric = [place for place in range(len(columns)) if place not in self.nominal]
        if self.numeric:
            self.scaler = StandardScaler().fit(self._numbers(columns))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        columns = self._read(frame)
        parts = []
        if self.numeric:
            parts.append((self._numbers(columns) - self.scaler.mean_) / self.scaler.scale_)
        for place, levels in self.nominal.items():
            codes = columns[place].positions(levels)
            unseen = frame.iloc[codes == UNKNOWN, place].unique()
            if len(unseen):
                warn(
                    f"Column {self.names[place]!r} has {quoted(unseen)}, which the training rows "
                    "did not. That counts as none of their levels."
                )
            if _MISSING in levels:
                codes = np.nan_to_num(codes)
            parts.append(codes[:, None] == np.arange(len(levels)))
        return np.hstack(parts, dtype=float)

    def outputs(self, places: Sequence[int]) -> list[int]:
        """The encoded columns that come from these."""
        sources = self.numeric + [place for place, levels in self.nominal.items() for _ in levels]
        return np.flatnonzero(np.isin(sources, places)).tolist()

    def _read(self, frame: pd.DataFrame) -> list[Column]:
        return [
            Column(name, frame.iloc[:, place], FrameSpelling())
            for place, name in enumerate(self.names)
        ]

    def _numbers(self, columns: list[Column]) -> np.ndarray:
        numbers = np.column_stack([columns[place].numbers() for place in self.numeric])
        for place, gaps in zip(self.numeric, (~np.isfinite(numbers)).sum(0), strict=True):
            if gaps:
                raise CausalExemptError(
                    f"Column {self.names[place]!r} is NaN or infinite in {in_rows(gaps)}. Fill "
                    "them, for instance with a SimpleImputer, or drop them."
                )
        return numbers


def _levels(column: Column) -> list[str]:
    """The labels that occur, in order."""
    if column.raw.dtype.kind in "mM":
        warn(
            f"Column {column.name!r} holds dates, each of which is a label. A number may be better."
        )
    labels = [*map(str, column.levels.categories)]
    if len(labels) > _MAX_LEVELS:
        raise CausalExemptError(
            f"Column {column.name!r} has {len(labels):,} different values, and the limit is "
            f"{_MAX_LEVELS:,}. Leave out an identifier, and merge rare levels."
        )
    # A missing label has the code -1.
    labels.append(_MISSING)
    return sorted({labels[code] for code in np.unique(column.levels.codes)})
