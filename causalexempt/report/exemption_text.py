"""What exempting each feature, or set of features, would do."""

from causalexempt.report.layout import Page, Table, describe, notes, number, paragraph, span
from causalexempt.results.exemptions import Exemptions, FeatureShares


@describe.register
def _exemptions(result: Exemptions) -> Page:
    reading = paragraph(
        "Each row is the bias that would be left unexplained if those features were critical.",
        "Whether a business needs a feature is not something that these numbers can say.",
    )
    return Page(_rows(result, "critical features", list(result.values)), reading, *notes(result))


@describe.register
def _shares(result: FeatureShares) -> Page:
    order = sorted(result.values, key=result.values.__getitem__, reverse=True)
    reading = paragraph(
        f"The non-exempt bias is {number(result.non_exempt)} bits, and would be",
        f"{number(result.remaining)} if all of these were exempt. Each row is how far exempting",
        "that feature lowers it, averaged over every order of exempting them.",
    )
    return Page(_rows(result, "feature", order), reading, *notes(result))


def _rows(result: Exemptions | FeatureShares, heading: str, order: list[str]) -> str:
    kinds = {"exact": "proven bounds", "posterior": "95% credible interval"}
    interval = kinds.get(result.method, "95% interval")
    rows = [(name, number(result.values[name]), span(*result.interval(name))) for name in order]
    return Table((heading, "bits", interval), rows)
