"""Distributions with no coupling of their own, against SciPy and their own samplers."""

import pickle

import cloudpickle
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import causalexempt as ce
from causalexempt.scm.couplings.quantiles import quantile


def tensor(*values):
    return torch.stack([torch.as_tensor(value, dtype=torch.float64) for value in values], -1)


class Triangle(dist.TorchDistribution):
    """A user's own, with a CDF and nothing else of use."""

    arg_constraints = {}  # noqa: RUF012

    def __init__(self, top):
        self.top = top
        super().__init__(top.shape)

    @property
    def support(self):
        return dist.constraints.interval(0.0, self.top)

    def sample(self, sample_shape=()):
        return self.top * torch.rand(*sample_shape).sqrt()

    def log_prob(self, value):
        return (2 * value / self.top**2).log()

    def cdf(self, value):
        return (value / self.top) ** 2


class Halves(dist.TorchDistribution):
    """A user's own, with a finite support of fractions."""

    arg_constraints, support, has_enumerate_support = {}, dist.constraints.real, True

    def __init__(self, p):
        self.p = p
        super().__init__(p.shape)

    def sample(self, sample_shape=()):
        return 0.5 + (torch.rand(*sample_shape) < self.p)

    def log_prob(self, value):
        return torch.where(value == 1.5, self.p, (1 - self.p) * (value == 0.5)).log()

    def enumerate_support(self, expand=True):
        return torch.tensor([1.5, 0.5])


def mixed(*parts):
    return lambda x: sum(weight * part.cdf(x) for weight, part in parts)


def mixture(components):
    return dist.MixtureSameFamily(dist.Categorical(tensor(0.3, 0.7)), components)


# Each with its CDF at z = 1.
SCALARS = {
    "Weibull": (lambda z: dist.Weibull(1 + z, 1.5), stats.weibull_min(1.5, scale=2).cdf),
    "Gumbel": (lambda z: dist.Gumbel(z, 2.0), stats.gumbel_r(1, 2).cdf),
    "Pareto": (lambda z: dist.Pareto(1.0, 4 - z), stats.pareto(3).cdf),
    "InverseGamma": (lambda z: dist.InverseGamma(3.0, 1 + z), stats.invgamma(3, scale=2).cdf),
    "Chi2": (lambda z: dist.Chi2(2 + z), stats.chi2(3).cdf),
    "BetaBinomial": (lambda z: dist.BetaBinomial(1 + z, 3.0, 9), stats.betabinom(9, 2, 3).cdf),
    "ZeroInflatedPoisson": (
        lambda z: dist.ZeroInflatedPoisson(2 + z, gate=torch.tensor(0.3)),
        mixed((0.3, stats.randint(0, 1)), (0.7, stats.poisson(3))),
    ),
    "ZeroInflatedNegativeBinomial": (
        lambda z: dist.ZeroInflatedNegativeBinomial(2 + z, probs=0.6 + 0 * z, gate=0.3 + 0 * z),
        mixed((0.3, stats.randint(0, 1)), (0.7, stats.nbinom(3, 0.4))),
    ),
    "mixture of normals": (
        lambda z: mixture(dist.Normal(tensor(z - 3, 2 + z), 0.5)),
        mixed((0.3, stats.norm(-2, 0.5)), (0.7, stats.norm(3, 0.5))),
    ),
    "mixture of log-normals": (
        lambda z: mixture(dist.LogNormal(tensor(z, 3 + z), 0.5)),
        mixed((0.3, stats.lognorm(0.5, scale=np.e)), (0.7, stats.lognorm(0.5, scale=np.e**4))),
    ),
    "mixture of counts": (
        lambda z: mixture(dist.Poisson(tensor(1 + z, 20 + z))),
        mixed((0.3, stats.poisson(2)), (0.7, stats.poisson(21))),
    ),
    "with a CDF": (lambda z: Triangle(1 + z), stats.triang(1, scale=2).cdf),
    "with a finite support": (lambda z: Halves(0.2 + 0.4 * z), stats.bernoulli(0.6, 0.5).cdf),
}


def model_of(family):
    def program():
        pyro.sample("x", family(pyro.sample("z", dist.Bernoulli(0.5))))

    return ce.SCM(program, protected="z", output="x")


@pytest.mark.parametrize("name", SCALARS)
def test_people_have_the_distribution_and_twins_keep_their_rank(name):
    family, cdf = SCALARS[name]
    scm = pickle.loads(cloudpickle.dumps(model_of(family)))
    assert scm.fallback is None
    people = scm.sample(4000)
    twins = scm.counterfactual(people[people.z == 0].head(600), do={"z": 1}, num_samples=4)
    for x, weight in ((people.x[people.z == 1], None), (twins.x, twins._weight)):
        points = np.quantile(x, np.linspace(0.05, 0.95, 19), method="lower")
        shares = [np.average(x <= point, weights=weight) for point in points]
        assert np.abs(shares - cdf(points)).max() < 1.63 / np.sqrt(
            600 if weight is not None else len(x)
        )
    assert (twins.x.to_numpy() >= people.x[people.z == 0].to_numpy()[twins._row]).all()


@pytest.mark.parametrize(("rate", "gate"), [(3.0, 0.3), (2000.0, 0.3), (3.0, 0.0), (3.0, 1.0)])
def test_a_zero_inflated_count_is_the_least_whose_cdf_reaches_its_rank(rate, gate):
    noise = np.linspace(-6, 6, 200)
    counts = dist.ZeroInflatedPoisson(tensor(rate), gate=tensor(gate))
    cdf = gate + (1 - gate) * stats.poisson(rate).cdf(np.arange(3000))
    expected = cdf.searchsorted(stats.norm.cdf(noise))
    assert quantile(counts, torch.tensor(noise)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("family", "mean", "variance"),
    [
        (
            lambda z: dist.Dirichlet(tensor(1 + z, 3, 5)),
            [0.2, 0.3, 0.5],
            lambda p: p * (1 - p) / 11,
        ),
        (
            lambda z: dist.Multinomial(8, tensor(1 + z, 3, 5)),
            [1.6, 2.4, 4],
            lambda n: n * (1 - n / 8),
        ),
    ],
)
def test_vectors_with_a_fixed_total(family, mean, variance):
    scm = model_of(family)
    people = scm.sample(6000)
    others = people[people.z == 0].head(2000)
    twins = scm.counterfactual(others, do={"z": 1}, num_samples=1)
    for x in (people[people.z == 1].filter(like="x["), twins.filter(like="x[")):
        assert x.mean().tolist() == pytest.approx(mean, rel=0.06)
        assert x.var().tolist() == pytest.approx(variance(np.array(mean)), rel=0.12)
    same = scm.counterfactual(others.head(20), do={"z": 0}, num_samples=3)
    assert same[others.columns].to_numpy() == pytest.approx(others.to_numpy()[same._row])


@pytest.mark.parametrize("name", ["ZeroInflatedPoisson", "mixture of normals", "Gumbel"])
def test_a_parameter_of_one_is_recovered(name):
    def program():
        shift = pyro.sample("shift", dist.LogNormal(0.0, 1.0))
        pyro.sample("x", SCALARS[name][0](shift))

    scm = ce.SCM(program, parameters="shift")
    draws = ce.fit(scm, scm.do({"shift": 1.0}).sample(1500), method="laplace").draws["shift"]
    assert abs(draws.mean() - 1) < 3 * draws.std() < 0.25


@pytest.mark.parametrize(
    ("vector", "count"),
    [
        (dist.MultivariateNormal(torch.zeros(3), torch.eye(3)), 3),
        (dist.Dirichlet(torch.ones(3)), 2),
        (dist.Multinomial(4, torch.ones(3)), 2),
    ],
)
def test_each_independent_component_of_a_vector_is_a_latent(vector, count):
    scm = ce.SCM(lambda: pyro.sample("u", vector))
    assert scm.latents == tuple(f"u[{index}]" for index in range(count))
