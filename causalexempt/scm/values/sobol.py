"""Draws that are spread more evenly than independent ones, from scrambled Sobol points."""

import math
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

# SciPy's default precision, at which a point fits in an int32.
_BITS = 30


def ceil_power_of_two(count: float) -> int:
    """Sobol points are balanced only in such numbers."""
    return 1 << (math.ceil(count) - 1).bit_length()


def floor_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def sobol(dimensions: int, count: int, seed: Sequence[int]) -> np.ndarray:
    """Integer points ``(dimensions, count)``. With one seed, more points extend fewer."""
    if not dimensions:
        return np.zeros((0, count), np.int32)
    engine = copy(_scrambled(dimensions, tuple(seed))).reset()
    points = engine.random_base2((count - 1).bit_length())
    return np.ascontiguousarray((points[:count] * 2**_BITS).astype(np.int32).T)


@lru_cache(maxsize=256)
def _scrambled(dimensions: int, seed: tuple[int, ...]) -> Any:
    return scipy.stats.qmc.Sobol(dimensions, bits=_BITS, rng=np.random.default_rng(seed))


def around(centres: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """For each of ``centres[dimension, ...]``, a Sobol net shifted to start at that point."""
    net = sobol(len(centres), count, seed)
    offsets = (net ^ net[:, :1]).reshape(len(centres), *[1] * (centres.ndim - 1), count)
    return centres[..., None] ^ offsets


def shifted(net: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """``(dimension, *shape, point)``: the net under an independent digital shift for each cell."""
    shifts = rng.integers(2**_BITS, size=(len(net), *shape, 1), dtype=np.int32)
    return shifts ^ net.reshape(len(net), *[1] * len(shape), net.shape[1])


def as_uniform(points: np.ndarray) -> np.ndarray:
    return (points + 0.5) / 2**_BITS


def as_noise(points: np.ndarray) -> np.ndarray:
    return scipy.special.ndtri(as_uniform(points))


def noise_in(
    rows: Sequence[int] | np.ndarray, size: int, count: int, seed: Sequence[int]
) -> np.ndarray:
    """``(size, count)``: standard normal noise in these rows, and 0 in the others."""
    noise = np.zeros((size, count))
    noise[rows] = as_noise(sobol(len(rows), count, seed))
    return noise


def resample(log_weights: Tensor, ranks: Tensor) -> Tensor:
    """Resample by the inverse CDF: the index along the last axis at each rank, from 0 to 1."""
    running = log_weights.softmax(-1).nan_to_num(1.0).cumsum(-1)
    ranks = (ranks.clamp(min=1e-300) * running[..., -1:]).contiguous()
    return torch.searchsorted(running.expand(*ranks.shape[:-1], -1).contiguous(), ranks)
