"""``ce.fit_graph``: a fitted model from a DAG and a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx

from causalexempt.clock import deadline_in
from causalexempt.errors import check_known, check_whole
from causalexempt.inference.fit import METHODS, fit_model
from causalexempt.inference.graphs.mechanisms import build
from causalexempt.inference.graphs.planning import plan
from causalexempt.inference.posterior import Posterior


def fit_graph(
    graph: nx.DiGraph | Iterable[tuple[str, str]],
    data: Any,
    *,
    protected: str | Iterable[str] = (),
    output: str | None = None,
    threshold: float | Sequence[float] | None = None,
    mechanisms: str | Mapping[str, str | Sequence[Any]] | None = None,
    counts: str | None = None,
    latent: str | Iterable[str] = (),
    method: str = "auto",
    seed: int = 0,
    time_limit: float | None = None,
) -> Posterior:
    """Give each column a mechanism that suits it, and fit them all. ``notes`` lists the choices.

    Parameters
    ----------
    graph
        A ``networkx.DiGraph``, or ``(cause, effect)`` pairs. Each node is a column of ``data``,
        or is ``latent``.
    data
        A frame with a row for each person. Cells may be missing.
    protected
        The columns that form the groups. Their joint distribution is fitted, edges or none.
    output, threshold
        The column to audit, and one cut or several on it. Leave them out to attach a trained
        model with ``with_predictor``.
    mechanisms
        ``"linear"`` or ``"flexible"`` for every column, or a dict by column. An entry is a kind
        (``"continuous"``, ``"positive"``, ``"zero-inflated"``, ``"share"``, ``"count"``,
        ``"binary"``, ``"ordered"`` or ``"categorical"``), a form, both (``"linear count"``), or a
        list of ordered levels.
    counts
        A column that says how many people each row stands for.
    latent
        Nodes that nobody measured. Each is standard normal, with no causes and two children or
        more, of which one is made to rise with it.
    method, seed, time_limit
        As for ``ce.fit``.

    Returns
    -------
    Posterior
    """
    seed, end = check_whole(seed, "seed"), deadline_in(time_limit)
    check_known([method], METHODS, kind="method", argument="method")
    planned = plan(
        graph,
        data,
        protected=protected,
        output=output,
        threshold=threshold,
        mechanisms=mechanisms,
        counts=counts,
        latent=latent,
    )
    model = build(planned.recipe, planned.observations.values)
    record = fit_model(model, planned.observations, method, seed, end)
    notes = (*planned.notes, *record.notes)
    return Posterior(replace(record, notes=notes, recipe=planned.recipe.as_data()), model)
