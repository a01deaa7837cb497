"""One model of a search."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from causalexempt.errors import check_known
from causalexempt.estimates.gaps import Change, Gap
from causalexempt.estimates.intervals import Quantity, Wald, check_level
from causalexempt.estimates.table import Estimates
from causalexempt.results.base import Result, detail

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SizeChange:
    """A change in the largest absolute gap.

    It is at most the greatest of ``rises``. It is at least minus the greatest of ``falls``, and at
    least minus the greatest of the baseline's signed gaps, ``before``.
    """

    value: float
    rises: tuple[Wald, ...]
    falls: tuple[Wald, ...]
    before: tuple[Wald, ...]

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        parts = self.rises, self.falls, self.before
        rise, fall, whole = (max(own.interval(level)[1] for own in part) for part in parts)
        return -min(fall, whole), rise


@dataclass(frozen=True)
class Choice:
    """What the training folds say of a candidate: its score, and its largest absolute gap."""

    score: float
    gap: float
    gap_error: float


@dataclass(frozen=True, kw_only=True)
class CandidateDetails:
    """What a candidate's figures and its report are made from. It is not part of the API."""

    score_estimate: Wald
    score_change: Wald
    accuracy_estimate: Wald | None
    accuracy_change: Wald | None
    changes: tuple[Change, ...]
    #: The groups whose gaps count.
    ranked: tuple[str, ...]
    size_change: SizeChange | None
    choice: Choice | None
    protected: tuple[str, ...]
    auditor: Result | Callable[[], Result] = field(repr=False)

    @property
    def worst(self) -> Gap | None:
        return max(self.ranked_gaps, key=lambda own: abs(own.unexplained.value), default=None)

    @property
    def ranked_gaps(self) -> list[Gap]:
        return [own.second for own in self.changes if own.second.name in self.ranked]

    @property
    def gap_rows(self) -> Estimates:
        records = [
            (
                own.second.levels,
                {
                    "size": own.second.size,
                    "unexplained": own.second.unexplained,
                    "change": own.change,
                },
            )
            for own in self.changes
        ]
        return Estimates(self.protected, tuple(records))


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

    name: str
    model: Any
    features: tuple[Any, ...]
    dropped: tuple[Any, ...]
    penalty: str | None
    strength: float
    selected: float | None
    details: CandidateDetails = detail()

    @property
    def score(self) -> float:
        """The model's score, by the search's ``scoring``."""
        return self.details.score_estimate.value

    @property
    def accuracy(self) -> float:
        """The share of people that it is right about. NaN for an amount."""
        return (
            math.nan
            if self.details.accuracy_estimate is None
            else self.details.accuracy_estimate.value
        )

    @property
    def unexplained(self) -> float:
        """The unexplained gap, with its sign, of the group whose gap is largest."""
        return math.nan if self.details.worst is None else self.details.worst.unexplained.value

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        It has the group's held-out ``size``, this model's ``unexplained`` gap, and its paired
        ``change`` from the baseline's. The last two have ``_lower`` and ``_upper``.
        """
        return self.details.gap_rows.frame()

    @cached_property
    def audit(self) -> Result:
        """The model's audit in the search's causal model or, with none, of its held-out decisions.

        It is an ``Audit`` with the bits but no gaps in the first case, and a ``DataAudit`` in the
        second.
        """
        return (
            self.details.auditor
            if isinstance(self.details.auditor, Result)
            else self.details.auditor()
        )

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """Return the confidence interval of one figure.

        Parameters
        ----------
        name : {"score", "score_change", "unexplained", "bias_change"}
            The changes are from the baseline, and paired. ``"bias_change"`` is that of the largest
            absolute gap, in a search by ``"unexplained"``.
        level : float, default=0.95
            The interval's coverage.

        Returns
        -------
        tuple of float
            Its lower and upper ends.
        """
        found: dict[str, Quantity | None] = {
            "score": self.details.score_estimate,
            "score_change": self.details.score_change,
            "unexplained": None if self.details.worst is None else self.details.worst.unexplained,
            "bias_change": self.details.size_change,
        }
        known = {key: own for key, own in found.items() if own is not None}
        check_known([name], list(known), kind="figure", argument="interval")
        check_level(level)
        return known[name].interval(level)

    def __repr__(self) -> str:
        return (
            f"Candidate({self.name!r}, score={self.score:.4g}, unexplained={self.unexplained:.3g})"
        )
