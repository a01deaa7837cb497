"""Each period's gap, and why it moved."""

import math
from dataclasses import dataclass
from typing import Any

from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import Wald
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.charts.points import points
from causalexempt.report.document import Document, Part, Section, Table
from causalexempt.report.phrases import first_few, only_if
from causalexempt.report.verdict import extrapolation
from causalexempt.results.base import Frame, PeopleResult, detail, frozen

_METHOD = (
    "Each period was audited apart. The population's part is how far the baseline's gap would move "
    "with that period's mix of critical features, and the rule's part is the rest. An alarm is a "
    "confidence sequence that leaves out 0, so the chance of any false one is at most 5%, however "
    "often this is run. It takes more than a 95% interval does."
)


def period_name(label: Any) -> str:
    return str(label).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class PeriodGap(Gap):
    """One group's gap in one ``period``, and its ``change`` from the baseline, in two parts."""

    period: Any
    change: Wald
    rule: Wald
    population: Wald
    alarm: bool


@frozen
class PeriodComparison(PeopleResult):
    """How each group's unexplained gap has moved since a baseline.

    Attributes
    ----------
    period : str
        The column of periods.
    baseline : str
        The period that the others are compared with.
    """

    period: str
    baseline: str
    rows: tuple[PeriodGap, ...] = detail()
    _part = Part.WHY
    _main = "periods"

    @property
    def evidence(self) -> Evidence:
        """Of the latest period.

        :meta private:
        """
        latest = (row for row in self.rows if row.within == self.rows[-1].within)
        return Evidence(contrast=self.contrast, gaps=tuple(latest))

    @property
    def verdict(self) -> str:
        """The latest alarm or, with none, the latest change, in words."""
        words = self._words
        later = [row for row in self.rows if row.within != (self.baseline,)]
        known = [row for row in later if not math.isnan(row.change.value)]
        if not known:
            return self._qualified("Nothing can be said of a change, as nobody is comparable.")
        alarms = [row for row in known if row.alarm]
        head = f"No alarm: no unexplained gap is shown to differ from that of {self.baseline}."
        if alarms:
            periods = first_few([*dict.fromkeys(period_name(row.period) for row in alarms)])
            head = f"Alarm in {periods}: an unexplained gap is not that of {self.baseline}."
        candidates = alarms or known
        latest = [row for row in candidates if row.within == candidates[-1].within]
        row = min(latest, key=lambda row: row.change.p_value)
        unknown = [
            f"{gap.name} in {gap.within[0]}" for gap in later if math.isnan(gap.change.value)
        ]
        return self._qualified(
            head,
            f"In {row.within[0]}, the gap for people with {words.who(row.levels)} against "
            f"{words.peers} is {words.amount(row.unexplained.value, '+')}, a change of "
            f"{words.with_span(row.change)}.",
            only_if(
                self.critical and not math.isnan(row.rule.value),
                f"Of that, a changed rule accounts for {words.with_span(row.rule)}, and a changed "
                f"mix of people for {words.with_span(row.population)}.",
            ),
            extrapolation([row]),
            only_if(unknown, f"The change cannot be measured for {first_few(unknown)}."),
        )

    @Frame
    def periods(self) -> Estimates:
        """A frame indexed by the period and the protected columns, with no row for the reference.

        - ``size``, ``unexplained``: the group's people in that period, and their gap.
        - ``change``: that gap less the baseline's. It is the sum of the next two.
        - ``rule``: how far these people's gap is from what the baseline's rule would give them.
        - ``population``: how far the baseline's gap moves with their mix of critical features.
        - ``alarm``: whether the change is beyond chance, allowing for every period and every run.

        The gap and the three changes have 95% intervals, in ``_lower`` and ``_upper``.
        """
        names = "size", "unexplained", "change", "rule", "population", "alarm"
        records = [
            ((row.period, *row.levels), {name: getattr(row, name) for name in names})
            for row in self.rows
        ]
        return Estimates((self.period, *self.protected), records)

    def document(self) -> Document:
        """:meta private:"""
        words = self._words
        cells = []
        drawn = []
        for row in self.rows:
            name = row.label + only_if(row.alarm, " (alarm)")
            parts = (words.number(part.value, "+") for part in (row.rule, row.population))
            changes = [words.with_span(row.change), *parts]
            if row.within == (self.baseline,):
                changes = ["baseline", "", ""]
            cells.append([name, words.with_span(row.unexplained), *changes])
            drawn.append((name, row.unexplained))
        header = self.period, "gap (95%)", "change (95%)", "rule", "population"
        table = Table(header, cells, ".periods", range(len(cells), 0, -1))
        caption = "The unexplained gap in each period from the latest back, with 95% intervals."
        chart = points(drawn[::-1], words.unit, "periods", caption, words.factor)
        return self._report(
            "Periods", _METHOD, [Section("Each period", [table, words.legend], [chart])]
        )
