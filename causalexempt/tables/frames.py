"""A pandas, Polars or Arrow frame as a source of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import tidy
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import Tally


class FrameSource:
    advice = ""

    def __init__(self, data: Any) -> None:
        self._frame: Any = data
        if not isinstance(data, pd.DataFrame):
            try:
                self._frame = nw.from_native(data)
            except nw.exceptions.DuplicateError:
                raise CausalExemptError(
                    "data has more than one column of the same name. Rename them."
                ) from None
            except TypeError:
                raise CausalExemptError(
                    "data must be a pandas, Polars or Arrow frame, or the path of a CSV, TSV, "
                    f"xlsx or Parquet file, not {type(data).__name__}."
                ) from None
        lazy = isinstance(self._frame, nw.LazyFrame)
        self._labels = list(self._frame.collect_schema() if lazy else self._frame.columns)
        self.names: Sequence[str] = [tidy(str(label)) for label in self._labels]

    def tally(self, positions: Sequence[int], bands: Mapping[int, Bands]) -> Tally:
        """The rows are in memory already, so each stands for itself."""
        wanted = sorted({0, *positions})
        if isinstance(self._frame, pd.DataFrame):
            columns = {i: self._frame.iloc[:, i].reset_index(drop=True) for i in wanted}
        else:
            chosen = self._frame.select([self._labels[i] for i in wanted])
            chosen = chosen.collect() if isinstance(chosen, nw.LazyFrame) else chosen
            columns = {i: _to_pandas(chosen[self._labels[i]]) for i in wanted}
        values = {i: _hashable(columns[i]) for i in positions}
        return Tally(values, _hashable(columns[0]), np.ones(len(columns[0]), dtype=np.int64))


def _to_pandas(series: nw.Series) -> pd.Series:
    if series.implementation.is_pyarrow() and nw.is_ordered_categorical(series):
        return series.to_native().to_pandas()
    # By way of NumPy, because Polars needs pyarrow to make a pandas frame itself.
    if isinstance(series.dtype, nw.Enum):
        words = series.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(words, series.dtype.categories, ordered=True))
    if series.dtype == nw.Categorical:
        series = series.cast(nw.String)
    return pd.Series(series.to_list() if series.dtype.is_nested() else series.to_numpy())


def _hashable(series: pd.Series) -> pd.Series:
    """Objects may be anything, even lists. Their text is read as a file's would be."""
    if series.dtype.kind != "O" or isinstance(series.dtype, pd.CategoricalDtype | pd.StringDtype):
        return series
    return series.astype(str).mask(series.isna())
