"""A causal model of the audited table, for those who ask for one. No figure rests on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.inference.graphs.chain import fit_chain, plan_chain
from causalexempt.inference.graphs.mechanisms import build
from causalexempt.inference.posterior import Posterior
from causalexempt.predictors.adapt import Wanted
from causalexempt.scm.api import attach_predictor
from causalexempt.scm.values.sites import take
from causalexempt.trained.request import ModelTable

_TRIED_ROWS = 2**10


def fit_posterior(table: ModelTable, model: Any, wanted: Wanted, mechanisms: Any) -> Posterior:
    """Each column is fitted on all that precede it in ``table.order``."""
    grouped = table.grouped
    if grouped.probabilities is not None or grouped.roles.weights or grouped.roles.cluster:
        raise CausalExemptError(
            "A posterior takes each row as a person of known group, drawn alone. Audit without "
            "weights, cluster and group_probabilities to get one."
        )
    origin = grouped.cells.origin
    _, first, places = np.unique(origin, return_index=True, return_inverse=True)
    people = np.bincount(places, grouped.counted).round()
    raw = {name: table.frame[name].iloc[first] for name in table.order}
    leading = (*table.confounders, *table.protected, *table.critical)
    try:
        plan = plan_chain(raw, people, table.protected, leading, mechanisms)
    except CausalExemptError as error:
        raise CausalExemptError(
            f"result.posterior cannot be fitted, though the audit stands. {error} For other "
            "columns or causes, use ce.fit_graph and with_predictor."
        ) from None
    rows = plan.observations
    tried = take(rows.values, np.random.default_rng(0).integers(len(rows), size=_TRIED_ROWS))
    unfitted = attach_predictor(
        build(plan.recipe, rows.values), model, table.features, wanted, tried
    )
    plan = replace(plan, notes=(*grouped.cells.notes, *plan.notes))
    return Posterior(fit_chain(plan, unfitted, leading, grouped.seed), unfitted)
