"""The sampled audit: search the splits at one draw of the parameters, then cover the others."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from causalexempt.audits.draws import Draws
from causalexempt.audits.parts import EFFECTS, MEASURED, PARTS, decompose
from causalexempt.audits.request import Request
from causalexempt.audits.sampling.control_variates import audit_over_draws
from causalexempt.audits.sampling.people import people_notes, replicate_pools
from causalexempt.audits.sampling.pilot import run_pilot
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.audits.sampling.search import MAX_SEARCHED_LATENTS, SampledSearch
from causalexempt.errors import CausalExemptError, warn
from causalexempt.progress import progress
from causalexempt.results.audit import Audit
from causalexempt.results.uncertainty import ReplicateInterval
from causalexempt.scm.sobol import as_noise, sobol
from causalexempt.scm.twins import RealValuedError

DEFAULT_TOL = 0.003
MAX_LISTED_LATENTS = 6


def sampled_audit(request: Request, draws: Draws) -> Audit:
    if request.all_splits and len(request.latents) > MAX_LISTED_LATENTS:
        raise CausalExemptError(
            f'A sampled audit lists splits="all" for up to {MAX_LISTED_LATENTS} latents, and this '
            f'model has {len(request.latents)}. Use splits="best", which finds the same minimum.'
        )
    # The other draws take about as long as the search at the first.
    central = request.at(draws.central).for_share(1 / 2 if draws.record else 1)
    try:
        pilot = run_pilot(central, replicate_pools(central))
    except RealValuedError:
        if request.model.cuts or not request.model.has_numeric_output:
            raise
        return _of_deciles(request, draws)
    with progress("Sampling", 2.25 if draws.record else 1.25) as advance:
        search = SampledSearch(pilot, request.tol or DEFAULT_TOL)
        for name in MEASURED[:3]:
            search.refine_to(name)
        advance(0.25)
        search.run()
        advance(1)
        return (
            audit_over_draws(search, request, draws, _summary) if draws.record else _summary(search)
        )


def _of_deciles(request: Request, draws: Draws) -> Audit:
    """Audit the deciles of a real-valued output.

    Any influence of the group on a real number reveals the group, so the bias of the number itself,
    in bits, would say nothing.
    """
    model = request.at(draws.central).model
    people = 2 ** (16 if model.structure.vectorised else 10)
    noise = as_noise(sobol(model.structure.noise_size, people, [0]))
    score = model.score(model.structure.run(noise, {}, model.output_sources))
    cuts = np.unique(np.quantile(score, np.arange(1, 10) / 10, method="inverted_cdf"))
    found = sampled_audit(
        replace(request, model=replace(request.model, cuts=tuple(cuts.tolist()))), draws
    )
    note = (
        f"{found.output!r} is a score or an amount. Gaps are in its mean, and the bits and the "
        "flip rate are those of its deciles among everyone."
    )
    details = replace(found.details, in_deciles=True)
    return replace(found, threshold=None, notes=(*found.notes, note), details=details)


def _summary(search: SampledSearch) -> Audit:
    """The audit at the draw of the parameters that was searched, with notes on what limited it."""
    request, tol = search.request, search.tol
    splits = search.list_splits() if request.all_splits else None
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
        limit = "The time limit" if time.time() > request.end else "The limit on work"
        notes.append(
            f"{limit} was reached with intervals of up to +-{widest:.2g} bits, short of "
            f"tol={tol:g}. Go by the intervals, not the values."
            + (
                ""
                if request.tol or limit.startswith("The time")
                else " Giving tol allows more work."
            )
        )
        # With less than the usual effort, this is to be expected.
        if request.effort == 1 or request.tol:
            warn(notes[-1])
    effects = {name: search.measure(name).uncertainty for name in EFFECTS}
    effects["flip_rate"] = replace(effects["flip_rate"], ceiling=1.0)
    return request.answer(
        values | {name: interval.value for name, interval in effects.items()},
        uncertainty | effects,
        u_a=search.best,
        splits=splits,
        method="sampled",
        tol=tol,
        converged=bool(widest <= tol),
        notes=notes,
    )


def _combine(
    measured: list[Replicates],
    intervals: list[ReplicateInterval],
    weights: tuple[int, ...],
    value: float,
    ceiling: float,
) -> ReplicateInterval:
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
