"""Numbers with their intervals, as bars, points and densities."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from causalexempt.results.base import Result
from causalexempt.results.posterior import OverDraws

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
NON_EXEMPT, EXEMPT, INK, BAND = "#d55e00", "#0072b2", "#222222", "#cfe3f1"

#: A label, a value and the ends of its interval.
Row = tuple[str, float, float, float]


def wrapped(text: str, width: int = 24) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False, max_lines=4, placeholder=" ...")


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), list(map(wrapped, labels)), parse_math=False, usetex=False)
    axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def split(axes: Axes, result: Result, parts: Mapping[str, str]) -> None:
    ends = [result.interval(name) for name in parts.values()]
    for at, (name, (low, high)) in enumerate(zip(parts.values(), ends, strict=True)):
        value, colour = getattr(result, name), NON_EXEMPT if "non_exempt" in name else EXEMPT
        axes.barh(at, value, 0.62, color=colour, alpha=0.55 if "masked" in name else 1.0)
        axes.plot([low, high], [at, at], color=INK, marker="|", linewidth=1.2)
        beyond = max(high, value), at
        axes.annotate(f"{value:.4f}", beyond, (5, 0), textcoords="offset points", va="center")
    label_rows(axes, list(parts))
    axes.set_xlim(0, 1.3 * max(1e-3, *(high for _, high in ends)))
    axes.locator_params(axis="x", nbins=5)
    axes.set_xlabel("bits")


def points(axes: Axes, rows: Sequence[Row], unit: str) -> None:
    for at, (_, value, low, high) in enumerate(rows):
        axes.plot([low, high], [at, at], color=EXEMPT, marker="|")
        axes.plot(value, at, "o", color=EXEMPT)
    axes.set_xlabel(wrapped(unit, 48), parse_math=False, usetex=False)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.locator_params(axis="x", nbins=5)
    label_rows(axes, [row[0] for row in rows])


def densities(axes: Axes, result: OverDraws) -> None:
    shown = {"non_exempt": NON_EXEMPT, "exempt": EXEMPT, "value": EXEMPT}
    for name, colour in shown.items():
        if name not in result.draws:
            continue
        draws, label = result.draws[name].values.ravel(), name.replace("_", "-")
        if np.ptp(draws) < 1e-9:
            axes.axvline(draws[0], color=colour, label=label)
        else:
            bins = int(np.sqrt(len(draws))) + 2
            axes.hist(draws, bins, density=True, color=colour, alpha=0.7, label=label)
    axes.set(xlabel="bits" if "exempt" in result.draws else "", ylabel="posterior density")
    axes.set_yticks([])
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
