"""M*_NE beside the paper's other measures."""

from causalexempt.report.charts.points import points
from causalexempt.report.document import Document, Table, figures
from causalexempt.report.phrases import exempting, span
from causalexempt.results.base import Number, Result, frozen

_MEASURES = {
    "non_exempt": "Non-exempt bias, M*_NE",
    "upper_bound": "Its upper bound, least I(Z,Ua;Y,Ub|Xc)",
    "conditional": "1. Conditional parity, I(Z;Y|Xc)",
    "unique": "2. Unique information, Uni(Z:Y|Xc)",
    "path_specific": "3. Path-specific effect (output units)",
    "product": "4. Product of 1 and the total bias",
    "intersection": "5. Intersection of 1 and the total bias",
    "conditional_extended": "Extended parity, I(Z;Y|Xc,X')",
    "unique_plus_given": "Uni(Z:Y|Xc) + I(Z;Y|X')",
    "conditional_plus_given": "I(Z;Y|Xc) + I(Z;Y|X')",
    "unique_plus_synergy": "Uni(Z:Y|Xc) + Syn(Z:(Y,X'))",
    "justifiable": "Justifiable fairness, worst I(Z;Y|Xs)",
}


@frozen
class Comparison(Result):
    """``M*_NE`` beside the measures that the paper sets it against.

    Each is 0 when it finds nothing. They are in bits, unless another unit is given.

    Attributes
    ----------
    non_exempt : float
        ``M*_NE`` (Definition 7).
    upper_bound : float
        Property 3's bound on ``M*_NE``: the least ``I((Z, U_a); (Y, U_b) | X_c)`` over the splits
        of the latents. A note says if only some were tried.
    conditional : float
        Candidate 1, conditional statistical parity: ``I(Z; Y | X_c)``.
    unique : float
        Candidate 2: ``Uni(Z : Y | X_c)``.
    path_specific : float or None
        Candidate 3, in the output's units, as in an ``Audit``.
    product : float
        Candidate 4: ``I(Z; Y | X_c)`` times the total bias, in bits squared.
    intersection : float
        Candidate 5: ``Uni(Z : (Y, U) | X_c) - Uni(Z : (Y, U) | (X_c, Y))``.
    conditional_extended : float or None
        ``I(Z; Y | X_c, X')`` for the sites X' in ``also_given``. None without any.
    unique_plus_given, conditional_plus_given, unique_plus_synergy : float or None
        The combined measures of Section VI: ``unique`` and ``conditional``, each plus
        ``I(Z; Y | X')``, and ``unique`` plus ``Syn(Z : (Y, X'))``. None without ``also_given``.
    justifiable : float or None
        The largest ``I(Z; Y | X_s)`` over sets of features X_s that include X_c. The decision is
        justifiably fair if it is 0. None past 12 features that are not critical, or 5 if sampled.
    justifiable_given : tuple of str or None
        The set X_s that attains it.
    critical, also_given : tuple of str
        The sites X_c and X'.
    method : {"exact", "sampled"}
        Whether the model's worlds were listed or simulated.
    """

    justifiable_given: tuple[str, ...] | None
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    method: str
    non_exempt = Number()
    upper_bound = Number()
    conditional = Number()
    unique = Number()
    path_specific = Number()
    product = Number()
    intersection = Number()
    conditional_extended = Number()
    unique_plus_given = Number()
    conditional_plus_given = Number()
    unique_plus_synergy = Number()
    justifiable = Number()

    def document(self) -> Document:
        """:meta private:"""
        spec, interval = (
            (".6f", "proven bounds") if self.method == "exact" else (".4f", "95% interval")
        )
        rows = [
            (_MEASURES[name], f"{measure.value:{spec}}", span(measure, spec))
            for name, measure in self.estimates.items()
        ]
        reading = (
            "A measure is 0 when it finds no bias beyond the critical features. Only M*_NE has all "
            "six properties that the paper asks of such a measure."
        )
        table = Table(("measure", "bits", interval), rows)
        return self._document(
            f"Measures of bias, {exempting(self.critical)}",
            ("method", "critical", "also_given"),
            sections=[figures(table, reading, points(self.estimates.items()))],
        )
