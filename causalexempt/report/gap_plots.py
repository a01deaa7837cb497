"""Each group's raw and unexplained gap, with intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from causalexempt.report.bars import NON_EXEMPT, label_rows, wrapped
from causalexempt.report.gap_text import Wording
from causalexempt.results.uncertainty import LEVEL, Quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GREY = "#777777"


def pairs(
    axes: Axes,
    words: Wording,
    rows: Sequence[tuple[str, Quantity, Quantity]],
    names: tuple[str, str],
) -> None:
    """Two estimates for each label, of which the second is the one to look at."""
    factor, handles = 100 if words.scale.counted else 1, []
    for side, colour in enumerate((_GREY, NON_EXEMPT)):
        for at, (_, *estimates) in enumerate(rows):
            own, height = estimates[side], at + 0.36 * (side - 0.5)
            ends = [factor * end for end in own.interval(1 - LEVEL)]
            if all(map(math.isfinite, ends)):
                axes.plot(ends, [height] * 2, color=colour, marker="|", linewidth=1.4)
            (point,) = axes.plot(factor * own.value, height, "so"[side], color=colour)
        handles.append(point)
    axes.axvline(0, color="black", linewidth=0.8)
    label_rows(axes, [row[0] for row in rows])
    axes.locator_params(axis="x", nbins=6)
    lines = words.unit, f"against {words.who(words.reference)}"
    axes.set_xlabel("\n".join(wrapped(own, 48) for own in lines), parse_math=False, usetex=False)
    legend = axes.legend(
        handles, names, frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
