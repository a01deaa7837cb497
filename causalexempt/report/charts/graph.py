"""A causal graph in layers, with each site coloured by its role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalexempt.report.charts.points import BAND, GREY, add_legend, wrapped
from causalexempt.report.document import Chart
from causalexempt.report.phrases import only_if

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"protected": "#f6c9a6", "critical": BAND, "output": "#f3e98a", "other": "#eeeeee"}
_MOST_SITES = 40
_ACROSS = 4
# In inches: the width of the figure, and the depth of a row.
_WIDE = 5.3
_DEEP = 0.85


class GraphLayout:
    def __init__(
        self,
        edges: Sequence[tuple[str, str]],
        protected: Sequence[str],
        critical: Sequence[str],
        output: str,
        marks: Mapping[tuple[str, str], tuple[str, float]] | None = None,
    ) -> None:
        """``marks`` gives some edges a colour, and a weight from 0 to about 1."""
        import networkx as nx

        self.marks = marks or {}
        self.roles = dict.fromkeys(critical, "critical") | dict.fromkeys(protected, "protected")
        self.roles[output] = "output"
        graph = nx.DiGraph(list(edges))
        graph.add_nodes_from(self.roles)
        kept = set(sorted(graph, key=lambda site: site not in self.roles)[:_MOST_SITES]) | {output}
        left_out = [site for site in graph if site not in kept]
        self.omitted = only_if(left_out, f" {len(left_out):,} more sites are not shown.")
        graph.remove_nodes_from(left_out)
        # Counted from the output, so that each noise sits just above what it drives.
        layers = list(nx.topological_generations(graph.reverse()))[::-1]
        rows = [row[at : at + _ACROSS] for row in layers for at in range(0, len(row), _ACROSS)]
        self.graph = graph
        self.height = 0.7 + _DEEP * len(rows)
        self.places = {
            site: ((at + 0.5) / len(row), -depth)
            for depth, row in enumerate(rows)
            for at, site in enumerate(row)
        }

    def _bend(self, cause: str, effect: str) -> float:
        """The least bow that keeps an arrow clear of other boxes, and inside the figure."""
        spots = {site: complex(_WIDE * x, _DEEP * y) for site, (x, y) in self.places.items()}
        start = spots.pop(cause)
        end = spots.pop(effect)
        t = np.linspace(0, 1, 21)

        def clearance(bend: float) -> float:
            curve = start + (end - start) * (t - 2j * bend * t * (1 - t))
            gaps = curve[:, None] - np.array([*spots.values(), np.inf])
            # Boxes are wider than they are tall.
            nearest = np.hypot(gaps.real / 2, gaps.imag).min()
            return float(min(nearest, curve.real.min(), _WIDE - curve.real.max(), 0.27))

        return max((0.0, 0.2, -0.2, 0.4, -0.4, 0.6, -0.6), key=clearance)

    def chart(self, caption: str) -> Chart:
        return Chart("graph", caption + self.omitted, self.height, self.draw)

    def draw(self, axes: Axes) -> None:
        from matplotlib.patches import Patch

        boxes = {}
        for site, place in self.places.items():
            colour = _COLOURS[self.roles.get(site, "other")]
            box = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": GREY}
            text = axes.text(*place, wrapped(site, 14), ha="center", va="center", bbox=box)
            boxes[site] = text.get_bbox_patch()
        for cause, effect in self.graph.edges:
            bend = self._bend(cause, effect)
            colour, weight = self.marks.get((cause, effect), ("#555555", 0.0))
            arrow = {
                "arrowstyle": "-|>",
                "color": colour,
                "connectionstyle": f"arc3,rad={bend}",
                "linewidth": 1 + 4 * min(weight, 1.5),
                "patchA": boxes[cause],
                "patchB": boxes[effect],
            }
            axes.annotate("", self.places[effect], self.places[cause], arrowprops=arrow)
        axes.set(xlim=(0, 1), ylim=(min(y for _, y in self.places.values()) - 0.4, 0.4))
        axes.set_axis_off()
        key = [Patch(facecolor=colour, edgecolor=GREY) for colour in _COLOURS.values()]
        add_legend(axes, key, [*_COLOURS], columns=4)
