"""``ce.edges.analyze``: how unfair each edge is, and what cutting it would gain."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.audits.api import audit_bits
from causalexempt.edges import measures
from causalexempt.edges.flows import all_flows, edge_flow
from causalexempt.edges.mappings import MAPPINGS
from causalexempt.edges.network import Network
from causalexempt.edges.problem import EdgeProblem, NetworkSource, problem_of, source_of
from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, quoted
from causalexempt.estimates.intervals import Bracket, Quantity, Simulated
from causalexempt.estimates.table import finite_or_none
from causalexempt.progress import progress
from causalexempt.results.edges import EdgeAnalysis, EdgeRow

_SEEDS = 10
_AUDIT_TOL = 0.005


def analyze(
    scm: Any,
    *,
    group: Mapping[str, Hashable],
    outcome: Mapping[str, Hashable],
    mapping: str = "linear",
    critical: str | Iterable[str] | None = None,
    data: Any = None,
    protected: str | Iterable[str] | None = None,
    counts: str | None = None,
    bins: Mapping[str, Any] | None = None,
    missing: str = "error",
    smoothing: float = 0.0,
    priority_weights: tuple[float, float] = (0.5, 0.5),
    seed: int = 0,
) -> EdgeAnalysis:
    """Rank the edges that leave protected nodes, by how much cutting each lowers unfairness.

    The cumulative unfairness of the group s for the outcome y is
    ``C = sum_s' P(s') [P(y | do(s)) - P(y | do(s'))]``. An edge's gain is the fall in ``|C|`` when
    it alone is cut.

    Parameters
    ----------
    scm : SCM, Posterior, networkx.DiGraph or list of pairs
        An SCM of discrete sites, a posterior, or with ``data`` a DAG or a list of its edges.
    group : dict
        A level of one protected node or several, such as ``{"race": "Black"}``.
    outcome : dict
        A level of one other node or several, such as ``{"denied": 1}``.
    mapping : {"linear", "neural"}, default="linear"
        How a node's table is fitted from the flows of its parents.
    critical : str or list of str, optional
        Edges into these nodes are exempt. Given this, even empty, each cut is also audited.
    data : frame, dict or path, optional
        For a DAG, its table, as ``ce.audit_data`` takes it.
    protected : str or list of str, optional
        For a DAG, its protected nodes. By default, those in ``group``.
    counts : str, optional
        For a DAG, a column that says how many people each row stands for.
    bins : dict, optional
        For a DAG, cuts by column, as in ``{"hours": [35, 40, 45]}``.
    missing : {"error", "drop", "level"}, default="error"
        For a DAG, whether a missing value is refused, leaves the person out, or is a level.
    smoothing : float, default=0.0
        For a DAG, people to add to every cell of every table.
    priority_weights : pair of float, default=(0.5, 0.5)
        The weights of unfairness and of potential in the paper's priority.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.

    Returns
    -------
    EdgeAnalysis
        ``cumulative`` is C, and the frame ``edges`` has the best cut first.

    Raises
    ------
    CausalExemptError
        If a node is continuous or is a hidden confounder, no edge leaves a protected node, or,
        without ``smoothing``, nobody has some combination of a node's parents.

    References
    ----------
    Ravishankar, Malviya and Ravindran (2021), "A Causal Approach for Unfair Edge Prioritization and
    Discrimination Removal".

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.bail import scm
    >>> found = ce.edges.analyze(scm, group={"R": 0}, outcome={"J": 1})
    >>> round(found.cumulative, 6), found.edges.loc[0, ["source", "target"]].tolist()
    (0.147796, ['R', 'J'])
    """
    exempt = None if critical is None else as_names(critical, "critical")
    named = [name for own in (group, outcome) if isinstance(own, Mapping) for name in own]
    if data is not None and protected is None and isinstance(group, Mapping):
        protected = list(group)
    table = {"protected": protected, "counts": counts, "bins": bins, "smoothing": smoothing}
    table |= {} if missing == "error" else {"missing": missing}
    source = source_of(scm, [*named, *(exempt or ())], data, check_whole(seed, "seed"), **table)
    return analysis_of(source, group, outcome, mapping, exempt, priority_weights, seed)


def analysis_of(
    source: NetworkSource,
    group: Mapping[str, Hashable],
    outcome: Mapping[str, Hashable],
    mapping: str,
    critical: tuple[str, ...] | None,
    weights: tuple[float, float],
    seed: int,
) -> EdgeAnalysis:
    check_known([mapping], list(MAPPINGS), kind="mapping", argument="mapping")
    if np.shape(weights) != (2,) or not np.isfinite(weights).all():
        raise CausalExemptError(f"priority_weights takes two numbers, not {weights!r}.")
    problem = problem_of(source, group, outcome, mapping, critical or (), seed)
    network, question = problem.network, problem.question
    centre = [network] * (_SEEDS if mapping == "neural" else 1)
    # A posterior's numbers are means over its draws. A table's are its frequencies' own.
    centre = [] if source.method == "posterior" else centre
    found = _measured([*centre, *source.draws], problem)
    means = {key: own[: len(centre) or None].mean(0) for key, own in found.items()}
    spread = {key: own[len(centre) :] if source.draws else own for key, own in found.items()}

    def estimate(value: float, values: np.ndarray, reach: float) -> Quantity:
        if source.draws:
            return replace(Simulated.of_draws(values), value=float(value))
        return Bracket(float(value), float(values.min() - reach), float(values.max() + reach))

    before, changes = _audited(problem) if critical is not None else (None, {})
    rows = []
    for at, edge in enumerate(network.unfair_edges):
        unfairness, potential = means["unfairness"][at], means["potential"][at]
        rows.append(
            EdgeRow(
                *edge,
                unfairness=float(unfairness),
                unfairness_sd=float(spread["unfairness"][:, at].std()),
                potential=finite_or_none(float(potential)),
                priority=finite_or_none(float(weights[0] * unfairness + weights[1] * potential)),
                gain=estimate(means["gain"][at], spread["gain"][:, at], 4 * source.error),
                exempt=edge[1] in problem.critical,
                non_exempt_gain=changes.get(edge),
            )
        )
    score = finite_or_none(float(means["published_score"]))
    names = ["cumulative", "bound"]
    if score is not None:
        names.append("published_score")
    return EdgeAnalysis(
        fit_error=dict(zip(problem.targets, means["fit_error"].tolist(), strict=True)),
        others={} if before is None else {"non_exempt": before},
        group={name: network.levels[name][code] for name, code in question.group.items()},
        outcome={name: network.levels[name][code] for name, code in question.outcome.items()},
        protected=network.sensitive,
        critical=problem.critical,
        mapping=mapping,
        method=source.method,
        seed=seed,
        notes=(*source.notes, *_notes(problem, score is None, before is not None)),
        rows=tuple(sorted(rows, key=lambda row: (row.exempt, -round(row.gain.value, 12)))),
        graph=tuple(network.graph.edges),
        network=problem,
        estimates={name: estimate(means[name], spread[name], 2 * source.error) for name in names},
    )


def flow(analysis: EdgeAnalysis, sources: str | Iterable[str], target: str) -> pd.DataFrame:
    """Compute the flow from some parents to a node, as a distribution over the node's levels.

    For the parents M of X, it is the softmax over x of
    ``sum P(m') P(z | do(m')) [P(x | m, z) - P(x | m', z)]``, where the sum is over m' and the
    settings z of X's other parents.

    Parameters
    ----------
    analysis : EdgeAnalysis
        The result of ``ce.edges.analyze``.
    sources : str or list of str
        One or more parents of ``target``.
    target : str
        The node that the flow reaches.

    Returns
    -------
    DataFrame
        A row for each setting of the sources, and a column for each level of the target. Each row
        sums to 1.

    Raises
    ------
    CausalExemptError
        If ``target`` is not a node, or a source is not its parent.

    References
    ----------
    Ravishankar, Malviya and Ravindran (2021), "A Causal Approach for Unfair Edge Prioritization and
    Discrimination Removal".
    """
    network = EdgeProblem.of(analysis).network
    check_known([target], list(network.parents), kind="node", argument="target")
    named = as_names(sources, "sources")
    check_known(
        named, network.parents[target], kind=f"parent of {target!r} called", argument="sources"
    )
    ordered = [name for name in network.parents[target] if name in named]
    found = edge_flow(network, named, target).reshape(-1, len(network.levels[target]))
    levels = [network.levels[name] for name in ordered]
    index = pd.MultiIndex.from_product(levels, names=ordered) if ordered else None
    return pd.DataFrame(found.numpy(), index, pd.Index(network.levels[target], name=target))


def _measured(networks: Sequence[Network], problem: EdgeProblem) -> dict[str, np.ndarray]:
    """Each quantity, with a row for each network."""
    flows, unfairness, misfit = {}, {}, []
    seeds = np.random.default_rng(problem.seed).integers(2**62, size=len(networks)).tolist()
    with progress("Fitting each node", len(problem.targets)) as advance:
        for name in problem.targets:
            flows[name] = torch.stack([all_flows(network, name) for network in networks])
            inputs = flows[name].flatten(2, -2)
            tables = torch.stack([network.tables[name] for network in networks]).flatten(1, -2)
            joints = torch.stack([network.joints[name] for network in networks]).flatten(1, -2)
            fitted = MAPPINGS[problem.mapping](inputs, tables, seeds)
            unfairness[name] = fitted.unfairness(inputs, joints)
            misfit.append((fitted(inputs) - tables).square().mean((1, 2)))
            advance(1)
    rows, question = [], problem.question
    for at, network in enumerate(networks):
        own = {name: values[at] for name, values in unfairness.items()}
        passed = {name: values[at, 1:] for name, values in flows.items()}
        score, potentials = measures.published_score(network, question, passed, own)
        rows.append(
            {
                "cumulative": measures.cumulative(network, question),
                "bound": measures.bound(network, question),
                "gain": list(measures.gains(network, question).values()),
                "published_score": score,
                "unfairness": torch.cat(list(own.values())).tolist(),
                "potential": torch.cat(list(potentials.values())).tolist(),
                "fit_error": [float(error[at]) for error in misfit],
            }
        )
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _audited(problem: EdgeProblem) -> tuple[Quantity, dict[tuple[str, str], tuple[float, float]]]:
    """M*_NE, and how far each cut lowers it, with the reach of both audits' intervals."""

    def non_exempt(network: Network) -> tuple[Quantity, float]:
        scm = network.scm(problem.output)
        if scm.output is None:
            raise CausalExemptError(
                f"critical: M*_NE needs {quoted(network.sensitive)} to have no unprotected causes."
            )
        audit = audit_bits(scm, problem.critical, tol=_AUDIT_TOL, seed=problem.seed)
        bits = audit.estimates["non_exempt"]
        return bits, max(abs(end - bits.value) for end in bits.interval())

    before, reach = non_exempt(problem.network)
    changes = {}
    with progress("Auditing each cut", len(problem.network.unfair_edges)) as advance:
        for edge in problem.network.unfair_edges:
            after, other = non_exempt(problem.network.cut([edge]))
            changes[edge] = before.value - after.value, reach + other
            advance(1)
    return before, changes


def _notes(problem: EdgeProblem, blocked: bool, audited: bool) -> list[str]:
    network, notes = problem.network, []
    if blocked:
        empty = [name for name in problem.targets if not network.joints[name].all()]
        cause = f"some settings of {quoted(empty)} and its parents have probability 0"
        notes.append(
            "There is no potential, priority or published score, because "
            f"{cause if empty else 'they are too large to hold'}. The rest does not need them."
        )
    if inner := [f"{a} -> {b}" for a, b in network.unfair_edges if b in network.sensitive]:
        notes.append(f"{quoted(inner)} joins protected nodes, and is taken as a causal edge.")
    if audited:
        notes.append(
            "M*_NE is that of the nodes' tables, with one latent for each node. How a node would "
            "change for the same person is an assumption, the coupling, that no data can check."
        )
    return notes
