"""Checks on the probability tables that users hand in."""

from math import prod
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.errors import CausalExemptError

# 512 MiB as float64. The solvers hold a handful of arrays of a table's size.
MAX_CELLS = 2**26
# What a table that was built and summed in float32 can be off by.
_SLACK = 1e-5


def check_size(shape: tuple[int, ...], name: str) -> None:
    """Refuse an array of this shape if it is past the limit. Call it before allocating."""
    if prod(shape) > MAX_CELLS:
        raise CausalExemptError(
            f"{name} would have {prod(shape):,} cells (shape {shape}), and the limit is "
            f"{MAX_CELLS:,}. Group rare symbols together, or pass fewer tables at a time."
        )


def check_tolerance(tol: float) -> float:
    """Return ``tol`` as a float, if it is a positive number."""
    if isinstance(tol, bool) or not isinstance(tol, Real) or not 0 < float(tol) < np.inf:
        raise CausalExemptError(f"tol must be a positive number of bits, like 1e-6, not {tol!r}.")
    return float(tol)


def as_table(array: ArrayLike, name: str, ndim: int | None = None) -> np.ndarray:
    """Return one probability table as a new float64 array that sums to 1."""
    table = _as_weights(array, name)
    if table.ndim == 0 or ndim not in (None, table.ndim):
        raise CausalExemptError(
            f"{name} needs {ndim or 'one or more'} axes, one for each variable, but its shape is "
            f"{table.shape}. Reshape it, or sum out the variables that are not wanted."
        )
    return _normalised(table, name, tuple(range(table.ndim)))


def as_pair_tables(p_ta: ArrayLike, p_tb: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return ``p[..., t, a]`` and ``p[..., t, b]`` with one batch shape and one marginal of T."""
    first, second = _as_pair_table(p_ta, "p_ta"), _as_pair_table(p_tb, "p_tb")
    if first.shape[-2] != second.shape[-2]:
        raise CausalExemptError(
            f"p_ta has {first.shape[-2]} symbols of T but p_tb has {second.shape[-2]}. T runs "
            "along the rows of both tables (the last axis but one): is one of them transposed?"
        )
    try:
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    except ValueError:
        raise CausalExemptError(
            f"The batch axes of p_ta {first.shape[:-2]} and of p_tb {second.shape[:-2]} do not "
            "broadcast. Give both the same leading axes, or give one of them none."
        ) from None
    check_size(batch + first.shape[-2:], "p_ta")
    check_size(batch + second.shape[-2:], "p_tb")

    from_a, from_b = first.sum(-1, keepdims=True), second.sum(-1, keepdims=True)
    apart = np.abs(from_a - from_b)[..., 0]
    if apart.max() > _SLACK:
        *table, symbol = _where(apart == apart.max())
        within = f" of table {table}" if table else ""
        raise CausalExemptError(
            f"p_ta and p_tb disagree about T: the sums of row {symbol}{within} differ by "
            f"{apart.max():.3g}. Both must be marginals of one joint distribution, with T along "
            "the rows."
        )
    if not apart.any() and first.shape[:-2] == second.shape[:-2]:
        return first, second
    # Within the slack, p_ta's marginal stands, except for symbols that p_tb does not have.
    shared = (from_a > 0) & (from_b > 0)
    first = first * shared
    if (shared != (from_a > 0)).any():
        first /= first.sum((-2, -1), keepdims=True)
        from_a = first.sum(-1, keepdims=True)
    return first, second / np.where(from_b > 0, from_b, 1.0) * from_a


def _as_pair_table(array: ArrayLike, name: str) -> np.ndarray:
    table = _as_weights(array, name)
    if table.ndim < 2:
        raise CausalExemptError(
            f"{name} needs at least 2 axes, but its shape is {table.shape}. Pass a joint table "
            "with a row for each symbol of T; any axes before those two are a batch."
        )
    return _normalised(table, name, (-2, -1))


def _as_weights(array: ArrayLike, name: str) -> np.ndarray:
    if np.ma.is_masked(array):
        raise CausalExemptError(f"{name} has masked entries. Fill them, with 0 if they are empty.")
    try:
        table = np.asarray(array)
        check_size(table.shape, name)
        if table.dtype.kind not in "biufO":
            raise TypeError(f"its entries are of type {table.dtype}")
        table = table.astype(np.float64, copy=False)
    except CausalExemptError:
        raise
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise CausalExemptError(
            f"{name} must be an array of real numbers, with rows of equal length: {error}"
        ) from None
    if table.size == 0:
        raise CausalExemptError(
            f"{name} is empty (shape {table.shape}). Every axis needs at least one entry."
        )
    if not (table.min() >= 0 and table.max() < np.inf):
        index = _where(~(table >= 0) | np.isinf(table))
        value = table[tuple(index)]
        fault = "NaN" if np.isnan(value) else "infinite" if value > 0 else f"negative ({value:.3g})"
        raise CausalExemptError(
            f"{name}{index or ''} is {fault}. Probabilities must be finite and at least 0: fix "
            "the step that built the table."
        )
    return table


def _normalised(table: np.ndarray, name: str, axes: tuple[int, ...]) -> np.ndarray:
    with np.errstate(over="ignore"):
        total = table.sum(axes, keepdims=True)
    wrong = np.abs(total - 1) > _SLACK
    if wrong.any():
        index = _where(wrong)
        found = total[tuple(index)]
        remedy = "If it holds counts or weights, divide by the sum." if found else "It is all 0."
        raise CausalExemptError(
            f"{name}{index[: -len(axes)] or ''} sums to {found:.8g}, not 1. {remedy}"
        )
    return table / total


def _where(mask: np.ndarray) -> list[int]:
    """The index of the first true entry."""
    return [int(i) for i in np.unravel_index(mask.argmax(), mask.shape)]
