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
    cumulative
        P(outcome | do(group)), less the same for a group drawn at random.
    bound
        A proven upper bound on its size.
    published_score
        The paper's "upper bound", which is not one. None where it divides by 0.
    fit_error
        For each node with an unfair edge, the mean squared error of the mapping.
    non_exempt
        M*_NE in bits, if ``critical`` was given.
    method
        ``"exact"``, ``"quadrature"``, ``"posterior"`` or ``"table"``.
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
        """A row for each edge out of a protected node: the largest gain first, exempt ones last."""
        import pandas as pd

        frame = pd.DataFrame(row.plain() for row in self.details.rows)
        return frame.astype({"potential": float, "priority": float})

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"edges": [row.plain() for row in self.details.rows]}


@dataclass(frozen=True, kw_only=True, repr=False)
class Repair(Result):
    """A repaired model, and what the repair gained and cost.

    Attributes
    ----------
    squared_error, divergence
        How far the joint distribution moved: sum (P - Q)^2, and KL(P || Q) in bits.
    removed, unfairness
        The edges that were cut, or what the optimisation left of each edge's unfairness.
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
