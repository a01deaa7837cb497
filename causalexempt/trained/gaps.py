"""A model's gaps as rows: for everyone and by slice, with confounders, and with a cause held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.gaps import OVERLAP, Gap, HeldGap, Suspects
from causalexempt.estimates.groups import TINY
from causalexempt.estimates.intervals import Wald
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.cohort import Cohort


def check_comparable(cohort: Cohort) -> None:
    """A few people may all be unlike the reference by chance, and only their gap is left out."""
    grouped = cohort.grouped
    blank = np.zeros(len(cohort))
    found = cohort.comparer.comparisons(blank, blank)
    apart = [group for group, comparison in found.items() if comparison.unmatched > OVERLAP]
    large = [group for group in apart if grouped.membership(group).sum() >= TINY]
    if not large and len(apart) < len(found):
        return
    names = quoted(group_name(grouped.groups[group]) for group in large or apart)
    cause = f"{quoted(cohort.given)} give the group away. Hold fewer columns, or coarser ones"
    if grouped.probabilities is not None:
        cause = "the probabilities vary too little among people who are otherwise alike"
    raise CausalExemptError(
        f"Nobody in the reference group, {group_name(grouped.groups[grouped.reference])!r}, is "
        f"comparable with the people of {names}, so they have no twins: {cause}."
    )


def compare(
    cohort: Cohort, borrowed: Borrowed, grouped: GroupedTable
) -> tuple[dict[int, GroupComparison], list[Gap]]:
    """Each group against the reference, and the rows of any slices. ``study`` has the output."""

    def within(
        part: GroupedTable, outcome: Outcome, rows: np.ndarray
    ) -> dict[int, GroupComparison]:
        return cohort.comparer_of(part, rows).comparisons(
            borrowed.values[rows], borrowed.scores[rows]
        )

    slices = []
    if grouped.roles.by:
        slices = list(findings.slice_rows(grouped, borrowed.output.outcome, within))
    return cohort.comparer.comparisons(borrowed.values, borrowed.scores), slices


def with_spurious(
    row: Gap, found: GroupComparison | None, adjusted: GroupComparison | None
) -> tuple[Gap, Wald]:
    """Split off the part of a gap that is gone once confounders are equal, as in ``adjusted``."""
    if found is None or adjusted is None:
        return row, Wald(0.0, 0.0, 1.0)
    gap = found.observed - found.baseline
    explained = (adjusted.unexplained - found.unexplained).wald(like=gap)
    return replace(row, explained=explained), (gap - adjusted.unexplained).wald(like=gap)


def with_held(
    rows: Sequence[Gap], held: Sequence[Gap], suspects: Suspects, groups: Sequence[tuple]
) -> tuple[Gap, ...]:
    """The rows of these groups are findings only if those with the suspects ``held`` are too."""
    changed = []
    for row, other in zip(rows, held, strict=True):
        if row.levels in groups:
            agrees = row.unexplained.value * other.unexplained.value > 0
            p_value = max(row.p_adjusted, other.p_adjusted if agrees else 1.0)
            holding = HeldGap(suspects, other.unexplained, row.found)
            row = replace(row, held=holding, p_adjusted=p_value)
        changed.append(row)
    return tuple(changed)
