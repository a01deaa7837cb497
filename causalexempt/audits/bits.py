"""The bits of a causal model, by whichever way suits it, and how far they can be relied on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy.special import entr

from causalexempt.audits.exact.audit import exact_bits
from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.audit import in_deciles, sampled_bits
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.bits import Bits, Bounds, Split
from causalexempt.inference.draws.record import FEWEST_DRAWS
from causalexempt.information.functions import MAX_SETTINGS
from causalexempt.information.parts import PARTS
from causalexempt.information.responses import TooManyCellsError
from causalexempt.observational.bits.resampling import Resamples, table_bounds
from causalexempt.observational.bits.stratification import Decisions
from causalexempt.scm.roles.assumptions import confounder_notes, unread_notes
from causalexempt.scm.roles.rotation import rotated
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.values.rounding import row_codes, symbols
from causalexempt.scm.values.sites import Site, descendants
from causalexempt.scm.values.sobol import floor_power_of_two
from causalexempt.work import OutOfTime, until

# A limit on work.
_MOST_STRATA = 2**9


def measure_bits(query: CausalQuery) -> Bits:
    if listed := listed_bits(query, [()]):
        return listed[0]
    if query.functions:
        return replace(_over_rotations(query), over_functions=True)
    return sampled_bits(query)


def _drawn_sites(query: CausalQuery) -> list[Site]:
    """The site of each latent that may change the output or a critical site."""
    model = query.model
    reached = model.structure.reached(model.latents, model.output_sources + query.critical)
    return [model.sites[latent.site] for latent in reached]


def _over_rotations(query: CausalQuery) -> Bits:
    """Equation 12 for continuous latents: the less of M*_NE as they are, and once rotated."""
    model = query.at().model
    if not {*model.protected, *descendants(model.graph, model.protected)} & set(query.critical):
        # Every pair of functions gives the total bias.
        return sampled_bits(query)
    if all(site.discrete for site in _drawn_sites(query)):
        raise CausalExemptError(
            'splits="functions" tries each pair of functions of discrete latents, so it needs an '
            f'exact audit, and at most {MAX_SETTINGS:,} settings of them. Use splits="best".'
        )
    rotation = rotated(model, query.critical, query.ignored)
    bits = sampled_bits(query.for_share(1 / 2) if rotation else query)
    if rotation and bits["masked_non_exempt"]:
        variant, formulas = rotation
        other = sampled_bits(replace(query, model=variant))
        if other["non_exempt"] < bits["non_exempt"]:
            parts = (
                chain(*(formulas.get(str(name), [name]) for name in part)) for part in other.split
            )
            bits = replace(other, split=Split(*map(tuple, parts)))
    return _down_to_visible(bits)


def _down_to_visible(bits: Bits) -> Bits:
    """With intervals that allow for the functions that were not tried.

    By Property 2, none of those gives less than the visible non-exempt bias.
    """
    room = bits["masked_non_exempt"]
    estimates: dict[str, Any] = dict(bits.estimates)
    for name, (*_, sign) in PARTS.items():
        part = estimates[name]
        estimates[name] = replace(
            part, below=part.below + room * (sign > 0), above=part.above + room * (sign < 0)
        )
    bits = replace(bits, estimates=estimates)
    if room <= bits.tol:
        return bits
    note = (
        "Of the functions of continuous latents, only subsets and one rotation are tried. Another "
        "could be lower, down to the visible non-exempt bias, and the interval allows for that."
    )
    return replace(bits, converged=False, notes=(*bits.notes, note))


def listed_bits(query: CausalQuery, sets: Sequence[Sequence[str]]) -> list[Bits]:
    """The exact bits for each set of further critical sites.

    Empty if the model is better sampled. That is also the way to a result if time runs out.
    """
    is_finite = all(site.finite for site in _drawn_sites(query))
    if query.method == "sampled" or (query.method == "auto" and not is_finite):
        return []
    try:
        if query.method == "exact" or query.record:
            return exact_bits(query, sets)
        with until(query.for_share(1 / 2).end):
            return exact_bits(query, sets)
    except (NotEnumerableError, TooManyCellsError, OutOfTime) as error:
        if query.method == "exact":
            raise CausalExemptError(f'{error} Use method="sampled".') from None
    return []


def bits_notes(query: CausalQuery, bits: Bits) -> tuple[str, ...]:
    """What these bits rest on."""
    model = query.model
    notes = unread_notes(model, query.critical)
    if "cci" in bits.estimates and "path_specific" not in bits.estimates:
        notes.append(
            "path_specific is None because the program fails when the critical sites keep their "
            "values in another group."
        )
    if query.ignored:
        notes.append(f"{quoted(query.ignored)} count as honest chance, and not as masks.")
    if model.structure.fallback:
        notes.append(f"The program is interpreted, which is slower: {model.structure.fallback}.")
    sites = model.output_sources + query.critical
    return *query.notes(sites, *bits.notes, *confounder_notes(model)), *notes


def shows_non_exempt(query: CausalQuery, bits: Bits) -> bool:
    """Whether there is non-exempt bias beyond the error of the audit, and the noise of any fit."""
    least = bits.estimates["non_exempt"].interval()[0]
    if not (bits["non_exempt"] > 0 and least > 0):
        return False
    if bits.spread is None:
        return True
    # The visible part has few cells, so its noise is about its posterior standard deviation.
    visible = "visible_non_exempt"
    doubt = bits.spread.posterior_sd[visible] + bits.spread.simulation_error[visible]
    if bits.estimates[visible].interval()[0] > doubt:
        return True
    return least > bits.spread.simulation_error["non_exempt"] + _noise_of_fit(query, bits)


def _noise_of_fit(query: CausalQuery, bits: Bits) -> float:
    """How many bits a fit could show where the group has no effect.

    The placebo is a person's decision in one group under two draws of the parameters, which differ
    by the fit's noise alone. To change a person's decision in a group of share p moves what it
    reveals of their group by at most the binary entropy of p.
    """
    if bits.in_deciles:
        query = in_deciles(query)
    groups = group_shares(query.at().model, [0])
    noise = query.noise(2**11, 2**7, query.seed)
    models = (query.at(draw).model for draw in query.thinned(FEWEST_DRAWS))
    decisions = [make_twins(m, groups, m.structure.run, noise, ()).decision for m in models]
    changed = np.array([(first != second).any(-1) for first, second in pairwise(decisions)])
    # A change that nobody showed may yet have a chance of 3 in their number, at 95% confidence.
    shares = np.maximum(changed.mean(axis=(0, 2)), 3 / changed[:, 0].size)
    return float(shares @ (entr(groups.shares) + entr(1 - groups.shares)) / np.log(2))


def model_bounds(query: CausalQuery, bits: Bits, people: float) -> Bounds | None:
    """Those of a large simulated table, widened as for one of so many ``people``.

    None where they would not hold, or are not those of the same measure.
    """
    model = query.model
    structure = model.structure
    if model.confounding or query.ignored or query.people or bits.in_deciles or not people:
        return None
    if query.functions:
        return None
    groups = group_shares(model, [0])
    count = max((2**16 if structure.vectorised else 2**10) // floor_power_of_two(len(groups)), 2**6)
    noise = query.noise(count, count, query.seed)
    twins = make_twins(model, groups, structure.run, noise, query.critical)
    z = np.arange(len(groups)).repeat(count)
    y = row_codes(symbols(twins.decision, model.output_rounding).reshape(-1, 1))[0]
    columns = model.columns.frame(
        {name: values.reshape(len(z), -1) for name, values in twins.values.items()}, blank=False
    )
    ranks = np.column_stack(
        [0 * z, *(cells.factorize(sort=True)[0] for _, cells in columns.items())]
    )
    strata, seen = row_codes(ranks)
    exact = len(seen) <= _MOST_STRATA
    if not exact:
        # Coarser strata say less than the critical features do, so the ceilings still hold.
        bins = max(int(_MOST_STRATA ** (1 / columns.shape[1])), 2)
        strata = row_codes((ranks * bins // (ranks.max(axis=0) + 1))[:, :10])[0]
    mass = people * groups.shares[z] / count
    table = Decisions(z, y, Sample(np.ones(len(z), int), mass, mass, None), ordered=False)
    resamples = Resamples(table, strata, np.random.default_rng(query.seed))
    unique = bits["visible_non_exempt"], bits.estimates["visible_non_exempt"].interval()[0]
    return table_bounds(table, strata, resamples, unique, exact)
