"""The support of the target T = (Z, U_a), in blocks that agree on what X_c fixes of T.

A block starts from one person. Its support points are values of T, in every group, that give the
same value as that person's to the critical columns that are functions of T. Uni is the mean of its
value within each block.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalexempt.audits.sampling.grid import SampleGrid
from causalexempt.audits.sampling.noise import NoiseDistribution
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.replicate import Replicate, Stream
from causalexempt.scm.roles.protected import Groups
from causalexempt.scm.values.sites import Column, Values, noise_rows
from causalexempt.scm.values.sobol import around, as_uniform
from causalexempt.scm.values.symbols import compact

# After the rows of the noise, a block's Sobol point has two dimensions that pick a support point
# and the group of its first person.
SUPPORT_DIMENSION, GROUP_DIMENSION = -2, -1
# A twin this much less likely than the likeliest counts for nothing, and may overflow the program.
_NEGLIGIBLE = -30.0


class Bins(NamedTuple):
    """How many edges a column is cut at, and where the first lies, as a share of one bin.

    Each replicate has its own offset. Fixed edges could blur the same jump at every resolution.
    """

    edges: int
    offset: float


@dataclass(frozen=True)
class TargetSupport:
    """The support points of T in some blocks, with their probabilities.

    Attributes
    ----------
    people, weights
        Each has the axes (block, support point). The points are ordered by group, then by draw.
    draws
        How many support points each group has.
    """

    people: SampleGrid
    weights: np.ndarray
    draws: int
    distribution: NoiseDistribution


def target_support(
    pilot: PilotRun,
    plan: SplitPlan,
    groups: Groups,
    points: np.ndarray,
    draws: int,
    bins: Bins,
    replicate: Replicate,
) -> TargetSupport:
    """Draw ``draws`` values of U_a in each group of each block, or list them if they are few.

    ``points`` are those of ``estimators.outer_points``, with a column for each block.
    """
    rows, blocks = noise_rows(plan.u_a), points.shape[1]
    distribution = pilot.distribution(replicate.number)
    first = SampleGrid(pilot.model, (blocks,)).with_noise(
        rows, distribution.independent(rows, points[rows])
    )
    own_group = pick_by_weight(groups.shares, points[GROUP_DIMENSION])
    matched = tuple(dict.fromkeys((*plan.twins.matched, *plan.level_set)))
    evidence = first.with_do(groups.assign(own_group)).columns(matched)

    def holding(columns: Sequence[Column]) -> Values:
        return first.setting(columns, [evidence[matched.index(column)] for column in columns])

    if plan.listed is None:
        drawn = distribution.independent(
            plan.free, around(points[plan.free], draws, replicate.stream(Stream.SUPPORT))
        )
        prior = np.ones(draws)
    else:
        drawn = plan.listed[0][:, None]
        prior = distribution.shares(plan.listed[0], plan.free, plan.listed[1])
    group = np.repeat(np.arange(len(groups)), len(prior))
    people = (
        first.times(len(group))
        .with_noise(plan.free, np.tile(drawn, len(groups)))
        .with_do(holding([column for column in matched if column not in plan.level_set]))
        .with_do(groups.assign(group[None]))
    )
    log_weight = np.tile(np.log(np.outer(groups.shares, prior)).ravel(), (blocks, 1))
    if matched:
        solved, log_likelihood = people.with_do(holding(plan.level_set)).abduct(
            plan.twins, distribution
        )
        own = [row for row in rows if row in solved]
        people = people.with_noise(own, map(solved.__getitem__, own))
        log_weight += log_likelihood
        if plan.level_set and plan.likelihood and plan.likelihood.matched[0] in plan.twins.matched:
            # The block is the whole level set, so where in it X_c happened to fall must not count.
            along = people.with_do(holding(plan.likelihood.matched))
            chance = along.abduct(plan.likelihood, distribution)[1]
            log_weight -= np.where(chance > -np.inf, chance, np.inf)
        likeliest = log_weight.argmax(axis=1)[:, None]
        log_weight -= np.maximum(log_weight.max(axis=1, keepdims=True), -1e300)
        log_weight[log_weight < _NEGLIGIBLE] = -np.inf
        if (log_weight == -np.inf).any():
            stand_in = np.where(log_weight > -np.inf, np.arange(len(group)), likeliest)
            people = people.picked(stand_in, axis=1)
    people = coarsen(people, plan.coarsened, pilot, bins)
    weights = np.exp(log_weight)
    return TargetSupport(
        people,
        weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300),
        len(prior),
        distribution,
    )


def pick_by_weight(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The index along the last axis of ``weights``, which sum to 1, that each Sobol point picks."""
    return (as_uniform(points)[..., None] > weights.cumsum(axis=-1)[..., :-1]).sum(axis=-1)


def coarsen(
    people: SampleGrid, columns: Sequence[Column], pilot: PilotRun, bins: Bins
) -> SampleGrid:
    """Set columns to the median of their bin, so that Y cannot know more than the bin does."""
    for column, values in zip(columns, people.columns(columns), strict=True):
        medians = _bin_medians(compact(values), pilot.sample[column], bins)
        people = people.with_do(people.setting([column], [medians]))
    return people


def bin_codes(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bin of each value. A value that is itself an edge, as common ones are, has its own."""
    edges = np.unique(edges)
    above = np.searchsorted(edges, values)
    return 2 * above + (values == edges[np.minimum(above, len(edges) - 1)])


def bin_edges(sample: np.ndarray, bins: Bins) -> np.ndarray:
    """Quantiles that are closer in the tails, where a posterior changes fastest."""
    ranks = (np.arange(bins.edges) + bins.offset) / bins.edges
    return np.quantile(sample, (ranks + np.sin(ranks * np.pi / 2) ** 2) / 2)


def _bin_medians(values: np.ndarray, sample: np.ndarray, bins: Bins) -> np.ndarray:
    sample = np.sort(sample)
    edges = bin_edges(sample, bins)
    known, codes = bin_codes(sample, edges), bin_codes(values, edges)
    middle = (np.searchsorted(known, codes) + np.searchsorted(known, codes, side="right")) // 2
    return sample[np.minimum(middle, len(sample) - 1)]
