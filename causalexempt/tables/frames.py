"""Whatever holds a table in memory, as a pandas frame or a source of rows."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import Column, frequencies, tidy
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import FrameSpelling
from causalexempt.tables.source import Tally, column_positions

MAX_DENSE_CELLS = 2**28


def is_table(data: Any) -> bool:
    """Whether ``as_frame`` takes it as anything but a plain array."""
    return isinstance(data, pd.DataFrame | Mapping) or _is_sparse(data) or _lazy(data) is not None


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    """A pandas, Polars or Arrow frame, a dict of columns, an array or a sparse matrix."""
    if isinstance(data, pd.DataFrame):
        return data
    if _is_sparse(data):
        if data.shape[0] * data.shape[-1] > MAX_DENSE_CELLS:
            raise CausalExemptError(
                f"{argument} is a sparse matrix of the shape {data.shape}, and the limit is "
                f"{MAX_DENSE_CELLS:,} cells. Merge rare levels, or use fewer columns."
            )
        data = data.toarray()
    if isinstance(data, Mapping):
        return _of_columns(data, argument)
    if isinstance(data, np.ndarray) and (data.ndim == 2 or data.dtype.names):
        return pd.DataFrame(data)
    if (frame := _lazy(data)) is None:
        raise CausalExemptError(
            f"{argument} must be a pandas, Polars or Arrow frame, a dict of columns or a 2-D "
            f"array, not {type(data).__name__}."
        )
    return _collected(frame, frame.collect_schema().names())


def named_columns(
    frame: pd.DataFrame, wanted: Mapping[str, str], counts: str | None, advice: str = ""
) -> tuple[dict[str, pd.Series], np.ndarray, list[str]]:
    """The ``wanted`` columns, the people in each row, and the names of the other columns."""
    asked = {**wanted} if counts is None else {**wanted, counts: "counts"}
    at, people = column_positions(FrameSource(frame, advice), asked), np.ones(len(frame))
    if counts is not None:
        people = frequencies(Column(counts, frame.iloc[:, at[counts]], FrameSpelling()), people)
    others = [str(name) for place, name in enumerate(frame) if place not in at.values()]
    return {name: frame.iloc[:, at[name]] for name in wanted}, people, others


class FrameSource:
    def __init__(self, data: Any, advice: str = "") -> None:
        self.advice = advice
        lazy = None if isinstance(data, pd.DataFrame) else _lazy(data)
        self._frame: Any = as_frame(data, "data") if lazy is None else lazy
        self._labels = list(self._frame if lazy is None else lazy.collect_schema())
        self.names: Sequence[str] = [tidy(str(label)) for label in self._labels]

    def tally(self, positions: Sequence[int], bands: Mapping[int, Bands]) -> Tally:
        """The rows are in memory already, so each stands for itself."""
        wanted = sorted({0, *positions})
        if isinstance(self._frame, pd.DataFrame):
            frame = self._frame.iloc[:, wanted].reset_index(drop=True)
        else:
            frame = _collected(self._frame, [self._labels[i] for i in wanted])
        values = {i: frame.iloc[:, wanted.index(i)] for i in positions}
        return Tally(values, frame.iloc[:, 0], np.ones(len(frame), dtype=np.int64))


def _is_sparse(data: Any) -> bool:
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(data)


def _lazy(data: Any) -> Any:
    """Another library's frame, from which only some columns need be converted. None if not one."""
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise CausalExemptError(
            "The table has more than one column of the same name. Rename them."
        ) from None
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def _collected(frame: Any, names: Iterable[str]) -> pd.DataFrame:
    chosen = frame.select(list(names))
    chosen = chosen.collect() if isinstance(chosen, nw.LazyFrame) else chosen
    return pd.DataFrame({name: _to_pandas(chosen[name]) for name in chosen.columns})


def _of_columns(data: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    """A single value is a column of one row. Rows are matched by position."""
    columns: dict[Any, pd.Series] = {}
    for name, given in data.items():
        if isinstance(own := nw.from_native(given, series_only=True, pass_through=True), nw.Series):
            given = given if isinstance(given, pd.Series) else _to_pandas(own)
        elif not isinstance(given, pd.api.extensions.ExtensionArray | pd.Index):
            given = np.atleast_1d(np.asarray(given, None if hasattr(given, "dtype") else object))
        if given.ndim != 1 or any(len(other) != len(given) for other in columns.values()):
            raise CausalExemptError(f"{argument}: each column must be flat, and all of one length.")
        columns[name] = pd.Series(given).reset_index(drop=True).infer_objects()
    return pd.DataFrame(columns)


def _to_pandas(series: nw.Series) -> pd.Series:
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        return series.to_native().to_pandas()
    # By way of NumPy, because Polars needs pyarrow to make a pandas frame itself.
    if isinstance(series.dtype, nw.Enum):
        words = series.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(words, series.dtype.categories, ordered=True))
    if series.dtype == nw.Categorical:
        return pd.Series(series.cast(nw.String).to_numpy(), dtype="category")
    return pd.Series(series.to_list() if series.dtype.is_nested() else series.to_numpy())
