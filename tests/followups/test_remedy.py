import json

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce

ROLES = {"protected": "sex", "output": "pay", "critical": "grade"}


@pytest.fixture(scope="module")
def payroll():
    """Men get 100 or 200 on average. Women, who are more, get 4% less: 6 each, and 1,800 in all."""
    rows = [
        ("M", grade, level + step) for grade, level in enumerate((100, 200)) for step in (-3, 3)
    ]
    women = [("F", 0, 90), ("F", 0, 102), ("F", 1, 182), ("F", 1, 202)]
    frame = pd.DataFrame(rows * 50 + women * 75, columns=["sex", "grade", "pay"])
    return frame.set_axis([f"e{number}" for number in range(len(frame))])


def test_shortfalls_share_the_cost_and_close_the_gap(payroll):
    result = ce.remedy(payroll, favourable="high", **ROLES)
    assert result.reference == "M"
    assert result.cost == pytest.approx(1800)
    assert result.raises.index.equals(payroll.index)
    assert result.raises.expected.tolist() == pytest.approx(100 + 100 * payroll.grade, abs=0.01)
    # Those below are short by 10 and by 18, and they share 24.
    raises = payroll.pay.map({90: 24 * 10 / 28, 182: 24 * 18 / 28}).fillna(0)
    assert result.raises["raise"].tolist() == pytest.approx(raises.tolist(), abs=0.01)
    assert (result.recipients, result.spent) == (150, pytest.approx(1800))
    assert result.after.gaps.unexplained["F"] == pytest.approx(0, abs=1e-9)
    assert result.interval("cost") == pytest.approx(
        -300 * np.flip(result.before.interval("unexplained"))
    )
    assert result.before.gaps.relative["F"] == pytest.approx(-0.04)
    assert "6.00 (4.0%) lower" in result.before.verdict
    assert "no unexplained gap is detected" in result.verdict
    assert "e499" not in str(result.to_dict()) + result.to_html()


@pytest.mark.parametrize("budget", [0, 100 / 3, 1799.99, np.int64(5000)])
def test_a_flat_percentage_within_a_budget(payroll, budget):
    result = ce.remedy(payroll, favourable="high", rule="flat", budget=budget, **ROLES)
    raises = result.raises["raise"]
    assert max(raises.sum(), sum(raises), sum(raises[::-1])) <= budget
    share = min(budget / 1800, 1) * 4 / 96
    assert raises.tolist() == pytest.approx((share * payroll.pay * (payroll.sex == "F")).tolist())
    assert ("still a gap" in result.verdict) == (budget < 100)
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_prices_are_refunded_and_nobody_is_charged_more(payroll):
    result = ce.remedy(payroll, favourable="low", **ROLES)
    refunds = result.raises["raise"]
    assert result.cost == pytest.approx(200 * 6)
    assert refunds[payroll.sex == "F"].eq(0).all()
    assert refunds[payroll.sex == "M"].gt(0).all()
    assert result.after.gaps.unexplained["M"] == pytest.approx(0, abs=1e-9)


def test_a_gap_that_is_not_found_costs_nothing_but_is_not_ruled_out(payroll):
    few = payroll.iloc[190:208]
    result = ce.remedy(few.assign(pay=few.pay + 4 * (few.sex == "F")), favourable="high", **ROLES)
    assert result.cost == result.raises["raise"].sum() == result.interval("cost")[0] == 0
    assert result.interval("cost")[1] > 8 * 2
    assert result.verdict.startswith("No gap was found")


def test_people_of_unknown_group_do_not_set_the_standard(payroll):
    unknown = payroll[:200:5].assign(sex=None, pay=lambda x: x.pay + 50)
    result = ce.remedy(pd.concat([payroll, unknown]), favourable="high", missing="level", **ROLES)
    assert (result.reference, result.cost) == ("M", pytest.approx(1800))


def test_a_job_with_none_of_the_reference_and_people_who_are_left_out(payroll):
    others = pd.DataFrame({"sex": ["F"] * 10 + [None, "X"], "grade": "2", "pay": 30})
    table = pd.concat([payroll.astype({"grade": str}), others]).replace({"grade": {"2": "b"}})
    table["grade"] = "grade " + table.grade
    result = ce.remedy(table, favourable="high", missing="drop", by="grade", **ROLES)
    last = result.raises[-12:]
    # Their own pay, and the gap that others have: 4%, or 6.
    assert last.expected[:10].between(31, 37).all()
    assert last.expected[10:].isna().all()
    assert last["raise"][10:].eq(0).all()
    assert "grade 1: F" in str(result)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"budget": -1}, "budget must be a number that is not negative"),
        ({}, {"budget": np.nan}, "budget must be"),
        ({}, {"budget": np.inf}, "budget must be"),
        ({}, {"rule": "optimal"}, "no rule 'optimal'"),
        ({}, {"favourable": 1}, "'high' for pay"),
        ({"pay": lambda x: x.pay - 95}, {}, "'pay' is negative for 75 of the people"),
        ({"pay": lambda x: 1 * (x.pay > 99)}, {}, "is a decision"),
    ],
)
def test_bad_input(payroll, change, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.remedy(payroll.assign(**change), **{"favourable": "high"} | options, **ROLES)


def test_the_command_reads_money_and_writes_each_raise(payroll, run, tmp_path):
    payroll.assign(pay=payroll.pay.map("${:,}.00".format)).to_csv(tmp_path / "pay.csv")
    flags = "--protected sex --critical grade --output pay --favourable high --budget 900"
    out = tmp_path / "raises.csv"
    code, printed, _ = run("remedy", tmp_path / "pay.csv", *flags.split(), "--export", out)
    assert code == 0
    assert "costs 1,800" in printed
    assert "still a gap for F (-3.00)" in " ".join(printed.split())
    assert pd.read_csv(out)["raise"].sum() == pytest.approx(900)


def test_it_closes_the_gap_that_an_audit_with_proxies_reports():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], 300), "grade": rng.normal(size=300)})
    table["team"] = rng.integers(3, size=300)
    table["pay"] = rng.poisson(50 + 5 * table.grade - 9 * (table.sex == "F"))
    options = {"favourable": "high", "reference": "M", "learner": "linear", **ROLES}
    gap = ce.audit_data(table, features="team", **options).gaps.loc["F"]
    assert ce.remedy(table, **options).cost == pytest.approx(-gap.people, rel=1e-12)
