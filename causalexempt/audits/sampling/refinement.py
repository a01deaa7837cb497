"""Replicate an estimator on independent scrambles, and refine it until it is accurate enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from causalexempt.audits.sampling.estimators import Measurement, Resolution
from causalexempt.parallel import each
from causalexempt.results.uncertainty import Spread

REPLICATES = 8
# Past this share of mass on single draws, an estimate can be far too low and not show it.
MAX_CROWDING = 0.3
_MAX_RUNS_IN_A_BLOCK = 2**24


class Estimator(Protocol):
    def runs(self, resolution: Resolution) -> tuple[int, int]: ...

    def __call__(self, resolution: Resolution, seed: Sequence[int]) -> dict[str, Measurement]: ...


@dataclass(frozen=True)
class Series:
    """One quantity in each replicate, with a bound on the error that they have in common."""

    values: np.ndarray
    step: float
    slack: float
    crowded: bool
    rising: bool = False

    @staticmethod
    def of(measurements: Sequence[Measurement]) -> Series:
        values, step, slack, crowding = np.array(measurements).T
        crowded = crowding.mean() > MAX_CROWDING
        return Series(values, abs(step.mean()), slack.mean(), crowded, bool((step > 0).all()))

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def spread(self) -> Spread:
        bias = self.step + self.slack
        error = float(self.values.std(ddof=1) / np.sqrt(len(self.values)))
        return Spread(self.mean, error, len(self.values), bias, np.inf if self.crowded else bias)

    @property
    def error(self) -> float:
        """Half the width of the 95% interval."""
        return self.spread.interval(0.95)[1] - self.mean


@dataclass
class Budget:
    """How many runs of the program one estimate may take, and how many are left in all."""

    each: int
    left: int


class Refiner:
    """An estimator, with its replicates at the finest resolution reached so far."""

    def __init__(
        self,
        estimator: Estimator,
        start: Resolution,
        seed: int,
        budget: Budget,
        n_jobs: int | None,
        essential: bool,
    ) -> None:
        self.estimator, self.seed, self.budget, self.n_jobs = estimator, seed, budget, n_jobs
        self.resolution = start
        # Until it is measured, the value could be anything.
        self.series = {"split": Series(np.zeros(REPLICATES), 0.0, 0.0, crowded=True)}
        if essential or self._affordable(start):
            self._measure(start)

    def refine(self, name: str, tol: float) -> bool:
        """Turn whichever dial the error calls for. Return False if the budget does not allow it."""
        series, (inner, outer) = self.series[name], self.resolution
        # The error that more people would lower, as against the bias that the step shows.
        chance = replace(series, step=0.0, crowded=False).error
        options = [Resolution(inner + 1, outer)] if series.crowded or series.step > chance else []
        if not series.crowded and chance > 2 * tol and not options:
            options.append(Resolution(inner, outer + 2))
        if not series.crowded and (chance > max(tol, series.step) / 2 or not options):
            options.append(Resolution(inner, outer + 1))
        now = self.estimator.runs(self.resolution)
        for option in options:
            if self.estimator.runs(option) != now and self._affordable(option):
                self._measure(option)
                return True
        return False

    def _affordable(self, resolution: Resolution) -> bool:
        block, count = self.estimator.runs(resolution)
        allowed = min(self.budget.each, self.budget.left)
        return block <= _MAX_RUNS_IN_A_BLOCK and REPLICATES * block * count <= allowed

    def _measure(self, resolution: Resolution) -> None:
        block, count = self.estimator.runs(resolution)
        self.budget.left -= REPLICATES * block * count
        seeds = [[self.seed, index] for index in range(REPLICATES)]
        replicates = list(each(partial(self.estimator, resolution), seeds, self.n_jobs))
        self.resolution = resolution
        self.series = {name: Series.of([own[name] for own in replicates]) for name in replicates[0]}
