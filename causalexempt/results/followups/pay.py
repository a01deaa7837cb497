"""The indicators of the EU's pay transparency directive."""

import math
from collections.abc import Mapping
from typing import Any

from causalexempt.estimates.contrast import Levels, group_name
from causalexempt.estimates.intervals import Quantity, Rate, is_clear
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import is_notable
from causalexempt.report.charts.points import points
from causalexempt.report.document import Document, Section, Table
from causalexempt.report.phrases import first_few, listed, only_if
from causalexempt.results.base import Frame, Number, PeopleResult, detail, frozen

#: From Article 10(1)(a) of Directive (EU) 2023/970.
THRESHOLD = 0.05
_INDICATORS = {
    "mean_gap": "Mean gap",
    "median_gap": "Median gap",
    "mean_variable_gap": "Mean gap in variable pay",
    "median_variable_gap": "Median gap in variable pay",
}
_COLUMNS = "gap (95%)", "basic", "variable", "unexplained (95%)"
_METHOD = (
    "The figures are those of this payroll. Their 95% intervals treat it as one draw of those "
    "that the employer might have had, and so say whether a gap could be chance. A category's "
    "unexplained gap is that of an audit of its people alone, over the reference's mean pay there."
)
_MARKS = (
    "A * marks a gap of 5% or more, either way. A ? marks a category in which many have nobody "
    "comparable, so that its unexplained gap is an extrapolation."
)
_LIMITS = (
    "The pay report has the indicators of Article 9(1) of Directive (EU) 2023/970, and is no legal "
    "conclusion. The 5% of Article 10 is of a category's raw mean gap. The unexplained gap is only "
    "evidence on whether objective, gender-neutral criteria justify it.",
    "National law may choose otherwise: what counts as pay and who as a worker; whether part-time "
    "and part-year pay is scaled up, which it is not here; whether gaps in variable pay count "
    "those who get none, which they do not here; how equal pay at a quartile's edge is split, "
    "which here is in proportion; and how few people may be shown.",
)


@frozen
class PayReport(PeopleResult):
    """The gaps in pay between the sexes, as shares of the reference's pay.

    A gap is positive if the other sex is paid less. It is NaN if it would rest on fewer than
    ``min_group`` people of either sex.

    Attributes
    ----------
    mean_gap, median_gap : float
        Those in all pay.
    mean_variable_gap, median_variable_gap : float
        Those in variable pay, among the people who get any.
    group : str
        The sex that is compared with the reference.
    min_group : int
        The fewest people that a figure may rest on.
    hourly : PayReport or None
        The same report of pay by the hour. None without ``hours``.
    """

    group: str
    min_group: int
    hourly: "PayReport | None" = detail(default=None)
    receiving: Mapping[Levels, Rate] = detail()
    quartile_table: Estimates = detail()
    category_table: Estimates = detail()
    mean_gap = Number()
    median_gap = Number()
    mean_variable_gap = Number()
    median_variable_gap = Number()

    @property
    def verdict(self) -> str:
        """The mean and median gaps, and the categories at 5% or more, in words."""
        rows = self._shown
        flagged = {name: row for name, row in rows.items() if row["over_5_percent"]}
        clear = [
            name
            for name, row in flagged.items()
            if is_clear(row["unexplained"], len(rows))
            and row["unexplained"].value * row["gap"].value > 0
        ]
        where = f"{listed(self.contrast.by)} {first_few(clear)}" if clear else "none of them"
        way = "less" if self.mean_gap >= 0 else "more"
        sex = self.protected[0]
        compared = self.group, group_name(self.contrast.reference_levels)
        others = [name for name in map(group_name, self.receiving) if name not in compared]
        return self._qualified(
            f"People with {sex} = {self.group} get {abs(self.mean_gap):.1%} {way} "
            f"{self.contrast.output} on average than those with {sex} = {self.reference}, and the "
            f"median gap is {_percent(self.median_gap)}.",
            f"Categories that can be shown: {len(rows):,} of {len(self.category_table.records):,}. "
            f"Of those, with a gap of 5% or more either way: {len(flagged):,}.",
            only_if(
                flagged,
                f"The gap is clearly more than {listed([*self.critical, 'chance'])} can explain in "
                f"{where}. A gap that is not clear is not thereby justified.",
            ),
            f"By the hour, the mean gap is {self.hourly.mean_gap:+z.1%}." if self.hourly else "",
            only_if(others, f"People with {sex} = {listed(others, 'or')} are in no gap."),
        )

    @Frame
    def categories(self) -> Estimates:
        """A frame with a row for each category of workers.

        - ``size``, ``reference_size``: how many it has of each sex.
        - ``gap``, ``basic_gap``, ``variable_gap``: the mean gaps in all pay and in its two parts.
        - ``unexplained``: the part of ``gap`` that the critical features leave.
        - ``unmatched``: the share of the other sex with nobody comparable in the category.
        - ``over_5_percent``: whether ``gap`` is shown, and is at least 5% either way.

        The gaps have 95% intervals, in ``_lower`` and ``_upper``. A small category has no gaps,
        and nor has another if the totals would then give those back.
        """
        return self.category_table

    @Frame
    def quartiles(self) -> Estimates:
        """A frame of each sex's share of each quartile of pay, from 1 for the lowest paid."""
        return self.quartile_table

    @property
    def receiving_variable(self) -> Any:
        """A series of the share of each sex who get any variable pay."""
        return self._tables()["receiving"].frame()["receiving_variable"]

    @property
    def _comparison(self) -> str:
        """The indicators are raw gaps, whatever is critical."""
        return self.protected[0]

    @property
    def _shown(self) -> dict[str, Mapping[str, Any]]:
        """The categories that have figures, the largest gap first."""
        rows = {group_name(key): row for key, row in self.category_table.records}
        shown = [name for name in rows if not math.isnan(rows[name]["gap"].value)]
        shown.sort(key=lambda name: -abs(rows[name]["gap"].value))
        return {name: rows[name] for name in shown}

    def _tables(self) -> dict[str, Estimates]:
        shares = [(levels, {"receiving_variable": rate}) for levels, rate in self.receiving.items()]
        gaps = [((name,), {"value": gap}) for name, gap in self.estimates.items()]
        tables = super()._tables()
        tables["indicators"] = Estimates(("indicator",), gaps)
        tables["receiving"] = Estimates(self.protected, shares)
        if self.hourly:
            tables |= {f"hourly_{name}": table for name, table in self.hourly._tables().items()}
        return tables

    def document(self) -> Document:
        """:meta private:"""
        sections = self._sections() + (self.hourly._sections() if self.hourly else [])
        return self._report("Pay report", _METHOD, sections, *_LIMITS)

    def _sections(self) -> list[Section]:
        pay = self.contrast.output
        gaps = [(label, _with_span(self.estimates[name])) for name, label in _INDICATORS.items()]
        rates = {"Get variable pay": self.receiving.values()}
        for (quartile,), row in self.quartile_table.records:
            rates[f"Share of quartile {quartile}"] = row.values()
        shares = [(label, *(f"{rate.value:.1%}" for rate in rates[label])) for label in rates]
        legend = (
            f"A gap is the pay of {self.reference} less that of {self.group}, as a share of the "
            "first. Gaps in variable pay are among those who get any. Quartile 1 is paid least."
        )
        sexes = map(group_name, self.receiving)
        overall = Table(("", "gap (95%)"), gaps), Table(("", *sexes), shares), legend

        shown = self._shown
        cells = [
            (
                name
                + only_if(row["over_5_percent"], " *")
                + only_if(is_notable(row["unmatched"]), " ?"),
                f"{row['size']:,} / {row['reference_size']:,}",
                _with_span(row["gap"]),
                _percent(row["basic_gap"].value),
                _percent(row["variable_gap"].value),
                only_if(self.critical, _with_span(row["unexplained"])),
            )
            for name, row in shown.items()
        ]
        header = listed(self.contrast.by), f"{self.group} / {self.reference}", *_COLUMNS
        names = [group_name(key) for key, _ in self.category_table.records]
        withheld = [name for name in names if name not in shown]
        note = only_if(
            withheld,
            f"No gap rests on under {self.min_group} people of either sex, or gives one back, "
            f"and a missing category has none. These are left out: {first_few(withheld)}.",
        )
        categories = Section(f"Categories, in {pay}", [note])
        if shown:
            table = Table(header, cells, ".categories").without_empty_columns()
            drawn = [(name, row["gap"]) for name, row in shown.items()]
            caption = "The categories' mean gaps from the largest, with 95% intervals."
            chart = points(drawn, f"per cent of {pay}", "categories", caption, 100)
            categories = Section(categories.heading, [table, _MARKS, note], [chart])
        return [Section(f"Gaps in {pay}", overall), categories]


def _percent(gap: float) -> str:
    return "n/a" if math.isnan(gap) else f"{gap:+z.1%}"


def _with_span(gap: Quantity) -> str:
    low, high = gap.interval()
    span = f" ({100 * low:+.1f} to {100 * high:+.1f})"
    return _percent(gap.value) + only_if(math.isfinite(low), span)
