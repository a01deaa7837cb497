"""Which features differ between a group and comparable people of the reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalexempt.clock import check_time
from causalexempt.contrasts.balancing.balance import ROUNDING
from causalexempt.estimates.intervals import CANCELLING
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.blocks import ColumnBlock

#: Three moments of the normal scores show a shift, a spread and a tail (Neyman, 1937).
_MOMENTS = 3


@dataclass(frozen=True)
class Differences:
    """For each block, the gap in each of its statistics and that gap's p-value, by group."""

    gaps: Sequence[np.ndarray]
    p_values: Sequence[np.ndarray]
    groups: int

    @property
    def block_p_values(self) -> np.ndarray:
        """``[block, group]``, adjusted for the block's statistics."""
        least = [len(p_values) * p_values.min(axis=0) for p_values in self.p_values]
        return np.reshape(least, (-1, self.groups))

    @property
    def clear(self) -> np.ndarray:
        """``[block, group]``, by Bonferroni's bound over all of them."""
        return self.block_p_values * len(self.gaps) * (self.groups - 1) <= CANCELLING

    def absent_from(self, marginal: "Differences") -> np.ndarray:
        """Which blocks differ here, while the ``marginal`` gap is unclear and half as large."""
        everyone = np.arange(self.groups)
        smaller = np.zeros((len(self.gaps), self.groups), bool)
        for at, p_values in enumerate(self.p_values):
            clearest = p_values.argmin(axis=0), everyone
            smaller[at] = 2 * np.abs(marginal.gaps[at][clearest]) < np.abs(self.gaps[at][clearest])
        return np.asarray(smaller & (marginal.block_p_values > CANCELLING))


def find_differences(
    cohort: Cohort, blocks: Sequence[ColumnBlock], donors: np.ndarray | None = None
) -> Differences:
    """Each statistic is audited as a model would be, less its mean among any ``donors``."""
    rows = cohort.fitted[0]
    groups = len(cohort.grouped.groups)
    lent = rows[:, None] if donors is None else np.column_stack([rows, donors[rows]])
    gaps = []
    p_values = []
    for block in blocks:
        check_time()
        tests = []
        for statistic in block.statistics(lent, _MOMENTS):
            scores = statistic[:, 0]
            if donors is not None:
                scores = scores - statistic[:, 1:].mean(axis=1)
            tests.append(_tested(cohort, scores, groups))
        gaps.append(np.array(tests)[:, 0])
        p_values.append(np.array(tests)[:, 1])
    return Differences(gaps, p_values, groups)


def _tested(cohort: Cohort, scores: np.ndarray, groups: int) -> np.ndarray:
    """Two rows, of gaps and of p-values.

    A rare class may happen to be absent from a group. So the error is at least what it would be
    if the groups were drawn again, as in a score test.
    """
    found = np.stack([np.zeros(groups), np.ones(groups)])
    for group, gap in cohort.fitted_comparer.gaps(scores).items():
        redrawn = np.sqrt(gap.spread * (gap.sample.squares @ gap.loading**2))
        wald = gap.wald(resolution=max(redrawn, ROUNDING))
        found[:, group] = wald.value, wald.p_value
    return found
