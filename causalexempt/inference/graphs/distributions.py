"""What Pyro lacks: noise of a free shape, and discrete distributions that suit many levels."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import pad
from torch.special import ndtr, ndtri

from causalexempt.scm.couplings.families import (
    Categorical,
    Coupling,
    GumbelMax,
    between,
    waiting_time,
)

# A logit that stands for infinity, but has a gradient.
_CERTAIN = 1e4


class SinhArcsinh(dist.transforms.Transform):
    """``sinh(tail * asinh(x) + skew)``, which is the identity at a tail of 1 and a skew of 0."""

    domain = codomain = constraints.real
    bijective = True
    sign = 1

    def __init__(self, skew: Tensor, tail: Tensor) -> None:
        super().__init__()
        self.skew = skew
        self.tail = tail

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


def _upper_tail(score: Tensor) -> Tensor:
    """That of a standard normal. Unlike torch's ``ndtr``, it keeps its digits far out."""
    return torch.erfc(score / 2**0.5) / 2


class _OwnCoupling(Coupling):
    """A distribution of one number that is its own coupling.

    Attributes
    ----------
    location
        A number that moves with the distribution, and is finite if the distribution is valid.
    """

    components = shape = torch.Size()
    location: Tensor

    @property
    def fn(self) -> Coupling:
        return self

    def fingerprint(self, value: Tensor) -> Tensor:
        return self.location

    def checks(self) -> dict[str, Tensor]:
        return {"location": self.location.isfinite()}


class Blank(Coupling):
    """``inner``, but people who are ``missing`` hold ``fill``.

    A missing value says nothing of the noise, so a twin who has a value draws it afresh.
    """

    components = shape = torch.Size()

    def __init__(self, inner: Coupling, missing: Tensor, fill: float) -> None:
        self.inner = inner
        self.missing = missing
        self.fill = fill
        self.mixed = not inner.discrete
        for name in ("fn", "width", "levels", "discrete", "finite", "nominal", "steps", "checks"):
            setattr(self, name, getattr(inner, name))

    def forward(self, noise: Tensor) -> Tensor:
        value = self.inner.forward(noise)
        return torch.where(self.missing, torch.tensor(self.fill).to(value.dtype), value)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return torch.where(self.missing, noise, self.inner.inverse(value, noise))

    def log_prob(self, value: Tensor) -> Tensor:
        filled = (value == self.fill).double().log()
        return torch.where(self.missing, filled, self.inner.log_prob(value))

    def fingerprint(self, value: Tensor) -> Tensor:
        return self.inner.fingerprint(value) + self.missing


class OrderedLogistic(_OwnCoupling):
    """The monotone coupling, in time that does not grow with the number of levels."""

    discrete = finite = True

    def __init__(self, location: Tensor, cutpoints: Tensor) -> None:
        self.location = location
        self.cutpoints = cutpoints
        self.levels = len(cutpoints) + 1
        self.lower = pad(cutpoints, (1, 0), value=-_CERTAIN)
        self.upper = pad(cutpoints, (0, 1), value=_CERTAIN)

    def forward(self, noise: Tensor) -> Tensor:
        logistic = _upper_tail(noise[0].abs()).logit().copysign(noise[0])
        return torch.searchsorted(self.cutpoints, self.location + logistic)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        below = (self.lower[value.long()] - self.location).sigmoid()
        above = (self.location - self.upper[value.long()]).sigmoid()
        return between(below, above, self.log_prob(value).exp(), noise)

    def log_prob(self, value: Tensor) -> Tensor:
        """1 / (s(b) - s(a)) = (1 + e^a)(1 + e^-b) / (1 - e^(a - b)), which is precise far out."""
        gap = -torch.expm1(self.lower - self.upper)
        odds = self.location.exp()
        level = value.long()
        below = (self.lower.exp() / gap)[level]
        above = ((-self.upper).exp() / gap)[level]
        return -((2 / gap - 1)[level] + below / odds + above * odds).log()

    def steps(self) -> Tensor:
        return (self.cutpoints - self.location).sigmoid()


class Banded(Categorical):
    """Ordered levels, in ``bands`` of these log probabilities and then by their ``shares``."""

    def __init__(self, logits: Tensor, shares: Tensor, bands: Tensor) -> None:
        within = shares / (shares @ (bands[:, None] == bands).double())
        super().__init__(dist.Categorical(logits.exp()[bands] * within))
        self.nominal = False


class Hurdle(_OwnCoupling):
    """One of some ``points``, with these log odds, or else ``inner`` truncated to its ``limits``.

    ``inner`` is a rising transform of a standard normal. The coupling is the inverse CDF. The
    density is with respect to length and a mass at each point.
    """

    mixed = True

    def __init__(self, odds: Tensor, points: Tensor, inner: Any, limits: Tensor) -> None:
        self.points = points
        self.inner = inner
        self.limits = limits
        self.transform = dist.transforms.ComposeTransform(inner.transforms)
        self.log_shares = pad(odds, (0, 1)).log_softmax(0)
        self.masses = self.log_shares[:-1].exp()
        self.location = self.transform(odds.new_zeros(())) + odds.sum()
        # Tails are taken on the side where the limits lie, so that those far out keep their digits.
        edges = self.transform.inv(limits)
        self.side = torch.where(edges.sum() > 0, 1, -1)
        self.first_tail, last_tail = _upper_tail(self.side * edges)
        self.kept = (last_tail - self.first_tail).abs() + 1e-300
        self.rest = self.log_shares[-1].exp()

    def forward(self, noise: Tensor) -> Tensor:
        rank = ndtr(noise[0])
        starts = self._below(self.points)
        passed = starts + self.masses <= rank
        hit = (starts <= rank) & ~passed
        within = (rank - self.masses @ passed.double()) / self.rest
        tail = (self.first_tail - self.side * self.kept * within).clamp(1e-300, 1 - 1e-16)
        value = self.transform(-self.side * ndtri(tail)).clamp(*self.limits)
        return torch.where(hit.any(), self.points @ hit.double(), value)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        below = self._below(value)
        mass = self.masses @ (self.points == value).double()
        return between(below, (1 - below - mass).relu(), mass, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        inside = value.clamp(*self.limits)
        density = self.log_shares[-1] + self.inner.log_prob(inside) - self.kept.log()
        hit = self.points == value
        mass = self.log_shares[:-1] @ hit.double()
        return torch.where(hit.any(), mass, density.where(value == inside, -torch.inf))

    def _below(self, value: Tensor) -> Tensor:
        """The chance of anything less."""
        tail = _upper_tail(self.side * self.transform.inv(value.clamp(*self.limits)))
        within = (tail - self.first_tail).abs() / self.kept
        return self.rest * within + (self.points < value[..., None]).double() @ self.masses


class MultinomialLogit(_OwnCoupling, GumbelMax):
    """The Gumbel coupling, which needs no normalised probabilities to find the winner."""

    nominal = True
    one_hot = False
    fingerprint = GumbelMax.fingerprint

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self.width = self.levels = len(logits)
        self.location = logits.sum()

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    def choose(self, noise: Tensor) -> Tensor:
        return (self.logits - waiting_time(noise).log()).argmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        # The reference level's logit is 0, so the sum cannot underflow.
        return self.logits[value.long()] - self.logits.exp().sum().log()
