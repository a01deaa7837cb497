"""Turn values into integer symbols, treating floats that differ only by rounding as one."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Rounding:
    """How large a program's rounding errors can be.

    Attributes
    ----------
    magnitude
        The size of its largest values, whose error survives when they cancel.
    float32
        Whether some of its numbers were stored as float32.
    """

    magnitude: float
    float32: bool

    def tolerance(self, values: np.ndarray) -> np.ndarray:
        size = np.maximum(np.abs(np.nan_to_num(values, posinf=0, neginf=0)), 1)
        return np.maximum(size * (5e-7 if self.float32 else 1e-12), self.magnitude * 2e-15)

    def snap(self, column: np.ndarray) -> np.ndarray:
        """Replace each run of nearly equal values by its smallest. Whole numbers stay apart."""
        seen, index = np.unique(column, return_inverse=True)
        whole = seen == np.round(seen)
        apart = (np.diff(seen) > self.tolerance(seen[1:])) | (whole[1:] & whole[:-1])
        starts = np.concatenate([[True], apart])
        return seen[starts][np.cumsum(starts) - 1][index]

    def exceeds(self, score: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """How many cuts each score is above. A score that equals a cut up to rounding is not."""
        margin = np.maximum(
            replace(self, float32=False).tolerance(cuts), self.float32 * 2.5e-7 * np.abs(cuts)
        )
        return np.searchsorted(cuts + np.minimum(margin, 0.25), score)


def row_codes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a matrix. Return each row's number, and the distinct rows."""
    codes, count = np.zeros(len(rows), np.int64), min(len(rows), 1)
    for position, column in enumerate(rows.T):
        own, seen = pd.factorize(column, use_na_sentinel=False)
        codes, seen = (own, seen) if position == 0 else pd.factorize(codes * len(seen) + own)
        count = len(seen)
    example = np.empty(count, np.int64)
    example[codes] = np.arange(len(rows))
    return codes, rows[example]


def symbols(rows: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Number the rows of a matrix so that rows equal up to rounding share a number."""
    codes, seen = row_codes(rows)
    for column in seen.T:
        column[:] = rounding.snap(column)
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
