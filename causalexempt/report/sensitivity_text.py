"""An audit under looser assumptions, as sentences, a table and curves."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from causalexempt.report.bars import NON_EXEMPT, wrapped
from causalexempt.report.document import Chart, Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import Wording, measured
from causalexempt.report.phrases import listed, percent
from causalexempt.results.sensitivity import Point, Sensitivity
from causalexempt.results.uncertainty import LEVEL, Quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def wording(result: Sensitivity) -> Wording:
    estimates = [point.unexplained for point in result.details.points]
    roles = result.protected, result.critical, result.reference
    return Wording.of(result.details.scale, *roles, estimates, twins=True)


def along(result: Sensitivity, assumption: str) -> list[Point]:
    return sorted(
        (own for own in result.details.points if own.assumption == assumption),
        key=lambda own: own.value,
    )


@document.register
def _sensitivity(result: Sensitivity) -> Document:
    words, sentences = wording(result), []
    outcome = "decile" if result.details.in_deciles else "outcome"
    if points := along(result, "stability"):
        low, high = points[0], points[-1]
        bits = [f"{own.non_exempt.value:.4f}" for own in dict.fromkeys([high, low])]
        said = [
            f"{percent(own.flip_rate.value)} at a stability of {own.value:g}"
            for own in dict.fromkeys([high, low])
        ]
        sentences.append(
            f"If twins keep less of their rank: the share whose {outcome} would differ in some "
            f"other group is {listed(said)}. The non-exempt bias is {listed(bits)} bits."
        )
    if points := along(result, "correlation"):
        cause = (
            f"If a hidden cause ties {listed(result.hidden)}: the unexplained gap for "
            f"{words.who(result.details.levels)}"
        )
        span = f"from {min(points[0].value, 0):+g} to {max(points[-1].value, 0):+g}"
        if (tipping := result.tipping_point) is None:
            sentences.append(f"{cause} keeps its sign at the correlations tried, {span}.")
        elif tipping == 0:
            sentences.append(f"{cause} is 0 even with no such cause, so there is none to remove.")
        else:
            sentences.append(f"{cause} is 0 when their noises correlate by {tipping + 0.0:+.2f}.")
    if result.robustness:
        sentences.append(
            f"If a qualification was left out: to remove the gap, it would have to explain "
            f"{percent(result.robustness)} of what is left of both the outcome and the group."
        )
    rows = [
        [
            f"{own.assumption} {own.value:g}",
            words.with_span(own.unexplained),
            f"{own.flip_rate.value:.1%}",
            f"{own.non_exempt.value:.4f}{_span(own.non_exempt)}",
        ]
        for own in result.details.points
    ]
    gap = words.heading("unexplained", (own.unexplained for own in result.details.points))
    spanned = any(_span(own.non_exempt) for own in result.details.points)
    heading = "non-exempt bits [95%]" if spanned else "non-exempt bits"
    table = Table(["", gap, "flip rate", heading], rows)
    legend = (
        f"The gap is in {words.units}, between people with {words.who(result.details.levels)} and "
        f"{words.peers}. An audit assumes a stability of 1 and a correlation of 0, which no data "
        "can check. Each row is an audit of its own, on the same random numbers, with seed "
        f"{result.seed}."
    )
    if result.hidden and result.robustness is None:
        legend += (
            " The pair's noises count as one latent, which can raise the bits even at a "
            "correlation of 0."
        )
    if result.details.in_deciles:
        legend += " The bits and the flip rate are those of the output's deciles."
    captions = {
        "stability": "The flip rate as twins keep less of their rank",
        "correlation": "The unexplained gap under a hidden cause",
    }
    curves = []
    for name, caption in captions.items():
        if shown := _plotted(result, name):
            caption += ", with 95% intervals." if words.has_spans(shown) else "."
            curves.append(Chart(name, caption, 3.2, partial(draw, result=result, assumption=name)))
    return Document(
        title=f"Sensitivity of the audit of {result.output} by {listed(result.protected)}",
        finding=sentences,
        sections=[Section("The figures", [table, legend], curves)],
        notes=result.notes,
        critical=result.critical,
        settings=fields_of(result, "protected", "output", "critical", "reference", "hidden", "seed")
        | measured(words.scale),
    )


def _span(bits: Quantity) -> str:
    low, high = (f"{end:.4f}" for end in bits.interval(1 - LEVEL))
    return f" [{low}, {high}]" if low != high else ""


def _plotted(result: Sensitivity, assumption: str) -> list[Quantity]:
    is_gap = assumption == "correlation"
    return [own.unexplained if is_gap else own.flip_rate for own in along(result, assumption)]


def draw(axes: Axes, result: Sensitivity, assumption: str) -> None:
    """The flip rate against the stability, or the gap against the correlation."""
    points, words, is_gap = along(result, assumption), wording(result), assumption == "correlation"
    factor, across = 100 if words.scale.counted or not is_gap else 1, [own.value for own in points]
    shown = _plotted(result, assumption)
    low, high = zip(
        *([factor * end for end in own.interval(1 - LEVEL)] for own in shown), strict=True
    )
    axes.vlines(across, low, high, color=NON_EXEMPT, linewidth=1.2)
    line = {at: factor * own.value for at, own in zip(across, shown, strict=True)}
    axes.plot(across, list(line.values()), "o", color=NON_EXEMPT)
    if is_gap and result.tipping_point is not None:
        line.setdefault(result.tipping_point, 0.0)
    axes.plot(*zip(*sorted(line.items()), strict=True), color=NON_EXEMPT)
    axes.axhline(0, color="black", linewidth=0.8)
    if is_gap and result.tipping_point is not None:
        axes.axvline(result.tipping_point, color="grey", linestyle="--")
    plain = {"parse_math": False, "usetex": False}
    label = f"correlation of the noises of {listed(result.hidden)}" if is_gap else assumption
    axes.set_xlabel(wrapped(label, 48), plain)
    axes.set_ylabel(
        wrapped(f"unexplained gap, {words.unit}" if is_gap else "flip rate, %", 28), plain
    )
