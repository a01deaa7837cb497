"""A CSV, TSV, xlsx or Parquet file as a source of rows. DuckDB reads and counts, out of core."""

import csv
import glob
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, option
from causalexempt.tables.columns import in_rows, tidy
from causalexempt.tables.copies import plain_text, sheet_as_text
from causalexempt.tables.numbers import Bands, parse
from causalexempt.tables.source import (
    MAX_CELLS,
    DataFile,
    Layout,
    RawRows,
    RowSource,
    check_cell_count,
)

_PARQUET = {".parquet", ".pq", ".parq"}
_WORKBOOKS = {".xlsx", ".xlsm"}
_OTHER_FORMATS = {".xls": "an old Excel", ".xlsb": "a binary Excel", ".ods": "an OpenDocument"}
_OTHER_FORMATS |= {".dta": "a Stata", ".sav": "an SPSS", ".sas7bdat": "a SAS", ".xpt": "a SAS"}
# Left to itself, DuckDB's sniffer may skip leading rows, or take # for a comment.
_DIALECT = "skip = $skip, comment = '', quote = '\"', escape = '\"', strict_mode = true"
# A space, a tab, a no-break space and a byte-order mark.
_SPACES = "' ' || chr(9) || chr(160) || chr(65279)"
_TEXT_ADVICE = (
    " Correct any line with too few or too many fields or a stray quotation mark, pass over lines "
    f"above the header with {option('skip')}, or check {option('delimiter')} and "
    f"{option('names')}. Give {option('encoding')}, such as cp1252 or utf-16, if it is not UTF-8."
)


@contextmanager
def open_file(file: DataFile, threads: int | None = None) -> Iterator["FileSource"]:
    """Whatever DuckDB finds wrong with the file, now or while it is open, is bad input."""
    path = file.path.expanduser()
    layout = file.layout
    # This refuses a path that is no file.
    files_of(path)
    suffix = path.suffix.lower()
    if kind := _OTHER_FORMATS.get(suffix):
        raise CausalExemptError(f"{path.name!r} is {kind} file. Save it as xlsx or CSV first.")
    if layout.sheet is not None and suffix not in _WORKBOOKS:
        raise CausalExemptError(f"{option('sheet')} is for xlsx files, not for {path.name!r}.")
    advice = ""
    try:
        with TemporaryDirectory() as scratch, _connected(scratch, threads) as database:
            if suffix in _WORKBOOKS:
                path = sheet_as_text(path, layout, file.spelling.decimal, scratch)
                layout = replace(layout, skip=0, delimiter=",")
            elif suffix not in _PARQUET:
                path = plain_text(path, layout.encoding, scratch)
                advice = _TEXT_ADVICE
            source = ParquetSource if suffix in _PARQUET else TextSource
            yield source(database, DataFile(path, layout, file.spelling))
    except (duckdb.Error, OSError) as error:
        raise CausalExemptError(
            f"Cannot read {file.path.name!r}: {_finding(error)}.{advice}"
        ) from None


def files_of(path: Path) -> list[Path]:
    """The file itself, or the Parquet files that match it as a pattern."""
    if path.is_file():
        return [path]
    if path.suffix.lower() in _PARQUET and not path.exists():
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))
        files = list(filter(Path.is_file, matches))
        if files:
            return files
    problem = "is not a regular file" if path.exists() else "does not exist"
    raise CausalExemptError(
        f"{str(path)!r} {problem}. Give a CSV, TSV, xlsx or Parquet file, or a pattern such as "
        "'folder/*.parquet'."
    )


class FileSource(RowSource):
    """Columns are ``c0``, ``c1``, ... and all else is a parameter: SQL holds no user's text."""

    def __init__(self, database: duckdb.DuckDBPyConnection, file: DataFile) -> None:
        self._database = database
        self._path = file.path
        self._layout = file.layout
        self.spelling = file.spelling
        self._parameters: dict[str, Any] = {}
        self._table = self._open()

    def _open(self) -> str:
        """Find the names and the parameters, and return the SQL of the table."""
        raise NotImplementedError

    def count_rows(self, wanted: Mapping[str, str], bands: Mapping[str, Bands]) -> RawRows:
        places = self.places(wanted)
        keys = ", ".join(
            f"{self._banded(place, bands.get(name), wanted[name])} AS v{place}"
            for name, place in places.items()
        )

        def counted(condition: str, **parameters: Any) -> pd.DataFrame:
            counts = self._query(
                f"SELECT COLUMNS(* EXCLUDE n)::VARCHAR, n FROM (SELECT {keys}, CASE WHEN "
                "contains(c0::VARCHAR, 'otal') OR contains(c0::VARCHAR, 'OTAL') THEN c0 END AS "
                f"caption, count(*) AS n FROM {self._table} WHERE {condition} GROUP BY ALL "
                f"LIMIT {MAX_CELLS + 1})",
                **parameters,
            ).df()
            check_cell_count(len(counts), wanted)
            return counts

        counts = counted("true")
        total = counts["n"].sum()
        # Telling filler from a person takes every column, which is slow. But filler shows in any
        # one column, as nothing or as that column's name.
        place = next(iter(places.values()))
        filler = {"", self._header[place]}
        if any(tidy(cell).lower() in filler for cell in counts[f"v{place}"].fillna("").unique()):
            counts = counted(self._is_person, header=self._header)
        columns = {name: counts[f"v{place}"] for name, place in places.items()}
        repeats = counts["n"].to_numpy()
        return RawRows(columns, counts["caption"], repeats, self._notes(total, repeats.sum()))

    def list_rows(self, wanted: Mapping[str, str], limit: int, as_text: bool) -> RawRows:
        """Every row in the file's order, each standing for itself, and numbered from 1.

        Unless they are wanted ``as_text``, the cells of a Parquet file keep their types.
        """
        places = self.places(wanted)
        counting = f"SELECT count(*) FROM (FROM {self._table} LIMIT {limit + 1})"
        [(total,)] = self._query(counting).fetchall()
        if total > limit:
            raise CausalExemptError(
                f"The file has over {limit:,} rows, which is the limit. Take a sample, or merge "
                f"equal rows and give {option('counts')}."
            )
        cast = "::VARCHAR" if as_text else ""
        cells = ", ".join(f"c{place}{cast} AS v{place}" for place in {0, *places.values()})
        rows = self._query(
            f"SELECT place, {cells} FROM (SELECT row_number() OVER () AS place, * FROM "
            f"{self._table}) WHERE {self._is_person}",
            header=self._header,
        ).df()
        rows.index = self._row_numbers(total)[rows["place"].to_numpy() - 1]
        columns = {name: rows[f"v{place}"] for name, place in places.items()}
        return RawRows(columns, rows["v0"], np.ones(len(rows)), self._notes(total, len(rows)))

    def _query(self, query: str, **parameters: Any) -> duckdb.DuckDBPyConnection:
        return self._database.execute(query, self._parameters | parameters)

    def _row_numbers(self, total: int) -> np.ndarray:
        return np.arange(1, total + 1)

    def _notes(self, total: int, kept: int) -> list[str]:
        if kept == total:
            return []
        return [f"Left out as blank or a copy of the header: {in_rows(total - kept)}."]

    @property
    def _header(self) -> list[str]:
        return [name.lower() for name in self.names]

    @property
    def _is_person(self) -> str:
        """A condition that blank rows and copies of ``$header`` fail."""
        cells = ", ".join(
            f"coalesce(lower(trim(c{place}::VARCHAR, {_SPACES})), '')"
            for place in range(len(self.names))
        )
        return f"[{cells}] <> $header AND concat({cells}) <> ''"

    def _banded(self, place: int, bands: Bands | None, role: str) -> str:
        """Replace each number by one of its band, so that a continuous score makes few cells."""
        if bands is None:
            return f"c{place}"
        decimal = self.spelling.decimal
        text = f"c{place}::VARCHAR"
        number = f"TRY_CAST({text} AS DOUBLE)"
        if decimal == ",":
            number = f"TRY_CAST(translate({text}, ',.', '.,') AS DOUBLE)"
        markers = {parse(marker, decimal) for marker in self.spelling.missing_values} - {None}
        unchanged = ", ".join(f"'{marker}'" for marker in ("nan", *markers))
        if role == "protected":
            # Whole numbers, such as ages, are few, and a code among them must be seen.
            unchanged += f", round({number})"
        steps = " ".join(
            f"WHEN {number} <= '{limit!r}'::DOUBLE THEN '{repr(cut).replace('.', decimal)}'"
            for cut, limit in zip(bands.cuts, bands.limits, strict=True)
        )
        return (
            f"CASE WHEN coalesce({number}, 'nan') IN ({unchanged}) THEN {text} {steps} "
            "ELSE 'inf' END"
        )


class ParquetSource(FileSource):
    """One file or several, whose columns are matched by name."""

    def _open(self) -> str:
        if self._layout != Layout() or self.spelling.decimal != ".":
            raise CausalExemptError(
                "names, skip, delimiter, encoding and decimal are for text files, not for Parquet."
            )
        paths_by_floats: dict[tuple[str, ...], list[str]] = {}
        written: dict[str, str] = {}
        for path in map(_literal, files_of(self._path)):
            query = "SELECT name, type FROM parquet_schema($path) WHERE type IS NOT NULL"
            schema = self._query(query, path=path).fetchall()
            floats = tuple(name for name, kind in schema if kind == "FLOAT")
            paths_by_floats.setdefault(floats, []).append(path)
            written |= _written_names([name for name, _ in schema])
        # Joined as numbers, one file's float 0.3 would be above another's double 0.3.
        cells = "*" if len(paths_by_floats) == 1 else "COLUMNS(*)::VARCHAR"
        for number, alike in enumerate(paths_by_floats.values()):
            self._parameters[f"paths{number}"] = alike
        union = " UNION ALL BY NAME ".join(
            f"SELECT {cells} FROM read_parquet(${parameter}, hive_partitioning = false, "
            "union_by_name = true)"
            for parameter in self._parameters
        )
        described = self._query(f"DESCRIBE {union}").fetchall()
        self.names = [tidy(written.get(name, name)) for name, *_ in described]
        return f"({union}) AS t({', '.join(_column_ids(len(self.names)))})"


class TextSource(FileSource):
    """DuckDB's sniffer chooses only the delimiter and the width. A bad line stops the read."""

    def _open(self) -> str:
        layout = self._layout
        self._has_header = not layout.names
        self._parameters = {"path": _literal(self._path), "skip": int(layout.skip)}
        dialect = _DIALECT
        if layout.delimiter:
            self._parameters["delim"] = layout.delimiter
            dialect += ", delim = $delim"
        [(delimiter, width)] = self._query(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, {dialect}, header = false, "
            "all_varchar = true, ignore_errors = true)"
        ).fetchall()
        self._delimiter = (layout.delimiter or delimiter).replace(r"\t", "\t")
        if layout.names:
            width = len(layout.names)
        self._parameters |= {
            "delim": self._delimiter,
            "columns": dict.fromkeys(_column_ids(width), "VARCHAR"),
            "has_header": self._has_header,
        }
        table = (
            f"read_csv($path, {_DIALECT}, delim = $delim, columns = $columns, "
            "header = $has_header, auto_detect = false, hive_partitioning = false)"
        )
        header = layout.names or self._query(f"FROM {table} LIMIT 1", has_header=False).fetchone()
        if header is None:
            raise CausalExemptError(f"{self._path.name!r} has no rows to read.")
        self.names = [tidy(name or "") for name in header]
        if self._has_header:
            self.advice = (
                f" If that line is not the header, use {option('skip')} or {option('names')}; if "
                f"it was split wrongly, {option('delimiter')}."
            )
        return table

    @cached_property
    def _line_count(self) -> int:
        """Of those below the header."""
        with self._path.open("rb") as file:
            blocks = iter(partial(file.read, 2**20), b"")
            ends = sum(np.count_nonzero(np.frombuffer(block, "u1") == 10) for block in blocks)
        return int(ends) - self._layout.skip - self._has_header

    def _row_numbers(self, total: int) -> np.ndarray:
        """DuckDB passes over an empty line, which a spreadsheet shows as a row."""
        if total <= self._line_count:
            with self._path.open(newline="", encoding="utf-8") as file, suppress(csv.Error):
                rows = csv.reader(islice(file, self._layout.skip, None), delimiter=self._delimiter)
                numbers = np.flatnonzero(list(map(bool, rows))) + 1
                if self._has_header:
                    numbers = numbers[1:] - numbers[0]
                if len(numbers) == total:
                    return numbers
        return super()._row_numbers(total)

    def _notes(self, total: int, kept: int) -> list[str]:
        """Two stray quotation marks make one cell of all the rows between them."""
        notes = super()._notes(total, kept)
        if self._line_count <= total or self._path.suffix.lower() in _WORKBOOKS:
            return notes
        cells = f"concat({', '.join(_column_ids(len(self.names)))})"
        breaks = f"strlen({cells}) - strlen(replace({cells}, chr(10), ''))"
        delimiters = f"strlen({cells}) - strlen(replace({cells}, $mark, ''))"
        [(lines,)] = self._query(
            f"SELECT sum({breaks}) FROM {self._table} WHERE contains({cells}, chr(10)) AND "
            f"{delimiters} >= ({breaks}) * {len(self.names) - 1}",
            mark=self._delimiter,
        ).fetchall()
        if lines:
            raise CausalExemptError(
                f"Quotation marks make {lines:,} line(s) that look like rows part of a cell above. "
                "If they are people, remove the stray quotation marks. If the cell does have "
                "several lines, save the table as xlsx or Parquet."
            )
        return notes


def _connected(scratch: str, threads: int | None) -> duckdb.DuckDBPyConnection:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": "500MB",
        "temp_directory": scratch,
    }
    if threads:
        config["threads"] = threads
    database = duckdb.connect(config=config)
    # In a notebook without ipywidgets there is no bar, and DuckDB refuses the setting.
    with suppress(duckdb.InvalidInputException):
        database.execute("SET enable_progress_bar = false")
    return database


def _column_ids(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def _written_names(names: Sequence[str]) -> dict[str, str]:
    """DuckDB numbers names that differ only in case. This gives each one's own name back."""
    earlier = Counter[str]()
    written = {}
    for name in names:
        count = earlier[name.lower()]
        if count and f"{name}_{count}" not in names:
            written[f"{name}_{count}"] = name
        earlier[name.lower()] += 1
    return written


def _literal(path: Path) -> str:
    """DuckDB takes a path for a pattern, or even a URL, unless it is absolute and escaped."""
    return glob.escape(str(path.absolute()))


def _finding(error: Exception) -> str:
    """Where DuckDB stopped and why, without the row or its remedies, which are not our options."""
    lines = str(error).partition("\nPossible")[0].partition("\nThe search")[0].strip().splitlines()
    return ". ".join(line.strip(". ") for line in lines[:1] + lines[1:][-1:])
