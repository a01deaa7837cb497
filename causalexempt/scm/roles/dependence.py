"""Which columns each column's mechanism reads."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.probes import differs, fingerprints, probe_noise
from causalexempt.scm.values.sites import Column, Values


@dataclass(frozen=True)
class Dependence:
    """A model's graph, refined to the components of its sites.

    Attributes
    ----------
    sample
        Some people's values, to stand in for sites that do not matter to a computation.
    """

    graph: nx.DiGraph
    sample: Values


def dependence_of(model: Model) -> Dependence:
    if Dependence not in model.cache:
        model.cache[Dependence] = _dependence(model)
    return model.cache[Dependence]


def _dependence(model: Model) -> Dependence:
    structure, sites, names = model.structure, model.sites, list(model.sites)
    noise = probe_noise(structure, seed=0)
    sample = {name: np.nan_to_num(v) for name, v in structure.run(noise, {}, sites).items()}
    graph = nx.DiGraph()
    graph.add_nodes_from(column for site in sites.values() for column in site.components)
    for position, parent in enumerate(names):
        # The graph of a program that branches may lack edges, so none is ruled out.
        children = list(model.graph[parent]) if structure.vectorised else names[position + 1 :]
        vectors = [child for child in children if sites[parent].size * sites[child].size > 1]
        seen = _edges_seen(model, parent, vectors, noise, sample) if structure.vectorised else {}
        for child in children:
            every = product(sites[parent].components, sites[child].components)
            graph.add_edges_from(seen.get(child) or every)
    return Dependence(graph, sample)


def _edges_seen(
    model: Model, parent: str, children: list[str], noise: np.ndarray, sample: Values
) -> dict[str, list[tuple[Column, Column]]]:
    """Change one column at a time, and watch which of the children's mechanisms change."""
    if not children:
        return {}
    edges: dict[str, list[tuple[Column, Column]]] = {child: [] for child in children}
    before, step = fingerprints(model.structure, noise, sample, children), model.sites[parent].span
    for start in range(0, model.sites[parent].size, step):
        other = sample[parent].copy()
        other[:, start : start + step] = np.roll(other[:, start : start + step], 1, axis=0)
        after = fingerprints(model.structure, noise, sample | {parent: other}, children)
        # A column that hardly varies in the sample gets no fair test, and keeps all its edges.
        tested = (other != sample[parent]).any(axis=1).mean() > 0.05 and before and after
        for child in children:
            site = model.sites[child]
            moved: Any = np.ones(site.size, bool)
            if tested:
                moved = differs(before[child], after[child]).reshape(site.size // site.span, -1)
                moved = moved.any(axis=1).repeat(site.span)
            edges[child] += product(
                [(parent, index) for index in range(start, start + step)],
                [(child, int(index)) for index in np.flatnonzero(moved)],
            )
    return edges
