"""Proven bounds on V = max H_Q(T|A,B), over the couplings Q of two pair tables.

Uni(T:A|B) = H(T|B) - V. The best coupling is Q(t,a,b) = m(a,b) alpha(t,a) beta(t,b), and the
solvers only propose m, alpha and beta. The bounds here hold whatever they propose, so a solver's
mistake can widen the bracket but cannot make it false. All arrays may have leading batch axes.
"""

from typing import Any

import numpy as np

from causalexempt.information.shannon import equivocation

TINY = 1e-300


def ceiling(p_ta: np.ndarray, p_tb: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> Any:
    """V <= -sum p_ta log2 alpha - sum p_tb log2 beta, once sum_t alpha beta <= 1 in every cell.

    Each column of alpha and of beta is rescaled until that holds.
    """
    p_a, p_b = p_ta.sum(-2)[..., :, None], p_tb.sum(-2)[..., None, :]
    alpha, beta = np.maximum(alpha, TINY * (p_ta > 0)), np.maximum(beta, TINY * (p_tb > 0))
    load = alpha.mT @ beta
    # An overloaded cell is charged to the rarer of its symbols, which pays only by its mass.
    scale_b = (load * (p_a >= p_b)).max(-2, keepdims=True, initial=1.0)
    scale_a = (load / scale_b).max(-1, keepdims=True, initial=TINY)
    scale_b = (load / scale_a).max(-2, keepdims=True, initial=TINY)
    return (
        _expected_log(p_a, scale_a)
        + _expected_log(p_b, scale_b)
        - _expected_log(p_ta, alpha)
        - _expected_log(p_tb, beta)
    )


def floor(
    p_ta: np.ndarray, p_tb: np.ndarray, m: np.ndarray, alpha: np.ndarray, beta: np.ndarray
) -> Any:
    """V >= H_Q(T|A,B), for any Q whose marginals are at most the tables, entry by entry.

    Q = m alpha beta is scaled down until it fits. Adding the missing mass cannot lower the
    entropy, so Q is neither completed nor formed.
    """
    alpha = np.minimum(alpha, p_ta / np.maximum(beta @ m.mT, TINY))
    toward_b = alpha @ m
    beta = np.minimum(beta, p_tb / np.maximum(toward_b, TINY))
    load = alpha.mT @ beta
    return (
        _expected_log(m * load, load)
        - _expected_log(alpha * (beta @ m.mT), alpha)
        - _expected_log(beta * toward_b, beta)
    )


def simple_bounds(p_ta: np.ndarray, p_tb: np.ndarray) -> tuple[Any, Any]:
    """H(T|A) + H(T|B) - H(T) <= V <= min(H(T|A), H(T|B)), and V >= 0."""
    given_a, given_b = equivocation(p_ta), equivocation(p_tb)
    prior = equivocation(p_ta.sum(-1, keepdims=True))
    return np.maximum(given_a + given_b - prior, 0.0), np.minimum(given_a, given_b)


def _expected_log(weights: np.ndarray, values: np.ndarray) -> Any:
    return (weights * np.log2(np.maximum(values, TINY))).sum((-2, -1))
