"""Which values of a column are one value, since they differ only by rounding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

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
    def measured(values: np.ndarray, jittered: Iterable[Sequence[np.ndarray]] = ()) -> Rounding:
        """From ``values[person, column]``, and pairs of the same under opposite jitters."""
        error = np.zeros(values.shape)
        with np.errstate(all="ignore"):
            for up, down in jittered:
                # A jump, as at a threshold, shows on one side only.
                smooth = np.abs(up + down - 2 * values) < np.abs(up - down) / 4
                error = np.maximum(error, np.where(smooth, np.abs(up - down), 0) / (2 * MAGNIFIED))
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

    def evidence_tolerance(self, evidence: np.ndarray) -> np.ndarray:
        """Also allows for the digits that a saved file loses, unless those tell people apart."""
        saved = np.minimum(_SAVED * np.abs(np.nan_to_num(evidence)), 1e-3 * self.spread)
        return self.solved().tolerance(evidence) + saved

    def agrees(self, values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        """Whether each value is the evidence, or there is none."""
        whole = (values == np.round(values)) & (evidence == np.round(evidence))
        close = np.abs(values - evidence) <= np.where(whole, 0, self.evidence_tolerance(evidence))
        return close | np.isnan(evidence)

    def snap(self, column: np.ndarray) -> np.ndarray:
        """Replace each run of nearly equal values by its smallest. Whole numbers stay apart."""
        seen, index = np.unique(column, return_inverse=True)
        whole = seen == np.round(seen)
        apart = (np.diff(seen) > self.tolerance(seen[1:])) | (whole[1:] & whole[:-1])
        starts = np.concatenate([[True], apart])
        return seen[starts][np.cumsum(starts) - 1][index]

    def exceeds(self, score: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """How many cuts each score is above. A score that equals a cut up to rounding is not."""
        margin = self.tolerance(cuts)
        whole = (cuts == np.round(cuts)) & (self.spread == np.round(self.spread))
        return np.searchsorted(cuts + np.where(whole, np.minimum(margin, 0.25), margin), score)


def _typical(sizes: np.ndarray) -> np.ndarray:
    """The lower median of each column's positive, finite entries, and 0 if it has none."""
    counted = np.isfinite(sizes) & (sizes > 0)
    ordered, count = np.sort(np.where(counted, sizes, np.inf), axis=0), counted.sum(axis=0)
    return np.where(count, ordered[(count - 1) // 2, np.arange(sizes.shape[1])], 0.0)
