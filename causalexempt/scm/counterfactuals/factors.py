"""Split the likelihood of a table into factors that share no hidden variable.

A factor's integral has few dimensions, and rows that agree on the few columns that it reads are
evaluated once. A hidden site with no observed descendant integrates to 1, and is left out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.dependence import dependence_of
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import AbductionPlan, plan_abduction
from causalexempt.scm.values.sites import Column, Latent, Values, noise_rows
from causalexempt.scm.values.symbols import row_codes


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

    targets: tuple[Column, ...]
    inputs: tuple[Column, ...]
    hidden: tuple[Column, ...]
    unknown: tuple[Latent, ...]
    summed: tuple[Latent, ...]
    integrated: tuple[int, ...]
    plan: AbductionPlan
    parameters: frozenset[str]
    fault: str | None = None

    @property
    def checked(self) -> list[Column]:
        return [column for column in self.targets if column not in self.plan.matched]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.targets))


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

    def some(self, places: np.ndarray) -> Cases:
        """The rows at these places among its own, each as a case."""
        table = self.table[self.case[places]]
        return Cases(self.factor, table, self.rows[places], np.arange(len(table)))


_Key = tuple[frozenset[Column], frozenset[Column]]


def factorise(model: Model, values: Values, limit: float = np.inf) -> list[Cases]:
    """The factors of the likelihood of these rows, each with the cases that it meets.

    ``limit`` is how many factors the patterns of missing cells may add.
    """
    graph = dependence_of(model).graph
    cells = {c: values[c[0]][:, c[1]] for c in graph if c[0] in values}
    cells = {column: cell for column, cell in cells.items() if not np.isnan(cell).all()}
    if not cells:
        return []
    known = ~np.isnan(np.column_stack(list(cells.values())))
    _check_inputs(model, values, known.any(axis=1))
    for position, column in enumerate(cells):
        site = model.sites[column[0]]
        # A gap in a leaf only drops its own term, so it needs no pattern of its own.
        if site.invertible and site.span == 1 and not nx.descendants(graph, column) & cells.keys():
            known[:, position] = True
    pattern, masks = row_codes(known)
    patterns: dict[_Key, list[int]] = {}
    for index, mask in enumerate(masks):
        for key in _parts(model, {c for c, seen in zip(cells, mask, strict=True) if seen}):
            patterns.setdefault(key, []).append(index)
        if len(patterns) > limit + len(cells):
            raise CausalExemptError(
                f"The missing cells fall in too many patterns: over {limit} different "
                "integrals would be needed. Leave out the columns or rows with the most gaps."
            )
    found = []
    for key, indices in patterns.items():
        factor = model.cache[key] = model.cache.get(key) or _factor(model, *key)
        told = ~np.isnan([cells[column] for column in factor.targets]).all(axis=0)
        if (rows := np.flatnonzero(np.isin(pattern, indices) & told)).size:
            case, table = row_codes(np.column_stack([cells[c][rows] for c in factor.inputs]))
            found.append(Cases(factor, table, rows, case))
    return found


def _check_inputs(model: Model, values: Values, anyone: np.ndarray) -> None:
    for name in model.inputs:
        if (gaps := anyone & (np.isnan(values[name][:, 0]) if name in values else True)).any():
            raise CausalExemptError(
                f"Row {gaps.argmax()} has no value of the input {name!r}. An input has no "
                "mechanism to infer it from, so give it for everyone."
            )


def _parts(model: Model, seen: set[Column]) -> Iterator[_Key]:
    """The observed and the hidden columns of each factor."""
    graph, sites = dependence_of(model).graph, model.sites
    links, pending = nx.Graph(), [column for column in graph if column in seen]
    links.add_nodes_from(pending)
    while pending:
        name, index = column = pending.pop()
        first = index - index % sites[name].span
        mates = [(name, mate) for mate in range(first, first + sites[name].span)]
        for other in [*mates, *(parent for parent in graph.pred[column] if parent not in seen)]:
            if other not in links:
                pending.append(other)
            links.add_edge(column, other)
    by_site: dict[str, set[Column]] = {}
    # Inputs are taken as given, and have no density.
    for part in (own for own in nx.connected_components(links) if (ROW, 0) not in own):
        site = sites[min(part & seen)[0]]
        noise = [name for name, _ in part - seen if sites[name].latents]
        plain = len(part & seen) == 1 and len(noise) == (not site.latents)
        # A mechanism computes a vector at once, so its plain components are scored at once.
        if plain and seen.issuperset(site.components) and not any(sites[n].discrete for n in noise):
            by_site.setdefault(site.name, set()).update(part)
        else:
            yield frozenset(part & seen), frozenset(part - seen)
    yield from ((frozenset(part & seen), frozenset(part - seen)) for part in by_site.values())


def _factor(model: Model, seen: frozenset[Column], hidden: frozenset[Column]) -> Factor:
    graph, structure, sites = dependence_of(model).graph, model.structure, model.sites
    read = {parent for column in seen | hidden for parent in graph.pred[column]} - hidden
    targets, inputs = ([c for c in graph if c in own] for own in (seen, seen | read))
    drives: dict[Latent, set[Column]] = {}
    for name, index in (c for c in graph if sites[c[0]].latents and (c in seen or c in hidden)):
        drives.setdefault(sites[name].latents[index // sites[name].span], set()).add((name, index))
    known = [u for u, own in drives.items() if sites[u.site].invertible and own <= seen]
    unknown = [latent for latent in drives if latent not in known]
    summed = [latent for latent in unknown if sites[latent.site].discrete]
    inner = nx.restricted_view(graph, [], list(graph.out_edges(inputs))) if unknown else graph
    reach = {
        u: len(seen & drives[u].union(*(nx.descendants(inner, column) for column in drives[u])))
        for u in unknown
        if u not in summed
    }
    # A column is best solved for its own noise: a shared latent's loading could pass through 0.
    plans = []
    for most in sorted(set(reach.values())) or [0]:
        free = [*known, *(latent for latent, count in reach.items() if count <= most)]
        plans.append(plan_abduction(structure, targets, free, inputs))
        if not plans[-1].implied and not plans[-1].non_monotone:
            break
    fewest = min(len(plan.implied) for plan in plans)
    plan = next((p for p in plans if len(p.implied) == fewest and not p.non_monotone), plans[-1])
    mechanisms = (structure.mechanisms[name] for name, _ in seen | hidden)
    factor = Factor(
        targets=tuple(targets),
        inputs=tuple(inputs),
        hidden=tuple(column for column in graph if column in hidden),
        unknown=tuple(unknown),
        summed=tuple(summed),
        integrated=tuple(row for row in noise_rows(reach) if row not in plan.determined_rows),
        plan=plan,
        parameters=frozenset(name for own in mechanisms for name in own.parameters),
    )
    partly_seen = {latent.site for latent in summed if drives[latent] & seen}
    if first := next(_faults(model, factor, partly_seen), None):
        name, reason = first
        return replace(
            factor,
            fault=f"The mechanism of {name!r} cannot be inverted: {reason}. Write it as a "
            "pyro.sample site (a Bernoulli for a threshold), give it noise of its own that it "
            "rises or falls with, or leave its column out of the data.",
        )
    return factor


def _faults(
    model: Model, factor: Factor, partly_seen: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each site that denies the factor a smooth density, with the reason."""
    graph, sites = dependence_of(model).graph, model.sites
    for latent in factor.summed:
        if not sites[latent.site].invertible:
            yield latent.site, "its transform is not one-to-one on a continuous base"
        if sites[latent.site].span > 1 and not sites[latent.site].levels:
            yield latent.site, "its counts are hidden, and too many to sum over"
        elif latent.site in partly_seen:
            yield latent.site, "only part of its one-hot vector is given"
    for name, _ in factor.plan.non_monotone:
        yield name, "it is flat or turns back as its noise grows"
    for column in factor.checked:
        behind, pending = set(), [column]
        while pending:
            behind.add(current := pending.pop())
            if not sites[current[0]].latents:
                pending += [
                    p for p in graph.pred[current] if p in factor.hidden and p not in behind
                ]
        drawn = [sites[name] for name, _ in behind if sites[name].latents]
        if smooth := sorted({site.name for site in drawn if not site.discrete}):
            yield column[0], f"its value does not fix any one value of {quoted(smooth)}"
        mechanisms = [model.structure.mechanisms[n] for n, _ in behind if not sites[n].latents]
        read = {name for own in mechanisms for name in own.parameters} & {*model.free_parameters}
        if read and model.structure.traced:
            yield column[0], f"it depends on {quoted(sorted(read))} and has no continuous noise"
