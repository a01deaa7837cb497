"""What it costs to close the gaps, and what is left of them then."""

from dataclasses import dataclass
from typing import Any

from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import Ends
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import pairs
from causalexempt.report.document import Document, Part, Section, Table
from causalexempt.report.phrases import first_few, only_if, plural
from causalexempt.report.verdict import extrapolation
from causalexempt.report.wording import Wording
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.base import Frame, Number, PeopleResult, detail, frozen

_RULES = {
    "shortfall": "in proportion to how far each is from what is expected of people like them",
    "flat": "as one percentage for each group",
}
_METHOD = (
    "A group's cost is its unexplained gap times its size. The interval also covers gaps that were "
    "not found, but are not ruled out. A person's expected amount is a ridge regression of the "
    "reference's on the critical features."
)
_LIMIT = (
    "A remedy closes a gap in the mean. It does not mend what caused it, and one person's "
    "shortfall is no proof that they were wronged: review each before paying."
)


@dataclass(frozen=True)
class ClosingCost:
    """That of the ``gaps`` that were found against a group. Its upper end is that of them all."""

    gaps: tuple[Gap, ...]
    sign: int

    @property
    def harmed(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.found and self.sign * gap.people < 0]

    @property
    def value(self) -> float:
        return sum(abs(gap.people) for gap in self.harmed)

    def interval(self, level: float = 0.95) -> Ends:
        low = high = 0.0
        for gap in self.gaps:
            if gap.is_measured:
                costs = [
                    max(-self.sign * gap.size * end, 0) for end in gap.unexplained.interval(level)
                ]
                low += min(costs) * gap.found
                high += max(costs)
        return low, high


@frozen
class Remedy(PeopleResult):
    """The raises, or the refunds, that close the unexplained gaps.

    Attributes
    ----------
    cost : float
        That of closing every gap that was found against a group. ``interval("cost")`` also allows
        for gaps that were not found.
    budget : float or None
        The most that could be spent.
    rule : {"shortfall", "flat"}
        How the money was shared within a group.
    spent : float
        The sum of the raises.
    recipients : int
        How many people get one.
    raises : DataFrame
        On the table's index. ``expected`` is the reference's mean at that person's critical
        features, and is missing for anyone who was left out. ``raise`` is never negative: for a
        price it is the refund.
    before, after : DataAudit
        The audits of the table as it is, and with the raises made.
    """

    budget: float | None
    rule: str
    spent: float
    recipients: int
    raises: Any = detail()
    before: DataAudit = detail()
    after: DataAudit = detail()
    closing: ClosingCost = detail()
    cost = Number()
    _part = Part.TRIED
    _main = "raises"

    @property
    def verdict(self) -> str:
        """The cost, what was spent and the gaps that are left, in words."""
        words = Wording.of(self.before.evidence)
        harmed = self.closing.harmed
        low, high = map(words.summed, self.closing.interval())
        unit = f"in the units of {self.contrast.output}"
        sentences = [
            f"No gap was found against any group that is compared with {words.peers}, so nobody "
            "gets more.",
            only_if(self.interval("cost")[1], f"A cost of up to {high}, {unit}, is not ruled out."),
        ]
        left = self.after.evidence.found(self.after.evidence.rows)
        if harmed:
            kind = "Raises" if self.closing.sign > 0 else "Refunds"
            sentences = [
                f"Closing the unexplained gap for {words.some(harmed)} costs "
                f"{words.summed(self.cost)} (95% interval {low} to {high}), {unit}.",
                "" if self.budget is None else f"The budget is {words.summed(self.budget)}.",
                f"{kind} of {words.summed(self.spent)} in all go to "
                f"{plural(self.recipients, 'person', 'people')}, {_RULES[self.rule]}.",
                extrapolation(harmed),
                only_if(not left, "Afterwards no unexplained gap is detected."),
            ]
        unknown = [gap.name for gap in self.closing.gaps if not gap.is_measured]
        return self._qualified(
            *sentences,
            only_if(left, f"There is then still a gap for {words.some(left)}."),
            only_if(unknown, f"The cost leaves out {first_few(unknown)}, whose gap is unknown."),
        )

    @Frame
    def gaps(self) -> Estimates:
        """A frame of each group's ``size``, and its unexplained gap ``before`` and ``after``.

        It is indexed by the protected columns. ``after.slices`` has the gaps of any ``by``.
        """
        records = [
            (old.levels, {"size": old.size, "before": old.unexplained, "after": new.unexplained})
            for old, new in zip(self.before.evidence.gaps, self.after.evidence.gaps, strict=True)
        ]
        return Estimates(self.protected, records)

    def document(self) -> Document:
        """:meta private:"""
        words = Wording.of(self.before.evidence)
        drawn = [
            (old.label, old.unexplained, new.unexplained)
            for old, new in zip(self.before.evidence.rows, self.after.evidence.rows, strict=True)
            if old.is_measured
        ]
        cells = [[label, *map(words.with_span, gaps)] for label, *gaps in drawn]
        table = Table(["who", "gap before (95%)", "gap after (95%)"], cells, ".after.slices")
        caption = "The unexplained gaps before and after, with 95% intervals."
        charts = [pairs(drawn, ("before", "after"), words, caption)] if drawn else []
        section = Section("The gaps before and after", [table, words.legend], charts)
        return self._report("Remedy", _METHOD, [section], _LIMIT)

    def _frames(self) -> dict[str, Any]:
        raises = self.raises.rename_axis([name or "row" for name in self.raises.index.names])
        frames = {"raises": raises, "gaps": self.gaps, "slices_after": self.after.slices}
        return {name: frame for name, frame in frames.items() if len(frame)}
