"""Equation 12, and how the way that noise is written bears on M*_NE."""

import itertools
import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy.stats import norm

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from causalexempt.scm.api import model_of
from causalexempt.scm.roles.rotation import rotated
from tests.fitted_models import posterior_of
from tests.oracle import unique_information
from tests.quadrature import h
from tests.random_scms import TableSCM


def coin(name, chance=0.5):
    return pyro.sample(name, dist.Bernoulli(chance))


def normal(name):
    return pyro.sample(name, dist.Normal(0.0, 1.0))


def scm_of(x_and_rest, **options):
    """The model with a fair z, a critical x, and y = x + rest, or whether that is above a cut."""

    def program():
        x, rest = x_and_rest(coin("z"))
        pyro.deterministic("y", pyro.deterministic("x", x) + rest)

    return ce.SCM(program, protected="z", output="y", **options)


def two_coins(z):
    u, v = coin("u"), coin("v")
    return z + (u != v), v


def die(z, sides=4):
    u = pyro.sample("u", dist.Categorical(torch.ones(sides)))
    return z + u // 2, u % 2


def over_functions(scm, **options):
    return audit_bits(scm, "x", splits="functions", **options)


@pytest.mark.parametrize(
    ("mechanism", "u_a"),
    [(two_coins, "(u, v): {(0, 0), (1, 1)} | {(0, 1), (1, 0)}"), (die, "u: {0, 1} | {2, 3}")],
)
def test_a_function_of_finite_latents_clears_what_no_subset_does(mechanism, u_a):
    scm = scm_of(mechanism)
    assert audit_bits(scm, "x").non_exempt == pytest.approx(0.5)
    result = over_functions(scm)
    assert (result.non_exempt, result.split.u_a, result.over_functions) == (0, (u_a,), True)
    assert f"With the group: {u_a}" in repr(result)


def partitions(items, size):
    """Each way to put the items in sets of this size."""
    if not items:
        yield []
        return
    for others in itertools.combinations(items[1:], size - 1):
        rest = [item for item in items[1:] if item not in others]
        for partition in partitions(rest, size):
            yield [{items[0], *others}, *partition]


def brute_force(chances, shares, x, y):
    """The least value over all pairs of partitions that are independent and identify the latent."""
    settings = list(range(len(chances)))
    values = {}
    for size in (size for size in range(1, len(settings) + 1) if len(settings) % size == 0):
        pairs = itertools.product(
            partitions(settings, size), partitions(settings, len(settings) // size)
        )
        for first, second in pairs:
            cells = list(itertools.product(enumerate(first), enumerate(second)))
            if not all(
                len(a & b) == 1
                and math.isclose(chances[min(a & b)], chances[[*a]].sum() * chances[[*b]].sum())
                for (_, a), (_, b) in cells
            ):
                continue
            p_ta = np.zeros((2 * len(first), 3 * len(second)))
            p_tb = np.zeros((2 * len(first), 3))
            for z, ((i, a), (j, b)) in itertools.product(range(2), cells):
                (u,) = a & b
                p_ta[2 * i + z, 3 * j + y[z, u]] += shares[z] * chances[u]
                p_tb[2 * i + z, x[z, u]] += shares[z] * chances[u]
            values[str(first), str(second)] = unique_information(p_ta, p_tb)
    return min(values.values())


def small_model(seed):
    """One latent with 4 or 6 settings, whose probabilities are a product, often with ties."""
    rng = np.random.default_rng(seed)
    rows, columns = [
        ([1, 1], [1, 1]),
        ([1, 1], [1, 2, 4]),
        ([1, 2], [1, 1, 2]),
        ([2, 3], [1, 4, 7]),
    ][seed % 4]
    chances = rng.permutation(np.outer(rows, columns).ravel()) / sum(rows) / sum(columns)
    shares = rng.dirichlet([4, 4])
    x, y = rng.integers(3, size=(2, 2, len(chances)))
    features = {"x": (["z", "u"], x), "w": (["z", "u"], y)}
    model = TableSCM({"z": shares, "u": chances}, features, np.indices((3, 3))[1])
    return model.scm(), (chances, shares, x, y)


def test_finite_latents_match_brute_force():
    lowered = 0
    for seed in range(8):
        scm, tables = small_model(seed)
        result = over_functions(scm)
        assert result.non_exempt == pytest.approx(brute_force(*tables), abs=1e-6)
        saving = audit_bits(scm, "x").non_exempt - result.non_exempt
        assert saving > -1e-6
        lowered += saving > 1e-3
    assert lowered


def test_normal_latents_are_rotated_even_behind_a_threshold():
    def mechanism(z):
        u, v = normal("u"), normal("v")
        return 1.0 * (z + u + v > 0.3), u - v

    result = over_functions(scm_of(mechanism, threshold=0.5), tol=0.02)
    assert result.non_exempt == 0 < result.total
    assert result.split == (("0.707 u + 0.707 v",), ("0.707 u - 0.707 v",))


def sloped(z):
    a, u, v = map(normal, "auv")
    return z + a * u + v, u - a * v + z


def test_the_rotated_value_matches_quadrature():
    """With x = z + u + v and w = u - v, the rotated split gives H(Y | x, w)."""
    result = over_functions(scm_of(sloped, threshold=0, parameters="a").do({"a": 1.0}), tol=0.01)
    x = np.linspace(-10, 11, 2001)
    first, second = norm.pdf(x, [[0], [1]], 2**0.5) / 2
    flips = norm.cdf(-x, 0, 2**0.5) - norm.cdf(-x - 1, 0, 2**0.5)
    truth = np.trapezoid(flips * (first + second) * h(first / (first + second)), x)
    assert result.non_exempt == pytest.approx(truth, abs=0.01)
    # Other functions could give as little as the visible part.
    assert result.interval("non_exempt")[0] < result.visible_non_exempt < truth - 0.1


def test_each_draw_of_the_parameters_has_its_own_rotation():
    model = model_of(scm_of(sloped, parameters="a")).with_parameters({"a": np.array(1.0)})
    drawn = rotated(model, ["x"], ())[0].with_parameters({"a": np.array(2.0)})
    along, across = (latent.rows.start for latent in drawn.latents)
    noise = {along: np.array([1.0, 0.0]), across: np.array([0.0, 1.0])}
    values = drawn.structure.run(noise, {"z": np.zeros(1)}, ["x", "y"])
    assert abs(values["x"][:, 0]) == pytest.approx([5**0.5, 0], abs=1e-7)
    assert abs(values["y"][:, 0]) == pytest.approx([5**0.5, 5**0.5])


def test_each_draw_of_a_finite_posterior_is_searched():
    def mechanism(z):
        v = coin("v", pyro.sample("p", dist.Beta(1.0, 1.0)))
        return z + (coin("u") != v), v

    posterior = posterior_of(scm_of(mechanism, parameters="p"), p=np.linspace(0.2, 0.4, 8))
    result = over_functions(posterior)
    assert result.interval("non_exempt") == pytest.approx((0, 0), abs=1e-6)
    assert result.split.u_a == ("(v, u): {(0, 0), (1, 1)} | {(0, 1), (1, 0)}",)


def test_a_multivariate_normal_is_as_two_normal_sites():
    def mechanism(z):
        u = pyro.sample("u", dist.MultivariateNormal(torch.zeros(2), torch.eye(2)))
        return z + u[0], u[1]

    result = audit_bits(scm_of(mechanism, threshold=0.5), "x", tol=0.02)
    assert (result.non_exempt, result.split) == (0, (("u[0]",), ("u[1]",)))


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        (16, {}, "over 16,384 pairs"),
        (1100, {}, "1,100 settings, and the limit is 1,024"),
        (4, {"method": "sampled"}, "needs an exact audit"),
    ],
)
def test_too_many_functions_are_refused(sides, options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        over_functions(scm_of(lambda z: die(z, sides)), **options)
