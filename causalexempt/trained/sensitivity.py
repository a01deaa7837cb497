"""A model's audit as twins keep less of their rank, or a hidden cause ties two columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtr

from causalexempt.contrasts.assumptions import checked_assumptions, nearest_root
from causalexempt.errors import CausalExemptError, as_names, check_known, quoted
from causalexempt.estimates.gaps import Loosened
from causalexempt.estimates.intervals import Wald
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.trained.assessment import ModelAssessment
from causalexempt.trained.features.blocks import ColumnBlock
from causalexempt.trained.twins.changes import TwinChanges, find_changes
from causalexempt.trained.twins.couplings import BlockCoupling, Journey
from causalexempt.trained.twins.making import Sources, TwinMaker

_STABILITIES = (1.0, 0.9, 0.5)
#: The twins that the gap at each correlation rests on.
_MOST_TWINS = 2**16
#: Brent's method takes up to about so many steps here.
_ROOT_STEPS = 12


@dataclass(frozen=True)
class _HiddenCause:
    """A common cause of a critical feature and of another feature, whose ``block`` is ranked.

    Among people with the same critical feature, a group that is lower in it has more of the cause.
    That much of the other feature's difference is then not the group's doing (Imai, Keele and
    Yamamoto, 2010).

    Attributes
    ----------
    offsets
        How far each group's critical feature is shifted, in standard deviations of its noise, times
        the standard deviation of the block's.
    """

    block: ColumnBlock
    offsets: np.ndarray
    correlation: float = 0.0

    def __call__(self, sources: Sources, journey: Journey) -> Sources:
        block = self.block
        rows = sources[block.columns]
        slope = self.correlation / np.sqrt(1 - self.correlation**2)
        shifts = slope * (self.offsets[journey.target] - self.offsets[journey.origin])
        scores = block.normal_scores(rows, journey.rng.random(len(rows)))
        levels = block.levels_at(ndtr(scores + shifts))
        moves = (shifts != 0) & (block.classes[rows] == 0) & (levels != block.codes[rows])
        return sources | {block.columns: np.where(moves, block.examples[levels], rows)}


def loosened(audit: ModelAssessment, stability: Any, hidden: Any, correlations: Any) -> Sensitivity:
    if not audit.has_twins or not len(audit.members):
        raise CausalExemptError(
            "sensitivity needs each person's twin, and so their group and comparable people. "
            "gaps has the robustness to an omitted qualification."
        )
    if stability is None:
        stability = _STABILITIES if hidden is None else ()
    stabilities, ties = checked_assumptions(stability, hidden, correlations)
    pair = () if hidden is None else _checked_pair(audit, hidden)
    grouped = audit.grouped
    row = max(audit.tables.gaps, key=lambda row: np.nan_to_num(abs(row.people), nan=-1.0))
    group = grouped.groups.index(row.levels)
    cause = _hidden_cause(audit, pair) if pair else None

    # Under max_calls, half of the rows go to the bits, and half to the gaps.
    is_limited = np.isfinite(audit.borrowed.scorer.model.calls_left)
    in_bits = audit.plan.in_bits
    count = _MOST_TWINS
    if is_limited:
        in_bits = max(in_bits // (len(stabilities) + len(ties)), 2)
        count = max(audit.plan.people * audit.plan.twins // (len(ties) + _ROOT_STEPS), 2)
    people = np.sort(
        grouped.rng("loosened").permutation(np.flatnonzero(grouped.z == group))[:count]
    )
    twins = int(np.clip(count // len(people), 1, audit.plan.twins))

    def tied(correlation: float) -> TwinMaker:
        return replace(audit.maker, hidden=cause and replace(cause, correlation=correlation))

    @cache
    def changes(correlation: float) -> TwinChanges:
        return find_changes(audit.borrowed, tied(correlation), people, twins)

    def gap(correlation: float) -> Wald:
        if cause is None or not correlation:
            return row.test
        sample = grouped.sample.rows(people)
        moved = changes(correlation).expected - changes(0.0).expected
        shift = sample.mean(moved, np.ones(len(people)))
        # The shift is in proportion to how far the critical feature differs, which is estimated.
        relative = _relative_error(audit, pair[0], group)
        errors = (
            row.test.error,
            np.sqrt(sample.variance(shift.terms)),
            relative * shift.value,
        )
        value = row.unexplained.value + shift.value
        return replace(row.test, value=value, error=float(np.linalg.norm(errors)))

    def point(assumption: str, value: float, maker: TwinMaker, unexplained: Wald) -> Loosened:
        tolerance = audit.reading.tolerance / 20
        bits = audit.worlds.bits(maker, in_bits, tolerance)
        is_assumed = maker.stability == 1 and not (cause and assumption == "correlation" and value)
        measures = bits.intervals(audit.doubt[1], audit.tables.is_finding or not is_assumed)
        return Loosened(
            assumption, value, measures["non_exempt"], measures["flip_rate"], unexplained
        )

    points = [
        point("stability", value, replace(audit.maker, stability=value), row.test)
        for value in stabilities
    ]
    points += [point("correlation", value, tied(value), gap(value)) for value in ties]
    return Sensitivity(
        tipping_point=nearest_root(lambda value: gap(value).value, ties) if ties else None,
        robustness=row.robustness,
        hidden=pair,
        contrast=audit.tables.contrast,
        seed=grouped.seed,
        notes=tuple(_notes(audit, pair, cause)),
        levels=row.levels,
        in_deciles=bool(audit.borrowed.output.outcome.deciles),
        points=tuple(points),
    )


def _checked_pair(audit: ModelAssessment, hidden: Any) -> tuple[str, ...]:
    """The two columns, with a critical one first."""
    pair = as_names(hidden, "hidden")
    if len(pair) != 2:
        raise CausalExemptError(f"hidden takes two different columns, not {hidden!r}.")
    check_known(pair, list(audit.table.frame), kind="column", argument="hidden")
    with_noise = {*audit.cohort.given, *(name for b in audit.cohort.blocks for name in b.columns)}
    for name in pair:
        if name in audit.cohort.ties.direct:
            raise CausalExemptError(
                f"hidden: {name!r} is protected. Make the cause a confounder instead."
            )
        if name not in with_noise:
            raise CausalExemptError(
                f"hidden: {name!r} follows from other columns, and has no noise of its own to "
                "share. Name one of those."
            )
    return tuple(sorted(pair, key=lambda name: name not in audit.table.critical))


def _hidden_cause(audit: ModelAssessment, pair: Sequence[str]) -> _HiddenCause | None:
    """None unless it ties a critical feature to a free one. No other cause moves the gap."""
    critical, other = pair
    blocks = [block for block in audit.cohort.blocks if other in block.columns]
    if critical not in audit.table.critical or not blocks:
        return None
    grouped = audit.grouped
    scores = audit.borrowed.scores
    centred = scores - (np.bincount(grouped.z, scores) / np.bincount(grouped.z))[grouped.z]
    block = _in_order(audit, blocks[0], centred)
    of_critical = _critical_coupling(audit, critical)
    spread = BlockCoupling(block, audit.maker.others.couplings).spread
    return _HiddenCause(block, spread * of_critical.shifts / (of_critical.spread or np.inf))


def _critical_coupling(audit: ModelAssessment, name: str) -> BlockCoupling:
    codes = audit.cohort.columns[name].codes
    membership = audit.grouped.membership(audit.grouped.reference)
    block = _in_order(audit, ColumnBlock((name,), codes, codes, None), membership)
    return BlockCoupling(block, audit.maker.critical.mechanisms.couplings)


def _relative_error(audit: ModelAssessment, name: str, group: int) -> float:
    """That of the critical feature's shift between the group and the reference."""
    grouped = audit.cohort.fitted[1]
    coupling = _critical_coupling(audit, name)
    sizes = [grouped.sample.units(grouped.membership(at)) for at in (group, grouped.reference)]
    shift = coupling.shifts[group] - coupling.shifts[grouped.reference]
    return float(coupling.spread * np.sqrt(np.sum(1 / np.array(sizes))) / (abs(shift) or np.inf))


def _in_order(audit: ModelAssessment, block: ColumnBlock, scores: np.ndarray) -> ColumnBlock:
    """The block as one ranked column. Labels go in the order of their people's mean ``scores``."""
    mass = audit.grouped.sample.mass
    if _is_ordered(audit, block):
        column = audit.cohort.columns[block.columns[0]]
        assert column.numbers is not None
        return ColumnBlock.ranked(block.columns, column.codes, np.isnan(column.numbers), mass)
    means = np.bincount(block.classes, mass * scores) / np.bincount(block.classes, mass)
    places = np.argsort(np.argsort(means, kind="stable"))
    return ColumnBlock.ranked(
        block.columns, places[block.classes], np.zeros(len(means), bool), mass
    )


def _is_ordered(audit: ModelAssessment, block: ColumnBlock) -> bool:
    column = audit.cohort.columns[block.columns[0]]
    return column.numbers is not None and np.array_equal(column.codes, block.codes)


def _notes(audit: ModelAssessment, pair: Sequence[str], cause: _HiddenCause | None) -> list[str]:
    if pair and cause is None:
        return [
            f"A cause of {quoted(pair)} cannot move the gap. Only one that ties a critical feature "
            "to a feature that is not held can."
        ]
    ways = ["by their share of the reference group", "by how the model scores them"]
    return [
        f"{name!r} has no order, so its labels were ranked {way}."
        for name, way in zip(pair, ways, strict=False)
        if audit.cohort.columns[name].numbers is None
    ]
