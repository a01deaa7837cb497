"""The tails and quantiles of any scalar distribution that has a CDF, and of mixtures of those."""

from copy import copy
from typing import Any

import pyro.distributions as dist
import torch
import torch.distributions as td
from torch import Tensor

from causalexempt.scm.couplings import quantiles
from causalexempt.scm.couplings.quantiles import (
    anywhere,
    has_quantile,
    is_users,
    samples_its_own_way,
)

_FARTHEST = 2.0**104
# Enough for every digit of a value that is 2**-40 of its bracket.
_HALVINGS = 93


def has_tails(fn: Any) -> bool:
    if fn is None:
        return True
    if fn.event_shape:
        return False
    if (parts := _components(fn)) is not None:
        kinds = {is_whole(own) for _, own in parts}
        return len(kinds) == 1 and all(has_tails(own) for _, own in parts)
    return has_quantile(fn) or _has_cdf(fn) or is_listed(fn)


def is_listed(fn: Any) -> bool:
    """Whether it is a scalar with a finite support."""
    return not fn.event_shape and fn.has_enumerate_support and _is_trusted(fn, "log_prob")


def is_whole(fn: Any) -> bool:
    parts = None if fn is None else _components(fn)
    return fn is None or (is_whole(parts[-1][1]) if parts else fn.support.is_discrete)


def listed(fn: Any) -> tuple[Tensor, Tensor]:
    """A finite support in order, and its masses along a last axis."""
    values = fn.enumerate_support(expand=False)
    order = values.flatten().argsort()
    return values.flatten()[order].double(), fn.log_prob(values).exp().movedim(0, -1)[..., order]


def tails(fn: Any, value: Tensor) -> tuple[Tensor, Tensor]:
    """P(X < value) and P(X > value). None stands for a point mass at 0."""
    if fn is None:
        return (value > 0).double(), (value < 0).double()
    if (parts := _components(fn)) is not None:
        found = [(weight, tails(own, value)) for weight, own in parts]
        below, above = (sum(weight * own[side] for weight, own in found) for side in (0, 1))
        return torch.as_tensor(below), torch.as_tensor(above)
    if has_quantile(fn):
        return quantiles.tails(fn, value)
    if _has_cdf(fn):
        return _cdf(fn, value - 1 if is_whole(fn) else value), 1 - _cdf(fn, value)
    (values, masses), value = listed(fn), value[..., None]
    return (masses * (values < value)).sum(-1), (masses * (values > value)).sum(-1)


def quantile(fn: Any, noise: Tensor) -> Tensor:
    """The smallest value whose CDF reaches that of the noise."""
    if has_quantile(fn):
        return quantiles.quantile(fn, noise)
    tail, whole = torch.special.ndtr(-noise.abs()), is_whole(fn)

    def excess(value: Tensor) -> Tensor:
        """The CDF less the noise's rank, from the nearer tail."""
        below, above = tails(fn, value)
        below = tails(fn, value + 1)[0] if whole else below
        return torch.where(noise > 0, tail - above, below - tail)

    with torch.no_grad():
        high = 1 + 0 * excess(torch.ones_like(noise)).nan_to_num(0)
        low = -high
        while anywhere(short := (excess(high) < 0) & (high < _FARTHEST)):
            low, high = torch.where(short, high, low), torch.where(short, 4 * high, high)
        while anywhere(beyond := (excess(low) >= 0) & (low > -_FARTHEST)):
            low, high = torch.where(beyond, 4 * low, low), torch.where(beyond, low, high)
        for _ in range(_HALVINGS):
            middle = ((low + high) / 2).floor() if whole else (low + high) / 2
            if not anywhere((low < middle) & (middle < high)):
                break
            enough = excess(middle) >= 0
            low, high = torch.where(enough, low, middle), torch.where(enough, middle, high)
    if whole or not torch.is_grad_enabled():
        return high
    # The implicit function theorem gives the gradient, and leaves the value as it is.
    off, density = excess(high), fn.log_prob(high).exp().detach()
    return high - (off - off.detach()) / density.clamp(min=1e-300)


def _components(fn: Any) -> list[tuple[Tensor, Any]] | None:
    """The weights and distributions of a mixture, and None for anything else."""
    if samples_its_own_way(fn):
        return None
    if isinstance(fn, dist.ZeroInflatedDistribution):
        return [(fn.gate, None), (1 - fn.gate, fn.base_dist)]
    if isinstance(fn, dist.MaskedMixture):
        second = torch.as_tensor(fn.mask).double()
        return [(1 - second, fn.component0), (second, fn.component1)]
    if isinstance(fn, td.MixtureSameFamily):
        weights, batch = fn.mixture_distribution.probs, fn.component_distribution
        return [(weights[..., at], _one_of(batch, at)) for at in range(batch.batch_shape[-1])]
    return None


def _one_of(fn: Any, at: int) -> Any:
    """One of a batch of distributions, by its place along the last axis."""
    made, shape = copy(fn), fn.batch_shape
    for key, own in vars(fn).items():
        if isinstance(own, td.Distribution):
            vars(made)[key] = _one_of(own, at)
        elif isinstance(own, Tensor) and own.shape[: len(shape)] == shape:
            vars(made)[key] = own.select(len(shape) - 1, at)
    td.Distribution.__init__(made, shape[:-1], fn.event_shape, validate_args=False)
    return made


def _is_trusted(fn: Any, method: str) -> bool:
    """A method that a user's class only inherits says nothing of how that class draws."""
    owner = next((kind for kind in type(fn).__mro__ if method in vars(kind)), td.Distribution)
    return owner is not td.Distribution and (is_users(owner) or not samples_its_own_way(fn))


def _has_cdf(fn: Any) -> bool:
    if not _is_trusted(fn, "cdf"):
        return False
    inherited = type(fn).cdf is td.TransformedDistribution.cdf
    return not inherited or (_has_cdf(fn.base_dist) and all(t.bijective for t in fn.transforms))


def _cdf(fn: Any, value: Tensor) -> Tensor:
    """Also outside the support, where a distribution's own formula may give anything."""
    low = getattr(fn.support, "lower_bound", -torch.inf)
    high = getattr(fn.support, "upper_bound", torch.inf)
    return torch.where(
        value < low, 0.0, torch.where(value >= high, 1.0, fn.cdf(value).nan_to_num(0))
    )
