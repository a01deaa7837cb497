"""Replicate an estimator on independent scrambles, and refine it until it is accurate enough."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.estimators import Levels, Resolution
from causalexempt.audits.sampling.replicate import REPLICATES, Replicate
from causalexempt.clock import OutOfTime, until
from causalexempt.estimates.intervals import Simulated
from causalexempt.parallel import each

# Past this share of probability on single draws, an estimate can be far too low and not show it.
MAX_SINGLETON_SHARE = 0.3
_MAX_RUNS_IN_A_BLOCK = 2**23
# The factor by which the bias falls from one level to the next. It is taken to fall no faster than
# a smooth quadrature's error, and no slower than Monte Carlo's (Giles 2015, section 3.3).
_FASTEST, _SLOWEST = 1 / 4, 2**-0.5


class Estimator(Protocol):
    """Gives one replicate's measurements, at a resolution and at some coarser inner levels.

    ``runs`` is its cost, as the runs of the program in a block and the number of blocks. ``at`` is
    the same estimator at another draw of the parameters.
    """

    def runs(self, resolution: Resolution) -> tuple[int, int]: ...

    def at(self, query: CausalQuery, resolution: Resolution, replicate: Replicate) -> Self: ...

    def __call__(self, resolution: Resolution, replicate: Replicate, levels: int) -> Levels: ...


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
        values, slack = measured[..., 0], float(measured[:, 0, 1].mean())
        steps = -np.diff(values, axis=1)
        last, before = [*steps.mean(axis=0), 0.0, 0.0][:2]
        noise = steps[:, :1].std() / np.sqrt(len(steps) - 1) if steps.size else 0.0
        growing = last > max(before, 2 * noise + slack) and before >= 0
        bounded = (
            steps.shape[1] > 1 and not growing and measured[:, 0, 2].mean() <= MAX_SINGLETON_SHARE
        )
        rate = np.clip(last / before, _FASTEST, _SLOWEST) if last * before > 0 else _SLOWEST
        left = max(abs(last), rate * abs(before)) * rate / (1 - rate)
        if not bounded:
            return Replicates(values[:, 0], left if last < 0 else 0.0, slack, bounded=False)
        if last * before > 0:
            return Replicates(values[:, 0] + np.sign(last) * left, left, slack)
        return Replicates(values[:, 0], max(abs(last), _FASTEST * abs(before)), slack)

    @property
    def mean(self) -> float:
        return float(np.maximum(self.values.mean(), 0))

    @cached_property
    def uncertainty(self) -> Simulated:
        """The t interval of the mean, widened by the bias and the slack."""
        error, both = self.values.std(ddof=1) / np.sqrt(len(self.values)), self.bias + self.slack
        return Simulated(
            self.mean, float(error), len(self.values), both, both if self.bounded else np.inf
        )

    @cached_property
    def sampling_error(self) -> float:
        """The part of the error that more people would lower: the t interval and the slack."""
        return Replicates(self.values, 0.0, self.slack).uncertainty.interval(0.95)[1] - self.mean

    @property
    def error(self) -> float:
        """Half the width of the 95% interval."""
        return self.sampling_error + self.bias if self.bounded else np.inf


@dataclass
class Budget:
    """How many runs of the model one estimate may take, and how many are left in all."""

    each: float
    left: float

    def spend(self, estimator: Estimator, resolution: Resolution, times: int) -> bool:
        block, count = estimator.runs(resolution)
        if block > _MAX_RUNS_IN_A_BLOCK or times * block * count > min(self.each, self.left):
            return False
        self.left -= times * block * count
        return True


class Refiner:
    """Runs an estimator at ever finer resolutions, and keeps the finest levels."""

    #: The numbers of its replicates, and how many inner levels it keeps.
    numbers = range(REPLICATES)
    levels = 3

    def __init__(
        self, estimator: Any, query: CausalQuery, start: Resolution, budget: Budget
    ) -> None:
        self.estimator, self.query, self.budget = estimator, query, budget
        self.resolution, self.measured = start, dict[str, np.ndarray]()
        self.replicates: dict[str, Any] = {}

    @property
    def levels_known(self) -> int:
        return min((own.shape[1] for own in self.measured.values()), default=0)

    def summarise(self, measured: np.ndarray) -> Any:
        return Replicates.of(measured)

    def measure(self, resolution: Resolution, levels: int) -> None:
        """Run every replicate at this resolution, and at ``levels - 1`` inner levels below it.

        Coarser levels that were already measured on the same people are kept.
        """
        replicates = [Replicate(self.query.seed, index) for index in self.numbers]
        work = partial(self.estimator, resolution, levels=levels)
        found = list(each(work, replicates, self.query.n_jobs))
        kept = self.measured if resolution.outer == self.resolution.outer else {}
        for name in found[0][0]:
            new = np.array([[level[name] for level in own] for own in found])
            self.measured[name] = np.hstack([new, kept.get(name, new[:, :0])])[:, : self.levels]
        self.resolution = resolution
        self.replicates = {name: self.summarise(own) for name, own in self.measured.items()}

    def refine(self, name: str, tol: float) -> bool:
        """Raise the inner resolution if bias dominates the error, and otherwise the outer one.

        It returns False if the budget or the time allows neither.
        """
        now, (inner, outer) = self.replicates.get(name), self.resolution
        options = [(self.resolution, 1)]
        if now is not None:
            finer = not now.bounded or now.bias > now.sampling_error
            options = [(Resolution(inner + 1, outer), 1)] if finer else []
            # Four times the people halve the error, which saves a round if it is far too large.
            steps = [2, 1] if now.sampling_error > 2 * tol and not finer else [1]
            if now.bounded and (not finer or now.sampling_error > max(tol, now.bias) / 2):
                options += [(Resolution(inner, outer + step), self.levels) for step in steps]
        for resolution, levels in options:
            if self.budget.spend(self.estimator, resolution, len(self.numbers)):
                with suppress(OutOfTime), until(self.query.end):
                    self.measure(resolution, levels)
                    return True
        return False

    def refine_to(self, name: str, tol: float) -> None:
        """Refine until a quantity's error is within ``tol``, or work or time runs out."""
        while name not in self.replicates or self.replicates[name].error > tol:
            if not self.refine(name, tol):
                break
