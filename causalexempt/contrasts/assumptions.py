"""The values at which an assumption is tried, and the one at which a finding tips over."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import brentq

from causalexempt.errors import CausalExemptError, as_list

#: Only a limit on work, since each point is an audit.
MAX_POINTS = 50


def checked_assumptions(
    stability: Any = (), hidden: Any = None, correlations: Any = ()
) -> tuple[list[float], list[float]]:
    """The stabilities and the correlations."""
    stabilities = _numbers(stability, "stability", "from 0 to 1", lambda value: 0 <= value <= 1)
    ties = _numbers(correlations, "correlations", "above -1 and below 1", lambda tie: abs(tie) < 1)
    if (hidden is None) != (not ties) or not (stabilities or ties):
        raise CausalExemptError(
            'Give stability=[1, 0.9, 0.5], or hidden=("a", "b") with correlations=[-0.5, 0, 0.5].'
        )
    return stabilities, ties


def nearest_root(function: Callable[[float], float], values: Sequence[float]) -> float | None:
    """By Brent's method, in the step nearest to 0 over which the sign changes."""
    if function(0.0) == 0:
        return 0.0
    roots: list[float] = []
    for low, high in sorted(pairwise(sorted({0.0, *values})), key=lambda step: min(map(abs, step))):
        if any(abs(root) <= min(abs(low), abs(high)) for root in roots):
            break
        if function(low) * function(high) <= 0:
            roots.append(brentq(function, low, high, xtol=1e-3))
    return min(roots, key=abs, default=None)


def _numbers(asked: Any, argument: str, allowed: str, test: Callable[[float], bool]) -> list[float]:
    if isinstance(asked, np.ndarray):
        asked = asked.tolist()
    values = as_list(asked)
    is_valid = all(isinstance(value, Real) and test(float(value)) for value in values)
    if len(values) > MAX_POINTS or not is_valid:
        raise CausalExemptError(
            f"{argument} takes up to {MAX_POINTS} numbers {allowed}, not {asked!r}."
        )
    return list(dict.fromkeys(map(float, values)))
