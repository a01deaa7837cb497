"""The finding of a trained model's audit, in the words that open it."""

import math
from collections.abc import Sequence

from causalexempt.report import verdict as of_rows
from causalexempt.report.gap_text import Wording, adjusted, is_borderline, is_clear, p_text
from causalexempt.report.phrases import first_few, listed
from causalexempt.results.gaps import DIRECT, OTHERS, TableGap, TwinGap
from causalexempt.results.model_audit import ModelAudit

_MOST_PROXIES = 3


def wording(result: ModelAudit) -> Wording:
    assert result.tables.scale is not None
    estimates = [gap for row in result.tables.gaps for gap in (row.unexplained, row.gap)]
    held = (*result.critical, *result.confounders)
    return Wording.of(
        result.tables.scale, result.protected, held, result.reference, estimates, twins=True
    )


def twin_gaps(result: ModelAudit) -> list[TwinGap]:
    return [row for row in result.tables.gaps if isinstance(row, TwinGap)]


def verdict(result: ModelAudit) -> str:
    return " ".join([*_finding(result), *of_rows.caveats(result)])


def _finding(result: ModelAudit) -> list[str]:
    words = wording(result)
    rows = [*result.tables.gaps, *result.tables.slices]
    tested = [row.p_adjusted for row in rows if not math.isnan(row.p_adjusted)]
    if not tested:
        return ["Nothing can be said of an unexplained gap, as nobody is comparable."]
    evidence = f"{p_text(min(tested))}{adjusted(len(tested))}"
    masked = [row for row in twin_gaps(result) if row.masked_by]
    in_doubt = [row for row in rows if row.held and row.held.found_without and not row.found]
    if any(row.found for row in rows):
        sentences = [f"Unexplained gap found ({evidence}).", *of_rows.gaps_found(result, words)]
        if masked:
            sentences.append(f"There is masked bias for {listed([row.name for row in masked])}.")
    elif masked:
        first = max(masked, key=lambda row: row.size * (row.raised.value + row.lowered.value))
        sentences = [
            "Non-exempt bias found, though no group has a clear unexplained gap.",
            words.both_ways(first),
            "That is more than noise would give.",
            f"It comes through {_named(result, first.masked_by)}.",
            f"The mean gap is {words.with_span(first.unexplained)}, in {words.units}.",
        ]
    elif in_doubt:
        sentences = ["A gap is in doubt."]
    else:
        sentences = [f"No unexplained gap detected ({evidence}).", *_ruled_out(result, words)]
    held = [row for row in in_doubt or rows if row.held and row.held.found_without]
    sentences += _causes(result, words, held[0]) if held else []
    if is_borderline(min(tested)):
        sentences.append(of_rows.BORDERLINE)
    return sentences


def _ruled_out(result: ModelAudit, words: Wording) -> list[str]:
    if all(row.unexplained.value == row.lowered.value == 0 for row in twin_gaps(result)):
        outcome = "decision" if words.scale.counted else words.scale.output
        return [f"Everyone who was tried got the same {outcome} as {words.peers}."]
    return of_rows.ruled_out(result, words)


def _causes(result: ModelAudit, words: Wording, row: TableGap) -> list[str]:
    assert row.held is not None
    suspects = row.held.suspects
    names = listed(suspects.names)
    sentences = [f"The gap for {words.some([row], result.by)} passes through {names}."]
    if suspects.causes:
        sentences.append(
            f"The groups differ in {listed(suspects.causes)} only among people with the same "
            "critical features, as they would in a cause of those."
        )
    if suspects.functions:
        sentences.append(f"The critical features all but determine {listed(suspects.functions)}.")
    held = row.held.unexplained
    sentences.append(f"With {names} held, the gap is {words.with_span(held)}, in {words.units}.")
    if not row.found:
        sentences.append(f"It is a finding only if the group itself changes {names}.")
    return sentences


def meaning(result: ModelAudit) -> list[str]:
    """How the gap arises."""
    words = wording(result)
    rows = twin_gaps(result)
    first = of_rows.leading(result)
    if not isinstance(first, TwinGap):
        clear = [row for row in rows if is_clear(row.gap, len(rows))]
        clear = [row for row in clear if not math.isnan(row.explained.value)]
        if not clear:
            return []
        largest = max(clear, key=lambda row: abs(row.gap.value))
        return words.parts(largest, result.critical, result.confounders)
    sentences = _carriers(result, words, first)
    sentences += words.parts(first, result.critical, result.confounders)
    if is_clear(first.raised) and is_clear(first.lowered):
        sentences.append(words.both_ways(first))
    return sentences


def _named(result: ModelAudit, features: Sequence[str]) -> str:
    names = {DIRECT: f"the use of {listed(result.protected)} itself", OTHERS: "many small features"}
    return first_few([names.get(feature, feature) for feature in features])


def _carriers(result: ModelAudit, words: Wording, row: TwinGap) -> list[str]:
    shares = [proxy for proxy in result.tables.proxies if proxy.levels == row.levels]
    clear = [
        proxy
        for proxy in shares
        if proxy.accounts_for.value * row.unexplained.value > 0
        and is_clear(proxy.accounts_for, len(result.features))
    ]
    clear.sort(key=lambda proxy: -abs(proxy.accounts_for.value))
    named = [
        f"{_named(result, [proxy.feature])} ({words.amount(proxy.accounts_for.value, '+')})"
        for proxy in clear[:_MOST_PROXIES]
    ]
    if named:
        return [f"Most clearly, the gap passes through {listed(named)}."]
    return ["No one feature's share of it is clear."] if shares else []
