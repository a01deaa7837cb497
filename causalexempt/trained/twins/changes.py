"""Who gets more or less than their twin in the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from causalexempt.contrasts.balancing.balance import ROUNDING
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.estimates.intervals import LEVEL, Simulated, Wald
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.scoring import Hybrids
from causalexempt.trained.twins.making import DRAWS, TwinMaker

_HALVINGS = 16


@dataclass(frozen=True)
class TwinChanges:
    """Some people beside their twins.

    Attributes
    ----------
    twins
        Each person's first twin, then each one's second, and so on. Borrowed twins have none.
    changes, weights
        ``[person, twin]``: the outcome less the twin's, and the twin's chance.
    draws
        For the twins that the couplings gave as fitted, which draw made each.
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

    def one_each(self, grouped: GroupedTable) -> tuple[Hybrids, np.ndarray]:
        """A twin for each person, and the change from that twin.

        All of a group take theirs at one quantile of their changes: that at which these add up as
        the expected ones do. So those likeliest to be affected are shown a twin who differs.
        """
        count = len(self.twins) // len(self.people)
        order = self.changes[:, :count].argsort(axis=1, kind="stable")
        shares = np.take_along_axis(self.weights, order, axis=1).cumsum(axis=1)
        people = np.arange(len(self.people))
        z = grouped.z[self.people]
        # People who joined the table afterwards have no weight, and count equally.
        mass = grouped.sample.mass[self.people] + ROUNDING
        # Each has a slightly different quantile, or people who are alike would all tip at once.
        offsets = (grouped.rng("shown").random(len(people)) - 0.5) / count
        quantiles = np.full(len(grouped.groups), 0.5)
        expected = self.expected
        for step in 0.5 ** np.arange(2, _HALVINGS):
            points = (quantiles[z] + offsets).clip(ROUNDING, 1 - ROUNDING) * shares[:, -1]
            places = order[people, (shares < points[:, None]).sum(axis=1)]
            excess = np.bincount(
                z, mass * (self.changes[people, places] - expected), len(quantiles)
            )
            quantiles -= step * np.sign(excess)
        return self.twins[places * len(people) + people], self.changes[people, places]

    def with_spares(self, changes: np.ndarray, chances: np.ndarray) -> "TwinChanges":
        """With more twins, of which a person tries one with their chance.

        They take it only if it moves their change the way of that chance's sign.
        """
        wanted = np.sign(changes - self.expected[:, None]) == np.sign(chances)[:, None]
        taken = wanted * np.abs(chances)[:, None] / changes.shape[1]
        kept = self.weights * (1 - taken.sum(axis=1, keepdims=True))
        return replace(
            self, changes=np.hstack([self.changes, changes]), weights=np.hstack([kept, taken])
        )


def extra_twins(twins: int) -> int:
    """How many a person gets who are moved less, and as many who are moved more."""
    return twins // 4


def find_changes(
    borrowed: Borrowed,
    maker: TwinMaker,
    people: np.ndarray,
    twins: int,
    strength: float | np.ndarray = 1.0,
) -> TwinChanges:
    """So many twins for each person, dealt in turn to the draws of the couplings."""
    grouped = maker.cohort.grouped
    draws = np.arange(len(people) * twins).reshape(-1, twins) % DRAWS
    rows = np.tile(people, twins)
    dealt = draws.T.ravel()
    parts = []
    for draw in np.unique(dealt).tolist():
        chosen = rows[dealt == draw]
        target = np.full(len(chosen), grouped.reference)
        parts.append(maker.kept(chosen, target, draw, grouped.rng("twins", draw), strength))
    hybrids = Hybrids.joined(parts)[np.argsort(np.argsort(dealt, kind="stable"))]
    changes = borrowed.values[people, None] - borrowed.outcomes_of(hybrids).reshape(twins, -1).T
    return TwinChanges(people, hybrids, changes, np.full(changes.shape, 1 / twins), draws)


def other_strengths(
    found: TwinChanges, borrowed: Borrowed, maker: TwinMaker
) -> tuple[TwinChanges, np.ndarray]:
    """Spare twins, some with no feature moved and some moved twice as far, and their changes."""
    count = extra_twins(found.draws.shape[1])
    spares = [find_changes(borrowed, maker, found.people, count, strength) for strength in (0, 2)]
    twins = Hybrids.joined([part.twins for part in (found, *spares)])
    return replace(found, twins=twins), np.hstack([part.changes for part in spares])


def calibrated(
    found: TwinChanges, borrowed: Borrowed, maker: TwinMaker, gaps: Mapping[int, float]
) -> tuple[TwinChanges, np.ndarray]:
    """Reweight each person's twins so that these groups' mean changes are their ``gaps``.

    Twins of other strengths are tried first, and each group's chance of that is returned too. Any
    rest is made up from the borrowed twins, which the gap itself comes from.
    """
    grouped = borrowed.cohort.grouped
    z = grouped.z[found.people]
    mass = grouped.sample.mass[found.people]

    def chances_of(spares: np.ndarray) -> np.ndarray:
        chances = np.zeros(len(grouped.groups))
        expected = found.expected
        for group, gap in gaps.items():
            members = z == group
            needed = gap - np.average(expected[members], weights=mass[members])
            moves = np.sign(needed) * (spares[members] - expected[members, None])
            room = np.average(moves.clip(0).mean(axis=1), weights=mass[members])
            if room and abs(needed) > ROUNDING * abs(gap):
                chances[group] = np.clip(needed / room, -1, 1)
        return chances

    chances = np.zeros(len(grouped.groups))
    if extra_twins(found.draws.shape[1]):
        found, spares = other_strengths(found, borrowed, maker)
        chances = chances_of(spares)
        found = found.with_spares(spares, chances[z])
    spares = borrowed.changes[found.people]
    return found.with_spares(spares, chances_of(spares)[z]), chances


def doubt(borrowed: Borrowed, maker: TwinMaker, people: np.ndarray) -> np.ndarray:
    """The shares whose outcome, and whose decision, could turn on a difference too small to show.

    The features that showed none are moved by twice their estimated difference.
    """
    others = maker.others
    differs = np.ones_like(others.differs)
    differs[:, maker.cohort.grouped.reference] = False
    if (differs == others.differs).all():
        return np.zeros(2)
    target = np.full(len(people), maker.cohort.grouped.reference)
    loose = replace(maker, others=replace(others, differs=differs))
    strength = np.where(others.differs.any(axis=1), 1.0, 2.0)
    pair = [
        maker.kept(people, target, 0, maker.cohort.grouped.rng("doubt")),
        loose.kept(people, target, 0, maker.cohort.grouped.rng("doubt"), strength),
    ]
    scores = borrowed.scorer.score(Hybrids.joined(pair)).reshape(2, -1)
    readings = borrowed.output.values(scores), borrowed.output.decisions(scores)
    return np.array([np.mean(first != second) for first, second in readings])


def share_moved(
    found: TwinChanges, borrowed: Borrowed, group: int, sign: int, gap: Wald, unseen: float
) -> Simulated:
    """The share of a group who are raised or lowered. ``unseen`` more may be."""
    grouped = borrowed.cohort.grouped
    members = grouped.z[found.people] == group
    sample = grouped.sample.rows(found.people[members])
    moved = sign * found.changes > 0
    share = sample.mean(found.mean(moved)[members], np.ones(members.sum()))
    variance = sample.variance(share.terms)
    draws = found.draws[members].ravel()
    weights = sample.mass.repeat(found.draws.shape[1])
    totals = np.bincount(draws, weights)
    if np.count_nonzero(totals) > 1:
        by_draw = np.bincount(draws, weights * moved[members, : found.draws.shape[1]].ravel())[
            totals > 0
        ]
        variance += np.var(by_draw / totals[totals > 0], ddof=1)
    if (
        borrowed.output.scale.counted
        and sign * gap.value > 0
        and found.changes.shape > found.draws.shape
        and share.value
    ):
        # It was made to agree with the gap, and so has that error at least.
        variance = max(variance, gap.error**2)
    if not share.value:
        # Poisson's bound on what nobody happened to show.
        unseen -= np.log(LEVEL / 2) / sample.size
    return Simulated(share.value, float(np.sqrt(variance)), DRAWS, 0.0, unseen, 1.0)
