import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from causalexempt.models import scenario1
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from causalexempt.inference.posterior import fitted
from causalexempt.training.inputs import Encoder

PEOPLE = scenario1.scm.sample(3000)
X, Y, Z = PEOPLE[["x1", "x2", "x3"]], PEOPLE["y"], PEOPLE["z"]


def quick(penalty=None, **settings):
    return ce.FairClassifier(penalty, **{"random_state": 0, "epochs": 2} | settings)


class WithGroups(ce.FairClassifier):
    def fit(self, X, y):
        count = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, sensitive_features=np.arange(count) % 2)


@pytest.mark.parametrize("penalty", ["mi", "unique", "cmi", "eo"])
def test_scikit_learns_checks(penalty):
    model = WithGroups(penalty, critical=0, network=(), epochs=4, learning_rate=0.5, random_state=0)
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("penalty", "measure"),
    [("mi", "visible"), ("unique", "visible_non_exempt"), ("cmi", "conditional")],
)
def test_a_penalty_lowers_its_own_measure(penalty, measure):
    def bias(strength):
        model = quick(penalty, strength=strength, critical="x1", epochs=15).fit(X, Y, Z)
        table = PEOPLE.assign(decision=model.predict(X), x1=X["x1"].mul(4).round())
        roles = {"protected": "z", "output": "decision", "critical": "x1", "strata": "exact"}
        return getattr(ce.audit_data(table, **roles), measure)

    assert bias(10) < 0.3 * bias(0)


def test_the_counterfactual_penalty_removes_non_exempt_bias_and_keeps_the_exempt():
    model = quick("counterfactual", strength=10, critical="x1", scm=scenario1.scm, epochs=60)
    model = pickle.loads(pickle.dumps(clone(model).fit(X, Y)))
    audited = scenario1.scm.with_predictor(model, features=list(X))
    found = audit_bits(audited, critical="x1", tol=0.01)
    assert found.non_exempt < 0.1 * 0.23372
    assert found.exempt > 0.3
    assert model.score(X, Y) > 0.83


def test_a_posterior_with_words_gives_twins():
    rng = np.random.default_rng(0)
    male = rng.random(2000) < 0.5
    club, test = rng.random(2000) < 0.1 + 0.8 * male, rng.random(2000) < 0.3 + 0.4 * male
    table = pd.DataFrame({"sex": male, "club": np.where(club, "golf", "none"), "test": test})
    posterior = ce.fit_graph([("sex", "club"), ("sex", "test")], table, protected="sex")
    features, hired = table[["club", "test"]], rng.random(2000) < 0.1 + 0.3 * club + 0.3 * test
    plain = quick(critical="test", scm=posterior, strength=0, epochs=40).fit(features, hired)
    assert (plain.predict(features) == (club & test)).all()
    fair = clone(plain).set_params(penalty="counterfactual", strength=3).fit(features, hired)
    shared = pickle.loads(pickle.dumps(fair))
    assert (len(fitted(shared.scm)[0].observations), fitted(fair.scm)[0].people) == (0, 2000)
    decisions = pd.Series(shared.predict(features))
    assert (decisions.groupby(test).nunique() == 1).all()
    with pytest.raises(
        ce.CausalExemptError, match=r"The SCM gives 'club' as .* X has (True|False)"
    ):
        fair.fit(features.assign(club=club), hired)


def test_a_model_that_cannot_be_what_was_meant_is_warned_of():
    with pytest.warns(ce.CausalExemptWarning, match="penalty is None"):
        quick(strength=5).fit(X, Y)
    backwards = torch.nn.Linear(3, 1)
    torch.nn.init.constant_(backwards.weight, -1)
    with pytest.warns(ce.CausalExemptWarning, match="one decision for everyone"):
        quick("mi", network=backwards, learning_rate=0).fit(X, Y, Z)


def test_rescaled_features_are_not_taken_for_the_scms():
    model = quick("counterfactual", critical="x1", scm=scenario1.scm)
    with pytest.warns(ce.CausalExemptWarning, match="differ from the rows of X in 'x1', 'x2'"):
        make_pipeline(StandardScaler(), model).set_output(transform="pandas").fit(X, Y)


def test_a_grid_search_routes_the_groups_through_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        pipeline = make_pipeline(SimpleImputer(), quick("mi", critical="x1", epochs=15))
        search = GridSearchCV(pipeline, {"fairclassifier__strength": [30, 0]}, cv=2)
        assert search.fit(X, Y, sensitive_features=Z).best_params_ == {
            "fairclassifier__strength": 0
        }


def test_categories_and_any_dataframe():
    table = X.assign(x1=pd.cut(X["x1"], 4, labels=list("abcd")), x3=np.where(X["x3"] > 0, "u", "v"))
    model = quick("cmi", critical="x1", also_given="x3").fit(table, Y.map({0: "no", 1: "yes"}), Z)
    assert set(model.predict(table)) == {"no", "yes"}
    other = clone(model).fit(pl.from_pandas(table), pl.Series(Y), pl.Series(Z))
    assert other.decision_function(table) == pytest.approx(model.decision_function(table), abs=1e-4)
    with pytest.warns(ce.CausalExemptWarning, match="'x3' has 'w', which the training rows"):
        model.predict(table.assign(x3="w"))


def test_labels_are_one_hot_and_times_are_numbers():
    days = pd.to_timedelta([0, 1, 2, 5], unit="D")
    table = pd.DataFrame({"job": ["b", None, "a", "b"], "start": pd.Timestamp(0) + days})
    encoder = Encoder(table.assign(tenure=days))
    later = table.assign(start=table["start"] + days[1], tenure=days)
    scores = (np.array([0, 1, 2, 5]) - 2) / 3.5**0.5
    expected = np.c_[scores + 1 / 3.5**0.5, scores, np.eye(3)[[2, 0, 1, 2]]]
    assert encoder(later) == pytest.approx(expected)
    with pytest.raises(ce.CausalExemptError, match="'tenure' is NaN or infinite in 1 row"):
        encoder(later.assign(tenure=later["tenure"].shift()))


def test_dicts_numbered_columns_and_sparse_matrices_give_the_same_model():
    expected = quick("cmi", critical="x1").fit(X, Y, Z).decision_function(X)
    rows = X.to_numpy()
    for given, critical in [(dict(X), "x1"), (pd.DataFrame(rows), 0), (csr_matrix(rows), 0)]:
        model = quick("cmi", critical=critical).fit(given, Y, {"z": list(Z)})
        assert model.decision_function(given) == pytest.approx(expected)


def test_many_critical_features_are_still_penalised():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 12))).add_prefix("n")
    model = quick("cmi", strength=10, critical=list(noise), epochs=15)
    decisions = pd.Series(model.fit(X.join(noise), Y, Z).predict(X.join(noise)))
    assert np.ptp(decisions.groupby(Z).mean()) < 0.2 < np.ptp(Y.groupby(Z).mean())


def test_the_network_and_the_optimiser_are_the_users():
    network = torch.nn.Linear(3, 1)
    before = network.weight.detach().clone()
    frozen = quick(network=network, optimizer=torch.optim.SGD, learning_rate=0).fit(X, Y)
    assert torch.equal(frozen.network_.weight.float(), before)
    assert quick(network=network, learning_rate=0.5).fit(X, Y).score(X, Y) > 0.9
    assert torch.equal(network.weight, before)
    assert quick(network=lambda n: torch.nn.Linear(n, 1)).fit(X, Y).network_.in_features == 3


def test_the_seed_decides_and_global_state_is_kept():
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = state()
    first, again, other = (
        quick("eo", dropout=0.2, random_state=seed).fit(X, Y, Z).decision_function(X)
        for seed in (1, 1, None)
    )
    assert (first == again).all()
    assert (first != other).any()
    assert state() == before


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"penalty": "uniq"}, {}, "no penalty 'uniq'. Did you mean 'unique'"),
        ({"critical": "x9"}, {}, "critical: there is no column 'x9'"),
        ({"critical": "x1"}, {"X": X.to_numpy()}, "X has no column names"),
        ({}, {"y": Y[:-1]}, "X has 3,000 rows and y has 2,999"),
        ({}, {"sensitive_features": Z[::-1]}, "y and sensitive_features have different indexes"),
        ({}, {"sensitive_features": 0 * Z}, "from 2 to 256 groups, and makes 1"),
        ({}, {"sensitive_features": X["x1"]}, "Cut numbers into bands"),
        ({}, {"sensitive_features": Z.where(Z > 0)}, r"missing \(NaN\)"),
        ({}, {"sensitive_features": Z.map({0: "F", 1: "F "})}, "and makes 1"),
        ({}, {"sensitive_features": None}, "needs each person's group"),
        ({}, {"y": 0 * Y}, "only one class"),
        ({}, {"y": Y.where(Y > 0)}, "y is NaN"),
        ({}, {"X": X.assign(x2=X["x2"].shift())}, "'x2' is NaN or infinite in 1 row"),
        ({}, {"X": X.assign(x2=["?", *["3"] * 2999])}, r"holds numbers, but has '\?'"),
        ({}, {"X": X.assign(x2=[f"p{i}" for i in X.index])}, "Leave out an identifier"),
        ({"penalty": "counterfactual"}, {}, "pass scm="),
        ({"penalty": "counterfactual", "scm": scenario1.scm}, {"X": X.add_prefix("a")}, "no site"),
        ({"strength": -1}, {}, "strength must be a number of 0 or more"),
        ({"device": "tpu"}, {}, "device='tpu' cannot be used"),
        ({"network": torch.nn.Linear(3, 2)}, {}, "one logit a row"),
        ({"network": nn.Sequential(nn.Linear(3, 1), nn.Sigmoid(), nn.Flatten(0))}, {}, "Sigmoid"),
        ({"network": nn.Sequential(nn.Linear(3, 1), nn.ReLU())}, {}, "ends in Relu"),
    ],
)
def test_bad_input_is_refused_before_training(settings, data, message):
    model = quick(**{"penalty": "mi", "epochs": 10**6} | settings)
    with pytest.raises(ce.CausalExemptError, match=message):
        model.fit(**{"X": X, "y": Y, "sensitive_features": Z} | data)


def test_scikit_learns_checks_of_the_regressor():
    model = ce.FairRegressor(network=(), epochs=15, learning_rate=0.3, random_state=0)
    assert sum(own["status"] == "passed" for own in check_estimator(model, on_skip=None)) > 45


@pytest.mark.parametrize("penalty", ["cmi", "counterfactual"])
def test_amounts_and_several_classes_lose_their_proxy(penalty):
    # The unexplained gap: with x1 kept, a person of group 0 would have 1 more of x2 in group 1.
    amounts = X.sum(axis=1)
    settings = {"critical": "x1", "scm": scenario1.scm, "epochs": 25, "random_state": 0}
    for kind, y in {
        ce.FairRegressor: amounts,
        ce.FairClassifier: np.digitize(amounts, [0, 2]),
    }.items():
        plain, fair = (kind(penalty, strength, **settings).fit(X, y, Z) for strength in (0, 60))
        before, after = (
            (own.predict(X.assign(x2=X["x2"] + 1)) - own.predict(X))[Z == 0].mean()
            for own in (plain, fair)
        )
        assert abs(after) < 0.25 * before
        constant = (DummyRegressor if kind is ce.FairRegressor else DummyClassifier)().fit(X, y)
        assert fair.score(X, y) > constant.score(X, y) + 0.1
