"""What Pyro lacks: noise of a free shape, and discrete distributions that suit many levels."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.special import ndtr, ndtri

from causalexempt.scm.couplings.base import Categorical, Coupling, GumbelMax, between, waiting_time
from causalexempt.scm.couplings.families import coupling_of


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


class OrderedLogistic(NamedTuple):
    predictor: Tensor
    cutpoints: Tensor


class MultinomialLogit(NamedTuple):
    """A Categorical whose logits need not be normalised."""

    logits: Tensor


class Banded(NamedTuple):
    """Ordered levels, in ``bands`` of these log probabilities and then by their ``shares``."""

    logits: Tensor
    shares: Tensor
    bands: Tensor


class Hurdle(NamedTuple):
    """Exactly 0, exactly 1, or else a continuous value, with these logits along a last axis."""

    logits: Tensor
    inside: dist.TransformedDistribution


class Blank(NamedTuple):
    """``fn``, but for people who are ``missing``, who hold ``fill``."""

    fn: Any
    missing: Tensor
    fill: float


def coupling(fn: Any, gumbel: bool) -> Coupling:
    if isinstance(fn, Blank):
        return _Blank(fn, coupling(fn.fn, gumbel))
    if isinstance(fn, OrderedLogistic):
        return _Ordered(fn)
    if isinstance(fn, Banded):
        return _Banded(fn)
    if isinstance(fn, Hurdle):
        return _Hurdle(fn)
    if isinstance(fn, MultinomialLogit):
        return _Multinomial(fn) if gumbel else Categorical(dist.Categorical(logits=fn.logits))
    return cast(Coupling, coupling_of(fn, gumbel))


class _Blank(Coupling):
    """A missing value says nothing of the noise, so a twin who has one draws it afresh."""

    components = shape = torch.Size()

    def __init__(self, blank: Blank, inner: Coupling) -> None:
        self.fn, self.inner, self.missing, self.fill = (
            inner.fn,
            inner,
            blank.missing > 0,
            blank.fill,
        )
        self.width, self.levels, self.mixed = inner.width, inner.levels, not inner.discrete
        self.discrete, self.finite, self.nominal = inner.discrete, inner.finite, inner.nominal
        self.cdf_values = inner.cdf_values  # type: ignore[method-assign]

    def forward(self, noise: Tensor) -> Tensor:
        value = self.inner.forward(noise)
        return torch.where(self.missing, torch.tensor(self.fill).to(value.dtype), value)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return torch.where(self.missing, noise, self.inner.inverse(value, noise))

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.where(
            self.missing, (1.0 * (value == self.fill)).log(), self.inner.log_prob(value)
        )

    def steps(self) -> Tensor:
        return self.inner.steps()

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.inner.fingerprint(noise) + self.missing

    def checks(self) -> dict[str, Tensor]:
        return self.inner.checks()


class _Ordered(Coupling):
    """The monotone coupling, in time that does not grow with the number of levels."""

    discrete = finite = True
    components = shape = torch.Size()

    def __init__(self, fn: OrderedLogistic) -> None:
        self.fn, self.levels = fn, len(fn.cutpoints) + 1

    def forward(self, noise: Tensor) -> Tensor:
        tail = torch.erfc(noise[..., 0].abs() / 2**0.5) / 2
        logistic = tail.logit().copysign(noise[..., 0])
        return torch.searchsorted(self.fn.cutpoints, self.fn.predictor + logistic)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        below, above = (edges[value.long()] - self.fn.predictor for edges in self._edges())
        return between(below.sigmoid(), (-above).sigmoid(), self.log_prob(value).exp(), noise)

    def log_prob(self, value: Tensor) -> Tensor:
        """1 / (s(b) - s(a)) = (1 + e^a)(1 + e^-b) / (1 - e^(a - b)), which is precise far out."""
        lower, upper = self._edges()
        gap, odds, level = -torch.expm1(lower - upper), self.fn.predictor.exp(), value.long()
        below, above = (lower.exp() / gap)[level], ((-upper).exp() / gap)[level]
        return -((2 / gap - 1)[level] + below / odds + above * odds).log()

    def _edges(self) -> tuple[Tensor, Tensor]:
        """The cutpoint below each level, and the one above."""
        end = torch.full((1,), 1e4)
        return torch.cat([-end, self.fn.cutpoints]), torch.cat([self.fn.cutpoints, end])

    def steps(self) -> Tensor:
        return (self.fn.cutpoints - self.fn.predictor).sigmoid()

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.fn.predictor

    def checks(self) -> dict[str, Tensor]:
        return {"predictor": self.fn.predictor.isfinite()}


class _Banded(Coupling):
    """The monotone coupling, in time that grows only with the number of bands."""

    discrete = finite = True
    components = shape = torch.Size()

    def __init__(self, fn: Banded) -> None:
        self.fn, self.levels, self.probs = fn, len(fn.bands), fn.logits.exp()
        self.starts = self.probs.cumsum(0) - self.probs
        self.within = fn.shares / (fn.shares @ (fn.bands[:, None] == fn.bands).double())
        # This rises by 1 over each band.
        self.running = self.within.cumsum(0)

    def forward(self, noise: Tensor) -> Tensor:
        rank = ndtr(noise[..., 0])
        band = (self.starts[1:] < rank).sum()
        inner = (
            ((rank - self.starts[band]) / self.probs[band]).nan_to_num(0.5).clamp(1e-12, 1 - 1e-12)
        )
        return torch.searchsorted(self.running, band + inner).clamp(max=len(self.running) - 1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        band, mass = self.fn.bands[level := value.long()], self.log_prob(value).exp()
        passed = (self.running[level] - band).clamp(0, 1)
        later = (self.probs.flip(0).cumsum(0).flip(0) - self.probs)[band]
        below = (self.starts[band] + self.probs[band] * passed - mass).clamp(min=0)
        return between(below, later + self.probs[band] * (1 - passed), mass, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.fn.logits[self.fn.bands[value.long()]] + self.within[value.long()].log()

    def steps(self) -> Tensor:
        return (self.probs[self.fn.bands] * self.within).cumsum(0)[:-1]

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.starts.sum()

    def checks(self) -> dict[str, Tensor]:
        return {"logits": self.fn.logits.sum().isfinite()}


class _Hurdle(Coupling):
    """The inverse CDF. Its density is with respect to length and a unit mass at each end."""

    mixed = True
    components = shape = torch.Size()

    def __init__(self, fn: Hurdle) -> None:
        self.fn, self.normal, [self.link] = fn, fn.inside.base_dist, fn.inside.transforms
        self.zero, self.one, self.rest = fn.logits.softmax(-1).unbind(-1)
        self.top = 1.0 if isinstance(self.link, dist.transforms.SigmoidTransform) else torch.inf

    def forward(self, noise: Tensor) -> Tensor:
        below, above = ndtr(noise[..., 0]) - self.zero, ndtr(-noise[..., 0]) - self.one
        tail = ndtri((torch.minimum(below, above) / self.rest).clamp(1e-300, 0.5))
        value = self.link(
            self.normal.loc + self.normal.scale * torch.where(below < above, tail, -tail)
        )
        return torch.where(below < 0, 0.0, torch.where(above < 0, 1.0, value))

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        score, inner = self._score(value), (value > 0) & (value < self.top)
        below = torch.where(
            inner, self.zero + self.rest * ndtr(score), (value > 0) * (1 - self.one)
        )
        above = torch.where(
            inner, self.one + self.rest * ndtr(-score), (value <= 0) * (1 - self.zero)
        )
        return between(below, above, torch.where(value > 0, self.one, self.zero) * ~inner, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        zero, one, rest = self.fn.logits.log_softmax(-1).unbind(-1)
        inner = rest + self.fn.inside.log_prob(self._within(value))
        found = torch.where(value == 0, zero, torch.where(value == self.top, one, inner))
        return torch.where((value < 0) | (value > self.top), -torch.inf, found)

    def _within(self, value: Tensor) -> Tensor:
        return torch.where((value > 0) & (value < self.top), value, 0.5)

    def _score(self, value: Tensor) -> Tensor:
        return (self.link.inv(self._within(value)) - self.normal.loc) / self.normal.scale

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.normal.loc + self.zero + 2 * self.one

    def checks(self) -> dict[str, Tensor]:
        return {"loc": (self.normal.loc + self.zero).isfinite()}


class _Multinomial(GumbelMax):
    """The Gumbel coupling, which needs no probabilities to find the winner."""

    components = shape = torch.Size()
    nominal, one_hot = True, False

    def __init__(self, fn: MultinomialLogit) -> None:
        self.fn, self.levels = fn, len(fn.logits)
        self.width = self.levels

    @property
    def probs(self) -> Tensor:
        return self.fn.logits.softmax(-1)

    def choose(self, noise: Tensor) -> Tensor:
        return (self.fn.logits - waiting_time(noise).log()).argmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        # The reference level's logit is 0, so the sum cannot underflow.
        return self.fn.logits[value.long()] - self.fn.logits.exp().sum().log()

    def checks(self) -> dict[str, Tensor]:
        return {"logits": self.fn.logits.sum().isfinite()}
