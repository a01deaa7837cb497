import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from causalexempt.models import canonical6
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import causalexempt as ce


def program():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    pyro.sample("x", dist.Normal(z, 1.0))
    pyro.sample("job", dist.Categorical(torch.ones(3)))


SCM = ce.SCM(program, protected="z", levels={"job": ["cook", "nurse", "clerk"], "z": ["F", "M"]})
PEOPLE = SCM.sample(2000)
FLIPS = 2 * norm.cdf(0.5) - 1


def test_a_pipeline_sees_names_and_labels_as_in_training():
    encode = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    label = np.where((PEOPLE["x"] > 0.5) & (PEOPLE["job"] == "nurse"), "yes", "no")
    pipeline = make_pipeline(encode, DecisionTreeClassifier(random_state=0))
    pipeline.fit(PEOPLE[["job", "x"]].astype({"job": str}), label)
    scm = SCM.with_predictor(pipeline, features=["x", "job"])
    people = scm.sample(200, seed=1)
    assert (people["prediction"] == pipeline.predict(people[["job", "x"]])).all()
    assert set(scm.graph.predecessors("prediction")) == {"x", "job"}
    assert ce.total_bias(scm).value == pytest.approx(FLIPS / 3, abs=0.005)
    twins = scm.counterfactual({"z": "F", "prediction": "yes"}, do={"z": "M"})
    assert (set(twins["job"]), set(twins["prediction"])) == ({"nurse"}, {"yes"})


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "predict"),
        ({"threshold": 0.3}, "predict_proba"),
        ({"threshold": 2, "response_method": "decision_function"}, "decision_function"),
    ],
)
def test_the_response_of_a_classifier_trained_on_an_array(options, method):
    model = LogisticRegression().fit(PEOPLE[["x"]].to_numpy(), PEOPLE["z"] == "M")
    people = SCM.with_predictor(model, features="x", **options).sample(50)
    expected = getattr(model, method)(people[["x"]].to_numpy()).reshape(50, -1)[:, -1]
    np.testing.assert_allclose(people["prediction"], expected)


def test_a_regressor_needs_no_threshold():
    scm = SCM.with_predictor(LinearRegression().fit(PEOPLE[["x"]], 4 * PEOPLE["x"]), features="x")
    assert ce.cci(scm).value == pytest.approx(2)
    gaps = ce.audit(scm, critical="x", tol=0.05).gaps.iloc[0]
    assert (abs(gaps.explained), gaps.unexplained) == (pytest.approx(4), 0)


def test_a_torch_module_is_audited_in_eval_mode_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(2, 1, bias=False))
    module[1].weight.data = torch.tensor([[1.0, -1.0]])
    fair = SCM.with_predictor(module, features=["x", "z"], threshold=0.5)
    assert ce.audit(fair, critical="x").total == 0
    assert module.training
    assert module[1].weight.dtype == torch.float32


def test_a_callable_is_called_in_large_batches():
    sizes = []

    def rule(people):
        sizes.append(len(people))
        return people["x"] > 0.5

    result = ce.audit(SCM.with_predictor(rule, features="x"), critical="x")
    assert (result.total, result.non_exempt) == (pytest.approx(FLIPS, abs=0.003), 0)
    assert len(sizes) < 60
    assert np.median(sizes) >= 4096


def test_a_predictor_on_a_discrete_model_is_audited_exactly():
    scm = canonical6.scm.with_predictor(
        lambda x: x.coding - x.aptitude, features=["coding", "aptitude"]
    )
    result = ce.audit(scm, critical="coding")
    assert (result.method, result.non_exempt) == ("exact", pytest.approx(0.5))


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (LogisticRegression(), {}, "NotFittedError"),
        (
            LinearRegression().fit(PEOPLE[["x"]].add_prefix("my_"), PEOPLE["x"]),
            {},
            "trained on.*'my_x'",
        ),
        (LogisticRegression().fit(PEOPLE[["x"]], PEOPLE["job"]), {"threshold": 0.5}, "3 numbers"),
        (LogisticRegression().fit(PEOPLE[["x"]], PEOPLE["z"]), {"threshold": 50}, "a probability"),
        (lambda people: people["x"] + torch.randn(len(people)).numpy(), {}, "it is random"),
        (lambda people: people["x"].rank(), {}, "other rows"),
        (lambda people: people["x"] > people["x"].mean(), {}, "other rows"),
        (lambda people: 1.0, {}, "one output for each row"),
        ("model.pkl", {}, "not str"),
    ],
)
def test_bad_predictors(model, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        SCM.with_predictor(model, features="x", **options)


@pytest.mark.parametrize(
    "rule",
    [
        lambda people: people["x"].rank(ascending=False) <= 50,
        lambda people: people["x"].rank(ascending=False) <= 1000,
        lambda people: people["x"] / people["x"].max(),
        lambda people: 1e-7 * (people["x"] - people["x"].mean()),
    ],
)
def test_a_quota_or_a_score_relative_to_the_batch_is_refused(rule):
    with pytest.raises(ce.CausalExemptError, match="other rows"):
        SCM.with_predictor(rule, features="x")


@pytest.mark.parametrize(
    "rule",
    [
        lambda people: pd.cut(people["x"], [-np.inf, 0.5, np.inf]),
        lambda people: np.where(people["x"] > 0.5, b"yes", b"no"),
        lambda people: (torch.tensor(people["x"].tolist()) > 0.5).bfloat16().requires_grad_(),
    ],
)
def test_any_labels_or_tensor_may_be_returned(rule):
    found = ce.total_bias(SCM.with_predictor(rule, features="x"))
    assert found.value == pytest.approx(FLIPS, abs=0.003)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda people: pd.Series(["no" if x < 0 else 0 for x in people["x"]]), "one kind"),
        (lambda people: people.to_dict("records"), "not dict"),
        (lambda people: [[1] * (1 + (x > 0)) for x in people["x"]], "inhomogeneous"),
        (LogisticRegression, "trained instance"),
    ],
)
def test_an_unusable_answer_is_refused(rule, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        SCM.with_predictor(rule, features="x")


def test_a_score_is_evidence_only_beside_its_features():
    scm = SCM.with_predictor(lambda people: 2 * people["x"], features="x", threshold=0)
    twins = scm.counterfactual({"z": "F", "x": 0.1, "prediction": 0.2}, do={"z": "M"})
    np.testing.assert_allclose(twins["prediction"], 2.2)
    with pytest.raises(ce.CausalExemptError, match="features that the row lacks"):
        scm.counterfactual({"z": "F", "prediction": 0.2}, do={"z": "M"})


def test_a_predictor_is_asked_once_about_equal_rows():
    def rule(people):
        assert not (audits and people.duplicated().any())
        return (people["job"] == "cook") & (people["z"] == "M")

    audits = False
    scm = SCM.with_predictor(rule, features=["job", "z"])
    audits = True
    assert ce.audit(scm, critical="x").total == pytest.approx(1 / 3, abs=0.003)
