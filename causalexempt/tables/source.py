"""What files and frames have in common: named columns whose distinct rows can be counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.tables.columns import tidy
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import option

MAX_CELLS = 1_000_000


@dataclass(frozen=True)
class Tally:
    """Rows as they were written, each with the number of times that it occurs.

    Attributes
    ----------
    values
        The columns asked for, by position in the table.
    captions
        The table's first column, wherever it might say "Total".
    """

    values: dict[int, pd.Series]
    captions: pd.Series
    rows: np.ndarray
    notes: tuple[str, ...] = ()


class RowSource(Protocol):
    names: Sequence[str]
    #: What to try when a column is not among ``names``.
    advice: str

    def tally(self, positions: Sequence[int], bands: Mapping[int, Bands]) -> Tally:
        """Count rows. In a column with bands, a number may be replaced by another of its band."""
        ...


def find_column(names: Sequence[str], name: str) -> list[int]:
    """The places of the columns called ``name`` or, failing that, so called in another case."""
    name = tidy(name)
    exact = [place for place, own in enumerate(names) if own == name]
    return exact or [place for place, own in enumerate(names) if own.casefold() == name.casefold()]


def column_positions(source: RowSource, wanted: Mapping[str, str]) -> dict[str, int]:
    """The place of each column. ``wanted`` maps it to the argument that named it, for errors."""
    found: dict[int, str] = {}
    for name, argument in wanted.items():
        if not (places := find_column(source.names, name)):
            try:
                check_known([name], source.names, kind="column", argument=argument)
            except CausalExemptError as error:
                raise CausalExemptError(f"{error}{source.advice}") from None
        if len(places) > 1:
            raise CausalExemptError(
                f"{argument}: {len(places)} columns are called {name!r}. Rename them."
            )
        if (other := found.setdefault(places[0], name)) != name:
            raise CausalExemptError(
                f"{argument}: {name!r} and {other!r} are both the column "
                f"{source.names[places[0]]!r}. A column can have only one role."
            )
    return {name: place for place, name in found.items()}


def check_cell_count(count: int, names: Sequence[str]) -> None:
    if count > MAX_CELLS:
        raise CausalExemptError(
            f"The columns {', '.join(map(repr, names))} take more than {MAX_CELLS:,} distinct "
            f"combinations of values, which is the limit. Cut numbers into bands with "
            f"{option('bins')}, or use fewer columns."
        )
