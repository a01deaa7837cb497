"""Tests, intervals and learned strata, on designs whose answers are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalexempt as ce
from benchmarks import table_designs as designs
from tests.oracle import unique_information


def audit(frame, **options):
    critical = [name for name in frame if name.startswith("x")]
    counts = "n" if "n" in frame else None
    roles = {"protected": "z", "output": "y", "critical": critical, "counts": counts}
    return ce.audit_data(frame, **roles | options)


def counted(counts):
    """A frame from counts[z, y, x]."""
    z, y, x = np.indices(np.shape(counts)).reshape(3, -1)
    return pd.DataFrame({"z": z, "y": y, "x": x, "n": np.ravel(counts)})


INNOCENT = [design for design in designs.INNOCENT if design is not designs.counterfactually_fair]


@cache
def innocent_audit(design):
    return audit(design(np.random.default_rng(0), 1000))


@pytest.mark.parametrize("design", INNOCENT)
def test_innocent_models_are_not_accused(design):
    result = innocent_audit(design)
    # One verdict in twenty is a finding by chance, so the designs share the level.
    assert min(result.evidence.p_values) > 0.05 / len(INNOCENT)
    assert "Non-exempt bias found" not in result.verdict
    assert result.p_value > 0.05
    assert result.interval("visible_non_exempt")[0] == 0
    assert "fair" not in repr(result).lower()
    assert result.conditional_p_value >= 0.01


def test_innocent_models_get_a_finding_no_more_often_than_by_chance():
    verdicts = [innocent_audit(design).verdict for design in INNOCENT]
    findings = sum(not verdict.startswith("No unexplained gap detected") for verdict in verdicts)
    assert findings <= stats.binom.ppf(0.95, len(INNOCENT), 0.05) == 1


def test_a_fair_rule_on_a_biased_feature_has_a_true_gap():
    # The rule is talent > 0, and x is talent + z. At the same x, the reference is selected if the
    # member's talent is above -1. So the gap is -P(-1 < talent < 0), though Uni is 0.
    result = audit(designs.counterfactually_fair(np.random.default_rng(0), 1000), reference=0)
    gap = result.gaps.loc[1]
    assert gap.unexplained_lower < stats.norm.cdf(-1) - 0.5 < gap.unexplained_upper < 0
    assert result.verdict.startswith("Unexplained gap found")
    assert result.conditional_p_value < 0.01 < 0.05 < result.p_value
    assert result.interval("visible_non_exempt")[0] == 0
    assert "fair" not in repr(result).lower()


def test_a_direct_shift_is_found_and_covered():
    result = audit(designs.best_rule(np.random.default_rng(0), 4000, direct=0.3))
    low, high = result.interval("visible_non_exempt")
    assert 0 < low < designs.true_unique(0.3) < high < 4 * low
    assert result.verdict.startswith("Unexplained gap found (p < 0.001)")
    assert "Non-exempt bias found (p < 0.001)" in result.verdict
    assert result.sensitivity.keys() == {"coarser", "finer", "placebo"}


def test_intervals_hold_where_the_groups_mix_is_poorly_learned():
    truth = designs.true_unique_beside_jobs(1.5)
    for seed in range(4):
        result = audit(designs.job_codes_and_score(np.random.default_rng(seed), 600, direct=1.5))
        low, high = result.interval("visible_non_exempt")
        assert low < truth < high
        assert result.verdict.startswith("Unexplained gap found (p < 0.001)")


@pytest.mark.parametrize("direct", [0.0, 0.1])
def test_size_and_coverage_at_and_beyond_the_boundary(direct):
    p_zx = np.array([[4, 3, 2, 1], [1, 2, 3, 4]]) / 20
    selected = np.array([[0, 0, 0.5, 1], [0, 0, 0.5 + 5 * direct, 1]])
    selected[1, 1] = 4 * direct
    joint = np.stack([p_zx * (1 - selected), p_zx * selected], axis=1)
    truth = max(unique_information(joint.sum(2), p_zx), 0) if direct else 0.0
    rng, found, covered = np.random.default_rng(0), 0, 0
    for _ in range(60):
        result = audit(counted(rng.multinomial(1000, joint.ravel()).reshape(joint.shape)))
        low, high = result.interval("visible_non_exempt")
        found, covered = found + (result.p_value <= 0.05), covered + (low <= truth <= high)
    assert covered >= 55
    assert found >= 48 if direct else found <= 4


def test_bias_that_no_pair_of_groups_shows():
    # X tells each group from the rest in part, and the decision does so better for no single one.
    p_zx = np.array([[6, 0, 0, 4], [0, 6, 0, 4], [0, 0, 6, 4]]) / 30
    p_zy = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 6
    result = audit(counted(np.round(p_zy[:, :, None] * p_zx[:, None] * 9000).astype(int)))
    assert result.visible_non_exempt == pytest.approx(unique_information(p_zy, p_zx), abs=1e-6)
    assert result.p_value < 0.001


def test_a_disparity_that_reverses_with_a_continuous_feature():
    rng = np.random.default_rng(0)
    z, x = rng.integers(2, size=1000), rng.normal(size=1000)
    result = audit(designs.frame(z, z ^ (x > 0), x))
    assert result.conditional > 0.85
    assert result.conditional_p_value < 1e-6 < 0.05 < result.p_value
    assert "differences that may cancel" in result.verdict


def test_a_pattern_that_needs_trees():
    result = audit(designs.boxes(np.random.default_rng(0), 3000))
    assert result.p_value > 0.05
    assert result.visible_non_exempt < 0.03 * result.visible


def test_the_placebo_is_thrown_for_each_person_and_not_each_row():
    rng = np.random.default_rng(0)
    rates = np.array([[0.7, 0.3], [0.4, 0.6]])[:, :, None] * np.full(12, 1 / 24)
    frame = counted(rng.multinomial(50_000, rates.ravel()).reshape(2, 2, 12))
    result = audit(frame, strata="learned")
    assert result.sensitivity["placebo"] == pytest.approx(result.visible, rel=0.03)


def test_the_seed_decides_the_answer():
    frame = designs.noisy_rule(np.random.default_rng(0), 300)
    first, shuffled = audit(frame), audit(frame.sample(frac=1, random_state=0))
    assert first.to_dict() == shuffled.to_dict()
    one, other = (audit(frame, seed=seed, learner="constant") for seed in (0, 1))
    assert one.interval("visible") != other.interval("visible")


def test_continuous_labels_and_further_columns_are_learned_too():
    rng = np.random.default_rng(0)
    z, x, noise = rng.integers(2, size=(3, 2000))
    frame = pd.DataFrame({"z": z, "x": x, "e": z + rng.normal(size=2000), "t": rng.random(2000)})
    result = audit(frame.assign(y=(frame.e > 0.5) ^ (noise * x > 0)), also_given="e", label="t")
    assert result.strata == "exact"
    assert result.interval("conditional_extended")[0] == 0 < result.interval("conditional")[0]
    low, high = result.interval("equalized_odds")
    assert 0 < low < result.visible < high


def test_bits_in_people():
    # 300 places. A rule that favours x = 1 fills 250 from there, with 50 of group 0 among them,
    # and 50 from x = 0, where group 0 is 2 in 3. Group 0 got 60.
    result = audit(counted([[[490, 0], [10, 50]], [[210, 0], [40, 200]]]), favourable=1)
    rows = result.groups
    assert rows["shortfall"].tolist() == pytest.approx([50 + 50 * 2 / 3 - 60, 0])
    assert rows["impact_ratio"].tolist() == pytest.approx([(60 / 550) / (240 / 450), 1])
    assert rows["below_four_fifths"].tolist() == [True, False]
    katz = stats.contingency.relative_risk(60, 550, 240, 450).confidence_interval()
    assert rows.loc[0, ["impact_ratio_lower", "impact_ratio_upper"]].tolist() == pytest.approx(
        katz, abs=0.003
    )
    assert result.non_exempt_share == pytest.approx(result.visible_non_exempt / result.visible)
    reverse = audit(counted([[[490, 0], [10, 50]], [[210, 0], [40, 200]]]), favourable=0)
    assert reverse.groups["shortfall"].tolist() == pytest.approx([0, 70 / 3])


def test_tiny_groups_are_flagged_when_they_set_the_standard():
    frame = counted([[[50], [50]], [[60], [40]], [[0], [3]]]).assign(w=[0, 0, 1, 1, 1, 1])
    result = audit(frame, protected=["z", "w"], favourable=1, min_group=1)
    assert result.groups["tiny"].tolist() == [False, False, True]
    assert result.groups["impact_ratio"].tolist() == pytest.approx([0.5, 0.4, 1])
    # Three of three happens one time in eight at a rate of a half.
    assert result.groups["impact_ratio_upper"].iloc[0] > 1
    assert any("'2, 1' has the highest rate" in note for note in result.notes)
    assert result.marginal_groups.loc[("w", 1), "selection_rate"] == pytest.approx(43 / 103)
    assert any("fewer than 30" in note and "'2, 1'" in note for note in result.notes)


def test_the_detectable_effect_has_four_fifths_power_in_the_plain_case():
    # With nothing critical this is the test of two rates, where 2 n ln 2 MI is about chi-squared.
    result = audit(counted(np.full((2, 2, 1), 2500)))
    needed = (stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) ** 2 / (2 * 10_000 * np.log(2))
    assert result.detectable == pytest.approx(needed, rel=0.15)
    few = audit(counted(np.ones((2, 2, 1), int)), min_group=1)
    assert few.detectable is None
    assert "to rule out even a large gap" in few.verdict


def test_a_feature_that_gives_the_group_away_is_named():
    frame = counted([[[400, 5], [100, 5]], [[5, 100], [5, 400]]]).assign(x2=1)
    assert any("given away by 'x':" in note for note in audit(frame).notes)


def test_an_unclear_favourable_decision_is_not_guessed():
    frame = counted(np.full((2, 2, 1), 50))
    result = audit(frame.assign(y=frame.y + 1))
    assert result.favourable == ()
    assert "impact_ratio" not in result.groups
    assert audit(frame.assign(y=frame.y + 1), favourable="1").favourable == ("1",)
