"""The same method on programs with explicit noise, on posteriors and on tables."""

import json

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from causalexempt.models import bail, berkeley, canonical2, scenario1
from scipy.stats import norm

import causalexempt as ce

EDGES = [("Gender", "Dept"), ("Gender", "Admit"), ("Dept", "Admit")]
WOMEN = {"group": {"Gender": "Female"}, "outcome": {"Admit": "Admitted"}}


def hiring():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    u, luck = pyro.sample("u", dist.Normal(0.0, 1.0)), pyro.sample("luck", dist.Bernoulli(0.25))
    test = pyro.deterministic("test", (z + u > 0.5).double())
    pyro.deterministic("score", test + z * luck)


def confounded():
    z, k = pyro.sample("z", dist.Bernoulli(0.5)), pyro.sample("k", dist.Normal(0.0, 1.0))
    pyro.sample("x", dist.Bernoulli(logits=z + k))
    pyro.sample("y", dist.Bernoulli(logits=k))


def test_noise_is_summed_into_its_child_and_zeros_block_only_the_priority():
    scm = ce.SCM(hiring, protected="z", output="score", threshold=0.5)
    found = ce.edges.analyze(scm, group={"z": 1}, outcome={"score": 1})
    passing = norm.sf([0.5, -0.5])
    truth = (passing[1] + 0.25 * (1 - passing[1]) - passing[0]) / 2
    low, high = found.interval("cumulative")
    assert low <= truth <= high < low + 1e-3
    assert found.edges["target"].tolist() == ["test", "score"]
    nobody = ce.edges.analyze(scm, group={"z": 1}, outcome={"score": 0})
    assert nobody.published_score is None
    assert nobody.edges["priority"].isna().all()
    assert nobody.edges["gain"].tolist() == pytest.approx(found.edges["gain"].tolist())
    assert "'score' and its parents have probability 0" in " ".join(nobody.notes)
    json.dumps(nobody.to_dict(), allow_nan=False)


def test_a_trained_model_is_a_node():
    scm = ce.SCM(hiring, protected="z").with_predictor(
        lambda frame: np.where(frame["test"] > 0, "yes", "no"), features="test"
    )
    found = ce.edges.analyze(scm, group={"z": 1}, outcome={"prediction": "yes"})
    assert found.cumulative == pytest.approx(norm.cdf(0.5) - 0.5, abs=1e-4)


def test_exempt_edges_stay_and_each_cut_is_audited():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        test = pyro.sample("test", dist.Bernoulli(0.3 + 0.4 * z))
        pyro.sample("y", dist.Bernoulli(0.1 + 0.4 * test + 0.3 * z))

    scm = ce.SCM(program, protected="z", output="y")
    found = ce.edges.analyze(scm, group={"z": 0}, outcome={"y": 1}, critical="test")
    before = ce.audit(scm, critical="test").non_exempt
    edges = found.edges.set_index("target")
    assert edges["exempt"].to_dict() == {"y": False, "test": True}
    assert before > 0.1
    assert edges.loc["y", "non_exempt_gain"] == pytest.approx(before, abs=0.005)
    for repair in (ce.edges.cut(found), ce.edges.optimize(found)):
        assert list(repair.scm.graph.successors("z")) == ["test"]
        assert ce.audit(repair.scm, critical="test").non_exempt == 0
    with pytest.raises(ce.CausalExemptError, match="'z -> test' is exempt"):
        ce.edges.cut(found, ("z", "test"))


def test_berkeley_from_its_table_and_from_a_posterior(public):
    table = pd.read_csv(public / "UCBAdmissions.csv")
    rates = table.pivot_table("Freq", "Gender", "Admit", "sum")
    truth = rates.loc["Female", "Admitted"] / 1835 - rates["Admitted"].sum() / 4526
    counted = ce.edges.analyze(EDGES, data=table, counts="Freq", **WOMEN)
    assert counted.cumulative == pytest.approx(truth)
    error = 2691 / 4526 * np.sqrt(0.3035 * 0.6965 / 1835 + 0.4452 * 0.5548 / 2691)
    fitted = ce.edges.analyze(ce.fit(berkeley.scm, table, counts="Freq"), **WOMEN)
    for found in (counted, fitted):
        assert found.cumulative == pytest.approx(truth, abs=0.004)
        assert np.ptp(found.interval("cumulative")) == pytest.approx(3.92 * error, rel=0.3)
        assert found.edges["target"].tolist() == ["Dept", "Admit"]
    assert set(ce.edges.cut(counted).scm.sample(50)["Gender"]) == {"Female", "Male"}


TABLE = pd.DataFrame({"z": [0, 0, 1, 1], "x": [0, 1, 0, 0], "y": [0, 1, 1, 0]})
GRAPH = [("z", "x"), ("z", "y"), ("x", "y")]


def test_smoothing_fills_an_unseen_combination():
    found = ce.edges.analyze(GRAPH, data=TABLE, group={"z": 0}, outcome={"x": 1}, smoothing=1)
    assert found.cumulative == pytest.approx((2 / 4 - 1 / 4) / 2)
    assert ce.edges.cut(found, found.edges.head(1)).removed == (("z", "x"),)


@pytest.mark.parametrize(("missing", "gap"), [("drop", 1 / 2 - 1 / 3), ("level", 1 / 2 - 1 / 4)])
def test_missing_cells(missing, gap):
    asked = {"group": {"z": 0}, "outcome": {"x": 1}, "missing": missing}
    found = ce.edges.analyze(GRAPH[:1], data=TABLE.assign(x=[0, 1, 0, None]), **asked)
    assert found.cumulative == pytest.approx(gap)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (scenario1.scm, {}, "Site 'x1' is continuous"),
        (ce.SCM(confounded, protected="z"), {}, "'k' is a hidden confounder of 'x', 'y'"),
        (GRAPH, {"data": TABLE}, "Nobody has z = 1, x = 1, so the table of 'y'.*smoothing"),
        ([*GRAPH, ("k", "x"), ("k", "y")], {"data": TABLE}, "no column 'k'.*hidden confounder"),
        (
            GRAPH,
            {"data": TABLE.sample(99, replace=True, random_state=0).assign(x=range(99))},
            "bins",
        ),
        (GRAPH, {}, "needs its table"),
        (bail.scm, {"group": {"R": 3}, "outcome": {"J": 1}}, "'R' has no level 3"),
        (bail.scm, {"group": {"A": 0}, "outcome": {"J": 1}}, "no protected node 'A'"),
        (bail.scm, {"smoothing": 1}, "smoothing is for a graph"),
        (canonical2.scm, {"group": "gender"}, "group takes nodes with their levels"),
        (berkeley.scm, WOMEN, "unfitted"),
    ],
)
def test_bad_input(subject, options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.edges.analyze(subject, **{"group": {"z": 0}, "outcome": {"y": 1}} | options)
