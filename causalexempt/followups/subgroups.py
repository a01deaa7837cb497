"""``ce.subgroups``: rules that one half of the people suggest, and the other half confirm."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.reading import how_written
from causalexempt.errors import CausalExemptError, as_names, quoted
from causalexempt.estimates.intervals import holm
from causalexempt.followups.people import SPELLING, AuditedTable, ScoredPeople, picked
from causalexempt.followups.rules import Describers, query_name, suggested_rules
from causalexempt.observational.slices import difference, gaps_among, thinned
from causalexempt.results.calls import recorded
from causalexempt.results.followups.subgroups import Subgroup, Subgroups
from causalexempt.tables.cells import read_cells
from causalexempt.work import shared_out

#: A limit on work: the people of a half who suggest rules.
_MOST_SEARCHED = 2**15
#: A subgroup, the people in it, and the greatest p-value of its tests.
_Trial = tuple[Subgroup, np.ndarray, float]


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
        If ``among`` names the group, the output or a column that no query can name, such as "inf",
        or as the audit does.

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
    arguments.update(protected=protected, critical=critical, output=output)
    table = AuditedTable.of_either(data, model, arguments, also=dict.fromkeys(among, "among"))
    grouped = table.grouped
    columns = list(map(table.column, among))
    audited = grouped.roles.protected + grouped.roles.output
    taken = {table.column(name).name for name in audited}
    if not among or any(column.name in taken for column in columns):
        raise CausalExemptError(
            f"among takes columns that describe people, and not the group or the output "
            f"({quoted(audited)}). It has {quoted(among) or 'none'}."
        )
    origin = grouped.cells.origin
    frame = pd.DataFrame({str(column.name): column.array[origin] for column in columns})
    labels = {name: query_name(name) for name in frame}
    as_text = {*as_names(table.arguments.get("as_text", ()), "as_text")} & {*frame}
    _, spelling = how_written(**picked(table.arguments, SPELLING), as_text=as_text)
    wanted = dict.fromkeys(frame, "features")
    cells = read_cells(frame, wanted, optional=wanted, spelling=spelling, merge=False)
    people = table.scored([(model, origin >= 0)])

    halves = _halves(grouped) * people.is_scored
    tasks = list(product(grouped.others, [halves, halves[::-1]]))
    work = partial(_trials, people, Describers(cells, frame, labels))
    tried = shared_out("Finding subgroups", work, tasks, arguments.get("n_jobs"))
    trials = [trial for of_task in tried for trial in of_task]
    rows = _distinct(trials)
    sign = people.contrast.scale.sign
    rows.sort(key=lambda row: (not row.found, sign * row.test.value or -abs(row.test.value)))
    fields = table.fields(people.contrast)
    return Subgroups(**fields, among=among, tried=len(trials), rows=tuple(rows))


def _halves(grouped: GroupedTable) -> np.ndarray:
    """How many of each row's people are in each half. A cluster stays whole."""
    sample = grouped.sample
    rng = grouped.rng("halves")
    first = rng.binomial(sample.people, 0.5)
    if sample.cluster is not None:
        first = sample.people * (rng.permutation(sample.cluster.max() + 1) % 2)[sample.cluster]
    return np.array([first, sample.people - first])


def _trials(
    people: ScoredPeople, describers: Describers, task: tuple[int, np.ndarray]
) -> list[_Trial]:
    """For one group, the rules of the first half, each tested on the second.

    A gap must differ from 0 and, the same way, from the others': in amounts, as a share too.
    """
    group, halves = task
    grouped = people.grouped
    halves = halves * np.isin(grouped.z, [group, grouped.reference])
    if not halves.any(axis=1).all():
        return []
    rows, pair = thinned(grouped, halves[0])
    searched, pair = pair.subsample(_MOST_SEARCHED, "searched")
    rows = rows[searched]
    rules = suggested_rules(pair, 1.0 * people.scores.numbers[rows], describers, rows)

    rows, pair = thinned(grouped, halves[1])
    scores = people.scores.rows(rows)
    is_amount = not people.contrast.scale.counted and people.values.min() >= 0
    mean = partial(pair.sample.mean, people.values[rows])
    trials = []
    for sign, rule in rules:
        holds = describers.holds(rule)
        inside = gaps_among(pair, scores, holds[rows])[group]
        outside = gaps_among(pair, scores, ~holds[rows])[group]
        if not (inside.row.is_measured and outside.row.is_measured):
            continue
        members = holds & (grouped.z == group)
        within = mean(members[rows]) - inside.estimate
        without = mean(~holds[rows] & (pair.z == group)) - outside.estimate
        factors = [1.0]
        relative = None
        if is_amount and min(within.value, without.value) > 0:
            factors.append(within.value / without.value)
            relative = (inside.estimate / within).wald(like=inside.estimate)
        differences = (inside.estimate - outside.estimate * factor for factor in factors)
        tests = inside.row.test, *(difference(one, scores, inside, outside) for one in differences)
        # They are one-sided, since the other half said which way to look.
        p_value = max(test.p_value / 2 if sign * test.value > 0 else 1.0 for test in tests)
        gap = replace(inside.row, size=int(grouped.counted @ members), relative=relative)
        query = " and ".join(map(describers.query, rule))
        words = " and ".join(condition.words for condition in rule)
        subgroup = Subgroup(query, words, outside.row.unexplained, **vars(gap))
        trials.append((subgroup, members, p_value))
    return trials


def _distinct(trials: list[_Trial]) -> list[Subgroup]:
    """Both halves may suggest much the same people. Then the first that was confirmed stays."""
    p_values = holm(p_value for *_, p_value in trials)
    adjusted = [
        (replace(row, p_adjusted=p_value), inside)
        for (row, inside, _), p_value in zip(trials, p_values, strict=True)
    ]
    kept: dict[Subgroup, np.ndarray] = {}
    for row, inside in sorted(adjusted, key=lambda pair: not pair[0].found):
        shared = (
            (inside & other).sum() / min(inside.sum(), other.sum()) for other in kept.values()
        )
        if max(shared, default=0) <= 1 / 2:
            kept[row] = inside
    return list(kept)
