"""The protected sites: which noise is theirs, and which groups they form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.probes import moved_by, probe_noise, random_noise
from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.ancestry import with_ancestors, without
from causalexempt.scm.values.rounding import Rounding
from causalexempt.scm.values.sites import Latent, Values, noise_rows
from causalexempt.scm.values.symbols import symbols

MAX_GROUPS = 256
_MAX_SETTINGS = 2**22


@dataclass(frozen=True)
class Groups:
    """The values that the protected sites take jointly, each with its share of people."""

    values: Values
    shares: np.ndarray
    #: That of the protected columns, side by side.
    rounding: Rounding

    def __len__(self) -> int:
        return len(self.shares)

    def places(self, people: Values) -> np.ndarray:
        """Each person's group, or -1 if their protected values are missing or those of none."""
        if not self.values.keys() <= people.keys():
            return np.full(len(next(iter(people.values()), ())), -1)
        own, given = (
            np.hstack([one[name] for name in self.values]) for one in (self.values, people)
        )
        rows, inverse = np.unique(given, axis=0, return_inverse=True)
        same = (self.rounding.agrees(own, rows[:, None]) & ~np.isnan(rows[:, None])).all(-1)
        return np.where(same.any(1), same.argmax(1), -1)[inverse.ravel()]

    def assign(self, group: np.ndarray) -> Values:
        """The intervention that puts each person in the given group."""
        return {name: value[group] for name, value in self.values.items()}


def protected_latents(
    structure: StructuralModel, graph: nx.DiGraph, protected: Sequence[str]
) -> tuple[Latent, ...]:
    """U_Z: the noise of the protected sites and of their ancestors."""
    upstream = with_ancestors(graph, protected)
    found: list[Latent] = []
    for site in structure.sites.values():
        if site.name in protected or (site.name in upstream and len(site.latents) == 1):
            found += site.latents
        elif site.name in upstream:
            # Only some components of a vector may lead to a protected site.
            drawn = [name for name in upstream - {site.name} if structure.sites[name].latents]
            noise = probe_noise(structure, seed=0)
            moved = moved_by(structure, site.latents, noise, {}, {*protected, *drawn})
            found += [latent for latent, sites in moved.items() if sites]
    return tuple(found)


def confounded_sites(
    structure: StructuralModel,
    graph: nx.DiGraph,
    protected: Sequence[str],
    own: Sequence[Latent],
) -> dict[str, tuple[Latent, ...]]:
    """The sites that some of U_Z reaches other than through Z, each with those latents."""
    outside = without(graph, protected)
    suspects = [latent for latent in own if latent.site in outside]
    if not suspects:
        return {}
    noise = probe_noise(structure, seed=0)
    held = structure.run(noise, {}, protected)
    confounded: dict[str, tuple[Latent, ...]] = {}
    for latent, sites in moved_by(structure, suspects, noise, held, list(outside)).items():
        if len(structure.sites[latent.site].latents) == 1:
            sites = sites | nx.descendants(outside, latent.site)
        confounded |= {name: (*confounded.get(name, ()), latent) for name in sites | {latent.site}}
    return confounded


def fixed_shares(
    structure: StructuralModel, protected: Sequence[str], free: Sequence[Latent]
) -> dict[str, float]:
    """For each protected site, the share of people for whom no value of ``free`` changes it."""
    rng, (people, tries) = np.random.default_rng(0), (256, 64) if structure.vectorised else (16, 16)
    noise = np.repeat(random_noise(structure, people, rng)[:, :, None], tries, axis=2)
    # Far into the tails, so that a group which is merely rare still turns up.
    noise[noise_rows(free)] = 4 * rng.standard_normal((len(noise_rows(free)), people, tries)).clip(
        -2, 2
    )
    values = structure.run(noise, {}, protected)
    return {
        name: float((own == own[:, :1]).all(axis=(1, 2)).mean()) for name, own in values.items()
    }


def enumerate_groups(
    structure: StructuralModel,
    protected: Sequence[str],
    own: Sequence[Latent],
    rounding: Mapping[str, Rounding],
) -> Groups:
    """P(Z), exactly."""
    grid = Grid(structure, own)

    def sweep() -> list[tuple[Values, np.ndarray]]:
        if grid.size > _MAX_SETTINGS:
            raise NotEnumerableError(
                f"The protected sites and their ancestors have over {_MAX_SETTINGS:,} settings."
            )
        chunks = grid.chunks(structure.chunk)
        return [(grid.run(noise, {}, protected), weights) for _, noise, weights in chunks]

    runs = grid.settle(sweep)
    values = {name: np.concatenate([run[name] for run, _ in runs]) for name in protected}
    return tally_groups(values, np.concatenate([weights for _, weights in runs]), rounding)


def tally_groups(values: Values, weights: np.ndarray, rounding: Mapping[str, Rounding]) -> Groups:
    rows = np.hstack(list(values.values()))
    if np.isnan(rows).any():
        raise CausalExemptError(f"A protected site ({quoted(values)}) is NaN for some people.")
    joined = Rounding.joined(rounding[name] for name in values)
    codes = symbols(rows, joined)
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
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
    distinct = {name: value[first[order]] for name, value in values.items()}
    return Groups(distinct, shares / shares.sum(), joined)
