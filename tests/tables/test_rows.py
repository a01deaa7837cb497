import numpy as np
import pytest

import causalexempt as ce
from causalexempt.tables.columns import Spelling
from causalexempt.tables.rows import read_as_written, read_rows
from causalexempt.tables.source import DataFile, Layout


def read(folder, text, columns, counts=None, limit=100, **spelling):
    (folder / "t.csv").write_text(text)
    file = DataFile(folder / "t.csv", Layout(), Spelling(**spelling))
    return read_rows(file, dict.fromkeys(columns, "MODEL"), limit, counts)


def test_rows_keep_their_order_and_their_gaps(tmp_path):
    text = "id;sex;pay;n\n1;M;2,5;3\n;;;\n2; m;?;1\nid;sex;pay;n\n3;F;-1;0\n4;;NA;2\n"
    frame, notes = read(tmp_path, text, ["sex", "pay"], "n", decimal=",", missing_values=("?",))
    assert frame["sex"].astype(object).fillna("gap").tolist() == ["M", "M", "F", "gap"]
    np.testing.assert_array_equal(frame[["pay", "n"]].T, [[2.5, np.nan, -1, np.nan], [3, 1, 0, 2]])
    assert "header: 2 rows" in notes[0]
    assert "'m' counted as 'M'" in notes[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\nx,1\ny,2\nTotal,3\n", "a total is not a person"),
        ("a,b\nx,1\ny,2\nx,three\n", "'b' holds numbers, but has 'three'"),
        ("a,c\nx,1\n", "no column 'b'"),
        ("a,b\n", "no rows"),
        ("a,b\n" + "x,1\n" * 101, "over 100 rows"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        read(tmp_path, text, ["a", "b"])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1.5", "2.5", "about 3"], "'about 3'"),
        (["1", "2", "\uff13"], "'\uff13'"),
        (["1.400", "2.100"], "thousands"),
    ],
)
def test_a_model_is_not_given_numbers_that_are_in_doubt(tmp_path, cells, cause):
    (tmp_path / "t.csv").write_text("\n".join(["x", *cells]), encoding="utf-8")
    with pytest.raises(ce.CausalExemptError, match=cause):
        read_as_written(DataFile(tmp_path / "t.csv", Layout(), Spelling()), {"x": "features"}, 9)
