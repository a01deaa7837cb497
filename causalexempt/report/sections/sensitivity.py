"""An audit under looser assumptions, as sentences, a table and curves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from causalexempt.estimates.contrast import Contrast, Levels, Names
from causalexempt.estimates.gaps import Loosened
from causalexempt.estimates.intervals import Quantity
from causalexempt.report.charts.points import LITERAL, NON_EXEMPT, wrapped
from causalexempt.report.document import Chart, Section, Table
from causalexempt.report.phrases import listed, percent, span
from causalexempt.report.wording import Wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class SensitivityWording:
    """The ``points`` follow the gap of the group with ``levels``."""

    contrast: Contrast
    levels: Levels
    points: Sequence[Loosened]
    hidden: Names
    tipping_point: float | None
    in_deciles: bool

    @cached_property
    def words(self) -> Wording:
        return Wording(self.contrast, (point.unexplained for point in self.points))

    def along(self, assumption: str) -> list[Loosened]:
        points = (point for point in self.points if point.assumption == assumption)
        return sorted(points, key=lambda point: point.value)

    def finding(self) -> list[str]:
        sentences = []
        if points := self.along("stability"):
            ends = dict.fromkeys([points[-1], points[0]])
            flips = [
                f"{percent(end.flip_rate.value)} at a stability of {end.value:g}" for end in ends
            ]
            bits = [f"{end.non_exempt.value:.4f}" for end in ends]
            outcome = "decile" if self.in_deciles else "outcome"
            sentences.append(
                f"If twins keep less of their rank: the share whose {outcome} would differ in some "
                f"other group is {listed(flips)}. The non-exempt bias is {listed(bits)} bits."
            )
        if points := self.along("correlation"):
            if self.tipping_point is None:
                tried = f"from {min(points[0].value, 0):+g} to {max(points[-1].value, 0):+g}"
                fate = f"keeps its sign at the correlations tried, {tried}"
            elif self.tipping_point == 0:
                fate = "is 0 even with no such cause, so there is none to remove"
            else:
                fate = f"is 0 when their noises correlate by {self.tipping_point:+.2f}"
            sentences.append(
                f"If a hidden cause ties {listed(self.hidden)}: the unexplained gap for "
                f"{self.words.who(self.levels)} {fate}."
            )
        return sentences

    def section(self, seed: int) -> Section:
        words = self.words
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
            f"seed {seed}."
        )
        if self.hidden and self.contrast.source != "trained":
            legend += (
                " The pair's noises count as one latent, which can raise the bits even at a "
                "correlation of 0."
            )
        if self.in_deciles:
            legend += " The bits and the flip rate are those of the output's deciles."
        charts = []
        if flips := {point.value: point.flip_rate for point in self.along("stability")}:
            caption = "The flip rate as twins keep less of their rank"
            charts.append(
                self._curve("stability", caption, flips, 100, "stability", "flip rate, %")
            )
        if gaps := {point.value: point.unexplained for point in self.along("correlation")}:
            caption = "The unexplained gap under a hidden cause"
            labels = (
                f"correlation of the noises of {listed(self.hidden)}",
                f"unexplained gap, {words.unit}",
            )
            charts.append(self._curve("correlation", caption, gaps, words.factor, *labels))
        return Section("The figures", [Table(header, rows), legend], charts)

    def _curve(
        self, name: str, caption: str, curve: dict[float, Quantity], factor: int, *labels: str
    ) -> Chart:
        def draw(axes: Axes) -> None:
            line = {x: factor * estimate.value for x, estimate in curve.items()}
            for x, estimate in curve.items():
                ends = [factor * end for end in estimate.interval()]
                axes.plot([x, x], ends, color=NON_EXEMPT, linewidth=1.2)
                axes.plot(x, line[x], "o", color=NON_EXEMPT)
            if name == "correlation" and self.tipping_point is not None:
                line.setdefault(self.tipping_point, 0.0)
                axes.axvline(self.tipping_point, color="grey", linestyle="--")
            axes.plot(*zip(*sorted(line.items()), strict=True), color=NON_EXEMPT)
            axes.axhline(0, color="black", linewidth=0.8)
            axes.set_xlabel(wrapped(labels[0], 48), **LITERAL)
            axes.set_ylabel(wrapped(labels[1], 28), **LITERAL)

        caption += ", with 95% intervals." if self.words.has_spans(curve.values()) else "."
        return Chart(name, caption, 3.2, draw)
