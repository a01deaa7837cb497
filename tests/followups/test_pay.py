import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalexempt as ce

ROLES = {"protected": "sex", "basic": "basic", "category": "job", "reference": "M"}
COUNTY = {"mean_gap": 0.1369, "median_gap": 0.1239}
COUNTY |= {"mean_variable_gap": 0.5492, "median_variable_gap": 0.6039}


@pytest.fixture(scope="module")
def payroll():
    rng = np.random.default_rng(0)
    sizes = {"clerk": (300, 100), "driver": (100, 300), "cook": (8, 6), "chief": (2, 7)}
    rows = [
        (job, sex)
        for job in sizes
        for sex, n in zip("FM", sizes[job], strict=True)
        for _ in range(n)
    ]
    people = pd.DataFrame(rows, columns=["job", "sex"])
    is_woman = people.sex == "F"
    people["senior"] = rng.random(len(people)) < 0.6 - 0.4 * is_woman
    people["hours"] = np.where(rng.random(len(people)) < 0.3 * is_woman, 1000, 2000)
    rate = 20 + 10 * people.senior - 2 * is_woman * (people.job == "driver")
    people["basic"] = people.hours * rate * rng.normal(1, 0.03, len(people))
    people["bonus"] = rng.gamma(2, 900, len(people)) * (rng.random(len(people)) < 0.5)
    return people


def gap(people, pay, how="mean"):
    averages = pay.groupby(people.sex).agg(how)
    return 1 - averages["F"] / averages["M"]


@pytest.fixture(scope="module")
def report(payroll):
    return ce.pay_report(payroll, variable="bonus", hours="hours", critical="senior", **ROLES)


def test_the_indicators_by_the_year_and_by_the_hour(payroll, report):
    for part, hours in [(report, 1), (report.hourly, payroll.hours)]:
        pay = (payroll.basic + payroll.bonus) / hours
        bonus = payroll.bonus.replace(0, np.nan) / hours
        for how in ("mean", "median"):
            assert getattr(part, f"{how}_gap") == pytest.approx(gap(payroll, pay, how))
            assert getattr(part, f"{how}_variable_gap") == pytest.approx(gap(payroll, bonus, how))
        shares = (payroll.bonus > 0).groupby(payroll.sex).mean()
        assert part.receiving_variable.to_dict() == pytest.approx(shares.to_dict())
        quartiles = (payroll.sex == "F").groupby(pd.qcut(pay, 4), observed=True).mean()
        assert part.quartiles.F.tolist() == pytest.approx(quartiles.tolist(), abs=0.005)
        clerks = payroll[payroll.job == "clerk"]
        wanted = [gap(clerks, column) for column in (pay, payroll.basic / hours, bonus)]
        row = part.categories.loc["clerk", ["gap", "basic_gap", "variable_gap"]]
        assert row.tolist() == pytest.approx(wanted)


def test_seniority_justifies_one_categorys_gap_and_not_anothers(report):
    rows = report.hourly.categories
    assert rows.over_5_percent[["clerk", "driver"]].all()
    # Drivers who are women get 2 less an hour, and men get about 26.4.
    assert rows.unexplained[["clerk", "driver"]].tolist() == pytest.approx([0, 2 / 26.4], abs=0.025)
    assert "more than senior and chance can explain in job driver." in report.hourly.verdict
    assert "no legal conclusion" in report.to_html()


def test_intervals_agree_with_the_bootstrap(payroll, report):
    pay = payroll.basic + payroll.bonus
    sides = [pay[payroll.sex == sex] for sex in "FM"]
    ends = stats.bootstrap(sides, lambda f, m: 1 - f.mean() / m.mean(), rng=0, n_resamples=2000)
    assert report.interval("mean_gap") == pytest.approx(ends.confidence_interval, abs=0.003)

    rng = np.random.default_rng(0)
    table = {"sex": ["F", "M"] * 2000, "job": ["a"] * 4000, "basic": rng.normal(100, 10, 4000)}
    low, high = ce.pay_report(table, **ROLES).interval("median_gap")
    assert (high - low) / 2 == pytest.approx(1.96 * 0.1 * np.sqrt(np.pi / 2000), rel=0.2)


def test_no_total_gives_a_small_category_back(report):
    # The two women who are chiefs could be worked out from all the others, so cooks go too.
    rows = report.categories.loc[["chief", "cook"]]
    assert rows["size"].tolist() == [2, 8]
    assert rows.filter(regex="gap|unexplained").isna().all(axis=None)
    assert "These are left out: chief and cook" in " ".join(str(report).split())
    assert json.dumps(report.to_dict(), allow_nan=False)


def test_equal_pay_at_a_quartiles_edge_is_split_in_proportion():
    table = {"sex": list("FFFFFMMMMM"), "job": ["a"] * 10, "basic": [10] * 6 + [20] * 4}
    report = ce.pay_report(table, **ROLES)
    assert report.quartiles.F.tolist() == pytest.approx([5 / 6, 5 / 6, 1 / 3, 0])
    assert np.isnan(report.mean_variable_gap)
    assert '"mean_variable_gap": null' in json.dumps(report.to_dict(), allow_nan=False)


def test_a_third_group_is_said_to_be_in_no_gap(payroll):
    table = pd.concat([payroll, payroll[:9].assign(sex="X")])
    report = ce.pay_report(table, **ROLES)
    assert report.mean_gap == pytest.approx(gap(payroll, payroll.basic))
    assert "People with sex = X are in no gap." in report.verdict


def test_a_slip_is_named_by_its_own_argument(payroll, tmp_path):
    payroll.assign(junk=["#REF!", *range(len(payroll) - 1)]).to_csv(tmp_path / "pay.csv")
    with pytest.raises(ce.CausalExemptError, match=r"variable: .* Did you mean 'bonus'"):
        ce.pay_report(tmp_path / "pay.csv", variable="bonsu", **ROLES)
    with pytest.raises(ce.CausalExemptError, match="reference's pay, which is 0"):
        ce.pay_report(payroll.assign(basic=2 * (payroll.sex == "F")), **ROLES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hours": 0}, "hours: column 'hours' is zero for 1 of the people"),
        ({"basic": -5}, "basic: column 'basic' is negative"),
        ({"bonus": -5}, "variable: column 'bonus' is negative"),
        ({"bonus": np.nan}, "'bonus' is missing in 1 row"),
    ],
)
def test_bad_input(payroll, change, cause):
    table = pd.concat([payroll, payroll[:1].assign(**change)])
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.pay_report(table, variable="bonus", hours="hours", **ROLES)


def test_the_countys_figures_by_the_command(public, run, tmp_path):
    """They were worked out apart, with pandas. 33 people have no grade."""
    flags = "--protected Gender --reference M --basic Base_Salary --category Grade --json"
    flags += f" --variable Overtime_Pay,Longevity_Pay --export {tmp_path / 'report.xlsx'}"
    code, printed, _ = run("pay-report", public / "county_pay_2023.csv", *flags.split())
    report = json.loads(printed)
    assert (code, report["people"]) == (0, 10_291)
    assert {name: report[name] for name in COUNTY} == pytest.approx(COUNTY, abs=5e-5)
    sheets = pd.read_excel(tmp_path / "report.xlsx", None)
    assert sheets["receiving"].receiving_variable.round(4).tolist() == [0.5083, 0.7730]
    assert sheets["quartiles"].F.round(2).tolist() == [0.53, 0.45, 0.42, 0.29]
    assert (sheets["categories"].gap.count(), sheets["categories"].over_5_percent.sum()) == (61, 27)


def test_the_interval_of_a_median_holds_on_a_scale_with_steps():
    # Just over half of each sex are on the step of 40 or below, so the true gap is 0.
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"sex": list("FM") * 100, "job": "clerk"})
    misses = 0
    for _ in range(15):
        people["basic"] = rng.choice([30, 40, 50], len(people), p=[0.2, 0.31, 0.49])
        low, high = ce.pay_report(people, **ROLES).interval("median_gap")
        misses += not low <= 0 <= high
    assert misses <= stats.binom.ppf(0.99, 15, 0.05)
