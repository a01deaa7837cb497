"""Which other columns account for an unexplained gap: their Shapley shares of its fall."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, compress

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparisons
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.shapley import Coalitions
from causalexempt.estimates.gaps import DIRECT, Proxy
from causalexempt.observational.adjustment import SPLITS, Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.work import each, progress

# Limits on work, since each subset of the features takes a fit. Up to so many features, every
# subset is used. Beyond that, so many orders are drawn, each with its reverse.
EXACT_FEATURES = 6
_PAIRS = 3


def proxy_rows(
    grouped: GroupedTable, outcome: Outcome, reported: Comparisons, n_jobs: int | None
) -> Iterator[Proxy]:
    """For each group, a row for each feature and then one for what remains of its ``reported`` gap.

    That gap was measured without the features, and so on other folds or rows. It is measured again
    for its influence, and the intervals cover both.
    """
    names = grouped.roles.features
    subsets, weights = _shapley_weights(len(names), grouped.seed)
    held = each(partial(_holding, grouped, outcome), subsets, n_jobs)
    base = next(held)
    for group, comparison in base.items():
        gap = comparison.unexplained
        value = reported[group].unexplained.value
        gap = replace(gap, value=value, shift=gap.shift + gap.value - value)
        base[group] = replace(comparison, unexplained=gap)
    shares = {group: [base[group].unexplained * 0.0] * len(names) for group in base}
    by_pair = np.zeros((len(grouped.groups), *weights.shape[1:]))
    with progress("Finding proxies", len(subsets)) as advance:
        for weight, remaining in zip(weights, chain([base], held), strict=True):
            for group, comparison in remaining.items():
                gap = comparison.unexplained
                by_pair[group] += weight * gap.value
                for feature, factor in enumerate(weight.mean(axis=0)):
                    shares[group][feature] += gap * factor
            advance(1)

    for group, comparison in base.items():
        for name, share, drawn in zip(names, shares[group], by_pair[group].T, strict=True):
            wald = share.wald(like=comparison.unexplained)
            if len(drawn) > 1:
                error = math.hypot(wald.error, drawn.std(ddof=1) / _PAIRS**0.5)
                # Welch and Satterthwaite's degrees of freedom, for the people and the orders.
                of_people = (wald.error / error) ** 2 if error else 1.0
                degrees = 1 / (of_people**2 / wald.degrees + (1 - of_people) ** 2 / (_PAIRS - 1))
                wald = replace(wald, error=error, degrees=degrees)
            yield Proxy(grouped.groups[group], name, wald)
        yield Proxy(grouped.groups[group], DIRECT, remaining[group].unexplained.wald())


def _shapley_weights(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The subsets of the features, from none to all, and ``weights[subset, pair, feature]``.

    A feature's share is the fall in the gap as it joins, which is a weighted sum of the subsets'
    gaps. Each pair is an order and its reverse (Mitchell et al., 2022), or else one has them all.
    """
    pairs = 1
    places = None
    if count > EXACT_FEATURES:
        pairs = _PAIRS
        rng = np.random.default_rng(seed)
        drawn = np.column_stack([rng.permutation(count).argsort() for _ in range(pairs)])
        places = np.hstack([drawn, count - 1 - drawn])[..., None]
    coalitions = Coalitions(count, places)
    subsets, index = np.unique(coalitions.inside.reshape(count, -1).T, axis=0, return_inverse=True)
    rises = coalitions.shares(np.eye(len(subsets))[index.reshape(coalitions.inside.shape[1:3])])
    return subsets, -rises.reshape(count, -1, pairs, len(subsets)).mean(axis=1).T


def _holding(grouped: GroupedTable, outcome: Outcome, subset: np.ndarray) -> Comparisons:
    """With that subset of the features held equal too. Only the last is reported in itself."""
    names = [*grouped.roles.critical, *compress(grouped.roles.features, subset)]
    adjustment = Adjustment(grouped, names, [outcome], SPLITS if subset.all() else 1)
    return comparisons(adjustment, outcome.numbers)
