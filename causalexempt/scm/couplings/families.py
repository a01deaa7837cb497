"""Each family of distributions as a function of standard normal noise, and back.

Splitting a sample site into noise and a map from noise to values is what makes a program an SCM:
the noise stays with the person while the distribution's parameters change. Everything here runs
under ``torch.vmap``, so nothing may branch on a tensor's values.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
import torch.distributions as td
from torch import Tensor
from torch.special import ndtr, ndtri

from causalexempt.scm.couplings import quantiles

# Past this many standard deviations, a normal tail is too small for float64.
REACH = 37.0
# A limit on work. Past this many rows of inputs, listing them is slower than sampling.
_MAX_LISTED_ROWS = 2**10


class Coupling:
    """One call of ``pyro.sample``, as ``value = forward(noise)``.

    Noise has the shape ``(*components, width)``. Each component has ``parts`` independent latents,
    which share its width equally. ``Site`` explains the other attributes.
    """

    width = parts = 1
    discrete = finite = nominal = mixed = has_density = False
    invertible = True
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

    def fingerprint(self, value: Tensor) -> Tensor:
        """Numbers that change whenever the distribution does, even if the drawn value does not."""
        return value

    def checks(self) -> dict[str, Tensor]:
        """Whether each parameter that the distribution was given is in its allowed range."""
        fn = self.fn
        return {
            name: constraint.check(getattr(fn, name)).all()
            for name, constraint in fn.arg_constraints.items()
            if not td.constraints.is_dependent(constraint)
            and (
                name in vars(fn)
                or not isinstance(getattr(type(fn), name, None), td.utils.lazy_property)
            )
        }


class Deterministic(Coupling):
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


class InverseCDF(Coupling):
    """A scalar distribution whose CDF is known."""

    def forward(self, noise: Tensor) -> Tensor:
        return quantiles.quantile(self.fn, noise[..., 0])

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        below, above = (quantiles.tail(self.fn, value, torch.tensor(up)) for up in (False, True))
        mass = self.log_prob(value).exp() if self.discrete else torch.zeros(())
        return between(below, above, mass, noise)


class Count(InverseCDF):
    discrete = True

    def fingerprint(self, value: Tensor) -> Tensor:
        return quantiles.tail(self.fn, value, torch.tensor(True)) + self.log_prob(value)


class FiniteSupport(Count):
    """Any other scalar distribution with a finite support, of whole numbers or not."""

    finite = True

    def forward(self, noise: Tensor) -> Tensor:
        return quantiles.listed(self.fn)[0].take((ndtr(noise) > self.steps()).sum(-1))

    def steps(self) -> Tensor:
        return _inner_cdf(quantiles.listed(self.fn)[1])


class Binomial(Count):
    finite = True
    cdf_values = staticmethod(quantiles.binomial_cdf_values)

    def steps(self) -> Tensor:
        """The parameters stand in for the CDF, which may be far too long for each person."""
        return torch.stack(torch.broadcast_tensors(self.fn.total_count, self.fn.probs), -1)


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
        # Softplus is taken as linear past the threshold, and e**-40 is below float64's precision.
        return -torch.nn.functional.softplus((1 - 2 * value) * self.fn.logits, threshold=40)

    def steps(self) -> Tensor:
        return 1 - self.fn.probs[..., None]

    def fingerprint(self, value: Tensor) -> Tensor:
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
        if self.one_hot:
            return (level[..., None] == torch.arange(self.levels)).double()
        return level

    def choose(self, noise: Tensor) -> Tensor:
        return (ndtr(noise) > self.steps()).sum(-1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        offsets = self.offsets(value)
        sides = (offsets < 0, offsets > 0, offsets == 0)
        below, above, mass = ((self.probs * side).sum(-1) / self.probs.sum(-1) for side in sides)
        return between(below, above, mass, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        if self.one_hot or "probs" in vars(self.fn):
            return _log(self._entry(self.probs, value))
        # Logits keep a level possible after its probability has underflowed.
        return self._entry(self.fn.logits, value)

    def _entry(self, table: Tensor, value: Tensor) -> Tensor:
        """Unlike gather, indexing does not copy the table along axes that only the value has."""
        level = self._level(value).long()
        places = level.flatten() + torch.arange(0, table.numel(), self.levels)
        return table.flatten()[places].view(level.shape)

    def _level(self, value: Tensor) -> Tensor:
        return value.argmax(-1) if self.one_hot else value

    def offsets(self, value: Tensor) -> Tensor:
        """Each level minus the given one."""
        return torch.arange(self.levels) - self._level(value)[..., None]

    def steps(self) -> Tensor:
        return _inner_cdf(self.probs)

    def fingerprint(self, value: Tensor) -> Tensor:
        return _signature(self.probs)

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
        won = self.offsets(value) == 0
        times = waiting_time(noise)
        times = self.probs * (times * won).sum(-1, keepdim=True) + times * ~won
        return -ndtri(-torch.expm1(-times))


class MultivariateNormal(Coupling):
    """Each entry has a latent: the part of it that the earlier entries do not predict."""

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = self.parts = fn.event_shape[0]

    def forward(self, noise: Tensor) -> Tensor:
        return self.fn.loc + (self.fn.scale_tril * noise[..., None, :]).sum(-1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        centred = (value - self.fn.loc)[..., None]
        return torch.linalg.solve_triangular(self.fn.scale_tril, centred, upper=False)[..., 0]

    def checks(self) -> dict[str, Tensor]:
        return {"loc": self.fn.loc.isfinite().all()}


class StickBreaking(Coupling):
    """A Dirichlet vector, drawn one component at a time from what is left of the total.

    That is Rosenblatt's transform, so how a twin's vector differs depends on the components' order.
    """

    def __init__(self, fn: Any) -> None:
        super().__init__(fn)
        self.width = self.parts = fn.event_shape[0] - 1
        self.total = getattr(fn, "total_count", 1.0)

    def piece(self, index: int, left: Tensor) -> tuple[Coupling, Any]:
        """The coupling of one component, given what is left, and the unit of its value."""
        shapes = self.fn.concentration
        return InverseCDF(dist.Beta(shapes[..., index], shapes[..., index + 1 :].sum(-1))), left

    def forward(self, noise: Tensor) -> Tensor:
        left = self.total + 0 * noise[..., 0]
        parts = []
        for index in range(self.width):
            coupling, unit = self.piece(index, left)
            parts.append(coupling.forward(noise[..., index, None]) * unit)
            left = left - parts[-1]
        return torch.stack([*parts, left], -1)

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        left = value.flip(-1).cumsum(-1).flip(-1)
        parts = []
        for index in range(self.width):
            coupling, unit = self.piece(index, left[..., index])
            parts.append(coupling.inverse(value[..., index] / unit, noise[..., index, None]))
        return torch.cat(parts, -1)


class Multinomial(StickBreaking):
    """Likewise, with a Binomial count for each level."""

    discrete = True

    def piece(self, index: int, left: Tensor) -> tuple[Coupling, Any]:
        chance = self.fn.probs[..., index] / self.fn.probs[..., index:].sum(-1)
        return Binomial(dist.Binomial(left, chance.nan_to_num(0))), 1.0

    def log_prob(self, value: Tensor) -> Tensor:
        terms = value.xlogy(self.fn.probs) - (value + 1).lgamma()
        possible = (value.sum(-1) == self.total) & ((value >= 0) & (value % 1 == 0)).all(-1)
        return torch.where(possible, terms.sum(-1) + (value.sum(-1) + 1).lgamma(), -torch.inf)

    def fingerprint(self, value: Tensor) -> Tensor:
        return _signature(self.fn.probs)


class Transformed(Coupling):
    """The base distribution's noise, with the transforms applied to its value."""

    def __init__(self, fn: Any, base: Coupling) -> None:
        self.fn = fn
        self.base = base
        self.components = base.components
        self.width = base.width
        self.parts = base.parts
        self.discrete = base.discrete
        self.finite = base.finite
        self.steps = base.steps  # type: ignore[method-assign]
        self.cdf_values = base.cdf_values  # type: ignore[method-assign]
        self.checks = base.checks  # type: ignore[method-assign]
        self.transform = td.ComposeTransform(fn.transforms)
        # Evidence on any other transformed site is matched or solved for like a deterministic one.
        if base.discrete or fn.batch_shape != base.components:
            self.invertible = False
        elif self.transform.bijective:
            self.invertible = base.invertible
            self.has_density = base.has_density
        else:
            self.invertible = False
            self.has_density = type(fn).log_prob is not td.TransformedDistribution.log_prob

    def forward(self, noise: Tensor) -> Tensor:
        return self.transform(self.base.forward(noise))

    def inverse(self, value: Tensor, noise: Tensor) -> Tensor:
        return self.base.inverse(self.transform.inv(value), noise)

    def log_prob(self, value: Tensor) -> Tensor:
        if not self.transform.bijective:
            return super().log_prob(value)
        possible = self.base.log_prob(self.transform.inv(value)) > -torch.inf
        return torch.where(possible, super().log_prob(value), -torch.inf)


class TableRow(dist.TorchDistribution):
    """A person's row of the inputs, with the share of people up to and including each row."""

    arg_constraints: Any = {}  # noqa: RUF012
    support = dist.constraints.nonnegative_integer

    def __init__(self, cdf: Tensor, people: int) -> None:
        self.cdf_at_rows = cdf[:-1]
        super().__init__(torch.Size([people]), validate_args=False)


class RowCoupling(Coupling):
    """The inverse CDF, in time that does not grow with the number of rows. It is never observed."""

    discrete = True
    invertible = False

    def __init__(self, fn: TableRow) -> None:
        super().__init__(fn)
        self.finite = len(fn.cdf_at_rows) < _MAX_LISTED_ROWS

    def forward(self, noise: Tensor) -> Tensor:
        return torch.searchsorted(self.fn.cdf_at_rows, ndtr(noise[..., 0]).contiguous())

    def steps(self) -> Tensor:
        return self.fn.cdf_at_rows.expand(*self.components, -1)


_COUPLINGS: dict[Any, Callable[[Any], Coupling]] = {
    td.Normal: Normal,
    td.Bernoulli: Bernoulli,
    td.Categorical | td.OneHotCategorical: Categorical,
    td.Binomial: Binomial,
    td.MultivariateNormal: MultivariateNormal,
    td.Dirichlet: StickBreaking,
    td.Multinomial: Multinomial,
    dist.Delta: lambda fn: Deterministic(fn.v),
    TableRow: RowCoupling,
}


def coupling_of(fn: Any, gumbel: bool = False) -> Coupling | None:
    """Split a distribution into noise and a map, or return None if we cannot."""
    if isinstance(fn, Coupling):
        return fn
    if isinstance(fn, Tensor):
        return Deterministic(fn)
    # Lazy attributes are cached on first use, and the user's own object must stay as it is.
    fn = copy(unwrapped(fn))
    if not isinstance(fn, td.Distribution):
        return None
    if not quantiles.samples_its_own_way(fn):
        for family, coupling in _COUPLINGS.items():
            if isinstance(fn, family):
                return GumbelMax(fn) if gumbel and coupling is Categorical else coupling(fn)
        if isinstance(fn, td.TransformedDistribution) and not quantiles.in_scipy(fn):
            base = coupling_of(fn.base_dist, gumbel)
            if base is not None:
                return Transformed(fn, base)
    if not quantiles.in_scipy(fn) and quantiles.is_listed(fn):
        return FiniteSupport(fn)
    if not quantiles.has_tails(fn):
        return None
    if quantiles.is_whole(fn):
        return Count(fn)
    return InverseCDF(fn)


def unwrapped(fn: Any) -> Any:
    """The distribution inside any ``to_event`` and ``mask``."""
    while isinstance(fn, td.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    return fn


def between(below: Tensor, above: Tensor, mass: Tensor, noise: Tensor) -> Tensor:
    """Noise inside the interval of probability ``mass``, at the rank that the old noise has."""
    # Kept off the ends, where rounding could tip it into the next interval.
    rank = ndtr(noise[..., 0]).clamp(1e-6, 1 - 1e-6)
    lower = below + mass * rank
    upper = above + mass * (1 - rank)
    return torch.where(lower < upper, ndtri(lower), -ndtri(upper)).clamp(-REACH, REACH)[..., None]


def waiting_time(noise: Tensor) -> Tensor:
    """-log Phi(noise), which is exponential. Torch's own log_ndtr has no rule for vmap."""
    tail = torch.erfc(noise.abs() / 2**0.5) / 2
    return -torch.where(noise > 0, torch.log1p(-tail), tail.log())


def _inner_cdf(masses: Tensor) -> Tensor:
    """The CDF at each level but the last."""
    running = masses.cumsum(-1)
    return running[..., :-1] / running[..., -1:]


def _signature(probs: Tensor) -> Tensor:
    """One number that changes whenever mass moves from one level to another."""
    return (probs * torch.arange(2, probs.shape[-1] + 2).log()).sum(-1)


def _log(mass: Tensor) -> Tensor:
    """Minus infinity at 0, where torch's log_prob clamps, and with no NaN in the gradient."""
    return torch.where(mass > 0, torch.where(mass > 0, mass, 1).log(), -torch.inf)
