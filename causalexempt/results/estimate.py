"""Results that hold one number."""

from causalexempt.estimates.bits import Split
from causalexempt.report.charts.points import densities, points
from causalexempt.report.document import Document, Section, figures
from causalexempt.report.phrases import as_set, number, span
from causalexempt.report.sections.bits import listing, posterior_blocks
from causalexempt.results.base import Number, Result, frozen
from causalexempt.results.posterior import OverDraws


@frozen
class Estimate(Result):
    """One number with its error. ``float(estimate)`` is its value.

    Attributes
    ----------
    value : float
        The number, in the units that the call which made it states.
    method : {"exact", "sampled"}
        Whether the model's worlds were listed or simulated.
    """

    method: str
    value = Number()

    def __float__(self) -> float:
        return float(self.value)

    def document(self) -> Document:
        """:meta private:"""
        return self._document("Estimate", ("method",), sections=[self._figures("")])

    def _figures(self, unit: str) -> Section:
        table = listing(self.estimates, "", "value", "interval")
        return figures(table, f"Method: {self.method}.", points(self.estimates.items(), unit))


@frozen
class PosteriorEstimate(OverDraws, Estimate):
    """One number's posterior mean. ``draws`` holds it as ``value``."""

    def _figures(self, unit: str) -> Section:
        method = f"Method: {self.method}, in each of {self.draws['value'].size} draws."
        blocks = posterior_blocks(self.estimates, self.spread, "", method)
        return figures(*blocks, points(self.estimates.items(), unit), densities(self.draws))


@frozen
class NonExemptBias(Estimate):
    """The non-exempt bias ``M*_NE`` of a joint distribution, in bits.

    Attributes
    ----------
    lower, upper : float
        Proven bounds on ``value``.
    converged : bool
        Whether the bounds came within the tolerance.
    split : Split
        The split of the latents that attains the value, by their names or axes.
    """

    lower: float
    upper: float
    converged: bool
    split: Split

    def document(self) -> Document:
        """:meta private:"""
        title = f"Non-exempt bias: {number(self.value)} bits, in {span(self.estimates['value'])}"
        split = f"Best split: U_a = {as_set(self.split.u_a)}, U_b = {as_set(self.split.u_b)}"
        section = figures(split, points(self.estimates.items(), "bits"))
        return self._document(title, ("method", "converged"), sections=[section])
