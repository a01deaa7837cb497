"""The results of auditing a structural causal model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from causalexempt.results.base import Result
from causalexempt.results.estimate import Split
from causalexempt.results.posterior import OverDraws


class SplitValue(NamedTuple):
    """Uni((Z, U_a) : (Y, U_b) | X_c) for one split, in bits, with its interval."""

    u_a: tuple[str, ...]
    u_b: tuple[str, ...]
    value: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Result):
    """The total bias of a decision, split four ways (Theorem 2). Bias is in bits.

    Attributes
    ----------
    total
        I(Z; (Y, U)), which is 0 exactly when the decision is counterfactually fair.
    visible, masked
        I(Z; Y), which shows in the groups' rates, and the rest of the total, which does not.
    non_exempt, exempt
        M*_NE, which the critical features do not explain, and the rest of the total.
    visible_non_exempt, visible_exempt, masked_non_exempt, masked_exempt
        The four parts. They are never negative and they add up to the total.
    cci, path_specific
        E|h(Z, U) - h(Z', U)| in the output's units, before any threshold, and the same with the
        critical sites held at their factual values. None for a nominal or vector output.
    flip_rate
        The share of people whose decision would differ in some other group.
    split, splits
        The best split of the latents, and, with ``splits="all"``, the value of each.
    converged
        Whether the intervals are as narrow as ``tol`` asked.
    coupling
        The coupling assumed for each discrete site that depends on other sites.
    confounders
        Sites that cause both the group and what is audited. The group is drawn apart from them.
    positive
        For a classifier, the class that the prediction is of. Otherwise None.
    people
        For an audit of the people in a table, how many they are. Otherwise None.
    draws
        For a posterior audit, each field over chain and draw. Otherwise None.
    """

    total: float
    visible: float
    masked: float
    exempt: float
    non_exempt: float
    visible_exempt: float
    visible_non_exempt: float
    masked_exempt: float
    masked_non_exempt: float
    cci: float | None
    path_specific: float | None
    flip_rate: float
    split: Split
    splits: tuple[SplitValue, ...] | None
    method: str
    converged: bool
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    latents: tuple[str, ...]
    ignored_latents: tuple[str, ...]
    coupling: Mapping[str, str]
    threshold: tuple[float, ...] | None
    confounders: tuple[str, ...] = ()
    positive: Hashable | None = None
    tol: float
    seed: int
    people: int | None = None
    draws: Any = None
    _graph: tuple[tuple[str, str], ...] | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorAudit(OverDraws, Audit):
    """An audit of a fitted model. Each number is a posterior mean.

    ``split`` is the one that is best in most draws, and ``method`` says how each draw was audited.
    """

    def probability_above(self, tolerance: float, name: str = "non_exempt") -> float:
        """The posterior probability that M*_NE, or another number, exceeds ``tolerance``."""
        return self._share_above(tolerance, name)


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """M*_NE beside the measures that the paper sets it against. Each is 0 when it finds nothing.

    Attributes
    ----------
    conditional
        Candidate 1, conditional statistical parity: I(Z; Y | X_c).
    unique
        Candidate 2: Uni(Z : Y | X_c).
    path_specific
        Candidate 3, in the output's units.
    product
        Candidate 4: I(Z; Y | X_c) times the total bias, in bits squared.
    intersection
        Candidate 5: Uni(Z : (Y, U) | X_c) - Uni(Z : (Y, U) | (X_c, Y)).
    conditional_extended
        I(Z; Y | X_c, X') for the sites X' in ``also_given``. None without any.
    justifiable, justifiable_given
        The largest I(Z; Y | X_s) over sets of features X_s that include X_c, and that set. The
        decision is justifiably fair if it is 0. None past 12 general features.
    """

    non_exempt: float
    conditional: float
    unique: float
    path_specific: float | None
    product: float
    intersection: float
    conditional_extended: float | None
    justifiable: float | None
    justifiable_given: tuple[str, ...] | None
    critical: tuple[str, ...]
    also_given: tuple[str, ...]
    method: str
