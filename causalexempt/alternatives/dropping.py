"""Which features to drop: those that account for most of the model's unexplained gap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalexempt.alternatives.gaps import GapEstimator, SearchTable
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.observational.proxies import proxy_rows

#: Features that are dropped one after another.
MOST_DROPPED = 4
#: Only their order is wanted, so linear learners on this many people will do.
_RANKED_ON = 4000


def ranked_proxies(
    table: SearchTable,
    training: GapEstimator,
    rows: np.ndarray,
    group: int,
    outcomes: np.ndarray,
    features: Sequence[str],
) -> list[str]:
    """Those that widen the gap of a group to the reference, by their Shapley shares of it.

    ``rows`` are the training people's. Each feature is tried alone, and the strongest share the gap
    out among themselves.
    """
    whole = training.grouped
    pair = np.flatnonzero(np.isin(whole.z, [group, whole.reference]))
    drawn = np.random.default_rng(whole.seed).permutation(pair)[:_RANKED_ON]
    grouped = table.grouped(rows[drawn], features, learner="linear")
    values = outcomes[drawn]
    outcome = replace(
        training.label, codes=np.unique(values, return_inverse=True)[1], values=values
    )
    base = dict(comparisons(Adjustment(grouped, grouped.roles.critical, [outcome], 1), values))
    sign = np.sign(next(iter(base.values())).unexplained.value)

    def shares_of(names: Sequence[str]) -> dict[str, float]:
        with_names = replace(grouped, roles=replace(grouped.roles, features=tuple(names)))
        *proxies, _ = proxy_rows(with_names, outcome, base, splits=1)
        return {proxy.feature: sign * proxy.accounts_for.value for proxy in proxies}

    def ranked(shares: dict[str, float]) -> list[str]:
        return sorted((name for name in shares if shares[name] > 0), key=lambda name: -shares[name])

    strongest = ranked({name: shares_of([name])[name] for name in features})[:MOST_DROPPED]
    return ranked(shares_of(strongest)) if len(strongest) > 1 else strongest
