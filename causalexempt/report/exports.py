"""Frames as CSV and xlsx, with users' text kept as text."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causalexempt.atomic import write_for_user
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.table import finite_or_none

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".xlsx")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
#: A sheet's rows, with the header, and the digits that it keeps of a number.
_SHEET_ROWS = 2**20
_SHEET_DIGITS = 15


def export_frame(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a frame of people, with its index."""
    if frame.index.nlevels == 1 and not frame.index.name:
        frame = frame.rename_axis("row")
    is_csv = Path(path).suffix.lower() == ".csv"
    write_for_user(path, as_csv(frame) if is_csv else as_workbook({"people": frame}), "people.csv")


def as_csv(frame: pd.DataFrame) -> bytes:
    """UTF-8 with its mark, for Excel. Text that looks like a formula follows an apostrophe."""
    import pandas as pd

    rows = [
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in _cells(frame)
    ]
    text = pd.DataFrame(rows, dtype=object).to_csv(header=False, index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig", errors="replace")


def as_workbook(frames: Mapping[str, pd.DataFrame]) -> bytes:
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for name, frame in frames.items():
        if len(frame) >= _SHEET_ROWS:
            raise CausalExemptError(f"A sheet cannot hold {len(frame):,} rows. Export to .csv.")
        sheet = book.create_sheet(name)
        for row, cells in enumerate(_cells(frame), 1):
            for column, cell in enumerate(cells, 1):
                if isinstance(cell, int) and abs(cell) >= 10**_SHEET_DIGITS:
                    cell = str(cell)
                if isinstance(cell, str):
                    escaped = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", cell)
                    sheet.cell(row, column, escaped).data_type = "s"
                else:
                    sheet.cell(row, column, finite_or_none(cell))
        sheet.freeze_panes = "A2"
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def _cells(frame: pd.DataFrame) -> list[list[Any]]:
    """The header and then each row, with the index first."""
    flat = frame.reset_index(allow_duplicates=True, drop=not any(frame.index.names))
    rows = [list(map(str, flat.columns)), *flat.astype(object).to_numpy().tolist()]
    return [
        [cell if isinstance(cell, int | float | None) else str(cell) for cell in row]
        for row in rows
    ]
