"""The counterfactual penalty is an upper bound on M*_NE, and is tight where it should be."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from causalexempt.models import canonical6, scenario1, scenario2

import causalexempt as ce
from causalexempt.training import CounterfactualPenalty
from tests.random_scms import compiled, random_scm


def test_canonical_6_where_fixing_the_feature_would_give_0():
    penalty = CounterfactualPenalty(
        canonical6.scm, features=["coding", "aptitude"], critical="coding"
    )

    def network(x):
        return 100 * (x[:, 0] - x[:, 1] - 0.5)

    assert penalty.bound(network).value == pytest.approx(0.5, abs=1e-3)
    assert float(penalty(network)) == pytest.approx(0.5 * np.log(2), abs=1e-3)


@pytest.mark.parametrize("seed", [1, 2, 4, 5, 7, 8, 10, 11])
def test_the_bound_holds_on_random_models(seed):
    table = random_scm(seed)
    critical, rule = ["x0", "x1"][: 1 + seed % 2], torch.tensor(table.rule)
    penalty = CounterfactualPenalty(
        compiled(seed), features=list(table.features), critical=critical
    )
    found = penalty.bound(lambda x: rule[tuple(x.long().T)] - 0.5)
    low, high = found.interval(level=0.999)
    assert high >= min(table.splits(critical).values())
    assert low <= table.information(["z"], ["y", *table.latents]) + 1e-12
    assert high - low < 0.02


@pytest.mark.parametrize(
    ("model", "network", "bits"),
    [
        (scenario1, lambda x: x.sum(1) - 1, 0.23372),
        (scenario1, lambda x: x[:, 0] + x[:, 2] - 0.5, 0),
        (scenario2, lambda x: (x[:, 0] + x[:, 3]) ** 2 - 0.5, 0.65276),
    ],
)
def test_the_bound_is_tight_in_the_scenarios(model, network, bits):
    penalty = CounterfactualPenalty(model.scm, features=model.scm.features, critical=model.critical)
    assert penalty.bound(network).value == pytest.approx(bits, abs=0.004)


def test_twins_within_a_group_count():
    # The sum hides u, and says nothing of z but through a rare flag. So twins that share it still
    # differ in u, within a group as much as across.
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.02))
        u, v = (pyro.sample(name, dist.Normal(0.0, 1.0)) for name in "uv")
        pyro.deterministic("total", u + v + 0.1 * z)
        pyro.deterministic("x", u - v + 100 * z * (v - u))

    scm = ce.SCM(program, protected="z")
    penalty = CounterfactualPenalty(scm, features=["total", "x"], critical="total")
    everyone_flips = -(0.02 * np.log2(0.02) + 0.98 * np.log2(0.98))
    assert penalty.bound(lambda x: x[:, 1]).value == pytest.approx(everyone_flips, abs=1e-3)


def test_the_gradient_and_dropout():
    penalty = CounterfactualPenalty(scenario1.scm, features=["x1", "x2", "x3"], critical="x1")
    penalty.double().eval()
    weights = torch.tensor([1.0, 0.7, 0.2], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda w: penalty(lambda x: x @ w - 1), weights)
    network = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.AdaptiveAvgPool1d(1))
    assert penalty(network) == penalty(lambda x: x.mean(1))
    assert network.training


def test_three_classes_and_an_amount():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.deterministic("x", z + 2 * pyro.sample("u", dist.Bernoulli(0.5)))

    penalty = CounterfactualPenalty(ce.SCM(program, protected="z"), features="x", critical=())
    # Classes 0, 1, 1, 2: each person's twins always differ, which is 1 bit.
    three = penalty.bound(lambda x: -((x - 1.5 * torch.arange(3)) ** 2))
    assert three.value == pytest.approx(1, abs=1e-3)
    # A variance of 1/4 between twins, beside 1 between people.
    assert float(penalty.of_amount(lambda x: x)) == pytest.approx(np.log(1.25) / 2, rel=0.02)
