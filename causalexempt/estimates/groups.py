"""The protected groups of real people, in counts and rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from causalexempt.estimates.contrast import Level, Levels, Names, group_name, level_name
from causalexempt.estimates.intervals import UNKNOWN, Rate, RateRatio
from causalexempt.estimates.table import Estimates

#: Under this many people, the normal approximation to a mean is customarily not trusted.
TINY = 30
#: From 29 CFR 1607.4(D).
FOUR_FIFTHS = 0.8
#: New York City's rule lets an auditor leave a category under this share out of the impact ratios.
SMALL_SHARE = 0.02
#: What the name of a column of shares starts with.
RATE = "rate: "


@dataclass(frozen=True)
class Selection:
    """How a group fares on the favourable decisions.

    Attributes
    ----------
    ratio
        The rate over the best-treated group's.
    shortfall, shortfall_error
        How many more of the group any rule on the critical features alone would select in filling
        as many places, and its standard error.
    selected
        How many people of the sample were selected, if each one's group is known.
    dropped
        How many count in the rate, as applicants, though they were dropped for a missing value.
    """

    rate: Rate
    ratio: RateRatio | None
    shortfall: float | None = None
    shortfall_error: float | None = None
    selected: int | None = None
    dropped: int = 0


@dataclass(frozen=True)
class Group:
    """The people with ``levels`` in ``columns``. ``shares`` of them got each decision."""

    columns: Names
    levels: Levels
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
        if not (self.selection and self.selection.ratio):
            return False
        # Rounded, so that a ratio of just four fifths is not below it.
        return bool(round(self.selection.ratio.value, 12) < FOUR_FIFTHS)

    @property
    def applicants(self) -> float:
        return self.size + (self.selection.dropped if self.selection else 0)

    @property
    def tiny(self) -> bool:
        return self.size < TINY

    def record(self, decisions: tuple[Level, ...]) -> dict[str, Any]:
        cells: dict[str, Any] = {"size": self.size}
        for decision, share in zip(decisions, self.shares, strict=False):
            cells[RATE + level_name(decision)] = share
        if self.selection:
            cells["selection_rate"] = self.selection.rate
            cells["impact_ratio"] = self.selection.ratio or UNKNOWN
            cells["below_four_fifths"] = self.below_four_fifths
            cells["shortfall"] = self.selection.shortfall
            cells["shortfall_error"] = self.selection.shortfall_error
        return cells | {"tiny": self.tiny}


@dataclass(frozen=True, kw_only=True)
class Census:
    """Who was counted in an audit of real people, and how each group fared.

    Attributes
    ----------
    margins
        The groups of each protected column alone, if there are several.
    withheld
        The size of each group that is too small to show. Its people are counted nowhere else.
    """

    people: int
    dropped: int
    clusters: int | None
    label: str | None
    weights: str | None
    cluster: str | None
    decisions: tuple[Level, ...]
    groups: tuple[Group, ...]
    margins: tuple[Group, ...]
    withheld: Mapping[Levels, int]
    strengths: Estimates
    impact_ratios: Estimates
    error_rates: Estimates
    calibration: Estimates
