"""The log posterior density of some parameters, and its gradient, at several points at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from causalexempt.clock import check_time
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.likelihood.recording import Function, Recorded
from causalexempt.scm.counterfactuals.integrals import Integral, Quadrature, or_impossible
from causalexempt.scm.structure.structural import Tensors

CHAINS = 4
# With up to this many cells, the number of calls takes more time than their size.
_FEW_CELLS = 2**12


@dataclass(frozen=True, eq=False)
class DensityTerm:
    """A factor's part of the log likelihood. ``counts`` is how many people each case stands for."""

    quadrature: Quadrature
    counts: np.ndarray

    @cached_property
    def integrals(self) -> list[Integral]:
        return list(self.quadrature.integrals(CHAINS))

    @property
    def parameters(self) -> frozenset[str]:
        return self.quadrature.cases.factor.parameters

    @property
    def cells(self) -> int:
        return self.quadrature.width * len(self.counts)

    def total(self, integral: Integral, log_mass: Tensor) -> Tensor:
        """The log likelihood of an integral's cases, for each draw."""
        each = or_impossible(log_mass).flatten(1, 2).logsumexp(1)
        return each @ torch.tensor(self.counts[integral.part])


class Density:
    """A function of unconstrained points. Each person's quadrature keeps its centre."""

    def __init__(self, prior: Prior, terms: Sequence[DensityTerm]) -> None:
        self.prior, self.terms = prior, terms
        self._parts = [(term, integral) for term in terms for integral in term.integrals]
        self._moving = [own for _, own in self._parts if own.quadrature.dimensions]
        self._solved = [own for _, own in self._parts if own.iterates]
        self._gradient = Recorded(self._with_gradient)
        self._constrained = Recorded(lambda points: [*prior.constrain(points)[0].values()])
        small = sum(term.cells for term in terms) <= _FEW_CELLS and not prior.structure.fallback
        self.batch = 5 * CHAINS if small else CHAINS

    def theta(self, points: np.ndarray) -> dict[str, Tensor]:
        """The parameters ``(draw, *shape)`` at one point or several."""
        parts = self._in_batches(self._constrained, points)
        return dict(zip(self.prior.shapes, parts, strict=True))

    def centre(self, point: np.ndarray, tolerance: float = 0.02) -> None:
        """Move each person's quadrature to their posterior under these parameters."""
        theta = self.theta(point) if self._moving else {}
        for integral in self._moving:
            integral.adapt(theta, tolerance)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus infinity, with a zero gradient, wherever either is not finite."""
        values, gradients = (own.numpy() for own in self._in_batches(self._at, points))
        finite = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        values, gradients = (
            np.where(finite, values, -np.inf),
            np.where(finite[:, None], gradients, 0),
        )
        return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)

    def _in_batches(self, function: Function, points: np.ndarray) -> list[Tensor]:
        """Only two sizes of batch are used, since each is recorded apart."""
        flat = torch.tensor(points.reshape(-1, self.prior.size))
        size = self.batch if len(flat) > 1 else 1
        places = torch.arange(len(flat) + -len(flat) % size).clamp(max=len(flat) - 1)
        found = [function(batch) for batch in flat[places].split(size)]
        return [torch.cat(parts)[: len(flat)] for parts in zip(*found, strict=True)]

    def _at(self, points: Tensor) -> Sequence[Tensor]:
        """All that changes between calls is an argument, since a recording fixes the rest."""
        check_time()
        theta = self.theta(points.numpy()) if self._solved else {}
        moments = [
            own for i in self._moving for own in (i.location_scale.mean, i.location_scale.root)
        ]
        return self._gradient(points, *moments, *(own.solve(theta) for own in self._solved))

    def _with_gradient(self, points: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
        rest = iter(others)
        for integral in self._moving:
            integral.location_scale.mean, integral.location_scale.root = next(rest), next(rest)
        roots = dict(zip(self._solved, rest, strict=True))
        with torch.enable_grad():
            points = points.clone().requires_grad_()
            theta, log_prior = self.prior.constrain(points)
            # Each integral is differentiated on its own, so that only one is in memory at a time.
            leaves = {name: own.detach().requires_grad_() for name, own in theta.items()}
            total, slopes = log_prior.detach(), dict[str, Tensor]()
            for term, integral in self._parts:
                value, found = _pulled_back(term, integral, leaves, roots.get(integral))
                total = total + value
                slopes |= {n: slopes[n] + own if n in slopes else own for n, own in found.items()}
            outputs, pulls = [log_prior], [torch.ones_like(total)]
            outputs += [theta[name] for name in slopes]
            return total, torch.autograd.grad(outputs, points, [*pulls, *slopes.values()])[0]


def _pulled_back(
    term: DensityTerm, integral: Integral, theta: Tensors, roots: Tensor | None
) -> tuple[Tensor, dict[str, Tensor]]:
    """An integral's log likelihood for each draw, and its gradient in the parameters."""
    log_mass = integral.log_mass(theta, roots).flatten(1, 2)
    counts = torch.tensor(term.counts[integral.part])
    if log_mass.shape[1] == 1:
        each, pull = log_mass.detach()[:, 0], counts.expand(log_mass.shape)
    else:
        mass = or_impossible(log_mass.detach())
        peak = mass.amax(1, keepdim=True)
        # Below this, exp is slow and its result adds nothing.
        share = (mass - peak).clamp(min=-700).exp()
        whole = share.sum(1, keepdim=True)
        each, pull = (peak + whole.log())[:, 0], share * (counts / whole)
    if not log_mass.requires_grad:
        return each @ counts, {}
    slopes = torch.autograd.grad(log_mass, [*theta.values()], pull, allow_unused=True)
    return each @ counts, {n: own for n, own in zip(theta, slopes, strict=True) if own is not None}
