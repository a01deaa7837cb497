"""Which values are one value, exactly or up to rounding, and a number for each distinct row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalexempt.scm.values.precision import MAGNIFIED, ROUNDING, ROUNDING32

# A file that was saved in float32, or with seven digits, is this precise.
_SAVED = 1e-7


@dataclass(frozen=True)
class Rounding:
    """The rounding error of each of some columns, at its own scale.

    Attributes
    ----------
    absolute
        The error of a typical value. Where terms cancel, it is that of the terms.
    relative
        The error of a value over its size.
    spread
        How far apart the column's values typically are.
    """

    absolute: np.ndarray
    relative: np.ndarray
    spread: np.ndarray

    @staticmethod
    def measured(values: np.ndarray, jittered: Iterable[Sequence[np.ndarray]]) -> Rounding:
        """From ``values[person, column]``, and pairs of the same under opposite jitters."""
        error = np.zeros(values.shape)
        with np.errstate(all="ignore"):
            for up, down in jittered:
                swing = np.abs(up - down)
                # A jump, as at a threshold, shows on one side only, and is not rounding.
                smooth = np.abs(up + down - 2 * values) < swing / 4
                error = np.maximum(error, np.where(smooth, swing, 0) / (2 * MAGNIFIED))
            relative = _typical(error / np.abs(values)).clip(ROUNDING, ROUNDING32)
            spread = _typical(np.abs(values - np.roll(values, 1, axis=0)))
        return Rounding(_typical(error), relative, spread)

    @staticmethod
    def joined(parts: Iterable[Rounding]) -> Rounding:
        """The columns of several, side by side."""
        fields = [(part.absolute, part.relative, part.spread) for part in parts]
        return Rounding(*np.hstack([np.zeros((3, 0)), *fields]))

    def __getitem__(self, column: int) -> Rounding:
        return Rounding(self.absolute[[column]], self.relative[[column]], self.spread[[column]])

    def solved(self) -> Rounding:
        """For values that follow from a solver's roots, and so carry its error too."""
        return replace(self, absolute=self.absolute + ROUNDING32 * self.spread)

    def tolerance(self, values: np.ndarray) -> np.ndarray:
        size = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
        return np.maximum(self.relative * size, self.absolute)

    def agrees(self, values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Whether each value is the evidence, or there is none.

        It allows for the digits that a saved file loses, unless those tell people apart.
        """
        saved = np.minimum(_SAVED * np.abs(np.nan_to_num(evidence)), 1e-3 * self.spread)
        tolerance = self.solved().tolerance(evidence) + saved
        whole = is_round(values) & is_round(evidence)
        close = np.abs(values - evidence) <= np.where(whole, 0, tolerance)
        return close | np.isnan(evidence)

    def snap(self, column: np.ndarray) -> np.ndarray:
        """Replace each run of nearly equal values by its smallest. Whole numbers stay apart."""
        seen, index = np.unique(column, return_inverse=True)
        whole = is_round(seen)
        apart = (np.diff(seen) > self.tolerance(seen[1:])) | (whole[1:] & whole[:-1])
        starts = np.concatenate([[True], apart])
        return seen[starts][np.cumsum(starts) - 1][index]

    def exceeds(self, score: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """How many cuts each score is above. A score that equals a cut up to rounding is not."""
        margin = self.tolerance(cuts)
        whole = is_round(cuts) & is_round(self.spread)
        # A quarter keeps a whole score apart from the whole cut below it, however large both are.
        return np.searchsorted(cuts + np.where(whole, np.minimum(margin, 0.25), margin), score)


def is_round(values: np.ndarray) -> np.ndarray:
    return values == np.round(values)


def _typical(sizes: np.ndarray) -> np.ndarray:
    """The lower median of each column's positive, finite entries, and 0 if it has none."""
    counted = np.isfinite(sizes) & (sizes > 0)
    count = counted.sum(axis=0)
    ordered = np.sort(np.where(counted, sizes, np.inf), axis=0)
    return np.where(count, ordered[(count - 1) // 2, np.arange(sizes.shape[1])], 0.0)


def compact(array: np.ndarray) -> np.ndarray:
    """The array with each axis along which it was only broadcast cut to length 1."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def distinct(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the rows of columns that broadcast together, in the order in which they are met.

    Returns the numbers, in the columns' joint shape, and the distinct rows.
    """
    columns = list(map(compact, columns))
    shape = np.broadcast_shapes(*map(np.shape, columns))
    codes = np.zeros((), np.intp)
    # Small columns first, so that the codes stay small for as long as they can.
    for column in sorted(columns, key=np.size):
        places, seen = pd.factorize(column.ravel(), use_na_sentinel=False)
        pairs = codes * len(seen) + places.reshape(column.shape)
        places, seen = pd.factorize(pairs.ravel())
        codes = places.reshape(pairs.shape)
        if len(seen) == np.prod(shape):
            break
    example = np.empty(len(seen), np.intp)
    example[places] = np.arange(len(places))
    at = np.unravel_index(example, shape)
    return codes, np.stack([np.broadcast_to(column, shape)[at] for column in columns], -1)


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
