"""The network of an SCM: its discrete sites, with each single-child latent summed out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from math import prod
from typing import Any

import networkx as nx
import numpy as np
import torch

from causalexempt.edges.network import MAX_LEVELS, Network, check_table_size
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.api import scm_of
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid
from causalexempt.scm.values.sites import Values, noise_rows
from causalexempt.scm.values.sobol import noise_in

_MOST_RUNS, _MOST_POINTS, _FEWEST_POINTS = 2**22, 2**16, 2**8
_MOST_AT_ONCE = 2**13


class Reading:
    """Which sites are nodes, and which are only noise.

    ``named`` are nodes whatever they look like. ``hidden`` had no column when the model was fitted.
    """

    def __init__(self, model: Model, named: Collection[str], hidden: Collection[str] = ()) -> None:
        graph, sites = scm_of(model).graph, model.sites
        kept = {*named, *model.protected, *model.levels, model.output} - set(hidden)
        kept |= set(model.features if model.predictor else ())
        loose = [n for n in sites if n not in kept and sites[n].latents and not graph.in_degree(n)]
        noise = {n for n in loose if n in hidden or not _is_listable(model, n)}
        for name in [*noise, *hidden]:
            if graph.out_degree(name) > 1:
                raise CausalExemptError(
                    f"Site {name!r} is a hidden confounder of {quoted(graph.successors(name))}. "
                    "The edge method needs every common cause to be an observed, discrete node."
                )
        # A coin is the noise of a deterministic child that has no other, and else a node.
        for name in loose:
            children = list(graph.successors(name))
            if len(children) == 1 and not sites[children[0]].latents:
                other_noise = set(graph.predecessors(children[0])) & noise
                if all(_is_listable(model, other) for other in other_noise):
                    noise.add(name)
        order = nx.lexicographical_topological_sort(graph, list(graph).index)
        self.parents = {
            name: tuple(p for p in graph.predecessors(name) if p not in noise)
            for name in order
            if name not in noise
        }
        self.summed = {
            name: [p for p in graph.predecessors(name) if p in noise] for name in self.parents
        }
        #: The most that a probability may be off, for each table that had to be integrated.
        self.errors: dict[str, float] = {}

    def network(self, model: Model) -> Network:
        values: dict[str, np.ndarray] = {}
        tables: dict[str, np.ndarray] = {}
        for name, parents in self.parents.items():
            site = model.sites.get(name)
            decided = name == model.output and bool(model.cuts or model.predictor)
            if decided and any(name in own for own in self.parents.values()):
                raise CausalExemptError(f"The output {name!r} has a threshold, so it must be last.")
            if (
                site
                and not decided
                and (site.size > 1 or (site.latents and not _is_listable(model, name)))
            ):
                raise _continuous(name)
            shape = [len(values[parent]) for parent in parents]
            check_table_size(name, prod(shape) * ((site and site.levels) or 2))
            if site and site.levels and site.latents and not (decided or self.summed[name]):
                values[name] = np.arange(site.levels, dtype=float)
            else:
                values[name], table = self._counted(model, name, values, decided)
                tables[name] = table.reshape(*shape, -1)
        tables |= self._read(model, [name for name in values if name not in tables], values)
        return Network(
            parents=self.parents,
            tables={name: torch.tensor(tables[name], dtype=torch.float64) for name in values},
            levels={name: _labels(model, name, own) for name, own in values.items()},
            sensitive=model.protected,
            unordered=frozenset(n for n, used in model.couplings.items() if used == "gumbel"),
        )

    def _read(self, model: Model, names: list[str], values: Values) -> dict[str, np.ndarray]:
        """Tables straight from the distributions. One run serves many sites, if it can."""
        together = nx.Graph()
        for name in names:
            together.update(nx.complete_graph(self.parents[name]))
        # Parents that share no child can share an axis of the grid.
        axis = nx.greedy_color(together)
        shape = [1] * (max(axis.values(), default=0) + 1)
        for parent, at in axis.items():
            shape[at] = max(shape[at], len(values[parent]))
        if prod(shape) > _MOST_AT_ONCE and len(names) > 1:
            halves = names[: len(names) // 2], names[len(names) // 2 :]
            return self._read(model, halves[0], values) | self._read(model, halves[1], values)
        grid = np.indices(shape).reshape(len(shape), -1)
        codes = {parent: grid[at] % len(values[parent]) for parent, at in axis.items()}
        do = {parent: values[parent][own][:, None] for parent, own in codes.items()}
        tables = {}
        for name, rows in _probabilities(model, names, do, grid.shape[1]).items():
            parents = self.parents[name]
            tables[name] = np.empty([len(values[node]) for node in (*parents, name)])
            tables[name][tuple(codes[parent] for parent in parents)] = rows if parents else rows[0]
        return tables

    def _counted(
        self, model: Model, name: str, values: Values, decided: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """A site's values, and its table from running it on each setting of its noise."""
        structure, parents = model.structure, self.parents[name]
        own = [model.sites[n] for n in (*self.summed[name], name) if n in model.sites]
        latents = [latent for site in own for latent in site.latents]
        count = prod(len(values[parent]) for parent in parents)
        settings = np.meshgrid(*(values[parent] for parent in parents), indexing="ij")

        def outcomes(run: Callable[..., Values], noise: np.ndarray) -> np.ndarray:
            if noise.shape[1] * count > _MOST_RUNS:
                raise CausalExemptError(
                    f"Site {name!r} has too many settings of its parents and noise to list."
                )
            do = {
                parent: np.repeat(setting.ravel(), noise.shape[1])[:, None]
                for parent, setting in zip(parents, settings, strict=True)
            }
            found = run(np.tile(noise, count), do, model.output_sources if decided else [name])
            return (model.decide(model.score(found)) if decided else found[name])[:, 0]

        if exact := all(site.finite for site in own if site.latents):
            grid = Grid(structure, latents)

            def sweep() -> tuple[np.ndarray, np.ndarray]:
                _, noise, weights = next(grid.chunks(_MOST_RUNS + 1))
                return outcomes(grid.run, noise), weights

            found, weights = grid.settle(sweep)
        else:
            points = int(
                np.clip(1 << (_MOST_RUNS // count // 8).bit_length(), _FEWEST_POINTS, _MOST_POINTS)
            )
            noise = noise_in(noise_rows(latents), structure.noise_size, points, [0])
            found, weights = outcomes(structure.run, noise), np.full(points, 1 / points)
        found = (
            (model.output_rounding if decided else model.rounding[name])[0]
            .snap(found)
            .reshape(count, -1)
        )
        levels = None if decided else model.sites[name].levels
        seen = np.union1d(found, np.arange(levels or 0))
        if len(seen) > MAX_LEVELS or np.isnan(seen).any():
            raise _continuous(name)
        table = np.stack([(found == value) @ weights for value in seen], 1)
        if not exact:
            half = np.stack([(found[:, : points // 2] == value).mean(1) for value in seen], 1)
            self.errors[name] = 2 * float(np.abs(half - table).max()) + 1 / points
        return seen, table


def _probabilities(model: Model, names: Sequence[str], do: Values, count: int) -> Values:
    """For each person, the probability of each level of these sites."""
    found = {}
    for name in names:
        levels = np.arange(model.sites[name].levels or 0, dtype=float)[:, None, None]
        asked = model.structure.ask(np.zeros((0, count)), do | {name: levels}, [(name, "log_prob")])
        found[name] = np.exp(asked[name, "log_prob"][..., 0].T)
    for name, rows in found.items():
        if not np.allclose(rows.sum(1), 1):
            raise CausalExemptError(
                f"Site {name!r} has no valid distribution for some combination of its parents. The "
                "edge method needs one for each, even if nobody has it."
            )
    return found


def _is_listable(model: Model, name: str) -> bool:
    return model.sites[name].finite or model.sites[name].levels is not None


def _continuous(name: str) -> CausalExemptError:
    return CausalExemptError(
        f"Site {name!r} is continuous, a vector, or has over {MAX_LEVELS} values. The edge method "
        "needs discrete nodes: replace it by its bands."
    )


def _labels(model: Model, name: str, values: np.ndarray) -> tuple[Hashable, ...]:
    numbers = [int(value) if value.is_integer() else value for value in values.tolist()]
    labels: Any = model.levels.get(name)
    if name == model.output and (model.cuts or model.predictor):
        labels = list(model.predictor.codes) if model.predictor else None
    return tuple(labels[number] if labels else number for number in numbers)
