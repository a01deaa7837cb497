"""For each library and objective, what is audited is what the model itself predicts."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from fairlearn.reductions import DemographicParity, GridSearch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import causalexempt as ce
from causalexempt.cli.model_files import load_trained

CAT = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "learning_rate": 0.6}
OBJECTIVES = {
    "lightgbm": ["binary", "multiclass", "multiclassova", "regression", "poisson", "quantile"],
    "xgboost": ["binary:logistic", "multi:softprob", "reg:squarederror", "reg:gamma", "linear"],
    "catboost": ["Logloss", "MultiClass", "RMSE", "Poisson", "Tweedie:variance_power=1.5"],
}


def people(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"a": rng.normal(size=240), "b": rng.integers(4, size=240)})
    return x, x.a + x.b / 3 + rng.logistic(size=240)


def audited(model, x, **options):
    table = x.assign(group=np.arange(len(x)) % 2)
    roles = {"protected": "group", "critical": (), "features": list(x), "num_draws": 1, "tol": 0.7}
    return ce.audit_model(model, table, **roles, **options).affected()["outcome"]


def stopped_early(library, objective, classifies, x, y, path):
    """The fitted wrapper, which is also saved."""
    watched = x[160:], y[160:]
    if library == "lightgbm":
        kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        model = kind(objective=objective, learning_rate=0.6, early_stopping_round=5, verbose=-1)
        model.fit(x[:160], y[:160], eval_X=watched[0], eval_y=watched[1])
        model.booster_.save_model(path)
        return model
    if library == "xgboost":
        kind = xgboost.XGBClassifier if classifies else xgboost.XGBRegressor
        settings = {"booster": "gblinear"} if objective == "linear" else {"objective": objective}
        model = kind(early_stopping_rounds=5, n_jobs=1, **settings)
    else:
        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        model = kind(20, loss_function=objective, **CAT)
    model.fit(x[:160], y[:160], eval_set=[watched], verbose=False)
    if objective == "Logloss":
        model.set_probability_threshold(0.6)
    model.save_model(str(path))
    return model


@pytest.mark.parametrize(
    ("library", "objective"), [(name, kind) for name in OBJECTIVES for kind in OBJECTIVES[name]]
)
def test_a_booster_and_its_file(library, objective, tmp_path):
    x, merit = people(len(objective))
    classifies = objective.lower().startswith(("binary", "logloss", "multi"))
    cuts = [-0.5, 1.2] if objective.lower().startswith("multi") else [0.5]
    y = np.digitize(merit, cuts) if classifies else np.exp(merit / 3).to_numpy()
    path = tmp_path / {"lightgbm": "m.txt", "xgboost": "m.json", "catboost": "m.cbm"}[library]
    model = stopped_early(library, objective, classifies, x, y, path)
    expected = model.predict(x).ravel()
    options = {}
    if objective.startswith("binary"):
        expected = model.predict_proba(x)[:, 1]
        options = {"positive": 1}
    elif classifies:
        expected = expected == 0
        options = {"favourable": 0}
    assert len(set(expected)) > 1
    for given in (model, load_trained(path, False)):
        assert audited(given, x, **options).tolist() == pytest.approx(1.0 * expected, rel=1e-5)


X, MERIT = people(0)
Y = 1 * (MERIT > 0.5)


def test_a_constant_keeps_its_value():
    results = sm.OLS(Y, X.assign(year=2024.0)).fit()
    assert audited(results, X).tolist() == pytest.approx(results.fittedvalues.tolist())


@pytest.mark.filterwarnings("ignore:Setting a.*deprecated")
def test_a_grid_search_of_fairlearn_is_cut_at_its_probability():
    model = GridSearch(LogisticRegression(), DemographicParity(), grid_size=3)
    model.fit(X, Y, sensitive_features=X.b % 2)
    expected = model.predict_proba(X)[:, 1] > 0.6
    assert audited(model, X, threshold=0.6, favourable=1).tolist() == expected.tolist()


def without_data():
    results = sm.OLS(Y, X).fit()
    results.remove_data()
    return results


def squared_error(y, raw):
    return raw - y, np.ones(len(y))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: smf.glm("y ~ a + b", X.assign(y=Y), offset=X.b).fit(), "an offset"),
        (lambda: sm.Poisson(Y, X, exposure=X.b + 1).fit(disp=0), "an exposure"),
        (lambda: sm.ZeroInflatedPoisson(Y * X.b, X).fit(disp=0), "zero inflation"),
        (without_data, "remove_data"),
        (lambda: lightgbm.LGBMClassifier(objective=squared_error, verbose=-1).fit(X, Y), "raw sc"),
    ],
)
def test_a_model_that_needs_more_than_its_columns_is_refused(make, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audited(make(), X)


def test_the_score_of_a_pair_is_not_that_of_a_class():
    model = SVC(decision_function_shape="ovo").fit(X, X.b % 3)
    with pytest.raises(ce.CausalExemptError, match="pair of classes"):
        audited(model, X, response_method="decision_function", positive=2)
