"""A network's hidden layer as a site, against the same network written out in the program."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch import nn

import causalexempt as ce

COIN = dist.Bernoulli(0.5)


def linear(rows):
    layer = nn.Linear(len(rows[0]), len(rows), bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor(rows))
    return layer


# The first unit is 0 for z = u = v = 1, but for rounding. The in-place ReLU must not reach a site.
FIRST = linear([[0.1, 0.2, -0.3], [0.7, 0.0, 0.4]])
LAST = linear([[2.0, 1.0]])
NETWORK = nn.Sequential(FIRST, nn.ReLU(inplace=True), LAST)
FEATURES = ["z", "u", "v"]


def people():
    return torch.stack([pyro.sample(name, COIN) for name in FEATURES], -1)


def plated():
    with pyro.plate("people", 3):
        people()


def written():
    hidden = FIRST(people())
    skill = pyro.deterministic("skill", hidden[0])
    pyro.deterministic("prediction", LAST(torch.stack([skill, hidden[1]]).relu()))


SCM = ce.SCM(people, protected="z")


def attached(layers, network=NETWORK, scm=SCM, **options):
    return scm.with_predictor(network, features=FEATURES, layers=layers, **options)


@pytest.mark.parametrize("scm", [SCM, ce.SCM(plated, protected="z", plate="people")])
def test_an_exempted_layer_is_audited_as_the_site_that_it_could_be(scm):
    models = [
        attached({"skill": ("0", [0])}, scm=scm, threshold=0.6),
        ce.SCM(written, protected="z", output="prediction", threshold=0.6),
    ]
    ours, theirs = (ce.audit(model, critical="skill", reference=0) for model in models)
    for name in ("total", "visible", "visible_non_exempt", "non_exempt", "cci", "path_specific"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-6), name
    assert ours.gaps["unexplained"].tolist() == pytest.approx(theirs.gaps["unexplained"].tolist())


def test_a_layer_that_is_set_or_held_changes_what_comes_after_it():
    scm = attached({"active": "1", "hidden": "0"})
    drawn = scm.sample(30)
    np.testing.assert_allclose(drawn["hidden[0]"], drawn[FEATURES] @ [0.1, 0.2, -0.3], atol=1e-15)
    changed = scm.do({"hidden": [3.0, -1.0]}).sample(3)
    assert changed[["active[0]", "active[1]", "prediction"]].to_numpy().tolist() == [[3, 0, 6]] * 3
    arms = {"outcome": "prediction", "do": {"z": 1}, "baseline": {"z": 0}}
    assert ce.effect(scm, hold="hidden", **arms).value == pytest.approx(0, abs=1e-7)
    assert not FIRST._forward_hooks


@pytest.mark.parametrize("from_graph", [False, True])
def test_a_posterior_keeps_its_uncertainty(from_graph):
    def program():
        chance = pyro.sample("chance", dist.Beta(1.0, 1.0))
        pyro.sample("u", dist.Bernoulli(chance * (1 + pyro.sample("z", COIN)) / 2))
        pyro.sample("v", COIN)

    scm = ce.SCM(program, protected="z", parameters="chance")
    posterior = ce.Posterior.from_draws(scm, {"chance": np.linspace(0.2, 0.9, 40)})
    if from_graph:
        table = scm.do({"chance": 0.6}).sample(200)
        posterior = ce.fit_graph([("z", "u"), ("u", "v")], table, protected="z")
    arms = {"outcome": "prediction", "do": {"z": 1}, "baseline": {"z": 0}, "num_draws": 8}
    plain = ce.effect(attached(None, scm=posterior), **arms)
    layered = attached({"hidden": "0"}, scm=posterior)
    assert ce.effect(layered, **arms).interval("value") == pytest.approx(plain.interval("value"))


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.twice = nn.Tanh()
        self.never = nn.Tanh()
        self.memory = nn.GRU(3, 1, batch_first=True)

    def forward(self, x):
        return self.memory(self.twice(self.twice(x))[:, None])[0][:, 0]


@pytest.mark.parametrize(
    ("network", "layers", "message"),
    [
        (Odd(), {"h": "memry"}, "no layer 'memry'. Did you mean 'memory'"),
        (Odd(), {"h": "twice"}, "'twice' runs twice"),
        (Odd(), {"h": "never"}, "never calls 'never'"),
        (Odd(), {"h": "memory"}, "must return one tensor"),
        (NETWORK, {"h": ("0", [2])}, "units 0 to 1"),
        (NETWORK, {"h": ("0", [1, 1])}, "each once"),
        (NETWORK, {"u": "0"}, "'u' cannot name a new site"),
        (NETWORK, "0", "takes a dict"),
        (lambda x: x["u"], {"h": "0"}, "torch module"),
    ],
)
def test_bad_layers_are_refused(network, layers, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        attached(layers, network)
