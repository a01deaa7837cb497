"""Feature tables as they are: the model gets real cells, and tied columns stay tied."""

import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce
from causalexempt.trained.features.columns import CodedColumn
from tests.trained.people import Recorder, audit, pay, staff, stratified


def odd_columns(count, rng):
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(400, size=count), "D")
    return {
        "id": [f"p{at}" for at in range(count)],
        "one": 1,
        "nothing": np.nan,
        "code": rng.choice(["01", "1", " 1", "NA", ""], count),
        "postcode": pd.Categorical([f"{code:05}" for code in rng.integers(900, size=count)]),
        "job": pd.Categorical(rng.choice([30, 10], count), [30, 5, 10]),
        "day": days.tz_localize("Europe/Oslo"),
        "month": days.to_period("M"),
        "quarter": pd.Categorical(days.to_period("Q")),
        "born": [date(1990, 1, 1 + at % 28) for at in range(count)],
        "wait": days - days.min(),
        "band": pd.cut(rng.random(count), 4),
        "nullable": pd.array(rng.choice([1, 2, 3, None], count), "Int64"),
        "maybe": pd.array(rng.choice([True, False, None], count), "boolean"),
        "single": rng.normal(size=count).astype(np.float32),
        "endless": rng.choice([-np.inf, 0, 1.5, np.inf], count),
        "money": [Decimal(int(cents)) / 100 for cents in rng.integers(10**4, size=count)],
        "mixed": pd.Series(rng.choice(np.array([1, "1", None, 2.5], object), count)),
        "essay": [" ".join(rng.choice([*"abcdef"], 12)) for _ in range(count)],
        "tags": [[at % 3] for at in range(count)],
    }


@pytest.mark.parametrize("critical", [[], ["day", "nullable", "endless", "money", "quarter"]])
def test_the_model_gets_every_cell_as_it_stands(critical):
    people = staff().assign(**odd_columns(1200, np.random.default_rng(1)))
    model = Recorder(pay)
    found = audit(model, people, critical=["grade", *critical], num_draws=4)
    gap = found.gaps.loc["F", "unexplained"]
    assert gap == pytest.approx(stratified(people, pay(people)), abs=0.06)
    for frame in model.frames:
        assert frame.dtypes.to_dict() == people.dtypes.to_dict()
    seen = model.rows.sample(3000, random_state=0)
    for name, cells in people.items():
        assert set(map(repr, seen[name])) <= set(map(repr, cells)), name
    assert found.affected()["twin_id"].equals(people["id"])


def accounts(count=2000):
    """Women have larger bills, and limits are critical."""
    rng = np.random.default_rng(2)
    people = staff(count).drop(columns="golf")
    limit = rng.integers(10, 200, count) * 100
    bill = (rng.lognormal(7 + 0.4 * (people["sex"] == "F"), 0.5)).round()
    fees = rng.integers(300, size=count)
    region = np.digitize(rng.random(count) + 0.3 * (people["sex"] == "F"), [0.4, 0.8])
    people = people.assign(owed=bill + fees, limit=limit, bill=bill, fees=fees, use=bill / limit)
    people = people.assign(logged=np.log(bill), is_large=bill > 1500)
    return people.join(pd.get_dummies(region, prefix="in", dtype=int))


def risk(x):
    return x["use"] + x["owed"] / 5000 + x["is_large"] + x["in_2"]


@pytest.fixture(scope="module")
def with_ties():
    return audit(risk, accounts(), critical=["grade", "limit"])


def test_each_twin_is_one_that_could_exist(with_ties):
    people = accounts()
    each = with_ties.affected()
    twins = each.filter(like="twin_").rename(columns=lambda name: name.removeprefix("twin_"))
    assert (twins["bill"] != people["bill"])[people["sex"] == "F"].mean() > 0.9
    assert twins["bill"].isin(people["bill"]).all()
    assert twins["use"].tolist() == pytest.approx((twins["bill"] / people["limit"]).tolist())
    assert twins["owed"].tolist() == pytest.approx((twins["bill"] + twins["fees"]).tolist())
    assert twins["logged"].equals(np.log(twins["bill"]))
    assert twins["is_large"].equals(twins["bill"] > 1500)
    assert (twins.filter(like="in_").sum(axis=1) == 1).all()
    assert risk(twins).tolist() == pytest.approx(twins["outcome"].tolist())


def test_a_result_with_found_formulas_can_be_pickled(with_ties):
    assert pickle.loads(pickle.dumps(with_ties)).affected().equals(with_ties.affected())


def test_dummies_and_derived_columns_agree_in_every_row_that_the_model_gets():
    people = accounts()
    model = Recorder(lambda x: x["use"] + x["in_2"])
    features = ["use", "in_0", "in_1", "in_2", "limit", "bill"]
    derived = {"use": lambda x: x["bill"] / x["limit"]}
    found = audit(model, people, critical="limit", features=features, derived=derived)
    seen = model.rows
    assert np.allclose(seen["use"], seen["bill"] / seen["limit"])
    assert (seen.filter(like="in_").sum(axis=1) == 1).all()
    assert found.proxies.loc["F"].index.tolist() == ["in_0, in_1, in_2", "bill", "(direct)"]


def test_a_derived_column_may_follow_columns_that_the_model_does_not_take():
    people = accounts()
    derived = {"use": lambda x: x["bill"] / x["limit"], "bill": lambda x: x["owed"] - x["fees"]}
    found = audit(lambda x: x["use"], people, critical="limit", features="use", derived=derived)
    means = people.groupby("sex")["bill"].mean()
    right = (means["F"] - means["M"]) * (1 / people.query("sex == 'F'")["limit"]).mean()
    assert found.proxies.loc[("F", "owed"), "accounts_for"] == pytest.approx(right, rel=0.2)


def test_labels_that_exclude_each_other_stay_apart():
    rng = np.random.default_rng(3)
    people = staff(2000)
    married = rng.random(2000) < np.where(people["sex"] == "F", 0.3, 0.7)
    spouse = np.where(people["sex"] == "F", "wife", "husband")
    people["status"] = np.where(married, "married", rng.choice(["single", "widowed"], 2000))
    people["role"] = np.where(married, spouse, rng.choice(["child", "lodger"], 2000))
    twins = audit(lambda x: x["role"] == "husband", people).affected()
    assert (twins["twin_role"] == "husband").equals(twins["twin_status"] == "married")
    assert "wife" not in twins["twin_role"].tolist()


@pytest.mark.parametrize(
    "made",
    [
        lambda x: x["score"] >= 660,
        lambda x: pd.cut(x["score"], [0, 600, 700, 999], labels=[*"CAB"]).astype(str),
        lambda x: np.log(x["score"]),
        lambda x: (x["score"] > 640) & (x["years"] < 4),
        lambda x: x["score"] - 3 * x["years"],
        lambda x: x["score"] / x["years"],
        lambda x: (100 * x["years"] / x["score"]).round(2),
        lambda x: np.log(x["years"] / x["score"]),
        lambda x: x["years"] / x["score"] > 0.006,
        lambda x: (x["score"] - 670) ** 2,
        lambda x: x["job"].str[:1],
    ],
)
def test_a_column_that_the_critical_features_determine_is_held(made):
    rng = np.random.default_rng(4)
    people = staff().drop(columns="golf")
    people["score"] = rng.normal(700 - 60 * (people["sex"] == "F"), 50).round(1)
    people["years"] = rng.gamma(4, 1, 1200)
    people["job"] = [f"{at % 7} {at}" for at in rng.integers(60, size=1200)]
    people["made"] = made(people)
    critical = ["score", "years", "job"]
    found = audit(
        lambda x: x["made"].astype(str).str[-1] > "1", people, critical=critical, num_draws=1
    )
    assert found.held == ("made",)
    assert found.gaps.loc["F", "unexplained"] == found.non_exempt == 0


def test_a_ratio_is_not_held_if_the_group_decides_whether_it_is_missing():
    people = accounts()
    people["use"] = people["use"].mask((people["sex"] == "F") & (people.index % 2 == 0))
    found = audit(lambda x: x["use"].isna(), people, critical=["bill", "limit"])
    assert found.gaps.loc["F", "unexplained"] == pytest.approx(0.5, abs=0.04)


def test_a_rounded_ratio_stays_true_in_each_twin():
    people = accounts().assign(use=lambda x: x["use"].round(2))
    each = audit(risk, people).affected()
    assert (each["twin_use"] - each["twin_bill"] / each["twin_limit"]).abs().max() < 0.00501
    assert each["twin_use"].equals(each["twin_use"].round(2))


def test_whole_amounts_are_not_taken_for_codes_and_codes_are():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        membership = 1.0 * (rng.random(500) < 0.5)
        amounts = CodedColumn.of(pd.Series(rng.integers(20_000, size=500)))
        assert not amounts.feature("pay", np.ones(500), membership).fixed_effects
    job = rng.integers(100, size=3000)
    membership = 1.0 * (rng.random(3000) < rng.random(100)[job])
    assert CodedColumn.of(pd.Series(job)).feature("job", np.ones(3000), membership).fixed_effects


def test_repeated_rows_do_not_make_a_proxy_look_determined():
    people = staff(300).assign(score=np.random.default_rng(5).normal(size=300))
    found = audit(pay, pd.concat([people] * 8), critical="score")
    assert (found.held, found.verdict[:21]) == ((), "Unexplained gap found")


def test_a_copy_of_the_group_is_direct_use():
    people = staff().assign(title=lambda x: x["sex"].map({"F": "Ms", "M": "Mr"}))
    found = audit(
        lambda x: pay(x) + 3 * (x["title"] == "Mr"), people, features=["grade", "golf", "title"]
    )
    assert found.direct == ("title",)
    assert found.proxies.loc[("F", "(direct)")].tolist() == pytest.approx([-3] * 3)


@pytest.mark.parametrize(
    ("derived", "critical", "message"),
    [
        ({"use": lambda x: (x["bill"] / x["limit"]).round(2)}, "limit", "disagrees.* In row 0 it"),
        ({"use": lambda x: x["bills"]}, "limit", "'use' failed with KeyError"),
        ({"used": lambda x: x["bill"]}, "limit", "Did you mean 'use'"),
        ({"use": "bill / limit"}, "limit", "takes a function"),
        ({"use": lambda x: x["use"]}, "limit", "depends on itself"),
        ({"use": lambda x: x["bill"] / x["limit"]}, "use", "'use' is critical"),
        ({"rank": lambda x: x["bill"].rank()}, "limit", "looks at the other rows"),
    ],
)
def test_a_bad_derived_function_is_refused_before_any_twin(derived, critical, message):
    people = accounts().assign(rank=lambda x: x["bill"].rank())
    model = Recorder(risk)
    with pytest.raises(ce.CausalExemptError, match=message):
        audit(model, people, critical=critical, derived=derived)
    assert sum(map(len, model.frames)) < len(people)


def test_the_twin_on_which_a_model_fails_is_shown():
    def strict(x):
        if not np.allclose(x["use"], x["bill"] / x["limit"]):
            raise ValueError("use is not bill over limit")
        return x["use"]

    people = accounts().rename(index="a{}".format)
    model = Recorder(strict)
    message = r"twin of row 'a\d+', which is \{'sex': 'M'.*'use': .*use is not bill over.*derived="
    with pytest.raises(ce.CausalExemptError, match=message):
        audit(model, people, critical="limit")
    assert sum(map(len, model.frames)) < len(people)
