"""The sampled audit: race the splits, and put an interval on every part."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from causalexempt.audits.parts import MEASURED, PARTS, decompose
from causalexempt.audits.request import Request
from causalexempt.audits.sampling.people import people_notes, replicate_pools
from causalexempt.audits.sampling.race import MAX_SEARCHED_LATENTS, Race
from causalexempt.audits.sampling.refinement import Series
from causalexempt.audits.sampling.study import run_pilot
from causalexempt.errors import CausalExemptError, warn
from causalexempt.progress import progress
from causalexempt.results.audit import Audit
from causalexempt.results.uncertainty import Spread

DEFAULT_TOL = 0.003
MAX_LISTED_LATENTS = 6

EFFECTS = ("cci", "path_specific", "flip_rate")


def sampled_audit(request: Request) -> Audit:
    return summarise(run_race(request))


def run_race(request: Request) -> Race:
    if request.all_splits and len(request.latents) > MAX_LISTED_LATENTS:
        raise CausalExemptError(
            f'A sampled audit lists splits="all" for up to {MAX_LISTED_LATENTS} latents, and this '
            f'model has {len(request.latents)}. Use splits="best", which finds the same minimum.'
        )
    tol = request.tol or DEFAULT_TOL
    with progress("Sampling", 4) as advance:
        race = Race(run_pilot(request, replicate_pools(request)), tol)
        for name in MEASURED[:3]:
            race.settle((), name)
            advance(1)
        race.run()
    return race


def summarise(race: Race) -> Audit:
    request, tol = race.study.request, race.tol
    splits = race.list_splits() if request.all_splits else None
    series = [*(race.series((), name) for name in MEASURED[:3]), race.series(race.best)]
    means = [item.mean for item in series]
    values = decompose(*means)
    spreads = [*(item.spread for item in series[:3]), race.spread()]
    ceiling = spreads[0].interval(0.999)[1]
    uncertainty = {
        name: _combine(series, spreads, PARTS[name], value, ceiling)
        for name, value in values.items()
    }
    widest = max(np.ptp(uncertainty[name].interval(0.95)) / 2 for name in MEASURED)
    notes = people_notes(race.study)
    if not race.complete:
        notes.append(
            f"{len(race.study.shared)} latents reach both the critical features and the output, "
            f"and all splits are tried only for up to {MAX_SEARCHED_LATENTS}. non_exempt is the "
            "best that a local search found, so it may be too high; its interval allows for that."
        )
    if race.doubtful:
        notes.append(
            "Some critical features share noise in a way that is not additive, so "
            f"{len(race.doubtful)} of the splits could only be bounded from below. non_exempt is "
            "the best of the others, so it may be too high; its interval allows for that."
        )
    if widest > tol:
        notes.append(
            f"The limit on work was reached with intervals of up to +-{widest:.2g} bits, short of "
            f"tol={tol:g}. Go by the intervals, not the values."
        )
        warn(notes[-1])
    effects = {name: race.series((), name) for name in EFFECTS}
    spreads_of_effects = {name: item.spread for name, item in effects.items()}
    spreads_of_effects["flip_rate"] = replace(spreads_of_effects["flip_rate"], ceiling=1.0)
    return request.answer(
        values | {name: item.mean for name, item in effects.items()},
        uncertainty | spreads_of_effects,
        u_a=race.best,
        splits=splits,
        method="sampled",
        tol=tol,
        converged=bool(widest <= tol),
        notes=notes,
    )


def _combine(
    series: list[Series],
    spreads: list[Spread],
    weights: tuple[int, ...],
    value: float,
    ceiling: float,
) -> Spread:
    """The interval of a part. Replicates share their draws, so errors that cancel do cancel."""
    terms = [term for term in zip(weights, series, spreads, strict=True) if term[0]]
    values = np.sum([sign * item.values for sign, item, _ in terms], axis=0)
    combined = Series(values, 0, 0, False).spread
    below = sum(spread.below if sign > 0 else spread.above for sign, _, spread in terms)
    above = sum(spread.above if sign > 0 else spread.below for sign, _, spread in terms)
    # The value was moved onto the theorem's inequalities; the interval holds both it and the mean.
    shift = value - combined.value
    return replace(
        combined,
        value=value,
        below=max(below + shift, 0),
        above=max(above - shift, 0),
        ceiling=max(ceiling, value),
    )
