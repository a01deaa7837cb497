"""Proven bounds on V = max H_Q(T|A,B), over the couplings Q of two pair tables.

Uni(T:A|B) = H(T|B) - V. The best coupling is Q(t,a,b) = m(a,b) alpha(t,a) beta(t,b), and the
solvers only propose m, alpha and beta. The bounds hold for any non-negative proposal, so a solver's
mistake can widen the bracket but cannot make it false. All arrays may have leading batch axes.
"""

from typing import Any

import numpy as np

from causalexempt.information.shannon import equivocation

TINY = 1e-300
EPSILON = 2.0**-52
# Proposals are clipped to this range, in which their products neither overflow nor underflow.
_SMALL, _LARGE = 1e-70, 1e70


def ceiling(p_ta: np.ndarray, p_tb: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> Any:
    """V <= -sum p_ta log2 alpha - sum p_tb log2 beta, if sum_t alpha beta <= 1 in every cell.

    The columns of alpha and beta are rescaled until that holds.
    """
    p_a, p_b = p_ta.sum(-2)[..., :, None], p_tb.sum(-2)[..., None, :]
    alpha, beta = alpha.clip(_SMALL, _LARGE) * (p_ta > 0), beta.clip(_SMALL, _LARGE) * (p_tb > 0)
    load = alpha.mT @ beta
    # An overloaded cell is charged to the rarer of its symbols, which pays only by its mass.
    scale_b = (load * (p_a >= p_b)).max(-2, keepdims=True, initial=1.0)
    scale_a = (load / scale_b).max(-1, keepdims=True, initial=_SMALL)
    scale_b = (load / scale_a).max(-2, keepdims=True, initial=_SMALL)
    value, size = _sum_of_logs((p_a, scale_a), (p_b, scale_b), (-p_ta, alpha), (-p_tb, beta))
    return value + _rounding(p_ta, p_tb) * size


def floor(
    p_ta: np.ndarray, p_tb: np.ndarray, m: np.ndarray, alpha: np.ndarray, beta: np.ndarray
) -> Any:
    """V >= H_Q(T|A,B), for any Q whose marginals are at most the tables, entry by entry.

    Q = m alpha beta is scaled down until it fits. Adding the missing mass cannot lower the
    entropy, so Q is neither completed nor formed.
    """
    m, beta = np.minimum(m, _LARGE), np.minimum(beta, _LARGE)
    alpha = np.minimum(np.minimum(alpha, _LARGE), p_ta / np.maximum(beta @ m.mT, TINY))
    toward_b = alpha @ m
    beta = np.minimum(beta, p_tb / np.maximum(toward_b, TINY))
    load = alpha.mT @ beta
    q_ta, q_tb = alpha * (beta @ m.mT), beta * toward_b
    value, size = _sum_of_logs((m * load, load), (-q_ta, alpha), (-q_tb, beta))
    return value - _rounding(p_ta, p_tb) * size


def simple_bounds(p_ta: np.ndarray, p_tb: np.ndarray) -> tuple[Any, Any]:
    """H(T|A) + H(T|B) - H(T) <= V <= min(H(T|A), H(T|B)), and V >= 0."""
    given_a, given_b = equivocation(p_ta), equivocation(p_tb)
    prior = equivocation(p_ta.sum(-1, keepdims=True))
    return np.maximum(given_a + given_b - prior, 0.0), np.minimum(given_a, given_b)


def _sum_of_logs(*terms: tuple[np.ndarray, np.ndarray]) -> tuple[Any, Any]:
    """Sum weight * log2 value. Also return the size that its rounding error is relative to."""
    products = np.concatenate(
        [(w * np.log2(np.maximum(v, TINY))).reshape(*w.shape[:-2], -1) for w, v in terms], axis=-1
    )
    return products.sum(-1), np.abs(products).sum(-1) + 2 * len(terms)


def _rounding(p_ta: np.ndarray, p_tb: np.ndarray) -> float:
    """The worst relative error of the dot products above, whose terms have one sign."""
    return EPSILON * (p_ta.shape[-2] + p_ta.shape[-1] + p_tb.shape[-1] + 32)
