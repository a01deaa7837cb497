"""Cumulative unfairness, what bounds it, and what cutting each edge does to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from causalexempt.edges.contraction import Factor, contract
from causalexempt.edges.network import Edge, Network


@dataclass(frozen=True)
class EdgeQuery:
    """The group s and the outcome y, as the code of each node's level."""

    group: Mapping[str, int]
    outcome: Mapping[str, int]

    def shares(self, network: Network) -> tuple[Tensor, Tensor]:
        """P(s'), and the table that is 1 at s."""
        shares = network.marginal(tuple(self.group))
        chosen = torch.zeros_like(shares)
        chosen[tuple(self.group.values())] = 1
        return shares, chosen

    def evidence(self, network: Network) -> list[Factor]:
        return [
            ((name,), (torch.arange(len(network.levels[name])) == code).double())
            for name, code in self.outcome.items()
        ]

    def at_group(self, network: Network, name: str, table: Tensor) -> Tensor:
        """A node's table with s in place of its parents in S."""
        for axis, parent in enumerate(network.parents[name]):
            if parent in self.group:
                table = table.narrow(axis, self.group[parent], 1)
        return table


def outcome_rate(network: Network, question: EdgeQuery) -> float:
    tables = network.ancestry(question.outcome)
    return float(contract([*network.factors(tables), *question.evidence(network)]))


def cumulative(network: Network, question: EdgeQuery) -> float:
    """C = sum_s' P(s') [P(y | do(s)) - P(y | do(s'))]."""
    return float(_cumulative(network, question, network.ancestry(question.outcome, question.group)))


def _cumulative(network: Network, question: EdgeQuery, tables: Mapping[str, Tensor]) -> Tensor:
    shares, chosen = question.shares(network)
    contrast = (tuple(question.group), chosen - shares)
    return contract([contrast, *network.factors(tables), *question.evidence(network)])


def bound(network: Network, question: EdgeQuery) -> float:
    """(1 - P(s)) sum_V max_{s', z} TV(P(V | s, z), P(V | s', z)), which is at least |C|."""
    shares, chosen = question.shares(network)
    distances = [
        (table - question.at_group(network, name, table)).abs().sum(-1).max() / 2
        for name, table in network.ancestry(question.outcome, question.group).items()
    ]
    return float((shares * (1 - chosen)).sum() * sum(distances))


def gains(network: Network, question: EdgeQuery) -> dict[Edge, float]:
    """|C| - |C after the cut|. C is linear in each table, so one gradient gives them all."""
    tables = network.ancestry(question.outcome, question.group)
    tables = {name: table.clone().requires_grad_() for name, table in tables.items()}
    with torch.enable_grad():
        value = _cumulative(network, question, tables)
        slopes = dict(zip(tables, torch.autograd.grad(value, list(tables.values())), strict=True))
    before, behind, found = float(value.detach()), network.ancestry(question.group), {}
    for edge in network.unfair_edges:
        target, after = edge[1], before
        if target in behind:
            # This cut moves P(s') too.
            after = cumulative(network.cut([edge]), question)
        elif target in slopes:
            after += float(
                (slopes[target] * (network.without(edge) - network.tables[target])).sum()
            )
        found[edge] = abs(before) - abs(after)
    return found


def published_score(
    network: Network,
    question: EdgeQuery,
    flows: Mapping[str, Tensor],
    unfairness: Mapping[str, Tensor],
) -> tuple[float, dict[str, Tensor]]:
    """Theorem 12's C_upper, which is no bound, and each edge's potential (Definition 14).

    Both arguments have a row for each unfair edge into a node. NaN if a probability in the
    denominator is 0.
    """
    weights = {name: own.clone().requires_grad_() for name, own in unfairness.items()}
    tables = {name: own for name, own in network.tables.items() if name not in question.group}
    shares, chosen = question.shares(network)
    with torch.enable_grad():
        for name in tables.keys() & weights.keys():
            ratios = flows[name] / _denominator(network, question, name)
            summed = torch.tensordot(weights[name], ratios, 1)
            tables[name] = question.at_group(network, name, summed) + summed
        others = (tuple(question.group), shares * (1 - chosen))
        score = contract([others, *network.factors(tables), *question.evidence(network)])
        slopes = [torch.zeros_like(own) for own in weights.values()]
        if score.requires_grad:
            slopes = list(torch.autograd.grad(score, [*weights.values()], materialize_grads=True))
    if not score.isfinite():
        return torch.nan, {name: own * torch.nan for name, own in unfairness.items()}
    potentials = (slope if score > 0 else -slope.abs() for slope in slopes)
    return float(score.detach()), dict(zip(weights, potentials, strict=True))


def _denominator(network: Network, question: EdgeQuery, name: str) -> Tensor:
    """P(v, pa), with 1 in the cells of other outcomes, which the sum never meets."""
    joint = network.joints[name]
    for axis, node in enumerate(network.family(name)):
        if node in question.outcome:
            joint = joint.narrow(axis, question.outcome[node], 1).expand_as(joint)
    return joint
