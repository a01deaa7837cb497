"""Noise that is spread more evenly than independent draws, from scrambled Sobol points."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

_BITS = 30


def sobol(dimensions: int, count: int, seed: Sequence[int]) -> np.ndarray:
    """Integer points ``(dimensions, count)``. With one seed, more points extend fewer."""
    from scipy.stats import qmc

    if not dimensions:
        return np.zeros((0, count), np.int32)
    engine = qmc.Sobol(dimensions, bits=_BITS, rng=np.random.default_rng(seed))
    points = engine.random_base2((count - 1).bit_length())[:count]
    return np.ascontiguousarray((points * 2**_BITS).astype(np.int32).T)


def around(centres: np.ndarray, count: int, seed: Sequence[int]) -> np.ndarray:
    """For each of ``centres[dimension, ...]``, an even set of points whose first is the centre."""
    net = sobol(len(centres), count, seed)
    offsets = (net ^ net[:, :1]).reshape(len(centres), *[1] * (centres.ndim - 1), count)
    return centres[..., None] ^ offsets


def as_uniform(points: np.ndarray) -> np.ndarray:
    return (points + 0.5) / 2**_BITS


def as_noise(points: np.ndarray) -> np.ndarray:
    return ndtri(as_uniform(points))
