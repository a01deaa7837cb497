"""Tables that a result holds as plain rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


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
