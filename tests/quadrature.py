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
    for name, shift, other in (("x1", 1, 0.5), ("u2", 0.5, 1)):
        splits[name,] = sum(
            weight
            * unique_information(
                flip_table(prior := expit(shift * x - shift**2 / 2), flips),
                gaussian_table(prior, other, bins=100),
            )
            for x, weight in zip(NODES, WEIGHTS, strict=True)
            if weight > 1e-6
            for flips in [np.diff(norm.cdf(np.array([0.25 - other - x, 1.25 - x]) / 2**0.5))[0]]
        )
    return (total, 1 - h(rate), unique_information(rates, side), min(splits.values())), splits


def shared_noise_split(loading, direct, points=32):
    """The split U_a = (u1, u2) of a model whose two critical features share the noise k.

    They are x1 = z + u1 + loading * k and x2 = u2 + loading * k, and the decision is
    x1 + x2 + direct * z + v > 1.5. Their difference g is a function of T, so Uni is a mean over g.
    Given g, T is (z, u2), x2 is a noisy view of u2, and U_b acts only through 2 * loading * k + v.

    The tables are too large for the conic oracle. They go to the package's solver, which
    tests/information checks against that oracle.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    z, scores = np.repeat([0, 1], points), np.tile(norm.ppf((np.arange(points) + 0.5) / points), 2)
    scores /= scores.std()
    value = 0.0
    # The mean is over g in each group, in which it is Normal(z, 2).
    for g, weight in zip(
        np.add.outer([0, 1], 2**0.5 * nodes).ravel(), np.tile(weights, 2), strict=True
    ):
        u2 = (z - g) / 2 + scores / 2**0.5
        p_t = np.where(z, expit((g - 0.5) / 2), expit((0.5 - g) / 2))[:, None] / points
        edges = np.r_[-np.inf, np.linspace(-3, 3, 24) - (g - 0.5) / 2, np.inf]
        p_x2 = np.diff(norm.cdf((edges - u2[:, None]) / loading))
        # Each t says yes once U_b passes its own cut, and U_b matters only by which cuts it passes.
        cuts = norm.cdf((1.5 - g - 2 * u2 - direct * z) / np.hypot(2 * loading, 1))
        ends = np.r_[0, np.sort(cuts), 1]
        yes = ends[:-1] >= cuts[:, None]
        p_y = np.hstack([yes * np.diff(ends), ~yes * np.diff(ends)])
        value += weight * ce.unique_information(p_t * p_y, p_t * p_x2, tol=1e-3).value
    return value / (2 * weights.sum())
