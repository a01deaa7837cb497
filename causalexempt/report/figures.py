"""Which figures each kind of result has. Users' text is never read as mathematics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causalexempt.errors import check_known
from causalexempt.report import (
    bars,
    comparison_text,
    gap_plots,
    graph_plot,
    group_plots,
    model_verdict,
    proxy_text,
    search_plot,
    sensitivity_text,
    verdict,
)
from causalexempt.report.gap_text import Wording, proxy_names
from causalexempt.results.audit import Audit
from causalexempt.results.base import Result
from causalexempt.results.checks import ModelCheck
from causalexempt.results.comparison import DecisionComparison
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.edges import EdgeAnalysis
from causalexempt.results.effects import Effect
from causalexempt.results.exemptions import Exemptions, FeatureShares
from causalexempt.results.frontier import Frontier
from causalexempt.results.gaps import Proxy
from causalexempt.results.posterior import OverDraws
from causalexempt.results.proxies import Proxies
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.results.uncertainty import LEVEL, Quantity

WIDTH = 5.4


@dataclass(frozen=True)
class Panel:
    name: str
    caption: str
    height: float
    draw: Callable[[Axes], None]


def panels(result: Result) -> list[Panel]:
    if isinstance(result, DataAudit):
        return _of_table(result)
    if isinstance(result, DecisionComparison):
        rows = [(c.first.name, c.first.unexplained, c.second.unexplained) for c in result._changes]
        caption = "Each group's unexplained gap under each output, with 95% intervals."
        return [_pairs(caption, comparison_text.wording(result), rows, result.outputs)]
    if isinstance(result, Proxies):
        return [_of_proxies(proxy_text.wording(result), result._proxies)]
    if isinstance(result, Sensitivity):
        captions = {
            "stability": "The flip rate as twins keep less of their rank, with 95% intervals.",
            "correlation": "The unexplained gap under a hidden cause, with 95% intervals.",
        }
        return [
            Panel(
                name, caption, 3.2, partial(sensitivity_text.draw, result=result, assumption=name)
            )
            for name, caption in captions.items()
            if sensitivity_text.along(result, name)
        ]
    if isinstance(result, EdgeAnalysis):
        return _of_edges(result)
    if isinstance(result, Frontier):
        caption = (
            "Each model on the held-out people, with 95% intervals. Those of the score are of its "
            "paired change from the baseline. The line is the best score at each bias."
        )
        return [Panel("frontier", caption, 4.2, partial(search_plot.draw, result=result))]
    found = _of_audit(result) if isinstance(result, Audit) else [_numbers(result)]
    if isinstance(result, OverDraws):
        caption = "What the data leave in doubt, if the model is right."
        found.append(Panel("posterior", caption, 2.6, partial(bars.densities, result=result)))
    return found


def plot(result: Result, kind: str | None) -> Figure:
    from matplotlib import pyplot

    chosen = panels(result)
    if kind is not None:
        check_known([kind], [panel.name for panel in chosen], kind="figure", argument="kind")
        chosen = [panel for panel in chosen if panel.name == kind]
    return drawn(chosen, pyplot.figure())


def drawn(chosen: list[Panel], figure: Figure) -> Figure:
    heights = [panel.height for panel in chosen]
    figure.set_size_inches(WIDTH, sum(heights))
    figure.set_layout_engine("constrained")
    parts = figure.subfigures(len(chosen), 1, squeeze=False, height_ratios=heights)[:, 0]
    for panel, part in zip(chosen, parts, strict=True):
        axes = part.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        panel.draw(axes)
    return figure


def _of_audit(result: Audit) -> list[Panel]:
    parts = {
        "non-exempt, visible": "visible_non_exempt",
        "non-exempt, masked": "masked_non_exempt",
        "exempt, visible": "visible_exempt",
        "exempt, masked": "masked_exempt",
    }
    caption = (
        "The total bias in four parts, with 95% intervals. Visible bias shows in the groups' "
        "rates. Masked bias is the rest, which lies in who is affected."
    )
    found = [
        *_of_gaps(model_verdict.wording(result), result),
        Panel("split", caption, 2.2, partial(bars.split, result=result, parts=parts)),
    ]
    if result._graph is not None:
        layout = graph_plot.GraphLayout(
            result._graph, result.protected, result.critical, result.output
        )
        caption = "The causal model that was assumed. An arrow runs from a cause to its effect."
        found.append(Panel("graph", caption + layout.omitted, layout.height, layout.draw))
    return found


def _pairs(
    caption: str,
    words: Wording,
    rows: Sequence[tuple[str, Quantity, Quantity]],
    names: tuple[str, str],
) -> Panel:
    if len(rows) > bars.MOST_ROWS:
        caption += f" These are the first {bars.MOST_ROWS} of {len(rows):,}."
    rows = rows[: bars.MOST_ROWS]
    draw = partial(gap_plots.pairs, words=words, rows=rows, names=names)
    return Panel("gaps", caption, 1.3 + 0.5 * len(rows), draw)


def _of_gaps(words: Wording | None, result: Audit | DataAudit) -> list[Panel]:
    if words is None:
        return []
    against = "against their twins" if words.twins else "among comparable people"
    caption = f"Each group's gap with its 95% interval: raw, and {against}."
    rows = [(words.who(row.levels), row.gap, row.unexplained) for row in result._gaps]
    found = [_pairs(caption, words, rows, ("raw", "unexplained"))]
    return [*found, _of_proxies(words, result._proxies)] if result._proxies else found


def _of_proxies(words: Wording, proxies: Sequence[Proxy]) -> Panel:
    factor = 100 if words.scale.counted else 1
    shares: list[bars.Row] = []
    for name, own in proxy_names(proxies):
        low, high = own.interval(1 - LEVEL)
        shares.append((name, factor * own.value, factor * low, factor * high))
    caption = "The unexplained gap by the feature that accounts for it, with 95% intervals."
    return _points("proxies", caption, shares, words.unit)


def _of_table(result: DataAudit) -> list[Panel]:
    found = _of_gaps(verdict.wording(result), result)
    if result.visible is None:
        return found
    parts = {"non-exempt, visible": "visible_non_exempt", "exempt, visible": "visible_exempt"}
    caption = "The disparity in two parts, with 95% intervals. A table cannot show masked bias."
    found.append(Panel("split", caption, 1.6, partial(bars.split, result=result, parts=parts)))
    if result._frontiers:
        caption = (
            "Each group's selection rate, with a 95% interval. The band holds every rate that a "
            "rule on the critical features alone could give it in selecting as many people."
        )
        height = 1.2 + 0.36 * len(result._groups)
        found.append(Panel("rates", caption, height, partial(group_plots.rates, result=result)))
    if len(result._frontiers) == 2:
        caption = (
            "Every pair of selection rates that a rule on the critical features alone could give. "
            "A point outside the region, by more than chance, is non-exempt bias."
        )
        found.append(Panel("region", caption, 4.2, partial(group_plots.region, result=result)))
    return found


def _of_edges(result: EdgeAnalysis) -> list[Panel]:
    marks = {
        (row.source, row.target): (bars.EXEMPT if row.exempt else bars.NON_EXEMPT, row.unfairness)
        for row in result._rows
    }
    roles = result.protected, result.critical, next(iter(result.outcome))
    layout = graph_plot.GraphLayout(result._graph, *roles, marks)
    caption = "Unfair edges are red, or blue if exempt. The more unfair, the thicker."
    gains = [
        (f"{row.source} -> {row.target}", row.gain, *row.gain_interval) for row in result._rows
    ]
    return [
        Panel("graph", caption + layout.omitted, layout.height, layout.draw),
        _points("gains", "What cutting each edge alone would gain.", gains, "gain in probability"),
    ]


def _numbers(result: Result) -> Panel:
    if isinstance(result, ModelCheck):
        caption = "The largest misfits, with two standard errors."
        return _points("values", caption, bars.check_rows(result))
    unit = "bits" if isinstance(result, Exemptions | FeatureShares) else ""
    unit = f"change in the mean of {result.outcome}" if isinstance(result, Effect) else unit
    return _points("values", "Each number with its interval.", bars.frame_rows(result), unit)


def _points(name: str, caption: str, rows: list[bars.Row], unit: str = "") -> Panel:
    if len(rows) > bars.MOST_ROWS:
        caption += f" These are the first {bars.MOST_ROWS} of {len(rows):,}."
    rows = rows[: bars.MOST_ROWS]
    height = 0.9 + sum(0.14 + 0.17 * len(bars.wrapped(row[0]).splitlines()) for row in rows)
    return Panel(name, caption, height, partial(bars.points, rows=rows, unit=unit))
