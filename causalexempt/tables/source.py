"""What files and frames have in common: named columns whose distinct rows can be counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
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


class Source(Protocol):
    names: Sequence[str]
    #: What to try when a column is not among ``names``.
    advice: str

    def tally(self, positions: Sequence[int], bands: Mapping[int, Bands]) -> Tally:
        """Count rows. In a column with bands, a number may be replaced by another of its band."""
        ...


def check_cell_count(count: int, names: Sequence[str]) -> None:
    if count > MAX_CELLS:
        raise CausalExemptError(
            f"The columns {', '.join(map(repr, names))} take more than {MAX_CELLS:,} distinct "
            f"combinations of values, which is the limit. Cut numbers into bands with "
            f"{option('bins')}, or use fewer columns."
        )
