"""The finding of a model's audit, in the words that open it."""

import math
from dataclasses import replace

from causalexempt.report.gap_text import Wording, described, is_clear
from causalexempt.report.phrases import POOR_FIT, first_few, listed, percent
from causalexempt.results.audit import Audit, ModelAudit, PosteriorAudit
from causalexempt.results.gaps import DIRECT, ModelGap, TableGap
from causalexempt.results.groups import TINY
from causalexempt.results.uncertainty import LEVEL

_MOST_PROXIES = 3


def wording(result: Audit) -> Wording | None:
    if result.details.scale is None:
        return None
    estimates = [own for row in result.details.gaps for own in (row.unexplained, row.gap)]
    roles = result.protected, result.critical, result.reference
    return Wording.of(result.details.scale, *roles, estimates, twins=True)


def verdict(result: Audit) -> str:
    return " ".join([*finding(result), *caveats(result)])


def found(result: Audit) -> list[ModelGap]:
    """The groups with a clear unexplained gap, those where it comes to most people first."""
    rows = [row for row in _trusted(result) if is_clear(row.unexplained, len(result.details.gaps))]
    return sorted(rows, key=lambda row: -abs(row.people))


def _trusted(result: Audit) -> list[ModelGap]:
    missed = {row.levels for row in _in_their_place(result)}
    return [row for row in result.details.gaps if row.levels not in missed]


def _in_their_place(result: Audit) -> list[TableGap]:
    """The real rows' gaps for the groups that a fit gets wrong, those of most people first."""
    rows = (
        [own for own in result.details.real if own.name in result.details.missed]
        if isinstance(result, ModelAudit)
        else []
    )
    return sorted(rows, key=lambda row: -abs(row.people))


def has_non_exempt(result: Audit) -> bool:
    """Noise in a fit gives bits too. So a posterior's Uni must stand clear of its own spread."""
    if isinstance(result, PosteriorAudit):
        doubt = (
            result.posterior_sd["visible_non_exempt"]
            + result.simulation_error["visible_non_exempt"]
        )
        return result.interval("visible_non_exempt")[0] > doubt
    return result.non_exempt > 0 and result.interval("non_exempt")[0] > 0


def finding(result: Audit) -> list[str]:
    words, bits = wording(result), has_non_exempt(result)
    if words is None:
        head = "Non-exempt bias found." if bits else "No non-exempt bias is clear."
        return [head, "No gap was measured."]
    real, alike = (
        _in_their_place(result),
        replace(words, twins=False, critical=(*result.confounders, *result.critical)),
    )
    clear: list[ModelGap | TableGap] = [*(row for row in real if row.found), *found(result)]
    if clear:
        first, *others = clear
        own, where = (alike, ", on the real rows") if isinstance(first, TableGap) else (words, "")
        sentences = [f"Unexplained gap found{where}.", f"{own.statement(first)}."]
        sentences += [own.total(first)] if isinstance(first, TableGap) or first.count else []
        if others:
            sentences.append(f"There is also a gap for {words.some(others)}.")
        return sentences
    if measured := [row for row in real if math.isfinite(row.unexplained.error)]:
        return ["No unexplained gap detected on the real rows.", alike.ruled_out(measured[0])]
    if real:
        return ["Nothing can be said of an unexplained gap, as the fit misses the real rows."]
    if mixed := [row for row in result.details.gaps if _goes_both_ways(result, row)]:
        row = max(mixed, key=lambda row: row.size * min(row.raised.value, row.lowered.value))
        head = "Non-exempt bias found, in" if bits else "No unexplained gap detected, but there are"
        sentences = [f"{head} differences that cancel on average.", _both_ways(words, row)]
        if isinstance(result, PosteriorAudit) and not bits:
            sentences[0] = (
                "No unexplained gap detected, but in the fitted model some differences cancel."
            )
            sentences.append("A small share each way can be only the noise of the fit.")
        return [*sentences, *_ruled_out(result, words)]
    if bits:
        return [
            "Non-exempt bias found, though no group has a clear unexplained gap.",
            *_ruled_out(result, words),
        ]
    return ["No unexplained gap detected.", *_ruled_out(result, words)]


def _goes_both_ways(result: Audit, row: ModelGap) -> bool:
    """Whether some rise and others fall, in all but a few draws of a posterior."""
    return all(is_clear(own, len(result.details.gaps)) for own in (row.raised, row.lowered))


def _both_ways(words: Wording, row: ModelGap) -> str:
    up, down = (percent(own.value) for own in (row.raised, row.lowered))
    if words.scale.counted:
        return (
            f"Of people with {words.who(row.levels)}, {down} miss {words.scale.decision} where "
            f"their twin gets it, and {up} get it where their twin does not."
        )
    return (
        f"Of people with {words.who(row.levels)}, {down} get a lower {words.scale.output} than "
        f"their twin, and {up} a higher one."
    )


def _ruled_out(result: Audit, words: Wording) -> list[str]:
    rows = [row for row in result.details.gaps if not math.isnan(row.unexplained.value)]
    if alone := [row for row in rows if is_clear(row.unexplained)]:
        return [
            f"Without adjusting for the number of groups there would be one for "
            f"{words.some(alone)}, so this does not clear the model."
        ]
    reach = {row.levels: max(map(abs, row.unexplained.interval(1 - LEVEL))) for row in rows}
    if not any(reach.values()):
        where = "" if result.method == "exact" else " in the simulation"
        return (
            [f"The {words.scale.name} is the same{where} for each group as for {words.peers}."]
            if rows
            else []
        )
    return words.widest_limits(rows)


def caveats(result: Audit) -> list[str]:
    """What could overturn the verdict, and so is part of it."""
    said, words = [], wording(result)
    sizes = {row.levels: row.count for row in result.details.gaps}
    sizes |= {words.reference: result.details.reference_size} if words else {}
    if tiny := {levels: n for levels, n in sizes.items() if n is not None and n < TINY}:
        named = [f"{n:,.0f} with {described(result.protected, own)}" for own, n in tiny.items()]
        rest = "few in {:,} more groups"
        said.append(
            f"The table has only {first_few(named, rest)}. What is said of so few "
            "rests largely on the priors, and it moves the bits and the flip rate, which are over "
            "all groups."
        )
    if unknown := [row.name for row in result.details.gaps if math.isnan(row.unexplained.value)]:
        said.append(f"Too few people of {listed(unknown)} were simulated to measure a gap.")
    if result.details.cut_short:
        said.append(
            "The time limit cut the draws short, so the intervals are wider than they need be."
        )
    if isinstance(result, PosteriorAudit) and result.fit_problems:
        said.append(POOR_FIT)
    if isinstance(result, ModelAudit) and result.details.missed:
        said.append(
            f"For {listed(result.details.missed)}, the gap on simulated people differs from that "
            "on the real rows, so the fit misses something: go by the real rows, and not by the "
            "simulated gaps, proxies or bits."
        )
    elif (clear := found(result)) and result.details.real:
        real = [own for own in result.details.real if own.levels == clear[0].levels]
        if not any(is_clear(own.unexplained) for own in real):
            said.append(
                "The real rows alone do not show this gap, so it rests on the fitted model."
            )
    return said


def meaning(result: Audit) -> list[str]:
    """How the gap arises, and why the bits may seem to say otherwise."""
    if (words := wording(result)) is None or _in_their_place(result):
        return []
    if not (clear := found(result)):
        return [*_raw_gap(result, words), *_bits_without_gap(result)]
    first = clear[0]
    sentences = [*_carriers(result, words, first), *_parts(result, words, first)]
    if _goes_both_ways(result, first):
        sentences.append(_both_ways(words, first))
    if result.total == 0 and not result.ignored_latents and not result.details.in_deciles:
        sentences.append(
            "Yet there is no bias in bits: the gap just undoes what the group does through the "
            "critical features, so that nobody's outcome depends on their group."
        )
    elif result.non_exempt == 0:
        sentences.append(
            "Yet none of the bias in bits is non-exempt: the output reveals no more of the group "
            "than the critical features do. That is so if the gap corrects a biased critical "
            "feature, or if a rule on those features alone could do as much."
            if result.critical
            else "Yet no bias shows in the bits."
        )
    return sentences


def _parts(result: Audit, words: Wording, row: ModelGap) -> list[str]:
    parts = [f"the critical features account for {words.amount(row.explained.value, '+')}"]
    parts = parts if result.critical else []
    if result.confounders:
        parts.append(
            f"{listed(result.confounders)} {'for' if parts else 'can account for'} "
            f"{words.amount(row.spurious.value, '+')}"
        )
    whose = "In the fitted model, the" if isinstance(result, PosteriorAudit) else "The"
    raw = f"{whose} raw gap for {words.who(row.levels)} is {words.amount(row.gap.value, '+')}"
    return [f"{raw}, of which {', and '.join(parts)}."] if parts else []


def _raw_gap(result: Audit, words: Wording) -> list[str]:
    rows = [row for row in result.details.gaps if is_clear(row.gap, len(result.details.gaps))]
    return _parts(result, words, max(rows, key=lambda row: abs(row.gap.value))) if rows else []


def _bits_without_gap(result: Audit) -> list[str]:
    if not has_non_exempt(result) or any(
        row.raised.value or row.lowered.value for row in result.details.gaps
    ):
        return []
    return [
        "The gap counts only what bypasses the critical features and moves the mean. The bits also "
        "count an output that reveals more of the group than those features do, as when it takes "
        "out of them the part that is not due to the group."
    ]


def _carriers(result: Audit, words: Wording, row: ModelGap) -> list[str]:
    sign = math.copysign(1, row.unexplained.value)
    own = [one for one in result.details.proxies if one.levels == row.levels]
    own = [one for one in own if sign * one.accounts_for.value > 0 and is_clear(one.accounts_for)]
    own.sort(key=lambda one: -abs(one.accounts_for.value))
    direct = f"the use of {listed(result.protected)} itself"
    named = [
        (direct if one.feature == DIRECT else one.feature)
        + f" ({words.amount(one.accounts_for.value, '+')})"
        for one in own[:_MOST_PROXIES]
    ]
    return [f"Most clearly, the gap passes through {listed(named)}."] if named else []


def assumption(result: Audit) -> list[str]:
    """What the finding rests on, and whether the data bear that out."""
    sentences = []
    if isinstance(result, ModelAudit):
        rest = len(set(result.order) - {*result.confounders, *result.protected, *result.critical})
        others = ["the other features in their order"] if rest else []
        first = result.order[: result.order.index(result.protected[0])]
        steps = [listed(own) for own in (first, result.protected, result.critical, others) if own]
        sentences.append(
            f"This assumes that causes run in this order, with no hidden common cause: "
            f"{'; then '.join(steps)}."
        )
        sentences += _on_real_rows(result)
    if isinstance(result, PosteriorAudit) and (check := result.details.check) and check.rejected:
        sentences.append(
            f"The data reject the fitted causal model: its worst misfit is "
            f"{abs(check.findings[0].effect):.2f} in a share or a correlation, for "
            f"{listed(check.findings[0].subject)}."
        )
    return sentences


def _on_real_rows(result: ModelAudit) -> list[str]:
    words, rows = (
        wording(result),
        found(result) or sorted(result.details.gaps, key=lambda row: -row.size),
    )
    real = next((own for own in result.details.real if own.levels == rows[0].levels), None)
    if words is None or real is None or math.isnan(real.unexplained.value):
        return []
    return [
        f"On the real rows, with no fitted mechanisms, the unexplained gap for "
        f"{words.who(real.levels)} is {words.amount(real.unexplained.value, '+')} "
        f"({words.span(real.unexplained)}), and the raw gap is {words.amount(real.gap.value, '+')}."
    ]
