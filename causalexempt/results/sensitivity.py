"""An audit under assumptions that the data cannot check."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.estimates.contrast import Levels, group_label
from causalexempt.estimates.gaps import Loosened
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates, Key, plain_label
from causalexempt.report.document import Document
from causalexempt.report.phrases import listed, percent
from causalexempt.report.sections.sensitivity import SensitivityWording
from causalexempt.results.base import ContrastResult, View, detail

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False)
class Sensitivity(ContrastResult):
    """How an audit moves as twins keep less of their rank, or a hidden cause ties two columns.

    Attributes
    ----------
    tipping_point : float or None
        The correlation nearest to 0 at which the unexplained gap is 0. None if there is none
        between 0 and the correlations that were asked for.
    robustness : float or None
        For a trained model's audit, how much of both the outcome and the group an omitted
        qualification must explain to remove the gap.
    hidden : tuple of str
        The two sites that the hidden cause ties. Empty if there is none.
    output : str
        The name of what was audited.
    """

    tipping_point: float | None
    robustness: float | None = None
    hidden: tuple[str, ...]
    levels: Levels = detail()
    points: tuple[Loosened, ...] = detail()
    #: Whether the bits and the flip rate are those of the output's deciles.
    in_deciles: bool = detail()
    output = View[str]("contrast")

    @property
    def group(self) -> Any:
        """The group whose unexplained gap is followed: the one where it comes to most people."""
        return group_label(self.levels)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each audit that was made.

        Returns
        -------
        DataFrame
            Numbered from 0. ``assumption`` is ``"stability"`` or ``"correlation"``, and ``value``
            is its setting. ``non_exempt`` in bits, ``flip_rate`` and the group's ``unexplained``
            gap each have ``_lower`` and ``_upper``.
        """
        return self._points().frame().reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, and as ``points`` a record for each row of ``to_frame()``.
        """
        followed = {"group": plain_label(self.group), "points": self._points().plain("at")}
        return super().to_dict() | followed

    def document(self) -> Document:
        """:meta private:"""
        words = SensitivityWording(
            self.contrast,
            self.levels,
            self.points,
            self.hidden,
            self.tipping_point,
            self.in_deciles,
        )
        finding = words.finding()
        if self.robustness:
            finding.append(
                "If a qualification was left out: to remove the gap, it would have to explain "
                f"{percent(self.robustness)} of what is left of both the outcome and the group."
            )
        return self._document(
            f"Sensitivity of the audit of {self.output} by {listed(self.protected)}",
            ("output", "hidden"),
            finding=finding,
            sections=[words.section(self.seed)],
        )

    def _points(self) -> Estimates:
        measures = "non_exempt", "flip_rate", "unexplained"
        records = tuple(
            (point[:2], {name: getattr(point, name) for name in measures}) for point in self.points
        )
        return Estimates(("assumption", "value"), records)

    def _quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        return self._points().quantities()
