"""From two pair tables to a bracket on Uni: presolve, choose a solver, and add the parts up."""

import numpy as np

from causalexempt.information.certificate import simple_bounds
from causalexempt.information.presolve import presolve
from causalexempt.information.scaling import scaling
from causalexempt.information.shannon import equivocation


def certify(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, give_up_above: float = np.inf
) -> tuple[float, float]:
    reduction = presolve(p_ta, p_tb)
    lower = upper = reduction.constant
    for a, b in reduction.blocks:
        mass = a.sum()
        a, b = a / mass, b / mass
        given_b = equivocation(b)
        low, high = simple_bounds(a, b)
        found = scaling(a, b, 0.99 * tol, given_b - (give_up_above - lower + 1e-11) / mass)
        lower += mass * (given_b - min(high, found[1]))
        upper += mass * (given_b - max(low, found[0]))
    if upper < 2.0**-46:
        return 0.0, 0.0
    error = reduction.error + 2.0**-42
    return float(max(lower - error, 0.0)), float(upper + error)


def certify_batch(p_ta: np.ndarray, p_tb: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = np.array([certify(a, b, tol) for a, b in zip(p_ta, p_tb, strict=True)]).T
    return lower, upper
