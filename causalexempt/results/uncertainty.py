"""How far a reported number may be from the truth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from causalexempt.errors import CausalExemptError

#: The size of the tests behind a verdict.
LEVEL = 0.05
#: A test for effects that cancel is a further look at the same people, so it gets a fifth of that.
CANCELLING = LEVEL / 5


class Uncertainty(Protocol):
    """Anything that can give an interval around one number."""

    def interval(self, level: float) -> tuple[float, float]: ...


class Quantity(Uncertainty, Protocol):
    """A number with its interval."""

    @property
    def value(self) -> float: ...


@dataclass(frozen=True)
class Simulated:
    """A mean over a model's people, which may be negative. ``error`` is 0 if they were listed.

    For a posterior, the interval of the ``draws`` is widened by the simulation's, and ``beyond``.
    """

    value: float
    error: float
    degrees: float
    draws: tuple[float, ...] = ()
    beyond: float = 0.0

    def interval(self, level: float) -> tuple[float, float]:
        reach = _t_quantile(self.degrees, level) * self.error
        low, high = _equal_tails(self.draws or [self.value], level)
        # The two errors are independent, so on each side they add in quadrature.
        below, above = (math.hypot(end - self.value, reach) + self.beyond for end in (low, high))
        return self.value - below, self.value + above


@dataclass(frozen=True)
class Bracket:
    """Proven bounds. They hold with certainty, so the level does not matter."""

    lower: float
    upper: float

    @property
    def value(self) -> float:
        """The middle, or 0 if the bounds allow it: nobody is accused over a solver's gap."""
        return (self.lower + self.upper) / 2 if self.lower > 0 else 0.0

    def interval(self, level: float) -> tuple[float, float]:
        return self.lower, self.upper


@dataclass(frozen=True)
class ReplicateInterval:
    """A t interval from independent replicates, widened by bounds on the bias that they share."""

    value: float
    standard_error: float
    replicates: int
    below: float
    above: float
    ceiling: float = float("inf")

    def interval(self, level: float) -> tuple[float, float]:
        reach = _t_quantile(self.replicates - 1, level) * self.standard_error
        low, high = self.value - reach - self.below, self.value + reach + self.above
        return float(max(low, 0.0)), float(min(high, self.ceiling))


@dataclass(frozen=True)
class Credible:
    """An equal-tailed interval from posterior draws.

    It leaves out the error of each draw, but for ``below`` and ``above``. An audit that has not
    converged sets those.
    """

    draws: tuple[float, ...]
    below: float = 0.0
    above: float = 0.0

    def interval(self, level: float) -> tuple[float, float]:
        low, high = _equal_tails(self.draws, level)
        return float(max(low - self.below, min(low, 0))), float(high + self.above)


@dataclass(frozen=True)
class WeightedSum:
    """A sum that cannot be negative, bounded as if every term erred in the same direction."""

    terms: tuple[tuple[float, Uncertainty], ...]

    def interval(self, level: float) -> tuple[float, float]:
        ends = [sorted(weight * end for end in term.interval(level)) for weight, term in self.terms]
        return max(sum(low for low, _ in ends), 0.0), max(sum(high for _, high in ends), 0.0)


@dataclass(frozen=True)
class Wald:
    """An estimate with a standard error and Student's t. An infinite error rules nothing out.

    An estimate that may be biased by any part of ``-shift`` has the interval of both ends.

    A difference of two shares has ``trials``, the smaller group's size. Its interval is then at
    least as wide as Wilson's when none of those trials differs, for the error is 0 there. It
    lies within ``bound`` of 0.
    """

    value: float
    error: float
    degrees: float
    shift: float = 0.0
    trials: float = math.inf
    bound: float = 1.0

    def interval(self, level: float) -> tuple[float, float]:
        t = _t_quantile(self.degrees, level)
        reach = max(t * self.error, self.bound * t**2 / (self.trials + t**2))
        low = self.value + min(self.shift, 0.0) - reach
        high = self.value + max(self.shift, 0.0) + reach
        if math.isinf(self.trials) or math.isnan(low):
            return low, high
        return max(low, min(self.value, -self.bound)), min(high, max(self.value, self.bound))

    @property
    def p_value(self) -> float:
        """Two-sided, against 0."""
        from scipy.special import stdtr

        if math.isnan(self.value):
            return math.nan
        size = abs(nearer_zero(self.value, self.value + self.shift))
        t = size / self.error if self.error else (math.inf if size else 0.0)
        if 0 < size < self.bound:
            t = min(t, math.sqrt(self.trials * size / (self.bound - size)))
        return float(2 * stdtr(self.degrees, -t))


@dataclass(frozen=True, kw_only=True)
class Resampled:
    """A bootstrap interval for information, which is about normal on the scale of its root.

    ``below`` and ``above`` are how far the estimate's bias could have put it over and under. The
    interval reaches 0 unless the test against 0 rejects. The upper end adds -ln(alpha / 2) / n, the
    Poisson bound on a cell with no observations.
    """

    value: float
    root_spread: float
    resamples: int
    people: float
    below: float
    above: float
    p_value: float
    ceiling: float

    @classmethod
    def of(cls, value: float, draws: Any, **more: float) -> "Resampled":
        spread = float((draws.clip(0) ** 0.5).std(ddof=1))
        plain = {name: float(own) for name, own in more.items()}
        return cls(value=value, root_spread=spread, resamples=len(draws), **plain)

    def interval(self, level: float) -> tuple[float, float]:
        reach = _t_quantile(self.resamples - 1, level) * self.root_spread
        root, unseen = math.sqrt(max(self.value, 0.0)), -math.log((1 - level) / 2) / self.people
        low = max(root - reach, 0.0) ** 2 - self.below if self.p_value <= 1 - level else 0.0
        high = (root + reach) ** 2 + self.above + unseen
        return max(low, 0.0), max(min(high, self.ceiling), self.value)


def _t_quantile(degrees: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + level) / 2))


def _equal_tails(draws: Sequence[float], level: float) -> list[float]:
    import numpy as np

    # The k-th of n draws has k / (n + 1) of the posterior below it, on average.
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    return [float(end) for end in ends]


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise CausalExemptError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def nearer_zero(first: float, second: float) -> float:
    """The number between the two that is nearest to 0."""
    return sorted((first, 0.0, second))[1]


def wilson(rate: float, size: float) -> tuple[float, float]:
    """Wilson's 95% interval for a rate among so many people."""
    pull = 1.96**2 / size
    centre, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return float((centre - reach) / (1 + pull)), float((centre + reach) / (1 + pull))
