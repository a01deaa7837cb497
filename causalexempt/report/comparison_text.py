"""Two models' gaps on the same people, as text."""

import math

from causalexempt.report import charts
from causalexempt.report.document import Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import (
    Wording,
    adjusted,
    dropped,
    extrapolated,
    is_borderline,
    p_text,
)
from causalexempt.report.phrases import CHOICE, FINGERPRINT, listed
from causalexempt.results.comparison import DecisionComparison
from causalexempt.results.uncertainty import LEVEL

METHOD = (
    "Method: each gap is the group less comparable people of the reference. The interval of the "
    "change is paired, so it uses the fact that both outputs are of the same people."
)


@document.register
def _comparison(result: DecisionComparison) -> Document:
    changes = result.details.changes
    rows = [(own.first.name, own.first.unexplained, own.second.unexplained) for own in changes]
    caption = "Each group's unexplained gap under each output, with 95% intervals."
    chart = charts.pairs(caption, wording(result), rows, result.outputs)
    return Document(
        title=f"{title(result)} ({result.people:,} people)",
        finding=[verdict(result)],
        sections=[Section("The figures", [table(result), METHOD], [chart])],
        notes=result.notes,
        limits=[CHOICE],
        critical=result.critical,
        settings=fields_of(
            result, "protected", "outputs", "critical", "reference", "people", "dropped", "seed"
        )
        | {FINGERPRINT: result.fingerprint},
    )


def title(result: DecisionComparison) -> str:
    exempting = listed(result.critical) or "nothing"
    return (
        f"{result.outputs[1]} against {result.outputs[0]} by {listed(result.protected)}, exempting "
        f"{exempting}"
    )


def wording(result: DecisionComparison) -> Wording:
    estimates = [own.first.unexplained for own in result.details.changes]
    return Wording.of(
        result.details.scale, result.protected, result.critical, result.reference, estimates
    )


def verdict(result: DecisionComparison) -> str:
    words, (first, second) = wording(result), result.outputs
    known = [own for own in result.details.changes if not math.isnan(own.p_adjusted)]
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
    sentences += extrapolated([one.first for one in known])
    if unknown := [one.first.name for one in result.details.changes if math.isnan(one.p_adjusted)]:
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
        for own in result.details.changes
    ]
    return Table(
        [", ".join(result.protected), "size", *result.outputs, "change (95%)"], rows, ".gaps"
    )
