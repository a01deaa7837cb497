"""Each family's noise gives that family, and a value leads back to noise that gives it."""

from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import causalexempt as ce

T = torch.tensor
FAMILIES = {
    "Normal": lambda z: dist.Normal(z, 2.0),
    "LogNormal": lambda z: dist.LogNormal(z, 0.5),
    "HalfNormal": lambda z: dist.HalfNormal(1 + z),
    "Uniform": lambda z: dist.Uniform(z, 3.0),
    "Exponential": lambda z: dist.Exponential(1 + z),
    "Gamma": lambda z: dist.Gamma(1 + 2 * z, 3.0),
    "Chi2": lambda z: dist.Chi2(2 + z),
    "InverseGamma": lambda z: dist.InverseGamma(3 + z, 2.0),
    "Beta": lambda z: dist.Beta(1 + z, 5.0),
    "StudentT": lambda z: dist.StudentT(3.0, z, 2.0),
    "Laplace": lambda z: dist.Laplace(z, 2.0),
    "Cauchy": lambda z: dist.Cauchy(z, 2.0),
    "HalfCauchy": lambda z: dist.HalfCauchy(1 + z),
    "Logistic": lambda z: dist.Logistic(z, 2.0),
    "Weibull": lambda z: dist.Weibull(1 + z, 2.0),
    "transformed": lambda z: dist.TransformedDistribution(
        dist.Gamma(2.0, 1.0), [dist.transforms.AffineTransform(z, -2.0)]
    ),
    "folded": lambda z: dist.FoldedDistribution(dist.Normal(z, 1.0)),
    "to_event": lambda z: dist.Gamma(T([1.0, 4.0]) + z, 1.0).to_event(1),
    "MultivariateNormal": lambda z: dist.MultivariateNormal(z * T([1, 2]), T([[1, 0.8], [0.8, 2]])),
    "Bernoulli": lambda z: dist.Bernoulli(logits=z - 2),
    "Categorical": lambda z: dist.Categorical(logits=z * T([0.0, 1, -1])),
    "OrderedLogistic": lambda z: dist.OrderedLogistic(z, T([-1.0, 0, 2])),
    "Binomial": lambda z: dist.Binomial(10 + 5 * z, 0.3),
    "Poisson": lambda z: dist.Poisson(0.5 + 40 * z),
    "NegativeBinomial": lambda z: dist.NegativeBinomial(2.5, 0.5 + 0.4 * z),
    "GammaPoisson": lambda z: dist.GammaPoisson(2 + z, 0.3),
    "Geometric": lambda z: dist.Geometric(0.5 - 0.4 * z),
}


@cache
def scm_of(family):
    def program():
        pyro.sample("x", FAMILIES[family](pyro.sample("z", dist.Bernoulli(0.5))))

    return ce.SCM(program, protected="z", coupling={"x": "monotone"})


@cache
def groups_of(family):
    """2,000 people of the first group, and 20,000 of the second."""
    people = scm_of(family).sample(41_000)
    return people[people.z == 0].head(2000), people[people.z == 1].head(20_000)


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_follow_torchs_own_sampler(family):
    ours = groups_of(family)[1].drop(columns="z").to_numpy(float)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        theirs = FAMILIES[family](T(1.0)).sample((20_000,)).reshape(ours.shape).numpy()
    for view in (lambda x: x[:, 0], lambda x: x.sum(axis=1)):
        assert stats.ks_2samp(view(ours), view(theirs), method="asymp").statistic < 0.02


@pytest.mark.parametrize("family", FAMILIES)
def test_twins_of_a_sample_are_a_sample_of_the_other_group(family):
    scm = scm_of(family)
    people, others = groups_of(family)
    twins = scm.counterfactual(people, do={"z": 1}, num_samples=32 if family == "folded" else 64)
    column = people.columns[-1]
    for point in np.quantile(others[column], [0.2, 0.5, 0.8]):
        share = twins["_weight"] @ (twins[column] <= point) / len(people)
        assert share == pytest.approx((others[column] <= point).mean(), abs=0.035)
    same = scm.counterfactual(people, do={}, num_samples=16)
    assert (same[column].to_numpy() == people[column].to_numpy()[same["_row"]]).all()


@pytest.mark.parametrize(
    ("family", "value", "expected"),
    [("Normal", 60.0, 61.0), ("Exponential", 200.0, 100.0), ("Laplace", -300.0, -299.0)],
)
def test_outliers_keep_their_precision(family, value, expected):
    twin = scm_of(family).counterfactual({"z": 0, "x": value}, do={"z": 1})
    assert twin["x"].item() == pytest.approx(expected, rel=1e-9)
