"""Two models' unexplained gaps on the same people."""

import math
from functools import partial
from operator import mul

from causalexempt.estimates.gaps import Change
from causalexempt.estimates.intervals import Monotone
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import is_borderline
from causalexempt.report.charts.points import pairs
from causalexempt.report.document import Document, figures
from causalexempt.report.phrases import listed, support
from causalexempt.report.sections.gaps import change_table
from causalexempt.report.verdict import BORDERLINE, extrapolation
from causalexempt.results.base import Frame, PeopleResult, detail, frozen

_METHOD = (
    "Each gap is the group less comparable people of the reference. The interval of the "
    "change is paired, so it uses the fact that both outputs are of the same people."
)


@frozen
class DecisionComparison(PeopleResult):
    """How each group's unexplained gap changes from one output to another.

    Attributes
    ----------
    outputs : tuple of str
        The two columns.
    """

    outputs: tuple[str, str]
    changes: tuple[Change, ...] = detail()
    _main = "gaps"

    @property
    def verdict(self) -> str:
        """The clearest change, in words."""
        words = self._words
        known = [row for row in self.changes if not math.isnan(row.p_adjusted)]
        if not known:
            return "Nothing can be said of a change, as nobody is comparable."
        lead = min(known, key=lambda row: row.change.p_value)
        head = "Change found" if lead.found else "No change detected"
        before = words.amount(lead.first.unexplained.value, "+")
        after = words.amount(lead.second.unexplained.value, "+")
        sentences = [
            f"{head} in the unexplained gap{support([row.p_adjusted for row in known])}.",
            f"For people with {words.who(lead.first.levels)}, against {words.peers}, it is "
            f"{before} with {self.outputs[0]} and {after} with {self.outputs[1]}: a change of "
            f"{words.amount(lead.change.value, '+')} (95% interval {words.span(lead.change)}).",
        ]
        if others := [row.first.name for row in known if row.found and row is not lead]:
            sentences.append(f"It also changes for {listed(others)}.")
        if is_borderline(lead.p_adjusted):
            sentences.append(BORDERLINE)
        sentences.append(extrapolation([row.first for row in known]))
        if unknown := [row.first.name for row in self.changes if math.isnan(row.p_adjusted)]:
            sentences.append(f"The change cannot be measured for {listed(unknown)}.")
        return self._qualified(*sentences)

    @Frame
    def gaps(self) -> Estimates:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        ``size`` is the number of people. ``first`` and ``second`` are the two outputs' unexplained
        gaps, and ``change`` is the second less the first. Each of those three has ``_lower`` and
        ``_upper``. ``p_value`` and Holm's ``p_adjusted`` are those of the change, and ``people`` is
        that times ``size``. ``unmatched`` is the share of the group with nobody comparable.
        """
        records = []
        for row in self.changes:
            cells = {
                "size": row.first.size,
                "first": row.first.unexplained,
                "second": row.second.unexplained,
                "change": row.change,
                "p_value": row.change.p_value,
                "p_adjusted": row.p_adjusted,
                "people": Monotone(partial(mul, row.first.size), row.change),
                "unmatched": row.first.unmatched,
            }
            records.append((row.first.levels, cells))
        return Estimates(self.protected, records, without_ends=("people",))

    def document(self) -> Document:
        """:meta private:"""
        words = self._words
        gaps = [
            (row.first.name, row.first.unexplained, row.second.unexplained) for row in self.changes
        ]
        caption = "Each group's unexplained gap under each output, with 95% intervals."
        chart = pairs(gaps, self.outputs, words, caption)
        section = figures(change_table(words, self.changes, self.outputs), words.legend, chart)
        return self._report(f"Against {self.outputs[0]}", _METHOD, [section])
