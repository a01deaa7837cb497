"""A CSV, TSV, xlsx or Parquet file as a source of rows. DuckDB reads and counts, out of core."""

import csv
import glob
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
import pyarrow

from causalexempt.errors import CausalExemptError, option, quoted
from causalexempt.tables.columns import Column, in_rows, tidy
from causalexempt.tables.copies import plain_text, sheet_as_text
from causalexempt.tables.numbers import CODES, STOPPED, Bands, parse
from causalexempt.tables.source import DataFile, Layout, RawRows, RowSource

#: A limit on memory. Ten million distinct rows of a few columns take about 1.5 GiB to read.
MAX_CELLS = 12_000_000
#: A column with more distinct words than this is no column of numbers with gaps.
_MOST_MARKERS = 64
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
                path = sheet_as_text(path, layout, file.spelling.mark, scratch)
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
    """Columns are ``c0``, ``c1``, ... and all else is a parameter: SQL holds no user's text.

    Attributes
    ----------
    _numeric, _orders
        By their places, the columns that the file types as numbers, and its ordered categories.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, file: DataFile) -> None:
        self._database = database
        self._path = file.path
        self._layout = file.layout
        self.spelling = file.spelling
        self._parameters: dict[str, Any] = {}
        self._numeric: set[int] = set()
        self._orders: dict[int, list[Any]] = {}
        self._table = self._open()

    def _open(self) -> str:
        """Find the names and the parameters, and return the SQL of the table."""
        raise NotImplementedError

    @cached_property
    def _most_rows(self) -> int:
        """A bound that is quick to find."""
        return self._query(f"SELECT count(*) FROM {self._table}").fetchall()[0][0]

    def count_rows(self, wanted: Mapping[str, str], bands: Mapping[str, Bands]) -> RawRows:
        places = self.places(wanted)
        total = self._count(places, bands, "true")
        # Telling filler from a person takes every column, which is slow. But filler shows in any
        # one column, as nothing or as that column's name.
        place = next(iter(places.values()))
        filler = f"FROM counts WHERE {_trimmed(f'v{place}')} IN ('', ?) LIMIT 1"
        if self._database.execute(filler, [self._header[place]]).fetchall():
            self._count(places, bands, self._is_person, header=self._header)
        repeats = self._counted("n").to_numpy()
        notes = self._notes(total, repeats.sum())
        rows = RawRows({}, self._counted("caption").astype("category"), repeats, notes)
        for name, place in places.items():
            cells = f"v{place}"
            if name in bands:
                rows.greatest[name] = self._counted(f"max(greatest{place})").dropna().tolist()
            elif place not in (*self._numeric, *self._orders, *self.literal):
                cells, rows.markers[name] = self._as_numbers(name, cells)
            rows.columns[name] = self._in_order(self._counted(cells), place)
        return rows

    def _count(
        self, places: Mapping[str, int], bands: Mapping[str, Bands], condition: str, **more: Any
    ) -> int:
        """Make the table ``counts`` of the distinct rows, and return how many there are in all."""
        caption = (
            "CASE WHEN contains(c0::VARCHAR, 'otal') OR contains(c0::VARCHAR, 'OTAL') THEN c0 END"
        )
        keys = [caption]
        cells = [f"{caption}::VARCHAR AS caption"]
        for name, place in places.items():
            key = cell = self._cell(place)
            if name in bands:
                text = f"c{place}::VARCHAR"
                number = self._number(text)
                key = self._band(text, bands[name])
                cell = f"arg_min({cell}, coalesce({number}, 0))"
                cells.append(f"max({number}) FILTER ({self._is_plain(number)}) AS greatest{place}")
            keys.append(key)
            cells.append(f"{cell} AS v{place}")
        if self._most_rows > MAX_CELLS:
            # The first rows may show that there are too many, long before the last is read.
            first = f"SELECT DISTINCT hash({', '.join(keys)}) FROM (FROM {self._table} LIMIT "
            [(count,)] = self._query(f"SELECT count(*) FROM ({first}{2 * MAX_CELLS}))").fetchall()
            _check_cell_count(count, places)
        [(count,)] = self._query(
            f"CREATE OR REPLACE TEMP TABLE counts AS SELECT {', '.join(cells)}, count(*) AS n FROM "
            f"{self._table} WHERE {condition} GROUP BY {', '.join(keys)}",
            **more,
        ).fetchall()
        _check_cell_count(count, places)
        return int(self._counted("coalesce(sum(n), 0)::BIGINT").item())

    def _counted(self, expression: str, rest: str = "") -> pd.Series:
        column = self._database.sql(f"SELECT {expression} AS x FROM counts {rest}")
        if column.types == ["VARCHAR"]:
            # DuckDB's own frame would hold an object for every cell.
            return pyarrow.table(column)["x"].to_pandas()
        return column.df()["x"]

    def _as_numbers(self, name: str, text: str) -> tuple[str, list[str]]:
        """A counted column as numbers if it plainly holds them, and the words for gaps among them.

        ``Column`` would read the text alike, but at several times the cost. So it is left whatever
        calls for a judgement: other words, long codes, and a full stop that may mark thousands.
        """
        plain = rf"' *-?[0-9]{{1,15}}([{self.spelling.mark}][0-9]+)?(e[+-]?[0-9]+)?'"
        is_plain = f"regexp_full_match({text}, {plain})"
        settles = f"NOT regexp_full_match({text}, ' *-?({STOPPED}|[0-9]{{1,3}})')"
        if self._counted(text, f"WHERE {is_plain} AND {settles} LIMIT 1").empty:
            return text, []
        words = self._counted(f"DISTINCT {text}", f"WHERE NOT {is_plain} LIMIT {_MOST_MARKERS}")
        others = Column(name, words, self.spelling)
        if len(words) < _MOST_MARKERS and others.missing.all():
            return f"CASE WHEN {is_plain} THEN {self._number(text)} END", others.markers
        return text, []

    def list_rows(self, wanted: Mapping[str, str], limit: int, as_text: bool) -> RawRows:
        """Every row in the file's order, each standing for itself, and numbered from 1.

        Unless they are wanted ``as_text``, a Parquet file's other cells keep their types, as
        its numbers do.
        """
        places = self.places(wanted)
        counting = f"SELECT count(*) FROM (FROM {self._table} LIMIT {limit + 1})"
        [(total,)] = self._query(counting).fetchall()
        if total > limit:
            raise CausalExemptError(
                f"The file has over {limit:,} rows, which is the limit. Take a sample, or merge "
                f"equal rows and give {option('counts')}."
            )
        cell = self._cell if as_text else "c{}".format
        cells = ", ".join(f"{cell(place)} AS v{place}" for place in {0, *places.values()})
        rows = self._query(
            f"SELECT place, {cells} FROM (SELECT row_number() OVER () AS place, * FROM "
            f"{self._table}) WHERE {self._is_person}",
            header=self._header,
        ).df()
        rows.index = self._row_numbers(total)[rows["place"].to_numpy() - 1]
        columns = {name: self._in_order(rows[f"v{place}"], place) for name, place in places.items()}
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
        cells = ", ".join(map(_trimmed, _column_ids(len(self.names))))
        return f"[{cells}] <> $header AND concat({cells}) <> ''"

    def _cell(self, place: int) -> str:
        if place in self._numeric and place not in self.literal:
            return f"c{place}"
        return f"c{place}::VARCHAR"

    def _in_order(self, cells: pd.Series, place: int) -> pd.Series:
        if place not in self._orders:
            return cells
        if not cells.dropna().isin(self._orders[place]).all():
            raise CausalExemptError(
                f"The parts of the table give column {self.names[place]!r} different ordered "
                "categories. Save them all with the same ones."
            )
        return cells.astype(pd.CategoricalDtype(self._orders[place], ordered=True))

    def _number(self, text: str) -> str:
        if self.spelling.decimal == ",":
            text = f"translate({text}, ',.', '.,')"
        return f"TRY_CAST({text} AS DOUBLE)"

    def _is_plain(self, number: str) -> str:
        """A condition that words, markers of a missing value and possible codes all fail."""
        markers = {parse(marker, self.spelling.decimal) for marker in self.spelling.missing_values}
        missing = list(map(str, ["nan", *markers - {None}]))
        # Only a whole number is worth looking up among the codes.
        is_code = f"if({number} = floor({number}), list_contains({CODES}, abs({number})), false)"
        return f"NOT (list_contains({missing}::DOUBLE[], coalesce({number}, 'nan')) OR {is_code})"

    def _band(self, text: str, bands: Bands) -> str:
        """What the numbers of one band share, so that a continuous score makes few cells.

        Those with a full stop, and those in which it may mark thousands, are kept apart.
        """
        number = self._number(text)
        band = " + ".join(f"({number} > '{limit!r}'::DOUBLE)::INT" for limit in bands.limits)
        shape = f"contains({text}, '.')::INT + ({text} LIKE '%.___' AND abs({number}) >= 1)::INT"
        is_plain = self._is_plain(number)
        return (
            f"(CASE WHEN {is_plain} THEN 3 * ({band}) + {shape} END, "
            f"CASE WHEN NOT {is_plain} THEN {text} END)"
        )


class ParquetSource(FileSource):
    """One file or several, whose columns are matched by name."""

    def _open(self) -> str:
        if self._layout != Layout() or self.spelling.decimal == ",":
            raise CausalExemptError(
                "names, skip, delimiter, encoding and a decimal comma are for text files, not for "
                "Parquet."
            )
        paths_by_floats: dict[tuple[str, ...], list[str]] = {}
        written: dict[str, str] = {}
        orders: dict[str, list[Any]] = {}
        for path in files_of(self._path):
            query = "SELECT name, type FROM parquet_schema($path) WHERE type IS NOT NULL"
            schema = self._query(query, path=_literal(path)).fetchall()
            floats = tuple(name for name, kind in schema if kind == "FLOAT")
            paths_by_floats.setdefault(floats, []).append(_literal(path))
            written |= _written_names([name for name, _ in schema])
            for name, order in _ordered_categories(path):
                # No value fits an order on which the files disagree.
                if orders.setdefault(name, order) != order:
                    orders[name] = []
        # Joined as numbers, one file's float 0.3 would be above another's double 0.3.
        cells = "*" if len(paths_by_floats) == 1 else "COLUMNS(*)::VARCHAR"
        for number, alike in enumerate(paths_by_floats.values()):
            self._parameters[f"paths{number}"] = alike
        union = " UNION ALL BY NAME ".join(
            f"SELECT {cells} FROM read_parquet(${parameter}, hive_partitioning = false, "
            "union_by_name = true)"
            for parameter in self._parameters
        )
        self.names = []
        for place, (name, kind, *_) in enumerate(self._query(f"DESCRIBE {union}").fetchall()):
            name = written.get(name, name)
            self.names.append(tidy(name))
            if kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")):
                self._numeric.add(place)
            if name in orders:
                self._orders[place] = orders[name]
        return f"({union}) AS t({', '.join(_column_ids(len(self.names)))})"


def _ordered_categories(path: Path) -> Iterator[tuple[str, list[Any]]]:
    """They are in the file's Arrow schema, which DuckDB does not read."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        names = [field.name for field in file.schema_arrow if getattr(field.type, "ordered", False)]
        for batch in islice(file.iter_batches(1, columns=names), bool(names)):
            yield from ((name, batch[name].dictionary.to_pylist()) for name in names)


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
    def _most_rows(self) -> int:
        """The lines below the header."""
        with self._path.open("rb") as file:
            blocks = iter(partial(file.read, 2**20), b"")
            ends = sum(np.count_nonzero(np.frombuffer(block, "u1") == 10) for block in blocks)
        return int(ends) - self._layout.skip - self._has_header

    def _row_numbers(self, total: int) -> np.ndarray:
        """DuckDB passes over an empty line, which a spreadsheet shows as a row."""
        if total <= self._most_rows:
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
        if self._most_rows <= total or self._path.suffix.lower() in _WORKBOOKS:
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


def _check_cell_count(count: int, names: Iterable[str]) -> None:
    if count > MAX_CELLS:
        raise CausalExemptError(
            f"The columns {quoted(names)} take more than {MAX_CELLS:,} distinct combinations of "
            f"values, which is the limit. Cut numbers into bands with {option('bins')}, or use "
            "fewer columns."
        )


def _trimmed(cell: str) -> str:
    return f"coalesce(lower(trim({cell}::VARCHAR, {_SPACES})), '')"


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
