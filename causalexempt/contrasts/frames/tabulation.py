"""From the comparisons of a study to the tables of its result, and what is doubtful in them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.frames import findings, rates
from causalexempt.contrasts.frames.standings import Shortfalls, group_tables
from causalexempt.contrasts.frames.strengths import strengths
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sparsity import thin_role
from causalexempt.errors import CausalExemptError, Caveat, quoted
from causalexempt.estimates.contrast import Scale, group_name
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.groups import TINY, Census, Group
from causalexempt.estimates.verdict import Evidence
from causalexempt.tables.options import option


class Tabulation(NamedTuple):
    """What every audit of real people finds before its bits and proxies."""

    evidence: Evidence
    census: Census
    notes: list[str]


def tabulate(
    grouped: GroupedTable,
    outcome: Outcome,
    features: Sequence[Feature],
    found: Mapping[int, GroupComparison],
    slices: Sequence[Gap],
    shortfalls: Shortfalls | None = None,
) -> Tabulation:
    """``features`` are those held equal."""
    rows = []
    if outcome.values is not None:
        rows = findings.gap_rows(grouped, outcome, found)
    gaps, sliced = findings.with_adjusted(rows, slices)
    groups, margins, impact = group_tables(grouped, outcome, found, shortfalls)
    errors, calibration, positive = rates.against_label(grouped, outcome)
    clusters = grouped.sample.cluster
    census = Census(
        people=round(grouped.counted.sum()),
        dropped=grouped.cells.dropped,
        clusters=None if clusters is None else len(np.unique(clusters)),
        label=grouped.roles.label,
        weights=grouped.roles.weights,
        cluster=grouped.roles.cluster,
        decisions=outcome.decisions,
        groups=groups,
        margins=margins,
        strengths=strengths(grouped, features, outcome.values, gaps),
        impact_ratios=impact,
        error_rates=errors,
        calibration=calibration,
        settings=grouped.settings,
    )
    evidence = Evidence(
        contrast=grouped.contrast(outcome.scale or Scale(grouped.roles.output[0])),
        gaps=gaps,
        slices=sliced,
        dropped=census.dropped / (census.dropped + census.people),
    )
    notes = [*_absent(slices), *_tiny(groups), *positive, *outcome.notes]
    return Tabulation(
        evidence, census, [*notes, *map(Caveat, _missing_decisions(grouped, outcome))]
    )


def check_spread(grouped: GroupedTable, outcome: Outcome | None = None) -> list[str]:
    """Refuse groups or decisions that spread the people too thinly, unless the user insists."""
    counts = {grouped.roles.protected: len(grouped.groups)}
    if outcome is not None:
        counts[grouped.roles.output] = len(outcome.decisions)
    everyone = int(grouped.cells.people.sum())
    found = [own for names, count in counts.items() if (own := thin_role(names, count, everyone))]
    if found and outcome is None:
        raise CausalExemptError(f"{found[0]} Cut numbers into bands, or use fewer columns.")
    if found and grouped.strata != "exact":
        raise CausalExemptError(
            f"{found[0]} Cut numbers into bands with {option('bins')} or use fewer columns; or, to "
            f"insist, set {option('strata')} to 'exact'."
        )
    return found


def _absent(slices: Sequence[Gap]) -> list[str]:
    blank = [row for row in slices if np.isnan(row.unexplained.value)]
    names = dict.fromkeys(group_name(row.within) for row in blank)
    if not names:
        return []
    return [
        "Some gaps cannot be measured in these slices, where a group is absent or too few "
        f"people are comparable: {quoted(names)}."
    ]


def _missing_decisions(grouped: GroupedTable, outcome: Outcome) -> list[str]:
    if None not in outcome.decisions:
        return []
    count = grouped.cells.people[outcome.codes == outcome.decisions.index(None)].sum()
    return [
        f"The {count:,} people with no {grouped.roles.output[0]!r} count as having had a decision "
        "of their own, so a difference in what is missing looks like one in treatment."
    ]


def _tiny(groups: Sequence[Group]) -> list[str]:
    if not (tiny := [group for group in groups if group.tiny]):
        return []
    notes = [
        f"Groups of fewer than {TINY} people are counted, but their rates mean little and bias "
        f"against them could go unnoticed: {quoted(group.name for group in tiny)}."
    ]
    if top := [
        g
        for g in tiny
        if g.selection and g.selection.ratio and g.selection.ratio.base is g.selection.rate
    ]:
        notes[0] += f" {top[0].name!r} has the highest rate, so it sets the impact ratios."
    return notes
