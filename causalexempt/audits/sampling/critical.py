"""The joint table of T and the critical features X_c within each block.

It takes runs of the program, but never of the predictor.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalexempt.audits.sampling.grid import SampleGrid
from causalexempt.audits.sampling.pilot import SplitPlan
from causalexempt.audits.sampling.replicate import Replicate, Stream
from causalexempt.audits.sampling.targets import (
    SUPPORT_DIMENSION,
    Bins,
    TargetSupport,
    bin_codes,
    bin_edges,
    pick_by_weight,
)
from causalexempt.scm.values.sobol import around
from causalexempt.scm.values.symbols import compact, distinct, symbols


@dataclass(frozen=True)
class Tables:
    """The table ``p[t, x_c]`` of each block.

    Attributes
    ----------
    singleton_share
        The share of the probability that rests on single draws. Near 1, X_c seems to reveal T only
        because the draws are too few, which would make a biased model look exempt.
    """

    tables: list[np.ndarray]
    singleton_share: float


def label_codes(people: SampleGrid, plan: SplitPlan, bins: Bins) -> np.ndarray:
    """An integer for each person, which is the same for those who share their labels and bins."""
    columns = [*map(compact, people.columns([*plan.labels, *plan.binned]))]
    for place, name in enumerate(plan.binned, len(plan.labels)):
        sample = plan.stepped.get(name, columns[place].ravel()[:: columns[place].size // 2**14 | 1])
        columns[place] = bin_codes(columns[place], bin_edges(sample, bins))
    codes, seen = distinct(columns or [np.zeros(1)])
    rounding = people.model.rounding_of([*plan.labels, *plan.binned])
    if plan.labels:
        # A column that follows from solved ones carries the solver's error.
        codes = symbols(seen, rounding.solved() if plan.twins.cases else rounding)[codes]
    return np.broadcast_to(codes, people.shape)


def frequency_tables(
    targets: TargetSupport,
    plan: SplitPlan,
    points: np.ndarray,
    draws: int,
    bins: Bins,
    replicate: Replicate,
) -> Tables:
    """Run each support point of T on many draws of the other noise, and count the values of X_c."""
    drawn = targets.distribution.independent(
        plan.noisy, around(points[plan.noisy], draws, replicate.stream(Stream.COUNTED_NOISE))
    )
    codes = label_codes(
        targets.people.times(draws).with_noise(plan.noisy, drawn[:, :, None]), plan, bins
    )
    tables = [
        _tabulate(block, None, weights)
        for block, weights in zip(codes, targets.weights, strict=True)
    ]
    occupied = [(table > 0).sum(axis=1) @ table.sum(axis=1) for table in tables]
    return Tables(tables, float(np.mean(occupied)) / draws if plan.noisy else 0.0)


def posterior_tables(
    targets: TargetSupport,
    plan: SplitPlan,
    points: np.ndarray,
    critical_draws: int,
    draws: int,
    bins: Bins,
    replicate: Replicate,
) -> Tables:
    """Draw values of X_c, and give each its posterior over T from the model's own density.

    No grid is needed, so this holds for any number of continuous features.
    """
    assert plan.likelihood is not None
    likelihood, people = plan.likelihood, targets.people
    blocks, support_size = targets.weights.shape
    centres = around(
        points[[SUPPORT_DIMENSION, *plan.noisy]],
        critical_draws,
        replicate.stream(Stream.CRITICAL_VALUES),
    )
    # A defensive mixture: rare support points are drawn more often, and weighted down.
    live = targets.weights > 0
    proposal = (targets.weights + live / np.maximum(live.sum(axis=1, keepdims=True), 1)) / 2
    source = pick_by_weight(proposal[:, None], centres[0])
    critical_noise = targets.distribution.independent(plan.noisy, centres[1:])
    everyone = people.times(critical_draws).with_noise(plan.noisy, critical_noise[:, :, None])
    sources = everyone.picked(source[:, None, :], axis=1)
    evidence = sources.columns(likelihood.matched)

    free = [i for i, row in enumerate(plan.noisy) if row not in likelihood.determined_rows]
    draws = draws if free else 1
    rows = [plan.noisy[i] for i in free]
    drawn = targets.distribution.independent(
        rows, around(centres[1:][free], draws, replicate.stream(Stream.POSTERIOR_NOISE))
    )
    crossed = everyone.times(draws).with_noise(rows, drawn[:, :, None])
    crossed = crossed.with_do(crossed.setting(likelihood.matched, evidence))
    noise, log_density = crossed.abduct(likelihood, targets.distribution)
    log_density = np.where(live[..., None, None], log_density, -np.inf)
    density = np.exp(log_density - np.maximum(log_density.max((1, 3), keepdims=True), -1e300))
    density /= np.maximum((proposal[..., None, None] * density).sum((1, 3), keepdims=True), 1e-300)

    codes = np.zeros(density.shape, np.int64)
    if plan.labels or plan.binned:
        solved = [np.where(density > 1e-13, own, 0) for own in noise.values()]
        codes = label_codes(crossed.with_noise(list(noise), solved), plan, bins)
    codes = codes * critical_draws + np.arange(critical_draws)[:, None]
    tables = [_tabulate(*block) for block in zip(codes, density, targets.weights, strict=True)]
    mass = (proposal[..., None, None] * density).reshape(
        blocks, -1, targets.draws, critical_draws, draws
    )
    # Each value of X_c was drawn from one support point, with the first of its draws.
    singleton_share = [mass[..., 0].sum((1, 2)).mean() if free else 0.0]
    if (cells := int(np.mean([table.shape[1] for table in tables])) // critical_draws) > 1 and free:
        singleton_share.append(cells / draws / support_size)
    # On a curved level set each support point is alone, however many there are.
    return Tables(tables, 1.0 if plan.curved else float(max(singleton_share)))


def _tabulate(codes: np.ndarray, mass: np.ndarray | None, weights: np.ndarray) -> np.ndarray:
    """``p[t, code]`` from draws ``codes[t, ...]``, with rows scaled to sum to ``weights``.

    Each draw counts by its ``mass``, or equally if there is none.
    """
    index, seen = pd.factorize(codes.ravel())
    cell = index.reshape(len(codes), -1) + np.arange(len(codes))[:, None] * len(seen)
    mass = None if mass is None else mass.ravel()
    table = np.bincount(cell.ravel(), mass, len(codes) * len(seen)).reshape(len(codes), -1)
    # A support point under which no draw was likely gets a value of X_c that only it has.
    table = np.hstack([table, np.eye(len(codes))[:, table.sum(axis=1) == 0]])
    return table * (weights / table.sum(axis=1))[:, None]
