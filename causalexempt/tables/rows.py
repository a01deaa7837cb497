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


@dataclass(frozen=True)
class DataFile:
    path: Path
    layout: Layout
    spelling: Spelling

    def names(self) -> list[str]:
        """A column with no name, such as an index or one after a last separator, is not listed."""
        return [name for name in column_names(self.path, self.layout, self.spelling) if name]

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
