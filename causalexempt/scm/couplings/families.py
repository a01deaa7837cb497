"""Which coupling each distribution gets."""

from copy import copy
from typing import Any

import pyro.distributions as dist
import torch.distributions as td
from torch import Tensor

from causalexempt.scm.couplings import base as couplings
from causalexempt.scm.couplings import compounds, inversion
from causalexempt.scm.couplings.base import Coupling
from causalexempt.scm.couplings.quantiles import has_quantile, samples_its_own_way
from causalexempt.scm.couplings.rows import Row, RowCoupling

_COUPLINGS: dict[Any, type[Coupling]] = {
    td.Normal: couplings.Normal,
    td.Bernoulli: couplings.Bernoulli,
    td.Categorical | td.OneHotCategorical: couplings.Categorical,
    td.Binomial: couplings.Binomial,
    td.MultivariateNormal: couplings.MultivariateNormal,
    td.Dirichlet: compounds.Dirichlet,
    td.Multinomial: compounds.Multinomial,
}


def coupling_of(fn: Any, gumbel: bool = False) -> Coupling | None:
    """Split a distribution into noise and a map, or return None if we cannot."""
    if isinstance(fn, Tensor):
        return couplings.Computed(fn)
    if isinstance(fn, Row):
        return RowCoupling(fn)
    # Lazy attributes are cached on first use, and the user's own object must stay as it is.
    fn = copy(unwrapped(fn))
    if not isinstance(fn, td.Distribution):
        return None
    if not samples_its_own_way(fn) and (known := _of_family(fn, gumbel)) is not None:
        return known
    if not has_quantile(fn) and inversion.is_listed(fn):
        return couplings.Listed(fn)
    if not inversion.has_tails(fn):
        return None
    return couplings.Count(fn) if inversion.is_whole(fn) else couplings.Continuous(fn)


def _of_family(fn: Any, gumbel: bool) -> Coupling | None:
    if isinstance(fn, dist.Delta):
        return couplings.Computed(fn.v)
    for family, coupling in _COUPLINGS.items():
        if isinstance(fn, family):
            return (
                couplings.GumbelMax if gumbel and coupling is couplings.Categorical else coupling
            )(fn)
    if isinstance(fn, td.TransformedDistribution) and not has_quantile(fn):
        base = coupling_of(fn.base_dist, gumbel)
        return None if base is None else couplings.Transformed(fn, base)
    return None


def unwrapped(fn: Any) -> Any:
    """The distribution inside any ``to_event`` and ``mask``."""
    while isinstance(fn, td.Independent | dist.MaskedDistribution):
        fn = fn.base_dist
    return fn
