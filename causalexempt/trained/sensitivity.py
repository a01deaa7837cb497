"""A model's audit as twins keep less of their rank, or a hidden cause ties two columns."""

from dataclasses import replace
from functools import cache

import numpy as np

from causalexempt.contrasts.assumptions import checked_assumptions, nearest_root
from causalexempt.contrasts.sample import means_by
from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import Loosened
from causalexempt.estimates.intervals import Wald
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.trained.assessment import ModelAssessment
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.columns import ColumnBlock
from causalexempt.trained.twins.changes import HiddenCause, TwinMaker
from causalexempt.trained.twins.couplings import RankCoupling

_STABILITIES = (1.0, 0.9, 0.5)
_RANKINGS = "by their share of the reference group", "by how the model scores them"
#: A limit on work: the twins that the gap at each correlation rests on.
_MOST_TWINS = 2**16
#: Brent's method takes up to about so many steps here.
_ROOT_STEPS = 12


def loosened(
    audit: ModelAssessment, stability: object, hidden: Names | None, correlations: object
) -> Sensitivity:
    twins = audit.twins
    if not (twins and twins.gaps and audit.bits):
        raise CausalExemptError(
            "sensitivity needs each person's twin, and so their group and comparable people, and "
            "is not for slates, or scorers that are random or refuse. gaps has the robustness to "
            "an omitted qualification."
        )
    if stability is None:
        stability = _STABILITIES if hidden is None else ()
    stabilities, ties = checked_assumptions(stability, hidden, correlations)
    cohort = audit.cohort
    plan = audit.plan
    gap = max(audit.evidence.gaps, key=lambda gap: np.nan_to_num(abs(gap.people), nan=-1.0))
    group = cohort.grouped.groups.index(gap.levels)
    pair: Names = ()
    cause = None
    notes = []
    if hidden is not None:
        blocks = {name: block for block in cohort.blocks for name in block.columns}
        pair = _checked_pair(audit, hidden, [*blocks, *cohort.given])
        if pair[1] in blocks and pair[0] in audit.table.critical:
            cause = _hidden_cause(twins.maker, pair[0], blocks[pair[1]], group)
            notes = [
                f"{name!r} has no order, so its labels were ranked {way}."
                for name, way in zip(pair, _RANKINGS, strict=True)
                if cohort.columns[name].numbers is None
            ]
        else:
            notes.append(
                f"A cause of {quoted(pair)} cannot move the gap. Only one that ties a critical "
                "feature to a feature that is not held can."
            )

    in_bits = plan.in_bits
    budget = _MOST_TWINS
    if np.isfinite(audit.model.calls_left):
        # Under max_calls, half of the rows go to the bits, and half to the gaps.
        in_bits = max(in_bits // len(stabilities + ties), 2)
        budget = max(plan.people * plan.twins // (len(ties) + _ROOT_STEPS), 2)
    people = cohort.rng("loosened").permutation(np.flatnonzero(cohort.z == group))[:budget]
    sample = cohort.grouped.sample.rows(people)
    count = min(budget // len(people), plan.twins)

    def tied(correlation: float) -> TwinMaker:
        return replace(twins.maker, hidden=cause and replace(cause, correlation=correlation))

    @cache
    def changes(correlation: float) -> np.ndarray:
        return tied(correlation).changes(people, count).expected

    def gap_at(correlation: float) -> Wald:
        if not (cause and correlation):
            return gap.test
        shift = sample.mean(changes(correlation) - changes(0.0), np.ones(len(people)))
        # The shift is in proportion to how far the critical feature differs, which is estimated.
        variance = sample.variance(shift.terms) + (cause.relative_error * shift.value) ** 2
        error = float(np.sqrt(gap.test.error**2 + variance))
        return replace(gap.test, value=gap.test.value + shift.value, error=error)

    def point(assumption: str, value: float, maker: TwinMaker, unexplained: Wald) -> Loosened:
        is_loose = maker.stability < 1 or bool(maker.hidden and maker.hidden.correlation)
        is_finding = audit.evidence.is_finding or is_loose
        measures = audit.worlds.bits(
            maker, in_bits, plan.tolerance, twins.doubt, is_finding
        ).estimates
        return Loosened(
            assumption, value, measures["non_exempt"], measures["flip_rate"], unexplained
        )

    points = [
        point("stability", value, replace(twins.maker, stability=value), gap.test)
        for value in stabilities
    ]
    points += [point("correlation", value, tied(value), gap_at(value)) for value in ties]
    tipping_point = None
    if ties:
        tipping_point = nearest_root(lambda value: gap_at(value).value, ties)
    return Sensitivity(
        tipping_point=tipping_point,
        robustness=gap.robustness,
        hidden=pair,
        contrast=audit.evidence.contrast,
        seed=cohort.grouped.seed,
        notes=tuple(notes),
        levels=gap.levels,
        in_deciles=bool(audit.scored.output.outcome.deciles),
        points=tuple(points),
    )


def _checked_pair(audit: ModelAssessment, hidden: Names, noisy: list[str]) -> Names:
    """Two of the ``noisy`` columns, with a critical one first."""
    cohort = audit.cohort
    pair = as_names(hidden, "hidden")
    if len(pair) != 2:
        raise CausalExemptError(f"hidden takes two different columns, not {hidden!r}.")
    check_known(pair, list(cohort.columns), kind="column", argument="hidden")
    for name in pair:
        if name in cohort.ties.direct:
            raise CausalExemptError(
                f"hidden: {name!r} is protected. Make the cause a confounder instead."
            )
        if name not in noisy:
            raise CausalExemptError(
                f"hidden: {name!r} follows from other columns, and has no noise of its own to "
                "share. Name one of those."
            )
    return tuple(sorted(pair, key=lambda name: name not in audit.table.critical))


def _hidden_cause(maker: TwinMaker, critical: str, block: ColumnBlock, group: int) -> HiddenCause:
    """One that ties a critical feature to a free block, for the gap of one group."""
    cohort = maker.scored.cohort
    scores = maker.scored.mean_changes
    centred = scores - means_by(cohort.z, scores, cohort.mass)[cohort.z]
    block = _in_order(cohort, block, centred)
    codes = cohort.columns[critical].codes
    of_critical = _in_order(cohort, ColumnBlock(codes, (critical,), codes), cohort.in_reference)
    ranks = RankCoupling(of_critical, maker.critical)
    offsets = RankCoupling(block, maker.others).spread * ranks.shifts / (ranks.spread or np.inf)
    fitted = cohort.fitted
    sides = group, cohort.reference
    error = (
        ranks.spread
        * sum(1 / fitted.sample.units(fitted.membership(side)) for side in sides) ** 0.5
    )
    shift = abs(ranks.shifts[group] - ranks.shifts[cohort.reference])
    return HiddenCause(block, offsets, error / (shift or np.inf))


def _in_order(cohort: Cohort, block: ColumnBlock, scores: np.ndarray) -> ColumnBlock:
    """The block as one ranked column. Labels go in the order of their people's mean ``scores``."""
    mass = cohort.mass
    column = cohort.columns[block.columns[0]]
    if column.numbers is not None and np.array_equal(column.codes, block.codes):
        return ColumnBlock.ranked(block.columns, column.codes, np.isnan(column.numbers), mass)
    means = means_by(block.classes, scores, mass)
    places = np.argsort(np.argsort(means, kind="stable"))
    return ColumnBlock.ranked(
        block.columns, places[block.classes], np.zeros(len(means), bool), mass
    )
