"""Effects against closed forms and ChiRho."""

import json

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from chirho.counterfactual.handlers import MultiWorldCounterfactual
from chirho.indexed.ops import IndexSet, gather
from chirho.interventional.handlers import do

import causalexempt as ce
from tests.audits.test_confounded import TABLE, confounded

CONTRAST = {"outcome": "y", "do": {"z": 1}, "baseline": {"z": 0}}


def linear():
    """z -> a -> b -> y, with shortcuts, and a confounder w."""
    w = pyro.sample("w", dist.Normal(0.0, 1.0))
    z = pyro.sample("z", dist.Bernoulli(logits=w))
    a = pyro.sample("a", dist.Normal(10 + 2 * z, 1.0))
    b = pyro.sample("b", dist.Normal(3 * a + 5 * z, 1.0))
    pyro.sample("y", dist.Normal(7 * z + 11 * a + 13 * b + w + z * w, 1.0))


@pytest.fixture(scope="module")
def scm():
    return ce.SCM(linear)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 7 + 22 + 13 * 11),
        ({"hold": ["a", "b"]}, 7),
        ({"through": ["a", "b"]}, 22 + 13 * 11),
        ({"through": "a"}, 2 * (11 + 39)),
        ({"through": "b", "hold": "a"}, 13 * 5),
        ({"given": {"w": 1.5}}, 172 + 1.5),
        ({"given": {"w": lambda w: w > 0}}, 172 + np.sqrt(2 / np.pi)),
        ({"do": {"a": lambda a: 1.1 * a}, "baseline": None}, 0.1 * 11 * (11 + 39)),
        ({"do": {"b": lambda b, z: b + z}, "baseline": None, "given": {"z": [1]}}, 13),
    ],
)
def test_a_linear_model(scm, options, expected):
    found = ce.effect(scm, **CONTRAST | options)
    low, high = found.interval(level=0.999)
    assert low - 1e-9 <= expected <= high + 1e-9 < low + 0.05


def test_a_finite_model_is_exact():
    scm = confounded(TABLE[0][0])
    # Among the treated, the total is the explained gap and the unexplained one, 0.25 + 0.1.
    total, direct = (ce.effect(scm, **CONTRAST, given={"z": 1}, hold=own) for own in ((), "x"))
    assert (total.method, total.value) == ("exact", pytest.approx(0.35))
    reverse = {"outcome": "y", "do": {"z": 0}, "given": {"z": 1}, "hold": "x"}
    assert ce.effect(scm, **reverse).value == pytest.approx(-0.1)
    assert "among people with z = 1" in " ".join(repr(direct).split())
    assert json.loads(json.dumps(direct.to_dict()))["hold"] == ["x"]
    assert "<img" in direct.to_html()


def nonlinear():
    z = pyro.sample("z", dist.Bernoulli(0.4))
    m = pyro.deterministic(
        "m", (0.8 * z + pyro.sample("u", dist.Normal(0.0, 1.0))).exp(), event_dim=0
    )
    return pyro.deterministic("y", torch.sin(m) * (1 + z) + z * m.sqrt(), event_dim=0)


def test_natural_effects_match_chirho():
    def world(z, m):
        return gather(y, IndexSet(z={z}, m={m})).flatten()

    with torch.random.fork_rng(), MultiWorldCounterfactual(first_available_dim=-2):
        torch.manual_seed(0)
        arms = {"z": (torch.tensor(0.0), torch.tensor(1.0))}
        mediators = {"m": tuple(lambda m, z=z: gather(m, IndexSet(z={z})) for z in (1, 2))}
        with do(actions=arms), do(actions=mediators), pyro.plate("people", 400_000, dim=-1):
            y = nonlinear()
        differences = {"hold": world(2, 1) - world(1, 1), "through": world(1, 2) - world(1, 1)}
    for argument, own in differences.items():
        found = ce.effect(ce.SCM(nonlinear), **CONTRAST, **{argument: "m"})
        assert found.value == pytest.approx(own.mean().item(), abs=4 * own.std().item() / 632)


def test_a_function_in_a_counterfactual():
    twins = confounded(TABLE[0][0]).counterfactual({"z": 1, "y": 0}, do={"x": lambda x: x + 2})
    assert twins.y.all()
    assert (twins.x == twins.z + twins.w + twins.a + 2).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outcome": "why"}, "outcome: there is no site 'why'"),
        ({"do": {}}, "needs a site"),
        ({"do": {"z": 2}}, "cannot be 2"),
        ({"hold": "z"}, "Choose one"),
        ({"given": {"z": 0, "w": lambda w: w > 50}}, "nobody fits"),
        ({"do": {"a": lambda a, age: a}}, "no site 'age'"),
        ({"do": {"a": lambda a: a.mean(1)}}, "function for 'a' raised"),
        ({"do": {"z": lambda z: z / 2}}, "cannot be 0.5"),
    ],
)
def test_bad_requests(scm, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.effect(scm, **CONTRAST | options)


def test_calls_that_compare_groups_ask_for_them(scm):
    with pytest.raises(ce.CausalExemptError, match="no protected site"):
        ce.cci(ce.SCM(linear, output="y"))


def test_the_command(run, tmp_path):
    people = ce.SCM(linear).sample(500)
    people.to_csv(table := tmp_path / "people.csv", index=False)
    (graph := tmp_path / "graph.txt").write_text("z -> a\na -> b\nz -> b\n")
    options = ["--data", table, "--mechanism", "linear", "--outcome", "b", "--json"]
    code, out, _ = run(
        "effect", graph, *options, "--do", "a+=2", "--given", "a>10", "--given", "z=1"
    )
    low, high = json.loads(out)["intervals"]["value"]
    assert (code, low < 6 < high < low + 0.5) == (0, True)
    code, out, _ = run("effect", "canonical2", "--outcome", "score", "--do", "gender=1")
    assert "changes the mean of score by +0.5" in " ".join(out.split())
    assert "SITE=VALUE" in run("effect", "canonical2", "--outcome", "score", "--do", "gender")[2]


def test_a_site_is_held_even_below_the_path_that_is_followed():
    def chain():
        a = pyro.sample("a", dist.Normal(pyro.sample("z", dist.Bernoulli(0.5)), 1.0))
        pyro.sample("y", dist.Normal(pyro.sample("b", dist.Normal(a, 1.0)) + 2 * a, 1.0))

    arms = {"do": {"z": 1}, "baseline": {"z": 0}, "through": "a", "hold": "b"}
    assert ce.effect(ce.SCM(chain), outcome="y", **arms).value == pytest.approx(2)
