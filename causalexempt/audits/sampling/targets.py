"""Atoms of T = (Z, U_a), in blocks that agree on what X_c reveals of T for certain.

A block starts from one person. Their twins are everyone, in any group, with the same value of the
critical columns that are functions of T. Uni is the mean of its value within each block.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalexempt.audits.sampling.crossing import Crossing
from causalexempt.audits.sampling.noise import Prior
from causalexempt.audits.sampling.study import Design, Study
from causalexempt.scm.abduction import Plan
from causalexempt.scm.sites import Column
from causalexempt.scm.sites import Values
from causalexempt.scm.protected import Groups
from causalexempt.scm.sites import noise_rows
from causalexempt.scm.sobol import around, as_uniform

# A twin this much less likely than the likeliest counts for nothing, and may overflow the program.
_NEGLIGIBLE = -30.0


@dataclass(frozen=True)
class Targets:
    """``people`` and ``weights`` have the axes (block, atom). Atoms run by group, then by draw."""

    people: Crossing
    weights: np.ndarray
    draws: int
    law: Prior


def make_targets(
    study: Study,
    design: Design,
    groups: Groups,
    points: np.ndarray,
    draws: int,
    bins: int,
    seed: Sequence[int],
) -> Targets:
    """``points[row, block]`` has a row for each row of the noise, and a last one for the group."""
    rows, blocks = noise_rows(design.u_a), points.shape[1]
    law = study.law(seed)
    first = Crossing(study.model, (blocks,)).with_noise(rows, law.independent(rows, points[rows]))
    own_group = np.searchsorted(groups.shares.cumsum()[:-1], as_uniform(points[-1]))
    matched = design.twins.matched
    evidence = first.with_do(groups.assign(own_group)).columns(matched)

    def holding(columns: Sequence[Column]) -> Values:
        return first.setting(columns, evidence[:, [matched.index(column) for column in columns]])

    if design.listed is None:
        spread = law.independent(design.free, around(points[design.free], draws, [*seed, 1]))
        prior = np.ones(draws)
    else:
        spread = design.listed[0][:, None]
        prior = law.shares(design.listed[0], design.free, design.listed[1])
    group = np.repeat(np.arange(len(groups)), len(prior))
    people = (
        first.times(len(group))
        .with_noise(design.free, np.tile(spread, len(groups)))
        .with_do(holding([column for column in matched if column not in design.ridge]))
        .with_do(groups.assign(group[None]))
    )
    log_weight = np.tile(np.log(np.outer(groups.shares, prior)).ravel(), (blocks, 1))
    if matched:
        noise, log_likelihood = weigh(
            people.with_do(holding(design.ridge)), design.twins, rows, law
        )
        if design.ridge and design.likelihood:
            # The block is the whole ridge, so where along it X_c happened to fall must not count.
            along = people.with_noise(rows, noise).with_do(holding(design.likelihood.matched))
            chance = weigh(along, design.likelihood, rows, law)[1]
            log_likelihood -= np.where(chance > -np.inf, chance, np.inf)
        log_weight += log_likelihood
        likeliest = log_weight.argmax(axis=1)[:, None]
        log_weight -= np.maximum(log_weight.max(axis=1, keepdims=True), -1e300)
        log_weight[log_weight < _NEGLIGIBLE] = -np.inf
        stand_in = np.where(log_weight > -np.inf, np.arange(len(group)), likeliest)
        people = Crossing(study.model, people.shape, do=people.do).with_do(
            groups.assign(group[stand_in])
        )
        people = people.with_noise(rows, np.take_along_axis(noise, stand_in[None], axis=2))
    people = snap(people, design.snapped, study, bins)
    weights = np.exp(log_weight)
    return Targets(
        people, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), len(prior), law
    )


def weigh(
    people: Crossing, plan: Plan, rows: Sequence[int], law: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of the noise that explains each person's forced values, and the log likelihood."""
    solved, weights = [], []
    for noise, do in people.chunks():
        weight = sum(plan.weigh(noise, do).values())
        weights.append(weight + law.log_ratio(plan.spent_rows, noise))
        solved.append(noise[list(rows)])
    return (
        np.hstack(solved).reshape(len(rows), *people.shape),
        np.hstack(weights).reshape(people.shape),
    )


def snap(people: Crossing, columns: Sequence[Column], study: Study, bins: int) -> Crossing:
    """Set columns to the median of their bin, so that Y cannot know more than the bin does."""
    values = people.columns(columns)
    for position, column in enumerate(columns):
        values[..., position] = _bin_medians(values[..., position], study.pilot[column], bins)
    return people.with_do(people.setting(columns, values))


def bin_codes(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bin of each value. A value that is itself an edge, as common ones are, has its own."""
    edges = np.unique(edges)
    above = np.searchsorted(edges, values)
    return 2 * above + (values == edges[np.minimum(above, len(edges) - 1)])


def bin_edges(sample: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles that crowd towards the tails, where a posterior changes fastest."""
    ranks = np.linspace(0, 1, bins + 1)[1:-1]
    return np.quantile(sample, (ranks + np.sin(ranks * np.pi / 2) ** 2) / 2)


def _bin_medians(values: np.ndarray, sample: np.ndarray, bins: int) -> np.ndarray:
    sample = np.sort(sample)
    edges = bin_edges(sample, bins)
    known, codes = bin_codes(sample, edges), bin_codes(values, edges)
    middle = (np.searchsorted(known, codes) + np.searchsorted(known, codes, side="right")) // 2
    return sample[np.minimum(middle, len(sample) - 1)]
