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
    """One number of a model. The diagnostics are None for a constant, and without MCMC."""

    mean: float
    sd: float
    r_hat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class FitSummary(Result):
    """The posterior of each parameter. ``interval`` is an equal-tailed credible interval.

    Attributes
    ----------
    parameters
        By name, such as ``slope`` or ``weights[2]``.
    people
        How many people the fitted table stands for.
    draws
        In each of the ``chains``.
    """

    parameters: Mapping[str, Parameter]
    diagnostics: Diagnostics
    converged: bool
    method: str
    people: int
    chains: int
    draws: int

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each parameter: its mean ``value``, 95% interval and diagnostics."""
        frame = super().to_frame().rename_axis("parameter")
        for column in ("sd", "r_hat", "ess_bulk", "ess_tail"):
            frame[column] = [getattr(row, column) for row in self.parameters.values()]
        return frame.astype(float)

    def _value(self, name: str) -> float:
        return self.parameters[name].mean
