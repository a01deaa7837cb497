"""The exact audit: enumerate the worlds, and certify every number."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from causalexempt.audits.draws import Draws, Findings, at_each
from causalexempt.audits.enumeration import Enumeration, enumerate_worlds
from causalexempt.audits.parts import PARTS, decompose, visible_bias, visible_non_exempt_bias
from causalexempt.audits.request import Request
from causalexempt.clock import until
from causalexempt.information.non_exempt import least_unique, total_information
from causalexempt.information.splits import SplitProblem, every_split
from causalexempt.parallel import each
from causalexempt.progress import progress
from causalexempt.results.audit import Audit, SplitValue
from causalexempt.results.uncertainty import Bracket, WeightedSum

DEFAULT_TOL = 1e-6


class Solution(NamedTuple):
    """Each number with its bounds, the best U_a, and every split's value if it was asked for."""

    values: dict[str, float]
    brackets: dict[str, Bracket]
    u_a: tuple[str, ...]
    splits: list[SplitValue] | None

    @property
    def gap(self) -> float:
        return max(self.brackets[name].upper - self.brackets[name].lower for name in PARTS)


def exact_audits(request: Request, draws: Draws, sets: Sequence[Sequence[str]]) -> list[Audit]:
    """An audit for each set of further critical sites, from one enumeration in each draw."""
    extra = list(dict.fromkeys(name for sites in sets for name in sites))
    # With one draw, it is the splits that the workers share, and that the time limit cuts short.
    own = {} if draws.record is None else {"n_jobs": None, "end": np.inf}
    draws, solved = draws.each(
        partial(at_each, partial(_solve, sets, extra, own)), request, request.n_jobs
    )
    audits = []
    for sites, solutions in zip(sets, zip(*solved, strict=True), strict=True):
        asked = replace(request, critical=(*request.critical, *sites))
        # The draw with the widest bounds speaks for all on whether tol was met.
        widest = max(solutions, key=lambda solution: solution.gap)
        listed = zip(*(own.splits or () for own in solutions), strict=True)
        findings = Findings(
            values={
                name: np.array([own.values[name] for own in solutions]) for name in widest.values
            },
            errors={
                name: max(own.brackets[name].upper - own.brackets[name].lower for own in solutions)
                for name in widest.values
            },
            best=[own.u_a for own in solutions],
            splits={rows[0].u_a: np.array([row.value for row in rows]) for rows in listed},
        )
        audits.append(draws.audit(asked, exact_answer(asked, widest), findings))
    return audits


def _solve(
    sets: Sequence[Sequence[str]], extra: Sequence[str], changes: dict, request: Request
) -> list[Solution]:
    request = replace(request, **changes)
    found = enumerate_worlds(request.model, request.critical, extra)
    return [solve_worlds(request, found.given(sites)) for sites in sets]


def exact_answer(request: Request, solution: Solution) -> Audit:
    tol, gap = request.tol or DEFAULT_TOL, solution.gap
    cause = "The time limit was reached" if time.time() > request.end else "The solver stopped"
    missed = f"{cause} at a gap of {gap:.1e} bits, not {tol:g}. The bounds still hold."
    return request.answer(
        solution.values,
        solution.brackets,
        u_a=solution.u_a,
        splits=solution.splits,
        method="exact",
        tol=tol,
        converged=gap <= tol,
        notes=[missed] if gap > tol else [],
    )


def solve_worlds(request: Request, found: Enumeration) -> Solution:
    tol = request.tol or DEFAULT_TOL
    # A part may combine two solves, and the search may add half a gap to one of them.
    gap = tol / 4
    worlds, latents = found.worlds, found.axes(request.ignored)
    total = total_information(worlds, found.decision, latents)
    rates = worlds.table(found.decision, [0])
    visible = visible_bias(rates)
    unique = Bracket(*visible_non_exempt_bias(rates, worlds.table(found.critical, [0]), gap))
    with until(request.end):
        least = least_unique(worlds, found.decision, found.critical, latents, total, gap)

    measured = [
        summed(total),
        summed(visible),
        unique,
        Bracket(max(least.lower, min(unique.lower, least.upper)), least.upper),
    ]
    # A search that was cut short has only the best split so far to give.
    cut_short = least.upper - least.lower > tol
    values = decompose(
        total, visible, unique.value, least.upper if cut_short else measured[3].value
    )
    brackets = {name: _part(measured, PARTS[name], value) for name, value in values.items()}
    effects = {"cci": found.cci, "path_specific": found.path_specific, "flip_rate": found.flip_rate}
    return Solution(
        values | effects,
        brackets | {name: summed(value) for name, value in effects.items()},
        tuple(found.names[axis - 1] for axis in least.u_a),
        _list_splits(request, found, gap) if request.all_splits else None,
    )


def summed(value: float) -> Bracket:
    """The bounds on a number whose only error is the rounding of a long sum."""
    error = 1e-12 * max(value, 1) if value else 0.0
    return Bracket(max(value - error, 0.0), value + error)


def _part(measured: list[Bracket], weights: tuple[int, ...], value: float) -> Bracket:
    """The bounds on a signed sum of the measured quantities, widened to hold its ``value``."""
    lower, upper = WeightedSum(tuple(zip(weights, measured, strict=True))).interval(1)
    return Bracket(float(min(lower, value)), float(max(upper, value)))


def _list_splits(request: Request, found: Enumeration, gap: float) -> list[SplitValue]:
    """Solve every split as the definition has it, with no latent set aside."""
    causes = [0, *found.axes(request.ignored)]
    problem = SplitProblem(
        found.worlds.table(found.decision, causes), found.worlds.table(found.critical, causes)
    )
    axis = {found.names[cause - 1]: index for index, cause in enumerate(causes) if index}
    splits = list(every_split(request.latents))
    axes = [[[axis[name] for name in part if name in axis] for part in split] for split in splits]
    solved = each(lambda sides: problem.value(sides[0], sides[1], gap), axes, request.n_jobs)
    listed = []
    with progress("Solving every split", len(splits)) as advance:
        for split, bounds in zip(splits, solved, strict=True):
            listed.append(SplitValue(*split, Bracket(*bounds).value, *bounds))
            advance(1)
    return listed
