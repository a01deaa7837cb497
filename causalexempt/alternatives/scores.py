"""Any scikit-learn scorer, with an error that pairs two models on the same people."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import get_tags

from causalexempt.alternatives.people import LabelledPeople
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.estimates.intervals import Wald
from causalexempt.predictors.trained import METHODS

#: The jackknife leaves out one of this many blocks of people at a time.
BLOCKS = 40


@dataclass(frozen=True)
class Score:
    """``terms`` are independent parts of its error: one for each person, or for each block."""

    value: float
    terms: np.ndarray

    def __sub__(self, other: Score) -> Score:
        return Score(self.value - other.value, self.terms - other.terms)

    def wald(self) -> Wald:
        return Wald(self.value, float(np.linalg.norm(self.terms)), len(self.terms) - 1)


@dataclass(frozen=True)
class Scorer:
    name: str
    function: Callable[..., float]
    #: Whether 1 is perfect and 0 is poor, so that 0.01 is a small loss.
    bounded: bool
    is_accuracy: bool = False

    @classmethod
    def of(cls, scoring: Any, is_amount: bool) -> Scorer:
        if scoring is None:
            scoring = "r2" if is_amount else "accuracy"
        if isinstance(scoring, str):
            check_known([scoring], get_scorer_names(), kind="scorer", argument="scoring")
            is_accuracy = scoring == "accuracy" and not is_amount
            return cls(scoring, get_scorer(scoring), not scoring.startswith("neg_"), is_accuracy)
        if not callable(scoring) or (
            getattr(scoring, "__module__", "").startswith("sklearn.metrics")
            and inspect.isfunction(scoring)
        ):
            raise CausalExemptError(
                "scoring takes a name such as 'roc_auc', or a function of (model, X, y). Wrap a "
                "metric of (y, predictions) in sklearn.metrics.make_scorer."
            )
        name = getattr(getattr(scoring, "_score_func", scoring), "__name__", "score")
        return cls(name if name.isidentifier() else "score", scoring, False)

    def value(
        self, model: Any, inputs: Any, people: LabelledPeople, rows: np.ndarray, predicted: Any
    ) -> float:
        """Accuracy is read from what was ``predicted``, without asking the model again."""
        weights = people.weights_of(rows)
        if self.is_accuracy:
            return float(np.average(predicted == people.y[rows], weights=weights))
        arguments = {}
        needs = ""
        if weights is not None:
            arguments["sample_weight"] = weights
            needs = " With sample weights, it must take sample_weight."
        try:
            value = float(self.function(model, inputs, people.y[rows], **arguments))
        except (TypeError, ValueError) as error:
            raise CausalExemptError(f"scoring failed: {error}.{needs}") from error
        if not np.isfinite(value):
            raise CausalExemptError(f"scoring gave {value}.")
        return value

    def score(
        self, model: Any, inputs: Any, people: LabelledPeople, predicted: np.ndarray
    ) -> Score:
        """On the held-out people: as a mean, or by the delete-a-group jackknife (Kott, 2001)."""
        rows = people.test
        value = self.value(model, inputs, people, rows, predicted)
        if self.is_accuracy:
            weights = people.weights_of(rows)
            shares = 1 / len(rows) if weights is None else weights / weights.sum()
            return Score(value, shares * ((predicted == people.y[rows]) - value))
        count = min(BLOCKS, len(rows))
        blocks = np.random.default_rng(people.seed).permutation(len(rows)) % count
        replay = _Replay(model, inputs)
        samples = (blocks != block for block in range(count))
        left_out = np.array(
            [
                self.value(replay, replay.narrowed(kept), people, rows[kept], None)
                for kept in samples
            ]
        )
        terms = (left_out.mean() - left_out) * np.sqrt(1 - 1 / count)
        return Score(value, terms)


class _Replay:
    """A model that predicts for everyone once, and then answers for some of them from memory."""

    def __init__(self, model: Any, inputs: Any) -> None:
        self._model = model
        self._inputs = inputs
        self._answers = cache(lambda method: np.asarray(getattr(model, method)(inputs)))

    def narrowed(self, kept: np.ndarray) -> Any:
        self._kept = kept
        self._shown = self._inputs[kept]
        return self._shown

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._model, name)
        if name not in METHODS:
            return member

        def answer(inputs: Any) -> Any:
            return self._answers(name)[self._kept] if inputs is self._shown else member(inputs)

        answer.__name__ = name
        return answer
