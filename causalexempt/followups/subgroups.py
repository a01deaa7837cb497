"""``ce.subgroups``: rules that one half of the people suggest, and the other half confirm."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalexempt.contrasts.grouped import GroupedTable, how_written
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, as_names, quoted
from causalexempt.estimates.intervals import holm
from causalexempt.followups.people import AuditedTable, ScoredPeople, picked
from causalexempt.followups.rules import Clause, Describers, suggested_rules
from causalexempt.observational.slices import difference, gaps_among
from causalexempt.results.calls import recorded
from causalexempt.results.followups.subgroups import Subgroup, Subgroups
from causalexempt.tables.cells import read_cells
from causalexempt.tables.source import named_columns
from causalexempt.work import shared_out

#: A limit on work: the people of a half who suggest rules.
_MOST_SEARCHED = 2**15


class _Trial(NamedTuple):
    """A ``subgroup`` with the people ``inside`` it, and the greatest p-value of its tests."""

    subgroup: Subgroup
    inside: np.ndarray
    p_value: float


@recorded
def subgroups(
    data: Any,
    *,
    protected: str | Iterable[str],
    critical: str | Iterable[str],
    among: str | Iterable[str],
    output: str | None = None,
    model: Any = None,
    **arguments: Any,
) -> Subgroups:
    """Find where a gap lives: the people whose unexplained gap is larger than everyone else's.

    Each half of the people suggests short rules, which are then audited as slices of the other
    half. Gaps that cancel in the mean are found too. Where the gap is the same everywhere, none is.

    Parameters
    ----------
    data : frame, dict or path
        The table, as for ``audit_data``.
    protected : str or list of str
        The columns whose combinations are the groups.
    critical : str or list of str
        The columns that the output may rightly depend on. May be empty.
    among : str or list of str
        The columns that rules may use. They may be critical too.
    output : str, optional
        The column to audit.
    model : object, optional
        A trained model to audit in its place, as for ``audit_model``.
    **arguments
        Those of ``audit_data`` or ``audit_model`` that shape a gap, such as ``favourable``,
        ``reference``, ``weights``, ``cluster``, ``min_group``, ``seed``, ``n_jobs`` and
        ``time_limit``.

    Returns
    -------
    Subgroups
        ``verdict`` is the finding in words, and ``subgroups`` has a row for each rule.

    Raises
    ------
    CausalExemptError
        If ``among`` names the group or the output, or as the audit does.

    References
    ----------
    Athey and Imbens (2016), "Recursive partitioning for heterogeneous causal effects".

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FM") * 400, "site": list("AABBCCDD") * 100}
    >>> table["pay"] = [45, 50, 60, 60, 50, 50, 70, 70] * 100
    >>> roles = {"protected": "sex", "output": "pay", "critical": (), "reference": "M"}
    >>> ce.subgroups(table, among="site", **roles).subgroups.query("found").rule.tolist()
    ["site in ['A']"]
    """
    among = as_names(among, "among")
    arguments |= {"protected": protected, "critical": critical, "output": output}
    table = AuditedTable(data, model is not None, arguments, among)
    columns = named_columns(table.frame, dict.fromkeys(among, "among"), None)[0]
    roles = table.grouped.roles
    audited = named_columns(table.frame, dict.fromkeys(roles.protected + roles.output, ""), None)[0]
    taken = {column.name for column in audited.values()}
    if not among or any(column.name in taken for column in columns.values()):
        raise CausalExemptError(
            f"among takes columns that describe people, and not the group or the output "
            f"({quoted(audited)}). It has {quoted(among) or 'none'}."
        )
    people = table.scored([(model, np.ones(len(table.grouped.z), bool))])
    frame = pd.DataFrame({str(column.name): column.array for column in columns.values()})
    frame = frame.iloc[people.grouped.cells.origin]
    _, spelling = how_written(**picked(arguments, ("decimal", "missing_values")))
    wanted = dict.fromkeys(frame, "features")
    cells = read_cells(frame, wanted, optional=list(frame), spelling=spelling, merge=False)

    halves = _halves(people.grouped)
    tasks = list(product(people.grouped.others, [halves, halves[::-1]]))
    work = partial(_trials, people, Describers(cells, frame))
    tried = shared_out("Finding subgroups", work, tasks, arguments.get("n_jobs"))
    trials = [trial for of_task in tried for trial in of_task]
    p_values = holm(trial.p_value for trial in trials)
    rows = _distinct(trials, p_values)
    sign = people.contrast.scale.sign
    rows.sort(key=lambda row: (not row.gap.found, sign * row.value or -abs(row.value)))
    return Subgroups(**people.fields, among=among, tried=len(trials), rows=tuple(rows))


def _halves(grouped: GroupedTable) -> list[np.ndarray]:
    """How many of each row's people are in each half. A cluster stays whole."""
    sample = grouped.sample
    rng = grouped.rng("halves")
    first = rng.binomial(sample.people, 0.5)
    if sample.cluster is not None:
        first = sample.people * (rng.permutation(sample.cluster.max() + 1) % 2)[sample.cluster]
    return [first, sample.people - first]


def _thinned(grouped: GroupedTable, people: np.ndarray) -> tuple[np.ndarray, GroupedTable]:
    """The rows that have any of these ``people``, and their table."""
    rows = np.flatnonzero(people)
    part = grouped.rows(rows)
    sample = Sample.of(people[rows], part.sample.mass / part.sample.people, part.sample.cluster)
    cells = replace(part.cells, people=people[rows])
    return rows, replace(part, sample=sample, cells=cells, counted=people[rows])


def _trials(
    people: ScoredPeople, describers: Describers, task: tuple[int, list[np.ndarray]]
) -> list[_Trial]:
    """For one group, the rules of the first half, each tested on the second."""
    group, halves = task
    grouped = people.grouped
    in_pair = np.isin(grouped.z, [group, grouped.reference])
    if not all(half @ in_pair for half in halves):
        return []
    rows, pair = _thinned(grouped, halves[0] * in_pair)
    searched, pair = pair.subsample(_MOST_SEARCHED, "searched")
    rows = rows[searched]
    rules = suggested_rules(pair, 1.0 * people.scores.numbers[rows], describers, rows)
    return list(_tested(people, describers, rules, group, halves[1] * in_pair))


def _tested(
    people: ScoredPeople,
    describers: Describers,
    rules: Iterable[tuple[int, tuple[Clause, ...]]],
    group: int,
    half: np.ndarray,
) -> Iterator[_Trial]:
    """A gap must differ from 0 and, the same way, from the others': in amounts, as a share too."""
    grouped = people.grouped
    rows, part = _thinned(grouped, half)
    scores = people.scores.rows(rows)
    for sign, rule in rules:
        holds = describers.holds(rule, np.arange(len(half)))
        sides = holds[rows], ~holds[rows]
        inside, outside = (gaps_among(part, scores, side)[group] for side in sides)
        if not (inside.row.is_measured and outside.row.is_measured):
            continue
        factors = [1.0]
        relative = None
        if not people.contrast.scale.counted and people.values.min() >= 0:
            means = (
                part.sample.mean(people.values[rows], side * (part.z == group)) for side in sides
            )
            within, without = (
                mean - gap.estimate for mean, gap in zip(means, (inside, outside), strict=True)
            )
            if min(within.value, without.value) > 0:
                factors.append(within.value / without.value)
                relative = (inside.estimate / within).wald(like=inside.estimate)
        differences = (inside.estimate - outside.estimate * factor for factor in factors)
        tests = [
            inside.row.test,
            *(difference(one, scores, inside, outside) for one in differences),
        ]
        # They are one-sided, since the other half said which way to look.
        p_value = max(test.p_value / 2 if sign * test.value > 0 else 1.0 for test in tests)
        members = holds & (grouped.z == group)
        gap = replace(inside.row, size=int(grouped.counted @ members), relative=relative)
        query = " and ".join(condition.query for condition in rule)
        words = " and ".join(condition.words for condition in rule)
        subgroup = Subgroup(query, words, gap, outside.row.unexplained)
        yield _Trial(subgroup, members, p_value)


def _distinct(trials: list[_Trial], p_values: list[float]) -> list[Subgroup]:
    """Both halves may suggest much the same people. Then the first that was confirmed stays."""
    kept: dict[Subgroup, np.ndarray] = {}
    gaps = [
        replace(trial.subgroup.gap, p_adjusted=p_value)
        for trial, p_value in zip(trials, p_values, strict=True)
    ]
    for gap, trial in sorted(zip(gaps, trials, strict=True), key=lambda pair: not pair[0].found):
        inside = trial.inside
        if all(
            2 * (inside & other).sum() <= min(inside.sum(), other.sum()) for other in kept.values()
        ):
            kept[trial.subgroup._replace(gap=gap)] = inside
    return list(kept)
