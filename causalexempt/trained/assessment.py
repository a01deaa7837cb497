"""One audit of a model, by one plan: the gaps and proxies, and then what people's twins show."""

from dataclasses import replace
from itertools import chain

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparisons
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.frames.findings import tabulate
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.contrast import Names, group_name
from causalexempt.estimates.gaps import OVERLAP, Gap, HeldGap
from causalexempt.estimates.groups import TINY
from causalexempt.estimates.intervals import LEVEL, UNKNOWN, Wald
from causalexempt.trained.carriers import Carriers, Differences
from causalexempt.trained.cohort import Cohort, Comparer
from causalexempt.trained.plans import Plan
from causalexempt.trained.scoring import CountedModel, ScoredCohort
from causalexempt.trained.table import ModelTable
from causalexempt.trained.twins.bits import GroupWorlds
from causalexempt.trained.twins.changes import TwinChanges, TwinMaker, beyond_noise, extra_twins
from causalexempt.trained.twins.couplings import Couplings


class ModelAssessment:
    """All that is measured of a model, among the people of ``table`` that the plan scores.

    Attributes
    ----------
    twins
        None if groups are only probable, since a person's own twin needs their group.
    bits
        None then too, and in a ranking, and if twins differ by chance.
    evidence, census, notes
        The parts of the result.
    """

    def __init__(self, whole: ModelTable, model: CountedModel, plan: Plan) -> None:
        self.model = model
        self.plan = plan
        self.table = table = whole.subsample(plan.people)
        self.cohort = cohort = Cohort.of(table)
        if table is whole:
            _check_comparable(cohort)
        self.scored = scored = ScoredCohort.of(table, cohort, model, plan.twins)
        output = scored.output

        comparisons, slices = _compare(scored, cohort)
        evidence, self.census, self.notes = tabulate(
            output.grouped, output.outcome, cohort.features, comparisons, slices
        )
        self.notes += output.notes
        confounded = cohort.with_given(table.confounders)
        gaps = _by_group(evidence.gaps, comparisons, scored, confounded)
        parents = (name for formula in table.derived for name in formula.parents)
        read = {*table.features, *model.adapter.also_reads, *parents}
        carriers = Carriers(scored, confounded, gaps, read, plan.steps)
        self.twins = None
        if table.protected:
            self.twins = TwinFindings(scored, carriers, table, plan)
            gaps = gaps | self.twins.gaps

        rows = self._with_suspects_held([*gaps.values(), *evidence.slices], carriers)
        contrast = replace(
            evidence.contrast,
            source="trained",
            critical=table.critical,
            confounders=table.confounders,
        )
        self.evidence = replace(
            evidence,
            contrast=contrast,
            gaps=tuple(rows[: len(gaps)]),
            slices=tuple(rows[len(gaps) :]),
            proxies=tuple(chain(*carriers.proxies.values())),
            non_exempt=any(gap.masked for gap in rows),
        )
        # Bits are of one person's decision, and a place is decided by the rivals too.
        self.bits = None
        if self.twins and table.design.is_steady and not cohort.grouped.slates:
            self.worlds = GroupWorlds(scored, confounded, table.critical)
            self.bits = self.worlds.bits(
                self.twins.maker,
                plan.in_bits,
                plan.tolerance,
                self.twins.doubt,
                self.evidence.is_finding,
            )

    def _with_suspects_held(self, rows: list[Gap], carriers: Carriers) -> list[Gap]:
        """A gap stays a finding only if it is one with its group's suspects held too."""
        groups = self.table.grouped.groups
        suspects_of = {
            levels: carriers.suspects(groups.index(levels))
            for levels in dict.fromkeys(gap.levels for gap in rows if gap.found)
        }
        distinct = dict.fromkeys(suspects for suspects in suspects_of.values() if suspects.names)
        for suspects in distinct:
            for place, held in enumerate(self._holding(suspects.names, len(distinct))):
                gap = rows[place]
                if suspects_of.get(gap.levels) == suspects:
                    agrees = gap.test.value * held.test.value > 0
                    p_adjusted = max(gap.p_adjusted, held.p_adjusted if agrees else 1.0)
                    holding = HeldGap(suspects, held.unexplained, gap.found)
                    rows[place] = replace(gap, held=holding, p_adjusted=p_adjusted)
        return rows

    def _holding(self, names: Names, audits: int) -> tuple[Gap, ...]:
        """The rows of the gaps and then of the slices, in one of so many audits with more held."""
        cohort = self.cohort.with_given(self.cohort.given + names)
        twins = int(min(self.plan.twins, self.model.calls_left / (audits * len(cohort))))
        # Failing any twins, the scores that are at hand serve too, with less precision.
        scored = self.scored
        if twins:
            scored = replace(scored, cohort=cohort, donors=cohort.donors(twins))
        comparisons, slices = _compare(scored, cohort)
        rows = findings.gap_rows(cohort.grouped, scored.output.outcome, comparisons)
        gaps, sliced = findings.with_adjusted(rows, slices)
        return gaps + sliced


class TwinFindings:
    """What rests on each person's own twin: who is raised or lowered, and masked bias.

    Attributes
    ----------
    changes
        Those of the people who have a twin in the reference, if any do.
    chances
        By group, that with which a person tries a twin of another strength.
    doubt
        The share whose decision could turn on a difference that is too small to show.
    gaps
        By group, those that could be measured, with what their twins add.
    """

    def __init__(
        self, scored: ScoredCohort, carriers: Carriers, table: ModelTable, plan: Plan
    ) -> None:
        cohort = scored.cohort
        confounded = carriers.confounded
        self._carriers = carriers
        varied = [name for name in table.critical if cohort.columns[name].levels > 1]
        blocks = confounded.blocks_of(varied)
        self.maker = TwinMaker(
            scored,
            carriers.couplings,
            carriers.differs,
            Couplings(confounded, blocks),
            Differences(confounded, blocks).clear,
        )
        measured = [group for group, gap in carriers.gaps.items() if gap.is_measured]
        self.changes: TwinChanges | None = None
        self.chances = np.zeros(cohort.groups)
        self.doubt = 1.0
        self.gaps = {}
        self.notes: list[str] = []
        if measured:
            members = np.flatnonzero(np.isin(cohort.z, measured))
            doubted = cohort.rng("doubted").permutation(members)[: plan.doubted]
            unseen, self.doubt = self.maker.doubt(doubted)
            self.changes = self._calibrated(self.maker.changes(members, plan.twins))
            masked = self._with_masked_bias(self.changes, plan.in_placebo * table.design.is_steady)
            for group in measured:
                self.gaps[group] = self._gap(self.changes, group, unseen, group in masked)

    def _calibrated(self, changes: TwinChanges) -> TwinChanges:
        """Reweight each person's twins to add up to the gap, wherever other features move them.

        Twins of other strengths are tried first. Any rest is made up from the borrowed twins, which
        the gap itself comes from.
        """
        maker = self.maker
        moved = changes.z[changes.changes.any(axis=1)]
        targets = {
            group: gap.test.value
            for group, gap in self._carriers.gaps.items()
            if maker.differs[:, group].any() and (gap.test.p_value <= LEVEL or group in moved)
        }
        if not targets:
            return changes
        if extra_twins(changes.draws.shape[1]):
            changes, spares = maker.other_strengths(changes)
            self.chances = changes.chances_of(spares, targets)
            changes = changes.with_spares(spares, self.chances)
        spares = maker.scored.changes[changes.people]
        return changes.with_spares(spares, changes.chances_of(spares, targets))

    def _with_masked_bias(self, changes: TwinChanges, in_placebo: int) -> list[int]:
        """The groups with no gap of their own, whose people still differ from their twins."""
        moved = np.unique(changes.z[changes.mean(changes.changes != 0) > 0])
        groups = [group for group in moved if not self._carriers.gaps[group].found]
        if not (groups and in_placebo):
            return []
        maker = replace(self.maker, differs=self._carriers.may_mask)
        return beyond_noise(maker, groups, in_placebo)

    def _gap(self, changes: TwinChanges, group: int, unseen: float, is_masked: bool) -> Gap:
        """The group's, with who is raised and lowered. ``unseen`` more may be."""
        gap = self._carriers.gaps[group]
        test = gap.test
        mean = changes.group_mean(changes.expected, group)
        if abs(mean - test.value) > test.error:
            self.notes.append(
                f"For {gap.name!r}, the people's own changes have a mean of {mean:.4g}, and the "
                f"gap is {test.value:.4g}. Raised, lowered and affected rest on the first."
            )
        shares = []
        for sign in (1, -1):
            # The share of a decision that goes the way of the gap is no surer than the gap is.
            follows_gap = self.maker.scored.output.scale.counted and sign * test.value > 0
            shares.append(
                changes.share_moved(group, sign, test.error if follows_gap else 0, unseen)
            )
        masks = self._carriers.masks(group) if is_masked else ()
        return replace(gap, raised=shares[0], lowered=shares[1], masked=is_masked, masked_by=masks)


def _check_comparable(cohort: Cohort) -> None:
    """A few people may all be unlike the reference by chance, and only their gap is left out."""
    grouped = cohort.grouped
    blank = np.zeros(len(cohort))
    comparisons = cohort.comparer.comparisons(blank, blank)
    apart = [group for group in comparisons if comparisons[group].unmatched > OVERLAP]
    large = [group for group in apart if grouped.membership(group).sum() >= TINY]
    if not large and len(apart) < len(comparisons):
        return
    names = quoted(group_name(grouped.groups[group]) for group in large or apart)
    cause = f"{quoted(cohort.given)} give the group away. Hold fewer columns, or coarser ones"
    if grouped.slates:
        cause = "they share no slate with anyone of it who is like them"
    if grouped.probabilities is not None:
        cause = "the probabilities vary too little among people who are otherwise alike"
    raise CausalExemptError(
        f"Nobody in the reference group, {group_name(grouped.groups[cohort.reference])!r}, is "
        f"comparable with the people of {names}, so they have no twins: {cause}."
    )


def _compare(scored: ScoredCohort, cohort: Cohort) -> tuple[Comparisons, list[Gap]]:
    """Each group against the reference at what the cohort is given, and the rows of any slices."""

    def compared(comparer: Comparer, rows: np.ndarray) -> Comparisons:
        """Any bias that the donors' correction leaves is taken to be at most what it removed."""
        scores = scored.mean_changes[rows]
        comparisons = comparer.comparisons(scored.values[rows], scores)
        for group, correction in comparer.gaps(scores - scored.changes[rows].mean(axis=1)).items():
            gap = comparisons[group].unexplained
            gap = replace(gap, shift=gap.shift + correction.value)
            comparisons[group] = replace(comparisons[group], unexplained=gap)
        return comparisons

    def within(part: GroupedTable, outcome: Outcome, rows: np.ndarray) -> Comparisons:
        return compared(cohort.comparer_of(part, rows), rows)

    slices = []
    if cohort.grouped.roles.by:
        slices = list(findings.slice_rows(scored.output.grouped, scored.output.outcome, within))
    return compared(cohort.comparer, cohort.everyone), slices


def _by_group(
    rows: tuple[Gap, ...], comparisons: Comparisons, scored: ScoredCohort, confounded: Cohort
) -> dict[int, Gap]:
    """The gaps, each with the spurious part split off: what is gone once confounders are equal."""
    adjusted = {}
    if confounded.given:
        adjusted = confounded.comparer.comparisons(scored.values, scored.values)
    gaps = {}
    for group, gap in zip(confounded.grouped.others, rows, strict=True):
        spurious = Wald(0.0, 0.0, 1.0)
        if group in comparisons and group in adjusted:
            comparison = comparisons[group]
            raw = comparison.observed - comparison.baseline
            caused = adjusted[group].unexplained
            spurious = (raw - caused).wald(like=raw)
            gap = replace(gap, explained=(caused - comparison.unexplained).wald(like=raw))
        gaps[group] = replace(gap, spurious=spurious, raised=UNKNOWN, lowered=UNKNOWN)
    return gaps
