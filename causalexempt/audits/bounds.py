"""Where a fitted model lies among all the models that give its distribution."""

from __future__ import annotations

import numpy as np

from causalexempt.audits.request import Request
from causalexempt.contrasts.sample import Sample
from causalexempt.observational.bounds import table_bounds
from causalexempt.observational.resampling import Resamples
from causalexempt.observational.stratification import Decisions
from causalexempt.results.audit import Audit
from causalexempt.results.bounds import Bounds
from causalexempt.scm.sobol import as_noise, floor_power_of_two, sobol
from causalexempt.scm.symbols import row_codes, symbols
from causalexempt.scm.twins import make_twins, population

_MOST_STRATA = 2**9


def model_bounds(request: Request, found: Audit, people: float) -> Bounds | None:
    """Those of a large simulated table, widened as for one of so many ``people``.

    None where they would not hold, or are not those of the same measure.
    """
    model, structure = request.model, request.model.structure
    if (
        model.confounding
        or request.ignored
        or request.people
        or found.details.in_deciles
        or not people
    ):
        return None
    groups = population(model, [0])
    count = max((2**16 if structure.vectorised else 2**10) // floor_power_of_two(len(groups)), 2**6)
    noise = as_noise(sobol(structure.noise_size, count, [request.seed]))
    twins = make_twins(model, groups, structure.run, noise, request.critical)
    z = np.arange(len(groups)).repeat(count)
    y = row_codes(symbols(twins.decision, model.output_rounding).reshape(-1, 1))[0]
    columns = model.columns.frame(
        {n: v.reshape(len(z), -1) for n, v in twins.values.items()}, blank=False
    )
    ranks = np.column_stack([0 * z, *(own.factorize(sort=True)[0] for _, own in columns.items())])
    strata, seen = row_codes(ranks)
    if not (exact := len(seen) <= _MOST_STRATA):
        # Coarser strata say less than the critical features do, so the ceilings still hold.
        bins = max(int(_MOST_STRATA ** (1 / columns.shape[1])), 2)
        strata = row_codes((ranks * bins // (ranks.max(axis=0) + 1))[:, :10])[0]
    mass = people * groups.shares[z] / count
    table = Decisions(z, y, Sample(np.ones(len(z), int), mass, mass, None), ordered=False)
    resamples = Resamples(table, strata, np.random.default_rng(request.seed))
    unique = found.visible_non_exempt, found.interval("visible_non_exempt")[0]
    return table_bounds(table, strata, resamples, unique, exact)
