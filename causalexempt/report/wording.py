"""Gaps in words: in points and people for decisions, and in their own units for numbers."""

import math
from collections.abc import Iterable, Sequence

from causalexempt.estimates.contrast import Contrast, Level, described
from causalexempt.estimates.gaps import DIRECT, OTHERS, Gap
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.phrases import first_few, listed, only_if, percent


class Wording:
    """The words that all the sentences of one result share.

    Numbers get two figures of the least error among ``estimates``.

    Attributes
    ----------
    factor, unit
        What a gap is multiplied by to be shown, and what it is then in.
    peers
        Who a group is compared with.
    """

    def __init__(self, contrast: Contrast, estimates: Iterable[Quantity]) -> None:
        self.contrast = contrast
        self.scale = scale = contrast.scale
        ends = [estimate.interval() for estimate in estimates]
        errors = [max((high - low) / 4, abs(high + low) / 2000) for low, high in ends]
        errors = [error for error in errors if 0 < error < math.inf] or [0.1]
        # An error that is only rounding must not set the decimals of the others.
        least = max(min(errors), max(errors) / 1000)
        self.factor = 1
        self.decimals = max(1 - math.floor(math.log10(least)), 0)
        self.unit = scale.name
        self.units = f"the {scale.name}"
        if scale.counted:
            self.factor = 100
            self.decimals = min(max(-math.floor(math.log10(100 * least)), 1), 3)
            self.unit = self.units = f"points of the {scale.name}"
        self.reference = self.who(contrast.reference_levels)
        self.peers = "those" if contrast.source == "table" else "their twins"
        self.peers += f" with {self.reference}"
        if held := (*contrast.critical, *contrast.confounders):
            self.peers += f" and the same {listed(held)}"
        self.peers += only_if(scale.place, ", in the same slate")
        self.legend = f"Gaps are in {self.units}: the group less {self.peers}."

    @classmethod
    def of(cls, evidence: Evidence) -> "Wording":
        gaps = [part for gap in evidence.gaps for part in (gap.unexplained, gap.gap)]
        return cls(evidence.contrast, gaps)

    def number(self, value: float, sign: str = "") -> str:
        """A gap: in points for decisions."""
        if math.isnan(value):
            return "n/a"
        return f"{self.factor * value:{sign}z,.{self.decimals}f}"

    def amount(self, value: float, sign: str = "") -> str:
        return self.number(value, sign) + only_if(self.scale.counted, " points")

    def level(self, value: float) -> str:
        """A group's outcome: a percentage for decisions."""
        return self.number(value) + only_if(self.scale.counted and not math.isnan(value), "%")

    def summed(self, value: float, sign: str = "") -> str:
        """A gap times the size of its group."""
        if math.isnan(value):
            return ""
        decimals = 0 if self.scale.counted else max(self.decimals - 2, 0)
        return f"{value:{sign}z,.{decimals}f}"

    def span(self, estimate: Quantity) -> str:
        """Empty if it is unknown, or known exactly."""
        low, high = estimate.interval()
        if math.isnan(low) or (self.contrast.source != "table" and math.isclose(low, high)):
            return ""
        if math.isinf(high - low):
            return "unbounded"
        # An end that is just below 0 keeps its sign, since that says whether 0 is left out.
        rounding = 10.0 ** -(self.decimals + 6)
        ends = (("-" if end < -rounding else "+") + self.number(abs(end)) for end in (low, high))
        return " to ".join(ends)

    def with_span(self, estimate: Quantity) -> str:
        return f"{self.number(estimate.value, '+')} ({self.span(estimate)})".removesuffix(" ()")

    def has_spans(self, estimates: Iterable[Quantity]) -> bool:
        """False if all are exact, so that no heading or caption may speak of intervals."""
        return any(map(self.span, estimates))

    def heading(self, name: str, estimates: Iterable[Quantity]) -> str:
        return f"{name} (95%)" if self.has_spans(estimates) else name

    def caption(self, subject: str, estimates: Iterable[Quantity]) -> str:
        return subject + only_if(self.has_spans(estimates), ", with 95% intervals") + "."

    def who(self, levels: Sequence[Level]) -> str:
        return described(self.contrast.protected, levels)

    def feature(self, name: str) -> str:
        itself = f"the use of {listed(self.contrast.protected)} itself"
        return {DIRECT: itself, OTHERS: "many small features"}.get(name, name)

    def some(self, gaps: Sequence[Gap]) -> str:
        """The first few groups, with their gaps."""
        named = []
        for gap in gaps:
            name = gap.name
            if gap.within:
                name += f" where {described(self.contrast.by, gap.within)}"
            named.append(f"{name} ({self.amount(gap.unexplained.value, '+')})")
        return first_few(named)

    def statement(self, gap: Gap, where: str = "") -> str:
        """The unexplained gap of one group, in its slice or ``where`` something holds."""
        if gap.within:
            where = described(self.contrast.by, gap.within)
        people = f"Where {where}, people" if where else "People"
        people += f" with {self.who(gap.levels)}"
        size = self.amount(abs(gap.unexplained.value))
        peers = self.peers
        if span := self.span(gap.unexplained):
            peers += f" (95% interval of the gap: {span})"
        if self.scale.counted:
            way = "less" if gap.people < 0 else "more"
            return f"{people} are {size} {way} likely to get {self.scale.decision} than {peers}."
        way = "lower" if gap.people < 0 else "higher"
        if gap.relative:
            size += f" ({abs(gap.relative.value):.1%})"
        return f"{people} have a mean {self.scale.output} that is {size} {way} than {peers}."

    def total(self, gap: Gap) -> str:
        """What the gap comes to over the group's people."""
        if gap.is_share:
            return ""
        total = self.summed(abs(gap.people))
        if not self.scale.counted:
            return (
                f"Over these {gap.size:,.0f} people, that adds up to about {total} in the units of "
                f"{self.scale.output}."
            )
        if abs(gap.unexplained.value) > 1:
            return "No true gap can be so large."
        way = "fewer" if gap.people < 0 else "more"
        return f"That is about {total} {way} of these {gap.size:,.0f} people."

    def both_ways(self, gap: Gap) -> str:
        assert gap.raised
        assert gap.lowered
        raised = percent(gap.raised.value)
        opening = f"Of people with {self.who(gap.levels)}, {percent(gap.lowered.value)}"
        if not gap.is_share:
            opening += f" (about {gap.size * gap.lowered.value:,.0f})"
            raised += f" (about {gap.size * gap.raised.value:,.0f})"
        if self.scale.counted:
            return (
                f"{opening} miss {self.scale.decision} where their twin gets it, and {raised} get "
                "it where their twin does not."
            )
        return (
            f"{opening} get a lower {self.scale.output} than their twin, and {raised} a higher one."
        )

    def parts(self, gap: Gap) -> str:
        """What the critical features and the confounders account for, if there are any."""
        parts = []
        rivals = only_if(self.scale.place, " and who the rivals are")
        if self.contrast.critical:
            explained = self.amount(gap.explained.value, "+")
            parts.append(f"the critical features{rivals} account for {explained}")
        if self.contrast.confounders and gap.spurious:
            spurious = self.amount(gap.spurious.value, "+")
            parts.append(f"{listed(self.contrast.confounders)}{rivals} can account for {spurious}")
        if not parts:
            return ""
        opening = "In the fitted model, the" if self.contrast.source == "posterior" else "The"
        return (
            f"{opening} raw gap for {self.who(gap.levels)} is {self.amount(gap.gap.value, '+')}, "
            f"of which {', and '.join(parts)}."
        )
