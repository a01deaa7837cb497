"""How a frame held a column, kept as data that JSON can hold, to give simulated people the same."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.tables.columns import is_categorical

_CELLS = (str, Real, Decimal, np.bool_)


def dtype_as_data(column: pd.Series, name: str) -> dict[str, Any]:
    dtype = column.dtype
    if is_categorical(column):
        return {"categories": _index_as_data(dtype.categories, name), "ordered": dtype.ordered}
    kinds = set(map(type, column.dropna())) if dtype.kind == "O" else ()
    odd = [kind.__name__ for kind in kinds if not issubclass(kind, _CELLS)]
    if odd:
        raise CausalExemptError(
            f"Column {name!r} holds values of the type {min(odd)!r}. Make it all numbers or all "
            "text; give a date as a number, such as an age."
        )
    # Arrow's own names for text and decimals do not parse.
    if dtype.kind in "biufmM" or isinstance(dtype, pd.StringDtype):
        return {"name": str(dtype)}
    return {"name": "object"}


def dtype_from_data(data: Mapping[str, Any]) -> Any:
    if "categories" in data:
        return pd.CategoricalDtype(_index_from_data(data["categories"]), data["ordered"])
    return pd.api.types.pandas_dtype(data["name"])


def typed_like(column: pd.Series, dtype: Any) -> pd.Series:
    """Simulated values in a table's dtype. Whole numbers stay within its range."""
    if column.dtype is dtype:
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        if not is_categorical(column):
            # A float32 category is not equal to the float64 that it prints as.
            if dtype.categories is not None and dtype.categories.dtype == np.float32:
                column = column.astype(np.float32)
            column = column.astype("category")
        if dtype.categories is None:
            return column
        return column.cat.set_categories(dtype.categories, ordered=dtype.ordered)
    if is_categorical(column):
        column = column.astype(dtype if column.hasnans else column.cat.categories.dtype)
    if dtype.kind in "iu" and column.dtype.kind in "iuf":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        column = column.round().clip(limits.min, limits.max)
    return column.astype(dtype)


def _index_as_data(index: pd.Index, name: str) -> dict[str, Any]:
    if isinstance(index, pd.IntervalIndex):
        ends = {end: _index_as_data(getattr(index, end), name) for end in ("left", "right")}
        return ends | {"closed": index.closed}
    cells = index
    if isinstance(index, pd.PeriodIndex):
        return {"dtype": {"name": str(index.dtype)}, "values": index.astype(str).tolist()}
    if index.dtype.kind in "mM":
        cells = index.astype(str)
    values = [float(cell) if isinstance(cell, Decimal) else cell for cell in cells.tolist()]
    return {"dtype": dtype_as_data(index.to_series(), name), "values": values}


def _index_from_data(data: Mapping[str, Any]) -> pd.Index:
    if "closed" in data:
        left = _index_from_data(data["left"])
        right = _index_from_data(data["right"])
        return pd.IntervalIndex.from_arrays(left, right, data["closed"])
    return pd.Index(data["values"], dtype=object).astype(dtype_from_data(data["dtype"]))
