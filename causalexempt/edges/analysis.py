"""``ce.edges.analyze``: how unfair each edge is, and what cutting it would gain."""

import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causalexempt.audits.bits import measure_bits
from causalexempt.audits.query import checked_query
from causalexempt.edges.frequencies import of_table
from causalexempt.edges.mappings import MAPPINGS, FlowMapping, fit_mappings
from causalexempt.edges.measures import EdgeQuery, query_of
from causalexempt.edges.network import Edge, Network
from causalexempt.edges.programs import of_model
from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, quoted
from causalexempt.estimates.intervals import Bracket, Quantity, Simulated
from causalexempt.estimates.table import finite_or_none
from causalexempt.results.calls import recorded
from causalexempt.results.edges import EdgeAnalysis, EdgeRow
from causalexempt.work import deadline_in, shared_out

# Limits on work: the seeds of each mapping, and the error in bits of each cut's audit.
_SEEDS = {"linear": 1, "neural": 10}
_AUDIT_TOL = 0.005


@recorded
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
    n_jobs: int | None = None,
    time_limit: float | None = None,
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
    n_jobs : int, optional
        Worker processes that share the nodes and the audits, or -1 for every core. By default one,
        or as ``joblib.parallel_config`` says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to stop training a neural mapping and refining the audits of cuts, with
        a note. The exact inference, and a first rough audit of each cut, are always finished.

    Returns
    -------
    EdgeAnalysis
        ``cumulative`` is C, and the frame ``edges`` has the best cut first.

    Raises
    ------
    CausalExemptError
        If a node is continuous or is a hidden confounder, no edge leaves a protected node, or,
        without ``smoothing``, nobody has some combination of a node's parents.

    Notes
    -----
    A root with one child is summed into that child's table as noise if it is continuous, had no
    column in the fit, or is the only noise of a deterministic site. Giving it ``levels`` keeps it
    as a node. A table may have ``2**20`` cells. Intervals come from 100 draws of a posterior, or
    from the Bayesian bootstrap of ``data``.

    Linear unfairness is the edge's weight itself, and not that times the number of parents. It is a
    poor guide, since a node's only parent tends to get 1 however weak it is. In ``published_score``
    a node with no unfair edge enters by its table, as the paper's formula would otherwise make the
    product 0.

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
    end = deadline_in(time_limit)
    seed = check_whole(seed, "seed")
    if critical is not None:
        critical = as_names(critical, "critical")
    for argument, levels in {"group": group, "outcome": outcome}.items():
        if not isinstance(levels, Mapping) or not levels:
            raise CausalExemptError(f"{argument} takes nodes with their levels: {{'sex': 'F'}}.")
    if data is not None:
        if protected is None:
            protected = list(group)
        source = of_table(scm, data, seed, protected, counts, bins, smoothing, missing)
    elif isinstance(scm, nx.Graph | list | tuple):
        raise CausalExemptError("A graph needs its table: pass data=.")
    else:
        options = {"protected": protected, "counts": counts, "bins": bins, "smoothing": smoothing}
        for name, is_set in (*options.items(), ("missing", missing != "error")):
            if is_set:
                raise CausalExemptError(
                    f"{name} is for a graph with data=. An SCM carries its own."
                )
        source = of_model(scm, [*group, *outcome, *(critical or ())])

    network = source.network
    exempt = critical or ()
    check_known([mapping], list(MAPPINGS), kind="mapping", argument="mapping")
    if np.shape(priority_weights) != (2,) or not np.isfinite(priority_weights).all():
        raise CausalExemptError(f"priority_weights takes two numbers, not {priority_weights!r}.")
    unprotected = [name for name in network.parents if name not in network.sensitive]
    check_known(group, network.sensitive, kind="protected node", argument="group")
    check_known(outcome, unprotected, kind="unprotected node", argument="outcome")
    check_known(exempt, list(network.parents), kind="node", argument="critical")
    query = EdgeQuery(
        network,
        {name: _code(network, name, level, "group") for name, level in group.items()},
        {name: _code(network, name, level, "outcome") for name, level in outcome.items()},
        source.output or next(iter(outcome)),
    )
    if not network.unfair_edges:
        raise CausalExemptError(f"No edge leaves {quoted(network.sensitive)}, so none is unfair.")

    # A posterior's numbers are means over its draws. Any other's are those of its own network.
    networks = central = source.draws
    if source.method != "posterior":
        central = [network] * _SEEDS[mapping]
        networks = central + source.draws
    seeds = np.random.default_rng(seed).integers(2**62, size=len(networks)).tolist()
    fits = fit_mappings(mapping, network.targets, networks, seeds, n_jobs, end)
    measured = _measure(query, networks, fits)
    means = {key: values[: len(central)].mean(0) for key, values in measured.items()}
    spread = {key: values[-len(source.draws or central) :] for key, values in measured.items()}

    def estimate(value: float, values: np.ndarray, reach: float) -> Quantity:
        if source.draws:
            return replace(Simulated.of_draws(values), value=float(value))
        return Bracket(float(value), float(values.min() - reach), float(values.max() + reach))

    notes = list(source.notes)
    # C is a difference of two probabilities, and a gain is a difference of two of those.
    estimates = {
        name: estimate(means[name], spread[name], 2 * source.error)
        for name in ("cumulative", "bound", "published_score")
        if np.isfinite(means[name])
    }
    if "published_score" not in estimates:
        cause = "they are too large to hold"
        if empty := [name for name in fits if not network.joints[name].all()]:
            cause = f"some settings of {quoted(empty)} and its parents have probability 0"
        notes.append(
            f"There is no potential, priority or published score, because {cause}. The rest does "
            "not need them."
        )
    if inner := [f"{a} -> {b}" for a, b in network.unfair_edges if b in network.sensitive]:
        notes.append(f"{quoted(inner)} joins protected nodes, and is taken as a causal edge.")
    others = {}
    changes: dict[Edge, tuple[float, float]] = {}
    if critical is not None:
        others["non_exempt"], changes = _audit_cuts(query, critical, seed, n_jobs, end)
        notes.append(
            "M*_NE is that of the nodes' tables, with one latent for each node. How a node would "
            "change for the same person is an assumption, the coupling, that no data can check."
        )
    if time.time() > end and (others or mapping == "neural"):
        notes.append(
            "The time limit was reached, so a neural mapping's unfairness and an audit's bits may "
            "be rough. The gains are not affected."
        )

    rows = []
    priorities = np.dot(priority_weights, [means["unfairness"], means["potential"]])
    for place, edge in enumerate(network.unfair_edges):
        row = EdgeRow(
            *edge,
            unfairness=float(means["unfairness"][place]),
            unfairness_sd=float(spread["unfairness"][:, place].std()),
            potential=finite_or_none(float(means["potential"][place])),
            priority=finite_or_none(float(priorities[place])),
            gain=estimate(means["gain"][place], spread["gain"][:, place], 4 * source.error),
            exempt=edge[1] in exempt,
            non_exempt_gain=changes.get(edge),
        )
        rows.append(row)
    return EdgeAnalysis(
        fit_error=dict(zip(fits, means["fit_error"].tolist(), strict=True)),
        others=others,
        group={name: network.levels[name][code] for name, code in query.group.items()},
        outcome={name: network.levels[name][code] for name, code in query.outcome.items()},
        protected=network.sensitive,
        critical=exempt,
        mapping=mapping,
        method=source.method,
        seed=seed,
        notes=tuple(notes),
        rows=tuple(sorted(rows, key=lambda row: (row.exempt, -round(row.gain.value, 12)))),
        graph=tuple(network.edges),
        network=query,
        estimates=estimates,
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
    network = query_of(analysis).network
    check_known([target], list(network.parents), kind="node", argument="target")
    parents = network.parents[target]
    named = as_names(sources, "sources")
    check_known(named, parents, kind=f"parent of {target!r} called", argument="sources")
    ordered = [name for name in parents if name in named]
    levels = [network.levels[name] for name in ordered]
    index = pd.MultiIndex.from_product(levels, names=ordered) if ordered else None
    flows = network.flow(named, target).flatten(0, -2).numpy()
    return pd.DataFrame(flows, index, pd.Index(network.levels[target], name=target))


def _code(network: Network, name: str, level: Hashable, argument: str) -> int:
    """The place of a node's level. Words with no digits may be given by their place."""
    levels = network.levels[name]
    for place, label in enumerate(levels):
        if label == level or str(label) == str(level):
            return place
    has_digits = any(map(str.isdigit, "".join(map(str, levels))))
    if not has_digits and str(level) in map(str, range(len(levels))):
        return int(str(level))
    raise CausalExemptError(
        f"{argument}: {name!r} has no level {level!r}. Its levels are {quoted(levels)}."
    )


def _measure(
    query: EdgeQuery, networks: list[Network], fits: Mapping[str, FlowMapping]
) -> dict[str, np.ndarray]:
    """Each quantity, with a row for each network."""
    unfairness = {name: fit.unfairness() for name, fit in fits.items()}
    rows = []
    for place, network in enumerate(networks):
        query = replace(query, network=network)
        score, potentials = query.published_score(
            {name: fits[name].flows[place, 1:] for name in fits},
            {name: unfairness[name][place] for name in fits},
        )
        row = {
            "cumulative": query.cumulative(),
            "bound": query.bound(),
            "gain": query.gains(),
            "published_score": score,
            "potential": potentials.numpy(),
        }
        rows.append(row)
    measured = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    measured["unfairness"] = np.hstack(list(unfairness.values()))
    measured["fit_error"] = np.column_stack([fit.error() for fit in fits.values()])
    return measured


def _audit_cuts(
    query: EdgeQuery, critical: tuple[str, ...], seed: int, n_jobs: int | None, end: float
) -> tuple[Quantity, dict[Edge, tuple[float, float]]]:
    """M*_NE, and how far each cut lowers it, with the reach of both audits' intervals."""

    def non_exempt(edges: list[Edge]) -> tuple[Quantity, float]:
        scm = query.network.cut(edges).scm(query.output)
        if scm.output is None:
            raise CausalExemptError(
                f"critical: M*_NE needs {quoted(query.network.sensitive)} to have no unprotected "
                "causes."
            )
        audit = checked_query(scm, critical, seed=seed, tol=_AUDIT_TOL)
        bits = measure_bits(replace(audit, end=end)).estimates["non_exempt"]
        return bits, max(abs(limit - bits.value) for limit in bits.interval())

    before, reach = non_exempt([])
    edges = query.network.unfair_edges
    audits = shared_out("Auditing each cut", non_exempt, [[edge] for edge in edges], n_jobs)
    changes = [(before.value - after.value, reach + other) for after, other in audits]
    return before, dict(zip(edges, changes, strict=True))
