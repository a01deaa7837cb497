"""Which features differ by group, which carry a gap or mask one, and which put a gap in doubt."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from causalexempt.contrasts.sample import ROUNDING
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import Gap, Suspects
from causalexempt.estimates.intervals import CANCELLING, LEVEL, Wald, is_clear
from causalexempt.trained.cohort import Cohort, Donors
from causalexempt.trained.features.columns import ColumnBlock
from causalexempt.trained.proxies import find_players, find_proxies
from causalexempt.trained.scoring import ScoredCohort
from causalexempt.trained.twins.couplings import Couplings, RankCoupling
from causalexempt.work import check_time

#: Three moments of the normal scores show a shift, a spread and a tail (Neyman, 1937).
_MOMENTS = 3
#: With no noise of its own, a feature's gap is all error of approximation, which no interval holds.
#: The sieve leaves up to this share of the variance of a function with a kink, at 500 people.
_ALL_BUT_DETERMINED = 0.05


class Differences:
    """How some blocks differ between each group and comparable people of the reference.

    Each statistic of a block is audited as a model would be, with the help of any ``donors``.

    Attributes
    ----------
    tests
        For each block, the absolute gaps and their p-values, each by ``[statistic, group]``.
    p_values
        ``[block, group]``: the least of those, adjusted for the block's other statistics.
    clear
        ``[block, group]``, by Bonferroni's bound over all of them.
    """

    def __init__(
        self, cohort: Cohort, blocks: Sequence[ColumnBlock], donors: Donors | None = None
    ) -> None:
        rows = cohort.fitted_rows
        self.tests = []
        self.p_values = np.empty((len(blocks), cohort.groups))
        for place, block in enumerate(blocks):
            check_time()
            tests = []
            for scores in block.statistics(rows, _MOMENTS):
                if donors:
                    scores = donors.corrected(scores - donors.mean(scores, rows), rows)
                tests.append(_tested(cohort, scores))
            self.tests.append(np.stack(tests, axis=1))
            self.p_values[place] = len(tests) * np.min(tests, axis=0)[1]
        self.clear = self.p_values * len(blocks) * (cohort.groups - 1) <= CANCELLING


def _tested(cohort: Cohort, scores: np.ndarray) -> np.ndarray:
    """The absolute gaps and their p-values, for a score of each fitted person.

    A rare class may happen to be absent from a group. So the error is at least what it would be
    if the groups were drawn again, as in a score test.
    """
    tests = np.repeat([[0.0], [1.0]], cohort.groups, axis=1)
    for group, gap in cohort.fitted_comparer.gaps(scores).items():
        redrawn = np.sqrt(gap.spread * (gap.sample.squares @ gap.loading**2))
        tests[:, group] = abs(gap.value), gap.wald(resolution=max(redrawn, ROUNDING)).p_value
    return tests


class Carriers:
    """The part that each block has in the ``gaps``, which are by group.

    ``confounded`` is the cohort given only its confounders. ``read`` and ``budget`` are the columns
    that the model may read and the rows that the proxies may take. Arrays are ``[block, group]``.

    Attributes
    ----------
    differs
        Where a twin's features are not the person's. A difference that noise could give would move
        people who are treated alike. So it must be clear in itself, or carry a gap that is.
    """

    def __init__(
        self,
        scored: ScoredCohort,
        confounded: Cohort,
        gaps: Mapping[int, Gap],
        read: set[str],
        budget: int,
    ) -> None:
        self._cohort = cohort = scored.cohort
        self.confounded = confounded
        self.gaps = gaps
        self.couplings = Couplings(cohort, cohort.blocks, scored.donors.rows)
        self._differences = Differences(cohort, cohort.blocks, scored.donors)
        self._clear = self._differences.clear
        self._players = find_players(scored, read, self._differences.p_values)
        self.proxies = find_proxies(scored, self._players, budget)
        self._carries = np.zeros_like(self._clear)
        for group, gap in gaps.items():
            if gap.test.p_value <= LEVEL:
                self._carries[self._carrying(group, gap.test), group] = True
        self.differs = self._clear | self._carries

    def _behind(self, player: str) -> list[int]:
        """The places of the blocks that move it."""
        columns = self._players.get(player, ())
        return [place for name in columns for place in self._cohort.behind[name]]

    def _carrying(self, group: int, gap: Wald) -> Sequence[int]:
        """The blocks that are needed to account for it, or all if it was not shared out.

        Those with a clear share are, and then the largest, until a standard error is left.
        """
        shares = self.proxies[group]
        if not shares:
            return range(len(self._clear))
        sign = np.sign(gap.value)
        left = abs(gap.value)
        places = []
        for proxy in sorted(shares, key=lambda proxy: -sign * proxy.accounts_for.value):
            if left > gap.error or is_clear(proxy.accounts_for, len(shares)):
                places += self._behind(proxy.feature)
                left -= sign * proxy.accounts_for.value
        return places

    @cached_property
    def _conditional_only(self) -> np.ndarray:
        """Which differ only among people with equal critical features, as their causes would.

        Given just the confounders, their gap is unclear and under half as large.
        """
        if self.confounded is self._cohort or not self._clear.any():
            return np.zeros_like(self._clear)
        marginal = Differences(self.confounded, self._cohort.blocks)
        absent = self._clear & (marginal.p_values > CANCELLING)
        for block, group in np.argwhere(absent):
            sizes, p_values = self._differences.tests[block][..., group]
            clearest = p_values.argmin()
            absent[block, group] = 2 * marginal.tests[block][0, clearest, group] < sizes[clearest]
        return absent

    @property
    def may_mask(self) -> np.ndarray:
        """Those that differ, but for any that may only be causes of the critical features."""
        return self.differs & ~self._conditional_only

    def masks(self, group: int) -> Names:
        """The players that move for a group with masked bias, less any that changed nobody."""
        moves = self.may_mask[:, group]
        names = [
            name
            for name, columns in self._players.items()
            if columns[0] in self._cohort.ties.direct or moves[self._behind(name)].any()
        ]
        unused = {
            proxy.feature for proxy in self.proxies[group] if not any(proxy.accounts_for.interval())
        }
        return tuple([name for name in names if name not in unused] or names)

    def suspects(self, group: int) -> Suspects:
        """The features through which a group's gap may be no doing of the group's."""
        causes: Names = ()
        functions: Names = ()
        for place, block in enumerate(self._cohort.blocks):
            # A gap that is found only in a slice could pass through any.
            if self.gaps[group].found and not self._carries[place, group]:
                continue
            may_be_function = block.edges is not None and not self._clear[place, group]
            if self._conditional_only[place, group]:
                causes += block.columns
            elif (
                may_be_function
                and RankCoupling(block, self.couplings).spread ** 2 < _ALL_BUT_DETERMINED
            ):
                functions += block.columns
        return Suspects(causes, functions)
