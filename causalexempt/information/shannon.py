"""Probability tables: the checks on those that users hand in, and Shannon's measures in bits."""

import sys
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError, quoted

#: 512 MiB as float64. The solvers hold a handful of arrays of a table's size.
MAX_CELLS = 2**26
#: What a table that was built and summed in float32 can be off by: about 80 times its epsilon.
FLOAT32_SLACK = 1e-5
_TINY = sys.float_info.min


def entropy(pmf: Any) -> float:
    """Entropy, ``H = -sum p log2 p``.

    Parameters
    ----------
    pmf : array-like or dit.Distribution
        Probabilities that sum to 1, with any number of axes.

    Returns
    -------
    float
        The joint entropy of all the variables, in bits.

    Raises
    ------
    CausalExemptError
        If ``pmf`` is not a probability table.

    Examples
    --------
    >>> import causalexempt as ce
    >>> ce.entropy([0.5, 0.25, 0.25])
    1.5
    """
    return max(0.0, float(bits(as_table(pmf, "pmf"))))


def mutual_information(pmf: Any) -> float:
    """Mutual information, ``I(X; Y) = H(X) - H(X | Y)``.

    Parameters
    ----------
    pmf : array-like or dit.Distribution
        A table ``pmf[x, y]`` that sums to 1, or a distribution of two variables.

    Returns
    -------
    float
        The information, in bits.

    Raises
    ------
    CausalExemptError
        If ``pmf`` is not a probability table with two axes.

    Examples
    --------
    >>> import causalexempt as ce
    >>> ce.mutual_information([[0.5, 0.0], [0.0, 0.5]])
    1.0
    """
    p = as_table(pmf, "pmf", 2)
    return max(0.0, float(bits(p.sum(1)) - equivocation(p)))


def conditional_mutual_information(pmf: Any) -> float:
    """Conditional mutual information, ``I(X; Y | Z) = H(X | Z) - H(X | Y, Z)``.

    Parameters
    ----------
    pmf : array-like or dit.Distribution
        A table ``pmf[x, y, z]`` that sums to 1, or a distribution of three variables in that order.

    Returns
    -------
    float
        The information, in bits.

    Raises
    ------
    CausalExemptError
        If ``pmf`` is not a probability table with three axes.

    Examples
    --------
    >>> import causalexempt as ce
    >>> xor = [[[0.25, 0.0], [0.0, 0.25]], [[0.0, 0.25], [0.25, 0.0]]]
    >>> ce.conditional_mutual_information(xor)
    1.0
    """
    p = as_table(pmf, "pmf", 3)
    return max(0.0, float(equivocation(p.sum(1)) - equivocation(p.reshape(len(p), -1))))


def bits(p: np.ndarray, axis: int | tuple[int, ...] | None = None) -> Any:
    """-sum p log2 p, unchecked. ``p`` need not sum to 1."""
    return 0.0 - (p * np.log2(np.maximum(p, _TINY))).sum(axis)


def equivocation(p: np.ndarray) -> Any:
    """H(row | column) of ``p[..., row, column]``, unchecked. It scales with the mass of ``p``."""
    posterior = p / np.maximum(p.sum(-2, keepdims=True), _TINY)
    return 0.0 - (p * np.log2(np.maximum(posterior, _TINY))).sum((-2, -1))


def joint(first: np.ndarray, second: np.ndarray, sort: bool = False) -> np.ndarray:
    """One code for each pair of codes, from 0 up: sorted, or in the order they are met."""
    # Not at the top, since the solver runs without pandas.
    from pandas import factorize

    pairs = first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second
    return factorize(pairs, sort=sort)[0]


def examples(codes: np.ndarray) -> np.ndarray:
    """A row that has each code, without sorting. Every code from 0 up must occur."""
    rows = np.empty(codes.max() + 1, np.intp)
    rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return rows


def crosstab(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    height = rows.max() + 1
    width = columns.max() + 1
    return np.bincount(rows * width + columns, weights, height * width).reshape(height, width)


def coded_equivocation(y: np.ndarray, given: np.ndarray, p: np.ndarray) -> Any:
    """H(Y | given), unchecked. It scales with the mass of ``p``.

    For sparse tables: each variable has a code from 0 up for each cell, and ``p[..., cell]``
    is the probability of that cell.
    """
    pair = joint(given, y)
    condition = np.empty(pair.max() + 1, np.intp)
    condition[pair] = given

    def of_table(cells: np.ndarray) -> float:
        both = np.bincount(pair, cells)
        share = both / np.maximum(np.bincount(condition, both)[condition], _TINY)
        return 0.0 - (both * np.log2(np.maximum(share, _TINY))).sum()

    return np.apply_along_axis(of_table, -1, p)


def coded_information(x: np.ndarray, y: np.ndarray, given: np.ndarray, p: np.ndarray) -> Any:
    """I(X; Y | given) = H(X | given) - H(X | Y, given), from codes as in ``coded_equivocation``."""
    before = coded_equivocation(x, given, p)
    return np.maximum(before - coded_equivocation(x, joint(y, given), p), 0.0)


def chance_information(groups: int, strata: int, people: float) -> float:
    """(G - 1)(K - 1) / (2 N ln 2): what K strata of pure noise seem to reveal of G groups.

    This is the mean of the G statistic under independence, in bits per person, which is Miller's
    bias of the plug-in estimate.
    """
    return (groups - 1) * (strata - 1) / (2 * people * float(np.log(2)))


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


def is_dit(candidate: object) -> bool:
    """Is this a ``dit.Distribution``? It cannot be unless dit is already imported."""
    dit = sys.modules.get("dit")
    return dit is not None and isinstance(candidate, dit.Distribution)


def as_table(pmf: Any, name: str, ndim: int | None = None) -> np.ndarray:
    """Return an array or a ``dit.Distribution`` as a new float64 array that sums to 1."""
    if is_dit(pmf):
        if pmf.is_conditional():
            raise CausalExemptError(
                f"The distribution is conditional on {quoted(sorted(pmf.given_vars))}. Multiply it "
                "by their marginal to make it joint."
            )
        if pmf.is_log():
            pmf = pmf.copy(base="linear")
        pmf = pmf.data.values
    table = as_weights(pmf, name)
    if table.ndim == 0 or ndim not in (None, table.ndim):
        raise CausalExemptError(
            f"{name} needs {ndim or 'one or more'} axes, one for each variable, but its shape is "
            f"{table.shape}. Reshape it, or sum out the variables that are not wanted."
        )
    return normalised(table, name, table.ndim)


def as_weights(array: Any, name: str) -> np.ndarray:
    """Return the array in float64, if its entries are finite and at least 0."""
    if np.ma.is_masked(array):
        raise CausalExemptError(f"{name} has masked entries. Fill them, with 0 if they are empty.")
    try:
        table = np.asarray(array)
        check_size(table.shape, name)
        if table.dtype.kind not in "biufO":
            raise TypeError(f"its entries are of type {table.dtype}")
        table = table.astype(float, copy=False)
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
    if table.min() >= 0 and table.max() < np.inf:
        return table
    index = first_index(~(table >= 0) | np.isinf(table))
    entry = table[*index]
    fault = "NaN"
    if entry > 0:
        fault = "infinite"
    elif entry < 0:
        fault = f"negative ({entry:.3g})"
    raise CausalExemptError(
        f"{name}{index or ''} is {fault}. Probabilities must be finite and at least 0: fix the "
        "step that built the table."
    )


def normalised(table: np.ndarray, name: str, ndim: int) -> np.ndarray:
    """Scale tables, which have the last ``ndim`` axes, from a sum of nearly 1 to a sum of 1."""
    with np.errstate(over="ignore"):
        totals = table.sum(tuple(range(-ndim, 0)), keepdims=True)
    wrong = abs(totals - 1) > FLOAT32_SLACK
    if wrong.any():
        index = first_index(wrong)
        total = totals[*index]
        remedy = "If it holds counts or weights, divide by the sum." if total else "It is all 0."
        raise CausalExemptError(f"{name}{index[:-ndim] or ''} sums to {total:.8g}, not 1. {remedy}")
    return table / totals


def first_index(mask: np.ndarray) -> list[int]:
    """That of the first true entry. Listing them all could take several times the table's size."""
    return list(map(int, np.unravel_index(mask.argmax(), mask.shape)))
