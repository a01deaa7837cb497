"""What a fit's table says of its audit: the overlap of groups, and bounds over other models."""

from __future__ import annotations

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.bits import Bits, Bounds
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.withholding import overlap
from causalexempt.observational.bits.resampling import Resamples, table_bounds
from causalexempt.observational.bits.stratification import Decisions
from causalexempt.scm.roles.assumptions import confounder_names
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.values.rounding import row_codes, symbols
from causalexempt.scm.values.sobol import floor_power_of_two

_MOST_STRATA = 2**9


def check_overlap(model: Model, record: FitRecord) -> list[str]:
    """A note if the confounders fix some people's group. It refuses if they fix everyone's.

    A fit gives every group some chance, so only the table shows this.
    """
    table = record.observations
    names = [
        name for name in model.with_indicators(confounder_names(model)) if name in table.values
    ]
    if model.inputs or not names or not table.values.keys() >= set(model.protected):
        return []
    share, always = overlap(record, names, model.protected)
    if always and share > 1 / 2:
        raise CausalExemptError(
            f"In the table, {quoted(names)} fix {quoted(model.protected)}, and the audited sites "
            "read them too, so nobody has a twin in another group. Add them to protected=, or do "
            "not make them causes of the group."
        )
    if share < 0.01:
        return []
    note = (
        f"For {share:.0%} of the table, everyone with the same {quoted(names)} is of one group. "
        "Their twins are an extrapolation."
    )
    return [note]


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
