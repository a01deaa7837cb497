"""Charts that several kinds of result share. Users' text is never read as mathematics."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

from causalexempt.report import bars, gap_plots
from causalexempt.report.document import Chart
from causalexempt.report.gap_text import Wording, proxy_names
from causalexempt.results.gaps import ModelGap, Proxy, TableGap
from causalexempt.results.uncertainty import LEVEL, Quantity

_MOST_ROWS = 30


def pairs(
    caption: str,
    words: Wording,
    rows: Sequence[tuple[str, Quantity, Quantity]],
    names: tuple[str, str],
) -> Chart:
    if len(rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS}."
    rows = rows[:_MOST_ROWS]
    draw = partial(gap_plots.pairs, words=words, rows=rows, names=names)
    return Chart("gaps", caption, 1.3 + 0.5 * len(rows), draw)


def of_gaps(words: Wording, gaps: Sequence[TableGap | ModelGap]) -> Chart:
    against = "against their twins" if words.twins else "among comparable people"
    spans = words.has_spans(own for row in gaps for own in (row.gap, row.unexplained))
    caption = f"Each group's gap{' with its 95% interval' if spans else ''}: raw, and {against}."
    rows = [(words.who(row.levels), row.gap, row.unexplained) for row in gaps]
    return pairs(caption, words, rows, ("raw", "unexplained"))


def of_proxies(words: Wording, proxies: Sequence[Proxy]) -> Chart:
    factor = 100 if words.scale.counted else 1
    shares: list[bars.Row] = []
    for name, own in proxy_names(proxies):
        low, high = own.interval(1 - LEVEL)
        shares.append((name, factor * own.value, factor * low, factor * high))
    spans = ", with 95% intervals" if words.has_spans(own.accounts_for for own in proxies) else ""
    caption = f"The unexplained gap by the feature that accounts for it{spans}."
    return points(shares, words.unit, name="proxies", caption=caption)


def points(
    rows: Iterable[bars.Row],
    unit: str = "",
    name: str = "values",
    caption: str = "Each number with its interval.",
) -> Chart:
    shown = list(islice(rows, _MOST_ROWS + 1))
    if len(shown) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS}."
    shown = shown[:_MOST_ROWS]
    height = 0.9 + sum(0.14 + 0.17 * len(bars.wrapped(row[0]).splitlines()) for row in shown)
    return Chart(name, caption, height, partial(bars.points, rows=shown, unit=unit))
