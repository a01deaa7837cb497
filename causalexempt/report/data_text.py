"""The audit of a table, as sections that the text and the page both show."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from causalexempt.report import bars, charts, group_plots, objections, verdict
from causalexempt.report.document import Block, Chart, Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import Wording, described, gap_table, p_text, proxy_table
from causalexempt.report.phrases import (
    BITS,
    CHOICE,
    FINGERPRINT,
    listed,
    number,
    paragraph,
    percent,
    span,
)
from causalexempt.results.data_audit import FOLDS, DataAudit
from causalexempt.results.groups import Group, group_name, level_name
from causalexempt.results.uncertainty import LEVEL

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


@document.register
def _table(result: DataAudit) -> Document:
    exempting = listed(result.critical) or "nothing"
    roles = fields_of(result, "protected", "output", "critical", "also_given", "label", "features")
    roles |= fields_of(result, "weights", "cluster", "by", "reference", "favourable")
    return Document(
        title=f"Audit of {result.output} by {listed(result.protected)}, exempting {exempting}",
        finding=[*filter(None, [result.verdict, paragraph(*verdict.meaning(result))])],
        sections=sections(result),
        notes=result.notes,
        limits=[*limits(result), CHOICE],
        critical=result.critical,
        settings=roles
        | dict(result.details.settings)
        | fields_of(result, "people", "dropped", "seed")
        | {FINGERPRINT: result.fingerprint},
    )


def limits(result: DataAudit) -> list[str]:
    found = [UNSEEN]
    if result.details.splits and not result.verdict.startswith("No "):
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


def sections(result: DataAudit) -> list[Section]:
    words, details = verdict.wording(result), result.details
    gaps, slices, proxies = [], [], []
    if words:
        gaps = [Section("The gaps", _gaps(result, words), [charts.of_gaps(words, details.gaps)])]
        slices = [Section("Slices", _slices(result, words))]
    if words and details.proxies:
        chart = charts.of_proxies(words, details.proxies)
        proxies = [Section("What else accounts for the gaps", _proxies(result, words), [chart])]
    return [
        *gaps,
        Section(objections.HEADING, objections.of_table(result)),
        Section("Who was counted", _counted(result)),
        *slices,
        *proxies,
        Section("Rates and impact ratios", _rates(result), group_plots.charts_of(result)),
        Section(f"Errors against {result.label}", _errors(result)),
        Section("The figures in bits", _bits(result), _split(result)),
        Section("How this was measured", [paragraph("Method:", *method(result))]),
    ]


def _split(result: DataAudit) -> list[Chart]:
    if result.visible is None:
        return []
    parts = {"non-exempt, visible": "visible_non_exempt", "exempt, visible": "visible_exempt"}
    caption = "The disparity in two parts, with 95% intervals. A table cannot show masked bias."
    return [Chart("split", caption, 1.6, partial(bars.split, result=result, parts=parts))]


def _gaps(result: DataAudit, words: Wording) -> list[Block]:
    table = gap_table(words, result.details.gaps, ", ".join(result.protected), ".gaps")
    legend = (
        f"Gaps are in {words.units}: the group less "
        f"the reference, {words.who(words.reference)}. Expected is what people of the reference "
        "get with the same critical features."
    )
    if weighted := [row for row in result.details.gaps if row.weighted_gap is not None]:
        gaps = [f"{words.number(row.weighted_gap or 0.0, '+')} for {row.name}" for row in weighted]
        legend += f" Simply weighting by the probabilities gives raw gaps of {listed(gaps)}."
    return [table, legend]


def _counted(result: DataAudit) -> list[str]:
    sentences = [f"{result.people:,} people were counted"]
    if len(result.details.groups) <= _MOST_DECISIONS:
        about = "about " if result.p_value is None else ""
        sentences[0] += ": " + "; ".join(
            f"{about}{g.size:,.0f} with {described(g.columns, g.levels)}"
            for g in result.details.groups
        )
    sentences[0] += "."
    left_out = f"{result.dropped:,} were" if result.dropped else "Nobody was"
    sentences.append(f"{left_out} left out for a missing value.")
    if result.weights:
        sentences.append(f"Rates and means are weighted by {result.weights}, and sizes are not.")
    if result.clusters:
        sentences.append(f"They are in {result.clusters:,} clusters of {result.cluster}.")
    return [" ".join(sentences)]


def _slices(result: DataAudit, words: Wording) -> list[Block]:
    if not result.details.slices:
        return []
    first = f"{', '.join(result.by)}: {', '.join(result.protected)}"
    return [gap_table(words, result.details.slices, first, ".slices")]


def _proxies(result: DataAudit, words: Wording) -> list[Block]:
    legend = (
        "Each feature's share of the change in the unexplained gap once it is held equal too. That "
        "does not excuse the gap: the feature may be a proxy for the group. (direct) is what "
        "remains."
    )
    if any(math.isnan(own.accounts_for.value) for own in result.details.proxies):
        legend += (
            f" With {listed(result.features)} held equal, nobody is comparable for some groups."
        )
    return [proxy_table(words, result.details.proxies), legend]


def _rates(result: DataAudit) -> list[Block]:
    blocks: list[Block] = []
    if result.details.groups[0].selection or result.details.groups[0].shares:
        for groups in filter(None, (result.details.groups, result.details.margins)):
            blocks += _group_table(result, groups)
    if result.details.groups[0].selection:
        legend = (
            "The impact ratio is a group's rate over the highest rate of any known group. A ratio "
            "below four fifths is commonly taken as a sign of adverse impact, whether or not that "
            "is exempt (29 CFR 1607.4(D)); this report draws no legal conclusion."
        )
        if result.p_value is not None:
            legend += (
                " The shortfall is the fewest more of the group that any rule on the critical "
                "features alone would select, in selecting as many people. It can be 0 despite a "
                "gap."
            )
        blocks.append(legend)
        unknown = {
            key[0]: row["unknown"] for key, row in result.details.impact.records if row["unknown"]
        }
        if unknown:
            blocks.append(
                f"Unknown: {listed([f'{n:,} in {name}' for name, n in unknown.items()])}."
            )
    return blocks


def _group_table(result: DataAudit, groups: Sequence[Group]) -> list[Block]:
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
        header += map(level_name, result.details.decisions[:_MOST_DECISIONS])
    small = {key for key, row in result.details.impact.records if row["under_2_percent"]}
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
    if (decisions := len(result.details.decisions)) > _MOST_DECISIONS and not selects:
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


def _errors(result: DataAudit) -> list[Block]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value, low, high = (row[name + end] for end in ("", "_lower", "_upper"))
        return "n/a" if math.isnan(value) else f"{value:.0%} [{low:.0%}, {high:.0%}]"

    if not (records := result.details.errors.records):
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


def _bits(result: DataAudit) -> list[Block]:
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
        reading = f"Here {percent(share)} of the disparity is non-exempt."
    return [Table(["", "bits", "95% interval"], rows), f"{BITS} {tests} {reading}"]


def method(result: DataAudit) -> list[str]:
    sentences = []
    folds = (
        f"{result.details.splits} split{'s' if result.details.splits > 1 else ''} into {FOLDS} "
        "folds"
    )
    learners = (
        listed(result.details.settings["learner"] or ()) or "a stack of regressions and trees"
    )
    if result.details.scale and result.p_value is None:
        sentences.append("Gaps are from the outcome's slope in the probabilities of the groups.")
        sentences += (
            [f"The critical features are held equal by {learners}, on {folds}."]
            if result.details.splits
            else []
        )
    elif result.details.splits:
        sentences.append(f"Gaps are doubly robust, from {learners}, cross-fitted on {folds}.")
    elif result.details.scale:
        sentences.append("Gaps are sums over exact strata of the critical features.")
    if len(result.details.gaps) + len(result.details.slices) > 1:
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
