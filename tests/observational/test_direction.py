"""Which way is good is never guessed, and Local Law 144's tables follow its text."""

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce

ROLES = {"protected": "sex", "output": "y", "critical": ()}


def test_a_denial_has_a_gap_but_no_impact_ratio_until_it_is_named():
    table = {"sex": [*"FFMM"], "y": [1, 0, 1, 0], "n": [300, 700, 200, 1800]}
    neutral, named = (ce.audit_data(table, **ROLES, counts="n", favourable=f) for f in (None, 0))
    assert neutral.gaps["gap"].item() == pytest.approx(0.2)
    assert "impact_ratio" not in neutral.groups
    assert named.groups.loc["F", "impact_ratio"] == pytest.approx(0.7 / 0.9)
    low = ce.audit_data(table, **ROLES, counts="n", favourable="low")
    assert low.groups.equals(named.groups)


@pytest.mark.parametrize("top", [8, 80])
@pytest.mark.parametrize(("favourable", "rates"), [("high", [3, 5]), ("low", [5, 3])])
def test_scoring_rates_are_on_the_good_side_of_the_median(top, favourable, rates):
    score = np.tile(np.arange(1, top + 1), 10)
    table = {"sex": np.repeat([*"FM"], len(score)), "y": np.append(score, score + top // 4)}
    found = ce.audit_data(table, **ROLES, favourable=favourable)
    assert (8 * found.impact_ratios["rate"]).tolist() == pytest.approx(rates)
    assert f"median of {top * 5 / 8 + 0.5:g}" in " ".join(found.notes)


def test_people_of_unknown_group_count_in_the_median_and_are_no_benchmark():
    score = np.concatenate([np.arange(100), np.arange(100), np.arange(1000, 1100)])
    for unknown in (None, "Prefer not to say"):
        table = {"sex": ["F"] * 100 + ["M"] * 100 + [unknown] * 100, "y": score}
        ratios = ce.audit_data(table, **ROLES, favourable="high", missing="drop").impact_ratios
        for row in ratios[["rate", "impact_ratio", "unknown"]].to_numpy():
            assert row == pytest.approx([0.25, 1, 100])
        assert len(ratios) == 2


def test_people_with_no_label_still_applied():
    hired = np.repeat([1, 0, 1, 0], [30, 70, 50, 50])
    rating = np.where(hired, np.arange(200) % 2, np.nan)
    table = {"sex": np.repeat([*"FM"], 100), "y": hired, "rating": rating}
    found = ce.audit_data(table, **ROLES, favourable=1, label="rating", missing="drop")
    assert found.groups["selection_rate"].tolist() == pytest.approx([0.3, 0.5])


def test_approval_is_not_paired_with_default():
    rows = [(sex, y, d, 10 + 20 * (y != d)) for sex in "FM" for y in (0, 1) for d in (0, 1)]
    table = pd.DataFrame(rows, columns=["sex", "y", "default", "n"])
    roles = ROLES | {"favourable": 1, "label": "default", "counts": "n"}
    with pytest.raises(ce.CausalExemptError, match="favourable_label"):
        ce.audit_data(table, **roles)
    rates = ce.audit_data(table, **roles, favourable_label=0).error_rates
    assert rates["true_positive_rate"].tolist() == pytest.approx([0.75, 0.75])


def test_the_verdict_leads_with_who_is_harmed():
    table = {"sex": [*"AABBRR"], "y": [1, 0] * 3, "n": [900, 100, 400, 600, 1000, 1000]}
    verdict = ce.audit_data(table, **ROLES, counts="n", favourable=1).verdict
    assert "People with sex = B are 10.0 points less" in verdict
    verdict = ce.audit_data(table, **ROLES, counts="n", favourable=1, reference="B").verdict
    assert "It is against people with sex = B." in verdict
