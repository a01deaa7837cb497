"""The paper's observational measures, from counted cells.

Each variable is an array that gives every cell a code from 0 up, and ``people`` weighs the cells.
"""

import math

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.shannon import coded_information, crosstab
from causalexempt.information.unique import unique_information
from causalexempt.tables.options import option

MAX_SOLVER_SIZE = 2_000_000


def disparity(z: np.ndarray, y: np.ndarray, people: np.ndarray) -> float:
    """I(Z;Y)."""
    return conditional_disparity(z, y, np.zeros_like(z), people)


def conditional_disparity(z: np.ndarray, y: np.ndarray, x: np.ndarray, people: np.ndarray) -> float:
    """I(Z;Y|X)."""
    return float(coded_information(z, y, x, people / people.sum()))


def unique_disparity(
    z: np.ndarray, y: np.ndarray, x: np.ndarray, people: np.ndarray, tolerance: float
) -> tuple[float, Bracket]:
    """Uni(Z : Y | X) = min I_Q(Z;Y|X) over Q with the table's (Z, Y) and (Z, X) margins."""
    if not is_solvable(z, y, x):
        groups, decisions, strata = (int(codes.max()) + 1 for codes in (z, y, x))
        raise CausalExemptError(
            f"{groups:,} groups x {decisions:,} decisions x {strata:,} strata is past the limit of "
            f"{MAX_SOLVER_SIZE:,}. Cut numbers into bands with {option('bins')}, or use fewer "
            "columns."
        )
    p = people / people.sum()
    found = unique_information(crosstab(z, y, p), crosstab(z, x, p), tolerance)
    return float(found.value), Bracket(float(found.value), float(found.lower), float(found.upper))


def is_solvable(z: np.ndarray, y: np.ndarray, x: np.ndarray) -> bool:
    return math.prod(int(codes.max()) + 1 for codes in (z, y, x)) <= MAX_SOLVER_SIZE
