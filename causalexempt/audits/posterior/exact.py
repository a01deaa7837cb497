"""Each draw's audit of a model whose worlds can be listed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import Solution, exact_answer, solve_worlds
from causalexempt.audits.posterior.draws import Draws, Parameters, at_each
from causalexempt.audits.posterior.findings import Findings
from causalexempt.audits.request import Request


def exact_findings(request: Request, draws: Draws) -> Findings:
    solve = partial(_solve, replace(request, n_jobs=None))
    solutions = at_each(solve, draws.parameters, request.n_jobs)
    # The draw with the widest bounds speaks for all on whether tol was met.
    anchor = exact_answer(request, max(solutions, key=lambda solution: solution.gap))
    names = list(solutions[0].values)
    return Findings(
        anchor=anchor,
        values={name: np.array([own.values[name] for own in solutions]) for name in names},
        errors={
            name: max(own.brackets[name].upper - own.brackets[name].lower for own in solutions)
            for name in names
        },
        best=[own.u_a for own in solutions],
        splits={
            rows[0].u_a: np.array([row.value for row in rows])
            for rows in zip(*(own.splits or () for own in solutions), strict=True)
        },
        converged=anchor.converged,
        notes=(),
    )


def _solve(request: Request, parameters: Parameters) -> Solution:
    request = request.at(parameters)
    return solve_worlds(request, enumerate_worlds(request.model, request.critical))
