"""Two models' unexplained gaps on the same people."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result, detail
from causalexempt.results.frames import Rows
from causalexempt.results.gaps import Scale, TableGap, estimate_columns
from causalexempt.results.uncertainty import Wald

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Change:
    first: TableGap
    second: TableGap
    change: Wald
    p_adjusted: float = math.nan

    def record(self) -> dict[str, float]:
        return {
            "size": self.first.size,
            **estimate_columns("first", self.first.unexplained),
            **estimate_columns("second", self.second.unexplained),
            **estimate_columns("change", self.change),
            "p_value": self.change.p_value,
            "p_adjusted": self.p_adjusted,
            "people": self.change.value * self.first.size,
            "unmatched": self.first.unmatched,
        }


@dataclass(frozen=True, kw_only=True)
class ComparisonDetails:
    """What the frames and the report are made from. It is not part of the API."""

    scale: Scale
    changes: tuple[Change, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class DecisionComparison(Result):
    """How each group's unexplained gap changes from one output to another.

    Attributes
    ----------
    protected, outputs, critical : tuple of str
        The columns in each role.
    reference : label or tuple of labels
        The group that the others are compared with.
    people, dropped : int
        How many people were counted, and how many were left out for a missing value.
    seed : int
        The seed that was used.
    fingerprint : str
        A SHA-256 of the audited columns as they were counted.
    """

    protected: tuple[str, ...]
    outputs: tuple[str, str]
    critical: tuple[str, ...]
    reference: Any
    people: int
    dropped: int
    seed: int
    fingerprint: str
    details: ComparisonDetails = detail()

    @property
    def verdict(self) -> str:
        """The clearest change, in words."""
        from causalexempt.report.comparison_text import verdict

        return verdict(self)

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        ``size`` is the number of people. ``first`` and ``second`` are the two outputs' unexplained
        gaps, and ``change`` is the second less the first. Each of those three has ``_lower`` and
        ``_upper``. ``p_value`` and Holm's ``p_adjusted`` are those of the change, and ``people`` is
        that times ``size``. ``unmatched`` is the share of the group with nobody comparable.
        """
        return self._tables()["gaps"].frame()

    def to_frame(self) -> pd.DataFrame:
        """Return the result's main frame.

        Returns
        -------
        DataFrame
            The same as ``gaps``.
        """
        return self.gaps

    def _tables(self) -> dict[str, Rows]:
        records = tuple((own.first.levels, own.record()) for own in self.details.changes)
        return {"gaps": Rows(self.protected, records)}
