"""Critical columns that are each noisy given T, but whose combination is not.

If x1 = u1 + k and x2 = u2 + k, with only k outside T, then x1 - x2 is a function of T. Support
points that were drawn independently would each have their own value of it, and X_c would seem to
reveal T. So the support points of a block are taken from one level set: all those that could have
produced one value of X_c.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from causalexempt.scm.structure.abduction import AbductionPlan
from causalexempt.scm.structure.probes import random_noise
from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.sites import Column, Latent, noise_rows, only

Planner = Callable[[Sequence[Column], Sequence[Latent], Sequence[Column]], AbductionPlan]


def level_set_plan(
    structure: StructuralModel,
    planner: Planner,
    columns: Sequence[Column],
    u_a: Sequence[Latent],
    rest: Sequence[Latent],
    likelihood: AbductionPlan,
) -> AbductionPlan | None:
    """Match all of ``columns`` with the likelihood's own noise, and as little of U_a as will do.

    Returns None unless the level sets partition T, as they do when the shared noise is additive.
    """
    # A column may be noisy only through the others, which need then only be held.
    direct = planner([c for c in columns if c not in likelihood.matched], u_a, columns)
    complete = len(direct.matched) + len(likelihood.matched) == len(columns)
    if complete and _partitions(structure, direct, likelihood, noise_rows(rest)):
        return direct
    solved = [latent for latent in rest if set(latent.rows) <= likelihood.determined_rows]
    kept = list(u_a)
    for latent in u_a:
        fewer = [other for other in kept if other != latent]
        if len(planner(columns, [*fewer, *solved], ()).matched) == len(columns):
            kept = fewer
    plan = planner(columns, [*kept, *solved], ())
    complete = (
        len(plan.matched) == len(columns) and likelihood.determined_rows <= plan.determined_rows
    )
    return plan if complete and _partitions(structure, plan, likelihood, noise_rows(rest)) else None


def _partitions(
    structure: StructuralModel, plan: AbductionPlan, likelihood: AbductionPlan, rows: list[int]
) -> bool:
    """Whether two support points that can share one value of X_c can share all their others."""
    columns, rng = [*plan.matched, *likelihood.matched], np.random.default_rng(0)
    person, twin, fresh = (random_noise(structure, 64, rng) for _ in range(3))

    def match(own: AbductionPlan, held: Sequence[Column]) -> np.ndarray:
        evidence = only(structure.run(person, {}, dict(columns)), held)
        solved, weights = structure.condition(evidence, twin, own)
        twin[list(solved)] = list(solved.values())
        return np.isfinite(np.sum(list(weights.values()), axis=0))

    person[rows] = twin[rows] = 0
    matched = match(plan, columns)
    person[rows], twin[rows] = fresh[rows], np.roll(fresh[rows], 1, axis=1)
    shared = match(likelihood, likelihood.matched)
    found, wanted = (structure.natural(own, {}, columns) for own in (twin, person))
    agree = np.abs(found - wanted)[shared] <= 1e-6 * wanted.std(axis=0)
    return bool(matched.all() and shared.mean() > 1 / 4 and agree.all())
