"""The log posterior density of the parameters, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from causalexempt.inference.likelihood.integrals import Integral, Layout, or_impossible
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.likelihood.tracing import Function, recorded


class Density:
    """A function of the unconstrained point. Each person's quadrature keeps its centre."""

    def __init__(
        self, prior: Prior, layouts: Sequence[Layout], counts: np.ndarray, start: np.ndarray
    ) -> None:
        self.prior, self.counts = prior, counts
        here = torch.tensor(start)
        near = here + 0.01 * torch.arange(1, len(here) + 1).cos()
        self._flat = recorded(lambda point: prior.constrain(point)[:1], [here], [near])
        ones = torch.ones_like(self._flat(here)[0])
        self._pull_back = recorded(self._prior_gradient, [here, ones], [near, 2 * ones])
        self.terms: dict[Layout, list[_Term]] = {}
        self.use(layouts, start)

    def use(self, layouts: Sequence[Layout], point: np.ndarray) -> None:
        """Integrate by these layouts from now on, centred at ``point``."""
        self.terms = {
            layout: self.terms.get(layout) or self._terms(layout, point) for layout in layouts
        }

    def flat(self, point: np.ndarray) -> Tensor:
        return self._flat(torch.tensor(point))[0].clone()

    def centre(self, point: np.ndarray, tolerance: float = 0.02) -> None:
        """Move each person's quadrature to their posterior under these parameters."""
        parameters = self.prior.unflatten(self.flat(point))
        for layout, terms in self.terms.items():
            for term in terms if layout.dimensions else ():
                term.integral.adapt(parameters, tolerance)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus infinity, with a zero gradient, wherever either is not finite."""
        here = torch.from_numpy(np.ascontiguousarray(point))
        flat = self._flat(here)[0]
        total, slope = 0.0, np.zeros(len(flat))
        for terms in self.terms.values():
            for term in terms:
                value, gradient = term(flat)
                total += float(value)
                slope += np.nan_to_num(gradient.numpy(), nan=np.nan, posinf=np.nan, neginf=np.nan)
        value, gradient = self._pull_back(here, torch.from_numpy(slope))
        if np.isfinite(total := total + float(value)) and gradient.isfinite().all():
            return total, gradient.numpy()
        return -np.inf, np.zeros(len(point))

    def error(self, layout: Layout, finer: Layout, points: np.ndarray) -> float:
        """How the gap to a finer layout varies over some points. A constant gap is harmless."""
        totals = torch.tensor(layout.cases.totals(self.counts))
        parameters = [self.prior.unflatten(self.flat(point)) for point in points]
        gaps = torch.zeros(len(points))
        for index, given in enumerate(parameters):
            for term in self.terms[layout]:
                gaps[index] += term.integral.log_mass(given).logsumexp(0) @ term.counts
        for integral in finer.integrals(parameters[0]):
            for index, given in enumerate(parameters):
                gaps[index] -= integral.adapt(given, 0.2).logsumexp(0) @ totals[integral.stretch]
        return float(gaps.std().nan_to_num(torch.inf, torch.inf))

    def _terms(self, layout: Layout, point: np.ndarray) -> list[_Term]:
        flat = self.flat(point)
        near = self.flat(point + 0.01 * np.cos(np.arange(1, len(point) + 1)))
        totals = torch.tensor(layout.cases.totals(self.counts))
        return [
            _Term(integral, totals[integral.stretch], self.prior, flat, near)
            for integral in layout.integrals(self.prior.unflatten(flat))
        ]

    def _prior_gradient(self, point: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        """The log prior, and the whole gradient given the likelihood's in the parameters."""
        with torch.enable_grad():
            point = point.clone().requires_grad_()
            flat, value = self.prior.constrain(point)
            return value.detach(), torch.autograd.grad(value + flat @ slope.clone(), point)[0]


class _Term:
    """The log likelihood of one integral's cases, and its gradient in the parameters."""

    def __init__(
        self, integral: Integral, counts: Tensor, prior: Prior, flat: Tensor, near: Tensor
    ) -> None:
        self.integral, self.counts, self.prior = integral, counts, prior
        integral.record(prior.unflatten(flat), prior.unflatten(near))
        integral.adapt(prior.unflatten(flat))
        now = (integral.points, integral.log_weights, integral.roots)
        self.moves = bool(integral.layout.dimensions) or not integral.inversion.affine
        self.replay: Function
        if self.moves:
            other = (now[0] + integral.nudge, now[1] + 1, now[2] + 0.1)
            self.replay = recorded(self._gradient, [flat, *now], [near, *other])
        else:
            self.replay = recorded(lambda at: self._gradient(at, *now), [flat], [near])

    def __call__(self, flat: Tensor) -> Sequence[Tensor]:
        if not self.moves:
            return self.replay(flat)
        integral = self.integral
        if not integral.inversion.affine:
            parameters = self.prior.unflatten(flat)
            integral.roots = integral.solve(parameters, integral.points, integral.roots)
        return self.replay(flat, integral.points, integral.log_weights, integral.roots)

    def _gradient(
        self, flat: Tensor, points: Tensor, log_weights: Tensor, roots: Tensor
    ) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            flat = flat.clone().requires_grad_()
            joint = self.integral.inversion.log_joint(self.prior.unflatten(flat), points, roots)
            if len(points) == 1:
                total, pull = joint[0].detach(), self.counts[None]
            else:
                mass = or_impossible(joint.detach() + log_weights)
                peak = mass.amax(0)
                # Below this, exp is slow and its result adds nothing.
                share = (mass - peak).clamp(min=-700).exp()
                total, pull = peak + share.sum(0).log(), share * (self.counts / share.sum(0))
            if not joint.requires_grad:
                return total @ self.counts, torch.zeros_like(flat)
            return total @ self.counts, torch.autograd.grad(joint, flat, pull)[0]
