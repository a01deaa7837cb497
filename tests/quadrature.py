"""Continuous models, with their measures from quadrature and the conic oracle.

In each, the decision is ``sum of features + noise > cut``. For a fixed noise it is one of "no in
both groups", "yes in both" or "yes only if z = 1", which is all that (Y, U_b) can say about Z.
"""

from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
from scipy.special import entr, expit
from scipy.stats import norm

import causalexempt as ce
from tests.oracle import unique_information

MEASURES = ("total", "visible", "visible_non_exempt", "non_exempt")
# The paper's scenarios with the true label as the decision, by one-dimensional quadrature.
SCENARIOS = {
    (1, 0.5): (0.75179, 0.45895, 0.03719, 0.23372),
    (1, 1.0): (0.43630, 0.14204, 0.01438, 0.19360),
    (2, 0.5): (0.65276, 0, 0, 0.65276),
    (3, 0.5): (0.65276, 0, 0, 0.65276),
    (4, 0.5): (0, 0, 0, 0),
}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def h(p):
    return (entr(p) + entr(1 - p)) / np.log(2)


def gaussian_table(prior, separation, bins=400):
    """p(z, x) for x ~ Normal(separation * z, 1), binned finely."""
    edges = np.concatenate([[-np.inf], np.linspace(-4.5, separation + 4.5, bins), [np.inf]])
    return np.diff(norm.cdf(edges - np.array([[0], [separation]]))) * [[1 - prior], [prior]]


def flip_table(prior, flips):
    return np.array([[1 - flips, flips, 0], [1 - flips, 0, flips]]) * [[1 - prior], [prior]]


def two_critical():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        x1 = pyro.sample("x1", dist.Normal(z, 1.0))
        x2 = pyro.deterministic("x2", 0.5 * z + pyro.sample("u2", dist.Normal(0.0, 1.0)))
        x3 = pyro.sample("x3", dist.Normal(z, 1.0))
        pyro.deterministic("score", x1 + x2 + x3)

    return ce.SCM(program, protected="z", output="score", threshold=1.25)


@cache
def two_critical_truth():
    """The four measures, and the value of each split of the latents behind x1 and x2."""
    rate, separation = norm.cdf(1.25 / 3**0.5), np.hypot(1, 0.5)
    total, rates = 2 * rate - 1, np.array([[rate, 1 - rate], [1 - rate, rate]]) / 2
    side = gaussian_table(0.5, separation)
    splits = {(): unique_information(flip_table(0.5, total), side)}

    # Both in U_a: H(Y | U_b, X_c). By symmetry, z = 0 stands for both groups.
    x1, x2 = np.meshgrid(NODES, NODES)
    flips = norm.cdf(1.25 - x1 - x2) - norm.cdf(0.25 - x1 - x2)
    splits["x1", "u2"] = WEIGHTS @ (flips * h(expit(x1 - 0.5 + 0.5 * x2 - 0.125))) @ WEIGHTS

    # One in U_a: its feature fixes a block, in which the other is a noisy view of Z.
    for name, own, other in (("x1", 1, 0.5), ("u2", 0.5, 1)):
        splits[name,] = sum(
            weight
            * unique_information(
                flip_table(prior := expit(own * x - own**2 / 2), flips),
                gaussian_table(prior, other, bins=100),
            )
            for x, weight in zip(NODES, WEIGHTS, strict=True)
            if weight > 1e-6
            for flips in [np.diff(norm.cdf(np.array([0.25 - other - x, 1.25 - x]) / 2**0.5))[0]]
        )
    return (total, 1 - h(rate), unique_information(rates, side), min(splits.values())), splits
