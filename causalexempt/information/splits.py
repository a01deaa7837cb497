"""Definition 7: the minimum over splits U = (U_a, U_b) of Uni((Z, U_a) : (Y, U_b) | X_c)."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from causalexempt.clock import OutOfTime
from causalexempt.errors import CausalExemptError
from causalexempt.information.solver.solve import certify
from causalexempt.progress import progress

MAX_LISTED_LATENTS = 12
# A bound from a partial split only prunes, so it need not be tight.
_PRUNING_GAP = 1e-3


@dataclass(frozen=True)
class Minimum:
    """Bounds on the minimum, and the latents of U_a in the split that attains the upper one."""

    lower: float
    upper: float
    u_a: tuple[int, ...]


class SplitBounds(Protocol):
    """What is known so far of one split's value, by proof or by sampling."""

    @property
    def lower(self) -> float: ...

    @property
    def upper(self) -> float: ...

    def refine(self, enough: float) -> bool:
        """Narrow the bounds, or return False. A lower bound above ``enough`` is enough."""


B = TypeVar("B", bound=SplitBounds)


class SplitSearch(Generic[B]):
    """Best-first search: it always works on the least lower bound, until that is within ``tol``.

    A partial split has only its first latents decided. Summing the others out can only lower the
    value (Lemmas 9 and 10), so it bounds all of its completions from below.
    """

    def __init__(
        self, latents: tuple[Any, ...], bounds: Callable[..., B], tol: float, tie: float = 0.0
    ) -> None:
        self.latents, self.bounds, self.tol, self.tie = latents, bounds, tol, tie
        self.splits: dict[tuple[Any, ...], B] = {}
        # An entry is a lower bound, minus the number decided, U_a, the parent's bound, and bounds.
        self._queue: list[tuple[float, int, tuple[Any, ...], float, B]] = []
        self.stalled = np.inf

    def open(self, u_a: tuple[Any, ...], decided: int | None = None, floor: float = 0.0) -> B:
        """Add a split to the search, if it is new."""
        whole = decided in (None, len(self.latents))
        if whole and u_a in self.splits:
            return self.splits[u_a]
        known = self.latents[:decided]
        bounds = self.bounds(u_a, tuple(latent for latent in known if latent not in u_a))
        if whole:
            self.splits[u_a] = bounds
        heapq.heappush(self._queue, (floor, -len(known), u_a, floor, bounds))
        return bounds

    @property
    def best(self) -> tuple[Any, ...]:
        """The first split whose upper bound is the least, up to ``tie``."""
        least = min(bounds.upper for bounds in self.splits.values())
        return next(u_a for u_a, own in self.splits.items() if own.upper <= least + self.tie)

    @property
    def lower(self) -> float:
        return min([self.stalled, *(max(floor, own.lower) for *_, floor, own in self._queue)])

    def run(self) -> None:
        queue, upper, done = self._queue, self.splits[self.best].upper, 0.0
        with progress("Searching splits", 1) as advance:
            while queue and queue[0][0] < upper - self.tol:
                bound, depth, u_a, floor, bounds = entry = queue[0]
                if bound != max(floor, bounds.lower) or bounds.refine(upper - self.tol):
                    heapq.heapreplace(queue, (max(floor, bounds.lower), *entry[1:]))
                    upper = self.splits[self.best].upper if u_a in self.splits else upper
                elif -heapq.heappop(queue)[1] == len(self.latents):
                    self.stalled = min(self.stalled, bound)
                else:
                    for child in (u_a, (*u_a, self.latents[-depth])):
                        self.open(child, 1 - depth, bound)
                # How near the least lower bound has come is the measure of progress.
                now = max(done, min(bound / (upper - self.tol), 0.99) if upper > self.tol else 0)
                advance(now - done)
                done = now


@dataclass(frozen=True)
class SplitProblem:
    """The joint tables ``output[z, *u, a]`` and ``critical[z, *u, b]`` over the latents to split.

    Latents that are in U_b for certain are already part of the symbols ``a``. The others are named
    by their axis, counting from 1.
    """

    output: np.ndarray
    critical: np.ndarray

    @property
    def latents(self) -> range:
        return range(1, self.output.ndim - 1)

    def value(
        self, u_a: Sequence[int], u_b: Sequence[int], tol: float, give_up_above: float = np.inf
    ) -> tuple[float, float]:
        """Bracket Uni((Z, U_a) : (Y, U_b) | X_c). A latent in neither part is summed out."""
        rest = [latent for latent in self.latents if latent not in u_a and latent not in u_b]
        rows = int(np.prod([self.output.shape[axis] for axis in (0, *u_a)]))
        output = self.output.sum(tuple(rest), keepdims=True) if rest else self.output
        p_ta = output.transpose(0, *u_a, *u_b, *rest, -1).reshape(rows, -1)
        p_tb = self.critical.sum((*u_b, *rest)).reshape(rows, -1)
        return certify(p_ta, p_tb, tol, give_up_above)

    def minimum(self, tol: float) -> Minimum:
        """Branch and bound, until it is done or the time is up."""
        search = SplitSearch(tuple(self.latents), partial(_Solved, self, tol), tol, tie=tol / 2)
        for u_a in ((), tuple(self.latents)):
            search.open(u_a).refine(np.inf)
        search.open((), decided=0)
        with suppress(OutOfTime):
            search.run()
        upper = search.splits[search.best].upper
        return Minimum(min(search.lower, upper), upper, search.best)


@dataclass
class _Solved:
    problem: SplitProblem
    tol: float
    u_a: tuple[int, ...]
    u_b: tuple[int, ...]
    lower: float = 0.0
    upper: float = np.inf

    def refine(self, enough: float) -> bool:
        left = len(self.problem.latents) - len(self.u_a) - len(self.u_b)
        # With one latent left, two whole splits cost about as much as their bound would.
        if self.upper < np.inf or left == 1 or (left and not self.u_a + self.u_b):
            return False
        gap = _PRUNING_GAP if left else self.tol
        self.lower, self.upper = self.problem.value(self.u_a, self.u_b, gap, enough)
        return True


def every_split(latents: Sequence[str]) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Each ``(u_a, u_b)``, from the smallest U_a to the largest."""
    for size in range(len(latents) + 1):
        for u_a in combinations(latents, size):
            yield u_a, tuple(latent for latent in latents if latent not in u_a)


def check_listable(count: int) -> None:
    if count > MAX_LISTED_LATENTS:
        raise CausalExemptError(
            f'splits="all" lists 2^n splits and takes up to {MAX_LISTED_LATENTS} latents; this '
            f'model has {count}. Use splits="best", which finds the same minimum.'
        )
