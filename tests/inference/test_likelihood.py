"""The likelihood of each kind of program, against its density written out with SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import causalexempt as ce
from causalexempt.inference.likelihood.log_density import (
    LikelihoodTerm,
    PosteriorDensity,
    UnconstrainedPrior,
)
from causalexempt.inference.likelihood.observations import read_observations
from causalexempt.inference.likelihood.terms import by_density
from causalexempt.scm.api import model_of
from causalexempt.scm.counterfactuals.factors import factorise
from causalexempt.scm.counterfactuals.integrals import Quadrature
from causalexempt.scm.values.isolation import guarded

norm = stats.norm.pdf
GRID = np.linspace(-8, 8, 1601)[:, None]
CASES = {}
# Each case's people, who serve both forms of its program.
TABLES = {}


def case(columns, likelihood, gaps=()):
    """Register a mechanism of (a, z), and the likelihood of (a, z, *columns)."""

    def register(mechanism):
        CASES[mechanism.__name__] = (mechanism, columns, likelihood, gaps)
        return mechanism

    return register


def noise(name, law=None):
    return pyro.sample(name, law or dist.Normal(0.0, 1.0))


def over_a_normal(values):
    return (values * norm(GRID)).sum(0) * 0.01


@case(["x"], lambda a, z, x: norm(x, a * z, np.exp(a)))
def scaled_noise(a, z):
    pyro.deterministic("x", a * z + a.exp() * noise("u"))


@case(["x"], lambda a, z, x: stats.lognorm.pdf(x, a, scale=np.exp(a * z)))
def curved_noise(a, z):
    pyro.deterministic("x", (a * (z + noise("u"))).exp())


@case(["x"], lambda a, z, x: stats.foldnorm.pdf(x, a + z, scale=2))
def folded(a, z):
    folded = dist.FoldedDistribution(dist.Normal(-a - z, 1.0))
    pyro.sample("x", dist.TransformedDistribution(folded, dist.transforms.AffineTransform(0, 2)))


@case(["x"], lambda a, z, x: stats.gamma.pdf(x, 3, scale=np.exp(a * z)))
def positive_noise(a, z):
    pyro.deterministic("x", (a * z).exp() * noise("u", dist.Gamma(3.0, 1.0)))


@case(["x", "w"], lambda a, z, x, w: norm((x - z + w) / 2 / a) * norm((x - z - w) / 2) / (2 * a))
def mixed_noises(a, z):
    u, v = noise("u"), noise("v")
    pyro.deterministic("w", a * u - v)
    pyro.deterministic("x", z + a * u + v)


@case(["x", "w"], lambda a, z, x, w: over_a_normal(norm(x, z + a * GRID, 0.3) * norm(w, GRID)))
def shared_latent(a, z):
    k = noise("k")
    pyro.deterministic("w", k + noise("u"))
    pyro.sample("x", dist.Normal(z + a * k, 0.3))


@case(
    ["x", "w"],
    lambda a, z, x, w: over_a_normal(
        stats.poisson.pmf(x, np.exp(z + a * GRID)) * stats.bernoulli.pmf(w, special.expit(GRID))
    ),
)
def latent_behind_discrete_sites(a, z):
    k = noise("k")
    pyro.sample("w", dist.Bernoulli(logits=k))
    pyro.sample("x", dist.Poisson((z + a * k).exp()))


@case(["x"], lambda a, z, x: [0.2, 0.5, 0.3] @ norm(x, z + 3 * a * np.arange(3)[:, None]))
def discrete_latent(a, z):
    kind = noise("kind", dist.Categorical(torch.tensor([0.2, 0.5, 0.3])))
    pyro.deterministic("x", z + 3 * a * kind + noise("u"))


@case(["x"], lambda a, z, x: stats.poisson.pmf(x, 4 * special.expit(a * z)))
def hidden_count(a, z):
    pyro.sample("x", dist.Binomial(noise("n", dist.Poisson(4.0)), logits=a * z))


@case(["x"], lambda a, z, x: stats.binom.pmf(x - z, 2, special.expit(a)))
def sum_of_coins(a, z):
    coins = noise("coins", dist.Bernoulli(logits=a.expand(2)).to_event(1))
    pyro.deterministic("x", z + coins.sum(-1))


@case(
    ["x", "w"],
    lambda a, z, x, w: np.where(
        np.isnan(w), norm(x, a * a * z, np.hypot(a, 1)), norm(w, a * z) * norm(x, a * w)
    ),
    gaps=["w"],
)
def missing_parent(a, z):
    pyro.sample("x", dist.Normal(a * pyro.sample("w", dist.Normal(a * z, 1.0)), 1.0))


@case(["v[0]", "v[1]"], lambda a, z, v, w: norm(v, a * z) * norm(w, a * v))
def multivariate(a, z):
    one = torch.ones(())
    root = torch.stack([torch.stack([one, 0 * one]), torch.stack([a, one])])
    v = pyro.sample("v", dist.MultivariateNormal(root[:, 0] * a * z, scale_tril=root))
    pyro.deterministic("x", v.sum(-1))


@case(["x"], lambda a, z, x: stats.bernoulli.pmf(x, special.expit(np.where(z, a, -2 * a))))
def branching(a, z):
    pyro.sample("x", dist.Bernoulli(logits=a if z else -2 * a))


@case(["x"], lambda a, z, x: norm(x, z * (a if a > 0.73 else -a)))
def branching_on_a_parameter(a, z):
    pyro.sample("x", dist.Normal(z * a if a > 0.73 else -z * a, 1.0))


@pytest.mark.filterwarnings("ignore:The program cannot be vectorised")
@pytest.mark.parametrize("plate_size", [None, 3])
@pytest.mark.parametrize("name", CASES)
def test_the_density_and_its_gradient(name, plate_size):
    mechanism, columns, likelihood, gaps = CASES[name]
    if plate_size and name in ("multivariate", "branching"):
        plate_size = 1

    def program():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        mechanism(a, pyro.sample("z", dist.Bernoulli(0.5)))

    def plated():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        with pyro.plate("people", plate_size):
            mechanism(a, pyro.sample("z", dist.Bernoulli(0.5)))

    where = {"plate": "people"} if plate_size else {"parameters": "a"}
    scm = ce.SCM(
        plated if plate_size else program, protected="z", output="x", threshold=0.5, **where
    )
    if name not in TABLES:
        TABLES[name] = scm.do({"a": 0.7}).sample(20)
    table = TABLES[name][["z", *columns]].astype(float)
    table.loc[::2, list(gaps)] = np.nan

    def expected(a):
        return np.log(norm(a)) + np.log(0.5 * likelihood(a, *table.to_numpy().T)).sum()

    model = model_of(scm)
    seen = read_observations(model, pd.DataFrame(table))
    with guarded():
        terms = [
            LikelihoodTerm(
                replace(Quadrature.of(model, cases, seen.values, {}), level=4),
                cases.totals(seen.counts),
            )
            for cases in factorise(by_density(model), seen.values)
        ]
        density = PosteriorDensity(UnconstrainedPrior(model.structure, ["a"]), terms)
        density.centre(np.array([0.7]))
        # The first call is plain, the second is recorded, and the third is replayed.
        for a in (0.72, 0.71, 0.75):
            value, gradient = density(np.array([a]))
            slope = (expected(a + 1e-5) - expected(a - 1e-5)) / 2e-5
            assert value == pytest.approx(expected(a), abs=1e-5)
            assert gradient == pytest.approx([slope], abs=1e-3)
