"""Programs as the authors of Pyro's and ChiRho's tutorials write them.

Each entry gives the program, the SCM's options and a maker of its parameters' values. The
protected site is ``female`` and the output is ``y``, unless the options say otherwise.
"""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroParam, PyroSample
from torch import nn

N = 300
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"female": _rng.integers(2, size=N), "school": _rng.integers(6, size=N)})
TABLE["years"] = (_rng.gamma(4, 2, N) - 1.5 * TABLE.female).round(1)
TABLE["pay"] = 0.3 * TABLE.years - 0.8 * TABLE.female + _rng.normal(size=N)


def regression(female, years, pay):
    a = pyro.sample("a", dist.Normal(0.0, 10.0))
    b_f = pyro.sample("bF", dist.Normal(0.0, 1.0))
    b_y = pyro.sample("bY", dist.Normal(0.0, 1.0))
    b_fy = pyro.sample("bFY", dist.Normal(0.0, 1.0))
    sigma = pyro.sample("sigma", dist.Uniform(0.0, 10.0))
    mean = a + b_f * female + b_y * years + b_fy * female * years
    with pyro.plate("data", len(years)):
        pyro.sample("y", dist.Normal(mean, sigma), obs=pay)


def logistic_with_a_design_matrix(X, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(X.shape[-1]), 1.0).to_event(1))
    b = pyro.sample("b", dist.Normal(0.0, 1.0))
    with pyro.plate("data", X.shape[0]):
        return pyro.sample("y", dist.Bernoulli(logits=X @ w + b), obs=y)


class BayesianRegression(PyroModule):
    def __init__(self):
        super().__init__()
        self.linear = PyroModule[nn.Linear](2, 1)
        self.linear.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 2]).to_event(2))
        self.linear.bias = PyroSample(dist.Normal(0.0, 10.0).expand([1]).to_event(1))

    def forward(self, x, y=None):
        sigma = pyro.sample("sigma", dist.Uniform(0.0, 10.0))
        mean = self.linear(x).squeeze(-1)
        with pyro.plate("data", x.shape[0]):
            pyro.sample("y", dist.Normal(mean, sigma), obs=y)
        return mean


def hierarchical(school, female, pay=None):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(1.0))
    with pyro.plate("schools", len(torch.unique(school))):
        eta = pyro.sample("eta", dist.Normal(0.0, 1.0))
        alpha = pyro.deterministic("alpha", mu + tau * eta)
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
    with pyro.plate("people", len(female)):
        pyro.sample("y", dist.Normal(alpha[school] + slope[school] * female, 1.0), obs=pay)


def standardising(female, years, pay=None):
    years = (years - years.mean()) / years.std()
    beta = pyro.sample("beta", dist.Normal(torch.zeros(2), 1.0).to_event(1))
    with pyro.plate("data", N):
        pyro.sample(
            "y", dist.StudentT(4.0, beta[0] * female + beta[1] * years.square(), 1.0), obs=pay
        )


def minibatch(female, years, pay=None):
    w = pyro.param("w", torch.tensor([-0.7, 0.1]))
    with pyro.plate("data", N, subsample_size=N // 3) as ind:
        rate = torch.exp(w[0] * female[ind] + w[1] * years[ind])
        pyro.sample("y", dist.Poisson(rate), obs=None if pay is None else pay[ind])


def mixture(female, pay=None):
    weights = pyro.sample("weights", dist.Dirichlet(torch.ones(2, 3)).to_event(1))
    scale = pyro.sample("scale", dist.LogNormal(0.0, 2.0))
    with pyro.plate("components", 3):
        locs = pyro.sample("locs", dist.Normal(0.0, 10.0))
    with pyro.plate("data", len(female)):
        assignment = pyro.sample(
            "assignment", dist.Categorical(weights[female]), infer={"enumerate": "parallel"}
        )
        pyro.sample("y", dist.Normal(locs[assignment], scale), obs=pay)


def mediation(female, years=None, pay=None):
    a, b, c = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "abc")
    with pyro.plate("people", female.size(0)):
        years = pyro.sample("years", dist.Normal(1 + a * female, 1.0), obs=years)
        pyro.sample("y", dist.Normal(b * years.tanh() + c * female, 0.5), obs=pay)


def backdoor():
    stress = pyro.sample("stress", dist.Bernoulli(0.5))
    female = pyro.sample("female", dist.Bernoulli(torch.tensor([0.2, 0.7])[stress.long()]))
    chances = torch.tensor([[0.1, 0.6], [0.2, 0.85]])
    return pyro.sample("y", dist.Bernoulli(chances[stress.long(), female.long()]))


class Network(PyroModule):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(1)
            self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
        self.sigma = PyroParam(torch.tensor(0.5), constraint=dist.constraints.positive)

    def forward(self, female, years, pay=None):
        mean = self.net(torch.stack([female, years / 5], -1)).squeeze(-1)
        with pyro.plate("data", len(years)):
            return pyro.sample("y", dist.Normal(4 * mean, self.sigma), obs=pay)


class Population(PyroModule):
    def __init__(self, n=50):
        super().__init__()
        self.n = n

    @PyroSample
    def effect(self):
        return dist.Normal(0.0, 1.0)

    def forward(self):
        effect = self.effect
        with pyro.plate("individuals", self.n):
            region = pyro.sample("region", dist.Normal(0.0, 1.0))
            female = pyro.sample("female", dist.Bernoulli(logits=region))
            pyro.sample("y", dist.Weibull((region / 2 + effect * female).exp(), 1.5))


def without_a_plate(female, years, pay=None):
    gate = pyro.sample("gate", dist.Beta(2.0, 2.0))
    b = pyro.sample("b", dist.Normal(0.0, 1.0))
    counts = dist.ZeroInflatedPoisson(torch.exp(b * female + years / 10), gate=gate)
    pyro.sample("y", counts.to_event(1), obs=pay)


DESIGN = TABLE[["female", "years"]]
# The program, its inputs, the values of its parameters, and the cut on y.
IDIOMS = {
    "regression": (
        regression,
        TABLE,
        {"a": 0.2, "bF": -0.5, "bY": 0.3, "bFY": -0.1, "sigma": 1.0},
        2,
    ),
    "design matrix": (
        logistic_with_a_design_matrix,
        {"X": DESIGN},
        {"w": [-1, 0.2], "b": -1.0},
        0.5,
    ),
    "PyroModule": (
        BayesianRegression(),
        {"x": DESIGN},
        {"linear.weight": [[-1.0, 0.2]], "linear.bias": [0.1], "sigma": 1.0},
        1,
    ),
    "hierarchical": (
        hierarchical,
        TABLE,
        {"mu": 0.5, "tau": 0.7, "eta": np.linspace(-1, 1, 6), "slope": np.linspace(0.5, -2, 6)},
        0,
    ),
    "standardising": (standardising, TABLE, {"beta": [-0.8, 1.0]}, 0.5),
    "minibatch": (minibatch, TABLE, {}, 1.5),
    "mixture": (
        mixture,
        TABLE,
        {"weights": [[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], "scale": 1.0, "locs": [-2.0, 0, 3]},
        1,
    ),
    "mediation": (mediation, TABLE, {"a": -1.0, "b": 1.5, "c": -0.3}, 0.5),
    "backdoor": (backdoor, None, {}, 0.5),
    "neural mechanism": (Network(), TABLE, {}, 0),
    "plate of individuals": (Population(), None, {"effect": -0.7}, 0.8),
    "no plate": (without_a_plate, TABLE, {"gate": 0.3, "b": -0.8}, 1.5),
}
