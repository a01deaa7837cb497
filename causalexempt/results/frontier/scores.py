"""A model's score in words."""

from __future__ import annotations

import math
from dataclasses import dataclass

from causalexempt.estimates.intervals import LEVEL, Quantity
from causalexempt.results.frontier import Frontier


@dataclass(frozen=True)
class ScoreWording:
    """Accuracy is in points, and any other score as it is."""

    name: str
    decimals: int

    @classmethod
    def of(cls, result: Frontier) -> ScoreWording:
        size = abs(result.candidates[0].score) or 1.0
        decimals = 2 if result.scoring == "accuracy" else max(3 - math.floor(math.log10(size)), 0)
        return cls(result.scoring, decimals)

    @property
    def factor(self) -> int:
        return 100 if self.name == "accuracy" else 1

    def number(self, value: float, sign: str = "") -> str:
        return f"{round(self.factor * value, self.decimals) + 0.0:{sign},.{self.decimals}f}"

    def level(self, value: float) -> str:
        return self.number(value) + ("%" if self.name == "accuracy" else "")

    def amount(self, value: float, sign: str = "") -> str:
        return self.number(value, sign) + (" points" if self.name == "accuracy" else "")

    def span(self, estimate: Quantity) -> str:
        return " to ".join(self.number(end, "+") for end in estimate.interval(1 - LEVEL))
