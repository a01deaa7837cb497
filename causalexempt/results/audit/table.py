"""The audit of a table of decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING

from causalexempt.estimates.gaps import gap_estimates
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import split
from causalexempt.report.charts.rates import RateFrontier, rate_charts
from causalexempt.report.document import Document, Part, Section
from causalexempt.report.phrases import (
    BITS,
    CHOICE,
    exempting,
    listed,
    number,
    p_text,
    paragraph,
    percent,
    plural,
)
from causalexempt.report.sections import groups
from causalexempt.report.sections.bits import listing
from causalexempt.report.sections.gaps import gap_sections, proxy_sections
from causalexempt.report.sections.objections import objections
from causalexempt.report.verdict import meaning
from causalexempt.results.audit.groups import PeopleAudit
from causalexempt.results.base import Frame, Number, View, detail, frozen

if TYPE_CHECKING:
    import pandas as pd

_TRIALS = {
    "coarser": "half as many strata",
    "finer": "up to twice as many",
    "placebo": "a critical feature of pure noise added",
}
_UNSEEN = (
    "A table cannot reveal masked bias, which treats individuals differently while the groups' "
    "rates stay level. Two rules can give the very same table when only one of them is biased "
    "(Theorem 3 of Dutta et al.)."
)
_SETTINGS = (
    *("output", "also_given", "label", "features", "weights", "cluster", "by", "favourable"),
    *("people", "dropped"),
)


@frozen
class DataAudit(PeopleAudit):
    """What a table shows of the dependence of decisions Y on the protected attributes Z.

    ``ce.audit_data`` returns one. ``verdict`` and ``gaps`` are the finding, in the output's own
    units. The measures of information below are in bits, and are None if groups were given as
    probabilities, or people compete in slates.
    Intervals are confidence intervals, for the population of which the table is a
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
    also_given, features : tuple of str
        The columns in each role.
    strata : {"exact", "learned"} or None
        How people were matched on the critical features.
    strata_count : int or None
        How many strata that made.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Observational Measures 1 to 3.
    """

    also_given: tuple[str, ...]
    features: tuple[str, ...]
    sensitivity: Mapping[str, float] = field(default_factory=dict)
    strata: str | None = None
    strata_count: int | None = None
    #: How many splits, of how many folds, the gaps were cross-fitted on, if a learner was used.
    cross_fits: tuple[int, int] | None = detail()
    learners: tuple[str, ...] = detail(default=())
    frontiers: tuple[RateFrontier, ...] = detail(default=())
    p_value = View[float | None]("evidence.tests")
    conditional_p_value = View[float | None]("evidence.tests")
    detectable = View[float | None]("evidence.tests")
    detectable_people = View[int | None]("evidence.tests")
    visible = Number()
    visible_non_exempt = Number()
    visible_exempt = Number()
    synergy = Number()
    conditional = Number()
    conditional_extended = Number()
    equalized_odds = Number()
    non_exempt_share = Number()

    @Frame
    def funnel(self) -> Estimates:
        """A frame with a row for each of ``stages`` but the first, and each group.

        It has the columns of ``gaps``, for reaching that stage among those who reached the one
        before. ``accounts_for``, with its ``_lower`` and ``_upper``, is the stage's part of the
        group's whole unexplained gap, and the parts add up. It is empty without ``stages``.
        """
        table = gap_estimates(self.contrast, self.evidence.passing, ("stage",))
        rows = zip(table.records, self.evidence.stages, strict=True)
        records = [(key, {**row, "accounts_for": part}) for (key, row), (_, part) in rows]
        return replace(table, records=records)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each measure in bits.

        Returns
        -------
        DataFrame
            Indexed by ``measure``, with its ``value``, and the ``lower`` and ``upper`` ends of its
            95% interval.
        """
        return super().to_frame().drop("non_exempt_share", errors="ignore")

    def document(self) -> Document:
        """:meta private:"""
        contrast = self.contrast
        census = self.census
        selected = contrast.scale.selected
        limits = [_UNSEEN]
        if self.cross_fits and self.evidence.is_finding:
            limits.append(
                f"People were compared by learned models. A rule on {listed(self.critical)} that "
                f"is too intricate to learn from {self.people:,} people would look like a gap too, "
                "so check the finding against the rule itself if it is known."
            )
        gaps = gap_sections(self.evidence)
        return self._document(
            f"Audit of {self.output} by {listed(self.protected)}, {exempting(self.critical)}",
            _SETTINGS,
            finding=[self.verdict, meaning(self.evidence)],
            sections=[
                *gaps[:1],
                *objections(self.evidence, self.ranges, None, census.strengths),
                groups.counted(contrast, census),
                *gaps[1:],
                *proxy_sections(self.evidence),
                groups.rates(
                    contrast, census, rate_charts(census.groups, self.frontiers, selected)
                ),
                groups.errors(contrast, census),
                self._bits(),
                Section("How this was measured", [self._method()], part=Part.APPENDIX),
            ],
            limits=[*limits, *groups.limits(contrast), CHOICE],
        )

    def _bits(self) -> Section:
        heading = "The figures in bits"
        tests = self.evidence.tests
        if tests is None:
            return Section(heading)
        labels = {
            "visible": "Visible disparity between groups (MI)",
            "visible_non_exempt": "  non-exempt (Uni)",
            "visible_exempt": "  exempt (Red)",
            "conditional": "Disparity at equal critical features (CMI)",
            "synergy": "  beyond the non-exempt part (synergy)",
            "conditional_extended": f"  at equal {listed(self.also_given)} too (CMI')",
            "equalized_odds": f"Disparity at equal {self.label} (equalized odds)",
        }
        shown = {labels[name]: self.estimates[name] for name in labels if name in self.estimates}
        reading = "Uni proves bias when it is above 0, and clears nobody at 0."
        if self.evidence.non_exempt:
            reading = f"Here {percent(self.non_exempt_share)} of the disparity is non-exempt."
        text = (
            f"{BITS} Against Uni = 0, {p_text(tests.p_value)}; against CMI = 0, "
            f"{p_text(tests.conditional_p_value)}. {reading}"
        )
        caption = "The disparity in two parts, with 95% intervals. A table cannot show masked bias."
        table = listing(shown, "", "bits", "95% interval")
        return Section(heading, [table, text], [split(self.estimates, caption)], Part.APPENDIX)

    def _method(self) -> str:
        sentences = ["Method:"]
        if self.contrast.imputed:
            sentences.append(
                "Gaps are from the outcome's slope in the probabilities of the groups."
            )
        if self.cross_fits:
            splits, folds = self.cross_fits
            learners = listed(self.learners or ["a stack of regressions and trees"])
            how = "Gaps are doubly robust, from"
            if self.contrast.imputed:
                how = "The critical features are held equal by"
            sentences.append(
                f"{how} {learners}, cross-fitted on {plural(splits, 'split')} into {folds} folds."
            )
        elif self.contrast.scale.place:
            sentences.append(
                "Gaps are between pairs of rivals, weighted to balance any critical features."
            )
        elif self.evidence.gaps and not self.contrast.imputed:
            sentences.append("Gaps are sums over exact strata of the critical features.")
        if self.strata_count is not None:
            count = plural(self.strata_count, "stratum", "strata")
            sentences.append(
                f"Bits are on {count}, {self.strata}, with intervals from the bootstrap."
            )
        trials = [f"{number(bits)} with {_TRIALS[name]}" for name, bits in self.sensitivity.items()]
        if trials:
            sentences.append(f"Uni is {listed(trials)}.")
        sampling = groups.sampling(self.census, len(self.evidence.rows), self.seed)
        return paragraph(*sentences, sampling)
