"""Canonical example 3: counterfactually fair hiring.

The coding test is biased but unused. Conditioning on it would accuse a model that has no bias.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    pyro.deterministic("coding", gender + ability)
    portfolio = pyro.deterministic("portfolio", ability)
    pyro.deterministic("hired", portfolio)


scm = ce.SCM(hiring, protected="gender", output="hired", features=["coding", "portfolio"])
critical = ["coding"]
