"""A causal model from an order alone: each column is fitted on all that precede it.

A missing cell is part of what a trained model sees. So a column with gaps gets a site that says
whether it is missing, and holds one fixed value where it is.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.fit import fit_model
from causalexempt.inference.graphs.design import calibrated, terms_of
from causalexempt.inference.graphs.forms import choose_mechanism
from causalexempt.inference.graphs.kinds import MAX_LEVELS
from causalexempt.inference.graphs.logits import banded_dichotomies, dichotomies, draw_choices
from causalexempt.inference.graphs.planning import (
    GraphPlan,
    check_has_noise,
    check_roles,
    read_variable,
)
from causalexempt.inference.graphs.recipe import Form, Recipe, Variable
from causalexempt.inference.graphs.specs import read_specs
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.inference.samplers.blocks import AT_PEAK, MAX_PARAMETERS
from causalexempt.progress import progress
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.roles.model import Model

MAX_COLUMNS = 200
MOST_FITTED = 50_000
# Every so many of a fit's draws are kept, since a chain has thousands of parameters.
_THINNING = 5
# With so many people to each of its values, a number's distribution is left free.
_PEOPLE_PER_VALUE = 100


def plan_chain(
    raw: Mapping[str, pd.Series],
    people: np.ndarray,
    protected: Sequence[str],
    leading: Collection[str],
    mechanisms: Any,
) -> GraphPlan:
    """``raw`` has the columns, causes first. The ``leading`` ones get the most freedom."""
    if len(raw) > MAX_COLUMNS:
        raise CausalExemptError(
            f"There are {len(raw):,} columns to model, and the limit is {MAX_COLUMNS}. If some "
            "encode others, pass a pipeline or a function that takes the plain columns."
        )
    specs, notes = read_specs(mechanisms, list(raw)), list[str]()
    variables, forms, values = dict[str, Variable](), dict[str, Form](), dict[str, np.ndarray]()

    def band_starts(number: np.ndarray | pd.Series) -> list[float]:
        groups = (values[own] for own in protected if own in values)
        return [start for group in groups for start in _band_starts(group, number)]

    def add(variable: Variable, column: np.ndarray, form: str | None, tied: bool) -> None:
        known, name = ~np.isnan(column), variable.name
        causes = [own for own in variables.values() if own.name != variable.blank]
        chosen = choose_mechanism(
            variable, causes, protected, form, people[known].sum(), tied, leading
        )
        if len(variable.levels) > 2 and not chosen.table:
            counts = np.bincount(column[known].astype(int), people[known], len(variable.levels))
            if variable.nominal:
                chosen = replace(chosen, tree=dichotomies(counts))
            else:
                tree, bands = banded_dichotomies(counts, map(int, band_starts(column)))
                chosen = replace(chosen, tree=tree, bands=bands)
        variables[name], forms[name], values[name] = variable, chosen, column

    for name, spec in specs.items():
        distinct = raw[name].nunique() if raw[name].dtype.kind in "iuf" else np.inf
        may_be_free = 2 < distinct <= MAX_LEVELS and not spec.kind
        # No curve keeps a number within its group's band, as a free distribution does.
        if may_be_free and (distinct <= people.sum() / _PEOPLE_PER_VALUE or band_starts(raw[name])):
            spec = replace(spec, kind="ordered")
        # A trained model tells apart words that a reader would not, such as "NA" and a gap.
        variable, column, tied, said = read_variable(
            name, raw[name], people, spec, name in protected, literal=name not in protected
        )
        notes += said
        if (gaps := np.isnan(column)).any():
            blank = Variable(
                unused_name(f"{name} is missing", [*raw, *variables]), "binary", [False, True]
            )
            add(calibrated(blank, 1.0 * gaps, people), 1.0 * gaps, spec.form, False)
            fill = np.quantile(column[~gaps], 0.5, method="lower")
            variable = replace(variable, blank=blank.name, fill=float(fill))
        add(variable, column, spec.form, tied)
        check_has_noise(Recipe(variables, forms, [], None, None), name, values)
        values[name] = np.where(gaps, variable.fill, column)
    check_roles(recipe := Recipe(variables, forms, list(protected), None, None))
    for name, form in forms.items():
        if (size := sum(term.size for term in terms_of(form, variables))) > MAX_PARAMETERS // 2:
            raise CausalExemptError(
                f"The columns before {name!r} would take {size:,} coefficients, and the limit is "
                f"{MAX_PARAMETERS // 2:,}. Merge rare levels."
            )
    columns = {name: own[:, None] for name, own in values.items()}
    return GraphPlan(recipe, Observations(columns, people), tuple(notes))


def _band_starts(group: np.ndarray, number: np.ndarray | pd.Series) -> list[float]:
    """If the groups hold ranges of the number that do not meet, where all but the lowest begin."""
    ranges = pd.Series(number).groupby(group).agg(["min", "max"]).dropna().sort_values("min")
    starts, ends = ranges["min"].iloc[1:].to_numpy(float), ranges["max"].iloc[:-1].to_numpy(float)
    return starts.tolist() if (ends < starts).all() else []


def fit_chain(plan: GraphPlan, model: Model, leading: Collection[str], seed: int) -> FitRecord:
    """Each column's parameters are drawn exactly, or from the normal at their posterior's peak."""
    recipe, table, rng = plan.recipe, plan.observations, np.random.default_rng([seed, 1])
    notes = [*plan.notes]
    if len(table) > MOST_FITTED:
        notes.append(f"The causal model was fitted to a random {MOST_FITTED:,} of the rows.")
        table = table.take(np.sort(rng.choice(len(table), MOST_FITTED, replace=False)))
    names = {
        name: model.structure.mechanisms[name].parameters
        for name, own in recipe.variables.items()
        if own.levels and not recipe.mechanisms[name].table
    }
    parameters = model.structure.parameters
    apart = {own: parameters[own].numpy() for every in names.values() for own in every}
    record = fit_model(model.with_parameters(apart), table, AT_PEAK, seed, np.inf)
    drawn = {name: own[:, ::_THINNING] for name, own in record.parameters.items()}
    lp, values = (
        record.statistics["lp"][:, ::_THINNING],
        {n: v[:, 0] for n, v in table.values.items()},
    )
    with progress("Fitting the levels", len(names)) as advance:
        for name, every in names.items():
            blank = recipe.variables[name].blank
            people = table.counts * (1 - values[blank]) if blank else table.counts
            found = draw_choices(recipe, name, values, people, leading, lp.shape, rng)
            drawn |= dict(zip(every, found, strict=True))
            advance(1)
    return replace(
        record,
        parameters={name: drawn[name] for name in model.free_parameters},
        statistics={"lp": np.full(lp.shape, np.nan)},
        observations=plan.observations,
        method="laplace" if names else record.method,
        diagnostics=Diagnostics(problems=record.diagnostics.problems),
        notes=(*notes, *record.notes),
        recipe=recipe.as_data(),
    )
