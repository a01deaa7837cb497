"""Draws and prints what ``paper_figures`` measured. Bars and bands span the seeds."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from causalexempt.report.charts.frontier import STYLES
from causalexempt.report.charts.points import EXEMPT, NON_EXEMPT

MEASURES = {
    "visible": "MI",
    "conditional": "CMI",
    "visible_non_exempt": "Uniq",
    "synergy": "Syn",
}
PARTS = {
    "visible_exempt": ("visible, exempt", EXEMPT),
    "masked_exempt": ("masked, exempt", "#8cc0dd"),
    "visible_non_exempt": ("visible, non-exempt", NON_EXEMPT),
    "masked_non_exempt": ("masked, non-exempt", "#ecb78c"),
}
LINES = STYLES | {"none": STYLES[None], "cmi'": ("#009e73", "P"), "fairlearn": ("#777777", "X")}


def bars(runs, by, series, path):
    figure = Figure((7, 3.2), layout="constrained")
    axes, groups = figure.subplots(), runs.groupby(by, sort=False)
    for at, (column, (label, colour)) in enumerate(series.items()):
        mean, low, high = (groups[column].agg(how) for how in ("mean", "min", "max"))
        places, errors = np.arange(len(mean)) + 0.2 * at - 0.3, np.abs([mean - low, high - mean])
        axes.bar(places, mean, 0.19, yerr=errors, label=label, color=colour)
    axes.set_xticks(range(len(mean)), mean.index)
    axes.set_ylabel("bits")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=4, fontsize=8)
    figure.savefig(path, dpi=100)


def trade_offs(runs, path):
    figure = Figure((9, 7), layout="constrained")
    for axes, (case, own) in zip(figure.subplots(2, 2).flat, runs.groupby("case"), strict=True):
        for penalty, points in own.groupby("penalty", sort=False):
            colour, marker = LINES[penalty]
            mean = points.groupby("strength")[["non_exempt", "accuracy"]].mean()
            axes.plot(*mean.to_numpy().T, marker=marker, color=colour, label=penalty, linewidth=1)
            axes.plot(points["non_exempt"], points["accuracy"], ".", color=colour, alpha=0.25)
        axes.set(title=case, xlabel="M*_NE, bits", ylabel="accuracy")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=8
    )
    figure.savefig(path, dpi=90)


def reach(runs):
    """For each seed, the best accuracy at which a penalty removes 90% of M*_NE."""
    plain = runs[runs["penalty"] == "none"].set_index(["case", "seed"])["non_exempt"]
    far = runs[
        runs["non_exempt"] <= 0.1 * runs.join(plain, ["case", "seed"], rsuffix="_0")["non_exempt_0"]
    ]
    best = far.groupby(["case", "penalty", "seed"])["accuracy"].max()
    return best.groupby(["case", "penalty"]).agg(["count", "mean", "min", "max"])


def report(runs, folder):
    simulated = runs[runs["case"].str.isdigit()].assign(case="Scenario " + runs["case"])
    bars(simulated[simulated["penalty"] == "none"], "case", PARTS, folder / "figure9.png")
    trade_offs(simulated, folder / "figure10.png")
    colours = ["#999999", EXEMPT, NON_EXEMPT, "#8cc0dd"]
    series = dict(zip(MEASURES, zip(MEASURES.values(), colours, strict=True), strict=True))
    with pd.option_context("display.max_rows", None, "display.width", 200):
        columns = ["accuracy", "non_exempt", "total", *PARTS]
        means = simulated.groupby(["case", "penalty", "strength"])[columns].mean()
        print(means.round(4).to_string(), reach(simulated).round(4), sep="\n\n")
        for number, case in ((11, "adult"), (12, "german")):
            own = runs[runs["case"] == case]
            bars(own, "penalty", series, folder / f"figure{number}.png")
            print(case, own.groupby("penalty")[["accuracy", *MEASURES]].mean().round(4), sep="\n")
