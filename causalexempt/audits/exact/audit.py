"""The exact audit: enumerate the worlds, and certify every number."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from causalexempt.audits.draws import EXACT_DRAWS, Batch, Draws
from causalexempt.audits.exact.enumeration import Enumeration, enumerate_worlds
from causalexempt.audits.query import CausalQuery
from causalexempt.estimates.bits import Bits, Split, SplitValue
from causalexempt.estimates.intervals import Bracket, WeightedSum
from causalexempt.information.functions import as_partition, check_settings, least_over_functions
from causalexempt.information.non_exempt import least_unique, total_information
from causalexempt.information.parts import EFFECTS, PARTS, decompose
from causalexempt.information.shannon import mutual_information
from causalexempt.information.solver.solve import certify
from causalexempt.information.splits import Latents, every_split
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.work import shared_out, until

DEFAULT_TOL = 1e-6
# Past this many worlds, listing them in every draw is slower than sampling.
_MAX_WORLDS_IN_A_DRAW = 2**17
# A limit on memory.
_WORLDS_AT_ONCE = 2**20
_MISSING = Bracket(math.nan, 0.0, 0.0)


def exact_bits(query: CausalQuery, sets: Sequence[Sequence[str]]) -> list[Bits]:
    """The bits for each set of further critical sites, from one enumeration in each draw."""
    at_once = 1
    if query.record:
        worlds = enumerate_worlds(query, sets, [query.central])[0].decision.size
        if worlds > _MAX_WORLDS_IN_A_DRAW and query.method != "exact":
            raise NotEnumerableError("Too many worlds to list in every draw.")
        at_once = max(_WORLDS_AT_ONCE // worlds, 1)
    draws, solved = Draws.of(query, EXACT_DRAWS).each(partial(_solve, sets, at_once))
    return [_over_draws(draws, solutions) for solutions in zip(*solved, strict=True)]


def _solve(
    sets: Sequence[Sequence[str]], at_once: int, query: CausalQuery, batch: Batch
) -> list[list[Bits]]:
    _, draws = batch
    query = query.remembering()
    # With one draw, it is the splits that the workers share, and that the time limit cuts short.
    if draws[0].parameters:
        query = replace(query, n_jobs=None, end=np.inf)
    return [
        [solve_worlds(query, listing.given(sites)) for sites in sets]
        for start in range(0, len(draws), at_once)
        for listing in enumerate_worlds(query, sets, draws[start : start + at_once])
    ]


def _over_draws(draws: Draws, solutions: Sequence[Bits]) -> Bits:
    # The draw with the widest bounds speaks for all on whether tol was met.
    widest = max(solutions, key=lambda bits: max(_width(bits, name) for name in PARTS))
    values = {}
    errors = {}
    for name in widest.estimates:
        values[name] = np.array([bits.estimates.get(name, _MISSING).value for bits in solutions])
        errors[name] = max(_width(bits, name) for bits in solutions)
    listed = zip(*(bits.splits or () for bits in solutions), strict=True)
    splits = {rows[0].u_a: np.array([row.value for row in rows]) for rows in listed}
    return draws.bits(widest, values, errors, [bits.split for bits in solutions], splits)


def _width(bits: Bits, name: str) -> float:
    lower, upper = bits.estimates.get(name, _MISSING).interval()
    return upper - lower


def solve_worlds(query: CausalQuery, listing: Enumeration) -> Bits:
    tol = query.tol or DEFAULT_TOL
    # A part may combine two solves, and the search may add half a gap to one of them.
    gap = tol / 4
    worlds = listing.worlds
    latents = listing.axes(query.ignored)
    total = total_information(worlds, listing.decision, latents)
    rates = worlds.table(listing.decision, [0])
    visible = mutual_information(rates)
    unique = Bracket.between(*certify(rates, worlds.table(listing.critical, [0]), gap))
    with until(query.end):
        least = least_unique(worlds, listing.decision, listing.critical, latents, total, gap)
        split = Split(*query.split(listing.names[axis - 1] for axis in least.u_a))
        low, high, _ = least
        # If the group does not reach the critical sites, every pair of functions gives the total.
        is_open = query.functions and listing.is_reached
        if is_open and high <= unique.upper + gap:
            low = 0.0
        elif is_open:
            shape = [listing.decision.shape[axis] for axis in latents]
            check_settings(shape)
            tables = listing.tables(latents)
            low, high, matrix = least_over_functions(tables, unique.lower, (low, high), gap)
            if matrix is not None:
                names = [listing.names[axis - 1] for axis in latents]
                idle = [name for name in query.latents if name not in names]
                u_a, u_b = (as_partition(rows, names, shape) for rows in (matrix, matrix.T))
                split = Split((u_a,), (u_b, *idle))
    non_exempt = Bracket.between(max(low, min(unique.lower, high)), high)
    # A search that was cut short has only the best split so far to give.
    best = high if high - low > tol else non_exempt.value

    measured = Bracket.of_sum(total), Bracket.of_sum(visible), unique, non_exempt
    estimates = {}
    for name, part in decompose(total, visible, unique.value, best).items():
        value = float(part)
        lower, upper = WeightedSum(tuple(zip(PARTS[name], measured, strict=True))).interval()
        estimates[name] = Bracket(value, float(min(lower, value)), float(max(upper, value)))
    reached = max(part.upper - part.lower for part in estimates.values())
    for name, value in zip(EFFECTS, [*listing.distances.tolist(), listing.flip_rate], strict=True):
        if not math.isnan(value):
            estimates[name] = Bracket.of_sum(value)
    cause = "The time limit was reached" if time.time() > query.end else "The solver stopped"
    missed = f"{cause} at a gap of {reached:.1e} bits, not {tol:g}. The bounds still hold."
    return Bits(
        estimates=estimates,
        split=split,
        over_functions=query.functions,
        splits=_list_splits(query, listing, gap) if query.all_splits else None,
        method="exact",
        tol=tol,
        converged=reached <= tol,
        notes=(missed,) if reached > tol else (),
    )


def _list_splits(query: CausalQuery, listing: Enumeration, gap: float) -> tuple[SplitValue, ...]:
    """Solve every split as the definition has it, with no latent set aside."""
    latents = listing.axes(query.ignored)
    tables = listing.tables(latents)
    axes = {listing.names[latent - 1]: axis for axis, latent in enumerate(latents, 1)}

    def solve(split: tuple[Latents, Latents]) -> SplitValue:
        u_a, u_b = ([axes[name] for name in part if name in axes] for part in split)
        bounds = tables.value(u_a, u_b, gap)
        return SplitValue(*split, Bracket.between(*bounds).value, *bounds)

    splits = list(every_split(query.latents))
    return tuple(shared_out("Solving every split", solve, splits, query.n_jobs))
