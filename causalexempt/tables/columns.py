"""One column, from values as written to values as meant. Each distinct value is read once.

Every call that takes a table reads it here, so there is one rule each for what is missing, what is
a level, and what kind a column is.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, option, quoted
from causalexempt.tables.numbers import (
    UNIT_SIGN,
    Bands,
    amounts_of,
    far_codes,
    may_be_thousands,
    merge_rounding,
    parse,
    widen,
)

Kind = Literal["numbers", "truth values", "ordered labels", "labels"]

#: The position of a value that is none of the labels.
UNKNOWN = -1

_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", r"\n"}
# These are real answers as often as not, so they are pointed out but kept.
_PERHAPS_MISSING = re.compile(r"none|nil|missing|n\.a\.|[?._\-\u2013\u2014]+|#\w+(/0)?[!?]", re.I)
_PUNCTUATED_NUMBER = re.compile(
    r"[+-]?(\d*[.,]\d+(e[+-]?\d+)?|\d{1,3}([.,' ]\d{3})+([.,]\d+)?)", re.I
)
#: A rule of thumb: with more values than this, a word among numbers is a slip and not a grade.
_MOST_GRADES = 64
#: In a longer column each number is read where it stands, since to hash them takes much memory.
_MOST_HASHED = 2**20
_NUMBER_OBJECTS = "floating", "mixed-integer-float", "decimal"
_TRUTH = {"false": False, "true": True}


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """How values are written, in a file or in the text columns of a frame.

    With no ``decimal`` it is a full stop, unless that could as well mark thousands.
    """

    decimal: str | None = None
    missing_values: tuple[str, ...] = ()
    as_text: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise CausalExemptError(f"decimal must be '.' or ',', not {self.decimal!r}.")

    @property
    def mark(self) -> str:
        return self.decimal or "."

    def remedy(self, setting: str, column: str) -> str:
        """What the user can do to have ``column`` read by another value of a setting.

        ``"spellings"`` is the part of ``as_text`` that keeps "a" and "A" apart.
        """
        if setting == "spellings":
            setting = "as_text"
        return f"use {option(setting)}"


class FrameSpelling(Spelling):
    """That of calls which take only frames. They have no such settings, as a frame can say it."""

    def remedy(self, setting: str, column: str) -> str:
        return {
            "decimal": "convert it to numbers first",
            "missing_values": "make those cells NaN",
            "as_text": "make the column a pandas category",
            "spellings": "give them labels that differ by more than case",
        }[setting]


class Column:
    """The values of one column, where entry ``i`` stands for ``rows[i]`` rows of the table.

    It may be ``in_any_unit`` if no result depends on the scale of its numbers.
    """

    def __init__(
        self,
        name: str,
        raw: pd.Series,
        spelling: Spelling,
        rows: np.ndarray | None = None,
        in_any_unit: bool = False,
    ) -> None:
        self.name = name
        self.raw = raw
        self.notes: list[str] = []
        self._spelling = spelling
        self._rows = rows
        self._in_any_unit = in_any_unit
        self._as_text = name in spelling.as_text
        self._is_categorical = is_categorical(raw)
        self._places = None
        self._distinct = raw
        if len(raw) <= _MOST_HASHED or raw.dtype not in (np.float64, np.int64):
            places, self._distinct = pd.factorize(hashable(raw))
            self._places = places.astype(np.int32)
        self._values = np.asarray(self._distinct)
        # Arrow keeps NaN apart from null, and both are missing.
        is_nan = pd.isna(self._values)
        if self._values.dtype.kind not in "iuf" or self._as_text:
            self._values = np.array([tidy(str(value)) for value in self._values], object)
        self._is_marker = ~is_nan & self._find_markers()
        self._is_present = ~is_nan & ~self._is_marker

    @property
    def _codes(self) -> np.ndarray:
        """Each entry's place among the values, or -1 for a null."""
        if self._places is None:
            return np.arange(len(self.raw))
        return self._places

    @property
    def _present(self) -> np.ndarray:
        if self._is_present.all():
            return self._values
        return self._values[self._is_present]

    @property
    def _present_rows(self) -> np.ndarray:
        return self._sum_by_value(self._rows)[self._is_present]

    @property
    def missing(self) -> np.ndarray:
        """Which entries hold no value."""
        return self._by_entry(False, True)

    @property
    def markers(self) -> list[str]:
        """The text that was read as a missing value."""
        return self._texts(self._is_marker)

    def note_markers(self, missing: np.ndarray) -> None:
        """Say which words are among the ``missing`` entries, where a gap is not an error."""
        markers = self._texts(self._is_marker & (self._sum_by_value(missing) > 0))
        if markers:
            self.notes.append(f"In column {self.name!r}, {quoted(markers)} counted as missing.")

    @property
    def kind(self) -> Kind:
        """A frame's categories are labels, even if they are numbers, as job codes are."""
        inferred = self.levels.categories.inferred_type
        if inferred == "boolean":
            return "truth values"
        if self.levels.ordered:
            return "ordered labels"
        if self._is_categorical or inferred == "string":
            return "labels"
        return "numbers"

    @cached_property
    def levels(self) -> pd.Categorical:
        """The column as numbers if it holds numbers, and otherwise as words.

        They rise, or are in alphabetical order, unless the frame gave them an order.
        """
        values = self._meant_values()
        is_ordered = self._is_categorical and self.raw.cat.ordered
        if is_ordered:
            ranks = self._distinct.codes[self._is_present]
            levels = pd.Index(values[np.argsort(ranks)]).unique()
            codes = levels.get_indexer(values)
        else:
            values, codes = np.unique(values, return_inverse=True)
            levels = pd.Index(values, copy=False)
            # Once pandas has seen that they rise, it keeps no hash table to tell that they differ.
            levels.is_monotonic_increasing  # noqa: B018
        return pd.Categorical.from_codes(self._by_entry(codes, -1), levels, is_ordered)

    def bands(self, bands: Bands) -> pd.Categorical:
        """Read the column as numbers, and keep only the band that each is in."""
        codes = self._by_entry(bands.index(self._required_numbers()), -1)
        return pd.Categorical.from_codes(codes, bands.labels(), ordered=True)

    @property
    def not_numbers(self) -> np.ndarray:
        """Which entries keep ``numbers`` from reading the column."""
        return self._by_entry(self._is_word & (self._truths is None), False)

    @property
    def is_scale_with_words(self) -> bool:
        """Whether it has a few whole grades, and words that look like no gap and no bad number."""
        words = self._present[self._is_word]
        if not 0 < len(words) < len(self._present) <= _MOST_GRADES or self._punctuated:
            return False
        if any(_PERHAPS_MISSING.fullmatch(word) or gist(word).isdecimal() for word in words):
            return False
        return not any(self._numbers[~self._is_word] % 1)

    def numbers(self) -> np.ndarray:
        """Read the column as floats, with truth values as 0 and 1, and NaN where it is missing."""
        return self._by_entry(self._required_numbers().astype(float), np.nan)

    def exact_numbers(self) -> np.ndarray:
        """As ``numbers``, but as integers if every cell is written as one."""
        if self.missing.any():
            return self.numbers()
        return self._required_numbers()[self._codes]

    def positions(
        self, labels: Sequence[Hashable], also: Mapping[Hashable, int] | None = None
    ) -> np.ndarray:
        """Each entry's place among levels that are known already, NaN, or ``UNKNOWN``.

        A label as it stands comes first, so that "NA" can be one, and then a key of ``also``.
        """
        exact = dict(also or {}) | {label: place for place, label in enumerate(labels)}
        meanings = [self._meaning(tidy(str(label))) for label in labels]
        uses = Counter(meanings)
        loose = {meaning: place for place, meaning in enumerate(meanings) if uses[meaning] == 1}
        places = np.full(len(self._values) + 1, np.nan)
        respelt = {}
        for code, cell in enumerate(self.raw.iloc[self._first].tolist()):
            if isinstance(cell, Hashable) and cell in exact:
                places[code] = exact[cell]
            elif self._is_present[code]:
                value = self._values[code]
                places[code] = place = loose.get(self._meaning(str(value)), UNKNOWN)
                if place == UNKNOWN:
                    continue
                label = labels[place]
                if isinstance(label, str) and str(value) != tidy(label):
                    respelt[value] = label
        self._note_spellings(respelt)
        return places[self._codes]

    def examples(self, positions: np.ndarray) -> pd.Series:
        """The commonest cell at each position that occurs, exactly as the table holds it."""
        entries = self._first[np.argsort(-self._sum_by_value(self._rows), kind="stable")]
        entries = entries[positions[entries] >= 0]
        places, first = np.unique(positions[entries], return_index=True)
        return self.raw.iloc[entries[first]].set_axis(places.astype(int))

    @cached_property
    def _first(self) -> np.ndarray:
        """The first entry of each distinct value."""
        codes, first = np.unique(self._codes, return_index=True)
        return first[codes >= 0]

    def _sum_by_value(self, amounts: np.ndarray | None) -> np.ndarray:
        return np.bincount(self._codes + 1, amounts, len(self._values) + 1)[1:]

    def _by_entry(self, of_present: np.ndarray | bool, fill: float) -> np.ndarray:
        """Turn one item for each distinct value that is present into one for each entry."""
        of_values = np.full(len(self._values) + 1, fill)
        of_values[:-1][self._is_present] = of_present
        return of_values[self._codes]

    def _texts(self, chosen: np.ndarray) -> list[str]:
        return sorted(set(map(str, self._values[chosen])) - {""})

    def _meaning(self, text: str) -> Hashable:
        number = parse(text, self._spelling.decimal)
        if number is None:
            return _TRUTH.get(gist(text), gist(text))
        return number

    def _remedy(self, setting: str) -> str:
        return self._spelling.remedy(setting, self.name)

    def _find_markers(self) -> np.ndarray:
        markers = self._spelling.missing_values
        decimal = self._spelling.decimal
        numbers = {parse(marker, decimal) for marker in markers} - {None}
        if self._values.dtype != object:
            if not numbers:
                return np.zeros(len(self._values), bool)
            return np.isin(widen(self._values), np.array(list(numbers)))
        words = {"", *(tidy(marker).casefold() for marker in markers)}
        if not self._as_text:
            words |= _MISSING
        is_marker = [
            text.casefold() in words or (bool(numbers) and parse(text, decimal) in numbers)
            for text in self._values
        ]
        return np.array(is_marker, bool)

    @cached_property
    def amounts(self) -> dict[str, float]:
        """The numbers that are written with a currency sign or a per cent sign."""
        if self._values.dtype != object or self._is_categorical:
            return {}
        return amounts_of(filter(UNIT_SIGN.search, self._present), self._spelling.mark)

    def check_codes(self, also: Sequence[float], is_cut: bool) -> None:
        """Refuse a number that stands for no answer, which would pass for an extreme one.

        ``also`` are values of the table's column that no entry holds.
        """
        if self._as_text or self._is_categorical or self._is_word.any():
            return
        if codes := far_codes(np.append(self._numbers, also).astype(float), is_cut):
            raise CausalExemptError(
                f"Column {self.name!r} holds {quoted(codes)}, far beyond its other values, like a "
                f"code for a missing one. If it is, {self._remedy('missing_values')}. If it is a "
                f"real category, {self._remedy('as_text')}. If it is an amount, add a fraction."
            )

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The number that each value which is present spells, or None."""
        if self._values.dtype != object:
            return self._present
        decimal = self._spelling.decimal
        is_typed = self._is_categorical or pd.api.types.infer_dtype(self.raw) in _NUMBER_OBJECTS
        if not (decimal or is_typed) and may_be_thousands(self._present, self._in_any_unit):
            stopped = next(text for text in self._present if "." in text)
            raise CausalExemptError(
                f"Column {self.name!r} holds {stopped!r}, and nothing in it shows whether the full "
                f"stop marks decimals or thousands. To say which, {self._remedy('decimal')}: the "
                "decimal mark is ',' if a full stop marks thousands, and otherwise '.'."
            )
        numbers = [self.amounts.get(text, parse(text, decimal)) for text in self._present]
        # NumPy would turn codes too long for int64 into floats, and so confuse them.
        if any(isinstance(number, int) and abs(number) >= 2**63 for number in numbers):
            return np.array(numbers, object)
        return np.array(numbers)

    @cached_property
    def _is_word(self) -> np.ndarray:
        return pd.isna(self._numbers)

    @cached_property
    def _punctuated(self) -> list[str]:
        """Numbers with another decimal mark, or with marks between their thousands."""
        return sorted(set(filter(_PUNCTUATED_NUMBER.fullmatch, self._present[self._is_word])))

    @cached_property
    def _truths(self) -> np.ndarray | None:
        if self._values.dtype != object:
            return None
        truths = [_TRUTH.get(text.casefold()) for text in self._present]
        if None in truths:
            return None
        return np.array(truths, bool)

    def _required_numbers(self) -> np.ndarray:
        if not self._is_word.any():
            return self._numbers
        if self._truths is None:
            raise self._not_numbers("must hold")
        return self._truths.astype(np.int64)

    def _meant_values(self) -> np.ndarray:
        """Numbers, truth values or words. A column that is mostly numbers may have no words."""
        if self._as_text:
            return self._present
        if not self._is_word.any():
            return merge_rounding(self._numbers)
        if self._truths is not None:
            return self._truths
        is_mostly_numbers = self._present_rows[self._is_word].sum() <= self._present_rows.sum() / 2
        # However many people a word such as "refused" stands for, amounts are no categories.
        has_amounts = (~self._is_word).sum() > max(self._is_word.sum(), _MOST_GRADES)
        if not self._is_categorical and (is_mostly_numbers or has_amounts or self._punctuated):
            advice = f" To keep them as categories, {self._remedy('as_text')}."
            raise self._not_numbers("holds", advice)
        if not self._is_word.all():
            self.notes.append(
                f"Column {self.name!r} mixes words, such as {min(self._present[self._is_word])!r}, "
                f"with numbers, such as {min(self._present[~self._is_word])!r}. Each was read as a "
                "category."
            )
        return self._usual_words()

    def _not_numbers(self, verb: str, advice: str = "") -> CausalExemptError:
        if self._punctuated:
            return CausalExemptError(
                f"Column {self.name!r} holds {quoted(self._punctuated[:3])}, but the decimal mark "
                f"is {self._spelling.mark!r}. Remove any thousands separators, or "
                f"{self._remedy('decimal')}.{advice}"
            )
        words = sorted(set(self._present[self._is_word]))
        return CausalExemptError(
            f"Column {self.name!r} {verb} numbers, but has {quoted(words[:3])} in "
            f"{in_rows(self._present_rows[self._is_word].sum())}. Correct the table or, if that "
            f"marks a missing value, {self._remedy('missing_values')}.{advice}"
        )

    def _usual_words(self) -> np.ndarray:
        """Each word in its commonest spelling."""
        # They are in alphabetical order, which settles a tie.
        texts, spelling = np.unique(self._present, return_inverse=True)
        word = pd.factorize(np.array([*map(gist, texts)], object))[0]
        by_use = np.argsort(-np.bincount(spelling, self._present_rows), kind="stable")
        commonest = texts[by_use[np.unique(word[by_use], return_index=True)[1]]]
        usual = commonest[word]
        respelt = dict(zip(texts[usual != texts], usual[usual != texts], strict=True))
        self._note_spellings(respelt, f" To keep them apart, {self._remedy('spellings')}.")
        doubtful = sorted(filter(_PERHAPS_MISSING.fullmatch, commonest))
        if doubtful:
            self.notes.append(
                f"In column {self.name!r}, {quoted(doubtful)} counted as a value like any other. "
                f"If it marks a missing value, {self._remedy('missing_values')}."
            )
        return usual[spelling]

    def _note_spellings(self, respelt: Mapping[str, str], advice: str = "") -> None:
        if respelt:
            self.notes.append(
                f"In column {self.name!r}, spellings of one word are one value: {quoted(respelt)} "
                f"counted as {quoted(sorted(set(respelt.values())))}.{advice}"
            )


def tidy(text: str) -> str:
    """Remove the differences that a reader cannot see: spacing, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def gist(text: str) -> str:
    """What is left of a word without its case, its letters' width and a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def hashable(raw: pd.Series) -> pd.Series:
    """Objects may be anything, even lists. Their text is read as a file's would be."""
    if raw.dtype.kind != "O" or isinstance(raw.dtype, pd.CategoricalDtype | pd.StringDtype):
        return raw
    if pd.api.types.infer_dtype(raw) == "string":
        return raw
    return raw.astype(str).mask(raw.isna().to_numpy())


def frequencies(column: Column, rows: np.ndarray) -> np.ndarray:
    """A column that says how many people each row stands for, where entry i is ``rows[i]`` rows."""
    counts = column.numbers()
    whole = counts.round()
    problems = {
        "missing": np.isnan(counts),
        "negative": counts < 0,
        # A count that was worked out, such as 0.07 * 100, is whole but for rounding.
        "not a whole number": ~np.isclose(counts, whole, rtol=1e-12, atol=0),
        # A float holds every whole number up to 2**53, so the sum must not pass that.
        "too large": whole > 2**53 / rows.sum(),
    }
    for problem, has_problem in problems.items():
        if has_problem.any():
            raise CausalExemptError(
                f"counts: column {column.name!r} is {problem} in {in_rows(rows[has_problem].sum())}"
                ". It must say how many people each row stands for; survey weights will not do."
            )
    if not whole.any():
        raise CausalExemptError(f"counts: column {column.name!r} is all 0, so there are no people.")
    return whole


def in_rows(count: float) -> str:
    if count == 1:
        return "1 row"
    return f"{count:,.0f} rows"
