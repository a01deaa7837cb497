"""The network of a DAG and a table: each node's frequencies given its parents."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import torch

from causalexempt.edges.network import (
    DRAWS,
    MAX_LEVELS,
    EstimatedNetwork,
    Network,
    check_table_size,
)
from causalexempt.errors import CausalExemptError, as_names, check_known, one_name, option, quoted
from causalexempt.estimates.contrast import level_name
from causalexempt.tables.cells import Cells, column_names, read_cells
from causalexempt.tables.dag import as_dag, causal_order
from causalexempt.tables.numbers import read_bins
from causalexempt.tables.source import find_column


def of_table(
    graph: Any,
    data: Any,
    seed: int,
    protected: str | Iterable[str],
    counts: str | None,
    bins: Mapping[str, Any] | None,
    smoothing: float,
    missing: str,
) -> EstimatedNetwork:
    """The draws are from the Bayesian bootstrap, in which an empty cell stays empty."""
    dag = as_dag(graph)
    if not isinstance(smoothing, Real) or not 0 <= smoothing < math.inf:
        raise CausalExemptError(f"smoothing must be a count of 0 or more, not {smoothing!r}.")
    if counts is not None:
        counts = one_name(counts, "counts")
    _check_observed(dag, column_names(data))
    cells = read_cells(
        data,
        dict.fromkeys(dag, "graph"),
        counts=counts,
        bands=read_bins(bins, list(dag)),
        missing=missing,
    )
    sensitive = as_names(protected, "protected")
    parents = {
        name: tuple(cause for cause in causes if dag.has_edge(cause, name))
        for name, causes in causal_order(dag, sensitive).items()
    }
    levels = {}
    for name, column in cells.frame.items():
        levels[name] = tuple(column.cat.categories.tolist())
        # A missing value that was kept has the code -1, which is the last level.
        if column.hasnans:
            levels[name] += (level_name(None),)
    unordered = [name for name in dag if len(levels[name]) > 2 and cells.kinds[name] == "labels"]
    tallies = {name: _tally(cells, [*parents[name], name], levels, smoothing) for name in parents}

    def network(weigh: Callable[[np.ndarray], np.ndarray]) -> Network:
        tables = {}
        for name, tally in tallies.items():
            weights = weigh(tally)
            tables[name] = torch.tensor(weights / weights.sum(-1, keepdims=True))
        return Network(parents, tables, levels, sensitive, unordered)

    rng = np.random.default_rng(seed)
    draws = [network(lambda tally: rng.gamma(tally) + 1e-300 * (tally > 0)) for _ in range(DRAWS)]
    notes = list(cells.notes)
    if smoothing:
        notes.append(f"{smoothing:g} was added to every count.")
    return EstimatedNetwork(network(np.asarray), "table", draws, notes)


def _tally(
    cells: Cells, family: list[str], levels: Mapping[str, tuple[Any, ...]], smoothing: float
) -> np.ndarray:
    """The people at each combination of the levels of a node's parents, and then of the node."""
    *parents, name = family
    shape = [len(levels[node]) for node in family]
    if shape[-1] > MAX_LEVELS:
        raise CausalExemptError(
            f"Column {name!r} has {shape[-1]:,} values, and the edge method needs discrete nodes "
            f"of at most {MAX_LEVELS}. Cut it with {option('bins')}."
        )
    check_table_size(name, math.prod(shape))
    tally = np.full(shape, float(smoothing))
    np.add.at(tally, tuple(cells.frame[node].cat.codes for node in family), cells.people)
    if not tally.sum(-1).all():
        unseen = zip(parents, np.argwhere(tally.sum(-1) == 0)[0], strict=True)
        shown = ", ".join(f"{node} = {levels[node][code]!r}" for node, code in unseen)
        raise CausalExemptError(
            f"Nobody has {shown}, so the table of {name!r} has a gap. Set {option('smoothing')} "
            "to 1 to add a person to every cell, or merge levels."
        )
    return tally


def _check_observed(dag: nx.DiGraph, columns: list[str]) -> None:
    for name in dag:
        if not find_column(columns, name) and dag.out_degree(name) > 1:
            advice = (
                f" Without one it is a hidden confounder of {quoted(dag.successors(name))}, which "
                "the edge method cannot take."
            )
            check_known([name], columns, kind="column", argument="graph", advice=advice)
