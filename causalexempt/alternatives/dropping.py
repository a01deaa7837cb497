"""Which features to drop: those that account for most of the model's unexplained gap."""

import numpy as np

from causalexempt.contrasts.balancing.features import features_of
from causalexempt.contrasts.balancing.sieve import Sieve
from causalexempt.contrasts.balancing.weighting import ReferenceWeighting
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.work import check_time

#: Features that are dropped one after another.
MOST_DROPPED = 4
#: Only their order is wanted, so this many people will do.
RANKED_ON = 4000


def ranked_proxies(pair: GroupedTable, outcomes: np.ndarray) -> list[str]:
    """The features that most widen the gap between two groups, each tried alone."""
    roles = pair.roles
    features = features_of(pair.cells, roles.critical + roles.features, [pair.z, outcomes])

    def gap(*held: str) -> float:
        """With these held equal too. None is left if they give the group away."""
        check_time()
        sieve = Sieve([one for one in features if one.name in roles.critical + held], pair)
        gaps = ReferenceWeighting(pair, sieve, np.arange(len(outcomes))).gaps(outcomes)
        return sum(gap.value for gap in gaps.values())

    whole = gap()
    falls = {name: np.sign(whole) * (whole - gap(name)) for name in roles.features}
    widening = [name for name in falls if falls[name] > 0]
    return sorted(widening, key=lambda name: -falls[name])[:MOST_DROPPED]
