"""The audit of a table, as text."""

from causalexempt.report.layout import describe, notes, number, page, paragraph, table
from causalexempt.results.data_audit import DataAudit, level_name

_ZERO = 5e-7
_MOST_GROUPS = 20
_MOST_DECISIONS = 6


@describe.register
def _describe(result: DataAudit) -> str:
    exempting = _listed(result.critical) or "nothing"
    title = paragraph(
        f"Audit of {result.output} by {_listed(result.protected)}, exempting {exempting}",
        f"({result.people:,} people)",
    )
    finding = paragraph(
        *_finding(result),
        "A table cannot reveal masked bias, which treats individuals differently while the groups'",
        "rates stay level; that takes a causal model.",
    )
    return page(title, _measures(result), _groups(result), finding, *notes(result))


def _measures(result: DataAudit) -> str:
    rows = [
        ("Visible disparity between groups (MI)", result.visible),
        ("  non-exempt (Uni)", result.visible_non_exempt),
        ("  exempt (Red)", result.visible_exempt),
        ("Disparity at equal critical features (CMI)", result.conditional),
        ("  beyond the non-exempt part (synergy)", result.synergy),
        (f"  at equal {_listed(result.also_given)} too (CMI')", result.conditional_extended),
        (f"Disparity at equal {result.label} (equalized odds)", result.equalized_odds),
    ]
    return table(("", "bits"), [(name, number(bits)) for name, bits in rows if bits is not None])


def _groups(result: DataAudit) -> str:
    counts = result._counts
    decisions = [level_name(decision) for decision in counts.decisions[:_MOST_DECISIONS]]
    rows = [
        (
            ", ".join(map(level_name, group)),
            f"{sum(row):,}",
            *(f"{count / sum(row):.1%}" for count in row[:_MOST_DECISIONS]),
        )
        for group, row in zip(counts.groups[:_MOST_GROUPS], counts.counts, strict=False)
    ]
    header = (", ".join(result.protected), "people", *decisions)
    text = table(header, rows)
    if len(rows) < len(counts.groups) or len(decisions) < len(counts.decisions):
        text += (
            f"\n... part of {len(counts.groups):,} groups and {len(counts.decisions):,} decisions; "
            "--json or .groups has them all"
        )
    return text


def _finding(result: DataAudit) -> list[str]:
    critical = _listed(result.critical)
    if result.visible < _ZERO:
        sentences = ["Every group gets each decision at the same rate."]
    elif not result.critical:
        return ["The groups' rates differ and no feature is critical, so all of it is non-exempt."]
    elif result.visible_non_exempt < _ZERO:
        sentences = [
            f"The groups' rates differ, but some rule on {critical} alone could give the same "
            "rates, which does not show that these decisions follow such a rule."
        ]
    else:
        share = result.visible_non_exempt / result.visible
        return [
            f"No rule on {critical} alone could give these groups these rates: "
            f"{f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the disparity between them is "
            "non-exempt."
        ]
    if result.conditional >= _ZERO:
        sentences.append(f"Among people with equal {critical}, the groups' rates do differ (CMI).")
    return sentences


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
