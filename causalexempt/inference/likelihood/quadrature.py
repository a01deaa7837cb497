"""Rules for integrating against a normal density, and their adaptation to each person."""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.sobol import as_noise, sobol

MAX_DIMENSIONS = 16
_ORDERS = (3, 5, 9, 17, 33, 65, 129, 257, 513, 1025)
_MAX_NODES = 2**13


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


class Anchors:
    """The mean and a square root of the covariance of each of ``(setting, case)`` posteriors."""

    def __init__(self, settings: int, cases: int, dimensions: int) -> None:
        self.mean = torch.zeros(settings, cases, dimensions)
        self.root = torch.eye(dimensions).repeat(settings, cases, 1, 1)

    def place(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Points ``(setting, node, case, dimension)`` and their log volume, from standard nodes."""
        points = self.mean[:, None] + (self.root[:, None] * nodes[..., None, :]).sum(-1)
        return points, self.root.diagonal(dim1=-2, dim2=-1).log().sum(-1)[:, None]

    def update(self, nodes: Tensor, log_mass: Tensor) -> float:
        """Move to the moments that the masses ``(setting, node, case)`` show. Return how far."""
        alive = log_mass.amax(1).isfinite()
        weights = log_mass.softmax(1).nan_to_num(0).transpose(1, 2)
        eye = torch.eye(nodes.shape[1])
        shift = weights @ nodes
        second = (weights @ (nodes[:, :, None] * nodes[:, None]).flatten(1)).unflatten(
            -1, eye.shape
        )
        # A quarter of the shift is left in, so that the rule widens while it is still travelling.
        spread = second - 0.75 * shift[..., :, None] * shift[..., None, :]
        # Mass on one node says only that the posterior is narrower than the nodes' spacing.
        floor = (0.1 - torch.linalg.eigvalsh(spread)[..., :1, None]).clamp(min=0)
        spread = torch.where(alive[..., None, None], spread + floor * eye, eye)
        self.mean = self.mean + (self.root * shift[..., None, :]).sum(-1)
        self.root = self.root @ torch.linalg.cholesky(spread)
        # A setting that carries next to none of a case's mass need not settle.
        matters = log_mass.logsumexp(1).softmax(0).nan_to_num(0) > 1e-9
        moved = torch.maximum(shift.abs().amax(-1), (spread - eye).abs().amax((-1, -2)))
        return float((moved * matters).max())
