"""One model of a search."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.search import Figures
from causalexempt.estimates.table import Estimates, find_interval
from causalexempt.results.base import Result, View, detail

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Candidate:
    """One model of a search, with its figures on the held-out people.

    Attributes
    ----------
    name : str
        Its row in the search's frame.
    model : estimator
        Fitted to the training people. It predicts from the columns ``features``.
    features, dropped : tuple
        The columns that it takes, and those of them that it ignores.
    penalty : str or None
        How it was made: a network's penalty, ``"reweighting"``, ``"dropping"``, ``"refitting"`` or
        ``"given"``. None for the baseline.
    strength : float
        That of the penalty, the share of the full reweighting, or the number of columns dropped.
    selected : float or None
        The share of people who get a favourable decision. None for an amount.
    """

    model: Any
    features: tuple[Any, ...]
    dropped: tuple[Any, ...]
    strength: float
    figures: Figures = detail()
    protected: tuple[str, ...] = detail()
    auditor: Result | Callable[[], Result] = detail()
    name = View[str]("figures")
    penalty = View[str | None]("figures")
    selected = View[float | None]("figures")

    @property
    def score(self) -> float:
        """The model's score, by the search's ``scoring``."""
        return self.figures.score.value

    @property
    def unexplained(self) -> float:
        """The unexplained gap, with its sign, of the group whose gap is largest."""
        return self.figures.worst.unexplained.value if self.figures.worst else math.nan

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        It has the group's held-out ``size``, this model's ``unexplained`` gap, and its paired
        ``change`` from the baseline's. The last two have ``_lower`` and ``_upper``, and are
        missing for a group of under 5.
        """
        return self.gap_estimates().frame()

    @cached_property
    def audit(self) -> Result:
        """The model's audit in the search's causal model or, with none, of its held-out decisions.

        It is an ``Audit`` with the bits but no gaps in the first case, and a ``DataAudit`` in the
        second.
        """
        return self.auditor if isinstance(self.auditor, Result) else self.auditor()

    def interval(self, name: str, level: float = 0.95, group: Any = None) -> tuple[float, float]:
        """Return the confidence interval of one figure.

        Parameters
        ----------
        name : {"score", "score_change", "bias", "bias_change", "unexplained", "change"}
            The changes are from the baseline. ``"bias"`` is by the search's ``measure``.
        level : float, default=0.95
            The interval's coverage.
        group : label or tuple of labels, optional
            For a column of ``gaps``, the group. By default ``"unexplained"`` is the largest.

        Returns
        -------
        tuple of float
            Its lower and upper ends.
        """
        numbers = [(key, (), number) for key, number in self.numbers().items()]
        return find_interval([*numbers, *self.gap_estimates().quantities()], name, level, group)

    def numbers(self) -> dict[str, Quantity]:
        """:meta private:"""
        names = "bias", "bias_change", "score", "score_change"
        numbers = {name: getattr(self.figures, name) for name in names}
        if self.figures.worst:
            numbers["unexplained"] = self.figures.worst.unexplained
        return numbers

    def gap_estimates(self) -> Estimates:
        """:meta private:"""
        records = []
        for row in self.figures.changes:
            gap = row.second
            records.append(
                (
                    gap.levels,
                    {"size": gap.size, "unexplained": gap.unexplained, "change": row.change},
                )
            )
        return Estimates(self.protected, records)

    def __repr__(self) -> str:
        return (
            f"Candidate({self.name!r}, score={self.score:.4g}, unexplained={self.unexplained:.3g})"
        )
