"""The loan model of Karimi, von Kugelgen, Scholkopf and Valera (2020)."""

import pyro
import pyro.distributions as dist
import torch

# By brute force.
TOTAL, CCI = 0.2774, 0.1246


def loan():
    def noisy(name, mean, sd):
        return pyro.deterministic(name, mean + pyro.sample(f"u_{name}", dist.Normal(0.0, sd)))

    g = pyro.sample("G", dist.Bernoulli(0.5))
    a = pyro.deterministic("A", -35 + pyro.sample("u_A", dist.Gamma(10.0, 1 / 3.5)))
    drive = -1 + 0.5 * g + torch.sigmoid(0.1 * a) + pyro.sample("u_E", dist.Normal(0.0, 0.5))
    e = pyro.deterministic("E", torch.sigmoid(drive) - 0.5)
    amount = noisy("L", 1 - 0.01 * (a - 5) ** 2 + g, 2.0)
    duration = noisy("D", -1 + 0.1 * a + 2 * g + amount, 3.0)
    income = noisy("I", -4 + 0.1 * (a + 35) + 2 * g + g * e, 2.0)
    savings = noisy("S", -4 + 1.5 * income.clamp(min=0), 5.0)
    gain = income + savings + income * savings - amount - duration
    pyro.deterministic("score", torch.sigmoid(0.3 * gain))
