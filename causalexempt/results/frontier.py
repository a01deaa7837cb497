"""The trade-off between score and bias, over the models that a search tried."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.results.base import Result, detail
from causalexempt.results.comparison import Change
from causalexempt.results.frames import Rows, finite_or_none
from causalexempt.results.gaps import Scale, TableGap, estimate_columns
from causalexempt.results.groups import Level
from causalexempt.results.uncertainty import LEVEL, Quantity, Wald, wilson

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

    def interval(self, level: float) -> tuple[float, float]:
        jointly = [own.interval(1 - (1 - level) / len(self.parts)) for own in self.parts]
        singly = [own.interval(level) for own in self.parts]
        return max(max(low, -high, 0) for low, high in jointly), max(max(-a, b) for a, b in singly)


@dataclass(frozen=True)
class SizeChange:
    """A change in the largest absolute gap. It is at most the greatest of ``rises``, and at least
    minus the greatest of ``falls``.
    """

    value: float
    rises: tuple[Wald, ...]
    falls: tuple[Wald, ...]

    def interval(self, level: float) -> tuple[float, float]:
        fall, rise = (max(x.interval(level)[1] for x in own) for own in (self.falls, self.rises))
        return -fall, rise


@dataclass(frozen=True)
class Choice:
    """What the training folds say of a candidate: its score, and its largest absolute gap."""

    score: float
    gap: float
    gap_error: float


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Candidate:
    """One model of a search, with its figures on the held-out people.

    Attributes
    ----------
    name : str
        Its row in the search's frame.
    model : estimator
        Fitted to the training people. It predicts from the columns ``features``.
    features, dropped : tuple
        The columns that it takes, and those of them that it ignores.
    penalty : str or None
        How it was made: a network's penalty, ``"reweighting"``, ``"dropping"``, ``"refitting"`` or
        ``"given"``. None for the baseline.
    strength : float
        That of the penalty, the share of the full reweighting, or the number of columns dropped.
    selected : float or None
        The share of people who get a favourable decision. None for an amount.
    """

    name: str
    model: Any
    features: tuple[Any, ...]
    dropped: tuple[Any, ...]
    penalty: str | None
    strength: float
    selected: float | None
    score_estimate: Wald
    score_change: Wald
    accuracy_estimate: Wald | None
    accuracy_change: Wald | None
    changes: tuple[Change, ...]
    #: The groups whose gaps count.
    ranked: tuple[str, ...]
    size_change: SizeChange | None
    choice: Choice | None
    protected: tuple[str, ...]
    auditor: Result | Callable[[], Result] = field(repr=False)

    @property
    def score(self) -> float:
        """Its score, by the search's ``scoring``."""
        return self.score_estimate.value

    @property
    def accuracy(self) -> float:
        """The share of people that it is right about. NaN for an amount."""
        return math.nan if self.accuracy_estimate is None else self.accuracy_estimate.value

    @property
    def unexplained(self) -> float:
        """The unexplained gap, with its sign, of the group whose gap is largest."""
        return math.nan if self.worst is None else self.worst.unexplained.value

    @property
    def gaps(self) -> pd.DataFrame:
        """A row for each group but the reference.

        It has the group's held-out ``size``, this model's ``unexplained`` gap, and its paired
        ``change`` from the baseline's. The last two have ``_lower`` and ``_upper``.
        """
        return self.gap_rows.frame()

    @cached_property
    def audit(self) -> Result:
        """Its audit in the search's causal model or, with none, that of its held-out decisions."""
        return self.auditor if isinstance(self.auditor, Result) else self.auditor()

    @property
    def worst(self) -> TableGap | None:
        """:meta private:"""
        return max(self.ranked_gaps, key=lambda own: abs(own.unexplained.value), default=None)

    @property
    def ranked_gaps(self) -> list[TableGap]:
        """:meta private:"""
        return [own.second for own in self.changes if own.second.name in self.ranked]

    @property
    def gap_rows(self) -> Rows:
        """:meta private:"""
        records = [
            (
                own.second.levels,
                {"size": own.second.size}
                | estimate_columns(UNEXPLAINED, own.second.unexplained)
                | estimate_columns("change", own.change),
            )
            for own in self.changes
        ]
        return Rows(self.protected, tuple(records))

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """Return the confidence interval of one figure.

        Parameters
        ----------
        name : {"score", "score_change", "unexplained", "bias_change"}
            The changes are from the baseline, and paired. ``"bias_change"`` is that of the largest
            absolute gap, in a search by ``"unexplained"``.
        level : float, default=0.95
            The interval's coverage.

        Returns
        -------
        tuple of float
            Its lower and upper ends.
        """
        found: dict[str, Quantity | None] = {
            "score": self.score_estimate,
            "score_change": self.score_change,
            UNEXPLAINED: None if self.worst is None else self.worst.unexplained,
            "bias_change": self.size_change,
        }
        known = {key: own for key, own in found.items() if own is not None}
        check_known([name], list(known), kind="figure", argument="interval")
        return known[name].interval(level)

    def __repr__(self) -> str:
        return (
            f"Candidate({self.name!r}, score={self.score:.4g}, unexplained={self.unexplained:.3g})"
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Frontier(Result):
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
    reference : tuple of labels
        The group that the others are compared with.
    people, trained_on : int
        How many people were held out, and how many were trained and chosen on.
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
    protected: tuple[str, ...]
    critical: tuple[str, ...]
    reference: tuple[Level, ...]
    people: int
    trained_on: int
    sizes: Mapping[str, tuple[int, ...]]
    estimator: str
    given_fitted: tuple[str, ...]
    suspected: tuple[str, ...]
    fingerprint: str
    seed: int
    effective_people: float = detail()
    scale: Scale = detail()

    @staticmethod
    def of(candidates: Sequence[Candidate], *, measure: str, **rest: Any) -> Frontier:
        """:meta private:"""
        errors = {
            one.name: Largest(tuple(own.unexplained for own in one.ranked_gaps))
            if measure == UNEXPLAINED
            else one.audit._uncertainty[measure]
            for one in candidates
        }
        return Frontier(measure=measure, candidates=tuple(candidates), _uncertainty=errors, **rest)

    @property
    def verdict(self) -> str:
        """Whether an alternative was found, and what it gains and costs, in words."""
        from causalexempt.report.search_text import verdict

        return verdict(self)

    @property
    def frontier(self) -> tuple[Candidate, ...]:
        """Those that no other beats on both held-out score and bias, the least biased first."""
        kept: list[Candidate] = []
        for one in sorted(self.candidates, key=lambda one: (self.bias(one), -one.score)):
            if not kept or one.score > kept[-1].score:
                kept.append(one)
        return tuple(kept)

    @property
    def better(self) -> tuple[Candidate, ...]:
        """Those shown to have less bias and to lose at most ``max_loss``, the least biased first.

        The chance that any is here wrongly is at most 5%: half of it for the one that was chosen
        beforehand, and half shared among the rest.
        """
        others = self.candidates[1:]
        chosen, found = self.chosen(self.max_loss), []
        for one in others:
            level = 1 - (LEVEL if one is chosen else LEVEL / len(others))
            holds = one.score_change.interval(level)[0] >= -self.max_loss
            if holds and self.is_less_biased(one, level):
                found.append(one)
        return tuple(sorted(found, key=self.bias))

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

        By ``"unexplained"``, the training folds choose it. It is the baseline unless the held-out
        people confirm that the gap is smaller. In bits, the held-out people choose: of those whose
        bias cannot be told from the least, it is the one with the highest score.

        Parameters
        ----------
        max_accuracy_loss : float, optional
            In the units of the score, such as 0.01 for one point. By default ``max_loss``.

        Returns
        -------
        Candidate
            Its ``score_change`` on the held-out people may pass the limit by chance.

        Raises
        ------
        CausalExemptError
            If the loss is negative, or is not a share though the score is accuracy.
        """
        check_loss(max_accuracy_loss, "max_accuracy_loss", self.scoring)
        loss, baseline = max_accuracy_loss, self.candidates[0]
        loss = self.max_loss if loss is None else loss
        if (chosen := self.chosen(loss)) is not None:
            return chosen if self.is_less_biased(chosen, 1 - LEVEL) else baseline
        allowed = [one for one in self.frontier if one.score >= baseline.score - loss - 1e-12]
        reach = self.interval(allowed[0].name)[1]
        return [one for one in allowed if self.bias(one) <= reach][-1]

    def chosen(self, loss: float) -> Candidate | None:
        """By the training folds alone. Gaps within their standard error of 0 count as equal.

        :meta private:
        """
        choices = {one: one.choice for one in self.candidates if one.choice is not None}
        if not choices:
            return None
        first = choices[self.candidates[0]]
        allowed = [one for one, own in choices.items() if own.score >= first.score - loss - 1e-12]
        return min(allowed, key=lambda x: (max(choices[x].gap, first.gap_error), -choices[x].score))

    def is_less_biased(self, candidate: Candidate, level: float) -> bool:
        """:meta private:"""
        if self.measure == UNEXPLAINED:
            change = candidate.size_change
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
            {key: finite_or_none(own) for key, own in row.items()} | {"gaps": one.gap_rows.plain()}
            for one, row in zip(self.candidates, self._rows(), strict=True)
        ]
        found: dict[str, Any] = super().to_dict() | {
            "verdict": self.verdict,
            "best": self.best().name,
        }
        found["intervals"] = {
            n: list(map(finite_or_none, x)) for n, x in found["intervals"].items()
        }
        return found | {"candidates": rows}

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
            bias = Rows.estimate("bias", self.bias(one), self.interval(one.name))
            if one.accuracy_change is None:
                row |= bias
            else:
                ends = wilson(one.accuracy, self.effective_people)
                row |= Rows.estimate("accuracy", one.accuracy, ends) | bias
                row["accuracy_loss"] = 0.0 - one.accuracy_change.value
                row["accuracy_loss_error"] = one.accuracy_change.error
            row |= {"on_frontier": one in frontier, "better": one in better}
            row |= estimate_columns("score", one.score_estimate)
            row |= estimate_columns("score_change", one.score_change)
            if one.worst is not None:
                row |= estimate_columns(UNEXPLAINED, one.worst.unexplained)
            if one.size_change is not None:
                row |= estimate_columns("bias_change", one.size_change)
            if one.choice is not None:
                row |= {"training_score": one.choice.score, "training_bias": float(one.choice.gap)}
            rows.append(row if one.selected is None else row | {"selected": one.selected})
        return rows


def check_loss(loss: Any, argument: str, scoring: str) -> None:
    highest = 1 if scoring == "accuracy" else math.inf
    if loss is not None and not (isinstance(loss, Real) and 0 <= float(loss) < highest):
        unit = "a share, such as 0.01 for one point" if highest == 1 else f"in units of {scoring}"
        raise CausalExemptError(f"{argument} is {unit}, and 0 or more, not {loss!r}.")
