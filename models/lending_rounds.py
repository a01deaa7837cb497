"""Lending over five rounds, in which a refusal or a default moves the next credit score.

After Liu et al. (2018), "Delayed Impact of Fair Machine Learning", and Creager et al. (2020),
"Causal Modeling for Fairness in Dynamical Systems". The numbers are ours.

Group B starts 60 points lower, and more often lives in an area that the lender marks down. The
score alone decides who repays. So a loan raises the mean score only of those who are likely to
repay it, and lending to the others does them more harm than a refusal would.
"""

from typing import Any

import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce

CUT = 640
HEAD_START = 60
AREA_PENALTY = 40
# What each event adds to the next score.
REPAID = 20
DEFAULTED = -80
REFUSED = -2


def lending(rounds: int) -> None:
    group = pyro.sample("group", dist.Bernoulli(0.3))
    area = pyro.sample("area", dist.Bernoulli(0.2 + 0.5 * group))
    score = pyro.sample("score0", dist.Normal(680 - HEAD_START * group, 60))
    profit = torch.zeros(())
    for step in range(1, rounds + 1):
        cut = pyro.deterministic(f"cut{step}", CUT + AREA_PENALTY * area)
        approved = pyro.deterministic(f"approved{step}", 1.0 * (score > cut))
        repays = pyro.sample(f"repays{step}", dist.Bernoulli(logits=(score - 600) / 40))
        with_loan = REPAID * repays + DEFAULTED * (1 - repays)
        move = approved * with_loan + (1 - approved) * REFUSED
        score = pyro.sample(f"score{step}", dist.Normal(score + move, 10))
        # The lender earns 1 on a loan that is repaid, and loses 4 on a default.
        profit = profit + approved * (5 * repays - 4)
    pyro.deterministic("profit", profit)


def make(rounds: int = 5) -> ce.SCM:
    """The output is the last round's decision, which reads the score of the round before."""
    return ce.SCM(
        lending,
        protected="group",
        output=f"approved{rounds}",
        levels={"group": ["A", "B"]},
        args=(rounds,),
    )


def with_cut(cut: Any, rounds: int = 5) -> dict[str, Any]:
    """The policy that sets every round's cut to this value or rule."""
    return {f"cut{step}": cut for step in range(1, rounds + 1)}


scm = make()
critical = ["score4"]
policies = {
    "score alone": with_cut(CUT),
    "equal rates": with_cut(lambda group: CUT - HEAD_START * (group == "B")),
}
