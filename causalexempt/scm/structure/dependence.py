"""What depends on what, found by changing one thing at a time and watching the values.

The trace says which sites a mechanism reads. Probes add what it cannot show: the components of a
vector, and edges that pass through Python or NumPy.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, compress, product

import networkx as nx
import numpy as np

from causalexempt.scm.structure.structural import StructuralModel, probe_noise
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import ROUNDING
from causalexempt.scm.values.sites import Column, Latent, Site, Values


def differs(first: np.ndarray, second: np.ndarray, error: float = ROUNDING) -> np.ndarray:
    """For each column, whether anyone's values differ by more than this share of the largest."""
    size = abs(first).max(axis=0, initial=0, where=np.isfinite(first))
    return ~np.isclose(first, second, 0, error * size, equal_nan=True).all(axis=0)


def edges_seen(structure: StructuralModel) -> Iterator[tuple[str, str]]:
    """Each site, with those whose mechanism changes when it alone does."""
    noise, sample = _sample(structure)
    before = _fingerprints(structure, noise, sample, sample)
    for parent, site in structure.sites.items():
        for values in _other_values(sample[parent], site.levels):
            after = _fingerprints(structure, noise, sample | {parent: values}, sample)
            yield from product([parent], _changed(before, after) - {parent})


def moved_by(
    structure: StructuralModel,
    latents: Sequence[Latent],
    sites: Collection[str],
    held: Collection[str] = (),
) -> Iterator[tuple[Latent, set[str]]]:
    """Each latent, with those ``sites`` whose mechanism changes when it alone is drawn afresh."""
    noise = probe_noise(structure, seed=0)
    do = structure.run(noise, {}, held)
    before = _fingerprints(structure, noise, do, sites)
    for latent in latents:
        redrawn = noise.copy()
        redrawn[latent.rows] = np.roll(noise[latent.rows], 1, axis=1)
        yield latent, _changed(before, _fingerprints(structure, redrawn, do, sites))


def column_graph(structure: StructuralModel, graph: nx.DiGraph) -> nx.DiGraph:
    """The graph of the sites, refined to their components.

    Each node has an ``example`` of its values, to stand in where it does not matter.
    """
    noise, sample = _sample(structure)
    refined = nx.DiGraph()
    for name, site in structure.sites.items():
        for column, example in zip(site.components, sample[name][0], strict=True):
            refined.add_node(column, example=example)

    def probed(parent: Site, child: Site) -> Iterator[tuple[Column, Column]]:
        """Change the columns of one latent at a time, and watch which of the child's change."""
        before = _fingerprints(structure, noise, sample, [child.name])
        for start in range(0, parent.size, parent.span):
            drawn = slice(start, start + parent.span)
            values = sample[parent.name].copy()
            values[:, drawn] = np.roll(values[:, drawn], 1, axis=0)
            after = _fingerprints(structure, noise, sample | {parent.name: values}, [child.name])
            moved = child.components
            # A column that hardly varies in the sample gets no fair test, and keeps all its edges.
            if before and after and (values != sample[parent.name]).any(axis=1).mean() > 0.05:
                changes = differs(before[child.name], after[child.name])
                by_latent = changes.reshape(child.size // child.span, -1).any(axis=1)
                moved = list(compress(moved, by_latent.repeat(child.span)))
            yield from product(parent.components[drawn], moved)

    # The graph of a program that branches may lack edges, so none is ruled out.
    for pair in graph.edges if structure.vectorised else combinations(structure.sites, 2):
        parent, child = (structure.sites[name] for name in pair)
        edges = []
        if structure.vectorised and parent.size * child.size > 1:
            edges = list(probed(parent, child))
        refined.add_edges_from(edges or product(parent.components, child.components))
    return refined


def _sample(structure: StructuralModel) -> tuple[np.ndarray, Values]:
    """The noise and the values of the people who are probed."""
    noise = probe_noise(structure, seed=0)
    values = structure.run(noise, {}, structure.sites)
    return noise, {name: np.nan_to_num(value) for name, value in values.items()}


def _fingerprints(
    structure: StructuralModel, noise: np.ndarray, held: Values, sites: Collection[str]
) -> Values:
    """Numbers that change with each site's mechanism, when some sites are held."""
    try:
        answers = structure.ask(noise, held, [(name, "fingerprint") for name in sites])
    except InvalidWorldError:
        # The held values are a combination that the program never meets, and it rejects them.
        return {}
    return {name: value for (name, _), value in answers.items() if not np.isnan(value).all()}


def _changed(before: Values, after: Values) -> set[str]:
    return {name for name in after if name in before and differs(before[name], after[name]).any()}


def _other_values(values: np.ndarray, levels: int | None) -> Iterator[np.ndarray]:
    """Give each person another value that the site takes, rare ones as often as common ones."""
    seen, codes = np.unique(values, axis=0, return_inverse=True)
    shift = np.random.default_rng(0).integers(1, max(len(seen), 2), len(values))
    yield seen[(codes.ravel() + shift) % len(seen)]
    if levels and values.shape[1] == 1 and len(seen) < levels:
        yield np.resize(np.setdiff1d(np.arange(levels), seen), values.shape).astype(float)
