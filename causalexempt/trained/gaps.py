"""A model's gaps as rows: for everyone and by slice, with confounders, and with a cause held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causalexempt.contrasts import findings
from causalexempt.contrasts.comparisons import GroupComparison
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.study import Study
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.results.gaps import OVERLAP, HeldGap, Suspects, TableGap
from causalexempt.results.groups import TINY, group_name
from causalexempt.results.uncertainty import Wald
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.cohort import Cohort


def check_comparable(cohort: Cohort) -> None:
    """A few people may all be unlike the reference by chance, and only their gap is left out."""
    study = cohort.study
    blank = np.zeros(len(cohort))
    found = cohort.comparer.comparisons(blank, blank)
    apart = [group for group, comparison in found.items() if comparison.unmatched > OVERLAP]
    large = [group for group in apart if study.membership(group).sum() >= TINY]
    if not large and len(apart) < len(found):
        return
    names = quoted(group_name(study.groups[group]) for group in large or apart)
    cause = f"{quoted(cohort.given)} give the group away. Hold fewer columns, or coarser ones"
    if study.probabilities is not None:
        cause = "the probabilities vary too little among people who are otherwise alike"
    raise CausalExemptError(
        f"Nobody in the reference group, {group_name(study.groups[study.reference])!r}, is "
        f"comparable with the people of {names}, so they have no twins: {cause}."
    )


def compare(
    cohort: Cohort, borrowed: Borrowed, study: Study
) -> tuple[dict[int, GroupComparison], list[TableGap]]:
    """Each group against the reference, and the rows of any slices. ``study`` has the output."""

    def within(part: Study, outcome: Outcome, rows: np.ndarray) -> dict[int, GroupComparison]:
        return cohort.comparer_of(part, rows).comparisons(
            borrowed.values[rows], borrowed.scores[rows]
        )

    slices = []
    if study.roles.by:
        slices = list(findings.slice_rows(study, borrowed.output.outcome, within))
    return cohort.comparer.comparisons(borrowed.values, borrowed.scores), slices


def with_spurious(
    row: TableGap, found: GroupComparison | None, adjusted: GroupComparison | None
) -> tuple[TableGap, Wald]:
    """Split off the part of a gap that is gone once confounders are equal, as in ``adjusted``."""
    if found is None or adjusted is None:
        return row, Wald(0.0, 0.0, 1.0)
    gap = found.observed - found.baseline
    explained = (adjusted.unexplained - found.unexplained).wald(like=gap)
    return replace(row, explained=explained), (gap - adjusted.unexplained).wald(like=gap)


def with_held(
    rows: Sequence[TableGap], held: Sequence[TableGap], suspects: Suspects, groups: Sequence[tuple]
) -> tuple[TableGap, ...]:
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
