"""Replicate an estimator on independent scrambles, and refine it until it is accurate enough."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from causalexempt.audits.sampling.estimators import PopulationEstimator, Resolution, SplitEstimator
from causalexempt.audits.sampling.grid import GridEstimator
from causalexempt.audits.sampling.people import REPLICATES, Replicate
from causalexempt.estimates.intervals import Simulated
from causalexempt.work import OutOfTime, each, until

# Past this share of probability on single draws, an estimate can be far too low and not show it.
# It is not derived: the coverage of the intervals is checked by simulation, in docs/benchmarks.md.
MAX_SINGLETON_SHARE = 0.3
#: Two steps between levels give the rate at which the bias falls.
LEVELS = 3
# A limit on memory.
_MAX_RUNS_IN_A_BLOCK = 2**23
# The factor by which the bias falls from one level to the next. It is taken to fall no faster than
# a smooth quadrature's error, and no slower than Monte Carlo's (Giles 2015, section 3.3).
_FASTEST = 1 / 4
_SLOWEST = 2**-0.5

Estimator = PopulationEstimator | SplitEstimator | GridEstimator


@dataclass(frozen=True)
class Replicates:
    """One quantity's estimate in each replicate, with bounds on the errors that they share.

    Attributes
    ----------
    bias
        A bound on the error that a finite inner resolution causes.
    slack
        A bound on the other shared errors, such as the solver's gap.
    bounded
        Whether the interval has an upper end. If not, the estimate is only a lower bound.
    """

    values: np.ndarray
    bias: float = 0.0
    slack: float = 0.0
    bounded: bool = True

    @staticmethod
    def of(measured: np.ndarray) -> Replicates:
        """Richardson extrapolation of ``measured[replicate, level, field]``, finest level first.

        The fields are those of a ``Measurement``. The two steps between three levels give the rate
        at which the bias falls, and so the bias that is left. The values are corrected by that
        much, and all of the correction counts as error.
        """
        finest = measured[:, 0, 0]
        _, slack, singleton_share = measured[:, 0].mean(0)
        slack = max(slack, 0)
        steps = -np.diff(measured[..., 0])
        last, before = [*steps.mean(0), 0.0, 0.0][:2]
        is_steady = last * before > 0
        rate = _SLOWEST
        if is_steady:
            rate = np.clip(last / before, _FASTEST, _SLOWEST)
        left = max(abs(last), rate * abs(before)) * rate / (1 - rate)
        bounded = steps.shape[1] > 1 and singleton_share <= MAX_SINGLETON_SHARE
        if bounded and before >= 0:
            # A value that rises by more at each level, beyond two standard errors, has no limit.
            noise = steps[:, 0].std() / np.sqrt(len(steps) - 1)
            bounded = not last > max(before, 2 * noise + slack)
        if not bounded:
            return Replicates(finest, left if last < 0 else 0.0, slack, bounded=False)
        if is_steady:
            return Replicates(finest + np.sign(last) * left, left, slack)
        return Replicates(finest, max(abs(last), _FASTEST * abs(before)), slack)

    @property
    def mean(self) -> float:
        return float(self.values.mean().clip(0))

    @cached_property
    def uncertainty(self) -> Simulated:
        """The t interval of the mean, widened by the bias and the slack."""
        count = len(self.values)
        standard_error = float(self.values.std(ddof=1) / np.sqrt(count))
        below = float(self.bias + self.slack)
        return Simulated(self.mean, standard_error, count, below, below if self.bounded else np.inf)

    @cached_property
    def sampling_error(self) -> float:
        """The part of the error that more people would lower: the t interval and the slack."""
        return Replicates(self.values, slack=self.slack).error

    @cached_property
    def error(self) -> float:
        """Half the width of the 95% interval."""
        return self.uncertainty.interval()[1] - self.mean


@dataclass
class RunBudget:
    """How many runs of the model are left."""

    left: float


@dataclass
class Refiner:
    """Runs an estimator at ever finer resolutions, and keeps the finest levels.

    Attributes
    ----------
    levels
        How many of those levels an estimate rests on.
    measured
        For each quantity, the array that ``Replicates.of`` takes.
    estimates
        What it makes of each of those.
    """

    estimator: Estimator
    resolution: Resolution
    budget: RunBudget
    replicates: int = REPLICATES
    levels: int = LEVELS
    measured: dict[str, np.ndarray] = field(default_factory=dict)
    estimates: dict[str, Replicates] = field(default_factory=dict)

    def measure(self, resolution: Resolution, levels: int) -> None:
        """Run every replicate at this resolution, and at ``levels - 1`` inner levels below it.

        Coarser levels that were already measured on the same people are kept.
        """
        query = self.estimator.plan.pilot.query
        replicates = [Replicate(query.seed, number) for number in range(self.replicates)]
        work = partial(self.estimator, resolution, levels=levels)
        runs = list(each(work, replicates, query.n_jobs))
        for name in runs[0]:
            measured = np.array([run[name] for run in runs])
            if name in self.measured and resolution.outer == self.resolution.outer:
                measured = np.hstack([measured, self.measured[name]])[:, :LEVELS]
            self.measured[name] = measured
            self.estimates[name] = Replicates.of(measured[:, : self.levels])
        self.resolution = resolution

    def refine(self, name: str, tol: float) -> bool:
        """Raise the inner resolution if bias dominates the error, and otherwise the outer one.

        It returns False if the budget or the time allows neither.
        """
        for resolution in self._next_resolutions(name, tol):
            block, count = self.estimator.runs(resolution)
            runs = self.replicates * block * count
            if block > _MAX_RUNS_IN_A_BLOCK or runs > self.budget.left:
                continue
            self.budget.left -= runs
            # On new people, every level must be measured afresh.
            levels = 1 if resolution.outer == self.resolution.outer else self.levels
            with suppress(OutOfTime), until(self.estimator.plan.pilot.query.end):
                self.measure(resolution, levels)
                return True
        return False

    def is_promising(self, enough: float) -> bool:
        """Whether a split's estimate has an upper end, or soon could, or could soon pass a value.

        Soon is after two more levels, at the pace of the last.
        """
        estimate = self.estimates.get("split")
        if estimate is None or estimate.bounded or self.measured["split"].shape[1] == 1:
            return True
        last, before = self.measured["split"].mean(0)[:2]
        value, _, singleton_share = last + 2 * (last - before)
        highest = max(value, estimate.mean) + estimate.sampling_error
        return highest > enough or singleton_share <= MAX_SINGLETON_SHARE

    def refine_to(self, name: str, tol: float) -> None:
        """Refine until a quantity's error is within ``tol``, or work or time runs out."""
        while self.estimates[name].error > tol and self.refine(name, tol):
            pass

    def _next_resolutions(self, name: str, tol: float) -> Iterator[Resolution]:
        """Those that are worth measuring next, the best first."""
        if name not in self.estimates:
            yield self.resolution
            return
        estimate = self.estimates[name]
        inner, outer = self.resolution
        if not estimate.bounded or estimate.bias > estimate.sampling_error:
            yield Resolution(inner + 1, outer)
            if not estimate.bounded or estimate.sampling_error <= max(tol, estimate.bias) / 2:
                return
        elif estimate.sampling_error > 2 * tol:
            # Four times the people halve the error, which saves a round if it is far too large.
            yield Resolution(inner, outer + 2)
        yield Resolution(inner, outer + 1)
