"""A search for a less discriminatory alternative, as text and as a figure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causalexempt.report.layout import Page, Table, describe, listed, notes, paragraph
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.frontier import Frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A colour of Okabe and Ito and a marker for each penalty.
STYLES = {
    None: ("#222222", "*"),
    "mi": ("#e69f00", "v"),
    "unique": ("#56b4e9", "s"),
    "cmi": ("#0072b2", "D"),
    "eo": ("#cc79a7", "^"),
    "counterfactual": ("#d55e00", "o"),
}


@describe.register
def _frontier(result: Frontier) -> Page:
    frame, first, best = result.to_frame(), result.candidates[0], result.best()
    rows = [
        (
            str(name),
            f"{row.accuracy:.2%}",
            f"{100 * row.accuracy_loss:.2f} +- {196 * row.accuracy_loss_error:.2f}",
            f"{row.bias:.4f}",
            f"[{row.bias_lower:.4f}, {row.bias_upper:.4f}]",
            "yes" if row.on_frontier else "",
        )
        for name, row in frame.iterrows()
    ]
    finding = (
        f"With no penalty the model is {first.accuracy:.1%} accurate, with "
        f"{result.bias(first):.4f} bits of bias ({result.measure}, exempting "
        f"{listed(result.critical) or 'nothing'})."
    )
    clearly = result.interval(best.name)[1] < result.interval(first.name)[0]
    found = (
        f"The least biased within one point of that is {best.name}: {best.accuracy:.1%} accurate, "
        f"with {result.bias(best):.4f} bits." + " Their intervals overlap." * (not clearly)
    )
    least = result.frontier[0]
    none = "No model within one point of that accuracy has clearly less bias."
    further = (
        f"The least bias of all is {result.bias(least):.4f} bits, by {least.name}, at "
        f"{least.accuracy:.1%}."
    )
    audited = (
        "by an audit of their decisions, which cannot show masked bias"
        if isinstance(first.audit, DataAudit)
        else "by an audit of the causal model"
    )
    return Page(
        paragraph(finding, none if best is first else found, further),
        Table(("model", "accuracy", "points lost", "bits", "95% interval", "frontier"), rows),
        paragraph(
            f"Method: accuracy is on {result.people:,} held-out people, and bias {audited}.",
            "The best of many looks a little better than it is, so confirm it on new people.",
        ),
        *notes(result),
    )


def draw(axes: Axes, result: Frontier) -> None:
    frame = result.to_frame()
    edge = frame.loc[[one.name for one in result.frontier]]
    axes.step(edge["bias"], edge["accuracy"], where="post", color="#999999", linewidth=1, zorder=1)
    for penalty, (colour, marker) in STYLES.items():
        own = frame[[one.penalty == penalty for one in result.candidates]]
        if len(own):
            faint: dict[str, Any] = {"color": colour, "alpha": 0.35, "linewidth": 1}
            axes.hlines(own["accuracy"], own["bias_lower"], own["bias_upper"], **faint)
            axes.vlines(own["bias"], own["accuracy_lower"], own["accuracy_upper"], **faint)
            style: dict[str, Any] = {"color": colour, "markersize": 5 if penalty else 11}
            axes.plot(own["bias"], own["accuracy"], marker, label=penalty or "none", **style)
    axes.set(xlabel=f"{result.measure.replace('_', ' ')} bias, bits", ylabel="accuracy")
    axes.yaxis.set_major_formatter("{x:.1%}")
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
