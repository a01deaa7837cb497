"""Couplings for distributions that are made of simpler ones."""

from __future__ import annotations

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from causalexempt.scm.couplings.base import Binomial, Continuous, Coupling


class Sequential(Coupling):
    """A vector with a fixed total, drawn one component at a time from what is left.

    That is Rosenblatt's transform, so how a twin's vector differs depends on the components' order.
    """

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = fn.event_shape[0] - 1

    def forward(self, noise: Tensor) -> Tensor:
        left, parts = self.total + 0 * noise[..., 0], []
        for at in range(self.width):
            parts.append(self.step(at, left).forward(noise[..., at, None]) * self.unit(left))
            left = left - parts[-1]
        return torch.stack([*parts, left], -1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        left, rows = value.flip(-1).cumsum(-1).flip(-1), []
        for at in range(self.width):
            own = value[..., at] / self.unit(left[..., at])
            rows.append(self.step(at, left[..., at]).inverse(own, noise[..., at, None]))
        return torch.cat(rows, -1)

    @property
    def total(self) -> Any:
        raise NotImplementedError

    def step(self, at: int, left: Tensor) -> Coupling:
        raise NotImplementedError

    def unit(self, left: Tensor) -> Any:
        raise NotImplementedError


class Dirichlet(Sequential):
    total = 1.0

    def step(self, at: int, left: Tensor) -> Coupling:
        shapes = self.fn.concentration
        return Continuous(dist.Beta(shapes[..., at], shapes[..., at + 1 :].sum(-1)))

    def unit(self, left: Tensor) -> Any:
        return left


class Multinomial(Sequential):
    discrete = True

    @property
    def total(self) -> Any:
        return self.fn.total_count

    def step(self, at: int, left: Tensor) -> Coupling:
        probs = self.fn.probs
        return Binomial(
            dist.Binomial(left, (probs[..., at] / probs[..., at:].sum(-1)).nan_to_num(0))
        )

    def unit(self, left: Tensor) -> Any:
        return 1.0

    def log_prob(self, value: Tensor) -> Tensor:
        terms = value.xlogy(self.fn.probs) - (value + 1).lgamma()
        possible = (value.sum(-1) == self.total) & ((value >= 0) & (value % 1 == 0)).all(-1)
        return torch.where(possible, terms.sum(-1) + (value.sum(-1) + 1).lgamma(), -torch.inf)

    def fingerprint(self, noise: Tensor) -> Tensor:
        return (self.fn.probs * torch.arange(2, self.width + 3).log()).sum(-1)
