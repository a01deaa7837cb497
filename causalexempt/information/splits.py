"""Definition 7: the minimum over splits U = (U_a, U_b) of Uni((Z, U_a) : (Y, U_b) | X_c)."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import prod
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from causalexempt.information.solver.solve import certify
from causalexempt.work import OutOfTime, progress

# A bound from a partial split only prunes, so it need not be tight.
_PRUNING_GAP = 1e-3

#: Some latents, by axis or by name.
Latents = tuple[Any, ...]


class LeastSplit(NamedTuple):
    """Bounds on the minimum, and the latents of U_a in the split that attains the upper one."""

    lower: float
    upper: float
    u_a: Latents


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
        self, latents: Latents, bounds: Callable[..., B], tol: float, tie: float = 0.0
    ) -> None:
        self.latents = latents
        self.bounds = bounds
        self.tol = tol
        self.tie = tie
        self.splits: dict[Latents, B] = {}
        # An entry is a lower bound, minus the number decided, U_a, the parent's bound, and bounds.
        self._queue: list[tuple[float, int, Latents, float, B]] = []
        #: The least lower bound among the whole splits that can be refined no further.
        self.stalled = np.inf

    def open(self, u_a: Latents, decided: int | None = None, floor: float = 0.0) -> None:
        """Add a split to the search, if it is new."""
        known = self.latents[:decided]
        is_whole = known == self.latents
        if is_whole and u_a in self.splits:
            return
        bounds = self.bounds(u_a, tuple(latent for latent in known if latent not in u_a))
        if is_whole:
            self.splits[u_a] = bounds
        heapq.heappush(self._queue, (floor, -len(known), u_a, floor, bounds))

    @property
    def best(self) -> Latents:
        """The first split whose upper bound is the least, up to ``tie``."""
        least = min(bounds.upper for bounds in self.splits.values())
        return next(u_a for u_a, bounds in self.splits.items() if bounds.upper <= least + self.tie)

    @property
    def lower(self) -> float:
        return min([self.stalled, *(max(floor, bounds.lower) for *_, floor, bounds in self._queue)])

    def run(self) -> None:
        queue = self._queue
        enough = self.splits[self.best].upper - self.tol
        done = 0.0
        with progress("Searching splits", 1) as advance:
            while queue and queue[0][0] < enough:
                bound, depth, u_a, floor, bounds = entry = queue[0]
                if bound != max(floor, bounds.lower) or bounds.refine(enough):
                    heapq.heapreplace(queue, (max(floor, bounds.lower), *entry[1:]))
                    if u_a in self.splits:
                        enough = self.splits[self.best].upper - self.tol
                elif -heapq.heappop(queue)[1] == len(self.latents):
                    self.stalled = min(self.stalled, bound)
                else:
                    for child in (u_a, (*u_a, self.latents[-depth])):
                        self.open(child, 1 - depth, bound)
                # How near the least lower bound has come is the measure of progress.
                share = min(bound / enough, 0.99) if enough > 0 else 0
                advance(max(share - done, 0))
                done = max(done, share)


@dataclass(frozen=True)
class SplitTables:
    """The joint tables ``output[z, *u, a]`` and ``critical[z, *u, b]`` over the latents to split.

    Latents that are in U_b for certain are already part of the symbols ``a``. The others are named
    by their axis, counting from 1.
    """

    output: np.ndarray
    critical: np.ndarray

    @property
    def latents(self) -> Latents:
        return tuple(range(1, self.output.ndim - 1))

    def value(
        self, u_a: Sequence[int], u_b: Sequence[int], tol: float, give_up_above: float = np.inf
    ) -> tuple[float, float]:
        """Bracket Uni((Z, U_a) : (Y, U_b) | X_c). A latent in neither part is summed out."""
        rest = tuple(latent for latent in self.latents if latent not in (*u_a, *u_b))
        rows = prod(self.output.shape[axis] for axis in (0, *u_a))
        output = self.output.sum(rest, keepdims=True)
        p_ta = output.transpose(0, *u_a, *u_b, *rest, -1).reshape(rows, -1)
        p_tb = self.critical.sum((*u_b, *rest)).reshape(rows, -1)
        return certify(p_ta, p_tb, tol, give_up_above)

    def minimum(self, tol: float, names: Sequence[Any]) -> LeastSplit:
        """Branch and bound, until it is done or the time is up. U_a is given by these ``names``."""
        search = SplitSearch(self.latents, partial(_ProvenBounds, self, tol), tol, tie=tol / 2)
        for u_a in ((), self.latents):
            search.open(u_a)
            search.splits[u_a].refine(np.inf)
        search.open((), decided=0)
        with suppress(OutOfTime):
            search.run()
        upper = search.splits[search.best].upper
        u_a = tuple(names[axis - 1] for axis in search.best)
        return LeastSplit(min(search.lower, upper), upper, u_a)


@dataclass
class _ProvenBounds:
    tables: SplitTables
    tol: float
    u_a: Latents
    u_b: Latents
    lower: float = 0.0
    upper: float = np.inf

    def refine(self, enough: float) -> bool:
        left = len(self.tables.latents) - len(self.u_a) - len(self.u_b)
        # With one latent left, two whole splits cost about as much as their bound would.
        if self.upper < np.inf or left == 1 or (left and not self.u_a + self.u_b):
            return False
        gap = _PRUNING_GAP if left else self.tol
        self.lower, self.upper = self.tables.value(self.u_a, self.u_b, gap, enough)
        return True


def every_split(latents: Sequence[Any]) -> Iterator[tuple[Latents, Latents]]:
    """Each ``(u_a, u_b)``, from the smallest U_a to the largest."""
    for size in range(len(latents) + 1):
        for u_a in combinations(latents, size):
            yield u_a, tuple(latent for latent in latents if latent not in u_a)
