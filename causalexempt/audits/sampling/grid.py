"""Rule a split out: bound its value from below, on a copy of the model with X_c on a grid.

The copy has thousands of values of T = (Z, U_a), and the grid lets them share values of X_c. Too
few of those make the bound too low, which is safe. Wide bins, and too few draws of the other
latents, make it too high. A copy of half the resolution measures that error, which is taken off.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
from scipy.sparse import csr_array

from causalexempt.audits.sampling.dual import dual_bound
from causalexempt.audits.sampling.estimators import output_table
from causalexempt.audits.sampling.people import REPLICATES, Replicate, SampleGrid, Stream
from causalexempt.audits.sampling.pilot import PilotRun
from causalexempt.audits.sampling.refinement import Replicates, RunBudget
from causalexempt.scm.roles.twins import group_shares
from causalexempt.scm.values.rounding import compact, distinct
from causalexempt.scm.values.sites import Column, Latent, noise_rows
from causalexempt.scm.values.sobol import ceil_power_of_two, sobol
from causalexempt.work import OutOfTime, check_time, each, until

# The sizes in this file are not derived. They set where refinement starts, and how tight a bound is
# for its cost. The coverage of the intervals is checked by simulation, in docs/benchmarks.md.
_KNOTS = 256
_PROBED = 64
# A stage is a level and a number of replicates. Each level doubles the runs of the program.
_STAGES = ((-2, 3), (-2, REPLICATES), (1, REPLICATES), (3, REPLICATES), (5, REPLICATES))
_GAP = 1e-3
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
        people = self.people(self.probe, (pilot.model.latents, (_PROBED,)))
        columns = people.columns(pilot.causes)
        people = people.holding(columns, columns)
        self.knots = {}
        for column, sample in pilot.sample.items():
            quantiles = np.quantile(sample, (np.arange(_KNOTS) + 0.5) / _KNOTS, method="nearest")
            values, counts = np.unique_counts(quantiles)
            # A few levels cost no more than bins would.
            if len(values) <= 8 or pilot.model.sites[column[0]].nominal:
                continue
            walk = people.times(len(values)).holding([column], {column: values[None, None]})
            changes = np.count_nonzero(np.diff(walk.decisions()), axis=(0, 1))
            ranks = np.cumsum(counts[:-1] / _KNOTS + changes / max(changes.sum(), 1))
            self.knots[column] = (values[1:] + values[:-1]) / 2, ranks / ranks[-1]

    def people(self, replicate: Replicate, *draws: tuple[Sequence[Latent], tuple]) -> SampleGrid:
        """Every group along the first axis, with draws of some latents in each given shape."""
        model = self.pilot.model
        groups = group_shares(model, replicate)
        axes = np.broadcast_shapes(*(shape for _, shape in draws))
        people = SampleGrid(model, (len(groups), *axes))
        for place, (latents, shape) in enumerate(draws):
            rows = noise_rows(latents)
            points = sobol(len(rows), prod(shape), [*replicate.stream(Stream.GRID), place])
            noise = self.pilot.distribution(replicate).independent(rows, points)
            people = people.with_noise(rows, noise.reshape(len(rows), 1, *shape))
        return people.with_do(groups.assign(np.arange(len(groups))))

    def snapped(self, people: SampleGrid, bins: Bins, replicate: Replicate) -> dict:
        """Each critical column at the median of its bin, given those before it at theirs."""
        pilot = self.pilot
        order = list(pilot.model.sites)
        # The replicates shift the edges by evenly spaced shares of a bin, as do the first three.
        offset = np.random.default_rng(replicate.audit_seed).random()
        shift = (offset + 3 * replicate.number / REPLICATES) % 1
        columns = {}
        for column in sorted(pilot.causes, key=lambda column: order.index(column[0])):
            columns[column] = compact(people.columns([column])[column])
            if count := bins.get(column):
                knots, ranks = self.knots[column]
                edges = np.unique(knots[ranks.searchsorted((np.arange(count) + shift) / count)])
                sample = np.sort(pilot.sample[column])
                ends = np.r_[0, sample.searchsorted(edges), len(sample)]
                medians = sample[(ends[1:] + ends[:-1]) // 2]
                columns[column] = medians[edges.searchsorted(columns[column])]
            people = people.holding([column], columns)
        return columns

    def codes(self, people: SampleGrid, bins: Bins, replicate: Replicate) -> np.ndarray:
        """A number for each person's cell."""
        codes, _ = distinct([*self.snapped(people, bins, replicate).values()])
        return np.broadcast_to(codes, people.shape)


class GridBound:
    """A lower limit on one split's value. Shared latents that are in neither part are summed out.

    Attributes
    ----------
    blunt
        The columns that U_a moves less than the other latents do. They say little of T, so they get
        few bins, and the decision sees their exact values.
    balance
        How many cells U_a spreads a person over, against how many the other latents do.
    estimates
        One for each stage that has been measured. None has an upper end.
    """

    def __init__(self, grid: CriticalGrid, u_a: Collection[str], hidden: Collection[str] = ()):
        self.grid = grid
        pilot = grid.pilot
        self.u_a = [latent for latent in pilot.latents if latent.name in u_a]
        self.u_b = [latent for latent in pilot.latents if latent.name not in (*u_a, *hidden)]
        self.hidden = [latent for latent in pilot.latents if latent.name in hidden] + pilot.ignored
        self.noisy = [latent for latent in pilot.reaching if latent not in self.u_a]
        self.measured: dict[int, list[tuple[float, float]]] = {}
        self.estimates: list[Replicates] = []
        people = grid.people(grid.probe, (self.u_a, (_PROBED, 1)), (self.noisy, (1, _PROBED)))
        self.blunt = []
        for column, values in people.columns(grid.knots).items():
            ranks = grid.knots[column][0].searchsorted(values)
            if ranks.std(1).mean() < ranks.std(2).mean():
                self.blunt.append(column)
        codes = grid.codes(people, self._bins(0), grid.probe)
        by_others = 1 + np.count_nonzero(np.diff(np.sort(codes)), axis=2).mean()
        by_u_a = (codes.max() + 1) / by_others
        self.balance = by_u_a / by_others

    def refine(self, budget: RunBudget) -> bool:
        """Measure the next stage, or return False if the budget or the time does not allow it."""
        if len(self.estimates) == len(_STAGES):
            return False
        level, count = _STAGES[len(self.estimates)]
        pilot = self.grid.pilot
        query = pilot.query
        measured = self.measured.get(level, [])
        replicates = [Replicate(query.seed, number) for number in range(len(measured), count)]
        points, noise_draws, u_b_draws, hidden_draws = self._sizes(level)
        runs = pilot.group_count * points * (noise_draws + u_b_draws * hidden_draws)
        if runs > _MAX_CELLS or runs * len(replicates) > budget.left:
            return False
        budget.left -= runs * len(replicates)
        with suppress(OutOfTime), until(query.end):
            fresh = each(partial(self._measure, level), replicates, query.n_jobs)
            self.measured[level] = [*measured, *fresh]
            lower, step = np.transpose(self.measured[level])
            # The error halves with the width of a bin, so what is left of it is the last step.
            self.estimates.append(Replicates(lower, max(step.mean(), 0), bounded=False))
            return True
        return False

    def _bins(self, level: int) -> Bins:
        knots = self.grid.knots
        sharp = max(len(knots) - len(self.blunt), 1)
        wanted = dict.fromkeys(knots, min(40, 256 ** (1 / sharp)) * 2 ** (level / 2 / sharp))
        wanted |= dict.fromkeys(self.blunt, 8 * 2 ** (level / 4))
        return {
            column: 2 * max(round(count / 2), 2)
            for column, count in wanted.items()
            if count < len(knots[column][0])
        }

    def _sizes(self, level: int) -> tuple[int, int, int, int]:
        """The points of T in each group, and the draws for X_c, of U_b and of hidden latents."""
        work = 2 ** (17 + level)
        if not self.u_a:
            return 2, work // 16, 64, work // 2**9
        points = min(ceil_power_of_two((work * self.balance) ** 0.5), work // 16)
        points = max(points, 2 * _NETS)
        noise_draws = work // points
        u_b_draws = min(max(noise_draws // 8, 32), noise_draws, 128)
        return points, noise_draws, u_b_draws, 16 if self.hidden else 1

    def _measure(self, level: int, replicate: Replicate) -> tuple[float, float]:
        """The copy's lower bound, and how much higher the value is at half of every size."""
        grid = self.grid
        points, noise_draws, u_b_draws, hidden_draws = self._sizes(level)
        nets = min(_NETS, points)
        counted = grid.people(
            replicate, (self.u_a, (nets, points // nets, 1)), (self.noisy, (nets, 1, noise_draws))
        )
        decided = grid.people(
            replicate,
            (self.u_a, (points, 1, 1)),
            (self.u_b, (1, u_b_draws, 1)),
            (self.hidden, (1, 1, hidden_draws)),
        )
        shares = group_shares(grid.pilot.model, replicate).shares
        gap = _GAP * 2 ** (-level / 2)

        def tables(bins: Bins) -> tuple[np.ndarray, np.ndarray]:
            check_time()
            people = decided
            for column, values in grid.snapped(decided, bins, replicate).items():
                if column not in self.blunt:
                    people = people.holding([column], {column: values})
            codes = grid.codes(counted, bins, replicate)
            return people.decisions(), codes.reshape(len(shares), points, noise_draws)

        bins = self._bins(level)
        lower, fine = _bound(*tables(bins), shares, gap)
        y, codes = tables({column: count // 2 for column, count in bins.items()})
        coarse = 0.0
        for half in range(2):
            t, u_b, hidden = (slice(half * n // 2, ((half + 1) * n + 1) // 2) for n in y.shape[1:])
            coarse += _bound(y[:, t, u_b, hidden], codes[:, t], shares, 2 * gap)[1] / 2
        return lower, coarse - fine


def _bound(y: np.ndarray, codes: np.ndarray, shares: np.ndarray, gap: float) -> tuple[float, float]:
    """``dual_bound`` for ``y[group, point, U_b, hidden]`` and ``codes[group, point, draw]``."""
    _, points, draws = codes.shape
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
