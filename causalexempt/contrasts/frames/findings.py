"""Comparisons as the rows of a result: for everyone, and for each slice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balancing.balance import ROUNDING
from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import UNKNOWN, holm
from causalexempt.progress import progress
from causalexempt.tables.cells import joint_codes, joint_levels

MOST_SLICES = 1000


def gap_rows(
    grouped: GroupedTable, outcome: Outcome, found: Mapping[int, GroupComparison]
) -> list[Gap]:
    """A row for each group but the reference, even for one that was not ``found``."""
    rows = []
    for group, levels in enumerate(grouped.groups):
        if group == grouped.reference:
            continue
        assert outcome.values is not None
        share = grouped.membership(group)
        size = float(grouped.counted @ share)
        size = size if grouped.probabilities is not None else round(size)
        if group in found:
            rows.append(_row(levels, size, found[group], outcome.values))
        else:
            observed = grouped.sample.mean(outcome.values, share).wald() if size else UNKNOWN
            rows.append(
                Gap(levels=levels, size=size, observed=observed, unmatched=1.0 if size else np.nan)
            )
    return rows


def resolution(values: np.ndarray) -> float:
    """The least error of a gap, so that rounding is never a finding."""
    return float(ROUNDING * (np.ptp(values.astype(float)) + ROUNDING * np.abs(values).max()))


def _row(levels: tuple, size: float, own: GroupComparison, values: np.ndarray) -> Gap:
    least, gap = resolution(values), own.observed - own.baseline
    raw = gap.wald(resolution=least, spread=own.raw_spread)
    unexplained = own.unexplained.wald(resolution=least, spread=own.spread)
    explained = (gap - own.unexplained).wald(like=gap)
    if values.dtype == bool:
        raw, unexplained = (replace(one, trials=own.smaller) for one in (raw, unexplained))
    robustness = 0 * unexplained.value
    if abs(unexplained.value) > least:
        robustness = robustness_value(unexplained.value**2 / own.noise if own.noise else np.inf)
    return Gap(
        levels=levels,
        size=size,
        observed=own.observed.wald(),
        expected=(own.observed - own.unexplained).wald(like=own.unexplained),
        gap=raw,
        explained=explained,
        unexplained=unexplained,
        unmatched=own.unmatched,
        robustness=robustness,
        weighted_gap=own.weighted_gap,
    )


def robustness_value(f_squared: float) -> float:
    """(sqrt(f^4 + 4 f^2) - f^2) / 2, the robustness value of Cinelli and Hazlett (2020)."""
    return float(2 / (1 + np.sqrt(1 + 4 / f_squared))) if f_squared else 0.0


def slice_rows(
    grouped: GroupedTable,
    outcome: Outcome,
    compare: Callable[[GroupedTable, Outcome, np.ndarray], Mapping[int, GroupComparison]],
) -> Iterator[Gap]:
    """Each combination of the ``by`` columns, audited apart. ``compare`` also gets its rows."""
    assert outcome.values is not None
    codes = joint_codes(grouped.cells.frame, grouped.roles.by)
    slices = joint_levels(grouped.cells.frame, grouped.roles.by, codes)
    with progress("Auditing slices", len(slices)) as advance:
        for code, within in enumerate(slices):
            rows = np.flatnonzero(codes == code)
            part = grouped.rows(rows)
            sliced = replace(outcome, codes=outcome.codes[rows], values=outcome.values[rows])
            for row in gap_rows(part, sliced, compare(part, sliced, rows)):
                yield replace(row, within=within)
            advance(1)


def check_slices(grouped: GroupedTable) -> None:
    if (count := joint_codes(grouped.cells.frame, grouped.roles.by).max() + 1) > MOST_SLICES:
        raise CausalExemptError(
            f"by: there are {count:,} slices, and the limit is {MOST_SLICES:,}. To hold such a "
            "column equal, name it in critical instead."
        )


def with_adjusted(*families: Sequence[Gap]) -> list[tuple[Gap, ...]]:
    """Families that have rows share the level equally, so many slices do not drown the whole."""
    count, found = sum(map(bool, families)), []
    for rows in families:
        pairs = zip(rows, holm(row.test for row in rows), strict=True)
        found.append(tuple(replace(row, p_adjusted=min(count * p, 1.0)) for row, p in pairs))
    return found
