"""Who is compared with whom, and on what outcome."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

#: One value of a column. None is a missing value that was kept as a level.
Level = str | float | bool | None
#: A group, by its value in each protected column.
Levels = tuple[Level, ...]
Names = tuple[str, ...]


@dataclass(frozen=True)
class Scale:
    """What the outcome is a mean of.

    Attributes
    ----------
    counted
        The decisions whose share it is. Empty if it is the mean of the output itself.
    favourable
        Whether those are the decisions that people want.
    median
        For a score, the value above which a person counts towards a scoring rate.
    """

    output: str
    counted: Names = ()
    favourable: bool = False
    median: float | None = None

    @property
    def has_selection(self) -> bool:
        return self.favourable or self.median is not None

    @property
    def decision(self) -> str:
        return has_level(self.output, " or ".join(self.counted))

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
        return self.scale.counted if self.scale.favourable else ()


def as_level(cell: Any) -> Level:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell if isinstance(cell, str | int | float) else str(cell)


def level_name(level: Level) -> str:
    return "(missing)" if level is None else str(level)


def has_level(column: str, level: str) -> str:
    """Such as ``hired = yes``, or ``score > 0.5`` for a band."""
    return f"{column} {level}" if level.startswith(("> ", "<= ")) else f"{column} = {level}"


def group_label(levels: Levels) -> Any:
    """As a frame's index has it: a tuple only if several columns make the groups."""
    return levels if len(levels) > 1 else levels[0]


def group_name(levels: Sequence[Level]) -> str:
    return ", ".join(map(level_name, levels))


def described(columns: Sequence[str], levels: Sequence[Level]) -> str:
    return ", ".join(map(has_level, columns, map(level_name, levels)))
