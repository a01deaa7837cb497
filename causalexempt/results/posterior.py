"""What a result has in addition when it comes from a fitted model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from causalexempt.errors import CausalExemptError
from causalexempt.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class OverDraws(Result):
    """Numbers with a posterior. ``interval`` is an equal-tailed credible interval.

    Attributes
    ----------
    draws : xarray.Dataset
        Each number over ``chain`` and ``draw``.
    posterior_sd : dict
        By name, each number's posterior standard deviation. Only more data lower it.
    simulation_error : dict
        By name, how far computing may have moved each number and the ends of its interval, at about
        95% confidence. It is left out of the interval, unless the simulation fell short of its
        target.
    fit_problems : tuple of str
        Each reason to distrust the fit, and so this result. They are in ``notes`` too.
    """

    draws: Any
    posterior_sd: Mapping[str, float]
    simulation_error: Mapping[str, float]
    fit_problems: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, with ``draws`` as lists by chain, and the 95% ``intervals`` by name.
        """
        draws = {name: array.values.tolist() for name, array in self.draws.items()}
        return Result.to_dict(replace(self, draws=draws))

    @property
    def has_widened_intervals(self) -> bool:
        """Whether the simulation fell short of its target, so that intervals include its error.

        :meta private:
        """
        return any(getattr(own, "above", 0) for own in self._uncertainty.values())

    def _share_above(self, tolerance: float, name: str) -> float:
        self.interval(name)
        if not isinstance(tolerance, Real) or math.isnan(tolerance):
            raise CausalExemptError(f"tolerance must be a number, such as 0.01, not {tolerance!r}.")
        return float((self.draws[name].values > tolerance).mean())
