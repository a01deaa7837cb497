"""Split the likelihood of a table into factors that share no hidden variable.

A factor's integral has few dimensions, and rows that agree on the few columns that it reads are
evaluated once. A hidden site with no observed descendant integrates to 1, and is left out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.likelihood.dependence import Dependence, columns_of, dependence, span
from causalexempt.scm.abduction import plan_abduction
from causalexempt.scm.equations import Column
from causalexempt.scm.model import Model
from causalexempt.scm.program import Values
from causalexempt.scm.symbols import row_codes

MAX_FACTORS = 512


@dataclass(frozen=True)
class Factor:
    """The density of some observed columns, given the observed columns that they read.

    Attributes
    ----------
    targets, inputs
        The columns whose density this is, and those together with their observed parents.
    summed, integrated
        Hidden discrete latents, each by its first column, and hidden continuous columns.
    solved, pivots
        Deterministic targets, and the hidden column that each is solved for.
    blocks
        Positions in ``solved`` that must be solved together.
    checked
        Deterministic targets with no noise of their own, which are either met or impossible.
    parameters
        The parameters that any of this reads.
    fault
        Why it has no smooth density, if it has none.
    """

    targets: tuple[Column, ...]
    inputs: tuple[Column, ...]
    summed: tuple[Column, ...]
    integrated: tuple[Column, ...]
    parameters: frozenset[str]
    solved: tuple[Column, ...] = ()
    pivots: tuple[Column, ...] = ()
    blocks: tuple[tuple[int, ...], ...] = ()
    checked: tuple[Column, ...] = ()
    fault: str | None = None

    @property
    def hidden(self) -> tuple[Column, ...]:
        return (*self.summed, *self.integrated, *self.pivots)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.targets))


@dataclass(frozen=True)
class Cases:
    """The distinct values ``(case, input)`` that a factor meets, and the case of each row."""

    factor: Factor
    table: np.ndarray
    rows: np.ndarray
    case: np.ndarray

    def totals(self, counts: np.ndarray) -> np.ndarray:
        return np.bincount(self.case, counts[self.rows])


_Key = tuple[frozenset[Column], frozenset[Column]]
# Copies of a model with other parameter values share its graph, and so share this work.
_STUDIED: WeakKeyDictionary[nx.DiGraph, tuple[Dependence, dict[_Key, Factor]]] = WeakKeyDictionary()


def dependence_of(model: Model) -> Dependence:
    if model.graph not in _STUDIED:
        _STUDIED[model.graph] = dependence(model), {}
    return _STUDIED[model.graph][0]


def factorise(model: Model, values: Values) -> list[Cases]:
    graph = dependence_of(model).graph
    cells = {c: values[c[0]][:, c[1]] for c in graph if c[0] in values}
    cells = {column: cell for column, cell in cells.items() if not np.isnan(cell).all()}
    if not cells:
        return []
    known = ~np.isnan(np.column_stack(list(cells.values())))
    for position, column in enumerate(cells):
        site = model.sites[column[0]]
        # A gap in a leaf only drops its own term, so it needs no pattern of its own.
        if site.latents and span(site) == 1 and not nx.descendants(graph, column) & cells.keys():
            known[:, position] = True
    pattern, masks = row_codes(known)
    patterns: dict[_Key, list[int]] = {}
    for index, mask in enumerate(masks):
        for key in _parts(model, {c for c, seen in zip(cells, mask, strict=True) if seen}):
            patterns.setdefault(key, []).append(index)
        if len(patterns) > MAX_FACTORS + len(cells):
            raise CausalExemptError(
                f"The missing cells fall in too many patterns: over {MAX_FACTORS} different "
                "integrals would be needed. Leave out the columns or rows with the most gaps."
            )
    found, factors = [], _STUDIED[model.graph][1]
    for key, indices in patterns.items():
        factor = factors[key] = factors.get(key) or _factor(model, *key)
        told = ~np.isnan([cells[column] for column in factor.targets]).all(axis=0)
        if (rows := np.flatnonzero(np.isin(pattern, indices) & told)).size:
            case, table = row_codes(np.column_stack([cells[c][rows] for c in factor.inputs]))
            found.append(Cases(factor, table, rows, case))
    return found


def _parts(model: Model, seen: set[Column]) -> Iterator[_Key]:
    """The observed and the hidden columns of each factor."""
    graph, sites = dependence_of(model).graph, model.sites
    links, pending = nx.Graph(), [column for column in graph if column in seen]
    links.add_nodes_from(pending)
    while pending:
        name, index = column = pending.pop()
        first = index - index % span(sites[name])
        mates = [(name, mate) for mate in range(first, first + span(sites[name]))]
        for other in [*mates, *(parent for parent in graph.pred[column] if parent not in seen)]:
            pending += [] if other in links else [other]
            links.add_edge(column, other)
    by_site: dict[str, set[Column]] = {}
    for part in nx.connected_components(links):
        site = sites[min(part & seen)[0]]
        noise = [name for name, _ in part - seen if sites[name].latents]
        plain = len(part & seen) == 1 and len(noise) == (not site.latents)
        # The program computes a vector at once, so its plain components are scored at once.
        if (
            plain
            and seen.issuperset(columns_of(site))
            and not any(sites[n].discrete for n in noise)
        ):
            by_site.setdefault(site.name, set()).update(part)
        else:
            yield frozenset(part & seen), frozenset(part - seen)
    yield from ((frozenset(part & seen), frozenset(part - seen)) for part in by_site.values())


def _factor(model: Model, seen: frozenset[Column], hidden: frozenset[Column]) -> Factor:
    found, sites = dependence_of(model), model.sites
    read = {parent for column in seen | hidden for parent in found.graph.pred[column]} - hidden
    drawn = [column for column in found.graph if column in hidden and sites[column[0]].latents]
    factor = Factor(
        targets=tuple(column for column in found.graph if column in seen),
        inputs=tuple(column for column in found.graph if column in seen | read),
        summed=tuple(c for c in drawn if sites[c[0]].discrete and not c[1] % span(sites[c[0]])),
        integrated=tuple(column for column in drawn if not sites[column[0]].discrete),
        parameters=frozenset().union(*(found.parameters[name] for name, _ in seen | hidden)),
    )
    for name, _ in (*factor.targets, *drawn):
        site = sites[name]
        if site.latents and not site.explainable:
            return _faulty(factor, name, "its transform is not one-to-one on a continuous base")
        if site.discrete and span(site) > 1 and {name} <= {n for n, _ in seen} & dict(drawn).keys():
            return _faulty(factor, name, "only part of its one-hot vector is given")
    if all(sites[name].latents for name, _ in seen):
        return factor
    return _with_equations(model, factor, hidden)


def _with_equations(model: Model, factor: Factor, hidden: Collection[Column]) -> Factor:
    """Choose the noise for which to solve each deterministic target."""
    found, sites = dependence_of(model), model.sites
    computed = [column for column in factor.targets if not sites[column[0]].latents]
    inner = found.graph.edge_subgraph(
        edge for edge in found.graph.out_edges(hidden) if edge[1] in {*hidden, *factor.targets}
    )
    reach = {c: len(nx.descendants(inner, c) & set(factor.targets)) for c in factor.integrated}
    by_row = {sites[name].rows.start + index: (name, index) for name, index in factor.integrated}
    plans = []
    # A column's own noise makes the best pivot: a shared latent's loading could pass through 0.
    for most in sorted(set(reach.values())):
        free = [sites[n].latents[i // span(sites[n])] for (n, i), r in reach.items() if r <= most]
        plans.append(plan_abduction(model.program, computed, [*dict.fromkeys(free)], factor.inputs))
        if not plans[-1].implied:
            break
    plan = min(plans, key=lambda plan: len(plan.implied), default=None)
    if plan and plan.irregular:
        return _faulty(factor, plan.irregular[0][0], "it is flat or turns back as its noise grows")
    factor = replace(factor, checked=plan.implied if plan else tuple(computed))
    for column in factor.checked:
        behind, pending = set(), [column]
        while pending:
            behind.add(current := pending.pop())
            if not sites[current[0]].latents:
                pending += [p for p in found.graph.pred[current] if p in hidden and p not in behind]
        if smooth := sorted({name for name, _ in behind & set(factor.integrated)}):
            reason = f"its value does not fix any one value of {quoted(smooth)}"
            return _faulty(factor, column[0], reason)
        read = [found.parameters[name] for name, _ in behind if not sites[name].latents]
        if model.program.vectorised and (
            free_read := set().union(*read) & set(model.free_parameters)
        ):
            reason = f"it depends on {quoted(sorted(free_read))} and has no continuous noise"
            return _faulty(factor, column[0], reason)
    if not plan or not plan.equations:
        return factor
    if not by_row.keys() >= set(plan.equations.pivots):
        return _faulty(factor, plan.equations.columns[0][0], "its noise is partly observed")
    pivots = tuple(by_row[row] for row in plan.equations.pivots)
    return replace(
        factor,
        integrated=tuple(column for column in factor.integrated if column not in pivots),
        solved=plan.equations.columns,
        pivots=pivots,
        blocks=tuple(map(tuple, plan.equations.blocks)),
    )


def _faulty(factor: Factor, name: str, reason: str) -> Factor:
    return replace(
        factor,
        fault=f"The mechanism of {name!r} cannot be inverted: {reason}. Write it as a pyro.sample "
        "site (a Bernoulli for a threshold), give it noise of its own that it rises or falls "
        "with, or leave its column out of the data.",
    )
