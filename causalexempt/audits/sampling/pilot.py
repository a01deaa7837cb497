"""What a pilot run shows of a model: what influences what, and so how to treat each split."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.people import (
    REPLICATES,
    NoiseDistribution,
    Pool,
    Replicate,
    SampleGrid,
    pick_by_weight,
)
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.twins import check_discrete, group_shares, make_twins
from causalexempt.scm.structure.abduction import AbductionPlan, plan_abduction
from causalexempt.scm.structure.grid import Grid
from causalexempt.scm.structure.structural import probe_noise, random_noise
from causalexempt.scm.values.rounding import compact, distinct
from causalexempt.scm.values.sites import Column, Latent, noise_rows, only, with_ancestors, without
from causalexempt.scm.values.sobol import sobol

# These three choose between estimators of the same quantity, by their cost.
# A critical column with more values than this is treated as a number, not as labels.
_MAX_LABELS = 256
# Past this many cells, counting takes more draws than weighing sampled cells by their probability.
_MAX_COUNTED_CELLS = 64
_MAX_LISTED_SUPPORT = 256


class PilotRun:
    """A few simulated people, with one latent changed at a time, to see what influences X_c.

    Attributes
    ----------
    pools
        For an audit of particular people, their noise: one pool for each replicate.
    latents, ignored
        Those that are split, and the others. The ones that reach the output come first, where Sobol
        points are most even.
    causes
        For each critical column, the latents that influence it.
    reaching
        The latents that influence any critical column.
    shared
        The names of those that are split and reach the output too. Only they are searched.
    reached_by_groups
        Whether the group influences any critical column. If not, M*_NE is the total bias.
    screened_off
        Whether the graph shows that the output sees Z and X_c's latents only through X_c.
    sample
        The critical columns of people drawn from the population.
    wide
        The critical columns with too many values to be counted as labels.
    unrepeated
        Those in which nearly everyone has a value of their own.
    """

    def __init__(self, query: CausalQuery) -> None:
        self.query = query
        self.model = model = query.model
        structure = model.structure
        critical = query.critical
        self.pools = _pools(query)
        groups = group_shares(model, [0])
        self.group_count = len(groups)
        people = max((4096 if structure.vectorised else 256) // len(groups), 32)
        ordinary = random_noise(structure, people, np.random.default_rng(0))
        noise = np.hstack([probe_noise(structure, seed=3)[:, : people // 4], ordinary])
        twins = make_twins(model, groups, structure.run, noise, critical)
        check_discrete(model, twins.decision)

        columns = [column for name in critical for column in model.sites[name].components]
        before = twins.columns(critical)
        tolerance = model.rounding_of(critical).tolerance(before)
        self.reached_by_groups = bool((abs(before - before[:1]) > tolerance).any())
        self.causes: dict[Column, set[Latent]] = {column: set() for column in columns}
        do = groups.assign(np.arange(len(groups))[:, None])
        for latent in structure.reached(model.latents, critical) if critical else ():
            changed = noise.copy()
            changed[latent.rows] = np.roll(noise[latent.rows], 1, axis=1)
            after = np.concatenate([*structure.run(changed, do, critical).values()], axis=2)
            for place in np.flatnonzero((abs(after - before) > tolerance).any(axis=(0, 1))):
                self.causes[columns[place]].add(latent)

        feeding = with_ancestors(model.graph, model.output_sources)
        self.ignored = [latent for latent in model.latents if latent.name in query.ignored]
        self.ignored_rows = noise_rows(self.ignored)
        self.latents = [latent for latent in model.latents if latent not in self.ignored]
        self.latents.sort(key=lambda latent: latent.site not in feeding)
        reaching = set().union(*self.causes.values())
        self.reaching = [latent for latent in self.latents + self.ignored if latent in reaching]
        self.shared = query.split(latent.name for latent in reaching if latent.site in feeding)[0]
        bypass = without(model.graph, critical)
        bypassing = with_ancestors(bypass, set(model.output_sources) & set(bypass))
        self.screened_off = not bypassing & {*model.protected, *(u.site for u in reaching)}

        count = len(groups) * people
        rows = noise_rows(model.latents)
        points = sobol(len(rows) + 1, count, [1])
        typical = self.distribution(Replicate(0, 0)).independent(rows, points[1:])
        do = groups.assign(pick_by_weight(groups.shares, points[0]))
        sample = SampleGrid(model, (count,), dict(zip(rows, typical, strict=True)), do)
        self.sample = {
            (name, index): model.rounding[name][index].snap(values)
            for (name, index), values in sample.columns(columns).items()
        }
        levels = {column: len(np.unique(self.sample[column])) for column in columns}
        self.wide = {column for column in columns if levels[column] > min(_MAX_LABELS, count // 4)}
        self.unrepeated = {column for column in columns if levels[column] > 0.9 * count}

    def distribution(self, replicate: Replicate) -> NoiseDistribution:
        if self.pools:
            return self.pools[replicate.number % len(self.pools)]
        return NoiseDistribution()

    def medians(
        self, column: Column, bins: Callable[[np.ndarray], np.ndarray], values: np.ndarray
    ) -> np.ndarray:
        """The population's median in the bin of each value."""
        sample = np.sort(self.sample[column])
        ordered = bins(sample)
        wanted = bins(compact(values))
        middle = (ordered.searchsorted(wanted) + ordered.searchsorted(wanted, "right")) // 2
        return sample.take(middle, mode="clip")

    def cells(self, columns: Sequence[Column]) -> int:
        """How many values those of the columns that are not wide were seen to take together."""
        labels = [self.sample[column] for column in columns if column not in self.wide]
        return len(distinct([np.zeros(1), *labels])[1])


def _pools(query: CausalQuery) -> list[Pool]:
    """Each replicate infers the latents afresh, so that the intervals cover that error too."""
    people = query.people
    if people is None:
        return []
    model = query.model
    # A pool may skip rows, but an impossible one must be refused all the same.
    infer_noise(model, people.values, np.arange(len(people)), 1, np.random.default_rng(query.seed))
    # These sizes are limits on memory and on work.
    size = 2**9
    if model.structure.vectorised:
        size = min(2**20 // model.structure.noise_size, 2**15)
    return [Pool(model, people, size, Replicate(query.seed, index)) for index in range(REPLICATES)]


class SplitPlan:
    """How to estimate the value of the split that has the named latents in U_a.

    A critical column is *noisy* if it is not a function of T = (Z, U_a).

    Attributes
    ----------
    noisy_rows
        The rows of the noise outside U_a that reach the critical columns.
    twins
        The abduction that gives all support points of a block the same value of each critical
        column that is an invertible function of T.
    coarsened
        The other wide columns that are functions of T. Each is set to the median of its bin.
    likelihood
        The abduction that gives the density of some noisy columns given T, where that is better
        than counting them. It may match none.
    level_set
        Noisy columns that ``twins`` matches too, only to find the support points that can share
        their values.
    curved
        Whether the noisy columns share noise that is not additive. Bins follow such a level set too
        coarsely for the estimate to have an upper end.
    binned
        The wide, noisy columns whose bins are counted.
    labels, cells
        The columns whose exact values are compared, and how many values they take together.
    free_rows
        The rows of U_a's noise that ``twins`` leaves open, which the support points must cover.
    listed
        All settings of those rows and their probabilities, if they are few enough to enumerate.
    """

    def __init__(self, pilot: PilotRun, u_a: Collection[str]) -> None:
        self.pilot = pilot
        self.u_a = [latent for latent in pilot.latents if latent.name in u_a]
        self.u_a_rows = noise_rows(self.u_a)
        self.u_b_rows = noise_rows(latent for latent in pilot.latents if latent not in self.u_a)
        outside = [latent for latent in pilot.reaching if latent not in self.u_a]
        self.noisy_rows = noise_rows(outside)
        noisy = [column for column, causes in pilot.causes.items() if causes & set(outside)]
        fixed = [column for column in pilot.causes if column not in noisy]

        self.coarsened: list[Column] = []
        self.twins = self._abduction(fixed, self.u_a)
        # An implied column that never repeats follows from the matched ones, so it needs no bins.
        redundant = pilot.unrepeated.intersection(self.twins.implied)
        unsettled = pilot.wide.difference(self.twins.matched, redundant)
        self.coarsened = [column for column in fixed if column in unsettled]

        smooth = [column for column in noisy if column in pilot.wide]
        self.likelihood = self._likelihood(noisy, smooth, outside)
        self.level_set: list[Column] = []
        self.curved = False
        if u_a and self.likelihood.matched and pilot.wide.intersection(self.likelihood.implied):
            self._follow_level_set(smooth, outside)

        matched = self.twins.matched + self.likelihood.matched
        self.binned = [column for column in smooth if column not in matched]
        self.labels = [column for column in pilot.causes if column not in (*matched, *self.binned)]
        self.cells = min(pilot.cells(self.labels), _MAX_LABELS)
        determined = self.twins.determined_rows
        self.free_rows = [row for row in self.u_a_rows if row not in determined]
        self.listed = self._list_settings()

    def at(self, query: CausalQuery) -> SplitPlan:
        """The same plan, and the same pilot run, at another draw of the parameters."""
        plan = copy(self)
        plan.pilot = copy(self.pilot)
        plan.pilot.query = query
        plan.pilot.model = query.model
        plan.listed = self.listed and plan._list_settings()
        return plan

    def _abduction(
        self, columns: Sequence[Column], free: Sequence[Latent], held: Sequence[Column] = ()
    ) -> AbductionPlan:
        """An abduction of as many of the columns as have at most one solution for everyone."""
        model = self.pilot.model
        if self.pilot.pools:
            # The model's probability of a discrete value is not these people's, so it is counted.
            columns = [column for column in columns if not model.sites[column[0]].discrete]
        plan = plan_abduction(model.structure, columns, free, [*held, *self.coarsened])
        irregular = plan.non_monotone or plan.unsolvable
        if not irregular:
            return plan
        return self._abduction(
            [column for column in columns if column not in irregular], free, held
        )

    def _likelihood(
        self, noisy: list[Column], smooth: list[Column], outside: list[Latent]
    ) -> AbductionPlan:
        dense = smooth
        if not self.u_a and self.pilot.cells(noisy) > _MAX_COUNTED_CELLS:
            dense = noisy
        # One column is as well binned, unless T is Z alone and the column is affine in its noise.
        # A density then costs no more than bins do, and does not blur the edge of a support.
        is_lone = len(smooth) == 1
        if dense and not (is_lone and self.u_a):
            plan = self._abduction(dense, outside, self.twins.matched)
            if not is_lone or all(case.affine for case in plan.cases):
                return plan
        return AbductionPlan(())

    def _follow_level_set(self, smooth: list[Column], outside: list[Latent]) -> None:
        """Handle columns that are each noisy given T, but whose combination is not.

        If x1 = u1 + k and x2 = u2 + k, with only k outside T, then x1 - x2 is a function of T.
        Support points that were drawn independently would each have their own value of it, and X_c
        would seem to reveal T. So the support points of a block are taken from one level set: all
        those that could have produced one value of X_c. That needs the level sets to partition T,
        as they do when the shared noise is additive.
        """
        likelihood = self._abduction(self.likelihood.matched, outside, self.twins.matched)
        for twins in self._level_set_plans([*self.twins.matched, *smooth], likelihood, outside):
            if self._partitions(twins, likelihood):
                self.twins = twins
                self.likelihood = likelihood
                self.level_set = smooth
                return
        matched = [*self.twins.matched, *self.likelihood.matched]
        implied = [column for column in self.likelihood.implied if column in self.pilot.wide]
        structure = self.pilot.model.structure
        whole = plan_abduction(structure, matched + implied, self.u_a + outside, self.coarsened)
        self.curved = len(whole.matched) > len(matched)

    def _level_set_plans(
        self, columns: list[Column], likelihood: AbductionPlan, outside: list[Latent]
    ) -> Iterator[AbductionPlan]:
        """Ways to match all of ``columns`` with the likelihood's noise, and little of U_a."""
        # A column may be noisy only through the others, which need then only be held.
        others = [column for column in columns if column not in likelihood.matched]
        plan = self._abduction(others, self.u_a, columns)
        if len(plan.matched + likelihood.matched) == len(columns):
            yield plan
        solved = [latent for latent in outside if set(latent.rows) <= likelihood.determined_rows]
        free = self.u_a + solved
        for latent in self.u_a:
            fewer = [other for other in free if other != latent]
            if len(self._abduction(columns, fewer).matched) == len(columns):
                free = fewer
        plan = self._abduction(columns, free)
        if len(plan.matched) == len(columns) and likelihood.determined_rows <= plan.determined_rows:
            yield plan

    def _partitions(self, twins: AbductionPlan, likelihood: AbductionPlan) -> bool:
        """Whether two support points that can share one value of X_c can share all their others."""
        structure = self.pilot.model.structure
        rows = self.noisy_rows
        columns = twins.matched + likelihood.matched
        rng = np.random.default_rng(0)
        person, twin, fresh = (random_noise(structure, 64, rng) for _ in range(3))

        def match_twin(plan: AbductionPlan, held: Sequence[Column]) -> np.ndarray:
            evidence = only(structure.run(person, {}, dict(columns)), held)
            solved, weights = structure.condition(evidence, twin, plan)
            twin[list(solved)] = list(solved.values())
            return np.isfinite(sum(weights.values()))

        person[rows] = twin[rows] = 0
        matched = match_twin(twins, columns)
        person[rows] = fresh[rows]
        twin[rows] = np.roll(fresh[rows], 1, axis=1)
        shared = match_twin(likelihood, likelihood.matched)
        wanted = structure.natural(person, {}, columns)
        errors = abs(structure.natural(twin, {}, columns) - wanted)[shared]
        agree = errors <= 1e-6 * wanted.std(axis=0)
        return bool(matched.all() and shared.mean() > 1 / 4 and agree.all())

    def _list_settings(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Every setting of the free latents with its probability, or None if they are sampled."""
        model = self.pilot.model
        free = [latent for latent in self.u_a if set(latent.rows) & set(self.free_rows)]
        if any(model.graph.in_degree(u.site) or not model.sites[u.site].finite for u in free):
            return None
        if free and self.pilot.pools:
            # The model's probabilities are not these people's.
            return None
        grid = Grid(model.structure, free)
        if free:
            grid.run(np.zeros((model.structure.noise_size, 1)), {}, model.sites)
        if grid.size > _MAX_LISTED_SUPPORT:
            return None
        _, noise, weights = next(grid.chunks(grid.size))
        return noise[noise_rows(free)], weights
