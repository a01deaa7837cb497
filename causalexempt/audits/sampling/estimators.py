"""One replicate's estimate of each quantity, at a given resolution.

The estimates are nested Monte Carlo. The outer loop is over independent people or blocks, and more
of them lower the variance. The inner loop is over the support points, bins and draws within one
block, and more of those lower the bias. An estimate is made at several inner levels on common
random numbers, and the steps between the levels show that bias.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling import critical
from causalexempt.audits.sampling.definitions import (
    closed_form_split_value,
    sampled_total_bias,
    split_value,
)
from causalexempt.audits.sampling.noise import draw_pool
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.replicate import REPLICATES, Replicate, Stream
from causalexempt.audits.sampling.targets import Bins, TargetSupport, coarsen, target_support
from causalexempt.clock import check_time
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.parts import visible_bias, visible_non_exempt_bias
from causalexempt.information.shannon import bits, chance_information
from causalexempt.scm.roles.protected import Groups
from causalexempt.scm.roles.twins import make_twins, population
from causalexempt.scm.values.sites import Latent, noise_rows
from causalexempt.scm.values.sobol import around, ceil_power_of_two, sobol
from causalexempt.scm.values.symbols import Codebook, row_codes

# The Poisson 95% upper bound on the expected count of a cell that is empty in all replicates, for
# one replicate. It allows for a kind of person that was never drawn.
ZERO_COUNT_BOUND = -math.log(0.05) / REPLICATES
_CELLS_AT_ONCE = 2**19


class Resolution(NamedTuple):
    """The base-2 logarithms of the inner and the outer sample sizes, relative to the usual ones."""

    inner: int
    outer: int


class Measurement(NamedTuple):
    """One replicate's estimate of one quantity.

    Attributes
    ----------
    slack
        A bound on the errors that neither replicates nor levels show, such as the solver's gap.
    singleton_share
        The share of the probability that rests on single draws. If it is large, the value may be
        far too low.
    """

    value: float
    slack: float = 0.0
    singleton_share: float = 0.0


# Each quantity's measurement at each level, the finest first.
Levels = list[dict[str, Measurement]]


@dataclass(frozen=True)
class BlockSizes:
    """The sample sizes within one block, at some inner resolution.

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
    bins
        The number of edges at which each binned or coarsened column is cut.
    """

    support_size: int
    u_b_draws: int
    ignored_draws: int
    noise_draws: int
    critical_draws: int
    bins: int

    @staticmethod
    def at(pilot: PilotRun, plan: SplitPlan, inner: int) -> BlockSizes:
        scale, cut = 2.0**inner, len(plan.coarsened) + len(plan.binned)
        if plan.listed is not None:
            support_size, cells = float(len(plan.listed[1])), 8 * scale
        elif plan.noisy:
            # Bins must be far fewer than support points, or X_c would tell those apart.
            support_size = ceil_power_of_two(np.clip(plan.cells, 8, 16)) * scale
            cells = round(2 * (support_size / min(plan.cells, 16)) ** 0.5)
        else:
            cells = 6 * scale if cut else 1
            support_size = ceil_power_of_two(8 * plan.cells * cells * scale)
        noise_draws = ceil_power_of_two(max(16 * cells, 8 * plan.cells)) * scale
        if plan.binned and len(plan.stepped) == len(plan.binned):
            noise_draws = ceil_power_of_two(16 * plan.cells) * scale
        if plan.likelihood:
            spare = set(plan.noisy) - plan.likelihood.determined_rows
            noise_draws = ceil_power_of_two(8 * plan.cells * (cells if plan.binned else 1)) * scale
            noise_draws = noise_draws if spare else 1
        # A sampled support point costs more to solve for than to run, so each gets several U_b.
        u_b_draws = 4 if plan.listed is None and len(plan.u_a) < len(pilot.latents) else 1
        return BlockSizes(
            support_size=int(support_size),
            u_b_draws=int(64 * scale) if plan.noisy else u_b_draws,
            ignored_draws=int(16 * scale) if pilot.ignored else 1,
            noise_draws=int(noise_draws) if plan.noisy else 1,
            critical_draws=int(32 * scale) if plan.likelihood else 1,
            bins=max(round(cells ** (1 / max(cut, 1)) * (1.5 if cut > 1 else 1)), 2),
        )

    def binning(self, replicate: Replicate) -> Bins:
        """The bins of one replicate. The replicates' offsets are evenly spaced round one bin."""
        first = np.random.default_rng(replicate.audit_seed).random()
        return Bins(self.bins, (first + replicate.number / REPLICATES) % 1)

    def runs(self, groups: int) -> int:
        """Runs of the program for one block."""
        return (
            groups
            * self.support_size
            * (self.u_b_draws * self.ignored_draws + self.noise_draws * self.critical_draws)
        )


@dataclass(frozen=True)
class _Planned:
    """An estimator for one split's plan. ``gap`` is the solver's tolerance."""

    pilot: PilotRun
    plan: SplitPlan
    gap: float

    def at(self, query: CausalQuery, resolution: Resolution, replicate: Replicate) -> Self:
        """The estimator for the same audit at another draw of the parameters."""
        pilot = replace(self.pilot, query=query)
        if query.people is not None:
            # What a row says of the latents depends on the parameters.
            size = int(np.clip(2048 * 2.0**resolution.outer, 256, 2**15))
            pilot = replace(pilot, pools=(draw_pool(query.model, query.people, size, replicate),))
        return replace(self, pilot=pilot, plan=pilot.adopt(self.plan))


class SplitEstimator(_Planned):
    """Estimates the value of one split whose U_a is not empty, as its mean over blocks."""

    @property
    def unbiased(self) -> bool:
        """Whether a block's value is exact, so that the inner resolution changes nothing."""
        plan = self.plan
        return plan.listed is not None and not (plan.noisy or plan.coarsened or self.pilot.ignored)

    def blocks(self, outer: int) -> int:
        plan = self.plan
        if plan.noisy:
            first = 8 if plan.twins.matched else 1
        else:
            sizes = BlockSizes.at(self.pilot, plan, 0)
            first = max(1024 // sizes.support_size, 32) // min(sizes.u_b_draws, 2)
        return max(int(ceil_power_of_two(first) * 2.0**outer), 1)

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for one block, and the number of blocks."""
        sizes = BlockSizes.at(self.pilot, self.plan, resolution.inner)
        return sizes.runs(self.pilot.group_count), self.blocks(resolution.outer)

    def __call__(self, resolution: Resolution, replicate: Replicate, levels: int) -> Levels:
        groups = population(self.pilot.model, replicate.seed)
        points = outer_points(self.pilot, self.blocks(resolution.outer), replicate, self.plan.u_a)
        sizes = BlockSizes.at(self.pilot, self.plan, resolution.inner)
        unseen = ZERO_COUNT_BOUND / (
            points.shape[1] * sizes.u_b_draws * (1 if self.unbiased else sizes.support_size)
        )
        inners = [resolution.inner - (0 if self.unbiased else level) for level in range(levels)]
        found = {inner: self._mean(groups, points, inner, replicate) for inner in set(inners)}
        means = (found[inner] for inner in inners)
        return [
            {"split": Measurement(a, slack + unseen, singleton_share)}
            for a, slack, singleton_share in means
        ]

    def _mean(
        self, groups: Groups, points: np.ndarray, inner: int, replicate: Replicate
    ) -> list[float]:
        """The fields of a ``Measurement`` at one inner level, each as a mean over the blocks."""
        sizes = BlockSizes.at(self.pilot, self.plan, inner)
        step, totals = max(_CELLS_AT_ONCE // sizes.runs(len(groups)), 1), np.zeros(3)
        # A coarse level's own error is far above the gap that a fine one needs.
        bins, gap = sizes.binning(replicate), self.gap * 2 ** max(1 - inner, 0)
        for start in range(0, points.shape[1], step):
            check_time()
            some = points[:, start : start + step]
            targets = target_support(
                self.pilot, self.plan, groups, some, sizes.support_size, bins, replicate
            )
            decisions = self._decisions(targets, some, sizes, replicate)
            if self.plan.noisy:
                found = _critical_tables(targets, self.plan, some, sizes, replicate)
                bounds = [
                    split_value(y.transpose(1, 0, 2), weights, table, gap)
                    for y, weights, table in zip(
                        decisions, targets.weights, found.tables, strict=True
                    )
                    if weights.any()
                ]
                lower, upper = np.reshape(bounds, (-1, 2)).sum(axis=0)
                singleton_share = max(
                    found.singleton_share, _identification_rate(found.tables, targets, self.plan)
                )
                totals += (lower + upper) / 2, (upper - lower) / 2, singleton_share * some.shape[1]
            else:
                totals += self._closed_form(targets, decisions, sizes, bins)
        return (totals / points.shape[1]).tolist()

    def _decisions(
        self, targets: TargetSupport, points: np.ndarray, sizes: BlockSizes, replicate: Replicate
    ) -> np.ndarray:
        """Y with the axes (block, support point, draw of U_b, draw of the ignored latents)."""
        u_b_rows = noise_rows([u for u in self.pilot.latents if u not in self.plan.u_a])
        u_b_noise = targets.distribution.independent(
            u_b_rows, around(points[u_b_rows], sizes.u_b_draws, replicate.stream(Stream.U_B))
        )
        people = targets.people.times(sizes.u_b_draws, sizes.ignored_draws).with_noise(
            u_b_rows, u_b_noise[:, :, None]
        )
        ignored_rows = noise_rows(self.pilot.ignored)
        ignored_noise = targets.distribution.independent(
            ignored_rows,
            around(
                points[ignored_rows], sizes.ignored_draws, replicate.stream(Stream.IGNORED_LATENTS)
            ),
        )
        people = people.with_noise(ignored_rows, ignored_noise[:, :, None, None])
        return coarsen(
            people, list(self.plan.stepped), self.pilot, sizes.binning(replicate)
        ).decisions()

    def _closed_form(
        self, targets: TargetSupport, y: np.ndarray, sizes: BlockSizes, bins: Bins
    ) -> tuple[float, ...]:
        """The fields of a ``Measurement``, summed over blocks in which X_c is a function of T."""
        labels = critical.label_codes(targets.people, self.plan, bins)
        cell = row_codes((labels * len(y) + np.arange(len(y))[:, None]).reshape(-1, 1))[0]
        weights, by_u_b = targets.weights.ravel(), y.reshape(len(cell), sizes.u_b_draws, -1)
        value = closed_form_split_value(by_u_b.swapaxes(0, 1), weights, cell)
        if self.plan.listed is not None:
            return value, 0.0, 0.0
        # The singleton share is the weight, in each value of X_c, of its heaviest draw of U_a.
        pair, seen = row_codes(
            (cell * targets.draws + np.arange(len(cell)) % targets.draws)[:, None]
        )
        heaviest = np.zeros(cell.max() + 1)
        np.maximum.at(heaviest, seen[:, 0] // targets.draws, np.bincount(pair, weights))
        return value, 0.0, heaviest.sum()


@dataclass(frozen=True)
class PopulationEstimator(_Planned):
    """Estimates all that needs only the same people in every group.

    That is the total and the visible bias, the effects, Uni(Z : Y | X_c), and the split whose U_a
    is empty. The last two need the solver, and ``unique`` names those of them that are wanted.
    """

    unique: tuple[str, ...] = ("visible_non_exempt", "split")

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """The runs of the program that one replicate takes, which count as a single block."""
        sizes, people = self._sizes(resolution), self._people(resolution.outer)
        table = sizes.runs(self.pilot.group_count) if self.pilot.reached_by_groups else 0
        return table + 3 * people * sizes.ignored_draws * self.pilot.group_count // 2, 1

    def __call__(self, resolution: Resolution, replicate: Replicate, levels: int) -> Levels:
        groups, (inner, outer) = population(self.pilot.model, replicate.seed), resolution
        points = outer_points(self.pilot, self._people(outer), replicate)
        query, ignored_draws = self.pilot.query, self._sizes(resolution).ignored_draws
        known = {} if query.simulations is None else query.simulations
        key = (query.draw and query.draw.place, replicate, outer, ignored_draws)
        if key not in known:
            known[key] = self._simulate(groups, points, ignored_draws, replicate)
        y, effects = known[key]
        unseen = ZERO_COUNT_BOUND / len(y)
        common = {name: Measurement(value, unseen * value) for name, value in effects.items()}
        common["flip_rate"] = Measurement(float((y != y[:, :1]).any(axis=1).mean()), unseen)
        found = (
            self._measures(groups, y, points[:, :1], Resolution(inner - level, outer), replicate)
            for level in range(levels)
        )
        return [
            {n: m._replace(slack=m.slack + unseen) for n, m in own.items()} | common
            for own in found
        ]

    def _people(self, outer: int) -> int:
        return max(int((128 if self.pilot.ignored else 2048) * 2.0**outer), 16)

    def _sizes(self, resolution: Resolution) -> BlockSizes:
        """There is only one block, so its table of X_c grows with the outer resolution too."""
        sizes = BlockSizes.at(self.pilot, self.plan, resolution.inner + 1)
        more = 2 ** max(resolution.outer + 1, 0)
        if self.plan.likelihood:
            sizes = replace(sizes, critical_draws=more * sizes.critical_draws)
        elif self.plan.noisy:
            sizes = replace(sizes, noise_draws=more * sizes.noise_draws)
        ignored_draws = max(sizes.ignored_draws // 2, 1)
        return replace(sizes, support_size=1, u_b_draws=0, ignored_draws=ignored_draws)

    def _simulate(
        self, groups: Groups, points: np.ndarray, ignored_draws: int, replicate: Replicate
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Y with the axes (person, group, draw of the ignored latents), and the mean effects."""
        model, query = self.pilot.model, self.pilot.query
        # Audits that share a simulation report only M*_NE.
        held = query.critical if query.simulations is None else ()
        rows, ignored = noise_rows(self.pilot.latents), noise_rows(self.pilot.ignored)
        book, codes, influence, path_specific = Codebook(), [], [], []
        distribution = self.pilot.distribution(replicate.number)
        # The path-specific measure costs a run for each pair of groups, so it gets fewer people.
        crossed = max(points.shape[1] // ceil_power_of_two(len(groups)) // 2, 16)
        step = max(2**16 // ceil_power_of_two(len(groups) * ignored_draws), 1)
        for start in range(0, points.shape[1], step):
            check_time()
            stop = min(start + step, points.shape[1])
            some = points[:, start:stop]
            noise = np.zeros((model.structure.noise_size, stop - start, ignored_draws))
            noise[ignored] = distribution.independent(
                ignored,
                around(some[ignored], ignored_draws, replicate.stream(Stream.IGNORED_LATENTS)),
            )
            noise[rows] = distribution.people(rows, some[rows], start)[..., None]
            twins = make_twins(
                model, groups, model.structure.run, noise.reshape(len(noise), -1), held
            )
            codes.append(book.add(twins.decision))
            influence.append(twins.causal_influence())
            if start < crossed:
                fewer = twins.first((crossed - start) * ignored_draws)
                path_specific.append(fewer.path_specific(held))
        y = book.final(model.output_rounding)[np.hstack(codes)].reshape(
            len(groups), -1, ignored_draws
        )
        effects = {"cci": influence, "path_specific": path_specific}
        return y.transpose(1, 0, 2), {k: float(np.hstack(v).mean()) for k, v in effects.items()}

    def _measures(
        self,
        groups: Groups,
        y: np.ndarray,
        point: np.ndarray,
        resolution: Resolution,
        replicate: Replicate,
    ) -> dict[str, Measurement]:
        """The measures in bits at one level, from the decisions that ``_simulate`` returned."""
        sizes = self._sizes(resolution)
        at_level = y[:, :, : sizes.ignored_draws]
        rates = np.array(
            [np.bincount(own.ravel(), minlength=y.max() + 1) for own in y.swapaxes(0, 1)]
        )
        rates = rates * (groups.shares / rates.sum(axis=1))[:, None]
        plug_in = chance_information(2, int(y.max()) + 1, len(y))
        total = sampled_total_bias(at_level, groups.shares) if (y != y[:, :1]).any() else 0.0
        found = {
            "entropy": Measurement(bits(rates.sum(axis=0))),
            "total": Measurement(total),
            "visible": Measurement(visible_bias(rates), slack=plug_in),
        }
        if total == 0 or not self.pilot.reached_by_groups:
            return found | {"visible_non_exempt": found["visible"], "split": found["total"]}
        if not self.unique:
            return found
        targets = target_support(
            self.pilot, self.plan, groups, point, 1, sizes.binning(replicate), replicate
        )
        side = _critical_tables(targets, self.plan, point, sizes, replicate)
        for name in self.unique:
            if name == "split":
                lower, upper = split_value(at_level, groups.shares, side.tables[0], self.gap)
            else:
                lower, upper = visible_non_exempt_bias(rates, side.tables[0], self.gap)
            middle = Bracket.between(lower, upper).value
            found[name] = Measurement(middle, upper - middle + plug_in, side.singleton_share)
        return found


def outer_points(
    pilot: PilotRun, count: int, replicate: Replicate, first: Sequence[Latent] = ()
) -> np.ndarray:
    """Sobol points ``(dimension, block)``: one dimension for each row of the noise, and two more.

    Those are ``SUPPORT_DIMENSION`` and ``GROUP_DIMENSION``. The ``first`` latents get the earliest
    dimensions of the Sobol sequence, in which its points are most even.
    """
    size, latents = pilot.model.structure.noise_size, (*first, *pilot.latents, *pilot.ignored)
    order = [size + 1, *noise_rows(dict.fromkeys(latents)), size]
    points = np.zeros((size + 2, count), np.int32)
    points[order] = sobol(len(order), count, replicate.seed)
    return points


def _critical_tables(
    targets: TargetSupport,
    plan: SplitPlan,
    points: np.ndarray,
    sizes: BlockSizes,
    replicate: Replicate,
) -> critical.Tables:
    if plan.likelihood:
        return critical.posterior_tables(
            targets,
            plan,
            points,
            sizes.critical_draws,
            sizes.noise_draws,
            sizes.binning(replicate),
            replicate,
        )
    return critical.frequency_tables(
        targets, plan, points, sizes.noise_draws, sizes.binning(replicate), replicate
    )


def _identification_rate(
    tables: Sequence[np.ndarray], targets: TargetSupport, plan: SplitPlan
) -> float:
    """How often the best guess from X_c would tell which of the sampled values of U_a a person has.

    It is 0 if those values are enumerated, since X_c may then truly tell them apart.
    """
    by_draw = (own.reshape(-1, targets.draws, own.shape[1]).sum(axis=0) for own in tables)
    return 0.0 if plan.listed else float(np.mean([own.max(axis=0).sum() for own in by_draw]))
