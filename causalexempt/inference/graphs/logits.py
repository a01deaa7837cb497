"""A column of levels as a tree of binary choices, each fitted by logistic regression.

The likelihood of such nested dichotomies is a product (Fox, 2016, section 14.2.2). So each choice
is fitted alone, on the people who face it, however many levels there are.
"""

import heapq
from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, log_expit

from causalexempt.inference.graphs.recipe import Recipe
from causalexempt.inference.likelihood.observations import Observations

# Weights of one kind share the scale of their prior. The intercept is of kind 0, and a term's kind
# goes by whether it is of leading columns alone, and whether it is linear.
_KINDS = {(True, True): 1, (True, False): 2, (False, True): 3, (False, False): 4}
# Each kind's standard deviation. The first two are ``fit_graph``'s, and the data tune the rest.
_PRIOR_SCALES = np.array([5.0, 2.5, 0.5, 0.5, 0.5])
# A tuned scale stays between one that all but removes a weight, and that of a leading slope.
_TUNED_RANGE = (0.01, 2.5)
# Limits on work.
_MAX_STEPS = 50
_MAX_BANDS = 16


def dichotomies(counts: np.ndarray) -> list[list[int]]:
    """Huffman's tree, in which rare levels meet each other. Each choice gives each level a side."""
    heap = sorted((count, [level]) for level, count in enumerate(counts))
    choices = []
    while len(heap) > 1:
        light, first = heapq.heappop(heap)
        heavy, second = heapq.heappop(heap)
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
    levels = len(counts)
    below = np.append(0, counts.cumsum())
    starts = [0, *sorted(set(firsts))]
    cuts = [(low, middle, levels) for low, middle in pairwise(starts)]
    while len(starts) < min(_MAX_BANDS, levels):
        wide = [(low, high) for low, high in pairwise([*starts, levels]) if high - low > 1]
        low, high = max(wide, key=lambda band: below[band[1]] - below[band[0]])
        half = (below[low] + below[high]) / 2
        middle = low + 1 + int(np.abs(below[low + 1 : high] - half).argmin())
        starts = sorted([*starts, middle])
        cuts.append((low, middle, high))
    choices = [
        _sides(starts, range(middle, high), range(low, middle)) for low, middle, high in cuts
    ]
    return choices, np.digitize(range(levels), starts[1:]).tolist()


def _sides(levels: Iterable[int], plus: Collection[int], minus: Collection[int]) -> list[int]:
    """Each level's side of a choice, 1 or -1, and 0 for a level that it does not concern."""
    return [(level in plus) - (level in minus) for level in levels]


def draw_choices(
    recipe: Recipe,
    name: str,
    table: Observations,
    leading: Collection[str],
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Draws ``(*shape, ...)`` of each of a column's parameters, in its mechanism's order."""
    form = recipe.mechanisms[name]
    terms = recipe.terms(name)
    sizes = [1, *(term.size for term in terms)]
    term_kinds = [_KINDS[term.is_within(leading), term.linear] for term in terms]
    kinds = np.repeat([0, *term_kinds], sizes)
    columns = recipe.design_matrix(name, table.values)
    levels = table.values[name][:, 0].astype(int)
    people = table.counts
    if blank := recipe.variables[name].blank:
        people = people * (1 - table.values[blank][:, 0])

    choices = []
    for sides in np.array(form.tree or [[-1, 1]]):
        if form.bands:
            sides = sides[form.bands]
        rows = np.flatnonzero(sides[levels] * people)
        peak, root = _peak(columns[rows] * sides[levels[rows], None], people[rows], kinds)
        white = rng.standard_normal((len(peak), np.prod(shape)))
        choices.append((peak + solve_triangular(root, white).T).reshape(*shape, -1))
    stacked = np.stack(choices, -1) if form.tree else choices[0]
    base, *weights = np.split(stacked, np.cumsum(sizes)[:-1], axis=2)
    draws = [base[:, :, 0], *weights]
    if form.bands:
        draws.append(rng.dirichlet(1 + np.bincount(levels, people, len(form.bands)), shape))
    return draws


def _peak(
    columns: np.ndarray, people: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's peak by Newton's method, and the Cholesky factor of its curvature.

    Each row of ``columns`` has the sign of the side that was chosen. Each kind of weight from 2 up
    gets the prior that the data support best (MacKay, 1992).
    """
    scales = _PRIOR_SCALES[kinds]
    weights = np.zeros(len(kinds))

    def height(point: np.ndarray) -> float:
        return people @ log_expit(columns @ point) - np.square(point / scales).sum() / 2

    for _ in range(_MAX_STEPS):
        miss = expit(-(columns @ weights))
        scaled = columns * np.sqrt(people * miss * (1 - miss))[:, None]
        root = cholesky(scaled.T @ scaled + np.diag(scales**-2))
        gradient = (people * miss) @ columns - weights / scales**2
        step = cho_solve((root, False), gradient)
        before = height(weights)
        while height(weights + step) < before - 1e-9:
            step /= 2
        weights += step
        # The scales are tuned only near the peak, where the curvature is the posterior's.
        if step @ gradient > 1:
            continue
        determined = 1 - cho_solve((root, False), np.eye(len(kinds))).diagonal() / scales**2
        last = scales.copy()
        for kind in np.unique(kinds[kinds > 1]):
            alike = kinds == kind
            variance = np.square(weights[alike]).sum() / max(determined[alike].sum(), 1e-9)
            scales[alike] = np.clip(np.sqrt(variance), *_TUNED_RANGE)
        if step @ gradient < 0.01 and np.abs(np.log(scales / last)).max() < 0.05:
            break
    return weights, root
