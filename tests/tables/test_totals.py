"""A name that looks like a total stops no audit from a column with no role, but is pointed out."""

import json

import pandas as pd
import pytest

import causalexempt as ce

STAFF = pd.DataFrame(
    {
        "employer": ["Shell", "Total", "BP"] * 20,
        "sex": ["F", "M"] * 30,
        "hired": [0, 1, 1, 1] * 15,
        "people": 2,
    }
)
ROLES = {"protected": "sex", "output": "hired", "favourable": 1, "reference": "M"}
NOTE = "Column 'employer' says 'Total' in 20 rows"


@pytest.mark.parametrize("form", ["frame", "file"])
@pytest.mark.parametrize("features", [(), "employer"])
def test_an_employer_called_total_is_counted(tmp_path, form, features):
    STAFF.to_csv(tmp_path / "staff.csv", index=False)
    data = STAFF if form == "frame" else tmp_path / "staff.csv"
    result = ce.audit_data(data, critical=(), features=features, **ROLES)
    assert (result.people, result.gaps.loc["F", "gap"]) == (60, pytest.approx(-0.5))
    assert NOTE in " ".join(result.notes)
    assert NOTE not in result.verdict


def test_with_counts_the_doubt_is_part_of_the_verdict():
    assert NOTE in ce.audit_data(STAFF, critical=(), counts="people", **ROLES).verdict
    settled = ce.audit_data(STAFF, critical=(), counts="people", as_text="employer", **ROLES)
    assert NOTE not in " ".join(settled.notes)


def test_rows_that_add_up_the_others_are_refused_in_any_column():
    firms = STAFF[STAFF["employer"] != "Total"]
    totals = firms.groupby(["sex", "hired"], as_index=False)["people"].sum()
    table = pd.concat([firms, totals.assign(employer="Total")])
    with pytest.raises(ce.CausalExemptError, match="a total is not a person"):
        ce.audit_data(table, critical=(), counts="people", **ROLES)


def test_a_total_in_a_column_with_a_role_is_refused():
    with pytest.raises(ce.CausalExemptError, match=f"{NOTE}.*as_text"):
        ce.audit_data(STAFF, critical="employer", **ROLES)


def test_a_model_may_read_that_employer(run, tmp_path):
    STAFF.to_csv(tmp_path / "staff.csv", index=False)
    (tmp_path / "model.py").write_text("def model(x): return x['employer'] == 'Total'")
    files = tmp_path / "model.py", tmp_path / "staff.csv"
    code, out, _ = run("audit-model", *files, "--protected", "sex", "--critical", "", "--json")
    assert (code, json.loads(out)["people"]) == (0, 60)
