"""A file's rows in their order, typed as for any other table, with gaps left as gaps."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from causalexempt.tables.cells import TypedTable, column_names
from causalexempt.tables.columns import Column, Spelling, frequencies, is_categorical
from causalexempt.tables.files import TextSource, open_file
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import DataFile, with_counts

#: A limit on memory: the rows of a file that are read one by one, with every cell as it stands.
MAX_LISTED = 2**22
#: A number that starts with a 0, or is too long to be an amount, is a code.
_CODE = r"\s*(0[0-9]|[0-9]{19})"


def header_of(file: DataFile) -> list[str]:
    """An index is not listed, nor a column with no name, as after a last separator."""
    return [name for name in column_names(file) if name and not name.startswith("__index_level_")]


def read_rows(
    file: DataFile, columns: Mapping[str, str], limit: int, counts: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """These columns and ``counts``, and a note of all that was left out, merged or doubtful.

    Each column maps to the argument that named it.
    """
    wanted = with_counts(columns, counts)
    with open_file(file) as source:
        rows = source.list_rows(wanted, limit, as_text=True)
    table = TypedTable(source, wanted, rows)
    table.check_heading()
    frame = pd.DataFrame({name: table.columns[name].levels for name in columns})
    frame = frame.astype({name: float for name in columns if table.columns[name].kind == "numbers"})
    if counts is not None:
        frame[counts] = frequencies(table.columns[counts], rows.repeats)
    return frame, table.notes


def read_as_written(
    file: DataFile, columns: Mapping[str, str], limit: int
) -> tuple[pd.DataFrame, list[str]]:
    """These columns as they stand, by the file's row numbers, and a note of any row left out.

    Words are not tidied, and codes stay text.
    """
    with open_file(file) as source:
        rows = source.list_rows(columns, limit, as_text=False)
    table = TypedTable(source, columns, rows)
    cells = {}
    for name, column in table.columns.items():
        is_typed = name in table.as_text or not isinstance(source, TextSource)
        cells[name] = _as_written(column, is_typed, file.spelling.missing_values)
    return pd.DataFrame(cells).set_axis(rows.captions.index), rows.notes


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Files' rows as one table. Words are categoricals, and whole numbers are integers."""
    table = pd.concat(frames, ignore_index=True)
    for name, column in table.items():
        if column.dtype.kind == "f" and (column % 1 == 0).all():
            table[name] = column.astype(np.int64)
        elif column.dtype.kind == "O":
            table[name] = column.astype("category")
    return table


def banded(frame: pd.DataFrame, bands: Mapping[str, Bands]) -> dict[str, pd.Categorical]:
    """The band that each row is in, for each of these columns."""
    return {name: Column(name, frame[name], Spelling()).bands(bands[name]) for name in bands}


def _as_written(column: Column, is_typed: bool, markers: Sequence[str]) -> pd.Series:
    """Text becomes numbers or truth values only if all of it spells them plainly."""
    cells = column.raw.reset_index(drop=True)
    if is_typed and cells.dtype.kind in "iuf" and (markers or cells.hasnans):
        return cells.astype(float).mask(column.missing)
    if cells.dtype.kind != "O" or is_categorical(cells):
        return cells
    is_code = pd.Series(cells.dropna().unique()).astype(str).str.match(_CODE).any()
    is_text = is_typed or is_code or column.amounts
    if is_text or column.is_scale_with_words or column.kind == "labels":
        if markers:
            cells = cells.mask(cells.astype(str).str.strip().isin(markers))
        return cells
    if column.kind == "truth values":
        truths = pd.Series(column.levels)
        return truths.astype(object if truths.hasnans else bool)
    return pd.Series(column.exact_numbers())
