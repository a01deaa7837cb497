"""The probabilities of causation."""

from collections.abc import Mapping

from causalexempt.estimates.intervals import Bracket
from causalexempt.estimates.table import Estimates
from causalexempt.report.charts.points import points
from causalexempt.report.document import Section, figures
from causalexempt.report.sections.bits import listing
from causalexempt.results.base import Frame, Number, detail, frozen
from causalexempt.results.effects import Effect


@frozen
class Causation(Effect):
    """An effect on the share of people with an outcome, and how often it was the cause.

    Attributes
    ----------
    necessity : float or None
        Among those who in fact have ``do`` and the outcome, the share who would lack the outcome
        under ``baseline``. None if there are no such people, or too few to simulate.
    sufficiency : float or None
        Among those who in fact have ``baseline`` and lack the outcome, the share who would have it
        under ``do``. None likewise.
    necessity_and_sufficiency : float
        The share of everyone who would have the outcome under ``do``, and not under ``baseline``.
    """

    brackets: Mapping[str, Bracket] = detail()
    necessity = Number()
    sufficiency = Number()
    necessity_and_sufficiency = Number()

    @Frame
    def bounds(self) -> Estimates:
        """A frame of each ``measure``: its ``value``, and its ``lower`` and ``upper`` bounds.

        They hold for any coupling, and are widened by the error of a simulation or a fit.
        """
        return Estimates(
            ("measure",), [((name,), vars(row)) for name, row in self.brackets.items()]
        )

    def _figures(self, unit: str) -> Section:
        shown = {name: self.estimates[name] for name in self.brackets}
        return figures(
            listing(shown, "", "probability", "interval"),
            "Necessity is the share, of those who in fact have the setting and the outcome, who "
            "would lack the outcome at the baseline. Sufficiency is the share, of those who are at "
            "the baseline and lack it, whom the setting would give it. Both together are the share "
            "of everyone who would have it with the setting, and not at the baseline. Each is left "
            f"out if it is of nobody, or of too few to simulate. Method: {self.method}.",
            listing(self.brackets, "", "in this model", "bounds for any coupling"),
            points(shown.items(), "probability"),
        )
