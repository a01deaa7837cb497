"""Results that hold one number."""

from dataclasses import dataclass
from typing import NamedTuple

from causalexempt.results.base import Result
from causalexempt.results.posterior import OverDraws


class Split(NamedTuple):
    """A split of the latents, over which ``M*_NE`` is minimised (Dutta et al., Definition 7).

    Attributes
    ----------
    u_a : tuple of str or int
        The latents that go with the group Z.
    u_b : tuple of str or int
        The latents that go with the output, as possible masks.
    """

    u_a: tuple[str | int, ...]
    u_b: tuple[str | int, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate(Result):
    """One number with its error. ``float(estimate)`` is its value.

    Attributes
    ----------
    value : float
        The number, in the units that the call which made it states.
    method : {"exact", "sampled"}
        Whether the model's worlds were listed or simulated.
    """

    value: float
    method: str

    def interval(self, name: str = "value", level: float = 0.95) -> tuple[float, float]:
        """Return the interval around the value.

        It is a pair of proven bounds for an exact result, a confidence interval for a simulation,
        and a credible interval for a posterior.

        Parameters
        ----------
        name : str, default="value"
            The number's name. Only ``"value"`` has an interval.
        level : float, default=0.95
            The interval's coverage, between 0 and 1.

        Returns
        -------
        tuple of float
            Its lower and upper ends.

        Raises
        ------
        CausalExemptError
            If ``name`` is any other, or ``level`` is out of range.
        """
        return super().interval(name, level)

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorEstimate(OverDraws, Estimate):
    """One number's posterior mean. ``draws`` holds it as ``value``."""

    def probability_above(self, tolerance: float) -> float:
        """Return the posterior probability that the number exceeds ``tolerance``.

        Parameters
        ----------
        tolerance : float
            In the number's own units.

        Returns
        -------
        float
            The share of the draws that lie above it.
        """
        return self._share_above(tolerance, "value")


@dataclass(frozen=True, kw_only=True, repr=False)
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

    @property
    def non_exempt(self) -> float:
        """The value, under the name that an ``Audit`` gives it."""
        return self.value
