"""What causes what, found by changing one thing at a time and watching the values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from torch import Tensor

from causalexempt.scm.discovery import differs, random_noise
from causalexempt.scm.handler import Call
from causalexempt.scm.program import InvalidWorldError, Program, Values
from causalexempt.scm.sites import Latent, noise_rows


def probe_noise(program: Program, seed: int) -> np.ndarray:
    """Noise for a small crowd in which people from the tails are over-represented."""
    rng = np.random.default_rng(seed)
    noise = random_noise(program, 512 if program.vectorised else max(96, program.seats), rng)
    return np.clip(np.where(rng.random(noise.shape) < 0.2, 2.5 * noise, noise), -4, 4)


def causal_graph(
    program: Program, read: Mapping[str, Collection[str]], noise: np.ndarray, values: Values
) -> nx.DiGraph:
    """There is an edge where a mechanism reads a site, or changes when that site alone does."""
    graph = nx.DiGraph()
    graph.add_nodes_from(program.sites)
    graph.add_edges_from((a, b) for b in program.sites for a in read.get(b, ()) if a in graph)
    held = {name: np.nan_to_num(value) for name, value in values.items()}
    before = fingerprints(program, noise, held)
    for parent in list(program.sites):
        for other in _other_values(held[parent], program.sites[parent].levels):
            after = fingerprints(program, noise, held | {parent: other})
            graph.add_edges_from((parent, child) for child in _changed(before, after) - {parent})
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
    """For each latent, the sites whose mechanism changes when it alone is drawn afresh."""
    before, moved = fingerprints(program, noise, dict(do)), {}
    for latent in latents:
        changed, rows = noise.copy(), noise_rows([latent])
        changed[rows] = np.roll(noise[rows], 1, axis=1)
        moved[latent] = _changed(before, fingerprints(program, changed, dict(do))) & set(sites)
    return moved


def _changed(before: Values, after: Values) -> set[str]:
    return {
        name for name in after.keys() & before.keys() if differs(before[name], after[name]).any()
    }


def _other_values(values: np.ndarray, levels: int | None) -> Iterator[np.ndarray]:
    """Give each person another value that the site takes, rare ones as often as common ones."""
    seen, own = np.unique(values, axis=0, return_inverse=True)
    shift = np.random.default_rng(0).integers(1, max(len(seen), 2), len(values))
    yield seen[(own.ravel() + shift) % len(seen)]
    if levels and values.shape[1] == 1 and len(seen) < levels:
        yield np.resize(np.setdiff1d(np.arange(levels), seen), values.shape).astype(float)


def fingerprints(program: Program, noise: np.ndarray, held: Values) -> Values:
    """What each mechanism would give, with every site held at the given value."""

    def visitor(
        normal: Tensor, forced: Mapping[str, Tensor], out: dict[Any, Tensor]
    ) -> Callable[[Call], Tensor]:
        def visit(call: Call) -> Tensor:
            out[call.name] = call.flatten(call.law.fingerprint(program.noise_of(call, normal)))
            return program.value(call, normal, forced)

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
