import json

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce

STAGES = ["applied", "screened", "interviewed", "hired"]
ROLES = {"protected": "sex", "output": "last", "counts": "n", "reference": "M", "stages": STAGES}


def funnel(*cohorts):
    """Each cohort is a sex, a degree and how many of them reach each stage."""
    rows = [
        (sex, degree, stage, count)
        for sex, degree, reached in cohorts
        for stage, count in zip(STAGES, -np.diff([*reached, 0]), strict=True)
    ]
    return pd.DataFrame(rows, columns=["sex", "degree", "last", "n"])


def test_the_stages_match_a_hand_count():
    table = funnel(("M", 0, [1000, 500, 250, 100]), ("F", 0, [1000, 400, 200, 40]))
    result = ce.audit_data(table, critical=(), **ROLES)
    rows = result.funnel.xs("F", level="sex")
    assert rows.index.tolist() == STAGES[1:]
    assert rows["size"].tolist() == [1000, 400, 200]
    assert rows.unexplained.tolist() == pytest.approx([-0.1, 0, -0.2])
    # Of the 100 lost at first a fifth would be hired, and 40 more are lost at the end.
    assert rows.accounts_for.tolist() == pytest.approx([-0.02, 0, -0.04])
    assert result.gaps.unexplained["F"] == pytest.approx(-0.06)
    assert result.groups.impact_ratio["F"] == pytest.approx(0.4)
    assert "screened (-2.0 points) and hired (-4.0 points)" in result.verdict
    assert "At which stage" in result.to_html()


def test_a_fair_stage_is_not_blamed_for_whom_an_earlier_one_let_through():
    # Only women with a degree lose, at screening, and they are those who would go on to be hired.
    men = ("M", 1, [1000, 800, 640, 320]), ("M", 0, [1000, 500, 100, 10])
    women = ("F", 1, [500, 200, 160, 80]), ("F", 0, [1500, 750, 150, 15])
    result = ce.audit_data(funnel(*men, *women), critical="degree", **ROLES)
    assert result.funnel.accounts_for.tolist() == pytest.approx([-80 / 2000, 0, 0])
    assert result.gaps.unexplained["F"] == pytest.approx(-80 / 2000)


def test_stages_that_cancel_are_a_finding():
    table = funnel(("M", 0, [1000, 600, 300, 100]), ("F", 0, [1000, 300, 150, 100]))
    result = ce.audit_data(table, critical=(), **ROLES)
    assert result.funnel.accounts_for.tolist() == pytest.approx([-0.05, 0, 0.05])
    assert result.verdict.startswith("Unexplained gap found at a stage")
    assert "in reaching screened" in result.verdict


def test_a_parts_error_is_that_of_repeated_samples():
    chances = {"M": [0.5, 0.25, 0.15, 0.1], "F": [0.6, 0.2, 0.16, 0.04]}
    rng = np.random.default_rng(0)
    men, women = (rng.multinomial(1000, chances[sex], 20_000)[:, ::-1].cumsum(1) for sex in "MF")
    first = (women[:, 2] - men[:, 2]) / 1000 * men[:, 0] / men[:, 2]
    table = funnel(("M", 0, [1000, 500, 250, 100]), ("F", 0, [1000, 400, 200, 40]))
    result = ce.audit_data(table, critical=(), **ROLES)
    low, high = result.interval("accounts_for", group=("screened", "F"))
    assert (high - low) / 2 == pytest.approx(1.96 * first.std(), rel=0.03)


def test_a_stage_that_few_or_none_reach():
    men = "M", 0, [100, 50, 25, 10]
    few = ce.audit_data(funnel(men, ("F", 0, [100, 40, 3, 1])), critical=(), **ROLES).funnel
    assert few.observed.isna().tolist() == [False, False, True]
    none = ce.audit_data(funnel(men, ("F", 0, [100, 40, 0, 0])), critical=(), **ROLES).funnel
    assert none.accounts_for.tolist() == pytest.approx([-0.02, -0.08, 0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stages": STAGES[1:]}, "stages: there is no stage 'applied'"),
        ({"stages": [*STAGES, "hired"]}, "each once"),
        ({"favourable": "screened"}, "the last is favourable"),
    ],
)
def test_bad_input(options, cause):
    table = funnel(("M", 0, [100, 50, 25, 10]), ("F", 0, [100, 40, 20, 4]))
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.audit_data(table, critical=(), **ROLES | options)


def test_people_who_are_dropped_leave_plain_data():
    table = funnel(
        ("M", 0, [100, 50, 25, 10]), ("F", 0, [100, 40, 20, 4]), ("F", None, [9, 5, 3, 1])
    )
    result = ce.audit_data(table, critical="degree", missing="drop", **ROLES)
    assert json.loads(json.dumps(result.to_dict()))["dropped"] == 9


def test_the_command(run, tmp_path):
    funnel(("M", 0, [100, 50, 25, 10]), ("F", 0, [100, 40, 20, 4])).to_csv(tmp_path / "t.csv")
    flags = f"--protected sex --output last --counts n --reference M --stages {','.join(STAGES)}"
    printed = run("audit-data", tmp_path / "t.csv", "--critical", "", "--json", *flags.split())[1]
    parts = [row["accounts_for"] for row in json.loads(printed)["funnel"]]
    assert parts == pytest.approx([-0.02, 0, -0.04])


def test_a_numbers_gap_in_per_cent_and_in_standard_deviations():
    table = pd.DataFrame({"sex": list("FFMM") * 100, "y": [88, 104, 92, 108] * 100})
    roles = {"protected": "sex", "output": "y", "critical": (), "reference": "M"}
    row = ce.audit_data(table, **roles).gaps.loc["F"]
    assert (row.relative, row.standardised) == pytest.approx((-0.04, -4 / table.y.std()))
    # By the delta method, for a ratio of two independent means.
    error = 0.96 * np.hypot(8 / 96, 8 / 100) / np.sqrt(199)
    assert row.relative_upper - row.relative == pytest.approx(1.966 * error, rel=0.01)
    signed = ce.audit_data(table.assign(y=table.y - 100), **roles)
    assert "relative" not in signed.gaps
    assert "0.48 of a standard deviation" in " ".join(str(signed).split())
