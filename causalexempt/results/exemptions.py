"""The results that help to choose which features to exempt."""

from collections.abc import Mapping

from causalexempt.estimates.intervals import Quantity
from causalexempt.report.charts.points import points
from causalexempt.report.document import Document, figures
from causalexempt.report.phrases import number
from causalexempt.report.sections.bits import listing
from causalexempt.results.base import Number, Result, View, frozen


class _Values(View[dict[str, float]]):
    def read(self, part: Mapping[str, Quantity]) -> dict[str, float]:
        return {name: float(estimate.value) for name, estimate in part.items()}


@frozen
class _Keyed(Result):
    """Numbers in bits under the user's own names, which ``interval`` also takes."""

    method: str
    converged: bool
    values = _Values()

    def _listing(self, title: str, heading: str, order: list[str], reading: str) -> Document:
        kinds = {"exact": "proven bounds", "posterior": "95% credible interval"}
        shown = {name: self.estimates[name] for name in order}
        table = listing(shown, heading, "bits", kinds.get(self.method, "95% interval"))
        section = figures(table, reading, points(shown.items(), "bits"))
        facts = {"critical": getattr(self, "critical", ())}
        return self._document(title, ("method", "converged"), sections=[section], facts=facts)


@frozen
class Exemptions(_Keyed):
    """The non-exempt bias under each candidate set of critical features.

    ``interval`` takes a candidate's name.

    Attributes
    ----------
    values : dict
        By candidate, ``M*_NE`` in bits.
    candidates : dict
        By candidate, its critical sites.
    method : {"exact", "sampled", "posterior"}
        ``"posterior"`` for a fitted model. Otherwise ``"exact"`` if every audit was.
    converged : bool
        Whether every audit reached its tolerance.
    """

    candidates: Mapping[str, tuple[str, ...]]

    def document(self) -> Document:
        """:meta private:"""
        reading = (
            "Each row is the bias that would be left unexplained if those features were critical. "
            "Whether a business needs a feature is not something that these numbers can say."
        )
        title = "Non-exempt bias by choice of critical features"
        return self._listing(title, "critical features", list(self.values), reading)


@frozen
class FeatureShares(_Keyed):
    """Each feature's Shapley share of the non-exempt bias.

    ``interval`` takes a feature's name.

    Attributes
    ----------
    values : dict
        By feature or group of features, its share in bits.
    features : dict
        By the same names, the sites in each.
    critical : tuple of str
        The sites that were exempt from the start.
    non_exempt, remaining : float
        ``M*_NE`` with only ``critical`` exempt, and with all of ``features`` exempt too. The shares
        add up to their difference.
    method : {"exact", "sampled", "posterior"}
        ``"posterior"`` for a fitted model. Otherwise ``"exact"`` if every audit was.
    converged : bool
        Whether every audit reached its tolerance.
    """

    features: Mapping[str, tuple[str, ...]]
    critical: tuple[str, ...]
    non_exempt = Number("others")
    remaining = Number("others")

    def document(self) -> Document:
        """:meta private:"""
        order = sorted(self.values, key=self.values.__getitem__, reverse=True)
        reading = (
            f"The non-exempt bias is {number(self.non_exempt)} bits, and would be "
            f"{number(self.remaining)} if all of these were exempt. Each row is how far exempting "
            "that feature lowers it, averaged over every order of exempting them."
        )
        title = "Each feature's share of the non-exempt bias"
        return self._listing(title, "feature", order, reading)
