"""The ranking of a causal graph's unfair edges, and a model with some of them repaired."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from causalexempt.results.base import Result, detail

if TYPE_CHECKING:
    import pandas as pd


class EdgeRow(NamedTuple):
    source: str
    target: str
    unfairness: float
    unfairness_sd: float
    potential: float | None
    priority: float | None
    gain: float
    gain_interval: tuple[float, float]
    exempt: bool
    #: How far the cut lowers M*_NE, and the error of that.
    non_exempt_gain: tuple[float, float] | None

    def plain(self) -> dict[str, Any]:
        row = self._asdict()
        row["gain_lower"], row["gain_upper"] = row.pop("gain_interval")
        if change := row.pop("non_exempt_gain"):
            row["non_exempt_gain"], row["non_exempt_gain_error"] = change
        return row


@dataclass(frozen=True, kw_only=True)
class EdgeDetails:
    """What the frames and the report are made from. It is not part of the API."""

    rows: tuple[EdgeRow, ...]
    graph: tuple[tuple[str, str], ...]
    problem: Any


@dataclass(frozen=True, kw_only=True, repr=False)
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

    cumulative: float
    bound: float
    published_score: float | None
    fit_error: Mapping[str, float]
    non_exempt: float | None
    group: Mapping[str, Hashable]
    outcome: Mapping[str, Hashable]
    protected: tuple[str, ...]
    critical: tuple[str, ...]
    mapping: str
    method: str
    seed: int
    details: EdgeDetails = detail()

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

        frame = pd.DataFrame(row.plain() for row in self.details.rows)
        return frame.astype({"potential": float, "priority": float})

    def to_dict(self) -> dict[str, Any]:
        """Return the analysis as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, and ``edges`` as a list of records.
        """
        return super().to_dict() | {"edges": [row.plain() for row in self.details.rows]}


@dataclass(frozen=True, kw_only=True, repr=False)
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
    """

    cumulative: float
    cumulative_before: float
    outcome_rate: float
    outcome_rate_before: float
    squared_error: float
    divergence: float
    method: str
    removed: tuple[tuple[str, str], ...]
    unfairness: Mapping[str, float]
    _scm: Any

    @property
    def scm(self) -> Any:
        """The repaired ``ce.SCM``, to sample or audit."""
        return self._scm
