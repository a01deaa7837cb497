"""Canonical example 7: two protected sites, where the product measure raises a false alarm.

Only race changes the decision, and race is part of the critical feature, so the bias is exempt.
"""

import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce


def screening() -> None:
    gender = pyro.sample("gender", dist.Bernoulli(0.5))
    race = pyro.sample("race", dist.Bernoulli(0.5))
    ability = pyro.sample("ability", dist.Bernoulli(0.5))
    knowledge = pyro.sample("knowledge", dist.Bernoulli(0.5))
    test = pyro.deterministic("test", torch.stack([(gender + ability) % 2, race]))
    profile = pyro.deterministic("profile", torch.stack([gender, knowledge]))
    pyro.deterministic("decision", (test + profile) % 2)


scm = ce.SCM(screening, protected=["gender", "race"], output="decision")
critical = ["test"]
