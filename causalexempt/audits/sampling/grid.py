"""Rule a split out: bound its value from below, on a copy of the model with X_c on a grid.

The copy has thousands of values of T = (Z, U_a), and the grid lets them share values of X_c. Too
few of those make the bound too low, which is safe. Wide bins, and too few draws of the other
latents, make it too high. A copy of half the resolution measures that error, which is taken off.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.sparse import csr_array

from causalexempt.audits.sampling.dual import dual_bound
from causalexempt.audits.sampling.estimators import (
    MeasuredByLevel,
    Measurement,
    Resolution,
    output_table,
)
from causalexempt.audits.sampling.people import REPLICATES, Replicate, SampleGrid, Stream
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.scm.roles.twins import group_shares
from causalexempt.scm.values.rounding import compact, distinct
from causalexempt.scm.values.sites import Column, noise_rows
from causalexempt.scm.values.sobol import ceil_power_of_two, sobol
from causalexempt.work import check_time

# The sizes in this file are not derived. They set where refinement starts, and how tight a bound is
# for its cost. The coverage of the intervals is checked by simulation, in docs/benchmarks.md.
#: A larger copy is less biased, and more replicates of a small one are not.
GRID_REPLICATES = 4
_KNOTS = 256
_PROBED = 64
_RUNS = 2**15
_GAP = 2e-3
# The points of T take turns among so many sets of draws, so that the errors of those average out.
_NETS = 16
# A limit on memory.
_MAX_CELLS = 2**24

#: How many bins each column has. One that is left out keeps its exact values.
Bins = dict[Column, int]


class CriticalGrid:
    """Bins for the critical columns, which are narrowest where they change the decision.

    Attributes
    ----------
    knots
        For each column whose values have an order, the possible edges and the rank of each. Half of
        a rank is the share of people below the edge, and half the share of changes of decision.
    """

    def __init__(self, pilot: PilotRun) -> None:
        self.pilot = pilot
        self.probe = Replicate(pilot.query.seed, REPLICATES)
        people = self.people(self.probe, (noise_rows(pilot.model.latents), (_PROBED,)))
        people = people.holding(people.columns(pilot.causes))
        self.knots = {}
        for column, sample in pilot.sample.items():
            quantiles = np.quantile(sample, (np.arange(_KNOTS) + 0.5) / _KNOTS, method="nearest")
            values, counts = np.unique_counts(quantiles)
            # A few levels cost no more than bins would.
            if len(values) <= 8 or pilot.model.sites[column[0]].nominal:
                continue
            walk = people.times(len(values)).holding({column: values[None, None]})
            changes = np.count_nonzero(np.diff(walk.decisions()), axis=(0, 1))
            ranks = np.cumsum(counts[:-1] / _KNOTS + changes / max(changes.sum(), 1))
            self.knots[column] = (values[1:] + values[:-1]) / 2, ranks / ranks[-1]

    def people(self, replicate: Replicate, *draws: tuple[list[int], tuple]) -> SampleGrid:
        """Every group along the first axis, with draws of some noise in each given shape."""
        model = self.pilot.model
        groups = group_shares(model, replicate)
        axes = np.broadcast_shapes(*(shape for _, shape in draws))
        people = SampleGrid(model, (len(groups), *axes))
        for place, (rows, shape) in enumerate(draws):
            points = sobol(len(rows), prod(shape), [*replicate.stream(Stream.GRID), place])
            noise = self.pilot.distribution(replicate).independent(rows, points)
            people = people.with_noise(rows, noise.reshape(len(rows), 1, *shape))
        return people.with_do(groups.assign(np.arange(len(groups))))

    def snapped(
        self, people: SampleGrid, bins: Bins, replicate: Replicate
    ) -> dict[Column, np.ndarray]:
        """Each critical column at the median of its bin, given those before it at theirs."""
        pilot = self.pilot
        order = list(pilot.model.sites)
        columns = {}
        for column in sorted(pilot.causes, key=lambda column: order.index(column[0])):
            columns[column] = compact(people.columns([column])[column])
            if count := bins.get(column):
                knots, ranks = self.knots[column]
                edges = knots[ranks.searchsorted(replicate.ranks(count, GRID_REPLICATES))]
                columns[column] = pilot.medians(column, edges.searchsorted, columns[column])
            people = people.holding({column: columns[column]})
        return columns

    def codes(self, people: SampleGrid, bins: Bins, replicate: Replicate) -> np.ndarray:
        """A number for each person's cell."""
        codes, _ = distinct([*self.snapped(people, bins, replicate).values()])
        return np.broadcast_to(codes, people.shape)


@dataclass
class GridEstimator:
    """Estimates a lower limit on one split's value. Each inner level takes four times the runs.

    Attributes
    ----------
    blunt
        The columns that U_a moves less than the other latents do. They say little of T, so they get
        few bins, and the decision sees their exact values.
    balance
        How many cells U_a spreads a person over, against how many the other latents do.
    """

    plan: SplitPlan
    grid: CriticalGrid

    def __post_init__(self) -> None:
        grid = self.grid
        people = grid.people(
            grid.probe, (self.plan.u_a_rows, (8 * _PROBED, 1)), (self.plan.noisy_rows, (1, _PROBED))
        )
        self.blunt = []
        for column, values in people.columns(grid.knots).items():
            ranks = grid.knots[column][0].searchsorted(values)
            if ranks.std(1).mean() < ranks.std(2).mean():
                self.blunt.append(column)
        codes = grid.codes(people, self._bins(0), grid.probe)
        by_others = 1 + np.count_nonzero(np.diff(np.sort(codes)), axis=2).mean()
        by_u_a = (codes.max() + 1) / by_others
        self.balance = by_u_a / by_others

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """The runs of the program that one replicate takes, which count as a single block."""
        points, noise_draws, *draws = self._sizes(resolution.inner)
        return self.plan.pilot.group_count * points * (noise_draws + prod(draws)), 1

    def _bins(self, level: int) -> Bins:
        """The cells grow more slowly than the points and the draws, so each gets ever more."""
        knots = self.grid.knots
        sharp = max(len(knots) - len(self.blunt), 1)
        wanted = dict.fromkeys(knots, min(20, 128 ** (1 / sharp)) * 2 ** (level / 2 / sharp))
        wanted |= dict.fromkeys(self.blunt, 6 * 2 ** (level / 4))
        return {
            column: 2 * max(round(count / 2), 2)
            for column, count in wanted.items()
            if count < len(knots[column][0])
        }

    def _sizes(self, level: int) -> tuple[int, int, int, int]:
        """The points of T in each group, and the draws for X_c, of U_b and of ignored latents."""
        runs = _RUNS * 4**level
        points = ceil_power_of_two(np.clip((runs * self.balance) ** 0.5, 4 * _NETS, runs / 16))
        noise_draws = runs // points
        u_b_draws = min(32 * 2**level, 2 * noise_draws)
        return points, noise_draws, u_b_draws, 16 if self.plan.pilot.ignored else 1

    def __call__(
        self, resolution: Resolution, replicate: Replicate, levels: int
    ) -> MeasuredByLevel:
        """The copy's lower bound. Its slack is how much higher a copy half as fine is.

        The error halves with the width of a bin, so what is left of it is that step. The coarse
        copy has as many points and draws in each cell. With more, it would lose less to their being
        few, and this would pass for an error of the bins.
        """
        grid = self.grid
        plan = self.plan
        level = resolution.inner
        points, noise_draws, u_b_draws, ignored_draws = self._sizes(level)
        shares = group_shares(plan.pilot.model, replicate).shares
        gap = _GAP / 2**level

        def tables(bins: Bins, points: int, noise_draws: int) -> tuple[np.ndarray, np.ndarray]:
            check_time()
            counted = grid.people(
                replicate,
                (plan.u_a_rows, (_NETS, points // _NETS, 1)),
                (plan.noisy_rows, (_NETS, 1, noise_draws)),
            )
            people = grid.people(
                replicate,
                (plan.u_a_rows, (points, 1, 1)),
                (plan.u_b_rows, (1, u_b_draws, 1)),
                (plan.pilot.ignored_rows, (1, 1, ignored_draws)),
            )
            for column, values in grid.snapped(people, bins, replicate).items():
                if column not in self.blunt:
                    people = people.holding({column: values})
            return people.decisions(), grid.codes(counted, bins, replicate)

        bins = self._bins(level)
        lower, fine = _bound(*tables(bins, points, noise_draws), shares, gap)
        blunt = sum(column in bins for column in self.blunt)
        y, codes = tables(
            {column: count // 2 for column, count in bins.items()},
            max(points >> max(len(bins) - blunt, 1), _NETS),
            max(noise_draws >> blunt, 1),
        )
        halves = np.split(y[..., : (ignored_draws + 1) // 2], 2, axis=2)
        coarse = np.mean([_bound(half, codes, shares, gap)[1] for half in halves])
        return {"split": [Measurement(lower, coarse - fine, singleton_share=1.0)]}


def _bound(y: np.ndarray, codes: np.ndarray, shares: np.ndarray, gap: float) -> tuple[float, float]:
    """``dual_bound`` for ``y[group, point, U_b, ignored]`` and ``codes[group, *point, draw]``."""
    points = y.shape[1]
    draws = codes.shape[-1]
    p_t = np.repeat(shares / points, points)
    p_ta = output_table(y.reshape(-1, *y.shape[2:]).swapaxes(0, 1), p_t)
    cells = distinct([codes.ravel()])[0]
    if p_ta.shape[1] * cells.max() > _MAX_CELLS:
        return 0.0, 0.0
    rows = np.arange(len(p_t))
    p_tb = csr_array((p_t.repeat(draws) / draws, cells, np.arange(0, cells.size + 1, draws)))
    # Points with the same tables are merged. To merge others by mistake only lowers the bound.
    key = sum(table @ np.cos(np.arange(table.shape[1]) ** 2) for table in (p_ta, p_tb)) / p_t
    merge = csr_array((np.ones(len(p_t)), (distinct([np.round(key, 10)])[0], rows)))
    return dual_bound(merge @ p_ta, (merge @ p_tb).sorted_indices(), gap)
