"""How each group fares on the favourable decision, alone and as Local Law 144 tabulates it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from causalexempt.contrasts.balancing.comparisons import GroupComparison
from causalexempt.contrasts.frames.rates import impact_ratios, rates_by
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import LinearEstimate
from causalexempt.estimates.groups import SMALL_SHARE, Group, Selection
from causalexempt.estimates.intervals import UNKNOWN, Rate
from causalexempt.estimates.table import Estimates
from causalexempt.information.shannon import crosstab
from causalexempt.tables.cells import joint_codes, joint_levels

#: Takes the combination that each of the study's groups belongs to, and gives each combination's
#: shortfall with its error.
Shortfalls = Callable[[np.ndarray], Iterable[tuple[float | None, float | None]]]


def group_tables(
    grouped: GroupedTable,
    outcome: Outcome,
    found: Mapping[int, GroupComparison],
    shortfalls: Shortfalls | None = None,
) -> tuple[tuple[Group, ...], tuple[Group, ...], Estimates]:
    """The groups, those of each protected column alone, and the impact ratios of them all."""
    protected = grouped.roles.protected
    margins = []
    if grouped.probabilities is not None:
        groups = _imputed_groups(grouped, outcome, found)
    else:
        groups = _known_groups(grouped, outcome, protected, shortfalls)
        if len(protected) > 1:
            margins = [_known_groups(grouped, outcome, [name], shortfalls) for name in protected]
    rows = (row for table in (*margins, groups) for row in _impact_rows(grouped, table))
    impact = Estimates(("attribute", "category"), tuple(rows))
    return groups, tuple(group for table in margins for group in table), impact


def _known_groups(
    grouped: GroupedTable, outcome: Outcome, names: Sequence[str], shortfalls: Shortfalls | None
) -> tuple[Group, ...]:
    """The combinations of ``names``, which are some of the protected columns."""
    codes = joint_codes(grouped.cells.frame, names)
    labels, sizes = (
        joint_levels(grouped.cells.frame, names, codes),
        np.bincount(codes, grouped.counted).round(),
    )
    counts = crosstab(codes, outcome.codes, grouped.sample.mass)
    chosen: Sequence[Selection | None] = [None] * len(labels)
    if outcome.scale and outcome.scale.has_selection:
        rates = rates_by(grouped.sample, codes, outcome.good[outcome.codes], len(labels))
        known = np.array([None not in levels for levels in labels])
        ratios = impact_ratios(rates, known | (known.sum() < 2))
        part = codes[np.unique(grouped.z, return_index=True)[1]]
        short = shortfalls(part) if shortfalls else [(None, None)] * len(labels)
        selected = (
            np.bincount(codes, grouped.counted * outcome.good[outcome.codes]).round().astype(int)
        )
        rows = zip(rates, ratios, short, selected.tolist(), strict=True)
        chosen = [Selection(rate, ratio, *own, count) for rate, ratio, own, count in rows]
    shares = (counts / counts.sum(axis=1, keepdims=True)).tolist()
    fields = zip(
        labels,
        sizes.astype(int).tolist(),
        counts.sum(axis=1) / counts.sum(),
        map(tuple, shares),
        chosen,
        strict=True,
    )
    return tuple(Group(tuple(names), *row) for row in fields)


def _imputed_groups(
    grouped: GroupedTable, outcome: Outcome, found: Mapping[int, GroupComparison]
) -> tuple[Group, ...]:
    """Groups that are known by their probabilities. Their rates are the gaps' own estimates."""
    chosen: Sequence[Selection | None] = [None] * len(grouped.groups)
    if outcome.scale and outcome.scale.favourable:
        means = {group: own.observed for group, own in found.items()}
        means[grouped.reference] = next(iter(found.values())).baseline
        rates = [_rate(means[group]) for group in range(len(grouped.groups))]
        ratios = impact_ratios(rates, np.ones(len(rates), bool))
        chosen = [Selection(*pair) for pair in zip(rates, ratios, strict=True)]
    sizes = [float(grouped.counted @ grouped.membership(at)) for at in range(len(chosen))]
    rows = zip(grouped.groups, sizes, chosen, strict=True)
    return tuple(
        Group(grouped.roles.protected, key, n, n / sum(sizes), (), own) for key, n, own in rows
    )


def _rate(mean: LinearEstimate) -> Rate:
    value = float(np.clip(mean.value, 0, 1))
    variance = mean.sample.variance(mean.terms)
    return Rate(
        value, max(value * (1 - value) / variance, 1.0) if variance > 0 else mean.sample.size
    )


def _impact_rows(grouped: GroupedTable, groups: Sequence[Group]) -> Iterator[tuple[tuple, dict]]:
    known = [(own, own.selection) for own in groups if own.selection and None not in own.levels]
    unknown = grouped.cells.lacking(groups[0].columns)
    everyone = sum(own.size for own, _ in known)
    small = np.array([own.size < SMALL_SHARE * everyone for own, _ in known], bool)
    rates = [selection.rate for _, selection in known]
    with_all, without = (
        impact_ratios(rates, own) if known else [] for own in (small | True, ~small)
    )
    for (group, selection), tiny, ratio, other in zip(known, small, with_all, without, strict=True):
        row = {
            "size": group.size,
            "selected": np.nan if selection.selected is None else selection.selected,
            "rate": selection.rate.value,
            "impact_ratio": ratio or UNKNOWN,
            "share": group.size / everyone,
            "under_2_percent": bool(tiny),
            "impact_ratio_without_small": np.nan if tiny or other is None else other.value,
            "unknown": unknown,
        }
        yield (" x ".join(group.columns), group.name), row
