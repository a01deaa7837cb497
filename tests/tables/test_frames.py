"""Frames of every kind give the same typed cells."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from causalexempt import CausalExemptError
from causalexempt.tables.cells import read_cells
from causalexempt.tables.columns import Spelling
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import Layout

DATA = {
    "word": ["a", "a", "b", None, "b", "b"],
    "whole": [1, 1, 2, 2, None, 2],
    "truth": [True, True, False, False, False, None],
}
FRAMES = {
    "pandas": lambda: pd.DataFrame(DATA, index=[7] * 6),
    "pandas, objects": lambda: pd.DataFrame(DATA, dtype=object),
    "pandas, nullable": lambda: pd.DataFrame(DATA).convert_dtypes(),
    "pandas, Arrow": lambda: pd.DataFrame(DATA).convert_dtypes(dtype_backend="pyarrow"),
    "pandas, categories": lambda: pd.DataFrame(DATA).astype("category"),
    "dict": lambda: DATA,
    "Polars": lambda: pl.DataFrame(DATA, schema_overrides={"word": pl.Categorical}),
    "Polars, lazy": lambda: pl.LazyFrame(DATA),
    "Arrow": lambda: pa.table(DATA | {"word": pa.array(DATA["word"]).dictionary_encode()}),
}


def one_column(values, **options):
    cells = read_cells(pd.DataFrame({"x": values}), {"x": "critical"}, **options)
    return dict(zip(cells.frame["x"], cells.people, strict=True))


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_frame(kind):
    cells = read_cells(FRAMES[kind](), dict.fromkeys(DATA, "critical"), missing="drop")
    assert cells.frame.to_dict("list") == {
        "word": ["a", "b"],
        "whole": [1, 2],
        "truth": [True, False],
    }
    assert (cells.people.tolist(), cells.dropped) == ([2, 1], 3)


@pytest.mark.parametrize("missing", ["drop", "level"])
def test_people_who_lack_several_columns_are_counted_once(missing):
    table = {"a": [1, None, None, 2, 1], "b": [1, 1, None, None, 2], "c": [1] * 5}
    table["n"] = [1, 2, 4, 8, 16]
    cells = read_cells(table, dict.fromkeys("abc", "critical"), counts="n", missing=missing)
    assert [cells.lacking([*names]) for names in ("a", "b", "ab", "c")] == [6, 12, 14, 0]
    assert read_cells(table, {"a": "critical"}, counts="n", missing=missing).lacking(["a"]) == 6
    assert read_cells(table, {"c": "critical"}).lacking(["c"]) == 0


RISKS, SCALE = ["high", "low", None, "middle", "high"], ["low", "middle", "unused", "high"]
RANKED = pd.DataFrame({"x": pd.Categorical(RISKS, SCALE, ordered=True)})


@pytest.mark.parametrize(
    "frame",
    [RANKED, pa.table(RANKED), pl.DataFrame({"x": RISKS}, schema={"x": pl.Enum(SCALE)})],
    ids=["pandas", "Arrow", "Polars"],
)
def test_ordered_categories_keep_their_order(frame):
    cells = read_cells(frame, {"x": "output"}, missing="drop")
    assert cells.frame["x"].cat.ordered
    assert cells.frame["x"].tolist() == ["low", "middle", "high"]
    assert cells.people.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1 + 0.2, 0.3, 0.3000001], {0.3: 2, 0.3000001: 1}),
        ([0.1 + 0.2 - 0.3, -0.0, 0.0, 0.1], {0: 3, 0.1: 1}),
        ([1e-20, 2e-20], {1e-20: 1, 2e-20: 1}),
        ([1e15, 1e15 + 1], {10**15: 1, 10**15 + 1: 1}),
        ([str(10**20), str(10**20 + 1)], {10**20: 1, 10**20 + 1: 1}),
        ([str(2**63 + 1), str(2**63 + 2), "1"], {1: 1, 2**63 + 1: 1, 2**63 + 2: 1}),
        (np.array([0.7, np.nextafter(np.float32(0.7), 1)], dtype=np.float32), {0.7: 2}),
        ([1, "1.0", " 1e0", np.inf], {1: 3, np.inf: 1}),
        (["TRUE", "true", "False"], {True: 2, False: 1}),
        ([datetime.date(2024, 1, 2)] * 2, {"2024-01-02": 2}),
        ([[1], [1], [2]], {"[1]": 2, "[2]": 1}),
    ],
)
@pytest.mark.parametrize("most_hashed", [0, 100])
def test_which_values_are_one(monkeypatch, values, expected, most_hashed):
    monkeypatch.setattr("causalexempt.tables.columns._MOST_HASHED", most_hashed)
    assert one_column(values) == expected


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float32", "str"])
def test_a_band_includes_its_upper_edge(dtype):
    values = pd.Series([0.1 + 0.2, 0.3, 0.30001, 40, 40.01]).astype(dtype)
    found = one_column(values, bands={"x": Bands([0.3, 40], "bins")})
    assert found == {"<= 0.3": 2, "(0.3, 40]": 2, "> 40": 1}


@pytest.mark.parametrize(
    "values", [["0", "1", "1", "3+"], ["NA", "EU"], ["a", "A"], ["Total", "b"]]
)
def test_as_text_keeps_values_as_typed(values):
    assert set(one_column(values, spelling=Spelling(as_text=("x",)))) == set(values)


@pytest.mark.parametrize(
    ("values", "note"),
    [(["a", "?", "b"], "'?' counted as a value"), (["a", "b", "1"], "mixes words")],
)
def test_doubtful_values_are_pointed_out(values, note):
    assert note in read_cells(pd.DataFrame({"x": values}), {"x": "critical"}).notes[0]


@pytest.mark.parametrize(
    ("count", "problem"),
    [(-1, "negative"), (0.5, "not a whole"), (np.nan, "missing"), (np.inf, "too large")],
)
def test_counts_must_count_people(count, problem):
    frame = pd.DataFrame({"x": ["a", "b"], "n": [3, count]})
    with pytest.raises(CausalExemptError, match=f"'n' is {problem}.* in 1 row"):
        read_cells(frame, {"x": "critical"}, counts="n")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ([[1]], {}, "not list"),
        ({"x": [1], "y": [1, 2]}, {}, "all of one length"),
        (pd.DataFrame({"x": []}), {}, "no rows"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "2 columns are called 'x'"),
        (pa.table([[1], [2]], names=["x", "x"]), {}, "same name"),
        (pd.DataFrame({"x": [None]}), {"missing": "drop"}, "every row has a missing"),
        (pd.DataFrame({"x": [1], "n": [0]}), {"counts": "n"}, "'n' is all 0"),
        (pd.DataFrame({"x": [1]}), {"layout": Layout(skip=1)}, "not frames"),
        (pd.DataFrame({"x": ["low"]}), {"bands": {"x": Bands(1, "bins")}}, "must hold numbers"),
    ],
)
def test_bad_frames(data, options, cause):
    with pytest.raises(CausalExemptError, match=cause):
        read_cells(data, {"x": "critical"}, **options)
