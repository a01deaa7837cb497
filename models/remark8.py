"""Remark 8: two paths from gender cancel.

The rule corrects the biased test exactly, so there is no bias, whatever each path does alone.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    coding = pyro.deterministic("coding", gender + ability)
    pyro.deterministic("hired", coding - gender)


scm = ce.SCM(hiring, protected="gender", output="hired")
critical = ["coding"]
