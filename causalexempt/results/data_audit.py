"""The audit of a table of decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result, detail
from causalexempt.results.bounds import Bounds
from causalexempt.results.frames import Rows
from causalexempt.results.group_frames import GroupFrames, GroupTables

if TYPE_CHECKING:
    import pandas as pd

#: How often the test would find an effect that is called detectable.
POWER = 0.8
#: How many folds each split has, and what is stacked on them by default.
FOLDS = 5
LEARNERS = ("constant", "linear", "splines", "codes", "quadratic", "boosting", "tree", "rule")
#: How many corners of a frontier are kept for drawing.
MOST_CORNERS = 200
BITS = (
    *("visible", "visible_non_exempt", "visible_exempt", "synergy", "conditional"),
    *("conditional_extended", "equalized_odds", "non_exempt_share"),
)


@dataclass(frozen=True, kw_only=True)
class TableDetails(GroupTables):
    """What the frames and the report are made from. It is not part of the API."""

    bounds: Bounds | None
    #: How many splits the gaps were cross-fitted on; 0 if no learner was used.
    splits: int
    #: The group that most outdoes every rule on the critical features.
    driver: int | None
    #: The critical features that were cut into bands.
    banded: tuple[str, ...]
    #: For each group, the rates (of the rest, of the group) on the edge of what rules can give.
    frontiers: tuple[tuple[tuple[float, float], ...], ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class DataAudit(GroupFrames, Result):
    """What a table shows of the dependence of decisions Y on the protected attributes Z.

    ``ce.audit_data`` returns one. ``verdict`` and ``gaps`` are the finding, in the output's own
    units. The measures of information below are in bits, and are None if groups were given as
    probabilities. Intervals are confidence intervals, for the population of which the table is a
    random sample.

    Attributes
    ----------
    visible : float or None
        ``I(Z; Y)``, the disparity between groups.
    visible_non_exempt : float or None
        ``Uni(Z : Y | X_c)``, the part of it that no rule on the critical features X_c could give.
    visible_exempt : float or None
        ``Red(Z : Y, X_c)``, the rest of it.
    conditional : float or None
        ``I(Z; Y | X_c)``, the disparity among people with equal critical features.
    synergy : float or None
        ``conditional - visible_non_exempt``: what Y and X_c reveal of Z only together.
    conditional_extended : float or None
        ``I(Z; Y | X_c, X')``, where X' is ``also_given``. None without it.
    equalized_odds : float or None
        ``I(Z; Y | label)``. None without a label.
    non_exempt_share : float or None
        ``visible_non_exempt / visible``, or 0 if there is no disparity.
    p_value, conditional_p_value : float or None
        Against ``visible_non_exempt = 0``, and against ``conditional = 0``.
    detectable : float or None
        The least ``visible_non_exempt`` that this sample would show four times in five. None if no
        effect would show that often.
    detectable_people : int or None
        How many decisions that is.
    sensitivity : dict
        ``visible_non_exempt`` with ``"coarser"`` and ``"finer"`` strata, where there are such, and
        with a ``"placebo"`` critical feature of pure noise.
    people, dropped : int
        How many people were counted, and how many were left out for a missing value.
    clusters : int or None
        How many clusters they are in. None without ``cluster``.
    protected, critical, also_given, features, by : tuple of str
        The columns in each role.
    output : str
        The column that was audited.
    label, weights, cluster : str or None
        The column in each role, if there is one.
    reference : label or tuple of labels
        The group that the others are compared with.
    favourable : tuple of str
        The decisions that count as selected. Empty if that is not known.
    strata : {"exact", "learned"} or None
        How people were matched on the critical features.
    strata_count : int or None
        How many strata that made.
    seed : int
        The seed that was used.
    fingerprint : str
        A SHA-256 of the audited columns as they were counted.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Observational Measures 1 to 3.
    """

    visible: float | None
    visible_non_exempt: float | None
    visible_exempt: float | None
    synergy: float | None
    conditional: float | None
    conditional_extended: float | None
    equalized_odds: float | None
    non_exempt_share: float | None
    p_value: float | None
    conditional_p_value: float | None
    detectable: float | None
    detectable_people: int | None
    sensitivity: Mapping[str, float]
    people: int
    dropped: int
    clusters: int | None
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    label: str | None
    features: tuple[str, ...]
    weights: str | None
    cluster: str | None
    by: tuple[str, ...]
    reference: Any
    favourable: tuple[str, ...]
    strata: str | None
    strata_count: int | None
    seed: int
    fingerprint: str
    details: TableDetails = detail()

    @property
    def verdict(self) -> str:
        """The finding at the 5% level. It starts with "No " only if no gap and no Uni is found."""
        from causalexempt.report.verdict import verdict

        return verdict(self)

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        It is empty if the output has nothing to average. The columns are:

        - ``size``: how many people the group has.
        - ``observed``, ``expected``: the group's mean outcome, and that of comparable people in the
          reference group.
        - ``gap``: ``observed`` less the reference's mean. It is ``explained`` plus ``unexplained``.
        - ``explained``: the part that the critical features account for.
        - ``unexplained``: ``observed`` less ``expected``.
        - ``standard_error``, ``p_value``, ``p_adjusted``: those of ``unexplained``. The adjustment
          is Holm's.
        - ``people``: ``size`` times ``unexplained``.
        - ``odds_ratio``: for a decision, the odds of ``observed`` over those of ``expected``.
        - ``unmatched``: the share of the group with nobody comparable.
        - ``robustness``: how much of both outcome and group an omitted feature must explain to
          remove the gap.
        - ``weighted_gap``: with ``group_probabilities``, the usual probability-weighted gap, which
          tends to be too small.

        ``gap``, ``explained`` and ``unexplained`` have 95% intervals, in ``<name>_lower`` and
        ``<name>_upper``.
        """
        return self._tables()["gaps"].frame()

    @property
    def proxies(self) -> pd.DataFrame:
        """A frame of how much of each group's unexplained gap each of ``features`` accounts for.

        It is indexed by the protected columns and ``feature``. ``accounts_for`` is in the outcome's
        units, with a 95% interval in ``accounts_for_lower`` and ``accounts_for_upper``. The feature
        ``"(direct)"`` is what remains with all of ``features`` held equal.
        """
        return self._tables()["proxies"].frame()

    @property
    def bounds(self) -> pd.DataFrame | None:
        """A frame of the range of three causal measures, over every SCM that gives this table.

        It is indexed by ``measure``: ``flip_rate``, ``total`` and ``non_exempt``. The bounds assume
        that nothing causes both the group and the rest. ``lower`` and ``upper`` are for the table
        as it is, and ``lower_95`` and ``upper_95`` allow for sampling. ``lower_sharp`` and
        ``upper_sharp`` say whether some SCM is known to reach that end. It is None if groups were
        given as probabilities.

        Raises
        ------
        CausalExemptError
            If there are over 4,096 ways to give each group a decision.
        """
        return self.details.bounds and self.details.bounds.frame()

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, the ``verdict``, and each frame as a list of
            records.
        """
        return super().to_dict() | self._plain_groups()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each measure in bits.

        Returns
        -------
        DataFrame
            Indexed by ``measure``, with its ``value``, and the ``lower`` and ``upper`` ends of its
            95% interval.
        """
        return super().to_frame().drop("non_exempt_share", errors="ignore")

    @property
    def tables(self) -> GroupTables:
        """What its frames of groups are made from.

        :meta private:
        """
        return self.details

    def _tables(self) -> dict[str, Rows]:
        return self._group_rows() | {"bounds": (self.details.bounds or Bounds({})).rows()}

    def _frames(self) -> dict[str, pd.DataFrame]:
        return self._with_groups(super()._frames(), self.to_frame())
