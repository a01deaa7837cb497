"""Who gets more or less than their twin in the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.results.uncertainty import LEVEL, ReplicateInterval, Wald
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.scoring import Hybrids
from causalexempt.trained.twins.making import DRAWS, TwinMaker


@dataclass(frozen=True)
class Changes:
    """Some people beside their twins.

    Attributes
    ----------
    twins
        Those of the first person, then those of the second, and so on.
    changes, weights, draws
        ``[person, twin]``: the outcome less the twin's, the twin's chance, and the draw of the
        couplings that made the twin.
    """

    people: np.ndarray
    twins: Hybrids
    changes: np.ndarray
    weights: np.ndarray
    draws: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self.weights * values).sum(axis=1))

    @property
    def expected(self) -> np.ndarray:
        return self.mean(self.changes)

    @property
    def typical(self) -> np.ndarray:
        """For each person, the place of the twin who is nearest to their expected change."""
        distance = np.abs(self.changes - self.expected[:, None])
        return np.asarray(np.where(self.weights > 0, distance, np.inf).argmin(axis=1))


def extra_twins(twins: int) -> int:
    """How many a person gets who are moved less, and as many who are moved more."""
    return -(-twins // 4)


def find_changes(
    borrowed: Borrowed,
    maker: TwinMaker,
    people: np.ndarray,
    twins: int,
    strength: float | np.ndarray = 1.0,
) -> Changes:
    """So many twins for each person, dealt in turn to the draws of the couplings."""
    draws = np.arange(len(people) * twins) % DRAWS
    rows = people.repeat(twins)
    study = maker.cohort.study
    parts = []
    for draw in range(min(DRAWS, len(rows))):
        dealt = rows[draw::DRAWS]
        target = np.full(len(dealt), study.reference)
        parts.append(maker.kept(dealt, target, draw, study.rng("twins", draw), strength))
    hybrids = Hybrids.joined(parts)[np.argsort(np.argsort(draws, kind="stable"))]
    shape = len(people), twins
    changes = borrowed.values[people, None] - borrowed.outcomes_of(hybrids).reshape(shape)
    return Changes(people, hybrids, changes, np.full(shape, 1 / twins), draws.reshape(shape))


def with_other_strengths(found: Changes, borrowed: Borrowed, maker: TwinMaker) -> Changes:
    """With more twins, as yet of no weight: some with no feature moved, and some moved twice."""
    count = extra_twins(found.changes.shape[1])
    parts = [found]
    for strength in (0.0, 2.0):
        more = find_changes(borrowed, maker, found.people, count, strength)
        parts.append(replace(more, weights=0 * more.weights))
    starts = np.cumsum([0, *(part.changes.size for part in parts)])
    places = np.hstack([
        start + np.arange(part.changes.size).reshape(part.changes.shape)
        for start, part in zip(starts, parts, strict=False)
    ])  # fmt: skip
    return Changes(
        found.people,
        Hybrids.joined([part.twins for part in parts])[places.ravel()],
        np.hstack([part.changes for part in parts]),
        np.hstack([part.weights for part in parts]),
        np.hstack([part.draws for part in parts]),
    )


def calibrated(
    found: Changes, z: np.ndarray, mass: np.ndarray, gaps: Mapping[int, float]
) -> tuple[Changes, dict[int, float]]:
    """Reweight each person's twins so that a group's mean change is its gap, as far as they can be.

    Each person takes whichever of the other strengths moves the mean the right way. All do so with
    one chance, which is also returned for each group, with the sign of the move.
    """
    base = found.expected
    chances = {}
    for group, gap in gaps.items():
        members = z == group
        needed = gap - np.average(base[members], weights=mass[members])
        gains = _alternatives(found, np.sign(needed))[1][members]
        room = np.average(gains, weights=mass[members])
        chances[group] = float(np.clip(needed / room, -1, 1)) if room else 0.0
    return reweighted(found, z, chances), chances


def reweighted(found: Changes, z: np.ndarray, chances: Mapping[int, float]) -> Changes:
    weights = found.weights.copy()
    for group, chance in chances.items():
        alternatives, gains = _alternatives(found, np.sign(chance))
        moved = (z == group) & (gains > 0)
        weights[moved] += abs(chance) * (alternatives[moved] - weights[moved])
    return replace(found, weights=weights)


def _alternatives(found: Changes, sign: float) -> tuple[np.ndarray, np.ndarray]:
    """Each person's weights under the strength that moves them most that way, and how far."""
    spare = np.flatnonzero(found.weights[0] == 0)
    options = np.zeros((2, found.weights.shape[1]))
    for option, places in zip(options, np.split(spare, 2), strict=True):
        option[places] = 1 / len(places)
    gains = sign * (found.changes @ options.T - found.expected[:, None])
    return options[gains.argmax(axis=1)], gains.max(axis=1).clip(0)


def doubt(borrowed: Borrowed, maker: TwinMaker, people: np.ndarray) -> np.ndarray:
    """The shares whose outcome, and whose decision, could turn on a difference too small to show.

    The features that showed none are moved by twice their estimated difference.
    """
    others = maker.others
    differs = np.ones_like(others.differs)
    differs[:, maker.cohort.study.reference] = False
    if (differs == others.differs).all():
        return np.zeros(2)
    target = np.full(len(people), maker.cohort.study.reference)
    loose = replace(maker, others=replace(others, differs=differs))
    strength = np.where(others.differs.any(axis=1), 1.0, 2.0)
    pair = [
        maker.kept(people, target, 0, maker.cohort.study.rng("doubt")),
        loose.kept(people, target, 0, maker.cohort.study.rng("doubt"), strength),
    ]
    scores = borrowed.scorer.score(Hybrids.joined(pair)).reshape(2, -1)
    readings = borrowed.output.values(scores), borrowed.output.decisions(scores)
    return np.array([np.mean(first != second) for first, second in readings])


def share_moved(
    found: Changes, borrowed: Borrowed, group: int, sign: int, gap: Wald, unseen: float
) -> ReplicateInterval:
    """The share of a group who are raised or lowered. ``unseen`` more may be."""
    study = borrowed.cohort.study
    members = study.z[found.people] == group
    sample = study.sample.rows(found.people[members])
    moved = sign * found.changes > 0
    share = sample.mean(found.mean(moved)[members], np.ones(members.sum()))
    variance = sample.variance(share.terms)
    weights = (found.weights * study.sample.mass[found.people, None])[members].ravel()
    draws = found.draws[members].ravel()
    totals = np.bincount(draws, weights)
    if np.count_nonzero(totals) > 1:
        by_draw = np.bincount(draws, weights * moved[members].ravel())[totals > 0]
        variance += np.var(by_draw / totals[totals > 0], ddof=1)
    if borrowed.output.scale.counted and sign * gap.value > 0 and gap.p_value <= LEVEL:
        # It was made to agree with the gap, and so has that error at least.
        variance = max(variance, gap.error**2)
    if not share.value:
        # Poisson's bound on what nobody happened to show.
        unseen -= np.log(LEVEL / 2) / sample.size
    return ReplicateInterval(share.value, float(np.sqrt(variance)), DRAWS, 0.0, unseen, 1.0)
