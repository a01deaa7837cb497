"""The result of trying to falsify a fitted model."""

from __future__ import annotations

from dataclasses import astuple, dataclass, fields
from typing import TYPE_CHECKING

from causalexempt.estimates.intervals import Bracket
from causalexempt.report.charts.points import points
from causalexempt.report.document import Block, Document, Section, Table
from causalexempt.report.phrases import only_if, p_text
from causalexempt.results.base import Result, frozen

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 5
_SAVED = {
    "rejected": "Rejected when the fit was saved: {people} contradict the model. An audit of this "
    "model may not describe them.",
    "passed": "Passed when the fit was saved: {people} do not contradict the model. That does not "
    "prove it: others, with other counterfactuals, may fit as well.",
}
_KINDS = {
    "distribution": "each column, by group",
    "dependence": "pairs of columns, by group",
    "independence": "the graph's independences",
    "latent": "latents independent of group",
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One comparison of the data with the model.

    Attributes
    ----------
    kind : {"distribution", "dependence", "independence", "latent"}
        ``"distribution"`` and ``"dependence"`` are predictive checks, of one column and of two.
        ``"independence"`` is one that the graph implies. ``"latent"`` compares a group's inferred
        latent with that of everyone else.
    subject : tuple of str
        The columns or the latent under test.
    given : tuple of str
        For an independence, the sites that should make it hold.
    group : str or None
        The protected group, or None for everyone.
    people : int
        How many people the comparison rests on.
    detail : str
        Where the evidence against the model is strongest, such as ``share with x <= 2``.
    observed, expected : float
        That share or correlation in the data, and under the model.
    effect, error : float
        ``observed - expected``, and its standard error.
    detectable, tolerance : float
        The size of effect that this many people would show four times in five, and the largest
        that it may be for a pass.
    p_value : float
        Adjusted for every comparison in the check.
    verdict : {"rejected", "passed", "inconclusive"}
        It is ``"inconclusive"`` if there are too few data to tell.
    """

    kind: str
    subject: tuple[str, ...]
    given: tuple[str, ...]
    group: str | None
    people: int
    detail: str
    observed: float
    expected: float
    effect: float
    error: float
    detectable: float
    tolerance: float
    p_value: float
    verdict: str


@frozen
class ModelCheck(Result):
    """Whether the data contradict a model.

    Attributes
    ----------
    verdict : {"rejected", "passed", "inconclusive"}
        ``"rejected"`` if any finding is. Otherwise ``"passed"`` if every finding is, and
        ``"inconclusive"`` if some had too little data to tell or some columns went unchecked.
    p_value : float
        The smallest adjusted p-value. A true model has one below ``level`` that often at most.
    level : float
        The size of the whole test, 0.05.
    findings : tuple of Finding
        Every comparison, the rejected ones first and by size of effect. A verdict that was saved
        without its table has none.
    people, simulated : int
        How many people were checked, and how many were drawn from the model to compare with.
    """

    verdict: str
    p_value: float
    level: float
    findings: tuple[Finding, ...]
    people: int
    simulated: int

    @property
    def rejected(self) -> bool:
        """Whether the verdict is ``"rejected"``."""
        return self.verdict == "rejected"

    @property
    def passed(self) -> bool:
        """Whether the verdict is ``"passed"``. An inconclusive check has not passed."""
        return self.verdict == "passed"

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each finding.

        Returns
        -------
        DataFrame
            In the order of ``findings``, numbered from 0, with a column for each field of
            ``Finding``.
        """
        import pandas as pd

        columns = [field.name for field in fields(Finding)]
        return pd.DataFrame(map(astuple, self.findings), columns=columns)

    @property
    def headline(self) -> str:
        """:meta private:"""
        people = f"these {self.people:,} people"
        if self.verdict in _SAVED and not self.findings:
            return _SAVED[self.verdict].format(people=people)
        if self.rejected:
            misfits = self._with_verdict("rejected")
            is_small = all(abs(misfit.effect) < misfit.tolerance for misfit in misfits)
            return (
                f"Rejected: {people} contradict the model ({p_text(self.p_value)}, adjusted for "
                f"all comparisons). The worst misfit is {'small' if is_small else 'large'}: "
                f"{abs(misfits[0].effect):.3f} in a share or a correlation. An audit of this model "
                "may not describe them."
            )
        if self.passed:
            reach = max(finding.detectable for finding in self.findings)
            return (
                f"Passed: {people} do not contradict the model, and a misfit of {reach:.3f} in a "
                "share or a correlation would probably have shown. That does not prove the model: "
                "others, with other counterfactuals, may fit as well."
            )
        return (
            f"Too little data to tell: {people} do not contradict the model, but some comparisons "
            "could have missed a misfit that matters."
        )

    def document(self) -> Document:
        """:meta private:"""
        rows = []
        for kind, title in _KINDS.items():
            verdicts = [finding.verdict for finding in self.findings if finding.kind == kind]
            counts = map(verdicts.count, ("rejected", "inconclusive", "passed"))
            rows.append((title, *map(str, counts)))
        blocks: list[Block] = [Table(("check", "rejected", "too little data", "passed"), rows)]
        blocks += [self._unchecked()] if self.verdict == "inconclusive" else self._rejections()
        misfits = []
        for finding in sorted(self.findings, key=lambda finding: finding.p_value):
            label = f"{finding.kind}: {', '.join(finding.subject)}"
            label += only_if(finding.group, f" ({finding.group})")
            reach = 2 * finding.error
            misfits.append(
                (label, Bracket(finding.effect, finding.effect - reach, finding.effect + reach))
            )
        chart = points(misfits, caption="The clearest misfits, with two standard errors.")
        return self._document(
            "Check of the model against the data",
            ("people", "simulated", "level"),
            titles_text=False,
            finding=[self.headline],
            sections=[Section("", blocks, [chart])] if self.findings else [],
        )

    def _with_verdict(self, verdict: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == verdict]

    def _rejections(self) -> list[str]:
        misfits = self._with_verdict("rejected")
        # The worst of each kind is shown, so that a missing edge is not buried under its symptoms.
        worst = list({misfit.kind: misfit for misfit in reversed(misfits)}.values())
        chosen = [*worst, *(misfit for misfit in misfits if misfit not in worst)][:_SHOWN]
        sentences = [_sentence(misfit) for misfit in misfits if misfit in chosen]
        if rest := len(misfits) - len(sentences):
            sentences.append(f"... and {rest:,} more, which to_frame() lists.")
        return sentences

    def _unchecked(self) -> Table:
        """For each group, how much of it is left unchecked."""
        groups: dict[str | None, list[Finding]] = {}
        for finding in sorted(self.findings, key=lambda finding: -finding.people):
            groups.setdefault(finding.group, []).append(finding)
        rows = []
        for group, findings in groups.items():
            passed = sum(finding.verdict == "passed" for finding in findings)
            worst = max(finding.detectable for finding in findings)
            hidden = f"{worst:.2f}" if worst < 1 else "any"
            people = f"{findings[0].people:,}"
            rows.append((group or "everyone", people, f"{passed} of {len(findings)}", hidden))
        return Table(("group", "people", "passed", "may hide a misfit of"), rows, "to_frame()")


def _sentence(misfit: Finding) -> str:
    given = only_if(misfit.given, f", given {', '.join(misfit.given)},")
    other = "for everyone else" if misfit.kind == "latent" else "under the model"
    sentence = (
        f"- For {misfit.group or 'everyone'} ({misfit.people:,} people), the "
        f"{misfit.detail}{given} is {misfit.observed:.3f}, against {misfit.expected:.3f} {other}."
    )
    if misfit.kind == "independence":
        sentence += " The graph may lack an edge or a shared latent."
    return sentence
