"""Lending: sex, race and age drive schooling, marriage and hours, and all of them drive income.

For the columns of the Adult census table (Becker and Kohavi, 1996), where an income above $50,000
stands in for being granted a loan. It is a starting point: the mechanisms are linear, and a normal
law misses that nearly half of people work exactly 40 hours, as ``check()`` will say.
"""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

import causalexempt as ce

# The first of each is the commonest, and the reference for the rest.
RACES = ["White", "Amer-Indian-Eskimo", "Asian-Pac-Islander", "Black", "Other"]
MARITAL = [
    "Married-civ-spouse",
    "Divorced",
    "Married-AF-spouse",
    "Married-spouse-absent",
    "Never-married",
    "Separated",
    "Widowed",
]
SCHOOLING = list(range(1, 17))
# Each mechanism reads sex, four indicators of race, age and its square.
BACKGROUND = 7


def normal(name: str, *shape: int) -> Tensor:
    return pyro.sample(name, dist.Normal(torch.zeros(shape), 2.5).to_event(len(shape)))


def lending() -> None:
    race_shares = pyro.sample("race_shares", dist.Dirichlet(torch.ones(len(RACES))))
    male_shares = pyro.sample("male_shares", dist.Beta(torch.ones(len(RACES)), 1.0).to_event(1))
    age_median = pyro.sample("age_median", dist.LogNormal(3.6, 0.3))
    age_spread = pyro.sample("age_spread", dist.LogNormal(-1.0, 0.5))
    school_shares = pyro.sample("school_shares", dist.Dirichlet(torch.ones(len(SCHOOLING))))
    school_effects = normal("school_effects", BACKGROUND)
    marital_base = normal("marital_base", len(MARITAL) - 1)
    marital_effects = normal("marital_effects", BACKGROUND, len(MARITAL) - 1)
    hours_base, hours_effects = normal("hours_base"), normal("hours_effects", BACKGROUND + 2)
    hours_noise = pyro.sample("hours_noise", dist.LogNormal(2.3, 0.5))
    income_base, income_effects = normal("income_base"), normal("income_effects", BACKGROUND + 3)

    with pyro.plate("people", 1):
        race = pyro.sample("race", dist.Categorical(race_shares))
        sex = pyro.sample("sex", dist.Bernoulli(male_shares[race]))
        age = pyro.sample("age", dist.LogNormal(age_median.log(), age_spread))
        older = (age / 37).log() / 0.35
        races = torch.eye(len(RACES))[race][..., 1:]
        known = torch.cat([sex[..., None], races, torch.stack([older, older**2], -1)], -1)

        cutpoints = school_shares.cumsum(0)[:-1].logit()
        school = pyro.sample(
            "education-num", dist.OrderedLogistic(known @ school_effects, cutpoints)
        )
        logits = pad(marital_base + known @ marital_effects, (1, 0))
        marital = pyro.sample("marital-status", dist.Categorical(logits=logits))
        married = (marital == 0).double()
        known = torch.cat([known, torch.stack([(school - 9) / 2.5, married], -1)], -1)

        usual = 40 + 10 * (hours_base + known @ hours_effects)
        hours = pyro.sample("hours-per-week", dist.Normal(usual, hours_noise))
        known = torch.cat([known, (hours[..., None] - 40) / 10], -1)
        pyro.sample("income", dist.Bernoulli(logits=income_base + known @ income_effects))


scm = ce.SCM(
    lending,
    protected=["race", "sex"],
    output="income",
    plate="people",
    levels={
        "race": RACES,
        "sex": ["Female", "Male"],
        "education-num": SCHOOLING,
        "marital-status": MARITAL,
        "income": ["<=50K", ">50K"],
    },
    coupling="gumbel",
)
critical = ["education-num", "hours-per-week"]
