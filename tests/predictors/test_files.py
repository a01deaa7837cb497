"""For each library and objective, what is audited is what the model itself predicts."""

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
import xgboost
from fairlearn.reductions import DemographicParity, GridSearch
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier
from sklearn.svm import SVC
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalexempt as ce
from causalexempt.cli.model_files import load_trained
from causalexempt.predictors.adapt import ScoreChoice, adapters
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import respond

CAT = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "learning_rate": 0.6}
LIGHT = {"verbose": -1, "n_jobs": 1}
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
        model = kind(objective=objective, learning_rate=0.6, early_stopping_round=5, **LIGHT)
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


GRADES = np.digitize(MERIT, [-0.5, 1.2])
AMOUNTS = np.exp(MERIT / 3).to_numpy()
JOBS = X.assign(b=pd.Categorical.from_codes(X.b, ["w", "e", "s", "n"]))


def agrees(models, table, expected, **choice):
    """For any people, in any order and with any order of columns, as the audit would ask."""
    assert len(np.unique(expected)) > 1
    for seed, model in enumerate(models):
        rows = np.random.default_rng(seed).integers(len(table), size=100)
        asked = table.iloc[rows, ::-1].reset_index(drop=True)
        inputs = Inputs(asked, dict(asked.dtypes))
        [adapter, *_] = adapters(model, inputs, inputs, "", ScoreChoice(**choice))
        outputs = respond(adapter, asked).ravel()
        np.testing.assert_allclose(outputs, np.ravel(expected)[rows], rtol=1e-5, atol=1e-7)


def of_each_kind(**kinds):
    return [(kind, objective) for kind, listed in kinds.items() for objective in listed.split()]


def fitted_and_loaded(library, kind, settings, path):
    """A wrapper that was trained on numbers and words, and what its file gives."""
    name = {"amounts": "Regressor", "shares": "Regressor", "ranks": "Ranker"}.get(
        kind, "Classifier"
    )
    labels = {"amounts": AMOUNTS, "shares": MERIT.rank() / 241, "two": Y}.get(kind, GRADES)
    queries = np.arange(240) // 20
    if library == "lightgbm":
        model = getattr(lightgbm, f"LGBM{name}")(n_estimators=4, **LIGHT, **settings)
        model.fit(JOBS, labels, **{"ranks": {"group": [20] * 12}}.get(kind, {}))
        model.booster_.save_model(path)
    elif library == "xgboost":
        wrapper = getattr(xgboost, f"XGB{name}")
        model = wrapper(n_estimators=4, n_jobs=1, enable_categorical=True, **settings)
        model.fit(JOBS, labels, **{"ranks": {"qid": queries}}.get(kind, {})).save_model(path)
    else:
        model = getattr(catboost, f"CatBoost{name}")(4, cat_features=["b"], **CAT, **settings)
        model.fit(JOBS, labels, **{"ranks": {"group_id": queries}}.get(kind, {}))
        model.save_model(str(path))
    return model, load_trained(path, False)


def check_booster(models, kind):
    wrapper = models[0]
    if kind in ("amounts", "shares", "ranks"):
        agrees(models, JOBS, wrapper.predict(JOBS))
        return
    for label in wrapper.classes_:
        agrees(models, JOBS, wrapper.predict_proba(JOBS)[:, label], positive=label)
    if kind == "many":
        agrees(models, JOBS, wrapper.predict(JOBS))


@pytest.mark.parametrize(
    ("kind", "objective"),
    of_each_kind(
        amounts="regression regression_l1 huber fair poisson quantile mape gamma tweedie",
        shares="cross_entropy cross_entropy_lambda",
        two="binary cross_entropy",
        many="multiclass multiclassova",
        ranks="lambdarank rank_xendcg",
    ),
)
def test_each_objective_of_lightgbm(kind, objective, tmp_path):
    settings = {"objective": objective, "learning_rate": 0.5}
    check_booster(fitted_and_loaded("lightgbm", kind, settings, tmp_path / "m.txt"), kind)


@pytest.mark.parametrize(
    ("kind", "objective"),
    of_each_kind(
        amounts="reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror "
        "reg:quantileerror reg:gamma reg:tweedie count:poisson survival:cox",
        shares="reg:logistic binary:logistic binary:logitraw",
        two="binary:logistic reg:logistic binary:hinge",
        many="multi:softprob multi:softmax",
        ranks="rank:ndcg rank:pairwise",
    ),
)
def test_each_objective_of_xgboost(kind, objective, tmp_path):
    settings = {"objective": objective}
    if objective == "reg:quantileerror":
        settings["quantile_alpha"] = 0.8
    path = tmp_path / ["m.json", "m.ubj"][len(objective) % 2]
    check_booster(fitted_and_loaded("xgboost", kind, settings, path), kind)


@pytest.mark.parametrize(
    ("kind", "objective"),
    of_each_kind(
        amounts="RMSE MAE MAPE Quantile:alpha=0.8 Expectile:alpha=0.8 Huber:delta=1 Lq:q=3 LogCosh "
        "LogLinQuantile Poisson Tweedie:variance_power=1.5",
        two="Logloss CrossEntropy",
        many="MultiClass MultiClassOneVsAll",
        ranks="YetiRank PairLogit QueryRMSE",
    ),
)
def test_each_objective_of_catboost(kind, objective, tmp_path):
    settings = {"loss_function": objective}
    check_booster(fitted_and_loaded("catboost", kind, settings, tmp_path / "m.cbm"), kind)


def with_pickle(model, folder):
    joblib.dump(model, folder / "m.joblib")
    return model, load_trained(folder / "m.joblib", True)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (LogisticRegression(), Y),
        (RandomForestClassifier(3, random_state=0), GRADES),
        (SGDClassifier(random_state=0), GRADES),
        (PoissonRegressor(), AMOUNTS),
        (GradientBoostingRegressor(loss="quantile", n_estimators=3), AMOUNTS),
    ],
    ids=["logistic", "forest", "hinge", "poisson", "quantile"],
)
def test_each_method_of_scikit_learn(model, labels, tmp_path):
    models = with_pickle(model.fit(X, labels), tmp_path)
    agrees(models, X, model.predict(X))
    for method in ("predict_proba", "decision_function"):
        if hasattr(model, method):
            last = getattr(model, method)(X).reshape(len(X), -1)[:, -1]
            agrees(models, X, last, method=method, positive=model.classes_[-1])


TABLE = X.assign(hired=Y, grade=GRADES, pay=AMOUNTS)
REGRESSIONS = {
    "least squares": lambda: smf.ols("pay ~ a * C(b)", TABLE).fit(),
    "quantile": lambda: smf.quantreg("pay ~ a + b", TABLE).fit(0.8),
    "robust": lambda: smf.rlm("pay ~ a + b", TABLE).fit(),
    "logit": lambda: smf.logit("hired ~ a + b", TABLE).fit(disp=0),
    "probit": lambda: sm.Probit(Y, X).fit(disp=0),
    "poisson": lambda: smf.poisson("grade ~ a + b", TABLE).fit(disp=0),
    "gamma": lambda: sm.GLM(AMOUNTS, X, sm.families.Gamma(sm.families.links.Log())).fit(),
    "multinomial": lambda: smf.mnlogit("grade ~ a + b", TABLE).fit(disp=0),
    "ordered": lambda: OrderedModel(GRADES, X).fit(method="bfgs", disp=0),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_each_family_of_statsmodels(name, tmp_path):
    results = REGRESSIONS[name]()
    expected = np.asarray(results.predict(X))
    choice = {}
    if expected.ndim == 2:
        expected = expected[:, 2]
        choice = {"positive": 2}
    agrees(with_pickle(results, tmp_path), X, expected, **choice)


def test_a_torch_module_and_its_file(tmp_path):
    module = torch.nn.utils.skip_init(torch.nn.Linear, 2, 1, bias=False).requires_grad_(False)
    module.weight[:] = torch.tensor([2.0, -1.0])
    # A module has no names, so it takes the columns as they come, which is b and then a.
    agrees(with_pickle(module, tmp_path), X.round(), 2 * X.b - X.a.round())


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
        (lambda: lightgbm.LGBMClassifier(objective=squared_error, **LIGHT).fit(X, Y), "raw sc"),
    ],
)
def test_a_model_that_needs_more_than_its_columns_is_refused(make, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audited(make(), X)


def test_the_score_of_a_pair_is_not_that_of_a_class():
    model = SVC(decision_function_shape="ovo").fit(X, X.b % 3)
    with pytest.raises(ce.CausalExemptError, match="pair of classes"):
        audited(model, X, response_method="decision_function", positive=2)
