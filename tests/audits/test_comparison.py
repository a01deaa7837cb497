"""The paper's other measures by sampling, against quadrature and exact sums."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from causalexempt.models import scenario1
from scipy.stats import norm

import causalexempt as ce
from causalexempt.audits.sampling import conditioning
from tests.quadrature import h
from tests.random_scms import compiled


@pytest.fixture(autouse=True)
def few_people(monkeypatch):
    monkeypatch.setattr(conditioning, "_PEOPLE", 2**7)


def assert_holds(result, name, truth, width=0.08):
    low, high = result.interval(name, 0.999)
    assert low <= truth <= high, name
    assert np.ptp(result.interval(name)) < width, name


def information(densities, chances):
    """The density of I(Z; Y | X) at each x, from p(z, x) and P(Y = 1 | z, x)."""
    both = densities.sum(0)
    return both * h((densities * chances).sum(0) / both) - (densities * h(chances)).sum(0)


def test_the_first_scenario_matches_quadrature():
    """y says whether x1 + x2 + x3 >= 1, where x1 = z + u1, x2 = z + u2 and x3 = u3."""
    scm = ce.SCM(scenario1.ads, protected="z", output="y", features="x1", args=(0.5,))
    result = ce.compare_measures(scm, critical="x1", also_given="x3", tol=0.02)
    x = np.linspace(-4, 5, 2001)
    z = np.arange(2)[:, None]
    spread = 0.5**0.5
    densities = norm.pdf(x, z, 0.5) / 2
    parity = np.trapezoid(information(densities, norm.sf(1 - x - z, 0, spread)), x)
    alike = norm.pdf(x, 0 * z, 0.5) / 2
    other = np.trapezoid(information(alike, norm.sf(1 - x - 2 * z, 0, spread)), x)
    flips = norm.sf(-x, 0, spread) - norm.sf(1 - x, 0, spread)
    bound = np.trapezoid(flips * densities.sum(0) * h(densities[0] / densities.sum(0)), x)
    assert result.method == "sampled"
    assert_holds(result, "conditional", parity)
    assert_holds(result, "conditional_plus_given", parity + other)
    assert_holds(result, "upper_bound", bound)


def test_a_value_with_a_mass_is_conditioned_on_as_one():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        u = pyro.sample("u", dist.Normal(0.0, 1.0))
        pyro.deterministic("x", torch.relu(z + u))
        pyro.deterministic("y", u > -0.5)

    scm = ce.SCM(program, protected="z", output="y", features="x")
    result = ce.compare_measures(scm, critical="x", tol=0.02)
    x = np.linspace(0, 7, 7001)
    z = np.arange(2)[:, None]
    dense = np.trapezoid(information(norm.pdf(x, z) / 2, 1.0 * (x - z > -0.5)), x)
    at_zero = information(norm.cdf(-z) / 2, (1 - norm.cdf(-0.5) / norm.cdf(-z)).clip(0))
    assert_holds(result, "conditional", dense + at_zero[0])


def test_sampling_agrees_with_listing():
    options = {"critical": ["x0", "x2"], "also_given": "x1"}
    exact = ce.compare_measures(compiled(1), **options)
    sampled = ce.compare_measures(compiled(1), method="sampled", tol=0.02, **options)
    for name, value in exact.to_frame()["value"].drop("upper_bound").items():
        assert_holds(sampled, name, value, width=0.15)
    assert sampled.interval("upper_bound")[1] >= exact.upper_bound


def test_a_continuous_model_has_no_exact_measures():
    with pytest.raises(ce.CausalExemptError, match='Use method="sampled"'):
        ce.compare_measures(scenario1.scm, critical="x1", method="exact")
