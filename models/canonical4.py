"""Canonical example 4: job ads, with bias masked by a critical feature.

The ad goes to the strong coders of one gender and the weak coders of the other, at equal rates.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def ads() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    coding = pyro.deterministic("coding", ability)
    pyro.deterministic("shown", (gender + coding) % 2)


scm = ce.SCM(ads, protected="gender", output="shown")
critical = ["coding"]
