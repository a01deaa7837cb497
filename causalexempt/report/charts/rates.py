"""The groups' selection rates against those that the critical features allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalexempt.estimates.groups import Group
from causalexempt.report.charts.points import (
    BAND,
    INK,
    NON_EXEMPT,
    add_legend,
    draw_interval,
    label_rows,
    wrapped,
)
from causalexempt.report.document import Chart
from causalexempt.report.phrases import only_if

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The rates (of the rest, of one group) on the edge of what rules on the critical features give.
RateFrontier = Sequence[tuple[float, float]]
_ALLOWED = "what the critical features allow"


def rate_charts(
    groups: Sequence[Group], frontiers: Sequence[RateFrontier], selected: str
) -> list[Chart]:
    """``selected`` says what those who count were given."""
    rates = [group.selection.rate for group in groups if group.selection]

    def draw_bands(axes: Axes) -> None:
        overall = sum(group.weight * rate.value for group, rate in zip(groups, rates, strict=True))
        for y, (group, rate, frontier) in enumerate(zip(groups, rates, frontiers, strict=True)):
            others, members = np.transpose(frontier)
            filled = group.weight * members + (1 - group.weight) * others
            least = 1 - np.interp(1 - overall, filled, members)
            most = np.interp(overall, filled, members)
            band = axes.barh(y, most - least, 0.7, least, color=BAND, edgecolor=BAND)
            low, high = rate.interval()
            colour = NON_EXEMPT if high < least or low > most else INK
            draw_interval(axes, rate, y, INK)
            axes.plot(rate.value, y, "o", markersize=5, color=colour)
        labels = [group.name + only_if(group.tiny, " (tiny)") for group in groups]
        label_rows(axes, labels, f"share selected ({selected})")
        axes.set_xlim(0, min(1.0, 1.08 * axes.get_xlim()[1]))
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.locator_params(axis="x", steps=[1, 2, 5, 10])
        add_legend(axes, [band], [_ALLOWED])

    def draw_region(axes: Axes) -> None:
        x, y = (rate.value for rate in rates)
        edge = np.array(frontiers[1])
        axes.fill(*np.vstack([edge, 1 - edge]).T, color=BAND, label=_ALLOWED)
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":", label="equal rates")
        axes.plot(rates[0].interval(), [y, y], [x, x], rates[1].interval(), color=INK)
        axes.plot(x, y, "o", markersize=5, color=NON_EXEMPT, label="these decisions", clip_on=False)
        axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
        for axis, group in zip((axes.xaxis, axes.yaxis), groups, strict=True):
            axis.set_major_formatter("{x:.0%}")
            axis.set_label_text(wrapped(f"selection rate of {group.name}", 40))
        add_legend(axes, columns=1)

    charts = []
    if frontiers:
        caption = (
            "Each group's selection rate, with a 95% interval. The band holds every rate that a "
            "rule on the critical features alone could give it in selecting as many people."
        )
        charts.append(Chart("rates", caption, 1.2 + 0.36 * len(groups), draw_bands))
    if len(frontiers) == 2:
        caption = (
            "Every pair of selection rates that a rule on the critical features alone could give. "
            "A point outside the region, by more than chance, is non-exempt bias."
        )
        charts.append(Chart("region", caption, 4.2, draw_region))
    return charts
