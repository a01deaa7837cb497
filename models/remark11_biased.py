"""Remark 11: masked bias and nothing critical, with the same data as remark11_fair.

The test is unbiased, and the rule reverses it for one gender.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    test = pyro.deterministic("test", ability)
    pyro.deterministic("hired", (test + gender) % 2)


scm = ce.SCM(hiring, protected="gender", output="hired")
critical: list[str] = []
