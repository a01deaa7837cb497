"""A sheet of an xlsx workbook as text, so that it is read by the same rules as any CSV."""

from pathlib import Path
from zipfile import ZipFile

import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.tables.options import Layout, Spelling, option

MAX_UNPACKED_BYTES = 2**30


def sheet_as_text(path: Path, layout: Layout, spelling: Spelling, folder: str) -> Path:
    if layout.delimiter or layout.encoding:
        raise CausalExemptError("delimiter and encoding are for text files, not for xlsx.")
    try:
        cells = _cells(path, layout)
    except (CausalExemptError, OSError):
        raise
    # openpyxl has no error of its own, and raises whatever a part that it dislikes leads to.
    except Exception as error:
        raise CausalExemptError(
            f"Cannot read {path.name!r} as a workbook ({error}). If it has a password, is damaged, "
            "or has styles from another program, save it again as plain xlsx or CSV."
        ) from None
    if cells.empty:
        raise CausalExemptError(f"{path.name!r} has no rows to read.")
    # A cell that holds a number has no decimal mark of its own, so it takes that of the text.
    cells = cells.map(lambda v: repr(v).replace(".", spelling.decimal) if type(v) is float else v)
    copy = Path(folder, f"{path.name}.csv")
    cells.to_csv(copy, header=False, index=False)
    return copy


def _cells(path: Path, layout: Layout) -> pd.DataFrame:
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise CausalExemptError(
                f"{path.name!r} unpacks to over 1 GiB, which is the limit. Save it as CSV."
            )
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if layout.sheet is not None:
            check_known([layout.sheet], book.sheet_names, kind="sheet", argument="sheet")
        filled = [
            name for name in book.sheet_names if not pd.read_excel(book, name, nrows=20).empty
        ]
        if layout.sheet is None and len(filled) > 1:
            raise CausalExemptError(
                f"{path.name!r} has the sheets {quoted(filled)}. Name one with {option('sheet')}."
            )
        sheet = layout.sheet or next(iter(filled), 0)
        return pd.read_excel(
            book, sheet, header=None, skiprows=layout.skip, dtype=object, na_filter=False
        )
