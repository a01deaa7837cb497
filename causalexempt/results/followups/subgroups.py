"""Where a gap lives."""

from dataclasses import dataclass

from causalexempt.estimates.contrast import group_label
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import pairs
from causalexempt.report.document import Document, Part, Section, Table
from causalexempt.report.phrases import listed, only_if, plural, support
from causalexempt.report.verdict import extrapolation
from causalexempt.results.base import Frame, PeopleResult, detail, frozen

_METHOD = (
    "Each half of the people suggested rules of up to three conditions, and each rule was audited "
    "as a slice of the other half. A subgroup is found if its gap differs from 0 and, the same "
    "way, from everyone else's: for an amount, in per cent too. The tests are one-sided and "
    "adjusted by Holm's method, and the intervals are not."
)


@dataclass(frozen=True)
class Subgroup(Gap):
    """The gap where a ``rule`` holds, which is also in ``words``, and that ``elsewhere``."""

    rule: str
    words: str
    elsewhere: Quantity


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
        found = [row for row in self.rows if row.found]
        if not found:
            return self._qualified(
                f"No subgroup by {listed(self.among)} is shown to have a larger gap than the "
                f"rest ({plural(self.tried, 'rule')} tested).",
                "That leaves any overall gap as it is, and a small subgroup could go unseen.",
            )
        first, *others = found
        return self._qualified(
            f"Subgroup found{support([first.p_adjusted] * self.tried)}.",
            words.statement(first, first.words),
            f"There are {first.size:,} of them. Elsewhere the gap is "
            f"{words.with_span(first.elsewhere)}.",
            only_if(others, f"The table has {plural(len(others), 'other')}."),
            extrapolation([first]),
        )

    @Frame
    def subgroups(self) -> Estimates:
        """A frame with a row for each subgroup. Those that were found come first, worst first.

        - ``rule``: who is in it, for ``DataFrame.query`` on the table as it was given.
        - ``group``, ``size``: whose gap it is, and how many of them are in it.
        - ``unexplained``, ``elsewhere``: the gap in it and outside it, among the half of the people
          who did not suggest it. Each has ``_lower`` and ``_upper``.
        - ``p_adjusted``, ``found``: whether its gap is clear, and clearly beyond that elsewhere.
        """
        names = "size", "unexplained", "elsewhere", "p_adjusted", "found"
        records = []
        for rank, row in enumerate(self.rows):
            cells = {"rule": row.rule, "group": group_label(row.levels)}
            records.append(((rank,), cells | {name: getattr(row, name) for name in names}))
        columns = "rule", "group", "size", "unexplained", "unexplained_lower", "unexplained_upper"
        return Estimates(("rank",), records, columns_if_empty=(*columns, "found"))

    def document(self) -> Document:
        """:meta private:"""
        words = self._words
        drawn = []
        cells = []
        for row in self.rows:
            if row.found:
                label = f"{row.name}, where {row.words}"
                drawn.append((label, row.elsewhere, row.unexplained))
                gaps = map(words.with_span, (row.unexplained, row.elsewhere))
                cells.append([label, f"{row.size:,}", *gaps])
        table = Table(["who", "people", "gap (95%)", "elsewhere (95%)"], cells, ".subgroups")
        caption = "The unexplained gap in each subgroup and outside it, with 95% intervals."
        chart = pairs(drawn, ("elsewhere", "subgroup"), words, caption)
        section = Section("Where the gap is", [table, words.legend], [chart])
        return self._report("Subgroups", _METHOD, [section] if cells else [])
