import json

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce

ROLES = {"period": "when", "protected": "sex", "critical": "grade"}


def staff(when, seniors=0.25, gaps=(1, 3), level=0, n=400, seed=0):
    """Half are women, of whom a share are senior. Each cell's noise adds up to 0."""
    grade = np.r_[np.arange(n // 2) < seniors * n // 2, np.arange(n // 2) < n // 4].astype(int)
    is_woman = np.arange(n) < n // 2
    noise = pd.Series(np.random.default_rng(seed).normal(size=n))
    noise -= noise.groupby([grade, is_woman]).transform("mean")
    pay = level + 50 + 10 * grade - is_woman * np.take(gaps, grade) + noise
    sex = np.where(is_woman, "F", "M")
    return pd.DataFrame({"when": when, "id": range(n), "sex": sex, "grade": grade, "pay": pay})


def compare(*periods, **options):
    options = ROLES | {"output": "pay", "reference": "M"} | options
    return ce.compare_periods(pd.concat(periods), **options)


def test_the_change_splits_as_by_hand():
    # The baseline's gap is -(0.75 + 0.25 x 3). Everyone's raise in the last period changes nothing.
    result = compare(staff(0), staff(1, 0.75), staff(2, gaps=(1, 7)), staff(3, 0.5, (2, 7), 20))
    frame = result.periods.xs("F", level="sex")
    assert frame.unexplained.tolist() == pytest.approx([-1.5, -2.5, -2.5, -4.5])
    assert frame.rule.tolist() == pytest.approx([0, 0, -1, -2.5], abs=1e-9)
    assert frame.population.tolist() == pytest.approx([0, -1, 0, -0.5], abs=1e-9)
    assert frame.change.tolist() == pytest.approx([0, -1, -1, -3])
    assert frame.alarm.tolist()[::3] == [False, True]
    assert "In 3, the gap" in result.verdict
    assert "<img" in result.to_html()


def test_people_who_recur_are_paired():
    before = staff(0, gaps=(1, 1))
    change = np.random.default_rng(1).normal(0, 0.1, 400) - 0.1 * (before.sex == "F")
    after = before.assign(when=1, pay=before.pay + change)
    paired = compare(before, after, cluster="id").periods.loc[1, "F"]
    # Women are a quarter senior and men half, so the men's weights have a mean square of 1.25.
    error = 0.1 * np.sqrt(1 / 200 + 1.25 / 200)
    assert paired.change_upper - paired.change == pytest.approx(1.97 * error, rel=0.15)
    assert paired.alarm
    assert not compare(before, after).periods.alarm.any()


def test_a_later_period_changes_nothing_before_it():
    earlier = [staff(month, gaps=(1 + month / 2, 3), seed=month)[:-10] for month in range(4)]
    others = staff(4, n=4000).assign(sex=["M"] * 3800 + ["F", "X"] * 100)
    short = compare(*earlier, reference=None)
    long = compare(*earlier, others, reference=None)
    assert short.reference == "F"
    assert 0 < short.periods.alarm.sum() < 3
    with pytest.raises(ce.CausalExemptError, match="'F', has under 5 people in '4'"):
        compare(*earlier, others.query("sex != 'F'"), reference=None)
    pd.testing.assert_frame_equal(long.periods.loc[short.periods.index], short.periods)


def test_a_later_group_does_not_change_how_earlier_people_are_matched():
    # Twelve grades are enough for these people in two groups, and too thin in thirty-four.
    earlier = [staff(month, n=168, seed=month) for month in range(2)]
    earlier = [one.assign(grade=(one.id + one.id // 50) % 12) for one in earlier]
    earlier = [pd.concat([one] * 6) for one in earlier]
    later = staff(2, n=4000).assign(sex=[*"FMFMFMFM", *map(chr, range(97, 129))] * 100)
    short = compare(*earlier, learner="constant").periods
    longer = compare(*earlier, later, learner="constant").periods
    pd.testing.assert_frame_equal(longer.loc[short.index], short)


def test_later_weights_change_nothing_before_them():
    tables = [
        staff(month, n=120, seed=month).assign(weight=1 + 9 * (month == 2)) for month in range(3)
    ]
    options = {"critical": "age", "weights": "weight", "learner": "linear"}
    tables = [one.assign(age=one.id * 7 % 50) for one in tables]
    short = compare(*tables[:2], **options).periods
    pd.testing.assert_frame_equal(compare(*tables, **options).periods.loc[short.index], short)


def test_a_period_of_one_cluster_has_no_bounds():
    row = compare(staff(0), staff(1, gaps=(2, 3)), cluster="when").periods.loc[1, "F"]
    assert (row.change_lower, row.change_upper, row.alarm) == (-np.inf, np.inf, False)


def test_no_alarm_rings_however_often_a_filling_period_is_looked_at():
    rng = np.random.default_rng(0)
    clear = alarms = 0
    for _ in range(12):
        table = pd.concat([staff(0), staff(1, n=1600).sample(frac=1, random_state=rng)])
        table["pay"] = rng.normal(size=len(table))
        looks = [compare(table[:end], critical=()) for end in (450, 520, 650, 900, 1300, 2000)]
        rows = pd.DataFrame([look.periods.loc[1, "F"] for look in looks])
        clear += (rows.change_lower * rows.change_upper > 0).any()
        alarms += rows.alarm.any()
    assert clear > alarms == 0


@pytest.mark.parametrize(
    ("labels", "frequency", "names"),
    [
        (["Q1 2026", "Q4 2025", "Q10 2026"], None, ["Q4 2025", "Q1 2026", "Q10 2026"]),
        (["Q1 26", "Q4 25", "Q3 25"], None, ["Q3 25", "Q4 25", "Q1 26"]),
        (["May 2026", "Dec 2025", "Feb 2026"], None, ["Dec 2025", "Feb 2026", "May 2026"]),
        (["May-26", "Dec-25", "Feb-26"], None, ["Dec-25", "Feb-26", "May-26"]),
        (["spring", "autumn", "winter"], None, ["spring", "autumn", "winter"]),
        (["30/06/2026", "01/02/2026", "15/05/2026"], "Q", ["2026Q1", "2026Q2"]),
        (pd.to_datetime(["2026-03-01", "2025-12-31", "2026-01-01"]), "Y", ["2025", "2026"]),
        (pd.PeriodIndex(["2026-04", "2026-01", "2026-02"], freq="M"), "Q", ["2026Q1", "2026Q2"]),
    ],
)
def test_periods_are_in_the_order_of_time(labels, frequency, names):
    result = compare(*map(staff, labels), frequency=frequency)
    assert result.periods.index.get_level_values("when").astype(str).tolist() == names
    assert result.baseline == names[0]
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_a_model_for_each_period():
    models = {
        "old": lambda x: 10 * x.grade - (x.sex == "F") * (1 + 2 * x.grade),
        "new": lambda x: 10 * x.grade - (x.sex == "F") * (2 + 5 * x.grade),
    }
    periods = staff("new", 0.5), staff("old")
    options = {"output": None, "features": ["sex", "grade"], "baseline": "old"}
    row = compare(*periods, model=models, **options).periods.loc["new", "F"]
    assert [row.change, row.rule, row.population] == pytest.approx([-3, -2.5, -0.5])
    with pytest.raises(ce.CausalExemptError, match="model: there is no period 'new'"):
        compare(*periods, model={"old": models["old"]}, **options)


def test_a_few_people_in_one_period_have_no_figures():
    row = compare(staff(0), staff(1)[197:]).periods.loc[1, "F"]
    assert row["size"] == 3
    assert row.drop(["size", "alarm"]).isna().all()


@pytest.mark.parametrize(
    ("periods", "options", "cause"),
    [
        ([staff(0)], {}, "from 2 to 1,000 periods, and 'when' has 1"),
        ([staff(0), staff(1)[:200]], {}, "reference group, 'M', has under 5 people in '1'"),
        ([staff(0), staff(1)], {"baseline": 2}, "baseline: there is no period '2'"),
        ([staff(0), staff(1)], {"frequency": "Q"}, "'when' must hold dates"),
        ([staff("2026-01-01"), staff("2026-04-01")], {"frequency": 3}, "frequency takes"),
        ([staff("01/02/2026"), staff("01/07/2026")], {"frequency": "Q"}, "told apart"),
        ([staff(0), staff(None)], {}, "'when' is missing in 400 rows"),
    ],
)
def test_bad_input(periods, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        compare(*periods, **options)


@pytest.mark.parametrize(
    ("last", "gate", "code"),
    [
        (staff(2), "--fail-alarm", 0),
        (staff(2, gaps=(4, 4)), "--fail-alarm", 1),
        (staff(2)[198:], "--fail-alarm", 3),
        (staff(2), "--fail-alarm --baseline 2", 3),
        (staff(2), "--fail-gap 1", 1),
        (staff(2), "--fail-gap 2", 0),
    ],
)
def test_the_gates_are_on_the_latest_period(run, tmp_path, last, gate, code):
    pd.concat([staff(0), staff(1, gaps=(5, 5)), last]).to_csv(tmp_path / "pay.csv")
    flags = "--period when --protected sex --critical grade --output pay --reference M"
    assert run("periods", tmp_path / "pay.csv", *flags.split(), *gate.split())[0] == code


@pytest.mark.parametrize("second", ["b.py", "1=b.py"])
def test_no_model_is_passed_over(run, second):
    flags = f"--period when --protected sex --critical grade --model a.py --model {second}"
    code, _, error = run("periods", "pay.csv", *flags.split())
    assert (code, "one file, or one for each period" in error) == (2, True)


def test_a_model_with_no_gap_at_all_passes_the_gate(run, tmp_path):
    pd.concat([staff(0), staff(1)]).to_csv(tmp_path / "pay.csv")
    (tmp_path / "model.py").write_text("model = lambda x: 10 * x.grade")
    flags = "--period when --protected sex --critical grade --features grade --fail-alarm --model"
    assert run("periods", tmp_path / "pay.csv", *flags.split(), tmp_path / "model.py")[0] == 0
