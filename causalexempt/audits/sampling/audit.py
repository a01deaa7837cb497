"""The sampled audit: search the splits at one draw of the parameters, then cover the others."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from causalexempt.audits.draws import Draws
from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.control_variates import audit_over_draws
from causalexempt.audits.sampling.people import people_notes, replicate_pools
from causalexempt.audits.sampling.pilot import run_pilot
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.audits.sampling.search import MAX_SEARCHED_LATENTS, SampledSearch
from causalexempt.errors import CausalExemptError, warn
from causalexempt.estimates.bits import Bits, Split
from causalexempt.estimates.intervals import Simulated
from causalexempt.information.parts import EFFECTS, MEASURED, PARTS, decompose
from causalexempt.progress import progress
from causalexempt.scm.roles.twins import RealValuedError
from causalexempt.scm.values.sobol import as_noise, sobol

DEFAULT_TOL = 0.003
MAX_LISTED_LATENTS = 6


def sampled_bits(query: CausalQuery, draws: Draws) -> Bits:
    if query.all_splits and len(query.latents) > MAX_LISTED_LATENTS:
        raise CausalExemptError(
            f'A sampled audit lists splits="all" for up to {MAX_LISTED_LATENTS} latents, and this '
            f'model has {len(query.latents)}. Use splits="best", which finds the same minimum.'
        )
    # The other draws take about as long as the search at the first.
    central = query.at(draws.central).for_share(1 / 2 if draws.record else 1)
    try:
        pilot = run_pilot(central, replicate_pools(central))
    except RealValuedError:
        if query.model.cuts or not query.model.has_numeric_output:
            raise
        bits = sampled_bits(in_deciles(query, draws), draws)
        note = (
            f"{query.model.output_name!r} is a score or an amount. Gaps are in its mean, and the "
            "bits and the flip rate are those of its deciles among everyone."
        )
        return replace(bits, in_deciles=True, notes=(*bits.notes, note))
    with progress("Sampling", 2.25 if draws.record else 1.25) as advance:
        search = SampledSearch(pilot, query.tol or DEFAULT_TOL)
        for name in MEASURED[:3]:
            search.refine_to(name)
        advance(0.25)
        search.run()
        advance(1)
        return (
            audit_over_draws(search, query, draws, _summary) if draws.record else _summary(search)
        )


def in_deciles(query: CausalQuery, draws: Draws) -> CausalQuery:
    """With a real-valued output cut at its deciles.

    Any influence of the group on a real number reveals the group, so the bias of the number itself,
    in bits, would say nothing.
    """
    model = query.at(draws.central).model
    people = 2 ** (16 if model.structure.vectorised else 10)
    noise = as_noise(sobol(model.structure.noise_size, people, [0]))
    score = model.score(model.structure.run(noise, {}, model.output_sources))
    cuts = np.unique(np.quantile(score, np.arange(1, 10) / 10, method="inverted_cdf"))
    return replace(query, model=replace(query.model, cuts=tuple(cuts.tolist())))


def _summary(search: SampledSearch) -> Bits:
    """The audit at the draw of the parameters that was searched, with notes on what limited it."""
    query, tol = search.query, search.tol
    splits = tuple(search.list_splits()) if query.all_splits else None
    measured = [*map(search.measure, MEASURED[:3]), search.candidate(search.best).replicates]
    values = decompose(*(item.mean for item in measured))
    intervals = [*(item.uncertainty for item in measured[:3]), search.minimum()]
    ceiling = intervals[0].interval(0.999)[1]
    uncertainty = {
        name: _combine(measured, intervals, PARTS[name], value, ceiling)
        for name, value in values.items()
    }
    widest = max(np.ptp(uncertainty[name].interval(0.95)) / 2 for name in MEASURED)
    notes, upper = people_notes(search.pilot), search.candidate(search.best).upper
    if not search.complete and upper > 2 * tol:
        notes.append(
            f"{len(search.shared)} latents reach both the critical features and the output, "
            f"and all splits are tried only for up to {MAX_SEARCHED_LATENTS}. non_exempt is the "
            "best that a local search found, so it may be too high; its interval allows for that."
        )
    others = [own for u_a, own in search.search.splits.items() if u_a != search.best]
    if doubtful := [own for own in others if max(own.lower, search.floor) < upper - 2 * tol]:
        curved = any(own.refiner and own.refiner.estimator.plan.curved for own in doubtful)
        cause = (
            "Some critical features share noise in a way that is not additive. " if curved else ""
        )
        notes.append(
            f"{cause}The non-exempt bits are a minimum over splits of the latents, and "
            f"{len(doubtful)} of the splits could not be ruled out. So the value may be too high; "
            "its interval allows for that."
        )
    if widest > tol:
        limit = "The time limit" if time.time() > query.end else "The limit on work"
        notes.append(
            f"{limit} was reached with intervals of up to +-{widest:.2g} bits, short of "
            f"tol={tol:g}. Go by the intervals, not the values."
            + ("" if query.tol or limit.startswith("The time") else " Giving tol allows more work.")
        )
        # With less than the usual effort, this is to be expected.
        if query.effort == 1 or query.tol:
            warn(notes[-1])
    effects = {name: search.measure(name).uncertainty for name in EFFECTS}
    effects["flip_rate"] = replace(effects["flip_rate"], ceiling=1.0)
    defined = {name: effect for name, effect in effects.items() if not np.isnan(effect.value)}
    return Bits(
        estimates=uncertainty | defined,
        split=Split(*query.split(search.best)),
        splits=splits,
        method="sampled",
        tol=tol,
        converged=bool(widest <= tol),
        notes=tuple(notes),
    )


def _combine(
    measured: list[Replicates],
    intervals: list[Simulated],
    weights: tuple[int, ...],
    value: float,
    ceiling: float,
) -> Simulated:
    """The interval of one part of the bias, which is a signed sum of the measured quantities.

    The sum is taken within each replicate, so sampling errors that the terms share cancel. The
    bounds on their other errors add.
    """
    terms = [term for term in zip(weights, measured, intervals, strict=True) if term[0]]
    values = np.sum([sign * item.values for sign, item, _ in terms], axis=0)
    combined = Replicates(values).uncertainty
    below = sum(interval.below if sign > 0 else interval.above for sign, _, interval in terms)
    above = sum(interval.above if sign > 0 else interval.below for sign, _, interval in terms)
    # The value was moved onto the theorem's inequalities; the interval holds both it and the mean.
    shift = value - float(values.mean())
    return replace(
        combined,
        value=value,
        below=max(below + shift, 0),
        above=max(above - shift, 0),
        ceiling=max(ceiling, value),
    )
