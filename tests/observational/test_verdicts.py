"""Each sentence of a verdict must be true of the table, and say what could overturn it."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import causalexempt as ce


def audit(frame, **options):
    counts = "n" if "n" in frame else None
    return ce.audit_data(frame, protected="z", output="y", critical="x", counts=counts, **options)


def hired(**groups):
    """Each group as (hired, size), with a feature that says nothing."""
    rows = [(z, y, n) for z, (got, size) in groups.items() for y, n in ((1, got), (0, size - got))]
    return pd.DataFrame(rows, columns=["z", "y", "n"]).assign(x=0)


def test_a_group_that_is_given_away_is_not_cleared():
    table = hired(F=(30, 100), M=(54, 100))
    for strata in ("exact", "learned"):
        found = audit(table.assign(x=table.z), strata=strata)
        assert not found.verdict.startswith("No ")
        assert "the critical features ('x') give the group away" in found.verdict
        assert found.gaps.loc["M", ["gap", "unmatched"]].tolist() == pytest.approx([0.24, 1])
        assert np.isnan(found.gaps.loc["M", "unexplained"])


def rule_on(written):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=1000)
    x = rng.integers(700, size=1000) + 300 * z
    return pd.DataFrame({"z": z, "y": x > 500, "x": [written(int(number)) for number in x]})


def date(day):
    return pd.Timestamp("2020-01-01") + pd.Timedelta(days=day)


@pytest.mark.parametrize(
    ("written", "decimal"),
    [
        (date, "."),
        (lambda day: f"{date(day):%m/%d/%Y}", "."),
        (lambda amount: f"{37 * amount:,}.50 €".translate(str.maketrans(".,", ",.")), ","),
    ],
)
def test_a_rule_on_a_date_or_an_amount_is_not_accused(written, decimal):
    found = audit(rule_on(written), decimal=decimal)
    assert found.strata == "learned"
    assert found.p_value > 0.05


def test_a_rule_on_a_scale_that_is_read_as_hundreds_of_labels_is_not_accused():
    assert audit(rule_on("No. {}".format)).verdict.startswith("No unexplained gap detected (")


def jobs(count, people, direct=0.0):
    """Decisions by a job, whose number says nothing of it, a score, and ``direct`` times z."""
    rng = np.random.default_rng(0)
    job, men = rng.integers(count, size=people), rng.uniform(0.1, 0.9, count)
    z, score = rng.random(people) < men[job], rng.normal(size=people)
    y = 6 * (men[job] - 0.5) + score + direct * (z - 0.5) > 0
    return pd.DataFrame({"z": z, "y": y, "job": job, "score": score, "by_job": men[job] > 0.5})


def test_a_rule_on_numeric_codes_is_not_accused():
    found = ce.audit_data(jobs(300, 1200), protected="z", output="by_job", critical="job")
    assert found.verdict.startswith("No unexplained gap detected (")
    assert found.interval("visible_non_exempt")[0] == 0


@pytest.mark.parametrize("count", [100, 600])
def test_numeric_codes_beside_a_score_accuse_the_guilty_alone(count):
    innocent, guilty = (
        ce.audit_data(
            jobs(count, 800, direct), protected="z", output="y", critical=["job", "score"]
        )
        for direct in (0.0, 2.0)
    )
    assert guilty.verdict.startswith("Unexplained gap found (p < 0.001)")
    assert min(innocent.gaps.p_value.item(), innocent.p_value, innocent.conditional_p_value) > 0.05
    assert innocent.interval("visible_non_exempt")[0] == 0
    assert innocent.interval("visible_exempt")[1] > innocent.visible


def test_a_rule_on_hundreds_of_codes_is_not_accused():
    rng = np.random.default_rng(0)
    job, men = rng.integers(400, size=3000), rng.uniform(0.2, 0.8, 400)
    table = pd.DataFrame({"z": rng.random(3000) < men[job], "y": men[job] > 0.5, "x": job})
    found = audit(table, as_text="x")
    assert found.verdict.startswith("No unexplained gap detected (")
    assert found.interval("visible_non_exempt")[0] == 0


@pytest.mark.parametrize(("women", "ratio"), [((10, 100), 0.1 * 29 / 27), ((0, 90), 0.0)])
def test_a_tiny_group_is_the_standard_if_there_is_no_other(women, ratio):
    groups = audit(hired(F=women, M=(27, 29)), favourable=1).groups
    assert groups["impact_ratio"].tolist() == pytest.approx([ratio, 1])
    assert groups["below_four_fifths"].tolist() == [True, False]


def test_people_of_unknown_group_are_not_the_standard():
    groups = audit(
        hired(F=(30, 100), M=(30, 100), NA=(20, 40)), missing="level", favourable=1
    ).groups
    assert groups["impact_ratio"].tolist() == pytest.approx([1, 1, 0.5 / 0.3])


def test_the_verdict_names_bands_and_dropped_people():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=2000)
    table = pd.DataFrame({"z": z, "x": rng.normal(38 + 6 * z, 6)})
    table["y"] = table.x > 50
    assert "'x' cut into bands" in audit(table, bins={"x": [35, 40, 45]}).verdict
    outcomes = hired(F=(30, 100), M=(60, 100)).assign(x=[1, None, 1, None])
    assert "leaves out 55% of the people" in audit(outcomes, missing="drop").verdict


def test_a_long_table_keeps_the_flagged_group_and_says_that_it_is_cut():
    groups = {f"g{i:02}": (50, 100) for i in range(24)} | {"last": (10, 100)}
    assert "below 4/5" in repr(audit(hired(**groups), favourable=1))
    grades = pd.DataFrame({"z": np.arange(200) % 2, "y": np.arange(200) // 20, "x": 0})
    assert "6 of 10 decisions" in audit(grades)._repr_html_()


def test_the_verdict_names_the_groups_and_adjusts_for_their_number():
    found = audit(hired(A=(500, 1000), B=(150, 500), C=(250, 500), D=(205, 500)))
    assert found.verdict.startswith(
        "Unexplained gap found (p < 0.001, adjusted for 3 comparisons). People with z = B are "
        "20.0 points less likely to get y = 1 than those with z = A and the same x"
    )
    for part in ("100 fewer of these 500", "also a gap for D (-9.0 points)", "clearly for z = B"):
        assert part in found.verdict
    expected = multipletests(found.gaps.p_value, method="holm")[1]
    assert found.gaps.p_adjusted.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("women", "start", "borderline"),
    [(490, "No ", False), (460, "No ", True), (454, "Unexp", True), (430, "Unexp", False)],
)
def test_borderline_evidence_is_called_so(women, start, borderline):
    verdict = audit(hired(F=(women, 1000), M=(500, 1000))).verdict
    assert (verdict.startswith(start), "borderline" in verdict) == (True, borderline)


def test_a_clearing_gives_the_size_that_is_ruled_out():
    # 1.96 * sqrt(2 * 0.25 / 1000) is 4.4 points.
    verdict = audit(hired(F=(500, 1000), M=(500, 1000))).verdict
    assert "below -4.4 or above +4.4 points is ruled out" in verdict


def test_three_named_decisions_have_no_gaps_until_one_is_called_good():
    table = pd.DataFrame({"z": list("FFFMMM"), "y": list("abcabc"), "x": 0, "n": [5, 5, 10] * 2})
    found = audit(table)
    assert found.gaps.empty
    assert "No gap was measured" in found.verdict
    assert audit(table, favourable=["a", "b"]).gaps["observed"].item() == 0.5
