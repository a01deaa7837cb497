"""Rows that are not people: totals, and headings that were taken for data."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.tables.columns import hashable, in_rows, tidy
from causalexempt.tables.options import option

_TOTAL = re.compile(r"(grand |sub[- ]?)?totals?( ?[:(].*)?", re.I)
# In a table this small, a person may well share nothing with anyone.
_FEW_ROWS = 10


def check_no_totals(columns: Mapping[str, pd.Series], rows: np.ndarray) -> None:
    """Refuse a table in which one of ``columns`` calls a row a total."""
    for name, values in columns.items():
        if values.dtype.kind != "O":
            continue
        values = hashable(values)
        totals = [
            value
            for value in values.dropna().unique()
            if "otal" in str(value).lower() and _TOTAL.fullmatch(tidy(str(value)))
        ]
        if totals:
            count = int(rows[values.isin(totals).to_numpy()].sum())
            raise CausalExemptError(
                f"Column {name!r} says {totals[0]!r} in {in_rows(count)}, and a total is not a "
                f"person. Remove totals or, if this is a real value, name the column in "
                f"{option('as_text')}."
            )


def check_no_heading(columns: Mapping[str, pd.Series], rows: np.ndarray) -> None:
    """Refuse a row that has, in every one of ``columns``, a word that no other row has.

    Columns that mix such a word with numbers are refused when they are typed.
    """
    if len(columns) < 2 or rows.sum() <= _FEW_ROWS:
        return
    alone = np.ones(len(rows), dtype=bool)
    for values in columns.values():
        if values.dtype.kind != "O":
            return
        codes = pd.factorize(hashable(values))[0] + 1
        alone &= (codes > 0) & (np.bincount(codes, rows)[codes] == 1)
    if alone.sum() != 1:
        return
    words = [tidy(str(values[alone].iloc[0])) for values in columns.values()]
    if all(word[:1].isalpha() for word in words):
        raise CausalExemptError(
            f"One row reads {quoted(words)}, like no other, so it looks like a heading. Remove it "
            f"or pass over it with {option('skip')}. If it is a person, name these columns in "
            f"{option('as_text')}."
        )
