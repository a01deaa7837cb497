"""Two things that Pyro lacks: noise of a free shape, and an ordered law that suits many levels."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.distributions.utils import lazy_property
from torch.special import ndtr

from causalexempt.scm.laws import Categorical


class SinhArcsinh(dist.transforms.Transform):
    """``sinh(tail * asinh(x) + skew)``, which is the identity at a tail of 1 and a skew of 0."""

    domain = codomain = constraints.real
    bijective = True
    sign = 1

    def __init__(self, skew: Tensor, tail: Tensor) -> None:
        super().__init__()
        self.skew, self.tail = skew, tail

    def span(self) -> tuple[Tensor, Tensor]:
        """The midpoint of the images of -1 and 1, and half the distance between them."""
        reach = self.tail * math.asinh(1)
        return self.skew.sinh() * reach.cosh(), self.skew.cosh() * reach.sinh()

    def _call(self, x: Tensor) -> Tensor:
        return torch.sinh(self.tail * x.asinh() + self.skew)

    def _inverse(self, y: Tensor) -> Tensor:
        return torch.sinh((y.asinh() - self.skew) / self.tail)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.tail.log() + (torch.log1p(y * y) - torch.log1p(x * x)) / 2


class CumulativeLogit(dist.OrderedLogistic):
    """Pyro's OrderedLogistic, without working out every level's probability for every person."""

    arg_constraints: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]

    def __init__(self, predictor: Tensor, cutpoints: Tensor) -> None:
        self.predictor, self.cutpoints = predictor, cutpoints
        self._num_events = len(cutpoints) + 1
        torch.distributions.Distribution.__init__(self, predictor.shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> CumulativeLogit:
        return CumulativeLogit(self.predictor.expand(batch_shape), self.cutpoints)

    @property
    def param_shape(self) -> torch.Size:
        return torch.Size((*self.batch_shape, self._num_events))

    @lazy_property
    def logits(self) -> Tensor:
        every = torch.arange(self._num_events)
        return CumulativeLogit(self.predictor[..., None], self.cutpoints).log_prob(every)

    def log_prob(self, value: Tensor) -> Tensor:
        """From s(b) - s(a) = s(b) s(-a) (1 - exp(a - b)), which keeps its precision far out."""
        ends = self.cutpoints.new_full((1,), 1e4)
        edges, level = torch.cat([-ends, self.cutpoints, ends]), value.long()
        gaps = torch.log(-torch.expm1(edges[:-1] - edges[1:]))
        below, above = self.predictor - edges[:-1][level], edges[1:][level] - self.predictor
        softplus = torch.nn.functional.softplus
        return gaps[level] - softplus(-below, threshold=40) - softplus(-above, threshold=40)

    def as_law(self, gumbel: bool) -> Categorical:
        return _Ordered(self)


class _Ordered(Categorical):
    """The monotone coupling, in time that does not grow with the number of levels."""

    def choose(self, noise: Tensor) -> Tensor:
        logistic = ndtr(noise[..., 0]).log() - ndtr(-noise[..., 0]).log()
        return torch.searchsorted(self.fn.cutpoints, self.fn.predictor + logistic)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.fn.log_prob(value)

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.fn.predictor

    def checks(self) -> dict[str, Tensor]:
        return {"predictor": self.fn.predictor.isfinite().all()}
