"""Canonical example 5: job ads, with bias masked by a general feature.

The rule is that of example 4, but nothing is critical, so conditioning does not expose it.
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
critical: list[str] = []
