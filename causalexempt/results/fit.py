"""What a fit says of each parameter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from causalexempt.results.base import Result
from causalexempt.results.diagnostics import Diagnostics

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """The posterior of one number in a model.

    Attributes
    ----------
    mean, sd : float
        Its posterior mean and standard deviation.
    r_hat, ess_bulk, ess_tail : float or None
        Its R-hat and effective sample sizes. They are None for a constant, and without MCMC.
    """

    mean: float
    sd: float
    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class FitSummary(Result):
    """The posterior of each parameter.

    ``interval`` takes a parameter's name, and is an equal-tailed credible interval.

    Attributes
    ----------
    parameters : dict of Parameter
        By name, such as ``slope`` or ``weights[2]``.
    diagnostics : Diagnostics
        The worst of each diagnostic, and any problems.
    converged : bool
        Whether there are no problems.
    method : str
        How the draws were made, as in ``Posterior.method``.
    people : int
        How many people the fitted table stands for.
    chains, draws : int
        How many chains there are, and how many draws in each.
    """

    parameters: Mapping[str, Parameter]
    diagnostics: Diagnostics
    converged: bool
    method: str
    people: int
    chains: int
    draws: int

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each parameter.

        Returns
        -------
        DataFrame
            Indexed by ``parameter``. ``value`` is the mean, and ``lower`` and ``upper`` are the
            ends of its 95% interval. Then come ``sd``, ``r_hat``, ``ess_bulk`` and ``ess_tail``.
        """
        frame = super().to_frame().rename_axis("parameter")
        for column in ("sd", "r_hat", "ess_bulk", "ess_tail"):
            frame[column] = [getattr(row, column) for row in self.parameters.values()]
        return frame.astype(float)

    def _value(self, name: str) -> float:
        return self.parameters[name].mean
