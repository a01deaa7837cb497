"""The network of an SCM: its discrete sites, with each single-child latent summed out."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any

import networkx as nx
import numpy as np
import torch

from causalexempt.audits.query import plain_query
from causalexempt.edges.network import (
    DRAWS,
    MAX_LEVELS,
    EstimatedNetwork,
    Network,
    check_table_size,
)
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.api import scm_of
from causalexempt.scm.roles.assumptions import predictor_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid
from causalexempt.scm.values.sites import Values, noise_rows, take
from causalexempt.scm.values.sobol import noise_in

# Limits on work: the runs for one table, and the Sobol points for one of its rows.
_MAX_RUNS = 2**22
_POINTS_RANGE = (2**8, 2**16)


def of_model(subject: Any, named: Collection[str]) -> EstimatedNetwork:
    """Of an SCM or a posterior. The ``named`` sites are nodes, whatever they look like."""
    query = plain_query(subject)
    record = query.record
    model = query.model
    drawn = [name for name, site in model.sites.items() if site.latents]
    hidden = [name for name in drawn if record and name not in record.observations.values]
    tabulator = SiteTabulator(model, named, hidden)
    network = tabulator.network(model)
    notes = list(predictor_notes(model))
    method = "quadrature" if tabulator.errors else "exact"
    draws = []
    if record is not None:
        method = "posterior"
        notes += record.diagnostics.problems
        draws = [tabulator.network(query.at(draw).model) for draw in query.thinned(DRAWS)]
        means = {}
        for name, levels in network.levels.items():
            if any(other.levels[name] != levels for other in draws):
                raise CausalExemptError(
                    f"The values of {name!r} change with the parameters, so it is not discrete."
                )
            means[name] = torch.stack([other.tables[name] for other in draws]).mean(0)
        network = replace(network, tables=means)
    summed = list(chain(*tabulator.summed.values()))
    if summed:
        notes.append(f"{quoted(summed)} count as noise, each summed into its only child.")
    error = sum(tabulator.errors.values())
    if error:
        notes.append(
            f"The tables of {quoted(tabulator.errors)} were integrated to about {error:.1g}."
        )
    return EstimatedNetwork(network, method, draws, notes, error, model.output)


class SiteTabulator:
    """Makes the table of each site that is a node. ``hidden`` sites had no column in the fit.

    Attributes
    ----------
    parents, summed
        Each node's parents that are nodes, and those that are only noise.
    errors
        The most that a probability may be off, for each table that had to be integrated.
    """

    def __init__(self, model: Model, named: Collection[str], hidden: list[str]) -> None:
        graph = scm_of(model).graph
        kept = {*named, *model.protected, *model.levels, model.output}.difference(hidden)
        if model.predictor:
            kept.update(model.features)
        roots = [
            name
            for name, site in model.sites.items()
            if name not in kept and site.latents and not graph.in_degree(name)
        ]
        noise = {name for name in roots if name in hidden or not _is_listable(model, name)}
        for name in [*noise, *hidden]:
            if graph.out_degree(name) > 1:
                raise CausalExemptError(
                    f"Site {name!r} is a hidden confounder of {quoted(graph[name])}. The edge "
                    "method needs every common cause to be an observed, discrete node."
                )
        # A coin is the noise of a deterministic child that has no other, and else a node.
        for name in roots:
            children = list(graph[name])
            if len(children) == 1 and not model.sites[children[0]].latents:
                other_noise = noise.intersection(graph.pred[children[0]])
                if all(_is_listable(model, other) for other in other_noise):
                    noise.add(name)
        self.parents = {}
        self.summed = {}
        for name in nx.lexicographical_topological_sort(graph, list(graph).index):
            if name not in noise:
                self.parents[name] = tuple(site for site in graph.pred[name] if site not in noise)
                self.summed[name] = [site for site in graph.pred[name] if site in noise]
        self.errors: dict[str, float] = {}

    def network(self, model: Model) -> Network:
        values: Values = {}
        tables = {}
        for name, parents in self.parents.items():
            site = model.sites.get(name)
            levels = site and site.levels
            shape = [len(values[parent]) for parent in parents]
            check_table_size(name, prod(shape) * (levels or 2))
            decided = _is_decision(model, name)
            if decided and name in chain(*self.parents.values()):
                raise CausalExemptError(f"The output {name!r} has a threshold, so it must be last.")
            sampled = not decided and site and site.latents
            is_vector = not decided and site and site.size > 1
            if is_vector or (sampled and not _is_listable(model, name)):
                raise _continuous(name)
            # Each row of the table is one setting of the parents.
            grids = np.meshgrid(*(values[parent] for parent in parents), indexing="ij")
            rows = {
                parent: grid.reshape(-1, 1) for parent, grid in zip(parents, grids, strict=True)
            }
            if sampled and levels and not self.summed[name]:
                values[name] = np.arange(levels, dtype=float)
                table = _by_density(model, name, values[name], rows, prod(shape))
            else:
                values[name], table = self._by_running(model, name, rows, prod(shape))
            tables[name] = torch.tensor(table.reshape(*shape, -1)).contiguous()
        return Network(
            self.parents,
            tables,
            {name: _labels(model, name, values[name]) for name in values},
            model.protected,
            [name for name, coupling in model.couplings.items() if coupling == "gumbel"],
        )

    def _by_running(
        self, model: Model, name: str, rows: Values, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A site's values, and its table from running it on each setting of its noise."""
        decided = _is_decision(model, name)
        sites = [model.sites[site] for site in (*self.summed[name], name) if site in model.sites]
        latents = [latent for site in sites for latent in site.latents]

        def outcomes(run: Callable[..., Values], noise: np.ndarray) -> np.ndarray:
            if noise.shape[1] * count > _MAX_RUNS:
                raise CausalExemptError(
                    f"Site {name!r} has too many settings of its parents and noise to list."
                )
            do = take(rows, np.s_[:, None])
            if decided:
                return model.decide(model.score(run(noise, do, model.output_sources)))
            return run(noise, do, [name])[name]

        exact = all(site.finite for site in sites if site.latents)
        if exact:
            grid = Grid(model.structure, latents)
            [(runs, weights)] = grid.listed(
                lambda noise, weights: (outcomes(grid.run, noise), weights), _MAX_RUNS
            )
        else:
            points = int(np.clip(1 << (_MAX_RUNS // count // 8).bit_length(), *_POINTS_RANGE))
            noise = noise_in(noise_rows(latents), model.structure.noise_size, points, [0])
            runs = outcomes(model.structure.run, noise)
            weights = np.full(points, 1 / points)
        rounding = model.output_rounding if decided else model.rounding[name]
        runs = rounding[0].snap(runs.ravel()).reshape(count, -1)
        seen = np.unique(runs)
        if not decided:
            seen = np.union1d(seen, np.arange(model.sites[name].levels or 0))
        if len(seen) > MAX_LEVELS or np.isnan(seen).any():
            raise _continuous(name)
        table = np.stack([(runs == value) @ weights for value in seen], 1)
        if not exact:
            # The first half of the points show how far all of them may be off.
            half = np.stack([(runs[:, : points // 2] == value).mean(1) for value in seen], 1)
            self.errors[name] = 2 * float(np.abs(half - table).max()) + 1 / points
        return seen, table


def _by_density(
    model: Model, name: str, levels: np.ndarray, rows: Values, count: int
) -> np.ndarray:
    """A site's table, straight from its distribution."""
    question = (name, "log_prob")
    do = rows | {name: levels[:, None, None]}
    table = np.exp(model.structure.ask(np.zeros((0, count)), do, [question])[question][..., 0].T)
    if not np.allclose(table.sum(1), 1):
        raise CausalExemptError(
            f"Site {name!r} has no valid distribution for some combination of its parents. The "
            "edge method needs one for each, even if nobody has it."
        )
    return table


def _is_decision(model: Model, name: str) -> bool:
    return name == model.output and bool(model.cuts or model.predictor)


def _is_listable(model: Model, name: str) -> bool:
    return model.sites[name].finite or model.sites[name].levels is not None


def _continuous(name: str) -> CausalExemptError:
    return CausalExemptError(
        f"Site {name!r} is continuous, a vector, or has over {MAX_LEVELS} values. The edge method "
        "needs discrete nodes: replace it by its bands."
    )


def _labels(model: Model, name: str, values: np.ndarray) -> tuple[Hashable, ...]:
    labels: Any = model.levels.get(name)
    if _is_decision(model, name):
        labels = list(model.predictor.codes) if model.predictor else None
    if labels:
        return tuple(labels[int(value)] for value in values)
    return tuple(int(value) if value.is_integer() else value for value in values.tolist())
