"""The closed form of unique information when T has two symbols.

Guess "T = 1" from a source whenever the posterior passes a threshold x, gaining 1 - x if right
and losing x if wrong. The expected gain from A is

    gain_A(x) = sum over a of max(0, (1 - x) p(1, a) - x p(0, a)).

Any coupling of A and B gains at least the larger of gain_A and gain_B at every x, and one
coupling gains exactly that. Mutual information is an integral of the gain, so in nats

    Uni(T:A|B) = integral over (0, 1) of max(0, gain_A(x) - gain_B(x)) / (x (1 - x)) dx.
"""

import numpy as np

# Thresholds this near to 0 or 1 are left out. The integrand is at most 2 there.
_EDGE = 2.0**-54


def binary_unique(p_ta: np.ndarray, p_tb: np.ndarray) -> np.ndarray:
    """Uni(T:A|B) in bits, for ``p_ta[n, 2, a]`` and ``p_tb[n, 2, b]``. It scales with the mass."""
    # Marginals that differ in their last digits would count at every extreme threshold.
    p_tb = p_tb * (p_ta.sum(2) / (p_tb.sum(2) + 1e-300))[..., None]
    zero = np.concatenate([p_ta[:, 0], -p_tb[:, 0]], axis=1)
    one = np.concatenate([p_ta[:, 1], -p_tb[:, 1]], axis=1)
    odds = _odds(np.abs(one), np.abs(zero))
    order = odds.argsort(axis=1) + odds.shape[1] * np.arange(len(odds))[:, None]
    odds = odds.take(order)

    # Between neighbouring posteriors, gain_A - gain_B = x * d_zero - (1 - x) * d_one, where d sums
    # the signed masses below x. Sums that are accurate make that true to the last digits.
    d_zero, d_one = _running_sum(zero.take(order))[:, :-1], _running_sum(one.take(order))[:, :-1]
    start, stop = odds[:, :-1], odds[:, 1:]
    root = np.clip(_odds(np.abs(d_one), np.abs(d_zero)), start, stop)
    # The difference keeps one sign on each side of its root.
    pieces = (
        np.maximum(d_zero * np.log2((1 + high) / (1 + low)) - d_one * _log_share(low, high), 0.0)
        for low, high in ((start, root), (root, stop))
    )
    return np.add(*pieces).sum(axis=1)


def _odds(one: np.ndarray, zero: np.ndarray) -> np.ndarray:
    return np.clip(one / np.maximum(zero, 1e-300), _EDGE, 1 / _EDGE)


def _log_share(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """log2 of the ratio of two probabilities that are given as odds."""
    return np.log2((1 + 1 / low) / (1 + 1 / high))


def _running_sum(terms: np.ndarray) -> np.ndarray:
    """A cumulative sum of terms below 2 in total, whose error does not grow with their number."""
    coarse = (terms + 12.0) - 12.0  # multiples of 2**-49, which add up exactly
    return coarse.cumsum(axis=1) + (terms - coarse).cumsum(axis=1)
