"""The audit of a scorer of texts."""

from typing import Any

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.table import Estimates
from causalexempt.report.document import Section
from causalexempt.report.phrases import paragraph, plural
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.base import Frame, Number, detail, frozen
from causalexempt.results.comparison import DecisionComparison


@frozen
class TextAudit(ModelAudit):
    """What a scorer of texts does to each group, and through which fields.

    ``ce.audit_text`` returns one. It has all that a trained model's audit has, and its ``calls``
    are the answers that the scorer gave, without those that were in the cache.

    Attributes
    ----------
    repeats : int
        How often each text was scored.
    disagreement : float or None
        The share of the people whose text got two different answers in its first and last repeats. None
        with no repeats.
    """

    repeats: int
    refused: Estimates = detail()
    examples: list[str] = detail()
    disagreement = Number("others")

    @Frame
    def refusals(self) -> Estimates:
        """A frame of each group's ``size``, and the share of its answers that were ``refused``.

        It counts people's own texts, and is indexed by the protected columns. The share has a 95%
        interval in ``refused_lower`` and ``refused_upper``.
        """
        return self.refused

    def compare(self, other: "TextAudit") -> DecisionComparison:
        """Measure how the unexplained gaps change from this scorer to another, in pairs.

        Parameters
        ----------
        other : TextAudit
            That of another model or prompt, with the same people, roles, signals and seed.

        Returns
        -------
        DecisionComparison
            ``gaps`` has each group's ``change``, the other's gap less this one's, with its paired
            interval.

        Raises
        ------
        CausalExemptError
            If the two scored different people, as refusals can make them, or on different scales.
        """
        if self._basis() != other._basis():
            raise CausalExemptError(
                "compare needs the same people, roles, signals, seed and kind of outcome in both. "
                "If the scorers refused different texts, leave those rows out of both."
            )
        return DecisionComparison(
            contrast=self.contrast,
            outputs=(self.model_name, other.model_name),
            people=self.people,
            dropped=self.dropped,
            seed=self.seed,
            fingerprint=self.fingerprint,
            changes=self.follow_ups.changes(other.follow_ups),
        )

    def _basis(self) -> Any:
        roles = self.reference, self.critical, self.contrast.scale.name
        return self.fingerprint, self.seed, roles, self.follow_ups.audit.plan.people

    def _method(self) -> Section:
        kept = "their critical features"
        if self.paired:
            kept = (
                "their row. Each row was rendered for every group, and each rendering is a person"
            )
        text = paragraph(
            f"Each person's text was scored beside those of {plural(self.twins, 'twin')} in the",
            f"reference group, who keep {kept}. Intervals treat the rows, and each group's list of",
            "a signal's values, as random samples.",
            f"It took {plural(self.calls, 'new answer')}, with {self.repeats} for each text.",
            "A scorer that is random needs at least 2.",
        )
        return Section("How this was measured", [text, *self.examples])
