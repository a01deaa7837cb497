"""Split the likelihood of a table into factors that share no hidden variable.

A factor's integral has few dimensions, and rows that agree on the few columns that it reads are
evaluated once. A hidden site with no observed descendant integrates to 1, and is left out.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import AbductionPlan, plan_abduction
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import ROW, Column, Latent, Values, noise_rows


@dataclass(frozen=True)
class Factor:
    """The density of some observed columns, given the observed columns that they read.

    Attributes
    ----------
    targets
        The columns whose density this is.
    inputs
        The targets together with their observed parents.
    hidden
        The columns that the targets depend on, and that are not observed.
    unknown
        The latents that do not follow directly from an observed sample site.
    summed
        The discrete ones among them, which are summed out.
    integrated
        The rows of the continuous ones that are not solved for, which are integrated out.
    checked
        The targets that can be neither inverted nor solved for. Each is either met or impossible.
    parameters
        The parameters that any of these columns read.
    fault
        Why it has no smooth density, if it has none.
    """

    targets: list[Column]
    inputs: list[Column]
    hidden: list[Column]
    unknown: list[Latent]
    summed: Sequence[Latent]
    integrated: list[int]
    plan: AbductionPlan
    parameters: frozenset[str]
    fault: str | None = None

    @property
    def checked(self) -> list[Column]:
        return [column for column in self.targets if column not in self.plan.matched]

    @property
    def names(self) -> list[str]:
        return list(dict(self.targets))


@dataclass(frozen=True)
class Cases:
    """The distinct rows of a factor's inputs, each of which is evaluated once.

    Attributes
    ----------
    table
        The distinct values ``(case, input)``.
    rows, case
        The rows of the data that the factor covers, and the case of each.
    """

    factor: Factor
    table: np.ndarray
    rows: np.ndarray
    case: np.ndarray

    def totals(self, counts: np.ndarray) -> np.ndarray:
        return np.bincount(self.case, counts[self.rows])

    def some(self, places: np.ndarray) -> "Cases":
        """The rows at these places among its own, each as a case."""
        table = self.table[self.case[places]]
        return Cases(self.factor, table, self.rows[places], np.arange(len(table)))


# The observed and the hidden columns of a factor.
_Key = tuple[frozenset[Column], frozenset[Column]]


def factorise(model: Model, values: Values, limit: float = np.inf) -> list[Cases]:
    """The factors of the likelihood of these rows, each with the cases that it meets.

    ``limit`` is how many factors the patterns of missing cells may add.
    """
    graph = model.column_graph
    cells = {(name, index): values[name][:, index] for name, index in graph if name in values}
    cells = {column: cell for column, cell in cells.items() if not np.isnan(cell).all()}
    if not cells:
        return []
    known = ~np.isnan(np.column_stack(list(cells.values())))
    for name in model.inputs:
        gaps = known.any(axis=1) & np.isnan(cells.get((name, 0), np.nan))
        if gaps.any():
            raise CausalExemptError(
                f"Row {gaps.argmax()} has no value of the input {name!r}. An input has no "
                "mechanism to infer it from, so give it for everyone."
            )
    for position, column in enumerate(cells):
        site = model.sites[column[0]]
        # A gap in a leaf only drops its own term, so it needs no pattern of its own.
        if site.invertible and site.span == 1 and not nx.descendants(graph, column) & cells.keys():
            known[:, position] = True
    pattern, masks = row_codes(known)
    patterns: dict[_Key, list[int]] = {}
    for index, mask in enumerate(masks):
        seen = frozenset(compress(cells, mask))
        for part in _parts(model, seen):
            patterns.setdefault((seen & part, frozenset(part - seen)), []).append(index)
        if len(patterns) > limit + len(cells):
            raise CausalExemptError(
                f"The missing cells fall in too many patterns: over {limit} different "
                "integrals would be needed. Leave out the columns or rows with the most gaps."
            )
    factors = []
    for key, indices in patterns.items():
        factor = model.cache[key] = model.cache.get(key) or _factor(model, *key)
        told = ~np.isnan([cells[column] for column in factor.targets]).all(axis=0)
        rows = np.flatnonzero(np.isin(pattern, indices) & told)
        if rows.size:
            inputs = np.column_stack([cells[column][rows] for column in factor.inputs])
            case, table = row_codes(inputs)
            factors.append(Cases(factor, table, rows, case))
    return factors


def _parts(model: Model, seen: frozenset[Column]) -> Iterator[set[Column]]:
    """The columns of each factor, both observed and hidden."""
    graph = model.column_graph
    sites = model.sites
    pending = [column for column in graph if column in seen]
    links = nx.empty_graph(pending)
    while pending:
        name, index = column = pending.pop()
        span = sites[name].span
        mates = [(name, index - index % span + offset) for offset in range(span)]
        for other in [*mates, *(graph.pred[column].keys() - seen)]:
            if other not in links:
                pending.append(other)
            links.add_edge(column, other)
    by_site: dict[str, set[Column]] = {}
    for part in nx.connected_components(links):
        # Inputs are taken as given, and have no density.
        if (ROW, 0) in part:
            continue
        site = sites[min(part & seen)[0]]
        discrete = [sites[name].discrete for name, _ in part - seen if sites[name].latents]
        # A plain column has just one continuous noise, or is drawn and has no hidden cause.
        plain = len(part & seen) == 1 and len(discrete) == (not site.latents) and not any(discrete)
        # A mechanism computes a vector at once, so its plain components are scored at once.
        if plain and seen.issuperset(site.components):
            by_site.setdefault(site.name, set()).update(part)
        else:
            yield part
    yield from by_site.values()


def _factor(model: Model, seen: frozenset[Column], hidden: frozenset[Column]) -> Factor:
    graph = model.column_graph
    sites = model.sites
    columns = seen | hidden
    read = columns.union(*(graph.pred[column] for column in columns)) - hidden
    targets = [column for column in graph if column in seen]
    inputs = [column for column in graph if column in read]
    known = []
    unknown = []
    summed = []
    # For each continuous unknown latent, how many targets it reaches through hidden columns.
    reach = {}
    inner = nx.subgraph_view(graph, filter_edge=lambda parent, _: parent not in read)
    for latent in model.structure.latents:
        drawn = set(model.structure.drawn_by(latent))
        if not drawn & columns:
            continue
        if sites[latent.site].invertible and drawn <= seen:
            known.append(latent)
            continue
        unknown.append(latent)
        if sites[latent.site].discrete:
            summed.append(latent)
        else:
            reach[latent] = len(seen & drawn.union(*(nx.descendants(inner, end) for end in drawn)))
    # A column is best solved for its own noise: a shared latent's loading could pass through 0.
    plans = []
    for most in sorted(set(reach.values())) or [0]:
        free = known + [latent for latent in reach if reach[latent] <= most]
        plan = plan_abduction(model.structure, targets, free, inputs)
        plans.append(plan)
        if not plan.implied and not plan.non_monotone:
            break
    fewest = min(len(tried.implied) for tried in plans)
    regular = (tried for tried in plans if len(tried.implied) == fewest and not tried.non_monotone)
    plan = next(regular, plan)
    factor = Factor(
        targets,
        inputs,
        [column for column in graph if column in hidden],
        unknown,
        summed,
        [row for row in noise_rows(reach) if row not in plan.determined_rows],
        plan,
        _parameters(model, dict(columns)),
    )
    for name, reason in _faults(model, factor):
        return replace(
            factor,
            fault=f"The mechanism of {name!r} cannot be inverted: {reason}. Write it as a "
            "pyro.sample site (a Bernoulli for a threshold), give it noise of its own that it "
            "rises or falls with, or leave its column out of the data.",
        )
    return factor


def _parameters(model: Model, sites: Collection[str]) -> frozenset[str]:
    """Those that the mechanisms of these sites read."""
    return frozenset(name for site in sites for name in model.structure.mechanisms[site].parameters)


def _faults(model: Model, factor: Factor) -> Iterator[tuple[str, str]]:
    """Each site that denies the factor a smooth density, with the reason."""
    sites = model.sites
    for latent in factor.summed:
        site = sites[latent.site]
        if not site.invertible:
            yield site.name, "its transform is not one-to-one on a continuous base"
        if site.span > 1 and not site.levels:
            yield site.name, "its counts are hidden, and too many to sum over"
        if set(model.structure.drawn_by(latent)).intersection(factor.targets):
            yield site.name, "only part of its one-hot vector is given"
    for name, _ in factor.plan.non_monotone:
        yield name, "it is flat or turns back as its noise grows"
    computations = nx.subgraph_view(
        model.column_graph,
        filter_edge=lambda parent, child: parent in factor.hidden and not sites[child[0]].latents,
    )
    for column in factor.checked:
        behind = dict([column, *nx.ancestors(computations, column)])
        drawn = {name for name in behind if sites[name].latents}
        if smooth := sorted(name for name in drawn if not sites[name].discrete):
            yield column[0], f"its value does not fix any one value of {quoted(smooth)}"
        read = _parameters(model, behind.keys() - drawn).intersection(model.free_parameters)
        if read and model.structure.traced:
            yield column[0], f"it depends on {quoted(sorted(read))} and has no continuous noise"
