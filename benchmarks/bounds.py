"""Bounds over every SCM, and sensitivity curves: validity, coverage and cost.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.bounds valid RUNS | coverage RUNS | cost DATA_FOLDER
"""

import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import causalexempt as ce
from causalexempt.contrasts.sample import Sample
from causalexempt.observational.bits import measures
from causalexempt.observational.bits.resampling import Decisions, Resamples, table_bounds
from tests.observational.test_bounds import MEASURES, ROLES, random_model


def valid(runs):
    """It calls what ``audit_data`` calls for the bounds, and leaves out the rest."""
    outside = 0
    for seed in range(int(runs)):
        values, table = random_model(seed)
        z, x, y = (table[name].factorize()[0] for name in "zxy")
        cells = Decisions(z, y, Sample.of(table.n.to_numpy(), None, None), False)
        p_zy, p_zx = (
            pd.crosstab(z, own, table.n.to_numpy(), aggfunc="sum").fillna(0) for own in (y, x)
        )
        unique = ce.unique_information(
            p_zy.to_numpy() / table.n.sum(), p_zx.to_numpy() / table.n.sum()
        ).lower
        found = table_bounds(
            cells, x, Resamples(cells, x, np.random.default_rng(0)), (unique, 0), True
        )
        ends = (found.ranges[name] for name in MEASURES)
        outside += any(
            not own.lower - 2e-6 <= value <= own.upper + 2e-6
            for value, own in zip(values, ends, strict=True)
        )
    print(f"{outside} of {int(runs):,} models lie outside their table's bounds")


def designs():
    """P(z, x, y). Equal rates, and rates that add up to 1, are kinks of the ends."""
    rng, x = np.random.default_rng(0), np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
    for name, rates in {
        "direct": [[0.1, 0.2, 0.3, 0.4], [0.4, 0.5, 0.6, 0.7]],
        "kinks": 0.5,
        "rare": 0.02,
    }.items():
        chances = np.broadcast_to(rates, x.shape)
        yield name, np.stack([1 - chances, chances], -1) * (x * [[0.7], [0.3]])[..., None]
    yield "three by three", rng.dirichlet(np.full(27, 2)).reshape(3, 3, 3)


def coverage(runs):
    for name, joint in designs():
        cells = pd.DataFrame(np.indices(joint.shape).reshape(3, -1).T, columns=[*"zxy"])
        truth = ce.audit_data(cells.assign(n=(joint.ravel() * 1e12).round()), **ROLES).bounds
        held = []
        for seed in range(int(runs)):
            table = cells.assign(n=np.random.default_rng(seed).multinomial(1000, joint.ravel()))
            found = ce.audit_data(table, **ROLES, seed=seed).bounds
            held.append(
                (found.lower_95 <= truth.lower + 1e-6) & (truth.upper <= found.upper_95 + 1e-6)
            )
        print(name, pd.DataFrame(held).mean().round(3).to_dict(), flush=True)


def cost(folder):
    from benchmarks import engine

    engine.FOLDER, adult, spent = Path(folder), ce.datasets.load_adult(folder), []

    def timed(*arguments, **options):
        seconds, found = engine.timed(lambda: table_bounds(*arguments, **options))
        spent.append(seconds)
        return found

    with patch.object(measures, "table_bounds", timed):
        for groups in ("sex", "sex", "race"):
            roles = {"protected": groups, "output": "income", "critical": "education-num"}
            whole = engine.timed(lambda roles=roles: ce.audit_data(adult, **roles))[0]
            print(
                f"Adult by {groups}: bounds add {spent[-1] / (whole - spent[-1]):.0%}", flush=True
            )
    table, model = engine.adult_table()
    order = ["sex", *engine.ADULT]
    graph = [(cause, effect) for at, cause in enumerate(order) for effect in order[at + 1 :]]
    fit = ce.fit_graph(graph, table.dropna(), protected="sex", method="laplace")
    fit = fit.with_predictor(model, features=engine.ADULT, threshold=0.5)
    critical = ["education-num", "hours-per-week"]
    audit = engine.timed(lambda: ce.audit(fit, critical=critical))[0]
    for options in (
        {"stability": [1, 0.9, 0.75, 0.5, 0]},
        {"hidden": ("age", "education-num"), "correlations": [-0.4, -0.2, 0, 0.2, 0.4]},
    ):
        seconds, found = engine.timed(
            lambda own=options: ce.sensitivity(fit, critical=critical, **own)
        )
        print(
            found,
            f"{seconds:.0f} s, or {seconds / audit:.1f} audits (target 3)",
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ce.CausalExemptWarning)
    {"valid": valid, "coverage": coverage, "cost": cost}[sys.argv[1]](sys.argv[2])
