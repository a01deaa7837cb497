"""A CSV, TSV, xlsx or Parquet file as a source of rows. DuckDB reads and counts, out of core."""

import csv
import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import duckdb
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, warn
from causalexempt.tables.columns import in_rows, tidy
from causalexempt.tables.numbers import Bands, parse
from causalexempt.tables.options import Layout, Spelling, option
from causalexempt.tables.source import MAX_CELLS, Tally, check_cell_count
from causalexempt.tables.workbooks import sheet_as_text

T = TypeVar("T")

_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm"}
_PACKED = {".gz", ".zst"}
_OTHER_SPREADSHEETS = {".xls", ".xlsb", ".ods"}
# Left to itself, DuckDB's sniffer may skip leading rows, or take # for a comment.
_DIALECT = "skip = $skip, comment = '', quote = '\"', escape = '\"'"
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "500MB",
}


def with_file(
    path: Path,
    layout: Layout,
    spelling: Spelling,
    threads: int | None,
    job: Callable[["FileSource"], T],
) -> T:
    """Do a job on a local file. Whatever DuckDB finds wrong with it is a CausalExemptError."""
    paths, suffix = files_of(path), path.suffix.lower()
    if suffix in _OTHER_SPREADSHEETS:
        raise CausalExemptError(f"{path.name!r} cannot be read. Save it as xlsx or CSV first.")
    if layout.sheet is not None and suffix not in _WORKBOOKS:
        raise CausalExemptError(f"{option('sheet')} is for xlsx files, not for {path.name!r}.")
    with TemporaryDirectory() as scratch:
        config: dict[str, Any] = _SETTINGS | {"temp_directory": scratch}
        with duckdb.connect(config=config | ({"threads": threads} if threads else {})) as database:
            # In a notebook without ipywidgets there is no bar, and DuckDB refuses the setting.
            with suppress(duckdb.InvalidInputException):
                database.execute("SET enable_progress_bar = false")
            try:
                if suffix in _PARQUET:
                    return job(_open_parquet(database, paths, layout, spelling))
                if suffix in _WORKBOOKS:
                    text = sheet_as_text(path, layout, spelling, scratch)
                    plain = replace(layout, skip=0, delimiter=",")
                    return job(_open_text(database, text, plain, spelling))
                if not layout.encoding:
                    # Most files need no copy. One that does not read as it is may read as a copy.
                    with suppress(*[] if suffix in _PACKED else [duckdb.InvalidInputException]):
                        return job(_open_text(database, path, layout, spelling))
                text = _evened(path, layout.encoding, scratch)
                return job(_open_text(database, text, layout, spelling))
            except (duckdb.Error, OSError) as error:
                raise CausalExemptError(f"Cannot read {path.name!r}: {_cause(error)}") from None


def files_of(path: Path) -> list[Path]:
    """The file itself, or the Parquet files that match it as a pattern."""
    if path.is_file():
        return [path]
    if path.suffix.lower() in _PARQUET and not path.exists():
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))
        if files := [match for match in matches if match.is_file()]:
            return files
    problem = "is not a regular file" if path.exists() else "does not exist"
    raise CausalExemptError(
        f"{str(path)!r} {problem}. Give a CSV, TSV, xlsx or Parquet file, or a pattern such as "
        "'folder/*.parquet'."
    )


class FileSource:
    """Columns are ``c0``, ``c1``, ... and all else is a parameter: SQL holds no user's text."""

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        table: str,
        parameters: dict[str, Any],
        names: Sequence[str],
        spelling: Spelling,
        advice: str = "",
        text: Path | None = None,
    ) -> None:
        self._database, self._table, self._parameters = database, table, parameters
        self._spelling, self._text = spelling, text
        self.names: Sequence[str] = [tidy(name) for name in names]
        self.advice = advice

    @property
    def is_text(self) -> bool:
        return self._text is not None

    def tally(self, positions: Sequence[int], bands: Mapping[int, Bands]) -> Tally:
        found = self._count(positions, bands, "true", {})
        notes: tuple[str, ...] = ()
        # Telling filler from a person takes every column, so look only where there may be some.
        if self._may_hold_filler(found, positions):
            before, found = found["n"].sum(), self._count(positions, bands, *self._is_person())
            notes = _filler_notes(int(before - found["n"].sum()))
        values = {i: found[f"v{i}"] for i in positions}
        notes += self._quote_notes(int(found["n"].sum()))
        return Tally(values, found["caption"], found["n"].to_numpy(), notes)

    def listing(self, positions: Sequence[int], limit: int, as_text: bool = True) -> Tally:
        """Every row in the file's order, each standing for itself, and numbered from 1.

        Unless they are wanted ``as_text``, the cells of a Parquet file keep their types.
        """
        counted = f"SELECT count(*) FROM (FROM {self._table} LIMIT {limit + 1})"
        [(count,)] = self._database.execute(counted, self._parameters).fetchall()
        if count > limit:
            raise CausalExemptError(
                f"The file has over {limit:,} rows, which is the limit. Take a sample, or merge "
                f"equal rows and give {option('counts')}."
            )
        cast = "::VARCHAR" if as_text else ""
        columns = ", ".join(f"c{i}{cast} AS v{i}" for i in sorted({0, *positions}))
        is_person, header = self._is_person()
        numbered = f"SELECT row_number() OVER () AS place, * FROM {self._table}"
        query = f"SELECT place, {columns} FROM ({numbered}) WHERE {is_person}"
        found = self._database.execute(query, self._parameters | header).df()
        found.index = self._row_numbers(count)[found["place"].to_numpy() - 1]
        values = {i: found[f"v{i}"] for i in positions}
        notes = _filler_notes(count - len(found)) + self._quote_notes(count)
        return Tally(values, found["v0"], np.ones(len(found)), notes)

    def _row_numbers(self, count: int) -> np.ndarray:
        """DuckDB passes over an empty line, which a spreadsheet shows as a row."""
        above = self._parameters.get("skip", 0) + self._parameters.get("header", 0)
        numbers = np.arange(1, count + 1)
        if self._text is None or not above + count <= _line_count(self._text) < np.inf:
            return numbers
        filled = numbers
        with self._text.open(newline="", encoding="utf-8") as file, suppress(csv.Error):
            delimiter = self._parameters["delim"].replace(r"\t", "\t")
            lines = csv.reader(islice(file, self._parameters["skip"], None), delimiter=delimiter)
            filled = np.flatnonzero([bool(cells) for cells in lines]) + 1
            if self._parameters["header"]:
                filled = filled[1:] - filled[0]
        return filled if len(filled) == count else numbers

    def _quote_notes(self, rows: int) -> tuple[str, ...]:
        """Two stray quotation marks make one cell of all the rows between them."""
        if self._text is None or _line_count(self._text) <= rows + self._parameters["skip"] + 1:
            return ()
        cells = f"concat({', '.join(f'c{i}' for i in range(len(self.names)))})"
        breaks, marks = (
            f"strlen({cells}) - strlen(replace({cells}, {mark}, ''))"
            for mark in ("chr(10)", "$own")
        )
        [(lines,)] = self._database.execute(
            f"SELECT sum({breaks}) FROM {self._table} "
            f"WHERE contains({cells}, chr(10)) AND {marks} >= ({breaks}) * {len(self.names) - 1}",
            self._parameters | {"own": self._parameters["delim"].replace(r"\t", "\t")},
        ).fetchall()
        if not lines:
            return ()
        note = (
            f"Quotation marks make {lines:,} line(s) that look like rows part of a cell above, so "
            "they were not counted. If they are people, remove the stray quotation marks."
        )
        warn(note)
        return (note,)

    def _is_person(self) -> tuple[str, dict[str, Any]]:
        """A condition that blank rows and copies of the header fail, with its parameter."""
        everything = ", ".join(_folded(f"c{i}::VARCHAR") for i in range(len(self.names)))
        condition = f"[{everything}] <> $names AND concat({everything}) <> ''"
        return condition, {"names": [name.lower() for name in self.names]}

    def _count(
        self, positions: Sequence[int], bands: Mapping[int, Bands], where: str, more: dict[str, Any]
    ) -> pd.DataFrame:
        keys = [
            f"{self._banded(i, bands[i]) if i in bands else f'c{i}'} AS v{i}" for i in positions
        ]
        first = "c0::VARCHAR"
        caption = f"CASE WHEN contains({first}, 'otal') OR contains({first}, 'OTAL') THEN c0 END"
        grouped = (
            f"SELECT {', '.join(keys)}, {caption} AS caption, count(*) AS n FROM {self._table} "
            f"WHERE {where} GROUP BY ALL LIMIT {MAX_CELLS + 1}"
        )
        query = f"SELECT COLUMNS(* EXCLUDE n)::VARCHAR, n FROM ({grouped})"
        found = self._database.execute(query, self._parameters | more).df()
        check_cell_count(len(found), [self.names[i] for i in positions])
        return found

    def _banded(self, position: int, bands: Bands) -> str:
        """Replace each number by one of its band, so that a continuous score makes few cells."""
        text, decimal = f"c{position}::VARCHAR", self._spelling.decimal
        plain = text if decimal == "." else f"translate({text}, ',.', '.,')"
        x = f"TRY_CAST({plain} AS DOUBLE)"
        markers = {parse(marker, decimal) for marker in self._spelling.missing_values}
        kept = ["'nan'", *(f"'{marker!r}'" for marker in markers if marker is not None)]
        steps = " ".join(
            f"WHEN {x} <= '{limit!r}'::DOUBLE THEN '{repr(cut).replace('.', decimal)}'"
            for cut, limit in zip(bands.cuts, bands.limits, strict=True)
        )
        unchanged = f"coalesce({x}, 'nan') IN ({', '.join(kept)})"
        return f"CASE WHEN {unchanged} THEN {text} {steps} ELSE 'inf' END"

    def _may_hold_filler(self, found: pd.DataFrame, positions: Sequence[int]) -> bool:
        """Filler shows in any one column, as nothing or as that column's name."""
        values = found[f"v{positions[0]}"].fillna("").unique()
        filler = {"", self.names[positions[0]].lower()}
        return any(tidy(value).lower() in filler for value in values)


def _filler_notes(count: int) -> tuple[str, ...]:
    return (f"Left out as blank or a copy of the header: {in_rows(count)}.",) if count else ()


def _folded(text: str) -> str:
    return f"coalesce(lower(trim({text}, ' ' || chr(9) || chr(160) || chr(65279))), '')"


def _open_parquet(
    database: duckdb.DuckDBPyConnection, paths: list[Path], layout: Layout, spelling: Spelling
) -> FileSource:
    if layout != Layout() or spelling.decimal != ".":
        raise CausalExemptError(
            "names, skip, delimiter, encoding and decimal are for text files, not for Parquet."
        )
    kinds: dict[tuple[str, ...], list[str]] = {}
    written: dict[str, str] = {}
    for path in map(_literal, paths):
        query = "SELECT name, type FROM parquet_schema($path) WHERE type IS NOT NULL"
        schema = database.execute(query, {"path": path}).fetchall()
        kinds.setdefault(tuple(name for name, kind in schema if kind == "FLOAT"), []).append(path)
        written |= _renamed([name for name, _ in schema])
    # Joined as numbers, one file's float 0.3 would be above another's double 0.3.
    cells = "*" if len(kinds) == 1 else "COLUMNS(*)::VARCHAR"
    parameters = {f"paths{i}": own for i, own in enumerate(kinds.values())}
    # By name, so that a column which one file lacks is missing there, and not another column.
    read = " UNION ALL BY NAME ".join(
        f"SELECT {cells} FROM read_parquet(${own}, hive_partitioning = false, union_by_name = true)"
        for own in parameters
    )
    names = [row[0] for row in database.execute(f"DESCRIBE {read}", parameters).fetchall()]
    table = f"({read}) AS t({', '.join(f'c{i}' for i in range(len(names)))})"
    return FileSource(database, table, parameters, [written.get(n, n) for n in names], spelling)


def _renamed(names: Sequence[str]) -> dict[str, str]:
    """DuckDB numbers names that differ only in case. This gives each one's own name back."""
    earlier = [[own.lower() for own in names[:at]].count(n.lower()) for at, n in enumerate(names)]
    numbered = {
        f"{name}_{count}": name for name, count in zip(names, earlier, strict=True) if count
    }
    return {new: name for new, name in numbered.items() if new not in names}


def _open_text(
    database: duckdb.DuckDBPyConnection, path: Path, layout: Layout, spelling: Spelling
) -> FileSource:
    parameters: dict[str, Any] = {"path": _literal(path), "skip": int(layout.skip)}
    given = {"delim": layout.delimiter} if layout.delimiter else {}
    # The sniffer chooses only the delimiter and the width. The read is strict and names a bad line.
    [(delimiter, width)] = database.execute(
        f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, {_DIALECT}, header = false, "
        f"{'delim = $delim, ' if given else ''}all_varchar = true, ignore_errors = true, "
        "strict_mode = true)",
        parameters | given,
    ).fetchall()
    columns = {f"c{i}": "VARCHAR" for i in range(len(layout.names) if layout.names else width)}
    parameters |= {"delim": layout.delimiter or delimiter, "columns": columns, "header": False}
    table = (
        f"read_csv($path, {_DIALECT}, delim = $delim, columns = $columns, header = $header, "
        "auto_detect = false, strict_mode = true, hive_partitioning = false)"
    )
    if layout.names:
        return FileSource(database, table, parameters, layout.names, spelling, text=path)
    header = database.execute(f"FROM {table} LIMIT 1", parameters).fetchone()
    if header is None:
        raise CausalExemptError(f"{path.name!r} has no rows to read.")
    advice = (
        f" If that line is not the header, use {option('skip')} or {option('names')}; if it was "
        f"split wrongly, {option('delimiter')}."
    )
    names = [name or "" for name in header]
    return FileSource(database, table, parameters | {"header": True}, names, spelling, advice, path)


def _literal(path: Path) -> str:
    """DuckDB takes a path for a pattern, or even a URL, unless it is absolute and escaped."""
    return glob.escape(str(path.absolute()))


def _line_count(path: Path) -> float:
    if path.suffix.lower() in _PACKED:
        return np.inf
    with path.open("rb") as file:
        blocks: Iterator[bytes] = iter(lambda: file.read(2**20), b"")
        return sum(int(np.count_nonzero(np.frombuffer(own, "u1") == ord("\n"))) for own in blocks)


def _evened(path: Path, encoding: str | None, folder: str) -> Path:
    """Copy the text as DuckDB needs it: UTF-8, one kind of line end, and no lines of spaces."""
    # Without an encoding, bytes that are not UTF-8 are left for DuckDB, which names their line.
    copy, errors = Path(folder, path.name), "strict" if encoding else "surrogateescape"
    try:
        with (
            path.open(encoding=encoding or "utf-8", errors=errors) as source,
            copy.open("w", encoding="utf-8", errors=errors) as target,
        ):
            target.writelines("\n" if line.isspace() else line for line in source)
    except (LookupError, UnicodeError) as error:
        raise CausalExemptError(
            f"Cannot read {path.name!r} as {encoding!r} ({error}). Check {option('encoding')}."
        ) from None
    return copy


def _cause(error: Exception) -> str:
    """Say what DuckDB found in one line, with our options as the remedy rather than its own."""
    report = str(error)
    line = re.search(r"Error on Line: (\d+)", report)
    where = f"line {line[1]}" if line else "it"
    if "Invalid unicode" in report:
        return f"{where} is not UTF-8. Give {option('encoding')}, such as cp1252 or utf-16."
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report):
        expected, found = int(widths[1]), int(widths[2])
        return (
            f"{where} has {'more' if found > expected else 'fewer'} fields than the {expected} "
            f"expected. Correct or remove it, pass over lines above the header with "
            f"{option('skip')}, or check {option('delimiter')} and {option('names')}."
        )
    if "unterminated quote" in report:
        return f"{where} has a quotation mark that is not closed. Correct it."
    if "Error when sniffing" in report:
        return (
            "it cannot be split into fields. Look for a stray quotation mark, or check "
            f"{option('delimiter')} and {option('encoding')}."
        )
    if "invalid state" in report:
        return "it has a stray quotation mark. Correct it."
    return report.splitlines()[0]
