"""The audits of a causal model, and what those of a table and of a trained model share."""

from collections.abc import Hashable, Mapping
from typing import Any

from causalexempt.estimates.bits import Split, SplitValue
from causalexempt.estimates.contrast import Names
from causalexempt.report.charts.graph import GraphLayout
from causalexempt.report.document import Block, Document, Part, Section
from causalexempt.report.phrases import CHOICE, exempting, listed, paragraph
from causalexempt.report.sections.bits import bits_section, disagreement
from causalexempt.report.sections.gaps import gap_sections
from causalexempt.report.sections.objections import objections
from causalexempt.report.verdict import meaning
from causalexempt.results.audit.base import GapAudit
from causalexempt.results.audit.measures import Comparison
from causalexempt.results.base import Number, View, detail, frozen
from causalexempt.results.checks import ModelCheck
from causalexempt.results.fit import FitSummary
from causalexempt.results.posterior import OverDraws

__all__ = ["Audit", "Comparison", "PosteriorAudit", "SplitValue"]


@frozen
class Audit(GapAudit):
    """What a model does to each group, and its total bias split four ways.

    ``ce.audit`` returns one. ``verdict`` and ``gaps`` are the finding, in the output's own units.
    The bias is in bits. Z is the group, Y the decision, U the latents and X_c the critical
    features. For a real-valued output with no threshold, the bits and the flip rate are those of
    its deciles.

    Attributes
    ----------
    total : float
        ``I(Z; (Y, U))``, which is 0 exactly when the decision is counterfactually fair.
    visible : float
        ``I(Z; Y)``, the bias that shows in the groups' rates.
    masked : float
        ``total - visible``, the bias that does not.
    non_exempt : float
        ``M*_NE``, the bias that the critical features do not explain.
    exempt : float
        ``total - non_exempt``.
    visible_non_exempt, visible_exempt, masked_non_exempt, masked_exempt : float
        The four parts, of which the first is ``Uni(Z : Y | X_c)``. They are never negative and they
        add up to the total.
    cci, path_specific : float or None
        ``E|h(Z, U) - h(Z', U)|`` in the output's units, before any threshold, and the same with the
        critical sites held at their factual values. None for a nominal or vector output.
    flip_rate : float
        The share of people whose decision would differ in some other group.
    split : Split
        The split of the latents that attains ``M*_NE``.
    over_functions : bool
        Whether ``non_exempt`` is the minimum over functions of the latents (equation 12).
    splits : tuple of SplitValue or None
        With ``splits="all"``, the value of every split.
    method : {"exact", "sampled"}
        Whether the model's worlds were listed or simulated.
    converged : bool
        Whether the intervals are as narrow as ``tol`` asked.
    latents, ignored_latents : tuple of str
        The latents that were split, and those that were averaged out as honest chance.
    coupling : dict
        The coupling assumed for each discrete site that depends on other sites.
    threshold : tuple of float or None
        The cuts that turned the output into a decision, if there were any.
    confounders : tuple of str
        Sites that cause both the group and what is audited. The group is drawn apart from them.
    positive : label or None
        For a classifier, the class that the prediction is of.
    tol : float
        The accuracy that was aimed for, in bits.
    people : int or None
        For an audit of the people in a table, how many they are.
    draws : xarray.Dataset or None
        For a posterior, each measure over ``chain`` and ``draw``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definitions 3 to 7 and Theorem 2.
    """

    latents: Names
    ignored_latents: Names = ()
    coupling: Mapping[str, str]
    threshold: tuple[float, ...] | None
    positive: Hashable | None
    people: int | None
    graph: tuple[tuple[str, str], ...] = detail()
    confounders = View[Names]("contrast")
    split = View[Split]("bits")
    splits = View[tuple[SplitValue, ...] | None]("bits")
    over_functions = View[bool]("bits")
    method = View[str]("bits")
    converged = View[bool]("bits")
    tol = View[float]("bits")
    draws = View[Any]("bits.spread")
    total = Number()
    visible = Number()
    masked = Number()
    exempt = Number()
    non_exempt = Number()
    visible_exempt = Number()
    visible_non_exempt = Number()
    masked_exempt = Number()
    masked_non_exempt = Number()
    cci = Number()
    path_specific = Number()
    flip_rate = Number()

    def document(self) -> Document:
        """:meta private:"""
        assert self.bits
        fit, doubt, limit = self._about_fit()
        layout = GraphLayout(self.graph, self.protected, self.critical, self.output)
        caption = "The causal model that was assumed. An arrow runs from a cause to its effect."
        is_poor_fit = bool(getattr(self, "fit_problems", ()))
        reading = disagreement(self.evidence, self.bits, bool(self.ignored_latents))
        return self._document(
            f"Bias of {self.output} with respect to {listed(self.protected)}, "
            f"{exempting(self.critical)}",
            _SETTINGS,
            finding=[self.verdict, paragraph(meaning(self.evidence), reading), doubt],
            sections=[
                *gap_sections(self.evidence),
                *objections(self.evidence, self.ranges, self.bits),
                bits_section(self.contrast, self.bits, self.seed, is_poor_fit),
                Section("The causal model", fit, [layout.chart(caption)], Part.TESTED),
            ],
            limits=[
                "The result holds if the causal model does. A missing cause, or a wrong mechanism, "
                f"can hide bias or invent it.{limit}",
                CHOICE,
            ],
        )

    def _about_fit(self) -> tuple[list[Block], str, str]:
        """Its summary, any misfit, and what limits any fit."""
        return [], "", ""


_SETTINGS = (
    *("output", "threshold", "ignored_latents", "coupling", "confounders", "people", "method"),
    "tol",
)


@frozen
class PosteriorAudit(OverDraws, Audit):
    """An audit of a fitted model. Each number is a posterior mean.

    ``split`` is the one that is best in most draws, and ``method`` says how each draw was audited.
    """

    fit: FitSummary | None = detail(default=None)
    check: ModelCheck | None = detail(default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain data fit for JSON.

        Returns
        -------
        dict
            As for ``Audit.to_dict``, with ``draws`` as lists by chain, ``bounds`` as a list of
            records, and as ``check`` the verdict of testing the model against its table.
        """
        return super().to_dict() | {"check": self.check and self.check.verdict}

    def _about_fit(self) -> tuple[list[Block], str, str]:
        summary: list[Block] = [part.headline for part in (self.fit, self.check) if part]
        doubt = ""
        if self.check and self.check.rejected:
            doubt = "The data reject the fitted causal model"
            for worst in self.check.findings[:1]:
                doubt += (
                    f": its worst misfit is {abs(worst.effect):.2f} in a share or a correlation, "
                    f"for {listed(worst.subject)}"
                )
            doubt += "."
        return summary, doubt, " The data can refute a fitted model but never prove it."
