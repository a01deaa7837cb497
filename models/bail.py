"""Bail decisions, for ranking unfair edges (Ravishankar, Malviya and Ravindran, 2021).

R is race, G gender, A age, C case history, L illiteracy and E employment. J = 1 denies bail. Each
child's probability is a weighted sum of one term for each parent (their equation 21). The paper
gives no values, so these are ours.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce

ROOTS = {"R": (0.3, 0.2, 0.5), "G": (0.5, 0.4, 0.1), "A": (0.4, 0.6), "C": (0.5, 0.5)}
#: The chance of a 1 that each value of each parent would give alone.
TERMS = {
    "L": {"R": (0.7, 0.5, 0.2), "G": (0.3, 0.6, 0.5), "A": (0.6, 0.3)},
    "E": {"R": (0.2, 0.4, 0.8), "G": (0.7, 0.4, 0.3), "A": (0.4, 0.7), "L": (0.8, 0.2)},
    "J": {
        "R": (0.9, 0.6, 0.2),
        "G": (0.7, 0.3, 0.5),
        "C": (0.9, 0.1),
        "L": (0.3, 0.7),
        "E": (0.8, 0.3),
    },
}
#: The 25 ways to weigh race, gender and the other parents with 1, 5 or 9.
TRIPLES = [t for t in itertools.product((1, 5, 9), repeat=3) if t not in ((5, 5, 5), (9, 9, 9))]


def bail(weights: dict[str, Sequence[float]]) -> None:
    value = {
        name: pyro.sample(name, dist.Categorical(torch.tensor(shares)))
        for name, shares in ROOTS.items()
    }
    for child, terms in TERMS.items():
        race, gender, fair = np.divide(weights[child], sum(weights[child])).tolist()
        shares = [race, gender, *[fair / (len(terms) - 2)] * (len(terms) - 2)]
        chance = sum(
            share * torch.tensor(term)[value[parent]]
            for share, (parent, term) in zip(shares, terms.items(), strict=True)
        )
        value[child] = pyro.sample(child, dist.Bernoulli(chance)).long()


def make(
    literacy: Sequence[float] = (1, 1, 1),
    employment: Sequence[float] = (1, 1, 1),
    decision: Sequence[float] = (1, 1, 1),
) -> ce.SCM:
    """Each argument weighs race, gender and the other parents, who share theirs equally."""
    weights = {"L": literacy, "E": employment, "J": decision}
    return ce.SCM(bail, protected=["R", "G"], output="J", args=(weights,))


scm = make()
critical = ["C"]
