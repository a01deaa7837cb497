"""Entropy, mutual information and conditional mutual information, in bits."""

from typing import Any

import numpy as np

from causalexempt.information.checks import as_table
from causalexempt.information.dit_bridge import from_dit, is_dit

_TINY = np.finfo(np.float64).tiny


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
    return max(0.0, float(bits(as_table(_cells(pmf), "pmf"))))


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
    p = as_table(_cells(pmf), "pmf", 2)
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
    p = as_table(_cells(pmf), "pmf", 3)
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


def crosstab(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    height, width = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * width + columns, weights, height * width).reshape(height, width)


def coded_equivocation(y: np.ndarray, given: np.ndarray, p: np.ndarray) -> Any:
    """H(Y | given), unchecked. It scales with the mass of ``p``.

    For sparse tables: each variable has a code from 0 up for each cell, and ``p[..., cell]``
    is the probability of that cell.
    """
    pair = joint(given, y)
    condition = np.empty(pair.max() + 1, np.intp)
    condition[pair] = given

    def of(row: np.ndarray) -> float:
        both = np.bincount(pair, row)
        share = both / np.maximum(np.bincount(condition, both)[condition], _TINY)
        return 0.0 - (both * np.log2(np.maximum(share, _TINY))).sum()

    return np.array([*map(of, p.reshape(-1, p.shape[-1]))]).reshape(p.shape[:-1])


def coded_information(x: np.ndarray, y: np.ndarray, given: np.ndarray, p: np.ndarray) -> Any:
    """I(X; Y | given) = H(X | given) - H(X | Y, given), from codes as in ``coded_equivocation``."""
    before, after = coded_equivocation(x, given, p), coded_equivocation(x, joint(y, given), p)
    return np.maximum(before - after, 0.0)


def chance_information(groups: int, strata: int, people: float) -> float:
    """(G - 1)(K - 1) / (2 N ln 2): what K strata of pure noise seem to reveal of G groups.

    This is the mean of the G statistic under independence, in bits per person, which is Miller's
    bias of the plug-in estimate.
    """
    return (groups - 1) * (strata - 1) / (2 * people * float(np.log(2)))


def _cells(pmf: Any) -> Any:
    return from_dit(pmf) if is_dit(pmf) else pmf
