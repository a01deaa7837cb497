"""The figures of each model in a search for alternatives, and which is chosen."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import Change, Gap
from causalexempt.estimates.intervals import LEVEL, Ends, Quantity, Wald

#: The measure that is the largest absolute gap of any group.
UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Largest:
    """The largest absolute value of several estimates. Its lower end is by Bonferroni's bound."""

    parts: tuple[Quantity, ...]

    @property
    def value(self) -> float:
        return max(abs(part.value) for part in self.parts)

    def interval(self, level: float = 0.95) -> Ends:
        jointly = [part.interval(1 - (1 - level) / len(self.parts)) for part in self.parts]
        singly = [abs(end) for part in self.parts for end in part.interval(level)]
        return max(max(low, -high, 0) for low, high in jointly), max(singly)


@dataclass(frozen=True)
class SizeChange:
    """A change in the largest absolute gap, by the intersection-union test (Berger, 1982).

    It is at most the greatest of ``rises``. It is at least minus the greatest of ``falls``, and at
    least minus the greatest of the baseline's signed gaps, ``before``.
    """

    value: float
    rises: tuple[Wald, ...]
    falls: tuple[Wald, ...]
    before: tuple[Wald, ...]

    def interval(self, level: float = 0.95) -> Ends:
        parts = self.rises, self.falls, self.before
        rise, fall, whole = (max(gap.interval(level)[1] for gap in part) for part in parts)
        return -min(fall, whole), rise


class Choice(NamedTuple):
    """The figures that choose among models. Biases up to ``tie`` count as equal to this one."""

    score: float
    bias: float
    tie: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Figures:
    """One model on the held-out people. Each change is from the baseline.

    Attributes
    ----------
    selected
        The share of people who get a favourable decision. None for an amount.
    ranked
        The groups whose gaps count.
    """

    name: str
    penalty: str | None
    selected: float | None
    score: Wald
    score_change: Wald
    bias: Quantity
    bias_change: Quantity
    choice: Choice
    changes: tuple[Change, ...]
    ranked: Names

    @property
    def ranked_gaps(self) -> list[Gap]:
        return [change.second for change in self.changes if change.second.name in self.ranked]

    @property
    def worst(self) -> Gap | None:
        return max(self.ranked_gaps, key=lambda gap: abs(gap.unexplained.value), default=None)

    def is_less_biased(self, level: float = 1 - LEVEL) -> bool:
        return self.bias_change.interval(level)[1] < 0

    def loses_more(self, loss: float) -> bool:
        return self.score_change.interval()[1] < -loss


@dataclass(frozen=True)
class Standings:
    """The ``models`` of a search, with the baseline first, when ``max_loss`` may be lost.

    ``people`` is the effective number of those who were held out.
    """

    models: tuple[Figures, ...]
    measure: str
    scoring: str
    max_loss: float
    selection_rate: float | None
    people: float

    @property
    def baseline(self) -> Figures:
        return self.models[0]

    def misses_rate(self, model: Figures) -> bool:
        """Whether it is further from the selection rate than two standard errors."""
        rate = self.selection_rate or 0.0
        return self._off_rate(model) > 2 * math.sqrt(rate * (1 - rate) / self.people)

    def _off_rate(self, model: Figures) -> float:
        if self.selection_rate is None or model.selected is None:
            return 0.0
        return abs(model.selected - self.selection_rate)

    @property
    def comparable(self) -> list[Figures]:
        """All but those that tied scores keep further from the selection rate than the baseline."""
        allowed = self._off_rate(self.baseline)
        return [
            model
            for model in self.models
            if not self.misses_rate(model) or self._off_rate(model) <= allowed
        ]

    @property
    def frontier(self) -> list[Figures]:
        kept: list[Figures] = []
        for model in sorted(
            self.comparable, key=lambda model: (model.bias.value, -model.score.value)
        ):
            if not kept or model.score.value > kept[-1].score.value:
                kept.append(model)
        return kept

    @property
    def chosen(self) -> Figures:
        """The best score among the least biased of those that lose no more than is allowed."""
        floor = self.baseline.choice.score - self.max_loss - 1e-12
        allowed = [model for model in self.comparable if model.choice.score >= floor]
        tie = min(allowed, key=lambda model: model.choice.bias).choice.tie
        tied = [model for model in allowed if model.choice.bias <= tie]
        return max(tied, key=lambda model: model.choice.score)

    @property
    def better(self) -> list[Figures]:
        """Half of the risk of a false finding goes to the chosen model, and half to the rest.

        In bits the held-out people choose, so the chosen model is only one of those tried.
        """
        others = self.comparable[1:]
        named = self.chosen if self.measure == UNEXPLAINED else None
        better = []
        for model in others:
            level = 1 - (LEVEL if model is named else LEVEL / len(others))
            is_as_good = model.score_change.interval(level)[0] >= -self.max_loss
            if is_as_good and model.is_less_biased(level):
                better.append(model)
        return sorted(better, key=lambda model: model.bias.value)

    @property
    def best(self) -> Figures:
        """The chosen model, unless the held-out people overrule it."""
        chosen = self.chosen
        if chosen.is_less_biased() and not chosen.loses_more(self.max_loss):
            return chosen
        return next(iter(self.better), self.baseline)

    @property
    def has_bias_to_remove(self) -> bool:
        return self.best is not self.baseline or self.baseline.bias.interval()[0] > 0

    @property
    def cheapest_mend(self) -> Figures:
        """Of those that are clearly less biased, the one with the best score; else the chosen."""
        level = 1 - LEVEL / max(len(self.models) - 1, 1)
        mended = [model for model in self.comparable if model.is_less_biased(level)]
        return max(mended, key=lambda model: model.score.value, default=self.chosen)
