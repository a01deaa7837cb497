"""From two pair tables to a bracket on Uni: exact reductions first, and a solver for the rest."""

from collections.abc import Iterator
from itertools import islice
from math import ceil, log2
from typing import Any, NamedTuple

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import MAX_CELLS, check_size, equivocation
from causalexempt.information.solver.iterative import (
    EPSILON,
    STEPS_PER_ROUND,
    TINY,
    ArrayPair,
    newton,
    scaling,
)

#: A computed value this small is the rounding error of an exact 0, and is reported as 0.
ZERO = 2.0**-46
# Scaling gives up after this many rounds, or after about this much work, in estimated seconds.
_MAX_ROUNDS = 2000
_MAX_WORK = 300.0
_NEWTON_MAX_CELLS = MAX_CELLS // 2
# Columns whose normalised entries all agree to this relative error are merged.
_SAME = 1e-12
# Rows and entries below these are dropped, to keep products of probabilities from underflowing.
# All of them together are worth less than the allowance for rounding.
_RARE_ROW = 1e-26
_RARE_ENTRY = 1e-50
# Thresholds this near to 0 or 1 are left out of the closed form. Its integrand is at most 2 there.
_EDGE = 2.0**-54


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
    constant, error, blocks = presolve(p_ta, p_tb)
    allowance = _allowance(p_ta, p_tb, error)
    lower = upper = constant
    unsolved = []
    for first, second in blocks:
        mass = first.sum()
        pair = first / mass, second / mass
        low, high = _simple_bounds(*pair)
        given_b = equivocation(pair[1])
        lower += mass * (given_b - high)
        upper += mass * (given_b - low)
        unsolved.append((mass, pair, low, high))

    # Each block may have the same gap, since their masses add up to at most 1.
    gap = _gap(tol, allowance)
    for mass, pair, low, high in sorted(unsolved, key=lambda block: -block[0]):
        if upper - lower <= gap or lower - allowance > give_up_above:
            break
        enough = high - (give_up_above + 2 * allowance - lower) / mass
        attempts = _attempts(*pair, gap, enough, solver)
        while high - low > gap and high >= enough and (bounds := next(attempts, None)):
            lower += mass * max(high - bounds[1], 0.0)
            upper -= mass * max(bounds[0] - low, 0.0)
            low = max(low, bounds[0])
            high = min(high, bounds[1])
    lower, upper = map(float, _widen(lower, upper, allowance))
    return lower, upper


def certify_batch(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, *, solver: str = "auto"
) -> ArrayPair:
    """``certify`` for ``p_ta[n, t, a]`` and ``p_tb[n, t, b]``. Small tables are solved together."""
    count, size_t, size_a = p_ta.shape
    size_b = p_tb.shape[2]
    allowance = _allowance(p_ta, p_tb)
    lower = np.zeros(count)
    upper = np.full(count, np.inf)
    if size_t == 2:
        for part in _chunks(np.arange(count), 2**13 // (size_a + size_b)):
            lower[part] = upper[part] = binary_unique(p_ta[part], p_tb[part])
        return _widen(lower, upper, allowance)
    wide, narrow = (p_ta, p_tb) if size_a >= size_b else (p_tb, p_ta)
    cells = _newton_cost(wide[0], narrow[0].size)[1]
    if count > 1 and cells <= 2**14 and solver != "scaling":
        gap = _gap(tol, allowance)
        low, high = _simple_bounds(p_ta, p_tb)
        for part in _chunks(np.flatnonzero(high - low > gap), 2**17 // cells):
            below, above = newton(wide[part], narrow[part], gap)
            low[part] = np.maximum(low[part], below)
            high[part] = np.minimum(high[part], above)
        given_b = equivocation(p_tb)
        lower, upper = _widen(given_b - high, given_b - low, allowance)
    for n in np.flatnonzero(~(upper - lower <= tol)):
        lower[n], upper[n] = certify(p_ta[n], p_tb[n], tol, solver=solver)
    return lower, upper


def _simple_bounds(p_ta: np.ndarray, p_tb: np.ndarray) -> tuple[Any, Any]:
    """H(T|A) + H(T|B) - H(T) <= max H(T|A,B) <= min(H(T|A), H(T|B)), and it is at least 0."""
    given_a = equivocation(p_ta)
    given_b = equivocation(p_tb)
    prior = equivocation(p_ta.sum(-1, keepdims=True))
    return np.maximum(given_a + given_b - prior, 0.0), np.minimum(given_a, given_b)


def _attempts(
    p_ta: np.ndarray, p_tb: np.ndarray, tol: float, enough: float, solver: str
) -> Iterator[tuple[float, float]]:
    """Yield floors and ceilings on max H(T|A,B) from the solvers, the likely fastest first."""
    size_t, size_a = p_ta.shape
    size_b = p_tb.shape[1]
    check_size((size_a, size_b), "After presolve, the joint table of A and B")
    # The problem is symmetric in A and B, so Newton eliminates whichever side costs less.
    (work, cells), wide, narrow = min(
        (_newton_cost(p_ta, np.count_nonzero(p_tb)), p_ta, p_tb),
        (_newton_cost(p_tb, np.count_nonzero(p_ta)), p_tb, p_ta),
        key=lambda option: option[0][0],
    )
    if solver == "newton" and cells > _NEWTON_MAX_CELLS:
        raise CausalExemptError(
            f'solver="newton" would need arrays of {cells:,} cells for these tables, and its limit '
            f'is {_NEWTON_MAX_CELLS:,}. Use solver="auto".'
        )
    # Rough seconds, like Newton's. The two choose a solver, and the bounds hold for either.
    per_cell = 1e-8 + 1.5e-10 * size_t
    step_work = 2.5e-5 + per_cell * size_a * size_b + 2e-9 * size_t * (size_a + size_b)
    round_work = 1.4 * STEPS_PER_ROUND * step_work
    limit = 0 if solver == "newton" else min(_MAX_ROUNDS, ceil(_MAX_WORK / round_work))
    rounds = islice(scaling(p_ta, p_tb), limit)
    if solver != "scaling" and cells <= _NEWTON_MAX_CELLS:
        # Newton's cost is predictable and scaling's is not. So scaling goes first where it may
        # well win, and gets about as long as Newton would take.
        trial = int(work / round_work)
        if trial >= 6:
            yield from islice(rounds, trial)
        (low,), (high,) = newton(wide[None], narrow[None], tol, enough)
        yield low, high
    yield from rounds


def _newton_cost(eliminated: np.ndarray, kept: Any) -> tuple[float, int]:
    """Rough seconds for a whole solve with ``kept`` unknowns left, and its largest array's size."""
    size_t = len(eliminated)
    rows = eliminated.size
    kept = int(kept)
    products = rows * (kept**2 + 2 * kept * size_t + 10 * size_t**2) + 2 * kept**3
    return 10 * (3e-4 + 6e-9 * (rows + kept) * kept + 2.5e-11 * products), kept * max(rows, kept)


def _allowance(p_ta: np.ndarray, p_tb: np.ndarray, error: float = 0.0) -> float:
    """Bits to add on each side, for ``error`` and for the rounding in sums and closed forms.

    A power of 2 leaves a closed form's value as the bracket's midpoint.
    """
    size_t, size_a = p_ta.shape[-2:]
    rounding = EPSILON * (4 * (size_t + size_a + p_tb.shape[-1]) * log2(2 * size_t) + 256)
    return 2.0 ** ceil(log2(rounding + error))


def _gap(tol: float, allowance: float) -> float:
    """What to ask of a solver: within ``tol`` once widened, but no finer than rounding permits."""
    return max(tol - 3 * allowance, 4 * allowance)


def _widen(lower: Any, upper: Any, allowance: float) -> ArrayPair:
    return np.maximum(lower - allowance, 0.0), np.where(upper <= ZERO, 0.0, upper + allowance)


def _chunks(tables: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Split a batch into parts whose arrays stay in the processor's cache."""
    size = max(size, 1)
    return (tables[start : start + size] for start in range(0, len(tables), size))


class Reduction(NamedTuple):
    """Uni = ``constant`` + the sum of Uni over ``blocks``, to within ``error`` bits.

    Blocks keep their mass. Each has three or more rows, and no row or column that is empty.
    """

    constant: float
    error: float
    blocks: list[ArrayPair]


def presolve(p_ta: np.ndarray, p_tb: np.ndarray) -> Reduction:
    """Merge symbols, split T into blocks and apply closed forms, until none of that helps.

    Lemma 14 is a special case. If B is a function of T, each value of B is a block of its own, and
    within a block Uni(T : A | B) is I(T; A). Those add up to I(T; A | B).
    """
    constant = error = 0.0
    blocks = []
    rows = (p_ta.sum(1) > _RARE_ROW) & (p_tb.sum(1) > _RARE_ROW)
    pending = [(p_ta[rows], p_tb[rows])]
    while pending:
        p_ta, p_tb = pending.pop()
        if len(p_ta) == 2:
            constant += binary_unique(p_ta[None], p_tb[None])[0]
        if len(p_ta) <= 2:
            continue

        # A relative change of d in every entry of a table moves Uni by at most 2 d log2 |T|.
        sensitivity = 2 * p_tb.sum() * log2(len(p_ta))
        p_ta, drift_a = _merge(p_ta)
        if p_ta.shape[1] == 1:
            continue
        p_tb, drift_b = _merge(p_tb)
        error += sensitivity * (drift_a + drift_b)
        if p_tb.shape[1] == 1:
            constant += equivocation(p_tb) - equivocation(p_ta)
            continue

        p_ta = p_ta * (p_ta > _RARE_ENTRY)
        p_tb = p_tb * (p_tb > _RARE_ENTRY)
        linked = list(_linked_rows(p_tb > 0))
        if len(linked) == 1:
            linked = list(_linked_rows(p_ta > 0))
            # H(K|B) for the block K. It is 0 when it is B that tells the blocks apart.
            if len(linked) > 1:
                constant += equivocation(np.array([p_tb[rows].sum(0) for rows in linked]))
        if len(linked) > 1:
            pending += [(p_ta[rows], p_tb[rows]) for rows in linked if len(rows) > 1]
            continue

        merged, drift_t = _merge(np.hstack([p_ta, p_tb]).T)
        if merged.shape[1] < len(p_ta):
            error += 2 * sensitivity * drift_t
            p_ta, p_tb = np.hsplit(merged.T, p_ta.shape[1:])
            pending.append((p_ta, p_tb))
        else:
            blocks.append((p_ta[:, p_ta.any(0)], p_tb[:, p_tb.any(0)]))
    return Reduction(constant, error, blocks)


def merge_symbols(p: np.ndarray) -> np.ndarray:
    """Add up the columns of ``p[t, a]`` that are proportional, and drop the empty ones."""
    return _merge(p)[0]


def _merge(p: np.ndarray) -> tuple[np.ndarray, float]:
    """Merge proportional columns. Also bound the relative change in any entry that this implies."""
    mass = p.sum(0)
    columns = np.flatnonzero(mass > _RARE_ENTRY)
    # These weights satisfy no rational relation, so columns that differ seldom share a key.
    key = ((2 + np.cos(np.arange(1.0, len(p) + 1) ** 2)) @ p)[columns] / mass[columns]
    order = key.argsort()
    columns = columns[order]
    repeats = np.flatnonzero(np.diff(key[order]) <= 3 * _SAME) + 1

    # The key only nominates. A column is merged if it matches the one before, entry by entry.
    symbols = np.ascontiguousarray(p.T)[columns]
    apart = np.ones(len(columns))
    for chunk in _chunks(repeats, 2**16 // len(p)):
        repeat, before = (symbols[i] / mass[columns[i], None] for i in (chunk, chunk - 1))
        apart[chunk] = (abs(repeat - before) / (repeat + before + TINY)).max(1)
    same = apart <= _SAME / 2
    starts = np.flatnonzero(~same)
    drift = 4 * np.add.reduceat(apart * same, starts).max(initial=0.0)
    return np.ascontiguousarray(np.add.reduceat(symbols, starts).T), drift


def _linked_rows(support: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sets of rows that are linked through shared columns."""
    by_column = np.ascontiguousarray(support.T)
    rows_left = by_column[support.sum(0) > 1].any(0)
    yield from np.flatnonzero(~rows_left)[:, None]
    while rows_left.any():
        reached = [np.flatnonzero(rows_left)[:1]]
        while len(reached[-1]):
            rows_left[reached[-1]] = False
            columns = support[reached[-1]].any(0)
            reached.append(np.flatnonzero(by_column[columns].any(0) & rows_left))
        yield np.concatenate(reached)


def binary_unique(p_ta: np.ndarray, p_tb: np.ndarray) -> np.ndarray:
    """Uni(T:A|B) in bits, for ``p_ta[n, 2, a]`` and ``p_tb[n, 2, b]``. It scales with the mass.

    Guess "T = 1" from a source whenever the posterior passes a threshold x, gaining 1 - x if right
    and losing x if wrong. The expected gain from A is

        gain_A(x) = sum over a of max(0, (1 - x) p(1, a) - x p(0, a)).

    Any coupling of A and B gains at least the larger of gain_A and gain_B at every x, and one
    coupling gains exactly that. Mutual information is an integral of the gain, so in nats

        Uni(T:A|B) = integral over (0, 1) of max(0, gain_A(x) - gain_B(x)) / (x (1 - x)) dx.
    """
    # Marginals that differ in their last digits would count at every extreme threshold.
    p_tb = p_tb * (p_ta.sum(2) / (p_tb.sum(2) + TINY))[..., None]
    zero = np.hstack([p_ta[:, 0], -p_tb[:, 0]])
    one = np.hstack([p_ta[:, 1], -p_tb[:, 1]])
    odds = _odds(one, zero)
    order = odds.argsort(axis=1) + odds.shape[1] * np.arange(len(odds))[:, None]
    odds = odds.take(order)

    # Between neighbouring posteriors, gain_A - gain_B = x * d_zero - (1 - x) * d_one, where d sums
    # the signed masses below x. Sums that are accurate make that true to the last digits.
    d_zero = _running_sum(zero.take(order))[:, :-1]
    d_one = _running_sum(one.take(order))[:, :-1]

    def integral(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Between two thresholds, which are given as odds."""
        log_ratio = np.log2((1 + 1 / low) / (1 + 1 / high))
        return np.maximum(d_zero * np.log2((1 + high) / (1 + low)) - d_one * log_ratio, 0.0)

    start = odds[:, :-1]
    stop = odds[:, 1:]
    # The difference keeps one sign on each side of its root.
    root = _odds(d_one, d_zero).clip(start, stop)
    return (integral(start, root) + integral(root, stop)).sum(axis=1)


def _odds(one: np.ndarray, zero: np.ndarray) -> np.ndarray:
    return np.clip(abs(one) / np.maximum(abs(zero), TINY), _EDGE, 1 / _EDGE)


def _running_sum(terms: np.ndarray) -> np.ndarray:
    """A cumulative sum of terms below 2 in total, whose error does not grow with their number."""
    coarse = (terms + 12.0) - 12.0  # multiples of 2**-49, which add up exactly
    return coarse.cumsum(axis=1) + (terms - coarse).cumsum(axis=1)
