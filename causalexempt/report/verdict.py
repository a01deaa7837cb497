"""The verdict of any audit, in the words that open its report."""

import math
from collections.abc import Sequence

from causalexempt.errors import Caveat, FitProblem, quoted
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.gaps import Gap
from causalexempt.estimates.intervals import CANCELLING
from causalexempt.estimates.verdict import Conclusion, Evidence, is_notable
from causalexempt.report.phrases import (
    POOR_FIT,
    first_few,
    listed,
    only_if,
    p_text,
    paragraph,
    plural,
    support,
)
from causalexempt.report.wording import Wording

BORDERLINE = (
    "The evidence is borderline: a slightly different sample or method could give the "
    "other verdict."
)
_MOST_CARRIERS = 3


def verdict(evidence: Evidence, notes: Sequence[str]) -> str:
    """The finding, and then whatever could overturn it."""
    words = Wording.of(evidence)
    sentences = _FINDINGS[evidence.conclusion](evidence, words)
    if evidence.doubted:
        sentences += _suspects(evidence.doubted[0], words)
    if evidence.is_borderline:
        sentences.append(BORDERLINE)
    sentences += _caveats(evidence)
    sentences += [note for note in notes if isinstance(note, Caveat)]
    if any(isinstance(note, FitProblem) for note in notes):
        sentences.append(POOR_FIT)
    return paragraph(*sentences)


def _gap(evidence: Evidence, words: Wording) -> list[str]:
    slices = evidence.found(evidence.slices)
    first, *others = evidence.found(evidence.gaps) or slices
    sentences = [
        f"Unexplained gap found{support(evidence.p_values)}.",
        only_if(evidence.favours(first), f"It is against people with {words.reference}."),
        words.statement(first),
        words.total(first),
    ]
    if others:
        sentences.append(f"There is also a gap for {words.some(others)}.")
    sentences.append(_lost_at(evidence, first, words))
    if first.within:
        sentences.append("None is clear among everyone together.")
    elif slices:
        sentences.append(f"Among the slices, there is one for {words.some(slices)}.")
    if evidence.non_exempt and evidence.masked:
        names = [gap.name for gap in evidence.masked]
        sentences.append(f"There is masked bias for {listed(names)}.")
        sentences.append(words.both_ways(evidence.masked[0]))
    return [*sentences, _beyond_any_rule(evidence, words)]


def _at_stage(evidence: Evidence, words: Wording) -> list[str]:
    gap = evidence.found(evidence.passing)[0]
    return [
        f"Unexplained gap found at a stage{support(evidence.p_values)}, though none is clear at "
        "the end of the funnel.",
        f"Among those who reach the stage before, the gap in reaching {group_name(gap.within)} for "
        f"people with {words.who(gap.levels)}, against {words.peers}, is "
        f"{words.with_span(gap.unexplained)} points.",
    ]


def _lost_at(evidence: Evidence, gap: Gap, words: Wording) -> str:
    """The stages of a funnel at which the group has a gap, with their parts of this one."""
    named = [
        f"{group_name(stage.gap.within)} ({words.amount(stage.accounts_for.value, '+')})"
        for stage in evidence.stages
        if stage.gap.found and stage.gap.levels == gap.levels and not gap.within
    ]
    return only_if(named, f"The stages with a clear gap, and their parts of it: {listed(named)}.")


def _non_exempt(evidence: Evidence, words: Wording) -> list[str]:
    if evidence.tests:
        sentences = [_beyond_any_rule(evidence, words)]
        if evidence.p_values:
            least = p_text(min(evidence.p_values))
            sentences.append(f"No one group's gap to the reference is clear ({least}).")
        return sentences
    if not evidence.gaps:
        return ["Non-exempt bias found.", "No gap was measured."]
    sentences = ["Non-exempt bias found, though no group has a clear unexplained gap."]
    for gap in evidence.masked[:1]:
        if gap.goes_both_ways:
            sentences = ["Non-exempt bias found, in differences that cancel on average."]
        sentences.append(words.both_ways(gap))
        if evidence.contrast.source != "causal":
            sentences.append("That is more than noise would give.")
        if gap.masked_by:
            sentences.append(f"It comes through {first_few([*map(words.feature, gap.masked_by)])}.")
    return [*sentences, _ruled_out(evidence, words)]


def _cancelling(evidence: Evidence, words: Wording) -> list[str]:
    if evidence.tests is None:
        head = "No unexplained gap detected, but there are differences that cancel on average."
        return [head, words.both_ways(evidence.masked[0]), _ruled_out(evidence, words)]
    head = (
        f"No unexplained gap detected on average{support(evidence.p_values)}, but there are "
        "differences that may cancel:"
    )
    if critical := listed(evidence.contrast.critical):
        head += f" among people with the same {critical},"
    p_value = p_text(evidence.tests.conditional_p_value)
    return [head, f"the outcome does depend on the group ({p_value}).", _ruled_out(evidence, words)]


def _no_gap(evidence: Evidence, words: Wording) -> list[str]:
    head = f"No unexplained gap detected{support(evidence.p_values)}."
    return [head, _ruled_out(evidence, words)]


def _not_measured(evidence: Evidence, words: Wording) -> list[str]:
    tests = evidence.tests
    if tests is None:
        return ["No non-exempt bias is clear.", "No gap was measured."]
    sentences = [f"No non-exempt bias detected ({p_text(tests.p_value)})."]
    if tests.detectable is not None:
        sentences.append(
            "The smallest that this sample would show, four times in five, is about "
            f"{tests.detectable_people:,} decisions beyond what the critical features allow. Less "
            "than that is not ruled out."
        )
        if tests.driver:
            sentences.append("Nor is more, against one of the smaller groups.")
    else:
        sentences.append("Even a large bias could have gone unseen in this sample.")
    if evidence.contrast.critical and tests.conditional_p_value <= CANCELLING:
        sentences.append(
            f"Among people with the same {listed(evidence.contrast.critical)}, the decision does "
            f"depend on the group ({p_text(tests.conditional_p_value)})."
        )
    return [*sentences, "No gap was measured, as the favourable decision was not named."]


_FINDINGS = {
    Conclusion.GAP: _gap,
    Conclusion.STAGE: _at_stage,
    Conclusion.NON_EXEMPT: _non_exempt,
    Conclusion.IN_DOUBT: lambda *_: ["A gap is in doubt."],
    Conclusion.NOT_MEASURED: _not_measured,
    Conclusion.NOT_COMPARABLE: lambda *_: [
        "Nothing can be said of an unexplained gap, as nobody is comparable."
    ],
    Conclusion.CANCELLING: _cancelling,
    Conclusion.NO_GAP: _no_gap,
}


def _beyond_any_rule(evidence: Evidence, words: Wording) -> str:
    """What a table's test of Uni found."""
    if not (evidence.tests and evidence.non_exempt):
        return ""
    rates = "outcomes" if evidence.gaps and not words.scale.counted else "rates"
    finding = f"the groups' {rates} differ and no feature is critical"
    if critical := listed(evidence.contrast.critical):
        finding = f"no rule on {critical} alone could give these groups these {rates}"
    if evidence.tests.driver:
        finding += f", most clearly for {words.who(evidence.tests.driver)}"
    return f"Non-exempt bias found ({p_text(evidence.tests.p_value)}): {finding}."


def _ruled_out(evidence: Evidence, words: Wording) -> str:
    """What is ruled out for the group of which least is."""
    gaps = [gap for gap in evidence.gaps if gap.is_measured]
    source = evidence.contrast.source
    if evidence.suggestive:
        return (
            "Without adjusting for the number of comparisons there would be one for "
            f"{words.some(evidence.suggestive)}, so this does not clear the decisions."
        )
    if not gaps:
        return ""
    if source == "trained" and all(gap.unexplained.value == gap.moved == 0 for gap in gaps):
        outcome = "decision" if words.scale.counted else words.scale.output
        return f"Everyone who was tried got the same {outcome} as {words.peers}."
    widest = max(gaps, key=_reach)
    people = f"people with {words.who(widest.levels)}"
    if _reach(widest) == 0:
        where = "" if evidence.exact else " in the simulation"
        return f"The {words.scale.name} is the same{where} for each group as for {words.peers}."
    if math.isinf(_reach(widest)) or (words.scale.counted and _reach(widest) >= 1):
        return f"Too few {people}, or like them, were compared to rule out even a large gap."
    low, high = widest.unexplained.interval()
    proviso = " if the causal model is right" if source in ("causal", "posterior") else ""
    limits = (
        f"Against {words.peers}, the gap in the {words.scale.name} for {people} is "
        f"{words.amount(widest.unexplained.value, '+')}. One below {words.number(low, '+')} or "
        f"above {words.amount(high, '+')} is ruled out at 95%{proviso}, and anything between is "
        "not."
    )
    if len(gaps) > 1:
        limits += " The other groups' limits are no further from 0."
    return limits


def _reach(gap: Gap) -> float:
    return max(map(abs, gap.unexplained.interval()))


def _suspects(gap: Gap, words: Wording) -> list[str]:
    assert gap.held
    suspects = gap.held.suspects
    names = listed(suspects.names)
    sentences = [f"The gap for {words.some([gap])} passes through {names}."]
    if suspects.causes:
        sentences.append(
            f"The groups differ in {listed(suspects.causes)} only among people with the same "
            "critical features, as they would in a cause of those."
        )
    if suspects.functions:
        sentences.append(f"The critical features all but determine {listed(suspects.functions)}.")
    held = words.with_span(gap.held.unexplained)
    sentences.append(f"With {names} held, the gap is {held}, in {words.units}.")
    if not gap.found:
        sentences.append(f"It is a finding only if the group itself changes {names}.")
    return sentences


def _caveats(evidence: Evidence) -> list[str]:
    contrast = evidence.contrast
    sentences = []
    if unknown := [gap.name for gap in evidence.gaps if not gap.is_measured]:
        cause = (
            f"the critical features ({quoted(contrast.critical)}) give the group away, or too few "
            "people remain"
        )
        if contrast.imputed:
            cause = "the probabilities vary too little among people who are otherwise alike"
        elif contrast.source in ("causal", "posterior"):
            cause = "too few of its people were simulated"
        sentences.append(f"The unexplained gap of {quoted(unknown)} cannot be measured: {cause}.")
    sentences.append(extrapolation([*evidence.gaps, *evidence.found(evidence.slices)]))
    if evidence.tests and evidence.tests.banded and evidence.is_finding:
        sentences.append(
            f"That is with {quoted(evidence.tests.banded)} cut into bands. A rule that tells "
            "values apart within a band would look like this bias too."
        )
    if evidence.impossible:
        sentences.append(
            f"The estimates for {quoted(gap.name for gap in evidence.impossible)} lie outside 0% "
            "to 100%, so the probabilities do not meet the method's assumptions. Do not rely on "
            "these gaps."
        )
    return [*sentences, left_out(evidence.dropped)]


def extrapolation(gaps: Sequence[Gap]) -> str:
    """A caveat, if many of some group or slice have nobody to be compared with."""
    named = [
        f"{gap.unmatched:.0%} of {gap.name} in {group_name(gap.within)}".removesuffix(" in ")
        for gap in gaps
        if gap.is_measured and is_notable(gap.unmatched)
    ]
    if not named:
        return ""
    who = first_few(named, "many of {:,} more groups")
    return f"This is an extrapolation: {who} have almost nobody like them in the reference group."


def left_out(share: float) -> str:
    """A caveat, if many people were dropped."""
    if not is_notable(share):
        return ""
    return (
        f"This leaves out {share:.0%} of the people for a missing value. If what is missing "
        "depends on the decision, as a true outcome often does, that can hide bias or invent it."
    )


def too_few(people: int) -> str:
    """A caveat, if any people are withheld."""
    count = plural(people, "person is", "people are")
    return only_if(people, f"{count} left out, in groups too small to show or to test.")


def meaning(evidence: Evidence) -> str:
    """How the gap arises, and what it does and does not show."""
    words = Wording.of(evidence)
    gap = evidence.leading
    is_table = evidence.contrast.source == "table"
    size = ""
    if gap and gap.standardised:
        size = f"The unexplained gap is {abs(gap.standardised.value):.2f} of a standard deviation."
    if is_table and not evidence.contrast.critical:
        return size
    if gap is None:
        raw = evidence.largest_raw
        proviso = only_if(is_table, "That is exempt only if the business truly needs them.")
        return paragraph(words.parts(raw), proviso) if raw else ""
    sentences = [_carriers(evidence, gap, words), words.parts(gap)]
    if gap.goes_both_ways:
        sentences.append(words.both_ways(gap))
    if is_table:
        sentences.reverse()
        sentences.append(
            "The unexplained gap is not bias if it corrects a critical feature that is itself "
            "biased."
        )
    if evidence.tests and not evidence.non_exempt:
        sentences.append(
            "Some other rule on those features alone might give the same totals, so the strict "
            f"test for non-exempt bias does not settle it ({p_text(evidence.tests.p_value)})."
        )
    return paragraph(*sentences, size)


def _carriers(evidence: Evidence, gap: Gap, words: Wording) -> str:
    named = [
        f"{words.feature(proxy.feature)} ({words.amount(proxy.accounts_for.value, '+')})"
        for proxy in evidence.carriers(gap)[:_MOST_CARRIERS]
    ]
    if not named:
        return "No one feature's share of it is clear." if evidence.proxies else ""
    if evidence.contrast.source == "table":
        return f"Of the other columns, {named[0]} accounts for most."
    return f"Most clearly, the gap passes through {listed(named)}."
