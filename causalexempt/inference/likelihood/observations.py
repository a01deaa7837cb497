"""A user's table as values of a model's sites."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from causalexempt.errors import CausalExemptError, one_name, quoted
from causalexempt.scm.arguments import split_columns
from causalexempt.scm.counterfactuals.evidence import column_sites, read_evidence
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.encoding import as_array
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import Values, take
from causalexempt.tables.source import as_frame, named_columns

MAX_ROWS = 2**22
#: A saved figure should rest on as many people as an audit's ``min_group`` asks by default.
FEWEST_NAMED = 5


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
    doubts
        How doubtful cells were read.
    """

    values: Values
    counts: np.ndarray
    unused: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def notes(self) -> tuple[str, ...]:
        """How the table was read."""
        if self.unused:
            return (*self.doubts, f"Columns not used: {quoted(self.unused)}.")
        return self.doubts

    @property
    def counted(self) -> Values:
        """The values, but missing in the rows that stand for nobody."""
        somebody = self.counts[:, None] > 0
        return {name: np.where(somebody, cells, np.nan) for name, cells in self.values.items()}

    @property
    def means(self) -> dict[str, list[float]]:
        """Of each site's components, with 0 for a missing cell."""
        shares = self.counts / self.counts.sum()
        return {name: (shares @ np.nan_to_num(self.values[name])).tolist() for name in self.values}

    @property
    def whole(self) -> list[str]:
        """The sites that hold only whole numbers."""
        return [name for name, cells in self.values.items() if not (cells % 1 > 0).any()]

    @property
    def complete(self) -> "Observations":
        """The rows with no missing cell."""
        cells = np.hstack([self.counts[:, None], *self.values.values()])
        return self.take(np.isfinite(cells).all(axis=1))

    @property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row with each combination of values, and each row's place among those."""
        kind, _ = row_codes(np.hstack([self.counts[:, None] > 0, *self.values.values()]))
        return np.unique(kind, return_index=True)[1], kind

    def tally(self, sites: Collection[str]) -> "Observations":
        """A row for each combination of values that people have in any columns of these sites."""
        columns = {name: cells for name, cells in self.values.items() if name in sites}
        first, kind = replace(self, values=columns).distinct
        tallied = Observations(take(columns, first), np.bincount(kind, self.counts))
        return tallied.take(tallied.counts > 0)

    def take(self, rows: np.ndarray) -> "Observations":
        return Observations(take(self.values, rows), self.counts[rows], self.unused)


def as_table(data: Any, argument: str = "data") -> pd.DataFrame:
    """Any frame, a dict of columns, or a dict for one person, as a pandas frame."""
    if isinstance(data, Mapping):
        columns = {}
        for name, cells in data.items():
            columns.update(split_columns(str(name), cells) or {name: cells})
        for name, cells in columns.items():
            if isinstance(cells, Tensor):
                columns[name] = as_array(cells, name)
        data = columns
    frame = as_frame(data, argument)
    if not 0 < len(frame) <= MAX_ROWS:
        raise CausalExemptError(
            f"{argument} has {len(frame):,} rows, and must have from 1 to {MAX_ROWS:,}."
        )
    return frame


def read_observations(
    model: Model,
    data: Any,
    counts: str | None = None,
    latent: Collection[str] = (),
    argument: str = "data",
) -> Observations:
    """Take the columns that are named like sites. The rest are listed, and left alone.

    A ``latent`` site takes only a column of exactly its name.
    """
    frame = as_table(data, argument)
    if inputs := model.arguments:
        for name in inputs.transformed:
            if name in frame:
                raise CausalExemptError(
                    f"Site {name!r} observes some function of the argument of that name, so the "
                    "column does not hold its values. Transform the column, and observe it as it "
                    "is."
                )
        # A column that is named like an observed argument goes to the site that observes it.
        sites = {name: site for name, site in inputs.outcomes.items() if site not in frame}
        frame = frame.rename(columns=sites)
    wanted = [column for site in model.sites.values() for column in site.columns]
    wanted_here = [name for name in wanted if name not in latent or name in frame]
    names = column_sites(list(frame), wanted_here)
    if not any(names):
        raise CausalExemptError(
            f"No column of {argument} is named like a site. The sites are {quoted(wanted)}, and "
            f"the columns {quoted(frame.columns)}."
        )
    if counts is not None:
        counts = one_name(counts, "counts")
    _, people, others = named_columns(frame, {}, counts)
    used = np.array([name is not None for name in names])
    evidence = read_evidence(model, frame.loc[:, used].set_axis([*filter(None, names)], axis=1))
    unused = tuple(name for name in map(str, frame.columns[~used]) if name in others)
    return Observations(evidence.sites, people, unused, evidence.notes)
