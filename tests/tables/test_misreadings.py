"""What could be misread is read rightly, or refused with its cause."""

import gzip

import openpyxl
import pandas as pd
import polars as pl
import pytest

from causalexempt import CausalExemptError
from causalexempt.tables.cells import read_cells
from causalexempt.tables.columns import Spelling
from causalexempt.tables.copies import zstd
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import Layout


def values(data, role="output", **options):
    return read_cells(data, {"x": role}, **options).frame["x"].tolist()


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["950", "1.400"], ",", [950, 1400]),
        (["950", "1.400,50 €"], ",", [950, 1400.5]),
        (["$1,200.50", "-$3"], ".", [-3, 1200.5]),
        (["87%", "5.5 %"], ".", [5.5, 87]),
        (["3", "2.125"], ".", [2.125, 3]),
        (["1", "40", "60", "99"], ".", [1, 40, 60, 99]),
    ],
)
def test_numbers(cells, decimal, expected):
    assert values({"x": cells}, spelling=Spelling(decimal=decimal)) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["950", "1.400"], "thousands"),
        (["$950", "$1.400"], "thousands"),
        (["$1", "$2", "Unknown"], "'Unknown'"),
        ([20, 45, 80, 8888], "8888"),
        ([-99, 1, 2, 3], "-99"),
    ],
)
def test_what_is_in_doubt(cells, cause):
    with pytest.raises(CausalExemptError, match=cause):
        values({"x": cells})


def test_a_code_is_seen_in_a_file_that_is_cut_into_bands(tmp_path):
    (tmp_path / "t.csv").write_text("x\n20\n45\n80\n8888\n")
    with pytest.raises(CausalExemptError, match="8888"):
        values(tmp_path / "t.csv", "protected", bands={"x": Bands(61, "bins")})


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
