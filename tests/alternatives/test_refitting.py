"""A model that is trained again on the same people predicts as it did."""

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causalexempt as ce
from causalexempt.alternatives.refitting import unfitted
from causalexempt.observational.learners.estimators import weight_argument
from tests.predictors.test_files import CAT, X, Y, stopped_early


@pytest.mark.parametrize(
    ("library", "objective"),
    [("lightgbm", "binary"), ("xgboost", "binary:logistic"), ("catboost", "CrossEntropy")],
)
def test_a_booster_keeps_the_trees_that_it_stopped_at(library, objective, tmp_path):
    model = stopped_early(library, objective, True, X, Y, tmp_path / "model.json")
    again = unfitted(make_pipeline(model)).fit(X[:160], Y[:160])
    assert again.predict_proba(X) == pytest.approx(model.predict_proba(X))


def test_lightgbm_keeps_its_categorical_features():
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1, min_data_per_group=5)
    model.fit(X, X.b % 2, categorical_feature=["b"])
    again = unfitted(model).fit(X, X.b % 2)
    assert again.booster_.dump_model()["feature_infos"]["b"]["values"]


def test_a_forest():
    model = RandomForestClassifier(5, max_depth=2, random_state=0).fit(X, Y)
    assert unfitted(model).fit(X, Y).predict_proba(X) == pytest.approx(model.predict_proba(X))


def test_a_vote_takes_weights_and_has_nothing_frozen():
    member = LogisticRegression().fit(X, Y)
    vote = unfitted(VotingClassifier([("only", FrozenEstimator(member))]))
    vote.fit(X, 1 - Y, **{weight_argument(vote): np.ones(len(Y))})
    assert vote.predict(X).tolist() == (1 - member.predict(X)).tolist()


def test_what_would_be_lost_is_refused(tmp_path):
    xgboost.XGBClassifier(n_estimators=2).fit(X, Y).save_model(tmp_path / "model.json")
    loaded = xgboost.XGBClassifier()
    loaded.load_model(tmp_path / "model.json")
    cut = catboost.CatBoostClassifier(2, **CAT).fit(X, Y)
    cut.set_probability_threshold(0.8)
    for model, cause in [(loaded, "no settings of training"), (cut, r"threshold of 0\.8")]:
        with pytest.raises(ce.CausalExemptError, match=cause):
            unfitted(model)
