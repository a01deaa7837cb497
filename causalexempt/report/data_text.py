"""The audit of a table, as sections that the text and the page both show."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from causalexempt.report import objections, verdict
from causalexempt.report.gap_text import (
    Wording,
    cut_rows,
    described,
    gap_table,
    p_text,
    proxy_names,
)
from causalexempt.report.layout import (
    Page,
    Section,
    Table,
    describe,
    listed,
    notes,
    number,
    paragraph,
    span,
)
from causalexempt.results.data_audit import FOLDS, DataAudit
from causalexempt.results.gaps import TableGap
from causalexempt.results.groups import Group, group_name, level_name
from causalexempt.results.uncertainty import LEVEL

_MOST_ROWS = 20
_MOST_DECISIONS = 6
_TRIALS = {
    "coarser": "half as many strata",
    "finer": "up to twice as many",
    "placebo": "a critical feature of pure noise added",
}
UNSEEN = (
    "A table cannot reveal masked bias, which treats individuals differently while the groups' "
    "rates stay level; that takes a causal model. Two models can give the very same table when "
    "only one of them is biased (Theorem 3 of Dutta et al.)."
)
BITS = (
    "Bits measure how much a decision reveals about a person's group. 0 is nothing, and 1 is "
    "enough to tell two equally large groups apart without fail."
)


@describe.register
def _describe(result: DataAudit) -> Page:
    blocks = [block for own in sections(result, _MOST_ROWS) for block in own.blocks]
    return Page(
        paragraph(title(result), f"({result.people:,} people)"),
        *map(paragraph, finding(result)),
        *(block if isinstance(block, Table) else paragraph(block) for block in blocks),
        *map(paragraph, limits(result)),
        *notes(result),
    )


def title(result: DataAudit) -> str:
    exempting = listed(result.critical) or "nothing"
    return f"Audit of {result.output} by {listed(result.protected)}, exempting {exempting}"


def finding(result: DataAudit) -> list[str]:
    return list(filter(None, [result.verdict, " ".join(verdict.meaning(result))]))


def limits(result: DataAudit) -> list[str]:
    found = [UNSEEN]
    if result._splits and not result.verdict.startswith("No "):
        found.append(
            f"People were compared by learned models. A rule on {listed(result.critical)} that is "
            f"too intricate to learn from {result.people:,} people would look like a gap too, so "
            "check the finding against the rule itself if it is known."
        )
    if result.p_value is None:
        found.append(
            "Groups are known only by their probabilities. The gaps hold if those are calibrated "
            "among people with equal critical features, and say nothing of the outcome beyond the "
            "group and those features. If where people live matters in itself, that fails."
        )
    return found


def sections(result: DataAudit, most: int) -> list[Section]:
    """``most`` is how many rows a table may show."""
    words = verdict.wording(result)
    found = [
        Section("The gaps", _gaps(result, words, most) if words else [], ("gaps",)),
        Section(objections.HEADING, objections.of_table(result)),
        Section("Who was counted", _counted(result)),
        Section("Slices", _slices(result, words, most) if words else []),
        Section("What else accounts for the gaps", _proxies(result, words, most), ("proxies",)),
        Section("Rates and impact ratios", _rates(result, most), ("rates", "region")),
        Section(f"Errors against {result.label}", _errors(result, most)),
        Section("The figures in bits", _bits(result), ("split",)),
        Section("How this was measured", [" ".join(["Method:", *method(result)])]),
    ]
    return [own for own in found if own.blocks]


def _clearest(rows: Sequence[TableGap], most: int) -> list[TableGap]:
    ranked = sorted(range(len(rows)), key=lambda at: (not rows[at].found, -rows[at].size))
    return [rows[at] for at in sorted(ranked[:most])]


def _gaps(result: DataAudit, words: Wording, most: int) -> list[str]:
    table = gap_table(words, _clearest(result._gaps, most), ", ".join(result.protected))
    legend = (
        f"Gaps are in {words.units}: the group less "
        f"the reference, {words.who(words.reference)}. Expected is what people of the reference "
        "get with the same critical features."
    )
    if weighted := [row for row in result._gaps if row.weighted_gap is not None]:
        gaps = [f"{words.number(row.weighted_gap or 0.0, '+')} for {row.name}" for row in weighted]
        legend += f" Simply weighting by the probabilities gives raw gaps of {listed(gaps)}."
    return [table, *cut_rows(len(result._gaps), most, "gaps"), legend]


def _counted(result: DataAudit) -> list[str]:
    sentences = [f"{result.people:,} people were counted"]
    if len(result._groups) <= _MOST_DECISIONS:
        about = "about " if result.p_value is None else ""
        sentences[0] += ": " + "; ".join(
            f"{about}{g.size:,.0f} with {described(g.columns, g.levels)}" for g in result._groups
        )
    sentences[0] += "."
    left_out = f"{result.dropped:,} were" if result.dropped else "Nobody was"
    sentences.append(f"{left_out} left out for a missing value.")
    if result.weights:
        sentences.append(f"Rates and means are weighted by {result.weights}, and sizes are not.")
    if result.clusters:
        sentences.append(f"They are in {result.clusters:,} clusters of {result.cluster}.")
    return [" ".join(sentences)]


def _slices(result: DataAudit, words: Wording, most: int) -> list[str]:
    if not result._slices:
        return []
    first = f"{', '.join(result.by)}: {', '.join(result.protected)}"
    table = gap_table(words, _clearest(result._slices, most), first)
    return [table, *cut_rows(len(result._slices), most, "slices")]


def _proxies(result: DataAudit, words: Wording | None, most: int) -> list[str]:
    if not (words and result._proxies):
        return []
    rows = [[name, words.with_span(own)] for name, own in proxy_names(result._proxies)]
    legend = (
        "Each feature's share of the change in the unexplained gap once it is held equal too. That "
        "does not excuse the gap: the feature may be a proxy for the group. (direct) is what "
        "remains."
    )
    if any(math.isnan(own.accounts_for.value) for own in result._proxies):
        legend += (
            f" With {listed(result.features)} held equal, nobody is comparable for some groups."
        )
    return [
        Table(["feature", "accounts for (95%)"], rows[:most]),
        *cut_rows(len(rows), most, "proxies"),
        legend,
    ]


def _rates(result: DataAudit, most: int) -> list[str]:
    blocks: list[str] = []
    if result._groups[0].selection or result._groups[0].shares:
        for groups in filter(None, (result._groups, result._margins)):
            blocks += _group_table(result, groups, most)
    if result._groups[0].selection:
        blocks.append(
            "The impact ratio is a group's rate over the highest rate of any known group. A ratio "
            "below four fifths is commonly taken as a sign of adverse impact, whether or not that "
            "is exempt (29 CFR 1607.4(D)); this report draws no legal conclusion."
        )
        if result.p_value is not None:
            blocks[-1] += (
                " The shortfall is how many more of the group any rule on the critical features "
                "alone would select in selecting as many people."
            )
        unknown = {key[0]: row["unknown"] for key, row in result._impact.records if row["unknown"]}
        if unknown:
            blocks.append(
                f"Unknown: {listed([f'{n:,} in {name}' for name, n in unknown.items()])}."
            )
    return blocks


def _group_table(result: DataAudit, groups: Sequence[Group], most: int) -> list[str]:
    """The table, and a line if it is only a part. Groups below four fifths are the last to go."""
    ranked = sorted(range(len(groups)), key=lambda at: not groups[at].below_four_fifths)
    marginal, selects = groups[0].columns != result.protected, groups[0].selection is not None
    header = ["Each attribute alone" if marginal else ", ".join(result.protected), "people"]
    if selects:
        header += [
            " or ".join(result.favourable) or "above median",
            "impact ratio [95%]",
            "shortfall",
        ]
    else:
        header += map(level_name, result._decisions[:_MOST_DECISIONS])
    small = {key for key, row in result._impact.records if row["under_2_percent"]}
    rows = []
    for group in (groups[at] for at in sorted(ranked[:most])):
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
    blocks: list[str] = [
        Table([header[at] for at in used], [[row[at] for at in used] for row in rows])
    ]
    decisions = len(result._decisions)
    if len(groups) > most or (decisions > _MOST_DECISIONS and not selects):
        blocks.append(
            f"... part of {len(groups):,} groups and {decisions:,} decisions; "
            "--json or .groups has them all"
        )
    return blocks


def _cells(group: Group) -> list[str]:
    if (own := group.selection) is None:
        return [f"{share:.1%}" for share in group.shares[:_MOST_DECISIONS]]
    ratio = "{:.2f} [{:.2f}, {:.2f}]".format(*own.ratio) if own.ratio else ""
    return [
        "n/a" if math.isnan(own.rate.value) else f"{own.rate.value:.1%}",
        ratio,
        "" if own.shortfall is None else f"{int(own.shortfall):,}",
    ]


def _errors(result: DataAudit, most: int) -> list[str]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value, low, high = (row[name + end] for end in ("", "_lower", "_upper"))
        return "n/a" if math.isnan(value) else f"{value:.0%} [{low:.0%}, {high:.0%}]"

    if not (records := result._errors.records):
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
    table = Table([", ".join(result.protected), *columns], rows[:most])
    return [table, *cut_rows(len(rows), most, "error_rates")]


def _bits(result: DataAudit) -> list[str]:
    if result.p_value is None or result.conditional_p_value is None:
        return []
    labels = {
        "visible": "Visible disparity between groups (MI)",
        "visible_non_exempt": "  non-exempt (Uni)",
        "visible_exempt": "  exempt (Red)",
        "conditional": "Disparity at equal critical features (CMI)",
        "synergy": "  beyond the non-exempt part (synergy)",
        "conditional_extended": f"  at equal {listed(result.also_given)} too (CMI')",
        "equalized_odds": f"Disparity at equal {result.label} (equalized odds)",
    }
    rows = [
        [label, number(getattr(result, name)), span(*result.interval(name))]
        for name, label in labels.items()
        if getattr(result, name) is not None
    ]
    tests = (
        f"Against Uni = 0, {p_text(result.p_value)}; against CMI = 0, "
        f"{p_text(result.conditional_p_value)}."
    )
    reading = "Uni proves bias when it is above 0, and clears nobody at 0."
    if result.p_value <= LEVEL and (share := result.non_exempt_share) is not None:
        reading = (
            f"Here {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the disparity is "
            "non-exempt."
        )
    return [Table(["", "bits", "95% interval"], rows), f"{BITS} {tests} {reading}"]


def method(result: DataAudit) -> list[str]:
    sentences = []
    folds = f"{result._splits} split{'s' if result._splits > 1 else ''} into {FOLDS} folds"
    learners = listed(result._settings["learner"] or ()) or "a stack of regressions and trees"
    if result._scale and result.p_value is None:
        sentences.append("Gaps are from the outcome's slope in the probabilities of the groups.")
        sentences += (
            [f"The critical features are held equal by {learners}, on {folds}."]
            if result._splits
            else []
        )
    elif result._splits:
        sentences.append(f"Gaps are doubly robust, from {learners}, cross-fitted on {folds}.")
    elif result._scale:
        sentences.append("Gaps are sums over exact strata of the critical features.")
    if len(result._gaps) + len(result._slices) > 1:
        sentences.append(
            "Their p-values are adjusted by Holm's method, and their intervals are not."
        )
    if result.strata_count is not None:
        count = f"{result.strata_count:,} strat{'um' if result.strata_count == 1 else 'a'}"
        sentences.append(
            f"Bits are on {count}, {result.strata}, with intervals from the bootstrap."
        )
    if trials := [
        f"{number(bits)} with {_TRIALS[name]}" for name, bits in result.sensitivity.items()
    ]:
        sentences.append(f"Uni is {listed(trials)}.")
    drawn = "clusters" if result.cluster else "people"
    return [
        *sentences,
        f"Intervals treat the {drawn} as a random sample. The seed is {result.seed}.",
    ]
