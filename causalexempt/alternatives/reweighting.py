"""The Lagrange multipliers at which a reweighted model has no unexplained gap.

A model that maximises its accuracy plus ``multipliers @ gaps`` is fitted to weighted labels, as in
the reduction of Agarwal et al. (2018). The gaps are the gradient of that convex dual, so BFGS finds
their root.
"""

from collections.abc import Callable

import numpy as np

from causalexempt.alternatives.gaps import GapWeights

#: Each trial trains a model on every fold.
MOST_TRIALS = 6
#: A step is at most this many times as long as the way so far, since a flat slope may be chance.
_TRUST = 8


def zeroing_multipliers(
    weights: GapWeights, start: np.ndarray, outcomes_at: Callable[[np.ndarray], np.ndarray | None]
) -> tuple[np.ndarray, float] | None:
    """The best multipliers that were tried, and the largest gap there, in standard errors.

    ``outcomes_at`` gives a model's out-of-fold outcomes, which are ``start`` at 0, or None.
    """
    errors = np.maximum(weights.errors(start), np.finfo(float).tiny ** 0.25)
    point = np.zeros(len(errors))
    gaps = weights.gaps(start)
    # The slope if the features told each person's group. They tell less, so the step falls short.
    slope = weights.loadings @ (weights.sample.mass * weights.residuals).T
    tried: list[tuple[np.ndarray, float]] = []
    for _ in range(MOST_TRIALS):
        step = -np.linalg.lstsq(slope, gaps)[0]
        reach = _TRUST * np.linalg.norm(point)
        if np.linalg.norm(step) > reach > 0:
            step *= reach / np.linalg.norm(step)
        point = point + step
        before = gaps
        outcomes = outcomes_at(point)
        if outcomes is None:
            break
        gaps = weights.gaps(outcomes)
        tried.append((point, float(np.abs(gaps / errors).max())))
        if tried[-1][1] < 1 / 2:
            break
        slope = _updated(slope, step, gaps - before, rescale=len(tried) == 1)
    return min(tried, key=lambda trial: trial[1], default=None)


def _updated(slope: np.ndarray, step: np.ndarray, rise: np.ndarray, rescale: bool) -> np.ndarray:
    """The BFGS update, with the first slope rescaled (Nocedal and Wright, 2006, section 6.1)."""
    if step @ rise <= 0:
        return slope / 2
    if rescale:
        slope = slope * (step @ rise) / (step @ slope @ step)
    expected = slope @ step
    return (
        slope
        - np.outer(expected, expected) / (step @ expected)
        + np.outer(rise, rise) / (step @ rise)
    )
