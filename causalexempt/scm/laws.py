"""A distribution as a function of uniform noise.

Splitting a sample site into noise and a map from noise to values is what makes a program an SCM:
the noise stays with the person while the distribution's parameters change. Everything here runs
under ``torch.vmap``, so nothing may branch on a tensor's values.
"""

from __future__ import annotations

from typing import Any

import pyro.distributions as dist
import torch
import torch.distributions as td
from torch import Tensor
from torch.distributions.utils import lazy_property

from causalexempt.scm import quantiles


class Law:
    """One call of ``pyro.sample``, as ``value = draw(noise)``.

    Noise has the shape ``(*components, width)``. Each component is one independent latent.
    """

    width = 1
    discrete = False
    finite = False
    nominal = False
    levels: int | None = None

    def __init__(self, fn: Any) -> None:
        self.fn = fn
        self.components: torch.Size = fn.batch_shape

    def draw(self, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def steps(self) -> Tensor:
        """For a finite law, the noise values ``(*components, n)`` at which the value changes."""
        raise NotImplementedError

    def fingerprint(self, noise: Tensor) -> Tensor:
        """Numbers that change whenever the distribution does, even if the drawn value does not."""
        return self.draw(noise)

    def checks(self) -> dict[str, Tensor]:
        """Whether each parameter of the distribution is in its allowed range."""
        return {
            name: constraint.check(getattr(self.fn, name)).all()
            for name, constraint in self.fn.arg_constraints.items()
            if not td.constraints.is_dependent(constraint)
            and (name in vars(self.fn) or not _is_lazy(self.fn, name))
        }


class Computed(Law):
    """A deterministic site, which has no noise."""

    width = 0

    def __init__(self, value: Tensor) -> None:
        self.value = value
        self.components = value.shape

    def draw(self, noise: Tensor) -> Tensor:
        return self.value

    def checks(self) -> dict[str, Tensor]:
        return {}


class Continuous(Law):
    """The inverse CDF."""

    def draw(self, noise: Tensor) -> Tensor:
        return quantiles.quantile(self.fn, noise[..., 0])


class Count(Continuous):
    """The inverse CDF of a law on the whole numbers."""

    discrete = True

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.fn.mean + self.fn.variance / torch.pi


class Binomial(Count):
    finite = True

    def steps(self) -> Tensor:
        return quantiles.binomial_steps(self.fn)


class Bernoulli(Law):
    discrete = finite = True
    levels = 2

    def draw(self, noise: Tensor) -> Tensor:
        return (noise > self.steps())[..., 0].double()

    def steps(self) -> Tensor:
        return 1 - self.fn.probs[..., None]

    def fingerprint(self, noise: Tensor) -> Tensor:
        return self.fn.probs


class Categorical(Law):
    """The monotone coupling: levels take consecutive stretches of (0, 1), in their order."""

    discrete = finite = True
    levels: int

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.levels = fn.param_shape[-1]
        self.nominal = self.levels > 2 and not isinstance(fn, dist.OrderedLogistic)

    def draw(self, noise: Tensor) -> Tensor:
        level = self.choose(noise)
        if isinstance(self.fn, td.OneHotCategorical):
            return (level[..., None] == torch.arange(self.levels)).double()
        return level

    def choose(self, noise: Tensor) -> Tensor:
        return (noise > self.steps()).sum(-1)

    def steps(self) -> Tensor:
        running = self.fn.probs.cumsum(-1)
        return running[..., :-1] / running[..., -1:]

    def fingerprint(self, noise: Tensor) -> Tensor:
        return (self.fn.probs * torch.arange(2, self.levels + 2).log()).sum(-1)

    def checks(self) -> dict[str, Tensor]:
        return {"probs": (self.fn.probs >= 0).all()}


class GumbelMax(Categorical):
    """Each level has its own Gumbel noise and the largest ``log p + noise`` wins."""

    finite = False

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = self.levels

    def choose(self, noise: Tensor) -> Tensor:
        return (self.fn.probs / -noise.log()).argmax(-1)


class MultivariateNormal(Law):
    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = fn.event_shape[0]

    def draw(self, noise: Tensor) -> Tensor:
        standard = torch.special.ndtri(noise)
        return self.fn.loc + (self.fn.scale_tril * standard[..., None, :]).sum(-1)

    def checks(self) -> dict[str, Tensor]:
        return {"loc": self.fn.loc.isfinite().all()}


class Transformed(Law):
    """The base distribution's noise, with the transforms applied to its value."""

    def __init__(self, fn: Any, base: Law) -> None:
        self.fn, self.base = fn, base
        self.components, self.width = base.components, base.width
        self.discrete, self.finite = base.discrete, base.finite

    def draw(self, noise: Tensor) -> Tensor:
        value = self.base.draw(noise)
        for transform in self.fn.transforms:
            value = transform(value)
        return value

    def steps(self) -> Tensor:
        return self.base.steps()

    def checks(self) -> dict[str, Tensor]:
        return self.base.checks()


def law_of(fn: Any, gumbel: bool) -> Law | None:
    """Return the law of a distribution, or None if we cannot split it into noise and a map."""
    while isinstance(fn, td.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    if isinstance(fn, dist.Delta):
        return Computed(fn.v)
    if isinstance(fn, td.Bernoulli):
        return Bernoulli(fn)
    if isinstance(fn, td.Categorical | td.OneHotCategorical):
        return GumbelMax(fn) if gumbel else Categorical(fn)
    if isinstance(fn, td.Binomial):
        return Binomial(fn)
    if isinstance(fn, td.MultivariateNormal):
        return MultivariateNormal(fn)
    if quantiles.has_quantile(fn):
        return Count(fn) if fn.support.is_discrete else Continuous(fn)
    if isinstance(fn, td.TransformedDistribution):
        base = law_of(fn.base_dist, gumbel)
        return None if base is None else Transformed(fn, base)
    return None


def _is_lazy(fn: Any, name: str) -> bool:
    return isinstance(getattr(type(fn), name, None), lazy_property)
