"""The effect of an intervention."""

from collections.abc import Mapping
from dataclasses import dataclass

from causalexempt.results.estimate import Estimate, PosteriorEstimate


@dataclass(frozen=True, kw_only=True, repr=False)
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
    baseline_mean: float


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorEffect(PosteriorEstimate, Effect):
    """An effect's posterior mean. ``interval()`` is a credible interval."""
