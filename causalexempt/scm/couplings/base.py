"""A distribution as a function of standard normal noise, and back.

Splitting a sample site into noise and a map from noise to values is what makes a program an SCM:
the noise stays with the person while the distribution's parameters change. Everything here runs
under ``torch.vmap``, so nothing may branch on a tensor's values.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
import torch.distributions as td
from torch import Tensor
from torch.distributions.utils import lazy_property
from torch.nn.functional import softplus
from torch.special import ndtr, ndtri

from causalexempt.scm.couplings import inversion, quantiles

# Past this many standard deviations, a normal tail is too small for float64.
REACH = 37.0


class Coupling:
    """One call of ``pyro.sample``, as ``value = forward(noise)``.

    Noise has the shape ``(*components, width)``. Each component is one independent latent.
    """

    width = 1
    discrete = False
    finite = False
    nominal = False
    invertible = True
    #: Whether it is continuous but for a few values that have a mass.
    mixed = False
    levels: int | None = None

    def __init__(self, fn: Any) -> None:
        self.fn = fn
        self.components: torch.Size = fn.batch_shape

    @property
    def shape(self) -> torch.Size:
        return self.fn.batch_shape + self.fn.event_shape

    def forward(self, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        """Noise that gives this value. Where many would, the old noise picks one fairly."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        """The log density or mass of each component, and minus infinity outside the support."""
        return torch.where(self.fn.support.check(value), self.fn.log_prob(value), -torch.inf)

    def steps(self) -> Tensor:
        """For a finite site, the CDF values ``(*components, n)`` at which the value changes."""
        raise NotImplementedError

    @staticmethod
    def cdf_values(steps: np.ndarray) -> np.ndarray:
        """The distinct CDF values in the steps ``(person, n)`` of one component."""
        return np.unique(steps)

    def fingerprint(self, noise: Tensor) -> Tensor:
        """Numbers that change whenever the distribution does, even if the drawn value does not."""
        return self.forward(noise)

    def checks(self) -> dict[str, Tensor]:
        """Whether each parameter of the distribution is in its allowed range."""
        return {
            name: constraint.check(getattr(self.fn, name)).all()
            for name, constraint in self.fn.arg_constraints.items()
            if not td.constraints.is_dependent(constraint)
            and (name in vars(self.fn) or not _is_lazy(self.fn, name))
        }


class Computed(Coupling):
    """A deterministic site, which has no noise."""

    width = 0
    invertible = False

    def __init__(self, value: Tensor) -> None:
        self.value = value
        self.components = value.shape

    @property
    def shape(self) -> torch.Size:
        return self.components

    def forward(self, noise: Tensor) -> Tensor:
        return self.value

    def checks(self) -> dict[str, Tensor]:
        return {}


class Normal(Coupling):
    def forward(self, noise: Tensor) -> Tensor:
        return self.fn.loc + self.fn.scale * noise[..., 0]

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return ((value - self.fn.loc) / self.fn.scale)[..., None]

    def log_prob(self, value: Tensor) -> Tensor:
        return self.fn.log_prob(value)


class Continuous(Coupling):
    """The inverse CDF."""

    def forward(self, noise: Tensor) -> Tensor:
        return inversion.quantile(self.fn, noise[..., 0])

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return between(*inversion.tails(self.fn, value), torch.zeros(()), noise)


class Count(Continuous):
    """The inverse CDF of a distribution on the whole numbers."""

    discrete = True

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return between(*inversion.tails(self.fn, value), self.log_prob(value).exp(), noise)

    def fingerprint(self, noise: Tensor) -> Tensor:
        if quantiles.has_quantile(self.fn):
            return self.fn.mean + self.fn.variance / torch.pi
        return inversion.tails(self.fn, self.forward(noise))[1] + self.log_prob(self.forward(noise))


class Listed(Count):
    """Any other scalar distribution with a finite support, of whole numbers or not."""

    finite = True

    def forward(self, noise: Tensor) -> Tensor:
        return inversion.listed(self.fn)[0].take((ndtr(noise) > self.steps()).sum(-1))

    def steps(self) -> Tensor:
        running = inversion.listed(self.fn)[1].cumsum(-1)
        return running[..., :-1] / running[..., -1:]


class Binomial(Count):
    finite = True

    def steps(self) -> Tensor:
        """The parameters stand in for the CDF, which may be far too long for each person."""
        return torch.stack(torch.broadcast_tensors(self.fn.total_count, self.fn.probs), -1)

    @staticmethod
    def cdf_values(steps: np.ndarray) -> np.ndarray:
        return quantiles.binomial_cdf_values(steps)


class Bernoulli(Coupling):
    discrete = finite = True
    levels = 2

    def forward(self, noise: Tensor) -> Tensor:
        return (noise[..., 0] > -ndtri(self.fn.probs)).double()

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        p = self.fn.probs
        return between(value * (1 - p), (1 - value) * p, self.log_prob(value).exp(), noise)

    def log_prob(self, value: Tensor) -> Tensor:
        if "probs" in vars(self.fn):
            return _log(torch.where(value == 1, self.fn.probs, 1 - self.fn.probs))
        return -softplus((1 - 2 * value) * self.fn.logits, threshold=40)

    def steps(self) -> Tensor:
        return 1 - self.fn.probs[..., None]

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.fn.probs


class Categorical(Coupling):
    """The monotone coupling: levels take consecutive intervals of the noise, in their order."""

    discrete = finite = True
    levels: int

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.levels = fn.param_shape[-1]
        self.nominal = self.levels > 2 and not isinstance(fn, dist.OrderedLogistic)
        self.one_hot = isinstance(fn, td.OneHotCategorical)

    @property
    def probs(self) -> Tensor:
        return self.fn.probs

    def forward(self, noise: Tensor) -> Tensor:
        level = self.choose(noise)
        return (level[..., None] == torch.arange(self.levels)).double() if self.one_hot else level

    def choose(self, noise: Tensor) -> Tensor:
        return (ndtr(noise) > self.steps()).sum(-1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        offset = self.offsets(value)
        below, above, own = (self.mass(side) for side in (offset < 0, offset > 0, offset == 0))
        return between(below, above, own, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        fn = self.fn
        # Logits keep a level possible after its probability has underflowed.
        from_probs = self.one_hot or "probs" in vars(fn)
        table, level = (fn.probs if from_probs else fn.logits).flatten(), self.level(value).long()
        # Unlike gather, indexing does not copy the table along axes that only the value has.
        own = table[level.flatten() + torch.arange(0, len(table), self.levels)].view(level.shape)
        return _log(own) if from_probs else own

    def level(self, value: Tensor) -> Tensor:
        return value.argmax(-1) if self.one_hot else value

    def offsets(self, value: Tensor) -> Tensor:
        """Each level minus the given one."""
        return torch.arange(self.levels) - self.level(value)[..., None]

    def mass(self, chosen: Tensor) -> Tensor:
        return (self.probs * chosen).sum(-1) / self.probs.sum(-1)

    def steps(self) -> Tensor:
        running = self.probs.cumsum(-1)
        return running[..., :-1] / running[..., -1:]

    def fingerprint(self, noise: Tensor) -> Tensor:
        return (self.probs * torch.arange(2, self.levels + 2).log()).sum(-1)

    def checks(self) -> dict[str, Tensor]:
        if self.one_hot or "probs" in vars(self.fn):
            return {"probs": (self.probs >= 0).all()}
        return {"logits": ~self.fn.logits.isnan().any()}


class GumbelMax(Categorical):
    """The Gumbel coupling: the level whose exponential waiting time over its mass is least wins."""

    finite = False

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = self.levels

    def choose(self, noise: Tensor) -> Tensor:
        return (self.probs / waiting_time(noise)).argmax(-1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        # The winning time is exponential whoever wins, and the losers' clocks have no memory.
        won, times = self.offsets(value) == 0, waiting_time(noise)
        times = self.probs * (times * won).sum(-1, keepdim=True) + times * ~won
        return -ndtri(-torch.expm1(-times))


class MultivariateNormal(Coupling):
    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = fn.event_shape[0]

    def forward(self, noise: Tensor) -> Tensor:
        return self.fn.loc + (self.fn.scale_tril * noise[..., None, :]).sum(-1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        centred = (value - self.fn.loc)[..., None]
        return torch.linalg.solve_triangular(self.fn.scale_tril, centred, upper=False)[..., 0]

    def checks(self) -> dict[str, Tensor]:
        return {"loc": self.fn.loc.isfinite().all()}


class Transformed(Coupling):
    """The base distribution's noise, with the transforms applied to its value."""

    def __init__(self, fn: Any, base: Coupling) -> None:
        self.fn, self.base = fn, base
        self.components, self.width = base.components, base.width
        self.discrete, self.finite = base.discrete, base.finite
        self.cdf_values = base.cdf_values  # type: ignore[method-assign]
        # Evidence on any other transformed site is matched or solved for like a deterministic one.
        self.invertible = (
            base.invertible
            and not base.discrete
            and fn.batch_shape == base.components
            and all(transform.bijective for transform in fn.transforms)
        )

    def forward(self, noise: Tensor) -> Tensor:
        value = self.base.forward(noise)
        for transform in self.fn.transforms:
            value = transform(value)
        return value

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return self.base.inverse(self._untransformed(value), noise)

    def log_prob(self, value: Tensor) -> Tensor:
        possible = self.base.log_prob(self._untransformed(value)) > -torch.inf
        return torch.where(possible, super().log_prob(value), -torch.inf)

    def _untransformed(self, value: Tensor) -> Tensor:
        for transform in reversed(self.fn.transforms):
            value = transform.inv(value)
        return value

    def steps(self) -> Tensor:
        return self.base.steps()

    def checks(self) -> dict[str, Tensor]:
        return self.base.checks()


def _log(mass: Tensor) -> Tensor:
    """Minus infinity at 0, where torch's log_prob clamps, and with no NaN in the gradient."""
    return torch.where(mass > 0, torch.where(mass > 0, mass, 1).log(), -torch.inf)


def between(below: Tensor, above: Tensor, mass: Tensor, noise: Tensor) -> Tensor:
    """Noise inside the interval of probability ``mass``, at the rank that the old noise has."""
    # Kept off the ends, where rounding could tip it into the next interval.
    rank = ndtr(noise[..., 0]).clamp(1e-6, 1 - 1e-6)
    lower, upper = below + mass * rank, above + mass * (1 - rank)
    return torch.where(lower < upper, ndtri(lower), -ndtri(upper)).clamp(-REACH, REACH)[..., None]


def waiting_time(noise: Tensor) -> Tensor:
    """-log Phi(noise), which is exponential. Torch's own log_ndtr has no rule for vmap."""
    tail = torch.erfc(noise.abs() / 2**0.5) / 2
    return -torch.where(noise > 0, torch.log1p(-tail), tail.log())


def _is_lazy(fn: Any, name: str) -> bool:
    return isinstance(getattr(type(fn), name, None), lazy_property)
