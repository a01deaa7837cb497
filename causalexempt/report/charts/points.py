"""Numbers with their intervals, as points, bars and densities."""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import Quantity
from causalexempt.report.document import Chart
from causalexempt.report.phrases import renamed
from causalexempt.report.wording import Wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
NON_EXEMPT = "#d55e00"
EXEMPT = "#0072b2"
INK = "#222222"
GREY = "#777777"
BAND = "#cfe3f1"
_PALETTE = GREY, NON_EXEMPT, EXEMPT, "#009e73", "#e69f00", "#cc79a7", INK
_MOST_ROWS = 30
# For each number of a row: its colour, its marker, and how far below the row's middle it lies.
_ALONE = [(EXEMPT, "o", 0.0)]
_OF_SIDES = [(GREY, "s", -0.18), (NON_EXEMPT, "o", 0.18)]


def wrapped(text: str, width: int = 24) -> str:
    return textwrap.fill(
        renamed(text), width, break_on_hyphens=False, max_lines=4, placeholder=" ..."
    )


def label_rows(axes: Axes, labels: Sequence[str], *unit: str) -> None:
    axes.set_yticks(range(len(labels)), list(map(wrapped, labels)))
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("\n".join(wrapped(line, 48) for line in unit))


def draw_interval(axes: Axes, estimate: Quantity, y: float, colour: str, factor: int = 1) -> None:
    ends = [factor * end for end in estimate.interval()]
    if all(map(math.isfinite, ends)):
        axes.plot(ends, [y, y], color=colour, marker="|", linewidth=1.3)


def add_legend(axes: Axes, *entries: Sequence[Any], columns: int = 2) -> None:
    """Above the chart. ``entries`` are handles and their labels, or else are read from it."""
    axes.figure.legend(*entries, frameon=False, loc="outside upper center", ncols=columns)


def points(
    rows: Iterable[tuple],
    unit: str = "",
    name: str = "values",
    caption: str = "Each number with its interval.",
    factor: int = 1,
    sides: Sequence[str] = (),
) -> Chart:
    """Each row is a label and a number, or a label and one for each of two ``sides``.

    The second of those is the one to look at. ``unit`` may have several lines.
    """
    shown = list(rows)
    if len(shown) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS}."
        del shown[_MOST_ROWS:]
    labels = [row[0] for row in shown]
    styles = _OF_SIDES if sides else _ALONE

    def draw(axes: Axes) -> None:
        handles = {}
        for y, (_, *estimates) in enumerate(shown):
            for estimate, (colour, marker, offset) in zip(estimates, styles, strict=True):
                draw_interval(axes, estimate, y + offset, colour, factor)
                (handles[colour],) = axes.plot(
                    factor * estimate.value, y + offset, marker, color=colour
                )
        axes.axvline(0, color="grey", linewidth=0.8)
        label_rows(axes, labels, *unit.split("\n"))
        if sides:
            add_legend(axes, [*handles.values()], [*map(renamed, sides)])

    lines = sum(max(len(wrapped(label).splitlines()), len(sides)) for label in labels)
    return Chart(name, caption, 0.9 + 0.2 * len(sides) + 0.14 * len(labels) + 0.17 * lines, draw)


def pairs(rows: Iterable[tuple], sides: Sequence[str], words: Wording, caption: str) -> Chart:
    """Two gaps for each label."""
    unit = f"{words.unit}\nagainst {words.reference}"
    return points(rows, unit, "gaps", caption, words.factor, sides)


def curve(
    estimates: Mapping[float, Quantity],
    name: str,
    caption: str,
    labels: tuple[str, str],
    factor: int,
    root: float | None = None,
) -> Chart:
    """The estimate at each value of a setting. At any ``root`` it is known to be 0."""

    def draw(axes: Axes) -> None:
        line = {x: factor * estimate.value for x, estimate in estimates.items()}
        for x, estimate in estimates.items():
            ends = [factor * end for end in estimate.interval()]
            axes.plot([x, x], ends, color=NON_EXEMPT, linewidth=1.2)
            axes.plot(x, line[x], "o", color=NON_EXEMPT)
        if root is not None:
            line.setdefault(root, 0.0)
            axes.axvline(root, color="grey", linestyle="--")
        axes.plot(*zip(*sorted(line.items()), strict=True), color=NON_EXEMPT)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(xlabel=wrapped(labels[0], 48), ylabel=wrapped(labels[1], 28))

    return Chart(name, caption, 3.2, draw)


def paths(lines: Mapping[tuple, list], name: str, xlabel: str, ylabel: str) -> Chart:
    """Lines through pairs of estimates. A key's policy gives the colour, and its group the mark."""
    colours: dict = defaultdict(cycle(_PALETTE).__next__)
    marks: dict = defaultdict(cycle("os^DvP").__next__)

    def draw(axes: Axes) -> None:
        for key, line in lines.items():
            colour = colours[key[0]]
            for x, y in line:
                axes.plot(x.interval(), [y.value] * 2, [x.value] * 2, y.interval(), color=colour)
            places = zip(*((x.value, y.value) for x, y in line), strict=True)
            axes.plot(*places, color=colour, marker=marks[key[1:]], label=wrapped(group_name(key)))
        axes.set(xlabel=wrapped(xlabel, 48), ylabel=wrapped(ylabel))
        add_legend(axes)

    return Chart(name, "Each group under each policy.", 3 + 0.12 * len(lines), draw)


def split(estimates: Mapping[str, Quantity], caption: str) -> Chart:
    """A bar for each of the four parts of the bias that was measured."""
    parts = {
        "non-exempt, visible": ("visible_non_exempt", NON_EXEMPT, 1.0),
        "non-exempt, masked": ("masked_non_exempt", NON_EXEMPT, 0.55),
        "exempt, visible": ("visible_exempt", EXEMPT, 1.0),
        "exempt, masked": ("masked_exempt", EXEMPT, 0.55),
    }
    parts = {label: style for label, style in parts.items() if style[0] in estimates}

    def draw(axes: Axes) -> None:
        longest = 1e-3
        for y, (name, colour, alpha) in enumerate(parts.values()):
            part = estimates[name]
            end = max(part.interval()[1], part.value)
            longest = max(longest, end)
            axes.barh(y, part.value, 0.62, color=colour, alpha=alpha)
            draw_interval(axes, part, y, INK)
            text = f"{part.value:.4f}"
            axes.annotate(text, (end, y), (5, 0), textcoords="offset points", va="center")
        label_rows(axes, list(parts), "bits")
        axes.set_xlim(0, 1.3 * longest)

    return Chart("split", caption, 1 + 0.3 * len(parts), draw)


def densities(draws: Mapping[str, Any], unit: str = "") -> Chart:
    """The posterior of a lone value, or of the two sides of the bias."""
    colours = {"non_exempt": NON_EXEMPT, "exempt": EXEMPT, "value": EXEMPT}

    def draw(axes: Axes) -> None:
        for name in filter(draws.__contains__, colours):
            values = draws[name].values.ravel()
            style: dict[str, Any] = {"color": colours[name], "label": name.replace("_", "-")}
            if values.max() - values.min() < 1e-9:
                axes.axvline(values[0], **style)
            else:
                axes.hist(values, math.isqrt(len(values)) + 2, density=True, alpha=0.7, **style)
        axes.set(xlabel=unit, ylabel="posterior density", yticks=[])
        add_legend(axes)

    return Chart("posterior", "What the data leave in doubt, if the model is right.", 2.6, draw)
