"""Which features to drop: those that account for most of the model's unexplained gap."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalexempt.alternatives.setting import Setting
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.observational.proxies import proxy_rows

#: Features that are dropped one after another.
MOST_DROPPED = 4
#: Only their order is wanted, so linear learners on this many people will do.
_RANKED_ON = 4000


def ranked_proxies(
    setting: Setting, group: int, outcomes: np.ndarray, features: Sequence[str]
) -> list[str]:
    """Those that widen the gap of a group to the reference, by their Shapley shares of it.

    Each feature is tried alone, and the strongest share the gap out among themselves.
    """
    whole, label = setting.training.grouped, setting.training.label
    pair = np.flatnonzero(np.isin(whole.z, [group, whole.reference]))
    drawn = np.random.default_rng(whole.seed).permutation(pair)[:_RANKED_ON]
    grouped = setting.people.grouped(setting.problem.train[drawn], features, learner="linear")
    values = outcomes[drawn]
    outcome = replace(label, codes=np.unique(values, return_inverse=True)[1], values=values)
    base = dict(comparisons(Adjustment(grouped, grouped.roles.critical, [outcome], 1), values))
    way = np.sign(next(iter(base.values())).unexplained.value)

    def shares(names: Sequence[str]) -> dict[str, float]:
        own = replace(grouped, roles=replace(grouped.roles, features=tuple(names)))
        found = list(proxy_rows(own, outcome, base, splits=1))[:-1]
        return {row.feature: way * row.accounts_for.value for row in found}

    def ranked(found: dict[str, float]) -> list[str]:
        return sorted((name for name in found if found[name] > 0), key=lambda name: -found[name])

    strongest = ranked({name: shares([name])[name] for name in features})[:MOST_DROPPED]
    return ranked(shares(strongest)) if len(strongest) > 1 else strongest
