"""What a result has in addition when it comes from a fitted model."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from causalexempt.errors import CausalExemptError, FitProblem, check_known
from causalexempt.estimates.bits import Spread
from causalexempt.results.base import Result, View, detail, frozen


class _Problems(View[tuple[str, ...]]):
    def read(self, part: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(note for note in part if isinstance(note, FitProblem))


@frozen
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
        95% confidence. The interval allows for it.
    fit_problems : tuple of str
        Each reason to distrust the fit, and so this result. They are in ``notes`` too.
    """

    spread: Spread = detail()
    draws = View[Any]("spread")
    posterior_sd = View[Mapping[str, float]]("spread")
    simulation_error = View[Mapping[str, float]]("spread")
    fit_problems = _Problems("notes")

    def probability_above(self, tolerance: float, name: str | None = None) -> float:
        """Return the posterior probability that a number exceeds ``tolerance``.

        Parameters
        ----------
        tolerance : float
            In the number's own units, such as 0.01 bits.
        name : str, optional
            The number's name, as for ``interval``. By default it is the only one, or ``M*_NE``.

        Returns
        -------
        float
            The share of the draws that lie above it.

        Raises
        ------
        CausalExemptError
            If there is no such number, or ``tolerance`` is not a number.
        """
        if name is None:
            name = "value" if "value" in self.draws else "non_exempt"
        if not isinstance(tolerance, Real) or math.isnan(tolerance):
            raise CausalExemptError(f"tolerance must be a number, such as 0.01, not {tolerance!r}.")
        check_known([name], list(self.draws), kind="measure", argument="name")
        return float((self.draws[name].values > tolerance).mean())
