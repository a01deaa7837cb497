"""Tables of decisions whose non-exempt bias is known. Each design returns a frame of z, y and x."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, stats

from tests.oracle import unique_information

SHIFT = np.array([0.6, 0.4, 0.3])
GAP = float(np.linalg.norm(SHIFT))
# The share of men in each job.
MEN = np.linspace(0.1, 0.9, 120)


def frame(z, y, x):
    x = np.reshape(x, (len(z), -1))
    return pd.DataFrame({"z": z, "y": y} | {f"x{i}": column for i, column in enumerate(x.T)})


def shifted(rng, n):
    """Two equal groups, three features, and the best score: normal, GAP apart in the groups."""
    z = rng.integers(2, size=n)
    x = rng.normal(size=(n, 3)) + np.outer(z - 0.5, SHIFT)
    return z, x, x @ SHIFT / GAP


def best_rule(rng, n, direct=0.0):
    z, x, score = shifted(rng, n)
    return frame(z, score + direct * (z - 0.5) > 0, x)


def squared_norm(rng, n):
    z = rng.integers(2, size=n)
    x = rng.normal(size=(n, 3)) * (1 + 0.4 * z[:, None])
    return frame(z, (x**2).sum(1) > 3.3, x)


def noisy_rule(rng, n):
    z, x, score = shifted(rng, n)
    return frame(z, score + 0.5 * rng.normal(size=n) > 0, x)


def counterfactually_fair(rng, n):
    z, talent = rng.integers(2, size=n), rng.normal(size=n)
    return frame(z, talent > 0, talent + z)


def six_groups(rng, n):
    z = rng.choice(6, n, p=[0.4, 0.3, 0.17, 0.1, 0.02, 0.01])
    x = rng.normal(size=n) + np.array([0, 0.5, -0.5, 0.8, -0.8, 1])[z]
    return frame(z, np.digitize(x, stats.norm.ppf(np.arange(1, 10) / 10, 0.1, 1.1)), x)


def priors(rng, n):
    z = rng.integers(2, size=n)
    count = rng.negative_binomial(0.7, 0.7 / (2.7 + 2.3 * z))
    return frame(z, count >= 3, count)


def boxes(rng, n):
    """The hardest case for a learner: the groups' mix jumps just where the rule does."""
    x = rng.uniform(size=(n, 3))
    inside = (x[:, 0] > 0.4) & (np.abs(x[:, 1] - 0.5) < 0.2) | (x[:, 2] > 0.8) & (x[:, 0] < 0.4)
    return frame(rng.random(n) < 0.2 + 0.6 * inside, inside, x)


def job_codes(rng, n, jobs=120, direct=0.0):
    """A rule that favours the jobs that men hold. A job's number says nothing about it."""
    job, men = rng.integers(jobs, size=n), rng.uniform(0.1, 0.9, jobs)
    z = rng.random(n) < men[job]
    return frame(z, (men[job] > 0.5) | (z & (rng.random(n) < direct)), job)


def job_codes_and_score(rng, n, direct=0.0):
    """The same with a continuous feature, so that nobody shares an exact stratum."""
    job, men, score = rng.integers(len(MEN), size=n), rng.permutation(MEN), rng.normal(size=n)
    z = rng.random(n) < men[job]
    merit = 6 * (men[job] - 0.5) + score + direct * (z - 0.5)
    return frame(z, merit > 0, np.column_stack([job, score]))


def true_unique_beside_jobs(direct):
    """Uni of ``job_codes_and_score``, by the conic oracle. The score says nothing of the group."""
    p_zx = np.array([1 - MEN, MEN]) / len(MEN)
    selected = (p_zx * stats.norm.cdf(6 * (MEN - 0.5) + direct * np.array([[-0.5], [0.5]]))).sum(1)
    return unique_information(np.column_stack([0.5 - selected, selected]), p_zx)


def true_unique(direct):
    """Uni of the best rule with a direct shift, by the conic oracle on 200 bins of the score."""
    edges = np.concatenate([[-np.inf], np.linspace(-4, 4, 199), [np.inf]])
    p_zx = np.diff([stats.norm.cdf(edges, mean) for mean in (-GAP / 2, GAP / 2)]) / 2
    rate = stats.norm.cdf((GAP + direct) / 2)
    return unique_information(np.array([[rate, 1 - rate], [1 - rate, rate]]) / 2, p_zx)


def direct_shift_for(bits):
    return optimize.brentq(lambda direct: true_unique(direct) - bits, 0.05, 1.5, xtol=1e-4)


INNOCENT = [best_rule, squared_norm, noisy_rule, counterfactually_fair, six_groups, priors]
HARD = [boxes, job_codes, job_codes_and_score]


def cases():
    """By name, each design and its true Uni."""
    jobs = partial(job_codes_and_score, direct=1.5)
    return {make.__name__: (make, 0.0) for make in [*INNOCENT, *HARD]} | {
        "direct_shift": (partial(best_rule, direct=direct_shift_for(0.02)), 0.02),
        "shift_beside_jobs": (jobs, true_unique_beside_jobs(1.5)),
    }
