"""The effect of an intervention."""

import re
from collections.abc import Mapping

from causalexempt.report.document import Document
from causalexempt.report.phrases import assignments, listed
from causalexempt.results.base import Number, frozen
from causalexempt.results.estimate import Estimate, PosteriorEstimate


@frozen
class Effect(Estimate):
    """The mean outcome under an intervention, less the mean under a baseline.

    Attributes
    ----------
    value : float
        In the outcome's units. For an outcome of two labels, it is a difference of shares.
    outcome : str
        The column whose mean was measured.
    do, baseline, given : dict
        What was asked for, with each value as text.
    hold, through : tuple of str
        The sites that kept their baseline values, and those that alone carried the effect.
    baseline_mean : float
        The mean outcome under the baseline, among the same people.
    """

    outcome: str
    do: Mapping[str, str]
    baseline: Mapping[str, str]
    given: Mapping[str, str]
    hold: tuple[str, ...]
    through: tuple[str, ...]
    baseline_mean = Number("others")

    def document(self) -> Document:
        """:meta private:"""
        against = listed(assignments(self.baseline)) or "what happened"
        clauses = [f"Setting {listed(assignments(self.do))}, against {against}"]
        if self.hold:
            clauses.append(f"with {listed(self.hold)} held at the baseline")
        if self.through:
            clauses.append(f"only through {listed(self.through)}")
        if self.given:
            clauses.append(f"among people with {listed([*map(_condition, self.given.items())])}")
        finding = (
            f"{', '.join(clauses)}, changes the mean of {self.outcome} by {self.value:+.4g}, from "
            f"{self.baseline_mean:.4g} to {self.baseline_mean + self.value:.4g}."
        )
        return self._document(
            f"Effect on {self.outcome}",
            ("outcome", "do", "baseline", "hold", "through", "given", "method"),
            finding=[finding],
            sections=[self._figures(f"change in the mean of {self.outcome}")],
        )


@frozen
class PosteriorEffect(PosteriorEstimate, Effect):
    """An effect's posterior mean. ``interval()`` is a credible interval."""


def _condition(given: tuple[str, str]) -> str:
    """A test, such as ``age > 40``, names its site already."""
    name, text = given
    if text == "f(...)":
        return f"{name} as the given function asks"
    return text if re.match(rf"{re.escape(name)} [<>!]", text) else f"{name} = {text}"
