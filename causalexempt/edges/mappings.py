"""A node's table as a function f of its flows, and the unfairness that f gives each edge."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from causalexempt.edges.network import Network
from causalexempt.work import shared_out

# The paper trains with Adam's defaults. These two numbers are our choice, which the manual states.
_STEPS = 2000
_HIDDEN = 16


class FlowMapping:
    """One node's f, fitted apart in each of some networks. Training stops at the time ``end``.

    Attributes
    ----------
    flows
        ``(network, flow, row, level)``, with the fair flow first.
    tables, joints
        ``(network, row, level)``.
    """

    parameters: list[Tensor]

    def __init__(self, name: str, networks: list[Network], seeds: list[int], end: float) -> None:
        self.flows = torch.stack([network.flows(name) for network in networks]).flatten(2, -2)
        self.tables = torch.stack([network.tables[name] for network in networks]).flatten(1, -2)
        self.joints = torch.stack([network.joints[name] for network in networks]).flatten(1, -2)
        self.fit(seeds, end)

    def fit(self, seeds: list[int], end: float) -> None:
        raise NotImplementedError

    def __call__(self, flows: Tensor) -> Tensor:
        raise NotImplementedError

    def unfairness(self) -> Tensor:
        """Definition 11, ``(network, edge)``: sum P(x, pa) |f - f without K's flow| / flow_K."""
        whole = self(self.flows)
        edges = []
        for source in range(1, self.flows.shape[1]):
            change = whole - self(self.flows.index_fill(1, torch.tensor(source), 0))
            edges.append((self.joints * change.abs() / self.flows[:, source]).sum((1, 2)))
        return torch.stack(edges, 1)

    def error(self) -> Tensor:
        return (self(self.flows) - self.tables).square().mean((1, 2))


class LinearMapping(FlowMapping):
    """f = sum_K w_K flow_K, with the weights on the simplex that are best by least squares."""

    def fit(self, seeds: list[int], end: float) -> None:
        weights = map(
            _nearest_mixture, self.flows.flatten(2).numpy(), self.tables.flatten(1).numpy()
        )
        self.parameters = [torch.tensor(np.array([*weights]))]

    def __call__(self, flows: Tensor) -> Tensor:
        return (self.parameters[0][..., None, None] * flows).sum(1)

    def unfairness(self) -> Tensor:
        """Definition 11 comes to the weight itself."""
        return self.parameters[0][:, 1:]


class NeuralMapping(FlowMapping):
    """f is a softmax of 16 tanh units, trained by Adam from a seed for each network."""

    def fit(self, seeds: list[int], end: float) -> None:
        _, sources, _, levels = self.flows.shape
        rngs = list(map(np.random.default_rng, seeds))
        self.parameters = []
        for inputs, outputs in ((sources * levels, _HIDDEN), (_HIDDEN, levels)):
            # Weights and then shifts, which start as in torch.nn.Linear.
            for rows in (inputs, 1):
                start = np.array([rng.uniform(-1, 1, (rows, outputs)) for rng in rngs])
                self.parameters.append(torch.tensor(start / inputs**0.5))
        descend(self.parameters, lambda: self.error().sum(), end)

    def __call__(self, flows: Tensor) -> Tensor:
        first, shift, second, last = self.parameters
        hidden = shift.baddbmm(flows.transpose(1, 2).flatten(2), first).tanh()
        # With the levels first, torch's softmax is many times faster.
        return last.baddbmm(hidden, second).movedim(2, 0).softmax(0).movedim(0, 2)


MAPPINGS: dict[str, type[FlowMapping]] = {"linear": LinearMapping, "neural": NeuralMapping}


def fit_mappings(
    mapping: str,
    names: list[str],
    networks: list[Network],
    seeds: list[int],
    n_jobs: int | None,
    end: float,
) -> dict[str, FlowMapping]:
    fit = partial(MAPPINGS[mapping], networks=networks, seeds=seeds, end=end)
    return dict(zip(names, shared_out("Fitting each node", fit, names, n_jobs), strict=True))


def descend(parameters: Sequence[Tensor], loss: Callable[[], Tensor], end: float) -> None:
    optimizer = torch.optim.Adam([tensor.requires_grad_() for tensor in parameters], fused=True)
    with torch.enable_grad():
        for _ in range(_STEPS):
            if time.time() > end:
                break
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
    for tensor in parameters:
        tensor.requires_grad_(False)


def _nearest_mixture(flows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The nearest point of a convex hull is a non-negative least-squares solution, rescaled."""
    # A flow that says no more than the fair one must not be blamed in its place.
    useful = np.append(True, np.abs(flows[1:] - flows[0]).max(1) > 1e-12)
    system = np.vstack([(flows[useful] - table).T, np.ones(useful.sum())])
    weights = np.zeros(len(flows))
    weights[useful] = nnls(system, np.append(np.zeros(len(table)), 1.0))[0]
    weights[weights < 1e-12 * weights.sum()] = 0
    return weights / weights.sum()
