"""Which features to drop: those that account for most of the model's unexplained gap."""

from collections.abc import Sequence
from functools import cache
from itertools import compress

import numpy as np

from causalexempt.contrasts.balancing.features import features_of
from causalexempt.contrasts.balancing.sieve import Sieve
from causalexempt.contrasts.balancing.weighting import ReferenceWeighting
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.shapley import Coalitions
from causalexempt.work import check_time

#: Features that are dropped one after another.
MOST_DROPPED = 4
#: Only their order is wanted, so this many people will do.
RANKED_ON = 4000


def ranked_proxies(pair: GroupedTable, outcomes: np.ndarray) -> list[str]:
    """The features that widen the gap between two groups, by their Shapley shares of it.

    Each feature is tried alone, and the strongest share the gap out among themselves.
    """
    roles = pair.roles
    features = features_of(pair.cells, roles.critical + roles.features, [pair.z, outcomes])

    @cache
    def gap(*held: str) -> float:
        """With these held equal too. None is left if they give the group away."""
        check_time()
        sieve = Sieve([one for one in features if one.name in roles.critical + held], pair)
        gaps = ReferenceWeighting(pair, sieve, np.arange(len(outcomes))).gaps(outcomes)
        return sum(gap.value for gap in gaps.values())

    def ranked(names: Sequence[str], changes: Sequence[float]) -> list[str]:
        shares = dict(zip(names, -np.sign(gap()) * np.array(changes), strict=True))
        return sorted((name for name in names if shares[name] > 0), key=lambda name: -shares[name])

    alone = [gap(name) - gap() for name in roles.features]
    strongest = ranked(roles.features, alone)[:MOST_DROPPED]
    coalitions = Coalitions(len(strongest))
    left = [gap(*compress(strongest, inside)) for inside in coalitions.inside.T]
    return ranked(strongest, coalitions.shares(np.array(left)).tolist())
