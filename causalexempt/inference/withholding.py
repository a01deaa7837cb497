"""A fit without its rows: the totals that stand in for them, and taking the rows back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations, islice
from typing import Any

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, option, quoted
from causalexempt.estimates.groups import TINY
from causalexempt.inference.checks.run import check_fit
from causalexempt.inference.draws.record import FitRecord, TableTotals
from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.inference.likelihood.observations import (
    Observations,
    read_observations,
)
from causalexempt.scm.roles.assumptions import confounder_names
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import with_ancestors

# A limit on work: the sets of confounders whose overlap is kept.
_MAX_OVERLAPS = 64


def without_rows(record: FitRecord, model: Model | None, min_group: int) -> FitRecord:
    """The fit with totals in place of its table."""
    table = record.observations
    if not table:
        return record
    _check_cells(record, model, min_group)
    groups = table.tally(model.protected if model else ())
    overlaps = []
    verdict = None
    if model:
        for causes in _possible_confounders(table, model):
            overlaps.append([causes, *overlap(record, causes, model.protected)])
        # A model that cannot be checked is still saved.
        with suppress(CausalExemptError):
            check = check_fit(record, model, seed=0)
            kept = ("verdict", "p_value", "level", "people", "simulated")
            verdict = {name: getattr(check, name) for name in kept}
    totals = TableTotals(
        means=table.means,
        whole=table.whole,
        groups={
            name: np.ma.masked_invalid(cells).tolist() for name, cells in groups.values.items()
        },
        sizes=groups.counts.tolist(),
        overlaps=overlaps,
        check=verdict,
    )
    return replace(record, observations=table.take(np.arange(0)), totals=totals)


def with_rows(record: FitRecord, model: Model, data: Any, counts: str | None) -> FitRecord:
    """The fit with this table, if that has the size and the means of the one that was fitted."""
    table = read_observations(model, data, counts)
    if record.people:
        means = (record.totals or record.observations).means
        if fault := _mismatch(table, record.people, means):
            raise CausalExemptError(f"data is not the table that was fitted: {fault}.")
        table = replace(table, values={name: table.values[name] for name in means})
    return replace(record, observations=table, totals=None)


def check_inputs(record: FitRecord, model: Model) -> None:
    """A program's inputs are its people, so a file with no rows relies on the SCM for them."""
    if record.totals and (inputs := model.arguments):
        columns = {name: cells.numpy()[:, None] for name, cells in inputs.table.items()}
        means = {name: record.totals.means.get(name, [np.nan]) for name in columns}
        if fault := _mismatch(Observations(columns, inputs.counts.numpy()), record.people, means):
            record.require_rows(f"An SCM whose inputs are not those that were fitted ({fault})")


def overlap(record: FitRecord, causes: list[str], protected: Sequence[str]) -> tuple[float, bool]:
    """The share of people whose ``causes`` occur in one group alone, and whether all values do."""
    if record.totals and record.totals.groups.keys() == set(protected):
        for names, share, always in record.totals.overlaps:
            if set(names) == set(causes):
                return share, always
    record.require_rows(f"An audit with the confounders {quoted(causes)}")
    pairs = record.observations.tally([*causes, *protected]).complete
    if not pairs:
        return 0.0, False
    stratum, _ = row_codes(np.hstack([pairs.values[name] for name in causes]))
    alone = np.bincount(stratum) == 1
    sizes = np.bincount(stratum, pairs.counts)
    # A few people can be of one group by chance.
    return float(sizes[alone & (sizes >= TINY)].sum() / sizes.sum()), bool(alone.all())


def _possible_confounders(table: Observations, model: Model) -> list[list[str]]:
    """The model's own, and the other sets of the groups' causes that an audit may come to read."""
    if model.inputs or not table.values.keys() >= set(model.protected):
        return []
    behind = with_ancestors(model.graph, model.protected).difference(model.protected)
    causes = [name for name in table.values if name in behind]
    subsets = chain.from_iterable(combinations(causes, size) for size in range(len(causes), 0, -1))
    present = [name for name in causes if name in model.with_indicators(confounder_names(model))]
    return [list(names) for names in [present, *islice(subsets, _MAX_OVERLAPS)] if names]


def _check_cells(record: FitRecord, model: Model | None, min_group: int) -> None:
    """Refuse parameters that describe a few people.

    Each group, level and point mass has its own, as has each cell of a table or an interaction.
    For a column with gaps, only those who have it count.
    """
    table = record.observations
    values = dict(table.values)
    # With no program to say which columns have levels, any whole number may be one.
    crossings: list[Sequence[str]] = [[name] for name in table.whole]
    if model:
        labelled = [name for name, site in model.sites.items() if site.nominal or site.levels == 2]
        labelled += [name for name in model.inputs if model.sites[name].discrete]
        crossings = [*([name] for name in [*model.levels, *labelled]), model.protected]
    if record.recipe:
        recipe = Recipe.from_data(record.recipe)
        for name, form in recipe.mechanisms.items():
            for term in recipe.terms(name):
                if all(parent.nominal for parent in term.parents):
                    crossings.append(term.names)
            if form.table:
                crossings.append(form.parents)
            if ends := recipe.variables[name].ends:
                values[name] = np.where(np.isin(values[name], ends), values[name], np.nan)
                crossings.append([name])
    for name, cells in table.values.items():
        if np.isnan(cells).any():
            given = f"{name} (if given)"
            values[given] = 0 * cells
            causes = nx.ancestors(model.graph, name) if model else set(table.whole) - {name}
            crossings += [[*names, given] for names in [(), *crossings] if causes.issuperset(names)]
    for names in crossings:
        if (replace(table, values=values).tally(names).complete.counts < min_group).any():
            raise CausalExemptError(
                f"Under {min_group} people have some value of {quoted(names)}, so the draws would "
                "give away what else is true of them. Merge rare values and fit again or, for a "
                f"file that is guarded as the table is, lower {option('min_group')}."
            )


def _mismatch(table: Observations, people: int, means: dict[str, list[float]]) -> str | None:
    if table.counts.sum() != people:
        return f"it has {table.counts.sum():,.0f} people, not {people:,}"
    found = table.means
    for name, expected in means.items():
        if name not in found:
            return f"it has no column {name!r}"
        # This allows for the digits that a file of text keeps.
        margin = 1e-6 * abs(np.nan_to_num(table.values[name])).mean()
        if not np.allclose(found[name], expected, rtol=0, atol=margin):
            return f"its column {name!r} has another mean"
    return None
