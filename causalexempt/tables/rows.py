"""A file's rows in their order, typed as for any other table, with gaps left as gaps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.tables.cells import column_names, read_table
from causalexempt.tables.columns import Column, frequencies
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import Layout, Spelling

#: A number that starts with a 0, or is too long to be an amount, is a code.
_CODE = r"\s*(0[0-9]|[0-9]{19})"


@dataclass(frozen=True)
class DataFile:
    path: Path
    layout: Layout
    spelling: Spelling

    def names(self) -> list[str]:
        """An index is not listed, nor a column with no name, as after a last separator."""
        names = column_names(self.path, self.layout, self.spelling)
        return [name for name in names if name and not name.startswith("__index_level_")]

    def rows(
        self, columns: Collection[str], counts: str | None, limit: int
    ) -> tuple[pd.DataFrame, list[str]]:
        """These columns and ``counts``, and a note of all that was left out, merged or doubtful."""
        named = columns if isinstance(columns, Mapping) else dict.fromkeys(columns, "MODEL")
        wanted = {**named} | ({} if counts is None else {counts: "counts"})

        def listing(source: Any, at: dict[str, int]) -> Any:
            return source.listing(list(at.values()), limit)

        table = read_table(self.path, wanted, self.layout, self.spelling, listing)
        table.check_people(np.ones(len(table.tally.rows), bool), counted=counts is not None)
        typed = {name: _plain(table.columns[name]) for name in columns}
        if counts is not None:
            typed[counts] = frequencies(table.columns[counts], table.tally.rows)
        return pd.DataFrame(typed), table.notes

    def cells(self, columns: Mapping[str, str], limit: int) -> tuple[pd.DataFrame, list[str]]:
        """These columns as they stand, by the file's row numbers, and a note of any row left out.

        Each maps to the argument that named it. Words are not tidied, and codes stay text.
        """
        sources = []

        def listing(source: Any, at: dict[str, int]) -> Any:
            sources.append(source)
            return source.listing(list(at.values()), limit, as_text=False)

        table = read_table(self.path, columns, self.layout, self.spelling, listing)
        index = table.tally.captions.index
        table.check_people(np.ones(len(index), bool), counted=True)
        cells = {}
        for name, column in table.columns.items():
            is_typed = not sources[-1].is_text or name in table.as_text
            cells[name] = _as_written(column, is_typed, self.spelling.missing_values)
        return pd.DataFrame(cells).set_axis(index), list(table.tally.notes)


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
    return {name: Column(name, frame[name], Spelling()).bands(own) for name, own in bands.items()}


def _plain(column: Column) -> pd.Series:
    values = pd.Series(column.levels)
    return values.astype(float) if column.kind == "numbers" else values


def _as_written(column: Column, is_typed: bool, markers: Sequence[str]) -> pd.Series:
    """Text becomes numbers or truth values only if all of it spells them plainly."""
    cells = column.raw.reset_index(drop=True)
    if is_typed and cells.dtype.kind in "iuf" and (markers or cells.hasnans):
        return cells.astype(float).mask(column.missing)
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    is_code = pd.Series(cells.dropna().unique()).astype(str).str.match(_CODE).any()
    if is_typed or is_code or column.is_scale_with_words or column.kind == "labels":
        return cells.mask(cells.astype(str).str.strip().isin(markers)) if markers else cells
    if column.kind == "truth values":
        truths = pd.Series(column.levels)
        return truths.astype(object if truths.hasnans else bool)
    return pd.Series(column.exact_numbers())
