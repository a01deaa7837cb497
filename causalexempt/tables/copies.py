"""Packed files, other encodings and workbooks, copied to the plain text that DuckDB reads."""

import csv
import gzip
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from zipfile import ZipFile

import numpy as np

from causalexempt.errors import CausalExemptError, check_known, option, quoted
from causalexempt.tables.numbers import STOPPED
from causalexempt.tables.source import Layout

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# DuckDB could unpack these, but it takes a file that is cut short for a whole one.
_PACKED: dict[str, Any] = {".gz": gzip.open, ".zst": zstd.open}
#: Limits on what a file unpacks to: text goes to the disk, and a workbook is held in memory.
_MAX_TEXT_BYTES = 2**32
_MAX_WORKBOOK_BYTES = 2**30
#: Text is read in pieces of at most this size, however long a line is.
_PIECE = 2**20
#: A larger text file is read in place if it can be, since to copy takes longer than to count.
_MOST_COPIED_BYTES = 2**23


def plain_text(path: Path, encoding: str | None, folder: str) -> Path:
    """The text as DuckDB needs it: UTF-8, one kind of line end, and no lines of spaces."""
    if path.suffix.lower() in _PACKED:
        path = _unpacked(path, folder)
    if path.stat().st_size > _MOST_COPIED_BYTES and not encoding and _has_even_lines(path):
        return path
    # Bytes that are not UTF-8 are left for DuckDB, which names their line.
    errors = "strict" if encoding else "surrogateescape"
    copy = Path(mkdtemp(dir=folder), path.name)
    try:
        with (
            path.open(encoding=encoding or "utf-8", errors=errors) as source,
            copy.open("w", encoding="utf-8", errors=errors) as target,
        ):
            lines = iter(partial(source.readline, _PIECE), "")
            target.writelines("\n" if line.isspace() else line for line in lines)
    except (LookupError, UnicodeError) as error:
        raise CausalExemptError(
            f"Cannot read {path.name!r} as {encoding!r} ({error}). Check {option('encoding')}."
        ) from None
    return copy


def _unpacked(path: Path, folder: str) -> Path:
    """Nothing is written until the size is known to be within the limit."""
    copy = Path(folder, path.stem)
    try:
        with _PACKED[path.suffix.lower()](path) as source, copy.open("wb") as target:
            source.seek(_MAX_TEXT_BYTES)
            if source.read(1):
                raise CausalExemptError(
                    f"{path.name!r} unpacks to over 4 GiB, which is the limit. Unpack it first."
                )
            source.seek(0)
            shutil.copyfileobj(source, target)
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise CausalExemptError(
            f"Cannot read {path.name!r}, which is cut short or damaged: {error}."
        ) from None
    return copy


def _has_even_lines(path: Path) -> bool:
    """Whether all lines end alike, and none starts with a space or a tab."""
    starts = np.zeros(256, int)
    returns = 0
    with path.open("rb") as file:
        while block := file.read(_PIECE) + file.readline(_PIECE):
            text = np.frombuffer(b"\n" + block, "u1")
            starts += np.bincount(text[np.flatnonzero(text[:-1] == 10) + 1], minlength=256)
            returns += int(np.count_nonzero(text == 13))
    # The last line may have no end.
    return not starts[list(b" \t")].any() and returns in (0, starts.sum() - (text[-1] != 10))


def sheet_as_text(path: Path, layout: Layout, decimal: str, folder: str) -> Path:
    """A sheet of a workbook as a CSV file, so that it is read by the same rules."""
    if layout.delimiter or layout.encoding:
        raise CausalExemptError("delimiter and encoding are for text files, not for xlsx.")
    try:
        rows = _sheet_rows(path, layout, decimal)
    except (CausalExemptError, OSError):
        raise
    # openpyxl has no error of its own, and raises whatever a part that it dislikes leads to.
    except Exception as error:
        raise CausalExemptError(
            f"Cannot read {path.name!r} as a workbook ({error}). If it has a password, is damaged, "
            "or has styles from another program, save it again as plain xlsx or CSV."
        ) from None
    # To the right of the first row, only a column that holds something is one.
    first = min(rows, default=1)
    columns = sorted(set(range(1, max(rows.get(first, [0])))).union(*rows.values()))
    copy = Path(folder, path.name)
    with copy.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number in range(layout.skip + 1, max(rows, default=0) + 1):
            writer.writerow(map(rows.get(number, {}).get, columns))
    return copy


def _sheet_rows(path: Path, layout: Layout, decimal: str) -> dict[int, dict[int, str]]:
    """The text of each cell that has any, by its row and column."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_WORKBOOK_BYTES:
            raise CausalExemptError(
                f"{path.name!r} unpacks to over 1 GiB, which is the limit. Save it as CSV."
            )
    rows: dict[int, dict[int, str]] = {}
    unset = set()
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        name = _sheet_name(book, layout, path)
        for cell in _stored_cells(book[name], layout.skip):
            text = unescape(str(cell.value))
            # A cell that holds a number has no decimal mark of its own, so it takes the text's.
            if type(cell.value) is float:
                # With a fourth decimal, its full stop cannot be taken to mark thousands.
                text = re.sub(f"^-?{STOPPED}$", r"\g<0>0", text)
                text = text.removesuffix(".0").replace(".", decimal)
            if cell.value is not None and text.strip():
                rows.setdefault(cell.row, {})[cell.column] = text.replace("\r", "")
            elif cell.data_type == "n":
                unset.add(cell.coordinate)
    if unset:
        _check_calculated(path, name, unset)
    return rows


def _check_calculated(path: Path, sheet: str, unset: set[str]) -> None:
    """openpyxl gives values or formulas, so it takes a second reading to tell a blank from one."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True)) as book:
        for cell in _stored_cells(book[sheet], skip=0):
            if cell.data_type == "f" and cell.coordinate in unset:
                raise CausalExemptError(
                    f"The formula in cell {cell.coordinate} of {path.name!r} was never calculated. "
                    "Open the workbook in a spreadsheet program, and save it again."
                )


def _sheet_name(book: Any, layout: Layout, path: Path) -> str:
    if layout.sheet is not None:
        check_known([layout.sheet], book.sheetnames, kind="sheet", argument="sheet")
        return layout.sheet
    filled = [
        sheet.title
        for sheet in book.worksheets
        if any(cell.value is not None for cell in _stored_cells(sheet, skip=1))
    ]
    if len(filled) > 1:
        raise CausalExemptError(
            f"{path.name!r} has the sheets {quoted(filled)}. Name one with {option('sheet')}."
        )
    return (filled or book.sheetnames)[0]


def _stored_cells(sheet: Any, skip: int) -> Iterator[Any]:
    """A sheet's stated size may be far beyond them."""
    sheet.reset_dimensions()
    for row in sheet.iter_rows(min_row=skip + 1):
        yield from (cell for cell in row if hasattr(cell, "coordinate"))
