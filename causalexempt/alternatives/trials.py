"""One task for a worker: train a candidate on some people, and judge it on others."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from causalexempt.alternatives import scores
from causalexempt.alternatives.problem import Problem
from causalexempt.alternatives.recipes import CandidateRecipe, is_penalised, predictions
from causalexempt.alternatives.scores import Score, Scorer
from causalexempt.results.base import Result

T = TypeVar("T")


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """What was ``found``, or else the ``error``. A worker's warnings would otherwise be lost."""

    found: T | None
    error: str
    warnings: tuple[str, ...]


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
    accuracy: Score | None
    audit: Result | None


@dataclass(frozen=True)
class Trials:
    """``audit`` takes a recipe, its model and its held-out predictions, if bits are wanted."""

    problem: Problem
    scorer: Scorer
    audit: Callable[[CandidateRecipe, Any, np.ndarray], Result] | None

    def run(self, task: tuple[CandidateRecipe, int | None]) -> Attempt[Any]:
        """A recipe on one fold of the training people or, for None, on the held-out people."""
        recipe, fold = task
        found, error = None, ""
        with warnings.catch_warnings(record=True) as caught, _repeatable(recipe.estimator):
            warnings.simplefilter("always", UserWarning)
            try:
                found = self._held_out(recipe) if fold is None else self._on_fold(recipe, fold)
            except Exception as failure:  # The user's estimator may raise anything.
                kind = "" if isinstance(failure, ValueError) else f"{type(failure).__name__}: "
                error = kind + _first_lines(failure)
        return Attempt(found, error, tuple(_first_lines(own.message) for own in caught))

    def joined(self, folds: list[OutOfFold]) -> OutOfFold:
        outcomes = np.empty(len(self.problem.train), folds[0].outcomes.dtype)
        for (_, tried), own in zip(self.problem.folds(), folds, strict=True):
            outcomes[tried] = own.outcomes
        score, threshold = np.mean([(own.score, own.threshold) for own in folds], axis=0)
        return OutOfFold(outcomes, float(score), float(threshold))

    def _on_fold(self, recipe: CandidateRecipe, fold: int) -> OutOfFold:
        problem = self.problem
        fitted, tried = (problem.train[places] for places in problem.folds()[fold])
        model, inputs = recipe.model(problem, fitted, tried), problem.inputs(tried, recipe.features)
        outcomes = problem.outcomes(predictions(model, inputs, problem))
        score = self.scorer.value(model, inputs, problem, tried)
        if problem.selection_rate is not None and model.response_method == "predict_proba":
            return OutOfFold(outcomes, score, model.threshold)
        return OutOfFold(outcomes, score)

    def _held_out(self, recipe: CandidateRecipe) -> HeldOut:
        problem, rows = self.problem, self.problem.test
        model = recipe.model(problem, problem.train, rows)
        inputs = problem.inputs(rows, recipe.features)
        found, accuracy = predictions(model, inputs, problem), None
        if problem.classes is not None:
            accuracy = scores.accuracy(found == problem.y[rows], problem.weights_of(rows))
        if accuracy is not None and self.scorer.name == "accuracy":
            score = accuracy
        else:
            score = self.scorer.score(model, inputs, problem)
        audit = None if self.audit is None else self.audit(recipe, model, found)
        return HeldOut(model, found, score, accuracy, audit)


def _repeatable(estimator: Any) -> AbstractContextManager[None]:
    if not is_penalised(estimator):
        return nullcontext()
    from causalexempt.training.loop import one_thread

    return one_thread()


def _first_lines(message: object) -> str:
    return " ".join(str(message).strip().partition("\n\n")[0].split())
