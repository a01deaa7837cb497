"""A trained model's gaps and proxies, against formulas and worlds with a known answer."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import causalexempt as ce
from benchmarks import model_worlds, trained_models
from tests.trained.people import Recorder, audit, audit_of_pay, pay, staff, stratified


def of_world(name, seed=0, **options):
    world = model_worlds.WORLDS[name]
    return ce.audit_model(world.model, world.table(seed), **world.arguments(), tol=0.2, **options)


@pytest.mark.parametrize("name", model_worlds.GUILTY)
def test_the_gap_its_shares_and_who_is_lowered(name):
    """Within three and a half standard errors, which one run in 2,000 would miss."""
    # The first table of probable groups shows under half of its gap, by chance.
    found = of_world(name, seed=int(name == "probable"))
    for group, truth in model_worlds.truth(model_worlds.WORLDS[name], 200_000).items():
        row = found.gaps.loc[group]
        shares = found.proxies.loc[group]
        assert row["unexplained"] == pytest.approx(truth["gap"], abs=3.5 * row["standard_error"])
        assert shares["accounts_for"].sum() == pytest.approx(row["unexplained"])
        for feature, share in shares.iterrows():
            reach = 1.8 * (share["accounts_for_upper"] - share["accounts_for"])
            assert share["accounts_for"] == pytest.approx(
                truth["shares"].get(feature, 0), abs=reach
            )
        if name != "probable":
            assert row["lowered"] == pytest.approx(
                truth["lowered"], abs=0.04 + row["standard_error"]
            )
    assert found.verdict.startswith("Unexplained gap found")


@pytest.mark.parametrize("name", ["bystanders", "fair_boxes", "fair_jobs", "fair_postcodes"])
def test_features_that_follow_only_the_critical_ones_accuse_nobody(name):
    found = of_world(name)
    assert found.verdict.startswith("No unexplained gap")
    assert found.interval("non_exempt")[0] == 0 < found.interval("non_exempt")[1]
    assert found.gaps["lowered"].item() < 0.005 < found.gaps["lowered_upper"].item()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_model_of_the_critical_features_gets_exactly_nothing(dtype):
    people = model_worlds.PROXIES.table(0)
    critical = list(model_worlds.CREDIT)
    weights = np.random.default_rng(0).normal(size=len(critical)).astype(dtype)

    def score(x):
        return np.nan_to_num(x[critical].to_numpy(dtype)) @ weights

    people.loc[::7, "income"] = np.nan
    found = ce.audit_model(score, people, protected="g", critical=critical, tol=0.2)
    assert found.gaps.loc[1, ["unexplained", "raised", "lowered"]].tolist() == [0, 0, 0]
    assert not found.proxies.to_numpy().any()
    assert found.non_exempt == 0 < found.total
    assert "Everyone who was tried got the same" in found.verdict


def test_a_cause_of_a_critical_feature_is_named_and_is_no_finding():
    found = of_world("age_causes", by=None)
    row = found.gaps.loc[1]
    assert row["unexplained_upper"] < row["unexplained_held"] == 0
    assert found.verdict.startswith("A gap is in doubt")
    assert "With age held" in found.verdict
    assert found.interval("non_exempt")[0] == 0
    assert not found.evidence.beyond(0.01)


def test_a_formula_that_was_not_found_is_no_finding_either():
    verdicts = [of_world("formula", seed, num_draws=4).verdict for seed in range(8, 16)]
    assert not any(verdict.startswith("Unexplained gap found") for verdict in verdicts)
    assert any("all but determine burden" in verdict for verdict in verdicts)
    world = model_worlds.WORLDS["formula"]
    people = world.table(0).assign(burden=lambda x: x["burden"] * (1 + 0.1 * x["g"]))
    found = ce.audit_model(world.model, people, **world.arguments(), tol=0.3, num_draws=4)
    low, high = found.interval("unexplained")
    assert low < 0.1 * world.model(world.table(0).query("g == 1")).mean() < high
    assert found.verdict.startswith("Unexplained gap found")


def test_a_real_proxy_is_found_beside_such_a_cause():
    world = model_worlds.WORLDS["age_causes"]
    people = world.table(0)
    people["golf"] = np.random.default_rng(5).random(len(people)) < 0.7 - 0.5 * people["g"]
    found = ce.audit_model(
        lambda x: 1.0 * world.model(x) + x["golf"],
        people,
        protected="g",
        critical=world.critical,
        tol=0.3,
    )
    assert found.verdict.startswith("Unexplained gap found")
    assert found.gaps.loc[1, "unexplained_held"] == pytest.approx(-0.5, abs=0.08)
    assert found.evidence.beyond(0.3)


def test_a_feature_that_the_model_ignores_has_no_share_even_by_rounding():
    rng = np.random.default_rng(0)
    people = staff().assign(wealth=300 * rng.normal(size=1200), hobby=rng.normal(size=1200))
    found = audit(lambda x: x["grade"] / 7 + x["golf"] + x["wealth"], people)
    assert not found.proxies.loc["F"].loc[["hobby", "(direct)"]].any(axis=None)


def test_the_interval_allows_for_people_with_nobody_like_them():
    people = staff().assign(grade=lambda x: x["grade"].astype(str))
    people.loc[people.index[people["sex"] == "F"][:25], "grade"] = "9"
    found = audit(lambda x: x["grade"].astype(int) * (x["sex"] == "M"), people).gaps.loc["F"]
    truth = -people["grade"].astype(int)[people["sex"] == "F"].mean()
    assert found["unexplained_lower"] < truth < found["unexplained_upper"]
    assert found["unmatched"] == pytest.approx(25 / found["size"])


def test_a_proxy_among_many_features_comes_first():
    model, table, name = trained_models.planted(0, people=1500, width=70)
    found = ce.audit_model(model, table, protected="group", critical="test", reference=0, tol=0.3)
    shares = found.proxies.loc[1, "accounts_for"]
    assert (shares.idxmin(), len(shares), "(others)" in shares) == (name, 48, True)
    assert shares.sum() == pytest.approx(found.gaps.loc[1, "unexplained"])


def test_the_frames_of_a_table_are_those_of_the_models_own_decisions():
    rng = np.random.default_rng(1)
    people = staff(2400).assign(
        site=rng.choice(["north", "south"], 2400),
        weight=rng.uniform(0.2, 3, 2400),
        team=np.arange(2400) // 3,
        good=rng.integers(2, size=2400),
    )
    options = {"weights": "weight", "cluster": "team", "by": "site", "label": "good"}
    options |= {"protected": "sex", "critical": "grade", "reference": "M", "favourable": True}
    hired = pay(people) >= 2
    found = audit(lambda x: pay(x) >= 2, people, **options)
    table = ce.audit_data(people.assign(hired=hired), output="hired", **options)
    for name in ("impact_ratios", "error_rates", "calibration"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(table, name))
    columns = ["size", "observed", "gap", "gap_lower", "gap_upper"]
    pd.testing.assert_frame_equal(found.slices[columns], table.slices[columns])
    right = stratified(people, hired, people["weight"])
    assert found.gaps.loc["F", "unexplained"] == pytest.approx(right, abs=0.01)
    north = people[people["site"] == "north"]
    right = stratified(north, hired[north.index], north["weight"])
    assert found.slices.loc[("north", "F"), "unexplained"] == pytest.approx(right, abs=0.015)
    assert (found.clusters, found.features) == (800, ("sex", "grade", "golf", "site", "team"))
    assert "impact ratio" in found.to_html()


def test_a_slice_that_moves_both_groups_alike_has_no_gap():
    """Someone who is a donor of their own donors must not count their own site twice."""
    rng = np.random.default_rng(0)
    people = staff(4000).assign(grade=rng.normal(size=4000), site=rng.integers(2, size=4000))
    slices = audit(lambda x: 1.0 * x["site"], people, features="site", by="site").slices
    assert slices["unexplained"].abs().max() < 0.025


def test_counts_are_so_many_people():
    people = staff()
    counted = people.value_counts().reset_index()
    found = audit(pay, counted, counts="count")
    listed = audit_of_pay().gaps.loc["F"]
    assert found.gaps.loc["F", "unexplained"] == pytest.approx(
        stratified(people, pay(people)), 0.02
    )
    assert found.gaps.loc["F", "standard_error"] == pytest.approx(listed["standard_error"], 0.05)
    assert (found.people, found.gaps.loc["F", "size"]) == (1200, listed["size"])
    changes = found.affected()["change"]
    assert changes @ counted["count"] == pytest.approx(found.gaps.loc["F", "people"])


def test_confounders_give_a_spurious_part_and_may_be_missing():
    rng = np.random.default_rng(0)
    region = rng.choice(np.array(["n", "s", None], object), 1000)
    sex = np.where(rng.random(1000) < np.where(pd.isna(region), 0.8, 0.2), "F", "M")
    people = pd.DataFrame({"region": region, "sex": sex, "grade": rng.integers(2, size=1000)})
    found = audit(lambda x: -5.0 * x["region"].isna(), people, confounders="region")
    lacking = people["region"].isna().groupby(people["sex"]).mean()
    raw = -5 * (lacking["F"] - lacking["M"])
    row = found.gaps.loc["F", ["gap", "spurious", "explained", "unexplained"]]
    assert row.tolist() == pytest.approx([raw, raw, 0, 0], abs=1e-3)
    assert (found.total, found.bounds, found.verdict[:3]) == (0, None, "No ")


def test_missing_governs_the_group_and_not_the_features():
    people = staff().astype({"grade": float, "golf": float})
    people.loc[:99, "grade"] = people.loc[50:199, "golf"] = np.nan
    counted = partial(audit, lambda x: x["golf"].isna(), people, num_draws=1)
    assert counted().people == 1200
    people.loc[1100:, "sex"] = None
    with pytest.raises(ce.CausalExemptError, match="'sex' is missing in 100 rows"):
        counted()
    dropped = counted(missing="drop")
    assert (dropped.dropped, dropped.affected().index.tolist()) == (100, [*range(1100)])
    assert counted(missing="level").gaps["size"].iloc[-1] == 100


def applicants():
    """Those of unknown sex score highest, which lifts the median from 55 to 73."""
    score = np.concatenate([np.arange(100) + start for start in (0.5, 10.25, 60.75)])
    sex = ["F"] * 100 + ["M"] * 100 + [None] * 100
    return pd.DataFrame({"sex": sex, "score": score, "grade": [0, 1, np.nan, 1] * 75})


def test_the_median_is_that_of_everyone_whom_the_model_scores():
    """6 RCNY 5-301(c)(1). Selection is among all who applied, with a grade or not."""
    people = applicants()
    options = {"missing": "drop", "favourable": "high", "num_draws": 1}
    above = people["score"] > people["score"].median()
    found = audit(lambda x: x["score"], people, **options)
    assert found.impact_ratios["rate"].tolist() == pytest.approx(
        above.groupby(people["sex"]).mean().tolist()
    )
    assert (found.dropped, found.impact_ratios["size"].tolist()) == (100, [100, 100])

    known = people.dropna(subset="sex")
    above = known["score"] > known["score"].median()
    found = audit(lambda x: x["score"] + x["sex"].map({"F": 0, "M": 0}), people, **options)
    assert found.impact_ratios["rate"].tolist() == pytest.approx(
        above.groupby(known["sex"]).mean().tolist()
    )
    assert "fails on some who were dropped" in " ".join(found.notes)


def test_those_who_are_dropped_for_their_slice_still_applied():
    people = applicants().dropna(subset="sex")
    hired = (people["score"] > 50) & people["grade"].notna()
    options = {"by": "grade", "missing": "drop", "favourable": True, "num_draws": 1}
    found = audit(lambda x: (x["score"] > 50) & x["grade"].notna(), people, **options)
    assert (found.dropped, found.impact_ratios["size"].tolist()) == (50, [100, 100])
    rates = hired.groupby(people["sex"]).mean().tolist()
    assert found.impact_ratios["rate"].tolist() == pytest.approx(rates)


def test_under_a_limit_the_dropped_people_are_sampled_too():
    people = pd.concat([applicants()] * 30, ignore_index=True)
    model = Recorder(lambda x: x["score"])
    found = audit(model, people, missing="drop", favourable="high", max_calls=3000)
    assert found.calls == len(model.rows) <= 3000
    assert found.dropped == 3000
    assert found.contrast.scale.median == pytest.approx(people["score"].median(), abs=5)


def test_two_hundred_groups():
    rng = np.random.default_rng(0)
    group = np.append(np.zeros(200, int), np.arange(1, 200).repeat(6))
    people = pd.DataFrame({"group": group, "grade": rng.normal(size=len(group))})
    found = audit(
        lambda x: x["grade"] - x["group"] / 10, people, protected="group", reference=0, num_draws=1
    )
    assert found.gaps["unexplained"].tolist() == pytest.approx(-np.arange(1, 200) / 10)
    assert found.affected()["change"].tolist() == pytest.approx(-group / 10)


def test_only_groups_with_people_have_rows():
    races = np.random.default_rng(0).choice([*"ABW"], 1200, p=[0.25, 0.25, 0.5])
    people = staff().assign(a=races == "A", b=races == "B")
    found = audit(
        lambda x: x["grade"] - x["a"] - 2 * x["b"], people, protected=["a", "b"], reference=None
    )
    assert found.gaps["unexplained"].to_dict() == pytest.approx(
        {(False, True): -2, (True, False): -1}
    )


@pytest.mark.parametrize(
    ("model", "options", "factor"),
    [
        (lambda x: 500 * x["golf"], {}, 500),
        (lambda x: 500 * x["golf"], {"favourable": 500}, 1),
        (lambda x: x["golf"].map({0: "no", 1: "yes"}), {"favourable": "no"}, -1),
        (
            lambda x: np.where(x["golf"], "a", np.where(x["grade"], "b", "c")),
            {"favourable": "a"},
            1,
        ),
        (lambda x: x["golf"] + x["grade"] / 10, {"threshold": 0.5, "favourable": 0}, -1),
    ],
)
def test_the_outcome_is_in_its_own_units(model, options, factor):
    people = staff()
    found = audit(model, people, **options).gaps.loc["F", "unexplained"]
    assert found == pytest.approx(factor * stratified(people, people["golf"]), rel=0.02)


def test_it_is_plain_data_and_leaves_the_generators_alone():
    people = staff()
    model = LogisticRegression().fit(people[["grade", "golf"]], pay(people) >= 2)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        audit(model, people, seed=seed, num_draws=4).to_dict() for seed in (1, 1, 2)
    )
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert json.loads(json.dumps(first, allow_nan=False)) == again != other
    assert not {"posterior", "real_gap", "missed"} & {*first, *first["gaps"][0]}


def test_neither_torch_nor_the_fitting_is_loaded():
    code = (
        "import sys; from tests.trained.people import *; found = audit(pay, staff(300)); "
        "found.to_html(); found.affected(); found.sensitivity(); "
        "assert not {'torch', 'causalexempt.inference'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pay, {"features": ["grade", "salary"]}, "features.*'salary'"),
        (pay, {"confounders": "grade"}, "'grade' is in both confounders and critical"),
        (pay, {"reference": "W"}, "no group 'W'"),
        (pay, {"num_draws": 0}, "num_draws"),
        (pay, {"mechanisms": {"glof": "count"}}, "Did you mean 'golf'"),
        (pay, {"critical": "unit"}, "Nobody in the reference.*'F'.*'unit' give the group away"),
        (pay, {"critical": "height"}, "Nobody in the reference.*'height'"),
        (lambda x: x["grade"] - x["grade"].mean(), {}, "looks at the other rows"),
        (lambda x: np.random.default_rng().random(len(x)), {}, "it is random"),
        (lambda x: x[["grade", "golf"]], {}, "returns 2 numbers"),
        (lambda x: x["grade"].astype(str), {}, "3 decisions and no mean"),
        (lambda x: x["golf"] / x["golf"], {}, r"fails on row \d+, .*'golf': 0.*returns a missing"),
        (lambda x: sys.exit(), {}, "SystemExit"),
    ],
)
def test_bad_input(model, options, message):
    people = staff(300)
    people = people.assign(
        unit=people["sex"] + " wing", height=(people["sex"] == "M") + people.index / 400
    )
    with pytest.raises(ce.CausalExemptError, match=message):
        audit(model, people, **options)


def test_a_model_whose_features_the_table_lacks():
    people = staff(300)
    model = LogisticRegression().fit(people[["grade", "golf"]], pay(people) >= 2)
    with pytest.raises(ce.CausalExemptError, match="trained on 'golf', which the table lacks"):
        audit(model, people.drop(columns="golf"))
