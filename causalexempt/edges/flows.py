"""Edge flow: what some parents pass to a node, as a distribution over its levels."""

from collections.abc import Collection

import torch
from torch import Tensor

from causalexempt.edges.contraction import contract
from causalexempt.edges.network import Network


def edge_flow(network: Network, sources: Collection[str], target: str) -> Tensor:
    """softmax_x of sum_m' P(m') sum_z P(z | do(m')) [P(x | m, z) - P(x | m', z)].

    It has the axes of the target's table, with length 1 for the other parents z.
    """
    parents = network.parents[target]
    others = [name for name in parents if name not in sources]

    def summed(table: Tensor, names: Collection[str]) -> Tensor:
        # Torch reads an empty list as every axis.
        return table.sum(list(map(parents.index, names)), keepdim=True) if names else table

    # The weights are P(m') P(z | do(m')). If the sources are roots, or do not cause z, these need
    # no inference beyond the family's own.
    weights = network.joints[target].sum(-1)
    if any(network.parents[name] for name in sources):
        shares = summed(weights, others)
        if network.ancestry(others).keys().isdisjoint(sources):
            weights = shares * summed(weights, sources)
        else:
            causes = network.factors(network.ancestry(others, sources))
            weights = contract([(parents, shares.expand_as(weights)), *causes], parents)
    weights = weights[..., None]
    table = network.tables[target]
    effect = summed(summed(weights, sources) * table, others) - summed(weights * table, parents)
    return effect.softmax(-1)


def all_flows(network: Network, target: str) -> Tensor:
    """The joint flow of the fair parents, and then each sensitive one's, as ``(flow, *table)``."""
    parents = network.parents[target]
    fair = [name for name in parents if name not in network.sensitive]
    sensitive = [[name] for name in parents if name in network.sensitive]
    flows = [edge_flow(network, sources, target) for sources in (fair, *sensitive)]
    return torch.stack([flow.expand_as(network.tables[target]) for flow in flows])
