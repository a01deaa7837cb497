"""Critical columns that are each noisy given T, but whose combination is not.

If x1 = u1 + k and x2 = u2 + k, with only k outside T, then x1 - x2 is a function of T. Atoms in
general position would each have their own value of it, and X_c would seem to give T away. So the
atoms of a block are taken along a ridge: all those that could have produced one value of X_c.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from causalexempt.scm.abduction import Plan
from causalexempt.scm.sites import only
from causalexempt.scm.probes import random_noise
from causalexempt.scm.sites import Column
from causalexempt.scm.sites import Latent, noise_rows

Planner = Callable[[Sequence[Column], Sequence[Latent]], Plan]


def ridge_plan(
    planner: Planner,
    columns: Sequence[Column],
    u_a: Sequence[Latent],
    rest: Sequence[Latent],
    likelihood: Plan,
) -> Plan | None:
    """Match all of ``columns`` with the likelihood's own noise, and as little of U_a as will do.

    Returns None unless the ridges partition T, as they do when the shared noise is additive.
    """
    solved = [latent for latent in rest if set(latent.rows) <= likelihood.spent_rows]
    kept = list(u_a)
    for latent in u_a:
        fewer = [other for other in kept if other != latent]
        if len(planner(columns, [*fewer, *solved]).matched) == len(columns):
            kept = fewer
    plan = planner(columns, [*kept, *solved])
    complete = len(plan.matched) == len(columns) and likelihood.spent_rows <= plan.spent_rows
    return plan if complete and _partitions(plan, likelihood, noise_rows(rest)) else None


def _partitions(plan: Plan, likelihood: Plan, rows: list[int]) -> bool:
    """Whether two atoms that can share one value of X_c can share all their others."""
    program, rng = plan.program, np.random.default_rng(0)
    sites = {name for name, _ in plan.matched}
    person, twin, fresh = (random_noise(program, 64, rng) for _ in range(3))
    person[rows] = twin[rows] = 0
    weights = [*plan.weigh(twin, only(program.run(person, {}, sites), plan.matched)).values()]
    person[rows], twin[rows] = fresh[rows], np.roll(fresh[rows], 1, axis=1)
    wanted = program.run(person, {}, sites)
    weights += likelihood.weigh(twin, only(wanted, likelihood.matched)).values()
    if not np.isfinite(weights).all():
        return False
    found = program.run(twin, {}, sites)
    return all(np.allclose(found[name][:, i], wanted[name][:, i]) for name, i in plan.matched)
