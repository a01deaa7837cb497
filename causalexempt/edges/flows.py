"""Edge flow: what some parents pass to a node, as a distribution over its levels."""

import networkx as nx
import torch
from torch import Tensor

from causalexempt.edges.contraction import Scope, contract
from causalexempt.edges.network import Network


def edge_flow(network: Network, sources: Scope, target: str) -> Tensor:
    """softmax_x of sum_m' P(m') sum_z P(z | do(m')) [P(x | m, z) - P(x | m', z)].

    It has the axes of the target's table, with length 1 for the other parents z.
    """
    parents, table = network.parents[target], network.tables[target]
    own = [axis for axis, name in enumerate(parents) if name in sources]
    others = [axis for axis, name in enumerate(parents) if name not in sources]
    weights = _crossed(network, sources, target, own, others)[..., None]
    effect = _summed(_summed(weights, own) * table, others) - _summed(weights * table, own + others)
    return effect.softmax(-1)


def all_flows(network: Network, target: str) -> Tensor:
    """The joint flow of the fair parents, and then each sensitive one's, as ``(flow, *table)``."""
    parents = network.parents[target]
    fair = tuple(name for name in parents if name not in network.sensitive)
    sources = [fair, *((name,) for name in parents if name in network.sensitive)]
    table = network.tables[target]
    return torch.stack([edge_flow(network, own, target).expand_as(table) for own in sources])


def _crossed(
    network: Network, sources: Scope, target: str, own: list[int], others: list[int]
) -> Tensor:
    """P(m') P(z | do(m')). The two usual cases need no inference beyond the family's own."""
    parents, joint = network.parents[target], network.joints[target].sum(-1)
    rest = [parents[axis] for axis in others]
    if not any(network.parents[name] for name in sources):
        return joint
    if not any(set(sources) & nx.ancestors(network.graph, name) for name in rest):
        return _summed(joint, own) * _summed(joint, others)
    held = tuple(parents[axis] for axis in own)
    shares = _summed(joint, others).reshape([joint.shape[axis] for axis in own])
    return contract([(held, shares), *network.factors(network.ancestry(rest, held))], parents)


def _summed(table: Tensor, axes: list[int]) -> Tensor:
    # Torch reads an empty list as every axis.
    return table.sum(axes, keepdim=True) if axes else table
