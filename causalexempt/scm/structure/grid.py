"""Enumerate every setting of finitely many latents.

A finite site behaves the same throughout any interval of (0, 1) that none of its CDF values cuts.
So each latent is cut at all the CDF values that it meets, and one point stands for each interval.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from scipy.special import ndtri

from causalexempt.errors import CausalExemptError
from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.sites import Latent, Site, Values

T = TypeVar("T")

# CDF values closer than this are one value, summed in two orders.
_SLIVER = 4e-15


class NotEnumerableError(CausalExemptError):
    """The model has continuous latents, or too many settings to list."""


class Grid:
    """The intervals of some latents, refined as runs of the program reveal new CDF values."""

    def __init__(self, structure: StructuralModel, latents: Sequence[Latent]) -> None:
        for latent in latents:
            site = structure.sites[latent.site]
            if not site.finite:
                kind = "the Gumbel coupling" if site.levels else f"a {site.family} distribution"
                raise NotEnumerableError(
                    f"Site {site.name!r} has {kind}, so its settings cannot be listed."
                )
        self.structure, self.latents = structure, tuple(latents)
        self._edges = {latent.name: np.array([0.0, 1.0]) for latent in latents}
        self._stale = False

    @property
    def probabilities(self) -> list[np.ndarray]:
        return [np.diff(edges) for edges in self._edges.values()]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) - 1 for edges in self._edges.values())

    @property
    def size(self) -> int:
        return prod(self.shape)

    def run(self, noise: Any, do: Values, want: Collection[str]) -> Values:
        """Run the model, and cut the latents at any CDF value that is new."""
        sites = (self.structure.sites[latent.site] for latent in self.latents)
        watch = {site.name: partial(self._meet, site) for site in sites}
        return self.structure.run(noise, do, want, watch=watch)

    def chunks(self, size: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield settings in C order, as their positions, their noise and their probabilities."""
        edges, total = list(self._edges.values()), self.size
        for start in range(0, total, size):
            stop = min(start + size, total)
            noise = np.zeros((self.structure.noise_size, stop - start))
            weights, stride = np.ones(stop - start), total
            for latent, edge in zip(self.latents, edges, strict=True):
                stride //= len(edge) - 1
                cell = _digits(start, stop, stride, len(edge) - 1)
                noise[latent.rows.start] = ndtri((edge[1:] + edge[:-1]) / 2)[cell]
                weights *= np.diff(edge)[cell]
            yield slice(start, stop), noise, weights

    def settle(self, sweep: Callable[[], T]) -> T:
        """Repeat a sweep over the chunks until one reveals nothing new, and return that one."""
        while True:
            self._stale = False
            result = sweep()
            if not self._stale:
                return result

    def _meet(self, site: Site, steps: np.ndarray) -> None:
        by_latent = np.split(steps.reshape(-1, steps.shape[-1]), len(site.latents), axis=1)
        for latent, met in zip(site.latents, by_latent, strict=True):
            if latent.name in self._edges:
                self._cut(latent.name, site.cdf_values(met))

    def _cut(self, name: str, met: np.ndarray) -> None:
        edges = self._edges[name]
        met = np.unique(met[(met > 0) & (met < 1)])
        above = np.searchsorted(edges, met)
        new = met[np.minimum(edges[above] - met, met - edges[above - 1]) > _SLIVER]
        if new.size:
            self._edges[name] = np.union1d(edges, new[np.diff(new, prepend=0) > _SLIVER])
            self._stale = True


def _digits(start: int, stop: int, stride: int, base: int) -> np.ndarray:
    """``(i // stride) % base`` for i in range(start, stop), without dividing every i."""
    blocks = np.arange(start // stride, (stop - 1) // stride + 1)
    bounds = np.clip(np.append(blocks, blocks[-1] + 1) * stride, start, stop)
    return np.repeat(blocks % base, np.diff(bounds))
