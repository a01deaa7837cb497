"""Words that stand for points on a scale: dates, times, and amounts with a unit."""

import re

import numpy as np
import pandas as pd

from causalexempt.tables.numbers import parse

_CURRENCY = "[$€£¥₹]"
_UNIT = rf" ?(?:%|{_CURRENCY})| [^\W\d]+"
_DAYS = ("%d %m {}", "%m %d {}", "%d %b {}", "%b %d {}", "%d %B {}", "%B %d {}")
_DATES = ("", "%Y %m %d", *(day.format(year) for day in _DAYS for year in ("%Y", "%y")))
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def quantities(words: pd.Index, decimal: str) -> np.ndarray | None:
    """What each word stands for, if all are dates or all are amounts of one unit.

    >>> quantities(pd.Index(["$900", "-$1,200.50"]), ".").tolist()
    [900.0, -1200.5]
    >>> quantities(pd.Index(["3/31/2024", "4/2/2024"]), ".").tolist()
    [0.0, 2.0]
    """
    if words.empty:
        return None
    amounts = _amounts(words, decimal)
    return _days(words) if amounts is None else amounts


def _amounts(words: pd.Index, decimal: str) -> np.ndarray | None:
    thousands = "[,' ]" if decimal == "." else "[.' ]"
    number = rf"(?:\d{{1,3}}(?:{thousands}\d{{3}})+|\d+)(?:[{decimal}]\d+)?"
    amount = re.compile(rf"([+-]?)(?:({_CURRENCY}) ?)?([+-]?{number})({_UNIT})?")
    found, units = [], set()
    for word in words:
        if not (match := amount.fullmatch(word)):
            return None
        sign, before, digits, after = match.groups("")
        found.append(parse(sign + re.sub(thousands, "", digits), decimal))
        units.add((before + after).strip().removesuffix("s"))
    return np.array(found, float) if len(units - {""}) == 1 and None not in found else None


def _days(words: pd.Index) -> np.ndarray | None:
    """Days since the earliest. None also if day and month could be read either way round."""
    if words.str.match(r"\d{4}-\d\d").all():
        forms = ["ISO8601"]
    else:
        words = words.str.replace(r"[-/., ]+", " ", regex=True)
        forms = [(date + time).strip() for date in _DATES for time in _TIMES if date or time]
    # The first word alone rules out most forms, which spares a long column.
    for tried in (words[:1], words):
        read = {
            form: pd.to_datetime(tried, format=form, utc=True, errors="coerce") for form in forms
        }
        forms = [form for form in forms if not read[form].hasnans]
    if not forms or not all(read[form].equals(read[forms[0]]) for form in forms):
        return None
    dates = read[forms[0]]
    return ((dates - dates.min()) / pd.Timedelta(days=1)).to_numpy()
