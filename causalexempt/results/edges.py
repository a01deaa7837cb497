"""The ranking of a causal graph's unfair edges, and a model with some of them repaired."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Key
from causalexempt.report.charts.graph import GraphLayout
from causalexempt.report.charts.points import EXEMPT, NON_EXEMPT, points
from causalexempt.report.document import Document, Section, Table
from causalexempt.report.phrases import assignments, blank_or, listed, only_if, paragraph
from causalexempt.results.base import Number, Result, detail, frozen

if TYPE_CHECKING:
    import pandas as pd

_METHODS = {
    "exact": "exact inference",
    "quadrature": "exact inference on integrated tables",
    "posterior": "means and 95% credible intervals over draws of the posterior",
    "table": "the table's frequencies, with 95% intervals from the Bayesian bootstrap",
}
_COLUMNS = (
    "Gain is how far cutting that edge alone brings the difference toward 0, in percentage "
    "points. Unfairness is the edge's weight in a fit of its target's table, which can be 0 for "
    "a strong edge and 1 for a weak one. Priority is the published ranking, which can put first an "
    "edge that gains nothing. Go by the gain."
)


class EdgeRow(NamedTuple):
    """:meta private:"""

    source: str
    target: str
    unfairness: float
    unfairness_sd: float
    potential: float | None
    priority: float | None
    gain: Quantity
    exempt: bool
    #: How far the cut lowers M*_NE, and the error of that.
    non_exempt_gain: tuple[float, float] | None

    @property
    def name(self) -> str:
        return f"{self.source} -> {self.target}"

    def plain(self) -> dict[str, Any]:
        row: dict[str, Any] = self._asdict() | {"gain": self.gain.value}
        row["gain_lower"], row["gain_upper"] = self.gain.interval()
        if change := row.pop("non_exempt_gain"):
            row["non_exempt_gain"], row["non_exempt_gain_error"] = change
        return row


@frozen
class EdgeAnalysis(Result):
    """How being in ``group`` moves the probability of ``outcome``, edge by edge.

    Attributes
    ----------
    cumulative : float
        ``P(outcome | do(group))``, less the same for a group drawn at random.
    bound : float
        A proven upper bound on its size.
    published_score : float or None
        The "upper bound" of the paper's Theorem 12, which is not one. None where it divides by 0.
    fit_error : dict
        For each node with an unfair edge, the mean squared error of the mapping.
    non_exempt : float or None
        ``M*_NE`` in bits, if ``critical`` was given.
    group, outcome : dict
        The levels that were asked about, by node.
    protected, critical : tuple of str
        The nodes in each role.
    mapping : {"linear", "neural"}
        How each node's table was fitted from the flows of its parents.
    method : {"exact", "quadrature", "posterior", "table"}
        Where the nodes' tables came from: an SCM, an SCM whose continuous noise was integrated out,
        a posterior's draws, or the frequencies in a table.
    seed : int
        The seed that was used.

    References
    ----------
    Ravishankar, Malviya and Ravindran (2021), "A Causal Approach for Unfair Edge Prioritization and
    Discrimination Removal".
    """

    fit_error: Mapping[str, float]
    group: Mapping[str, Hashable]
    outcome: Mapping[str, Hashable]
    protected: tuple[str, ...]
    critical: tuple[str, ...]
    mapping: str
    method: str
    seed: int
    rows: tuple[EdgeRow, ...] = detail()
    graph: tuple[tuple[str, str], ...] = detail()
    #: The network and the question, which only ``ce.edges.cut`` and ``ce.edges.optimize`` read.
    network: Any = detail()
    cumulative = Number()
    bound = Number()
    published_score = Number()
    non_exempt = Number("others")

    @property
    def edges(self) -> pd.DataFrame:
        """A frame with a row for each edge out of a protected node.

        Rows are numbered from 0, with the largest gain first and exempt edges last. The columns
        are:

        - ``source``, ``target``: the ends of the edge.
        - ``gain``: the fall in the size of ``cumulative`` when this edge alone is cut, with a 95%
          interval in ``gain_lower`` and ``gain_upper``. It is negative if the edge offsets another.
        - ``unfairness``, ``unfairness_sd``: the edge's weight in the fit of its target's table, and
          the spread of that over seeds or draws.
        - ``potential``: the slope of ``published_score`` in that weight.
        - ``priority``: the paper's ranking, a weighted sum of ``unfairness`` and ``potential``.
        - ``exempt``: whether the target is critical.
        - ``non_exempt_gain``, ``non_exempt_gain_error``: if ``critical`` was given, how many bits
          of ``M*_NE`` the cut removes, and the error of that.
        """
        import pandas as pd

        frame = pd.DataFrame(row.plain() for row in self.rows)
        return frame.astype({"potential": float, "priority": float})

    def to_dict(self) -> dict[str, Any]:
        """Return the analysis as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, and ``edges`` as a list of records.
        """
        return super().to_dict() | {"edges": [row.plain() for row in self.rows]}

    def document(self) -> Document:
        """:meta private:"""
        marks = {
            row[:2]: (EXEMPT if row.exempt else NON_EXEMPT, row.unfairness) for row in self.rows
        }
        layout = GraphLayout(
            self.graph, self.protected, self.critical, next(iter(self.outcome)), marks
        )
        gains = [(row.name, row.gain) for row in self.rows]
        charts = [
            layout.chart("Unfair edges are red, or blue if exempt. The more unfair, the thicker."),
            points(
                gains, "gain in probability", "gains", "What cutting each edge alone would gain."
            ),
        ]
        seeds = only_if(self.mapping == "neural", ", averaged over seeds")
        method = f"Method: {_METHODS[self.method]}, and the {self.mapping} mapping{seeds}."
        return self._document(
            f"Unfair edges for {_levels(self.group)} and {_levels(self.outcome)}",
            ("group", "outcome", "protected", "critical", "mapping", "method", "seed"),
            finding=[self._finding()],
            sections=[Section("", [self._table(), _COLUMNS, method], charts)],
            limits=[
                "The result holds if the graph does, and no cause that two nodes share is left out."
            ],
        )

    def _finding(self) -> str:
        low, high = self.interval("cumulative")
        reach = only_if(high - low > 1e-4, f" (95% interval {_points(low)} to {_points(high)})")
        sentences = [
            f"Having {_levels(self.group)}, rather than a group drawn at random, changes the "
            f"chance of {_levels(self.outcome)} by {_points(self.cumulative)} percentage "
            f"points{reach}. It could be no more than {100 * self.bound:.2f} either way."
        ]
        first = self.rows[0]
        if first.exempt:
            sentences.append("Every unfair edge is exempt.")
        elif first.gain.interval()[0] > 1e-9:
            gain = 100 * first.gain.value
            sentences.append(f"Cutting {first.name} helps most: it removes {gain:.2f} of them.")
        else:
            sentences.append("No single cut clearly lowers that.")
        if self.non_exempt is not None:
            opening = f"Exempting {listed(self.critical) or 'nothing'}"
            sentences.append(f"{opening}, the non-exempt bias is {self.non_exempt:.4f} bits.")
        return paragraph(*sentences)

    def _table(self) -> Table:
        is_sampled = self.method in ("posterior", "table")
        varies = is_sampled or self.mapping == "neural"
        rows = [
            [
                row.name + only_if(row.exempt, " (exempt)"),
                _points(row.gain.value),
                only_if(is_sampled, "[{}, {}]".format(*map(_points, row.gain.interval()))),
                f"{row.unfairness:.3f}" + only_if(varies, f" +- {row.unfairness_sd:.3f}"),
                blank_or(row.priority, ".3g"),
                "{:z.4f} +- {:.4f}".format(*row.non_exempt_gain) if row.non_exempt_gain else "",
            ]
            for row in self.rows
        ]
        header = "edge", "gain", "95% interval", "unfairness", "priority", "bits removed"
        return Table(header, rows).without_empty_columns()

    def _quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        yield from super()._quantities()
        yield from (("gain", row[:2], row.gain) for row in self.rows)


@frozen
class Repair(Result):
    """A repaired model, and what the repair gained and cost.

    Attributes
    ----------
    cumulative, cumulative_before : float
        The cumulative unfairness, as in ``EdgeAnalysis``, after the repair and before it.
    outcome_rate, outcome_rate_before : float
        The probability of the outcome among everyone, after and before.
    squared_error, divergence : float
        How far the joint distribution moved from P to Q: ``sum (P - Q)^2``, and ``KL(P || Q)`` in
        bits.
    method : {"cut", "optimized"}
        Whether ``ce.edges.cut`` or ``ce.edges.optimize`` made it.
    removed : tuple of pairs
        The ``(source, target)`` edges that were cut. Empty for an optimisation.
    unfairness : dict
        By ``"source -> target"``, what the optimisation left of each edge's unfairness. Empty for a
        cut.
    scm : SCM
        The repaired model, to sample or audit.
    """

    method: str
    removed: tuple[tuple[str, str], ...]
    unfairness: Mapping[str, float]
    scm: Any = detail()
    cumulative = Number()
    cumulative_before = Number()
    outcome_rate = Number()
    outcome_rate_before = Number()
    squared_error = Number()
    divergence = Number()

    def document(self) -> Document:
        """:meta private:"""
        how = "The optimisation"
        if self.method == "cut":
            how = f"Cutting {listed([*map(' -> '.join, self.removed)]) or 'nothing'}"
        finding = (
            f"{how} takes the cumulative unfairness from {_points(self.cumulative_before)} to "
            f"{_points(self.cumulative)} percentage points, and the outcome's rate from "
            f"{self.outcome_rate_before:.2%} to {self.outcome_rate:.2%}. The joint distribution "
            f"moves by a squared error of {self.squared_error:.3g}, or {self.divergence:.3g} bits "
            "of divergence."
        )
        names = "cumulative_before", "cumulative", "outcome_rate_before", "outcome_rate"
        chart = points((name, self.estimates[name]) for name in names)
        rows = [(name, f"{value:.3f}") for name, value in self.unfairness.items()]
        section = Section(
            "The figures", [Table(("edge", "unfairness left"), rows)] if rows else [], [chart]
        )
        return self._document(
            "Repair of unfair edges", ("method",), finding=[finding], sections=[section]
        )


def _points(share: float) -> str:
    return f"{100 * share:+z.2f}"


def _levels(levels: Mapping[str, Hashable]) -> str:
    return ", ".join(assignments(levels))
