"""Results that hold one number."""

from dataclasses import dataclass
from typing import NamedTuple

from causalexempt.results.base import Result
from causalexempt.results.posterior import OverDraws


class Split(NamedTuple):
    """The latents that go with Z, and those that go with the output as possible masks."""

    u_a: tuple[str | int, ...]
    u_b: tuple[str | int, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate(Result):
    """One number with its error. ``method`` says how it was made."""

    value: float
    method: str

    def interval(self, name: str = "value", level: float = 0.95) -> tuple[float, float]:
        return super().interval(name, level)

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorEstimate(OverDraws, Estimate):
    """One number's posterior mean. ``draws`` holds it as ``value``."""

    def probability_above(self, tolerance: float) -> float:
        """The posterior probability that the number exceeds ``tolerance``."""
        return self._share_above(tolerance, "value")


@dataclass(frozen=True, kw_only=True, repr=False)
class NonExemptBias(Estimate):
    """M*_NE in bits, with proven bounds and the split that attains it."""

    lower: float
    upper: float
    converged: bool
    split: Split

    @property
    def non_exempt(self) -> float:
        """The value, under the name that an ``Audit`` gives it."""
        return self.value
