"""What a classifier is fitted to: checked, aligned, and turned into numbers."""

from collections.abc import Sequence, Sized
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from causalexempt.errors import CausalExemptError, check_known, quoted, warn
from causalexempt.tables.columns import UNKNOWN, Column, in_rows
from causalexempt.tables.frames import as_frame, is_table
from causalexempt.tables.options import FrameSpelling

MAX_LEVELS = 1000
MAX_GROUPS = 256
# The levels of a missing label, and of one that training did not have. No real label is blank.
_GAP, _UNSEEN = "", " "


def check_aligned(**given: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on their index too."""
    lengths = {name: _length(one) for name, one in given.items() if one is not None}
    for (one, rows), (name, count) in pairwise(lengths.items()):
        if rows != count:
            raise CausalExemptError(
                f"{one} has {in_rows(rows)} and {name} has {count:,}. Give both a row for each "
                "person."
            )
    indexed = {n: one for n, one in given.items() if isinstance(one, pd.DataFrame | pd.Series)}
    for (one, left), (name, right) in pairwise(indexed.items()):
        if not left.index.equals(right.index):
            raise CausalExemptError(
                f"{one} and {name} have different indexes, so their rows may be different people. "
                "Align them, or pass .to_numpy() if the order is right."
            )


def _length(given: Any) -> int:
    if getattr(given, "shape", None):
        return int(given.shape[0])
    if is_table(given):
        return len(as_frame(given, "X"))
    return len(given if isinstance(given, Sized) else np.asarray(given))


def group_columns(sensitive_features: Any) -> pd.DataFrame:
    if is_table(own := sensitive_features):
        return as_frame(own, "sensitive_features")
    own = own if isinstance(own, pd.Series | pd.Categorical) else np.asarray(own, object)
    if own.ndim not in (1, 2):
        raise CausalExemptError(
            "sensitive_features takes each person's group, such as table['sex'], not a name."
        )
    return pd.DataFrame(own).infer_objects()


def group_codes(groups: pd.DataFrame) -> np.ndarray:
    """A code for each combination of the protected columns."""
    names = [own if isinstance(own, str) else "sensitive_features" for own in groups]
    columns = [_read(name, groups.iloc[:, at]) for at, name in enumerate(names)]
    for column in columns:
        if gaps := int(column.missing.sum()):
            written = quoted(column.markers) or "NaN"
            raise CausalExemptError(
                f"sensitive_features is missing ({written}) in {in_rows(gaps)}. Drop them, or fill "
                "in a level such as 'unknown'."
            )
    codes = pd.MultiIndex.from_arrays([column.levels.codes for column in columns]).factorize()[0]
    for note in (note for column in columns for note in column.notes):
        warn(note)
    if not 0 < codes.max() < MAX_GROUPS:
        raise CausalExemptError(
            f"sensitive_features must make from 2 to {MAX_GROUPS} groups, and makes "
            f"{codes.max() + 1:,}. " + ("Cut numbers into bands." if codes.any() else "Check it.")
        )
    return codes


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
