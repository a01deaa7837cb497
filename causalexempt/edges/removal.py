"""Two ways to remove discrimination from a network, and what each costs in fidelity."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import torch
from scipy.optimize import LinearConstraint, minimize
from torch import Tensor

from causalexempt.edges.contraction import NodeTables, contract
from causalexempt.edges.mappings import FlowMapping, descend, fit_mappings
from causalexempt.edges.measures import query_of
from causalexempt.edges.network import Edge, Network
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.estimates.intervals import Bracket
from causalexempt.results.edges import EdgeAnalysis, Repair
from causalexempt.work import OutOfTime, check_time, deadline_in, until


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

    Notes
    -----
    The repaired SCM has one latent for each node. So its non-exempt bias can differ from that of a
    program which shares its noise in another way.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.bail import scm
    >>> found = ce.edges.analyze(scm, group={"R": 0}, outcome={"J": 1})
    >>> repair = ce.edges.cut(found, [("R", "J")])
    >>> round(repair.cumulative, 4), repair.scm.graph.has_edge("R", "J")
    (0.0111, False)
    """
    network = query_of(analysis).network
    allowed = [edge for edge in network.unfair_edges if edge[1] not in analysis.critical]
    if isinstance(edges, pd.DataFrame):
        edges = zip(edges["source"], edges["target"], strict=True)
    listed: list = allowed if edges is None else list(edges)
    if listed and all(isinstance(end, str) for end in listed):
        listed = [listed]
    asked = list(map(_shown, listed))
    known = list(map(_shown, network.unfair_edges))
    check_known(asked, known, kind="unfair edge", argument="edges")
    for name in asked:
        if name not in map(_shown, allowed):
            raise CausalExemptError(f"edges: {name!r} is exempt, since its target is critical.")
    chosen = [edge for edge in allowed if _shown(edge) in asked]
    return _repair(analysis, network.cut(chosen).tables, "cut", chosen, {}, [])


def optimize(
    analysis: EdgeAnalysis,
    gamma: float = 1.0,
    *,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Repair:
    """Minimise the edges' unfairness plus ``gamma`` times the joint distribution's squared error.

    Each node with an unfair edge gets its fitted mapping in place of its table, unless it is
    critical. Flows, and the weights in the unfairness, keep their values.

    Parameters
    ----------
    analysis : EdgeAnalysis
        The result of ``ce.edges.analyze``.
    gamma : float, default=1.0
        The weight of the squared error. Larger values keep closer to the original model.
    n_jobs : int, optional
        Worker processes that share each node's first fit, or -1 for every core. By default one,
        or as ``joblib.parallel_config`` says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the repair as far as it has got, with a note. Its figures are
        still exact.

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
    end = deadline_in(time_limit)
    network = query_of(analysis).network
    if not isinstance(gamma, Real) or not 0 <= gamma < math.inf:
        raise CausalExemptError(f"gamma must be a number of 0 or more, not {gamma!r}.")
    targets = [name for name in network.targets if name not in analysis.critical]
    fits = fit_mappings(analysis.mapping, targets, [network], [analysis.seed], n_jobs, end)
    if not fits:
        return _repair(analysis, network.tables, "optimized", [], {}, [])

    def tables() -> dict[str, Tensor]:
        return network.tables | {
            name: fit(fit.flows).reshape_as(network.tables[name]) for name, fit in fits.items()
        }

    def unfairness() -> Tensor:
        return torch.cat([fit.unfairness()[0] for fit in fits.values()])

    def loss() -> Tensor:
        return unfairness().sum() + float(gamma) * _error_beyond_constant(network, tables())

    if analysis.mapping == "neural":
        descend([tensor for fit in fits.values() for tensor in fit.parameters], loss, end)
        notes = ["This is the neural mapping from one seed. Another may repair otherwise."]
    else:
        notes = _minimise_on_simplices(list(fits.values()), loss, end)
    if time.time() > end:
        notes.append("The time limit was reached, so a better repair may exist.")
    edges = [_shown(edge) for edge in network.unfair_edges if edge[1] in fits]
    left = dict(zip(edges, unfairness().tolist(), strict=True))
    return _repair(analysis, tables(), "optimized", [], left, notes)


def _shown(edge: Edge) -> str:
    return " -> ".join(map(str, edge))


def _overlap(network: Network, first: NodeTables, second: NodeTables) -> Tensor:
    """sum_v P(v) Q(v), for two sets of tables."""
    return contract(network.factors({name: first[name] * second[name] for name in first}))


def _error_beyond_constant(network: Network, tables: NodeTables) -> Tensor:
    """sum_v (P(v) - Q(v))^2, less sum_v P(v)^2."""
    return _overlap(network, tables, tables) - 2 * _overlap(network, tables, network.tables)


def _minimise_on_simplices(
    fits: list[FlowMapping], loss: Callable[[], Tensor], end: float
) -> list[str]:
    """Move the weights of linear mappings to the least loss, and return any notes."""
    sizes = [fit.flows.shape[1] for fit in fits]
    point = np.concatenate([fit.parameters[0][0] for fit in fits])

    def place(weights: Tensor) -> None:
        for fit, part in zip(fits, weights.split(sizes), strict=True):
            fit.parameters = [part[None]]

    @torch.enable_grad()
    def value_and_slope(trial: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(trial, requires_grad=True)
        place(weights)
        value = loss()
        return value.item(), torch.autograd.grad(value, weights)[0].numpy()

    def keep(iterate: np.ndarray) -> None:
        point[:] = iterate
        check_time()

    notes = []
    sums = np.repeat(np.eye(len(sizes)), sizes, axis=1)
    with suppress(OutOfTime), until(end):
        solution = minimize(
            value_and_slope,
            point.copy(),
            method="SLSQP",
            jac=True,
            bounds=[(0, 1)] * len(point),
            constraints=LinearConstraint(sums, 1, 1),
            tol=1e-10,
            callback=keep,
            options={"maxiter": 500},
        )
        point = solution.x
        if not solution.success:
            notes.append(f"The optimiser stopped early: {solution.message}.")
    point[point < 1e-9] = 0
    place(torch.tensor(point / np.repeat(sums @ point, sizes)))
    return notes


def _repair(
    analysis: EdgeAnalysis,
    tables: dict[str, Tensor],
    method: str,
    removed: Sequence[Edge],
    unfairness: Mapping[str, float],
    notes: list[str],
) -> Repair:
    before = query_of(analysis)
    network = before.network
    after = replace(before, network=replace(network, tables=tables))
    constant = _overlap(network, network.tables, network.tables)
    nats = sum(
        (joint.xlogy(network.tables[name]) - joint.xlogy(tables[name])).sum()
        for name, joint in network.joints.items()
    )
    numbers = {
        "cumulative": after.cumulative(),
        "cumulative_before": before.cumulative(),
        "outcome_rate": after.outcome_rate(),
        "outcome_rate_before": before.outcome_rate(),
        "squared_error": max(float(_error_beyond_constant(network, tables) + constant), 0.0),
        "divergence": max(float(nats) / math.log(2), 0.0),
    }
    if analysis.method != "exact":
        notes.append("The tables are taken as known. The analysis shows how far they may be off.")
    return Repair(
        method=method,
        removed=tuple(removed),
        unfairness=unfairness,
        notes=tuple(notes),
        scm=after.network.scm(after.output),
        estimates={
            name: Bracket(value, value - 1e-12, value + 1e-12) for name, value in numbers.items()
        },
    )
