"""What a pilot run shows of a model: what influences what, and so how to treat each split."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.noise import NoiseDistribution, Pool
from causalexempt.audits.sampling.shared_noise import level_set_plan
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.twins import check_discrete, make_twins, population
from causalexempt.scm.structure.abduction import AbductionPlan, plan_abduction
from causalexempt.scm.structure.grid import Grid
from causalexempt.scm.structure.probes import probe_noise, random_noise
from causalexempt.scm.values.ancestry import with_ancestors, without
from causalexempt.scm.values.sites import Column, Latent, noise_rows
from causalexempt.scm.values.sobol import sobol
from causalexempt.scm.values.symbols import distinct

# A critical column with more values than this is treated as a number, not as labels.
_MAX_LABELS = 256
# Past this many cells, counting takes more draws than weighing sampled cells by their probability.
_MAX_COUNTED_CELLS = 64
_MAX_ENUMERATED_SUPPORT = 256


@dataclass(frozen=True)
class SplitPlan:
    """How to estimate the value of one split, whose target is T = (Z, U_a).

    A critical column is *noisy* if it is not a function of T, and *wide* if it has too many values
    to be counted as labels.

    Attributes
    ----------
    twins
        The abduction that gives all support points of a block the same value of each critical
        column that is an invertible function of T.
    level_set
        Noisy columns that ``twins`` matches too, only to find the support points that can share
        their values. See ``shared_noise``.
    coarsened
        The other wide columns that are functions of T. Each is set to the median of its bin.
    labels
        The columns whose exact values are compared.
    likelihood
        The abduction that gives the density of some noisy columns given T, where that is better
        than counting them.
    binned
        The wide, noisy columns whose bins are counted.
    stepped
        The binned columns whose noise given T is discrete, each with its pilot sample. They are
        coarsened before the output is computed.
    free
        The rows of U_a's noise that ``twins`` leaves open, which the support points must cover.
    listed
        All settings of those rows and their probabilities, if they are few enough to enumerate.
    noisy
        The rows of the noise outside U_a that reach the critical columns.
    cells
        How many values the labels were seen to take together.
    curved
        Whether the noisy columns share noise that is not additive. Bins follow such a level set too
        coarsely for the estimate to have an upper end.
    """

    u_a: tuple[Latent, ...]
    twins: AbductionPlan
    level_set: tuple[Column, ...]
    coarsened: tuple[Column, ...]
    labels: tuple[Column, ...]
    likelihood: AbductionPlan | None
    binned: tuple[Column, ...]
    stepped: Mapping[Column, np.ndarray]
    free: list[int]
    listed: tuple[np.ndarray, np.ndarray] | None
    noisy: list[int]
    cells: int
    curved: bool = False


@dataclass(frozen=True)
class PilotRun:
    """A request, with what a small first simulation showed of its model.

    Attributes
    ----------
    latents
        Those that are not ignored. The ones that reach the output come first, where Sobol points
        are most even.
    shared
        The latents that reach both the critical features and the output. Only they are searched.
    behind
        For each critical column, the latents that influence it.
    reached_by_groups
        Whether the group influences any critical column. If not, M*_NE is the total bias.
    sample
        The critical columns of people drawn from the population.
    pools
        For an audit of particular people, their noise: one pool for each replicate.
    """

    query: CausalQuery
    group_count: int
    latents: tuple[Latent, ...]
    ignored: tuple[Latent, ...]
    shared: tuple[Latent, ...]
    behind: Mapping[Column, frozenset[Latent]]
    reached_by_groups: bool
    sample: Mapping[Column, np.ndarray]
    pools: tuple[Pool, ...] = ()

    def distribution(self, replicate: int) -> NoiseDistribution:
        """The distribution of the noise in the replicate with this number."""
        return self.pools[replicate % len(self.pools)] if self.pools else NoiseDistribution()

    @property
    def model(self) -> Model:
        return self.query.model

    @property
    def screened_off(self) -> bool:
        """Whether the graph shows that the output sees Z and X_c's latents only through X_c."""
        model = self.model
        outside = without(model.graph, self.query.critical)
        causes = {*model.protected, *(item.site for own in self.behind.values() for item in own)}
        return not causes & with_ancestors(outside, set(model.output_sources) & set(outside))

    def plan(self, u_a: Iterable[Latent]) -> SplitPlan:
        """Decide how each critical column is handled in the split with these latents in U_a."""
        chosen = tuple(u_a)
        fixed = [column for column, own in self.behind.items() if own <= set(chosen)]
        noisy = [column for column in self.behind if column not in fixed]
        counts = {column: len(np.unique(values)) for column, values in self.sample.items()}
        wide = [column for column in self.behind if counts[column] > self._most_labels]

        twins = self._regular_plan(fixed, chosen, ())
        # An implied column that never repeats follows from the matched ones, so it needs no bins.
        redundant = [c for c in twins.implied if counts[c] > 0.9 * len(self.sample[c])]
        settled = {*twins.matched, *redundant}
        coarsened = [c for c in fixed if c in wide and c not in settled]
        rest = [latent for latent in (*self.latents, *self.ignored) if latent not in chosen]
        rest = [latent for latent in rest if any(latent in self.behind[c] for c in noisy)]
        smooth = [column for column in noisy if column in wide]
        likelihood = None
        # If T is Z alone, a density costs no more than bins do, and does not blur a support's edge.
        dense = smooth if len(smooth) > (1 if chosen else 0) else []
        if not chosen and self._cells([c for c in noisy if c not in wide]) > _MAX_COUNTED_CELLS:
            dense = noisy
        if dense:
            likelihood = self._regular_plan(dense, rest, [*twins.matched, *coarsened])
        if len(smooth) == 1 and likelihood and not all(own.affine for own in likelihood.cases):
            likelihood = None
        level_set: list[Column] = []
        curved = False
        if (
            chosen
            and likelihood
            and likelihood.matched
            and (implied := [c for c in likelihood.implied if c in wide])
        ):
            own = self._regular_plan(likelihood.matched, rest, [*twins.matched, *coarsened])

            def planner(columns: Any, free: Any, given: Any) -> AbductionPlan:
                return self._regular_plan(columns, free, [*given, *coarsened])

            if along := level_set_plan(
                self.model.structure, planner, [*twins.matched, *smooth], chosen, rest, own
            ):
                twins, likelihood, level_set = along, own, smooth
            else:
                known = [*twins.matched, *likelihood.matched]
                whole = plan_abduction(
                    self.model.structure, [*known, *implied], [*chosen, *rest], coarsened
                )
                curved = len(whole.matched) > len(known)
        matched = {*twins.matched, *(likelihood.matched if likelihood else ())}
        binned = [column for column in smooth if column not in matched]
        blurring = {latent for latent in rest if not self.model.sites[latent.site].discrete}
        labels = [c for c in self.behind if c not in matched and c not in binned]
        free = [latent for latent in chosen if not set(latent.rows) <= twins.determined_rows]
        return SplitPlan(
            u_a=chosen,
            twins=twins,
            level_set=tuple(level_set),
            coarsened=tuple(coarsened),
            labels=tuple(labels),
            likelihood=likelihood if likelihood and likelihood.matched else None,
            binned=tuple(binned),
            stepped={c: self.sample[c] for c in binned if chosen and not self.behind[c] & blurring},
            free=[row for row in noise_rows(chosen) if row not in twins.determined_rows],
            listed=self._listed(free),
            noisy=noise_rows(rest),
            cells=min(
                self._cells([column for column in labels if column not in wide]), _MAX_LABELS
            ),
            curved=curved,
        )

    def adopt(self, plan: SplitPlan) -> SplitPlan:
        """Adapt a plan that was made at other values of the parameters to the present ones."""
        free = [latent for latent in plan.u_a if set(latent.rows) & set(plan.free)]
        return replace(plan, listed=plan.listed and self._listed(free))

    def _cells(self, columns: Sequence[Column]) -> int:
        return len(distinct([self.sample[column] for column in columns])[1]) if columns else 1

    @property
    def _most_labels(self) -> int:
        return min(_MAX_LABELS, min(map(len, self.sample.values()), default=0) // 4)

    def _regular_plan(
        self, columns: Sequence[Column], free: Sequence[Latent], given: Collection[Column]
    ) -> AbductionPlan:
        """An abduction of as many of the columns as have at most one solution for everyone."""
        if self.pools:
            # The model's probability of a discrete value is not these people's, so it is counted.
            columns = [column for column in columns if not self.model.sites[column[0]].discrete]
        while (plan := plan_abduction(self.model.structure, columns, free, given)).non_monotone:
            columns = [column for column in columns if column not in plan.non_monotone]
        if plan.unsolvable:
            return self._regular_plan([c for c in columns if c not in plan.unsolvable], free, given)
        return plan

    def _listed(self, latents: Sequence[Latent]) -> tuple[np.ndarray, np.ndarray] | None:
        """Every setting of these latents with its probability, or None if they must be sampled."""
        model = self.model
        if not all(
            model.sites[i.site].finite and not model.graph.in_degree(i.site) for i in latents
        ):
            return None
        grid = Grid(model.structure, latents)
        if latents:
            grid.run(np.zeros((model.structure.noise_size, 1)), {}, model.sites)
        if grid.size > _MAX_ENUMERATED_SUPPORT:
            return None
        _, noise, weights = next(grid.chunks(grid.size))
        return noise[noise_rows(latents)], weights


def run_pilot(query: CausalQuery, pools: tuple[Pool, ...] = ()) -> PilotRun:
    """Simulate a few people, changing one latent at a time, to see what influences X_c."""
    model, structure, critical = query.model, query.model.structure, query.critical
    groups = population(model, [0])
    people = max((4096 if structure.vectorised else 256) // len(groups), 32)
    ordinary = random_noise(structure, people, np.random.default_rng(0))
    noise = np.hstack([probe_noise(structure, seed=3)[:, : people // 4], ordinary])
    twins = make_twins(model, groups, structure.run, noise, critical)
    check_discrete(model, twins.decision)

    columns = [column for name in critical for column in model.sites[name].components]
    before, do = twins.columns(critical), groups.assign(np.arange(len(groups))[:, None])
    tolerance = model.rounding_of(critical).tolerance(before)
    behind: dict[Column, set[Latent]] = {column: set() for column in columns}
    for latent in structure.reached(model.latents, critical) if critical else ():
        changed = noise.copy()
        changed[latent.rows] = np.roll(noise[latent.rows], 1, axis=1)
        after = np.concatenate([*structure.run(changed, do, critical).values()], axis=2)
        for position in np.flatnonzero((np.abs(after - before) > tolerance).any(axis=(0, 1))):
            behind[columns[position]].add(latent)

    feeding = with_ancestors(model.graph, model.output_sources)
    reaching = set().union(*behind.values())
    counted = [latent for latent in model.latents if latent.name not in query.ignored]
    counted.sort(key=lambda latent: latent.site not in feeding)
    typical = random_noise(structure, len(groups) * people, np.random.default_rng(1))
    if pools:
        rows = noise_rows(model.latents)
        typical[rows] = pools[0].independent(rows, sobol(len(rows), typical.shape[1], [1]))
    apart = np.random.default_rng(2).choice(len(groups), typical.shape[1], p=groups.shares)
    sample = structure.run(
        typical, groups.assign(np.asarray(apart)) if model.confounding else {}, critical
    )
    return PilotRun(
        query=query,
        group_count=len(groups),
        latents=tuple(counted),
        ignored=tuple(latent for latent in model.latents if latent.name in query.ignored),
        shared=tuple(item for item in counted if item in reaching and item.site in feeding),
        behind={column: frozenset(own) for column, own in behind.items()},
        reached_by_groups=bool((np.abs(before - before[:1]) > tolerance).any()),
        sample={(name, i): model.rounding[name][i].snap(sample[name][:, i]) for name, i in columns},
        pools=pools,
    )
