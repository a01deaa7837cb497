"""The audit of a table, as sections that the text and the page both show."""

import math
from functools import partial

from causalexempt.report import bars, charts, group_plots, group_text, objections, verdict
from causalexempt.report.document import Block, Chart, Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import Wording, gap_table, p_text, proxy_table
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
from causalexempt.results.uncertainty import LEVEL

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
    return [*found, *group_text.limits(result)]


def sections(result: DataAudit) -> list[Section]:
    words, details = verdict.wording(result), result.details
    gaps, slices, proxies = [], [], []
    if words:
        gaps = [Section("The gaps", _gaps(result, words), [charts.of_gaps(words, details.gaps)])]
        slices = [Section("Slices", group_text.slices(result, words))]
    if words and details.proxies:
        chart = charts.of_proxies(words, details.proxies)
        proxies = [Section("What else accounts for the gaps", _proxies(result, words), [chart])]
    return [
        *gaps,
        Section(objections.HEADING, objections.of_table(result)),
        Section("Who was counted", group_text.counted(result)),
        *slices,
        *proxies,
        Section("Rates and impact ratios", group_text.rates(result), group_plots.charts_of(result)),
        Section(f"Errors against {result.label}", group_text.errors(result)),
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
    if result.strata_count is not None:
        count = f"{result.strata_count:,} strat{'um' if result.strata_count == 1 else 'a'}"
        sentences.append(
            f"Bits are on {count}, {result.strata}, with intervals from the bootstrap."
        )
    if trials := [
        f"{number(bits)} with {_TRIALS[name]}" for name, bits in result.sensitivity.items()
    ]:
        sentences.append(f"Uni is {listed(trials)}.")
    return [*sentences, *group_text.intervals(result)]
