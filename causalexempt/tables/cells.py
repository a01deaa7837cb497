"""Any table in; its distinct typed rows out, each with the number of people it stands for."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.information.shannon import joint
from causalexempt.tables.columns import Column, Kind, frequencies, in_rows
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import Layout, Spelling, option
from causalexempt.tables.source import RowSource, Tally, check_cell_count, column_positions
from causalexempt.tables.summaries import check_no_heading, check_no_totals

T = TypeVar("T")

_MISSING_POLICIES = ("error", "drop", "level")
_WEIGHT = re.compile(r"weight|wgt|wght|(^|_)wt|wt$", re.I)
_SURVEY_ROWS, _SURVEY_WEIGHT = 200, 10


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
    dropped
        How many people were left out for a missing value.
    notes
        Everything that was left out, merged or found doubtful.
    decimal
        The decimal mark, for words that hold a number.
    incomplete
        How many people, counted or dropped, lack just each set of columns.
    like_weights
        Whether the column of counts looks like survey weights.
    origin
        The place in the table of each row or, if equal rows were merged, of one of them.
    """

    frame: pd.DataFrame
    kinds: Mapping[str, Kind]
    people: np.ndarray
    dropped: int
    notes: tuple[str, ...]
    decimal: str
    incomplete: Mapping[frozenset[str], int]
    like_weights: bool
    origin: np.ndarray

    def rows(self, index: np.ndarray) -> "Cells":
        frame = _with_used_levels(self.frame, index)
        return replace(self, frame=frame, people=self.people[index], origin=self.origin[index])

    def lacking(self, names: Collection[str]) -> int:
        """How many people, counted or dropped, have a missing value in any of ``names``."""
        return sum(count for own, count in self.incomplete.items() if own & set(names))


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
    """Read ``columns`` of a frame or file. Each maps to the argument that named it, for errors.

    In the ``optional`` ones a missing value is kept, whatever ``missing`` says. Without ``merge``,
    a frame's rows stay apart and in their order.
    """
    check_known([missing], _MISSING_POLICIES, kind="choice", argument="missing")
    bands, spelling = bands or {}, spelling or Spelling()
    table = read_table(
        data,
        dict(columns) | ({} if counts is None else {counts: "counts"}),
        layout or Layout(),
        spelling,
        lambda source, at: source.tally(list(at.values()), {at[n]: bands[n] for n in bands}),
        threads,
    )
    read, tally = table.columns, table.tally
    gaps = {name: read[name].missing for name in columns if name not in optional}
    kept = np.ones(len(tally.rows), bool)
    if missing == "drop":
        kept &= ~np.any(list(gaps.values()), axis=0)
    table.check_people(kept, counted=counts is not None)
    if missing == "error":
        for name in gaps:
            _refuse_missing(read[name], tally.rows)

    typed = {
        name: read[name].bands(bands[name]) if name in bands else read[name].levels
        for name in columns
    }
    kinds: dict[str, Kind] = {
        name: "ordered labels" if name in bands else read[name].kind for name in columns
    }
    each = np.ones(len(kept)) if counts is None else frequencies(read[counts], tally.rows)
    people = tally.rows * each
    dropped = int(people[~kept].sum())
    notes = table.notes
    if found := [f"{name!r} ({people[gap].sum():,.0f})" for name, gap in gaps.items() if gap.any()]:
        notes.append(
            f"Dropped {dropped:,} of {people.sum():,.0f} people for a missing {', '.join(found)}."
            if missing == "drop"
            else f"Missing values count as a level of their own in {', '.join(found)}."
        )
    kept &= people > 0
    if not kept.any():
        raise CausalExemptError("No people are left, because every row has a missing value.")
    incomplete = _incomplete(gaps, people)
    origin = np.flatnonzero(kept)
    frame = pd.DataFrame(typed)
    people = people[kept].astype(np.int64)
    if merge:
        examples, people = _merge_equal(frame[kept], people)
        origin = origin[examples]
    frame = _with_used_levels(frame, origin)
    doubt = counts is not None and _is_like_weights(counts, each[kept], tally.rows[kept], frame)
    return Cells(
        frame, kinds, people, dropped, tuple(notes), spelling.decimal, incomplete, doubt, origin
    )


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


def _incomplete(gaps: Mapping[str, np.ndarray], people: np.ndarray) -> dict[frozenset[str], int]:
    names = np.array([name for name, gap in gaps.items() if gap.any()])
    if not len(names):
        return {}
    totals = pd.Series(people).groupby([gaps[name] for name in names]).sum()
    return {frozenset(names[np.atleast_1d(own)].tolist()): int(n) for own, n in totals.items()}


def _is_like_weights(name: str, each: np.ndarray, rows: np.ndarray, cells: pd.DataFrame) -> bool:
    """By its name, or as many rows that all stand for many people and are no cross-tabulation."""
    if _WEIGHT.search(name):
        return bool(each.max() > 1)
    if rows.sum() < _SURVEY_ROWS or each.min() < _SURVEY_WEIGHT or not np.ptp(each):
        return False
    return bool(rows.sum() > 2 * len(cells) or rows.sum() < 2 * cells.nunique().max())


@dataclass(frozen=True)
class TypedTable:
    """Some columns of a frame or a file. ``first`` is the name of the one that has the captions."""

    columns: dict[str, Column]
    tally: Tally
    first: str
    as_text: tuple[str, ...]

    @property
    def notes(self) -> list[str]:
        return [*self.tally.notes, *(note for own in self.columns.values() for note in own.notes)]

    def check_people(self, kept: np.ndarray, *, counted: bool) -> None:
        """Refuse a total among the ``kept`` rows or, if they are not ``counted``, a heading."""
        raw = {self.first: self.tally.captions} | {n: own.raw for n, own in self.columns.items()}
        shown = {name: values[kept] for name, values in raw.items() if name not in self.as_text}
        check_no_totals(shown, self.tally.rows[kept])
        if not counted:
            own = {name: shown[name] for name in self.columns if name in shown}
            check_no_heading(own, self.tally.rows[kept])


def read_table(
    data: Any,
    wanted: Mapping[str, str],
    layout: Layout,
    spelling: Spelling,
    gather: Callable[[RowSource, dict[str, int]], Tally],
    threads: int | None = None,
) -> TypedTable:
    """``gather`` takes the rows from the source, given the place of each wanted column."""

    def read(source: RowSource) -> TypedTable:
        at = column_positions(source, wanted)
        literal = [column_positions(source, {name: "as_text"})[name] for name in spelling.as_text]
        if not len((tally := gather(source, at)).rows):
            raise CausalExemptError("The table has no rows.")
        first = next((name for name, place in at.items() if not place), source.names[0])
        as_text = tuple(name for name, place in ({first: 0} | at).items() if place in literal)
        own = replace(spelling, as_text=as_text)
        columns = {name: Column(name, tally.values[at[name]], own, tally.rows) for name in at}
        return TypedTable(columns, tally, first, as_text)

    return _with_source(data, layout, spelling, threads, read)


def column_names(
    data: Any, layout: Layout | None = None, spelling: Spelling | None = None
) -> list[str]:
    how = layout or Layout(), spelling or Spelling()
    return _with_source(data, *how, None, lambda source: list(source.names))


def _with_source(
    data: Any,
    layout: Layout,
    spelling: Spelling,
    threads: int | None,
    job: Callable[[RowSource], T],
) -> T:
    if isinstance(data, str | PathLike):
        from causalexempt.tables.files import with_file

        return with_file(Path(data).expanduser(), layout, spelling, threads, job)
    from causalexempt.tables.frames import FrameSource

    if layout != Layout():
        raise CausalExemptError(
            "names, skip, delimiter, encoding and sheet are for files, not frames."
        )
    return job(FrameSource(data))


def _refuse_missing(column: Column, rows: np.ndarray) -> None:
    if count := int(rows[column.missing].sum()):
        written = f" (written {quoted(column.markers)})" if column.markers else ""
        real = f" If that is a real value, use {option('as_text')}." if column.markers else ""
        raise CausalExemptError(
            f"Column {column.name!r} is missing in {in_rows(count)}{written}. Set "
            f"{option('missing')} to 'drop' to leave those people out, or to 'level' to keep "
            f"missing as a value.{real}"
        )


def _merge_equal(frame: pd.DataFrame, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of each kind, and the people of all that are equal to it."""
    cell = joint_codes(frame, list(frame))
    count = int(cell.max()) + 1
    check_cell_count(count, list(frame))
    example = np.empty(count, dtype=np.int64)
    example[cell] = np.arange(len(cell))
    return example, np.bincount(cell, people).astype(np.int64)


def _with_used_levels(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    chosen = frame.iloc[rows].reset_index(drop=True)
    return pd.DataFrame({name: chosen[name].cat.remove_unused_categories() for name in chosen})


def joint_levels(
    frame: pd.DataFrame, names: Sequence[str], codes: np.ndarray
) -> tuple[tuple[Any, ...], ...]:
    """The values of ``names`` that each of ``joint_codes`` stands for. None is a missing one."""
    examples, columns = np.unique(codes, return_index=True)[1], []
    for name in names:
        levels = [*frame[name].cat.categories.tolist(), None]
        columns.append([levels[code] for code in frame[name].cat.codes.to_numpy()[examples]])
    return tuple(zip(*columns, strict=True))


def joint_codes(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the combinations of ``names`` that occur, from 0, in order, with missing last."""
    found = np.zeros(len(frame), dtype=np.int64)
    for name in names:
        size = len(frame[name].cat.categories) + 1
        codes = frame[name].cat.codes.to_numpy().astype(np.int64) % size
        found = joint(found, codes, sort=True)
    return found
