"""The audit of a scorer of texts."""

from operator import attrgetter

from causalexempt.errors import CausalExemptError
from causalexempt.results.audit.decisions import DecisionComparison
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.base import Number, frozen

#: What two audits must share for their gaps to be paired.
_BASIS = attrgetter(
    "fingerprint",
    "seed",
    "reference",
    "critical",
    "contrast.scale.name",
    "follow_ups.audit.plan.people",
)


@frozen
class TextAudit(ModelAudit):
    """What a scorer of texts does to each group, and through which fields.

    ``ce.audit_text`` returns one. It has all that a trained model's audit has, and its ``calls``
    are the answers that the scorer gave, without those that were in the cache. Its bits are None
    if the scorer was random, or refused any text.

    Attributes
    ----------
    repeats : int
        How often each text was scored.
    refusals : dict
        By group, how many of the answers to its people's own texts were refusals.
    disagreement : float or None
        The share of the people whose text got another answer when it was asked about again. None
        if none was.
    """

    repeats: int
    refusals: dict[str, int]
    disagreement = Number("others")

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
        if _BASIS(self) != _BASIS(other):
            raise CausalExemptError(
                "compare needs the same people, roles, signals, seed and kind of outcome in both. "
                "If the scorers refused different texts, leave those rows out of both."
            )
        return DecisionComparison(
            contrast=self.contrast,
            outputs=(self.model_name, other.model_name),
            people=self.people,
            dropped=self.dropped,
            withheld=self.withheld,
            seed=self.seed,
            fingerprint=self.fingerprint,
            changes=self.follow_ups.changes(other.follow_ups),
        )
