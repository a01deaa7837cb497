"""Gaps between a group and the reference, in the outcome's own units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from causalexempt.results.frames import Rows
from causalexempt.results.groups import Level, group_name, has_level
from causalexempt.results.uncertainty import LEVEL, Quantity, Simulated, Wald

#: A person is unmatched if more than this share of those like them are in their own group.
OVERLAP = 0.99
#: Among proxies, the part of a gap that no feature carries.
DIRECT = "(direct)"
#: Among proxies, the features that share one row in a very wide table.
OTHERS = "(others)"
#: Among strengths, all the critical features at once.
TOGETHER = "(together)"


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
    counted: tuple[str, ...] = ()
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


@dataclass(frozen=True)
class Suspects:
    """Features that carry a gap, but may be ``causes`` or ``functions`` of the critical ones."""

    causes: tuple[str, ...]
    functions: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.causes, *self.functions)


@dataclass(frozen=True)
class HeldGap:
    """A gap with the ``suspects`` held, and whether it was a finding without that."""

    suspects: Suspects
    unexplained: Wald
    found_without: bool


@dataclass(frozen=True, kw_only=True)
class TableGap:
    """The group with ``levels``, ``within`` one slice or among everyone. NaN is not known."""

    levels: tuple[Level, ...]
    size: float
    observed: float
    gap: Wald
    explained: Wald
    unexplained: Wald
    unmatched: float
    robustness: float
    weighted_gap: float | None = None
    within: tuple[Level, ...] = ()
    p_adjusted: float = math.nan
    held: HeldGap | None = None

    @classmethod
    def blank(cls, levels: tuple[Level, ...], size: float, observed: float) -> "TableGap":
        """For a slice in which the group or the reference is absent."""
        unknown = Wald(math.nan, math.nan, 1.0)
        return cls(
            levels=levels,
            size=size,
            observed=observed,
            gap=unknown,
            explained=unknown,
            unexplained=unknown,
            unmatched=1.0 if size else math.nan,
            robustness=math.nan,
        )

    @property
    def name(self) -> str:
        return group_name(self.levels)

    @property
    def expected(self) -> float:
        return self.observed - self.unexplained.value

    @property
    def people(self) -> float:
        return self.unexplained.value * self.size

    @property
    def found(self) -> bool:
        return self.p_adjusted <= LEVEL

    def record(self, scale: Scale) -> dict[str, float]:
        row = {"size": self.size, "observed": self.observed, "expected": self.expected}
        for name in ("gap", "explained", "unexplained"):
            row |= estimate_columns(name, getattr(self, name))
        row |= {
            "standard_error": self.unexplained.error,
            "p_value": self.unexplained.p_value,
            "p_adjusted": self.p_adjusted,
            "people": self.people,
            "odds_ratio": _odds_ratio(self.observed, self.expected) if scale.counted else math.nan,
            "unmatched": self.unmatched,
            "robustness": self.robustness,
        }
        if self.weighted_gap is not None:
            row["weighted_gap"] = self.weighted_gap
        if self.held is not None:
            row |= estimate_columns("unexplained_held", self.held.unexplained)
        return row


@dataclass(frozen=True, kw_only=True)
class TwinGap(TableGap):
    """A trained model's gap.

    Attributes
    ----------
    mean_change
        The mean of the people's own changes, which is meant to agree with ``unexplained``.
    masked_by
        If there is no clear gap, but people differ from their twins beyond noise, the features
        through which they may.
    """

    spurious: Wald
    raised: Quantity
    lowered: Quantity
    mean_change: float
    masked_by: tuple[str, ...]

    def record(self, scale: Scale) -> dict[str, float]:
        row = super().record(scale)
        for name in ("spurious", "raised", "lowered"):
            row |= estimate_columns(name, getattr(self, name))
        return row


@dataclass(frozen=True, kw_only=True)
class ModelGap:
    """A model's group: its ``share`` of everyone, and its ``count`` in a fitted table."""

    levels: tuple[Level, ...]
    share: float
    count: float | None
    observed: Simulated
    gap: Simulated
    spurious: Simulated
    explained: Simulated
    unexplained: Simulated
    raised: Simulated
    lowered: Simulated

    @property
    def name(self) -> str:
        return group_name(self.levels)

    @property
    def size(self) -> float:
        return self.share if self.count is None else self.count

    @property
    def expected(self) -> float:
        return self.observed.value - self.unexplained.value

    @property
    def people(self) -> float:
        return self.unexplained.value * self.size

    def record(self) -> dict[str, float]:
        row = {"size": self.size, "observed": self.observed.value, "expected": self.expected}
        for name in ("gap", "explained", "unexplained", "spurious", "raised", "lowered"):
            row |= estimate_columns(name, getattr(self, name))
        for name in ("raised_lower", "lowered_lower"):
            row[name] = max(row[name], 0.0)
        return row if self.count is None else row | {"people": self.people}


@dataclass(frozen=True)
class Proxy:
    """How much of one group's unexplained gap a feature accounts for."""

    levels: tuple[Level, ...]
    feature: str
    accounts_for: Quantity


def proxy_rows(protected: Sequence[str], proxies: Sequence[Proxy]) -> Rows:
    records = (
        ((*own.levels, own.feature), estimate_columns("accounts_for", own.accounts_for))
        for own in proxies
    )
    return Rows((*protected, "feature"), tuple(records))


def estimate_columns(name: str, estimate: Quantity) -> dict[str, float]:
    return Rows.estimate(name, estimate.value, estimate.interval(1 - LEVEL))


def _odds_ratio(observed: float, expected: float) -> float:
    if not (0 <= observed <= 1 and 0 <= expected <= 1):
        return math.nan
    above, below = observed * (1 - expected), (1 - observed) * expected
    return above / below if below else (math.inf if above else math.nan)
