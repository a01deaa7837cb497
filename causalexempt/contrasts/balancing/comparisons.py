"""One group against the reference, however comparable people were found."""

from dataclasses import dataclass

import numpy as np

from causalexempt.contrasts.sample import LinearEstimate, Sample


@dataclass(frozen=True)
class GroupComparison:
    """One group against the reference.

    Attributes
    ----------
    rows
        Those of the table that its estimates are sums over.
    observed, baseline
        The mean outcome of the group, and of the reference.
    smaller
        The effective size of the smaller of the two.
    unmatched
        The share of the group that is like almost nobody in the reference.
    excluded
        The share of the group that has no part in the unexplained gap, for want of counterparts.
    noise
        E[(Y - E[Y | X, Z])^2] E[alpha^2], which scales what an omitted feature could do.
    raw_spread
        The outcome's variance in the two groups together.
    weighted_gap
        For probabilities of groups, the gap between means that are weighted by them.
    """

    rows: np.ndarray
    observed: LinearEstimate
    baseline: LinearEstimate
    unexplained: LinearEstimate
    smaller: float
    unmatched: float
    noise: float
    excluded: float = 0.0
    raw_spread: float = 0.0
    weighted_gap: float | None = None


#: By the place of the group. The reference has none, nor has a group that is absent.
Comparisons = dict[int, GroupComparison]


@dataclass(frozen=True)
class TwoGroups:
    """The people of one group, who are ``member``, and those of the reference."""

    rows: np.ndarray
    sample: Sample
    member: np.ndarray
    y: np.ndarray

    def comparison(
        self, gap: LinearEstimate, unmatched: np.ndarray, residual: np.ndarray, alpha: np.ndarray
    ) -> GroupComparison:
        sample = self.sample
        member = self.member
        return GroupComparison(
            rows=self.rows,
            observed=sample.mean(self.y, member),
            baseline=sample.mean(self.y, ~member),
            unexplained=gap,
            smaller=min(sample.rows(member).size, sample.rows(~member).size),
            unmatched=sample.mean(unmatched, member).value,
            excluded=sample.mean(alpha == 0, member).value,
            noise=(sample.mass @ residual**2) * (sample.mass @ alpha**2),
            raw_spread=sample.spread(self.y - sample.average(self.y)),
        )

    def unidentified(self) -> GroupComparison:
        blank = self.y * np.nan
        gap = LinearEstimate(self.sample, np.nan, blank, blank)
        return self.comparison(gap, np.ones_like(blank), blank, blank)
