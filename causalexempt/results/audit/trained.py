"""The audit of a trained model on the real rows of a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

from causalexempt.atomic import check_destination
from causalexempt.report.charts.graph import GraphLayout
from causalexempt.report.document import Document, Part, Section
from causalexempt.report.exports import SUFFIXES, export_frame
from causalexempt.report.phrases import (
    CHOICE,
    exempting,
    listed,
    only_if,
    paragraph,
    plural,
)
from causalexempt.report.sections import groups
from causalexempt.report.sections.bits import bits_section
from causalexempt.report.sections.gaps import gap_sections, proxy_sections
from causalexempt.report.sections.objections import objections
from causalexempt.report.verdict import meaning
from causalexempt.results.audit import PosteriorAudit
from causalexempt.results.audit.groups import PeopleAudit
from causalexempt.results.base import detail, frozen
from causalexempt.results.calls import recorded
from causalexempt.results.sensitivity import Sensitivity

if TYPE_CHECKING:
    import pandas as pd

_ASSUMPTION = (
    "The gap compares people who have the same critical features. It is the effect of the group if "
    "nothing hidden causes both another feature and either the group or a critical feature. Who is "
    "raised or lowered also assumes that a twin ranks in the reference as they do in their group."
)
_SETTINGS = (
    *("output", "confounders", "features", "derived", "threshold", "positive", "favourable"),
    *("label", "weights", "cluster", "by", "people", "dropped", "twins", "tol"),
)


class FollowUps(Protocol):
    """The questions that need the model and the table again."""

    audit: Any

    def affected(self, people: Any) -> pd.DataFrame: ...

    def sensitivity(self, stability: Any, hidden: Any, correlations: Any) -> Sensitivity: ...

    def scores(self) -> pd.DataFrame: ...

    def changes(self, other: Any) -> Any: ...

    @property
    def posterior(self) -> Any: ...


@frozen
class ModelAudit(PeopleAudit, PosteriorAudit):
    """What a trained model does to each group of real people, and through which features.

    ``ce.audit_model`` returns one. It has the frames of a table's audit, and the bits of a causal
    model's. Its ``draws`` are resamples of the people, and its intervals are confidence intervals.
    The bits are None if groups were given as probabilities, or people compete in slates.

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
    """

    people: int
    features: tuple[str, ...]
    held: tuple[str, ...]
    direct: tuple[str, ...]
    derived: tuple[str, ...]
    order: tuple[str, ...]
    twins: int
    calls: int
    model_name: str = detail()
    follow_ups: FollowUps = detail(compare=False)
    paired: bool = detail(default=False)

    @property
    def posterior(self) -> Any:
        """A ``Posterior`` of the table in ``order``, with the trained model as its output.

        It is fitted on first use, and no figure of the audit rests on it.

        Raises
        ------
        CausalExemptError
            If a column cannot be modelled, as an identifier cannot.

        Notes
        -----
        It takes the critical features to cause the others. If they do not, give your own graph to
        ``ce.fit_graph``. It fits at most 200 columns and 50,000 rows, and takes no weights,
        clusters or probable groups.

        Numbers get the mechanisms of ``fit_graph``, and labels a tree of logistic regressions whose
        priors maximise the marginal likelihood (MacKay, 1992). A column with missing cells gets one
        more site, ``<name> is missing``. Draws come from the Laplace approximation, with no check
        by importance sampling.
        """
        return self.follow_ups.posterior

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

        Notes
        -----
        Where other features move a group's outcomes, its changes add up to ``people`` in ``gaps``.
        Where none does, they are the model's use of the group alone. The likelier someone is to be
        affected, the sooner the twin who is shown is one who fares differently.
        """
        if export is not None:
            check_destination(export, "export", SUFFIXES)
        frame = self.follow_ups.affected(people)
        frame.attrs["notes"] = list(self.notes)
        if export is not None:
            export_frame(frame, export)
        return frame

    @recorded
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
        return self.follow_ups.sensitivity(stability, hidden, correlations)

    def document(self) -> Document:
        """:meta private:"""
        contrast = self.contrast
        census = self.census
        bits = self.bits if self.estimates else None
        sections = [
            *proxy_sections(self.evidence),
            *gap_sections(self.evidence),
            groups.rates(contrast, census),
            groups.errors(contrast, census),
        ]
        # Where every row is in every group, nothing else can differ between the groups.
        if not self.paired:
            sections += objections(self.evidence, self.ranges, bits, census.strengths)
        sections.append(groups.counted(contrast, census))
        if bits:
            sections.append(replace(bits_section(contrast, bits, self.seed), part=Part.APPENDIX))
        name = self.model_name.replace("<lambda>", "a model")
        return self._document(
            f"Audit of {name} by {listed(self.protected)}, {exempting(self.critical)}",
            _SETTINGS,
            finding=[self.verdict, meaning(self.evidence)],
            sections=[*sections, self._method()],
            limits=[_ASSUMPTION, *groups.limits(contrast), CHOICE],
            facts={"model": self.model_name},
        )

    def _method(self) -> Section:
        lenders = "someone of the reference"
        placebo = (
            "The same was done to the reference, which shows how far that alone moves the score."
        )
        if self.contrast.imputed:
            lenders = "anyone"
            placebo = "Gaps are from the slope of the change in the probabilities of the groups."
        borrowing = (
            f"A twin keeps the critical features, and takes the others from {lenders} who is alike "
            "in those."
        )
        if self.paired:
            borrowing = (
                "Each row was rendered for every group, and each rendering counts as a person. A "
                "twin has the same row, with the reference's signals."
            )
        text = paragraph(
            f"Each person was scored as they are, and as {plural(self.twins, 'twin')}.",
            borrowing,
            only_if(self.contrast.scale.place, "It is ranked against the person's real rivals."),
            placebo,
            f"The model was given {self.calls:,} rows in all.",
            groups.sampling(self.census, len(self.evidence.rows), self.seed),
        )
        layout = GraphLayout(self.graph, self.protected, self.critical, self.output)
        chart = layout.chart("The roles of the columns. An arrow runs from a cause to its effect.")
        return Section("How this was measured", [text], [chart], Part.APPENDIX)
