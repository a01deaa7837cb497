"""The frames that every audit of real people has, whether of a table or of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.frames import Rows
from causalexempt.results.gaps import Proxy, Scale, TableGap, proxy_rows
from causalexempt.results.groups import Group, Level

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class GroupTables:
    """What those frames and their report are made from. It is not part of the API."""

    scale: Scale | None
    gaps: tuple[TableGap, ...]
    slices: tuple[TableGap, ...]
    proxies: tuple[Proxy, ...]
    strengths: Rows
    impact: Rows
    errors: Rows
    calibration: Rows
    decisions: tuple[Level, ...]
    groups: tuple[Group, ...]
    margins: tuple[Group, ...]
    #: Whether each person's group is known only as probabilities.
    imputed: bool
    #: What could overturn the verdict, and so is part of it.
    caveats: tuple[str, ...]
    settings: Mapping[str, Any]


class GroupFrames:
    """Each group's gaps, rates and errors."""

    protected: tuple[str, ...]
    by: tuple[str, ...]

    @property
    def tables(self) -> GroupTables:
        """What its frames of groups are made from.

        :meta private:
        """
        raise NotImplementedError

    @property
    def slices(self) -> pd.DataFrame:
        """A frame with the columns of ``gaps``, for each slice and each group in it.

        It is indexed by the columns of ``by`` and then the protected ones, and is empty without
        ``by``.
        """
        return self._group_rows()["slices"].frame()

    @property
    def strengths(self) -> pd.DataFrame:
        """A frame of each critical feature's ``strength``, beside the gap's ``robustness``.

        It covers up to five groups, and is indexed by the protected columns and ``feature``.
        ``outcome`` and ``group`` are the shares of those that the feature explains, given the
        others. ``strength`` is the one share of both that would move the gap as much. The row
        ``"(together)"`` has all the critical features at once.
        """
        return self.tables.strengths.frame()

    @property
    def impact_ratios(self) -> pd.DataFrame:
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
        return self.tables.impact.frame()

    @property
    def error_rates(self) -> pd.DataFrame:
        """A frame of each group's error rates against ``label``, indexed by the protected columns.

        After ``size`` come ``true_positive_rate``, ``false_positive_rate``,
        ``positive_predictive_value`` and ``negative_predictive_value``, each with ``_lower`` and
        ``_upper``. It is empty unless the output is a decision and the label has two values.
        """
        return self.tables.errors.frame()

    @property
    def calibration(self) -> pd.DataFrame:
        """A frame of the mean of ``label``, by group and by decision or decile of a score.

        It is indexed by the protected columns and ``decision``. It has ``size``, and the mean
        ``outcome`` with ``outcome_lower`` and ``outcome_upper``. It is empty without a label.
        """
        return self.tables.calibration.frame()

    @property
    def groups(self) -> pd.DataFrame:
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
        groups = self.tables.groups
        return Rows(
            self.protected, tuple((g.levels, g.record(self.tables.decisions)) for g in groups)
        ).frame()

    @property
    def marginal_groups(self) -> pd.DataFrame:
        """The frame of ``groups`` for each protected column alone.

        It is indexed by ``attribute`` and ``level``.
        """
        groups, decisions = self.tables.margins or self.tables.groups, self.tables.decisions
        records = tuple(((*g.columns, *g.levels), g.record(decisions)) for g in groups)
        return Rows(("attribute", "level"), records).frame()

    def _group_rows(self) -> dict[str, Rows]:
        tables = self.tables
        scale = tables.scale or Scale("")
        gaps = tuple((row.levels, row.record(scale)) for row in tables.gaps)
        slices = tuple(((*row.within, *row.levels), row.record(scale)) for row in tables.slices)
        return {
            "gaps": Rows(self.protected, gaps),
            "slices": Rows((*self.by, *self.protected), slices),
            "proxies": proxy_rows(self.protected, tables.proxies),
            "strengths": tables.strengths,
            "impact_ratios": tables.impact,
            "error_rates": tables.errors,
            "calibration": tables.calibration,
        }

    def _plain_groups(self) -> dict[str, list[dict[str, Any]]]:
        tables = self.tables
        listed = {"groups": tables.groups, "marginal_groups": tables.margins or tables.groups}
        return {
            name: [group.to_dict(tables.decisions) for group in groups]
            for name, groups in listed.items()
        }

    def _with_groups(
        self, frames: Mapping[str, pd.DataFrame], bits: pd.DataFrame
    ) -> dict[str, pd.DataFrame]:
        """What can be exported: these frames, the groups and the bits."""
        every = {**frames, "groups": self.groups, "marginal_groups": self.marginal_groups}
        every["bits"] = bits
        return {name: frame for name, frame in every.items() if name != "values" and len(frame)}
