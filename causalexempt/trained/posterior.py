"""A causal model of the audited table, for those who ask for one. No figure rests on it."""

from dataclasses import replace

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.fit import fit_model
from causalexempt.inference.graphs.logits import draw_choices
from causalexempt.inference.graphs.mechanisms import build
from causalexempt.inference.graphs.planning import GraphPlan
from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.samplers.blocks import AT_PEAK
from causalexempt.predictors.adapt import ScoreChoice
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import attach_predictor
from causalexempt.scm.roles.model import Model
from causalexempt.trained.table import ModelTable
from causalexempt.work import progress

# Limits on work.
_MAX_COLUMNS = 200
_MAX_FITTED_ROWS = 50_000
_TRIED_ROWS = 2**10
# One in so many of a fit's draws is kept, since a chain has thousands of parameters.
_THINNING = 5


def fit_posterior(
    table: ModelTable, model: object, wanted: ScoreChoice, mechanisms: object
) -> Posterior:
    """Each column is fitted on all that precede it in ``table.order``."""
    grouped = table.grouped
    if (
        grouped.probabilities is not None
        or grouped.roles.weights
        or grouped.roles.cluster
        or grouped.slates
    ):
        raise CausalExemptError(
            "A posterior takes each row as a person of known group, drawn alone. Audit without "
            "weights, cluster, slate and group_probabilities to get one."
        )
    try:
        plan = _plan_chain(table, mechanisms)
    except CausalExemptError as error:
        raise CausalExemptError(
            f"result.posterior cannot be fitted, though the audit stands. {error} For other "
            "columns or causes, use ce.fit_graph and with_predictor."
        ) from None
    plan.notes[:0] = grouped.cells.notes
    rows = plan.observations
    tried = rows.take(np.random.default_rng(0).integers(len(rows), size=_TRIED_ROWS))
    unfitted = attach_predictor(
        build(plan.recipe, rows.whole), model, table.features, wanted, tried.values
    )
    return Posterior(_fit_chain(plan, unfitted, grouped.seed), unfitted)


def _plan_chain(table: ModelTable, mechanisms: object) -> GraphPlan:
    order = table.order
    if len(order) > _MAX_COLUMNS:
        raise CausalExemptError(
            f"There are {len(order):,} columns to model, and the limit is {_MAX_COLUMNS}. If some "
            "encode others, pass a pipeline or a function that takes the plain columns."
        )
    _, first, places = np.unique(table.grouped.cells.origin, return_index=True, return_inverse=True)
    return GraphPlan(
        Recipe(table.protected),
        {name: order[:place] for place, name in enumerate(order)},
        {name: table.frame[name].iloc[first] for name in order},
        np.bincount(places, table.grouped.counted).round(),
        mechanisms,
        leading=(*table.confounders, *table.protected, *table.critical),
    )


def _fit_chain(plan: GraphPlan, model: Model, seed: int) -> FitRecord:
    """Each column's parameters are drawn exactly, or from the normal at their posterior's peak."""
    recipe = plan.recipe
    rows = plan.observations
    rng = np.random.default_rng([seed, 1])
    if len(rows) > _MAX_FITTED_ROWS:
        plan.notes.append(
            f"The causal model was fitted to a random {_MAX_FITTED_ROWS:,} of the rows."
        )
        rows = rows.take(np.sort(rng.choice(len(rows), _MAX_FITTED_ROWS, replace=False)))

    # The parameters of each logistic regression are held still while the rest are fitted.
    logistic = {
        column: model.structure.mechanisms[column].parameters
        for column, variable in recipe.variables.items()
        if variable.levels and not recipe.mechanisms[column].table
    }
    start = model.structure.parameters
    held = {name: start[name].numpy() for names in logistic.values() for name in names}
    record = fit_model(model.with_parameters(held), rows, AT_PEAK, seed, np.inf)
    draws = {name: values[:, ::_THINNING] for name, values in record.parameters.items()}
    shape = record.statistics["lp"][:, ::_THINNING].shape
    with progress("Fitting the levels", len(logistic)) as advance:
        for column, names in logistic.items():
            choices = draw_choices(recipe, column, rows, plan.leading, shape, rng)
            draws.update(zip(names, choices, strict=True))
            advance(1)
    return replace(
        record,
        parameters={name: draws[name] for name in model.free_parameters},
        statistics={"lp": np.full(shape, np.nan)},
        observations=plan.observations,
        method="laplace" if logistic else record.method,
        diagnostics=Diagnostics(problems=record.diagnostics.problems),
        notes=(*plan.notes, *record.notes),
        recipe=recipe.as_data(),
    )
