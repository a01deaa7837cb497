"""Between a distribution's values and standard normal noise of the same rank.

Each direction works from the nearer tail, so an outlier keeps its precision. Torch has neither
survival functions nor most inverse CDFs, so they come from SciPy.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
import torch.distributions as td
from scipy import special
from torch import Tensor

# SciPy's name for each family, with its location, its scale and its shape parameters.
_FAMILIES: dict[type, tuple[str, Callable[[Any], tuple[Any, ...]]]] = {
    td.Uniform: ("uniform", lambda fn: (fn.low, fn.high - fn.low)),
    td.Exponential: ("expon", lambda fn: (0, 1 / fn.rate)),
    td.Gamma: ("gamma", lambda fn: (0, 1 / fn.rate, fn.concentration)),
    td.Beta: ("beta", lambda fn: (0, 1, fn.concentration1, fn.concentration0)),
    td.StudentT: ("t", lambda fn: (fn.loc, fn.scale, fn.df)),
    td.Laplace: ("laplace", lambda fn: (fn.loc, fn.scale)),
    td.Cauchy: ("cauchy", lambda fn: (fn.loc, fn.scale)),
    td.HalfNormal: ("halfnorm", lambda fn: (0, fn.scale)),
    td.HalfCauchy: ("halfcauchy", lambda fn: (0, fn.scale)),
    td.Gumbel: ("gumbel_r", lambda fn: (fn.loc, fn.scale)),
    dist.Logistic: ("logistic", lambda fn: (fn.loc, fn.scale)),
    td.Poisson: ("poisson", lambda fn: (0, 1, fn.rate)),
    td.Binomial: ("binom", lambda fn: (0, 1, fn.total_count, fn.probs)),
    dist.BetaBinomial: (
        "betabinom",
        lambda fn: (0, 1, fn.total_count, fn.concentration1, fn.concentration0),
    ),
    td.Geometric: ("nbinom", lambda fn: (0, 1, 1, fn.probs)),
    td.NegativeBinomial: ("nbinom", lambda fn: (0, 1, fn.total_count, torch.sigmoid(-fn.logits))),
    dist.GammaPoisson: ("nbinom", lambda fn: (0, 1, fn.concentration, fn.rate / (1 + fn.rate))),
}
# The cube root of the machine's precision, at which a central difference errs least.
_STEP = 2**-17
_LARGEST_COUNT = 2**52


def has_quantile(fn: Any) -> bool:
    """Whether SciPy has it."""
    return isinstance(fn, tuple(_FAMILIES)) and not samples_its_own_way(fn)


def samples_its_own_way(fn: Any) -> bool:
    """Whether a user's subclass, such as a truncated Normal, no longer draws as its base does."""
    return any(
        is_users(kind) and {"sample", "rsample"} & vars(kind).keys() for kind in type(fn).__mro__
    )


def quantile(fn: Any, noise: Tensor) -> Tensor:
    """The smallest value whose CDF reaches that of the noise."""
    family, (loc, scale, *shapes) = _scipy(fn)
    if fn.support.is_discrete:
        guess = (fn.mean + fn.variance.sqrt() * noise).round().clamp(min=0)
        return _numpy(partial(_search, family), noise, guess, *shapes).detach()
    return loc + scale * _numpy(partial(_invert, family), noise, *shapes)


def tails(fn: Any, value: Tensor) -> tuple[Tensor, Tensor]:
    """P(X < value) and P(X > value)."""
    family, (loc, scale, *shapes) = _scipy(fn)
    value = (value - loc) / scale
    below = value - 1 if fn.support.is_discrete else value
    return _numpy(family.cdf, below, *shapes), _numpy(family.sf, value, *shapes)


def is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in ("torch", "pyro")


def anywhere(condition: Tensor) -> bool:
    """Whether it holds for anyone in the whole batch, which ``torch.vmap`` otherwise hides."""
    seen: list[bool] = []

    def look(batch: np.ndarray) -> np.ndarray:
        seen.append(bool(batch.any()))
        return batch

    _numpy(look, condition)
    return seen[0]


def binomial_cdf_values(parameters: np.ndarray) -> np.ndarray:
    """The CDFs of the distinct ``(trials, p)``, without the far tails that round to 0 or 1."""
    from scipy import stats

    values, size = [np.zeros(0)], 0
    for trials, p in np.unique(parameters[~np.isnan(parameters).any(axis=1)], axis=0):
        reach = 9 * np.sqrt(trials * p * (1 - p)) + 40
        counts = np.arange(max(np.floor(trials * p - reach), 0), min(trials * p + reach, trials))
        values.append(stats.binom.cdf(counts, trials, p))
        # No grid may hold this many, so the rest would only delay its refusal.
        if (size := size + len(counts)) > 2**26:
            break
    return np.unique(np.concatenate(values))


def _scipy(fn: Any) -> tuple[Any, list[Tensor]]:
    from scipy import stats

    name, arguments = next(entry for kind, entry in _FAMILIES.items() if isinstance(fn, kind))
    return getattr(stats, name), [torch.as_tensor(argument) for argument in arguments(fn)]


def _invert(family: Any, noise: np.ndarray, *arguments: np.ndarray) -> np.ndarray:
    tail, value = special.ndtr(-np.abs(noise)), np.empty(noise.shape)
    for side, inverse in ((noise > 0, family.isf), (~(noise > 0), family.ppf)):
        value[side] = inverse(tail[side], *(argument[side] for argument in arguments))
    return value


def _search(family: Any, *arrays: np.ndarray) -> np.ndarray:
    """The quantile of a count, by exponential search from a guess and then bisection.

    Most counts take two calls of the CDF.
    """
    noise, probe, *arguments = (array.flatten() for array in arrays)
    tail = special.ndtr(-np.abs(noise))
    short, enough = np.full(noise.shape, -1.0), np.full(noise.shape, np.inf)
    pending, stride = np.flatnonzero(probe < _LARGEST_COUNT), 1.0
    while pending.size:
        high, low = pending[noise[pending] > 0], pending[noise[pending] <= 0]
        fails = np.concatenate(
            [
                high[family.sf(probe[high], *(a[high] for a in arguments)) > tail[high]],
                low[family.cdf(probe[low], *(a[low] for a in arguments)) < tail[low]],
            ]
        )
        short[fails] = probe[fails]
        reached = pending[short[pending] < probe[pending]]
        enough[reached] = probe[reached]
        pending = pending[
            (enough[pending] - short[pending] > 1) & (short[pending] < _LARGEST_COUNT)
        ]
        lower, upper = short[pending], enough[pending]
        middle = np.floor((lower + upper) / 2)
        probe[pending] = np.where(
            upper == np.inf, lower + stride, np.maximum(upper - stride, middle)
        )
        stride *= 2
    return enough.reshape(arrays[0].shape)


class _Elementwise(torch.autograd.Function):
    """Calls NumPy on whole batches from inside ``torch.vmap``."""

    @staticmethod
    def forward(function: Callable[..., np.ndarray], *tensors: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            return torch.as_tensor(function(*(t.detach().double().numpy() for t in tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.function = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Central differences, in the noise and in shape parameters, which are positive."""
        slopes: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        for index in np.flatnonzero(ctx.needs_input_grad[1:]):
            at = list(ctx.saved_tensors)
            centre, step, ends = at[index], _STEP * (at[index] if index else 1), []
            for end in (centre + step, centre - step):
                at[index] = end
                ends.append(_Elementwise.forward(ctx.function, *at))
            slopes[index + 1] = gradient * (ends[0] - ends[1]) / (2 * step)
        return tuple(slopes)

    @staticmethod
    def vmap(info: Any, in_dims: Any, function: Any, *tensors: Tensor) -> tuple[Tensor, int]:
        whole = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, in_dims[1:], strict=True)
        ]
        return _Elementwise.apply(function, *whole), 0


def _numpy(function: Callable[..., np.ndarray], *tensors: Tensor) -> Tensor:
    return _Elementwise.apply(function, *torch.broadcast_tensors(*tensors))
