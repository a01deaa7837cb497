import pandas as pd
import pytest

from causalexempt.tables.numbers import quantities


@pytest.mark.parametrize(
    ("words", "decimal", "expected"),
    [
        (["$900", "$1,200.50", "-$3", "$-4", "0"], ".", [900, 1200.5, -3, -4, 0]),
        (["900 €", "1.200,50 €", "1 300€"], ",", [900, 1200.5, 1300]),
        (["8.5%", "87 %"], ".", [8.5, 87]),
        (["1 day", "12 days"], ".", [1, 12]),
        (["2024-02-28", "2024-03-01 12:00"], ".", [0, 2.5]),
        (["2/28/2024", "3/1/2024"], ".", [0, 2]),
        (["01.03.2024", "28.02.2024"], ",", [2, 0]),
        (["2024/02/28", "2024/03/01"], ".", [0, 2]),
        (["30-Apr-24", "1-May-24"], ".", [0, 1]),
        (["May 1, 2024", "May 3, 2024"], ".", [0, 2]),
        (["May 31, 2024", "June 1, 2024"], ".", [0, 1]),
        (["2/28/2024 6:00 AM", "2/28/2024 6:00 PM"], ".", [0, 0.5]),
        (["6:00", "18:00"], ".", [0, 0.5]),
        (["12:00:00 PM", "6:00:00 AM"], ".", [0.25, 0]),
    ],
)
def test_dates_and_amounts(words, decimal, expected):
    assert quantities(pd.Index(words), decimal).tolist() == expected


@pytest.mark.parametrize(
    "words",
    [
        ["1/2/2024", "1/3/2024"],
        ["2/28/2024", "28/2/2024"],
        ["2024-01-01", "soon"],
        ["$5", "£5"],
        ["3 days", "2 weeks"],
        ["$1,20", "$5"],
        ["--$5", "-$-5"],
        ["007", "012"],
        ["A12", "A13"],
        ["<= 35", "> 35"],
        ["now", "today"],
        [],
    ],
)
def test_what_is_ambiguous_or_no_quantity_stays_words(words):
    assert quantities(pd.Index(words), ".") is None
