"""An audit under assumptions that the data cannot check."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from causalexempt.estimates.contrast import Levels, group_label
from causalexempt.estimates.gaps import Loosened
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates, Key, plain_label
from causalexempt.report.charts.points import curve
from causalexempt.report.document import Chart, Document, Part, Section, Table
from causalexempt.report.phrases import listed, percent, span
from causalexempt.results.base import ContrastResult, View, detail, frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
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
        return self._document(
            f"Sensitivity: the audit of {self.output} by {listed(self.protected)}",
            ("output", "hidden"),
            finding=self._finding(),
            sections=[self._figures()],
            part=Part.STANDS,
        )

    def _along(self, assumption: str) -> list[Loosened]:
        points = (point for point in self.points if point.assumption == assumption)
        return sorted(points, key=lambda point: point.value)

    def _finding(self) -> list[str]:
        sentences = []
        if points := self._along("stability"):
            ends = dict.fromkeys([points[-1], points[0]])
            flips = [
                f"{percent(end.flip_rate.value)} at a stability of {end.value:g}" for end in ends
            ]
            bits = [f"{end.non_exempt.value:.4f}" for end in ends]
            outcome = "decile" if self.in_deciles else "outcome"
            sentences.append(
                f"If twins keep less of their rank: the share whose {outcome} would differ in some "
                f"other group is {listed(flips)}."
            )
            if self.contrast.source != "trained":
                sentences[-1] += f" The non-exempt bias is {listed(bits)} bits."
        if points := self._along("correlation"):
            if self.tipping_point is None:
                tried = f"from {min(points[0].value, 0):+g} to {max(points[-1].value, 0):+g}"
                fate = f"keeps its sign at the correlations tried, {tried}"
            elif self.tipping_point == 0:
                fate = "is 0 even with no such cause, so there is none to remove"
            else:
                fate = f"is 0 when their noises correlate by {self.tipping_point:+.2f}"
            sentences.append(
                f"If a hidden cause ties {listed(self.hidden)}: the unexplained gap for "
                f"{self._words.who(self.levels)} {fate}."
            )
        if self.robustness:
            sentences.append(
                "If a qualification was left out: to remove the gap, it would have to explain "
                f"{percent(self.robustness)} of what is left of both the outcome and the group."
            )
        return sentences

    def _figures(self) -> Section:
        words = self._words
        header = ["", words.heading("unexplained", (point.unexplained for point in self.points))]
        header += ["flip rate", "non-exempt bits"]
        rows = []
        for point in self.points:
            bits = f"{point.non_exempt.value:.4f}"
            if span(point.non_exempt, ".4f") != f"[{bits}, {bits}]":
                bits += f" {span(point.non_exempt, '.4f')}"
                header[-1] = "non-exempt bits [95%]"
            gap = words.with_span(point.unexplained)
            rows.append(
                [f"{point.assumption} {point.value:g}", gap, f"{point.flip_rate.value:.1%}", bits]
            )
        legend = (
            f"The gap is in {words.units}, between people with {words.who(self.levels)} and "
            f"{words.peers}. An audit assumes a stability of 1 and a correlation of 0, which no "
            "data can check. Each row is an audit of its own, on the same random numbers, with "
            f"seed {self.seed}."
        )
        if self.hidden and self.contrast.source != "trained":
            legend += (
                " The pair's noises count as one latent, which can raise the bits even at a "
                "correlation of 0."
            )
        if self.in_deciles:
            legend += " The bits and the flip rate are those of the output's deciles."
        part = Part.APPENDIX if self.contrast.source == "trained" else Part.FOUND
        return Section("Each assumption", [Table(header, rows), legend], [*self._curves()], part)

    def _curves(self) -> Iterator[Chart]:
        words = self._words
        if flips := {point.value: point.flip_rate for point in self._along("stability")}:
            caption = words.caption(
                "The flip rate as twins keep less of their rank", flips.values()
            )
            yield curve(flips, "stability", caption, ("stability", "flip rate, %"), 100)
        if gaps := {point.value: point.unexplained for point in self._along("correlation")}:
            caption = words.caption("The unexplained gap under a hidden cause", gaps.values())
            labels = (
                f"correlation of the noises of {listed(self.hidden)}",
                f"unexplained gap, {words.unit}",
            )
            yield curve(gaps, "correlation", caption, labels, words.factor, self.tipping_point)

    def _points(self) -> Estimates:
        measures = "non_exempt", "flip_rate", "unexplained"
        records = tuple(
            (point[:2], {name: getattr(point, name) for name in measures}) for point in self.points
        )
        return Estimates(("assumption", "value"), records)

    def _quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        return self._points().quantities()
