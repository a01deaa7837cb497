"""A Bayesian network of discrete nodes, the flows along its edges, and the SCM that it is."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import pyro.distributions as dist
import torch
from torch import Tensor

from causalexempt.edges.contraction import Factor, NodeTables, Scope, contract, with_gradient
from causalexempt.errors import CausalExemptError
from causalexempt.scm.api import SCM, scm_of, with_roles
from causalexempt.scm.couplings.families import Categorical, GumbelMax
from causalexempt.scm.roles.building import from_mechanisms
from causalexempt.scm.structure.structural import Mechanism

Edge = tuple[str, str]

# Limits on work: a node's levels, its table's cells, and the networks behind an interval.
MAX_LEVELS = 64
MAX_TABLE_CELLS = 2**20
DRAWS = 100


@dataclass(frozen=True)
class Network:
    """Nodes come causes first. A node's table has an axis for each parent, and then its own.

    Attributes
    ----------
    unordered
        The nodes whose levels have no order, and which so get the Gumbel coupling.
    """

    parents: Mapping[str, Scope]
    tables: dict[str, Tensor]
    levels: Mapping[str, tuple[Hashable, ...]]
    sensitive: Scope
    unordered: Collection[str]

    @property
    def edges(self) -> list[Edge]:
        return [(parent, name) for name in self.parents for parent in self.parents[name]]

    @property
    def unfair_edges(self) -> list[Edge]:
        return [edge for edge in self.edges if edge[0] in self.sensitive]

    @property
    def targets(self) -> list[str]:
        """The nodes that have an unfair edge."""
        return list(dict.fromkeys(target for _, target in self.unfair_edges))

    def family(self, name: str) -> Scope:
        return (*self.parents[name], name)

    def factors(self, tables: NodeTables) -> list[Factor]:
        return [(self.family(name), table) for name, table in tables.items()]

    def ancestry(self, names: Iterable[str], held: Iterable[str] = ()) -> NodeTables:
        """The tables that matter to these nodes when ``held``, which are others, are set."""
        needed = set(names)
        for name in reversed(self.tables):
            if name in needed:
                needed |= set(self.parents[name]).difference(held)
        return {name: table for name, table in self.tables.items() if name in needed}

    def marginal(self, names: Scope) -> Tensor:
        return contract(self.factors(self.ancestry(names)), names)

    @cached_property
    def joints(self) -> NodeTables:
        """P(parents, node) for every node at once: a table times the total's gradient in it."""
        _, slopes = with_gradient(lambda tables: contract(self.factors(tables)), self.tables)
        return {name: self.tables[name] * slope for name, slope in slopes.items()}

    def flow(self, sources: Collection[str], target: str) -> Tensor:
        """What some parents m pass to a node x, as a distribution over its levels.

        It is softmax_x of sum_m' P(m') sum_z P(z | do(m')) [P(x | m, z) - P(x | m', z)]. It has the
        axes of the target's table, with length 1 for the other parents z.
        """
        parents = self.parents[target]
        others = [name for name in parents if name not in sources]

        def summed(table: Tensor, names: Collection[str]) -> Tensor:
            # Torch reads an empty list as every axis.
            return table.sum(list(map(parents.index, names)), keepdim=True) if names else table

        # The weights are P(m') P(z | do(m')). If the sources are roots, or do not cause z, these
        # need no inference beyond the family's own.
        weights = self.joints[target].sum(-1)
        if any(self.parents[name] for name in sources):
            shares = summed(weights, others).expand_as(weights)
            if self.ancestry(others).keys().isdisjoint(sources):
                weights = shares * summed(weights, sources)
            else:
                causes = self.factors(self.ancestry(others, sources))
                weights = contract([(parents, shares), *causes], parents)
        weights = weights[..., None]
        table = self.tables[target]
        effect = summed(summed(weights, sources) * table, others) - summed(weights * table, parents)
        return effect.softmax(-1)

    def flows(self, target: str) -> Tensor:
        """The joint flow of the fair parents, and then each sensitive one's: ``(flow, *table)``."""
        fair = [name for name in self.parents[target] if name not in self.sensitive]
        sensitive = [[name] for name in self.parents[target] if name in self.sensitive]
        flows = [self.flow(sources, target) for sources in (fair, *sensitive)]
        return torch.stack([flow.expand_as(self.tables[target]) for flow in flows])

    def cut(self, edges: Iterable[Edge]) -> Self:
        """Each source is averaged out of its target's table, by its own marginal."""
        tables = dict(self.tables)
        for source, target in edges:
            axis = self.parents[target].index(source)
            shares = self.joints[source].reshape(-1, len(self.levels[source])).sum(0)
            averaged = tables[target].movedim(axis, -1) @ shares
            tables[target] = averaged.unsqueeze(axis).expand_as(tables[target])
        return replace(self, tables=tables)

    def scm(self, output: str) -> SCM:
        """It has no output if a protected node has an unprotected cause, which audits refuse."""
        parents = {}
        tables = {}
        for name, table in self.tables.items():
            # A parent that does not move the table is left out.
            moving: list[str] = []
            for parent in self.parents[name]:
                if table.diff(dim=len(moving)).abs().le(1e-15).all():
                    table = table.select(len(moving), 0)
                else:
                    moving.append(parent)
            parents[name] = tuple(moving)
            tables[name] = table.contiguous()
        behind = replace(self, parents=parents).ancestry(self.sensitive)
        mechanisms = []
        for name, table in tables.items():
            # Only where it can differ from the monotone coupling, and is not the groups' noise.
            may_differ = parents[name] and table.shape[-1] > 2 and name not in behind
            coupling = GumbelMax if may_differ and name in self.unordered else Categorical
            mechanisms.append(Mechanism(name, parents[name], (), partial(_row, table), coupling))
        couplings = {name: "gumbel" if name in self.unordered else "monotone" for name in tables}
        model = from_mechanisms(mechanisms, self.sensitive, couplings, {}, {})
        named = {
            name: levels
            for name, levels in self.levels.items()
            if levels != tuple(range(len(levels)))
        }
        rooted = len(behind) == len(self.sensitive)
        return scm_of(with_roles(model, output if rooted else None, None, named, None))


@dataclass(frozen=True)
class EstimatedNetwork:
    """A network, and ``draws`` of others that show how far it may be off.

    Attributes
    ----------
    error
        How far integrating noise out may have moved any probability.
    """

    network: Network
    method: str
    draws: list[Network]
    notes: Sequence[str]
    error: float = 0.0
    output: str | None = None


def check_table_size(name: str, cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise CausalExemptError(
            f"The table of {name!r} would have {cells:,} cells, and the limit is "
            f"{MAX_TABLE_CELLS:,}. Give it fewer parents, or merge levels."
        )


def _row(table: Tensor, *parents: Tensor) -> dist.Categorical:
    return dist.Categorical(table[parents])
