"""Alternating scaling with momentum: three matrix products a step, and no T x A x B array."""

import numpy as np

from causalexempt.information.certificate import TINY, ceiling, floor


def scaling(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, enough: float, steps: int = 20000
) -> tuple[float, float]:
    """Bracket V to within ``tol``, or stop once its ceiling is below ``enough``."""
    beta = p_tb / p_tb.sum(0) / p_tb.sum(1, keepdims=True)
    m = np.outer(p_ta.sum(0), p_tb.sum(0))
    velocity = np.zeros_like(m)
    low, high, run = 0.0, np.inf, 0
    for step in range(1, steps):
        alpha = p_ta / (beta @ m.T + TINY)
        beta = p_tb / (alpha @ m + TINY)
        if step % 20 == 0:
            low = max(low, floor(p_ta, p_tb, m, alpha, beta))
            high = min(high, ceiling(p_ta, p_tb, alpha, beta))
            if high - low <= tol or high < enough:
                break
        slope = np.log(alpha.T @ beta + 1e-30)
        run = run + 1 if np.vdot(m * slope, velocity) >= 0 else 0
        velocity = run / (run + 3) * (velocity + slope) if run else 0 * velocity
        m = np.maximum(m * np.exp(np.minimum(velocity + slope, 5)), 1e-60)
    return low, high
