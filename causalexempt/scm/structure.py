"""What causes what, found by changing one thing at a time and watching the values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from torch import Tensor

from causalexempt.scm.discovery import differs, uniform_noise
from causalexempt.scm.handler import Call
from causalexempt.scm.program import InvalidWorldError, Program, Values
from causalexempt.scm.sites import Latent, noise_rows


def probe_noise(program: Program, seed: int) -> np.ndarray:
    """Noise for a small crowd in which people from the tails are over-represented."""
    rng = np.random.default_rng(seed)
    noise = uniform_noise(program, 512 if program.vectorised else max(96, program.seats), rng)
    tail = 10 ** (-4 * noise) / 2
    return np.select([(kind := rng.random(noise.shape)) < 0.1, kind > 0.9], [tail, 1 - tail], noise)


def causal_graph(
    program: Program, read: Mapping[str, Collection[str]], noise: np.ndarray, values: Values
) -> nx.DiGraph:
    """There is an edge where a mechanism reads a site, or changes when that site alone does."""
    graph = nx.DiGraph()
    graph.add_nodes_from(program.sites)
    graph.add_edges_from((a, b) for b, parents in read.items() for a in parents if a in graph)
    held = {name: np.nan_to_num(value) for name, value in values.items()}
    before = _fingerprints(program, noise, held)
    for parent in list(program.sites):
        after = _fingerprints(program, noise, held | {parent: _other_values(held[parent])})
        graph.add_edges_from(
            (parent, child)
            for child in after.keys() & before.keys()
            if child != parent and differs(before[child], after[child]).any()
        )
    graph.remove_edges_from(list(graph.in_edges(set(program.source.fixed) & set(graph))))
    ordered = nx.DiGraph()
    ordered.add_nodes_from(graph)
    ordered.add_edges_from((a, b) for b in graph for a in graph if graph.has_edge(a, b))
    return ordered


def moved_by(
    program: Program,
    latents: Sequence[Latent],
    noise: np.ndarray,
    do: Mapping[str, np.ndarray],
    sites: Collection[str],
) -> dict[Latent, set[str]]:
    """For each latent, the sites whose values change when it alone is drawn afresh."""
    before, moved = program.run(noise, do, sites), {}
    for latent in latents:
        changed, rows = noise.copy(), noise_rows([latent])
        changed[rows] = np.roll(noise[rows], 1, axis=1)
        after = program.run(changed, do, sites)
        moved[latent] = {name for name in sites if differs(before[name], after[name]).any()}
    return moved


def _other_values(values: np.ndarray) -> np.ndarray:
    """Give each person another value that the site takes, rare ones as often as common ones."""
    seen, own = np.unique(values, axis=0, return_inverse=True)
    shift = np.random.default_rng(0).integers(1, max(len(seen), 2), len(values))
    return seen[(own.ravel() + shift) % len(seen)]


def _fingerprints(program: Program, noise: np.ndarray, held: Values) -> Values:
    """What each mechanism would give, with every site held at the given value."""

    def visitor(
        uniform: Tensor, forced: Mapping[str, Tensor], out: dict[Any, Tensor]
    ) -> Callable[[Call], Tensor]:
        def visit(call: Call) -> Tensor:
            out[call.name] = call.flatten(call.law.fingerprint(program.noise_of(call, uniform)))
            return program.value(call, uniform, forced)

        return visit

    prints: Values = {}
    try:
        for people, out in program.visit(visitor, noise, held):
            for name, array in out.items():
                blank = np.full((noise.shape[1], array.shape[1]), np.nan)
                prints.setdefault(name, blank)[people] = array
    except InvalidWorldError:
        # The held values are a combination that the program never meets, and it rejects them.
        return {}
    return prints
