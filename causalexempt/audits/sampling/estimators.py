"""One replicate's estimate of each of the paper's quantities, at a given resolution.

The estimates are nested Monte Carlo. The outer loop is over independent people or blocks, and more
of them lower the variance. The inner loop is over the support points, bins and draws within one
block, and more of those lower the bias. An estimate is made at several inner levels on common
random numbers, and the steps between the levels show that bias.

Decisions come as ``y[draw of U_b, t, draw of the ignored latents]``.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from causalexempt.audits.sampling.blocks import Blocks, BlockSizes, outer_points
from causalexempt.audits.sampling.people import REPLICATES, Replicate, Stream
from causalexempt.audits.sampling.pilot import SplitPlan
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.responses import tabulate
from causalexempt.information.shannon import (
    bits,
    chance_information,
    coded_equivocation,
    mutual_information,
)
from causalexempt.information.solver.solve import certify
from causalexempt.scm.roles.model import Groups
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.values.rounding import distinct, symbols
from causalexempt.scm.values.sobol import around, ceil_power_of_two
from causalexempt.work import check_time

# A kind of person may never be drawn. A Poisson count is 0 with the chance exp(-mean), which is 5%
# at the mean -log(0.05). So in one replicate, this is a 95% upper bound on their expected number.
_ZERO_COUNT_BOUND = -math.log(0.05) / REPLICATES
# These are limits on memory.
_RUNS_AT_ONCE = 2**19
_TWINS_AT_ONCE = 2**16


class Resolution(NamedTuple):
    """The base-2 logarithms of the inner and the outer sample sizes, relative to the usual ones.

    The usual outer sizes are not derived, and only set where refinement starts: the spread of the
    replicates says whether they are enough. ``BlockSizes`` has the inner ones.
    """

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


#: Each quantity's measurement at each inner level, the finest first.
MeasuredByLevel = dict[str, list[Measurement]]


def output_table(y: np.ndarray, p_t: np.ndarray) -> np.ndarray:
    """The table ``p[t, (u_b, y)]``. Its Uni, given X_c, is the value of a split in Definition 7."""
    u_b_draws, _, ignored_draws = y.shape
    p_u_b = np.full(u_b_draws, 1 / u_b_draws)
    return tabulate(y, p_u_b, p_t, np.full(ignored_draws, 1 / ignored_draws))


@dataclass
class SplitEstimator:
    """Estimates the value of one split whose U_a is not empty, as its mean over blocks.

    ``gap`` is the solver's tolerance.
    """

    plan: SplitPlan
    gap: float

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for one block, and the number of blocks."""
        plan = self.plan
        if plan.noisy_rows:
            # Blocks differ most in the values of the matched columns. With none, one is a start.
            blocks = 8 if plan.twins.matched else 1
        else:
            # About 1,024 support points of each group, or half as many if each has several U_b.
            usual = BlockSizes(plan, 0)
            blocks = max(1024 // usual.support_size, 32) // min(usual.u_b_draws, 2)
        blocks = max(int(ceil_power_of_two(blocks) * 2.0**resolution.outer), 1)
        return BlockSizes(plan, resolution.inner).runs(plan.pilot.group_count), blocks

    def __call__(
        self, resolution: Resolution, replicate: Replicate, levels: int
    ) -> MeasuredByLevel:
        plan = self.plan
        groups = group_shares(plan.pilot.model, replicate)
        count = self.runs(resolution)[1]
        points = outer_points(plan.pilot, count, replicate, plan.u_a)
        finest = BlockSizes(plan, resolution.inner)
        unseen = _ZERO_COUNT_BOUND / (count * finest.u_b_draws)
        # If a block's value is exact, the inner resolution changes nothing.
        is_exact = plan.listed and not (plan.noisy_rows or plan.coarsened or plan.pilot.ignored)
        if not is_exact:
            unseen /= finest.support_size

        def measure(inner: int) -> Measurement:
            sizes = BlockSizes(plan, inner)
            step = max(_RUNS_AT_ONCE // sizes.runs(len(groups)), 1)
            totals = np.zeros(3)
            for chunk in np.split(points, range(step, count, step), axis=1):
                check_time()
                blocks = Blocks(plan, groups, chunk, sizes, replicate)
                if plan.noisy_rows:
                    # A coarse level's own error is far above the gap that a fine one needs.
                    totals += _solved_total(blocks, self.gap * 2 ** max(1 - inner, 0))
                else:
                    totals += closed_form_total(blocks)
            value, slack, singleton_share = totals / count
            return Measurement(value, slack + unseen, singleton_share)

        if is_exact:
            return {"split": [measure(resolution.inner)] * levels}
        return {"split": [measure(resolution.inner - level) for level in range(levels)]}


def _solved_total(blocks: Blocks, gap: float) -> Measurement:
    """The sum over blocks, each between bounds that the solver tries to bring within ``gap``."""
    tables, singleton_share = blocks.critical_tables()
    bounds = np.zeros(2)
    for y, p_t, table in zip(blocks.decisions(), blocks.weights, tables, strict=True):
        if p_t.any():
            bounds += certify(output_table(y.swapaxes(0, 1), p_t), table, gap)
    return Measurement(bounds.mean(), np.ptp(bounds) / 2, singleton_share * len(tables))


def closed_form_total(blocks: Blocks) -> Measurement:
    """Lemma 14: if X_c is a function of T, the split's value is H(Y | U_b, X_c) - H(Y | T, U_b).

    This is the sum over blocks. With no ignored latents, the second term is 0.
    """
    y = blocks.decisions()
    block, t, u_b, ignored = np.ix_(*map(range, y.shape))
    # A cell is one value of X_c in one block.
    cell = distinct([block, blocks.critical_codes(blocks.people)[..., None, None]])[0]
    weights = blocks.weights[..., None, None]

    def left_open(given: np.ndarray) -> float:
        arrays = np.broadcast_arrays(y, given * u_b.size + u_b, weights / y[0, 0].size)
        return coded_equivocation(*map(np.ravel, arrays))

    value = left_open(cell)
    if ignored.size > 1:
        value -= left_open(block * t.size + t)
    if blocks.plan.listed:
        return Measurement(value)
    # The singleton share is the weight, in each cell, of its heaviest draw of U_a.
    cell, draw, weights = map(np.ravel, np.broadcast_arrays(cell, t, weights))
    by_draw = csr_array((weights, (cell, draw % blocks.sizes.support_size)))
    return Measurement(value, singleton_share=by_draw.max(1).sum())


@dataclass
class PopulationEstimator:
    """Estimates all that needs only the same people in every group.

    That is the total and the visible bias, the effects, Uni(Z : Y | X_c), and the split whose U_a
    is empty. The last two need the solver, and ``solved`` names those of them that are wanted.
    """

    plan: SplitPlan
    gap: float
    solved: tuple[str, ...] = ("visible_non_exempt", "split")

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """The runs of the program that one replicate takes, which count as a single block."""
        pilot = self.plan.pilot
        sizes = self._sizes(*resolution)
        # One run for each twin, and half as many again for the path-specific effect.
        runs = 3 * self._people(resolution) * sizes.ignored_draws * pilot.group_count // 2
        if pilot.reached_by_groups:
            runs += sizes.runs(pilot.group_count)
        return runs, 1

    def __call__(
        self, resolution: Resolution, replicate: Replicate, levels: int
    ) -> MeasuredByLevel:
        pilot = self.plan.pilot
        query = pilot.query
        inner, outer = resolution
        groups = group_shares(pilot.model, replicate)
        points = outer_points(pilot, self._people(resolution), replicate)
        ignored_draws = self._sizes(inner, outer).ignored_draws
        simulations = {} if query.simulations is None else query.simulations
        key = (query.draw and query.draw.place, replicate, outer, ignored_draws)
        if key not in simulations:
            simulations[key] = self._simulate(groups, points, ignored_draws, replicate)
        y, effects = simulations[key]

        unseen = _ZERO_COUNT_BOUND / len(y)
        decisions = int(y.max()) + 1
        miller_bias = chance_information(2, decisions, len(y))
        flips = (y != y[:, :1]).any(axis=1)
        rates = np.array([np.bincount(row.ravel(), None, decisions) for row in y.swapaxes(0, 1)])
        rates = rates * groups.shares[:, None] / y[:, 0].size
        visible = Measurement(mutual_information(rates), miller_bias + unseen)
        common = {name: Measurement(value, unseen * value) for name, value in effects.items()}
        common["flip_rate"] = Measurement(flips.mean(), unseen)
        common["entropy"] = Measurement(bits(rates.sum(0)), unseen)
        common["visible"] = visible

        def measure(inner: int) -> dict[str, Measurement]:
            sizes = self._sizes(inner, outer)
            total = Measurement(0.0, unseen)
            if flips.any():
                # Definition 4, I(Z; (Y, U)): each simulated person stands for one value of U.
                responses = output_table(y[..., : sizes.ignored_draws], groups.shares)
                total = Measurement(mutual_information(responses), unseen)
            measured = common | {"total": total}
            if total.value == 0 or not pilot.reached_by_groups:
                return measured | {"visible_non_exempt": visible, "split": total}
            if self.solved:
                block = Blocks(self.plan, groups, points[:, :1], sizes, replicate)
                (table,), singleton_share = block.critical_tables()
            for name in self.solved:
                lower, upper = certify(responses if name == "split" else rates, table, self.gap)
                value = Bracket.between(lower, upper).value
                slack = upper - value + miller_bias + unseen
                measured[name] = Measurement(value, slack, singleton_share)
            return measured

        by_level = [measure(inner - level) for level in range(levels)]
        return {name: [level[name] for level in by_level] for name in by_level[0]}

    def _people(self, resolution: Resolution) -> int:
        # With ignored latents a person takes 16 runs or more, so there are 16 times fewer.
        usual = 128 if self.plan.pilot.ignored else 2048
        return max(int(usual * 2.0**resolution.outer), 16)

    def _sizes(self, inner: int, outer: int) -> BlockSizes:
        """There is only one block, so its table of X_c grows with the outer resolution too."""
        sizes = BlockSizes(self.plan, inner + 1)
        growth = 2 ** max(outer + 1, 0)
        if self.plan.likelihood.matched:
            sizes.critical_draws *= growth
        elif self.plan.noisy_rows:
            sizes.noise_draws *= growth
        sizes.ignored_draws = max(sizes.ignored_draws // 2, 1)
        # Its decisions come from ``_simulate``.
        sizes.u_b_draws = 0
        return sizes

    def _simulate(
        self, groups: Groups, points: np.ndarray, ignored_draws: int, replicate: Replicate
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Y with the axes (person, group, draw of the ignored latents), and the mean effects."""
        pilot = self.plan.pilot
        model = pilot.model
        # Audits that share a simulation report only M*_NE.
        held = pilot.query.critical if pilot.query.simulations is None else ()
        rows = self.plan.u_b_rows
        ignored = pilot.ignored_rows
        distribution = pilot.distribution(replicate)
        # The path-specific effect costs a run for each pair of groups, so it gets fewer people.
        crossed = max(points.shape[1] // ceil_power_of_two(len(groups)) // 2, 16)
        step = max(_TWINS_AT_ONCE // ceil_power_of_two(len(groups) * ignored_draws), 1)
        decisions = []
        influence = []
        path_specific = []
        for start in range(0, points.shape[1], step):
            check_time()
            chunk = points[:, start : start + step]
            noise = np.zeros((model.structure.noise_size, chunk.shape[1], ignored_draws))
            nets = around(chunk[ignored], ignored_draws, replicate.stream(Stream.IGNORED_LATENTS))
            noise[ignored] = distribution.independent(ignored, nets)
            noise[rows] = distribution.people(rows, chunk[rows], start)[..., None]
            people = noise.reshape(len(noise), -1)
            twins = make_twins(model, groups, model.structure.run, people, held)
            decisions.append(twins.decision)
            influence.append(twins.causal_influence())
            if start < crossed:
                fewer = twins.first((crossed - start) * ignored_draws)
                path_specific.append(fewer.path_specific(held))
        y = symbols(np.hstack(decisions), model.output_rounding)
        effects = {
            "cci": np.hstack(influence).mean(),
            "path_specific": np.hstack(path_specific).mean(),
        }
        return y.reshape(len(groups), -1, ignored_draws).swapaxes(0, 1), effects
