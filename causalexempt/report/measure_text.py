"""M*_NE beside the paper's other measures."""

from causalexempt.report import charts
from causalexempt.report.document import Document, Section, Table, document, fields_of
from causalexempt.report.phrases import listed, number
from causalexempt.results.audit import Comparison

_MEASURES = {
    "non_exempt": "Non-exempt bias, M*_NE",
    "conditional": "1. Conditional parity, I(Z;Y|Xc)",
    "unique": "2. Unique information, Uni(Z:Y|Xc)",
    "path_specific": "3. Path-specific effect (output units)",
    "product": "4. Product of 1 and the total bias",
    "intersection": "5. Intersection of 1 and the total bias",
    "conditional_extended": "Extended parity, I(Z;Y|Xc,X')",
    "justifiable": "Justifiable fairness, worst I(Z;Y|Xs)",
}


@document.register
def _comparison(result: Comparison) -> Document:
    known = {name: label for name, label in _MEASURES.items() if getattr(result, name) is not None}
    table = Table(
        ("measure", "bits"), [(own, number(getattr(result, n))) for n, own in known.items()]
    )
    chart = charts.points((name, getattr(result, name), *result.interval(name)) for name in known)
    reading = (
        "A measure is 0 when it finds no bias beyond the critical features. All are exact, but "
        "only M*_NE has all six properties that the paper asks of such a measure."
    )
    return Document(
        title=f"Measures of bias, exempting {listed(result.critical) or 'nothing'}",
        sections=[Section("The figures", [table, reading], [chart])],
        notes=result.notes,
        critical=result.critical,
        settings=fields_of(result, "method", "critical", "also_given"),
    )
