"""Comparisons as the rows of a result: for everyone, and for each slice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from causalexempt.contrasts.balance import ROUNDING
from causalexempt.contrasts.comparisons import GroupComparison
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.study import Study
from causalexempt.errors import CausalExemptError
from causalexempt.progress import progress
from causalexempt.results.gaps import TableGap
from causalexempt.results.uncertainty import Wald
from causalexempt.tables.cells import joint_codes, joint_levels

MOST_SLICES = 1000


def gap_rows(
    study: Study, outcome: Outcome, found: Mapping[int, GroupComparison]
) -> list[TableGap]:
    """A row for each group but the reference, even for one that was not ``found``."""
    rows = []
    for group, levels in enumerate(study.groups):
        if group == study.reference:
            continue
        assert outcome.values is not None
        share = study.membership(group)
        size = float(study.counted @ share)
        size = size if study.probabilities is not None else round(size)
        if group in found:
            rows.append(_row(levels, size, found[group], outcome.values))
        else:
            observed = study.sample.mean(outcome.values, share).value if size else np.nan
            rows.append(TableGap.blank(levels, size, observed))
    return rows


def resolution(values: np.ndarray) -> float:
    """The least error of a gap, so that rounding is never a finding."""
    return float(ROUNDING * (np.ptp(values.astype(float)) + ROUNDING * np.abs(values).max()))


def _row(levels: tuple, size: float, own: GroupComparison, values: np.ndarray) -> TableGap:
    least, gap = resolution(values), own.observed - own.baseline
    raw = gap.wald(resolution=least, spread=own.raw_spread)
    unexplained = own.unexplained.wald(resolution=least, spread=own.spread)
    explained = (gap - own.unexplained).wald(like=gap)
    if values.dtype == bool:
        raw, unexplained = (replace(one, trials=own.smaller) for one in (raw, unexplained))
    robustness = 0 * unexplained.value
    if abs(unexplained.value) > least:
        robustness = robustness_value(unexplained.value**2 / own.noise if own.noise else np.inf)
    return TableGap(
        levels=levels,
        size=size,
        observed=own.observed.value,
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
    study: Study,
    outcome: Outcome,
    compare: Callable[[Study, Outcome, np.ndarray], Mapping[int, GroupComparison]],
) -> Iterator[TableGap]:
    """Each combination of the ``by`` columns, audited apart. ``compare`` also gets its rows."""
    assert outcome.values is not None
    codes = joint_codes(study.cells.frame, study.roles.by)
    slices = joint_levels(study.cells.frame, study.roles.by, codes)
    with progress("Auditing slices", len(slices)) as advance:
        for code, within in enumerate(slices):
            rows = np.flatnonzero(codes == code)
            part = study.rows(rows)
            sliced = replace(outcome, codes=outcome.codes[rows], values=outcome.values[rows])
            for row in gap_rows(part, sliced, compare(part, sliced, rows)):
                yield replace(row, within=within)
            advance(1)


def check_slices(study: Study) -> None:
    if (count := joint_codes(study.cells.frame, study.roles.by).max() + 1) > MOST_SLICES:
        raise CausalExemptError(
            f"by: there are {count:,} slices, and the limit is {MOST_SLICES:,}. To hold such a "
            "column equal, name it in critical instead."
        )


def with_adjusted(*families: Sequence[TableGap]) -> list[tuple[TableGap, ...]]:
    """Families that have rows share the level equally, so many slices do not drown the whole."""
    count, found = sum(map(bool, families)), []
    for rows in families:
        pairs = zip(rows, holm([row.unexplained for row in rows]), strict=True)
        found.append(tuple(replace(row, p_adjusted=min(count * p, 1.0)) for row, p in pairs))
    return found


def holm(estimates: Sequence[Wald]) -> list[float]:
    """Their p-values, adjusted for their number (Holm, 1979)."""
    found = np.array([own.p_value for own in estimates])
    order = np.argsort(found)[: np.isfinite(found).sum()]
    found[order] = np.maximum.accumulate(found[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return found.tolist()
