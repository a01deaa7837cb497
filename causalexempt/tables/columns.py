"""One column, from values as written to values as meant. Each distinct value is read once.

Every call that takes a table reads it here, so there is one rule each for what is missing, what is
a level, and what kind a column is.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.tables.numbers import Bands, merge_rounding, parse, widen
from causalexempt.tables.options import Spelling

Kind = Literal["numbers", "truth values", "ordered labels", "labels"]

#: The position of a value that is none of the labels.
UNKNOWN = -1

_MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", r"\n"})
# These are real answers as often as not, so they are pointed out but kept.
_PERHAPS_MISSING = re.compile(r"none|nil|missing|n\.a\.|[?._\-\u2013\u2014]+|#\w+(/0)?[!?]", re.I)
_PUNCTUATED_NUMBER = re.compile(
    r"[+-]?(\d*[.,]\d+(e[+-]?\d+)?|\d{1,3}([.,' ]\d{3})+([.,]\d+)?)", re.I
)
_MOST_GRADES = 64
_TRUTH = {"false": False, "true": True}


def tidy(text: str) -> str:
    """Remove the differences that a reader cannot see: spacing, and how accents are composed."""
    visible = text.replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


class Column:
    """The values of one column, where entry ``i`` stands for ``rows[i]`` rows of the table."""

    def __init__(
        self, name: str, raw: pd.Series, spelling: Spelling, rows: np.ndarray | None = None
    ) -> None:
        self.name, self.raw, self.notes = name, raw, list[str]()
        self._spelling, self._as_text = spelling, name in spelling.as_text
        self._declared = isinstance(raw.dtype, pd.CategoricalDtype)
        self._codes, distinct = pd.factorize(hashable(raw))
        self._values = np.asarray(distinct)
        self._ranks = distinct.codes if self._declared and raw.cat.ordered else None
        self._rows = np.bincount(self._codes + 1, rows, len(distinct) + 1)[1:]
        # Arrow keeps NaN apart from null, and both are missing.
        gaps = pd.isna(self._values)
        if self._values.dtype.kind not in "iuf" or self._as_text:
            self._values = np.array([tidy(str(value)) for value in self._values], dtype=object)
        self._marked = ~gaps & self._find_missing(spelling.missing_values)
        self._absent = gaps | self._marked

    @property
    def missing(self) -> np.ndarray:
        """Which entries hold no value."""
        return np.append(self._absent, True)[self._codes]

    @property
    def markers(self) -> list[str]:
        """The text that was read as a missing value."""
        return sorted({str(value) for value in self._values[self._marked]} - {""})

    def note_markers(self, missing: np.ndarray) -> None:
        """Say which words are among the ``missing`` entries, where a gap is not an error."""
        met = self._marked & (np.bincount(self._codes + 1, missing, len(self._values) + 1)[1:] > 0)
        if words := sorted({str(value) for value in self._values[met]} - {""}):
            self.notes.append(f"In column {self.name!r}, {quoted(words)} counted as missing.")

    @property
    def kind(self) -> Kind:
        """A frame's categories are labels, even if they are numbers, as job codes are."""
        held = self.levels.categories.inferred_type
        if held == "boolean":
            return "truth values"
        if self.levels.ordered:
            return "ordered labels"
        return "labels" if self._declared or held == "string" else "numbers"

    @cached_property
    def levels(self) -> pd.Categorical:
        """The column as numbers if it holds numbers, and otherwise as words.

        They rise, or are in alphabetical order, unless the frame gave them an order.
        """
        numbers = None if self._as_text else self._numbers()
        values = self._words() if numbers is None else merge_rounding(numbers)
        if self._ranks is not None:
            levels = pd.Index(values[np.argsort(self._ranks[~self._absent])]).unique()
            codes = self._spread(levels.get_indexer(values), -1)
            return pd.Categorical.from_codes(codes, levels, ordered=True)
        codes, levels = pd.factorize(pd.Index(values), sort=True)
        return pd.Categorical.from_codes(self._spread(codes, -1), levels)

    def bands(self, bands: Bands) -> pd.Categorical:
        """Read the column as numbers, and keep only the band that each is in."""
        codes = self._spread(bands.index(self._required_numbers()), -1)
        return pd.Categorical.from_codes(codes, bands.labels(), ordered=True)

    @property
    def not_numbers(self) -> np.ndarray:
        """Which entries keep ``numbers`` from reading the column."""
        return self._spread(self._parsed[1] & (self._truths is None), False).astype(bool)

    @property
    def is_scale_with_words(self) -> bool:
        """Whether it has a few grades, some in words that look like no gap and no bad number."""
        values = self._values[~self._absent]
        words = values[self._parsed[1]]
        doubts = (_PERHAPS_MISSING, _PUNCTUATED_NUMBER)
        is_doubtful = any(pattern.fullmatch(word) for word in words for pattern in doubts)
        return 0 < len(words) < len(values) <= _MOST_GRADES and not is_doubtful

    def numbers(self) -> np.ndarray:
        """Read the column as floats, with truth values as 0 and 1, and NaN where it is missing."""
        return self._spread(self._required_numbers().astype(float), np.nan)

    def exact_numbers(self) -> np.ndarray:
        """As ``numbers``, but as integers if every cell is written as one."""
        numbers = self._required_numbers()
        if numbers.dtype.kind == "f" or self.missing.any():
            return self.numbers()
        return np.asarray(numbers[self._codes])

    def positions(
        self, labels: Sequence[Hashable], also: Mapping[Hashable, int] | None = None
    ) -> np.ndarray:
        """Each entry's place among levels that are known already, NaN, or ``UNKNOWN``.

        A label as it stands comes first, so that "NA" can be one, and then a key of ``also``.
        """
        exact = {**(also or {}), **{label: place for place, label in enumerate(labels)}}
        meanings = [self._meaning(tidy(str(label))) for label in labels]
        alike = Counter(meanings)
        loose = {own: place for place, own in enumerate(meanings) if alike[own] == 1}
        given, found, respelt = self.raw.iloc[self._first].tolist(), [], dict[str, str]()
        for cell, value, absent in zip(given, self._values, self._absent, strict=True):
            if isinstance(cell, Hashable) and cell in exact:
                found.append(float(exact[cell]))
            else:
                found.append(np.nan if absent else loose.get(self._meaning(str(value)), UNKNOWN))
                if found[-1] >= 0 and isinstance(label := labels[int(found[-1])], str):
                    respelt |= {value: label} if str(value) != tidy(label) else {}
        if respelt:
            self._note_spellings(list(respelt), sorted(set(respelt.values())))
        return np.array([*found, np.nan])[self._codes]

    def examples(self, positions: np.ndarray) -> pd.Series:
        """The commonest cell at each position that occurs, exactly as the table holds it."""
        order = np.argsort(-self._rows, kind="stable")
        places, first = np.unique(positions[self._first][order], return_index=True)
        cells = self.raw.iloc[self._first[order[first[places >= 0]]]]
        return cells.set_axis(places[places >= 0].astype(int))

    @cached_property
    def _first(self) -> np.ndarray:
        """The first entry of each distinct value."""
        codes, first = np.unique(self._codes, return_index=True)
        return first[codes >= 0]

    def _meaning(self, text: str) -> Hashable:
        number = parse(text, self._spelling.decimal)
        return _TRUTH.get(gist(text), gist(text)) if number is None else number

    def _spread(self, present: np.ndarray, fill: float) -> np.ndarray:
        """Turn one item for each distinct value that is present into one for each entry."""
        full = np.full(len(self._values) + 1, fill)
        full[:-1][~self._absent] = present
        return full[self._codes]

    def _find_missing(self, markers: Sequence[str]) -> np.ndarray:
        decimal = self._spelling.decimal
        numbers = {parse(marker, decimal) for marker in markers} - {None}
        if self._values.dtype != object:
            if not numbers:
                return np.zeros(len(self._values), dtype=bool)
            return np.isin(widen(self._values), np.array(list(numbers)))
        words = {"", *(tidy(marker).casefold() for marker in markers)}
        if not self._as_text:
            words |= _MISSING
        found = [
            text.casefold() in words or (bool(numbers) and parse(text, decimal) in numbers)
            for text in self._values
        ]
        return np.array(found, dtype=bool)

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, np.ndarray]:
        """The number that each value which is present spells, and which of them spell none."""
        values = self._values[~self._absent]
        if values.dtype != object:
            return values, np.zeros(len(values), dtype=bool)
        parsed = [parse(text, self._spelling.decimal) for text in values]
        # NumPy would turn codes too long for int64 into floats, and so confuse them.
        long = any(isinstance(number, int) and abs(number) >= 2**63 for number in parsed)
        is_word = np.array([number is None for number in parsed], dtype=bool)
        return np.array(parsed, dtype=object if long else None), is_word

    @cached_property
    def _truths(self) -> np.ndarray | None:
        values = self._values[~self._absent]
        if values.dtype != object or not {text.casefold() for text in values} <= _TRUTH.keys():
            return None
        return np.array([_TRUTH[text.casefold()] for text in values], dtype=bool)

    def _required_numbers(self) -> np.ndarray:
        numbers, is_word = self._parsed
        if not is_word.any():
            return numbers
        if self._truths is None:
            raise self._not_numbers("must hold", keep="")
        return self._truths.astype(np.int64)

    def _numbers(self) -> np.ndarray | None:
        """None if it holds words. One that is mostly numbers was probably saved wrongly."""
        (numbers, is_word), values = self._parsed, self._values[~self._absent]
        if not is_word.any():
            return numbers
        rows = self._rows[~self._absent]
        punctuated = any(map(_PUNCTUATED_NUMBER.fullmatch, values[is_word]))
        if not self._declared and (punctuated or rows[is_word].sum() <= rows.sum() / 2):
            keep = self._spelling.remedy("as_text", self.name)
            raise self._not_numbers("holds", f" To keep them as categories, {keep}.")
        if not is_word.all():
            self.notes.append(
                f"Column {self.name!r} mixes words, such as {min(values[is_word])!r}, with "
                f"numbers, such as {min(values[~is_word])!r}. Each was read as a category."
            )
        return None

    def _not_numbers(self, verb: str, keep: str) -> CausalExemptError:
        is_word, remedy = self._parsed[1], self._spelling.remedy
        words = sorted(set(self._values[~self._absent][is_word]))
        if punctuated := [word for word in words if _PUNCTUATED_NUMBER.fullmatch(word)]:
            return CausalExemptError(
                f"Column {self.name!r} holds {quoted(punctuated[:3])}, but the decimal mark is "
                f"{self._spelling.decimal!r}. Remove any thousands separators, or "
                f"{remedy('decimal', self.name)}.{keep}"
            )
        count = int(self._rows[~self._absent][is_word].sum())
        return CausalExemptError(
            f"Column {self.name!r} {verb} numbers, but has {quoted(words[:3])} in "
            f"{in_rows(count)}. Correct the table or, if that marks a missing value, "
            f"{remedy('missing_values', self.name)}.{keep}"
        )

    def _words(self) -> np.ndarray:
        values, rows = self._values[~self._absent], self._rows[~self._absent]
        if self._as_text:
            return values
        if self._truths is not None:
            return self._truths
        uses = Counter[str]()
        for text, count in zip(values, rows, strict=True):
            uses[text] += count
        commonest: dict[str, str] = {}
        for text in sorted(uses, key=lambda text: (-uses[text], text)):
            commonest.setdefault(gist(text), text)
        if rare := sorted(uses.keys() - commonest.values()):
            self._note_spellings(rare, sorted({commonest[gist(text)] for text in rare}))
            remedy = self._spelling.remedy("spellings", self.name)
            self.notes[-1] += f" To keep them apart, {remedy}."
        if odd := sorted(text for text in commonest.values() if _PERHAPS_MISSING.fullmatch(text)):
            self.notes.append(
                f"In column {self.name!r}, {quoted(odd)} counted as a value like any other. If it "
                f"marks a missing value, {self._spelling.remedy('missing_values', self.name)}."
            )
        return np.array([commonest[gist(text)] for text in values], dtype=object)

    def _note_spellings(self, rare: Sequence[object], usual: Sequence[object]) -> None:
        self.notes.append(
            f"In column {self.name!r}, spellings of one word are one value: {quoted(rare)} "
            f"counted as {quoted(usual)}."
        )


def hashable(raw: pd.Series) -> pd.Series:
    """Objects may be anything, even lists. Their text is read as a file's would be."""
    if raw.dtype.kind != "O" or isinstance(raw.dtype, pd.CategoricalDtype | pd.StringDtype):
        return raw
    if pd.api.types.infer_dtype(raw) == "string":
        return raw
    return raw.astype(str).mask(raw.isna().to_numpy())


def gist(text: str) -> str:
    """What is left of a word without its case, its letters' width and a final full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def frequencies(column: Column, rows: np.ndarray) -> np.ndarray:
    """A column that says how many people each row stands for, where entry i is ``rows[i]`` rows."""
    counts = column.numbers()
    # A count that was worked out, such as 0.07 * 100, is whole but for rounding.
    whole = np.where(np.isclose(counts, counts.round(), rtol=1e-12, atol=0), counts.round(), counts)
    problems = {
        "missing": np.isnan(whole),
        "negative": whole < 0,
        "not a whole number": whole != whole.round(),
        "too large": whole > 2**53 / rows.sum(),
    }
    for problem, found in problems.items():
        if found.any():
            raise CausalExemptError(
                f"counts: column {column.name!r} is {problem} in {in_rows(int(rows[found].sum()))}"
                ". It must say how many people each row stands for; survey weights will not do."
            )
    if not whole.any():
        raise CausalExemptError(f"counts: column {column.name!r} is all 0, so there are no people.")
    return whole


def in_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
