"""A search for a less discriminatory alternative, in words and tables."""

from __future__ import annotations

from collections.abc import Sequence

from causalexempt.errors import quoted
from causalexempt.estimates.intervals import LEVEL
from causalexempt.report.document import Document, Section, Table
from causalexempt.report.phrases import CHOICE, FINGERPRINT, exempting, listed
from causalexempt.report.verdict import extrapolation
from causalexempt.report.wording import Wording
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.candidate import Candidate
from causalexempt.results.frontier import UNEXPLAINED, Frontier
from causalexempt.results.frontier import chart as search_plot
from causalexempt.results.frontier.scores import ScoreWording


def search_document(result: Frontier) -> Document:
    return result._document(
        f"Search for an alternative by {listed(result.protected)}, {exempting(result.critical)}",
        ("estimator", "measure", "scoring", "max_loss", "selection_rate", "test_size"),
        finding=finding(result),
        sections=sections(result),
        limits=[
            "A search can show that an alternative exists, and never that there is none.",
            CHOICE,
        ],
        facts={FINGERPRINT: result.fingerprint},
    )


def wording(result: Frontier) -> Wording:
    gaps = [own.unexplained for own in result.candidates[0].details.ranked_gaps]
    return Wording(result.contrast, gaps)


def verdict(result: Frontier) -> str:
    return " ".join(finding(result))


def finding(result: Frontier) -> list[str]:
    found = _of_gaps(result) if result.measure == UNEXPLAINED else [_of_bits(result)]
    return [found[0], *_doubts(result), *found[1:]]


def _of_gaps(result: Frontier) -> list[str]:
    words, scores = wording(result), ScoreWording.of(result)
    baseline, best, better = result.candidates[0], result.best(), result.better
    allowed = f"the loss allowed, {scores.amount(result.max_loss)} of {scores.name}"
    assert baseline.details.worst is not None
    start = (
        f"The baseline's {scores.name} is {scores.level(baseline.score)}. For people with "
        f"{words.who(baseline.details.worst.levels)}, its unexplained gap against {words.peers} is "
        f"{words.number(baseline.details.worst.unexplained.value, '+')} (95% interval "
        f"{words.span(baseline.details.worst.unexplained)}), in {words.units}."
    )
    tried = f"among the {len(result.candidates) - 1} that were tried"
    if better:
        head = f"A less discriminatory alternative was found {tried}."
    elif best is not baseline:
        head = (
            "A model with a smaller unexplained gap was found, but its loss of score is not shown "
            f"to be within {allowed}."
        )
    else:
        head = f"No less discriminatory alternative was found {tried}."
    found = [f"{head} {start}"]
    if not (better or best is not baseline or result.interval(baseline.name)[0] > 0):
        group = (
            f"{baseline.details.worst.size:,.0f} with {words.who(baseline.details.worst.levels)}"
        )
        return [
            *found,
            f"The held-out people, who include {group}, do not show that the baseline has a gap to "
            "remove. More people might.",
        ]
    found.append(_choice(result, chosen := result.chosen(result.max_loss) or baseline, allowed))
    if better and chosen not in better:
        found.append(
            f"Allowing for the number tried, {better[0].name!r} is shown to have a smaller gap "
            f"within {allowed}. {_against_baseline(result, better[0])}"
        )
    level = 1 - LEVEL / max(len(result.candidates) - 1, 1)
    dearer = [one for one in result.comparable if result.is_less_biased(one, level)]
    if (
        best is baseline
        and (one := max(dearer, key=lambda x: x.score, default=chosen)) is not chosen
    ):
        found.append(
            f"Of those with a clearly smaller gap, {one.name!r} scores highest. "
            f"{_against_baseline(result, one)}"
        )
    return found


def _choice(result: Frontier, chosen: Candidate, allowed: str) -> str:
    if chosen is result.candidates[0]:
        return f"On the training folds, no candidate had a smaller gap within {allowed}."
    if not result.is_less_biased(chosen, 1 - LEVEL):
        status = "So its gap is not shown to be smaller."
    elif chosen.interval("score_change")[1] < -result.max_loss:
        status = f"That is beyond {allowed}."
    else:
        status = (
            f"That {'is' if chosen in result.better else 'is not'} shown to be within {allowed}."
        )
    return f"The training folds chose {chosen.name!r}. {_against_baseline(result, chosen)} {status}"


def _against_baseline(result: Frontier, one: Candidate) -> str:
    words, scores = wording(result), ScoreWording.of(result)
    assert one.details.worst is not None
    assert one.details.size_change is not None
    gap = (
        "gap"
        if len(one.details.ranked) == 1
        else f"largest gap, for {words.who(one.details.worst.levels)},"
    )
    sentences = [
        f"On the held-out people its {gap} is {words.with_span(one.details.worst.unexplained)}, so "
        f"the size changes by {words.with_span(one.details.size_change)}."
    ]
    first = result.candidates[0].details.worst
    change = next(own for own in one.details.changes if own.first == first)
    size, rows = change.first.size, (change.second, change.first)
    who = f"the {size:,.0f} with {words.who(change.first.levels)}"
    if result.details.scale.counted:
        after, before = (f"{own.observed.value * size:,.0f}" for own in rows)
        sentences.append(
            f"Of {who}, {after} get {result.details.scale.decision}, where the baseline gave it to "
            f"{before}."
        )
        if result.selection_rate is None:
            everyone = result.candidates[0].selected
            sentences.append(f"Of everyone, {one.selected:.1%} do, where {everyone:.1%} did.")
    else:
        after, before = (words.level(own.observed.value) for own in rows)
        sentences.append(
            f"For {who}, the {result.details.scale.name} goes from {before} to {after}."
        )
    sentences.append(
        f"Its {scores.name} is {scores.level(one.score)}, a change of "
        f"{scores.amount(one.details.score_change.value, '+')} "
        f"({scores.span(one.details.score_change)})."
    )
    return " ".join(sentences)


def _of_bits(result: Frontier) -> str:
    scores, first, best = ScoreWording.of(result), result.candidates[0], result.best()
    least, within = result.frontier[0], f"within {scores.amount(result.max_loss)} of that"
    sentences = [
        f"The baseline's {scores.name} is {scores.level(first.score)}, with "
        f"{result.bias(first):.4f} bits of bias ({result.measure})."
    ]
    if best is first:
        sentences.append(f"No model {within} has clearly less bias.")
    else:
        sentences.append(
            f"The least biased {within} is {best.name}: {scores.level(best.score)}, with "
            f"{result.bias(best):.4f} bits."
        )
        if not result.is_less_biased(best, 1 - LEVEL):
            sentences.append("Their intervals overlap.")
    sentences.append(
        f"The least bias of all is {result.bias(least):.4f} bits, by {least.name}, at "
        f"{scores.level(least.score)}."
    )
    return " ".join(sentences)


def _doubts(result: Frontier) -> list[str]:
    doubts = []
    for name in result.suspected:
        doubts.append(
            f"Do not rely on the scores yet. As given, {name!r} scores clearly higher than its own "
            "settings fitted to the training people, so it may have seen the held-out people. If "
            "it has, pass it unfitted (--refit), or name new people in held_out= (--test)."
        )
    if result.test_size and (
        fitted := [n for n in result.given_fitted if n not in result.suspected]
    ):
        doubts.append(
            f"This takes it that no model that came fitted ({quoted(fitted)}) was trained on this "
            "table. If one was, pass it unfitted (--refit), or name new people in held_out= "
            "(--test)."
        )
    doubts += _off_rate(result, result.candidates[:1])
    gaps = result.candidates[0].details.ranked_gaps if result.measure == UNEXPLAINED else []
    return [*doubts, *filter(None, [extrapolation(gaps)])]


def _off_rate(result: Frontier, candidates: Sequence[Candidate]) -> list[str]:
    rate = result.selection_rate
    return [
        f"Tied scores make {one.name!r} select {one.selected:.1%} and not {rate:.1%}, so that "
        "comparison is not like with like."
        + ("" if one in result.comparable else " It is left out of the choice.")
        for one in dict.fromkeys(candidates)
        if result.misses_rate(one)
    ]


def sections(result: Frontier) -> list[Section]:
    failed = [f"{name!r} failed: {why}" for name, why in result.failures.items()]
    remarks = [*failed, *_kinds(result), *_off_rate(result, result.candidates)]
    found = [
        Section(
            "What was tried",
            [_candidates(result), *remarks],
            [search_plot.chart(result, wording(result))],
        )
    ]
    if result.measure == UNEXPLAINED and (best := result.best()) is not result.candidates[0]:
        found.append(Section(f"Each group under {best.name!r}", [_groups(result, best)]))
    rows = [(name, *(f"{count:,}" for count in own)) for name, own in result.sizes.items()]
    people = Table((", ".join(result.protected), "trained and chosen on", "held out"), rows)
    return [
        *found,
        Section("On which people, and how the choice was made", [people, _method(result)]),
    ]


def _candidates(result: Frontier) -> Table:
    words, scores = wording(result), ScoreWording.of(result)
    by_gap, marks = result.measure == UNEXPLAINED, {one: list[str]() for one in result.candidates}
    for one in result.better:
        marks[one].append("better")
    if by_gap and (chosen := result.chosen(result.max_loss)) is not None:
        marks[chosen].append("chosen")
    elif not by_gap:
        for one in result.frontier:
            marks[one].append("frontier")
    rows = []
    for one in result.candidates:
        change = (
            f"{scores.number(one.details.score_change.value, '+')} "
            f"({scores.span(one.details.score_change)})"
        )
        if by_gap and one.details.worst is not None:
            bias = words.with_span(one.details.worst.unexplained)
        else:
            bias = "{:.4f} ({:.4f} to {:.4f})".format(result.bias(one), *result.interval(one.name))
        change = "" if one is result.candidates[0] else change
        share = [] if one.selected is None else [f"{one.selected:.1%}"]
        name = f"{one.name} ({', '.join(marks[one])})" if marks[one] else one.name
        rows.append((name, bias, scores.level(one.score), change, *share))
    selected = ["selects"] if result.details.scale.counted else []
    gap = "gap" if len(result.candidates[0].details.ranked) == 1 else "largest gap"
    return Table(
        ("model", f"{gap if by_gap else 'bits'} (95%)", scores.name, "change (95%)", *selected),
        rows,
    )


def _groups(result: Frontier, best: Candidate) -> Table:
    words = wording(result)
    rows = [
        (
            own.first.name,
            words.number(own.first.unexplained.value, "+"),
            words.with_span(own.second.unexplained),
            words.with_span(own.change),
        )
        for own in best.details.changes
    ]
    return Table(
        (", ".join(result.protected), "baseline's gap", "its gap (95%)", "change (95%)"), rows
    )


def _kinds(result: Frontier) -> list[str]:
    kinds = {
        "refitting": "'refitted' is the baseline's settings, fitted to the training people.",
        "reweighting": (
            "A reweighted model is the same estimator, trained on labels that are weighted against "
            "the gap. 100% is the weighting that came nearest to closing it on the training folds."
        ),
        "dropping": (
            "Features are dropped in order of how much of the baseline's gap they account for. "
            "Everyone is given the commonest value of each."
        ),
    }
    used = {one.penalty for one in result.candidates}
    said = " ".join(text for kind, text in kinds.items() if kind in used)
    return [said] if said else []


def _method(result: Frontier) -> str:
    sentences = [f"Every figure is from the {result.people:,} held-out people."]
    if result.measure == UNEXPLAINED:
        sentences.append(
            "They had no part in the choice: by cross-validation on the others, it is the model "
            "with the smallest gap among those within the loss allowed. Gaps within one standard "
            "error of 0 count as equal, and the higher score decides. Changes are paired. A model "
            "is called better if their intervals show a smaller gap and a loss within that limit."
        )
    else:
        is_table = isinstance(result.candidates[0].audit, DataAudit)
        audited = (
            "their decisions, which cannot show masked bias" if is_table else "the causal model"
        )
        sentences = [
            f"The score is on {result.people:,} held-out people, and bias by an audit of "
            f"{audited}.",
            "The best of many looks a little better than it is, so confirm it on new people.",
        ]
    if result.selection_rate is not None:
        sentences.append(
            f"Each model's threshold, the baseline's too, is set to select "
            f"{result.selection_rate:.1%} of the held-out people."
        )
    if result.given_fitted and not result.test_size:
        sentences.append(
            "What came fitted is taken not to have seen the held-out people: "
            f"{quoted(result.given_fitted)}."
        )
    return " ".join(sentences)
