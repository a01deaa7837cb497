"""Whether people differ from their twins by more than the noise of the couplings would give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from causalexempt.estimates.intervals import CANCELLING
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.scoring import Hybrids
from causalexempt.trained.twins.couplings import Couplings
from causalexempt.trained.twins.making import TwinMaker

PLACEBOS = 8


@dataclass(frozen=True)
class _Arm:
    """Twins in the reference, of people who are taken to be in the groups ``z``."""

    twins: Hybrids
    z: np.ndarray


def beyond_noise(
    borrowed: Borrowed, maker: TwinMaker, groups: Sequence[int], people: int
) -> list[int]:
    """Those of the groups whose mean absolute change is above a placebo's, in so many people each.

    In a placebo the groups are drawn again from their chances, so that they have no effect.
    """
    cohort = maker.cohort
    rows, grouped = cohort.fitted
    rng = grouped.rng("placebo")
    chances = cohort.propensities(maker.others.couplings.terms).cumsum(axis=1)
    units = grouped.sample.unit_codes

    def some(z: np.ndarray) -> np.ndarray:
        return np.concatenate([rng.permutation(np.flatnonzero(z == at))[:people] for at in groups])

    arms = []
    for draw in range(PLACEBOS):
        places = some(grouped.z)
        target = np.full(len(places), grouped.reference)
        arms.append(_Arm(maker.kept(rows[places], target, draw, rng), grouped.z[places]))

        drawn = (rng.random(units.max() + 1)[units, None] > chances[:, :-1]).sum(axis=1)
        placebo = replace(maker.others, couplings=Couplings(cohort, drawn))
        places = some(drawn)
        target = np.full(len(places), grouped.reference)
        journey = replace(
            placebo.journey(rows[places], target, {}, draw, rng), origin=drawn[places]
        )
        twins = Hybrids(rows[places], placebo.moved(journey), cohort.ties.formulas)
        arms.append(_Arm(twins, drawn[places]))

    means = _mean_sizes(borrowed, arms)
    real = means[::2]
    placebos = means[1::2]
    noise = placebos.var(axis=0, ddof=1)
    error = np.sqrt(noise + (noise + real.var(axis=0, ddof=1)) / PLACEBOS)
    reach = stdtrit(PLACEBOS - 1, 1 - CANCELLING / len(groups)) * error
    beyond = real.mean(axis=0) - placebos.mean(axis=0) > reach
    return [group for group in groups if beyond[group]]


def _mean_sizes(borrowed: Borrowed, arms: Sequence[_Arm]) -> np.ndarray:
    """``[arm, group]``."""
    grouped = borrowed.cohort.grouped
    twins = Hybrids.joined([arm.twins for arm in arms])
    sizes = np.abs(borrowed.values[twins.people] - borrowed.outcomes_of(twins))
    count = len(grouped.groups)
    cells = np.concatenate([at * count + arm.z for at, arm in enumerate(arms)])
    mass = grouped.sample.mass[twins.people]
    totals = np.bincount(cells, mass, len(arms) * count)
    means = np.bincount(cells, mass * sizes, len(totals)) / np.where(totals > 0, totals, 1)
    return means.reshape(len(arms), count)
