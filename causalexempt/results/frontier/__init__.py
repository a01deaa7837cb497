"""The trade-off between score and bias, over the models that a search tried."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.contrast import Scale
from causalexempt.estimates.intervals import LEVEL, Quantity, Rate, Wald
from causalexempt.estimates.table import finite_or_none
from causalexempt.report.document import Document
from causalexempt.results.base import ContrastResult, detail
from causalexempt.results.candidate import Candidate

if TYPE_CHECKING:
    import pandas as pd

#: The measure that is the largest absolute gap of any group.
UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Largest:
    """The largest absolute value of several estimates. Its lower end is by Bonferroni's bound."""

    parts: tuple[Wald, ...]

    @property
    def value(self) -> float:
        return max(abs(own.value) for own in self.parts)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        jointly = [own.interval(1 - (1 - level) / len(self.parts)) for own in self.parts]
        singly = [own.interval(level) for own in self.parts]
        return max(max(low, -high, 0) for low, high in jointly), max(max(-a, b) for a, b in singly)


@dataclass(frozen=True)
class SearchDetails:
    """What the report is made from. It is not part of the API."""

    scale: Scale
    effective_people: float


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
    protected, critical : tuple of str
        The columns in each role.
    reference : label or tuple of labels
        The group that the others are compared with.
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
    seed : int
        The seed that was used.
    """

    candidates: tuple[Candidate, ...] = detail()
    failures: Mapping[str, str]
    measure: str
    scoring: str
    max_loss: float
    selection_rate: float | None
    people: int
    trained_on: int
    test_size: float | None
    sizes: Mapping[str, tuple[int, ...]]
    estimator: str
    given_fitted: tuple[str, ...]
    suspected: tuple[str, ...]
    fingerprint: str
    details: SearchDetails = detail()

    @staticmethod
    def of(candidates: Sequence[Candidate], *, measure: str, **rest: Any) -> Frontier:
        """:meta private:"""
        errors = {
            one.name: Largest(tuple(own.test for own in one.details.ranked_gaps))
            if measure == UNEXPLAINED
            else one.audit.estimates[measure]
            for one in candidates
        }
        return Frontier(measure=measure, candidates=tuple(candidates), estimates=errors, **rest)

    @property
    def verdict(self) -> str:
        """Whether an alternative was found, and what it gains and costs, in words."""
        from causalexempt.results.frontier.text import verdict

        return verdict(self)

    @property
    def frontier(self) -> tuple[Candidate, ...]:
        """Those that no other beats on both held-out score and bias, the least biased first."""
        kept: list[Candidate] = []
        for one in sorted(self.comparable, key=lambda one: (self.bias(one), -one.score)):
            if not kept or one.score > kept[-1].score:
                kept.append(one)
        return tuple(kept)

    @property
    def better(self) -> tuple[Candidate, ...]:
        """Those shown to have less bias and to lose at most ``max_loss``, the least biased first.

        The chance that any is here wrongly is at most 5%: half of it for the one that was chosen
        beforehand, and half shared among the rest.
        """
        return self.shown_better(self.max_loss)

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
        if self.measure == UNEXPLAINED:
            return abs(candidate.unexplained)
        return float(getattr(candidate.audit, self.measure))

    def best(self, max_accuracy_loss: float | None = None) -> Candidate:
        """Return the least biased model that is within so much of the baseline's score.

        By ``"unexplained"``, the training folds choose it. The held-out people overrule them if
        they do not confirm that its gap is smaller, or show that it loses more. It is then the
        least biased that they show to be better, or else the baseline. In bits, the held-out people
        choose: of those whose bias cannot be told from the least, the one with the highest score.

        Parameters
        ----------
        max_accuracy_loss : float, optional
            In the units of the score, such as 0.01 for one point. By default ``max_loss``.

        Returns
        -------
        Candidate
            Its loss on the held-out people may pass the limit by chance.

        Raises
        ------
        CausalExemptError
            If the loss is negative, or is not a share though the score is accuracy.
        """
        check_loss(max_accuracy_loss, "max_accuracy_loss", self.scoring)
        loss, baseline = max_accuracy_loss, self.candidates[0]
        loss = self.max_loss if loss is None else loss
        if (chosen := self.chosen(loss)) is not None:
            is_dear = chosen.interval("score_change")[1] < -loss
            if self.is_less_biased(chosen, 1 - LEVEL) and not is_dear:
                return chosen
            return next(iter(self.shown_better(loss)), baseline)
        allowed = [one for one in self.frontier if one.score >= baseline.score - loss - 1e-12]
        reach = self.interval(allowed[0].name)[1]
        return [one for one in allowed if self.bias(one) <= reach][-1]

    def chosen(self, loss: float) -> Candidate | None:
        """By the training folds alone. Gaps within their standard error of 0 count as equal.

        :meta private:
        """
        choices = {one: one.details.choice for one in self.comparable if one.details.choice}
        if not choices:
            return None
        first = choices[self.candidates[0]]
        allowed = [one for one, own in choices.items() if own.score >= first.score - loss - 1e-12]
        return min(allowed, key=lambda x: (max(choices[x].gap, first.gap_error), -choices[x].score))

    @property
    def comparable(self) -> list[Candidate]:
        """All but those that tied scores keep further from the selection rate than the baseline.

        :meta private:
        """
        if (rate := self.selection_rate) is None:
            return list(self.candidates)
        most = abs((self.candidates[0].selected or 0) - rate)
        return [
            one
            for one in self.candidates
            if not self.misses_rate(one) or abs((one.selected or 0) - rate) <= most
        ]

    def misses_rate(self, candidate: Candidate) -> bool:
        """Whether it is further from the selection rate than chance would put it.

        :meta private:
        """
        if (rate := self.selection_rate) is None:
            return False
        reach = 2 * math.sqrt(rate * (1 - rate) / self.details.effective_people)
        return abs((candidate.selected or 0) - rate) > reach

    def shown_better(self, loss: float) -> tuple[Candidate, ...]:
        """:meta private:"""
        others, chosen, found = self.comparable[1:], self.chosen(loss), []
        for one in others:
            level = 1 - (LEVEL if one is chosen else LEVEL / len(others))
            if one.interval("score_change", level)[0] >= -loss and self.is_less_biased(one, level):
                found.append(one)
        return tuple(sorted(found, key=self.bias))

    def is_less_biased(self, candidate: Candidate, level: float) -> bool:
        """:meta private:"""
        if self.measure == UNEXPLAINED:
            change = candidate.details.size_change
            return change is not None and change.interval(level)[1] < 0
        own, first = (self.interval(one.name, level) for one in (candidate, self.candidates[0]))
        return own[1] < first[0]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each candidate, by its name.

        Returns
        -------
        DataFrame
            ``penalty``, ``strength``, ``on_frontier`` and ``better``. Then ``score``, ``bias``,
            ``unexplained`` and the paired ``score_change``, each with ``_lower`` and ``_upper``.
            A search by ``"unexplained"`` adds the paired ``bias_change``, and the
            ``training_score`` and ``training_bias`` that made the choice. Classes add
            ``selected``, ``accuracy``, ``accuracy_loss`` and its standard ``accuracy_loss_error``.
        """
        import pandas as pd

        return pd.DataFrame(self._rows()).set_index("name")

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data fit for JSON.

        Returns
        -------
        dict
            With ``verdict``, the name of the ``best``, and a record of each of the ``candidates``.
        """
        rows = [
            {key: finite_or_none(own) for key, own in row.items()}
            | {"gaps": one.details.gap_rows.plain()}
            for one, row in zip(self.candidates, self._rows(), strict=True)
        ]
        return super().to_dict() | {"best": self.best().name, "candidates": rows}

    def document(self) -> Document:
        """:meta private:"""
        from causalexempt.results.frontier.text import search_document

        return search_document(self)

    def _frames(self) -> dict[str, pd.DataFrame]:
        return {"values": self.to_frame(), "gaps": self.best().gaps}

    def _rows(self) -> list[dict[str, Any]]:
        rows, frontier, better = [], self.frontier, self.better
        for one in self.candidates:
            row: dict[str, Any] = {
                "name": one.name,
                "penalty": one.penalty,
                "strength": one.strength,
            }
            bias = estimate_columns("bias", self.estimates[one.name])
            if one.details.accuracy_change is None:
                row |= bias
            else:
                accuracy = Rate(one.accuracy, self.details.effective_people)
                row |= estimate_columns("accuracy", accuracy) | bias
                row["accuracy_loss"] = 0.0 - one.details.accuracy_change.value
                row["accuracy_loss_error"] = one.details.accuracy_change.error
            row |= {"on_frontier": one in frontier, "better": one in better}
            row |= estimate_columns("score", one.details.score_estimate)
            row |= estimate_columns("score_change", one.details.score_change)
            if one.details.worst is not None:
                row |= estimate_columns(UNEXPLAINED, one.details.worst.unexplained)
            if one.details.size_change is not None:
                row |= estimate_columns("bias_change", one.details.size_change)
            if one.details.choice is not None:
                row |= {
                    "training_score": one.details.choice.score,
                    "training_bias": float(one.details.choice.gap),
                }
            rows.append(row if one.selected is None else row | {"selected": one.selected})
        return rows


def estimate_columns(name: str, estimate: Quantity) -> dict[str, float]:
    low, high = estimate.interval()
    return {name: estimate.value, f"{name}_lower": low, f"{name}_upper": high}


def check_loss(loss: Any, argument: str, scoring: str) -> None:
    highest = 1 if scoring == "accuracy" else math.inf
    if loss is not None and not (isinstance(loss, Real) and 0 <= float(loss) < highest):
        unit = "a share, such as 0.01 for one point" if highest == 1 else f"in units of {scoring}"
        raise CausalExemptError(f"{argument} is {unit}, and 0 or more, not {loss!r}.")
