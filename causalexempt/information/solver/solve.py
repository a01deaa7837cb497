"""From two pair tables to a bracket on Uni: presolve, choose a solver, and add the parts up."""

from collections.abc import Iterator
from itertools import islice
from math import ceil, log2
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.checks import MAX_CELLS, check_size
from causalexempt.information.shannon import equivocation
from causalexempt.information.solver.binary import binary_unique
from causalexempt.information.solver.certificate import EPSILON, simple_bounds
from causalexempt.information.solver.newton import newton
from causalexempt.information.solver.presolve import presolve
from causalexempt.information.solver.scaling import STEPS_PER_ROUND, scaling

# A computed value this small is the rounding error of an exact 0, and is reported as 0.
ZERO = 2.0**-46
# Scaling gives up after this many rounds, or after about this much work, in estimated seconds.
_MAX_ROUNDS, _MAX_WORK = 2000, 300.0
_NEWTON_MAX_CELLS = MAX_CELLS // 2


def certify(
    p_ta: np.ndarray,
    p_tb: np.ndarray,
    tol: float,
    give_up_above: float = np.inf,
    *,
    solver: str = "auto",
) -> tuple[float, float]:
    """Definition 1: proven bounds on Uni(T:A|B) in bits, for one unchecked pair of tables.

    They are within ``tol`` of each other, unless the lower one has passed ``give_up_above`` or
    every solver has stalled.
    """
    reduction = presolve(p_ta, p_tb)
    allowance = _allowance(len(p_ta), p_ta.shape[1], p_tb.shape[1], reduction.error)
    lower = upper = reduction.constant
    blocks = []
    for first, second in reduction.blocks:
        mass = float(first.sum())
        first, second = first / mass, second / mass
        low, high = simple_bounds(first, second)
        given_b = equivocation(second)
        lower, upper = lower + mass * (given_b - high), upper + mass * (given_b - low)
        blocks.append((mass, first, second, low, high))

    # Each block may have the same gap, since their masses add up to at most 1.
    gap = _gap(tol, allowance)
    for mass, first, second, low, high in sorted(blocks, key=lambda block: -block[0]):
        if upper - lower <= gap or lower - allowance > give_up_above:
            break
        enough = high - (give_up_above + 2 * allowance - lower) / mass
        attempts = _attempts(first, second, gap, enough, solver)
        while high - low > gap and high >= enough and (found := next(attempts, None)):
            lower += mass * max(high - found[1], 0.0)
            upper -= mass * max(found[0] - low, 0.0)
            low, high = max(low, found[0]), min(high, found[1])
    widened = _widen(lower, upper, allowance)
    return float(widened[0]), float(widened[1])


def certify_batch(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, *, solver: str = "auto"
) -> tuple[np.ndarray, np.ndarray]:
    """``certify`` for ``p_ta[n, t, a]`` and ``p_tb[n, t, b]``. Small tables are solved together."""
    count, size_t, size_a = p_ta.shape
    size_b = p_tb.shape[2]
    allowance = _allowance(size_t, size_a, size_b, 0.0)
    lower, upper = np.zeros(count), np.full(count, np.inf)
    cells = _newton_cells(size_t, max(size_a, size_b), size_t * min(size_a, size_b))
    if size_t == 2:
        for part in _chunks(np.arange(count), 2**13 // (size_a + size_b)):
            lower[part] = upper[part] = binary_unique(p_ta[part], p_tb[part])
        return _widen(lower, upper, allowance)
    if count > 1 and cells <= 2**14 and solver != "scaling":
        gap = _gap(tol, allowance)
        low, high = simple_bounds(p_ta, p_tb)
        wide, narrow = (p_ta, p_tb) if size_a >= size_b else (p_tb, p_ta)
        for part in _chunks(np.flatnonzero(high - low > gap), 2**17 // cells):
            below, above = newton(wide[part], narrow[part], gap)
            low[part], high[part] = np.maximum(low[part], below), np.minimum(high[part], above)
        given_b = equivocation(p_tb)
        lower, upper = _widen(given_b - high, given_b - low, allowance)
    for n in np.flatnonzero(~(upper - lower <= tol)):
        lower[n], upper[n] = certify(p_ta[n], p_tb[n], tol, solver=solver)
    return lower, upper


def _attempts(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, enough: float, solver: str
) -> Iterator[tuple[float, float]]:
    """Yield floors and ceilings on max H(T|A,B) from the solvers, the likely fastest first."""
    (size_t, size_a), size_b = p_ta.shape, p_tb.shape[1]
    check_size((size_a, size_b), "After presolve, the joint table of A and B")
    # The problem is symmetric in A and B, so Newton eliminates whichever side costs less.
    kept_a, kept_b = int(np.count_nonzero(p_ta)), int(np.count_nonzero(p_tb))
    work, cells, wide, narrow = min(
        (_newton_work(size_t, size_a, kept_b), _newton_cells(size_t, size_a, kept_b), p_ta, p_tb),
        (_newton_work(size_t, size_b, kept_a), _newton_cells(size_t, size_b, kept_a), p_tb, p_ta),
        key=lambda option: option[0],
    )
    if solver == "newton" and cells > _NEWTON_MAX_CELLS:
        raise CausalExemptError(
            f'solver="newton" would need arrays of {cells:,} cells for these tables, and its limit '
            f'is {_NEWTON_MAX_CELLS:,}. Use solver="auto".'
        )
    round_work = _round_work(size_t, size_a, size_b)
    limit = 0 if solver == "newton" else min(_MAX_ROUNDS, ceil(_MAX_WORK / round_work))
    rounds = islice(scaling(p_ta, p_tb), limit)
    if solver != "scaling" and cells <= _NEWTON_MAX_CELLS:
        # Newton's cost is predictable and scaling's is not. So scaling goes first where it may
        # well win, and gets about as long as Newton would take.
        trial = int(work / round_work)
        yield from islice(rounds, trial if trial >= 6 else 0)
        low, high = newton(wide[None], narrow[None], tol, enough)
        yield float(low[0]), float(high[0])
    yield from rounds


def _newton_cells(size_t: int, eliminated: int, kept: int) -> int:
    """The size of Newton's largest array."""
    return kept * max(size_t * eliminated, kept)


def _newton_work(size_t: int, eliminated: int, kept: int) -> float:
    """Rough seconds for a whole Newton solve. Only its ratio to ``_round_work`` matters."""
    rows = size_t * eliminated
    products = rows * (kept**2 + 2 * kept * size_t + 10 * size_t**2) + 2 * kept**3
    return 10 * (3e-4 + 6e-9 * (rows + kept) * kept + 2.5e-11 * products)


def _round_work(size_t: int, size_a: int, size_b: int) -> float:
    """Rough seconds for one round of scaling."""
    cells = size_a * size_b
    step = 2.5e-5 + 1e-8 * cells + 2e-9 * size_t * (size_a + size_b) + 1.5e-10 * size_t * cells
    return 1.4 * STEPS_PER_ROUND * step


def _allowance(size_t: int, size_a: int, size_b: int, error: float) -> float:
    """Bits to add on each side, for ``error`` and for the rounding in sums and closed forms.

    A power of 2 leaves a closed form's value as the bracket's midpoint.
    """
    rounding = EPSILON * (4 * (size_t + size_a + size_b) * log2(2 * size_t) + 256)
    return 2.0 ** ceil(log2(rounding + error))


def _gap(tol: float, allowance: float) -> float:
    """What to ask of a solver: within ``tol`` once widened, but no finer than rounding permits."""
    return max(tol - 3 * allowance, 4 * allowance)


def _widen(lower: Any, upper: Any, allowance: float) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(lower - allowance, 0.0), np.where(upper <= ZERO, 0.0, upper + allowance)


def _chunks(tables: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Split a batch into parts whose arrays stay in the processor's cache."""
    size = max(size, 1)
    return (tables[start : start + size] for start in range(0, len(tables), size))
