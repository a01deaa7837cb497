"""The groups' selection rates against those that the critical features allow."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from causalexempt.report.bars import BAND, INK, NON_EXEMPT, label_rows, wrapped
from causalexempt.report.document import Chart
from causalexempt.results.data_audit import DataAudit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALLOWED = "what the critical features allow"


def charts_of(result: DataAudit) -> list[Chart]:
    found = []
    if result.details.frontiers:
        caption = (
            "Each group's selection rate, with a 95% interval. The band holds every rate that a "
            "rule on the critical features alone could give it in selecting as many people."
        )
        height = 1.2 + 0.36 * len(result.details.groups)
        found.append(Chart("rates", caption, height, partial(rates, result=result)))
    if len(result.details.frontiers) == 2:
        caption = (
            "Every pair of selection rates that a rule on the critical features alone could give. "
            "A point outside the region, by more than chance, is non-exempt bias."
        )
        found.append(Chart("region", caption, 4.2, partial(region, result=result)))
    return found


def rates(axes: Axes, result: DataAudit) -> None:
    observed, low, high = _selection_rates(result)
    shares = np.array([group.weight for group in result.details.groups])
    overall = shares @ observed
    for at, (share, frontier) in enumerate(zip(shares, result.details.frontiers, strict=True)):
        others, members = np.transpose(frontier)
        filled = share * members + (1 - share) * others
        least, most = (
            1 - np.interp(1 - overall, filled, members),
            np.interp(overall, filled, members),
        )
        label = _ALLOWED if at == 0 else None
        axes.barh(at, most - least, 0.7, least, color=BAND, edgecolor=BAND, label=label)
        outside = high[at] < least or low[at] > most
        axes.plot([low[at], high[at]], [at, at], color=INK, marker="|", linewidth=1.2)
        axes.plot(observed[at], at, "o", markersize=5, color=NON_EXEMPT if outside else INK)
    label_rows(
        axes, [group.name + (" (tiny)" if group.tiny else "") for group in result.details.groups]
    )
    axes.set_xlim(0, min(1.0, 1.08 * axes.get_xlim()[1]))
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    label = wrapped(f"share given {' or '.join(result.favourable) or 'more than the median'}", 40)
    axes.set_xlabel(label, parse_math=False, usetex=False)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))


def region(axes: Axes, result: DataAudit) -> None:
    observed, low, high = _selection_rates(result)
    edge = np.array(result.details.frontiers[1])
    axes.fill(*np.vstack([edge, 1 - edge]).T, color=BAND, label=_ALLOWED)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":", label="equal rates")
    axes.plot([low[0], high[0]], [observed[1]] * 2, color=INK, linewidth=1.2)
    axes.plot([observed[0]] * 2, [low[1], high[1]], color=INK, linewidth=1.2)
    axes.plot(
        *observed, "o", markersize=5, color=NON_EXEMPT, label="these decisions", clip_on=False
    )
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    for axis, group in zip((axes.xaxis, axes.yaxis), result.details.groups, strict=True):
        axis.set_major_formatter("{x:.0%}")
        label = wrapped(f"selection rate of {group.name}", 40)
        axis.set_label_text(label, parse_math=False, usetex=False)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")


def _selection_rates(result: DataAudit) -> np.ndarray:
    """Three rows: each group's rate, and the ends of its interval."""
    known = [group.selection.rate for group in result.details.groups if group.selection]
    return np.transpose([(rate.value, *rate.interval()) for rate in known])
