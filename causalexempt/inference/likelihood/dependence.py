"""Which columns and parameters each column's mechanism reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from causalexempt.scm.equations import Column
from causalexempt.scm.model import Model
from causalexempt.scm.program import Values
from causalexempt.scm.provenance import sites_read
from causalexempt.scm.sites import Site
from causalexempt.scm.structure import fingerprints, probe_noise


@dataclass(frozen=True)
class Dependence:
    """A model's graph, refined to the components of its sites.

    Attributes
    ----------
    parameters
        The free parameters that each site, or each parameter's prior, reads.
    crowd
        Some people's values, to stand in for sites that do not matter to a computation.
    """

    graph: nx.DiGraph
    parameters: Mapping[str, frozenset[str]]
    crowd: Values


def columns_of(site: Site) -> list[Column]:
    return [(site.name, index) for index in range(site.size)]


def span(site: Site) -> int:
    """How many of a site's columns one latent draws together."""
    return site.size // len(site.latents) if site.latents else 1


def dependence(model: Model) -> Dependence:
    program, sites = model.program, model.sites
    noise = probe_noise(program, seed=0)
    crowd = {name: np.nan_to_num(v) for name, v in program.run(noise, {}, sites).items()}
    graph = nx.DiGraph()
    graph.add_nodes_from(column for site in sites.values() for column in columns_of(site))
    names = list(sites)
    for position, parent in enumerate(names):
        # The graph of a program that branches may lack edges, so none is ruled out.
        children = list(model.graph[parent]) if program.vectorised else names[position + 1 :]
        vectors = [child for child in children if sites[parent].size * sites[child].size > 1]
        seen = _edges_seen(model, parent, vectors, noise, crowd) if program.vectorised else {}
        for child in children:
            every = product(columns_of(sites[parent]), columns_of(sites[child]))
            graph.add_edges_from(seen.get(child) or every)
    free, read = frozenset(program.parameters), sites_read(program)
    reads = {name: read.get(name, free) & free for name in (*sites, *free)}
    return Dependence(graph, reads if program.vectorised else dict.fromkeys(reads, free), crowd)


def _edges_seen(
    model: Model, parent: str, children: list[str], noise: np.ndarray, crowd: Values
) -> dict[str, list[tuple[Column, Column]]]:
    """Change one column at a time, and watch which of the children's mechanisms change."""
    if not children:
        return {}
    edges: dict[str, list[tuple[Column, Column]]] = {child: [] for child in children}
    before, step = fingerprints(model.program, noise, crowd), span(model.sites[parent])
    for start in range(0, model.sites[parent].size, step):
        other = crowd[parent].copy()
        other[:, start : start + step] = np.roll(other[:, start : start + step], 1, axis=0)
        after = fingerprints(model.program, noise, crowd | {parent: other})
        # A column that hardly varies in the crowd gets no fair test, and keeps all its edges.
        tested = (other != crowd[parent]).any(axis=1).mean() > 0.05 and before and after
        for child in children:
            site = model.sites[child]
            moved: Any = np.ones(site.size, bool)
            if tested:
                same = np.isclose(before[child], after[child], 1e-11, 1e-14, equal_nan=True)
                moved = ~same.all(axis=0).reshape(site.size // span(site), -1).all(axis=1)
                moved = moved.repeat(span(site))
            edges[child] += product(
                [(parent, index) for index in range(start, start + step)],
                [(child, int(index)) for index in np.flatnonzero(moved)],
            )
    return edges
