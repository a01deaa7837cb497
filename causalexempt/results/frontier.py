"""The trade-off between score and bias, over the models that a search tried."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.search import UNEXPLAINED, Figures, Standings
from causalexempt.estimates.table import Estimates, Key
from causalexempt.report.charts.frontier import frontier_chart
from causalexempt.report.document import Document, Part, Section, Table
from causalexempt.report.phrases import CHOICE, exempting, listed, paragraph
from causalexempt.report.sections.search import SearchWording
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.base import ContrastResult, View, detail
from causalexempt.results.candidate import Candidate

if TYPE_CHECKING:
    import pandas as pd

_REMEDY = "pass it unfitted (--refit), or name new people in held_out= (--test)."


@dataclass(frozen=True, kw_only=True, repr=False)
class Frontier(ContrastResult):
    """Every model of a search. ``interval`` takes a candidate's name, and is that of its bias.

    Attributes
    ----------
    candidates : tuple of Candidate
        The baseline comes first.
    failures : dict
        By name, why each of the other candidates could not be fitted or judged.
    measure, scoring : str
        What counts as the bias, and as the score.
    max_loss : float
        How much of the score an alternative may lose.
    selection_rate : float or None
        The share that every model was to select.
    people, trained_on : int
        How many people were held out, and how many were trained and chosen on.
    test_size : float or None
        The share that was held out at random. None if ``held_out`` named them.
    sizes : dict
        By group, how many were trained on and how many held out.
    estimator : str
        The estimator with its settings.
    given_fitted, suspected : tuple of str
        The models that came fitted, and those of them that clearly beat their own settings fitted
        again. These may have been trained on the held-out people.
    fingerprint : str
        A SHA-256 of the groups, labels, critical columns and weights.
    """

    candidates: tuple[Candidate, ...] = detail()
    standings: Standings = detail()
    failures: Mapping[str, str]
    people: int
    trained_on: int
    test_size: float | None
    sizes: Mapping[str, tuple[int, ...]]
    estimator: str
    given_fitted: tuple[str, ...]
    suspected: tuple[str, ...]
    fingerprint: str
    measure = View[str]("standings")
    scoring = View[str]("standings")
    max_loss = View[float]("standings")
    selection_rate = View[float | None]("standings")

    @property
    def verdict(self) -> str:
        """Whether an alternative was found, and what it gains and costs, in words."""
        return paragraph(*self._finding())

    @property
    def frontier(self) -> tuple[Candidate, ...]:
        """Those that no other beats on both held-out score and bias, the least biased first."""
        return tuple(map(self._candidate, self.standings.frontier))

    @property
    def better(self) -> tuple[Candidate, ...]:
        """Those shown to have less bias and to lose at most ``max_loss``, the least biased first.

        The chance that any is here wrongly is at most 5%: half of it for any that the
        training folds chose, and half shared among the rest.
        """
        return tuple(map(self._candidate, self.standings.better))

    def bias(self, candidate: Candidate) -> float:
        """Return a candidate's bias, by the search's ``measure``.

        Parameters
        ----------
        candidate : Candidate
            One of ``candidates``.

        Returns
        -------
        float
            The largest absolute gap, or bits.
        """
        return float(candidate.figures.bias.value)

    def best(self, max_loss: float | None = None) -> Candidate:
        """Return the least biased model that is within so much of the baseline's score.

        Of those whose bias cannot be told from the least, it has the highest score. By
        ``"unexplained"`` the training folds choose it, and in bits the held-out people do. The
        held-out people overrule the choice if they do not confirm that its bias is smaller, or show
        that it loses more. It is then the first of ``better``, or else the baseline.

        Parameters
        ----------
        max_loss : float, optional
            In the units of the score, such as 0.01 for one point. By default, that of the search.

        Returns
        -------
        Candidate
            Its loss on the held-out people may pass the limit by chance.

        Raises
        ------
        CausalExemptError
            If the loss is negative, or is not a share though the score is accuracy.
        """
        check_loss(max_loss, self.scoring)
        standings = self.standings
        if max_loss is not None:
            standings = replace(standings, max_loss=max_loss)
        return self._candidate(standings.best)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each candidate, by its name.

        Returns
        -------
        DataFrame
            ``penalty``, ``strength``, ``on_frontier`` and ``better``. Then ``bias``, ``score``,
            their changes from the baseline and ``unexplained``, each with ``_lower`` and
            ``_upper``. A search by ``"unexplained"`` adds the ``training_score`` and
            ``training_bias`` that made the choice. Classes add ``selected``.
        """
        return self._rows().frame()

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON.

        Returns
        -------
        dict
            With ``verdict``, the name of the ``best``, and a record of each of the ``candidates``.
        """
        records = self._rows().plain()
        for candidate, record in zip(self.candidates, records, strict=True):
            record |= record.pop("group") | {"gaps": candidate.gap_estimates().plain()}
        return super().to_dict() | {"best": self.best().name, "candidates": records}

    def document(self) -> Document:
        """:meta private:"""
        words = SearchWording(self.contrast, self.standings)
        factor = 1
        unit = f"{self.measure.replace('_', ' ')} bias, bits"
        if words.by_gap:
            factor = words.words.factor
            unit = f"size of the unexplained gap, in {words.words.units}"
        chart = frontier_chart(self.standings, (factor, words.factor), unit)
        failed = [f"{name!r} failed: {cause}" for name, cause in self.failures.items()]
        rows = [(name, f"{trained:,}", f"{held:,}") for name, (trained, held) in self.sizes.items()]
        people = Table((", ".join(self.protected), "trained and chosen on", "held out"), rows)
        return self._document(
            f"Search for an alternative: by {listed(self.protected)}, {exempting(self.critical)}",
            ("estimator", "measure", "scoring", "max_loss", "selection_rate", "test_size"),
            finding=self._finding(),
            sections=[
                Section("What was tried", [*words.tried(), *failed], [chart]),
                *words.each_group(),
                Section("Who took part", [people], part=Part.TESTED),
                Section("How the choice was made", [self._method()], part=Part.APPENDIX),
            ],
            limits=[
                "A search can show that an alternative exists, and never that there is none.",
                CHOICE,
            ],
            part=Part.TRIED,
        )

    def _finding(self) -> list[str]:
        words = SearchWording(self.contrast, self.standings)
        doubts = [
            f"Do not rely on the scores yet. As given, {name!r} scores clearly higher than its own "
            "settings fitted to the training people, so it may have seen the held-out people. If "
            f"it has, {_REMEDY}"
            for name in self.suspected
        ]
        trusted = [name for name in self.given_fitted if name not in self.suspected]
        if self.test_size and trusted:
            doubts.append(
                f"This takes it that no model that came fitted ({quoted(trusted)}) was trained on "
                f"this table. If one was, {_REMEDY}"
            )
        return [words.opening(), *doubts, *words.doubts(), *words.choice()]

    def _method(self) -> str:
        sentences = [
            f"Every figure is from the {self.people:,} held-out people. They had no part in the "
            "choice: by cross-validation on the others, it is the model with the smallest gap "
            "among those within the loss allowed. Gaps within one standard error of 0 count as "
            "equal, and the higher score decides. Changes are paired. A model is called better if "
            "their intervals show a smaller gap and a loss within that limit."
        ]
        if self.measure != UNEXPLAINED:
            audited = "the causal model"
            if isinstance(self.candidates[0].audit, DataAudit):
                audited = "their decisions, which cannot show masked bias"
            sentences = [
                f"The score is on {self.people:,} held-out people, and bias by an audit of "
                f"{audited}.",
                "The best of many looks a little better than it is, so confirm it on new people.",
            ]
        if self.selection_rate is not None:
            sentences.append(
                f"Each model's threshold, the baseline's too, is set to select "
                f"{self.selection_rate:.1%} of the held-out people."
            )
        if self.given_fitted and not self.test_size:
            sentences.append(
                "What came fitted is taken not to have seen the held-out people: "
                f"{quoted(self.given_fitted)}."
            )
        return paragraph(*sentences)

    def _candidate(self, figures: Figures) -> Candidate:
        return self.candidates[self.standings.models.index(figures)]

    def _frames(self) -> dict[str, pd.DataFrame]:
        return {"values": self.to_frame(), "gaps": self.best().gaps}

    def _quantities(self) -> Iterator[tuple[str, Key, Quantity]]:
        yield from super()._quantities()
        yield from self._rows().quantities()

    def _rows(self) -> Estimates:
        frontier = self.frontier
        better = self.better
        records = []
        for candidate in self.candidates:
            cells: dict[str, Any] = {
                "penalty": candidate.penalty,
                "strength": candidate.strength,
                "on_frontier": candidate in frontier,
                "better": candidate in better,
                **candidate.numbers(),
            }
            if self.measure == UNEXPLAINED:
                cells["training_score"], cells["training_bias"], _ = candidate.figures.choice
            if candidate.selected is not None:
                cells["selected"] = candidate.selected
            records.append(((candidate.name,), cells))
        return Estimates(("name",), records)


def check_loss(loss: Any, scoring: str) -> None:
    highest = math.inf
    unit = f"in units of {scoring}"
    if scoring == "accuracy":
        highest = 1
        unit = "a share, such as 0.01 for one point"
    if loss is not None and not (isinstance(loss, Real) and 0 <= float(loss) < highest):
        raise CausalExemptError(f"max_loss is {unit}, and 0 or more, not {loss!r}.")
