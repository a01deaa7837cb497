"""Checks on pairs of columns: the independences that the graph implies, and the rest by group.

A partial correlation is not zero under an independence unless its regression is right. So it is
compared with the same partial correlation among simulated people, and not with zero. That keeps
the test valid however far from linear the model is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, zip_longest

import networkx as nx
import numpy as np

from causalexempt.inference.checks.columns import CheckedColumn
from causalexempt.inference.checks.comparison import UNTESTED, Contrasts, Discrepancy
from causalexempt.inference.checks.evidence import CheckedGroup, CheckedTable
from causalexempt.scm.roles.model import Model

Pair = tuple[CheckedColumn, CheckedColumn]

_FEWEST_PEOPLE = 30
_FEWEST_AT_A_LEVEL = 10
_PEOPLE_PER_TERM = 25
_MAX_TERMS = 100
_MAX_SIMULATED = 60_000
_BLOCK = 8192


def correlations(model: Model, evidence: CheckedTable) -> Iterator[Discrepancy]:
    columns = [column for column in evidence.columns if column.bins > 1]
    whole = {
        name
        for name, site in model.sites.items()
        if sum(column.sites == (name,) for column in evidence.columns) == site.size
    }
    separated: dict[tuple[str, ...], list[Pair]] = {}
    linked: list[Pair] = []
    for a, b in combinations(columns, 2):
        if (given := separator(model.graph, a.sites[0], b.sites[0], whole)) is not None:
            separated.setdefault(given, []).append((a, b))
        elif {*a.sites, *b.sites}.isdisjoint(model.protected):
            linked.append((a, b))
    for given, pairs in separated.items():
        adjusted = [column for column in columns if column.sites[0] in given]
        yield from _compare("independence", evidence, evidence.everyone, pairs, given, adjusted)
    for group in evidence.groups if linked else ():
        yield from _compare("dependence", evidence, group, linked, (), [])


def separator(graph: nx.DiGraph, first: str, second: str, seen: set[str]) -> tuple[str, ...] | None:
    """Some sites of ``seen`` that d-separate the two, or None if there are none.

    The later site's parents come first: many pairs then share a regression, and a missing edge
    into that site shows best once its other causes are taken out.
    """
    if first == second or graph.has_edge(first, second) or graph.has_edge(second, first):
        return None
    allowed = seen - {first, second}
    given = allowed.intersection(graph.predecessors(second))
    if not nx.is_d_separator(graph, first, second, given):
        given = allowed & (nx.ancestors(graph, first) | nx.ancestors(graph, second))
        # If the seen ancestors do not separate them, no seen set does.
        if not nx.is_d_separator(graph, first, second, given):
            return None
        for name in [name for name in graph if name in given]:
            if nx.is_d_separator(graph, first, second, given - {name}):
                given.remove(name)
    return tuple(name for name in graph if name in given)


def _compare(
    kind: str,
    evidence: CheckedTable,
    group: CheckedGroup,
    pairs: Sequence[Pair],
    given: tuple[str, ...],
    adjusted: Sequence[CheckedColumn],
) -> Iterator[Discrepancy]:
    people, predicted = len(group.real), group.simulated
    predicted = predicted[:: max(-(-len(predicted) // _MAX_SIMULATED), 1)]
    tested = list({column.name: column for pair in pairs for column in pair}.values())
    scores = [
        (column, label, score)
        for column in tested
        for label, score in column.scores.items()
        if min(people, len(predicted)) >= _FEWEST_PEOPLE
        and _varies(score, column.real[group.real], column.simulated[predicted])
    ]
    if scores:
        terms = _terms(adjusted, min(min(people, len(predicted)) // _PEOPLE_PER_TERM, _MAX_TERMS))
        targets = [[(column, score)] for column, _, score in scores]
        real = _moments(targets, terms, "real", group.real)
        simulated = _moments(targets, terms, "simulated", predicted)
    for a, b in pairs:
        sites = (*a.sites, *b.sites, *(evidence.membership.sites if group.name else ()))
        size, contrasts = evidence.size(group, sites), UNTESTED
        left, right = ([k for k, s in enumerate(scores) if s[0] is column] for column in (a, b))
        if left and right and size >= _FEWEST_PEOPLE / 2:
            cells = np.ix_(left, right)
            # The larger variance of the two: a sample that lacks a rare event understates it, and
            # one that has too many of them is far out in a skewed tail.
            spread = np.maximum(real[1], simulated[1])[cells] * (1 / size + 1 / len(predicted))
            variance = np.maximum(real[0].diagonal(), simulated[0].diagonal())
            # A column that the given sites determine leaves only rounding, which is no evidence.
            scale = np.sqrt(np.outer(variance[left], variance[right])) + 1e-7
            error = np.maximum(np.sqrt(spread) / scale, 0.1 / np.sqrt(size)).ravel()
            observed, expected = ((side[0][cells] / scale).ravel() for side in (real, simulated))
            contrasts = Contrasts(
                [f"correlation of {scores[i][1]} and {scores[j][1]}" for i in left for j in right],
                observed,
                expected,
                error,
                (observed - expected) / error,
                float(np.median(error)),
            )
        elif any(_is_constant(column, group) for column in (a, b)):
            continue
        known = evidence.known(group, sites)
        yield Discrepancy(kind, (a.name, b.name), group.name, people, known, contrasts, given)


def _is_constant(column: CheckedColumn, group: CheckedGroup) -> bool:
    codes = column.simulated[group.simulated]
    return len(codes) >= _FEWEST_PEOPLE and not np.ptp(codes)


def _varies(score: np.ndarray, real: np.ndarray, simulated: np.ndarray) -> bool:
    """Whether enough of the real people, by count or by expectation, lack its commonest value."""
    _, value = np.unique(score, return_inverse=True)
    rest = [1 - np.bincount(value[codes]).max() / len(codes) for codes in (real, simulated)]
    return bool(np.mean(rest) * len(real) >= _FEWEST_AT_A_LEVEL)


Term = list[tuple[CheckedColumn, np.ndarray]]


def _terms(columns: Sequence[CheckedColumn], limit: int) -> list[Term]:
    """A constant, each column's curves and then products of two, as far as the sample allows."""
    curves = [[(column, curve) for curve in column.curves] for column in columns]
    single = [[term] for tier in zip_longest(*curves) for term in tier if term is not None]
    double = [
        [first[i], second[j]]
        for i, j in ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (2, 2))
        for first, second in combinations(curves, 2)
        if i < len(first) and j < len(second)
    ]
    return [[], *islice([*single, *double], limit)]


def _moments(
    targets: Sequence[Term], terms: Sequence[Term], side: str, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of the product of each two targets' residuals."""
    blocks = np.array_split(people, -(-len(people) // _BLOCK))
    cross = np.zeros((len(terms), len(terms) + len(targets)))
    for block in blocks:
        both = _evaluate([*terms, *targets], side, block)
        cross += both[: len(terms)] @ both.T
    slopes, _, rank, _ = np.linalg.lstsq(cross[:, : len(terms)], cross[:, len(terms) :], 1e-10)
    first, second = np.zeros((2, len(targets), len(targets)))
    for block in blocks:
        residuals = _evaluate(targets, side, block) - slopes.T @ _evaluate(terms, side, block)
        first += residuals @ residuals.T
        squares = residuals**2
        second += squares @ squares.T
    free = len(people) - rank
    return first / free, np.maximum(second * len(people) / free**2 - (first / free) ** 2, 0)


def _evaluate(terms: Sequence[Term], side: str, people: np.ndarray) -> np.ndarray:
    rows = np.ones((len(terms), len(people)))
    codes: dict[str, np.ndarray] = {}
    for row, term in zip(rows, terms, strict=True):
        for column, curve in term:
            if column.name not in codes:
                codes[column.name] = getattr(column, side)[people]
            row *= curve[codes[column.name]]
    return rows
