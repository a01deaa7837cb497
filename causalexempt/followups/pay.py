"""``ce.pay_report``: the indicators of Article 9 of Directive (EU) 2023/970."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from operator import mul
from typing import Any

import numpy as np

from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.frames.rates import Record, rate_of, rows_by
from causalexempt.contrasts.grouped import GroupedTable, amounts
from causalexempt.contrasts.outcomes import Outcome, coded
from causalexempt.contrasts.sample import LinearEstimate, Sample, recoded
from causalexempt.errors import CausalExemptError, as_names, one_name
from causalexempt.estimates.contrast import Scale, group_name, is_known
from causalexempt.estimates.intervals import UNKNOWN, Monotone, Quantity, Rate
from causalexempt.estimates.table import Estimates
from causalexempt.followups.people import ScoredPeople, check_arguments, read_people, read_table
from causalexempt.observational.audit import audit_data
from causalexempt.observational.gaps import within_slice
from causalexempt.results.calls import recorded
from causalexempt.results.followups.pay import THRESHOLD, PayReport
from causalexempt.work import each

_NOT_OF_REPORTS = (
    *("output", "favourable", "threshold", "by", "label", "favourable_label", "also_given"),
    *("features", "slate", "top", "position", "stages"),
)


@recorded
def pay_report(
    data: Any,
    *,
    protected: str,
    basic: str,
    category: str | Iterable[str],
    reference: Any,
    variable: str | Iterable[str] = (),
    hours: str | None = None,
    critical: str | Iterable[str] = (),
    **arguments: Any,
) -> PayReport:
    """Give the gender pay gap indicators of the EU's pay transparency directive.

    Here, as in the directive, a gap is the reference's pay less the other sex's, as a share of the
    reference's. So it is positive where women are paid less than men.

    Parameters
    ----------
    data : frame, dict or path
        The payroll, with a row for each worker, as for ``audit_data``.
    protected : str
        The column of sex. If it has more values, the gaps are those of the largest other group.
    basic : str
        The column of basic pay for the year.
    category : str or list of str
        The columns that say who does the same work, or work of equal value.
    reference : label
        The sex whose pay the gaps are shares of. In the directive it is men.
    variable : str or list of str, default=()
        The columns of complementary or variable pay, such as overtime, with 0 for none.
    hours : str, optional
        The column of hours paid in the year, for the ``hourly`` report.
    critical : str or list of str, default=()
        Objective, gender-neutral criteria, such as years of service, for ``unexplained``.
    **arguments
        Those of ``audit_data`` that say how the table is read and people are compared, such as
        ``min_group``, ``missing``, ``seed``, ``n_jobs`` and ``time_limit``.

    Returns
    -------
    PayReport
        The seven indicators, of which ``categories`` has each category's gaps and 5% flag.

    Raises
    ------
    CausalExemptError
        If any pay is negative or anyone has no hours, or as ``audit_data`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FM") * 10, "pay": [45, 50] * 10, "grade": ["A"] * 20}
    >>> report = ce.pay_report(table, protected="sex", basic="pay", category="grade", reference="M")
    >>> round(report.mean_gap, 6), report.categories.over_5_percent.tolist()
    (0.1, [True])
    """
    check_arguments(arguments, audit_data, *_NOT_OF_REPORTS)
    basic = one_name(basic, "basic")
    variable = as_names(variable, "variable")
    category = as_names(category, "category")
    critical = tuple(name for name in as_names(critical, "critical") if name not in category)
    if basic in variable or not category or reference is None:
        raise CausalExemptError("Give a category, a reference, and basic pay apart from variable.")
    hours = hours and one_name(hours, "hours")
    arguments |= {
        "protected": one_name(protected, "protected"),
        "output": (basic, *variable),
        "critical": critical,
        "also_given": [hours] if hours and hours not in critical else (),
        # As features, they may be missing: a worker with no category still counts in the totals.
        "features": category,
        "reference": reference,
    }
    grouped = read_people(read_table(data, arguments, ()))
    grouped = replace(grouped, roles=replace(grouped.roles, by=category, features=()))
    findings.check_slices(grouped)
    cells = grouped.cells
    parts = np.zeros((2, len(grouped.z)))
    parts[0] = amounts(cells, basic, "basic")
    for name in variable:
        parts[1] += amounts(cells, name, "variable")
    n_jobs = arguments.get("n_jobs")
    hourly = None
    if hours:
        worked = amounts(cells, hours, "hours", may_be_zero=False)
        hourly = _report(grouped, parts / worked, "hourly pay", n_jobs)
    return replace(_report(grouped, parts, "yearly pay", n_jobs), hourly=hourly)


def _report(grouped: GroupedTable, parts: np.ndarray, name: str, n_jobs: int | None) -> PayReport:
    """``parts`` has each person's basic pay and their variable pay."""
    basic, variable = parts
    pay = basic + variable
    sizes = np.bincount(grouped.z, grouped.counted)
    group = max(grouped.others, key=lambda other: (is_known(grouped.groups[other]), sizes[other]))
    everyone = np.arange(len(pay))
    paid = np.flatnonzero(variable)
    gap = partial(_gap, grouped, group)
    scale = Scale(name, sign=1)
    outcome = Outcome(0 * everyone, (), False, np.zeros(1, bool), pay, scale)

    categories: list[Record] = []
    codes, _ = coded(grouped.cells, grouped.roles.by)
    audits = findings.slice_rows(grouped, outcome, within_slice, partial(each, n_jobs=n_jobs))
    of_group = [row for row in audits if row.levels == grouped.groups[group]]
    for row, rows in zip(of_group, rows_by(codes), strict=True):
        peers = rows[grouped.z[rows] == grouped.reference]
        counts = {"size": row.size, "reference_size": int(grouped.counted[peers].sum())}
        if np.isnan(row.gap.value) or None in row.within:
            rows = rows[:0]
        whole = gap(pay, rows)
        unexplained: Quantity = UNKNOWN
        if not np.isnan(whole.value):
            level = row.observed.value - row.gap.value
            unexplained = Monotone(partial(mul, -1 / level), row.unexplained)
        figures = {
            "gap": whole,
            "basic_gap": gap(basic, rows),
            "variable_gap": gap(variable, np.intersect1d(rows, paid)),
            "unexplained": unexplained if grouped.roles.critical else whole,
            "unmatched": row.unmatched,
            # Rounded, so that a gap of just 5% is not under it.
            "over_5_percent": bool(round(abs(whole.value), 12) >= THRESHOLD),
        }
        categories.append((row.within, counts | figures))

    receiving = [rate_of(grouped.sample, variable > 0, rows) for rows in rows_by(grouped.z)]
    people = ScoredPeople(grouped, outcome, pay, grouped.contrast(scale))
    return PayReport(
        **people.fields,
        group=group_name(grouped.groups[group]),
        estimates={
            "mean_gap": gap(pay, everyone),
            "median_gap": gap(pay, everyone, _median),
            "mean_variable_gap": gap(variable, paid),
            "median_variable_gap": gap(variable, paid, _median),
        },
        receiving=dict(zip(grouped.groups, receiving, strict=True)),
        quartile_table=Estimates(("quartile",), list(_quartiles(grouped, pay)), _names(grouped)),
        category_table=Estimates(grouped.roles.by, categories),
        min_group=grouped.min_group,
    )


def _gap(
    grouped: GroupedTable, group: int, pay: np.ndarray, rows: np.ndarray, average: Any = Sample.mean
) -> Quantity:
    """Among these rows, as a share of the reference's average. Too few people have none."""
    sides = [grouped.z[rows] == side for side in (group, grouped.reference)]
    if min(grouped.counted[rows] @ side for side in sides) < grouped.min_group:
        return UNKNOWN
    sample = grouped.sample.rows(rows)
    members, peers = (average(sample, pay[rows], side) for side in sides)
    if not peers.value:
        return UNKNOWN
    shares = pay[rows] / peers.value
    spread = sample.spread(shares - sample.average(shares))
    return ((peers - members) / peers).wald(spread=spread)


def _median(sample: Sample, values: np.ndarray, inside: np.ndarray) -> LinearEstimate:
    """With the error of Woodruff (1952): that of a share, times the slope of the quantiles."""
    mass = sample.mass * inside
    reach = 0.5 - Rate(0.5, sample.rows(inside).size).interval()[0]
    # The two medians differ if the people split evenly, which rounding must not hide.
    shares = 0.5 + np.array([-reach, -1e-12, 1e-12, reach])
    low, lower, upper, high = np.quantile(values, shares, weights=mass, method="inverted_cdf")
    median = float(lower + upper) / 2
    rank = sample.mean(np.sign(values - median) / 2, inside)
    return replace(rank * float((high - low) / (2 * reach)), value=median)


def _names(grouped: GroupedTable) -> tuple[str, ...]:
    return tuple(map(group_name, grouped.groups))


def _quartiles(grouped: GroupedTable, pay: np.ndarray) -> Iterator[Record]:
    """Each sex's share of four equal parts. People on equal pay are split in proportion."""
    levels = recoded(pay)
    mass = grouped.sample.mass / grouped.sample.mass.sum()
    below = np.append(0, np.bincount(levels, mass).cumsum())
    shares = []
    for group in range(len(grouped.groups)):
        of_group = np.append(0, np.bincount(levels, mass * (grouped.z == group)).cumsum())
        shares.append(4 * np.diff(np.interp(np.linspace(0, 1, 5), below, of_group)))
    for quartile, row in enumerate(np.clip(shares, 0, 1).T.tolist(), 1):
        rates = [Rate(share, grouped.sample.size / 4) for share in row]
        yield (quartile,), dict(zip(_names(grouped), rates, strict=True))
