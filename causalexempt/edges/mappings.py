"""A node's table as a function f of its flows, and the unfairness that f gives each edge.

Everything has a first axis over which fits are independent. Flows are ``(fit, flow, row, level)``
with the fair flow first, and tables are ``(fit, row, level)``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

STEPS = 2000
_HIDDEN = 16


class LinearMapping:
    """f = sum_K w_K flow_K, with the weights on the simplex that are best by least squares."""

    def __init__(self, flows: Tensor, tables: Tensor, seeds: Sequence[int]) -> None:
        pairs = zip(flows.flatten(2).numpy(), tables.flatten(1).numpy(), strict=True)
        self.parameters = [torch.tensor(np.array([_nearest_mixture(*pair) for pair in pairs]))]

    def __call__(self, flows: Tensor) -> Tensor:
        return (self.parameters[0][..., None, None] * flows).sum(1)

    def unfairness(self, flows: Tensor, joints: Tensor) -> Tensor:
        """Definition 11 comes to the weight itself."""
        return self.parameters[0][:, 1:]


class Neural:
    """f is a softmax of 16 tanh units, trained by Adam from a seed of each fit's own."""

    def __init__(self, flows: Tensor, tables: Tensor, seeds: Sequence[int]) -> None:
        inputs, outputs = flows.shape[1] * flows.shape[3], flows.shape[3]
        shapes = [(inputs, _HIDDEN), (1, _HIDDEN), (_HIDDEN, outputs), (1, outputs)]
        reaches = np.array([inputs, inputs, _HIDDEN, _HIDDEN]) ** -0.5
        rngs = list(map(np.random.default_rng, seeds))
        self.parameters = [
            torch.tensor(np.array([rng.uniform(-reach, reach, shape) for rng in rngs]))
            for shape, reach in zip(shapes, reaches, strict=True)
        ]
        descend(self.parameters, lambda: (self(flows) - tables).square().mean((1, 2)).sum())

    def __call__(self, flows: Tensor) -> Tensor:
        first, shift, second, last = self.parameters
        hidden = shift.baddbmm(flows.transpose(1, 2).flatten(2), first).tanh()
        # With the levels first, torch's softmax is many times faster.
        return last.baddbmm(hidden, second).movedim(2, 0).softmax(0).movedim(0, 2)

    def unfairness(self, flows: Tensor, joints: Tensor) -> Tensor:
        """Definition 11: sum P(x, pa) |f - f with K's flow zeroed| / flow_K."""
        whole, found = self(flows), []
        for k in range(1, flows.shape[1]):
            zeroed = flows * (torch.arange(flows.shape[1]) != k)[:, None, None]
            found.append((joints * (whole - self(zeroed)).abs() / flows[:, k]).sum((1, 2)))
        return torch.stack(found, 1)


MAPPINGS: dict[str, type[LinearMapping | Neural]] = {"linear": LinearMapping, "neural": Neural}


def descend(parameters: Sequence[Tensor], loss: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.Adam([own.requires_grad_() for own in parameters], fused=True)
    with torch.enable_grad():
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
    for own in parameters:
        own.requires_grad_(False)


def _nearest_mixture(flows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The nearest point of a convex hull is a non-negative least-squares solution, rescaled."""
    # A flow that says no more than the fair one must not be blamed in its place.
    useful = np.append(True, np.abs(flows[1:] - flows[0]).max(1) > 1e-12)
    system = np.vstack([(flows[useful] - table).T, np.ones(useful.sum())])
    weights = np.zeros(len(flows))
    weights[useful] = nnls(system, np.append(np.zeros(len(table)), 1.0))[0]
    weights[weights < 1e-12 * weights.sum()] = 0
    return weights / weights.sum()
