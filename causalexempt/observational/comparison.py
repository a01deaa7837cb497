"""Two models' decisions on the same people."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.frames.tabulation import check_spread
from causalexempt.contrasts.grouped import GroupedTable, read_grouped
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.roles import Roles, name_or_none, probability_columns
from causalexempt.errors import CausalExemptError, as_names, check_known
from causalexempt.estimates.gaps import Change
from causalexempt.estimates.intervals import holm
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.results.comparison import DecisionComparison
from causalexempt.tables.cells import fingerprint


def compare_decisions(
    data: Any,
    *,
    protected: str | Iterable[str],
    outputs: Iterable[str],
    critical: str | Iterable[str],
    favourable: Any = None,
    counts: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    **options: Any,
) -> DecisionComparison:
    """Measure how the unexplained gaps change from one model to another, on the same people.

    Parameters
    ----------
    data : frame, dict or path
        The table, as for ``audit_data``.
    protected : str or list of str
        The columns whose combinations are the groups.
    outputs : list of str
        The two columns of decisions, scores or amounts. Changes are the second less the first.
    critical : str or list of str
        The columns that the outputs may rightly depend on. May be empty.
    favourable : label or list of labels, optional
        The decision that people want, as for ``audit_data``.
    counts : str, optional
        A column that says how many people each row stands for.
    weights : str, optional
        A column of sampling weights, at any scale.
    cluster : str, optional
        A column whose values tie rows together, such as a person who applies many times.
    group_probabilities : dict, optional
        A column of probabilities for each group, as for ``audit_data``.
    **options
        Any of ``audit_data``'s ``reference``, ``bins``, ``threshold``, ``strata``, ``learner``,
        ``missing``, ``seed``, ``n_jobs`` and its options for reading a file.

    Returns
    -------
    DecisionComparison
        ``gaps`` has each group's ``change`` with its paired interval, and ``verdict`` says it.

    Raises
    ------
    CausalExemptError
        If the outputs are not two of one kind, or as ``audit_data`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM"), "old": [0, 1, 1, 1], "new": [1, 1, 1, 1], "n": [50] * 4}
    >>> roles = {"protected": "sex", "critical": (), "counts": "n", "favourable": 1}
    >>> found = ce.compare_decisions(table, outputs=["old", "new"], reference="M", **roles)
    >>> float(found.gaps.loc["F", "change"].round(6))
    0.5
    """
    if len(names := as_names(outputs, "outputs")) != 2:
        raise CausalExemptError(f"outputs takes two different columns, not {outputs!r}.")
    roles = Roles(
        protected=as_names(protected, "protected"),
        output=names,
        critical=as_names(critical, "critical"),
        counts=name_or_none(counts, "counts"),
        weights=name_or_none(weights, "weights"),
        cluster=name_or_none(cluster, "cluster"),
        group_probabilities=probability_columns(group_probabilities),
    )
    check_known(
        options, [*signature(read_grouped).parameters][3:], kind="option", argument="options"
    )
    grouped = read_grouped(data, roles, **options)
    outcomes = [grouped.outcome(name, favourable) for name in names]
    notes = [*grouped.cells.notes, *check_spread(grouped, outcomes[0])]
    adjustment, scales, found = Adjustment(grouped, roles.critical, outcomes), [], []
    for own in outcomes:
        if own.values is None or own.scale is None:
            raise CausalExemptError(own.notes[0])
        scales.append(own.scale)
        notes += own.notes if own.scale.favourable else ()
        found.append(dict(comparisons(adjustment, own.values)))
    first, second = scales
    if bool(first.counted) != bool(second.counted) or (
        first.counted != second.counted and not (first.favourable and second.favourable)
    ):
        raise CausalExemptError(
            f"outputs: the {first.name} and the {second.name} are not on one scale. Give two "
            "numbers, or two decisions and their favourable value."
        )
    return DecisionComparison(
        contrast=grouped.contrast(second),
        outputs=(names[0], names[1]),
        people=int(grouped.cells.people.sum()),
        dropped=grouped.cells.dropped,
        seed=grouped.seed,
        fingerprint=fingerprint(grouped.cells.frame, grouped.cells.people),
        notes=tuple(notes),
        changes=paired_changes(grouped, outcomes, found),
    )


def paired_changes(
    grouped: GroupedTable,
    outcomes: Sequence[Outcome],
    found: Sequence[Mapping[int, GroupComparison]],
) -> tuple[Change, ...]:
    """For each group but the reference, the second outcome's unexplained gap less the first's."""
    changes, values = [], [np.asarray(own.values, float) for own in outcomes]
    least, spread = (
        max(map(findings.resolution, values)),
        grouped.sample.spread(values[1] - values[0], 0),
    )
    groups = [group for group in range(len(grouped.groups)) if group != grouped.reference]
    rows = [findings.gap_rows(grouped, *pair) for pair in zip(outcomes, found, strict=True)]
    for group, before, after in zip(groups, *rows, strict=True):
        change = before.test
        if group in found[0]:
            one, other = (own[group].unexplained for own in found)
            change = (other - one).wald(like=one, resolution=least, spread=spread)
        changes.append(Change(before, after, replace(change, trials=before.test.trials, bound=2.0)))
    adjusted = holm([own.change for own in changes])
    return tuple(replace(own, p_adjusted=p) for own, p in zip(changes, adjusted, strict=True))
