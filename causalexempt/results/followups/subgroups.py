"""Where a gap lives."""

from typing import NamedTuple

from causalexempt.estimates.contrast import group_label
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import pairs
from causalexempt.report.document import Document, Part, Section, Table
from causalexempt.report.phrases import listed, only_if, plural, support
from causalexempt.report.verdict import extrapolation
from causalexempt.report.wording import Wording
from causalexempt.results.base import Frame, PeopleResult, detail, frozen

_METHOD = (
    "Each half of the people suggested rules of up to three conditions, and each rule was audited "
    "as a slice of the other half. A subgroup is found if its gap differs from 0 and, the same "
    "way, from everyone else's: for an amount, in per cent too. The tests are one-sided and "
    "adjusted by Holm's method, and the intervals are not."
)


class Subgroup(NamedTuple):
    """A ``rule``, also in ``words``, with the ``gap`` where it holds and that ``elsewhere``."""

    rule: str
    words: str
    gap: Gap
    elsewhere: Quantity

    @property
    def value(self) -> float:
        return self.gap.unexplained.value


@frozen
class Subgroups(PeopleResult):
    """The people whose unexplained gap is larger than everyone else's.

    Attributes
    ----------
    among : tuple of str
        The columns that rules could use.
    tried : int
        How many rules were tested.
    """

    among: tuple[str, ...]
    tried: int
    rows: tuple[Subgroup, ...] = detail()
    _part = Part.WHY
    _main = "subgroups"

    @property
    def verdict(self) -> str:
        """The worst subgroup that was confirmed, in words."""
        words = self._words
        found = [row for row in self.rows if row.gap.found]
        if not found:
            return self._qualified(
                f"No subgroup by {listed(self.among)} has a clearly larger gap than the rest.",
                "That leaves any overall gap as it is, and a small subgroup could go unseen.",
            )
        first, *others = found
        return self._qualified(
            f"Subgroup found{support([first.gap.p_adjusted] * self.tried)}.",
            words.statement(first.gap, first.words),
            f"There are {first.gap.size:,} of them. Elsewhere the gap is "
            f"{words.with_span(first.elsewhere)}.",
            only_if(others, f"The table has {plural(len(others), 'other')}."),
            extrapolation([first.gap]),
        )

    @Frame
    def subgroups(self) -> Estimates:
        """A frame with a row for each subgroup. Those that were found come first, worst first.

        - ``rule``: who is in it, for ``DataFrame.query``.
        - ``group``, ``size``: whose gap it is, and how many of them are in it.
        - ``unexplained``, ``elsewhere``: the gap in it and outside it, among the half of the people
          who did not suggest it. Each has ``_lower`` and ``_upper``.
        - ``p_adjusted``, ``found``: whether its gap is clear, and clearly beyond that elsewhere.
        """
        records = []
        for rank, row in enumerate(self.rows):
            cells = {
                "rule": row.rule,
                "group": group_label(row.gap.levels),
                "size": row.gap.size,
                "unexplained": row.gap.unexplained,
                "elsewhere": row.elsewhere,
                "p_adjusted": row.gap.p_adjusted,
                "found": row.gap.found,
            }
            records.append(((rank,), cells))
        columns = "rule", "group", "size", "unexplained", "unexplained_lower", "unexplained_upper"
        return Estimates(("rank",), records, columns_if_empty=(*columns, "found"))

    @property
    def _words(self) -> Wording:
        return Wording(self.contrast, (row.gap.unexplained for row in self.rows))

    def document(self) -> Document:
        """:meta private:"""
        words = self._words
        found = [row for row in self.rows if row.gap.found]
        drawn = [
            (f"{row.gap.name}, where {row.words}", row.elsewhere, row.gap.unexplained)
            for row in found
        ]
        cells = [
            [label, f"{row.gap.size:,}", words.with_span(gap), words.with_span(elsewhere)]
            for row, (label, elsewhere, gap) in zip(found, drawn, strict=True)
        ]
        table = Table(["who", "people", "gap (95%)", "elsewhere (95%)"], cells, ".subgroups")
        caption = "The unexplained gap in each subgroup and outside it, with 95% intervals."
        chart = pairs(drawn, ("elsewhere", "subgroup"), words, caption)
        section = Section("Where the gap is", [table, words.legend], [chart])
        return self._report("Subgroups", _METHOD, [section] if found else [])
