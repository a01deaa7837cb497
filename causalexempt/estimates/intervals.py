"""Numbers with their intervals. There is one class for each way that a number can be in doubt."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import mul
from typing import Any, Protocol

from causalexempt.errors import CausalExemptError

#: The size of the tests behind a verdict.
LEVEL = 0.05
#: A test for effects that cancel is a further look at the same people, so it gets a fifth of that.
CANCELLING = LEVEL / 5

Ends = tuple[float, float]


class Quantity(Protocol):
    """A number with its interval."""

    @property
    def value(self) -> float: ...

    def interval(self, level: float = 0.95) -> Ends: ...


@dataclass(frozen=True)
class Bracket:
    """Proven bounds. They hold with certainty, so the level does not matter."""

    value: float
    lower: float
    upper: float

    @classmethod
    def between(cls, lower: float, upper: float) -> "Bracket":
        """At the middle, or at 0 if the bounds allow it: nobody is accused over a solver's gap."""
        return cls((lower + upper) / 2 if lower > 0 else 0.0, lower, upper)

    @classmethod
    def of_sum(cls, value: float) -> "Bracket":
        """A long sum of terms that are not negative, whose only error is rounding."""
        error = 1e-12 * max(value, 1) * (value != 0)
        return cls(value, max(value - error, 0.0), value + error)

    def interval(self, level: float = 0.95) -> Ends:
        return self.lower, self.upper


@dataclass(frozen=True)
class Simulated:
    """A mean over independent ``replicates``, over the ``draws`` of a posterior, or over both.

    Attributes
    ----------
    below, above
        How far a bias that all replicates share could put the truth under and over the value.
    ceiling, floor
        The most and the least that the truth can be.
    """

    value: float
    standard_error: float = 0.0
    replicates: int = 2
    below: float = 0.0
    above: float = 0.0
    ceiling: float = math.inf
    floor: float = 0.0
    draws: tuple[float, ...] = ()

    @classmethod
    def of_draws(cls, draws: Any, below: float = 0.0, above: float = 0.0) -> "Simulated":
        """The mean of an array of draws, with an equal-tailed interval."""
        floor = 0.0 if draws.min() >= 0 else -math.inf
        values = tuple(draws.ravel().tolist())
        return cls(float(draws.mean()), below=below, above=above, floor=floor, draws=values)

    def interval(self, level: float = 0.95) -> Ends:
        import numpy as np

        # The k-th of n draws has k / (n + 1) of the posterior below it, on average.
        tails = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.quantile(self.draws or [self.value], tails, method="weibull").tolist()
        # The simulation's error is independent of the posterior's, so they add in quadrature.
        reach = _t_quantile(self.replicates - 1, level) * self.standard_error
        low = self.value - math.hypot(max(self.value - low, 0), reach) - self.below
        high = self.value + math.hypot(max(high - self.value, 0), reach) + self.above
        return float(max(low, self.floor)), float(min(high, self.ceiling))


@dataclass(frozen=True)
class WeightedSum:
    """A sum that is at least ``floor``, bounded as if every term erred in the same direction."""

    terms: tuple[tuple[float, Quantity], ...]
    floor: float = 0.0

    @property
    def value(self) -> float:
        return max(sum(weight * term.value for weight, term in self.terms), self.floor)

    def interval(self, level: float = 0.95) -> Ends:
        ends = [sorted(weight * end for end in term.interval(level)) for weight, term in self.terms]
        lows, highs = zip(*ends, strict=True)
        return max(sum(lows), self.floor), max(sum(highs), self.floor)


@dataclass(frozen=True)
class Product:
    """Of two numbers that are not negative, bounded as if both erred in the same direction."""

    first: Quantity
    second: Quantity

    @property
    def value(self) -> float:
        return self.first.value * self.second.value

    def interval(self, level: float = 0.95) -> Ends:
        low, high = map(
            math.prod, zip(self.first.interval(level), self.second.interval(level), strict=True)
        )
        return low, high


@dataclass(frozen=True)
class Monotone:
    """A monotone function of another number."""

    function: Callable[[float], float]
    argument: Quantity

    @property
    def value(self) -> float:
        return self.function(self.argument.value)

    def interval(self, level: float = 0.95) -> Ends:
        low, high = sorted(map(self.function, self.argument.interval(level)))
        return low, high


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

    def interval(self, level: float = 0.95) -> Ends:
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
        if not size:
            return 1.0
        t = size / self.error if self.error else math.inf
        if size < self.bound:
            t = min(t, math.sqrt(self.trials * size / (self.bound - size)))
        return float(2 * stdtr(self.degrees, -t))


#: What could not be measured.
UNKNOWN = Wald(math.nan, math.nan, 1.0)


@dataclass(frozen=True)
class Rate:
    """A share as precise as one among so many ``trials``, with the interval of Wilson (1927).

    Among rivals, ``influence`` is each cluster's part in its error, scaled to a length of 1.
    """

    value: float
    trials: float
    influence: Any = field(default=(), compare=False, repr=False)

    def interval(self, level: float = 0.95) -> Ends:
        if not self.trials:
            return self.value, self.value
        pull = _t_quantile(math.inf, level) ** 2 / self.trials
        centre = self.value + pull / 2
        reach = math.sqrt(pull * self.value * (1 - self.value) + pull**2 / 4)
        return float((centre - reach) / (1 + pull)), float((centre + reach) / (1 + pull))


@dataclass(frozen=True)
class RateRatio:
    """One rate over another, with an interval built from each one's (Donner and Zou, 2012)."""

    rate: Rate
    base: Rate

    @property
    def value(self) -> float:
        return self.rate.value / self.base.value

    def interval(self, level: float = 0.95) -> Ends:
        if self.rate is self.base:
            return 1.0, 1.0
        low, high = self.rate.interval(level)
        if self.value == 0:
            return 0.0, high / self.base.value
        least, most = self.base.interval(level)
        correlation = sum(map(mul, self.rate.influence, self.base.influence))

        def reach(first: float, second: float) -> float:
            return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0))

        down = reach(math.log(self.rate.value / low), math.log(most / self.base.value))
        up = reach(math.log(high / self.rate.value), math.log(self.base.value / least))
        return self.value * math.exp(-down), self.value * math.exp(up)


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
    def of(cls, value: float, draws: Any, **others: float) -> "Resampled":
        spread = float((draws.clip(0) ** 0.5).std(ddof=1))
        numbers = {name: float(number) for name, number in others.items()}
        return cls(value=value, root_spread=spread, resamples=len(draws), **numbers)

    def interval(self, level: float = 0.95) -> Ends:
        reach = _t_quantile(self.resamples - 1, level) * self.root_spread
        root = math.sqrt(max(self.value, 0.0))
        low = 0.0
        if self.p_value <= 1 - level:
            low = max(root - reach, 0.0) ** 2 - self.below
        high = (root + reach) ** 2 + self.above - math.log((1 - level) / 2) / self.people
        return max(low, 0.0), max(min(high, self.ceiling), self.value)


def _t_quantile(degrees: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, (1 + level) / 2))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise CausalExemptError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def nearer_zero(first: float, second: float) -> float:
    """The number between the two that is nearest to 0."""
    return sorted((first, 0.0, second))[1]


def is_clear(estimate: Quantity, comparisons: int = 1) -> bool:
    """Whether its interval leaves out 0, by Bonferroni's bound."""
    low, high = estimate.interval(1 - LEVEL / comparisons)
    return low > 0 or high < 0


def holm(unadjusted: Iterable[float]) -> list[float]:
    """The p-values, adjusted for their number (Holm, 1979)."""
    import numpy as np

    p_values = np.fromiter(unadjusted, float)
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = p_values[order] * np.arange(len(order), 0, -1)
    p_values[order] = np.maximum.accumulate(adjusted).clip(max=1)
    return p_values.tolist()
