"""An audit of the people in a table: their pools of noise, and what the user must be told."""

from __future__ import annotations

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.noise import Pool, draw_pool
from causalexempt.audits.sampling.pilot import PilotRun
from causalexempt.audits.sampling.replicate import REPLICATES, Replicate
from causalexempt.errors import quoted, warn
from causalexempt.scm.counterfactuals.particles import infer_noise

_CELLS_IN_A_POOL = 2**20
_STRONG_CORRELATION = 0.2
_FEW_PEOPLE = 100


def replicate_pools(query: CausalQuery) -> tuple[Pool, ...]:
    """Each replicate infers the latents afresh, so that the intervals cover that error too."""
    if query.people is None:
        return ()
    # A pool may skip rows, but an impossible one must be refused all the same.
    rows, rng = np.arange(len(query.people)), np.random.default_rng(query.seed)
    infer_noise(query.model, query.people.values, rows, 1, rng)
    structure = query.model.structure
    size = min(_CELLS_IN_A_POOL // structure.noise_size, 2**15) if structure.vectorised else 2**9
    return tuple(
        draw_pool(query.model, query.people, size, Replicate(query.seed, index))
        for index in range(REPLICATES)
    )


def people_notes(pilot: PilotRun) -> list[str]:
    if (people := pilot.query.people) is None:
        return []
    count = int(people.counts.sum())
    notes = [
        f"This is over the inferred latents of {count:,} people, each put in every group. The "
        "groups have the model's shares, not the table's."
    ]
    if people.unused:
        notes.append(f"The columns {quoted(people.unused)} of people are not sites, and not used.")
    if pilot.screened_off or not pilot.reached_by_groups:
        return notes
    notes.append(
        "To tell exempt from non-exempt bias, each latent has its smoothed distribution among "
        "these people, and the latents are taken to be independent, as the measure needs. The "
        "total, visible and masked bias and the effects assume neither."
    )
    if count < _FEW_PEOPLE:
        notes.append(f"With under {_FEW_PEOPLE} people, that smoothing can decide the split.")
    correlation, pair = _strongest_correlation(pilot)
    # Among few people, chance alone gives strong correlations.
    if abs(correlation) > max(_STRONG_CORRELATION, min(4 / count**0.5, 0.9)):
        notes.append(
            f"Among these people the latents {quoted(pair)} are not independent (correlation "
            f"{correlation:.2f}), as happens if they were chosen by an outcome. How the bias "
            "splits into exempt and non-exempt may be wrong by more than the intervals show."
        )
        warn(notes[-1])
    return notes


def _strongest_correlation(pilot: PilotRun) -> tuple[float, tuple[str, ...]]:
    """Between a latent of the critical features and another that the audit depends on."""
    model, reaching = pilot.model, set().union(*pilot.behind.values())
    wanted = [*model.output_sources, *pilot.query.critical]
    used = model.structure.reached(model.latents, wanted)
    draws = pilot.pools[0].draws
    scores = draws - draws.mean(axis=1, keepdims=True)
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-6)
    matrix = scores @ scores.T
    pairs = [
        (float(matrix[i, j]), (first.name, second.name))
        for first in used
        for second in used
        if first in reaching and first != second
        for i in first.rows
        for j in second.rows
    ]
    return max(pairs, key=lambda pair: abs(pair[0]), default=(0.0, ()))
