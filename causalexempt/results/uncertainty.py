"""How far a reported number may be from the truth."""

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
