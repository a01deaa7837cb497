"""The trade-off between accuracy and bias, over the models that a search trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError
from causalexempt.results.base import Result
from causalexempt.results.uncertainty import wilson

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted ``model`` with its ``audit``."""

    penalty: str | None
    strength: float
    model: Any = field(repr=False)
    audit: Result = field(repr=False)
    #: Whether it is right about each held-out person.
    _right: np.ndarray = field(repr=False)

    @property
    def name(self) -> str:
        return "no penalty" if self.penalty is None else f"{self.penalty} {self.strength:g}"

    @property
    def accuracy(self) -> float:
        return float(self._right.mean())


@dataclass(frozen=True, kw_only=True, repr=False)
class Frontier(Result):
    """Every model of a search. ``interval`` takes a candidate's name, and is that of its bias.

    Attributes
    ----------
    measure
        The field of each audit that counts as the bias.
    people
        How many people were held out.
    """

    measure: str
    critical: tuple[str, ...]
    people: int
    seed: int
    _candidates: tuple[Candidate, ...]

    @staticmethod
    def of(candidates: Sequence[Candidate], *, measure: str, **rest: Any) -> Frontier:
        errors = {one.name: one.audit._uncertainty[measure] for one in candidates}
        return Frontier(measure=measure, _candidates=tuple(candidates), _uncertainty=errors, **rest)

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        """The model with no penalty comes first."""
        return self._candidates

    @property
    def frontier(self) -> tuple[Candidate, ...]:
        """Those that no other beats on both accuracy and bias, the least biased first."""
        kept: list[Candidate] = []
        for one in sorted(self.candidates, key=lambda one: (self.bias(one), -one.accuracy)):
            if not kept or one.accuracy > kept[-1].accuracy:
                kept.append(one)
        return tuple(kept)

    def bias(self, candidate: Candidate) -> float:
        return float(getattr(candidate.audit, self.measure))

    def best(self, max_accuracy_loss: float = 0.01) -> Candidate:
        """The least biased model that is within so much accuracy of the one with no penalty.

        Of those whose bias cannot be told from the least, it is the most accurate.
        """
        if not 0 <= max_accuracy_loss < 1:
            raise CausalExemptError(
                "max_accuracy_loss is a share, such as 0.01 for one point, not "
                f"{max_accuracy_loss!r}."
            )
        least = self.candidates[0].accuracy - max_accuracy_loss - 1e-12
        allowed = [one for one in self.frontier if one.accuracy >= least]
        reach = self.interval(allowed[0].name)[1]
        return [one for one in allowed if self.bias(one) <= reach][-1]

    def to_frame(self) -> pd.DataFrame:
        """A row for each model. The error of ``accuracy_loss`` is that of a paired test."""
        import pandas as pd

        return pd.DataFrame(self._rows()).set_index("name")

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"candidates": self._rows()}

    def _rows(self) -> list[dict[str, Any]]:
        rows, frontier = [], self.frontier
        for one in self.candidates:
            lost = self.candidates[0]._right.astype(float) - one._right
            row = {"name": one.name, "penalty": one.penalty, "strength": one.strength}
            for name, value, (low, high) in (
                ("accuracy", one.accuracy, wilson(one.accuracy, self.people)),
                ("bias", self.bias(one), self.interval(one.name)),
            ):
                row |= {name: value, f"{name}_lower": low, f"{name}_upper": high}
            row["accuracy_loss"] = float(lost.mean())
            row["accuracy_loss_error"] = float(lost.std() / self.people**0.5)
            rows.append(row | {"on_frontier": one in frontier})
        return rows
