"""The audit of a trained model on the real rows of a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

from causalexempt.results.audit import AuditDetails, PosteriorAudit
from causalexempt.results.base import detail
from causalexempt.results.frames import Rows
from causalexempt.results.group_frames import GroupFrames, GroupTables
from causalexempt.results.sensitivity import Sensitivity

if TYPE_CHECKING:
    import pandas as pd

    from causalexempt.inference.posterior import Posterior


class FollowUps(Protocol):
    """The questions that need the model and the table again."""

    def affected(self, people: Any, export: str | PathLike[str] | None) -> pd.DataFrame: ...

    def sensitivity(self, stability: Any, hidden: Any, correlations: Any) -> Sensitivity: ...

    @property
    def posterior(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class ModelDetails(AuditDetails):
    """What the frames and the report are made from. It is not part of the API."""

    tables: GroupTables
    model: str
    follow_ups: FollowUps = field(compare=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelAudit(GroupFrames, PosteriorAudit):
    """What a trained model does to each group of real people, and through which features.

    ``ce.audit_model`` returns one. It has the frames of a table's audit, and the bits of a causal
    model's. Its ``draws`` are resamples of the people, and its intervals are confidence intervals.
    The bits are None if groups were given as probabilities.

    Attributes
    ----------
    features : tuple of str
        The columns that the model takes.
    held : tuple of str
        The columns that a twin keeps because the critical features and confounders determine them.
    direct : tuple of str
        The columns that count as the group itself, because it determines them.
    derived : tuple of str
        The columns that were computed again for each twin, by the user's functions.
    order : tuple of str
        The columns of ``posterior``, of which each may be caused by all before it.
    twins : int
        How many each person had.
    calls : int
        How many rows the model was given.
    dropped : int
        How many people were left out for a missing value.
    clusters : int or None
        How many clusters the people are in. None without ``cluster``.
    by : tuple of str
        The columns whose values are slices.
    label, weights, cluster : str or None
        The column in each role, if there is one.
    favourable : tuple of str
        The decisions that count as selected. Empty if that is not known.
    fingerprint : str
        A SHA-256 of the audited columns.
    """

    features: tuple[str, ...]
    held: tuple[str, ...]
    direct: tuple[str, ...]
    derived: tuple[str, ...]
    order: tuple[str, ...]
    twins: int
    calls: int
    dropped: int
    clusters: int | None
    by: tuple[str, ...]
    label: str | None
    weights: str | None
    cluster: str | None
    favourable: tuple[str, ...]
    fingerprint: str
    details: ModelDetails = detail()

    @property
    def verdict(self) -> str:
        """The finding. It starts with "No " only if no gap and no masked bias is found."""
        from causalexempt.report.trained_verdict import verdict

        return verdict(self)

    @property
    def gaps(self) -> pd.DataFrame:
        """A frame with a row for each group but the reference, indexed by the protected columns.

        It has the columns of ``DataAudit.gaps``, where ``expected`` is the mean outcome of the
        group's twins. It also has these, each with ``_lower`` and ``_upper``:

        - ``spurious``: the part of ``gap`` that confounders give, which ``explained`` leaves out.
        - ``raised``, ``lowered``: the shares who get more and less than their twin.
        - ``unexplained_held``: only if the gap passes through a feature that may be a cause or a
          function of the critical ones. It is the gap with that feature held, and ``p_adjusted``
          is then the larger of the two gaps'.
        """
        return super().gaps

    @property
    def proxies(self) -> pd.DataFrame:
        """A frame of each feature's share of each group's unexplained gap. The shares add up to it.

        It is indexed by the protected columns and ``feature``. ``accounts_for`` is in the outcome's
        units, with a 95% interval in ``accounts_for_lower`` and ``accounts_for_upper``. The feature
        ``"(direct)"`` is what the model takes from the group itself. Dummies of one category share
        a row, and past 48 features the least likely share ``"(others)"``.
        """
        return self._tables()["proxies"].frame()

    @property
    def bounds(self) -> pd.DataFrame | None:
        """A frame that sets these twins among all that give the same decisions, or None.

        It is indexed by ``measure``, and ``value`` is this audit's. The rows and the other columns
        are those of ``DataAudit.bounds``. It is None with confounders, a real-valued output or
        probabilities of groups.
        """
        return super().bounds

    @property
    def posterior(self) -> Posterior:
        """A causal model of the table in ``order``, with the trained model as its output.

        It is fitted on first use, and no figure of the audit rests on it.

        Raises
        ------
        CausalExemptError
            If a column cannot be modelled, as an identifier cannot.
        """
        return self.details.follow_ups.posterior

    @property
    def tables(self) -> GroupTables:
        """What its frames of groups are made from.

        :meta private:
        """
        return self.details.tables

    def affected(
        self, people: Any = None, *, export: str | PathLike[str] | None = None
    ) -> pd.DataFrame:
        """Set each person beside their twin in the reference group.

        Parameters
        ----------
        people : DataFrame or dict, optional
            Some rows of the audited table, or other people with its columns. By default, everyone
            who was scored.
        export : str or path, optional
            A .csv or .xlsx file to write the frame to. Text in it stays text.

        Returns
        -------
        DataFrame
            On the table's index. ``change`` is the person's ``outcome`` less their twin's expected
            one, with the simulation's ``standard_error``. ``raised`` and ``lowered`` are the
            chances that it is above and below 0. Each feature follows, and then ``twin_<feature>``.
            Those are of one of the person's possible twins, who gets ``twin_outcome``. With
            weights, counts or a limit, ``people`` says how many each row stands for.

        Raises
        ------
        CausalExemptError
            If groups are only probable, or someone is in none of the audited groups.
        """
        return self.details.follow_ups.affected(people, export)

    def sensitivity(
        self,
        *,
        stability: Iterable[float] | None = None,
        hidden: Sequence[str] | None = None,
        correlations: Iterable[float] = (),
    ) -> Sensitivity:
        """Repeat the audit as twins keep less of their rank, or a hidden cause ties two columns.

        Parameters
        ----------
        stability : list of float, optional
            Each is the correlation, from 0 to 1, between the ranks of a person and of their twin.
            By default, and with no ``hidden``, they are 1, 0.9 and 0.5.
        hidden : pair of str, optional
            A critical feature and another feature, whose noises a hidden cause correlates. Either
            may be labels with no order.
        correlations : list of float, default=()
            Up to 50 correlations between those noises, each above -1 and below 1.

        Returns
        -------
        Sensitivity
            ``to_frame()`` has a row for each point, ``tipping_point`` is the correlation at which
            the gap is 0, and ``robustness`` is that to an omitted qualification.

        Raises
        ------
        CausalExemptError
            If a value is out of range, or the pair is not two columns with noise of their own.
        """
        return self.details.follow_ups.sensitivity(stability, hidden, correlations)

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, the 95% ``intervals`` by name, the ``verdict``, and each frame as a list of
            records. It holds no person's row.
        """
        return super().to_dict() | self._plain_groups()

    def _tables(self) -> dict[str, Rows]:
        return super()._tables() | self._group_rows()

    def _frames(self) -> dict[str, pd.DataFrame]:
        return self._with_groups(super()._frames(), self.to_frame())
