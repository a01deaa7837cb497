"""A document's charts as a Matplotlib figure."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.text import Text

from causalexempt.errors import check_known
from causalexempt.report.document import Chart, Document

_WIDTH = 5.4


def as_figure(document: Document, kind: str | None) -> Figure:
    from matplotlib import pyplot

    charts = document.charts
    if kind is not None:
        check_known([kind], [chart.name for chart in charts], kind="figure", argument="kind")
        charts = [chart for chart in charts if chart.name == kind]
    return drawn(charts, pyplot.figure())


def drawn(charts: Sequence[Chart], figure: Figure) -> Figure:
    heights = [chart.height for chart in charts]
    figure.set_size_inches(_WIDTH, sum(heights))
    figure.set_layout_engine("constrained")
    parts = figure.subfigures(len(charts), 1, squeeze=False, height_ratios=heights)[:, 0]
    for chart, part in zip(charts, parts, strict=True):
        axes = part.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        chart.draw(axes)
        # Any text so far may be a user's. The numbers on the axes are written later.
        for text in filter(Text.get_text, part.findobj(Text)):
            text.set(parse_math=False, usetex=False)
    return figure
