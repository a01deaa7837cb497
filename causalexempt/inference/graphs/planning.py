"""From a graph and a table to a recipe, with a note of every choice."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_names, check_known, one_name, quoted, warn
from causalexempt.inference.graphs.design import as_tensor, calibrated, design, terms_of
from causalexempt.inference.graphs.forms import choose_mechanism, parameter_count
from causalexempt.inference.graphs.kinds import (
    LEAVE_OUT,
    choose_variable,
    read_column,
    spike,
    tally,
)
from causalexempt.inference.graphs.notes import describe
from causalexempt.inference.graphs.recipe import Form, Recipe, Variable
from causalexempt.inference.graphs.specs import MechanismSpec, read_specs
from causalexempt.inference.likelihood.observations import Observations, as_table
from causalexempt.predictors.adapt import as_cuts
from causalexempt.scm.roles.protected import MAX_GROUPS
from causalexempt.tables.dag import as_dag, causal_order
from causalexempt.tables.frames import named_columns

MAX_PARAMETERS = 2000
_ROWS_TO_TEST = 5000
_UNMEASURED = " If it is a cause that nobody measured, name it in latent=."


@dataclass(frozen=True)
class GraphPlan:
    recipe: Recipe
    observations: Observations
    notes: tuple[str, ...]


def plan(
    graph: Any,
    data: Any,
    *,
    protected: Any,
    output: str | None = None,
    threshold: Any = None,
    mechanisms: Any = None,
    counts: str | None = None,
    latent: Any = (),
) -> GraphPlan:
    groups = as_names(protected, "protected")
    parents = causal_order(as_dag(graph), groups)
    output = None if output is None else one_name(output, "output")
    counts = None if counts is None else one_name(counts, "counts")
    check_known([] if output is None else [output], list(parents), kind="node", argument="output")
    hidden, table = as_names(latent, "latent"), as_table(data)
    _check_latents(hidden, parents, [*groups, output], table)
    specs = read_specs(mechanisms, [name for name in parents if name not in hidden])
    if counts in parents:
        raise CausalExemptError(
            f"counts: {counts!r} says how many people each row is, so take it out of the graph."
        )
    raw, people, unused = named_columns(table, dict.fromkeys(specs, "graph"), counts, _UNMEASURED)
    raw, people = {name: cells[people > 0] for name, cells in raw.items()}, people[people > 0]

    variables = {name: Variable(name, "latent") for name in hidden}
    chosen = {name: Form([]) for name in hidden}
    values: dict[str, np.ndarray] = {}
    notes: list[str] = []
    for name, spec in specs.items():
        variables[name], values[name], tied, said = read_variable(
            name, raw[name], people, spec, name in groups
        )
        causes = [variables[parent] for parent in parents[name]]
        count = people[~np.isnan(values[name])].sum()
        chosen[name] = choose_mechanism(variables[name], causes, groups, spec.form, count, tied)
        notes += [describe(variables[name], chosen[name]), *said]

    for name in hidden:
        notes.append(_fix_sign(name, variables, chosen))
    cuts = as_cuts(threshold)
    recipe = Recipe(variables, chosen, list(groups), output, None if cuts is None else list(cuts))
    check_roles(recipe)
    _check_size(recipe)
    for name in (name for name in specs if not set(parents[name]) & set(hidden)):
        check_has_noise(recipe, name, values)
    notes += _empty_groups(recipe, values)
    columns = {name: value[:, None] for name, value in values.items()}
    return GraphPlan(recipe, Observations(columns, people, tuple(unused)), tuple(notes))


def read_variable(
    name: str,
    raw: pd.Series,
    people: np.ndarray,
    spec: MechanismSpec,
    protected: bool,
    literal: bool = False,
) -> tuple[Variable, np.ndarray, bool, list[str]]:
    """A column's variable and values, whether too many are tied for its kind, and any notes."""
    column = read_column(name, raw, people, spec, literal)
    variable, values = choose_variable(column, people, spec, protected)
    known = ~np.isnan(values)
    column.note_markers(~known)
    tie = spike(tally(column, people)) if variable.kind in ("continuous", "positive") else None
    if tie is not None:
        column.notes.append(
            f"{tie[1]:.0%} of people have {name!r} exactly {tie[0]:g}, which a continuous "
            "mechanism cannot reproduce. Round it to fewer values, and make it ordered."
        )
        if spec.kind is None:
            warn(column.notes[-1])
    return calibrated(variable, values[known], people[known]), values, tie is not None, column.notes


def _check_latents(
    hidden: Sequence[str], parents: Mapping[str, list[str]], roles: Sequence[str | None], table: Any
) -> None:
    check_known(hidden, list(parents), kind="node of the graph", argument="latent")
    for name in hidden:
        children = [child for child in parents if name in parents[child]]
        faults = {
            "is protected or the output, which need a column": name in roles,
            "is a column of the data. Drop one or the other": name in map(str, table.columns),
            "has causes. Point those at its children instead": bool(parents[name]),
            "has fewer than two children, so it cannot be told from a child's own noise. Take it "
            "out of the graph": len(children) < 2,
        }
        if fault := next((text for text, found in faults.items() if found), None):
            raise CausalExemptError(f"latent: {name!r} {fault}.")


def _fix_sign(name: str, variables: Mapping[str, Variable], forms: dict[str, Form]) -> str:
    """Make one child rise with a latent, whose negative would otherwise fit as well."""
    children = [child for child, form in forms.items() if name in form.parents]
    suited = [child for child in children if variables[child].width == 1]
    if not suited:
        raise CausalExemptError(
            f"latent: each child of {name!r} is categorical, so none can fix its sign. Give it a "
            "child that is a number, binary or ordered."
        )
    # A child that fixes no other latent's sign keeps two latents from trading places.
    child = min(suited, key=lambda own: (len(forms[own].rises_with), bool(variables[own].levels)))
    forms[child] = replace(forms[child], rises_with=[*forms[child].rises_with, name])
    note = f"{name!r} is latent: standard normal, and defined as what raises {child!r}."
    if len(children) == 2:
        note += " With two children, the data show only the product of its effects on them."
    return note


def check_roles(recipe: Recipe) -> None:
    if (count := _group_count(recipe)) > MAX_GROUPS:
        raise CausalExemptError(
            f"The protected columns {quoted(recipe.protected)} form {count:,} groups, and the "
            f"limit is {MAX_GROUPS}. Merge rare levels."
        )
    if recipe.threshold is not None and (
        recipe.output is None or not recipe.variables[recipe.output].numbered
    ):
        raise CausalExemptError("threshold needs output= to name a column of numbers.")


def _group_count(recipe: Recipe) -> int:
    return prod(len(recipe.variables[name].levels) for name in recipe.protected)


def _check_size(recipe: Recipe) -> None:
    sizes = {n: parameter_count(n, each, recipe.variables) for n, each in recipe.mechanisms.items()}
    if (total := sum(sizes.values())) > MAX_PARAMETERS:
        largest = max(sizes, key=sizes.__getitem__)
        raise CausalExemptError(
            f"The model would have {total:,} parameters, {sizes[largest]:,} of them for "
            f"{largest!r}, and the limit is {MAX_PARAMETERS:,}. Merge rare levels, remove edges, "
            'or make mechanisms "linear".'
        )


def check_has_noise(recipe: Recipe, name: str, values: Mapping[str, np.ndarray]) -> None:
    """A density has no maximum where the parents give the value exactly."""
    variable, mechanism = recipe.variables[name], recipe.mechanisms[name]
    if variable.kind not in ("continuous", "positive") or not mechanism.parents:
        return
    complete = np.isfinite([values[each] for each in (name, *mechanism.parents)]).all(axis=0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(complete))[:_ROWS_TO_TEST]
    terms = terms_of(mechanism, recipe.variables)
    if len(rows) < 3 + sum(term.size for term in terms):
        return
    causes = design(terms, {each: as_tensor(values[each][rows]) for each in mechanism.parents})
    columns, own = np.column_stack([np.ones(len(rows)), causes.numpy()]), values[name][rows]
    for target in (own, np.log(own)) if variable.kind == "positive" else (own,):
        residual = target - columns @ np.linalg.lstsq(columns, target, rcond=None)[0]
        if residual.std() < 1e-6 * target.std():
            raise CausalExemptError(
                f"Column {name!r} is an exact function of {quoted(mechanism.parents)}, so it has "
                f"no noise to fit. {LEAVE_OUT}; if it is the score to audit, give its "
                "formula to with_predictor."
            )


def _empty_groups(recipe: Recipe, values: Mapping[str, np.ndarray]) -> list[str]:
    if not recipe.protected:
        return []
    rows = np.column_stack([values[name] for name in recipe.protected])
    seen, count = len(np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0)), _group_count(recipe)
    if seen == count:
        return []
    return [
        f"Nobody is in {count - seen} of the {count} groups that {quoted(recipe.protected)} form. "
        "The model gives each a small share, and extrapolates to it."
    ]
