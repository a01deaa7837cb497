"""The finding of a model's audit, in the words that open it."""

import math

from causalexempt.report.gap_text import Wording, described, is_clear
from causalexempt.report.phrases import POOR_FIT, first_few, listed
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.gaps import ModelGap
from causalexempt.results.groups import TINY
from causalexempt.results.uncertainty import LEVEL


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
    rows = [
        row for row in result.details.gaps if is_clear(row.unexplained, len(result.details.gaps))
    ]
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
    if clear := found(result):
        first, *others = clear
        sentences = ["Unexplained gap found.", f"{words.statement(first)}."]
        sentences += [words.total(first)] if first.count else []
        if others:
            sentences.append(f"There is also a gap for {words.some(others)}.")
        return sentences
    if mixed := [row for row in result.details.gaps if _goes_both_ways(result, row)]:
        row = max(mixed, key=lambda row: row.size * min(row.raised.value, row.lowered.value))
        head = "Non-exempt bias found, in" if bits else "No unexplained gap detected, but there are"
        sentences = [f"{head} differences that cancel on average.", words.both_ways(row)]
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
    return said


def meaning(result: Audit) -> list[str]:
    """How the gap arises, and why the bits may seem to say otherwise."""
    if (words := wording(result)) is None:
        return []
    if not (clear := found(result)):
        return [*_raw_gap(result, words), *_bits_without_gap(result)]
    first = clear[0]
    sentences = _parts(result, words, first)
    if _goes_both_ways(result, first):
        sentences.append(words.both_ways(first))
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
    opening = "In the fitted model, the" if isinstance(result, PosteriorAudit) else "The"
    return words.parts(row, result.critical, result.confounders, opening)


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


def assumption(result: Audit) -> list[str]:
    """Whether the data bear out a fitted model."""
    sentences = []
    if isinstance(result, PosteriorAudit) and (check := result.details.check) and check.rejected:
        sentences.append(
            f"The data reject the fitted causal model: its worst misfit is "
            f"{abs(check.findings[0].effect):.2f} in a share or a correlation, for "
            f"{listed(check.findings[0].subject)}."
        )
    return sentences
