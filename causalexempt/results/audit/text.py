"""The audit of a scorer of texts."""

from causalexempt.estimates.table import Estimates
from causalexempt.report.document import Section
from causalexempt.report.phrases import paragraph, plural
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.base import Frame, Number, detail, frozen


@frozen
class TextAudit(ModelAudit):
    """What a scorer of texts does to each group, and through which fields.

    ``ce.audit_text`` returns one. It has all that a trained model's audit has, and its ``calls``
    are the texts that the scorer answered, less any that were in the cache.

    Attributes
    ----------
    paired : bool
        Whether every row was rendered for every group.
    repeats : int
        How often each text was scored.
    disagreement : float or None
        The share of the people whose first two answers differ. None with no
        repeats.
    """

    paired: bool
    repeats: int
    refused: Estimates = detail()
    examples: tuple[tuple[str, object], ...] = detail()
    disagreement = Number("others")

    @Frame
    def refusals(self) -> Estimates:
        """A frame of each group's ``size``, and the share of its answers that were ``refused``.

        It counts people's own texts, and is indexed by the protected columns. The share has a 95%
        interval in ``refused_lower`` and ``refused_upper``.
        """
        return self.refused

    def _method(self) -> Section:
        kept = "all of their row" if self.paired else "their critical features"
        text = paragraph(
            f"Each person's text was scored {plural(self.repeats, 'time')}, as were those of",
            f"{plural(self.twins, 'twin')} who keep {kept}, and take any other fields from someone",
            "of the reference. Intervals treat the people, and any list of a group's signals, as",
            f"random samples. The scorer was asked for {self.calls:,} new answers.",
        )
        return Section("How this was measured", [text])
