"""Impact ratios as the rules define them, error rates, and the export of frames."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, true_positive_rate
from sklearn.metrics import precision_score
from statsmodels.stats.proportion import proportion_confint

import causalexempt as ce

HIRES = [
    ("F", "A", 30, 100),
    ("F", "B", 20, 100),
    ("M", "A", 200, 400),
    ("M", "B", 120, 390),
    ("M", "C", 9, 10),
    (None, "A", 1, 7),
    ("F", None, 1, 5),
]


@pytest.mark.parametrize("missing", ["level", "drop"])
def test_the_tables_of_local_law_144(missing):
    rows = [(*key, y, n) for *key, got, size in HIRES for y, n in ((1, got), (0, size - got))]
    table = pd.DataFrame(rows, columns=["sex", "race", "hired", "n"])
    roles = {"protected": ["sex", "race"], "output": "hired", "critical": (), "counts": "n"}
    found = ce.audit_data(table, missing=missing, favourable=1, **roles).impact_ratios
    unknown = found.unknown.groupby("attribute").first().to_dict()
    assert unknown == {"sex": 7, "race": 5, "sex x race": 12}
    both = found.loc["sex x race"]
    assert both.selected.tolist() == [30, 20, 200, 120, 9]
    assert both.impact_ratio.tolist() == pytest.approx(
        np.array([0.3, 0.2, 0.5, 120 / 390, 0.9]) / 0.9
    )
    assert both.under_2_percent.tolist() == [False] * 4 + [True]
    without = [0.6, 0.4, 1, 240 / 390, np.nan]
    assert both.impact_ratio_without_small.tolist() == pytest.approx(without, nan_ok=True)
    # Women of unknown race count among the women, even if they are dropped from the gaps.
    women = 51 / 205
    assert found.loc[("sex", "F"), "impact_ratio"] == pytest.approx(women / (329 / 800))


def test_a_batch_in_which_nobody_is_selected():
    table = pd.DataFrame({"z": ["F", "M"] * 50, "score": np.linspace(0, 0.4, 100), "hired": "no"})
    for options in (
        {"output": "score", "threshold": 0.5, "favourable": "> 0.5"},
        {"output": "hired", "favourable": "yes"},
    ):
        found = ce.audit_data(table, protected="z", critical=(), **options)
        assert found.groups.selection_rate.tolist() == [0, 0]
        assert "<img" in found.to_html()


@pytest.fixture(scope="module")
def scored():
    rng = np.random.default_rng(0)
    z, score = rng.choice(["=1+1", "b\x01"], 900), rng.random(900)
    return pd.DataFrame({"@z": z, "score": score, "repaid": rng.random(900) < score})


def audit(table, **options):
    roles = {"protected": "@z", "output": "score", "critical": (), "label": "repaid"}
    return ce.audit_data(table, **roles | options)


def test_error_rates_match_fairlearn(scored):
    found = audit(scored, threshold=0.6, favourable="> 0.6").error_rates
    metrics = {
        "true_positive_rate": true_positive_rate,
        "false_positive_rate": false_positive_rate,
        "positive_predictive_value": precision_score,
    }
    decided = scored.score > 0.6
    expected = MetricFrame(
        metrics=metrics, y_true=scored.repaid, y_pred=decided, sensitive_features=scored["@z"]
    )
    assert found[list(metrics)].to_numpy() == pytest.approx(expected.by_group.to_numpy())
    of_repaid = decided[scored.repaid & (scored["@z"] == "=1+1")]
    ends = found.loc["=1+1", ["true_positive_rate_lower", "true_positive_rate_upper"]]
    assert ends.tolist() == pytest.approx(
        proportion_confint(of_repaid.sum(), len(of_repaid), method="wilson"), abs=1e-4
    )


def test_a_score_is_calibrated_by_decile(scored):
    expected = scored.repaid.groupby(
        [scored["@z"], pd.qcut(scored.score, 10)], observed=True
    ).mean()
    found = audit(scored)
    assert found.calibration.outcome.tolist() == pytest.approx(expected.tolist())
    assert found.error_rates.empty


def test_exports_keep_text_as_text(scored, tmp_path):
    found = audit(scored, reference="b\x01", favourable="high")
    found.to_csv(tmp_path / "gaps.csv")
    read = pd.read_csv(tmp_path / "gaps.csv", index_col=0)
    assert (read.index.name, read.index.tolist()) == ("'@z", ["'=1+1"])
    assert read.to_numpy() == pytest.approx(found.gaps.to_numpy(), nan_ok=True)
    found.to_excel(tmp_path / "audit.xlsx")
    book = openpyxl.load_workbook(io.BytesIO((tmp_path / "audit.xlsx").read_bytes()))
    assert {"gaps", "impact_ratios", "calibration", "groups", "bits", "notes"} <= {*book.sheetnames}
    assert [(cell.value, cell.data_type) for cell in book["gaps"]["A"]] == [
        ("@z", "s"),
        ("=1+1", "s"),
    ]
    assert book["gaps"]["C2"].value == pytest.approx(found.gaps.observed.item())
    with pytest.raises(ce.CausalExemptError, match="no frame 'slices'"):
        found.to_csv(tmp_path / "slices.csv", "slices")


def test_calibration_withholds_the_outcome_of_a_few_people_and_of_one_more_cell():
    grade = np.repeat([1, 2, 3, 1, 2, 3], [1, 6, 20, 10, 10, 10])
    table = {"z": ["F"] * 27 + ["M"] * 30, "grade": grade, "sales": np.arange(57) * 1.5}
    found = ce.audit_data(table, protected="z", output="grade", critical=(), label="sales")
    assert found.calibration["size"].tolist() == [1, 6, 20, 10, 10, 10]
    assert found.calibration.outcome.isna().tolist() == [True, True] + [False] * 4


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("output", "favourable"), [("hired", "yes"), ("score", "high")])
def test_people_with_no_critical_feature_still_applied(output, favourable, weights):
    score = np.arange(120.0)
    table = pd.DataFrame({"z": list("FMM") * 40, "score": score, "w": 1.0 + (score < 30)})
    table["hired"] = np.where(score > 70, "yes", "no")
    table["x"] = np.where((score < 30) & (table.z == "F"), np.nan, 1)
    mass = table.w if weights else table.w * 0 + 1
    median = np.median(score.repeat(mass.astype(int)))
    good = score > (70 if output == "hired" else median)
    roles = {"protected": "z", "output": output, "critical": "x", "weights": weights}
    found = ce.audit_data(table, **roles, favourable=favourable, missing="drop")
    expected = (mass * good).groupby(table.z).sum() / mass.groupby(table.z).sum()
    assert found.impact_ratios.rate.tolist() == pytest.approx(expected.tolist())
    assert (found.dropped, found.impact_ratios["size"].tolist()) == (10, [40, 80])


def test_error_rates_do_not_give_a_few_people_away():
    rows = [("F", 1, 1, 2), ("F", 1, 0, 1), ("F", 0, 1, 20), ("F", 0, 0, 30)]
    rows += [("M", 1, 1, 30), ("M", 1, 0, 10), ("M", 0, 1, 10), ("M", 0, 0, 50)]
    table = pd.DataFrame(rows, columns=["sex", "hired", "able", "n"])
    roles = {"protected": "sex", "output": "hired", "critical": (), "counts": "n"}
    errors = ce.audit_data(table, label="able", favourable=1, **roles).error_rates
    assert errors.loc["F"].drop("size").isna().all()
    assert errors.true_positive_rate["M"] == 30 / 40


def test_the_verdict_names_a_group_that_is_dropped_whole():
    table = pd.DataFrame(
        {"sex": list("FMX") * 20, "hired": [0, 1] * 30, "grade": [1, 1, None] * 20}
    )
    found = ce.audit_data(table, protected="sex", output="hired", critical="grade", missing="drop")
    assert "Everyone of 'X' lacks a value" in found.verdict
