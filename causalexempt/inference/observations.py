"""A user's table as values of a model's sites."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.evidence import as_pandas, read_evidence
from causalexempt.scm.model import Model
from causalexempt.scm.sites import Values, take

MAX_ROWS = 2**22


@dataclass(frozen=True)
class Observations:
    """The rows of a table.

    Attributes
    ----------
    values
        ``(row, component)`` for each site that has a column, with NaN in missing cells.
    counts
        How many people each row stands for.
    unused
        The table's other columns.
    """

    values: Values
    counts: np.ndarray
    unused: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: np.ndarray) -> Observations:
        return Observations(take(self.values, rows), self.counts[rows], self.unused)


def as_table(data: Any, argument: str = "data") -> pd.DataFrame:
    """Any frame, a dict of columns, or a dict for one person, as a pandas frame."""
    if isinstance(data, Mapping):
        columns = {name: np.atleast_1d(np.asarray(value)) for name, value in data.items()}
        if len({value.shape for value in columns.values()}) > 1 or any(
            value.ndim > 1 for value in columns.values()
        ):
            raise CausalExemptError(f"{argument}: each column must be flat, and all of one length.")
        data = pd.DataFrame(columns)
    frame = as_pandas(data, argument)
    if not 0 < len(frame) <= MAX_ROWS:
        raise CausalExemptError(
            f"{argument} has {len(frame):,} rows, and must have from 1 to {MAX_ROWS:,}."
        )
    return frame


def read_observations(
    model: Model, data: Any, counts: str | None = None, argument: str = "data"
) -> Observations:
    """Take the columns that are named like sites. The rest are listed, and left alone."""
    frame = as_table(data, argument)
    wanted = [column for site in model.sites.values() for column in site.columns]
    used = frame.columns.isin(wanted)
    if not used.any():
        raise CausalExemptError(
            f"No column of {argument} is named like a site. The sites are {quoted(wanted)}, and "
            f"the columns {quoted(frame.columns)}."
        )
    return Observations(
        read_evidence(model, frame.loc[:, used]).sites,
        np.ones(len(frame)) if counts is None else _frequencies(frame, counts),
        tuple(str(column) for column in frame.columns[~used] if column != counts),
    )


def _frequencies(frame: pd.DataFrame, name: str) -> np.ndarray:
    check_known([name], list(map(str, frame.columns)), kind="column", argument="counts")
    counts = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
    fine = np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))
    if not fine.all() or not counts.any():
        row = int(fine.argmin())
        raise CausalExemptError(
            f"counts: {name!r} must hold whole numbers of people, not all 0, and row {row} has "
            f"{frame[name].tolist()[row]!r}. Survey weights are not counts."
        )
    return counts
