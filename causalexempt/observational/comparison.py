"""Two models' decisions on the same people."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from causalexempt.contrasts import findings
from causalexempt.contrasts.comparisons import GroupComparison
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.roles import Roles, name_or_none, probability_columns
from causalexempt.contrasts.study import Study, read_study
from causalexempt.contrasts.tabulation import check_spread
from causalexempt.errors import CausalExemptError, as_names, check_known
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons
from causalexempt.results.comparison import Change, ComparisonDetails, DecisionComparison
from causalexempt.results.groups import group_label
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
    check_known(options, [*signature(read_study).parameters][3:], kind="option", argument="options")
    study = read_study(data, roles, **options)
    outcomes = [study.outcome(name, favourable) for name in names]
    notes = [*study.cells.notes, *check_spread(study, outcomes[0])]
    adjustment, scales, found = Adjustment(study, roles.critical, outcomes), [], []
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
        protected=roles.protected,
        outputs=(names[0], names[1]),
        critical=roles.critical,
        reference=group_label(study.groups[study.reference]),
        people=int(study.cells.people.sum()),
        dropped=study.cells.dropped,
        seed=study.seed,
        fingerprint=fingerprint(study.cells.frame, study.cells.people),
        notes=tuple(notes),
        details=ComparisonDetails(scale=second, changes=paired_changes(study, outcomes, found)),
        _uncertainty={},
    )


def paired_changes(
    study: Study, outcomes: Sequence[Outcome], found: Sequence[Mapping[int, GroupComparison]]
) -> tuple[Change, ...]:
    """For each group but the reference, the second outcome's unexplained gap less the first's."""
    changes, values = [], [np.asarray(own.values, float) for own in outcomes]
    least, spread = (
        max(map(findings.resolution, values)),
        study.sample.spread(values[1] - values[0], 0),
    )
    groups = [group for group in range(len(study.groups)) if group != study.reference]
    rows = [findings.gap_rows(study, *pair) for pair in zip(outcomes, found, strict=True)]
    for group, before, after in zip(groups, *rows, strict=True):
        change = before.unexplained
        if group in found[0]:
            one, other = (own[group].unexplained for own in found)
            change = (other - one).wald(like=one, resolution=least, spread=spread)
        changes.append(Change(before, after, replace(change, trials=before.gap.trials, bound=2.0)))
    adjusted = findings.holm([own.change for own in changes])
    return tuple(replace(own, p_adjusted=p) for own, p in zip(changes, adjusted, strict=True))
