"""Reference values are those of the specification of the bail model; the rest is brute force."""

import json
from functools import partial
from itertools import combinations

import joblib
import numpy as np
import pytest
import torch
from causalexempt.models import bail

import causalexempt as ce
from causalexempt.edges.contraction import contract
from tests.edges.networks import Net, random_net

ASKED = {"group": {"R": 0}, "outcome": {"J": 1}}


@pytest.fixture(scope="module")
def reference():
    return ce.edges.analyze(bail.scm, **ASKED)


def test_the_reference_values(reference):
    edges = reference.edges.set_index(["source", "target"])
    assert (reference.cumulative, reference.bound) == pytest.approx((0.147796, 0.42), abs=1e-6)
    assert ce.edges.flow(reference, "R", "J").loc[(0,), 1] == pytest.approx(0.567911, abs=1e-6)
    fair = ce.edges.flow(reference, ["C", "L", "E"], "J")
    assert fair.loc[(0, 0, 0), 1] == pytest.approx(0.527998, abs=1e-6)
    weights = {("R", "L"): 0.839995, ("R", "E"): 1, ("R", "J"): 1} | {("G", n): 0 for n in "LEJ"}
    assert edges["unfairness"].to_dict() == pytest.approx(weights, abs=1e-6)
    assert reference.fit_error["J"] == pytest.approx(0.008737, abs=1e-6)
    assert reference.published_score == pytest.approx(5.848085e6, rel=1e-6)
    assert edges.loc[("G", "L"), "potential"] == pytest.approx(6.997220e6, rel=1e-6)
    gains = {("R", "J"): 0.136667, ("R", "E"): 0.006296, ("R", "L"): 0.004833}
    assert edges["gain"][:3].to_dict() == pytest.approx(gains, abs=1e-6)
    assert list(edges.index[:3]) == list(gains)
    assert edges["priority"].idxmax() == ("G", "L")
    assert edges.loc[("G", "L"), "gain"] == pytest.approx(0, abs=1e-12)
    assert json.loads(json.dumps(reference.to_dict()))["edges"][0]["target"] == "J"


def test_the_reference_removals(reference):
    optimized, cut = ce.edges.optimize(reference), ce.edges.cut(reference)
    assert optimized.outcome_rate_before == pytest.approx(0.502833, abs=1e-6)
    assert set(optimized.unfairness.values()) == {0}
    assert optimized.squared_error == pytest.approx(0.00136185, abs=1e-8)
    assert cut.squared_error == pytest.approx(0.00086, abs=5e-6)
    for repair in (optimized, cut):
        assert repair.cumulative == pytest.approx(0, abs=1e-12)
        assert ce.audit(repair.scm, critical=()).total == 0
    assert cut.scm.sample(20_000)["J"].mean() == pytest.approx(0.502833, abs=0.012)
    faithful = ce.edges.optimize(reference, gamma=1e5)
    assert faithful.squared_error < optimized.squared_error
    assert faithful.cumulative > 0.01


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_against_the_joint_table(seed):
    net, outcome = random_net(seed), {"v4": 1}
    group = dict.fromkeys(net.sensitive[seed % 3 == 0 : 1 + (seed % 3 < 2)], 0)
    found = ce.edges.analyze(net.scm(), group=group, outcome=outcome)
    truth = net.cumulative(group, outcome)
    assert found.cumulative == pytest.approx(truth, abs=1e-12)
    assert abs(truth) <= found.bound + 1e-12
    for edge in found.edges.itertuples():
        after = net.cut(edge.source, edge.target).cumulative(group, outcome)
        assert edge.gain == pytest.approx(abs(truth) - abs(after), abs=1e-12)
    for sources in filter(None, (net.parents["v4"][1::2], net.parents["v4"][-1:], ("v0",))):
        expected = net.flow(dict.fromkeys(sources, 0), "v4")
        assert ce.edges.flow(found, sources, "v4").iloc[0].tolist() == pytest.approx(expected)
    assert ce.edges.cut(found).cumulative == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_corollary_13_holds_for_exact_fits(seed):
    # The optimisation's model is its own fit, and with gamma = 0 it leaves no unfairness.
    net = random_net(seed)
    found = ce.edges.analyze(net.scm(), group={"v0": 0}, outcome={"v4": 1})
    repair = ce.edges.optimize(found, gamma=0)
    assert abs(found.cumulative) > 1e-3
    assert max(repair.unfairness.values()) == 0
    assert repair.cumulative == pytest.approx(0, abs=1e-12)


def test_corollary_13_fails_for_a_poor_fit():
    found = ce.edges.analyze(bail.make(*[(1, 1, 9)] * 3), **ASKED)
    assert found.edges["unfairness"].max() == 0
    assert found.cumulative == pytest.approx(0.045246, abs=1e-6)


def test_the_counterexample_to_theorem_12():
    coin = np.full(2, 0.5)
    tables = {"S": coin, "M": np.array([coin, coin])}
    tables["Y"] = np.array([[[0.8, 0.2]] * 2, [[0.2, 0.8]] * 2])
    net = Net({"S": (), "M": ("S",), "Y": ("S", "M")}, tables, ("S",))
    found = ce.edges.analyze(net.scm(), group={"S": 1}, outcome={"Y": 1})
    assert found.fit_error["M"] == 0
    assert found.published_score == 0
    assert (found.cumulative, found.bound) == pytest.approx((0.3, 0.3))


def test_the_neural_mapping_fits_better_gives_its_spread_and_repairs(monkeypatch):
    table = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.5, 0.5], [0.2, 0.8]]])
    tables = {"S": np.full(2, 0.5), "X": np.full(2, 0.5), "Y": table}
    scm = Net({"S": (), "X": (), "Y": ("S", "X")}, tables, ("S",)).scm()
    linear, neural = (
        ce.edges.analyze(scm, group={"S": 1}, outcome={"Y": 1}, mapping=mapping)
        for mapping in ("linear", "neural")
    )
    assert neural.fit_error["Y"] < 0.05 * linear.fit_error["Y"]
    assert 0 < neural.edges.loc[0, "unfairness_sd"] < neural.edges.loc[0, "unfairness"]
    assert neural.cumulative == pytest.approx(0.2)
    # Longer steps reach the same optimum sooner.
    monkeypatch.setattr(torch.optim, "Adam", partial(torch.optim.Adam, lr=0.005))
    monkeypatch.setattr("causalexempt.edges.mappings._STEPS", 500)
    # With no weight on fidelity the optimum ignores S, and with all of it the table comes back.
    assert ce.edges.optimize(neural, gamma=0).cumulative == pytest.approx(0, abs=0.005)
    assert ce.edges.optimize(neural, gamma=1e5).cumulative == pytest.approx(0.2, abs=0.02)


def test_a_time_limit_cuts_only_the_training_and_says_so(reference):
    hurried = ce.edges.analyze(bail.scm, **ASKED, mapping="neural", time_limit=1e-6)
    assert hurried.edges["gain"][0] == pytest.approx(0.136667, abs=1e-6)
    assert hurried.fit_error["J"] > reference.fit_error["J"]
    assert "time limit was reached" in hurried.notes[-1]
    for analysis in (hurried, reference):
        repair = ce.edges.optimize(analysis, gamma=1e5, time_limit=1e-6)
        assert "time limit was reached" in " ".join(repair.notes)
    assert not ce.edges.optimize(reference, time_limit=600).notes


def test_workers_do_not_change_the_answer():
    scm = random_net(1).scm()
    asked = {"group": {"v0": 0}, "outcome": {"v4": 1}}
    alone = ce.edges.analyze(scm, **asked)
    with joblib.parallel_config("threading"):
        shared = ce.edges.analyze(scm, **asked, n_jobs=2)
        repair = ce.edges.optimize(shared, n_jobs=2)
    assert shared.to_dict() == alone.to_dict()
    assert repair.to_dict() == ce.edges.optimize(alone).to_dict()
    with pytest.raises(ce.CausalExemptError, match="n_jobs takes"):
        ce.edges.optimize(alone, n_jobs=0)


def test_a_dense_graph_is_refused_before_its_table_is_made():
    # Each two of 30 coins share a child, so any order of sums meets a table over 29 of them.
    coins = [f"c{place}" for place in range(30)]
    factors = [(pair, torch.ones(2, 2)) for pair in combinations(coins, 2)]
    with pytest.raises(ce.CausalExemptError, match="too densely connected around 'c"):
        contract(factors)
