"""The gaps, the slices and the features that carry them."""

import math
from collections.abc import Sequence

from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.gaps import DIRECT, OTHERS, Change, Gap, Proxy
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.charts.points import pairs, points
from causalexempt.report.document import Block, Part, Section, Table
from causalexempt.report.phrases import listed, only_if, p_text, paragraph, percent
from causalexempt.report.wording import Wording

_MOST_DRAWN = 12


def gap_sections(evidence: Evidence) -> list[Section]:
    """Those of everyone and of the slices, where there are any."""
    contrast = evidence.contrast
    gaps = evidence.gaps
    if not gaps:
        return []
    words = Wording.of(evidence)
    groups = ", ".join(contrast.protected)
    legend = (
        f"Gaps are in {words.units}: the group less the reference, {words.reference}. Expected is "
        f"the outcome of {words.peers}."
    )
    if contrast.source == "trained":
        legend += (
            " A twin is the same person, with all else taken from a like person of that group."
        )
    if contrast.source == "posterior":
        legend += " Fitted is what the group gets in the fitted model."
    if weighted := [
        f"{words.number(gap.weighted_gap, '+')} for {gap.name}"
        for gap in gaps
        if gap.weighted_gap is not None
    ]:
        legend += f" Simply weighting by the probabilities gives raw gaps of {listed(weighted)}."
    blocks: list[Block] = [_gap_table(words, gaps, groups, ".gaps"), legend]
    if not all(math.isnan(gap.moved) for gap in gaps):
        lowered = [gap.lowered for gap in gaps if gap.lowered]
        header = (
            groups,
            words.heading("get less than their twin", lowered),
            words.heading("get more", lowered),
        )
        rows = [[gap.name, _share(words, gap.lowered), _share(words, gap.raised)] for gap in gaps]
        blocks.append(Table(header, rows, ".gaps", _ranks(gaps)))

    against = "among comparable people" if contrast.source == "table" else "against their twins"
    drawn = [(words.who(gap.levels), gap.gap, gap.unexplained) for gap in gaps]
    shown = (part for gap in gaps for part in (gap.gap, gap.unexplained))
    caption = words.caption(f"Each group's gap, raw and {against}", shown)
    chart = pairs(drawn, ("raw", "unexplained"), words, caption)
    sections = [Section("The gaps", blocks, [chart])]
    if evidence.slices:
        table = _gap_table(words, evidence.slices, f"{', '.join(contrast.by)}: {groups}", ".slices")
        sections.append(Section("Slices", [table]))
    if evidence.stages:
        sections.append(_funnel(evidence, words))
    return sections


def change_table(words: Wording, changes: Sequence[Change], names: Sequence[str]) -> Table:
    """Each group's unexplained gap under the two outputs with these ``names``."""
    rows = [
        [
            row.first.name,
            f"{row.first.size:,.0f}",
            words.number(row.first.unexplained.value, "+"),
            *map(words.with_span, (row.second.unexplained, row.change)),
        ]
        for row in changes
    ]
    header = (
        ", ".join(words.contrast.protected),
        "size",
        names[0],
        f"{names[1]} (95%)",
        "change (95%)",
    )
    return Table(header, rows, ".gaps")


def _funnel(evidence: Evidence, words: Wording) -> Section:
    rows = [
        [
            *(gap.label, f"{gap.size:,}", words.level(gap.observed.value)),
            *map(words.with_span, (gap.unexplained, part)),
        ]
        for gap, part in evidence.stages
    ]
    header = "stage", "reached the one before", "go on", "gap (95%)", "part of the whole (95%)"
    legend = (
        "A stage's gap is in points of the share who go on to it, among comparable people who "
        "reached the one before. Its part allows for how many get that far, and how many would go "
        "on to the end. The parts add up to the unexplained gap."
    )
    drawn = [(gap.label, part) for gap, part in evidence.stages]
    caption = "Each stage's part of the unexplained gap, with 95% intervals."
    chart = points(drawn, words.unit, "funnel", caption, words.factor)
    return Section("At which stage", [Table(header, rows, ".funnel"), legend], [chart], Part.WHY)


def _ranks(gaps: Sequence[Gap]) -> list[tuple[bool, float]]:
    """If a table is cut short, the gaps that were found stay, and then the largest groups."""
    return [(not gap.found, -gap.size) for gap in gaps]


def _gap_table(words: Wording, gaps: Sequence[Gap], first: str, whole: str) -> Table:
    unexplained = words.heading("unexplained", (gap.unexplained for gap in gaps))
    observed = "fitted" if words.contrast.source == "posterior" else "actual"
    total = "people" if words.scale.counted else "total"
    header = [first, unexplained, "size", observed, "expected", "raw gap", "spurious", total, "p"]
    rows = []
    for gap in gaps:
        size = percent(gap.size)
        spurious = people = p_value = ""
        if not gap.is_share:
            size = f"{gap.size:,.0f}"
            people = words.summed(gap.people, "+")
        if gap.spurious and words.contrast.confounders:
            spurious = words.number(gap.spurious.value, "+")
        if not math.isnan(gap.p_adjusted):
            p_value = p_text(gap.p_adjusted)[2:].removeprefix("= ")
        outcomes = words.level(gap.observed.value), words.level(gap.expected.value)
        parts = words.number(gap.gap.value, "+"), spurious, people, p_value
        rows.append([gap.label, words.with_span(gap.unexplained), size, *outcomes, *parts])
    return Table(header, rows, whole, _ranks(gaps)).without_empty_columns()


def _share(words: Wording, share: Quantity | None) -> str:
    if share is None or math.isnan(share.value):
        return "n/a"
    low, high = share.interval()
    return f"{share.value:.1%}" + only_if(words.span(share), f" ({low:.1%} to {high:.1%})")


def proxy_sections(evidence: Evidence) -> list[Section]:
    """Of real people. The groups with a finding come first."""
    words = Wording.of(evidence)
    is_found = {gap.levels: gap.found for gap in evidence.gaps}
    proxies = sorted(evidence.proxies, key=lambda proxy: not is_found[proxy.levels])
    if evidence.contrast.source == "table":
        heading = "What else accounts for the gaps"
        legend = [
            "Each feature's share of the change in the unexplained gap once it is held equal too. "
            "That does not excuse the gap: the feature may be a proxy for the group. (direct) is "
            "what remains."
        ]
        if any(math.isnan(proxy.accounts_for.value) for proxy in proxies):
            legend.append("With all of them held equal, nobody is comparable for some groups.")
    else:
        heading = "What carries the gap"
        proxies = [proxy for proxy in proxies if any(proxy.accounts_for.interval())]
        names = {proxy.feature for proxy in proxies}
        legend = [f"Each feature's share of the unexplained gap, in {words.units}."]
        if DIRECT in names:
            legend.append(f"{DIRECT} is the model's use of the group itself.")
        if OTHERS in names:
            legend.append(f"{OTHERS} are the features least likely to carry it, together.")
        if len(proxies) < len(evidence.proxies):
            legend.append("Those that changed nobody's outcome are left out.")
    return [proxy_section(heading, words, proxies, paragraph(*legend))] if proxies else []


def proxy_section(heading: str, words: Wording, proxies: Sequence[Proxy], *legend: str) -> Section:
    """Group by group, the largest share first and what remains last."""
    groups = list(dict.fromkeys(proxy.levels for proxy in proxies))
    largest = sorted(
        proxies, key=lambda proxy: (groups.index(proxy.levels), -abs(proxy.accounts_for.value))
    )
    ranked = sorted(
        largest, key=lambda proxy: (groups.index(proxy.levels), proxy.feature == DIRECT)
    )

    def label(proxy: Proxy) -> str:
        return only_if(len(groups) > 1, f"{group_name(proxy.levels)}: ") + proxy.feature

    shares = [proxy.accounts_for for proxy in proxies]
    rows = [[label(proxy), words.with_span(proxy.accounts_for)] for proxy in ranked]
    table = Table(["feature", words.heading("accounts for", shares)], rows, ".proxies")
    caption = words.caption("The unexplained gap by the feature that accounts for it", shares)
    if len(proxies) > _MOST_DRAWN:
        caption += " The table has the rest."
    drawn = [(label(p), p.accounts_for) for p in ranked if p in largest[:_MOST_DRAWN]]
    chart = points(drawn, words.unit, "proxies", caption, words.factor)
    return Section(heading, [table, *legend], [chart], Part.WHY)
