"""Whether the data contradict a model, and where."""

from collections.abc import Sequence

from causalexempt.report import charts
from causalexempt.report.document import Block, Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import p_text
from causalexempt.report.phrases import paragraph
from causalexempt.results.checks import Finding, ModelCheck

_SHOWN = 5
_KINDS = {
    "distribution": "each column, by group",
    "dependence": "pairs of columns, by group",
    "independence": "the graph's independences",
    "latent": "latents independent of group",
}
_VERDICTS = ("rejected", "inconclusive", "passed")


@document.register
def _check(result: ModelCheck) -> Document:
    rows = []
    for kind, title in _KINDS.items():
        verdicts = [found.verdict for found in result.findings if found.kind == kind]
        rows.append((title, *(str(verdicts.count(verdict)) for verdict in _VERDICTS)))
    counts = Table(("check", "rejected", "too little data", "passed"), rows)
    details: Sequence[Block] = (
        _shortfalls(result) if result.verdict == "inconclusive" else _rejections(result)
    )
    misfits = map(_misfit, sorted(result.findings, key=lambda one: one.p_value))
    chart = charts.points(misfits, caption="The clearest misfits, with two standard errors.")
    return Document(
        title="Check of the model against the data",
        titles_text=False,
        finding=[headline(result)],
        sections=[Section("The figures", [counts, *details], [chart])],
        notes=result.notes,
        settings=fields_of(result, "people", "simulated", "level"),
    )


def _misfit(found: Finding) -> tuple[str, float, float, float]:
    group = f" ({found.group})" if found.group else ""
    label, reach = f"{found.kind}: {', '.join(found.subject)}{group}", 2 * found.error
    return label, found.effect, found.effect - reach, found.effect + reach


def headline(result: ModelCheck) -> str:
    if result.rejected:
        p_value = p_text(result.p_value)
        largest = abs(result.findings[0].effect)
        small = all(
            abs(found.effect) < found.tolerance
            for found in result.findings
            if found.verdict == "rejected"
        )
        size = "small" if small else "large"
        return paragraph(
            f"Rejected: these {result.people:,} people contradict the model ({p_value}, adjusted",
            f"for all comparisons). The worst misfit is {size}: {largest:.3f} in a share or a",
            "correlation. An audit of this model may not describe them.",
        )
    if result.passed:
        reach = max(found.detectable for found in result.findings)
        return paragraph(
            f"Passed: these {result.people:,} people do not contradict the model, and a misfit of",
            f"{reach:.3f} in a share or a correlation would probably have shown. That does not",
            "prove the model: others, with other counterfactuals, may fit as well.",
        )
    return paragraph(
        f"Too little data to tell: these {result.people:,} people do not contradict the model,",
        "but some comparisons could have missed a misfit that matters.",
    )


def _rejections(result: ModelCheck) -> list[str]:
    found = [each for each in result.findings if each.verdict == "rejected"]
    # The worst of each kind is shown, so that a missing edge is not buried under its symptoms.
    worst = list({each.kind: each for each in reversed(found)}.values())
    chosen = [*worst, *(each for each in found if each not in worst)][:_SHOWN]
    blocks = [_sentence(each) for each in found if each in chosen]
    if len(found) > len(blocks):
        blocks.append(f"... and {len(found) - len(blocks):,} more, which to_frame() lists.")
    return blocks


def _sentence(found: Finding) -> str:
    given = f", given {', '.join(found.given)}," if found.given else ""
    other = "for everyone else" if found.kind == "latent" else "under the model"
    remedy = (
        ["The graph may lack an edge or a shared latent."] if found.kind == "independence" else []
    )
    return paragraph(
        f"- For {found.group or 'everyone'} ({found.people:,} people), the {found.detail}{given}",
        f"is {found.observed:.3f}, against {found.expected:.3f} {other}.",
        *remedy,
    )


def _shortfalls(result: ModelCheck) -> list[Block]:
    """For each group, how much of it is left unchecked."""
    groups: dict[str | None, list[Finding]] = {}
    for found in sorted(result.findings, key=lambda found: -found.people):
        groups.setdefault(found.group, []).append(found)
    rows = [
        (
            group or "everyone",
            f"{own[0].people:,}",
            f"{sum(found.verdict == 'passed' for found in own)} of {len(own)}",
            f"{worst:.2f}" if (worst := max(found.detectable for found in own)) < 1 else "any",
        )
        for group, own in groups.items()
    ]
    return [Table(("group", "people", "passed", "may hide a misfit of"), rows, "to_frame()")]
