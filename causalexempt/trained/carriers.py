"""Which features differ by group, which carry a gap or mask one, and which put a gap in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalexempt.clock import check_time
from causalexempt.contrasts.balancing.balance import ROUNDING
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import DIRECT, Gap, Proxy, Suspects
from causalexempt.estimates.intervals import CANCELLING, LEVEL, is_clear
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.columns import ColumnBlock
from causalexempt.trained.proxies import Players
from causalexempt.trained.twins.couplings import Couplings, RankCoupling

#: Three moments of the normal scores show a shift, a spread and a tail (Neyman, 1937).
_MOMENTS = 3
#: With no noise of its own, a feature's gap is all error of approximation, which no interval holds.
#: The sieve leaves up to this share of the variance of a function with a kink, at 500 people.
_ALL_BUT_DETERMINED = 0.05


class Differences:
    """How some blocks differ between each group and comparable people of the reference.

    Each statistic of a block is audited as a model would be, less its mean among any ``donors``.

    Attributes
    ----------
    sizes
        For each block, the absolute gap by ``[statistic, group]``.
    clearest, p_values
        ``[block, group]``: the statistic with the least p-value, and that adjusted for the others.
    clear
        ``[block, group]``, by Bonferroni's bound over all of them.
    """

    def __init__(
        self, cohort: Cohort, blocks: Sequence[ColumnBlock], donors: np.ndarray | None = None
    ) -> None:
        rows = cohort.fitted_rows[:, None]
        if donors is not None:
            rows = np.hstack([rows, donors[cohort.fitted_rows]])
        self.sizes = []
        self.clearest = []
        self.p_values = np.empty((len(blocks), cohort.groups))
        for place, block in enumerate(blocks):
            check_time()
            tests = [_tested(cohort, statistic) for statistic in block.statistics(rows, _MOMENTS)]
            sizes, p_values = np.stack(tests, axis=1)
            self.sizes.append(sizes)
            self.clearest.append(p_values.argmin(axis=0))
            self.p_values[place] = len(tests) * p_values.min(axis=0)
        self.clear = self.p_values * len(blocks) * (cohort.groups - 1) <= CANCELLING

    def absent_from(self, marginal: "Differences") -> np.ndarray:
        """Which blocks differ here, while the ``marginal`` gap is unclear and half as large."""
        absent = self.clear & (marginal.p_values > CANCELLING)
        for block, group in np.argwhere(absent):
            cell = self.clearest[block][group], group
            absent[block, group] = 2 * marginal.sizes[block][cell] < self.sizes[block][cell]
        return absent


def _tested(cohort: Cohort, statistic: np.ndarray) -> np.ndarray:
    """The absolute gaps and their p-values, for a statistic of each person and then any donors.

    A rare class may happen to be absent from a group. So the error is at least what it would be
    if the groups were drawn again, as in a score test.
    """
    scores = statistic[:, 0]
    if statistic.shape[1] > 1:
        scores = scores - statistic[:, 1:].mean(axis=1)
    tests = np.repeat([[0.0], [1.0]], cohort.groups, axis=1)
    for group, gap in cohort.fitted_comparer.gaps(scores).items():
        redrawn = np.sqrt(gap.spread * (gap.sample.squares @ gap.loading**2))
        tests[:, group] = abs(gap.value), gap.wald(resolution=max(redrawn, ROUNDING)).p_value
    return tests


@dataclass(frozen=True)
class Carriers:
    """The part that each block of a cohort has in each group's gap. Arrays are ``[block, group]``.

    ``confounded`` is the cohort given only its confounders, and ``gaps`` are by group.
    """

    cohort: Cohort
    confounded: Cohort
    differences: Differences
    players: Players
    proxies: Sequence[Proxy]
    gaps: Mapping[int, Gap]

    @cached_property
    def _blocks_of(self) -> dict[str, list[int]]:
        """For each player, the places of the blocks that its columns are in or computed from."""
        blocks = enumerate(self.cohort.blocks)
        places = {name: {place} for place, block in blocks for name in block.columns}

        def behind(columns: Names) -> set[int]:
            return {place for name in columns for place in places.get(name, ())}

        for formula in self.cohort.ties.formulas:
            places[formula.name] = behind(formula.parents)
        return {name: list(behind(columns)) for name, columns in self.players.items()}

    @cached_property
    def _carries(self) -> np.ndarray:
        """Whether it is needed to account for a gap that is clear.

        Those with a clear share are, and then the largest, until a standard error is left.
        """
        carries = np.zeros_like(self.differences.clear)
        for group, gap in self.gaps.items():
            if not gap.test.p_value <= LEVEL:
                continue
            shares = [proxy for proxy in self.proxies if proxy.levels == gap.levels]
            carries[:, group] = not shares
            sign = np.sign(gap.test.value)
            left = abs(gap.test.value)
            for proxy in sorted(shares, key=lambda proxy: -sign * proxy.accounts_for.value):
                if left > gap.test.error or is_clear(proxy.accounts_for, len(shares)):
                    carries[self._blocks_of.get(proxy.feature, []), group] = True
                    left -= sign * proxy.accounts_for.value
        return carries

    @property
    def differs(self) -> np.ndarray:
        """Where a twin's features are not the person's.

        A difference that noise could give would move people who are treated alike. So it must be
        clear in itself, or carry a gap that is.
        """
        return self.differences.clear | self._carries

    @cached_property
    def _conditional_only(self) -> np.ndarray:
        """Which differ only among people with equal critical features, as their causes would."""
        if self.confounded is self.cohort or not self.differences.clear.any():
            return np.zeros_like(self.differences.clear)
        return self.differences.absent_from(Differences(self.confounded, self.cohort.blocks))

    @property
    def may_mask(self) -> np.ndarray:
        return self.differs & ~self._conditional_only

    def masks(self, group: int) -> Names:
        """The players that move for a group with masked bias, less any that changed nobody."""
        moves = self.may_mask[:, group]
        names = [
            name for name in self.players if name == DIRECT or moves[self._blocks_of[name]].any()
        ]
        unused = {proxy.feature for proxy in self.proxies if not any(proxy.accounts_for.interval())}
        return tuple([name for name in names if name not in unused] or names)

    def suspects(self, group: int, couplings: Couplings) -> Suspects:
        """The features through which a group's gap may be no doing of the group's."""
        causes: Names = ()
        functions: Names = ()
        for place, block in enumerate(self.cohort.blocks):
            # A gap that is found only in a slice could pass through any.
            if self.gaps[group].found and not self._carries[place, group]:
                continue
            may_be_function = block.edges is not None and not self.differences.clear[place, group]
            if self._conditional_only[place, group]:
                causes += block.columns
            elif (
                may_be_function and RankCoupling(block, couplings).spread ** 2 < _ALL_BUT_DETERMINED
            ):
                functions += block.columns
        return Suspects(causes, functions)
