"""Law school: race, sex and unseen knowledge drive grades, LSAT and first-year results.

The latent-knowledge model of Kusner, Loftus, Russell and Silva, "Counterfactual Fairness" (2017),
for their extract of Linda Wightman's LSAC study (1998), in which sex is 1 for female and 2 for
male. LSAT is Normal here and Poisson there, because some scores are fractional.
"""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

import causalexempt as ce

# The first is the reference. It is the largest, so that the others are measured against it well.
RACES = ["White", "Amerindian", "Asian", "Black", "Hispanic", "Mexican", "Other", "Puertorican"]
# Roughly where each result lies, and how widely it varies. The priors are in these units.
SCALES = {"UGPA": (3.0, 0.5), "LSAT": (35.0, 5.0), "ZFYA": (0.0, 1.0)}


def coefficients(result: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A result's mean for each race, its shift for men, its loading and its own noise."""
    centre, unit = SCALES[result]
    base = pyro.sample(f"{result}_base", dist.Normal(centre, 2 * unit))
    gaps = pyro.sample(f"{result}_race", dist.Normal(torch.zeros(len(RACES) - 1), unit).to_event(1))
    male = pyro.sample(f"{result}_male", dist.Normal(0.0, unit))
    # Knowledge and its negative would fit alike, so it is defined as what raises LSAT.
    prior = dist.HalfNormal(unit) if result == "LSAT" else dist.Normal(0.0, unit)
    loading = pyro.sample(f"{result}_knowledge", prior)
    noise = pyro.sample(f"{result}_noise", dist.LogNormal(torch.tensor(unit).log(), 0.5))
    return base + torch.nn.functional.pad(gaps, (1, 0)), male, loading, noise


def law_school() -> None:
    race_shares = pyro.sample("race_shares", dist.Dirichlet(torch.ones(len(RACES))))
    male_shares = pyro.sample("male_shares", dist.Beta(torch.ones(len(RACES)), 1.0).to_event(1))
    results = {result: coefficients(result) for result in SCALES}
    with pyro.plate("students", 1):
        race = pyro.sample("race", dist.Categorical(race_shares))
        sex = pyro.sample("sex", dist.Bernoulli(male_shares[race]))
        knowledge = pyro.sample("knowledge", dist.Normal(0.0, 1.0))
        for result, (by_race, male, loading, noise) in results.items():
            mean = by_race[race] + male * sex + loading * knowledge
            pyro.sample(result, dist.Normal(mean, noise))


# The output is whether first-year results are above average. Audit a trained model with
# ``with_predictor``.
scm = ce.SCM(
    law_school,
    protected=["race", "sex"],
    output="ZFYA",
    threshold=0,
    features=["UGPA", "LSAT"],
    plate="students",
    levels={"race": RACES, "sex": [1, 2]},
)
critical = ["LSAT"]
