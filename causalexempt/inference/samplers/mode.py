"""The posterior's peak, and coordinates in which it is about standard normal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from causalexempt.inference.likelihood.density import Density

LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Whitening:
    """The map ``point = centre + root @ white``."""

    centre: np.ndarray
    root: np.ndarray

    def point(self, white: np.ndarray) -> np.ndarray:
        return self.centre + white @ self.root.T

    def white(self, point: np.ndarray) -> np.ndarray:
        return (point - self.centre) @ self._inverse.T

    @property
    def precision(self) -> np.ndarray:
        """That of each coordinate, given the others."""
        return np.square(self._inverse).sum(axis=0)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    def pulled_back(self, density: LogDensity) -> LogDensity:
        def in_white(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            value, gradient = density(self.point(white))
            return value, gradient @ self.root

        return in_white


def climb(density: Density, frame: Whitening, steps: int) -> tuple[np.ndarray, float]:
    """L-BFGS from the frame's centre, moving the quadrature along. The best point and its value."""
    best, highest = frame.centre, -np.inf

    def objective(white: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, highest
        point = frame.point(white)
        density.centre(point, tolerance=0.1)
        value, gradient = density(point)
        if value > highest:
            best, highest = point, float(value)
        # SciPy's line search gives up on infinity, but backs away from a wall.
        wall = abs(highest) + 1e3 if np.isfinite(highest) else 1e300
        return min(-float(value), wall - max(highest, -1e300)), -gradient @ frame.root

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-11, "gtol": 0.01, "maxcor": 30}
    minimize(objective, np.zeros(len(best)), jac=True, method="L-BFGS-B", options=options)
    density.centre(best)
    return best, highest


def find_mode(density: Density, frame: Whitening) -> Whitening:
    """Climb and measure the curvature in turn, so that no scale of the columns slows the climb."""
    for _ in range(8):
        point, _ = climb(density, frame, steps=60 + len(frame.centre) // 4)
        frame = _curvature(density, Whitening(point, frame.root))
        if np.linalg.norm(step := density(point)[1] @ frame.root) < 0.1:
            # One Newton step covers the rest, unless the peak is on an edge.
            inside = np.isfinite(density(frame.point(step))[0])
            return Whitening(frame.point(step) if inside else point, frame.root)
    return frame


def _curvature(density: Density, frame: Whitening) -> Whitening:
    """The Laplace approximation at the frame's centre, from differences of gradients.

    Autograd cannot give the Hessian, since the gradient is replayed and may pass through SciPy.
    """
    inner, size = frame.pulled_back(density), len(frame.centre)
    values, gradients = inner(1e-6 * np.eye(size + 1, size))
    rows = (gradients[-1] - gradients[:-1]) / 1e-6
    rows = np.where(np.isfinite(values[:-1, None]), rows, np.eye(size))
    scale = np.sqrt(np.maximum(np.abs(np.diag(rows)), 1e-4))
    values, vectors = np.linalg.eigh((rows + rows.T) / 2 / np.outer(scale, scale))
    root = vectors / scale[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-7))
    return Whitening(frame.centre, frame.root @ root)
