"""The frontier of a search: each model's score against its bias."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from causalexempt.report.charts.points import wrapped
from causalexempt.report.document import Chart
from causalexempt.report.wording import Wording
from causalexempt.results.frontier import UNEXPLAINED, Frontier
from causalexempt.results.frontier.scores import ScoreWording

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


def chart(result: Frontier, words: Wording) -> Chart:
    caption = (
        "Each model on the held-out people, with 95% intervals. Those of the score are of its "
        "paired change from the baseline. The frontier is the best score at each bias."
    )
    return Chart("frontier", caption, 4.2, partial(_draw, result=result, words=words))


def _draw(axes: Axes, result: Frontier, words: Wording) -> None:
    by_gap, scores = result.measure == UNEXPLAINED, ScoreWording.of(result)
    frame = result.to_frame()
    x = frame.filter(regex="^bias(_lower|_upper)?$") * (
        100 if by_gap and result.details.scale.counted else 1
    )
    # Paired intervals, about the baseline's score, are what tell two models apart.
    y = scores.factor * (frame.filter(like="score_change") + result.candidates[0].score)
    edge = [one.name for one in result.frontier]
    axes.step(
        x["bias"][edge],
        y["score_change"][edge],
        where="post",
        color="#999999",
        linewidth=1,
        label="frontier",
    )
    for penalty, (colour, marker) in STYLES.items():
        if names := [one.name for one in result.candidates if one.penalty == penalty]:
            (bias, left, right), (score, low, high) = x.loc[names].T.values, y.loc[names].T.values
            faint: dict[str, Any] = {"color": colour, "alpha": 0.3, "linewidth": 1}
            axes.hlines(score, left, right, **faint)
            axes.vlines(bias, low, high, **faint)
            style: dict[str, Any] = {"color": colour, "markersize": 5 if penalty else 11}
            axes.plot(bias, score, marker, label=penalty or "baseline", **style)
    floor = scores.factor * (result.candidates[0].score - result.max_loss)
    axes.axhline(floor, color="#222222", linewidth=0.8, linestyle=":", label="loss allowed")
    if (best := result.best()) is not result.candidates[0]:
        ring: dict[str, Any] = {"markersize": 13, "fillstyle": "none", "color": "#d55e00"}
        axes.plot(x["bias"][best.name], y["score_change"][best.name], "o", label="best", **ring)
    unit = f"{result.measure.replace('_', ' ')} bias, bits"
    unit = f"size of the unexplained gap, in {words.units}" if by_gap else unit
    axes.set_xlabel(wrapped(unit, 52), parse_math=False, usetex=False)
    label = "accuracy, %" if scores.factor > 1 else scores.name
    axes.set_ylabel(label, parse_math=False, usetex=False)
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3)
