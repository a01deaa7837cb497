"""Each person's twins as rows for the model, and who gets more or less than in the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import ndtr, stdtrit
from sklearn.utils import gen_batches

from causalexempt.contrasts.sample import ROUNDING, Sample, means_by, recoded
from causalexempt.estimates.intervals import CANCELLING, LEVEL, Simulated
from causalexempt.information.shannon import examples
from causalexempt.trained.cohort import DRAWS, draw_within
from causalexempt.trained.features.columns import ColumnBlock
from causalexempt.trained.scoring import MixedRows, ScoredCohort, Sources, by_column
from causalexempt.trained.twins.couplings import Couplings

#: A limit on work. Student's t allows for their being few.
PLACEBOS = 8
#: A limit on memory: the twins that are made together.
_AT_ONCE = 2**15
#: The quantile of the twins that are shown is found by bisection, to about 2^-16.
_HALVINGS = 16


@dataclass(frozen=True)
class TwinChanges:
    """Some ``people`` beside their twins. ``z`` and ``sample`` are those people's.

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
    z: np.ndarray
    sample: Sample
    twins: MixedRows
    changes: np.ndarray
    weights: np.ndarray
    draws: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each person's, over their twins."""
        return (self.weights * values).sum(axis=1)

    @property
    def expected(self) -> np.ndarray:
        return self.mean(self.changes)

    def group_mean(self, values: np.ndarray, group: int) -> float:
        return self.sample.mean(values, self.z == group).value

    def one_each(self, rng: np.random.Generator) -> tuple[MixedRows, np.ndarray]:
        """A twin for each person, and the change from that twin.

        All of a group take theirs at one quantile of their changes: that at which these add up as
        the expected ones do. So those likeliest to be affected are shown a twin who differs.
        """
        people = np.arange(len(self.z))
        count = len(self.twins.people) // len(people)
        order = self.changes[:, :count].argsort(axis=1, kind="stable")
        shares = np.take_along_axis(self.weights, order, axis=1).cumsum(axis=1)
        # People who joined the table afterwards have no weight, and count equally.
        mass = self.sample.mass + ROUNDING
        # Each has a slightly different quantile, or people who are alike would all tip at once.
        offsets = (rng.random(len(people)) - 0.5) / count
        quantiles = np.full(self.z.max() + 1, 0.5)
        expected = self.expected
        for step in 0.5 ** np.arange(2, _HALVINGS):
            points = (quantiles[self.z] + offsets).clip(ROUNDING, 1 - ROUNDING) * shares[:, -1]
            places = order[people, (shares < points[:, None]).sum(axis=1)]
            changes = self.changes[people, places]
            quantiles -= step * np.sign(np.bincount(self.z, mass * (changes - expected)))
        return self.twins[places * len(people) + people], changes

    def chances_of(self, spares: np.ndarray, gaps: Mapping[int, float]) -> np.ndarray:
        """By group, those with which ``with_spares`` brings its mean change nearest to its gap."""
        chances = np.zeros(self.z.max() + 1)
        expected = self.expected
        for group, gap in gaps.items():
            needed = gap - self.group_mean(expected, group)
            moves = np.sign(needed) * (spares - expected[:, None])
            room = self.group_mean(moves.clip(0).mean(axis=1), group)
            if room and abs(needed) > ROUNDING * abs(gap):
                chances[group] = np.clip(needed / room, -1, 1)
        return chances

    def with_spares(self, spares: np.ndarray, chances: np.ndarray) -> "TwinChanges":
        """With the changes of more twins, of which a person tries one with their group's chance.

        They take it only if it moves their change the way of that chance's sign.
        """
        chances = chances[self.z, None]
        wanted = np.sign(spares - self.expected[:, None]) == np.sign(chances)
        taken = wanted * np.abs(chances) / spares.shape[1]
        kept = self.weights * (1 - taken.sum(axis=1, keepdims=True))
        return replace(
            self, changes=np.hstack([self.changes, spares]), weights=np.hstack([kept, taken])
        )

    def share_moved(self, group: int, sign: int, least_error: float, unseen: float) -> Simulated:
        """The share of a group who are raised or lowered. ``unseen`` more may be.

        If the changes were made to agree with a gap, its error is at least ``least_error``.
        """
        members = self.z == group
        moved = sign * self.changes > 0
        share = self.sample.mean(self.mean(moved), members)
        variance = self.sample.variance(share.terms)
        count = self.draws.shape[1]
        draws = recoded(self.draws[members].ravel())
        if draws.any():
            weights = self.sample.mass[members].repeat(count)
            variance += means_by(draws, moved[members, :count].ravel(), weights).var(ddof=1)
        if not share.value:
            # Poisson's bound on what nobody happened to show.
            unseen -= np.log(LEVEL / 2) / self.sample.rows(members).size
        elif moved.shape[1] > count:
            variance = max(variance, least_error**2)
        return Simulated(share.value, float(np.sqrt(variance)), DRAWS, above=unseen, ceiling=1.0)


def extra_twins(twins: int) -> int:
    """How many a person gets who are moved less, and as many who are moved more."""
    return twins // 4


@dataclass(frozen=True)
class HiddenCause:
    """A common cause of a critical feature and of another feature, whose ``block`` is ranked.

    Among people with the same critical feature, a group that is lower in it has more of the cause.
    That much of the other feature's difference is then not the group's doing (Imai, Keele and
    Yamamoto, 2010).

    Attributes
    ----------
    offsets
        How far each group's critical feature is shifted, in standard deviations of its noise, times
        the standard deviation of the block's.
    relative_error
        That of the shift between the reference and the group whose gap is in question.
    """

    block: ColumnBlock
    offsets: np.ndarray
    relative_error: float
    correlation: float = 0.0

    def moved_back(
        self, sources: Sources, origin: np.ndarray, target: np.ndarray, rng: np.random.Generator
    ) -> Sources:
        block = self.block
        rows = sources[block.columns]
        slope = self.correlation / np.sqrt(1 - self.correlation**2)
        shifts = slope * (self.offsets[target] - self.offsets[origin])
        levels = block.levels_at(ndtr(block.normal_scores(rows, rng.random(len(rows))) + shifts))
        moves = (shifts != 0) & (block.classes[rows] == 0) & (levels != block.codes[rows])
        return sources | {block.columns: np.where(moves, block.examples[levels], rows)}


@dataclass(frozen=True)
class TwinMaker:
    """The twins of one audit.

    Attributes
    ----------
    others, differs
        How the free columns follow the group and all that is held, and by ``[block, group]`` where
        the group's law is not the reference's.
    critical, critical_differs
        The same for the critical features, given only the confounders.
    strength
        The factor on the groups' difference in each of the ``others``.
    stability
        The chance that a twin keeps their ranks, and does not take a stranger's.
    """

    scored: ScoredCohort
    others: Couplings
    differs: np.ndarray
    critical: Couplings
    critical_differs: np.ndarray
    keeps_critical: bool = True
    strength: float | np.ndarray = 1.0
    stability: float = 1.0
    hidden: HiddenCause | None = None

    def twins(
        self,
        people: np.ndarray,
        draws: np.ndarray | int,
        rng: np.random.Generator,
        target: np.ndarray | int,
        lenders: np.ndarray | None = None,
    ) -> MixedRows:
        """One of each person, by these ``draws`` of the couplings, in the ``target`` groups.

        They take their confounders from any ``lenders``. The arrays are broadcast, and flattened.
        """
        arrays = np.broadcast_arrays(people, draws, target, people if lenders is None else lenders)
        flat = np.reshape(arrays, (4, -1))
        batches = gen_batches(flat.shape[1], _AT_ONCE)
        return MixedRows.joined([self._batch(rng, *flat[:, batch]) for batch in batches])

    def _batch(
        self,
        rng: np.random.Generator,
        people: np.ndarray,
        draws: np.ndarray,
        target: np.ndarray,
        lenders: np.ndarray,
    ) -> MixedRows:
        cohort = self.scored.cohort
        stays = cohort.z[people] == target
        ranks = people
        if self.stability < 1:
            strangers = draw_within(0 * cohort.z, cohort.mass, 0 * people, rng)
            ranks = np.where((rng.random(len(people)) < self.stability) | stays, people, strangers)

        given = dict.fromkeys(cohort.given, people)
        given |= dict.fromkeys(self.critical.cohort.given, lenders)
        if not self.keeps_critical:
            moved = self.critical.moved(self.critical_differs, ranks, target, given, draws, rng)
            given |= by_column(moved)
        sources = self.others.moved(self.differs, ranks, target, given, draws, rng, self.strength)
        if self.hidden and self.keeps_critical:
            sources = self.hidden.moved_back(sources, cohort.z[ranks], target, rng)
        members = cohort.fitted_rows[draw_within(self.others.z, self.others.mass, target, rng)]
        sources[cohort.ties.direct] = np.where(stays, people, members)
        if any((rows != people).any() for rows in given.values()):
            sources |= self._held(given)
        moved = {names: rows for names, rows in sources.items() if (rows != people).any()}
        return MixedRows(people, moved, cohort.ties.formulas)

    def _held(self, given: Mapping[str, np.ndarray]) -> Sources:
        """The given columns, and the held ones that follow them."""
        cohort = self.scored.cohort
        sources = dict(given)
        for name, tree in cohort.ties.trees.items():
            codes = [cohort.columns[parent].codes[given[parent]] for parent in cohort.given]
            sources[name] = cohort.columns[name].examples[tree.predict(np.column_stack(codes))]
        for name, leader in cohort.ties.leaders.items():
            if leader in sources:
                sources[name] = sources[leader]
        return {(name,): rows for name, rows in sources.items()}

    def changes(self, people: np.ndarray, count: int) -> TwinChanges:
        """So many twins for each person, dealt in turn to the draws of the couplings."""
        cohort = self.scored.cohort
        draws = np.arange(len(people) * count).reshape(-1, count) % DRAWS
        twins = self.twins(people, draws.T, cohort.rng("twins"), cohort.reference)
        changes = self.scored.changes_from(twins).reshape(count, -1).T
        sample = cohort.grouped.sample.rows(people)
        weights = np.full(changes.shape, 1 / count)
        return TwinChanges(people, cohort.z[people], sample, twins, changes, weights, draws)

    def other_strengths(self, changes: TwinChanges) -> tuple[TwinChanges, np.ndarray]:
        """With spare twins, some with no feature moved and some twice as far, and their changes."""
        count = extra_twins(changes.draws.shape[1])
        still, far = (
            replace(self, strength=strength).changes(changes.people, count) for strength in (0, 2)
        )
        twins = MixedRows.joined([changes.twins, still.twins, far.twins])
        return replace(changes, twins=twins), np.hstack([still.changes, far.changes])

    def doubt(self, people: np.ndarray) -> list[float]:
        """The shares whose change's sign, and whose decision, could turn on an unclear difference.

        The features that showed none are moved by twice their estimated difference.
        """
        scored = self.scored
        cohort = scored.cohort
        if self.differs[:, cohort.grouped.others].all():
            return [0.0, 0.0]
        strength = np.where(self.differs.any(axis=1), 1.0, 2.0)
        bolder = replace(self, differs=np.ones_like(self.differs), strength=strength)
        pair = [
            maker.twins(people, 0, cohort.rng("doubt"), cohort.reference)
            for maker in (self, bolder)
        ]
        scores = scored.scorer.score(MixedRows.joined(pair)).reshape(2, -1)
        directions = np.sign(scored.values[people] - scored.output.values(scores, people))
        readings = directions, scored.output.decisions(scores)
        return [np.mean(first != second) for first, second in readings]


def beyond_noise(maker: TwinMaker, groups: list[int], count: int) -> list[int]:
    """Those of the groups whose mean absolute change is above a placebo's, in so many people each.

    In a placebo the groups are drawn again from their chances, so that they have no effect.
    Signals, such as names, are then dealt to the groups again, each with the people who have it.
    """
    scored = maker.scored
    cohort = scored.cohort
    rows = cohort.fitted_rows
    rng = cohort.rng("placebo")
    chances = cohort.propensities(rows).cumsum(axis=1)[:, :-1]
    units = cohort.fitted.sample.unit_codes
    signals = sum(cohort.ties.signals, ())
    dealt = recoded([*cohort.fitted.sample.crossed, units][0])

    def mean_sizes(twins: MixedRows, z: np.ndarray) -> np.ndarray:
        sizes = np.abs(scored.changes_from(twins))
        return means_by(z[twins.people], sizes, cohort.mass[twins.people], cohort.groups)[groups]

    def chosen(z: np.ndarray) -> np.ndarray:
        return np.concatenate([rng.permutation(rows[z[rows] == group])[:count] for group in groups])

    real, placebos = np.empty((2, PLACEBOS, len(groups)))
    for draw in range(PLACEBOS):
        real[draw] = mean_sizes(
            maker.twins(chosen(cohort.z), draw, rng, cohort.reference), cohort.z
        )
        drawn = cohort.z.copy()
        drawn[rows] = (rng.random(units.max() + 1)[units, None] > chances).sum(axis=1)
        if signals:
            drawn[rows] = rng.permutation(cohort.z[rows][examples(dealt)])[dealt]
        people = chosen(drawn)
        placebo = Couplings(cohort, cohort.blocks, scored.donors.rows, drawn)
        target = np.full(len(people), cohort.reference)
        sources = placebo.moved(maker.differs, people, target, {}, draw, rng)
        if signals:
            sources[signals] = draw_within(drawn, cohort.mass, target, rng)
        placebos[draw] = mean_sizes(MixedRows(people, sources, cohort.ties.formulas), drawn)

    noise = placebos.var(axis=0, ddof=1)
    error = np.sqrt(noise + (noise + real.var(axis=0, ddof=1)) / PLACEBOS)
    reach = stdtrit(PLACEBOS - 1, 1 - CANCELLING / len(groups)) * error
    beyond = real.mean(axis=0) - placebos.mean(axis=0) > reach
    return list(compress(groups, beyond))
