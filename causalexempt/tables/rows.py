"""A file's rows in their order, typed as for any other table, with gaps left as gaps."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.tables.cells import column_names, column_position, frequencies
from causalexempt.tables.columns import Column, tidy
from causalexempt.tables.files import open_file
from causalexempt.tables.options import Layout, Spelling
from causalexempt.tables.summaries import check_no_heading, check_no_totals


@dataclass(frozen=True)
class DataFile:
    path: Path
    layout: Layout
    spelling: Spelling

    def names(self) -> list[str]:
        return column_names(self.path, self.layout, self.spelling)

    def rows(
        self, columns: Collection[str], counts: str | None, limit: int
    ) -> tuple[pd.DataFrame, list[str]]:
        """These columns and ``counts``, and a note of all that was left out, merged or doubtful."""
        wanted = dict.fromkeys(columns, "MODEL") | ({} if counts is None else {counts: "counts"})
        with open_file(self.path.expanduser(), self.layout, self.spelling, None) as source:
            at = {name: column_position(source, name, by) for name, by in wanted.items()}
            for name in self.spelling.as_text:
                column_position(source, name, "as_text")
            tally = source.listing(list(at.values()), limit)
        if not len(tally.rows):
            raise CausalExemptError("The table has no rows.")
        raw = {name: tally.values[position] for name, position in at.items()}
        free = {
            name: values
            for name, values in ({source.names[0]: tally.captions} | raw).items()
            if tidy(name) not in self.spelling.as_text
        }
        check_no_totals(free, tally.rows)
        if counts is None:
            check_no_heading({name: free[name] for name in raw if name in free}, tally.rows)
        read = {name: Column(tidy(name), raw[name], tally.rows, self.spelling) for name in raw}
        typed = {name: _plain(read[name].levels()) for name in columns}
        if counts is not None:
            typed[counts] = frequencies(read[counts], tally.rows)
        notes = [*tally.notes, *(note for column in read.values() for note in column.notes)]
        return pd.DataFrame(typed), notes


def _plain(levels: pd.Categorical) -> pd.Series:
    column = pd.Series(levels)
    return column.astype(float) if levels.categories.dtype.kind in "iuf" else column
