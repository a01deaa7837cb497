"""Sets of sites that are related in a model's graph."""

from collections.abc import Collection

import networkx as nx


def with_ancestors(graph: nx.DiGraph, sites: Collection[str]) -> set[str]:
    """The sites and all of their ancestors."""
    return set(sites).union(*(nx.ancestors(graph, name) for name in sites))


def descendants(graph: nx.DiGraph, sites: Collection[str]) -> set[str]:
    """The sites that descend from any of these."""
    return set().union(*(nx.descendants(graph, name) for name in sites))


def without(graph: nx.DiGraph, sites: Collection[str]) -> nx.DiGraph:
    """A view of the graph in which every path through these sites is blocked."""
    return graph.subgraph(set(graph) - set(sites))
