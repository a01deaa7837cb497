"""From the comparisons of a study to the tables of its result, and what is doubtful in them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from causalexempt.contrasts import findings, rates
from causalexempt.contrasts.comparisons import GroupComparison
from causalexempt.contrasts.features import Feature
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sparsity import thin_role
from causalexempt.contrasts.standings import Shortfalls, group_tables
from causalexempt.contrasts.strengths import strengths
from causalexempt.contrasts.study import Study
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.results.gaps import TableGap
from causalexempt.results.group_frames import GroupTables
from causalexempt.results.groups import TINY, Group, group_label, group_name
from causalexempt.tables.options import option


def tabulate(
    study: Study,
    outcome: Outcome,
    features: Sequence[Feature],
    found: Mapping[int, GroupComparison],
    slices: Sequence[TableGap],
    shortfalls: Shortfalls | None = None,
) -> tuple[GroupTables, list[str]]:
    """The tables, with no proxies yet, and their notes. ``features`` are those held equal."""
    rows = []
    if outcome.values is not None:
        rows = findings.gap_rows(study, outcome, found)
    gaps, sliced = findings.with_adjusted(rows, slices)
    groups, margins, impact = group_tables(study, outcome, found, shortfalls)
    errors, calibration, positive = rates.against_label(study, outcome)
    tables = GroupTables(
        scale=outcome.scale,
        gaps=gaps,
        slices=sliced,
        proxies=(),
        strengths=strengths(study, features, outcome.values, gaps),
        impact=impact,
        errors=errors,
        calibration=calibration,
        decisions=outcome.decisions,
        groups=groups,
        margins=margins,
        imputed=study.probabilities is not None,
        caveats=tuple(_missing_decisions(study, outcome)),
        settings=study.settings,
    )
    return tables, [*_absent(slices), *_tiny(groups), *positive, *outcome.notes]


def study_fields(study: Study, outcome: Outcome) -> dict[str, Any]:
    """The fields of a result that say who was counted, and how."""
    clusters = None
    if study.sample.cluster is not None:
        clusters = len(np.unique(study.sample.cluster))
    favourable: tuple[str, ...] = ()
    if outcome.scale and outcome.scale.favourable:
        favourable = outcome.scale.counted
    return {
        "people": round(study.counted.sum()),
        "dropped": study.cells.dropped,
        "clusters": clusters,
        "protected": study.roles.protected,
        "label": study.roles.label,
        "weights": study.roles.weights,
        "cluster": study.roles.cluster,
        "by": study.roles.by,
        "reference": group_label(study.groups[study.reference]),
        "favourable": favourable,
        "seed": study.seed,
    }


def check_spread(study: Study, outcome: Outcome | None = None) -> list[str]:
    """Refuse groups or decisions that spread the people too thinly, unless the user insists."""
    counts = {study.roles.protected: len(study.groups)}
    if outcome is not None:
        counts[study.roles.output] = len(outcome.decisions)
    everyone = int(study.cells.people.sum())
    found = [own for names, count in counts.items() if (own := thin_role(names, count, everyone))]
    if found and outcome is None:
        raise CausalExemptError(f"{found[0]} Cut numbers into bands, or use fewer columns.")
    if found and study.strata != "exact":
        raise CausalExemptError(
            f"{found[0]} Cut numbers into bands with {option('bins')} or use fewer columns; or, to "
            f"insist, set {option('strata')} to 'exact'."
        )
    return found


def _absent(slices: Sequence[TableGap]) -> list[str]:
    blank = [row for row in slices if np.isnan(row.unexplained.value)]
    names = dict.fromkeys(group_name(row.within) for row in blank)
    if not names:
        return []
    return [
        "Some gaps cannot be measured in these slices, where a group is absent or too few "
        f"people are comparable: {quoted(names)}."
    ]


def _missing_decisions(study: Study, outcome: Outcome) -> list[str]:
    if None not in outcome.decisions:
        return []
    count = study.cells.people[outcome.codes == outcome.decisions.index(None)].sum()
    return [
        f"The {count:,} people with no {study.roles.output[0]!r} count as having had a decision of "
        "their own, so a difference in what is missing looks like one in treatment."
    ]


def _tiny(groups: Sequence[Group]) -> list[str]:
    if not (tiny := [group for group in groups if group.tiny]):
        return []
    notes = [
        f"Groups of fewer than {TINY} people are counted, but their rates mean little and bias "
        f"against them could go unnoticed: {quoted(group.name for group in tiny)}."
    ]
    if top := [g for g in tiny if g.selection and g.selection.ratio == (1.0, 1.0, 1.0)]:
        notes[0] += f" {top[0].name!r} has the highest rate, so it sets the impact ratios."
    return notes
