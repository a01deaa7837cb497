"""``ce.compare_periods``: each period's gap, and why it is not the baseline's.

Let tau_t(x) be the gap at x in period t. The baseline's rule on a later period's people,
E_t[tau_0], is their gap to the baseline's reference less their gap to the baseline's own group.
So every part is a sum of ordinary gaps.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.grouped import reference_group
from causalexempt.contrasts.outcomes import named_level
from causalexempt.errors import CausalExemptError, check_known, one_name, option, quoted
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import LEVEL, Wald
from causalexempt.followups.people import AuditedTable, ScoredPeople
from causalexempt.information.shannon import crosstab
from causalexempt.observational.slices import SliceGap, difference, gaps_among
from causalexempt.results.calls import recorded
from causalexempt.results.followups.periods import PeriodComparison, PeriodGap, period_name
from causalexempt.tables.numbers import read_dates
from causalexempt.tables.source import named_columns
from causalexempt.work import shared_out

#: A limit on work.
_MOST_PERIODS = 1000


@recorded
def compare_periods(
    data: Any,
    *,
    period: str,
    protected: str | Iterable[str],
    critical: str | Iterable[str],
    output: str | None = None,
    model: Any = None,
    baseline: Any = None,
    frequency: str | None = None,
    **arguments: Any,
) -> PeriodComparison:
    """Measure each period's unexplained gap, and split its change into the rule and the population.

    An alarm says that a gap is not the baseline's. The chance of any false alarm is at most 5%,
    over any number of periods and however often this is run while their people come in.

    Parameters
    ----------
    data : frame, dict or path
        The people of all periods, as for ``audit_data``.
    period : str
        The column of periods or dates. Words are put in the order of the numbers in them, years
        first, and otherwise in that of the table.
    protected : str or list of str
        The columns whose combinations are the groups.
    critical : str or list of str
        The columns that the output may rightly depend on. May be empty.
    output : str, optional
        The column to audit.
    model : object or dict, optional
        A trained model to audit in its place, as for ``audit_model``, or one for each period.
    baseline : label, optional
        The period that the others are compared with. By default it is the first.
    frequency : str, optional
        For dates, the length of a period as pandas names it: ``"W"``, ``"M"``, ``"Q"`` or ``"Y"``.
    **arguments
        Those of ``audit_data`` or ``audit_model`` that shape a gap, such as ``favourable``,
        ``weights``, ``min_group``, ``seed``, ``n_jobs`` and ``time_limit``. ``cluster`` names the
        person, if people recur. By default ``reference`` is the baseline's largest group.

    Returns
    -------
    PeriodComparison
        ``verdict`` is the finding in words, and ``periods`` has a row for each period and group.

    Raises
    ------
    CausalExemptError
        If there is one period, or one has too few of the reference, or as the audit does.

    References
    ----------
    Howard, Ramdas, McAuliffe and Sekhon (2021), "Time-uniform, nonparametric, nonasymptotic
    confidence sequences", equation 14.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"year": [2025] * 2 + [2026] * 2, "sex": list("FMFM"), "pay": [49, 50, 47, 52]}
    >>> roles = {"protected": "sex", "output": "pay", "critical": (), "reference": "M"}
    >>> result = ce.compare_periods(table | {"n": [90] * 4}, period="year", counts="n", **roles)
    >>> result.periods.change.round(6).tolist()
    [0.0, -4.0]
    """
    period = one_name(period, "period")
    arguments |= {"protected": protected, "critical": critical, "output": output}
    table = AuditedTable(data, model is not None, arguments, [period], by=period)
    codes, labels = _periods(table, period, frequency)
    names = list(map(period_name, labels))
    first = 0 if baseline is None else _place(baseline, labels, "baseline")
    grouped = table.grouped
    sizes = crosstab(codes, grouped.z, grouped.counted)
    reference = reference_group(arguments.get("reference"), grouped.groups, sizes[first])
    table.grouped = replace(grouped, reference=reference)
    is_shown = sizes >= grouped.min_group
    if not is_shown[:, reference].all():
        lacking = np.compress(~is_shown[:, reference], names).tolist()
        raise CausalExemptError(
            f"period: the reference group, {group_name(grouped.groups[reference])!r}, has under "
            f"{grouped.min_group} people in {quoted(lacking)}. Leave those periods out, or use "
            f"a longer {option('frequency')}."
        )
    comparable = is_shown[first].sum() - 1
    if not comparable:
        raise CausalExemptError(f"baseline: {names[first]!r} has too few of any other group.")

    models = dict.fromkeys(range(len(labels)), model)
    if isinstance(model, Mapping):
        models = {_place(label, labels, "model"): model[label] for label in model}
        check_known(names, [names[place] for place in models], kind="period", argument="model")
    audited = np.flatnonzero(is_shown.sum(axis=1) > 1)
    people = table.scored((models[place], codes == place) for place in audited)
    codes = codes[np.isin(grouped.cells.origin, people.grouped.cells.origin)]

    gaps = gaps_among(people.grouped, people.scores, codes == first)
    others = np.delete(range(len(labels)), first).tolist()
    # The k-th period gets 1 / (k (k + 1)) of the level, and those shares add up to 1.
    tasks = [(place, LEVEL / (k * (k + 1) * comparable)) for k, place in enumerate(others, 1)]
    work = partial(_against_baseline, people, codes, first, gaps)
    rows = list(shared_out("Comparing periods", work, tasks, arguments.get("n_jobs")))
    same = Wald(0.0, 0.0, 1.0)
    rows.insert(first, [PeriodGap(gap.row, same, same, same, False) for gap in gaps.values()])
    by_period = dict(zip(labels, rows, strict=True))
    return PeriodComparison(**people.fields, period=period, baseline=names[first], rows=by_period)


def _periods(table: AuditedTable, name: str, frequency: str | None) -> tuple[np.ndarray, list[Any]]:
    """Each person's place among the periods, and their labels in order."""
    cells = table.grouped.cells
    column = named_columns(table.frame, {name: "period"}, None)[0][name].iloc[cells.origin]
    if column.dtype.kind != "M" and not isinstance(column.dtype, pd.PeriodDtype):
        column = cells.frame[name]
        if not column.cat.ordered:
            column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
    is_text = pd.api.types.infer_dtype(column) == "string"
    codes, labels = pd.factorize(column, sort=not is_text)
    if codes.min() < 0:
        raise CausalExemptError(f"period: some people have no {name!r}. Drop them.")
    dates: Any = read_dates(labels) if is_text else labels
    keys = dates
    if frequency is not None:
        try:
            if isinstance(dates, pd.PeriodIndex):
                dates = dates.start_time
            places, labels = pd.factorize(dates.tz_localize(None).to_period(frequency), sort=True)
        except (AttributeError, ValueError) as error:
            raise CausalExemptError(
                f"frequency takes 'W', 'M', 'Q', 'Y' or the like, and {name!r} must hold dates "
                f"whose day and month can be told apart. They are {frequency!r} and {labels[0]!r}."
            ) from error
        codes = places[codes]
    elif is_text:
        if dates is None:
            numbers = (map(int, re.findall(r"\d+", label)) for label in labels)
            keys = [sorted(of_label, key=lambda number: number < 1000) for of_label in numbers]
        order = sorted(range(len(labels)), key=keys.__getitem__)
        codes = np.argsort(order)[codes]
        labels = labels[order]
    if not 2 <= len(labels) <= _MOST_PERIODS:
        raise CausalExemptError(
            f"period: there must be from 2 to {_MOST_PERIODS:,} periods, and {name!r} has "
            f"{len(labels):,}. For dates, {option('frequency')} says how long one is."
        )
    return codes, labels.tolist()


def _place(wanted: Any, labels: list[Any], argument: str) -> int:
    names = list(map(period_name, labels))
    name = period_name(named_level(wanted, labels))
    check_known([name], names, kind="period", argument=argument)
    return names.index(name)


def _against_baseline(
    people: ScoredPeople,
    codes: np.ndarray,
    first: int,
    baseline: Mapping[int, SliceGap],
    task: tuple[int, float],
) -> list[PeriodGap]:
    """Those of one period, whose alarms may each be false with that chance."""
    place, chance = task
    grouped = people.grouped
    scores = people.scores
    rows = []
    for group, now in gaps_among(grouped, scores, codes == place).items():
        then = baseline[group]
        members = (codes == place) & (grouped.z == group)
        sides = replace(grouped, z=1 * members, groups=grouped.groups[:2], reference=0)
        to_reference, to_group = (
            gaps_among(sides, scores, members | ((codes == first) & (grouped.z == earlier)))[1]
            for earlier in (grouped.reference, group)
        )
        as_before = to_reference.estimate - to_group.estimate
        change = difference(now.estimate - then.estimate, scores, now, then)
        rule = difference(now.estimate - as_before, scores, now, then)
        population = (as_before - then.estimate).wald(like=then.estimate)
        alarm = _rings(change, then.row.test.error, chance)
        rows.append(PeriodGap(now.row, change, rule, population, alarm))
    return rows


def _rings(change: Wald, baseline_error: float, chance: float) -> bool:
    """Whether it has crossed Robbins' normal mixture boundary, with its precision as the time.

    The boundary is nearest when the period is as large as the baseline.
    """
    if not 0 < change.error < math.inf:
        return False
    time = -2 * math.log(chance) * 2 * (baseline_error / change.error) ** 2
    errors = math.sqrt((1 + 1 / time) * math.log((1 + time) / chance**2))
    return change.p_value <= math.erfc(errors / 2**0.5)
