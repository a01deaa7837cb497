"""The results of auditing a structural causal model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from causalexempt.results.base import Result, detail
from causalexempt.results.bounds import Bounds
from causalexempt.results.checks import ModelCheck
from causalexempt.results.estimate import Split
from causalexempt.results.fit import FitSummary
from causalexempt.results.frames import Rows
from causalexempt.results.gaps import ModelGap, Scale
from causalexempt.results.posterior import OverDraws

if TYPE_CHECKING:
    import pandas as pd


class SplitValue(NamedTuple):
    """The value of one split of the latents, ``Uni((Z, U_a) : (Y, U_b) | X_c)``.

    Attributes
    ----------
    u_a, u_b : tuple of str
        The latents that go with the group, and those that go with the output.
    value : float
        The unique information, in bits.
    lower, upper : float
        The ends of its interval.
    """

    u_a: tuple[str, ...]
    u_b: tuple[str, ...]
    value: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class AuditDetails:
    """What the frames and the report are made from. It is not part of the API."""

    graph: tuple[tuple[str, str], ...] | None = None
    scale: Scale | None = None
    gaps: tuple[ModelGap, ...] = ()
    reference_size: float | None = None
    #: Whether the bits and the flip rate are those of the output's deciles.
    in_deciles: bool = False
    #: Whether the time limit left the gaps fewer draws than were asked for.
    cut_short: bool = False
    fit: FitSummary | None = None
    check: ModelCheck | None = None
    bounds: Bounds | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Result):
    """What a model does to each group, and its total bias split four ways.

    ``ce.audit`` returns one. ``verdict`` and ``gaps`` are the finding, in the output's own units.
    The bias is in bits. Z is the group, Y the decision, U the latents and X_c the critical
    features. For a real-valued output with no threshold, the bits and the flip rate are those of
    its deciles.

    Attributes
    ----------
    total : float
        ``I(Z; (Y, U))``, which is 0 exactly when the decision is counterfactually fair.
    visible : float
        ``I(Z; Y)``, the bias that shows in the groups' rates.
    masked : float
        ``total - visible``, the bias that does not.
    non_exempt : float
        ``M*_NE``, the bias that the critical features do not explain.
    exempt : float
        ``total - non_exempt``.
    visible_non_exempt, visible_exempt, masked_non_exempt, masked_exempt : float
        The four parts, of which the first is ``Uni(Z : Y | X_c)``. They are never negative and they
        add up to the total.
    cci, path_specific : float or None
        ``E|h(Z, U) - h(Z', U)|`` in the output's units, before any threshold, and the same with the
        critical sites held at their factual values. None for a nominal or vector output.
    flip_rate : float
        The share of people whose decision would differ in some other group.
    split : Split
        The split of the latents that attains ``M*_NE``.
    splits : tuple of SplitValue or None
        With ``splits="all"``, the value of every split.
    method : {"exact", "sampled"}
        Whether the model's worlds were listed or simulated.
    converged : bool
        Whether the intervals are as narrow as ``tol`` asked.
    protected, critical : tuple of str
        The sites in each role.
    output : str
        The name of what was audited.
    latents, ignored_latents : tuple of str
        The latents that were split, and those that were averaged out as honest chance.
    coupling : dict
        The coupling assumed for each discrete site that depends on other sites.
    threshold : tuple of float or None
        The cuts that turned the output into a decision, if there were any.
    confounders : tuple of str
        Sites that cause both the group and what is audited. The group is drawn apart from them.
    reference : label, tuple of labels or None
        The group that the others are compared with. None if there are no gaps.
    positive : label or None
        For a classifier, the class that the prediction is of.
    tol : float
        The accuracy that was aimed for, in bits.
    seed : int
        The seed that was used.
    people : int or None
        For an audit of the people in a table, how many they are.
    draws : xarray.Dataset or None
        For a posterior, each measure over ``chain`` and ``draw``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definitions 3 to 7 and Theorem 2.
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
    reference: Any = None
    details: AuditDetails = detail(default=AuditDetails())

    @property
    def verdict(self) -> str:
        """The finding. It starts with "No " only if no gap and no non-exempt bias is found."""
        from causalexempt.report.model_verdict import verdict

        return verdict(self)

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected sites.

        It is empty if the output has nothing to average. A person's twin is the same person in the
        reference group, with their critical features kept. The columns are:

        - ``size``: the group's share of everyone or, for a fitted table, their number.
        - ``observed``, ``expected``: the mean outcome of the group, and that of their twins.
        - ``gap``: ``observed`` less the reference's mean. It is the sum of the next three.
        - ``spurious``: the part that confounders give.
        - ``explained``: the part that passes through the critical features.
        - ``unexplained``: ``observed`` less ``expected``.
        - ``raised``, ``lowered``: the shares who get more and less than their twin.
        - ``people``: for a fitted table, ``size`` times ``unexplained``.

        Those from ``gap`` to ``lowered`` have 95% intervals, in ``<name>_lower`` and
        ``<name>_upper``.
        """
        return self._tables()["gaps"].frame()

    def _tables(self) -> dict[str, Rows]:
        return {
            "gaps": Rows(
                self.protected, tuple((row.levels, row.record()) for row in self.details.gaps)
            )
        }

    def _frames(self) -> dict[str, pd.DataFrame]:
        found = {name: own for name, own in super()._frames().items() if name != "values"}
        return found | {"bits": self.to_frame()}


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorAudit(Audit, OverDraws):
    """An audit of a fitted model. Each number is a posterior mean.

    ``split`` is the one that is best in most draws, and ``method`` says how each draw was audited.
    """

    @property
    def bounds(self) -> pd.DataFrame | None:
        """A frame that sets this model among all those that give the same data, or None.

        It is indexed by ``measure``, and ``value`` is this model's. The rows and the other columns
        are those of ``DataAudit.bounds``. It is None if the group has confounders, and with
        ``people``, ``ignore_latents``, a real-valued output or no fitted table.
        """
        return self.details.bounds and self.details.bounds.frame(vars(self))

    def _tables(self) -> dict[str, Rows]:
        return super()._tables() | {"bounds": (self.details.bounds or Bounds({})).rows(vars(self))}

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain data fit for JSON.

        Returns
        -------
        dict
            As for ``Audit.to_dict``, with ``draws`` as lists by chain, ``bounds`` as a list of
            records, and as ``check`` the verdict of testing the model against its table.
        """
        return super().to_dict() | {"check": self.details.check and self.details.check.verdict}

    def probability_above(self, tolerance: float, name: str = "non_exempt") -> float:
        """Return the posterior probability that a number exceeds ``tolerance``.

        Parameters
        ----------
        tolerance : float
            In the number's own units, such as 0.01 bits.
        name : str, default="non_exempt"
            The number's name, as for ``interval``. By default it is ``M*_NE``.

        Returns
        -------
        float
            The share of the draws that lie above it.

        Raises
        ------
        CausalExemptError
            If there is no such number, or ``tolerance`` is not a number.
        """
        return self._share_above(tolerance, name)


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """``M*_NE`` beside the measures that the paper sets it against.

    Each is 0 when it finds nothing. They are in bits, unless another unit is given.

    Attributes
    ----------
    non_exempt : float
        ``M*_NE`` (Definition 7).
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
    justifiable : float or None
        The largest ``I(Z; Y | X_s)`` over sets of features X_s that include X_c. The decision is
        justifiably fair if it is 0. None past 12 features that are not critical.
    justifiable_given : tuple of str or None
        The set X_s that attains it.
    critical, also_given : tuple of str
        The sites X_c and X'.
    method : str
        Always ``"exact"``.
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
