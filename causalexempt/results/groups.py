"""The protected groups of a table, in people and rates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from causalexempt.results.frames import finite_or_none, plain_level
from causalexempt.results.uncertainty import wilson

#: One value of a column. None is a missing value that was kept as a level.
Level = str | float | bool | None

TINY = 30
FOUR_FIFTHS = 0.8
#: New York City's rule lets an auditor leave a category under this share out of the impact ratios.
SMALL_SHARE = 0.02


@dataclass(frozen=True)
class Rate:
    """A share that is as precise as one among ``trials`` equal and independent people."""

    value: float
    trials: float

    def interval(self) -> tuple[float, float]:
        return wilson(self.value, self.trials) if self.trials else (self.value, self.value)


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

    rate: Rate
    ratio: tuple[float, float, float] | None
    shortfall: float | None
    shortfall_error: float | None
    #: How many people of the sample were selected, if each one's group is known.
    selected: int | None


@dataclass(frozen=True)
class Group:
    """The people with ``levels`` in ``columns``. ``shares`` of them got each decision."""

    columns: tuple[str, ...]
    levels: tuple[Level, ...]
    size: float
    #: Its share of everyone, by their sampling weights.
    weight: float
    shares: tuple[float, ...]
    selection: Selection | None

    @property
    def name(self) -> str:
        return group_name(self.levels)

    @property
    def below_four_fifths(self) -> bool:
        ratio = self.selection.ratio if self.selection else None
        # Rounded, so that a ratio of just four fifths is not below it.
        return ratio is not None and round(ratio[0], 12) < FOUR_FIFTHS

    @property
    def tiny(self) -> bool:
        return self.size < TINY

    def rates(self, decisions: Sequence[Level]) -> dict[str, float]:
        return dict(zip(map(level_name, decisions), self.shares, strict=False))

    def standing(self) -> dict[str, Any]:
        if (own := self.selection) is None:
            return {"tiny": self.tiny}
        ratio, low, high = own.ratio or (None, None, None)
        return {
            "selection_rate": finite_or_none(own.rate.value),
            "impact_ratio": ratio,
            "impact_ratio_lower": low,
            "impact_ratio_upper": high,
            "below_four_fifths": self.below_four_fifths,
            "shortfall": own.shortfall,
            "shortfall_error": own.shortfall_error,
            "tiny": self.tiny,
        }

    def record(self, decisions: Sequence[Level]) -> dict[str, Any]:
        rates = {f"rate: {name}": rate for name, rate in self.rates(decisions).items()}
        return {"size": self.size} | rates | self.standing()

    def to_dict(self, decisions: Sequence[Level]) -> dict[str, Any]:
        group = dict(zip(self.columns, map(plain_level, self.levels), strict=True))
        return {"group": group, "size": self.size, "rates": self.rates(decisions)} | self.standing()


def as_level(cell: Any) -> Level:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)


def level_name(level: Level) -> str:
    return "(missing)" if level is None else str(level)


def has_level(column: str, level: str) -> str:
    """Such as ``hired = yes``, or ``score > 0.5`` for a band."""
    return f"{column} {level}" if level.startswith(("> ", "<= ")) else f"{column} = {level}"


def group_label(levels: tuple[Level, ...]) -> Any:
    """As a frame's index has it: a tuple only if several columns make the groups."""
    return levels if len(levels) > 1 else levels[0]


def group_name(levels: Sequence[Level]) -> str:
    return ", ".join(map(level_name, levels))
