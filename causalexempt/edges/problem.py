"""What was asked of the edge method, checked once, whatever the network came from."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import torch

from causalexempt.audits.draws import Draws
from causalexempt.audits.query import unpacked
from causalexempt.edges.frequencies import Frequencies, check_observed
from causalexempt.edges.measures import EdgeQuery
from causalexempt.edges.network import Network
from causalexempt.edges.programs import Reading
from causalexempt.errors import CausalExemptError, check_known, one_name, quoted
from causalexempt.results.edges import EdgeAnalysis
from causalexempt.scm.roles.assumptions import predictor_notes
from causalexempt.tables.cells import column_names, read_cells
from causalexempt.tables.dag import as_dag
from causalexempt.tables.numbers import read_bins

_DRAWS = 100


@dataclass(frozen=True)
class NetworkSource:
    """A network, and others that show how far it may be off.

    Attributes
    ----------
    error
        How far integrating noise out may have moved any probability.
    """

    network: Network
    method: str
    draws: Sequence[Network] = ()
    error: float = 0.0
    output: str | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class EdgeProblem:
    network: Network
    question: EdgeQuery
    mapping: str
    critical: tuple[str, ...]
    output: str
    seed: int

    @staticmethod
    def of(analysis: EdgeAnalysis) -> EdgeProblem:
        if not isinstance(analysis, EdgeAnalysis):
            raise CausalExemptError(
                f"Expected the result of ce.edges.analyze, not {type(analysis).__name__}."
            )
        return analysis.network

    @property
    def targets(self) -> list[str]:
        """The nodes that have an unfair edge."""
        return list(dict.fromkeys(target for _, target in self.network.unfair_edges))


def problem_of(
    source: NetworkSource,
    group: Mapping[str, Hashable],
    outcome: Mapping[str, Hashable],
    mapping: str,
    critical: tuple[str, ...],
    seed: int,
) -> EdgeProblem:
    network = source.network
    others = [name for name in network.parents if name not in network.sensitive]
    question = EdgeQuery(
        network.codes(group, "group", network.sensitive), network.codes(outcome, "outcome", others)
    )
    check_known(critical, list(network.parents), kind="node", argument="critical")
    if not network.unfair_edges:
        raise CausalExemptError(f"No edge leaves {quoted(network.sensitive)}, so none is unfair.")
    return EdgeProblem(
        network, question, mapping, critical, source.output or next(iter(outcome)), seed
    )


def source_of(
    subject: Any, named: Collection[str], data: Any, seed: int, **table: Any
) -> NetworkSource:
    if data is not None:
        return of_table(subject, data, seed, **table)
    if isinstance(subject, nx.Graph | list | tuple):
        raise CausalExemptError("A graph needs its table: pass data=.")
    if given := [name for name, value in table.items() if value]:
        raise CausalExemptError(f"{given[0]} is for a graph with data=. An SCM carries its own.")
    return of_model(subject, named)


def of_model(subject: Any, named: Collection[str]) -> NetworkSource:
    record, model = unpacked(subject)
    model.check_fitted()
    drawn = [name for name, site in model.sites.items() if site.latents]
    hidden = [name for name in drawn if record and name not in record.observations.values]
    reading = Reading(model, named, hidden)
    network, draws, notes = reading.network(model), [], list(predictor_notes(model))
    if record is not None:
        notes += record.diagnostics.problems
        chosen = [own.parameters for own in Draws.of(record, _DRAWS).draws]
        draws = [reading.network(model.with_parameters(own)) for own in chosen]
        if odd := [
            n for n in network.levels if any(d.levels[n] != network.levels[n] for d in draws)
        ]:
            raise CausalExemptError(
                f"The values of {quoted(odd)} change with the parameters, so it is not discrete."
            )
        mean = {n: torch.stack([d.tables[n] for d in draws]).mean(0) for n in network.tables}
        network = replace(network, tables=mean)
    if summed := [name for own in reading.summed.values() for name in own]:
        notes.append(f"{quoted(summed)} count as noise, each summed into its only child.")
    if error := sum(reading.errors.values()):
        notes.append(
            f"The tables of {quoted(reading.errors)} were integrated to about {error:.1g}."
        )
    method = "posterior" if draws else "quadrature" if error else "exact"
    return NetworkSource(network, method, draws, error, model.output, notes)


def of_table(
    graph: Any,
    data: Any,
    seed: int,
    *,
    protected: str | Iterable[str] | None,
    counts: str | None,
    bins: Mapping[str, Any] | None,
    smoothing: float,
    missing: str = "error",
    **reading: Any,
) -> NetworkSource:
    nodes = list(as_dag(graph))
    counts = None if counts is None else one_name(counts, "counts")
    check_observed(graph, column_names(data, **reading))
    bands = read_bins(bins, nodes)
    cells = read_cells(
        data, dict.fromkeys(nodes, "graph"), counts=counts, bands=bands, missing=missing, **reading
    )
    counted, rng = (
        Frequencies(graph, cells, protected or (), smoothing),
        np.random.default_rng(seed),
    )
    notes = list(cells.notes)
    if smoothing:
        notes.append(f"{smoothing:g} was added to every count.")
    return NetworkSource(
        counted.network(), "table", [counted.network(rng) for _ in range(_DRAWS)], notes=notes
    )
