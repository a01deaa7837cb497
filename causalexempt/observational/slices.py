"""The gaps among any of a table's people, as estimates that can be set against each other."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import gap_rows, resolution
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import UNKNOWN, Wald
from causalexempt.observational.adjustment import adjusted
from causalexempt.observational.gaps import comparisons


class SliceGap(NamedTuple):
    """One group's ``row``, and its unexplained gap as an ``estimate`` on the whole table."""

    row: Gap
    estimate: LinearEstimate


def thinned(grouped: GroupedTable, people: np.ndarray) -> tuple[np.ndarray, GroupedTable]:
    """The rows that have any of these ``people``, and their table."""
    rows = np.flatnonzero(people)
    return rows, grouped.with_people(rows, people[rows])


def gaps_among(grouped: GroupedTable, outcome: Outcome, inside: np.ndarray) -> dict[int, SliceGap]:
    """For each group but the reference. One with under ``min_group`` people has no figures."""
    sizes = np.bincount(grouped.z, grouped.counted * inside, len(grouped.groups))
    is_shown = (sizes >= grouped.min_group) & (sizes[grouped.reference] >= grouped.min_group)
    blank = LinearEstimate(grouped.sample, np.nan, *np.zeros((2, len(inside))))
    gaps = {}
    for group in grouped.others:
        row = Gap(levels=grouped.groups[group], size=round(sizes[group]), observed=UNKNOWN)
        gaps[group] = SliceGap(row, blank)
    if is_shown.sum() < 2:
        return gaps
    rows, part = thinned(grouped, grouped.sample.people * inside * is_shown[grouped.z])
    outcome = outcome.rows(rows)
    adjustment = adjusted(part, outcome)
    compared = comparisons(adjustment, adjustment.outcomes[0].numbers)
    places = pd.Index(grouped.cells.origin).get_indexer(adjustment.grouped.cells.origin)
    for group, row in zip(grouped.others, gap_rows(part, outcome, compared), strict=True):
        if group in compared:
            pair = compared[group]
            gaps[group] = SliceGap(row, pair.unexplained.within(grouped.sample, places[pair.rows]))
    return gaps


def difference(estimate: LinearEstimate, outcome: Outcome, *gaps: SliceGap) -> Wald:
    """The interval of a difference between these gaps. Of shares, it lies within 2 of 0.

    It is unbounded if one of them is, as when that rests on a single cluster.
    """
    tests = [gap.row.test for gap in gaps]
    is_unbounded = any(test.error == np.inf for test in tests)
    wald = estimate.wald(resolution=np.inf if is_unbounded else resolution(outcome.numbers))
    return replace(wald, trials=min(test.trials for test in tests), bound=2.0)
