"""The tails and quantiles of scalar distributions, and of mixtures of those.

Each works from the nearer tail, so an outlier keeps its precision. Torch has neither survival
functions nor most inverse CDFs, so they come from SciPy. Any other CDF is inverted by bisection.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import scipy
import torch
import torch.distributions as td
from torch import Tensor
from torch.func import debug_unwrap
from torch.special import ndtr, ndtri

from causalexempt.scm.values.rounding import row_codes

# SciPy's name for each family, with its location, its scale and its shape parameters.
_FAMILIES: dict[type, Callable] = {
    td.Uniform: lambda fn: ("uniform", fn.low, fn.high - fn.low),
    td.Exponential: lambda fn: ("expon", 0, 1 / fn.rate),
    td.Gamma: lambda fn: ("gamma", 0, 1 / fn.rate, fn.concentration),
    td.Beta: lambda fn: ("beta", 0, 1, fn.concentration1, fn.concentration0),
    td.StudentT: lambda fn: ("t", fn.loc, fn.scale, fn.df),
    td.Laplace: lambda fn: ("laplace", fn.loc, fn.scale),
    td.Cauchy: lambda fn: ("cauchy", fn.loc, fn.scale),
    td.HalfNormal: lambda fn: ("halfnorm", 0, fn.scale),
    td.HalfCauchy: lambda fn: ("halfcauchy", 0, fn.scale),
    td.Gumbel: lambda fn: ("gumbel_r", fn.loc, fn.scale),
    dist.Logistic: lambda fn: ("logistic", fn.loc, fn.scale),
    td.Poisson: lambda fn: ("poisson", 0, 1, fn.rate),
    td.Binomial: lambda fn: ("binom", 0, 1, fn.total_count, fn.probs),
    dist.BetaBinomial: lambda fn: (
        "betabinom",
        0,
        1,
        fn.total_count,
        fn.concentration1,
        fn.concentration0,
    ),
    td.Geometric: lambda fn: ("nbinom", 0, 1, 1, fn.probs),
    td.NegativeBinomial: lambda fn: ("nbinom", 0, 1, fn.total_count, torch.sigmoid(-fn.logits)),
    dist.GammaPoisson: lambda fn: ("nbinom", 0, 1, fn.concentration, fn.rate / (1 + fn.rate)),
}
# The cube root of the machine's precision, at which a central difference errs least.
_STEP = 2**-17
# Float64 has 52 bits after the leading one, so it holds whole numbers exactly up to twice this.
_LARGEST_COUNT = 2**52
# A limit on work: a bracket stops growing here, even if a CDF never reaches the rank.
_FARTHEST = 2.0**104
# 53 + 40: enough for every bit of a value that is 2**-40 of its bracket.
_HALVINGS = 93


def in_scipy(fn: Any) -> bool:
    return isinstance(fn, tuple(_FAMILIES)) and not samples_its_own_way(fn)


def samples_its_own_way(fn: Any) -> bool:
    """Whether a user's subclass, such as a truncated Normal, no longer draws as its base does."""
    return any(
        _is_users(kind) and {"sample", "rsample"} & vars(kind).keys() for kind in type(fn).__mro__
    )


def has_tails(fn: Any) -> bool:
    """Whether ``tail`` takes it. Here and below, None stands for a point mass at 0."""
    if fn is None:
        return True
    if fn.event_shape:
        return False
    if parts := _mixture_parts(fn):
        return all(has_tails(part) and is_whole(part) == is_whole(fn) for _, part in parts)
    return in_scipy(fn) or _has_cdf(fn) or is_listed(fn)


def is_listed(fn: Any) -> bool:
    """Whether it is a scalar with a finite support."""
    return not fn.event_shape and fn.has_enumerate_support and _is_trusted(fn, "log_prob")


def is_whole(fn: Any) -> bool:
    """Whether its values are whole numbers."""
    if parts := _mixture_parts(fn):
        return is_whole(parts[-1][1])
    return fn is None or fn.support.is_discrete


def listed(fn: Any) -> tuple[Tensor, Tensor]:
    """A finite support in order, and its masses along a last axis."""
    support = fn.enumerate_support(expand=False)
    values, order = support.flatten().sort()
    return values.double(), fn.log_prob(support).exp().movedim(0, -1)[..., order]


def tail(fn: Any, value: Tensor, upper: Tensor) -> Any:
    """P(X > value) where ``upper``, and P(X < value) elsewhere."""
    if fn is None:
        return torch.where(upper, value < 0, value > 0).double()
    if parts := _mixture_parts(fn):
        if isinstance(fn, td.MixtureSameFamily):
            [(weights, batch)] = parts
            return (weights * tail(batch, value[..., None], upper[..., None])).sum(-1)
        return sum(weight * tail(part, value, upper) for weight, part in parts)
    if not (in_scipy(fn) or _has_cdf(fn)):
        values, masses = listed(fn)
        offsets = values - value[..., None]
        return (masses * torch.where(upper[..., None], offsets > 0, offsets < 0)).sum(-1)
    if fn.support.is_discrete:
        value = torch.where(upper, value, value - 1)
    if in_scipy(fn):
        family, loc, scale, *shapes = _scipy(fn)
        standard = (value - loc) / scale
        return with_numpy(partial(_by_side, family.cdf, family.sf), standard, upper, *shapes)
    # Outside its support, a distribution's own formula may give anything.
    cdf = fn.cdf(value).nan_to_num(0)
    cdf = torch.where(value >= getattr(fn.support, "upper_bound", torch.inf), 1.0, cdf)
    cdf = torch.where(value < getattr(fn.support, "lower_bound", -torch.inf), 0.0, cdf)
    return torch.where(upper, 1 - cdf, cdf)


def quantile(fn: Any, noise: Tensor) -> Tensor:
    """The smallest value whose CDF reaches that of the standard normal noise."""
    match _mixture_parts(fn):
        case [(gate, None), (rest, counts)] if in_scipy(counts) and is_whole(counts):
            # Those who pass the gate keep their order among the counts, which are all 0 or more.
            below = (ndtr(noise) - gate) / rest
            inner = torch.where(below < 0.5, ndtri(below), -ndtri(ndtr(-noise) / rest))
            return quantile(counts, inner).where(below > 0, 0)
    if not in_scipy(fn):
        return _bisect(fn, noise)
    family, loc, scale, *shapes = _scipy(fn)
    if fn.support.is_discrete:
        guess = (fn.mean + fn.variance.sqrt() * noise).round().clamp(min=0)
        return with_numpy(partial(_search, family), noise, guess, *shapes).detach()
    return loc + scale * with_numpy(partial(_invert, family), noise, *shapes)


def binomial_cdf_values(steps: np.ndarray) -> np.ndarray:
    """The CDFs of the distinct ``(trials, p)``, without the far tails that round to 0 or 1."""
    values = [np.zeros(0)]
    size = 0
    for trials, p in np.unique(steps[~np.isnan(steps).any(axis=1)], axis=0):
        # By Bernstein's inequality, under e**-40 of the mass lies this far to one side of the mean.
        reach = 9 * np.sqrt(trials * p * (1 - p)) + 40
        counts = np.arange(max(np.floor(trials * p - reach), 0), min(trials * p + reach, trials))
        values.append(scipy.stats.binom.cdf(counts, trials, p))
        size += len(counts)
        # No grid may hold this many, so the rest would only delay its refusal.
        if size > 2**26:
            break
    return np.unique(np.concatenate(values))


def _bisect(fn: Any, noise: Tensor) -> Tensor:
    whole = is_whole(fn)
    upper = noise > 0
    wanted = ndtr(-noise.abs())

    def excess(value: Tensor) -> Tensor:
        """The CDF less the noise's rank, from the nearer tail."""
        if whole:
            # The lower tail leaves out the value itself, which the CDF counts.
            value = value + ~upper
        surplus = tail(fn, value, upper) - wanted
        return torch.where(upper, -surplus, surplus)

    with torch.no_grad():
        high = torch.ones_like(noise)
        low = -high
        while _anywhere(short := (excess(high) < 0) & (high < _FARTHEST)):
            low = torch.where(short, high, low)
            high = torch.where(short, 4 * high, high)
        while _anywhere(beyond := (excess(low) >= 0) & (low > -_FARTHEST)):
            high = torch.where(beyond, low, high)
            low = torch.where(beyond, 4 * low, low)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if whole:
                middle = middle.floor()
            if not _anywhere((low < middle) & (middle < high)):
                break
            enough = excess(middle) >= 0
            low = torch.where(enough, low, middle)
            high = torch.where(enough, middle, high)
    if whole or not torch.is_grad_enabled():
        return high
    # The implicit function theorem gives the gradient, and leaves the value as it is.
    residual = excess(high)
    density = fn.log_prob(high).exp().detach()
    return high - (residual - residual.detach()) / density.clamp(min=1e-300)


def _mixture_parts(fn: Any) -> list[tuple[Tensor, Any]]:
    """The weights and distributions of a mixture. Anything else has none."""
    if samples_its_own_way(fn):
        return []
    if isinstance(fn, dist.ZeroInflatedDistribution):
        return [(fn.gate, None), (1 - fn.gate, fn.base_dist)]
    if isinstance(fn, dist.MaskedMixture):
        second = torch.as_tensor(fn.mask).double()
        return [(1 - second, fn.component0), (second, fn.component1)]
    if isinstance(fn, td.MixtureSameFamily):
        # One part, with the components along its last axis.
        return [(fn.mixture_distribution.probs, fn.component_distribution)]
    return []


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in ("torch", "pyro")


def _is_trusted(fn: Any, method: str) -> bool:
    """A method that a user's class only inherits says nothing of how that class draws."""
    owner = next(kind for kind in type(fn).__mro__ if method in vars(kind))
    return owner is not td.Distribution and (_is_users(owner) or not samples_its_own_way(fn))


def _has_cdf(fn: Any) -> bool:
    if not _is_trusted(fn, "cdf"):
        return False
    if type(fn).cdf is not td.TransformedDistribution.cdf:
        return True
    return _has_cdf(fn.base_dist) and all(transform.bijective for transform in fn.transforms)


def _scipy(fn: Any) -> list:
    """SciPy's family, and then its location, scale and shape parameters."""
    name, *arguments = next(row(fn) for kind, row in _FAMILIES.items() if isinstance(fn, kind))
    return [getattr(scipy.stats, name), *map(torch.as_tensor, arguments)]


def _by_side(
    below: Callable, above: Callable, points: np.ndarray, upper: np.ndarray, *shapes: np.ndarray
) -> np.ndarray:
    """Apply ``above`` to the points where ``upper``, and ``below`` to the others."""
    result = np.empty(points.shape)
    for side, function in ((upper == 0, below), (upper != 0, above)):
        if side.all():
            return function(points, *shapes)
        if side.any():
            result[side] = function(points[side], *(shape[side] for shape in shapes))
    return result


def _invert(family: Any, noise: np.ndarray, *shapes: np.ndarray) -> np.ndarray:
    return _by_side(family.ppf, family.isf, scipy.special.ndtr(-abs(noise)), noise > 0, *shapes)


def _search(family: Any, *arrays: np.ndarray) -> np.ndarray:
    """The quantile of a count, by exponential search from a guess and then bisection.

    Most counts take two calls of the CDF, and people who are alike share them.
    """
    person, rows = row_codes(np.stack(arrays, -1).reshape(-1, len(arrays)))
    noise, probe, *shapes = rows.T.copy()
    wanted = scipy.special.ndtr(-abs(noise))
    short = np.full(noise.shape, -1.0)
    enough = np.full(noise.shape, np.inf)
    pending = np.flatnonzero(probe < _LARGEST_COUNT)
    stride = 1.0
    while pending.size:
        upper = noise[pending] > 0
        parameters = (shape[pending] for shape in shapes)
        mass = _by_side(family.cdf, family.sf, probe[pending], upper, *parameters)
        fails = np.where(upper, mass > wanted[pending], mass < wanted[pending])
        low = short[pending] = np.where(fails, probe[pending], short[pending])
        high = enough[pending] = np.where(fails, enough[pending], probe[pending])
        middle = np.floor((low + high) / 2)
        probe[pending] = np.where(high == np.inf, low + stride, np.maximum(high - stride, middle))
        pending = pending[(high - low > 1) & (low < _LARGEST_COUNT)]
        stride *= 2
    return enough[person].reshape(arrays[0].shape)


def _anywhere(condition: Tensor) -> bool:
    """Whether it holds for anyone in the whole batch, which ``torch.vmap`` otherwise hides."""
    # In torch, a program that calls NumPy would have the batch split among its people again.
    return bool(np.asarray(debug_unwrap(condition)).any())


class _Elementwise(torch.autograd.Function):
    """Calls NumPy on whole batches from inside ``torch.vmap``."""

    @staticmethod
    def forward(function: Callable, *tensors: Tensor) -> Tensor:
        arrays = (tensor.detach().double().numpy() for tensor in tensors)
        with np.errstate(all="ignore"):
            return torch.as_tensor(function(*arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Central differences. The step is relative in shape parameters, which are positive."""
        slopes: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        for index in np.flatnonzero(ctx.needs_input_grad[1:]):
            tensors = list(ctx.saved_tensors)
            centre = tensors[index]
            step = _STEP * (centre if index else 1)
            tensors[index] = centre + step
            above = _Elementwise.forward(ctx.function, *tensors)
            tensors[index] = centre - step
            below = _Elementwise.forward(ctx.function, *tensors)
            slopes[index + 1] = gradient * (above - below) / (2 * step)
        return tuple(slopes)

    @staticmethod
    def vmap(info: Any, in_dims: Any, function: Any, *tensors: Tensor) -> tuple[Tensor, int]:
        batches = [
            tensor if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, in_dims[1:], strict=True)
        ]
        return with_numpy(function, *batches), 0


def with_numpy(function: Callable, *tensors: Tensor) -> Tensor:
    """Apply a NumPy function that takes any leading axes, even from inside ``torch.vmap``."""
    return _Elementwise.apply(function, *torch.broadcast_tensors(*tensors))
