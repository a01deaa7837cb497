"""A search around the user's own estimator, against a world whose best trade-off is known."""

import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from joblib import parallel_config
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import causalexempt as ce
from benchmarks.alternatives import FEATURES, applicants, best_accuracy, quadratic, truth
from causalexempt.alternatives.refitting import unfitted

TABLE, FRESH = applicants(4000, 0), applicants(60_000, 1)
X, Y, Z = TABLE[FEATURES], TABLE["y"], TABLE["z"]
HELD_OUT = np.arange(len(X)) >= 2500


def search(X=X, y=Y, z=Z, **options):
    usual = {"critical": "grade", "estimator": LogisticRegression(), "favourable": 1}
    usual |= {"strengths": [1], "held_out": HELD_OUT}
    return ce.search_alternatives(X, y, sensitive_features=z, **usual | options)


def named(found, name):
    return next(one for one in found.candidates if one.name == name)


def within_strata(values, z, strata, weights=None):
    """Group 1 less group 0 in each stratum, averaged over group 1."""
    weights = np.ones(len(values)) if weights is None else np.asarray(weights)
    cells = pd.DataFrame({"total": values * weights, "mass": weights})
    cells = cells.groupby([np.asarray(z), np.asarray(strata)]).sum()
    means = cells["total"] / cells["mass"]
    return np.average(means[1] - means[0], weights=cells["mass"][1])


@pytest.fixture(scope="module")
def found():
    return search(estimator=quadratic(), strengths=None, max_loss=0.04)


def test_the_frontier_is_the_best_trade_off(found):
    reweighted = [one for one in found.candidates if one.penalty == "reweighting"]
    assert np.diff([one.strength for one in reweighted]) == pytest.approx([1 / 12] * 11)
    for one in (found.best(), reweighted[-1]):
        accuracy, gap = truth(one.model.predict(FRESH[FEATURES]), FRESH)
        assert accuracy > best_accuracy(gap, FRESH) - 0.005
        for name, value in {"score": accuracy, "unexplained": gap}.items():
            low, high = one.interval(name, 0.99)
            assert low < value < high
    assert abs(gap) < 0.03


def test_figures_are_those_of_the_held_out_people(found):
    baseline, best = found.candidates[0], found.best()
    for one in (baseline, best):
        decisions = one.model.predict(X[HELD_OUT])
        assert one.score == (decisions == Y[HELD_OUT]).mean()
        expected = within_strata(decisions, Z[HELD_OUT], X["grade"][HELD_OUT])
        assert one.unexplained == pytest.approx(expected)
        assert one.audit.gaps.loc[1, "unexplained"] == pytest.approx(expected)
    assert best.gaps.loc[1, "change"] == pytest.approx(best.unexplained - baseline.unexplained)
    assert found.verdict.startswith("A less discriminatory alternative was found")
    women = [one.model.predict(X[HELD_OUT & (Z == 1)]).sum() for one in (best, baseline)]
    assert (
        "{} get predicted y = 1, where the baseline gave it to {}.".format(*women) in found.verdict
    )
    for one in found.better:
        assert one.interval("bias_change")[1] < 0
        assert one.interval("score_change")[0] > -0.04
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["best"] == best.name


def test_the_held_out_labels_have_no_part_in_the_choice(found):
    other = search(y=Y.mask(HELD_OUT, 1 - Y), estimator=quadratic(), strengths=None, max_loss=0.04)
    assert other.best().name == found.best().name
    assert (other.best().model.predict(X) == found.best().model.predict(X)).all()


def test_the_proxy_is_dropped_and_no_model_needs_this_package(found):
    model = named(found, "without club").model
    assert (model.predict(X) == model.predict(X.assign(club=5.0))).all()
    assert (model.predict(X) == model.predict(X.drop(columns="club"))).all()
    for one in found.candidates:
        stored = pickle.dumps(one.model)
        assert not any("causalexempt" in str(own) for _, own, _ in pickletools.genops(stored))
        assert (pickle.loads(stored).predict(X) == one.model.predict(X)).all()


def test_proxies_are_dropped_in_the_order_of_their_shares():
    """Pay gives 2 for each unit of a mark that is the group plus noise, and 1 for a weaker one."""
    noise = np.random.default_rng(0).normal(size=(3, len(Z)))
    marks = X[["grade"]].assign(weak=Z / 2 + noise[0], idle=noise[1], strong=Z + noise[2])
    pay = marks["grade"] + 2 * marks["strong"] + marks["weak"]
    found = search(marks, pay, estimator=LinearRegression(), favourable=None)
    assert [one.dropped for one in found.candidates[2:4]] == [("strong",), ("strong", "weak")]


def test_with_no_gap_none_is_found_and_the_page_says_what_was_tried():
    table = applicants(4000, 2, lean=0.0).rename(columns={"club": "<b>$x$"})
    found = search(table[["grade", "<b>$x$", "skill"]], table["y"], table["z"])
    assert found.verdict.startswith("No less discriminatory alternative")
    assert found.best() is found.candidates[0]
    assert not found.better
    page = found.to_html()
    assert "reweighted 100%" in page
    assert "<b>$x$" not in page


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMClassifier(n_estimators=15, num_leaves=8, verbose=-1, n_jobs=1),
        XGBClassifier(n_estimators=10, max_depth=3, enable_categorical=True, n_jobs=1),
        CatBoostClassifier(
            20,
            depth=3,
            cat_features=["grade"],
            silent=True,
            allow_writing_files=False,
            thread_count=1,
        ),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_boosters_at_a_selection_rate_by_their_auc(estimator):
    words = X.assign(grade=X["grade"].map(dict(enumerate("abc"))).astype("category"))
    found = search(words, estimator=estimator, selection_rate=0.3, favourable=1, scoring="roc_auc")
    assert not found.failures
    for one in found.candidates[:3]:
        assert one.model.predict(words[HELD_OUT]).mean() == pytest.approx(0.3, abs=0.03)
        scores = one.model.predict_proba(words[HELD_OUT])[:, 1]
        assert one.score == pytest.approx(roc_auc_score(Y[HELD_OUT], scores))
    assert (
        abs(named(found, "reweighted 100%").unexplained) < 0.05 < -found.candidates[0].unexplained
    )


def test_a_profit_has_the_error_of_a_mean_and_weights_pass_through():
    weights = 1.0 + 2 * (X["skill"] > 0)

    def profits(model, X, y):
        return model.predict(X) * (3 * y - 1) * (X["grade"] + 1)

    def profit(model, X, y, sample_weight):
        return np.average(profits(model, X, y), weights=sample_weight)

    found = search(scoring=profit, sample_weight=weights)
    first, second = found.candidates[:2]
    fitted = LogisticRegression().fit(X[~HELD_OUT], Y[~HELD_OUT], weights[~HELD_OUT])
    assert first.model.coef_ == pytest.approx(fitted.coef_)
    people, shares = (X[HELD_OUT], Y[HELD_OUT]), weights[HELD_OUT] / weights[HELD_OUT].sum()
    change = profits(second.model, *people) - profits(first.model, *people)
    low, high = second.interval("score_change")
    assert (low + high) / 2 == pytest.approx(shares @ change)
    error = np.linalg.norm(shares * (change - shares @ change))
    assert (high - low) / 4 == pytest.approx(error, rel=0.3)
    decisions = fitted.predict(people[0])
    expected = within_strata(decisions, Z[HELD_OUT], people[0]["grade"], shares)
    assert first.unexplained == pytest.approx(expected)


def test_several_groups_and_classes_in_an_array():
    rng = np.random.default_rng(0)
    z, grade = rng.choice(3, 4000, p=[0.4, 0.3, 0.3]), rng.integers(2, size=4000)
    clubs = np.eye(3)[z][:, 1:] * [-1.5, 1.5] + rng.normal(size=(4000, 2))
    score = grade + clubs.sum(1) + rng.logistic(size=4000)
    offers = np.array(["none", "some", "full"])[np.digitize(score, [-0.5, 1.5])]
    rows = np.column_stack([grade, clubs])
    with pytest.raises(ce.CausalExemptError, match="Name those in favourable"):
        search(rows, offers, z, critical=0, favourable=None)
    found = search(rows, offers, z, critical=0, favourable=["some", "full"])
    assert (found.candidates[0].gaps["unexplained"].abs() > 0.15).all()
    assert (named(found, "reweighted 100%").gaps["unexplained"].abs() < 0.08).all()
    dropping = found.candidates[2]
    assert (
        dropping.model.predict(rows)
        == dropping.model.predict(rows * (np.arange(3) != dropping.dropped[0]))
    ).all()


def test_least_squares_has_the_gap_that_its_closed_form_gives():
    pay = 20 + 5 * X["grade"] + 2 * X["club"] + X["skill"]
    found = search(y=pay, estimator=LinearRegression(), favourable=None, strengths=[0.5, 1])
    gaps = [one.unexplained for one in found.candidates[:3]]
    assert gaps[0] == pytest.approx(within_strata(pay[HELD_OUT], Z[HELD_OUT], X["grade"][HELD_OUT]))
    assert gaps[1] == pytest.approx((gaps[0] + gaps[2]) / 2, abs=1e-3)
    assert abs(gaps[2]) < 0.15 < 1.8 < -gaps[0]
    assert "selected" not in found.to_frame()


def test_wages_get_a_frontier_in_dollars(public):
    wages, words = pd.read_csv(public / "CPS1985.csv"), ["occupation", "sector"]
    encoder = make_column_transformer((OneHotEncoder(), words), remainder="passthrough")
    found = ce.search_alternatives(
        wages[["education", "experience", *words]],
        wages["wage"],
        sensitive_features=wages["gender"],
        critical=["education", "experience"],
        estimator=make_pipeline(encoder, Ridge()),
        strengths=[1],
    )
    assert not found.failures
    assert named(found, "critical features only").unexplained == pytest.approx(0, abs=0.01)
    assert "mean of predicted wage" in " ".join(found.plot().axes[0].get_xlabel().split())


def test_the_users_models_are_tried_as_they_stand_and_failures_are_listed():
    mine = LogisticRegression().fit(X[~HELD_OUT], Y[~HELD_OUT])
    others = {
        "narrow": LogisticRegression().fit(X[["skill"]][~HELD_OUT], Y[~HELD_OUT]),
        "leaky": DecisionTreeClassifier().fit(X, Y),
        "overfitted": DecisionTreeClassifier(random_state=0).fit(
            X[["skill"]][~HELD_OUT], Y[~HELD_OUT]
        ),
        "foreign": LogisticRegression().fit(X.assign(other=1), Y),
        "broken": LogisticRegression(C=-1),
        "direct": LogisticRegression().fit(X.assign(sex=Z), Y),
    }
    with pytest.warns(ce.CausalExemptWarning, match="'foreign', 'direct', 'broken' failed"):
        found = search(X.assign(sex=Z), estimator=mine, candidates=others)
    assert found.candidates[0].model is mine
    assert named(found, "narrow").model is others["narrow"]
    assert found.suspected == ("leaky",)
    assert found.to_frame().loc["overfitted", "training_score"] < 0.7
    assert "'leaky' scores clearly higher" in found.verdict
    assert "'C' parameter" in found.failures["broken"]
    assert "'sex', which is the protected attribute" in found.failures["direct"]


def test_an_estimator_with_no_weights_is_resampled_alike_on_workers():
    estimator = LinearDiscriminantAnalysis()
    found = search(estimator=estimator)
    assert "takes no sample weights" in " ".join(found.notes)
    assert abs(named(found, "reweighted 100%").unexplained) < 0.06
    with parallel_config("threading"):
        assert search(estimator=clone(estimator), n_jobs=2).to_frame().equals(found.to_frame())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: FixedThresholdClassifier(model, threshold=0.6),
        lambda model: CalibratedClassifierCV(make_pipeline(model), cv=2),
        lambda model: FrozenEstimator(model.fit(X[~HELD_OUT], Y[~HELD_OUT])),
    ],
    ids=["threshold", "calibration", "frozen"],
)
def test_the_weights_reach_a_wrapped_estimator(wrap):
    found = search(estimator=wrap(LogisticRegression()))
    assert (
        abs(named(found, "reweighted 100%").unexplained) < 0.07 < -found.candidates[0].unexplained
    )


def test_boosters_are_refitted_with_what_they_were_told_in_fit():
    stopped = XGBClassifier(early_stopping_rounds=1, n_jobs=1).fit(
        X, Y, eval_set=[(X, 1 - Y)], verbose=False
    )
    assert unfitted(stopped).fit(X, Y).get_booster().num_boosted_rounds() == 1
    words, quiet = (
        X.astype({"grade": str}),
        {"silent": True, "allow_writing_files": False, "thread_count": 1},
    )
    told = CatBoostClassifier(2, **quiet).fit(words, Y, cat_features=["grade"])
    assert unfitted(told).fit(words, Y).get_cat_feature_indices() == [0]


def test_a_model_that_cannot_select_so_many_is_not_the_alternative():
    found = search(selection_rate=0.1, favourable=1, max_loss=0.5)
    nobody = found.candidates[-1]
    assert (nobody.name, nobody.selected, nobody.unexplained) == ("critical features only", 0, 0)
    assert nobody not in (found.best(), *found.better, *found.frontier)


def test_a_fitted_baseline_on_a_random_split_is_doubted():
    verdict = search(estimator=LogisticRegression().fit(X, Y), held_out=None).verdict
    assert "pass it unfitted (--refit)" in verdict


def test_people_of_unknown_group_follow_missing():
    unknown = Z.index % 10 == 0
    lacking = Z.mask(unknown)
    with pytest.raises(ce.CausalExemptError, match="'z' is missing in 400 rows"):
        search(z=lacking)
    with pytest.raises(ce.CausalExemptError, match="'sex', which is the protected attribute"):
        search(X.assign(sex=Z), z=lacking, missing="drop")
    for missing, trained in {"drop": ~HELD_OUT & ~unknown, "level": ~HELD_OUT}.items():
        found = search(z=lacking, missing=missing)
        decisions = LogisticRegression().fit(X[trained], Y[trained]).predict(X)
        known = HELD_OUT & ~unknown
        gaps = found.candidates[0].gaps
        expected = within_strata(decisions[known], Z[known], X["grade"][known])
        assert gaps["unexplained"].iloc[0] == pytest.approx(expected)
        assert gaps["size"].tolist()[1:] == {"drop": [], "level": [150]}[missing]
        assert found.trained_on == trained.sum()
        assert "'z' (400)" in " ".join(found.notes)


def test_a_tiny_group_is_left_out_with_a_warning():
    with pytest.warns(ce.CausalExemptWarning, match="leaves out the gap of '2'"):
        found = search(z=Z.mask(Z.index % 200 == 0, 2))
    assert found.candidates[0].unexplained == found.candidates[0].gaps.loc[1, "unexplained"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": X.assign(sex=Z.map({0: "m", 1: "f"}))}, "'sex', which is the protected attribute"),
        ({"X": X.assign(is_c=Y * Z), "z": Z + Y * Z}, "'is_c', which is the protected"),
        ({"z": 1 * (Z.index % 100 == 0)}, "too few people in '1' to tell candidates apart"),
        ({"estimator": LogisticRegression(C=-1)}, "is fitted and scored on .*that failed. The 'C'"),
        ({"estimator": LogisticRegression}, "Pass an instance"),
        ({"X": X.assign(y=Y)}, "would take the label, 'y'"),
        ({"scoring": lambda model, X, y: 0, "sample_weight": 1 + Y}, "must take sample_weight"),
        ({"penalties": "mi"}, "Any other estimator is reweighted"),
        ({"scoring": "auc"}, "no scorer 'auc'"),
        ({"scoring": roc_auc_score}, "make_scorer"),
        ({"selection_rate": 20}, "a share such as 0.2"),
        ({"sample_weight": -Y}, "negative"),
        ({"held_out": np.arange(len(X))}, "held_out takes True"),
        ({"max_loss": 1.5}, "max_loss is a share"),
        ({"estimator": Ridge()}, "y is an amount"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        search(**options)


def test_the_command_gives_what_the_call_gives(tmp_path, run):
    script, files = tmp_path / "model.py", [tmp_path / name for name in ("old.csv", "new.csv")]
    script.write_text("from sklearn import linear_model\nmodel = linear_model.LogisticRegression()")
    for path, rows in zip(files, (~HELD_OUT, HELD_OUT), strict=True):
        # Neither the case of the header nor an index with no name makes a feature.
        TABLE[rows][["z", "y", *FEATURES]].rename(columns={"z": "Z", "grade": "Grade"}).to_csv(path)
    roles = ["--protected", "z", "--label", "y", "--critical", "grade", "--favourable", "1"]
    page = tmp_path / "search.html"
    code, out, _ = run(
        "search", script, files[0], "--test", files[1], *roles, "--json", "--html", page
    )
    rows = {row["name"]: row for row in json.loads(out)["candidates"]}
    assert code == 0
    for one in search().candidates:
        assert rows[one.name]["unexplained"] == pytest.approx(one.unexplained, abs=1e-6)
    assert "Who took part" in page.read_text()


def test_the_number_behind_the_bands_is_no_feature(tmp_path, run):
    script, data = tmp_path / "model.py", tmp_path / "people.csv"
    script.write_text("from sklearn import linear_model\nmodel = linear_model.LogisticRegression()")
    ages = 26 - 6 * TABLE["z"] + np.arange(len(TABLE)) % 6
    TABLE[["y", *FEATURES]].assign(age=ages).to_csv(data, index=False)
    asked = "search", script, data, "--protected", "age", "--bins", "age=25", "--label", "y"
    asked += "--critical", "grade", "--favourable", "1"
    code, out, _ = run(*asked, "--json")
    assert (code, json.loads(out)["reference"]) == (0, "> 25")
    code, _, error = run(*asked, "--features", "grade,age")
    assert (code, "'age', which is the protected attribute" in error) == (2, True)


def test_a_time_limit_leaves_the_baseline_and_lists_what_was_not_tried():
    with pytest.warns(ce.CausalExemptWarning, match="failed"):
        found = search(time_limit=1e-9)
    assert [candidate.name for candidate in found.candidates] == ["baseline"]
    assert "time limit" in found.failures["reweighting"]
    assert found.verdict.startswith("No less discriminatory alternative was found among the 0")


def test_a_few_held_out_people_have_no_gap_to_give_them_away():
    z = Z.mask(np.isin(Z.index, [*range(40), 2600, 2601]), 2)
    with pytest.warns(ce.CausalExemptWarning, match="leaves out the gap of '2'"):
        gaps = search(X[["grade"]], z=z, reference=0).candidates[0].gaps
    assert gaps.unexplained.notna().to_dict() == {1: True, 2: False}
