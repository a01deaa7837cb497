"""Remark 11: no bias and nothing critical, with the same data as remark11_biased.

The rule undoes what gender did to the test.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def hiring() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    test = pyro.deterministic("test", (gender + ability) % 2)
    pyro.deterministic("hired", (test + gender) % 2)


scm = ce.SCM(hiring, protected="gender", output="hired")
critical: list[str] = []
