"""One column, from values as written to values as meant. Each distinct value is read once."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.tables.numbers import Bands, merge_rounding, parse, widen
from causalexempt.tables.options import Spelling, option

_MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", r"\n"})
# These are real answers as often as not, so they are pointed out but kept.
_PERHAPS_MISSING = re.compile(r"none|nil|missing|n\.a\.|[?._\-\u2013\u2014]+|#\w+(/0)?[!?]", re.I)
_PUNCTUATED_NUMBER = re.compile(
    r"[+-]?(\d*[.,]\d+(e[+-]?\d+)?|\d{1,3}([.,' ]\d{3})+([.,]\d+)?)", re.I
)
_TRUTH = {"false": False, "true": True}


def tidy(text: str) -> str:
    """Remove the differences that a reader cannot see: spacing, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


class Column:
    """The values of one column, where entry ``i`` stands for ``rows[i]`` rows of the table."""

    def __init__(self, name: str, raw: pd.Series, rows: np.ndarray, spelling: Spelling) -> None:
        self.name, self.notes = name, list[str]()
        self._decimal, self._as_text = spelling.decimal, name in spelling.as_text
        self._codes, distinct = pd.factorize(raw)
        self._values = np.asarray(distinct)
        self._ranks = distinct.codes if getattr(raw.dtype, "ordered", False) else None
        self._rows = np.bincount(self._codes + 1, rows, len(distinct) + 1)[1:]
        if self._values.dtype.kind not in "iuf" or self._as_text:
            self._values = np.array([tidy(str(value)) for value in self._values], dtype=object)
        self._absent = self._find_missing(spelling.missing_values)

    @property
    def missing(self) -> np.ndarray:
        """Which entries hold no value."""
        return np.append(self._absent, True)[self._codes]

    @property
    def markers(self) -> list[str]:
        """The text that was read as a missing value."""
        return sorted({str(value) for value in self._values[self._absent]} - {""})

    def levels(self) -> pd.Categorical:
        """Read the column as numbers if it holds numbers, and otherwise as words.

        Words are in alphabetical order, unless the frame gave them one.
        """
        numbers = None if self._as_text else self._numbers(required=False)
        values = self._words() if numbers is None else merge_rounding(numbers)
        if numbers is None and self._ranks is not None:
            levels = pd.Index(values[np.argsort(self._ranks[~self._absent])]).unique()
            codes = self._spread(levels.get_indexer(values), -1)
            return pd.Categorical.from_codes(codes, levels, ordered=True)
        codes, levels = pd.factorize(pd.Index(values), sort=True)
        return pd.Categorical.from_codes(self._spread(codes, -1), levels)

    def bands(self, bands: Bands) -> pd.Categorical:
        """Read the column as numbers, and keep only the band that each is in."""
        codes = self._spread(bands.index(self._required_numbers()), -1)
        return pd.Categorical.from_codes(codes, bands.labels(), ordered=True)

    def numbers(self) -> np.ndarray:
        """Read the column as floats, with NaN where it is missing."""
        return self._spread(merge_rounding(self._required_numbers()).astype(float), np.nan)

    def _spread(self, present: np.ndarray, fill: float) -> np.ndarray:
        """Turn one item for each distinct value that is present into one for each entry."""
        full = np.full(len(self._values) + 1, fill)
        full[:-1][~self._absent] = present
        return full[self._codes]

    def _find_missing(self, markers: Sequence[str]) -> np.ndarray:
        numbers = {parse(marker, self._decimal) for marker in markers} - {None}
        if self._values.dtype != object:
            if not numbers:
                return np.zeros(len(self._values), dtype=bool)
            return np.isin(widen(self._values), np.array(list(numbers)))
        words = {"", *(tidy(marker).casefold() for marker in markers)}
        if not self._as_text:
            words |= _MISSING
        found = [
            text.casefold() in words or (bool(numbers) and parse(text, self._decimal) in numbers)
            for text in self._values
        ]
        return np.array(found, dtype=bool)

    def _required_numbers(self) -> np.ndarray:
        numbers = self._numbers(required=True)
        assert numbers is not None
        return numbers

    def _numbers(self, *, required: bool) -> np.ndarray | None:
        values, rows = self._values[~self._absent], self._rows[~self._absent]
        if values.dtype != object:
            return values
        parsed = [parse(text, self._decimal) for text in values]
        is_word = np.array([number is None for number in parsed], dtype=bool)
        if not is_word.any():
            # NumPy would turn codes too long for int64 into floats, and so confuse them.
            long = any(isinstance(number, int) and abs(number) >= 2**63 for number in parsed)
            return np.array(parsed, dtype=object if long else None)
        words, count = sorted(set(values[is_word])), int(rows[is_word].sum())
        keep = "" if required else f" To keep them as categories, use {option('as_text')}."
        if punctuated := [word for word in words if _PUNCTUATED_NUMBER.fullmatch(word)]:
            raise CausalExemptError(
                f"Column {self.name!r} holds {quoted(punctuated[:3])}, but the decimal mark is "
                f"{self._decimal!r}. Change it with {option('decimal')}, or remove any thousands "
                f"separators.{keep}"
            )
        if required or count <= rows.sum() / 2:
            raise CausalExemptError(
                f"Column {self.name!r} {'must hold' if required else 'holds'} numbers, but has "
                f"{quoted(words[:3])} in {in_rows(count)}. Correct the table, or name what marks a "
                f"missing value with {option('missing_values')}.{keep}"
            )
        if not is_word.all():
            self.notes.append(
                f"Column {self.name!r} mixes words, such as {words[0]!r}, with numbers, such as "
                f"{min(values[~is_word])!r}. Each was read as a category."
            )
        return None

    def _words(self) -> np.ndarray:
        values, rows = self._values[~self._absent], self._rows[~self._absent]
        if self._as_text:
            return values
        if {text.casefold() for text in values} <= _TRUTH.keys():
            return np.array([_TRUTH[text.casefold()] for text in values])
        uses = Counter[str]()
        for text, count in zip(values, rows, strict=True):
            uses[text] += count
        commonest: dict[str, str] = {}
        for text in sorted(uses, key=lambda text: (-uses[text], text)):
            commonest.setdefault(gist(text), text)
        if rare := sorted(uses.keys() - commonest.values()):
            usual = sorted({commonest[gist(text)] for text in rare})
            self.notes.append(
                f"In column {self.name!r}, spellings of one word are one value: "
                f"{quoted(rare)} counted as {quoted(usual)}. To keep them apart, use "
                f"{option('as_text')}."
            )
        if odd := sorted(text for text in commonest.values() if _PERHAPS_MISSING.fullmatch(text)):
            self.notes.append(
                f"In column {self.name!r}, {quoted(odd)} counted as a value like any other. If it "
                f"marks a missing value, name it with {option('missing_values')}."
            )
        return np.array([commonest[gist(text)] for text in values], dtype=object)


def gist(text: str) -> str:
    """What is left of a word without its case, its letters' width and a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def may_mark_missing(text: str) -> bool:
    """Whether people write this for a value that they do not have."""
    word = tidy(text).casefold()
    return not word or word in _MISSING or bool(_PERHAPS_MISSING.fullmatch(word))


def in_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
