"""Where rows come from: what files and frames have in common, and whatever holds one in memory."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.tables.columns import Column, FrameSpelling, Spelling, frequencies, tidy
from causalexempt.tables.numbers import Bands

# A limit on memory.
MAX_DENSE_CELLS = 2**28


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the rows and columns of a file are. The defaults suit a UTF-8 CSV or TSV."""

    names: tuple[str, ...] | None = None
    skip: int = 0
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.skip, Integral) or self.skip < 0:
            raise CausalExemptError(f"skip takes a number of lines, 0 or more, not {self.skip!r}.")
        if self.names == ():
            raise CausalExemptError(
                "names is empty. Give a name for every column, or leave it out."
            )
        mark = self.delimiter
        is_character = isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n'
        if not is_character and mark not in (None, r"\t"):
            raise CausalExemptError(
                f"delimiter takes one character, such as ';', ' ' or '\\t', not {mark!r}."
            )


@dataclass(frozen=True)
class DataFile:
    """A path, with what the user says about the table that the table cannot say itself."""

    path: Path
    layout: Layout
    spelling: Spelling


@dataclass(frozen=True)
class RawRows:
    """Rows as they were written.

    Attributes
    ----------
    captions
        The table's first column, wherever it might say "Total".
    repeats
        How many times each row occurs.
    markers
        By column, the words for a missing value that became NaN among its numbers.
    greatest
        By column, the greatest number that another of its band stands for, if there is one.
    """

    columns: dict[str, pd.Series]
    captions: pd.Series
    repeats: np.ndarray
    notes: list[str]
    markers: dict[str, list[str]] = field(default_factory=dict)
    greatest: dict[str, list[float]] = field(default_factory=dict)


class RowSource:
    """Named columns whose distinct rows can be counted.

    Attributes
    ----------
    advice
        What to try when a column is not among ``names``.
    """

    names: list[str]
    spelling: Spelling
    advice = ""

    def count_rows(self, wanted: Mapping[str, str], bands: Mapping[str, Bands]) -> RawRows:
        """In a column with bands, a number may be replaced by a lesser one of its band."""
        raise NotImplementedError

    @property
    def literal(self) -> list[int]:
        """The places of the columns whose values are categories exactly as typed."""
        return [self.places({name: "as_text"})[name] for name in self.spelling.as_text]

    def places(self, wanted: Mapping[str, str]) -> dict[str, int]:
        """The place of each column. ``wanted`` maps each to the argument that named it."""
        name_at: dict[int, str] = {}
        for name, argument in wanted.items():
            places = find_column(self.names, name)
            if not places:
                check_known(
                    [name], self.names, kind="column", argument=argument, advice=self.advice
                )
            if len(places) > 1:
                raise CausalExemptError(
                    f"{argument}: {len(places)} columns are called {name!r}. Rename them."
                )
            [place] = places
            if name_at.setdefault(place, name) != name:
                raise CausalExemptError(
                    f"{argument}: {name!r} and {name_at[place]!r} are both the column "
                    f"{self.names[place]!r}. A column can have only one role."
                )
        return {name: place for place, name in name_at.items()}


class FrameSource(RowSource):
    """Of another library's frame, only the columns that are asked for are converted."""

    def __init__(self, data: Any, spelling: Spelling, advice: str = "") -> None:
        self.spelling = spelling
        self.advice = advice
        self._frame = _foreign_frame(data)
        if self._frame is None:
            self._frame = as_frame(data, "data")
        self.names = [tidy(str(label)) for label in _labels(self._frame)]

    def count_rows(self, wanted: Mapping[str, str], bands: Mapping[str, Bands]) -> RawRows:
        """The rows are in memory already, so each stands for itself."""
        places = self.places(wanted)
        taken = sorted({0, *places.values()})
        if isinstance(self._frame, pd.DataFrame):
            frame = self._frame.iloc[:, taken].reset_index(drop=True)
        else:
            frame = _collected(self._frame, [_labels(self._frame)[place] for place in taken])
        columns = {name: frame.iloc[:, taken.index(place)] for name, place in places.items()}
        return RawRows(columns, frame.iloc[:, 0], np.broadcast_to(1, len(frame)), [])


def find_column(names: Sequence[str], name: str) -> list[int]:
    """The places of the columns called ``name`` or, failing that, so called in another case."""
    name = tidy(name)
    alike = [place for place, header in enumerate(names) if header.casefold() == name.casefold()]
    return [place for place in alike if names[place] == name] or alike


def with_counts(wanted: Mapping[str, str], counts: str | None) -> Mapping[str, str]:
    if counts is None:
        return wanted
    return {**wanted, counts: "counts"}


def named_columns(
    frame: pd.DataFrame, wanted: Mapping[str, str], counts: str | None, advice: str = ""
) -> tuple[dict[str, pd.Series], np.ndarray, list[str]]:
    """The ``wanted`` columns, the people in each row, and the names of the other columns."""
    places = FrameSource(frame, FrameSpelling(), advice).places(with_counts(wanted, counts))
    people = np.ones(len(frame))
    if counts is not None:
        people = frequencies(Column(counts, frame.iloc[:, places[counts]], FrameSpelling()), people)
    others = [str(name) for place, name in enumerate(frame) if place not in places.values()]
    return {name: frame.iloc[:, places[name]] for name in wanted}, people, others


def is_table(data: Any) -> bool:
    """Whether ``as_frame`` takes it as anything but a plain array."""
    if isinstance(data, pd.DataFrame | Mapping):
        return True
    return _is_sparse(data) or _foreign_frame(data) is not None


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
    frame = _foreign_frame(data)
    if frame is None:
        raise CausalExemptError(
            f"{argument} must be a pandas, Polars or Arrow frame, a dict of columns or a 2-D "
            f"array, not {type(data).__name__}."
        )
    return _collected(frame, _labels(frame))


def _is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def _foreign_frame(data: Any) -> Any:
    """A frame of another library than pandas, as Narwhals wraps it. None for anything else."""
    if isinstance(data, pd.DataFrame):
        return None
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise CausalExemptError(
            "The table has more than one column of the same name. Rename them."
        ) from None
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return frame
    return None


def _labels(frame: Any) -> list[Any]:
    if isinstance(frame, pd.DataFrame):
        return list(frame)
    return frame.collect_schema().names()


def _collected(frame: Any, names: list[str]) -> pd.DataFrame:
    frame = frame.select(names)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return pd.DataFrame({name: _to_pandas(frame[name]) for name in names})


def _of_columns(data: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    """A single value is a column of one row. Rows are matched by position."""
    columns: dict[Any, pd.Series] = {}
    for name, cells in data.items():
        if not isinstance(cells, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            cells = _as_array(cells)
        if cells.ndim != 1 or any(len(other) != len(cells) for other in columns.values()):
            raise CausalExemptError(f"{argument}: each column must be flat, and all of one length.")
        columns[name] = pd.Series(cells).reset_index(drop=True).infer_objects()
    return pd.DataFrame(columns)


def _as_array(cells: Any) -> pd.Series | np.ndarray:
    series = nw.from_native(cells, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _to_pandas(series)
    return np.atleast_1d(np.asarray(cells, None if hasattr(cells, "dtype") else object))


def _to_pandas(series: nw.Series) -> pd.Series:
    if series.dtype == nw.Categorical:
        return series.to_native().to_pandas()
    if isinstance(series.dtype, nw.Enum):
        words = series.cast(nw.String).to_numpy()
        return pd.Series(pd.Categorical(words, series.dtype.categories, ordered=True))
    # NumPy would make floats of whole numbers beside a null, and so confuse long codes.
    is_long = series.dtype.is_integer() and series.null_count() and (series.abs() >= 2**53).any()
    if series.dtype.is_nested() or is_long:
        return pd.Series(series.to_list(), dtype=object)
    return pd.Series(series.to_numpy())
