"""The protected sites: which noise is theirs, and which groups they form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.grid import Grid, NotEnumerableError
from causalexempt.scm.program import Program, Values
from causalexempt.scm.sites import Latent
from causalexempt.scm.structure import moved_by
from causalexempt.scm.symbols import Rounding, symbols

MAX_GROUPS = 256
_MAX_SETTINGS = 2**22


@dataclass(frozen=True)
class Groups:
    """The values that the protected sites take jointly, each with its share of people."""

    values: Values
    shares: np.ndarray

    def __len__(self) -> int:
        return len(self.shares)

    def assign(self, group: np.ndarray) -> Values:
        """The intervention that puts each person in the given group."""
        return {name: value[group] for name, value in self.values.items()}


def protected_latents(
    program: Program, graph: nx.DiGraph, protected: Sequence[str], noise: np.ndarray
) -> tuple[Latent, ...]:
    """U_Z: the noise of the protected sites and of their ancestors."""
    upstream = set(protected).union(*(nx.ancestors(graph, name) for name in protected))
    found: list[Latent] = []
    for site in program.sites.values():
        if site.name in protected or (site.name in upstream and len(site.latents) == 1):
            found += site.latents
        elif site.name in upstream:
            # Only some components of a vector may lead to a protected site.
            drawn = [name for name in upstream - {site.name} if program.sites[name].latents]
            moved = moved_by(program, site.latents, noise, {}, {*protected, *drawn})
            found += [latent for latent, sites in moved.items() if sites]
    return tuple(found)


def confounded_sites(
    program: Program,
    graph: nx.DiGraph,
    protected: Sequence[str],
    own: Sequence[Latent],
    noise: np.ndarray,
    values: Values,
) -> dict[str, Latent]:
    """The sites that some of U_Z reaches other than through Z, each with one such latent."""
    outside = graph.subgraph(set(graph) - set(protected))
    suspects = [latent for latent in own if latent.site in outside]
    if not suspects:
        return {}
    held = {name: values[name] for name in protected}
    confounded: dict[str, Latent] = {}
    for latent, sites in moved_by(program, suspects, noise, held, list(outside)).items():
        if len(program.sites[latent.site].latents) == 1:
            sites = sites | nx.descendants(outside, latent.site)
        confounded |= dict.fromkeys(sites | {latent.site}, latent)
    return confounded


def enumerate_groups(
    program: Program, protected: Sequence[str], own: Sequence[Latent], rounding: Rounding
) -> Groups:
    """P(Z), exactly."""
    grid = Grid(program, own)

    def sweep() -> list[tuple[Values, np.ndarray]]:
        if grid.size > _MAX_SETTINGS:
            raise NotEnumerableError(
                f"The protected sites and their ancestors have over {_MAX_SETTINGS:,} settings."
            )
        chunks = grid.chunks(program.chunk)
        return [(grid.run(noise, {}, protected), weights) for _, noise, weights in chunks]

    runs = grid.settle(sweep)
    values = {name: np.concatenate([run[name] for run, _ in runs]) for name in protected}
    return tally_groups(values, np.concatenate([weights for _, weights in runs]), rounding)


def tally_groups(values: Values, weights: np.ndarray, rounding: Rounding) -> Groups:
    rows = np.hstack(list(values.values()))
    if np.isnan(rows).any():
        raise CausalExemptError(f"A protected site ({quoted(values)}) is NaN for some people.")
    _, first, group = np.unique(symbols(rows, rounding), return_index=True, return_inverse=True)
    if len(first) > MAX_GROUPS:
        raise CausalExemptError(
            f"The protected sites ({quoted(values)}) take more than {MAX_GROUPS} values together. "
            "Protect a site that puts them in bands instead."
        )
    if len(first) == 1:
        raise CausalExemptError(
            f"Everyone has the same value of {quoted(values)}, so there are no groups to compare."
        )
    order = np.lexsort(rows[first].T[::-1])
    shares = np.bincount(group, weights)[order]
    return Groups(
        {name: value[first[order]] for name, value in values.items()}, shares / shares.sum()
    )
