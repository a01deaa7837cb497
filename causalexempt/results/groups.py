"""The protected groups of a table, in people and rates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

#: One value of a column. None is a missing value that was kept as a level.
Level = str | float | bool | None

TINY = 30
FOUR_FIFTHS = 0.8


@dataclass(frozen=True)
class Selection:
    """How a group fares on the favourable decisions.

    Attributes
    ----------
    ratio
        The rate over the best-treated group's, and the ends of its 95% interval.
    shortfall, shortfall_error
        How many more of the group any rule on the critical features alone would select in filling
        as many places, and its standard error.
    """

    rate: float
    ratio: tuple[float, float, float] | None
    shortfall: float
    shortfall_error: float | None


@dataclass(frozen=True)
class Group:
    """The people with ``levels`` in ``columns``. ``counts`` says how many got each decision."""

    columns: tuple[str, ...]
    levels: tuple[Level, ...]
    counts: tuple[int, ...]
    selection: Selection | None

    @property
    def name(self) -> str:
        return ", ".join(map(level_name, self.levels))

    @property
    def size(self) -> int:
        return sum(self.counts)

    @property
    def tiny(self) -> bool:
        return self.size < TINY

    def rates(self, decisions: Sequence[Level]) -> dict[str, float]:
        return {level_name(d): n / self.size for d, n in zip(decisions, self.counts, strict=True)}

    def standing(self) -> dict[str, Any]:
        if (own := self.selection) is None:
            return {"tiny": self.tiny}
        ratio, low, high = own.ratio or (None, None, None)
        return {
            "selection_rate": own.rate,
            "impact_ratio": ratio,
            "impact_ratio_lower": low,
            "impact_ratio_upper": high,
            # Rounded, so that a ratio of just four fifths is not below it.
            "below_four_fifths": ratio is not None and round(ratio, 12) < FOUR_FIFTHS,
            "shortfall": own.shortfall,
            "shortfall_error": own.shortfall_error,
            "tiny": self.tiny,
        }

    def to_dict(self, decisions: Sequence[Level]) -> dict[str, Any]:
        group = dict(zip(self.columns, map(_for_json, self.levels), strict=True))
        return {"group": group, "size": self.size, "rates": self.rates(decisions)} | self.standing()


def frame_of(groups: Sequence[Group], decisions: Sequence[Level]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(
        {"size": group.size}
        | {f"rate: {name}": rate for name, rate in group.rates(decisions).items()}
        | group.standing()
        for group in groups
    )


def level_name(level: Level) -> str:
    return "(missing)" if level is None else str(level)


def _for_json(level: Level) -> Level:
    return str(level) if isinstance(level, float) and math.isinf(level) else level
