"""A user's graph, checked and put in causal order."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import networkx as nx

from causalexempt.errors import CausalExemptError, check_known

MAX_NODES = 200


def as_dag(graph: Any) -> nx.DiGraph:
    """A networkx graph or a list of ``(cause, effect)`` pairs, if it is directed and acyclic."""
    if isinstance(graph, nx.Graph):
        if not graph.is_directed():
            raise CausalExemptError(
                "graph is undirected, so it does not say what causes what. Use networkx.DiGraph."
            )
        nodes = list(graph)
        edges = list(graph.edges())
    else:
        edges = _pairs(graph)
        nodes = [name for edge in edges for name in edge]
    for name in nodes:
        if not isinstance(name, str | Integral) or name == "":
            raise CausalExemptError(
                f"graph: the node {name!r} is not a name. Name each node as its column is named."
            )
    dag = nx.DiGraph([(str(cause), str(effect)) for cause, effect in edges])
    dag.add_nodes_from(map(str, nodes))
    if not 0 < len(dag) <= MAX_NODES:
        raise CausalExemptError(
            f"graph has {len(dag):,} nodes, and must have from 1 to {MAX_NODES}."
        )
    check_acyclic(dag, "graph")
    return dag


def check_acyclic(graph: nx.DiGraph, shown: str) -> None:
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [cause for cause, _ in nx.find_cycle(graph)]
        raise CausalExemptError(
            f"{shown} has a cycle: {' -> '.join(map(repr, [*cycle, cycle[0]]))}. Remove or reverse "
            "one of those edges."
        )


def causal_order(dag: nx.DiGraph, protected: Sequence[str]) -> dict[str, list[str]]:
    """Each node's parents, causes first, whatever order the edges were given in.

    Each protected node also gets the earlier ones as parents, so that by the chain rule their
    joint distribution is free.
    """
    check_known(protected, list(dag), kind="node of the graph", argument="protected")
    order = list(
        nx.lexicographical_topological_sort(dag, lambda name: (name not in protected, name))
    )
    return {
        name: [
            earlier
            for earlier in order[:index]
            if dag.has_edge(earlier, name) or (earlier in protected and name in protected)
        ]
        for index, name in enumerate(order)
    }


def _pairs(edges: Any) -> list[Any]:
    if not isinstance(edges, Iterable) or isinstance(edges, str | bytes | Mapping):
        raise CausalExemptError(
            "graph must be a networkx.DiGraph or a list of (cause, effect) pairs, not "
            f"{type(edges).__name__}. ce.read_graph reads one from a file."
        )
    listed = list(edges)
    for edge in listed:
        if not isinstance(edge, tuple | list) or len(edge) != 2:
            raise CausalExemptError(f"graph: each edge is a pair (cause, effect), not {edge!r}.")
    return listed
