"""How a candidate is made from the user's estimator, out of scikit-learn's own parts."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from causalexempt.alternatives.problem import Problem
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.observational.learners.estimators import resampled, seeded, weight_argument
from causalexempt.predictors.boosters import libraries_of


@dataclass(frozen=True, kw_only=True, eq=False)
class CandidateRecipe:
    """One candidate, before it is trained.

    Attributes
    ----------
    penalty, strength
        The way in which it is to lower the bias, and how far.
    fitted
        Whether ``estimator`` is to be used as it stands.
    dropped
        Features that it is not to use.
    bonus
        For each person, what a favourable decision or one more unit of the amount is worth,
        besides being right.
    """

    name: str
    estimator: Any
    features: tuple[Any, ...]
    penalty: str | None = None
    strength: float = 0.0
    fitted: bool = False
    dropped: tuple[Any, ...] = ()
    bonus: np.ndarray | None = field(default=None, repr=False)

    def model(self, problem: Problem, rows: np.ndarray, judged: np.ndarray) -> Any:
        """Trained on ``rows``. Any selection rate holds among the ``judged``."""
        with sklearn.config_context(enable_metadata_routing=False):
            model = self.estimator if self.fitted else self._trained(problem, rows)
            if problem.selection_rate is None:
                return model
            return _cut(model, problem, problem.inputs(judged, self.features), judged)

    def _trained(self, problem: Problem, rows: np.ndarray) -> Any:
        model = seeded(unfitted(self.estimator), problem.seed)
        rows, y, weights = _examples(problem, rows, self.bonus)
        more = {}
        if weights is not None and (argument := weight_argument(model)):
            more[argument] = weights
        elif weights is not None:
            drawn = resampled(weights, len(weights), np.random.default_rng(problem.seed))
            rows, y = rows[drawn], y[drawn]
        if is_penalised(model):
            more["sensitive_features"] = problem.groups[rows]
        inputs = problem.inputs(rows, self.features)
        steps = self._blanking(problem) if self.dropped else []
        for _, step in steps:
            inputs = step.fit_transform(inputs)
        model.fit(inputs, y, **more)
        return Pipeline([*steps, ("model", model)]) if steps else model

    def _blanking(self, problem: Problem) -> list[tuple[str, FunctionTransformer]]:
        """Everyone gets one value of a dropped column, so a pipeline that names it still runs."""
        frame = problem.frame.iloc[problem.train][list(self.features)]
        usual = {name: _commonest(frame[name]) for name in self.dropped}
        if not problem.named:
            blank = frame.columns.isin(self.dropped)
            row = np.array([usual.get(name, 0) for name in frame], frame.to_numpy().dtype)
            return [("blank", FunctionTransformer(partial(np.where, blank, row)))]
        steps = {
            "blank": methodcaller("assign", **usual),
            "retype": methodcaller("astype", frame.dtypes[list(usual)].to_dict()),
            "reorder": methodcaller("reindex", columns=list(frame)),
        }
        return [(name, FunctionTransformer(step)) for name, step in steps.items()]


def unfitted(estimator: Any) -> Any:
    """As ``clone``, but with nothing left frozen, and with what a booster was told in ``fit``."""
    libraries = libraries_of(estimator)
    if isinstance(estimator, FrozenEstimator):
        return unfitted(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = [(n, unfitted(own) if hasattr(own, "fit") else own) for n, own in estimator.steps]
        return copy(estimator).set_params(steps=steps)
    if "catboost" in libraries:
        # clone refuses it, because its constructor copies cat_features.
        nominal = estimator.get_cat_feature_indices() if estimator.is_fitted() else []
        given = {"cat_features": nominal} if nominal else {}
        return type(estimator)(**given | estimator.get_params())
    if hasattr(inner := vars(estimator).get("estimator"), "fit"):
        outer = clone(copy(estimator).set_params(estimator=None))
        return outer.set_params(estimator=unfitted(inner))
    if "xgboost" in libraries and hasattr(estimator, "best_iteration"):
        trees = estimator.best_iteration + 1
        return clone(estimator).set_params(n_estimators=trees, early_stopping_rounds=None)
    return clone(estimator)


def is_penalised(estimator: Any) -> bool:
    """Whether it is a ``FairClassifier`` or a ``FairRegressor``. Asking loads no torch."""
    return "causalexempt" in libraries_of(estimator)


def predictions(model: Any, inputs: Any, problem: Problem) -> np.ndarray:
    found = np.asarray(model.predict(inputs))
    if found.size != len(inputs):
        raise CausalExemptError(f"It must predict one value a person, and gave {found.shape}.")
    found = found.ravel()
    if problem.classes is None:
        if found.dtype.kind not in "iuf" or not np.isfinite(found).all():
            raise CausalExemptError("Some of its predictions are not finite numbers.")
    elif len(odd := pd.Index(pd.unique(found)).difference(problem.classes, sort=False)):
        raise CausalExemptError(
            f"It predicts {quoted(odd[:3].tolist())}, and y has {quoted(problem.classes.tolist())}."
        )
    return found


def _examples(
    problem: Problem, rows: np.ndarray, bonus: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Rows, labels and weights whose usual loss is least where the reward is greatest.

    A class's reward is 1 if it is right, plus the bonus if it is favourable. Each class that beats
    the worst is an example, weighted by its lead (Zadrozny, Langford and Abe, 2003).
    """
    y, weights = problem.y[rows], problem.weights_of(rows)
    if bonus is None:
        return rows, y, weights
    if problem.classes is None:
        shifted = y + bonus[rows]
        # A model of wages or prices may take their logarithm.
        return (
            rows,
            np.maximum(shifted, y.min()) if shifted.min() <= 0 <= y.min() else shifted,
            weights,
        )
    rewards = (y[:, None] == problem.classes) + np.outer(
        bonus[rows], problem.outcomes(problem.classes)
    )
    leads = rewards - rewards.min(axis=1, keepdims=True)
    person, label = np.nonzero(leads)
    given = np.ones(len(rows)) if weights is None else weights
    # Their sum is kept, since a penalty on coefficients is weighed against it.
    found = leads[person, label] * given[person]
    return rows[person], problem.classes[label], found * (given.sum() / found.sum())


def _commonest(column: pd.Series) -> Any:
    return next(iter(column.mode()), column.iloc[0])


def _cut(model: Any, problem: Problem, inputs: Any, rows: np.ndarray) -> Any:
    """The model with the threshold that comes nearest to the selection rate."""
    assert problem.favourable is not None
    while isinstance(model, FrozenEstimator) or hasattr(model, "response_method"):
        model = getattr(model, "estimator_", model.estimator)
    method = next((n for n in ("predict_proba", "decision_function") if hasattr(model, n)), None)
    if method is None:
        raise CausalExemptError("selection_rate needs its predict_proba or decision_function.")
    wanted = problem.favourable.tolist()[0]
    scores, place = getattr(model, method)(inputs), list(model.classes_).index(wanted)
    scores = scores[:, place] if scores.ndim == 2 else scores if place else -scores
    threshold = _threshold(scores, problem.weights_of(rows), problem.selection_rate)
    cut = FixedThresholdClassifier(
        FrozenEstimator(model), threshold=threshold, pos_label=wanted, response_method=method
    )
    return cut.fit(inputs, problem.y[rows])


def _threshold(scores: np.ndarray, weights: np.ndarray | None, rate: Any) -> float:
    """Midway between two scores, so that rounding cannot move anyone across it."""
    values, codes = np.unique(scores.astype(float), return_inverse=True)
    above = 1 - np.bincount(codes, weights).cumsum() / np.bincount(codes, weights).sum()
    at = int(np.abs(above - rate).argmin())
    return float((values[at] + np.append(values, values[-1] + 1)[at + 1]) / 2)


def check_estimator(estimator: Any, argument: str, methods: Sequence[str]) -> None:
    if isinstance(estimator, type):
        raise CausalExemptError(f"{argument} is the class {estimator.__name__}. Pass an instance.")
    if lacking := [name for name in methods if not hasattr(estimator, name)]:
        raise CausalExemptError(
            f"{argument} must be a scikit-learn estimator, and {type(estimator).__name__} has no "
            f"{lacking[0]}. For a booster, pass its wrapper, such as LGBMClassifier."
        )
