"""The results of auditing a structural causal model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from causalexempt.results.base import Result, detail
from causalexempt.results.bounds import Bounds
from causalexempt.results.checks import ModelCheck
from causalexempt.results.estimate import Split
from causalexempt.results.fit import FitSummary
from causalexempt.results.frames import Rows, plain_label
from causalexempt.results.gaps import ModelGap, Proxy, Scale, TableGap, estimate_columns, proxy_rows
from causalexempt.results.posterior import OverDraws

if TYPE_CHECKING:
    import pandas as pd


class SplitValue(NamedTuple):
    """Uni((Z, U_a) : (Y, U_b) | X_c) for one split, in bits, with its interval."""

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
    proxies: tuple[Proxy, ...] = ()
    reference_size: float | None = None
    #: Whether the bits and the flip rate are those of the output's deciles.
    in_deciles: bool = False
    fit: FitSummary | None = None
    check: ModelCheck | None = None
    bounds: Bounds | None = None
    #: The gaps of the model's outputs for the table's own rows, and whose of them the fit misses.
    real: tuple[TableGap, ...] = ()
    missed: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit(Result):
    """What a model does to each group, and its total bias split four ways (Theorem 2).

    ``verdict`` and ``gaps`` are the finding, in the output's own units. The bias is in bits.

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
    reference
        The group that the others are compared with. None if there are no gaps.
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
    reference: Any = None
    details: AuditDetails = detail(default=AuditDetails())

    @property
    def verdict(self) -> str:
        """The finding. It starts with "No " only if no gap and no non-exempt bias is found."""
        from causalexempt.report.model_verdict import verdict

        return verdict(self)

    @property
    def gaps(self) -> pd.DataFrame:
        """A row for each group but the reference. Empty if the output has nothing to average.

        ``gap`` is ``observed`` less the reference's mean. It is the sum of ``spurious``, which
        confounders give, ``explained``, which passes through the critical features, and
        ``unexplained``. ``expected`` is what the group's twins get: the same people in the
        reference group, with their critical features kept. ``raised`` and ``lowered`` are the
        shares who get more and less than their twin. Estimates have ``_lower`` and ``_upper``.
        ``size`` is the group's share of everyone. For a fitted table it is their number, and
        ``people`` is that times ``unexplained``.
        """
        return self._tables()["gaps"].frame()

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON, with 95% ``intervals``."""
        tables = {name: rows.plain() for name, rows in self._tables().items()}
        said = {"verdict": self.verdict, "reference": plain_label(self.reference)}
        return super().to_dict() | said | tables

    def _tables(self) -> dict[str, Rows]:
        return {
            "gaps": Rows(
                self.protected, tuple((row.levels, row.record()) for row in self.details.gaps)
            )
        }

    def _frames(self) -> dict[str, pd.DataFrame]:
        found = {name: rows.frame() for name, rows in self._tables().items() if rows.records}
        return found | {"bits": self.to_frame()}


@dataclass(frozen=True, kw_only=True, repr=False)
class PosteriorAudit(Audit, OverDraws):
    """An audit of a fitted model. Each number is a posterior mean.

    ``split`` is the one that is best in most draws, and ``method`` says how each draw was audited.
    """

    @property
    def bounds(self) -> pd.DataFrame | None:
        """This model's ``value`` of each measure, among all that give the same data.

        The other columns are those of ``DataAudit.bounds``. None if the group has confounders, and
        with ``people``, ``ignore_latents``, a real-valued output or no fitted table.
        """
        return self.details.bounds and self.details.bounds.frame(vars(self))

    def _tables(self) -> dict[str, Rows]:
        return super()._tables() | {"bounds": (self.details.bounds or Bounds({})).rows(vars(self))}

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON, with 95% ``intervals``."""
        return super().to_dict() | {"check": self.details.check and self.details.check.verdict}

    def probability_above(self, tolerance: float, name: str = "non_exempt") -> float:
        """The posterior probability that M*_NE, or another number, exceeds ``tolerance``."""
        return self._share_above(tolerance, name)


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelAudit(PosteriorAudit):
    """An audit of a trained model, on a causal model that was fitted in an assumed order.

    Attributes
    ----------
    posterior : Posterior
        The fit, with the trained model as its output. ``ce.affected`` takes it.
    order : tuple of str
        The columns, of which each may be caused by all before it.
    features : tuple of str
        Those that the trained model takes.
    """

    posterior: Any = field(compare=False)
    order: tuple[str, ...]
    features: tuple[str, ...]

    @property
    def gaps(self) -> pd.DataFrame:
        """``Audit.gaps``, with ``real_gap`` and ``real_unexplained`` from the table's own rows.

        Where those rule the simulated gaps out, ``missed`` is true, and the verdict goes by them.
        """
        return super().gaps

    @property
    def proxies(self) -> pd.DataFrame:
        """By group and feature, how much of ``unexplained`` it ``accounts_for``."""
        return self._tables()["proxies"].frame()

    def to_dict(self) -> dict[str, Any]:
        """Return every field but ``posterior`` as plain data fit for JSON."""
        found = PosteriorAudit.to_dict(replace(self, posterior=None))
        return {name: own for name, own in found.items() if name != "posterior"}

    def _tables(self) -> dict[str, Rows]:
        real = {
            row.levels: estimate_columns("real_gap", row.gap)
            | estimate_columns("real_unexplained", row.unexplained)
            for row in self.details.real
        }
        gaps = tuple(
            (
                row.levels,
                row.record()
                | real.get(row.levels, {})
                | {"missed": row.name in self.details.missed},
            )
            for row in self.details.gaps
        )
        return super()._tables() | {
            "gaps": Rows(self.protected, gaps),
            "proxies": proxy_rows(self.protected, self.details.proxies),
        }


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
