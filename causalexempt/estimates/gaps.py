"""Gaps between a group and the reference, in the outcome's own units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import mul
from typing import Any, NamedTuple

from causalexempt.estimates.contrast import Contrast, Levels, Names, group_name
from causalexempt.estimates.intervals import LEVEL, UNKNOWN, Monotone, Quantity, Wald, is_clear
from causalexempt.estimates.table import Estimates

#: A person is unmatched if more than this share of those like them are in their own group.
OVERLAP = 0.99
#: Among proxies, the part of a gap that no feature carries.
DIRECT = "(direct)"
#: Among proxies, the features that share one row in a very wide table.
OTHERS = "(others)"
#: Among strengths, all the critical features at once.
TOGETHER = "(together)"


@dataclass(frozen=True)
class Suspects:
    """Features that carry a gap, but may be ``causes`` or ``functions`` of the critical ones."""

    causes: Names
    functions: Names

    @property
    def names(self) -> Names:
        return (*self.causes, *self.functions)


@dataclass(frozen=True)
class HeldGap:
    """A gap with the ``suspects`` held, and whether it was a finding without that."""

    suspects: Suspects
    unexplained: Quantity
    found_without: bool


@dataclass(frozen=True, kw_only=True)
class Gap:
    """The group with ``levels``, ``within`` one slice or among everyone.

    The fields are the columns of a result's ``gaps``. Those of twins are None for a table.

    Attributes
    ----------
    size, is_share
        How many people it has or, in a causal model with no table, its share of everyone.
    comparisons
        For a causal model, among how many groups the chance of a false finding is shared.
    masked
        Whether its people are shown to differ from their twins, though there is no clear gap.
    masked_by
        The features through which they may, where that is known.
    """

    levels: Levels
    size: float
    observed: Quantity
    within: Levels = ()
    is_share: bool = False
    expected: Quantity = UNKNOWN
    gap: Quantity = UNKNOWN
    explained: Quantity = UNKNOWN
    unexplained: Quantity = UNKNOWN
    relative: Quantity | None = None
    standardised: Quantity | None = None
    p_adjusted: float = math.nan
    comparisons: int = 1
    unmatched: float = math.nan
    robustness: float = math.nan
    weighted_gap: float | None = None
    held: HeldGap | None = None
    spurious: Quantity | None = None
    raised: Quantity | None = None
    lowered: Quantity | None = None
    masked: bool = False
    masked_by: Names = ()

    @property
    def name(self) -> str:
        return group_name(self.levels)

    @property
    def label(self) -> str:
        """Its name, after that of any slice."""
        return f"{group_name(self.within)}: {self.name}" if self.within else self.name

    @property
    def test(self) -> Wald:
        """The unexplained gap with its standard error and p-value, which only real people give."""
        return self.unexplained if isinstance(self.unexplained, Wald) else UNKNOWN

    @property
    def people(self) -> float:
        return self.unexplained.value * self.size

    @property
    def is_measured(self) -> bool:
        return not math.isnan(self.unexplained.value)

    @property
    def ends(self) -> list[float]:
        """Those of the unexplained gap's interval, and of that with any suspects held."""
        ends = list(self.unexplained.interval())
        if self.held and not math.isnan(self.held.unexplained.value):
            ends += self.held.unexplained.interval()
        return ends

    @property
    def found(self) -> bool:
        if isinstance(self.unexplained, Wald):
            return self.p_adjusted <= LEVEL
        return is_clear(self.unexplained, self.comparisons)

    @property
    def moved(self) -> float:
        """The share who get more or less than their twin."""
        return self.raised.value + self.lowered.value if self.raised and self.lowered else math.nan

    @property
    def goes_both_ways(self) -> bool:
        shares = self.raised, self.lowered
        return all(share and is_clear(share, self.comparisons) for share in shares)

    def record(self, is_decision: bool) -> dict[str, Any]:
        names = "size", "observed", "expected", "gap", "explained", "unexplained"
        cells = {name: getattr(self, name) for name in (*names, "relative", "standardised")}
        if not self.is_share:
            cells["people"] = Monotone(partial(mul, self.size), self.unexplained)
        if isinstance(self.unexplained, Wald):
            observed = self.observed.value if is_decision else math.nan
            cells |= {
                "standard_error": math.hypot(self.test.error, self.test.shift),
                "p_value": self.test.p_value,
                "p_adjusted": self.p_adjusted,
                "odds_ratio": Monotone(partial(_odds_ratio, observed), self.unexplained),
                "unmatched": self.unmatched,
                "robustness": self.robustness,
                "weighted_gap": self.weighted_gap,
                "unexplained_held": self.held and self.held.unexplained,
            }
        cells |= {"spurious": self.spurious, "raised": self.raised, "lowered": self.lowered}
        return {name: cell for name, cell in cells.items() if cell is not None}


@dataclass(frozen=True)
class Change:
    """One group's gap under two outputs, and the second less the first."""

    first: Gap
    second: Gap
    change: Wald
    p_adjusted: float = math.nan

    @property
    def found(self) -> bool:
        return self.p_adjusted <= LEVEL


@dataclass(frozen=True)
class Proxy:
    """How much of one group's unexplained gap a feature accounts for."""

    levels: Levels
    feature: str
    accounts_for: Quantity


class Stage(NamedTuple):
    """A group's ``gap`` in reaching one stage from the one before, and its part of the last's."""

    gap: Gap
    accounts_for: Quantity


class Loosened(NamedTuple):
    """An audit at one ``value`` of the ``"stability"`` or the ``"correlation"``."""

    assumption: str
    value: float
    non_exempt: Quantity
    flip_rate: Quantity
    unexplained: Quantity


def gap_estimates(contrast: Contrast, gaps: Sequence[Gap], by: Names = ()) -> Estimates:
    is_decision = bool(contrast.scale.counted)
    records = tuple(((*gap.within, *gap.levels), gap.record(is_decision)) for gap in gaps)
    derived = "observed", "expected", "people", "odds_ratio"
    return Estimates((*by, *contrast.protected), records, without_ends=derived)


def proxy_estimates(contrast: Contrast, proxies: Sequence[Proxy]) -> Estimates:
    records = tuple(
        ((*proxy.levels, proxy.feature), {"accounts_for": proxy.accounts_for}) for proxy in proxies
    )
    return Estimates((*contrast.protected, "feature"), records)


def _odds_ratio(observed: float, gap: float) -> float:
    """The odds of the observed share over those of the expected one."""
    if math.isnan(gap) or not 0 <= observed <= 1:
        return math.nan
    expected = min(max(observed - gap, 0), 1)
    above = observed * (1 - expected)
    below = (1 - observed) * expected
    return above / below if below else above * math.inf
