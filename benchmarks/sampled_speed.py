"""The sampled audit against binning everything, and on a wide model with a boosted predictor.

Run from the repository's root: python -m benchmarks.sampled_speed
"""

import itertools
import resource
import time

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from causalexempt.models import scenario1
from sklearn.ensemble import HistGradientBoostingClassifier

import causalexempt as ce
from tests.oracle import unique_information
from tests.quadrature import SCENARIOS

SEEDS = 5


def by_binning(people, bins):
    """Bin the latents and the critical feature, and solve a conic program for each split."""
    cut = people.assign(
        **{c: pd.qcut(people[c], bins, labels=False) for c in ("u1", "u2", "u3", "x1")}
    )
    values = []
    for chosen in itertools.product([False, True], repeat=3):
        u_a = [name for name, flag in zip(("u1", "u2", "u3"), chosen, strict=True) if flag]
        u_b = [name for name in ("u1", "u2", "u3") if name not in u_a]
        t, a = (cut.groupby(columns).ngroup() for columns in (["z", *u_a], ["y", *u_b]))
        tables = (pd.crosstab(t, other, normalize=True).to_numpy() for other in (a, cut["x1"]))
        values.append(unique_information(*tables))
    return min(values)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def against_binning(sigma):
    scm, truth = scenario1.make(sigma), SCENARIOS[1, sigma][3]

    def summary(runs):
        values, seconds = np.transpose(runs)
        return np.sqrt(np.mean((values - truth) ** 2)), seconds.mean()

    ce.audit(scm, critical="x1", tol=0.1)
    audits = [timed(ce.audit, scm, critical="x1", seed=seed) for seed in range(SEEDS)]
    error, seconds = summary([(result.non_exempt, took) for result, took in audits])
    samples = [scm.sample(10_000, seed) for seed in range(SEEDS)]
    binned = {n: summary([timed(by_binning, people, n) for people in samples]) for n in range(2, 9)}
    best = min(binned, key=lambda bins: binned[bins][0])
    print(f"Scenario 1, sigma {sigma}: RMS error {error:.4f} in {seconds:.2f} s")
    print(f"  binning, best at {best} bins: {binned[best][0]:.4f} in {binned[best][1]:.2f} s")
    print(f"  error {binned[best][0] / error:.0f}x smaller (target 10)")
    print(f"  time {seconds / binned[best][1]:.2f} of that one binning (target 1), and", end=" ")
    print(f"{seconds / sum(took for _, took in binned.values()):.2f} of trying 2 to 8 bins")


def wide_model():
    rng = np.random.default_rng(0)
    shifts, weights = rng.uniform(0, 0.6, 30), torch.tensor(rng.uniform(0, 1, 30))

    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        background = pyro.sample("background", dist.Normal(0.0, 1.0))
        x = [
            pyro.sample(f"x{i}", dist.Normal(shift * z + 0.4 * background, 1.0))
            for i, shift in enumerate(shifts)
        ]
        pyro.sample("label", dist.Bernoulli(logits=torch.stack(x) @ weights - 2 + x[0] * x[5]))

    scm = ce.SCM(program, protected="z")
    people, features = scm.sample(20_000), [f"x{i}" for i in range(30)]
    booster = HistGradientBoostingClassifier(random_state=0).fit(people[features], people["label"])
    calls = []

    def predict(frame):
        calls.append(len(frame))
        return booster.predict(frame)

    audited = scm.with_predictor(predict, features=features)
    result, seconds = timed(ce.audit, audited, critical=features[:3], tol=0.01)
    _, predicting = timed(booster.predict, pd.concat([people[features]] * 10))
    alone = predicting * sum(calls) / (10 * len(people))
    low, high = result.interval("non_exempt")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print("30 features, 3 critical, gradient-boosted predictor")
    print(f"  M*_NE {result.non_exempt:.4f} +- {(high - low) / 2:.4f} (target 0.01)")
    print(f"  {seconds:.0f} s, {seconds / alone:.1f}x the predictor alone on as many rows")
    print(f"  {len(calls)} predictor calls on {sum(calls):,} rows; {memory:.2f} GiB (target 2)")


if __name__ == "__main__":
    wide_model()
    for sigma in (0.5, 1.0):
        against_binning(sigma)
