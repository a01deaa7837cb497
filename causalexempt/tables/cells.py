"""Any table in; its distinct typed rows out, each with the number of people it stands for."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.tables.columns import Column, in_rows, tidy
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import Layout, Spelling, option
from causalexempt.tables.source import Source, check_cell_count
from causalexempt.tables.summaries import check_no_heading, check_no_totals

_MISSING_POLICIES = ("error", "drop", "level")


@dataclass(frozen=True)
class Cells:
    """A table with equal rows counted together.

    Attributes
    ----------
    frame
        The distinct rows, sorted. Each column is categorical, over numbers, truth values, words
        or bands, and is NaN where a missing value was kept.
    people
        How many people each row stands for; never 0.
    dropped
        How many people were left out for a missing value.
    notes
        Everything that was left out, merged or found doubtful.
    decimal
        The decimal mark, for words that hold a number.
    """

    frame: pd.DataFrame
    people: np.ndarray
    dropped: int
    notes: tuple[str, ...]
    decimal: str


def read_cells(
    data: Any,
    columns: Mapping[str, str],
    *,
    counts: str | None = None,
    bands: Mapping[str, Bands] | None = None,
    missing: str = "error",
    layout: Layout | None = None,
    spelling: Spelling | None = None,
    threads: int | None = None,
) -> Cells:
    """Read ``columns`` of a frame or file. Each maps to the argument that named it, for errors."""
    check_known([missing], _MISSING_POLICIES, kind="choice", argument="missing")
    bands, spelling = bands or {}, spelling or Spelling()
    wanted = dict(columns) | ({} if counts is None else {counts: "counts"})
    with _open(data, layout or Layout(), spelling, threads) as source:
        at = {name: column_position(source, name, argument) for name, argument in wanted.items()}
        for name in spelling.as_text:
            column_position(source, name, "as_text")
        tally = source.tally(list(at.values()), {at[name]: cuts for name, cuts in bands.items()})
    if not len(tally.rows):
        raise CausalExemptError("The table has no rows.")

    raw = {name: tally.values[position] for name, position in at.items()}
    read = {name: Column(name, values, tally.rows, spelling) for name, values in raw.items()}
    gaps = {name: read[name].missing for name in columns}
    kept = ~np.any(list(gaps.values()), axis=0) | (missing != "drop")

    shown = {source.names[0]: tally.captions} | raw
    shown = {name: values[kept] for name, values in shown.items() if name not in spelling.as_text}
    check_no_totals(shown, tally.rows[kept])
    if counts is None:
        check_no_heading({name: shown[name] for name in raw if name in shown}, tally.rows[kept])
    if missing == "error":
        for name in columns:
            _refuse_missing(read[name], tally.rows)

    typed = {
        name: read[name].bands(bands[name]) if name in bands else read[name].levels()
        for name in columns
    }
    people = tally.rows * (1.0 if counts is None else frequencies(read[counts], tally.rows))
    dropped = int(people[~kept].sum())
    notes = [*tally.notes, *(note for column in read.values() for note in column.notes)]
    if found := [f"{name!r} ({people[gap].sum():,.0f})" for name, gap in gaps.items() if gap.any()]:
        notes.append(
            f"Dropped {dropped:,} of {people.sum():,.0f} people for a missing {', '.join(found)}."
            if missing == "drop"
            else f"Missing values count as a level of their own in {', '.join(found)}."
        )
    kept &= people > 0
    if not kept.any():
        cause = "every row has a missing value" if dropped else f"column {counts!r} is all 0"
        raise CausalExemptError(f"No people are left to count, because {cause}.")
    frame, people = _merge_equal(pd.DataFrame(typed)[kept], people[kept])
    return Cells(frame, people, dropped, tuple(notes), spelling.decimal)


def column_names(
    data: Any, layout: Layout | None = None, spelling: Spelling | None = None
) -> list[str]:
    with _open(data, layout or Layout(), spelling or Spelling(), None) as source:
        return list(source.names)


def _open(
    data: Any, layout: Layout, spelling: Spelling, threads: int | None
) -> AbstractContextManager[Source]:
    if isinstance(data, str | PathLike):
        from causalexempt.tables.files import open_file

        return open_file(Path(data).expanduser(), layout, spelling, threads)
    from causalexempt.tables.frames import FrameSource

    if layout != Layout():
        raise CausalExemptError(
            "names, skip, delimiter, encoding and sheet are for files, not frames."
        )
    return nullcontext(FrameSource(data))


def column_position(source: Source, name: str, argument: str) -> int:
    name = tidy(name)
    try:
        check_known([name], source.names, kind="column", argument=argument)
    except CausalExemptError as error:
        raise CausalExemptError(f"{error}{source.advice}") from None
    if (count := source.names.count(name)) > 1:
        raise CausalExemptError(f"{argument}: {count} columns are called {name!r}. Rename them.")
    return source.names.index(name)


def _refuse_missing(column: Column, rows: np.ndarray) -> None:
    if count := int(rows[column.missing].sum()):
        written = f" (written {quoted(column.markers)})" if column.markers else ""
        real = f" If that is a real value, use {option('as_text')}." if column.markers else ""
        raise CausalExemptError(
            f"Column {column.name!r} is missing in {in_rows(count)}{written}. Set "
            f"{option('missing')} to 'drop' to leave those people out, or to 'level' to keep "
            f"missing as a value.{real}"
        )


def frequencies(column: Column, rows: np.ndarray) -> np.ndarray:
    counts = column.numbers()
    problems = {
        "missing": np.isnan(counts),
        "negative": counts < 0,
        "not a whole number": counts != np.round(counts),
        "too large": counts > 2**53 / rows.sum(),
    }
    for problem, found in problems.items():
        if found.any():
            raise CausalExemptError(
                f"counts: column {column.name!r} is {problem} in {in_rows(int(rows[found].sum()))}"
                ". It must say how many people each row stands for; survey weights will not do."
            )
    return counts


def _merge_equal(frame: pd.DataFrame, people: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    cell = joint_codes(frame, list(frame))
    count = int(cell.max()) + 1
    check_cell_count(count, list(frame))
    example = np.empty(count, dtype=np.int64)
    example[cell] = np.arange(len(cell))
    merged = frame.iloc[example].reset_index(drop=True)
    merged = pd.DataFrame({name: merged[name].cat.remove_unused_categories() for name in merged})
    return merged, np.bincount(cell, people).astype(np.int64)


def joint_codes(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the combinations of ``names`` that occur, from 0, in order, with missing last."""
    joint = np.zeros(len(frame), dtype=np.int64)
    for name in names:
        size = len(frame[name].cat.categories) + 1
        codes = frame[name].cat.codes.to_numpy().astype(np.int64) % size
        joint = pd.factorize(joint * size + codes, sort=True)[0]
    return joint
