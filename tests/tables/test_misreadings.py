"""What could be misread is read rightly, or refused with its cause."""

import gzip

import openpyxl
import pandas as pd
import polars as pl
import pytest

from causalexempt import CausalExemptError, audit_data
from causalexempt.tables.cells import read_cells
from causalexempt.tables.columns import Spelling
from causalexempt.tables.copies import zstd
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import Layout


def values(data, role="output", **options):
    return read_cells(data, {"x": role}, **options).frame["x"].tolist()


@pytest.fixture(params=["frame", "file"])
def source(request, tmp_path):
    def table_of(cells):
        if request.param == "frame":
            return {"x": cells}
        pd.DataFrame({"y": "a", "x": cells}).to_csv(tmp_path / "t.csv", sep=";", index=False)
        return tmp_path / "t.csv"

    return table_of


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["950", "1.400"], ",", [950, 1400]),
        (["950", "1.400,50 €"], ",", [950, 1400.5]),
        (["$1,200.50", "-$3"], ".", [-3, 1200.5]),
        (["87%", "5.5 %"], ".", [5.5, 87]),
        (["3", "2.125"], ".", [2.125, 3]),
        (["1.400", "2.100"], ".", [1.4, 2.1]),
        (["1.400", "2.100"], ",", [1400, 2100]),
        (["1.400", "2.15"], None, [1.4, 2.15]),
        (["1.400", "0.150"], None, [0.15, 1.4]),
        (["1.400", "1200"], None, [1.4, 1200]),
        (["1", "40", "60", "99"], ".", [1, 40, 60, 99]),
    ],
)
def test_numbers(source, cells, decimal, expected):
    assert values(source(cells), spelling=Spelling(decimal=decimal)) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["950", "1.400"], "thousands"),
        (["$950", "$1.400"], "thousands"),
        (["1.400", "2.100"], "thousands.*--decimal"),
        (["0", "0", "1.400", "NA"], "thousands"),
        ([20.5, 45.5, 80.5, 999999], "999999"),
        (["$1", "$2", "Unknown"], "'Unknown'"),
        ([20, 45, 80, 8888], "8888"),
        ([-99, 1, 2, 3], "-99"),
    ],
)
@pytest.mark.parametrize("cut", [None, 61])
def test_what_is_in_doubt(source, cells, cause, cut):
    bands = cut and {"x": Bands(cut, "threshold")}
    with pytest.raises(CausalExemptError, match=cause):
        values(source(cells), bands=bands, missing="drop")


def test_a_code_is_seen_in_a_file_that_is_cut_into_bands(tmp_path):
    (tmp_path / "t.csv").write_text("x\n20\n45\n80\n8888\n")
    with pytest.raises(CausalExemptError, match="8888"):
        values(tmp_path / "t.csv", "protected", bands={"x": Bands(61, "bins")})


@pytest.mark.parametrize(
    "cells", [[1.5, 2.5, 3.5, 10.5, 500.5, 999], ["1", "1.400", "2.5", "3.125", "9", "950"]]
)
def test_bands_hide_nothing_that_would_settle_a_doubt(source, cells):
    assert values(source(cells), bands={"x": Bands(2, "threshold")}) == ["<= 2", "> 2"]


def test_a_full_stop_is_in_no_doubt_where_the_unit_changes_nothing(source):
    assert values(source(["1.400", "2.100"]), "critical") == [1.4, 2.1]
    for cells, bands in [(["1.400", "950"], None), (["1.400", "2.100"], {"x": Bands(2, "bins")})]:
        with pytest.raises(CausalExemptError, match="thousands"):
            values(source(cells), "critical", bands=bands)


def test_amounts_are_no_categories_though_most_people_give_none(source):
    with pytest.raises(CausalExemptError, match="holds numbers, but has 'refused' in 200 rows"):
        values(source([*map(str, range(100)), *["refused"] * 200]), "critical")


def test_a_question_mark_is_no_group_to_compare_with():
    table = {"sex": [*"??FFMM"], "hired": [1, 0] * 3, "n": [90, 10, 20, 20, 25, 25]}
    roles = {"protected": "sex", "output": "hired", "counts": "n", "favourable": 1}
    found = audit_data(table, critical=(), **roles)
    assert found.reference == "M"
    assert found.impact_ratios["impact_ratio"].tolist() == [1, 1]


def test_a_typed_number_marks_no_thousands(tmp_path):
    table = pd.DataFrame({"x": [1.125, 950]})
    table.to_excel(tmp_path / "t.xlsx")
    table.to_parquet(tmp_path / "t.parquet")
    for data in (table.astype(object), tmp_path / "t.xlsx", tmp_path / "t.parquet"):
        assert values(data) == [1.125, 950]
        assert values(data, bands={"x": Bands(2, "threshold")}) == ["<= 2", "> 2"]


def test_the_words_for_a_gap_among_numbers_are_named(source):
    with pytest.raises(CausalExemptError, match=r"missing in 2 rows .written 'NA', 'null'"):
        values(source(["0.5", "NA", "null"]))


def test_a_parquet_file_keeps_the_order_of_its_categories(tmp_path):
    scale = ["low", "middle", "unused", "high"]
    risks = ["high", "low", "middle"]
    pd.DataFrame({"x": pd.Categorical(risks, scale, True)}).to_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"x": risks}, schema={"x": pl.Enum(scale)}).write_parquet(tmp_path / "b.parquet")
    for name in "ab*":
        assert values(tmp_path / f"{name}.parquet") == ["low", "middle", "high"]
    pd.DataFrame({"x": pd.Categorical(risks, risks, True)}).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(CausalExemptError, match="different ordered categories"):
        values(tmp_path / "*.parquet")


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("zst", zstd)])
def test_a_packed_file_has_a_limit(tmp_path, monkeypatch, suffix, library):
    monkeypatch.setattr("causalexempt.tables.copies._MAX_TEXT_BYTES", 6)
    path = tmp_path / f"t.csv.{suffix}"
    path.write_bytes(library.compress(b"x\na\nb\n"))
    assert values(path) == ["a", "b"]
    path.write_bytes(library.compress(b"x\na\nb\nc"))
    with pytest.raises(CausalExemptError, match="unpacks to over"):
        values(path)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("zst", zstd)])
def test_a_packed_file_is_whole_or_refused(tmp_path, suffix, library):
    path = tmp_path / f"t.csv.{suffix}"
    packed = library.compress(("x\n" + "é\nb\n" * 1000).encode("latin-1"))
    path.write_bytes(packed)
    assert values(path, layout=Layout(encoding="latin-1")) == ["b", "é"]
    path.write_bytes(packed[:-5])
    with pytest.raises(CausalExemptError, match="cut short"):
        values(path, layout=Layout(encoding="latin-1"))


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "address"], ["F_x000D_\n", "2, High St,\nLeeds"], ["F"], ["M"]]:
        book.active.append(row)
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "t.xlsx")
    assert values(tmp_path / "t.xlsx") == ["F", "M"]
    del book.active["XFD1048576"]
    book.active["A5"] = '="F"'
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(CausalExemptError, match="formula in cell A5"):
        values(tmp_path / "t.xlsx")


def test_a_stata_file_is_refused_as_what_it_is(tmp_path):
    pd.DataFrame({"x": [1]}).to_stata(tmp_path / "t.dta")
    with pytest.raises(CausalExemptError, match="is a Stata file"):
        values(tmp_path / "t.dta")


def test_long_codes_stay_apart_beside_a_null():
    codes = [2**60 + 1, 2**60 + 2]
    assert values(pl.DataFrame({"x": [*codes, None]}), missing="drop") == codes
