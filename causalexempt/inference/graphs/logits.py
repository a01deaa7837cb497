"""A column of levels as a tree of binary choices, each fitted by logistic regression.

The likelihood of such nested dichotomies is a product (Fox, 2016, section 14.2.2). So each choice
is fitted alone, on the people who face it, however many levels there are.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import expit, log_expit

from causalexempt.inference.graphs.design import Term, as_tensor, design, terms_of
from causalexempt.inference.graphs.recipe import Recipe

# The priors' standard deviations: of an intercept, and the widest and narrowest of a weight.
_BASE, _WIDEST, _NARROWEST = 5.0, 2.5, 0.01
_STEPS = 50
_MOST_BANDS = 16


def dichotomies(counts: np.ndarray) -> list[list[int]]:
    """Huffman's tree, in which rare levels meet each other. Each choice gives each level a side."""
    heap = [(float(count), [level]) for level, count in enumerate(counts)]
    heapq.heapify(heap)
    choices = []
    while len(heap) > 1:
        (light, first), (heavy, second) = heapq.heappop(heap), heapq.heappop(heap)
        choices.append(_sides(range(len(counts)), first, second))
        heapq.heappush(heap, (light + heavy, first + second))
    return choices


def banded_dichotomies(
    counts: np.ndarray, firsts: Iterable[int] = ()
) -> tuple[list[list[int]], list[int]]:
    """For ordered levels: the choices among some bands, and each level's band.

    Each of ``firsts`` begins a band. Then the largest band is halved again and again, so a level
    that many people have gets its own.
    """
    ends, edges = np.append(0, counts.cumsum()), [0, *sorted(set(firsts)), len(counts)]
    cuts = [(low, middle, len(counts)) for low, middle in pairwise(edges[:-1])]
    while len(edges) <= min(_MOST_BANDS, len(counts)):
        wide = [(low, high) for low, high in pairwise(sorted(edges)) if high - low > 1]
        low, high = max(wide, key=lambda band: ends[band[1]] - ends[band[0]])
        middle = low + 1 + int(np.abs(ends[low + 1 : high] - (ends[low] + ends[high]) / 2).argmin())
        edges.append(middle)
        cuts.append((low, middle, high))
    starts = sorted(edges)[:-1]
    choices = [
        _sides(starts, range(middle, high), range(low, middle)) for low, middle, high in cuts
    ]
    return choices, (np.searchsorted(starts, np.arange(len(counts)), "right") - 1).tolist()


def _sides(levels: Iterable[int], plus: Collection[int], minus: Collection[int]) -> list[int]:
    """Each level's side of a choice, 1 or -1, and 0 for a level that it does not concern."""
    return [1 if level in plus else -1 if level in minus else 0 for level in levels]


def _prior_kind(term: Term, leading: Collection[str]) -> int:
    """Weights of one kind share the scale of their prior. The intercept is of kind 0."""
    if all(parent.name in leading for parent in term.parents):
        return 1 if term.linear else 2
    return 3 if term.linear else 4


def draw_choices(
    recipe: Recipe,
    name: str,
    values: Mapping[str, np.ndarray],
    people: np.ndarray,
    leading: Collection[str],
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draws ``(*shape, ...)`` of each of a column's parameters, in its mechanism's order.

    The weights of the ``leading`` parents have wide priors. The others are shrunk.
    """
    form = recipe.mechanisms[name]
    terms = terms_of(form, recipe.variables)
    causes = design(terms, {own: as_tensor(values[own]) for own in form.parents}).numpy()
    columns = np.column_stack([np.ones(len(causes)), causes])
    kinds = [_prior_kind(term, leading) for term in terms]
    sizes = [term.size for term in terms]
    kind, drawn = np.repeat([0, *kinds], [1, *sizes]), []
    levels = values[name].astype(int)
    for sides in np.array(form.tree or [[-1, 1]]):
        side = (sides[form.bands] if form.bands else sides)[levels] * (people > 0)
        rows = np.flatnonzero(side)
        peak, upper = _peak(columns[rows], side[rows], people[rows], kind)
        white = rng.standard_normal((len(peak), np.prod(shape)))
        drawn.append((peak + solve_triangular(upper, white).T).reshape(*shape, -1))
    base, *weights = np.split(np.stack(drawn, -1), np.cumsum([1, *sizes])[:-1], axis=2)
    found = [own if form.tree else own[..., 0] for own in (base[:, :, 0], *weights)]
    if form.bands:
        found.append(rng.dirichlet(1 + np.bincount(levels, people, len(form.bands)), shape))
    return found


def _peak(
    columns: np.ndarray, side: np.ndarray, people: np.ndarray, kind: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's peak by Newton's method, and the Cholesky factor of its curvature.

    Each ``kind`` of weight from 2 up gets the prior that the data support best (MacKay, 1992).
    """
    spread, weights = np.where(kind == 0, _BASE, np.where(kind == 1, _WIDEST, 0.5)), 0.0 * kind

    def height(point: np.ndarray) -> float:
        return float(
            people @ log_expit(side * (columns @ point)) - np.square(point / spread).sum() / 2
        )

    for _ in range(_STEPS):
        miss = expit(-side * (columns @ weights))
        scaled = columns * np.sqrt(people * miss * (1 - miss))[:, None]
        factor = cho_factor(scaled.T @ scaled + np.diag(spread**-2.0))
        gradient = columns.T @ (people * side * miss) - weights / spread**2
        step, before = cho_solve(factor, gradient), height(weights)
        while height(weights + step) < before - 1e-9:
            step = step / 2
        weights, last = weights + step, spread.copy()
        if step @ gradient > 1:
            continue
        determined = 1 - np.diag(cho_solve(factor, np.eye(len(kind)))) / spread**2
        for own in (kind == number for number in np.unique(kind[kind > 1])):
            variance = np.square(weights[own]).sum() / max(determined[own].sum(), 1e-9)
            spread[own] = np.clip(np.sqrt(variance), _NARROWEST, _WIDEST)
        if step @ gradient < 0.01 and np.abs(np.log(spread / last)).max() < 0.05:
            break
    return weights, np.triu(factor[0])
