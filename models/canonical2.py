"""Canonical example 2: hiring on a biased general feature.

Gender reaches the score through an aptitude test that the job does not need. None of it is exempt.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    knowledge = pyro.sample("knowledge", dist.Bernoulli(0.5))
    coding = pyro.deterministic("coding", ability)
    aptitude = pyro.deterministic("aptitude", gender + knowledge)
    pyro.deterministic("score", coding + aptitude)


scm = ce.SCM(hiring, protected="gender", output="score")
critical = ["coding"]
