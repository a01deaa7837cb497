"""Numbers: written as text, as amounts or as dates; equal but for rounding; and cut into bands."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_list, check_known

# About 4,000 units in the last place: ample for arithmetic, and finer than any measurement.
_RELATIVE = 1e-12
# Single precision has few digits to spare, so it is allowed only 4 units.
_RELATIVE_SINGLE = 4 * float(np.finfo(np.float32).eps)
# Cancellation, as in 0.1 + 0.2 - 0.3, leaves an error that is not relative to its result.
_ABSOLUTE = 1e-15

_WHOLE = re.compile(r"[+-]?[0-9]{1,40}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.I)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
#: A number that has another value if its full stop marks thousands.
STOPPED = r"[1-9][0-9]{0,2}[.][0-9]{3}"
#: The numbers of one repeated digit, from 11 up, that stand for no answer in surveys.
CODES = [digit * (10**length - 1) // 9 for digit in range(1, 10) for length in range(2, 16)]
_SWAP_MARKS = str.maketrans(".,", ",.")

_CURRENCY = "[$€£¥₹]"
UNIT_SIGN = re.compile(f"{_CURRENCY}|%")
_UNIT = rf" ?(?:%|{_CURRENCY})| [^\W\d]+"
# pandas infers no format for a year of two digits or a time alone. Without a format it reads each
# word by itself, and so may take the day first in one row and the month first in the next.
_DAYS = ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
_DATES = ["", "%Y %m %d", "%b %Y", "%B %Y", "%Y %b", "%b %y"]
_DATES += [f"{day} %{year}" for day in _DAYS for year in "Yy"]
_TIMES = ("", "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")


def parse(text: str, decimal: str | None) -> float | None:
    """Return the number that ``text`` spells, if any. Whole numbers keep every digit."""
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
        # Whoever names the decimal mark has also said what the other mark is.
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
    if _WHOLE.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text):
        return float(text)
    return None


def quantities(words: pd.Index, decimal: str) -> np.ndarray | None:
    """What each word stands for, if all are dates or all are amounts of one unit.

    >>> quantities(pd.Index(["$900", "-$1,200.50"]), ".").tolist()
    [900.0, -1200.5]
    >>> quantities(pd.Index(["3/31/2024", "4/2/2024"]), ".").tolist()
    [0.0, 2.0]
    """
    if words.empty:
        return None
    if _amount(words[0], decimal):
        numbers = words.map(amounts_of(words, decimal))
        if not numbers.hasnans:
            return numbers.to_numpy(float)
    dates = read_dates(words)
    return None if dates is None else ((dates - dates.min()) / pd.Timedelta(days=1)).to_numpy()


def amounts_of(words: Iterable[str], decimal: str) -> dict[str, float]:
    """Those that are amounts, if some have a unit and all of those the same one."""
    amounts = {word: amount for word in words if (amount := _amount(word, decimal))}
    if len({unit for _, unit in amounts.values()} - {""}) != 1:
        return {}
    return {word: number for word, (number, _) in amounts.items()}


def _amount(word: str, decimal: str) -> tuple[float, str] | None:
    thousands = f"[{decimal.translate(_SWAP_MARKS)}' ]"
    number = rf"(?:\d{{1,3}}(?:{thousands}\d{{3}})+|\d+)(?:[{decimal}]\d+)?"
    match = re.fullmatch(rf"([+-]?)(?:({_CURRENCY}) ?)?([+-]?{number})({_UNIT})?", word)
    if not match:
        return None
    sign, before, digits, after = match.groups("")
    value = parse(sign + re.sub(thousands, "", digits), decimal)
    return None if value is None else (value, (before + after).strip().removesuffix("s"))


def may_be_thousands(words: Iterable[str], in_any_unit: bool) -> bool:
    """Whether all are numbers if a full stop marks thousands, and that would change some.

    Numbers that may be ``in_any_unit`` lose nothing if all of them are a thousand times too small.
    """
    are_stopped = set()
    for word in words:
        digits = UNIT_SIGN.sub("", word).strip("+- ")
        if _NUMBER.fullmatch(digits):
            if not re.fullmatch(rf"{STOPPED}|[0-9]{{1,3}}", digits):
                return False
            are_stopped.add("." in digits)
    return True in are_stopped and (False in are_stopped or not in_any_unit)


def far_codes(values: np.ndarray, is_cut: bool) -> list[int]:
    """Those of one repeated digit, such as 8888, that lie two ranges beyond all other values."""
    is_code = pd.Series(np.abs(values)).isin(CODES).to_numpy()
    others = np.unique(values[~is_code])
    # Two values may be labels, with no spread to judge by. But only amounts are cut into bands.
    if len(others) < (2 if is_cut else 3):
        return []
    reach = 2 * np.ptp(others)
    codes = np.unique(values[is_code])
    return [int(code) for code in codes if not others[0] - reach <= code <= others[-1] + reach]


def read_dates(words: pd.Index) -> pd.DatetimeIndex | None:
    """In UTC. None if they are no dates, or if day and month could be read either way round."""
    if not words[:1].str.contains(r"\d").any():
        return None
    forms = ["ISO8601"]
    if not words.str.match(r"\d{4}-\d\d").all():
        words = words.str.replace(r"[-/., ]+", " ", regex=True)
        forms = [f"{date} {time}".strip() for date in _DATES for time in _TIMES if date or time]
    read = partial(pd.to_datetime, utc=True, errors="coerce")
    # The first word alone rules out most forms, which spares a long column.
    tried = [read(words, format=form) for form in forms if not read(words[:1], format=form).hasnans]
    readings = [dates for dates in tried if not dates.hasnans]
    if not readings or not all(map(readings[0].equals, readings)):
        return None
    return readings[0]


def widen(values: np.ndarray) -> np.ndarray:
    """Read short floats as the decimals that they print as, so that 0.3 is not above 0.3."""
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return values.astype("S20").astype(float)
    return values


def merge_rounding(values: np.ndarray) -> np.ndarray:
    """Give numbers that are equal up to rounding one value. Whole numbers come back as integers.

    >>> merge_rounding(np.array([0.1 + 0.2, 0.3, 0.4])).tolist()
    [0.3, 0.3, 0.4]
    """
    if values.dtype.kind != "f" or not len(values):
        return values
    relative = _RELATIVE if values.dtype.itemsize >= 8 else _RELATIVE_SINGLE
    distinct, inverse = np.unique(widen(values), return_inverse=True)
    largest = np.abs(distinct[np.isfinite(distinct)]).max(initial=0)
    absolute = _ABSOLUTE * min(1.0, 10 * largest)
    is_whole = distinct == np.round(distinct)
    is_near = np.isclose(distinct[:-1], distinct[1:], relative, absolute)
    joins = is_near & ~(is_whole[:-1] & is_whole[1:])
    ends = np.flatnonzero(np.diff(joins, prepend=False, append=False))
    for first, last in ends.reshape(-1, 2):
        run = distinct[first : last + 1]
        run[:] = min(run.tolist(), key=lambda value: len(repr(value)))
    if np.all(distinct == np.round(distinct)) and np.abs(distinct).max() < 2**53:
        distinct = distinct.astype(np.int64)
    return distinct[inverse]


class Bands:
    """The intervals that cuts make. Each includes its upper edge, so above means ``x > cut``."""

    def __init__(self, cuts: Any, argument: str) -> None:
        try:
            edges = np.array(as_list(cuts), dtype=float)
        except (TypeError, ValueError):
            edges = np.empty(0)
        if edges.ndim != 1 or not len(edges) or not np.isfinite(edges).all():
            raise CausalExemptError(f"{argument} takes one or more finite numbers, not {cuts!r}.")
        if np.any(np.diff(edges) <= 0):
            raise CausalExemptError(f"{argument}: cuts must rise, with no repeats, not {cuts!r}.")
        self.cuts: list[float] = edges.tolist()
        #: The largest number that still counts as equal to each cut. It is never the next integer.
        self.limits = [cut + (min(_RELATIVE * abs(cut), 0.25) or _ABSOLUTE) for cut in self.cuts]

    def labels(self) -> list[str]:
        edges = [repr(cut).removesuffix(".0") for cut in self.cuts]
        inner = [f"({low}, {high}]" for low, high in pairwise(edges)]
        return [f"<= {edges[0]}", *inner, f"> {edges[-1]}"]

    def index(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.limits, widen(values).astype(float))


def read_bins(
    bins: Mapping[str, Any] | None,
    columns: Sequence[str],
    kind: str = "audited column",
    argument: str = "bins",
) -> dict[str, Bands]:
    if bins is None:
        return {}
    if not isinstance(bins, Mapping):
        raise CausalExemptError(
            f"bins takes cuts by column, such as {{'hours': [35, 40, 45]}}, not {bins!r}."
        )
    bins = {str(name): cuts for name, cuts in bins.items()}
    check_known(bins, columns, kind=kind, argument=argument)
    return {name: Bands(cuts, f"{argument} for {name!r}") for name, cuts in bins.items()}
