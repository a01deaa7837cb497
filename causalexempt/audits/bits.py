"""The bits of a causal model, by whichever way suits it, and whether they are a finding."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
from scipy.special import entr

from causalexempt.audits.draws import EXACT_DRAWS, FEWEST_DRAWS, SAMPLED_DRAWS, Draws
from causalexempt.audits.exact.audit import exact_bits
from causalexempt.audits.exact.enumeration import enumerate_worlds
from causalexempt.audits.query import CausalQuery, Simulations
from causalexempt.audits.sampling.audit import in_deciles, sampled_bits
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.bits import Bits
from causalexempt.inference.draws.record import FitRecord
from causalexempt.information.responses import TooManyCellsError
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.values.sobol import as_noise, sobol
from causalexempt.work import OutOfTime, progress, until

# Past this many worlds, listing them in every draw is slower than sampling.
_MAX_WORLDS = 2**17


def measure_bits(
    query: CausalQuery,
    record: FitRecord | None,
    method: str = "auto",
    count: int | None = None,
    sets: Sequence[Sequence[str]] = ((),),
) -> list[Bits]:
    """For each set of further critical sites, in ``count`` draws. They share their simulation."""
    may_list = method != "sampled" and query.people is None
    listed = Draws.of(record, count or EXACT_DRAWS)
    sampled = Draws.of(record, count or SAMPLED_DRAWS)
    if len(sets) > 1:
        if may_list and (measured := _exact(query, listed, sets, "auto")):
            return measured
        query = replace(query, simulations=Simulations())
    measured = []
    # A lone audit shows its own stages.
    task = progress("Auditing", len(sets)) if len(sets) > 1 else nullcontext(lambda _: None)
    with task as advance:
        for done, sites in enumerate(sets):
            part = replace(query, critical=(*query.critical, *sites))
            part = part.for_share(1 / (len(sets) - done))
            exact = may_list and _exact(part, listed, [()], method)
            measured += exact or [sampled_bits(part, sampled)]
            advance(1)
    return measured


def _exact(
    query: CausalQuery, draws: Draws, sets: Sequence[Sequence[str]], method: str
) -> list[Bits]:
    """Empty if the model is better sampled. That is also the way to a result if time runs out."""
    try:
        if method == "exact":
            return exact_bits(query, draws, sets)
        if draws.record is None:
            with until(query.for_share(1 / 2).end):
                return exact_bits(query, draws, sets)
        extra = [*dict.fromkeys(name for sites in sets for name in sites)]
        worlds = enumerate_worlds(query.at(draws.central).model, query.critical, extra).worlds
        if prod(map(len, worlds.marginals)) <= _MAX_WORLDS:
            return exact_bits(query, draws, sets)
    except (NotEnumerableError, TooManyCellsError, OutOfTime) as error:
        if method == "exact":
            raise CausalExemptError(f'{error} Use method="sampled".') from None
    return []


def shows_non_exempt(query: CausalQuery, record: FitRecord | None, bits: Bits) -> bool:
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
    return least > bits.spread.simulation_error["non_exempt"] + _noise_of_fit(query, record, bits)


def _noise_of_fit(query: CausalQuery, record: FitRecord | None, bits: Bits) -> float:
    """How many bits a fit could show where the group has no effect.

    The placebo is a person's decision in one group under two draws of the parameters, which differ
    by the fit's noise alone. To change a person's decision in a group of share p moves what it
    reveals of their group by at most the binary entropy of p.
    """
    draws = Draws.of(record, FEWEST_DRAWS)
    if bits.in_deciles:
        query = in_deciles(query, draws)
    structure = query.model.structure
    groups = group_shares(query.at(draws.central).model, [0])
    people = 2**11 if structure.vectorised else 2**7
    noise = as_noise(sobol(structure.noise_size, people, [query.seed]))
    models = (query.at(draw).model for draw in draws.draws)
    decisions = [make_twins(m, groups, m.structure.run, noise, ()).decision for m in models]
    changed = np.array([(first != second).any(-1) for first, second in pairwise(decisions)])
    # A change that nobody showed may yet have a chance of 3 in their number, at 95% confidence.
    shares = np.maximum(changed.mean(axis=(0, 2)), 3 / changed[:, 0].size)
    return float(shares @ (entr(groups.shares) + entr(1 - groups.shares)) / np.log(2))
