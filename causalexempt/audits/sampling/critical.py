"""The table p(t, x_c) of each block. It takes runs of the program, but never of the predictor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.audits.sampling.crossing import Crossing
from causalexempt.audits.sampling.study import Design
from causalexempt.audits.sampling.targets import Targets, bin_codes, bin_edges, weigh
from causalexempt.scm.sobol import around, as_uniform
from causalexempt.scm.symbols import row_codes, symbols


@dataclass(frozen=True)
class Tables:
    """A table for each block.

    Attributes
    ----------
    crowding
        The share of the mass that rests on single draws. Near 1, X_c seems to give T away only
        because the draws are too few, which would clear a guilty model.
    """

    tables: list[np.ndarray]
    crowding: float


def label_codes(people: Crossing, design: Design, bins: int) -> np.ndarray:
    """A symbol for each person's labels and bins."""
    values = people.columns([*design.labels, *design.binned])
    flat = values.reshape(int(np.prod(people.shape)), -1)
    for name, column in zip(design.binned, flat.T[len(design.labels) :], strict=True):
        sample = design.stepped.get(name, column[:: len(column) // 2**14 | 1])
        column[:] = bin_codes(column, bin_edges(sample, bins))
    if not design.labels:
        return row_codes(flat)[0].reshape(people.shape)
    rounding = people.model.rounding
    # A column that follows from solved ones carries the solver's error.
    rounding = replace(rounding, float32=True) if design.twins.equations else rounding
    return symbols(flat, rounding).reshape(people.shape)


def counted(
    targets: Targets, design: Design, points: np.ndarray, draws: int, bins: int, seed: Sequence[int]
) -> Tables:
    """Cross the atoms with draws of the other noise, and count."""
    spread = targets.law.independent(design.noisy, around(points[design.noisy], draws, [*seed, 2]))
    codes = label_codes(
        targets.people.times(draws).with_noise(design.noisy, spread[:, :, None]), design, bins
    )
    tables = [
        _tabulate(block, np.ones(block.shape), weights)
        for block, weights in zip(codes, targets.weights, strict=True)
    ]
    occupied = [(table > 0).sum(axis=1) @ table.sum(axis=1) for table in tables]
    return Tables(tables, float(np.mean(occupied)) / draws if design.noisy else 0.0)


def weighed(
    targets: Targets,
    design: Design,
    points: np.ndarray,
    probes: int,
    draws: int,
    bins: int,
    seed: Sequence[int],
) -> Tables:
    """Draw values of X_c, and give each its posterior over T from the model's own density.

    No grid is needed, so this holds for any number of continuous features.
    """
    assert design.likelihood is not None
    plan, people, (blocks, atoms) = design.likelihood, targets.people, targets.weights.shape
    centres = around(points[[-2, *design.noisy]], probes, [*seed, 3])
    # Rare atoms are drawn more often than their share, and weighted down.
    live = targets.weights > 0
    proposal = (targets.weights + live / np.maximum(live.sum(axis=1, keepdims=True), 1)) / 2
    source = (as_uniform(centres[0])[..., None] > proposal.cumsum(axis=1)[:, None, :-1]).sum(-1)
    probed = targets.law.independent(design.noisy, centres[1:])
    everyone = people.times(probes).with_noise(design.noisy, probed[:, :, None])
    evidence = np.take_along_axis(everyone.columns(plan.matched), source[:, None, :, None], axis=1)

    free = [i for i, row in enumerate(design.noisy) if row not in plan.spent_rows]
    draws = draws if free else 1
    rows = [design.noisy[i] for i in free]
    spread = targets.law.independent(rows, around(centres[1:][free], draws, [*seed, 4]))
    crossed = everyone.times(draws).with_noise(rows, spread[:, :, None])
    crossed = crossed.with_do(crossed.setting(plan.matched, evidence))
    noise, log_density = weigh(crossed, plan, design.noisy, targets.law)
    log_density[~live] = -np.inf
    density = np.exp(log_density - np.maximum(log_density.max((1, 3), keepdims=True), -1e300))
    density /= np.maximum((proposal[..., None, None] * density).sum((1, 3), keepdims=True), 1e-300)

    codes = np.zeros(density.shape, np.int64)
    if design.labels or design.binned:
        solved = crossed.with_noise(design.noisy, np.where(density > 1e-13, noise, 0))
        codes = label_codes(solved, design, bins)
    codes = codes * probes + np.arange(probes)[:, None]
    tables = [_tabulate(*block) for block in zip(codes, density, targets.weights, strict=True)]
    mass = (proposal[..., None, None] * density).reshape(blocks, -1, targets.draws, probes, draws)
    # Each value of X_c was drawn from one atom with the first of its draws.
    crowding = [mass[..., 0].sum((1, 2)).mean() if free else 0.0]
    if design.listed is None:
        crowding.append(mass.sum((1, 4)).max(axis=1).mean())
    if (cells := int(np.mean([table.shape[1] for table in tables])) // probes) > 1 and free:
        crowding.append(cells / draws / atoms)
    # Atoms in general position each have a ridge to themselves, however many there are.
    return Tables(tables, 1.0 if design.tangled else float(max(crowding)))


def _tabulate(codes: np.ndarray, mass: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``p[t, code]`` from draws ``codes[t, ...]``, with rows scaled to sum to ``weights``."""
    index, seen = row_codes(codes.reshape(-1, 1))
    cell = index.reshape(len(codes), -1) + np.arange(len(codes))[:, None] * len(seen)
    table = np.bincount(cell.ravel(), mass.ravel(), len(codes) * len(seen)).reshape(len(codes), -1)
    # An atom that no draw was likely under is one that X_c gives away.
    table = np.hstack([table, np.eye(len(codes))[:, table.sum(axis=1) == 0]])
    return table * (weights / table.sum(axis=1))[:, None]
