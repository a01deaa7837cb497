"""A protected site with a cause: published values, and brute force in the world without it."""

import itertools
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from tests.random_scms import random_scm

COIN = dist.Bernoulli(0.5)
# The rule, and its total, visible and non-exempt bias.
TABLE = [
    (lambda x, w, z, b: x + w + z + b >= 3, 0.5, 0.205435, 0.160460),
    (lambda x, w, z, b: x + w + b >= 3, 0.25, 0.045566, 0),
    (lambda x, w, z, b: w + b >= 1, 0, 0, 0),
]


@cache
def confounded(rule, chance=lambda w: 0.2 + 0.6 * w):
    def program():
        w, a, b = (pyro.sample(name, COIN) for name in "wab")
        z = pyro.sample("z", dist.Bernoulli(chance(w)))
        pyro.deterministic("y", rule(pyro.deterministic("x", z + w + a), w, z, b))

    return ce.SCM(program, protected="z", output="y")


@cache
def audit_of_rule(rule, method):
    return ce.audit(confounded(rule), critical="x", reference=0, method=method)


@pytest.mark.parametrize(("rule", "total", "visible", "non_exempt"), TABLE)
def test_the_reference_values(rule, total, visible, non_exempt):
    expected = {"total": total, "visible": visible, "non_exempt": non_exempt}
    exact, sampled = (audit_of_rule(rule, method) for method in ("exact", "sampled"))
    for name, value in expected.items():
        assert getattr(exact, name) == pytest.approx(value, abs=1e-6)
        assert getattr(sampled, name) == pytest.approx(value, abs=0.003)
    assert (exact.confounders, exact.latents) == (("w",), ("w", "a", "b"))
    assert "'w' count as causes of both 'z'" in exact.notes[0]


@pytest.mark.parametrize("seed", range(8))
def test_random_models_match_brute_force(seed):
    oracle, rng = random_scm(seed), np.random.default_rng(seed)
    table = rng.dirichlet(np.ones(len(oracle.roots["z"])), len(oracle.roots["u0"]))
    oracle.roots["z"] = oracle.roots["u0"] @ table

    def program():
        value = {
            u: pyro.sample(u, dist.Categorical(torch.tensor(oracle.roots[u])))
            for u in oracle.latents
        }
        value["z"] = pyro.sample("z", dist.Categorical(torch.tensor(table)[value["u0"]]))
        for name, (parents, cells) in oracle.features.items():
            value[name] = pyro.deterministic(
                name, torch.tensor(cells)[tuple(map(value.get, parents))]
            )
        pyro.deterministic("y", torch.tensor(oracle.rule)[tuple(map(value.get, oracle.features))])

    found = audit_bits(ce.SCM(program, protected="z", output="y"), critical="x0")
    assert found.total == pytest.approx(oracle.information(["z"], ["y", *oracle.latents]), abs=1e-9)
    assert found.visible == pytest.approx(oracle.information(["z"], ["y"]), abs=1e-9)
    assert found.non_exempt == pytest.approx(min(oracle.splits(["x0"]).values()), abs=2e-6)


def test_a_continuous_confounder():
    def program():
        w = pyro.sample("w", dist.Normal(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(logits=2 * w))
        pyro.sample("x", dist.Normal(w + z, 1.0))

    def apart():
        w, z = pyro.sample("w", dist.Normal(0.0, 1.0)), pyro.sample("z", COIN)
        pyro.sample("x", dist.Normal(w + z, 1.0))

    roles = {"protected": "z", "output": "x", "threshold": 0.5}
    found, plain = (audit_bits(ce.SCM(f, **roles), critical="w") for f in (program, apart))
    # x crosses 0.5 for those whose w + e, of variance 2, lies within 0.5 of 0.
    assert found.flip_rate == pytest.approx(torch.erf(torch.tensor(0.25)).item(), abs=0.003)
    assert found.to_frame().value.tolist() == pytest.approx(
        plain.to_frame().value.tolist(), abs=0.005
    )


def test_samples_and_counterfactuals_keep_the_real_joint_distribution():
    scm = confounded(TABLE[0][0])
    assert scm.sample(20_000).groupby("w").z.mean().tolist() == pytest.approx([0.2, 0.8], abs=0.015)
    twins = scm.counterfactual({"z": 1}, do={"z": 0})
    assert twins.w @ twins._weight == pytest.approx(0.8)


def test_a_cause_of_the_group_alone_is_no_confounder_until_it_is_critical():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.2 + 0.6 * pyro.sample("w", COIN)))
        pyro.deterministic("y", z + pyro.sample("a", COIN) > 0)

    scm = ce.SCM(program, protected="z", output="y")
    plain, exempted = (ce.audit(scm, critical=names) for names in ((), "w"))
    assert (scm.confounders, plain.latents, plain.notes) == ((), ("a",), ())
    assert exempted.confounders == ("w",)
    assert exempted.non_exempt == pytest.approx(0.5, abs=1e-6)
    shares = ce.compare_exemptions(scm, ["w", "a"]).values
    assert shares["w"] == pytest.approx(0.5, abs=1e-6)


def test_a_confounder_that_fixes_the_group():
    with pytest.raises(ce.CausalExemptError, match=r"'z' is fixed by 'w'.*protected="):
        ce.audit(confounded(TABLE[0][0], lambda w: w), critical="x")
    found = ce.audit(confounded(TABLE[0][0], lambda w: w / 2), critical="x")
    assert "allow only one group" in found.notes[1]


def test_a_fitted_graph_recovers_the_visible_bias():
    rule, _, visible, _ = TABLE[0]
    people = confounded(rule).sample(20_000)[["w", "z", "x", "y"]]
    posterior = ce.fit_graph(itertools.combinations(people, 2), people, protected="z", output="y")
    found = audit_bits(posterior, critical="x", num_draws=24)
    assert abs(found.visible - visible) < 3 * found.posterior_sd["visible"] < 0.025
    assert found.confounders == ("w",)
    assert posterior.check().verdict != "rejected"
    assert posterior.flip_probability(people.head(5)).flip_probability.between(0, 1).all()
