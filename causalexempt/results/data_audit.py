"""The audit of a table of decisions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result

if TYPE_CHECKING:
    import pandas as pd

#: One value of a column. None is a missing value that was kept as a level.
Level = str | float | bool | None


@dataclass(frozen=True)
class GroupCounts:
    """``counts[i][j]`` people of ``groups[i]`` got ``decisions[j]``."""

    groups: tuple[tuple[Level, ...], ...]
    decisions: tuple[Level, ...]
    counts: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class DataAudit(Result):
    """What a table shows of the dependence of decisions Y on the protected attributes Z.

    Each measure is in bits and describes the people in the table. ``interval`` gives the
    solver's bracket for this table: it holds no sampling error and is not a confidence interval.

    Attributes
    ----------
    visible
        I(Z;Y), the disparity between groups.
    visible_non_exempt
        Uni(Z : Y | X_c), the part of it that no rule on the critical features X_c could give.
    visible_exempt
        Red(Z : Y, X_c), the rest of it.
    conditional
        I(Z;Y | X_c), the disparity among people with equal critical features.
    synergy
        ``conditional - visible_non_exempt``: what Y and X_c reveal of Z only together.
    conditional_extended
        I(Z;Y | X_c, X'), where X' is ``also_given``. None without it.
    equalized_odds
        I(Z;Y | label). None without a label.
    people, dropped
        How many people were counted, and how many were left out for a missing value.
    protected, output, critical, also_given, label
        The columns in each role.
    strata, strata_count
        How people were matched on the critical features, and how many strata that made.
    """

    visible: float
    visible_non_exempt: float
    visible_exempt: float
    synergy: float
    conditional: float
    conditional_extended: float | None
    equalized_odds: float | None
    people: int
    dropped: int
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    label: str | None
    strata: str
    strata_count: int
    _counts: GroupCounts

    @property
    def groups(self) -> pd.DataFrame:
        """A row for each protected group: its ``size``, then ``rate: D`` for each decision D."""
        import pandas as pd

        counts = pd.DataFrame(
            self._counts.counts,
            columns=[f"rate: {level_name(decision)}" for decision in self._counts.decisions],
        )
        size = counts.sum(axis=1)
        frame = pd.concat([size.rename("size"), counts.div(size, axis=0)], axis=1)
        index = pd.MultiIndex.from_tuples(self._counts.groups, names=self.protected)
        return frame.set_axis(index if index.nlevels > 1 else index.get_level_values(0))

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON, with the solver's ``intervals``."""
        decisions = [level_name(decision) for decision in self._counts.decisions]
        groups = [
            {
                "group": dict(zip(self.protected, map(_for_json, group), strict=True)),
                "size": sum(row),
                "rates": {name: n / sum(row) for name, n in zip(decisions, row, strict=True)},
            }
            for group, row in zip(self._counts.groups, self._counts.counts, strict=True)
        ]
        return super().to_dict() | {"groups": groups}


def level_name(level: Level) -> str:
    return "(missing)" if level is None else str(level)


def _for_json(level: Level) -> Level:
    return str(level) if isinstance(level, float) and math.isinf(level) else level
