"""Policies, against closed forms, programs rewritten by hand and a simulation in NumPy."""

import json
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from matplotlib import pyplot
from scipy.special import expit
from scipy.stats import norm

import causalexempt as ce
from tests import fitted_models
from tests.random_scms import compiled, random_scm

# A first rough estimate is always finished, and this limit allows no more.
ROUGH = {"time_limit": 1e-6}


def within(result, column, row, truth):
    low, high = result.interval(column, 0.999, row)
    return low <= truth <= high and high - low < 0.02 * max(abs(truth), 1)


@pytest.fixture(scope="module")
def scm():
    def program():
        city = pyro.sample("city", dist.Bernoulli(0.5))
        z = pyro.sample("z", dist.Bernoulli(0.1 + 0.4 * city))
        score = pyro.sample("score", dist.Normal(z, 1.0))
        lent = pyro.deterministic("lent", 1.0 * (score + z > 1))
        pyro.sample("wealth", dist.Normal(10 * city + 2 * lent, 5.0))
        pyro.deterministic("root", score.sqrt())
        pyro.sample("kind", dist.Categorical(torch.ones(3)))

    return ce.SCM(program, protected="z", output="lent")


def test_rules_values_and_distributions_against_closed_forms(scm):
    policies = {
        "blind": {"lent": lambda score: score > 1},
        "lottery": {"lent": dist.Bernoulli(0.25)},
        "idle": {"kind": 0},
    }
    result = ce.compare_policies(scm, policies, critical="score", outcomes="wealth", **ROUGH)
    unexplained = norm.cdf(1) - 0.5
    assert within(result, "unexplained", ("(as is)", 1), unexplained)
    assert within(result, "gap", ("blind", 1), 0.5 - norm.cdf(-1))
    assert within(result, "change", ("blind", 1), -unexplained)
    # Of group 1, five in six live in the city. Only the outcome reads that confounder.
    assert within(result, "mean", ("blind", "wealth", 1), 50 / 6 + 1)
    assert within(result, "change", ("lottery", "wealth", 1), 2 * (0.25 - norm.cdf(1)))
    # On common noise, those whom a policy leaves alone have no error at all.
    for row in [("idle", 1), ("idle", "wealth", 1), ("blind", "wealth", 0)]:
        assert result.interval("change", group=row) == (0, 0)
    assert result.bits.empty


@pytest.mark.parametrize("seed", [1, 2])
def test_a_finite_model_is_as_if_rewritten_by_hand(seed):
    tables = random_scm(seed)
    parents, old = tables.features["x1"]
    recode = np.array([2, 0, 0])
    by_hand = replace(tables, features=tables.features | {"x1": (parents, recode[old])})
    policies = {"new": {"x1": lambda x1: recode[x1]}}
    result = ce.compare_policies(compiled(seed), policies, critical="x0", bits=True, reference=0)
    before, after = (min(each.splits(["x0"]).values()) for each in (tables, by_hand))
    assert result.bits.loc["new", "non_exempt"] == pytest.approx(after, abs=1e-5)
    assert result.interval("change", group="new") == pytest.approx([after - before] * 2, abs=2e-5)
    expected = ce.audit(by_hand.scm(), critical="x0", reference=0).gaps[["gap", "unexplained"]]
    np.testing.assert_allclose(result.gaps.loc["new", list(expected)], expected, atol=1e-12)
    assert result.method == "exact"
    assert result.interval("change", group="(as is)") == (0, 0)
    assert f"{after:.4f} +- 0.0000" in str(result)


def test_a_posterior_has_the_same_draws_under_each_policy():
    def program():
        base = pyro.sample("base", dist.Normal(0.0, 1.0))
        bias = pyro.sample("bias", dist.Normal(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(0.4))
        hours = pyro.sample("hours", dist.Normal(z, 1.0))
        pyro.sample("pay", dist.Normal(base + hours + bias * z, 1.0))

    model = ce.SCM(program, protected="z", output="pay", parameters=["base", "bias"])
    bias = np.linspace(1, 2, 20)
    posterior = fitted_models.posterior_of(model, base=np.linspace(100, 0, 20), bias=bias)
    policies = {"longer": {"hours": lambda hours: hours + 3}, "unbiased": {"bias": 0.25}}
    result = ce.compare_policies(posterior, policies, critical="hours", outcomes="pay")
    assert np.ptp(result.interval("mean", group=("longer", "pay", 1))) > 90
    assert result.interval("change", group=("longer", "pay", 1)) == pytest.approx((3, 3))
    assert result.interval("unexplained", group=("unbiased", 1)) == pytest.approx((0.25, 0.25))
    ends = result.interval("change", group=("unbiased", 1))
    assert ends == pytest.approx((-1.75, -0.75), abs=0.005)


def test_the_change_in_a_posteriors_bits_is_paired():
    shares = np.linspace(0.2, 0.45, 20)
    draws = {"share": shares, "skilled": [0.3] * 20, "referred": [[0.2, 0.7]] * 20}
    posterior = fitted_models.posterior_of(fitted_models.discrete(), **draws)
    policies = {"less": {"referred": [0.2, 0.6]}}
    result = ce.compare_policies(posterior, policies, critical="x1", bits=True)

    def bits(share, referred):
        return min(fitted_models.discrete_table(share, 0.3, referred).splits(["x1"]).values())

    ends = sorted(bits(share, [0.2, 0.6]) - bits(share, [0.2, 0.7]) for share in shares[[0, -1]])
    assert result.interval("change", group="less") == pytest.approx(ends, abs=1e-4)
    assert ends[1] < 0


def test_equal_rates_in_one_round_widen_the_gap_in_five():
    from causalexempt.models.lending_rounds import policies, scm

    def last_score(group, cut, penalty):
        rng = np.random.default_rng(0)
        area = rng.random(200_000) < 0.2 + 0.5 * group
        score = rng.normal(680 - 60 * group, 60, area.shape)
        for _ in range(5):
            with_loan = np.where(rng.random(area.shape) < expit((score - 600) / 40), 20, -80)
            approved = score > cut + penalty * area
            score = rng.normal(score + np.where(approved, with_loan, -2), 10)
        return score.mean()

    chosen = {"equal": policies["equal rates"]}
    sites = ["approved1", "score5"]
    result = ce.compare_policies(scm, chosen, critical="score4", outcomes=sites, **ROUGH)
    for group in "AB":
        assert within(result, "mean", ("equal", "approved1", group), norm.cdf(40 / 60))
    change = result.outcomes.xs("score5", level="site").loc["equal", "change"]
    truth = [last_score(b, 640 - 60 * b, 0) - last_score(b, 640, 40) for b in (0, 1)]
    assert change.tolist() == pytest.approx(truth, abs=0.5)
    assert change["B"] < -5 < 0 < change["A"]


def test_the_figure_and_the_text(scm):
    sites = ["score", "wealth"]
    result = ce.compare_policies(scm, {"$all$": {"lent": 1}}, critical=(), outcomes=sites, **ROUGH)
    figure = result.plot()
    trade_off, path = (
        {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
        for axes in figure.axes
    )
    pyplot.close(figure)
    wealth = pytest.approx(50 / 6 + 2, abs=0.05)
    assert trade_off["$all$, 1"] == [[0, wealth]]
    assert path["$all$, 1"] == [[0, pytest.approx(1, abs=0.01)], [1, wealth]]
    assert "Gaps are in the share with lent = 1, against 0." in str(result)
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["outcomes"]) == 8


@pytest.mark.parametrize(
    ("policies", "outcomes", "cause"),
    [
        ([{"lent": 1}], (), "policies takes a dict"),
        ({"(as is)": {"lent": 1}}, (), "names other than"),
        ({"lent": 1}, (), "policy 'lent': do takes a dict"),
        ({"a": {"lend": 1}}, (), "policy 'a': .*no site 'lend'. Did you mean 'lent'"),
        ({"a": {"z": 1}}, (), "policy 'a': setting 'z' would change the groups"),
        ({"a": {"city": 1}}, (), "setting 'city' would change the groups"),
        ({"a": {"score": lambda wealth: wealth}}, (), "policy 'a': .*cycle"),
        ({"a": {"lent": 1}}, "health", "no site 'health'"),
        ({"a": {"lent": 1}}, "kind", "have no mean"),
        ({"a": {"lent": 1}}, "root", "'root' is NaN"),
    ],
)
def test_bad_input(scm, policies, outcomes, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.compare_policies(scm, policies, critical="score", outcomes=outcomes, **ROUGH)


def test_the_command(run, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from causalexempt.models.canonical2 import scm, critical\n"
        "policies = {'coding alone': {'score': lambda coding: coding}}\n"
    )
    code, out, _ = run("policies", path, "--bits", "--json")
    assert code == 0
    assert [row["non_exempt"] for row in json.loads(out)["bits"]] == pytest.approx([1, 0])
    out = run("policies", path, "--do", "score*=3", "--outcomes", "score", "--json")[1]
    assert [row["unexplained"] for row in json.loads(out)["gaps"]] == pytest.approx([1, 3])
    code, _, error = run("policies", "canonical2")
    assert (code, "Give a policy with --do" in error) == (2, True)
