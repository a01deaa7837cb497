"""Scenario 3: one digit of a zip code masks the other.

Justifiable fairness conditions on the whole code or on none of it, and so misses the bias.
"""

import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce


def ads() -> None:
    race = pyro.sample("race", dist.Bernoulli(0.5))
    district = pyro.sample("district", dist.Bernoulli(0.5))
    zip_code = pyro.deterministic("zip_code", torch.stack([race, district]))
    pyro.deterministic("shown", zip_code.sum() % 2)


scm = ce.SCM(ads, protected="race", output="shown")
critical: list[str] = []
