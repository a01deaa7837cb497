"""Cumulative unfairness, what bounds it, and what cutting each edge does to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite

import torch
from torch import Tensor

from causalexempt.edges.contraction import Factor, NodeTables, contract, with_gradient
from causalexempt.edges.network import Network
from causalexempt.errors import CausalExemptError
from causalexempt.results.edges import EdgeAnalysis


@dataclass(frozen=True)
class EdgeQuery:
    """How being in the group s moves the outcome y in a network.

    Attributes
    ----------
    group, outcome
        The code of each node's level.
    output
        The node that an audit of the network, or of its repair, takes as the output.
    """

    network: Network
    group: Mapping[str, int]
    outcome: Mapping[str, int]
    output: str

    @cached_property
    def other_shares(self) -> Tensor:
        """P(s'), but 0 at s."""
        shares = self.network.marginal(tuple(self.group)).clone()
        shares[tuple(self.group.values())] = 0
        return shares

    @cached_property
    def causes(self) -> NodeTables:
        """The tables that matter to the outcome, once the group is set."""
        return self.network.ancestry(self.outcome, self.group)

    def outcome_rate(self) -> float:
        return float(self._chance(self.network.ancestry(self.outcome)))

    def cumulative(self) -> float:
        """C = sum_s' P(s') [P(y | do(s)) - P(y | do(s'))]."""
        return float(self._cumulative(self.causes))

    def bound(self) -> float:
        """(1 - P(s)) sum_V max_{s', z} TV(P(V | s, z), P(V | s', z)), which is at least |C|."""
        distances = [
            (table - self._at(self.group, name, table)).abs().sum(-1).max() / 2
            for name, table in self.causes.items()
        ]
        return float(self.other_shares.sum() * sum(distances))

    def gains(self) -> list[float]:
        """|C| - |C after the cut| by edge. C is linear in each table, so one gradient serves."""
        before, slopes = with_gradient(self._cumulative, self.causes)
        behind = self.network.ancestry(self.group)
        gains = []
        for source, target in self.network.unfair_edges:
            repaired = self.network.cut([(source, target)])
            after = before
            if target in behind:
                # This cut moves P(s') too.
                after = replace(self, network=repaired).cumulative()
            elif target in slopes:
                change = repaired.tables[target] - self.causes[target]
                after += float((slopes[target] * change).sum())
            gains.append(abs(before) - abs(after))
        return gains

    def published_score(self, flows: NodeTables, unfairness: NodeTables) -> tuple[float, Tensor]:
        """Theorem 12's C_upper, which is no bound, and each edge's potential (Definition 14).

        Both arguments have a row for each unfair edge into a node. NaN if a probability in the
        denominator is 0.
        """

        def upper(weights: NodeTables) -> Tensor:
            tables = {}
            for name, table in self.network.tables.items():
                if name in self.group:
                    continue
                if name in weights:
                    # The sum never meets the cells of other outcomes, where P(v, pa) may be 0.
                    joint = self._at(self.outcome, name, self.network.joints[name])
                    table = torch.tensordot(weights[name], flows[name], 1).view(table.shape) / joint
                    table = table + self._at(self.group, name, table)
                tables[name] = table
            return self._chance(tables, (tuple(self.group), self.other_shares))

        score, slopes = with_gradient(upper, unfairness)
        potentials = torch.cat(list(slopes.values()))
        if not isfinite(score):
            return torch.nan, potentials * torch.nan
        if score > 0:
            return score, potentials
        return score, -potentials.abs()

    def _chance(self, tables: NodeTables, *weights: Factor) -> Tensor:
        """The sum of the product of the tables and the weights, over the worlds that have y."""
        evidence = [
            ((name,), torch.eye(len(self.network.levels[name])).double()[code])
            for name, code in self.outcome.items()
        ]
        return contract([*weights, *self.network.factors(tables), *evidence])

    def _cumulative(self, tables: NodeTables) -> Tensor:
        contrast = -self.other_shares
        contrast[tuple(self.group.values())] = self.other_shares.sum()
        return self._chance(tables, (tuple(self.group), contrast))

    def _at(self, codes: Mapping[str, int], name: str, table: Tensor) -> Tensor:
        """A node's table at these levels of its family, each as an axis of length 1."""
        for axis, node in enumerate(self.network.family(name)):
            if node in codes:
                table = table.narrow(axis, codes[node], 1)
        return table


def query_of(analysis: EdgeAnalysis) -> EdgeQuery:
    if not isinstance(analysis, EdgeAnalysis):
        raise CausalExemptError(
            f"Expected the result of ce.edges.analyze, not {type(analysis).__name__}."
        )
    return analysis.network
