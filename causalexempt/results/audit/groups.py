"""The frames that every audit of real people has, whether of a table or of a model."""

from typing import Any

from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import gap_estimates, proxy_estimates
from causalexempt.estimates.groups import RATE, Census
from causalexempt.estimates.table import Estimates
from causalexempt.results.audit.base import GapAudit
from causalexempt.results.base import Frame, PeopleResult, View, detail, frozen


@frozen
class PeopleAudit(GapAudit, PeopleResult):
    """Each group's gaps, rates and errors, among real people.

    Attributes
    ----------
    clusters : int or None
        How many clusters they are in. None without ``cluster``.
    by : tuple of str
        The columns whose values are slices.
    label, weights, cluster : str or None
        The column in each role, if there is one.
    favourable : tuple of str
        The decisions that count as selected, or "high" or "low". Empty if that was not said.
    """

    census: Census = detail()
    by = View[Names]("contrast")
    favourable = View[Names]("contrast")
    clusters = View[int | None]("census")
    label = View[str | None]("census")
    weights = View[str | None]("census")
    cluster = View[str | None]("census")

    @Frame
    def slices(self) -> Estimates:
        """A frame with the columns of ``gaps``, for each slice and each group in it.

        It is indexed by the columns of ``by`` and then the protected ones, and is empty without
        ``by``.
        """
        return gap_estimates(self.contrast, self.evidence.slices, self.by)

    @Frame
    def proxies(self) -> Estimates:
        """A frame of each feature's share of each group's unexplained gap. The shares add up to it.

        It is indexed by the protected columns and ``feature``. ``accounts_for`` is in the outcome's
        units, with a 95% interval in ``accounts_for_lower`` and ``accounts_for_upper``.

        In a table, the feature ``"(direct)"`` is what remains with all of ``features`` held equal.
        For a model it is what the model takes from the group itself. Dummies of one category then
        share a row, and past 48 features the least likely share ``"(others)"``.
        """
        return proxy_estimates(self.contrast, self.evidence.proxies)

    @Frame
    def groups(self) -> Estimates:
        """A frame with a row for each group, indexed by the protected columns.

        It has ``size``, ``rate: <decision>`` for the share with each decision, and ``tiny`` for
        whether there are under 30 people. If it is known who counts as selected, it also has:

        - ``selection_rate``: the share who were selected.
        - ``impact_ratio``: that over the highest group's, with a 95% interval in
          ``impact_ratio_lower`` and ``impact_ratio_upper``.
        - ``below_four_fifths``: whether the ratio is under 0.8.
        - ``shortfall``, ``shortfall_error``: how many more of the group any rule on the critical
          features alone would select in filling as many places, and its standard error.
        """
        census = self.census
        records = [(group.levels, group.record(census.decisions)) for group in census.groups]
        blank = dict.fromkeys(records[0][1])
        for levels, size in census.withheld.items():
            records.append((levels, blank | {"size": size, "tiny": True}))
        return Estimates(self.protected, records, without_ends=("selection_rate",))

    @Frame
    def marginal_groups(self) -> Estimates:
        """The frame of ``groups`` for each protected column alone, and for any ``position``.

        It is indexed by ``attribute`` and ``level``.
        """
        records = [
            ((*group.columns, *group.levels), group.record(self.census.decisions))
            for group in self.census.margins or self.census.groups
        ]
        return Estimates(("attribute", "level"), records, without_ends=("selection_rate",))

    @Frame
    def strengths(self) -> Estimates:
        """A frame of each critical feature's ``strength``, beside the gap's ``robustness``.

        It covers up to five groups, and is indexed by the protected columns and ``feature``.
        ``outcome`` and ``group`` are the shares of those that the feature explains, given the
        others. ``strength`` is the one share of both that would move the gap as much. The row
        ``"(together)"`` has all the critical features at once.
        """
        return self.census.strengths

    @Frame
    def impact_ratios(self) -> Estimates:
        """A frame with the tables of New York City's Local Law 144.

        It is indexed by ``attribute`` and known ``category``. The columns are:

        - ``size``, ``selected``: how many people the category has, and how many were selected.
        - ``rate``: the selection rate or, for a score, the scoring rate.
        - ``impact_ratio``: the rate over the highest, with a 95% interval in ``impact_ratio_lower``
          and ``impact_ratio_upper``.
        - ``share``, ``under_2_percent``: the category's share of the people whose category is
          known, and whether that is below 2%.
        - ``impact_ratio_without_small``: the ratio with such small categories left out.
        - ``unknown``: how many people lack the attribute.
        """
        return self.census.impact_ratios

    @Frame
    def error_rates(self) -> Estimates:
        """A frame of each group's error rates against ``label``, indexed by the protected columns.

        After ``size`` come ``true_positive_rate``, ``false_positive_rate``,
        ``positive_predictive_value`` and ``negative_predictive_value``, each with ``_lower`` and
        ``_upper``. It is empty unless the output is a decision and the label has two values. A
        group has none if one of them would rest on fewer than ``min_group`` people.
        """
        return self.census.error_rates

    @Frame
    def calibration(self) -> Estimates:
        """A frame of the mean of ``label``, by group and by decision or decile of a score.

        It is indexed by the protected columns and ``decision``. It has ``size``, and the mean
        ``outcome`` with ``outcome_lower`` and ``outcome_upper``. It is empty without a label.
        """
        return self.census.calibration

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, the ``verdict``, and each frame as a list of
            records. It holds no person's row.
        """
        plain = super().to_dict()
        for record in plain["marginal_groups"]:
            record["group"] = dict([record["group"].values()])
        for record in plain["groups"] + plain["marginal_groups"]:
            rates = [name for name in record if name.startswith(RATE)]
            record["rates"] = {name.removeprefix(RATE): record.pop(name) for name in rates}
        return plain
