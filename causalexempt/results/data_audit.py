"""The audit of a table of decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result
from causalexempt.results.groups import Group, Level, frame_of

if TYPE_CHECKING:
    import pandas as pd

#: The size of the tests behind the verdict.
LEVEL = 0.05


@dataclass(frozen=True, kw_only=True, repr=False)
class DataAudit(Result):
    """What a table shows of the dependence of decisions Y on the protected attributes Z.

    Each measure is in bits. ``interval`` is a confidence interval, for the population of which
    the table is a random sample.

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
    non_exempt_share
        ``visible_non_exempt / visible``, or 0 if there is no disparity.
    p_value, conditional_p_value
        Against ``visible_non_exempt = 0``, and against ``conditional = 0``.
    detectable, detectable_people
        The least ``visible_non_exempt`` that this sample would show four times in five, and how
        many decisions that is. None if no effect would show that often.
    sensitivity
        ``visible_non_exempt`` with ``"coarser"`` and ``"finer"`` strata, where there are such, and
        with a ``"placebo"`` critical feature of pure noise.
    people, dropped
        How many people were counted, and how many were left out for a missing value.
    protected, output, critical, also_given, label
        The columns in each role.
    favourable
        The decisions that count as selected. Empty if that is not known.
    strata, strata_count
        How people were matched on the critical features, and how many strata that made.
    seed, fingerprint
        The seed, and a SHA-256 of the audited columns as they were counted.
    """

    visible: float
    visible_non_exempt: float
    visible_exempt: float
    synergy: float
    conditional: float
    conditional_extended: float | None
    equalized_odds: float | None
    non_exempt_share: float
    p_value: float
    conditional_p_value: float
    detectable: float | None
    detectable_people: int | None
    sensitivity: Mapping[str, float]
    people: int
    dropped: int
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    label: str | None
    favourable: tuple[str, ...]
    strata: str
    strata_count: int
    seed: int
    fingerprint: str
    _visible_p_value: float
    #: What could overturn the verdict, and so is part of it.
    _caveats: tuple[str, ...]
    _decisions: tuple[Level, ...]
    _groups: tuple[Group, ...]
    _margins: tuple[Group, ...]
    #: For each group, the rates (of the rest, of the group) on the edge of what rules can give.
    _frontiers: tuple[tuple[tuple[float, float], ...], ...]
    _settings: Mapping[str, Any]

    @property
    def verdict(self) -> str:
        """Bias found at the 5% level, or none detected and what this sample could have shown."""
        from causalexempt.report.data_text import verdict

        return verdict(self)

    @property
    def groups(self) -> pd.DataFrame:
        """A row for each protected group: its size, its rates, and how it fares."""
        import pandas as pd

        index = pd.MultiIndex.from_tuples([g.levels for g in self._groups], names=self.protected)
        frame = frame_of(self._groups, self._decisions)
        return frame.set_axis(index if index.nlevels > 1 else index.get_level_values(0))

    @property
    def marginal_groups(self) -> pd.DataFrame:
        """The same for each protected attribute alone, by ``(attribute, level)``."""
        import pandas as pd

        groups = self._margins or self._groups
        keys = [(*group.columns, *group.levels) for group in groups]
        index = pd.MultiIndex.from_tuples(keys, names=["attribute", "level"])
        return frame_of(groups, self._decisions).set_axis(index)

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON, with 95% ``intervals``."""
        return super().to_dict() | {
            "verdict": self.verdict,
            "groups": [group.to_dict(self._decisions) for group in self._groups],
            "marginal_groups": [g.to_dict(self._decisions) for g in self._margins or self._groups],
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each measure in bits: its ``value`` and 95% ``lower`` and ``upper``."""
        return super().to_frame().drop("non_exempt_share")
