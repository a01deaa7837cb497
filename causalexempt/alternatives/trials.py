"""One task for a worker: train a candidate on some people, and judge it on others."""

import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causalexempt.alternatives.people import LabelledPeople
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised, predictions
from causalexempt.alternatives.scores import Score, Scorer
from causalexempt.results.base import Result
from causalexempt.work import OutOfTime

#: The filters of warnings belong to the process, so threads that record them take turns.
_CATCHING = threading.RLock()


class Attempt(NamedTuple):
    """The ``outcome``, or None and the ``error``. A worker's warnings would otherwise be lost."""

    outcome: Any
    error: str
    warnings: list[str]


@dataclass(frozen=True)
class OutOfFold:
    """For the training people, from models that did not see them."""

    outcomes: np.ndarray
    score: float
    #: The probability above which people are selected, if a rate is fixed.
    threshold: float = 0.5


@dataclass(frozen=True)
class HeldOut:
    model: Any
    predictions: np.ndarray
    score: Score
    audit: Result | None


@dataclass(frozen=True)
class Trials:
    """``audit`` takes a recipe, its model and its held-out predictions, if bits are wanted."""

    people: LabelledPeople
    scorer: Scorer
    audit: Callable[[CandidateRecipe, Any, np.ndarray], Result] | None

    def run(self, task: tuple[CandidateRecipe, int | None]) -> Attempt:
        """A recipe on one fold of the training people or, for None, on the held-out people."""
        recipe, fold = task
        outcome = None
        error = ""
        with _CATCHING, warnings.catch_warnings(record=True) as caught, ExitStack() as stack:
            warnings.simplefilter("always", UserWarning)
            if is_penalised(recipe.estimator):
                from causalexempt.training.loop import one_thread

                stack.enter_context(one_thread())
            try:
                outcome = self._held_out(recipe) if fold is None else self._on_fold(recipe, fold)
            except OutOfTime:
                raise
            except ValueError as failure:
                error = _first_lines(failure)
            except Exception as failure:  # The user's estimator may raise anything.
                error = f"{type(failure).__name__}: {_first_lines(failure)}"
        return Attempt(outcome, error, [_first_lines(warning.message) for warning in caught])

    def joined(self, folds: list[OutOfFold]) -> OutOfFold:
        outcomes = np.empty(len(self.people.train), folds[0].outcomes.dtype)
        for (_, tried), fold in zip(self.people.folds(), folds, strict=True):
            outcomes[tried] = fold.outcomes
        score, threshold = np.mean([(fold.score, fold.threshold) for fold in folds], axis=0)
        return OutOfFold(outcomes, float(score), float(threshold))

    def _on_fold(self, recipe: CandidateRecipe, fold: int) -> OutOfFold:
        people = self.people
        fitted, tried = (people.train[places] for places in people.folds()[fold])
        model = recipe.model(people, fitted, tried)
        inputs = people.inputs(tried, recipe.features)
        predicted = predictions(model, inputs, people)
        outcomes = people.outcomes(predicted)
        score = self.scorer.value(model, inputs, people, tried, predicted)
        if people.selection_rate is not None and model.response_method == "predict_proba":
            return OutOfFold(outcomes, score, model.threshold)
        return OutOfFold(outcomes, score)

    def _held_out(self, recipe: CandidateRecipe) -> HeldOut:
        people = self.people
        model = recipe.model(people, people.train, people.test)
        inputs = people.inputs(people.test, recipe.features)
        predicted = predictions(model, inputs, people)
        score = self.scorer.score(model, inputs, people, predicted)
        return HeldOut(model, predicted, score, self.audit and self.audit(recipe, model, predicted))


def _first_lines(message: object) -> str:
    return " ".join(str(message).strip().partition("\n\n")[0].split())
