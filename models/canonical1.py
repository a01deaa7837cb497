"""Canonical example 1: hiring on a biased critical feature.

Gender reaches the score only through the coding test, so all of the bias is exempt.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    knowledge = pyro.sample("knowledge", dist.Bernoulli(0.5))
    coding = pyro.deterministic("coding", gender + ability)
    aptitude = pyro.deterministic("aptitude", knowledge)
    pyro.deterministic("score", coding + aptitude)


scm = ce.SCM(hiring, protected="gender", output="score")
critical = ["coding"]
