"""Tables that a result holds as plain rows, and their export with users' text kept as text."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causalexempt.atomic import write_for_user
from causalexempt.errors import CausalExemptError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass(frozen=True)
class Rows:
    """``names`` are the levels of the index. Each record is its key and its columns."""

    names: tuple[str, ...]
    records: tuple[tuple[tuple[Any, ...], Mapping[str, Any]], ...] = ()

    @staticmethod
    def estimate(name: str, value: float, ends: Sequence[float]) -> dict[str, float]:
        return {name: value, f"{name}_lower": ends[0], f"{name}_upper": ends[1]}

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        index = pd.MultiIndex.from_tuples([key for key, _ in self.records], names=self.names)
        frame = pd.DataFrame([dict(row) for _, row in self.records])
        return frame.set_axis(index if index.nlevels > 1 else index.get_level_values(0))

    def plain(self, key: str = "group") -> list[dict[str, Any]]:
        """Fit for JSON, which has no NaN or infinity. The index is a mapping under ``key``."""
        return [
            {key: dict(zip(self.names, map(plain_level, levels), strict=True))}
            | {name: finite_or_none(value) for name, value in row.items()}
            for levels, row in self.records
        ]


def plain_level(level: Any) -> Any:
    if isinstance(level, float) and math.isinf(level):
        return str(level)
    return level if isinstance(level, str | int | float | None) else str(level)


def plain_label(label: Any) -> Any:
    """A group's label, which is a tuple if several columns make the groups."""
    return list(map(plain_level, label)) if isinstance(label, tuple) else plain_level(label)


def finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_export(path: str | PathLike[str], argument: str) -> None:
    """Refuse a name that ``export_frame`` cannot write, before any work is done."""
    if (own := Path(path)).suffix.lower() not in (".csv", ".xlsx"):
        raise CausalExemptError(
            f"{argument} takes a name that ends in .csv or .xlsx, not {str(path)!r}."
        )
    if not own.expanduser().parent.is_dir():
        raise CausalExemptError(f"{argument}: the folder {str(own.parent)!r} does not exist.")


def export_frame(frame: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a frame of people, with its index."""
    named = frame if any(frame.index.names) or frame.index.nlevels > 1 else frame.rename_axis("row")
    is_csv = Path(path).suffix.lower() == ".csv"
    write_for_user(path, as_csv(named) if is_csv else as_workbook({"people": named}), "people.csv")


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
        sheet = book.create_sheet(name)
        for row, cells in enumerate(_cells(frame), 1):
            for column, cell in enumerate(cells, 1):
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
