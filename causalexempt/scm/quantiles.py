"""Inverse CDFs, from torch where it has them and from SciPy where it does not."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
import torch.distributions as td
from scipy import special
from torch import Tensor

_FROM_TORCH = td.Uniform | td.Exponential | td.Laplace | td.Cauchy | td.HalfNormal | td.HalfCauchy
_OURS = (
    td.Normal
    | td.Gamma
    | td.Beta
    | td.StudentT
    | td.Poisson
    | td.Binomial
    | td.NegativeBinomial
    | td.Geometric
    | dist.GammaPoisson
    | dist.Logistic
)


def has_quantile(fn: Any) -> bool:
    return isinstance(fn, _FROM_TORCH | _OURS)


def quantile(fn: Any, u: Tensor) -> Tensor:
    """The smallest value whose CDF reaches ``u``."""
    if isinstance(fn, td.Normal):
        return fn.loc + fn.scale * torch.special.ndtri(u)
    if isinstance(fn, td.Gamma):
        return _numpy(special.gammaincinv, fn.concentration, u) / fn.rate
    if isinstance(fn, td.Beta):
        return _numpy(special.betaincinv, fn.concentration1, fn.concentration0, u)
    if isinstance(fn, td.StudentT):
        return fn.loc + fn.scale * _numpy(special.stdtrit, fn.df, u)
    if fn.support.is_discrete:
        cdf, parameters = _count_cdf(fn)
        return _numpy(
            lambda *arrays: _search(cdf, *arrays), u, fn.mean, fn.variance.sqrt(), *parameters
        )
    return fn.icdf(u)


def binomial_steps(fn: td.Binomial) -> Tensor:
    """The CDF at 0, 1, ... up to the largest number of trials."""

    def table(trials: np.ndarray, p: np.ndarray) -> np.ndarray:
        return _binomial_cdf(np.arange(trials.max()), trials[..., None], p[..., None])

    return _numpy(table, fn.total_count, fn.probs)


def _count_cdf(fn: Any) -> tuple[Callable[..., np.ndarray], tuple[Tensor, ...]]:
    if isinstance(fn, td.Poisson):
        return special.pdtr, (fn.rate,)
    if isinstance(fn, td.Binomial):
        return _binomial_cdf, (fn.total_count, fn.probs)
    if isinstance(fn, td.Geometric):
        return _failures_cdf, (torch.ones_like(fn.probs), fn.probs)
    if isinstance(fn, dist.GammaPoisson):
        return _failures_cdf, (fn.concentration, fn.rate / (1 + fn.rate))
    return _failures_cdf, (fn.total_count, 1 - fn.probs)


def _binomial_cdf(k: np.ndarray, trials: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.where(k >= trials, 1.0, special.betaincc(k + 1, np.maximum(trials - k, 1), p))


def _failures_cdf(k: np.ndarray, successes: np.ndarray, p: np.ndarray) -> np.ndarray:
    return np.where(successes == 0, 1.0, special.betainc(successes, k + 1, p))


def _search(cdf: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Gallop from the normal approximation, then bisect. Most values take two CDF calls."""
    u, mean, spread, *parameters = (array.ravel() for array in arrays)
    probe = np.maximum(np.round(mean + spread * special.ndtri(u)), 0)
    below, enough = np.full(u.shape, -1.0), np.full(u.shape, np.inf)
    pending, stride = np.flatnonzero(probe < 2**52), 1.0
    while pending.size:
        tried = probe[pending]
        reached = ~(cdf(tried, *(parameter[pending] for parameter in parameters)) < u[pending])
        enough[pending[reached]], below[pending[~reached]] = tried[reached], tried[~reached]
        pending = pending[(enough[pending] - below[pending] > 1) & (below[pending] < 2**52)]
        low, high = below[pending], enough[pending]
        middle = np.floor((low + np.minimum(high, low + 2 * stride)) / 2)
        probe[pending] = np.where(np.isinf(high), low + stride, np.maximum(high - stride, middle))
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
        """Nothing is saved, because no gradient flows through a quantile."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, function: Any, *tensors: Tensor) -> tuple[Tensor, int]:
        whole = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, in_dims[1:], strict=True)
        ]
        return _Elementwise.apply(function, *whole), 0


def _numpy(function: Callable[..., np.ndarray], *tensors: Tensor) -> Tensor:
    return _Elementwise.apply(function, *torch.broadcast_tensors(*tensors))
