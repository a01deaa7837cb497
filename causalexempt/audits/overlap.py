"""Whether a fitted table has people of several groups at each value of the confounders."""

from __future__ import annotations

import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.observations import Observations
from causalexempt.results.groups import TINY
from causalexempt.scm.assumptions import confounder_names
from causalexempt.scm.model import Model
from causalexempt.scm.symbols import row_codes


def check_overlap(model: Model, table: Observations) -> list[str]:
    """A note if the confounders fix some people's group. It refuses if they fix everyone's.

    A fit gives every group some chance, so only the table shows this.
    """
    names = [
        name for name in model.with_indicators(confounder_names(model)) if name in table.values
    ]
    if model.inputs or not names or not table.values.keys() >= set(model.protected):
        return []
    causes, groups = (np.hstack([table.values[n] for n in own]) for own in (names, model.protected))
    known = np.isfinite(causes).all(axis=1) & np.isfinite(groups).all(axis=1) & (table.counts > 0)
    if not known.any():
        return []
    stratum, group = row_codes(causes[known])[0], row_codes(groups[known])[0]
    sizes = np.bincount(stratum, table.counts[known])
    alone = np.bincount(np.unique(np.stack([stratum, group]), axis=1)[0]) == 1
    # A few people can be of one group by chance.
    share = sizes[alone & (sizes >= TINY)].sum() / sizes.sum()
    if alone.all() and share > 1 / 2:
        raise CausalExemptError(
            f"In the table, {quoted(names)} fix {quoted(model.protected)}, and the audited sites "
            "read them too, so nobody has a twin in another group. Add them to protected=, or do "
            "not make them causes of the group."
        )
    note = (
        f"For {share:.0%} of the table, everyone with the same {quoted(names)} is of one group. "
        "Their twins are an extrapolation."
    )
    return [note] if share >= 0.01 else []
