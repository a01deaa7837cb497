"""A file as people really save it gives the clean cells, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from causalexempt import CausalExemptError
from causalexempt.tables.cells import read_cells
from causalexempt.tables.columns import Spelling
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import Layout

HEADER = "id,sex,grade\n"
BODY = "#1,Female,1\n#2,Female,1\n#3,Female,2.5\n#4,Mâle,2.5\n#5,Female,1\n"
CLEAN = HEADER + BODY
CELLS = {("Female", 1.0): 3, ("Female", 2.5): 1, ("Mâle", 2.5): 1}
COLUMNS = {"sex": "protected", "grade": "critical"}
NAMES = ("id", "sex", "grade")


def counted(cells):
    return dict(zip(cells.frame.itertuples(index=False, name=None), cells.people, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", columns=COLUMNS, **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cells(path, columns, **options)

    return read


SAME = {
    "clean, with # in the data": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "every field quoted, between semicolons": (
        "".join('"' + line.replace(",", '";"') + '"\n' for line in CLEAN.splitlines()),
        {},
    ),
    "tabs, given": (CLEAN.replace(",", "\t"), {"layout": Layout(delimiter=r"\t")}),
    "spaces": (CLEAN.replace(",", " "), {"layout": Layout(delimiter=" ")}),
    "padding": (CLEAN.replace(",", "\xa0, "), {}),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "decomposed accent": (CLEAN.replace("â", "a\u0302"), {}),
    "1 and 1.0": (CLEAN.replace(",1\n", ",1.0\n", 1), {}),
    "decimal comma": (
        CLEAN.replace(",", ";").replace(".", ","),
        {"spelling": Spelling(decimal=",")},
    ),
    "title": ("Staff\n\n" + CLEAN, {"layout": Layout(skip=2)}),
    "no header": (BODY, {"layout": Layout(names=NAMES)}),
    "Windows code page": (
        CLEAN.replace("#", "€").encode("cp1252"),
        {"layout": Layout(encoding="cp1252")},
    ),
    "UTF-16": (CLEAN.encode("utf-16"), {"layout": Layout(encoding="utf-16")}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), {}),
    "lines of spaces": (CLEAN.replace("\n", "\n   \n", 2) + " \n", {}),
    "header in another case": (CLEAN.replace("sex,grade", " SEX ,Grade"), {}),
    "pattern in the name": (CLEAN, {"name": "c1=x/it's [1]*.csv"}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "table.csv.gz"}),
}


@pytest.mark.parametrize("case", SAME)
def test_another_way_of_saving_gives_the_same_cells(read, case):
    content, options = SAME[case]
    cells = read(content, **options)
    assert counted(cells) == CELLS
    assert cells.notes == ()


NOTED = {
    "case": (CLEAN.replace("Female", " FEMALE", 1), {}, "'FEMALE' counted as 'Female'"),
    "full stop": (CLEAN.replace("Female", "Female.", 1), {}, "'Female.' counted as 'Female'"),
    "wide letter": (CLEAN.replace("F", "\uff26", 1), {}, "counted as 'Female'"),
    "empty rows": (CLEAN + ",,\n , ,\n", {}, "header: 2 rows"),
    "second header": (CLEAN + "\ufeff" + HEADER, {}, "header: 1 row"),
    "names beside a header": (
        CLEAN.replace("sex", "Sex"),
        {"layout": Layout(names=NAMES)},
        "1 row",
    ),
    "marker": (
        CLEAN + "6,?,1\n7,Female,-9.0\n",
        {"missing": "drop", "spelling": Spelling(missing_values=("?", "-9"))},
        "Dropped 2 of 7",
    ),
    "total in an unused column": (CLEAN.replace("#2", "Total"), {}, "'id' says 'Total' in 1 row"),
    "total, dropped": (CLEAN + "Total,,8\n", {"missing": "drop"}, "Dropped 1 of 6"),
}


@pytest.mark.parametrize("case", NOTED)
def test_what_is_merged_or_left_out_is_reported(read, case):
    content, options, note = NOTED[case]
    cells = read(content, **options)
    assert counted(cells) == CELLS
    assert note in " ".join(cells.notes)


REFUSED = {
    "title": ("Staff\n" + CLEAN, "--skip"),
    "padded title": ("Staff,,\n" + CLEAN, "no column 'sex'.*--skip"),
    "no header": (BODY, "no column 'sex'.*--names"),
    "short line": (CLEAN + "6,Female\n", "Line: 7. Expected Number of Columns: 3 Found: 2"),
    "long line": (CLEAN + "6,Female,1,5\n", "Line: 7. Expected Number of Columns: 3 Found: 4"),
    "not UTF-8": (CLEAN.encode("cp1252"), "Line: 5.*not utf-8 encoded.*--encoding"),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), "'2,5'.*--decimal"),
    "stray word": (CLEAN + "6,Female,pending\n", "'grade' holds numbers.*'pending' in 1 row"),
    "null": (CLEAN + "6,null,1\n7,NA,1\n", "'sex' is missing in 2 rows .written 'NA', 'null'"),
    "a person with nothing but an id": (CLEAN + "6,,\n", "'sex' is missing in 1 row"),
    "total with no group": (CLEAN + "Total,,8\n", "'sex' is missing.*'id' says 'Total'"),
    "total as a group": (CLEAN + ",GRAND TOTAL,8\n", "'sex' says 'GRAND TOTAL'"),
    "two columns of one name": (CLEAN.replace("id", "sex"), "2 columns are called 'sex'"),
    "two cases of one name": (CLEAN.replace("id,sex", "SEX,Sex"), "2 columns are called 'sex'"),
    "short line after spaces": (CLEAN + "  \n6,Female\n", "Line: 8.*3 Found: 2"),
    "header alone": (HEADER, "no rows"),
    "nothing": ("", "no rows"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_ambiguous_file_is_refused_in_one_line(read, case):
    content, cause = REFUSED[case]
    with pytest.raises(CausalExemptError, match=cause) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("case", ["byte-order mark and CRLF", "mixed line ends", "lines of spaces"])
def test_a_large_file_is_read_as_a_small_one_is(read, monkeypatch, case):
    monkeypatch.setattr("causalexempt.tables.copies._MOST_COPIED_BYTES", 0)
    content, _ = SAME[case]
    assert counted(read(content)) == CELLS


def test_a_header_under_other_names_is_not_a_person(read):
    content = "gender,result\n" + "F,yes\nM,no\n" * 6
    with pytest.raises(CausalExemptError, match=r"'gender', 'result'.*heading"):
        read(content, columns={"z": "protected", "y": "output"}, layout=Layout(names=("z", "y")))


@pytest.mark.parametrize("before", [1, 10_000])
def test_an_open_quote_does_not_swallow_the_rows_after_it(read, before):
    content = HEADER + BODY * before + '6,Female,"1\n' + BODY
    with pytest.raises(CausalExemptError, match=r"unterminated quote|sniffing.*quotation mark"):
        read(content, layout=Layout(delimiter=","))


@pytest.mark.parametrize("delimiter", ",\t")
def test_rows_between_two_stray_quotes_are_refused(read, delimiter):
    content = (HEADER + '",Female,1\n' + BODY + '",Female,1\n' + BODY).replace(",", delimiter)
    with pytest.raises(CausalExemptError, match=r"make 6 line.*stray quotation marks"):
        read(content, layout=Layout(delimiter=delimiter))
    assert read(CLEAN.replace("#2", '"two\nlines"')).notes == ()


def test_parquet_parts_in_float_and_double_agree(tmp_path):
    for dtype in ("float32", "float64"):
        pd.DataFrame({"x": np.array([0.3, 0.9], dtype)}).to_parquet(tmp_path / f"{dtype}.parquet")
    bands = {"x": Bands(0.3, "threshold")}
    cells = read_cells(tmp_path / "*.parquet", {"x": "output"}, bands=bands)
    assert counted(cells) == {("<= 0.3",): 2, ("> 0.3",): 2}


def test_parquet_columns_that_differ_only_in_case(tmp_path):
    pd.DataFrame({"a": [1], "A": [2], "b": [3]}).to_parquet(tmp_path / "t.parquet")
    assert counted(read_cells(tmp_path / "t.parquet", dict.fromkeys("Aab", "x"))) == {(2, 1, 3): 1}
    pd.DataFrame({"a": [1], "A": [2], "b": [3]}).to_parquet(tmp_path / "u.parquet")
    assert counted(read_cells(tmp_path / "*.parquet", dict.fromkeys("Aab", "x"))) == {(2, 1, 3): 2}


def test_a_workbook_with_an_empty_fill_is_refused_with_the_cause(tmp_path):
    pd.DataFrame({"sex": ["F"], "grade": [1]}).to_excel(tmp_path / "a.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as a, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as b:
        for name in a.namelist():
            b.writestr(name, a.read(name).replace(b"</fills>", b"<fill/></fills>"))
    with pytest.raises(CausalExemptError, match=r"Fill.*styles from another program"):
        read_cells(tmp_path / "b.xlsx", COLUMNS)


def test_an_empty_workbook_has_no_rows(tmp_path):
    pd.DataFrame().to_excel(tmp_path / "a.xlsx")
    with pytest.raises(CausalExemptError, match=r"'a\.xlsx' has no rows"):
        read_cells(tmp_path / "a.xlsx", COLUMNS)


def test_a_bad_line_far_down_is_not_skipped(read):
    with pytest.raises(CausalExemptError, match=r"Line: 50002.*3 Found: 1"):
        read(HEADER + BODY * 10_000 + "oops\n" + BODY)


@pytest.mark.parametrize("decimal", ".,")
def test_bands_are_cut_while_reading(read, decimal, monkeypatch):
    monkeypatch.setattr("causalexempt.tables.files.MAX_CELLS", 10)
    scores = [*(i / 100 for i in range(100)), 0.1 + 0.2, -999, "NaN"]
    cells = read(
        "id;score\n" + "".join(f"1;{score}\n" for score in scores).replace(".", decimal),
        columns={"score": "output"},
        bands={"score": Bands([0.3, 0.75], "bins")},
        missing="drop",
        spelling=Spelling(decimal=decimal, missing_values=("-999",)),
    )
    assert counted(cells) == {("<= 0.3",): 32, ("(0.3, 0.75]",): 45, ("> 0.75",): 24}
    assert cells.dropped == 2


def test_too_many_distinct_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr("causalexempt.tables.files.MAX_CELLS", 2)
    with pytest.raises(CausalExemptError, match=r"more than 2 distinct.*--bins"):
        read(CLEAN)


def test_too_many_distinct_rows_are_refused_however_late_they_come(read, monkeypatch):
    monkeypatch.setattr("causalexempt.tables.files.MAX_CELLS", 3)
    assert counted(read(HEADER + BODY * 2)) == {cell: 2 * count for cell, count in CELLS.items()}
    with pytest.raises(CausalExemptError, match="more than 3 distinct"):
        read(HEADER + BODY * 2 + "6,Female,7\n")


def test_parquet_keeps_its_values(tmp_path):
    frame = pd.DataFrame(
        {
            'a"b': [True, True, False, False],
            "score": pd.array([0.3, 0.3, 0.4, None], dtype="Float32"),
        }
    )
    frame.to_parquet(tmp_path / "table.parquet")
    cells = read_cells(
        tmp_path / "table.parquet",
        {'a"b': "protected", "score": "output"},
        bands={"score": Bands(0.3, "threshold")},
        missing="drop",
    )
    assert counted(cells) == {(True, "<= 0.3"): 2, (False, "> 0.3"): 1}


@pytest.mark.parametrize(
    ("name", "layout", "cause"),
    [
        ("table.parquet", Layout(), "Cannot read 'table.parquet'"),
        ("table.parquet", Layout(skip=1), "not for Parquet"),
        ("table.xlsx", Layout(), "Cannot read 'table.xlsx' as a workbook"),
        ("table.xls", Layout(), "Save it as xlsx or CSV"),
        ("table.csv", Layout(sheet="one"), "is for xlsx files"),
        ("table.csv", Layout(encoding="klingon"), "as 'klingon'"),
        ("table.csv", Layout(names=("sex", "grade")), "Columns: 2 Found: 3.*--names"),
    ],
)
def test_options_that_do_not_fit_the_file(read, name, layout, cause):
    with pytest.raises(CausalExemptError, match=cause):
        read(CLEAN, name=name, layout=layout)


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(CausalExemptError, match="does not exist"):
        read_cells(tmp_path / "absent.csv", COLUMNS)
    with pytest.raises(CausalExemptError, match="not a regular file"):
        read_cells(tmp_path, COLUMNS)
