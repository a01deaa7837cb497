"""Which other columns account for an unexplained gap: their Shapley shares of its fall."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.estimates.gaps import DIRECT, Proxy
from causalexempt.observational.adjustment import SPLITS, Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.progress import progress

#: Up to this many features, every order of them is used. Beyond it, this many are drawn.
EXACT_FEATURES = 6


def proxy_rows(
    grouped: GroupedTable,
    outcome: Outcome,
    base: Mapping[int, GroupComparison],
    splits: int = SPLITS,
) -> Iterator[Proxy]:
    """For each group in ``base``, a row for each feature and then one for what remains."""
    assert outcome.values is not None
    names, everything = grouped.roles.features, frozenset(range(len(grouped.roles.features)))
    orders = _orders(len(names), np.random.default_rng(grouped.seed))
    # A feature's share in one order is the gap before it joins, less the gap after.
    signs: dict[frozenset[int], np.ndarray] = defaultdict(
        lambda: np.zeros((len(orders), len(names)))
    )
    for at, order in enumerate(orders):
        for place, feature in enumerate(order):
            signs[frozenset(order[:place])][at, feature] += 1
            signs[frozenset(order[: place + 1])][at, feature] -= 1

    shares = {group: [own.unexplained * 0.0] * len(names) for group, own in base.items()}
    by_order = {group: np.zeros((len(orders), len(names))) for group in base}
    with progress("Finding proxies", len(signs)) as advance:
        for subset, sign in signs.items():
            found = base
            if subset:
                held = [*grouped.roles.critical, *(names[at] for at in sorted(subset))]
                repeats = splits if subset == everything else 1
                found = dict(
                    comparisons(Adjustment(grouped, held, [outcome], repeats), outcome.values)
                )
            if subset == everything:
                remaining = found
            for group, own in found.items():
                by_order[group] += sign * own.unexplained.value
                weights = zip(shares[group], sign.mean(axis=0), strict=True)
                shares[group] = [share + own.unexplained * weight for share, weight in weights]
            advance(1)

    for group, own in base.items():
        pairs = by_order[group].reshape(-1, min(len(orders), 2), len(names)).mean(axis=1)
        for name, share, drawn in zip(names, shares[group], pairs.T, strict=True):
            wald = share.wald(like=own.unexplained)
            if len(names) > EXACT_FEATURES:
                error = np.hypot(wald.error, drawn.std(ddof=1) / np.sqrt(len(drawn)))
                # Welch and Satterthwaite's degrees of freedom, for the people and the orders.
                part = 1 - (wald.error / error) ** 2 if error else 0.0
                degrees = 1 / ((1 - part) ** 2 / wald.degrees + part**2 / (len(drawn) - 1))
                wald = replace(wald, error=float(error), degrees=float(degrees))
            yield Proxy(grouped.groups[group], name, wald)
        yield Proxy(grouped.groups[group], DIRECT, remaining[group].unexplained.wald())


def _orders(count: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """All orders, or some with each followed by its reverse (Mitchell et al., 2022)."""
    if count <= EXACT_FEATURES:
        return list(permutations(range(count)))
    drawn = [tuple(rng.permutation(count).tolist()) for _ in range(EXACT_FEATURES // 2)]
    return [order for own in drawn for order in (own, own[::-1])]
