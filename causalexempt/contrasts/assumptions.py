"""The values at which an assumption is tried, and the one at which a finding tips over."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import brentq

from causalexempt.errors import CausalExemptError, as_list

MAX_POINTS = 50


def checked_assumptions(
    stability: Any = (), hidden: Any = None, correlations: Any = ()
) -> tuple[list[float], list[float]]:
    """The stabilities and the correlations."""
    stabilities = _numbers(stability, "stability", "from 0 to 1", lambda own: 0 <= own <= 1)
    ties = _numbers(correlations, "correlations", "above -1 and below 1", lambda own: abs(own) < 1)
    if (hidden is None) != (not ties) or not (stabilities or ties):
        raise CausalExemptError(
            'Give stability=[1, 0.9, 0.5], or hidden=("a", "b") with correlations=[-0.5, 0, 0.5].'
        )
    return stabilities, ties


def nearest_root(function: Callable[[float], float], values: Sequence[float]) -> float | None:
    """By Brent's method, in the step nearest to 0 over which the sign changes."""
    if function(0.0) == 0:
        return 0.0
    steps = sorted(pairwise(sorted({0.0, *values})), key=lambda step: min(map(abs, step)))
    found: list[float] = []
    for low, high in steps:
        if found and min(abs(low), abs(high)) >= abs(found[0]):
            break
        if function(low) * function(high) <= 0:
            found = [min([*found, float(brentq(function, low, high, xtol=1e-3))], key=abs)]
    return found[0] if found else None


def _numbers(given: Any, argument: str, allowed: str, test: Callable[[float], bool]) -> list[float]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    listed = as_list(given)
    if len(listed) > MAX_POINTS or not all(
        isinstance(own, Real) and test(float(own)) for own in listed
    ):
        raise CausalExemptError(
            f"{argument} takes up to {MAX_POINTS} numbers {allowed}, not {given!r}."
        )
    return list(dict.fromkeys(map(float, listed)))
