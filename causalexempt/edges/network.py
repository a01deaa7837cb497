"""A Bayesian network of discrete nodes, and the SCM that it is."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import networkx as nx
import pyro.distributions as dist
import torch
from torch import Tensor

from causalexempt.edges.contraction import Factor, Scope, contract
from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.api import SCM, scm_of, with_roles
from causalexempt.scm.couplings.base import Categorical, GumbelMax
from causalexempt.scm.roles.building import from_mechanisms
from causalexempt.scm.structure.structural import Mechanism
from causalexempt.scm.values.ancestry import with_ancestors

Edge = tuple[str, str]

MAX_LEVELS = 64
MAX_TABLE_CELLS = 2**20


@dataclass(frozen=True)
class Network:
    """Nodes come causes first. A node's table has an axis for each parent, and then its own.

    Attributes
    ----------
    unordered
        The nodes whose levels have no order, and which so get the Gumbel coupling.
    """

    parents: Mapping[str, Scope]
    tables: Mapping[str, Tensor]
    levels: Mapping[str, tuple[Hashable, ...]]
    sensitive: Scope
    unordered: frozenset[str] = frozenset()

    @cached_property
    def graph(self) -> nx.DiGraph:
        graph = nx.DiGraph((parent, name) for name, own in self.parents.items() for parent in own)
        graph.add_nodes_from(self.parents)
        return graph

    @property
    def unfair_edges(self) -> list[Edge]:
        return [(k, name) for name, own in self.parents.items() for k in own if k in self.sensitive]

    def family(self, name: str) -> Scope:
        return (*self.parents[name], name)

    def factors(self, tables: Mapping[str, Tensor]) -> list[Factor]:
        return [(self.family(name), table) for name, table in tables.items()]

    def ancestry(self, names: Iterable[str], held: Collection[str] = ()) -> dict[str, Tensor]:
        """The tables that matter to these nodes when ``held`` are set by intervention."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            if (name := pending.pop()) not in found and name not in held:
                found.add(name)
                pending += self.parents[name]
        return {name: table for name, table in self.tables.items() if name in found}

    def marginal(self, names: Scope) -> Tensor:
        return contract(self.factors(self.ancestry(names)), names)

    @cached_property
    def joints(self) -> dict[str, Tensor]:
        """P(parents, node) for every node at once: a table times the total's gradient in it."""
        tables = {name: table.clone().requires_grad_() for name, table in self.tables.items()}
        with torch.enable_grad():
            slopes = torch.autograd.grad(contract(self.factors(tables)), list(tables.values()))
        return {name: self.tables[name] * slope for name, slope in zip(tables, slopes, strict=True)}

    def without(self, edge: Edge) -> Tensor:
        """The target's table once the source is averaged out by its own marginal."""
        source, target = edge
        return self._averaged(self.tables[target], source, target)

    def cut(self, edges: Iterable[Edge]) -> Network:
        tables = dict(self.tables)
        for source, target in edges:
            tables[target] = self._averaged(tables[target], source, target)
        return replace(self, tables=tables)

    def _averaged(self, table: Tensor, source: str, target: str) -> Tensor:
        axis, joint = self.parents[target].index(source), self.joints[source]
        shares = joint.reshape(-1, joint.shape[-1]).sum(0)
        return (table.movedim(axis, -1) @ shares).unsqueeze(axis).expand_as(table)

    def codes(self, given: Any, argument: str, among: Collection[str]) -> dict[str, int]:
        """The place of each named level. Words with no digits may be given by their place."""
        if not isinstance(given, Mapping) or not given:
            raise CausalExemptError(f"{argument} takes nodes with their levels: {{'sex': 'F'}}.")
        kind = "protected node" if argument == "group" else "unprotected node"
        check_known(given, list(among), kind=kind, argument=argument)
        found = {}
        for name, level in given.items():
            levels = self.levels[name]
            places = [i for i, own in enumerate(levels) if own == level or str(own) == str(level)]
            if not places and not any(map(str.isdigit, "".join(map(str, levels)))):
                places = [i for i in range(len(levels)) if str(i) == str(level)]
            if not places:
                raise CausalExemptError(
                    f"{argument}: {name!r} has no level {level!r}. Its levels are {quoted(levels)}."
                )
            found[name] = places[0]
        return found

    def scm(self, output: str) -> SCM:
        """It has no output if a protected node has an unprotected cause, which audits refuse."""
        parents, tables = {}, {}
        for name, table in self.tables.items():
            kept = [
                not table.diff(dim=axis).abs().le(1e-15).all() for axis in range(table.ndim - 1)
            ]
            parents[name] = tuple(p for p, on in zip(self.parents[name], kept, strict=True) if on)
            tables[name] = table[tuple(slice(None) if on else 0 for on in kept)].contiguous()
        rooted = all(set(parents[name]) <= set(self.sensitive) for name in self.sensitive)
        # Only where it can differ from the monotone coupling, and is not part of the groups' noise.
        graph = nx.DiGraph((parent, name) for name in tables for parent in (name, *parents[name]))
        behind = with_ancestors(graph, self.sensitive)
        gumbel = {n for n in self.unordered if parents.get(n) and tables[n].shape[-1] > 2} - behind
        mechanisms = [
            Mechanism(
                n, parents[n], (), partial(_row, own), GumbelMax if n in gumbel else Categorical
            )
            for n, own in tables.items()
        ]
        chosen = {name: "gumbel" if name in self.unordered else "monotone" for name in tables}
        model = from_mechanisms(mechanisms, tuple(self.sensitive), chosen, {}, {})
        levels = {name: own for name, own in self.levels.items() if own != tuple(range(len(own)))}
        return scm_of(with_roles(model, output if rooted else None, None, levels, None))


def check_table_size(name: str, cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise CausalExemptError(
            f"The table of {name!r} would have {cells:,} cells, and the limit is "
            f"{MAX_TABLE_CELLS:,}. Give it fewer parents, or merge levels."
        )


def _row(table: Tensor, *parents: Tensor) -> dist.Categorical:
    return dist.Categorical(table[parents])
