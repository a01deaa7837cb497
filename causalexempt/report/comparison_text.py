"""Two models' gaps on the same people, as text."""

import math

from causalexempt.report.gap_text import (
    EXTRAPOLATED,
    Wording,
    adjusted,
    dropped,
    is_borderline,
    p_text,
)
from causalexempt.report.layout import Page, Table, describe, listed, notes, paragraph
from causalexempt.results.comparison import DecisionComparison
from causalexempt.results.uncertainty import LEVEL

METHOD = (
    "Method: each gap is the group less comparable people of the reference. The interval of the "
    "change is paired, so it uses the fact that both outputs are of the same people."
)


@describe.register
def _describe(result: DecisionComparison) -> Page:
    head = paragraph(title(result), f"({result.people:,} people)")
    return Page(head, paragraph(verdict(result)), table(result), paragraph(METHOD), *notes(result))


def title(result: DecisionComparison) -> str:
    exempting = listed(result.critical) or "nothing"
    return (
        f"{result.outputs[1]} against {result.outputs[0]} by {listed(result.protected)}, exempting "
        f"{exempting}"
    )


def wording(result: DecisionComparison) -> Wording:
    estimates = [own.first.unexplained for own in result._changes]
    return Wording.of(result._scale, result.protected, result.critical, result.reference, estimates)


def verdict(result: DecisionComparison) -> str:
    words, (first, second) = wording(result), result.outputs
    known = [own for own in result._changes if not math.isnan(own.p_adjusted)]
    if not known:
        return "Nothing can be said of a change, as nobody is comparable."
    own = min(known, key=lambda own: own.change.p_value)
    head = "Change found" if own.p_adjusted <= LEVEL else "No change detected"
    before, after = (words.amount(row.unexplained.value, "+") for row in (own.first, own.second))
    sentences = [
        f"{head} in the unexplained gap ({p_text(own.p_adjusted)}{adjusted(len(known))}).",
        f"For people with {words.who(own.first.levels)}, against {words.peers}, it is {before} "
        f"with {first} and {after} with {second}: a change of "
        f"{words.amount(own.change.value, '+')} (95% interval {words.span(own.change)}).",
    ]
    if others := [one.first.name for one in known if one.p_adjusted <= LEVEL and one is not own]:
        sentences.append(f"It also changes for {listed(others)}.")
    if is_borderline(own.p_adjusted):
        sentences.append("The evidence is borderline.")
    if thin := [one.first.name for one in known if one.first.unmatched > EXTRAPOLATED]:
        sentences.append(
            f"Many of {listed(thin)} have nobody comparable, so that is an extrapolation."
        )
    if unknown := [one.first.name for one in result._changes if math.isnan(one.p_adjusted)]:
        sentences.append(f"The change cannot be measured for {listed(unknown)}.")
    sentences += dropped(result.dropped, result.people)
    return " ".join(sentences)


def table(result: DecisionComparison) -> Table:
    words = wording(result)
    rows = [
        [
            own.first.name,
            f"{own.first.size:,.0f}",
            *(words.number(row.unexplained.value, "+") for row in (own.first, own.second)),
            words.with_span(own.change),
        ]
        for own in result._changes
    ]
    return Table([", ".join(result.protected), "size", *result.outputs, "change (95%)"], rows)
