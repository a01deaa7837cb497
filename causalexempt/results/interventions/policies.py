"""Each group's gaps and outcomes under each of some policies."""

from collections import defaultdict

from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import Quantity, Simulated
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import paths
from causalexempt.report.document import Document, Table, figures
from causalexempt.report.phrases import CHOICE, exempting, listed
from causalexempt.results.base import ContrastResult, Frame, detail, frozen


@frozen
class PolicyComparison(ContrastResult):
    """What each policy would do to each group, against the model as it is.

    Each number in its frames has ``_lower`` and ``_upper``. ``plot`` has the figures
    ``"trade-off"`` and ``"path"``.

    Attributes
    ----------
    method : {"exact", "sampled"}
        Whether the people were listed or simulated, for the gaps and the outcomes.
    """

    method: str
    gap_table: Estimates = detail()
    outcome_table: Estimates = detail()
    bit_table: Estimates = detail()
    _main = "gaps"

    @Frame
    def gaps(self) -> Estimates:
        """A frame with a row for each policy and each group but the reference.

        ``gap`` and ``unexplained`` are those of an audit under the policy. ``change`` is that of
        ``unexplained``, from the model as it is.
        """
        return self.gap_table

    @Frame
    def outcomes(self) -> Estimates:
        """A frame with a row for each policy, site and group.

        It has the group's ``mean``, and its ``change`` from the model as it is.
        """
        return self.outcome_table

    @Frame
    def bits(self) -> Estimates:
        """A frame with a row for each policy, if ``bits=True`` asked for it.

        ``non_exempt`` is ``M*_NE``, and ``change`` is that less the model's as it is.
        """
        return self.bit_table

    def document(self) -> Document:
        """:meta private:"""
        unit = self.contrast.scale.name
        records = self.outcome_table.records
        lines: dict = defaultdict(list)
        label = "raw gap"
        for (policy, site, *group), row in records:
            line = lines[policy, *group]
            line.append((Simulated(len(line)), row["mean"]))
            label = f"mean of {site}"
        points = {
            key: [(row["unexplained"], lines[key][-1][1] if lines else row["gap"])]
            for key, row in self.gap_table.records
        }
        charts = [paths(points, "trade-off", f"unexplained gap in the {unit}", label)]
        if len(records) > len(lines):
            charts.append(paths(lines, "path", f"steps from {records[0][0][1]} to {site}", "mean"))
        reading = (
            f"Gaps are in the {unit}, against {self.reference}. Each change is that of the column "
            "before it, from the model as it is. Each +- covers the 95% interval."
        )
        tables = [_table(name, table) for name, table in self._tables().items() if table.records]
        return self._document(
            f"Policies by {listed(self.protected)}, {exempting(self.critical)}",
            sections=[figures(reading, *tables, *charts)],
            limits=[CHOICE],
        )


def _table(name: str, table: Estimates) -> Table:
    rows = [[group_name(key), *map(_cell, row.values())] for key, row in table.records]
    # A long table keeps its last sites, which are where the paths end.
    sites = [key[1:2] for key, _ in table.records]
    ranks = [-sites.index(site) for site in sites]
    return Table([name, *table.records[-1][1]], rows, f".{name}", ranks)


def _cell(number: Quantity) -> str:
    reach = max(abs(end - number.value) for end in number.interval())
    return f"{number.value:z,.4f} +- {reach:.4f}"
