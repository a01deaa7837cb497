"""Any table in; its distinct typed rows out, each with the number of people it stands for."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from causalexempt.errors import CausalExemptError, Caveat, check_known, option, quoted
from causalexempt.information.shannon import examples
from causalexempt.tables.columns import Column, Kind, Spelling, frequencies, hashable, in_rows, tidy
from causalexempt.tables.numbers import Bands
from causalexempt.tables.source import (
    DataFile,
    FrameSource,
    Layout,
    RawRows,
    RowSource,
    with_counts,
)

_WEIGHT = re.compile(r"weight|wgt|wght|(^|_)wt|wt$", re.I)
_COUNT = re.compile(r"n|(head ?)?counts?|freq(uency)?|people", re.I)
# Rules of thumb for the least survey: so many rows, each for so many people.
_SURVEY_ROWS = 200
_SURVEY_WEIGHT = 10
_TOTAL = re.compile(r"(grand |sub[- ]?)?totals?( ?[:(].*)?", re.I)
# In a table this small, a person may well share nothing with anyone.
_FEW_ROWS = 10
#: The roles in which a column gives the same results in any unit, unless it is cut into bands.
_UNITLESS = "critical", "also_given", "features", "weights", "cluster"


@dataclass(frozen=True)
class Cells:
    """A table with equal rows counted together.

    Attributes
    ----------
    frame
        The distinct rows, sorted. Each column is categorical, over numbers, truth values, words
        or bands, and is NaN where a missing value was kept.
    kinds
        What each column holds.
    people
        How many people each row stands for; never 0.
    left_out, left_out_people
        The rows that were dropped for a missing value, and the people in each.
    notes
        Everything that was left out, merged or found doubtful.
    decimal
        The decimal mark, for words that hold a number.
    incomplete
        A row for each set of columns that people lack, counted or dropped. It has their number in
        those columns, and 0 in the others.
    origin
        The place in the table of each row or, if equal rows were merged, of one of them.
    """

    frame: pd.DataFrame
    kinds: Mapping[str, Kind]
    people: np.ndarray
    left_out: pd.DataFrame
    left_out_people: np.ndarray
    notes: tuple[str, ...]
    decimal: str
    incomplete: pd.DataFrame
    origin: np.ndarray

    @property
    def dropped(self) -> int:
        return int(self.left_out_people.sum())

    def rows(self, index: np.ndarray) -> "Cells":
        frame = _with_used_levels(self.frame, index)
        return replace(self, frame=frame, people=self.people[index], origin=self.origin[index])

    def lacking(self, names: Collection[str]) -> int:
        """How many people, counted or dropped, have a missing value in any of ``names``."""
        return int(self.incomplete.filter(names).max(axis=1).sum())


class TypedTable:
    """The ``wanted`` columns of some raw rows. Each maps to the argument that named it.

    Any doubt of whether a row is a person is added to the rows' own notes.

    Attributes
    ----------
    kept
        Which rows have a value in each of the ``needed`` columns. Only those must be people.
    as_text
        The columns whose values are categories exactly as typed.
    """

    def __init__(
        self,
        source: RowSource,
        wanted: Mapping[str, str],
        raw: RawRows,
        needed: Collection[str] = (),
        unitless: Collection[str] = (),
    ) -> None:
        places = source.places(wanted)
        literal = source.literal
        if not len(raw.repeats):
            raise CausalExemptError("The table has no rows.")
        self._repeats = raw.repeats
        self._row_notes = raw.notes
        self.as_text = tuple(name for name in wanted if places[name] in literal)
        spelling = replace(source.spelling, as_text=self.as_text)
        self.columns = {
            name: Column(name, raw.columns[name], spelling, raw.repeats, name in unitless)
            for name in wanted
        }
        self.kept = np.ones(len(raw.repeats), bool)
        for name in needed:
            self.kept &= ~self.columns[name].missing
        self._counts = [self.columns[name] for name in wanted if wanted[name] == "counts"]
        self._checked = [name for name in wanted if name not in self.as_text]
        if 0 not in (*places.values(), *literal):
            self._check_totals(source.names[0], raw.captions, has_role=False)
        for name in self._checked:
            self._check_totals(name, raw.columns[name], has_role=wanted[name] != "features")

    @property
    def notes(self) -> list[str]:
        return self._row_notes + [note for column in self.columns.values() for note in column.notes]

    def _check_totals(self, name: str, cells: pd.Series, has_role: bool) -> None:
        """Refuse rows that are called totals in a column with a role, or that add up the others.

        A feature, or a first column that is not audited, may hold any name, such as that of an
        employer. Otherwise the rows stay there, with a note.
        """
        if cells.dtype.kind != "O":
            return
        cells = hashable(cells[self.kept])
        totals = [
            value
            for value in cells.dropna().unique()
            if "otal" in str(value).lower() and _TOTAL.fullmatch(tidy(str(value)))
        ]
        if not totals:
            return
        is_total = cells.isin(totals).to_numpy()
        count = self._repeats[self.kept] @ is_total
        finding = f"Column {name!r} says {totals[0]!r} in {in_rows(count)}"
        adds_up = False
        for column in self._counts:
            people = (self._repeats * frequencies(column, self._repeats))[self.kept]
            # Subtotals and a grand total each count the others once more.
            others = people[~is_total].sum()
            adds_up = people[is_total].sum() in (others, 2 * others)
        if has_role or adds_up:
            raise CausalExemptError(
                f"{finding}, and a total is not a person. Remove totals or, if this is a real "
                f"value, name the column in {option('as_text')}."
            )
        note = f"{finding}. Every row counts as people, so remove any that is a total of others."
        if self._counts:
            # With counts, a total of some of the rows would count their people twice.
            note = Caveat(note)
        self._row_notes.append(note)

    def check_heading(self) -> None:
        """Refuse a row that has, in every column, a word that no other row has.

        Columns that mix such a word with numbers, as counts would, are refused when they are typed.
        """
        checked = [self.columns[name].raw for name in self._checked]
        if self._counts or len(checked) < 2 or any(cells.dtype.kind != "O" for cells in checked):
            return
        repeats = self._repeats * self.kept
        if repeats.sum() <= _FEW_ROWS:
            return
        is_alone = self.kept.copy()
        for cells in checked:
            codes = pd.factorize(hashable(cells))[0] + 1
            is_alone &= (codes > 0) & (np.bincount(codes, repeats)[codes] == 1)
        if is_alone.sum() != 1:
            return
        words = [tidy(str(cells[is_alone].iloc[0])) for cells in checked]
        if all(word[:1].isalpha() for word in words):
            raise CausalExemptError(
                f"One row reads {quoted(words)}, like no other, so it looks like a heading. Remove "
                f"it or pass over it with {option('skip')}. If it is a person, name these columns "
                f"in {option('as_text')}."
            )


def read_cells(
    data: Any,
    columns: Mapping[str, str],
    *,
    counts: str | None = None,
    bands: Mapping[str, Bands] | None = None,
    missing: str = "error",
    optional: Collection[str] = (),
    layout: Layout | None = None,
    spelling: Spelling | None = None,
    threads: int | None = None,
    merge: bool = True,
) -> Cells:
    """Read ``columns`` of a frame, a path or a ``DataFile``.

    Each maps to the argument that named it, for errors. In the ``optional`` ones a missing value is
    kept, whatever ``missing`` says. Without ``merge``, a frame's rows stay apart and in order.
    """
    check_known([missing], ("error", "drop", "level"), kind="choice", argument="missing")
    bands = bands or {}
    wanted = with_counts(columns, counts)
    required = [name for name in columns if name not in optional]
    with _opened(data, layout or Layout(), spelling or Spelling(), threads) as source:
        raw = source.count_rows(wanted, bands)
    unitless = [name for name in columns if columns[name] in _UNITLESS and name not in bands]
    table = TypedTable(source, wanted, raw, required if missing == "drop" else (), unitless)
    table.check_heading()
    kept = table.kept
    gaps = {name: gap for name in required if (gap := table.columns[name].missing).any()}
    if gaps and missing == "error":
        _refuse_missing(table.columns[next(iter(gaps))], raw)

    levels = {}
    kinds: dict[str, Kind] = {}
    notes = table.notes
    for name in columns:
        # What a column was read from is let go, as it takes more memory than its levels.
        column = table.columns.pop(name)
        del raw.columns[name]
        pyarrow.default_memory_pool().release_unused()
        if columns[name] in ("protected", "output"):
            column.check_codes(raw.greatest.get(name, ()), name in bands)
        if name in bands:
            levels[name] = column.bands(bands[name])
            kinds[name] = "ordered labels"
        else:
            levels[name] = column.levels
            kinds[name] = column.kind
        notes += column.notes
    sizes = np.broadcast_to(1.0, len(kept))
    if counts is not None:
        sizes = frequencies(table.columns[counts], raw.repeats)
    people = raw.repeats * sizes
    left_out = np.flatnonzero(~kept)
    dropped = people[left_out]
    lacked = ", ".join(f"{name!r} ({people[gap].sum():,.0f})" for name, gap in gaps.items())
    if gaps and missing == "drop":
        notes.append(
            f"Dropped {dropped.sum():,.0f} of {people.sum():,.0f} people for a missing {lacked}."
        )
    elif gaps:
        notes.append(f"Missing values count as a level of their own in {lacked}.")
    kept &= people > 0
    if not kept.any():
        raise CausalExemptError("No people are left, because every row has a missing value.")
    incomplete = pd.DataFrame({name: people * gap for name, gap in gaps.items()})
    if gaps:
        incomplete = incomplete.groupby(list(gaps.values())).sum()

    frame = pd.DataFrame(levels, copy=False)
    incomplete_rows = frame.iloc[left_out]
    origin = np.arange(len(frame))
    people = (people * kept).astype(np.int64)
    if merge:
        origin, people = merge_equal(frame, people)
    origin = origin[people > 0]
    people = people[people > 0]
    frame = _with_used_levels(frame, origin)
    if counts is not None and _is_like_weights(counts, sizes[kept], raw.repeats[kept].sum(), frame):
        raise CausalExemptError(
            f"counts: column {counts!r} looks like survey weights, which would make every interval "
            f"too narrow. Name it in {option('weights')} instead or, if it does count people, "
            "call it 'count'."
        )
    decimal = source.spelling.mark
    return Cells(
        frame, kinds, people, incomplete_rows, dropped, tuple(notes), decimal, incomplete, origin
    )


def column_names(data: Any) -> list[str]:
    with _opened(data, Layout(), Spelling(), None) as source:
        return source.names


def _opened(
    data: Any, layout: Layout, spelling: Spelling, threads: int | None
) -> AbstractContextManager[RowSource]:
    if isinstance(data, str | PathLike):
        data = DataFile(Path(data), layout, spelling)
    if isinstance(data, DataFile):
        from causalexempt.tables.files import open_file

        return open_file(data, threads)
    if layout != Layout():
        raise CausalExemptError(
            "names, skip, delimiter, encoding and sheet are for files, not frames."
        )
    return nullcontext(FrameSource(data, spelling))


def _refuse_missing(column: Column, raw: RawRows) -> None:
    written = ""
    # The notes tell of any row of totals, which often lacks a group.
    advice = raw.notes
    if markers := column.markers or raw.markers.get(column.name):
        written = f" (written {quoted(markers)})"
        advice = [f"If that is a real value, use {option('as_text')}.", *advice]
    refusal = (
        f"Column {column.name!r} is missing in {in_rows(raw.repeats @ column.missing)}{written}. "
        f"Set {option('missing')} to 'drop' to leave those people out, or to 'level' to keep "
        "missing as a value."
    )
    raise CausalExemptError(" ".join([refusal, *advice]))


def _is_like_weights(name: str, sizes: np.ndarray, rows: float, cells: pd.DataFrame) -> bool:
    """By its name, or as many rows that all stand for many people and are no cross-tabulation.

    A cross-tabulation has about one row for each cell, and far more rows than any column has
    levels.
    """
    if _WEIGHT.search(name):
        return bool(sizes.max() > 1)
    if (
        _COUNT.fullmatch(name)
        or rows < _SURVEY_ROWS
        or sizes.min() < _SURVEY_WEIGHT
        or not np.ptp(sizes)
    ):
        return False
    return bool(rows > 2 * len(cells) or rows < 2 * cells.nunique().max())


def merge_equal(frame: pd.DataFrame, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of each kind, in their order, and the people of all the rows that are equal to it."""
    codes = joint_codes(frame, list(frame))
    return examples(codes), np.bincount(codes, people).astype(np.int64)


def _with_used_levels(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    chosen = {}
    for name in frame:
        levels = frame[name].array[rows]
        if not np.bincount(levels.codes[levels.codes >= 0], minlength=len(levels.categories)).all():
            levels = levels.remove_unused_categories()
        chosen[name] = levels
    return pd.DataFrame(chosen, copy=False)


def fingerprint(frame: pd.DataFrame, people: np.ndarray) -> str:
    """SHA-256 of categorical columns. That of ``Cells`` is the same in any format or row order."""
    digest = hashlib.sha256(people.astype("<i8").tobytes())
    for name, column in frame.items():
        levels = column.cat.categories
        if levels.dtype.kind in "iuf":
            digest.update(json.dumps(name).encode() + levels.to_numpy("<f8").tobytes())
        else:
            digest.update(json.dumps([name, *map(str, levels)]).encode())
        digest.update(column.cat.codes.to_numpy("<i4").tobytes())
    return digest.hexdigest()


def joint_codes(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the combinations of ``names`` that occur, from 0, in order, with missing last."""
    combinations = np.zeros(len(frame), np.int64)
    for name in names:
        column = frame[name].cat
        combinations *= len(column.categories) + 1
        combinations += column.codes.to_numpy(np.int64) % (len(column.categories) + 1)
        # Few values are ranked by counting, and many by sorting.
        if combinations.max(initial=0) < len(frame):
            combinations = np.cumsum(np.bincount(combinations) > 0)[combinations] - 1
        else:
            combinations = np.unique(combinations, return_inverse=True)[1]
        if combinations.max(initial=0) == len(frame) - 1:
            break
    return combinations
