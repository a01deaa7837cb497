"""Who was counted, and each group's rates and errors: what a table and a model both show."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from causalexempt.report.document import Block, Table
from causalexempt.report.gap_text import Wording, described, gap_table
from causalexempt.report.phrases import listed
from causalexempt.report.verdict import RowAudit
from causalexempt.results.groups import Group, group_name, level_name

_MOST_DECISIONS = 6


def counted(result: RowAudit) -> list[str]:
    sentences = [f"{result.people:,} people were counted"]
    if len(result.tables.groups) <= _MOST_DECISIONS:
        about = "about " if result.tables.imputed else ""
        sentences[0] += ": " + "; ".join(
            f"{about}{g.size:,.0f} with {described(g.columns, g.levels)}"
            for g in result.tables.groups
        )
    sentences[0] += "."
    left_out = f"{result.dropped:,} were" if result.dropped else "Nobody was"
    sentences.append(f"{left_out} left out for a missing value.")
    if result.weights:
        sentences.append(f"Rates and means are weighted by {result.weights}, and sizes are not.")
    if result.clusters:
        sentences.append(f"They are in {result.clusters:,} clusters of {result.cluster}.")
    return [" ".join(sentences)]


def slices(result: RowAudit, words: Wording) -> list[Block]:
    if not result.tables.slices:
        return []
    first = f"{', '.join(result.by)}: {', '.join(result.protected)}"
    return [gap_table(words, result.tables.slices, first, ".slices")]


def rates(result: RowAudit) -> list[Block]:
    blocks: list[Block] = []
    if result.tables.groups[0].selection or result.tables.groups[0].shares:
        for groups in filter(None, (result.tables.groups, result.tables.margins)):
            blocks += _group_table(result, groups)
    if result.tables.groups[0].selection:
        legend = (
            "The impact ratio is a group's rate over the highest rate of any known group. A ratio "
            "below four fifths is commonly taken as a sign of adverse impact, whether or not that "
            "is exempt (29 CFR 1607.4(D)); this report draws no legal conclusion."
        )
        if result.tables.groups[0].selection.shortfall is not None:
            legend += (
                " The shortfall is the fewest more of the group that any rule on the critical "
                "features alone would select, in selecting as many people. It can be 0 despite a "
                "gap."
            )
        blocks.append(legend)
        unknown = {
            key[0]: row["unknown"] for key, row in result.tables.impact.records if row["unknown"]
        }
        if unknown:
            blocks.append(
                f"Unknown: {listed([f'{n:,} in {name}' for name, n in unknown.items()])}."
            )
    return blocks


def _group_table(result: RowAudit, groups: Sequence[Group]) -> list[Block]:
    """If the table is cut short, groups below four fifths are the last to go."""
    marginal, selects = groups[0].columns != result.protected, groups[0].selection is not None
    header = ["Each attribute alone" if marginal else ", ".join(result.protected), "people"]
    if selects:
        header += [
            " or ".join(result.favourable) or "above median",
            "impact ratio [95%]",
            "shortfall",
        ]
    else:
        header += map(level_name, result.tables.decisions[:_MOST_DECISIONS])
    small = {key for key, row in result.tables.impact.records if row["under_2_percent"]}
    rows = []
    for group in groups:
        name = f"{group.columns[0]}: {group.name}" if marginal else group.name
        raised = {
            "below 4/5": group.below_four_fifths,
            "under 2%": (" x ".join(group.columns), group.name) in small,
            "tiny": group.tiny,
        }
        flags = ", ".join(flag for flag, on in raised.items() if on)
        rows.append([name, f"{group.size:,.0f}", *_cells(group), flags])
    header.append("")
    used = [at for at in range(len(header)) if any(row[at] for row in rows)]
    cells = [[row[at] for at in used] for row in rows]
    ranks = [not group.below_four_fifths for group in groups]
    table = Table(
        [header[at] for at in used], cells, ".marginal_groups" if marginal else ".groups", ranks
    )
    if (decisions := len(result.tables.decisions)) > _MOST_DECISIONS and not selects:
        return [
            table,
            f"... {_MOST_DECISIONS} of {decisions:,} decisions; --json or .groups has them all",
        ]
    return [table]


def _cells(group: Group) -> list[str]:
    if (own := group.selection) is None:
        return [f"{share:.1%}" for share in group.shares[:_MOST_DECISIONS]]
    ratio = "{:.2f} [{:.2f}, {:.2f}]".format(*own.ratio) if own.ratio else ""
    return [
        "n/a" if math.isnan(own.rate.value) else f"{own.rate.value:.1%}",
        ratio,
        "" if own.shortfall is None else f"{int(own.shortfall):,}",
    ]


def errors(result: RowAudit) -> list[Block]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value, low, high = (row[name + end] for end in ("", "_lower", "_upper"))
        return "n/a" if math.isnan(value) else f"{value:.0%} [{low:.0%}, {high:.0%}]"

    if not (records := result.tables.errors.records):
        return []
    columns = {
        "true positive rate": "true_positive_rate",
        "false positive rate": "false_positive_rate",
        "right if positive": "positive_predictive_value",
        "right if negative": "negative_predictive_value",
    }
    rows = [
        [group_name(key), *(cell(row, own) for own in columns.values())] for key, row in records
    ]
    return [Table([", ".join(result.protected), *columns], rows, ".error_rates")]


def limits(result: RowAudit) -> list[str]:
    if not result.tables.imputed:
        return []
    return [
        "Groups are known only by their probabilities. The gaps hold if those are calibrated "
        "among people with equal critical features, and say nothing of the outcome beyond the "
        "group and those features. If where people live matters in itself, that fails."
    ]


def intervals(result: RowAudit) -> list[str]:
    drawn = "clusters" if result.cluster else "people"
    sentences = [f"Intervals treat the {drawn} as a random sample. The seed is {result.seed}."]
    if len(result.tables.gaps) + len(result.tables.slices) > 1:
        sentences.insert(
            0, "The gaps' p-values are adjusted by Holm's method, and their intervals are not."
        )
    return sentences
