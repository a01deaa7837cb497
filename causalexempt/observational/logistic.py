"""Logistic regression that learns how much to shrink each block of terms (MacKay, 1992).

A block that explains nothing is shrunk away, which is what keeps noise out of the strata.
"""

import numpy as np
from scipy.special import expit

_WEAKEST, _STRONGEST = 1e-3, 1e6
_ROUNDS = 14


def tuned(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray, block_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, and the ridge penalties that make the data most probable."""
    ridge = np.where(block_of == 0, _WEAKEST, 1.0)
    coefficients = np.zeros(len(ridge))
    for _ in range(_ROUNDS):
        coefficients, curvature, _ = _newton_step(design, target, weights, ridge, coefficients)
        determined = np.bincount(block_of, 1 - ridge * np.diag(np.linalg.inv(curvature)))
        size = np.bincount(block_of, coefficients**2) + 1e-12
        ridge = (determined / size).clip(_WEAKEST, _STRONGEST)[block_of]
        ridge[0] = _WEAKEST
    return coefficients, ridge


def fitted(
    design: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """The peak. Near enough that nothing is left of the rows that ``start`` was fitted to."""
    for _ in range(30):
        start, _, gain = _newton_step(design, target, weights, ridge, start)
        if gain < 0.05:
            break
    return start


def _newton_step(
    design: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    def loss(score: np.ndarray, coefficients: np.ndarray) -> float:
        misfit = np.log1p(np.exp(-np.abs(score))) + np.maximum(score, 0) - target * score
        return float(weights @ misfit + ridge @ coefficients**2 / 2)

    score = design @ start
    chance = expit(score)
    slope = (weights * (target - chance)) @ design - ridge * start
    scaled = design * np.sqrt(weights * chance * (1 - chance))[:, None]
    curvature = scaled.T @ scaled + np.diag(ridge)
    step = np.linalg.solve(curvature, slope)
    gain, before, change = float(step @ slope), loss(score, start), design @ step
    for _ in range(30):
        if loss(score + change, start + step) <= before + 1e-9:
            break
        step, change = step / 2, change / 2
    return start + step, curvature, gain
