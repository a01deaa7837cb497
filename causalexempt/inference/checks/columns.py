"""A column of any type as a few dozen bins, so that one test serves for all and is bounded."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

_BINS = 64
_SCORED_LEVELS = 8


@dataclass(frozen=True)
class CheckedColumn:
    """The bin of each real and each simulated person.

    Attributes
    ----------
    labels
        For a nominal column, each level, the commonest first. Otherwise each cut, as ``<= 2.5``.
    """

    name: str
    sites: tuple[str, ...]
    nominal: bool
    labels: Sequence[str]
    real: np.ndarray
    simulated: np.ndarray

    @property
    def bins(self) -> int:
        return len(self.labels) if self.nominal else len(self.labels) + 1

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Functions of the bin whose correlations are tested."""
        if self.nominal:
            levels = zip(self.labels[:_SCORED_LEVELS], np.eye(self.bins), strict=False)
            return {f"{self.name} {label}": indicator for label, indicator in levels}
        if self.bins <= 2:
            return {self.name: np.arange(self.bins, dtype=float)}
        return {self.name: self._ranks, f"extremes of {self.name}": self._ranks**2}

    @cached_property
    def curves(self) -> list[np.ndarray]:
        """Functions of the bin that a regression may use to adjust for this column."""
        if self.nominal or self.bins <= 2:
            return list(np.eye(self.bins)[: self.bins - 1])
        normal = ndtri((self._ranks + 1) / 2)
        return [normal, normal**2, *(self._ranks**power for power in range(1, 6))][: self.bins - 1]

    @cached_property
    def _ranks(self) -> np.ndarray:
        """The middle rank of each bin, from -1 to 1."""
        counts = np.bincount(np.concatenate([self.real, self.simulated]), minlength=self.bins)
        return (2 * counts.cumsum() - counts) / counts.sum() - 1


def nominal_column(
    name: str,
    sites: tuple[str, ...],
    real: np.ndarray,
    simulated: np.ndarray,
    labels: Sequence[Hashable],
) -> CheckedColumn:
    pooled = np.nan_to_num(np.concatenate([real, simulated]), nan=-1).astype(np.int64)
    levels, index, counts = np.unique(pooled, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    names = [f"= {labels[k] if 0 <= k < len(labels) else k}" for k in levels[order[:_BINS]]]
    codes = np.minimum(np.argsort(order), _BINS)[index]
    if len(levels) > _BINS:
        names.append("at a rarer level")
    return CheckedColumn(name, sites, True, names, codes[: len(real)], codes[len(real) :])


def ordered_column(
    name: str,
    sites: tuple[str, ...],
    real: np.ndarray,
    simulated: np.ndarray,
    labels: Sequence[Hashable] = (),
) -> CheckedColumn:
    pooled = np.concatenate([real, simulated])
    pooled = np.sort(pooled[np.isfinite(pooled)])
    # Values that differ only by the digits that a file keeps must fall on one side of each cut.
    margin = 1e-6 * np.minimum(np.abs(pooled[1:]), pooled.std() if len(pooled) else 0)
    gaps = np.flatnonzero(np.diff(pooled) > margin)
    if len(gaps) >= _BINS:
        near = np.searchsorted(gaps, np.arange(1, _BINS) * len(pooled) / _BINS)
        gaps = gaps[np.unique(np.clip([near - 1, near], 0, len(gaps) - 1))]
        gaps = gaps[np.diff(gaps, prepend=-2) > 1]
    cuts = _between_roundings((pooled[gaps] + pooled[gaps + 1]) / 2, real)
    below = np.unique(np.searchsorted(pooled, cuts, side="right"))
    tops = pooled[below[(below > 0) & (below < len(pooled))] - 1]
    names = [f"<= {labels[int(top)] if labels else format(top, '.5g')}" for top in tops]
    real, simulated = np.searchsorted(tops, real), np.searchsorted(tops, simulated)
    return CheckedColumn(name, sites, False, names, real, simulated)


def _between_roundings(cuts: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Move a cut that lies between two repeated values to halfway.

    A grade kept to one decimal is then compared with a continuous model as if that were rounded.
    """
    values, counts = np.unique(real[np.isfinite(real)], return_counts=True)
    if len(values) < 8:
        # So few values are not the rounding of anything that a continuous model describes.
        return cuts
    after = np.clip(np.searchsorted(values, cuts), 1, len(values) - 1)
    low, high = values[after - 1], values[after]
    rounded = (low < cuts) & (cuts < high) & (counts[after - 1] > 1) & (counts[after] > 1)
    step = np.median(np.diff(values[counts > 1])) if rounded.any() else 0
    rounded &= np.isclose(high - low, step, rtol=0.5, atol=0)
    return np.where(rounded, (low + high) / 2, cuts)
