"""The finding of a table's audit, in the words that open it."""

import math
from collections.abc import Sequence

from causalexempt.errors import quoted
from causalexempt.report.gap_text import (
    Wording,
    adjusted,
    described,
    dropped,
    extrapolated,
    is_borderline,
    is_clear,
    p_text,
)
from causalexempt.report.phrases import listed
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.gaps import DIRECT, TableGap
from causalexempt.results.model_audit import ModelAudit
from causalexempt.results.uncertainty import CANCELLING, LEVEL

RowAudit = DataAudit | ModelAudit
BORDERLINE = (
    "The evidence is borderline: a slightly different sample or method could give the "
    "other verdict."
)


def wording(result: DataAudit) -> Wording | None:
    if result.tables.scale is None:
        return None
    estimates = [own for row in result.tables.gaps for own in (row.unexplained, row.gap)]
    return Wording.of(
        result.tables.scale, result.protected, result.critical, result.reference, estimates
    )


def verdict(result: DataAudit) -> str:
    return " ".join([*finding(result), *caveats(result)])


def finding(result: DataAudit) -> list[str]:
    words, rows = wording(result), [*result.tables.gaps, *result.tables.slices]
    tested = [row.p_adjusted for row in rows if not math.isnan(row.p_adjusted)]
    least = min([*tested, 1.0 if result.p_value is None else result.p_value])
    if words and any(row.found for row in rows):
        head = f"Unexplained gap found ({p_text(min(tested))}{adjusted(len(tested))})."
        sentences = [head, *gaps_found(result, words), *_unique(result)]
    elif _has_unique(result):
        sentences = _unique(result)
        if tested:
            sentences.append(
                f"No one group's gap to the reference is clear ({p_text(min(tested))})."
            )
    elif words and tested:
        p = f"{p_text(min(tested))}{adjusted(len(tested))}"
        sentences = [
            _cancelling(result, p) or f"No unexplained gap detected ({p}).",
            *ruled_out(result, words),
        ]
    elif words:
        sentences = ["Nothing can be said of an unexplained gap, as nobody is comparable."]
    else:
        sentences = _no_unique(result)
    if is_borderline(least):
        sentences.append(BORDERLINE)
    return sentences


def leading(result: RowAudit) -> TableGap | None:
    """The clearest gap that was found among everyone."""
    found = [row for row in result.tables.gaps if row.found]
    return min(found, key=lambda row: (row.unexplained.p_value, -abs(row.people)), default=None)


def _has_unique(result: DataAudit) -> bool:
    return result.p_value is not None and result.p_value <= LEVEL


def gaps_found(result: RowAudit, words: Wording) -> list[str]:
    sentences, slices = [], [row for row in result.tables.slices if row.found]
    if (first := leading(result)) is not None:
        sentences += [f"{words.statement(first)}.", words.total(first)]
        if others := [row for row in result.tables.gaps if row.found and row is not first]:
            sentences.append(f"There is also a gap for {_some(words, others, result)}.")
        if slices:
            sentences.append(f"Among the slices, there is one for {_some(words, slices, result)}.")
        return sentences
    first, *others = sorted(slices, key=lambda row: row.unexplained.p_value)
    statement = words.statement(first)
    sentences.append(
        f"Where {described(result.by, first.within)}, {statement[0].lower()}{statement[1:]}."
    )
    sentences.append(words.total(first))
    if others:
        sentences.append(f"There is also a gap for {_some(words, others, result)}.")
    return [*sentences, "None is clear among everyone together."]


def _some(words: Wording, rows: Sequence[TableGap], result: RowAudit) -> str:
    return words.some(sorted(rows, key=lambda row: row.unexplained.p_value), result.by)


def _unique(result: DataAudit) -> list[str]:
    if result.p_value is None or not _has_unique(result):
        return []
    rates = "outcomes" if result.tables.scale and not result.tables.scale.counted else "rates"
    rule = f"no rule on {listed(result.critical)} alone could give these groups these {rates}"
    if not result.critical:
        rule = f"the groups' {rates} differ and no feature is critical"
    if result.details.driver is not None and len(result.tables.groups) > 2:
        levels = result.tables.groups[result.details.driver].levels
        rule += f", most clearly for {described(result.protected, levels)}"
    return [f"Non-exempt bias found ({p_text(result.p_value)}): {rule}."]


def _cancelling(result: DataAudit, p: str) -> str | None:
    if (
        (p_value := result.conditional_p_value) is None
        or p_value > CANCELLING
        or _suggestive(result)
    ):
        return None
    among = f"among people with the same {listed(result.critical)}, " if result.critical else ""
    return (
        f"No unexplained gap detected on average ({p}), but there are differences that may cancel: "
        f"{among}the outcome does depend on the group ({p_text(p_value)})."
    )


def _suggestive(result: RowAudit) -> list[TableGap]:
    """Gaps that would be found if there were no others to adjust for."""
    return [row for row in result.tables.gaps if row.unexplained.p_value <= LEVEL]


def ruled_out(result: RowAudit, words: Wording) -> list[str]:
    if alone := _suggestive(result):
        return [
            f"Without that adjustment there would be one for {_some(words, alone, result)}, so "
            "this does not clear the decisions."
        ]
    rows = [row for row in result.tables.gaps if not math.isnan(row.unexplained.value)]
    return words.widest_limits(rows) if rows else []


def _no_unique(result: DataAudit) -> list[str]:
    assert result.p_value is not None
    power = "Even a large bias could have gone unseen in this sample."
    if result.detectable is not None:
        power = (
            f"The smallest that this sample would show, four times in five, is about "
            f"{result.detectable:.2g} bits: {result.detectable_people:,} decisions beyond what "
            "the critical features allow. Less than that is not ruled out."
        )
        if len(result.tables.groups) > 2:
            power += " Nor is more, against one of the smaller groups."
    sentences = [f"No non-exempt bias detected ({p_text(result.p_value)}).", power]
    if result.critical and (p_value := result.conditional_p_value or 0.0) <= CANCELLING:
        sentences.append(
            f"Among people with the same {listed(result.critical)}, the decision does depend on "
            f"the group ({p_text(p_value)})."
        )
    return [*sentences, "No gap was measured, as the favourable decision was not named."]


def caveats(result: RowAudit) -> list[str]:
    """What could overturn the verdict, and so is part of it."""
    found, rows = [], [*result.tables.gaps, *(row for row in result.tables.slices if row.found)]
    source = quoted(result.critical)
    if unknown := [row.name for row in result.tables.gaps if math.isnan(row.unexplained.value)]:
        cause = f"the critical features ({source}) give the group away, or too few people remain"
        if result.tables.imputed:
            cause = "the probabilities vary too little among people who are otherwise alike"
        found.append(f"The unexplained gap of {quoted(unknown)} cannot be measured: {cause}.")
    found += extrapolated(rows)
    if isinstance(result, DataAudit) and _is_banded_finding(result, rows):
        found.append(
            f"That is with {quoted(result.details.banded)} cut into bands. A rule that tells "
            "values apart within a band would look like this bias too."
        )
    if result.tables.imputed and (
        odd := [row.name for row in result.tables.gaps if _is_impossible(row, result)]
    ):
        found.append(
            f"The estimates for {quoted(odd)} lie outside 0% to 100%, so the probabilities do not "
            "meet the method's assumptions. Do not rely on these gaps."
        )
    return [*found, *dropped(result.dropped, result.people or 0), *result.tables.caveats]


def _is_banded_finding(result: DataAudit, rows: Sequence[TableGap]) -> bool:
    return bool(result.details.banded) and (_has_unique(result) or any(row.found for row in rows))


def _is_impossible(row: TableGap, result: RowAudit) -> bool:
    """Whether a share is outside its range by more than its error."""
    beyond = max(abs(own - 0.5) - 0.5 for own in (row.observed, row.expected))
    return bool(
        result.tables.scale and result.tables.scale.counted and beyond > row.unexplained.error
    )


def meaning(result: DataAudit) -> list[str]:
    """How the gap arises, and what it does and does not show."""
    words, first = wording(result), leading(result)
    if words is None or not result.critical:
        return []
    if first is None:
        return _without_gap(result, words)
    sentences = [
        f"The raw gap is {words.amount(first.gap.value, '+')}, and the critical features account "
        f"for {words.amount(first.explained.value, '+')}.",
        *_main_proxy(result, words, first),
        "The unexplained gap is not bias if it corrects a critical feature that is itself biased.",
    ]
    if result.p_value is not None and not _has_unique(result):
        sentences.append(
            f"Some other rule on those features alone might give the same totals, so the strict "
            f"test for non-exempt bias does not settle it ({p_text(result.p_value)})."
        )
    return sentences


def _without_gap(result: DataAudit, words: Wording) -> list[str]:
    clear = [
        row for row in result.tables.gaps if row.gap.p_value * len(result.tables.gaps) <= LEVEL
    ]
    row = max(clear, key=lambda row: abs(row.gap.value), default=None)
    if row is None or math.isnan(row.explained.value):
        return []
    return [
        f"The raw gap for {words.who(row.levels)} is {words.amount(row.gap.value, '+')}. "
        f"Differences in {listed(result.critical)} account for "
        f"{words.amount(row.explained.value, '+')}, which is exempt only if the business truly "
        "needs them."
    ]


def _main_proxy(result: DataAudit, words: Wording, row: TableGap) -> list[str]:
    own = [
        one for one in result.tables.proxies if one.levels == row.levels and one.feature != DIRECT
    ]
    sign = math.copysign(1, row.unexplained.value)
    top = max(own, key=lambda one: sign * one.accounts_for.value, default=None)
    if top is None or not (sign * top.accounts_for.value > 0 and is_clear(top.accounts_for)):
        return []
    return [
        f"Of the other columns, {top.feature} accounts for most: "
        f"{words.amount(top.accounts_for.value, '+')}."
    ]
