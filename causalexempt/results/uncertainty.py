"""How far a reported number may be from the truth."""

import math
from dataclasses import dataclass
from typing import Protocol


class Uncertainty(Protocol):
    """Anything that can give an interval around one number."""

    def interval(self, level: float) -> tuple[float, float]: ...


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
class Spread:
    """A t interval from independent replicates, widened by bounds on the bias that they share."""

    value: float
    standard_error: float
    replicates: int
    below: float
    above: float
    ceiling: float = float("inf")

    def interval(self, level: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        reach = float(stdtrit(self.replicates - 1, (1 + level) / 2)) * self.standard_error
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
        import numpy as np

        # The k-th of n draws has k / (n + 1) of the posterior below it, on average.
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        return float(max(low - self.below, min(low, 0))), float(high + self.above)


@dataclass(frozen=True)
class WeightedSum:
    """A sum that cannot be negative, bounded as if every term erred in the same direction."""

    terms: tuple[tuple[float, Uncertainty], ...]

    def interval(self, level: float) -> tuple[float, float]:
        ends = [sorted(weight * end for end in term.interval(level)) for weight, term in self.terms]
        return max(sum(low for low, _ in ends), 0.0), max(sum(high for _, high in ends), 0.0)


@dataclass(frozen=True, kw_only=True)
class Resampled:
    """A bootstrap interval for information, which is about normal on the scale of its root.

    Near 0 the bootstrap shows between half and all of a plug-in estimate's bias, so both
    corrections are allowed for. ``below`` and ``above`` allow for the strata. The interval reaches
    0 unless the test against 0 rejects, and 3.7 people higher, since a kind may have gone unseen.
    """

    value: float
    root_mean: float
    root_spread: float
    bias: float
    resamples: int
    people: float
    below: float
    above: float
    p_value: float
    ceiling: float

    def interval(self, level: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        reach = float(stdtrit(self.resamples - 1, (1 + level) / 2)) * self.root_spread
        least, most = sorted((self.bias, 2 * self.bias))
        low = max(self.root_mean - reach, 0.0) ** 2 - most - self.below
        high = (self.root_mean + reach) ** 2 - least + self.above
        unseen = -math.log((1 - level) / 2) / self.people
        low = min(max(low, 0.0), self.value) if self.p_value <= 1 - level else 0.0
        return low, max(min(max(high, self.value) + unseen, self.ceiling), self.value)


def wilson(rate: float, size: float) -> tuple[float, float]:
    """Wilson's 95% interval for a rate among so many people."""
    pull = 1.96**2 / size
    centre, reach = rate + pull / 2, math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return float((centre - reach) / (1 + pull)), float((centre + reach) / (1 + pull))
