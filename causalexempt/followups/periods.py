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
from itertools import product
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
        first, and otherwise in that of the table. An ordered categorical keeps its own order.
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
        person, if people recur. By default ``reference`` is the baseline's largest group. All
        periods share ``time_limit`` and ``max_calls``, so a limit that is reached may change an
        earlier period's figures. Nothing else does.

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
    arguments.update(protected=protected, critical=critical, output=output)
    table = AuditedTable.of_either(data, model, arguments, also={period: "period"}, by=period)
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
    people = table.scored([(models[place], codes == place) for place in audited])

    groups = table.grouped.others
    then = {group: _gap(people, codes, (first, group), (first, reference)) for group in groups}
    tasks = list(product(range(len(labels)), groups))
    work = partial(_against_baseline, people, codes, labels, first, then, LEVEL / comparable)
    rows = tuple(shared_out("Comparing periods", work, tasks, arguments.get("n_jobs")))
    fields = table.fields(people.contrast)
    return PeriodComparison(**fields, period=period, baseline=names[first], rows=rows)


def _periods(table: AuditedTable, name: str, frequency: str | None) -> tuple[np.ndarray, list[Any]]:
    """Each person's place among the periods, and their labels in order."""
    cells = table.grouped.cells
    column = table.column(name).iloc[cells.origin]
    if column.dtype.kind != "M" and not isinstance(column.dtype, pd.PeriodDtype):
        column = cells.frame[name]
        if not column.cat.ordered:
            column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
    is_text = pd.api.types.infer_dtype(column) == "string"
    codes, labels = pd.factorize(column, sort=not is_text)
    if codes.min() < 0:
        raise CausalExemptError(f"period: some people have no {name!r}. Drop them.")
    dates: Any = read_dates(labels) if is_text else labels
    if frequency is not None:
        try:
            if isinstance(dates, pd.PeriodIndex):
                dates = dates.start_time
            places, labels = pd.factorize(dates.tz_localize(None).to_period(frequency), sort=True)
        except (AttributeError, TypeError, ValueError) as error:
            raise CausalExemptError(
                f"frequency takes 'W', 'M', 'Q', 'Y' or the like, and {name!r} must hold dates "
                f"whose day and month can be told apart. They are {frequency!r} and {labels[0]!r}."
            ) from error
        codes = places[codes]
    elif is_text:
        keys = [*map(_numbers_in, labels)] if dates is None else dates
        order = sorted(range(len(labels)), key=keys.__getitem__)
        codes = np.argsort(order)[codes]
        labels = labels[order]
    if not 2 <= len(labels) <= _MOST_PERIODS:
        raise CausalExemptError(
            f"period: there must be from 2 to {_MOST_PERIODS:,} periods, and {name!r} has "
            f"{len(labels):,}. For dates, {option('frequency')} says how long one is."
        )
    return codes, labels.tolist()


def _numbers_in(label: str) -> list[int]:
    """A year comes first: it has four digits, or else no letter of a quarter, a week or so."""
    numbers = re.findall(r"([hmpqw]?)(\d+)", label.lower())
    numbers.sort(key=lambda number: (len(number[1]) < 4, number[0]))
    return [int(digits) for _, digits in numbers]


def _place(wanted: Any, labels: list[Any], argument: str) -> int:
    names = list(map(period_name, labels))
    name = period_name(named_level(wanted, labels))
    check_known([name], names, kind="period", argument=argument)
    return names.index(name)


def _gap(people: ScoredPeople, codes: np.ndarray, *cohorts: tuple[int, int]) -> SliceGap:
    """That of one period and group to another, in a table of those two alone.

    So the groups and the people of other periods have no say in it.
    """
    grouped = people.grouped
    members, peers = ((codes == place) & (grouped.z == group) for place, group in cohorts)
    groups = tuple(grouped.groups[group] for _, group in cohorts[::-1])
    pair = replace(grouped, z=1 * members, groups=groups, reference=0)
    row, estimate = gaps_among(pair, people.scores, (members | peers) & people.is_scored)[1]
    return SliceGap(replace(row, size=int(grouped.counted @ members)), estimate)


def _against_baseline(
    people: ScoredPeople,
    codes: np.ndarray,
    labels: list[Any],
    first: int,
    baseline: Mapping[int, SliceGap],
    level: float,
    cohort: tuple[int, int],
) -> PeriodGap:
    """Of one period and group. All the periods of a group share this ``level``."""
    place, group = cohort
    reference = people.grouped.reference
    now = then = baseline[group]
    change = rule = population = Wald(0 * abs(then.estimate.value), 0.0, 1.0)
    alarm = False
    if place != first:
        gap = partial(_gap, people, codes, cohort)
        now = gap((place, reference))
        as_before = gap((first, reference)).estimate - gap((first, group)).estimate
        change = difference(now.estimate - then.estimate, people.scores, now, then)
        rule = difference(now.estimate - as_before, people.scores, now, then)
        population = (as_before - then.estimate).wald(like=then.estimate)
        # The k-th other period gets 1 / (k (k + 1)) of the level, and those shares add up to 1.
        k = place + (place < first)
        alarm = _rings(change, then.row.test.error, level / (k * (k + 1)))
    row = replace(now.row, within=(period_name(labels[place]),))
    return PeriodGap(labels[place], change, rule, population, alarm, **vars(row))


def _rings(change: Wald, baseline_error: float, chance: float) -> bool:
    """Whether it has crossed Robbins' normal mixture boundary, with its precision as the time.

    The boundary is nearest when the period is as large as the baseline.
    """
    if not 0 < change.error < math.inf:
        return False
    time = -2 * math.log(chance) * 2 * (baseline_error / change.error) ** 2
    errors = math.sqrt((1 + 1 / time) * math.log((1 + time) / chance**2))
    return change.p_value <= math.erfc(errors / 2**0.5)
