"""Theorem 3, example 1: no bias, with the same data as theorem3_biased.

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
critical = ["test"]
