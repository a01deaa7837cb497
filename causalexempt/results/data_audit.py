"""The audit of a table of decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causalexempt.results.base import Result, detail
from causalexempt.results.bounds import Bounds
from causalexempt.results.frames import Rows, plain_label
from causalexempt.results.gaps import Proxy, Scale, TableGap, proxy_rows
from causalexempt.results.groups import Group, Level, frame_of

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
class TableDetails:
    """What the frames and the report are made from. It is not part of the API."""

    scale: Scale | None
    gaps: tuple[TableGap, ...]
    slices: tuple[TableGap, ...]
    proxies: tuple[Proxy, ...]
    bounds: Bounds | None
    strengths: Rows
    impact: Rows
    errors: Rows
    calibration: Rows
    #: How many splits the gaps were cross-fitted on; 0 if no learner was used.
    splits: int
    #: The group that most outdoes every rule on the critical features.
    driver: int | None
    #: The critical features that were cut into bands.
    banded: tuple[str, ...]
    #: What could overturn the verdict, and so is part of it.
    caveats: tuple[str, ...]
    decisions: tuple[Level, ...]
    groups: tuple[Group, ...]
    margins: tuple[Group, ...]
    #: For each group, the rates (of the rest, of the group) on the edge of what rules can give.
    frontiers: tuple[tuple[tuple[float, float], ...], ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, repr=False)
class DataAudit(Result):
    """What a table shows of the dependence of decisions Y on the protected attributes Z.

    ``verdict`` and ``gaps`` are the finding, in the output's own units. The measures below are in
    bits, and are None if groups were given as probabilities. Intervals are confidence intervals,
    for the population of which the table is a random sample.

    Attributes
    ----------
    visible
        I(Z;Y), the disparity between groups.
    visible_non_exempt
        Uni(Z : Y | X_c), the part of it that no rule on the critical features X_c could give.
    visible_exempt
        Red(Z : Y, X_c), the rest of it.
    conditional
        I(Z;Y | X_c), the disparity among people with equal critical features.
    synergy
        ``conditional - visible_non_exempt``: what Y and X_c reveal of Z only together.
    conditional_extended
        I(Z;Y | X_c, X'), where X' is ``also_given``. None without it.
    equalized_odds
        I(Z;Y | label). None without a label.
    non_exempt_share
        ``visible_non_exempt / visible``, or 0 if there is no disparity.
    p_value, conditional_p_value
        Against ``visible_non_exempt = 0``, and against ``conditional = 0``.
    detectable, detectable_people
        The least ``visible_non_exempt`` that this sample would show four times in five, and how
        many decisions that is. None if no effect would show that often.
    sensitivity
        ``visible_non_exempt`` with ``"coarser"`` and ``"finer"`` strata, where there are such, and
        with a ``"placebo"`` critical feature of pure noise.
    people, dropped
        How many people were counted, and how many were left out for a missing value.
    clusters
        How many clusters they are in. None without ``cluster``.
    protected, output, critical, also_given, label, features, weights, cluster, by
        The columns in each role.
    reference
        The group that the others are compared with.
    favourable
        The decisions that count as selected. Empty if that is not known.
    strata, strata_count
        How people were matched on the critical features, and how many strata that made.
    seed, fingerprint
        The seed, and a SHA-256 of the audited columns as they were counted.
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
        """A row for each group but the reference. Empty if the output has nothing to average.

        ``gap`` is ``observed`` less the reference's mean, and is ``explained`` plus
        ``unexplained``; each has ``_lower`` and ``_upper``. ``expected`` is what comparable people
        of the reference get. ``standard_error``, ``p_value`` and Holm's ``p_adjusted`` are those of
        ``unexplained``, and ``people`` is that times ``size``. ``odds_ratio`` sets ``observed``
        against ``expected``. ``unmatched`` is the share with nobody comparable. ``robustness`` is
        how much of both outcome and group an omitted feature must explain to remove the gap.
        """
        return self._tables()["gaps"].frame()

    @property
    def slices(self) -> pd.DataFrame:
        """The columns of ``gaps`` for each slice of ``by`` and each group in it."""
        return self._tables()["slices"].frame()

    @property
    def proxies(self) -> pd.DataFrame:
        """By group and feature, how much of ``unexplained`` it ``accounts_for``.

        ``"(direct)"`` is what remains with all of ``features`` held equal.
        """
        return self._tables()["proxies"].frame()

    @property
    def bounds(self) -> pd.DataFrame | None:
        """``flip_rate``, ``total`` and ``non_exempt``, over every SCM that gives this table.

        They assume that nothing causes both the group and the rest. ``lower`` and ``upper`` are for
        the table as it is, and ``lower_95`` and ``upper_95`` allow for sampling. An end is sharp if
        some SCM is known to reach it. None if groups were given as probabilities. It raises
        ``CausalExemptError`` if there are over 4,096 ways to give each group a decision.
        """
        return self.details.bounds and self.details.bounds.frame()

    @property
    def strengths(self) -> pd.DataFrame:
        """For up to five groups, each critical feature's ``strength`` beside their ``robustness``.

        ``outcome`` and ``group`` are the shares of those that it explains, given the others.
        ``strength`` is the one share of both that would move the gap as much. The row
        ``"(together)"`` has them all at once.
        """
        return self.details.strengths.frame()

    @property
    def impact_ratios(self) -> pd.DataFrame:
        """The tables of New York City's Local Law 144, by attribute and known category.

        ``rate`` is the selection rate or, for a score, the scoring rate. ``unknown`` is how many
        people lack the attribute. ``impact_ratio_without_small`` leaves out the categories that are
        ``under_2_percent``.
        """
        return self.details.impact.frame()

    @property
    def error_rates(self) -> pd.DataFrame:
        """Each group's true and false positive rates and predictive values, against ``label``."""
        return self.details.errors.frame()

    @property
    def calibration(self) -> pd.DataFrame:
        """The mean ``outcome`` in ``label``, by group and by decision or decile of a score."""
        return self.details.calibration.frame()

    @property
    def groups(self) -> pd.DataFrame:
        """A row for each protected group: its size, its rates, and how it fares."""
        import pandas as pd

        index = pd.MultiIndex.from_tuples(
            [g.levels for g in self.details.groups], names=self.protected
        )
        frame = frame_of(self.details.groups, self.details.decisions)
        return frame.set_axis(index if index.nlevels > 1 else index.get_level_values(0))

    @property
    def marginal_groups(self) -> pd.DataFrame:
        """The same for each protected attribute alone, by ``(attribute, level)``."""
        import pandas as pd

        groups = self.details.margins or self.details.groups
        keys = [(*group.columns, *group.levels) for group in groups]
        index = pd.MultiIndex.from_tuples(keys, names=["attribute", "level"])
        return frame_of(groups, self.details.decisions).set_axis(index)

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON, with 95% ``intervals``."""
        return super().to_dict() | {
            "verdict": self.verdict,
            "reference": plain_label(self.reference),
            **{name: rows.plain() for name, rows in self._tables().items()},
            "groups": [group.to_dict(self.details.decisions) for group in self.details.groups],
            "marginal_groups": [
                g.to_dict(self.details.decisions)
                for g in self.details.margins or self.details.groups
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each measure in bits: its ``value`` and 95% ``lower`` and ``upper``."""
        return super().to_frame().drop("non_exempt_share", errors="ignore")

    def _tables(self) -> dict[str, Rows]:
        scale = self.details.scale or Scale(self.output)
        gaps, slices = (
            tuple(((*row.within, *row.levels), row.record(scale)) for row in rows)
            for rows in (self.details.gaps, self.details.slices)
        )
        return {
            "gaps": Rows(self.protected, gaps),
            "slices": Rows((*self.by, *self.protected), slices),
            "proxies": proxy_rows(self.protected, self.details.proxies),
            "bounds": (self.details.bounds or Bounds({})).rows(),
            "strengths": self.details.strengths,
            "impact_ratios": self.details.impact,
            "error_rates": self.details.errors,
            "calibration": self.details.calibration,
        }

    def _frames(self) -> dict[str, pd.DataFrame]:
        found = {name: rows.frame() for name, rows in self._tables().items()}
        found |= {"groups": self.groups, "marginal_groups": self.marginal_groups}
        return {name: own for name, own in (found | {"bits": self.to_frame()}).items() if len(own)}
