"""The sampled audit: search the splits at one draw of the parameters, then cover the others."""

import time
from dataclasses import replace

import numpy as np

from causalexempt.audits.draws import SAMPLED_DRAWS, Draws
from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.control_variates import SplitsOverDraws
from causalexempt.audits.sampling.pilot import PilotRun
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.audits.sampling.search import MAX_SEARCHED_LATENTS, SampledSearch
from causalexempt.errors import quoted, warn
from causalexempt.estimates.bits import Bits, Split
from causalexempt.estimates.intervals import Simulated
from causalexempt.information.parts import EFFECTS, MEASURED, PARTS, decompose
from causalexempt.scm.roles.twins import RealValuedError
from causalexempt.work import progress

_DEFAULT_TOL = 0.003
# A limit on work.
_MAX_LISTED_LATENTS = 6
# These two decide only whether a note is given.
_STRONG_CORRELATION = 0.2
_FEW_PEOPLE = 100


def sampled_bits(query: CausalQuery) -> Bits:
    query.check_listable(_MAX_LISTED_LATENTS, "A sampled audit")
    # The other draws of a posterior take about as long as the search at the first.
    stages = 2 if query.record else 1
    try:
        pilot = PilotRun(query.at().for_share(1 / stages))
    except RealValuedError:
        if query.model.cuts or not query.model.has_numeric_output:
            raise
        bits = sampled_bits(in_deciles(query))
        note = (
            f"{query.model.output_name!r} is a score or an amount. Gaps are in its mean, and the "
            "bits and the flip rate are those of its deciles among everyone."
        )
        return replace(bits, in_deciles=True, notes=(*bits.notes, note))
    with progress("Sampling", 0.25 + stages) as advance:
        search = SampledSearch(pilot, query.tol or _DEFAULT_TOL)
        for name in MEASURED[:3]:
            if search.estimate((), name).error:
                search.population.refine_to(name, search.tol)
        advance(0.25)
        search.run()
        advance(1)
        if not query.record:
            return _central_bits(search)
        # Choosing the splits to follow may refine them, so it comes first.
        followed = SplitsOverDraws(search, Draws.of(query, SAMPLED_DRAWS))
        return followed.bits(_central_bits(search))


def in_deciles(query: CausalQuery) -> CausalQuery:
    """With a real-valued output cut at its deciles.

    Any influence of the group on a real number reveals the group, so the bias of the number itself,
    in bits, would say nothing.
    """
    model = query.at().model
    noise = query.noise(2**16, 2**10, 0)
    score = model.score(model.structure.run(noise, {}, model.output_sources))
    cuts = np.unique(np.quantile(score, np.arange(1, 10) / 10, method="inverted_cdf"))
    return replace(query, model=replace(query.model, cuts=tuple(cuts.tolist())))


def _central_bits(search: SampledSearch) -> Bits:
    """The audit at the draw of the parameters that was searched, with notes on what limited it."""
    query = search.query
    splits = search.list_splits() if query.all_splits else None
    estimates = _parts(search)
    widest = max(np.ptp(estimates[name].interval()) / 2 for name in MEASURED)
    notes = _people_notes(search.pilot) + _search_notes(search)
    if widest > search.tol:
        limit = "The time limit" if time.time() > query.end else "The limit on work"
        notes.append(
            f"{limit} was reached with intervals of up to +-{widest:.2g} bits, short of "
            f"tol={search.tol:g}. Go by the intervals, not the values."
        )
        if time.time() <= query.end and not query.tol:
            notes[-1] += " Giving tol allows more work."
        # With less than the usual effort, this is to be expected.
        if query.effort == 1 or query.tol:
            warn(notes[-1])
    for name in EFFECTS:
        effect = search.estimate((), name).uncertainty
        if not np.isnan(effect.value):
            estimates[name] = effect
    estimates["flip_rate"] = replace(estimates["flip_rate"], ceiling=1.0)
    return Bits(
        estimates=estimates,
        split=Split(*query.split(search.best)),
        splits=splits,
        method="sampled",
        tol=search.tol,
        converged=bool(widest <= search.tol),
        notes=tuple(notes),
    )


def _parts(search: SampledSearch) -> dict[str, Simulated]:
    """Each part of the bias, which is a signed sum of the measured quantities.

    The sum is taken within each replicate, so sampling errors that the terms share cancel. The
    bounds on their other errors add.
    """
    measured = [search.estimate((), name) for name in MEASURED[:3]]
    intervals = [*(quantity.uncertainty for quantity in measured), search.minimum()]
    measured.append(search.estimate(search.best))
    ceiling = intervals[0].interval(0.999)[1]
    parts = {}
    for name, part in decompose(*(quantity.mean for quantity in measured)).items():
        value = float(part)
        sums = np.dot(PARTS[name], [quantity.values for quantity in measured])
        # The value was moved onto Theorem 2's inequalities. The interval holds the mean as well.
        below = float(value - sums.mean())
        above = -below
        for sign, term in zip(PARTS[name], intervals, strict=True):
            if sign > 0:
                below += term.below
                above += term.above
            elif sign < 0:
                below += term.above
                above += term.below
        parts[name] = replace(
            Replicates(sums).uncertainty,
            value=value,
            below=max(below, 0),
            above=max(above, 0),
            ceiling=max(ceiling, value),
        )
    return parts


def _search_notes(search: SampledSearch) -> list[str]:
    """Why the best split that was found may not be the least."""
    best = search.candidate(search.best)
    enough = best.upper - 2 * search.tol
    notes = []
    if not search.complete and enough > 0:
        notes.append(
            f"{len(search.pilot.shared)} latents reach both the critical features and the output, "
            f"and all splits are tried only for up to {MAX_SEARCHED_LATENTS}. non_exempt is the "
            "best that a local search found, so it may be too high; its interval allows for that."
        )
    doubtful = [
        split
        for split in search.best_first.splits.values()
        if split is not best and max(split.lower, search.floor) < enough
    ]
    if doubtful:
        notes.append(
            "The non-exempt bits are a minimum over splits of the latents, and "
            f"{len(doubtful)} of the splits could not be ruled out. So the value may be too high; "
            "its interval allows for that."
        )
    return notes


def _people_notes(pilot: PilotRun) -> list[str]:
    """What an audit of the people in a table assumes."""
    people = pilot.query.people
    if people is None:
        return []
    count = int(people.counts.sum())
    notes = [
        f"This is over the inferred latents of {count:,} people, each put in every group. The "
        "groups have the model's shares, not the table's."
    ]
    notes += people.notes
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
    # Among few people chance gives strong correlations, so one must pass four standard errors.
    if abs(correlation) > np.clip(4 / count**0.5, _STRONG_CORRELATION, 0.9):
        notes.append(
            f"Among these people the latents {quoted(pair)} are not independent (correlation "
            f"{correlation:.2f}), as happens if they were chosen by an outcome. How the bias "
            "splits into exempt and non-exempt may be wrong by more than the intervals show."
        )
        warn(notes[-1])
    return notes


def _strongest_correlation(pilot: PilotRun) -> tuple[float, tuple[str, ...]]:
    """Between a latent of the critical features and another that the audit depends on."""
    model = pilot.model
    used = model.structure.reached(model.latents, [*model.output_sources, *pilot.query.critical])
    # A row on which everyone agrees has no correlation.
    with np.errstate(invalid="ignore"):
        correlations = np.nan_to_num(np.corrcoef(pilot.pools[0].draws))
    pairs = [
        (correlation, (first.name, second.name))
        for first in pilot.reaching
        for second in used
        if first != second
        for correlation in correlations[np.ix_(first.rows, second.rows)].flat
    ]
    return max(pairs, key=lambda pair: abs(pair[0]), default=(0.0, ()))
