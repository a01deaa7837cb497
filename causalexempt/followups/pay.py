"""``ce.pay_report``: the indicators of Article 9 of Directive (EU) 2023/970."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from operator import mul
from typing import Any

import numpy as np

from causalexempt.contrasts.frames.findings import MOST_SLICES, slice_rows
from causalexempt.contrasts.frames.rates import Record, rate_of, rows_by
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import coded
from causalexempt.contrasts.reading import amounts
from causalexempt.contrasts.sample import LinearEstimate, Sample, recoded
from causalexempt.errors import CausalExemptError, as_names, check_whole, one_name
from causalexempt.estimates.contrast import Scale, group_name, is_known
from causalexempt.estimates.intervals import UNKNOWN, Monotone, Quantity, Rate
from causalexempt.estimates.table import Estimates
from causalexempt.followups.people import AuditedTable, as_outcome
from causalexempt.information.shannon import crosstab
from causalexempt.observational.gaps import within_slice
from causalexempt.results.calls import recorded
from causalexempt.results.followups.pay import THRESHOLD, PayReport
from causalexempt.work import each

_NOT_OF_REPORTS = "output", "favourable", "threshold", "by", "features", "slate", "top"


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
        The column of sex. With more values, the gaps are those of the largest other group alone.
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
    basic = one_name(basic, "basic")
    variable = as_names(variable, "variable")
    category = as_names(category, "category")
    critical = tuple(name for name in as_names(critical, "critical") if name not in category)
    if basic in variable or not category or reference is None:
        raise CausalExemptError("Give a category, a reference, and basic pay apart from variable.")
    hours = None if hours is None else one_name(hours, "hours")
    named = {"basic": [basic], "variable": variable, "category": category}
    columns = {name: argument for argument in named for name in named[argument]}
    table = AuditedTable(
        data,
        arguments,
        _NOT_OF_REPORTS,
        columns,
        protected=one_name(protected, "protected"),
        output=(basic, *variable),
        critical=critical,
        also_given=None if hours in critical else hours,
        # As features, they may be missing: a worker with no category still counts in the totals.
        features=category,
        reference=reference,
    )
    grouped = table.grouped
    table.grouped = replace(grouped, roles=replace(grouped.roles, by=category, features=()))
    cells = grouped.cells
    parts = np.zeros((2, len(grouped.z)))
    parts[0] = amounts(cells, basic, "basic")
    for name in variable:
        parts[1] += amounts(cells, name, "variable")
    if not parts[:, grouped.z == grouped.reference].any():
        raise CausalExemptError("Gaps are shares of the reference's pay, which is 0 for everyone.")
    hourly = None
    if hours:
        worked = amounts(cells, hours, "hours", may_be_zero=False)
        hourly = _report(table, parts / worked, "hourly pay")
    return replace(_report(table, parts, "yearly pay"), hourly=hourly)


def _report(table: AuditedTable, parts: np.ndarray, name: str) -> PayReport:
    """``parts`` has each person's basic pay and their variable pay."""
    grouped = table.grouped
    basic, variable = parts
    pay = basic + variable
    sizes = np.bincount(grouped.z, grouped.counted)
    group = max(grouped.others, key=lambda other: (is_known(grouped.groups[other]), sizes[other]))
    everyone = np.arange(len(pay))
    paid = np.flatnonzero(variable)
    gap = partial(_gap, grouped, group)
    scale = Scale(name, sign=1)

    categories: list[Record] = []
    codes, labels = coded(grouped.cells, grouped.roles.by)
    check_whole(len(labels), "The number of categories", 1, MOST_SLICES)
    workers = partial(each, n_jobs=table.arguments.get("n_jobs"))
    audits = slice_rows(grouped, as_outcome(pay, scale), within_slice, workers)
    of_group = [row for row in audits if row.levels == grouped.groups[group]]
    for row, rows in zip(of_group, rows_by(codes), strict=True):
        peers = grouped.counted[rows] @ (grouped.z[rows] == grouped.reference)
        if np.isnan(row.gap.value) or None in row.within:
            rows = rows[:0]
        whole = unexplained = gap(pay, rows)
        if grouped.roles.critical and whole is not UNKNOWN:
            level = row.observed.value - row.gap.value
            unexplained = Monotone(partial(mul, -1 / level), row.unexplained)
        figures = {
            "size": row.size,
            "reference_size": int(peers),
            "gap": whole,
            "basic_gap": gap(basic, rows),
            "variable_gap": gap(variable, np.intersect1d(rows, paid)),
            "unexplained": unexplained,
            "unmatched": row.unmatched,
            # Rounded, so that a gap of just 5% is not under it.
            "over_5_percent": bool(round(abs(whole.value), 12) >= THRESHOLD),
        }
        categories.append((row.within, figures))

    receiving = [rate_of(grouped.sample, variable > 0, rows) for rows in rows_by(grouped.z)]
    return PayReport(
        **table.fields(grouped.contrast(scale)),
        group=group_name(grouped.groups[group]),
        estimates={
            "mean_gap": gap(pay, everyone),
            "median_gap": gap(pay, everyone, _median),
            "mean_variable_gap": gap(variable, paid),
            "median_variable_gap": gap(variable, paid, _median),
        },
        receiving=dict(zip(grouped.groups, receiving, strict=True)),
        quartile_table=_quartiles(grouped, pay),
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
    # However many people tie, the share below the true median varies as a coin's would.
    signs = np.sign(values - median)
    rank = sample.mean(signs / (2 * signs[inside].std() or 1.0), inside)
    estimate = replace(rank * float((high - low) / (2 * reach)), value=median)
    if sample.people @ (inside & (signs == 0)) < 2:
        return estimate
    # On a scale with steps, his interval may lie all to one side of the median.
    return replace(estimate, shift=float(low + high) / 2 - median)


def _quartiles(grouped: GroupedTable, pay: np.ndarray) -> Estimates:
    """Each sex's share of four equal parts. People on equal pay are split in proportion."""
    sample = grouped.sample
    # By group, the share of everyone who are paid at most each amount, from none.
    below = crosstab(recoded(pay) + 1, grouped.z, sample.mass / sample.mass.sum()).cumsum(axis=0)
    edges = [np.interp(np.linspace(0, 1, 5), below.sum(axis=1), column) for column in below.T]
    names = tuple(map(group_name, grouped.groups))
    records = []
    for quartile, shares in enumerate(np.clip(4 * np.diff(edges), 0, 1).T.tolist(), 1):
        rates = [Rate(share, sample.size / 4) for share in shares]
        records.append(((quartile,), dict(zip(names, rates, strict=True))))
    return Estimates(("quartile",), records, names)
