"""Blocks of values of the target T = (Z, U_a), with their decisions and their tables of X_c.

A block starts from one person. Its support points are values of T, in every group, that give the
same value as that person's to the critical columns that are functions of T. Uni is the mean of its
value within each block.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalexempt.audits.sampling.people import (
    REPLICATES,
    Replicate,
    SampleGrid,
    Stream,
    pick_by_weight,
)
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.information.shannon import crosstab
from causalexempt.scm.roles.model import Groups
from causalexempt.scm.values.rounding import compact, distinct, symbols
from causalexempt.scm.values.sites import Latent, noise_rows
from causalexempt.scm.values.sobol import around, ceil_power_of_two, sobol

# After the rows of the noise, a block's Sobol point has two dimensions that pick a support point
# and the group of its first person.
SUPPORT_DIMENSION = -2
_GROUP_DIMENSION = -1
# A twin whose log weight is this far below the greatest counts for under 1e-13 of the block, and
# may overflow the program.
_NEGLIGIBLE = -30.0


class BlockSizes:
    """The sample sizes within one block, at some inner resolution.

    Their factors are not derived. They only set where refinement starts: each level doubles
    ``scale``, and the steps between levels measure the bias that is left. The coverage of the
    intervals that result is checked by simulation, in docs/benchmarks.md. What matters is how they
    grow: each cell of X_c must get ever more draws, or X_c would seem to reveal T.

    Attributes
    ----------
    support_size
        The values of U_a in each group, which are the support points of T.
    u_b_draws, ignored_draws
        The draws of U_b for each support point, and of the ignored latents for each of those.
    noise_draws
        The draws of the noise that reaches X_c from outside U_a, for the table of T and X_c.
    critical_draws
        The values of X_c that are drawn, if the table comes from their likelihood.
    edges
        The number of edges at which each binned or coarsened column is cut.
    """

    def __init__(self, plan: SplitPlan, inner: int) -> None:
        scale = 2.0**inner
        cut_columns = len(plan.coarsened + plan.binned)
        self.u_b_draws = self.ignored_draws = self.noise_draws = self.critical_draws = 1
        # ``bins`` counts the joint bins of all the columns that are cut.
        if plan.listed:
            self.support_size = len(plan.listed[1])
            bins = 8 * scale
        elif plan.noisy_rows:
            self.support_size = int(ceil_power_of_two(np.clip(plan.cells, 8, 16)) * scale)
            # Bins must be far fewer than support points, or X_c would tell those apart. With the
            # square root, the bins and the points in each both grow.
            bins = round(2 * (self.support_size / min(plan.cells, 16)) ** 0.5)
        else:
            bins = 6 * scale if cut_columns else 1
            # A cell of X_c has about 8 support points of each group, times the scale.
            self.support_size = ceil_power_of_two(8 * plan.cells * bins * scale)
            if plan.u_b_rows:
                # A sampled support point costs more to solve for than to run, so it gets several.
                self.u_b_draws = 4
        if cut_columns > 1:
            self.edges = max(round(1.5 * bins ** (1 / cut_columns)), 2)
        else:
            self.edges = max(round(bins), 2)
        if plan.pilot.ignored:
            self.ignored_draws = int(16 * scale)
        if not plan.noisy_rows:
            return

        self.u_b_draws = int(64 * scale)
        # A support point has 8 or 16 draws for each cell that it is counted in, times the scale.
        if plan.likelihood.matched:
            self.critical_draws = int(32 * scale)
            if plan.likelihood.determined_rows.issuperset(plan.noisy_rows):
                return
            draws = 8 * plan.cells * (bins if plan.binned else 1)
        else:
            draws = max(16 * bins, 8 * plan.cells)
        self.noise_draws = int(ceil_power_of_two(draws) * scale)

    def runs(self, groups: int) -> int:
        """Runs of the program for one block."""
        draws = self.u_b_draws * self.ignored_draws + self.noise_draws * self.critical_draws
        return groups * self.support_size * draws


def outer_points(
    pilot: PilotRun, count: int, replicate: Replicate, first: Sequence[Latent] = ()
) -> np.ndarray:
    """Sobol points ``(dimension, block)``: one dimension for each row of the noise, and two more.

    The ``first`` latents get the earliest dimensions of the Sobol sequence, in which its points are
    most even.
    """
    rows = noise_rows(dict.fromkeys([*first, *pilot.latents, *pilot.ignored]))
    order = [_GROUP_DIMENSION, *rows, SUPPORT_DIMENSION]
    points = np.zeros((pilot.model.structure.noise_size + 2, count), np.int32)
    points[order] = sobol(len(order), count, replicate)
    return points


class Blocks:
    """One block for each of some ``outer_points``. Its values of U_a are drawn, or listed if few.

    Attributes
    ----------
    people, weights
        The support points and their probabilities, with the axes (block, support point). The points
        are ordered by group, then by draw.
    """

    def __init__(
        self,
        plan: SplitPlan,
        groups: Groups,
        points: np.ndarray,
        sizes: BlockSizes,
        replicate: Replicate,
    ) -> None:
        self.plan = plan
        self.points = points
        self.sizes = sizes
        self.replicate = replicate
        self.distribution = plan.pilot.distribution(replicate)
        ranks = replicate.ranks(sizes.edges, REPLICATES)
        # They are closer in the tails, where a posterior changes fastest.
        self.edge_ranks = (ranks + np.sin(ranks * np.pi / 2) ** 2) / 2
        people, log_weights = self._support(groups)
        # Each is set to the median of its bin, so that Y cannot know more than the bin does.
        for column, values in people.columns(plan.coarsened).items():
            bins = partial(self._bins, sample=plan.pilot.sample[column])
            people = people.holding({column: plan.pilot.medians(column, bins, values)})
        self.people = people
        weights = np.exp(log_weights)
        self.weights = weights / weights.sum(1, keepdims=True).clip(1e-300)

    def decisions(self) -> np.ndarray:
        """Y with the axes (block, support point, draw of U_b, draw of the ignored latents)."""
        people = self._crossed(self.people, self.plan.u_b_rows, self.sizes.u_b_draws, Stream.U_B)
        ignored = self.plan.pilot.ignored_rows
        people = self._crossed(people, ignored, self.sizes.ignored_draws, Stream.IGNORED_LATENTS)
        return people.decisions()

    def critical_codes(self, people: SampleGrid) -> np.ndarray:
        """An integer for each person, the same for those who share their labels and bins."""
        plan = self.plan
        columns = people.columns(plan.labels + plan.binned)
        for column in plan.binned:
            values = compact(columns[column])
            # An odd stride does not fall in step with the axes, which are powers of 2.
            sample = values.ravel()[:: values.size // 2**14 | 1]
            columns[column] = self._bins(values, sample)
        codes, seen = distinct([*columns.values()] or [np.zeros(1)])
        if plan.labels:
            rounding = people.model.rounding_of([*columns])
            if plan.twins.cases:
                # A column that follows from solved ones carries the solver's error.
                rounding = rounding.solved()
            codes = symbols(seen, rounding)[codes]
        return np.broadcast_to(codes, people.shape)

    def critical_tables(self) -> tuple[list[np.ndarray], float]:
        """Each block's table ``p[t, x_c]``, and the share of probability that rests on one draw.

        Near 1, that share means that X_c seems to reveal T only because the draws are too few,
        which would make a biased model look exempt. The predictor is never run for this.
        """
        if self.plan.likelihood.matched:
            tables, singleton_share = self._posterior_tables()
        else:
            tables, singleton_share = self._counted_tables()
        if self.plan.listed:
            return tables, singleton_share
        # How often the best guess from X_c would tell which sampled value of U_a a person has.
        by_draw = (p.reshape(-1, self.sizes.support_size, p.shape[1]).sum(0) for p in tables)
        return tables, max(singleton_share, np.mean([p.max(0).sum() for p in by_draw]))

    def _support(self, groups: Groups) -> tuple[SampleGrid, np.ndarray]:
        """The support points, and their log weights up to a constant for each block."""
        plan = self.plan
        points = self.points
        distribution = self.distribution
        rows = plan.u_a_rows
        first = SampleGrid(plan.pilot.model, points.shape[1:])
        first = first.with_noise(rows, distribution.independent(rows, points[rows]))
        first_group = pick_by_weight(groups.shares, points[_GROUP_DIMENSION])
        matched = dict.fromkeys([*plan.twins.matched, *plan.level_set])
        evidence = first.with_do(groups.assign(first_group)).columns(matched)

        size = self.sizes.support_size
        if plan.listed:
            noise = plan.listed[0][:, None]
            prior = plan.listed[1]
        else:
            noise = self._noise(plan.free_rows, points[plan.free_rows], size, Stream.SUPPORT)
            prior = np.ones(size)
        group = np.arange(len(groups)).repeat(size)
        people = first.times(len(group)).with_noise(plan.free_rows, np.tile(noise, len(groups)))
        fixed = {column: evidence[column] for column in matched if column not in plan.level_set}
        people = people.holding(fixed).with_do(groups.assign(group[None]))
        log_weights = np.tile(np.log(np.outer(groups.shares, prior)).ravel(), (points.shape[1], 1))
        if not matched:
            return people, log_weights

        solved, log_likelihood = people.holding(evidence).abduct(plan.twins, distribution)
        rows = [row for row in rows if row in solved]
        people = people.with_noise(rows, [solved[row] for row in rows])
        log_weights += log_likelihood
        if plan.level_set and plan.likelihood.matched[0] in plan.twins.matched:
            # The block is the whole level set, so where in it X_c happened to fall must not count.
            happened = {column: evidence[column] for column in plan.likelihood.matched}
            log_density = people.holding(happened).abduct(plan.likelihood, distribution)[1]
            log_weights -= np.where(log_density > -np.inf, log_density, np.inf)
        likeliest = log_weights.argmax(1, keepdims=True)
        log_weights -= log_weights.max(1, keepdims=True).clip(-1e300)
        negligible = log_weights < _NEGLIGIBLE
        if negligible.any():
            log_weights[negligible] = -np.inf
            people = people.picked(np.where(negligible, likeliest, np.arange(len(group))))
        return people, log_weights

    def _counted_tables(self) -> tuple[list[np.ndarray], float]:
        """Run each support point on many draws of the other noise, and count the values of X_c."""
        rows = self.plan.noisy_rows
        draws = self.sizes.noise_draws
        codes = self.critical_codes(self._crossed(self.people, rows, draws, Stream.COUNTED_NOISE))
        tables = list(map(_tabulate, codes, self.weights))
        if not rows:
            return tables, 0.0
        return tables, np.mean([(table > 0).sum(1) @ table.sum(1) for table in tables]) / draws

    def _posterior_tables(self) -> tuple[list[np.ndarray], float]:
        """Draw values of X_c, and give each its posterior over T from the model's own density.

        No grid is needed, so this holds for any number of continuous features.
        """
        plan = self.plan
        rows = plan.noisy_rows
        values = self.sizes.critical_draws
        draws = self.sizes.noise_draws
        seed = self.replicate.stream(Stream.CRITICAL_VALUES)
        centres = around(self.points[[SUPPORT_DIMENSION, *rows]], values, seed)
        # A defensive mixture: rare support points are drawn more often, and weighted down.
        live = self.weights > 0
        proposal = (self.weights + live / live.sum(1, keepdims=True).clip(1)) / 2
        source = pick_by_weight(proposal[:, None], centres[0])
        noise = self.distribution.independent(rows, centres[1:])
        people = self.people.times(values).with_noise(rows, noise[:, :, None])
        evidence = people.picked(source[:, None]).columns(plan.likelihood.matched)

        is_spare = np.isin(rows, list(plan.likelihood.determined_rows), invert=True)
        spare = np.compress(is_spare, rows).tolist()
        noise = self._noise(spare, centres[1:][is_spare], draws, Stream.POSTERIOR_NOISE)
        people = people.times(draws).with_noise(spare, noise[:, :, None])
        people = people.holding(evidence)
        # These have the axes (block, support point, value of X_c, draw of the spare noise).
        solved, log_density = people.abduct(plan.likelihood, self.distribution)
        proposal = proposal[..., None, None]
        log_density = np.where(proposal > 0, log_density, -np.inf)
        density = np.exp(log_density - log_density.max((1, 3), keepdims=True).clip(-1e300))
        density /= (proposal * density).sum((1, 3), keepdims=True).clip(1e-300)

        # The noise of a point that counts for nothing may be extreme, and overflow the program.
        tamed = [np.where(density > 1e-13, solved[row], 0) for row in solved]
        codes = self.critical_codes(people.with_noise(solved, tamed))
        codes = codes * values + np.arange(values)[:, None]
        tables = list(map(_tabulate, codes, self.weights, density.reshape(len(codes), -1)))
        if not spare:
            return tables, 0.0
        # Each value of X_c was drawn from one support point, with the first of its draws.
        singleton_share = (proposal * density)[..., 0].sum(1).mean()
        cells = int(np.mean([table.shape[1] for table in tables])) // values
        if cells > 1:
            singleton_share = max(singleton_share, cells / draws / self.weights.shape[1])
        return tables, singleton_share

    def _noise(self, rows: list[int], centres: np.ndarray, count: int, use: Stream) -> np.ndarray:
        """Draws ``(row, ..., draw)``, from a Sobol net around each of ``centres[row, ...]``."""
        points = around(centres, count, self.replicate.stream(use))
        return self.distribution.independent(rows, points)

    def _crossed(self, people: SampleGrid, rows: list[int], count: int, use: Stream) -> SampleGrid:
        """Add an axis of draws of some rows of the noise, the same for all people of a block."""
        noise = self._noise(rows, self.points[rows], count, use)
        shared_axes = tuple(range(2, len(people.shape) + 1))
        return people.times(count).with_noise(rows, np.expand_dims(noise, shared_axes))

    def _bins(self, values: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """The bin of each value. One that is itself an edge, as common ones are, has its own."""
        edges = np.unique(np.quantile(sample, self.edge_ranks))
        above = edges.searchsorted(values)
        return 2 * above + (values == edges.take(above, mode="clip"))


def _tabulate(codes: np.ndarray, weights: np.ndarray, mass: np.ndarray | None = None) -> np.ndarray:
    """``p[t, code]`` from draws ``codes[t, ...]``, with rows scaled to sum to ``weights``.

    Each draw counts by its ``mass``, which is flat, or equally if there is none.
    """
    size = len(codes)
    index, _ = distinct([codes.ravel()])
    table = crosstab(np.arange(size).repeat(codes[0].size), index, mass)
    # A support point under which no draw was likely gets a value of X_c that only it has.
    table = np.hstack([table, np.eye(size)[:, table.sum(1) == 0]])
    return table * (weights / table.sum(1))[:, None]
