"""Workbooks and sets of Parquet files give what the same table gives as a frame."""

import pandas as pd
import pytest

import causalexempt as ce

TABLE = pd.DataFrame(
    {"sex": ["F", "M", "M", "F"] * 10, "hired": [0, 1, 1, 1] * 10, "test": [0.5, 1, 0.5, 1] * 10}
)


def fingerprint(data, **options):
    return ce.audit_data(
        data, protected="sex", output="hired", critical="test", **options
    ).fingerprint


def test_a_workbook_with_a_title_and_several_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        TABLE.to_excel(book, sheet_name="2024", index=False, startrow=2)
        book.sheets["2024"]["A1"] = "Hires"
        TABLE.head(8).to_excel(book, sheet_name="2025", index=False)
    assert fingerprint(path, sheet="2024", skip=2) == fingerprint(TABLE)
    assert fingerprint(path, sheet="2025", decimal=",", min_group=1) == fingerprint(
        TABLE.head(8), min_group=1
    )
    assert fingerprint(TABLE.head(8), min_group=1) != fingerprint(TABLE)
    for options, cause in [({}, "sheets '2024', '2025'"), ({"sheet": "2024"}, "skip=")]:
        with pytest.raises(ce.CausalExemptError, match=cause):
            fingerprint(path, **options)


def test_a_pattern_of_parquet_files_is_read_by_column_name(tmp_path):
    TABLE[:15].to_parquet(tmp_path / "a[1].parquet")
    TABLE[15:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    assert fingerprint(tmp_path / "*.parquet") == fingerprint(TABLE)
    assert fingerprint(tmp_path / "a[1].parquet") == fingerprint(TABLE[:15])
    TABLE[:3].drop(columns="test").to_parquet(tmp_path / "c.parquet")
    with pytest.raises(ce.CausalExemptError, match="'test' is missing in 3 rows"):
        fingerprint(tmp_path / "*.parquet")
    with pytest.raises(ce.CausalExemptError, match="does not exist"):
        fingerprint(tmp_path / "d*.parquet")
