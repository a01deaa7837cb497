"""Two ways to remove discrimination from a network, and what each costs in fidelity."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from scipy.optimize import LinearConstraint, minimize
from torch import Tensor

from causalexempt.edges import measures
from causalexempt.edges.contraction import contract
from causalexempt.edges.flows import all_flows
from causalexempt.edges.mappings import MAPPINGS, descend
from causalexempt.edges.network import Edge, Network
from causalexempt.edges.problem import EdgeProblem
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.estimates.intervals import Bracket
from causalexempt.results.edges import EdgeAnalysis, Repair


def cut(analysis: EdgeAnalysis, edges: Iterable[Edge] | Edge | None = None) -> Repair:
    """Cut unfair edges, by averaging each source out of its target's table.

    Parameters
    ----------
    analysis : EdgeAnalysis
        The result of ``ce.edges.analyze``.
    edges : pair, list of pairs or DataFrame, optional
        The ``(source, target)`` edges to cut, or rows of ``analysis.edges``. By default, all that
        are not exempt.

    Returns
    -------
    Repair
        The repaired ``scm``, the ``cumulative`` unfairness that is left, and the cost in fidelity.

    Raises
    ------
    CausalExemptError
        If an edge does not leave a protected node, or is exempt.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.bail import scm
    >>> found = ce.edges.analyze(scm, group={"R": 0}, outcome={"J": 1})
    >>> repair = ce.edges.cut(found, [("R", "J")])
    >>> round(repair.cumulative, 4), repair.scm.graph.has_edge("R", "J")
    (0.0111, False)
    """
    problem = EdgeProblem.of(analysis)
    allowed = [edge for edge in problem.network.unfair_edges if edge[1] not in problem.critical]
    if isinstance(edges, pd.DataFrame):
        edges = zip(edges["source"], edges["target"], strict=True)
    listed: list = allowed if edges is None else list(edges)
    listed = [listed] if listed and all(isinstance(end, str) for end in listed) else listed
    shown = [" -> ".join(map(str, edge)) for edge in listed]
    known = {" -> ".join(edge): edge for edge in problem.network.unfair_edges}
    check_known(shown, list(known), kind="unfair edge", argument="edges")
    if exempt := [name for name in shown if known[name] not in allowed]:
        raise CausalExemptError(f"edges: {exempt[0]!r} is exempt, since its target is critical.")
    chosen = [edge for name, edge in known.items() if name in shown]
    return _repair(analysis, problem.network.cut(chosen), "cut", chosen, {}, [])


def optimize(analysis: EdgeAnalysis, gamma: float = 1.0) -> Repair:
    """Minimise the edges' unfairness plus ``gamma`` times the joint distribution's squared error.

    Each node with an unfair edge gets its fitted mapping in place of its table, unless it is
    critical. Flows, and the weights in the unfairness, keep their values.

    Parameters
    ----------
    analysis : EdgeAnalysis
        The result of ``ce.edges.analyze``.
    gamma : float, default=1.0
        The weight of the squared error. Larger values keep closer to the original model.

    Returns
    -------
    Repair
        The repaired ``scm``, the ``unfairness`` left on each edge, and the cost in fidelity.

    Raises
    ------
    CausalExemptError
        If ``gamma`` is negative or not finite.

    References
    ----------
    Ravishankar, Malviya and Ravindran (2021), "A Causal Approach for Unfair Edge Prioritization and
    Discrimination Removal", Algorithm 3.
    """
    problem = EdgeProblem.of(analysis)
    if not isinstance(gamma, Real) or not 0 <= gamma < math.inf:
        raise CausalExemptError(f"gamma must be a number of 0 or more, not {gamma!r}.")
    network = problem.network
    targets = [name for name in problem.targets if name not in problem.critical]
    flows = {name: all_flows(network, name).flatten(1, -2)[None] for name in targets}
    fits = {
        name: MAPPINGS[problem.mapping](own, _rows(network.tables[name]), [problem.seed])
        for name, own in flows.items()
    }

    def tables() -> dict[str, Tensor]:
        fitted = {n: fit(flows[n]).reshape(network.tables[n].shape) for n, fit in fits.items()}
        return {**network.tables, **fitted}

    def unfairness() -> Tensor:
        return torch.cat([fits[n].unfairness(flows[n], _rows(network.joints[n]))[0] for n in fits])

    def loss() -> Tensor:
        return unfairness().sum() + float(gamma) * _error_beyond_constant(network, tables())

    parameters = [own for fit in fits.values() for own in fit.parameters]
    left, notes = {}, []
    if parameters:
        if problem.mapping == "neural":
            descend(parameters, loss)
            notes.append("This is the neural mapping from one seed. Another may repair otherwise.")
        else:
            notes += _minimise_on_simplices(parameters, loss)
        edges = [edge for edge in network.unfair_edges if edge[1] in fits]
        left = {f"{a} -> {b}": mu for (a, b), mu in zip(edges, unfairness().tolist(), strict=True)}
    return _repair(analysis, replace(network, tables=tables()), "optimized", [], left, notes)


def _rows(table: Tensor) -> Tensor:
    return table.flatten(0, -2)[None]


def _overlap(network: Network, first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> Tensor:
    """sum_v P(v) Q(v), for two sets of tables."""
    return contract(network.factors({name: first[name] * second[name] for name in first}))


def _error_beyond_constant(network: Network, tables: Mapping[str, Tensor]) -> Tensor:
    """sum_v (P(v) - Q(v))^2, less sum_v P(v)^2."""
    return _overlap(network, tables, tables) - 2 * _overlap(network, tables, network.tables)


def _minimise_on_simplices(parameters: Sequence[Tensor], loss: Callable[[], Tensor]) -> list[str]:
    sizes = [own.numel() for own in parameters]

    def place(point: np.ndarray) -> None:
        for own, part in zip(parameters, torch.tensor(point).split(sizes), strict=True):
            own.data = part[None]

    def value_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        place(point)
        with torch.enable_grad():
            value = loss()
            return float(value.detach()), torch.cat(torch.autograd.grad(value, parameters), 1)[
                0
            ].numpy()

    start = torch.cat(list(parameters), 1)[0].numpy()
    sums = LinearConstraint(np.repeat(np.eye(len(sizes)), sizes, axis=1), 1, 1)
    for own in parameters:
        own.requires_grad_()
    settings = {"bounds": [(0, 1)] * len(start), "options": {"ftol": 1e-10, "maxiter": 500}}
    found = minimize(value_and_slope, start, jac=True, method="SLSQP", constraints=sums, **settings)
    place(np.where(found.x < 1e-9, 0, found.x))
    for own in parameters:
        own.requires_grad_(False).div_(own.sum())
    return [] if found.success else [f"The optimiser stopped early: {found.message}."]


def _repair(
    analysis: EdgeAnalysis,
    repaired: Network,
    method: str,
    removed: Sequence[Edge],
    unfairness: Mapping[str, float],
    notes: list[str],
) -> Repair:
    problem = EdgeProblem.of(analysis)
    network, question = problem.network, problem.question
    squared = _error_beyond_constant(network, repaired.tables)
    squared = squared + _overlap(network, network.tables, network.tables)
    nats = sum(
        (joint.xlogy(network.tables[name]) - joint.xlogy(repaired.tables[name])).sum()
        for name, joint in network.joints.items()
    )
    numbers = {
        "cumulative": measures.cumulative(repaired, question),
        "cumulative_before": measures.cumulative(network, question),
        "outcome_rate": measures.outcome_rate(repaired, question),
        "outcome_rate_before": measures.outcome_rate(network, question),
        "squared_error": max(float(squared), 0.0),
        "divergence": max(float(nats) / math.log(2), 0.0),
    }
    if analysis.method != "exact":
        notes.append("The tables are taken as known. The analysis shows how far they may be off.")
    return Repair(
        method=method,
        removed=tuple(removed),
        unfairness=unfairness,
        notes=tuple(notes),
        scm=repaired.scm(problem.output),
        estimates={name: Bracket(own, own - 1e-12, own + 1e-12) for name, own in numbers.items()},
    )
