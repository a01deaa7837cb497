"""What exempting each feature, or set of features, would do."""

from causalexempt.report import charts
from causalexempt.report.document import Document, Section, Table, document, fields_of
from causalexempt.report.phrases import number, paragraph, span
from causalexempt.results.exemptions import Exemptions, FeatureShares


@document.register
def _exemptions(result: Exemptions) -> Document:
    reading = paragraph(
        "Each row is the bias that would be left unexplained if those features were critical.",
        "Whether a business needs a feature is not something that these numbers can say.",
    )
    return _document(
        result,
        "Non-exempt bias by choice of critical features",
        "critical features",
        list(result.values),
        reading,
    )


@document.register
def _shares(result: FeatureShares) -> Document:
    order = sorted(result.values, key=result.values.__getitem__, reverse=True)
    reading = paragraph(
        f"The non-exempt bias is {number(result.non_exempt)} bits, and would be",
        f"{number(result.remaining)} if all of these were exempt. Each row is how far exempting",
        "that feature lowers it, averaged over every order of exempting them.",
    )
    return _document(
        result, "Each feature's share of the non-exempt bias", "feature", order, reading
    )


def _document(
    result: Exemptions | FeatureShares, title: str, heading: str, order: list[str], reading: str
) -> Document:
    kinds = {"exact": "proven bounds", "posterior": "95% credible interval"}
    interval = kinds.get(result.method, "95% interval")
    rows = [(name, number(result.values[name]), span(*result.interval(name))) for name in order]
    chart = charts.points([(n, result.values[n], *result.interval(n)) for n in order], "bits")
    return Document(
        title=title,
        sections=[
            Section("The figures", [Table((heading, "bits", interval), rows), reading], [chart])
        ],
        notes=result.notes,
        critical=getattr(result, "critical", ()),
        settings=fields_of(result, "method", "converged", "critical"),
    )
