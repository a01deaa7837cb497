"""The columns that a network is fitted to, as numbers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from causalexempt.errors import CausalExemptError, check_known, quoted, warn
from causalexempt.tables.columns import UNKNOWN, Column, in_rows
from causalexempt.tables.options import FrameSpelling

MAX_LEVELS = 1000
# The levels of a missing label, and of one that training did not have. No real label is blank.
_GAP, _UNSEEN = "", " "


def positions(chosen: Any, columns: Sequence[Any], argument: str) -> list[int]:
    """The places of columns that were given by name, or by place if they have no names."""
    listed = [chosen] if isinstance(chosen, str | Integral) else list(chosen)
    named = all(isinstance(column, str) for column in columns)
    found = []
    for one in listed:
        if isinstance(one, Integral) and 0 <= int(one) < len(columns):
            found.append(int(one))
        elif named:
            check_known([one], columns, kind="column", argument=argument)
            found.append(columns.index(one))
        else:
            raise CausalExemptError(
                f"{argument}: there is no column {one!r}. X has no column names, so give places "
                f"from 0 to {len(columns) - 1}. In a Pipeline, set_output(transform='pandas') "
                "keeps the names."
            )
    return list(dict.fromkeys(found))


class Encoder:
    """Numbers and truth values are standardised, and labels one-hot, with missing as a label."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.names = list(frame)
        columns = [_read(name, frame.iloc[:, at]) for at, name in enumerate(self.names)]
        self.nominal = [at for at, own in enumerate(columns) if own.kind.endswith("labels")]
        self.numeric = [at for at in range(len(self.names)) if at not in self.nominal]
        cells = {at: _numbers(columns[at]) for at in self.numeric}
        cells |= {at: _labels(columns[at]) for at in self.nominal}
        words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [("numbers", StandardScaler(), self.numeric), ("words", words, self.nominal)]
        self._steps = ColumnTransformer(steps).set_output(transform="default")
        self._steps.fit(pd.DataFrame(cells).sort_index(axis=1))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        cells = {at: _numbers(_read(self.names[at], frame.iloc[:, at])) for at in self.numeric}
        for at, known in zip(self.nominal, self._levels, strict=True):
            places = _read(self.names[at], frame.iloc[:, at]).positions(list(known))
            if (new := places == UNKNOWN).any():
                warn(
                    f"Column {self.names[at]!r} has {quoted(frame.iloc[:, at][new].unique())}, "
                    "which the training rows did not. That counts as none of their levels."
                )
            places = np.nan_to_num(places, nan=len(known)).astype(np.intp)
            cells[at] = np.array([*known, _GAP, _UNSEEN], object)[places]
        return np.asarray(self._steps.transform(pd.DataFrame(cells).sort_index(axis=1)), float)

    def outputs(self, columns: Sequence[int]) -> list[int]:
        """The encoded columns that come from these."""
        widths = [1] * len(self.numeric) + [len(levels) for levels in self._levels]
        sources = np.repeat([*self.numeric, *self.nominal], widths)
        return np.flatnonzero(np.isin(sources, columns)).tolist()

    @property
    def _levels(self) -> list[np.ndarray]:
        return self._steps.named_transformers_["words"].categories_ if self.nominal else []


def _read(name: Any, cells: pd.Series) -> Column:
    return Column(name, cells, FrameSpelling())


def _numbers(column: Column) -> np.ndarray:
    if gaps := int((~np.isfinite(numbers := column.numbers())).sum()):
        raise CausalExemptError(
            f"Column {column.name!r} is NaN or infinite in {in_rows(gaps)}. Fill them, for "
            "instance with a SimpleImputer, or drop them."
        )
    return numbers


def _labels(column: Column) -> np.ndarray:
    if column.raw.dtype.kind in "mM":
        warn(
            f"Column {column.name!r} holds dates, each of which is a label. A number may be better."
        )
    if (count := len(column.levels.categories)) > MAX_LEVELS:
        raise CausalExemptError(
            f"Column {column.name!r} has {count:,} different values, and the limit is "
            f"{MAX_LEVELS:,}. Leave out an identifier, and merge rare levels."
        )
    return np.array([*map(str, column.levels.categories), _GAP], object)[column.levels.codes]
