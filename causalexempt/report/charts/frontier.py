"""The frontier of a search: each model's score against its bias."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.estimates.search import Figures, Standings
from causalexempt.report.charts.points import INK, NON_EXEMPT, add_legend, wrapped
from causalexempt.report.document import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A colour of Okabe and Ito and a marker for each way to make a candidate.
STYLES = {
    None: ("#222222", "*"),
    "refitting": ("#777777", "P"),
    "reweighting": ("#0072b2", "o"),
    "dropping": ("#e69f00", "s"),
    "given": ("#009e73", "X"),
    "mi": ("#e69f00", "v"),
    "unique": ("#56b4e9", "s"),
    "cmi": ("#0072b2", "D"),
    "eo": ("#cc79a7", "^"),
    "counterfactual": ("#d55e00", "o"),
}


def frontier_chart(standings: Standings, factors: tuple[int, int], unit: str) -> Chart:
    """``factors`` are what the bias and the score are multiplied by to be shown."""
    across, up = factors
    start = standings.baseline.score.value

    def place(model: Figures) -> tuple[float, float]:
        return across * model.bias.value, up * model.score.value

    def draw(axes: Axes) -> None:
        edge = np.transpose([*map(place, standings.frontier)])
        axes.step(*edge, where="post", color="#999999", linewidth=1, label="frontier")
        for penalty, (colour, marker) in STYLES.items():
            models = [model for model in standings.models if model.penalty == penalty]
            faint: dict[str, Any] = {"color": colour, "alpha": 0.3, "linewidth": 1}
            for model in models:
                x, y = place(model)
                axes.plot(across * np.array(model.bias.interval()), [y, y], **faint)
                # Paired intervals, about the baseline's score, are what tell two models apart.
                axes.plot([x, x], up * np.add(start, model.score_change.interval()), **faint)
            if models:
                style: dict[str, Any] = {"color": colour, "markersize": 5 if penalty else 11}
                points = np.transpose([*map(place, models)])
                axes.plot(*points, marker, label=penalty or "baseline", **style)
        floor = up * (start - standings.max_loss)
        axes.axhline(floor, color=INK, linewidth=0.8, linestyle=":", label="loss allowed")
        if standings.best is not standings.baseline:
            ring: dict[str, Any] = {"markersize": 13, "fillstyle": "none", "color": NON_EXEMPT}
            axes.plot(*place(standings.best), "o", label="best", **ring)
        axes.set_xlabel(wrapped(unit, 52))
        axes.set_ylabel("accuracy, %" if up > 1 else standings.scoring)
        add_legend(axes, columns=3)

    caption = (
        "Each model on the held-out people, with 95% intervals. Those of the score are of its "
        "paired change from the baseline. The frontier is the best score at each bias."
    )
    return Chart("frontier", caption, 4.2, draw)
