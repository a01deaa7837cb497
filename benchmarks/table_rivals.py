"""The error and time of our unexplained gap, beside DoubleML's and a regression's.

Run from the repository's root, on one thread, with ``pip install doubleml``:
    python -m benchmarks.table_rivals PEOPLE RUNS
DoubleML estimates the effect on the treated with its usual five folds. statsmodels regresses the
outcome on the group and the features' lines, with robust errors. Our time includes the bits.
"""

import sys
import time
import warnings
from functools import partial

import doubleml
import numpy as np
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.table_calibration import audit, case

CASES = ["logistic+", "nonlinear+", "thresholds+", "job_codes+", "heavy_tailed_pay+"]


def ours(table, seed):
    return audit(table, seed).gaps.loc[1, ["unexplained", "unexplained_lower", "unexplained_upper"]]


def double(outcome, propensity, table, seed):
    data = table.filter(regex="^[xyz]").astype(float)
    model = doubleml.DoubleMLIRM(
        doubleml.DoubleMLData(data, "y", "z"),
        outcome,
        propensity,
        score="ATTE",
        draw_sample_splitting=False,
    )
    fold = np.random.default_rng(seed).permutation(len(data)) % 5
    model.set_sample_splitting(
        [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    )
    return model.fit().coef[0], *model.confint().iloc[0]


def regression(table, seed):
    fit = sm.OLS(table.y.astype(float), sm.add_constant(table.filter(regex="^[xz]"))).fit(
        cov_type="HC1"
    )
    return fit.params["z"], *fit.conf_int().loc["z"]


TREES = {"max_iter": 40, "max_leaf_nodes": 8, "random_state": 0}
METHODS = {
    "ours": ours,
    "DoubleML, linear": partial(double, LinearRegression(), LogisticRegression()),
    "DoubleML, boosting": partial(
        double, HistGradientBoostingRegressor(**TREES), HistGradientBoostingClassifier(**TREES)
    ),
    "statsmodels": regression,
}


def main(people, runs):
    warnings.filterwarnings("ignore", module="doubleml")
    print(f"| Error over ours, coverage, time over ours | {' | '.join(METHODS)} |")
    for name in CASES:
        draw, gaps, _ = case(name, people)
        tables = [draw(np.random.default_rng([people, seed]))[0] for seed in range(runs)]
        found = []
        for method in METHODS.values():
            start = time.process_time()
            value, low, high = np.transpose(
                [list(method(own, at)) for at, own in enumerate(tables)]
            )
            error, covered = (
                np.sqrt(np.mean((value - gaps[1]) ** 2)),
                (low <= gaps[1]) & (gaps[1] <= high),
            )
            found.append((error, covered.mean(), time.process_time() - start))
        cells = [f"{e / found[0][0]:.2f}, {c:.0%}, {t / found[0][2]:.2f}" for e, c, t in found]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
