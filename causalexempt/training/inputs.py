"""The columns that a network is fitted to, as numbers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from causalexempt.errors import CausalExemptError, as_list, check_known, quoted, warn
from causalexempt.tables.columns import UNKNOWN, Column, FrameSpelling, in_rows

# A limit on memory: each level takes a column.
_MAX_LEVELS = 1000
# The level of a missing label. No real label is blank.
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
    """Numbers, truth values and times are standardised. Labels are one-hot, and missing is one.

    Users pickle the networks that hold one, so its attributes must stay as they are.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.names = list(frame)
        columns = self._read(frame)
        places = range(len(columns))
        self.nominal = [
            place
            for place, column in enumerate(columns)
            if column.raw.dtype.kind not in "mM" and column.kind.endswith("labels")
        ]
        self.numeric = [place for place in places if place not in self.nominal]
        cells = {place: _numbers(columns[place]) for place in self.numeric}
        cells |= {place: _labels(columns[place]) for place in self.nominal}
        words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [("numbers", StandardScaler(), self.numeric), ("words", words, self.nominal)]
        self._steps = ColumnTransformer(steps).set_output(transform="default")
        self._steps.fit(pd.DataFrame(cells).sort_index(axis=1))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        # The fitted steps are applied here, since their own checks take most of a small call.
        columns = self._read(frame)
        parts = []
        if self.numeric:
            scaler = self._steps.named_transformers_["numbers"]
            numbers = np.column_stack([_numbers(columns[place]) for place in self.numeric])
            parts.append((numbers - scaler.mean_) / scaler.scale_)
        for place, known in zip(self.nominal, self._levels, strict=True):
            codes = columns[place].positions(list(known))
            unseen = frame.iloc[codes == UNKNOWN, place].unique()
            if len(unseen):
                warn(
                    f"Column {self.names[place]!r} has {quoted(unseen)}, which the training rows "
                    "did not. That counts as none of their levels."
                )
            codes = codes[:, None]
            parts.append(np.where(np.isnan(codes), known == _MISSING, codes == range(len(known))))
        return np.hstack(parts, dtype=float)

    def outputs(self, places: Sequence[int]) -> list[int]:
        """The encoded columns that come from these."""
        widths = [1] * len(self.numeric) + [len(levels) for levels in self._levels]
        sources = np.repeat([*self.numeric, *self.nominal], widths)
        return np.flatnonzero(np.isin(sources, places)).tolist()

    @property
    def _levels(self) -> list[np.ndarray]:
        return self._steps.named_transformers_["words"].categories_ if self.nominal else []

    def _read(self, frame: pd.DataFrame) -> list[Column]:
        return [
            Column(name, frame.iloc[:, place], FrameSpelling())
            for place, name in enumerate(self.names)
        ]


def _numbers(column: Column) -> np.ndarray:
    if column.raw.dtype.kind in "mM":
        numbers = np.where(column.raw.isna(), np.nan, column.raw.dt.as_unit("ms").array.asi8)
    else:
        numbers = column.numbers()
    if gaps := int((~np.isfinite(numbers)).sum()):
        raise CausalExemptError(
            f"Column {column.name!r} is NaN or infinite in {in_rows(gaps)}. Fill them, for "
            "instance with a SimpleImputer, or drop them."
        )
    return numbers


def _labels(column: Column) -> np.ndarray:
    labels = [*map(str, column.levels.categories)]
    if len(labels) > _MAX_LEVELS:
        raise CausalExemptError(
            f"Column {column.name!r} has {len(labels):,} different values, and the limit is "
            f"{_MAX_LEVELS:,}. Leave out an identifier, and merge rare levels."
        )
    return np.array([*labels, _MISSING], object)[column.levels.codes]
