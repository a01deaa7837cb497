"""Rules for integrating against a normal density, and their adaptation to each person."""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.values.sobol import as_noise, sobol

MAX_DIMENSIONS = 16
_ORDERS = (3, 5, 9, 17, 33, 65, 129, 257, 513, 1025)
_MAX_NODES = 2**13
# In standard deviations of the rule. From further off, moments take many steps to arrive.
_FAR = 0.25


def finest_level(dimensions: int) -> int:
    if dimensions > 4:
        return 5
    return sum(order**dimensions <= _MAX_NODES for order in _ORDERS) - 1


@cache
def rule(dimensions: int, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes ``(node, dimension)`` and log weights for the integral of f(x) dx, f about normal."""
    if dimensions > 4:
        half = as_noise(sobol(dimensions, 2 ** (7 + level), [level])).T
        # Exact first and second moments make the rule's error vanish for a normal f.
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        nodes, weights = np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half))
    else:
        order = _ORDERS[level]
        if order <= 9:
            line, mass = np.polynomial.hermite_e.hermegauss(order)
        else:
            # Even steps cope better than Gauss-Hermite with kinks and with several peaks.
            line = np.linspace(-1, 1, order) * min(np.sqrt(np.pi * order / 2), 10)
            mass = np.exp(-(line**2) / 2)
        picks = np.array(list(product(range(order), repeat=dimensions)), np.intp)
        nodes, weights = line[picks], (mass / mass.sum())[picks].prod(axis=1)
    return nodes, np.log(weights) + (nodes**2).sum(axis=1) / 2 + dimensions * np.log(2 * np.pi) / 2


class LocationScale:
    """Where adaptive quadrature puts its nodes, for each ``(draw, setting, case)``.

    It holds the mean of the latents' posterior, and a square root of its covariance.
    """

    def __init__(self, dimensions: int) -> None:
        self.mean = torch.zeros(1, 1, 1, dimensions, dtype=torch.float64)
        self.root = torch.eye(dimensions, dtype=torch.float64)[None, None, None]

    def place(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Points ``(draw, setting, node, case, dimension)`` at standard nodes, and log volumes."""
        points = self.mean[:, :, None] + (self.root[:, :, None] * nodes[..., None, :]).sum(-1)
        return points, self.root.diagonal(dim1=-2, dim2=-1).log().sum(-1)[:, :, None]

    def update(
        self, nodes: Tensor, log_weights: Tensor, log_mass: Tensor, fit_normal: bool
    ) -> float:
        """Move to the moments that ``log_mass[draw, setting, node, case]`` shows. Return how far.

        With ``fit_normal``, a rule that is far off goes to the normal whose log density best fits
        the integrand at the nodes. For a linear-Gaussian model that is the posterior itself.
        """
        log_mass, eye = log_mass.transpose(-1, -2), torch.eye(nodes.shape[1], dtype=nodes.dtype)
        weights = log_mass.softmax(-1).nan_to_num(0)
        squares = (nodes[:, :, None] * nodes[:, None]).flatten(1)
        shift, second = weights @ nodes, (weights @ squares).unflatten(-1, eye.shape)
        # A quarter of the shift is left in, so that the rule widens while it is still travelling.
        spread = second - 0.75 * shift[..., :, None] * shift[..., None, :]
        # Mass on one node says only that the posterior is narrower than the nodes' spacing.
        floor = (0.1 - _least_eigenvalue(spread)).clamp(min=0)
        spread = torch.where(weights.any(-1)[..., None, None], spread + floor * eye, eye)
        moved = torch.maximum(shift.abs().amax(-1), (spread - eye).abs().amax((-1, -2)))
        if fit_normal and (moved > _FAR).any():
            terms = torch.cat([nodes, -squares / 2, torch.ones_like(nodes[:, :1])], 1)
            fitted = ((log_mass - log_weights) @ terms.pinverse().T).nan_to_num(0, 0, 0)
            precision = fitted[..., len(eye) : -1].unflatten(-1, eye.shape)
            refits = (moved > _FAR)[..., None, None] & (_least_eigenvalue(precision) > 0.1)
            covariance = torch.where(refits, precision, eye).inverse()
            peak = (covariance * fitted[..., None, : len(eye)]).sum(-1)
            shift = torch.where(refits[..., 0], peak, shift)
            spread = torch.where(refits, (covariance + covariance.mT) / 2, spread)
        self.mean = self.mean + (self.root * shift[..., None, :]).sum(-1)
        root = spread.sqrt() if len(eye) == 1 else torch.linalg.cholesky_ex(spread)[0]
        self.root = (self.root[..., None] * root[..., None, :, :]).sum(-2)
        # A setting that carries next to none of a case's mass need not settle.
        matters = log_mass.logsumexp(-1).softmax(1).nan_to_num(0) > 1e-9
        return float((moved * matters).max())


def _least_eigenvalue(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[-1] == 1 else torch.linalg.eigvalsh(matrix)[..., :1, None]
