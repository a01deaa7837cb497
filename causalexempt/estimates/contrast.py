"""Who is compared with whom, and on what outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

#: One value of a column. None is a missing value that was kept as a level.
Level = str | float | bool | None
#: A group, by its value in each protected column.
Levels = tuple[Level, ...]
Names = tuple[str, ...]
_BANDS = "> ", "<= "
#: What forms call a person's group when it was not given.
_UNKNOWN = re.compile(
    r"unknown|undisclosed|unspecified|declined?( to .*)?|prefer not to .*"
    r"|missing|n\.a\.|[?._\-\u2013\u2014]+"
    r"|(information )?not (known|available|disclosed|provided|reported|specified|stated)( .*)?",
    re.I,
)


@dataclass(frozen=True)
class Scale:
    """What the outcome is a mean of.

    Attributes
    ----------
    counted
        The decisions whose share it is. Empty if it is the mean of the output itself.
    sign
        1 if people want more of it, -1 if they want less, and 0 if nobody has said.
    median
        For a score of a known sign, the value beyond which a person counts towards a scoring rate.
    in_deciles
        Whether the decisions that bits are of are a score's deciles.
    place
        In a ranking, what people compete for, in words.
    """

    output: str
    counted: Names = ()
    sign: int = 0
    median: float | None = None
    in_deciles: bool = False
    place: str = ""

    @property
    def selected(self) -> str:
        """What counts towards a selection rate or a scoring rate."""
        side = "above" if self.sign > 0 else "below"
        if self.counted and self.counted[0].startswith(_BANDS):
            return self.decision
        return self.place or " or ".join(self.counted) or f"{side} the median"

    @property
    def decision(self) -> str:
        return self.place or has_level(self.output, " or ".join(self.counted))

    @property
    def name(self) -> str:
        return f"share with {self.decision}" if self.counted else f"mean of {self.output}"


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """Each group is set against the reference, with the critical features held equal.

    Attributes
    ----------
    source
        Where each person's score comes from: a table, a trained model on real rows, a causal model,
        or the posterior of one. In all but a table, people are compared with their twins.
    reference_levels
        Empty if no gap was measured, and so no reference chosen.
    by
        The columns whose values are slices.
    imputed
        Whether each person's group is known only as probabilities.
    """

    source: Literal["table", "trained", "causal", "posterior"]
    protected: Names
    critical: Names
    reference_levels: Levels
    scale: Scale
    confounders: Names = ()
    by: Names = ()
    imputed: bool = False

    @property
    def output(self) -> str:
        return self.scale.output

    @property
    def reference(self) -> Any:
        return group_label(self.reference_levels) if self.reference_levels else None

    @property
    def favourable(self) -> Names:
        if not self.scale.sign:
            return ()
        return self.scale.counted or ("high" if self.scale.sign > 0 else "low",)


def as_level(cell: Any) -> Level:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)


def is_known(levels: Levels) -> bool:
    """False for people whose group is missing, or is said to be unknown."""
    return not any(level is None or _UNKNOWN.fullmatch(str(level)) for level in levels)


def level_name(level: Level) -> str:
    return "(missing)" if level is None else str(level)


def has_level(column: str, level: str) -> str:
    """Such as ``hired = yes``, or ``score > 0.5`` for a band."""
    return f"{column} {level}" if level.startswith(_BANDS) else f"{column} = {level}"


def group_label(levels: Levels) -> Any:
    """As a frame's index has it: a tuple only if several columns make the groups."""
    return levels if len(levels) > 1 else levels[0]


def group_name(levels: Sequence[Level]) -> str:
    return ", ".join(map(level_name, levels))


def described(columns: Sequence[str], levels: Sequence[Level]) -> str:
    return ", ".join(map(has_level, columns, map(level_name, levels)))
