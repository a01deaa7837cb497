"""Enumerate every setting of finitely many latents.

A finite site behaves the same throughout any interval of (0, 1) that none of its CDF values cuts.
So each latent is cut at all the CDF values that it meets, and one point stands for each interval.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import prod
from sys import maxsize
from typing import Any, TypeVar

import numpy as np
from scipy.special import ndtri

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.structure.rules import Rule, under
from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.sites import Latent, Values, count_draws, take

T = TypeVar("T")

# CDF values closer than this are one value, summed in two orders: about 18 times float64's
# epsilon.
_SLIVER = 4e-15


class NotEnumerableError(CausalExemptError):
    """The model has continuous latents, or too many settings to list."""


class Grid:
    """The intervals of some latents, refined as runs of the program reveal new CDF values.

    Given ``theta``, whose first axis is draws of the parameters, each draw has its own intervals.
    Noise and weights then have the axes ``(draw, person)``, and all draws are run at once. A draw
    with fewer intervals than another repeats its last, with no weight.
    """

    def __init__(
        self, structure: StructuralModel, latents: Sequence[Latent], theta: Values | None = None
    ) -> None:
        for latent in latents:
            site = structure.sites[latent.site]
            if not site.finite:
                kind = "the Gumbel coupling" if site.levels else f"a {site.family} distribution"
                raise NotEnumerableError(
                    f"Site {site.name!r} has {kind}, so its settings cannot be listed."
                )
        self.structure = structure
        self.theta = take(theta or {}, np.s_[:, None])
        self.draws = count_draws(self.theta)
        self._edges = {latent: [np.array([0.0, 1.0])] * self.draws for latent in latents}
        self._stale = False

    def probabilities(self, draw: int) -> list[np.ndarray]:
        return [np.diff(edges[draw]) for edges in self._edges.values()]

    @property
    def shape(self) -> list[int]:
        """The most intervals that each latent has in any draw."""
        return [max(map(len, edges)) - 1 for edges in self._edges.values()]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def run(
        self, noise: Any, do: Values, want: Collection[str], rules: Sequence[Rule] = ()
    ) -> Values:
        """Run the model under any rules, and cut the latents at any CDF value that is new."""
        structure = under(self.structure, rules)
        drawn = filter(self._edges.__contains__, structure.latents)
        watch = {latent.site: partial(self._cut, latent.site) for latent in drawn}
        return structure.run(noise, do, want, self.theta, watch)

    def chunks(self, size: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield settings in C order, as their positions, their noise and their probabilities.

        A chunk has about ``size`` people in all draws together.
        """
        # A run on one chunk may cut the latents further, so their intervals are taken first.
        intervals = {latent: _intervals(edges) for latent, edges in self._edges.items()}
        total = self.size
        step = max(size // self.draws, 1)
        kept = slice(None) if self.theta else 0
        for start in range(0, total, step):
            stop = min(start + step, total)
            noise = np.zeros((self.structure.noise_size, self.draws, stop - start))
            weights = np.ones(noise.shape[1:])
            stride = total
            for latent, (middles, widths) in intervals.items():
                stride //= widths.shape[1]
                cell = np.arange(start, stop) // stride % widths.shape[1]
                noise[latent.rows.start] = middles[:, cell]
                weights *= widths[:, cell]
            yield slice(start, stop), noise[:, kept], weights[kept]

    def listed(
        self, work: Callable[[np.ndarray, np.ndarray], T], most: float, at_once: int = maxsize
    ) -> list[T]:
        """``work(noise, weights)`` of each settled chunk, if there are at ``most`` settings."""

        def sweep() -> list[T]:
            if self.size > most:
                sites = dict.fromkeys(latent.site for latent in self._edges)
                raise NotEnumerableError(
                    f"The noise of {quoted(sites)} has too many settings to list."
                )
            return [work(noise, weights) for _, noise, weights in self.chunks(at_once)]

        return self.settle(sweep)

    def settle(self, sweep: Callable[[], T]) -> T:
        """Repeat a sweep over the chunks until one reveals nothing new, and return that one."""
        while True:
            self._stale = False
            result = sweep()
            if not self._stale:
                return result

    def _cut(self, name: str, steps: np.ndarray) -> None:
        site = self.structure.sites[name]
        by_draw = steps[None]
        if self.theta:
            by_draw = np.moveaxis(steps + np.zeros((self.draws, 1, 1)), -3, 0)
        by_latent = np.dsplit(by_draw.reshape(self.draws, -1, steps.shape[-1]), len(site.latents))
        for latent, parts in zip(site.latents, by_latent, strict=True):
            for draw, edges in enumerate(self._edges.get(latent, ())):
                met = np.unique(site.cdf_values(parts[draw]))
                met = met[(met > 0) & (met < 1)]
                above = edges.searchsorted(met)
                new = met[np.minimum(edges[above] - met, met - edges[above - 1]) > _SLIVER]
                if new.size:
                    apart = np.diff(new, prepend=0) > _SLIVER
                    self._edges[latent][draw] = np.union1d(edges, new[apart])
                    self._stale = True


def _intervals(edges: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The noise that stands for each interval, and its probability: ``(draw, interval)``."""
    padded = np.ones((len(edges), max(map(len, edges))))
    for row, cuts in zip(padded, edges, strict=True):
        row[: len(cuts)] = cuts
    widths = np.diff(padded)
    middles = (padded[:, 1:] + padded[:, :-1]) / 2 * (widths > 0)
    return ndtri(np.maximum.accumulate(middles, axis=1)), widths
