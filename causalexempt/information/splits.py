"""Definition 7: the minimum over splits U = (U_a, U_b) of Uni((Z, U_a) : (Y, U_b) | X_c)."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.solve import certify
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
        """Branch and bound, best bound first.

        Summing out the undecided latents can only lower the value (Lemmas 9 and 10), so a partial
        split bounds all of its completions from below.
        """
        count = len(self.latents)
        ends = {end: self.value(end, self._rest(end), tol) for end in ((), tuple(self.latents))}
        best = min(ends, key=lambda end: (ends[end][1] - (0 if end else tol), len(end)))
        upper, lower = ends[best][1], min(bracket[0] for bracket in ends.values())
        queue: list[tuple[float, int, tuple[int, ...]]] = [(0.0, 0, ())]
        with progress("Searching splits", 2**count) as advance:
            while queue and queue[0][0] < upper - tol:
                bound, depth, u_a = heapq.heappop(queue)
                decided = -depth
                if decided == count:
                    advance(1)
                    if u_a in ends:
                        continue
                    low, high = self.value(u_a, self._rest(u_a), tol, upper - tol)
                    lower = min(lower, max(low, bound))
                    if high < upper - tol / 2:
                        best, upper = u_a, high
                    continue
                for child in (u_a, (*u_a, decided + 1)):
                    # With one latent left, two leaves cost about as much as their bound would.
                    if decided + 2 < count:
                        u_b = [axis for axis in range(1, decided + 2) if axis not in child]
                        low = max(bound, self.value(child, u_b, _PRUNING_GAP, upper - tol)[0])
                    else:
                        low = bound
                    heapq.heappush(queue, (low, depth - 1, child))
        return Minimum(min(lower, *(entry[0] for entry in queue), upper), upper, best)

    def _rest(self, u_a: Sequence[int]) -> list[int]:
        return [latent for latent in self.latents if latent not in u_a]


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
