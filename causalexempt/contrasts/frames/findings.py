"""Comparisons as the rows and tables of a result, with notes on what is doubtful in them."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import mul

import numpy as np

from causalexempt.contrasts.balancing.comparisons import Comparisons, GroupComparison
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import LinearProjection
from causalexempt.contrasts.frames import rates
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome, coded
from causalexempt.contrasts.sample import FEW_VALUES, FEWEST_PEOPLE, ROUNDING, Sample
from causalexempt.contrasts.withholding import hidden_cells
from causalexempt.errors import CausalExemptError, Caveat, option, quoted, warn
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.gaps import TOGETHER, Change, Gap, Stage
from causalexempt.estimates.groups import TINY, Census, Group
from causalexempt.estimates.intervals import UNKNOWN, Monotone, holm
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import Evidence, is_notable
from causalexempt.information.shannon import crosstab
from causalexempt.report.phrases import first_few
from causalexempt.work import progress

# These only limit work: the slices, and the groups and rows that strengths are measured on.
MOST_SLICES = 1000
_MOST_GROUPS = 5
_MOST_ROWS = 32_768

#: Compares the groups of one slice, from its table, its outcome and its rows in the whole table.
CompareSlice = Callable[[GroupedTable, Outcome, np.ndarray], Comparisons]


def tabulate(
    grouped: GroupedTable,
    outcome: Outcome,
    features: Sequence[Feature],
    comparisons: Comparisons,
    slices: Sequence[Gap],
    shortfalls: rates.Shortfalls | None = None,
    subsample: tuple[GroupedTable, Outcome] | None = None,
    stages: Sequence[Stage] = (),
) -> tuple[Evidence, Census, list[str]]:
    """What every audit of real people finds before its bits and proxies, and the notes on it.

    ``features`` are those held equal, of the people of the ``subsample`` if there is one.
    """
    roles = grouped.roles
    rows = []
    if outcome.values is not None:
        rows = gap_rows(grouped, outcome, comparisons)
    gaps, sliced, passing = with_adjusted(rows, slices, [stage.gap for stage in stages])
    groups, margins, impact = rates.group_tables(grouped, outcome, comparisons, shortfalls)
    errors, calibration, label_notes = rates.against_label(grouped, outcome)
    clusters = grouped.sample.cluster
    strengths = tuple(_strengths(*(subsample or (grouped, outcome)), features, gaps))
    census = Census(
        people=round(grouped.counted.sum()),
        dropped=grouped.cells.dropped,
        clusters=None if clusters is None else len(np.unique(clusters)),
        label=roles.label,
        weights=roles.weights,
        cluster=roles.cluster or roles.slate,
        decisions=outcome.decisions,
        groups=groups,
        margins=margins,
        withheld=grouped.withheld,
        strengths=Estimates((*roles.protected, "feature"), strengths),
        impact_ratios=Estimates(("attribute", "category"), impact),
        error_rates=Estimates(roles.protected, errors),
        calibration=Estimates((*roles.protected, "decision"), calibration),
    )
    evidence = Evidence(
        contrast=grouped.contrast(outcome.scale),
        gaps=gaps,
        slices=sliced,
        stages=tuple(map(Stage, passing, [stage.accounts_for for stage in stages])),
        dropped=census.dropped / (census.dropped + census.people),
    )
    notes = [
        *_whose_gap(grouped, comparisons),
        *_too_few(groups, slices),
        *label_notes,
        *outcome.notes,
    ]
    if applied := sum(group.applicants - group.size for group in groups):
        notes.append(f"Selection rates count {applied:,.0f} people who were dropped from the gaps.")
    if None in outcome.decisions:
        count = grouped.cells.people[outcome.codes == outcome.decisions.index(None)].sum()
        notes.append(
            Caveat(
                f"The {count:,} people with no {roles.output[0]!r} count as having had a decision "
                "of their own, so a difference in what is missing looks like one in treatment."
            )
        )
    return evidence, census, notes


def gap_rows(grouped: GroupedTable, outcome: Outcome, comparisons: Comparisons) -> list[Gap]:
    """A row for each group but the reference, even for one that could not be compared."""
    rows = []
    for group in grouped.others:
        share = grouped.membership(group)
        size = float(grouped.counted @ share)
        if grouped.probabilities is None:
            size = round(size)
        row = Gap(levels=grouped.groups[group], size=size, observed=UNKNOWN)
        if group in comparisons:
            row = _compared(row, comparisons[group], outcome.numbers)
            if not outcome.scale.counted:
                row = _with_ratios(row, comparisons[group], grouped.sample, outcome.numbers)
        elif size:
            observed = grouped.sample.mean(outcome.numbers, share).wald()
            row = replace(row, observed=observed, unmatched=1.0)
        rows.append(row)
    return rows


def _compared(row: Gap, comparison: GroupComparison, values: np.ndarray) -> Gap:
    least = resolution(values)
    observed = comparison.observed
    gap = observed - comparison.baseline
    unexplained = comparison.unexplained
    raw = gap.wald(resolution=least, spread=comparison.raw_spread)
    test = unexplained.wald(resolution=least, spread=unexplained.spread)
    if values.dtype == bool:
        raw, test = (replace(wald, trials=comparison.smaller) for wald in (raw, test))
    # NaN for a gap that was not measured.
    robustness = 0 * test.value
    if abs(test.value) > least:
        robustness = _robustness_value(test.value**2, comparison.noise)
    return replace(
        row,
        observed=observed.wald(),
        expected=(observed - unexplained).wald(like=unexplained),
        gap=raw,
        explained=(gap - unexplained).wald(like=gap),
        unexplained=test,
        unmatched=comparison.unmatched,
        robustness=robustness,
        weighted_gap=comparison.weighted_gap,
    )


def _with_ratios(row: Gap, comparison: GroupComparison, sample: Sample, values: np.ndarray) -> Gap:
    """A number's gap in standard deviations and, if it is never negative, as a share."""
    deviation = np.inf
    if np.ptp(values):
        deviation = sample.spread(values - sample.average(values)) ** 0.5
    row = replace(row, standardised=Monotone(partial(mul, 1 / deviation), row.unexplained))
    gap = comparison.unexplained
    expected = comparison.observed - gap
    if values.min() < 0 or not expected.value > 0:
        return row
    spread = gap.spread / expected.value**2
    return replace(row, relative=(gap / expected).wald(like=gap, spread=spread))


def resolution(values: np.ndarray) -> float:
    """The least error of a gap, so that rounding is never a finding."""
    return float(ROUNDING * (np.ptp(values.astype(float)) + ROUNDING * abs(values).max()))


def _robustness_value(signal: float, noise: float) -> float:
    """(sqrt(f^4 + 4 f^2) - f^2) / 2, where f^2 is their ratio (Cinelli and Hazlett, 2020)."""
    if not signal:
        return 0.0
    return float(2 / (1 + np.sqrt(1 + 4 * noise / signal)))


def paired_changes(
    grouped: GroupedTable, outcomes: Sequence[Outcome], compared: Sequence[Comparisons]
) -> tuple[Change, ...]:
    """For each group but the reference, the second outcome's unexplained gap less the first's."""
    old, new = (outcome.numbers.astype(float) for outcome in outcomes)
    least = max(resolution(old), resolution(new))
    spread = grouped.sample.spread(new - old, 0)
    before, after = map(gap_rows, [grouped] * 2, outcomes, compared)
    changes = []
    for group, row in zip(grouped.others, before, strict=True):
        change = row.test
        if group in compared[0]:
            first, second = (by_group[group].unexplained for by_group in compared)
            change = (second - first).wald(like=first, resolution=least, spread=spread)
        # Each gap in a share lies within 1 of 0, so their difference lies within 2.
        changes.append(replace(change, trials=row.test.trials, bound=2.0))
    return tuple(map(Change, before, after, changes, holm(change.p_value for change in changes)))


def slice_rows(
    grouped: GroupedTable, outcome: Outcome, compare: CompareSlice, mapper: Callable = map
) -> Iterator[Gap]:
    """Each combination of the ``by`` columns, audited apart. ``mapper`` may share them out."""
    codes, slices = coded(grouped.cells, grouped.roles.by)
    sizes = crosstab(codes, grouped.z, grouped.counted)
    hidden = hidden_cells(sizes, grouped.min_group)
    parts = (
        (grouped.rows(rows), outcome.rows(rows), rows, is_hidden)
        for rows, is_hidden in zip(rates.rows_by(codes), hidden, strict=True)
    )
    with progress("Auditing slices", len(slices)) as advance:
        for within, gaps in zip(slices, mapper(partial(_of_slice, compare), parts), strict=True):
            yield from (replace(gap, within=within) for gap in gaps)
            advance(1)


def _of_slice(compare: CompareSlice, part: tuple) -> list[Gap]:
    grouped, outcome, rows, is_hidden = part
    if grouped.probabilities is not None:
        is_hidden = is_hidden.repeat(len(grouped.groups))
    compared = {} if is_hidden[grouped.reference] else compare(grouped, outcome, rows)
    return [
        Gap(levels=gap.levels, size=gap.size, observed=UNKNOWN) if is_hidden[group] else gap
        for group, gap in zip(grouped.others, gap_rows(grouped, outcome, compared), strict=True)
    ]


def with_adjusted(*families: Sequence[Gap]) -> list[tuple[Gap, ...]]:
    """Families that have rows share the level equally, so many slices do not drown the whole."""
    count = sum(map(bool, families))
    adjusted = []
    for rows in families:
        pairs = zip(rows, holm(row.test.p_value for row in rows), strict=True)
        adjusted.append(tuple(replace(row, p_adjusted=min(count * p, 1.0)) for row, p in pairs))
    return adjusted


def check_slices(grouped: GroupedTable) -> None:
    count = len(coded(grouped.cells, grouped.roles.by)[1])
    if count > MOST_SLICES:
        raise CausalExemptError(
            f"by: there are {count:,} slices, and the limit is {MOST_SLICES:,}. To hold such a "
            "column equal, name it in critical instead."
        )


def check_spread(grouped: GroupedTable, outcome: Outcome | None = None) -> list[str]:
    """Refuse groups or decisions that spread the people too thinly, unless the user insists."""
    counts = {grouped.roles.protected: len(grouped.groups)}
    if outcome is not None:
        counts[grouped.roles.output] = len(outcome.decisions)
    people = grouped.cells.people.sum()
    notes = []
    for names, count in counts.items():
        if count <= FEW_VALUES or people >= FEWEST_PEOPLE * count:
            continue
        thin = f"{in_cells(people, count, names)}, so chance alone would look like a disparity."
        if outcome is None:
            raise CausalExemptError(f"{thin} Cut numbers into bands, or use fewer columns.")
        if grouped.strata != "exact":
            raise CausalExemptError(
                f"{thin} Cut numbers into bands with {option('bins')} or use fewer columns; or, to "
                f"insist, set {option('strata')} to 'exact'."
            )
        notes.append(thin)
    return notes


def in_cells(people: int, count: int, names: Sequence[str]) -> str:
    return f"The {people:,} people fall into {count:,} cells of {quoted(names)}"


def _whose_gap(grouped: GroupedTable, comparisons: Comparisons) -> Iterator[str]:
    """A note, if some people have no part in their group's gap. For many, the verdict has it."""
    shares = {
        group_name(grouped.groups[group]): comparison.excluded
        for group, comparison in comparisons.items()
        if 0 < comparison.excluded < 1
    }
    if not shares:
        return
    counted = [f"{1 - share:.1%} of {name}" for name, share in shares.items()]
    peers = "a rival" if grouped.slates else "counterparts"
    note = (
        f"The unexplained gap is that of the people who have {peers} in the reference: "
        f"{first_few(counted)}. The others are taken to have the same gap."
    )
    yield Caveat(note) if is_notable(max(shares.values())) else note


def _too_few(groups: Sequence[Group], slices: Sequence[Gap]) -> Iterator[str]:
    """Notes on the slices and the groups that have too few people."""
    blank = dict.fromkeys(group_name(row.within) for row in slices if not row.is_measured)
    if blank:
        yield (
            "Some gaps cannot be measured or shown in these slices, where a group is absent, too "
            f"few people are comparable, or {option('min_group')} withholds them: {quoted(blank)}."
        )
    tiny = {group.name: group.selection for group in groups if group.tiny}
    if tiny:
        note = (
            f"Groups of fewer than {TINY} people are counted, but their rates mean little and bias "
            f"against them could go unnoticed: {quoted(tiny)}."
        )
        for name, selection in tiny.items():
            if selection and selection.ratio and selection.ratio.base is selection.rate:
                note += f" {name!r} has the highest rate, so it sets the impact ratios."
        yield note


def _strengths(
    grouped: GroupedTable, outcome: Outcome, features: Sequence[Feature], gaps: Sequence[Gap]
) -> Iterator[rates.Record]:
    """For the largest groups that have a robustness, each critical feature's strength on its scale.

    That comes from its partial R^2 given the others, by least squares (Cinelli and Hazlett, 2020).
    """
    if not features or grouped.probabilities is not None:
        return
    gaps = [gap for gap in gaps if gap.robustness > 0]
    largest = sorted(gaps, key=lambda gap: (not gap.found, -gap.size))[:_MOST_GROUPS]
    kept = {gone.name: [other for other in features if other is not gone] for gone in features}
    if len(features) > 1:
        # Features that stand in for each other look weak one at a time.
        kept[TOGETHER] = []
    for gap in sorted(largest, key=gaps.index):
        member = grouped.z == grouped.groups.index(gap.levels)
        rows = np.flatnonzero(member | (grouped.z == grouped.reference))
        rows = np.sort(grouped.rng("strengths").permutation(rows)[:_MOST_ROWS])
        mass = grouped.sample.mass[rows]
        # The squares that are left of the outcome, given the group too, and of the group.
        squares = []
        for terms in (features, *kept.values()):
            projection = LinearProjection(terms, rows, grouped.sample)
            y = projection.residual(outcome.numbers[rows])
            z = projection.residual(member[rows])
            y -= z * (mass @ (y * z)) / max(mass @ z**2, 1e-300)
            squares.append(np.square([y, z]) @ mass * projection.inflation)
        partial_r2 = (1 - squares[0] / np.maximum(squares[1:], 1e-300)).clip(0, 1 - 1e-12)
        for name, (of_outcome, of_group) in zip(kept, partial_r2.tolist(), strict=True):
            row = {
                "outcome": of_outcome,
                "group": of_group,
                # The share of both that would bias the gap as much as these two do.
                "strength": _robustness_value(of_outcome * of_group, 1 - of_group),
                "robustness": gap.robustness,
            }
            yield (*gap.levels, name), row


def lateness(grouped: GroupedTable) -> list[str]:
    """A note and a warning, if the deadline has passed."""
    if time.time() <= grouped.deadline:
        return []
    note = (
        "The time limit was reached. From then on, any learners were fitted on fewer splits into "
        "folds, so the answer depends more on the seed, and any unfinished proxies were left out."
    )
    warn(note)
    return [note]
