"""A frame's column as numbers, truth values or words. Labels stay exactly as the user has them.

A predictor was trained on those labels, so a doubtful column is refused and never repaired.
"""

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.graphs.specs import MechanismSpec
from causalexempt.tables.columns import gist, in_rows, may_mark_missing, tidy
from causalexempt.tables.numbers import parse, widen

_PLAIN = {"string", "boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"}


def plain_column(column: pd.Series, spec: MechanismSpec, notes: list[str]) -> pd.Series:
    """The column in a plain dtype, or still categorical if it was, with NaN for missing cells."""
    name = column.name
    if isinstance(column.dtype, pd.CategoricalDtype):
        if isinstance(column.cat.categories, pd.IntervalIndex):
            column = column.cat.rename_categories(str)
            notes.append(f"The bands of {name!r} are named in text, such as {column.mode()[0]!r}.")
        if unused := column.cat.categories.difference(column.dropna().unique()).tolist():
            notes.append(f"Nobody has {quoted(unused)} in {name!r}, so the model leaves it out.")
        column = column.cat.remove_unused_categories()
    try:
        values = pd.Series(column.dropna().unique().tolist(), dtype=object)
    except TypeError as error:
        raise CausalExemptError(
            f"Column {name!r} must hold one number or word in each cell ({error})."
        ) from None
    if len(values) < 2:
        found = f"is {values[0]!r} for everyone" if len(values) else "is missing for everyone"
        raise CausalExemptError(f"Column {name!r} {found}. Take it out of the graph.")
    holds = pd.api.types.infer_dtype(values)
    if holds == "string" or holds.startswith("mixed"):
        _check_no_numbers(column, values, spec)
    if holds not in _PLAIN:
        kinds = sorted({type(value).__name__ for value in values})
        raise CausalExemptError(
            f"Column {name!r} holds values of the type {quoted(kinds)}. Make it all numbers or "
            "all text; give a date as a number, such as an age."
        )
    if holds == "string":
        _check_words(name, values.tolist(), spec, notes)
    if holds in ("string", "boolean") or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if np.isinf(values.astype(float)).any():
        raise CausalExemptError(
            f"Column {name!r} is infinite for some people. Correct it, or make those cells NaN."
        )
    if holds == "integer" or column.dtype.kind == "f":
        return column
    return pd.Series(widen(column.to_numpy(float, na_value=np.nan)), column.index, name=name)


def _check_no_numbers(column: pd.Series, values: pd.Series, spec: MechanismSpec) -> None:
    """Text that is mostly numbers is a number column that was read wrongly."""
    if spec.kind in ("binary", "ordered", "categorical") or column.dtype == "category":
        return
    words = [
        value
        for value in values
        if isinstance(value, str) and all(parse(tidy(value), mark) is None for mark in ".,")
    ]
    count, present = int(column.isin(words).sum()), int(column.notna().sum())
    keep = f'or, if they are labels, pass mechanisms={{{column.name!r}: "categorical"}}'
    if words and (count <= present / 2 or len(words) < len(values) / 2):
        raise CausalExemptError(
            f"Column {column.name!r} holds numbers, but has {quoted(words[:3])} in "
            f"{in_rows(count)}. Correct those cells, make them NaN if they are missing, {keep}."
        )
    if not words and len(values) > 2 and any(isinstance(value, str) for value in values):
        raise CausalExemptError(
            f"Column {column.name!r} holds numbers as text, such as "
            f"{next(value for value in values if isinstance(value, str))!r}. Convert it with "
            f"pandas.to_numeric {keep}."
        )


def _check_words(name: object, words: list[str], spec: MechanismSpec, notes: list[str]) -> None:
    spellings: dict[str, str] = {}
    for word in words if spec.kind is None else []:
        if (first := spellings.setdefault(gist(tidy(word)), word)) != word:
            raise CausalExemptError(
                f"Column {name!r} has both {first!r} and {word!r}, which look like one level. "
                f'Spell them alike or, if they differ, pass mechanisms={{{name!r}: "categorical"}}.'
            )
    if odd := sorted(filter(may_mark_missing, words)):
        notes.append(
            f"In column {name!r}, {quoted(odd)} counted as a level like any other. If it marks a "
            "missing value, make it one."
        )
