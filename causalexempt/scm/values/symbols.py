"""Number the distinct rows of a table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalexempt.scm.values.rounding import Rounding

# The multiplier of SplitMix64, which carries every bit of a word into the higher ones.
_MIX = np.uint64(0xBF58476D1CE4E5B9)


def compact(array: np.ndarray) -> np.ndarray:
    """The array with each axis along which it was only broadcast cut to length 1."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def distinct(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows of columns that broadcast together, in the order in which they are met.

    Returns the numbers, in the columns' joint shape, and the distinct rows.
    """
    columns = [compact(column) for column in columns]
    if len(columns) == 1:
        codes, seen = pd.factorize(columns[0].ravel(), use_na_sentinel=False)
        return codes.reshape(columns[0].shape), seen[:, None]
    words = [np.asarray(column + 0.0, np.float64).view(np.uint64) for column in columns]
    key = np.zeros(1, np.uint64)
    for word in sorted(words, key=np.size):
        key = (key ^ (key >> np.uint64(29)) ^ word ^ (word >> np.uint64(32))) * _MIX
    codes, seen = pd.factorize(key.ravel())
    example = np.empty(len(seen), np.intp)
    example[codes] = np.arange(len(codes))
    if len(seen) < len(codes):
        # Rows that share a hash are compared, so that the answer does not rest on luck.
        words = [np.broadcast_to(word, key.shape).ravel() for word in words]
        if not all(np.array_equal(word[example][codes], word) for word in words):
            _, example, codes = np.unique(np.transpose(words), True, True, axis=0)
    places = np.unravel_index(example, key.shape)
    rows = np.stack([np.broadcast_to(column, key.shape)[places] for column in columns], -1)
    return codes.reshape(key.shape), rows


def row_codes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows of ``rows[..., column]``. Return each row's number, and the distinct rows."""
    if not rows.size:
        blank = np.zeros((int(all(rows.shape[:-1])), rows.shape[-1]), rows.dtype)
        return np.zeros(rows.shape[:-1], np.intp), blank
    codes, seen = distinct(list(np.moveaxis(rows, -1, 0)))
    return np.broadcast_to(codes, rows.shape[:-1]), seen


def symbols(rows: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Number the rows so that those that are equal up to rounding share a number."""
    codes, seen = row_codes(rows)
    for index, column in enumerate(seen.T):
        column[:] = rounding[index].snap(column)
    return row_codes(seen)[0][codes]


class Codebook:
    """Numbers rows that arrive in chunks, without keeping the chunks."""

    def __init__(self) -> None:
        self._seen: list[np.ndarray] = []
        self._count = 0

    @property
    def cells(self) -> int:
        return sum(seen.size for seen in self._seen)

    def add(self, rows: np.ndarray) -> np.ndarray:
        """Return provisional numbers, which index the result of ``final``."""
        codes, seen = row_codes(rows)
        self._seen.append(seen)
        self._count += len(seen)
        return codes + (self._count - len(seen))

    def final(self, rounding: Rounding) -> np.ndarray:
        codes = symbols(np.concatenate(self._seen), rounding)
        return codes.astype(np.min_scalar_type(codes.max()))
