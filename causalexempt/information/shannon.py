"""Entropy, mutual information and conditional mutual information, in bits."""

from typing import Any

import numpy as np

from causalexempt.information.checks import as_table
from causalexempt.information.dit_bridge import from_dit, is_dit

_TINY = np.finfo(np.float64).tiny


def entropy(pmf: Any) -> float:
    """H = -sum p log2 p, of a table with any number of axes or of a ``dit.Distribution``.

    >>> entropy([0.5, 0.25, 0.25])
    1.5
    """
    return max(0.0, float(bits(as_table(_cells(pmf), "pmf"))))


def mutual_information(pmf: Any) -> float:
    """I(X;Y) = H(X) - H(X|Y), of ``pmf[x, y]`` or a ``dit.Distribution`` of two variables.

    >>> mutual_information([[0.5, 0.0], [0.0, 0.5]])
    1.0
    """
    p = as_table(_cells(pmf), "pmf", 2)
    return max(0.0, float(bits(p.sum(1)) - equivocation(p)))


def conditional_mutual_information(pmf: Any) -> float:
    """I(X;Y|Z) = H(X|Z) - H(X|Y,Z), of ``pmf[x, y, z]`` or a ``dit.Distribution`` of three.

    >>> xor = [[[0.25, 0.0], [0.0, 0.25]], [[0.0, 0.25], [0.25, 0.0]]]
    >>> conditional_mutual_information(xor)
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


def _cells(pmf: Any) -> Any:
    return from_dit(pmf) if is_dit(pmf) else pmf
