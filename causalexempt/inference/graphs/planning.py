"""From a graph and a table to a recipe, with a note of every choice."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import scipy

from causalexempt.errors import (
    CausalExemptError,
    as_names,
    check_known,
    one_name,
    quoted,
    unused_name,
)
from causalexempt.inference.graphs.design import EncodedVariable
from causalexempt.inference.graphs.forms import choose_form, describe
from causalexempt.inference.graphs.kinds import MAX_LEVELS, read_variable
from causalexempt.inference.graphs.logits import banded_dichotomies, dichotomies
from causalexempt.inference.graphs.recipe import MechanismForm, Recipe
from causalexempt.inference.graphs.specs import MechanismSpec, read_specs
from causalexempt.inference.likelihood.observations import Observations, as_table
from causalexempt.inference.likelihood.terms import MAX_PARAMETERS
from causalexempt.predictors.adapt import as_cuts
from causalexempt.scm.roles.model import MAX_GROUPS
from causalexempt.scm.values.sites import Values, take
from causalexempt.tables.dag import as_dag, causal_order
from causalexempt.tables.source import named_columns

# A limit on work.
_ROWS_TO_TEST = 5000
# A rule of thumb: with so many people to each value of a number, a chain leaves their shares free.
_PEOPLE_PER_VALUE = 100


def plan(
    graph: Any,
    data: Any,
    protected: Any,
    output: str | None = None,
    threshold: Any = None,
    mechanisms: Any = None,
    counts: str | None = None,
    latent: Any = (),
) -> "GraphPlan":
    """Check the arguments of ``fit_graph``, and plan its model."""
    protected = as_names(protected, "protected")
    parents = causal_order(as_dag(graph), protected)
    if output is not None:
        output = one_name(output, "output")
        check_known([output], list(parents), kind="node", argument="output")
    if counts is not None:
        counts = one_name(counts, "counts")
    if counts in parents:
        raise CausalExemptError(
            f"counts: {counts!r} says how many people each row is, so take it out of the graph."
        )
    table = as_table(data)
    latent = as_names(latent, "latent")
    check_known(latent, list(parents), kind="node of the graph", argument="latent")
    for name in latent:
        _check_latent(name, parents, [*protected, output], table)

    measured = {name: "graph" for name in parents if name not in latent}
    advice = " If it is a cause that nobody measured, name it in latent=."
    columns, people, unused = named_columns(table, measured, counts, advice)
    columns = {name: cells[people > 0] for name, cells in columns.items()}
    recipe = Recipe(protected, output, as_cuts(threshold))
    return GraphPlan(recipe, parents, columns, people[people > 0], mechanisms, latent, unused)


def _check_latent(
    name: str, parents: Mapping[str, list[str]], roles: list[str | None], table: pd.DataFrame
) -> None:
    if name in roles:
        fault = "is protected or the output, which need a column"
    elif name in map(str, table.columns):
        fault = "is a column of the data. Drop one or the other"
    elif parents[name]:
        fault = "has causes. Point those at its children instead"
    elif sum(name in causes for causes in parents.values()) < 2:
        fault = (
            "has fewer than two children, so it cannot be told from a child's own noise. Take it "
            "out of the graph"
        )
    else:
        return
    raise CausalExemptError(f"latent: {name!r} {fault}.")


class GraphPlan:
    """Fills a ``recipe`` that has only its roles, one column at a time, causes first.

    Naming ``leading`` columns, which get the most freedom, makes it a *chain*: the model of a
    complete graph that feeds a trained model. Such a model tells apart words that a reader would
    not, and sees which cells are missing. A column has too many parents there for one joint fit of
    its levels, so they become a tree of binary choices.

    Attributes
    ----------
    observations
        The table as the values of the recipe's variables.
    notes
        Each choice that was made, in words.
    """

    def __init__(
        self,
        recipe: Recipe,
        parents: Mapping[str, Sequence[str]],
        columns: Mapping[str, pd.Series],
        people: np.ndarray,
        mechanisms: Any,
        latent: Sequence[str] = (),
        unused: Sequence[str] = (),
        leading: Collection[str] = (),
    ) -> None:
        self.recipe = recipe
        self.parents = parents
        self.people = people
        self.leading = leading
        self.is_chain = bool(leading)
        self.values: Values = {}
        self.observations = Observations(self.values, people, tuple(unused))
        self.notes: list[str] = []
        for name in latent:
            recipe.variables[name] = EncodedVariable(name, "latent")
            recipe.mechanisms[name] = MechanismForm([])
        for name, spec in read_specs(mechanisms, list(columns)).items():
            self._add_column(name, columns[name], spec)
        for name in latent:
            self._fix_sign(name)
        self._check_roles()
        self._check_size()
        for name in columns:
            self._check_has_noise(name)
        # In a table too small for any curve, knots would say too much of its rows.
        curved = {name for form in recipe.mechanisms.values() for name in form.curves}
        for name in recipe.variables.keys() - curved:
            recipe.variables[name] = replace(recipe.variables[name], knots=(), mix=())

    def _add_column(self, name: str, cells: pd.Series, spec: MechanismSpec) -> None:
        if self.is_chain and spec.kind is None and self._has_free_shares(cells):
            spec = replace(spec, kind="ordered")
        protected = name in self.recipe.protected
        variable, values, notes = read_variable(
            name, cells, self.people, spec, protected, literal=self.is_chain and not protected
        )
        causes = []
        for parent in self.parents[name]:
            cause = self.recipe.variables[parent]
            if cause.blank:
                causes.append(self.recipe.variables[cause.blank])
            causes.append(cause)
        gaps = np.isnan(values)
        if self.is_chain and gaps.any():
            blank_name = unused_name(f"{name} is missing", [*self.parents, *self.values])
            blank = EncodedVariable(blank_name, "binary", [False, True])
            self._add(blank.calibrated(gaps, self.people), gaps.astype(float), causes, spec)
            # The mean of the middle fifth is as central as the median, and is nobody's own cell.
            fill = scipy.stats.trim_mean(values[~gaps], 0.4)
            if not (values % 1 > 0).any():
                fill = fill.round()
            variable = replace(variable, blank=blank_name, fill=float(fill))
        self._add(variable, values, causes, spec)
        self.notes += notes

    def _add(
        self,
        variable: EncodedVariable,
        values: np.ndarray,
        causes: list[EncodedVariable],
        spec: MechanismSpec,
    ) -> None:
        known = ~np.isnan(values)
        people = self.people[known]
        form = choose_form(
            variable, causes, self.recipe.protected, spec.form, people.sum(), self.leading
        )
        if self.is_chain and len(variable.levels) > 2 and not form.table:
            counts = np.bincount(values[known].astype(int), people, len(variable.levels))
            if variable.nominal:
                form = replace(form, tree=dichotomies(counts))
            else:
                tree, bands = banded_dichotomies(counts, map(int, self._group_starts(values)))
                form = replace(form, tree=tree, bands=bands)
        if variable.blank:
            values = np.where(known, values, variable.fill)
        self.recipe.variables[variable.name] = variable
        self.recipe.mechanisms[variable.name] = form
        self.values[variable.name] = values[:, None]
        self.notes.append(describe(variable, form))

    def _has_free_shares(self, cells: pd.Series) -> bool:
        """Whether a number is better taken as levels. No curve keeps it within its group's band."""
        if cells.dtype.kind not in "iuf" or not 2 < cells.nunique() <= MAX_LEVELS:
            return False
        repeated = cells.nunique() * _PEOPLE_PER_VALUE <= self.people.sum()
        return repeated or bool(self._group_starts(cells))

    def _group_starts(self, numbers: np.ndarray | pd.Series) -> list[float]:
        """If groups hold ranges of a number that do not meet, where all but the lowest begin."""
        starts = []
        for name in self.values.keys() & self.recipe.protected:
            ranges = pd.Series(numbers).groupby(self.values[name][:, 0]).agg(["min", "max"])
            lows, highs = ranges.dropna().sort_values("min").to_numpy(float).T
            if (highs[:-1] < lows[1:]).all():
                starts += lows[1:].tolist()
        return starts

    def _fix_sign(self, latent: str) -> None:
        """Make one child rise with a latent, whose negative would otherwise fit as well."""
        variables = self.recipe.variables
        forms = self.recipe.mechanisms
        children = [child for child in forms if latent in forms[child].parents]
        suited = [child for child in children if variables[child].width == 1]
        if not suited:
            raise CausalExemptError(
                f"latent: each child of {latent!r} is categorical, so none can fix its sign. Give "
                "it a child that is a number, binary or ordered."
            )
        # A child that fixes no other latent's sign keeps two latents from trading places.
        child = min(
            suited, key=lambda name: (len(forms[name].rises_with), bool(variables[name].levels))
        )
        forms[child] = replace(forms[child], rises_with=[*forms[child].rises_with, latent])
        note = f"{latent!r} is latent: standard normal, and defined as what raises {child!r}."
        if len(children) == 2:
            note += " With two children, the data show only the product of its effects on them."
        self.notes.append(note)

    def _check_roles(self) -> None:
        recipe = self.recipe
        groups = prod(len(recipe.variables[name].levels) for name in recipe.protected)
        if groups > MAX_GROUPS:
            raise CausalExemptError(
                f"The protected columns {quoted(recipe.protected)} form {groups:,} groups, and the "
                f"limit is {MAX_GROUPS}. Merge rare levels."
            )
        has_score = recipe.output is not None and recipe.variables[recipe.output].numbered
        if recipe.threshold is not None and not has_score:
            raise CausalExemptError("threshold needs output= to name a column of numbers.")
        if empty := groups - len(self.observations.tally(recipe.protected).complete):
            self.notes.append(
                f"Nobody is in {empty} of the {groups} groups that {quoted(recipe.protected)} "
                "form. The model gives each a small share, and extrapolates to it."
            )

    def _check_size(self) -> None:
        """Refuse a column that is too large even to build. The fit then counts every parameter."""
        for name, variable in self.recipe.variables.items():
            size = self.recipe.slopes(name)
            # A chain fits one equation at a time.
            if not self.is_chain:
                size *= variable.width
            if size > MAX_PARAMETERS:
                raise CausalExemptError(
                    f"The model would have {size:,} parameters or more for {name!r}, and the limit "
                    f'is {MAX_PARAMETERS:,}. Merge rare levels, remove edges, or make it "linear".'
                )

    def _check_has_noise(self, name: str) -> None:
        """A density has no maximum where the parents give the value exactly."""
        variable = self.recipe.variables[name]
        parents = self.recipe.mechanisms[name].parents
        if not (variable.continuous and parents and self.values.keys() >= set(parents)):
            return
        complete = np.isfinite([self.values[column] for column in (name, *parents)]).all(axis=0)
        complete &= ~np.isin(self.values[name], variable.ends)
        if variable.blank:
            complete &= self.values[variable.blank] == 0
        rows = np.random.default_rng(0).permutation(np.flatnonzero(complete))[:_ROWS_TO_TEST]
        if len(rows) < 3 + self.recipe.slopes(name):
            return
        sample = take(self.values, rows)
        columns = self.recipe.design_matrix(name, sample)
        targets = sample[name]
        if variable.kind == "positive":
            targets = np.hstack([targets, np.log(targets)])
        residuals = targets - columns @ np.linalg.lstsq(columns, targets)[0]
        if (residuals.std(axis=0) < 1e-6 * targets.std(axis=0)).any():
            raise CausalExemptError(
                f"Column {name!r} is an exact function of {quoted(parents)}, so it has no noise to "
                "fit. Leave it out; if it is the score to audit, give its formula to "
                "with_predictor."
            )
