"""Enumerate every setting of finitely many latents.

A finite site behaves the same throughout any interval of (0, 1) that none of its CDF values cuts.
So each latent is cut at all the CDF values that it meets, and one point stands for each interval.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from scipy.special import ndtri

from causalexempt.errors import CausalExemptError
from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.sites import Latent, Values

T = TypeVar("T")

# CDF values closer than this are one value, summed in two orders: about 18 times float64's
# epsilon.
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
        self.structure = structure
        self._edges = dict.fromkeys(latents, np.array([0.0, 1.0]))
        self._stale = False

    @property
    def probabilities(self) -> list[np.ndarray]:
        return [np.diff(edges) for edges in self._edges.values()]

    @property
    def size(self) -> int:
        return prod(map(len, self.probabilities))

    def run(self, noise: Any, do: Values, want: Collection[str]) -> Values:
        """Run the model, and cut the latents at any CDF value that is new."""
        watch = {latent.site: partial(self._cut, latent.site) for latent in self._edges}
        return self.structure.run(noise, do, want, watch=watch)

    def chunks(self, size: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield settings in C order, as their positions, their noise and their probabilities."""
        # A copy, since a run on one chunk may cut the latents further.
        by_latent = dict(self._edges)
        total = self.size
        for start in range(0, total, size):
            stop = min(start + size, total)
            noise = np.zeros((self.structure.noise_size, stop - start))
            weights = np.ones(stop - start)
            stride = total
            for latent, edges in by_latent.items():
                widths = np.diff(edges)
                stride //= len(widths)
                cell = _digits(start, stop, stride, len(widths))
                noise[latent.rows.start] = ndtri((edges[1:] + edges[:-1]) / 2)[cell]
                weights *= widths[cell]
            yield slice(start, stop), noise, weights

    def settle(self, sweep: Callable[[], T]) -> T:
        """Repeat a sweep over the chunks until one reveals nothing new, and return that one."""
        while True:
            self._stale = False
            result = sweep()
            if not self._stale:
                return result

    def _cut(self, name: str, steps: np.ndarray) -> None:
        site = self.structure.sites[name]
        by_latent = np.hsplit(steps.reshape(-1, steps.shape[-1]), len(site.latents))
        for latent, part in zip(site.latents, by_latent, strict=True):
            if latent not in self._edges:
                continue
            edges = self._edges[latent]
            met = np.unique(site.cdf_values(part))
            met = met[(met > 0) & (met < 1)]
            above = edges.searchsorted(met)
            new = met[np.minimum(edges[above] - met, met - edges[above - 1]) > _SLIVER]
            if new.size:
                self._edges[latent] = np.union1d(edges, new[np.diff(new, prepend=0) > _SLIVER])
                self._stale = True


def _digits(start: int, stop: int, stride: int, base: int) -> np.ndarray:
    """``(i // stride) % base`` for i in range(start, stop), without dividing every i."""
    blocks = np.arange(start // stride, (stop - 1) // stride + 1)
    bounds = np.clip(np.append(blocks, blocks[-1] + 1) * stride, start, stop)
    return np.repeat(blocks % base, np.diff(bounds))
