"""Each library's model gives any people what it gives a frame that is typed as in training."""

import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
import xgboost
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import (
    BoundedGroupLoss,
    DemographicParity,
    ExponentiatedGradient,
    GridSearch,
    SquareLoss,
)
from scipy.stats import binom
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import causalexempt as ce

# Torch advises against TorchScript, and pandas against what Fairlearn's fit does.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit", "ignore:Setting a.*deprecated")

N, RNG = 600, np.random.default_rng(0)
SEX = RNG.choice(["F", "M"], N)
SCHOOLS = ["none", "primary", "secondary", "college"]
X = pd.DataFrame(
    {
        "test score": np.where(RNG.random(N) < 0.05, np.nan, RNG.normal(SEX == "M")).astype("f4"),
        "home town": pd.Categorical(RNG.choice(["w", " e", "n"], N), ["w", "unused", "n", " e"]),
        "job code": pd.Categorical(RNG.choice([30, 10, 20], N), [30, 5, 10, 20]),
        "school": pd.Categorical(RNG.choice(SCHOOLS[1:], N), SCHOOLS, ordered=True),
        "has car": RNG.random(N) < 0.5,
        "age": RNG.integers(1, 80, N).astype(np.uint8),
    }
)
CATEGORIES = ["home town", "job code", "school"]
MERIT = X["test score"].fillna(0) + X["has car"] + X["age"] / 40
Y = (MERIT + sum(X[name].cat.codes % 3 for name in CATEGORIES) + RNG.normal(size=N) > 5).astype(int)
SHUFFLED = list(X)[::-1]
LIGHT = {"n_estimators": 15, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 15, "enable_categorical": True, "n_jobs": 1}
CAT = {"iterations": 15, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.fixture(scope="module")
def posterior(tmp_path_factory):
    """Saved and loaded, so that the dtypes must survive that too."""
    table, path = X.assign(sex=SEX), tmp_path_factory.mktemp("fit") / "fit.nc"
    edges = [("sex", name) for name in X]
    ce.fit_graph(edges, table, protected="sex", mechanisms="linear", method="laplace").save(path)
    return ce.load(path)


def typed(people):
    return pd.DataFrame(people[list(X)].to_dict("list")).astype(dict(X.dtypes))


def pipeline(last=None):
    encode = make_column_transformer(
        (OneHotEncoder(sparse_output=False), CATEGORIES),
        (SimpleImputer(), ["test score", "age"]),
        remainder="passthrough",
    )
    last = LogisticRegression(solver="newton-cholesky") if last is None else last
    return make_pipeline(encode, last).set_output(transform="pandas")


def cats():
    return catboost.CatBoostClassifier(**CAT, cat_features=tuple(CATEGORIES))


CLASSIFIERS = {
    "pipeline": pipeline,
    "histogram boosting": lambda: HistGradientBoostingClassifier(max_iter=15),
    "calibrated pipeline": lambda: CalibratedClassifierCV(pipeline(), cv=2),
    "lightgbm": lambda: lightgbm.LGBMClassifier(**LIGHT),
    "lightgbm in a pipeline": lambda: make_pipeline(lightgbm.LGBMClassifier(**LIGHT)),
    "calibrated lightgbm": lambda: CalibratedClassifierCV(lightgbm.LGBMClassifier(**LIGHT), cv=2),
    "xgboost": lambda: xgboost.XGBClassifier(**XGB),
    "search of xgboost": lambda: GridSearchCV(
        xgboost.XGBClassifier(**XGB), {"max_depth": [3]}, cv=2
    ),
    "catboost": cats,
    "search of catboost": lambda: GridSearchCV(cats(), {"depth": [3]}, cv=2),
    "vote": lambda: VotingClassifier(
        [("a", lightgbm.LGBMClassifier(**LIGHT)), ("b", pipeline())], voting="soft"
    ),
}


def agree(posterior, model, own, features=SHUFFLED, **options):
    people = posterior.with_predictor(model, features=features, **options).scm.sample(300)
    expected = np.asarray(own(typed(people)))
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(people["prediction"], expected.ravel(), rtol=1e-5, atol=1e-7)

    real = X.dropna().head(100)
    expected = np.ravel(own(real))
    if "threshold" in options:
        expected = expected > options["threshold"]
    roles = {"protected": "sex", "critical": (), "features": features, "num_draws": 1, "tol": 0.7}
    audited = ce.audit_model(model, real.assign(sex=SEX[real.index]), **roles, **options)
    np.testing.assert_allclose(audited.affected()["outcome"], 1.0 * expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier(posterior, name):
    model = CLASSIFIERS[name]().fit(X, Y)
    agree(posterior, model, lambda x: model.predict_proba(x)[:, 1], threshold=0.5)


def test_a_tuned_threshold_is_the_models_own(posterior):
    model = TunedThresholdClassifierCV(pipeline(), scoring="f1", cv=2, thresholds=10).fit(X, Y)
    agree(posterior, model, model.predict)
    model = TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=10).fit(
        PEOPLE[["x"]], HIRED
    )
    cut = SCM.with_predictor(model, features="x", threshold=0.5)
    assert "stands in for the model's tuned" in " ".join(ce.cci(cut).notes)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(**LIGHT),
        xgboost.XGBRegressor(**XGB),
        catboost.CatBoostRegressor(**CAT, cat_features=CATEGORIES),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_a_regressor(posterior, model):
    agree(posterior, model.fit(X, MERIT + Y), model.predict, threshold=2)


def test_raw_boosters(posterior):
    light = lightgbm.train(
        {"objective": "binary", "verbose": -1, "n_jobs": 1}, lightgbm.Dataset(X, Y), 15
    )
    light = lightgbm.Booster(model_str=light.model_to_string())
    agree(posterior, light, light.predict, threshold=0.5)
    agree(posterior, light, lambda x: 1 - light.predict(x), positive=0)

    def matrix(x, label=None):
        return xgboost.DMatrix(x, label, enable_categorical=True)

    xgb = xgboost.train({"objective": "binary:logistic"}, matrix(X, Y))
    agree(posterior, xgb, lambda x: xgb.predict(matrix(x)), threshold=0.5)
    margin = {"response_method": "decision_function"}
    agree(posterior, xgb, lambda x: xgb.predict(matrix(x), output_margin=True), **margin)
    cat = catboost.CatBoost(CAT | {"loss_function": "Logloss"}).fit(X, Y, cat_features=CATEGORIES)
    agree(posterior, cat, lambda x: cat.predict(x, "Probability")[:, 1], threshold=0.5)


# The unused categories give columns of zeros.
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_statsmodels(posterior):
    terms = "Q('test score') + Q('home town') + Q('job code') + school + Q('has car') + age"
    table = X.assign(y=Y, said=np.where(Y, "yes", "no"))
    linear = smf.ols(f"y ~ {terms}", table).fit()
    agree(posterior, linear, linear.predict)
    numbers = ["age", "test score"]
    logit = sm.Logit(Y, sm.add_constant(X[numbers].astype(float), False), missing="drop").fit(
        disp=0
    )
    own = lambda x: logit.predict(x[numbers].astype(float).assign(const=1))  # noqa: E731
    agree(posterior, logit, own, numbers[::-1], threshold=0.5)
    # Of two words, a binomial formula predicts the first.
    glm = smf.glm("said ~ age", table, family=sm.families.Binomial()).fit()
    agree(posterior, glm, lambda x: 1 - glm.predict(x), "age", positive="yes")


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.jobs, self.gru = torch.nn.Embedding(4, 2), torch.nn.GRU(1, 2, batch_first=True)

    def forward(self, x):
        return (self.gru(x[:, :, None] / 5)[0].sum(1) + self.jobs(x[:, 2].long())).sum(1)


def coded(x):
    codes = x.assign(**{name: x[name].cat.codes for name in CATEGORIES})
    return torch.tensor(codes.to_numpy(np.float32))


@pytest.mark.parametrize("form", ["eager", "script", "frozen"])
def test_a_torch_module(posterior, form):
    with torch.random.fork_rng():
        network = Network().eval().requires_grad_(False)
    given = network if form == "eager" else torch.jit.script(network)
    given = torch.jit.freeze(given) if form == "frozen" else given
    agree(posterior, given, lambda x: network(coded(x)), list(X))


def test_an_embedding_gets_whole_numbers(posterior):
    table = torch.nn.Embedding.from_pretrained(torch.arange(4.0)[:, None])
    agree(posterior, table, lambda x: x["school"].cat.codes, "school")


def test_a_callable_gets_the_tables_dtypes_if_it_can_take_them(posterior):
    def rule(x):
        assert dict(x.dtypes) == dict(X.dtypes)
        assert x["home town"].cat.categories.tolist() == ["w", "unused", "n", " e"]
        return x["job code"].cat.codes + (x["school"] > "primary")

    agree(posterior, rule, rule)
    agree(posterior, lambda x: x["job code"] / 2, lambda x: x["job code"].astype(int) / 2)


def test_bands_and_plain_words_reach_a_model_as_they_were():
    hours = np.repeat([30, 50, 30, 50], [400, 100, 150, 350])
    table = pd.DataFrame({"sex": ["F"] * 500 + ["M"] * 500, "band": pd.cut(hours, [0, 40, 80, 99])})

    class Rule:
        feature_names_in_ = ("band", "sex")

        def predict(self, x):
            assert dict(x.dtypes) == dict(table.dtypes)
            return x["band"].map(lambda band: band.left).astype(float) >= 40

    fitted = ce.fit_graph([("sex", "band")], table, protected="sex")
    audited = fitted.scm.with_predictor(Rule(), features=["sex", "band"])
    assert ce.total_bias(audited).value == pytest.approx(0.7 - 0.2, abs=0.01)
    for band in (pd.Interval(40, 80), "(40, 80]"):
        assert audited.do({"band": band}).sample(5)["prediction"].all()


QUARTERS = pd.period_range("2024Q1", periods=3, freq="Q-MAR")


@pytest.mark.parametrize(
    "times",
    [QUARTERS, QUARTERS.asfreq("W"), QUARTERS.start_time, pd.to_timedelta([1, 2, 3], "D")],
    ids=["quarters", "weeks", "days", "waits"],
)
def test_categories_of_time_reach_a_model_as_they_were(times, tmp_path):
    codes = np.repeat([0, 1, 0, 1], [80, 20, 30, 70])
    when = pd.Categorical.from_codes(codes, times, ordered=True)
    table = pd.DataFrame({"sex": ["F"] * 100 + ["M"] * 100, "when": when})
    model = make_pipeline(OneHotEncoder(), LinearRegression()).fit(table[["when"]], codes)
    ce.fit_graph([("sex", "when")], table, protected="sex").save(tmp_path / "fit.nc")
    people = ce.load(tmp_path / "fit.nc").scm.with_predictor(model, features="when").sample(50)
    assert people["prediction"].tolist() == pytest.approx(1.0 * (people["when"] == times[1]))
    assert people["when"].dtype == when.dtype


def world():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    pyro.sample("x", dist.Binomial(3, 0.3 + 0.4 * z))
    pyro.sample("job", dist.Categorical(torch.ones(3)))


SCM = ce.SCM(world, protected="z", levels={"z": ["F", "M"], "job": ["cook", "nurse", "clerk"]})
PEOPLE = SCM.sample(1500)
HIRED = (PEOPLE["x"] + RNG.normal(size=1500) > 1.5).astype(int)


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMClassifier(**LIGHT), xgboost.XGBClassifier(**XGB)], ids=["lgb", "xgb"]
)
def test_a_programs_people_get_the_categories_that_the_model_kept(model):
    def as_trained(people):
        job = pd.Categorical(people["job"].astype(str), ["clerk", "cook", "nurse", "vet"])
        return pd.DataFrame({"job": job, "x": pd.Categorical(people["x"], [3, 1, 0, 2])})

    model.fit(as_trained(PEOPLE), (PEOPLE["job"] == "cook") | (PEOPLE["x"] == 1))
    people = SCM.with_predictor(model, features=["x", "job"]).sample(100)
    assert (people["prediction"] == (people["job"] == "cook") | (people["x"] == 1)).all()


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(**LIGHT),
        xgboost.XGBClassifier(**XGB),
        catboost.CatBoostClassifier(**CAT),
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=2, categorical_features=["job"]),
        make_pipeline(
            SimpleImputer(), OneHotEncoder(handle_unknown="ignore"), LogisticRegression()
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_trained_on_codes_is_told_how_to_pass_them(model):
    model.fit(PEOPLE[["x"]].assign(job=PEOPLE["job"].cat.codes), HIRED)
    with pytest.raises(ce.CausalExemptError, match=r"x\['job'\].cat.codes"):
        SCM.with_predictor(model, features=["x", "job"])
    with pytest.raises(ce.CausalExemptError, match="trained on the columns 'x', 'job'"):
        SCM.with_predictor(model, features=["x", "z"])


def test_a_model_with_no_names_says_which_order_it_got():
    model = lightgbm.LGBMClassifier(**LIGHT).fit(np.c_[PEOPLE["x"], PEOPLE["x"] * 0], HIRED)
    scm = ce.SCM(world, protected="z")
    found = ce.audit(scm.with_predictor(model, features=["x", "job"], threshold=0.5), critical="x")
    assert "gets 'x', 'job' in that order" in " ".join(found.notes)
    with pytest.raises(ce.CausalExemptError, match="2 columns with no names"):
        scm.with_predictor(model, features="x")


def test_a_label_that_the_model_never_saw_is_warned_of():
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    model.fit(PEOPLE[["job"]].astype(str).replace("cook", "Cook"), HIRED)
    with pytest.warns(ce.CausalExemptWarning, match="not trained on 'cook' in 'job'"):
        SCM.with_predictor(model, features="job")


@pytest.mark.parametrize("positive", ["cook", "nurse", "clerk"])
def test_positive_names_the_class_in_every_result(positive):
    model = DecisionTreeClassifier().fit(
        PEOPLE[["x"]], np.array(["cook", "nurse", "clerk"])[PEOPLE["x"] % 3]
    )
    scm = SCM.with_predictor(model, features="x", threshold=0.5, positive=positive)
    people, found = scm.sample(50), ce.audit(scm, critical="x")
    assert (people["decision"] == (model.predict(people[["x"]]) == positive)).all()
    assert found.positive == found.to_dict()["positive"] == positive
    for notes in (
        found.notes,
        ce.cci(scm).notes,
        ce.total_bias(scm).notes,
        ce.compare_measures(scm, critical="x").notes,
        ce.feature_shares(scm).notes,
        ce.edges.analyze(scm, group={"z": "F"}, outcome={"prediction": 1}).notes,
        scm.counterfactual({"z": "F"}, do={"z": "M"}).attrs["notes"],
    ):
        assert f"probability of the class {positive!r}" in " ".join(notes)


@pytest.mark.parametrize(
    ("model", "positive", "cause"),
    [
        (LogisticRegression().fit(PEOPLE[["x"]], HIRED), "yes", "no class 'yes'. Choose from 0, 1"),
        (LinearRegression().fit(PEOPLE[["x"]], HIRED), 1, "this model has none"),
        (lambda x: x["x"], 1, "this one returns 1"),
    ],
)
def test_a_positive_that_is_no_class(model, positive, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        SCM.with_predictor(model, features="x", positive=positive)


MITIGATORS = {
    "gradient": lambda: ExponentiatedGradient(
        pipeline(),
        DemographicParity(),
        max_iter=5,
        sample_weight_name="logisticregression__sample_weight",
    ),
    "thresholds": lambda: ThresholdOptimizer(estimator=lightgbm.LGBMClassifier(**LIGHT)),
}


@pytest.mark.parametrize("name", MITIGATORS)
def test_a_mitigators_draw_is_a_latent(posterior, name):
    # Fairlearn's own check fails on a frame that has both Booleans and categories of words.
    columns = [name for name in X if name != "has car"]
    model = MITIGATORS[name]().fit(X[columns], Y, sensitive_features=SEX)
    audited = posterior.with_predictor(model, features=columns[::-1])
    people = audited.scm.sample(2000)

    class SameDraws(np.random.RandomState):
        def rand(self, count):
            return people["prediction_draw"].to_numpy()

    groups = {"sensitive_features": people["sex"].astype(str)} if name == "thresholds" else {}
    expected = model.predict(typed(people)[columns], random_state=SameDraws(), **groups)
    assert (people["prediction"] == expected).all()
    assert "prediction_draw" in audited.scm.latents


def test_a_mitigators_bias_is_that_of_its_chances():
    model = ThresholdOptimizer(estimator=LogisticRegression())
    model.fit(PEOPLE[["x"]], HIRED, sensitive_features=PEOPLE["z"].astype(str))
    quantiles, chances = (np.arange(10_000) + 0.5) / 10_000, []
    for z, p in (("F", 0.3), ("M", 0.7)):
        twins = pd.DataFrame({"x": binom.ppf(quantiles, 3, p)})
        chances.append(model._pmf_predict(twins, sensitive_features=[z] * len(twins))[:, 1])
    found = ce.total_bias(SCM.with_predictor(model, features="x"))
    assert found.value == pytest.approx(np.abs(chances[0] - chances[1]).mean(), abs=0.003)
    with pytest.raises(ce.CausalExemptError, match="rule for each of the groups 'F', 'M'"):
        ce.SCM(world, protected="z").with_predictor(model, features="x")


def test_mitigators_in_a_plate_of_people():
    def plated():
        with pyro.plate("people", 7):
            world()

    scm, groups = ce.SCM(plated, protected="z", plate="people"), PEOPLE["z"]
    loss = BoundedGroupLoss(SquareLoss(0, 1), upper_bound=0.16)
    mixture = ExponentiatedGradient(LinearRegression(), loss, max_iter=6)
    mixture.fit(PEOPLE[["x"]], HIRED, sensitive_features=groups)
    people = scm.with_predictor(mixture, features="x").sample(200)
    each = np.array([own.predict(people[["x"]]) for own in mixture.predictors_])
    assert np.isclose(each, people["prediction"]).any(axis=0).all()
    grid = GridSearch(LogisticRegression(), DemographicParity(), grid_size=3)
    grid.fit(PEOPLE[["x"]], HIRED, sensitive_features=groups)
    people = scm.with_predictor(grid, features="x").sample(50)
    assert (people["prediction"] == grid.predict(people[["x"]])).all()
    assert "prediction_draw" not in people


def test_no_library_is_imported_that_the_user_has_not():
    code = (
        "import sys, causalexempt.predictors.adapt;"
        "assert not {'lightgbm', 'xgboost', 'catboost', 'statsmodels', 'fairlearn', 'torch',"
        " 'sklearn'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
