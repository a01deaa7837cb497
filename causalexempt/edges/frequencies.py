"""The network of a DAG and a table: each node's frequencies given its parents."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch

from causalexempt.edges.network import MAX_LEVELS, Network, check_table_size
from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.estimates.contrast import level_name
from causalexempt.tables.cells import Cells
from causalexempt.tables.dag import as_dag, causal_order
from causalexempt.tables.options import option
from causalexempt.tables.source import find_column


class Frequencies:
    levels: dict[str, tuple[Any, ...]]
    unordered: frozenset[str]
    counts: dict[str, np.ndarray]

    def __init__(
        self, graph: Any, cells: Cells, protected: str | Iterable[str], smoothing: float
    ) -> None:
        dag, frame = as_dag(graph), cells.frame
        self.sensitive = as_names(protected, "protected")
        self.parents = {
            name: tuple(parent for parent in parents if dag.has_edge(parent, name))
            for name, parents in causal_order(dag, self.sensitive).items()
        }
        if not isinstance(smoothing, Real) or not 0 <= smoothing < math.inf:
            raise CausalExemptError(f"smoothing must be a count of 0 or more, not {smoothing!r}.")
        # A missing value that was kept has the code -1, which is the last level.
        self.levels = {
            name: (*column.cat.categories.tolist(), *([level_name(None)] if column.hasnans else []))
            for name, column in frame.items()
        }
        self.unordered = frozenset(
            name
            for name, levels in self.levels.items()
            if len(levels) > 2 and cells.kinds[name] == "labels"
        )
        self.counts = {}
        for name, parents in self.parents.items():
            if len(self.levels[name]) > MAX_LEVELS:
                raise CausalExemptError(
                    f"Column {name!r} has {len(self.levels[name]):,} values, and the edge method "
                    f"needs discrete nodes of at most {MAX_LEVELS}. Cut it with {option('bins')}."
                )
            shape = [len(self.levels[node]) for node in (*parents, name)]
            check_table_size(name, math.prod(shape))
            counts = np.full(shape, float(smoothing))
            np.add.at(counts, tuple(frame[n].cat.codes for n in (*parents, name)), cells.people)
            if not counts.sum(-1).all():
                unseen = zip(parents, np.argwhere(counts.sum(-1) == 0)[0], strict=True)
                shown = ", ".join(f"{node} = {self.levels[node][at]!r}" for node, at in unseen)
                raise CausalExemptError(
                    f"Nobody has {shown}, so the table of {name!r} has a gap. Set "
                    f"{option('smoothing')} to 1 to add a person to every cell, or merge levels."
                )
            self.counts[name] = counts

    def network(self, rng: np.random.Generator | None = None) -> Network:
        """With ``rng``, a draw of the Bayesian bootstrap. An empty cell stays empty."""
        tables = {}
        for name, counts in self.counts.items():
            weights = counts if rng is None else rng.gamma(counts) + 1e-300 * (counts > 0)
            tables[name] = torch.tensor(weights / weights.sum(-1, keepdims=True))
        return Network(self.parents, tables, self.levels, self.sensitive, self.unordered)


def check_observed(graph: Any, columns: Iterable[str]) -> None:
    dag, known = as_dag(graph), list(columns)
    for name in dag:
        if not find_column(known, name) and dag.out_degree(name) > 1:
            try:
                check_known([name], known, kind="column", argument="graph")
            except CausalExemptError as error:
                raise CausalExemptError(
                    f"{error} Without one it is a hidden confounder of "
                    f"{quoted(dag.successors(name))}, which the edge method cannot take."
                ) from None
