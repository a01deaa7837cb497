"""Nothing that we write gives away a few people, or obeys a user's control characters."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import causalexempt as ce
from causalexempt.report.exports import export_frame

ROLES = {"protected": "sex", "critical": (), "favourable": "high"}


def staff(pay_of_one):
    rng = np.random.default_rng(0)
    sites = np.repeat([*"abc", *"abc", "a"], [1, 20, 40, 30, 30, 30, 1])
    table = pd.DataFrame({"sex": np.repeat([*"FMX"], [61, 90, 1]), "site": sites})
    return table.assign(pay=np.append(rng.normal(4000, 100, 151), pay_of_one))


@pytest.mark.parametrize(
    "audit",
    [
        lambda table: ce.audit_data(table, output="pay", **ROLES),
        lambda table: ce.audit_model(lambda x: x["pay"], table, **ROLES, num_draws=1, tol=0.7),
    ],
)
def test_nothing_depends_on_the_pay_of_a_group_of_one(audit):
    first, second = (audit(staff(pay)) for pay in (7318.0, 12.0))
    assert first.to_html() == second.to_html()
    assert json.dumps(first.to_dict()) == json.dumps(second.to_dict())
    assert first.groups.loc["X"].dropna().to_dict() == {"size": 1, "tiny": True}


def test_no_total_gives_a_small_slice_back():
    table = staff(0.0)
    slices = ce.audit_data(table, output="pay", by="site", **ROLES).slices
    assert slices["size"].tolist() == [1, 20, 40]
    assert slices["observed"].notna().tolist() == [False, False, True]
    shown = ce.audit_data(table, output="pay", by="site", min_group=1, **ROLES).slices
    assert shown.loc[("a", "F"), "observed"] == pytest.approx(table["pay"][0])


def test_control_characters_are_escaped():
    table = staff(0.0).replace("F", "\x1b[2J\u202eF")
    found = ce.audit_data(table, output="pay", **ROLES)
    for text in (str(found), found.verdict, found.to_html()):
        assert not {"\x1b", "\u202e"} & set(text)
    assert r"\x1b[2J\u202eF" in str(found)


def test_a_workbook_keeps_identifiers_and_opens(tmp_path):
    index = pd.Index([10**18 + 1, 10**18 + 2], name="id")
    export_frame(pd.DataFrame({"job": ["a\uffffb", "c"]}, index), tmp_path / "people.xlsx")
    _, *rows = openpyxl.load_workbook(tmp_path / "people.xlsx").active.values
    assert [int(row[0]) for row in rows] == index.tolist()
    with pytest.raises(ce.CausalExemptError, match=r"\.csv"):
        export_frame(pd.DataFrame(index=range(2**20)), tmp_path / "people.xlsx")
