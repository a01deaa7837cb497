"""The questions put to the data: shares of people, and correlations of pairs of columns.

A partial correlation is not zero under an independence unless its regression is right. So it is
compared with the same partial correlation among simulated people, and not with zero. That keeps
the test valid however far from linear the model is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, product, zip_longest
from math import ceil
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.special import ndtri, rel_entr

from causalexempt.inference.checks.samples import BinnedColumn, CheckedGroup, CheckedSamples
from causalexempt.scm.values.sites import ROW

ColumnPair = tuple[BinnedColumn, BinnedColumn]
# A product of functions of some columns' bins.
BinProduct = list[tuple[BinnedColumn, np.ndarray]]

# Where distributions are compared: over the middle and both tails. The test is valid at any.
_QUANTILES = np.array([0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97])
_LATENT_QUANTILES = np.array([0.15, 0.5, 0.85])
# Rules of thumb for a correlation to be about normal. benchmarks/model_checks.py has the size.
_FEWEST_PEOPLE = 30
_FEWEST_AT_A_LEVEL = 10
_PEOPLE_PER_TERM = 25
# Limits on work and memory.
_MAX_TERMS = 100
_MAX_SIMULATED = 60_000


class ComparedNumbers(NamedTuple):
    """Some shares or correlations, in the data and under the model.

    Attributes
    ----------
    z
        How surprising each difference is, on the scale of a standard normal.
    resolution
        The standard error of a typical one, for judging what the sample could have shown.
    """

    details: Sequence[str]
    observed: np.ndarray
    expected: np.ndarray
    error: np.ndarray
    z: np.ndarray
    resolution: float


UNTESTED = ComparedNumbers(
    ["too little data"], np.zeros(1), np.zeros(1), np.ones(1), np.zeros(1), np.inf
)


class Discrepancy(NamedTuple):
    """One question. A person who lacks a value for any of its ``sites`` does not help answer it."""

    kind: str
    subject: tuple[str, ...]
    group: CheckedGroup
    sites: Sequence[str]
    numbers: ComparedNumbers
    given: tuple[str, ...] = ()


def distributions(samples: CheckedSamples) -> Iterator[Discrepancy]:
    """Does each column have the distribution that the model gives it, overall and in each group?"""
    protected = samples.model.protected
    everyone = samples.everyone
    if samples.seen & protected:
        numbers = _bin_shares(samples.membership, everyone, samples.size(everyone, protected))
        yield Discrepancy("distribution", protected, everyone, protected, numbers)
    for column, group in product(samples.columns, [everyone, *samples.groups]):
        if column.site not in protected and column.bins > 1:
            numbers = _bin_shares(column, group, samples.size(group, [column.site]))
            yield Discrepancy("distribution", (column.name,), group, [column.site], numbers)


def _bin_shares(column: BinnedColumn, group: CheckedGroup, size: float) -> ComparedNumbers:
    sides = (group.real, group.simulated)
    if not all(map(len, sides)):
        return UNTESTED
    counts = np.array([np.bincount(column.codes[side], minlength=column.bins) for side in sides])
    people, simulated = counts.sum(axis=1)
    kept = np.arange(len(column.labels))
    if not column.nominal:
        counts = counts.cumsum(axis=1)[:, :-1]
        if len(kept) > len(_QUANTILES):
            pooled = counts.sum(axis=0) / (people + simulated)
            kept = np.unique(np.abs(pooled - _QUANTILES[:, None]).argmin(axis=1))
    details = [f"share with {column.name} {column.labels[index]}" for index in kept.tolist()]
    return compare_shares(
        details, counts[0, kept] / people, size, counts[1, kept] / simulated, simulated
    )


def latent_gaps(samples: CheckedSamples) -> Iterator[Discrepancy]:
    """Is U_X independent of Z?

    A posterior mean differs between groups even under a true model, wherever the data say more
    about one group. One draw from each person's posterior is standard normal in every group.
    """
    model = samples.model
    everyone = samples.everyone
    # With two groups, the second comparison would repeat the first.
    groups = samples.groups[1:] if len(samples.groups) == 2 else samples.groups
    for latent in model.latents:
        witnesses = samples.seen & {latent.site, *nx.descendants(model.graph, latent.site)}
        if latent in model.confounding or latent.site == ROW or not witnesses:
            continue
        below = np.hstack(samples.noise[latent.rows][..., None] <= ndtri(_LATENT_QUANTILES))
        parts = [""]
        if len(latent.rows) > 1:
            parts = [f", part {part}," for part in range(len(latent.rows))]
        details = [
            f"share with the noise of {latent.name}{part} in its lowest {share:.0%}"
            for part, share in product(parts, _LATENT_QUANTILES)
        ]
        total = below.sum(axis=0)
        best = max(sorted(witnesses), key=lambda name: samples.known(everyone, [name]))
        sites = (best, *model.protected)
        for group in groups:
            inside = below[group.real].sum(axis=0)
            share = inside / max(len(group.real), 1)
            rest = (total - inside) / max(len(below) - len(group.real), 1)
            size = samples.size(group, sites)
            others = samples.size(everyone, sites) - size
            numbers = compare_shares(details, share, size, rest, others)
            yield Discrepancy("latent", (latent.name,), group, sites, numbers)


def compare_shares(
    details: Sequence[str], observed: np.ndarray, n: float, expected: np.ndarray, m: float
) -> ComparedNumbers:
    """Test that two samples, of ``n`` and ``m`` people, have the same shares.

    This is the likelihood ratio with a continuity correction. Its p-value is within a small
    factor of Fisher's exact one far into the tails, and it takes sizes that are not whole.
    """
    if min(n, m) < 1:
        return UNTESTED
    pooled = (n * observed + m * expected) / (n + m)
    excess = n * (observed - pooled)
    excess -= excess.clip(-0.5, 0.5)
    deviance = sum(
        size * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
        for size, share in ((n, pooled + excess / n), (m, pooled - excess / m))
    )
    z = np.sign(excess) * np.sqrt(2 * np.maximum(deviance, 0))
    spread = 1 / n + 1 / m
    error = np.sqrt(pooled * (1 - pooled) * spread)
    return ComparedNumbers(details, observed, expected, error, z, np.sqrt(spread / 4))


def correlations(samples: CheckedSamples) -> Iterator[Discrepancy]:
    """The independences that the graph implies, and each other pair's dependence by group."""
    model = samples.model
    columns = [column for column in samples.columns if column.bins > 1]
    components = Counter(column.site for column in samples.columns)
    whole = {name for name, site in model.sites.items() if components[name] == site.size}
    separated = defaultdict(list)
    linked = []
    for first, second in combinations(columns, 2):
        given = separator(model.graph, first.site, second.site, whole)
        if given is not None:
            separated[given].append((first, second))
        elif {first.site, second.site}.isdisjoint(model.protected):
            linked.append((first, second))
    for given, pairs in separated.items():
        yield from _compare_pairs("independence", samples, samples.everyone, pairs, given)
    for group in samples.groups:
        yield from _compare_pairs("dependence", samples, group, linked, ())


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
        given = nx.find_minimal_d_separator(graph, first, second, restricted=allowed)
    if given is None:
        return None
    return tuple(name for name in graph if name in given)


def _compare_pairs(
    kind: str,
    samples: CheckedSamples,
    group: CheckedGroup,
    pairs: Sequence[ColumnPair],
    given: tuple[str, ...],
) -> Iterator[Discrepancy]:
    simulated = group.simulated[:: ceil(len(group.simulated) / _MAX_SIMULATED) or 1]
    people = min(len(group.real), len(simulated))
    labels: list[str] = []
    targets = []
    places = defaultdict(list)
    for column in dict.fromkeys(chain(*pairs)):
        for label, score in column.scores.items():
            if people >= _FEWEST_PEOPLE and _varies(column, score, group.real, simulated):
                places[column].append(len(labels))
                labels.append(label)
                targets.append([(column, score)])
    if targets:
        adjusted = [column for column in samples.columns if column.site in given]
        terms = _adjustments(adjusted)[: 1 + min(people // _PEOPLE_PER_TERM, _MAX_TERMS)]
        # Each is (side, target, target), with the real people first.
        means, variances = np.stack(
            [_moments(targets, terms, side) for side in (group.real, simulated)], axis=1
        )
        deviations = np.sqrt(means.max(axis=0).diagonal())
    for first, second in pairs:
        sites = (first.site, second.site)
        size = samples.size(group, sites)
        numbers = UNTESTED
        if places[first] and places[second] and size >= _FEWEST_PEOPLE / 2:
            left, right = np.transpose(list(product(places[first], places[second])))
            # A column that the given sites determine leaves only rounding, which is no evidence.
            scale = deviations[left] * deviations[right] + 1e-7
            observed, expected = means[:, left, right] / scale
            # The larger variance of the two: a sample that lacks a rare event understates it, and
            # one that has too many of them is far out in a skewed tail.
            spread = variances[:, left, right].max(axis=0) * (1 / size + 1 / len(simulated))
            error = np.maximum(np.sqrt(spread) / scale, 0.1 / np.sqrt(size))
            details = [
                f"correlation of {labels[i]} and {labels[j]}"
                for i, j in zip(left, right, strict=True)
            ]
            z = (observed - expected) / error
            numbers = ComparedNumbers(details, observed, expected, error, z, np.median(error))
        elif _is_constant(first, group) or _is_constant(second, group):
            continue
        yield Discrepancy(kind, (first.name, second.name), group, sites, numbers, given)


def _is_constant(column: BinnedColumn, group: CheckedGroup) -> bool:
    return len(group.simulated) >= _FEWEST_PEOPLE and not np.ptp(column.codes[group.simulated])


def _varies(
    column: BinnedColumn, score: np.ndarray, real: np.ndarray, simulated: np.ndarray
) -> bool:
    """Whether enough of the real people, by count or by expectation, lack its commonest value."""
    _, value = np.unique(score, return_inverse=True)
    rest = [
        1 - np.bincount(value[column.codes[side]]).max() / len(side) for side in (real, simulated)
    ]
    return bool(np.mean(rest) * len(real) >= _FEWEST_AT_A_LEVEL)


def _adjustments(columns: Sequence[BinnedColumn]) -> list[BinProduct]:
    """A constant, each column's curves and then products of two, the simplest first."""
    curves = [[(column, curve) for curve in column.curves] for column in columns]
    single = [[curve] for curve in chain(*zip_longest(*curves)) if curve]
    double = [
        [first[i], second[j]]
        for i, j in sorted(product(range(3), repeat=2), key=lambda pair: sorted(pair)[::-1])
        for first, second in combinations(curves, 2)
        if i < len(first) and j < len(second)
    ]
    return [[], *single, *double]


def _moments(
    targets: list[BinProduct], terms: list[BinProduct], people: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of the product of each two targets' residuals."""
    basis = _evaluate(terms, people)
    residuals = _evaluate(targets, people)
    slopes, _, rank, _ = np.linalg.lstsq(basis @ basis.T, basis @ residuals.T, 1e-10)
    residuals -= slopes.T @ basis
    free = len(people) - rank
    means = residuals @ residuals.T / free
    squares = np.square(residuals, out=residuals)
    return means, np.maximum(squares @ squares.T * len(people) / free**2 - means**2, 0)


def _evaluate(terms: list[BinProduct], people: np.ndarray) -> np.ndarray:
    codes = {column: column.codes[people] for column in dict(chain(*terms))}
    rows = np.ones((len(terms), len(people)))
    for row, term in zip(rows, terms, strict=True):
        for column, curve in term:
            row *= curve[codes[column]]
    return rows
