"""Canonical example 6: bias amplified by unmasking.

Gender enters only through the coding test, yet subtracting aptitude recovers gender itself.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    coding = pyro.deterministic("coding", gender + ability)
    aptitude = pyro.deterministic("aptitude", ability)
    pyro.deterministic("hired", coding - aptitude)


scm = ce.SCM(hiring, protected="gender", output="hired")
critical = ["coding"]
