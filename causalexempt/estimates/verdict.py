"""What the estimates of an audit add up to. Every audit decides here, and nowhere else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import NormalDist

from causalexempt.estimates.contrast import Contrast, Levels, Names
from causalexempt.estimates.gaps import DIRECT, Gap, Proxy, Stage
from causalexempt.estimates.intervals import CANCELLING, LEVEL, is_clear

#: A verdict mentions people who are unmatched or left out from this share up. It changes no number.
_NOTABLE_SHARE = 0.05


class Conclusion(Enum):
    """In order of precedence."""

    GAP = auto()
    STAGE = auto()
    NON_EXEMPT = auto()
    IN_DOUBT = auto()
    NOT_MEASURED = auto()
    NOT_COMPARABLE = auto()
    CANCELLING = auto()
    NO_GAP = auto()


@dataclass(frozen=True, kw_only=True)
class TableTests:
    """A table's tests against Uni = 0 and against CMI = 0.

    Attributes
    ----------
    driver
        Of three groups or more, the one that most outdoes every rule on the critical features.
    detectable, detectable_people
        The least Uni that the sample would show four times in five, in bits and in decisions.
    banded
        The critical features that were cut into bands.
    """

    p_value: float
    conditional_p_value: float
    driver: Levels | None
    detectable: float | None
    detectable_people: int | None
    banded: Names


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that an audit's verdict rests on.

    Attributes
    ----------
    gaps
        Empty if the output has no mean.
    non_exempt
        Whether the bits show non-exempt bias, beyond their error and the noise of any fit.
    exact
        Whether a causal model's people were listed, and not simulated.
    dropped
        The share of the people who were left out for a missing value.
    """

    contrast: Contrast
    gaps: tuple[Gap, ...] = ()
    slices: tuple[Gap, ...] = ()
    proxies: tuple[Proxy, ...] = ()
    stages: tuple[Stage, ...] = ()
    non_exempt: bool = False
    tests: TableTests | None = None
    exact: bool = False
    dropped: float = 0.0

    @property
    def conclusion(self) -> Conclusion:
        depends_on_group = self.tests and self.tests.conditional_p_value <= CANCELLING
        conditions = {
            Conclusion.GAP: self.found(self.gaps) or self.found(self.slices),
            Conclusion.STAGE: self.found(self.passing),
            Conclusion.NON_EXEMPT: self.non_exempt,
            Conclusion.IN_DOUBT: self.doubted,
            Conclusion.NOT_MEASURED: not self.gaps,
            Conclusion.NOT_COMPARABLE: not any(gap.is_measured for gap in self.rows),
            Conclusion.CANCELLING: self.masked or (depends_on_group and not self.suggestive),
            Conclusion.NO_GAP: True,
        }
        return next(conclusion for conclusion, holds in conditions.items() if holds)

    @property
    def is_finding(self) -> bool:
        return self.conclusion in (Conclusion.GAP, Conclusion.STAGE, Conclusion.NON_EXEMPT)

    @property
    def rows(self) -> tuple[Gap, ...]:
        return (*self.gaps, *self.slices)

    @property
    def passing(self) -> list[Gap]:
        """In a funnel, the gaps in reaching each stage from the one before."""
        return [stage.gap for stage in self.stages]

    @property
    def p_values(self) -> list[float]:
        """The adjusted ones of the gaps that were tested. A causal model has none."""
        tested = *self.rows, *self.passing
        return [gap.p_adjusted for gap in tested if not math.isnan(gap.p_adjusted)]

    @property
    def is_borderline(self) -> bool:
        of_bits = self.tests.p_value if self.tests else 1.0
        return is_borderline(min([*self.p_values, of_bits]))

    @property
    def leading(self) -> Gap | None:
        """The clearest gap that was found among everyone."""
        return next(iter(self.found(self.gaps)), None)

    @property
    def largest_raw(self) -> Gap | None:
        """The largest raw gap that is clear, and that could be split."""
        clear = [gap for gap in self.gaps if gap.is_measured and is_clear(gap.gap, len(self.gaps))]
        return max(clear, key=lambda gap: abs(gap.gap.value), default=None)

    @property
    def masked(self) -> list[Gap]:
        """The groups whose people differ from their twins with no clear gap, the most first."""
        masked = [gap for gap in self.gaps if gap.masked]
        return sorted(masked, key=lambda gap: -gap.size * gap.moved)

    @property
    def doubted(self) -> list[Gap]:
        """The gaps that were found until suspect features were held. Those that fell come first."""
        held = [gap for gap in self.rows if gap.held and gap.held.found_without]
        return sorted(held, key=lambda gap: gap.found)

    @property
    def suggestive(self) -> list[Gap]:
        """The gaps that would be found if there were no others to adjust for."""
        return [gap for gap in self.gaps if is_clear(gap.unexplained)]

    @property
    def impossible(self) -> list[Gap]:
        """With probable groups, those whose shares lie outside 0 to 1 by more than their error."""
        if not (self.contrast.imputed and self.contrast.scale.counted):
            return []
        return [
            gap
            for gap in self.gaps
            if max(abs(gap.observed.value - 0.5), abs(gap.expected.value - 0.5))
            > 0.5 + gap.test.error
        ]

    def found(self, gaps: Sequence[Gap]) -> list[Gap]:
        """Those who are harmed first, and then the clearest or those that come to most people."""
        return sorted(
            (gap for gap in gaps if gap.found),
            key=lambda gap: (self.favours(gap), min(1.0, gap.test.p_value), -abs(gap.people)),
        )

    def favours(self, gap: Gap) -> bool:
        """Whether the group is known to be better off for it, and so the reference worse."""
        return self.contrast.scale.sign * gap.unexplained.value > 0

    def carriers(self, gap: Gap) -> list[Proxy]:
        """The features with a clear share of this gap, the largest first."""
        shares = [proxy for proxy in self.proxies if proxy.levels == gap.levels]
        # One that changed nobody's outcome is no test.
        shares = [proxy for proxy in shares if any(proxy.accounts_for.interval())]
        clear = [
            proxy
            for proxy in shares
            if proxy.accounts_for.value * gap.unexplained.value > 0
            and is_clear(proxy.accounts_for, len(shares))
            and (proxy.feature != DIRECT or self.contrast.source != "table")
        ]
        return sorted(clear, key=lambda proxy: -abs(proxy.accounts_for.value))

    def beyond(self, limit: float) -> list[Gap]:
        """The gaps whose intervals lie wholly beyond a limit, even with any suspects held."""
        # Among many slices, one would lie beyond by chance, so each must be a finding too.
        tested = *self.gaps, *self.found(self.slices)
        return [gap for gap in tested if min(gap.ends) > limit or max(gap.ends) < -limit]

    def not_within(self, limit: float) -> list[Gap]:
        """The gaps whose intervals reach beyond a limit, and those that were not measured."""
        return [gap for gap in self.rows if not all(abs(end) <= limit for end in gap.ends)]


def is_notable(share: float) -> bool:
    return share > _NOTABLE_SHARE


def is_borderline(p_value: float) -> bool:
    """Within a third of a standard error of the verdict's line, which a seed could move it by."""
    normal = NormalDist()
    line = normal.inv_cdf(LEVEL / 2)
    return 2 * normal.cdf(line - 1 / 3) < p_value < 2 * normal.cdf(line + 1 / 3)
