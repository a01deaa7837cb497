"""How a candidate is made from the user's estimator, out of scikit-learn's own parts."""

from collections.abc import Iterable, Sequence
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

from causalexempt.alternatives.people import LabelledPeople
from causalexempt.alternatives.refitting import unfitted
from causalexempt.errors import CausalExemptError, as_names, check_known, quoted, warn
from causalexempt.observational.learners.estimators import resampled, seeded, weight_argument
from causalexempt.predictors.trained import libraries_of

_STRENGTHS = (1.0, 3.0, 10.0, 30.0)
# The counterfactual penalty acts all at once, between 2 and 4.
_COUNTERFACTUAL_STRENGTHS = (1.0, 2.0, 2.5, 3.0, 4.0, 10.0)


@dataclass(frozen=True, eq=False)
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

    def model(self, people: LabelledPeople, rows: np.ndarray, judged: np.ndarray) -> Any:
        """Trained on ``rows``. Any selection rate holds among the ``judged``."""
        with sklearn.config_context(enable_metadata_routing=False):
            model = self.estimator if self.fitted else self._trained(people, rows)
            if people.selection_rate is None:
                return model
            return _cut(model, people, people.inputs(judged, self.features), judged)

    def _trained(self, people: LabelledPeople, rows: np.ndarray) -> Any:
        model = seeded(unfitted(self.estimator), people.seed)
        rows, y, weights = _examples(people, rows, self.bonus)
        arguments = {}
        if weights is not None and (name := weight_argument(model)):
            arguments[name] = weights
        elif weights is not None:
            drawn = resampled(weights, len(weights), np.random.default_rng(people.seed))
            rows = rows[drawn]
            y = y[drawn]
            warn(
                f"{type(model).__name__} takes no sample weights, so its training rows were "
                "resampled in proportion to them. That costs some of the score."
            )
        if is_penalised(model):
            arguments["sensitive_features"] = people.groups[rows]
        inputs = people.inputs(rows, self.features)
        steps = self._blanking(people) if self.dropped else []
        for _, step in steps:
            inputs = step.fit_transform(inputs)
        model.fit(inputs, y, **arguments)
        return Pipeline([*steps, ("model", model)]) if steps else model

    def _blanking(self, people: LabelledPeople) -> list[tuple[str, FunctionTransformer]]:
        """Everyone gets one value of a dropped column, so a pipeline that names it still runs."""
        frame = people.frame.iloc[people.train][list(self.features)]
        usual = {name: next(iter(frame[name].mode()), frame[name].iloc[0]) for name in self.dropped}
        if not people.named:
            blank = frame.columns.isin(self.dropped)
            row = np.array([usual.get(name, 0) for name in frame], frame.to_numpy().dtype)
            return [("blank", FunctionTransformer(partial(np.where, blank, row)))]
        steps = {
            "blank": methodcaller("assign", **usual),
            "retype": methodcaller("astype", frame.dtypes[list(usual)].to_dict()),
            "reorder": methodcaller("reindex", columns=list(frame)),
        }
        return [(name, FunctionTransformer(step)) for name, step in steps.items()]


def penalised_recipes(
    network: Any,
    features: tuple[Any, ...],
    penalties: str | Iterable[str] | None,
    strengths: list[float] | None,
) -> list[CandidateRecipe]:
    """For a ``FairClassifier`` or a ``FairRegressor``. The one with no penalty comes first."""
    from causalexempt.training.objectives import PENALTIES

    usable = list(PENALTIES)
    kind = "penalty"
    if network.scm is None:
        usable.remove("counterfactual")
        kind += " without scm="
    chosen = usable if penalties is None else as_names(penalties, "penalties")
    check_known(chosen, usable, kind=kind, argument="penalties")

    def recipe(penalty: str | None, strength: float) -> CandidateRecipe:
        model = clone(network).set_params(penalty=penalty, strength=strength)
        model._check_settings()
        name = f"{penalty} {strength:g}" if penalty else "no penalty"
        return CandidateRecipe(name, model, features, penalty, float(strength))

    recipes = [recipe(None, 0.0)]
    for penalty in chosen:
        usual = _COUNTERFACTUAL_STRENGTHS if penalty == "counterfactual" else _STRENGTHS
        recipes += [recipe(penalty, strength) for strength in dict.fromkeys(strengths or usual)]
    return recipes


def is_penalised(estimator: Any) -> bool:
    """Whether it is a ``FairClassifier`` or a ``FairRegressor``. Asking loads no torch."""
    return "causalexempt" in libraries_of(estimator)


def predictions(model: Any, inputs: Any, people: LabelledPeople) -> np.ndarray:
    predicted = np.asarray(model.predict(inputs))
    if predicted.size != len(inputs):
        raise CausalExemptError(f"It must predict one value a person, and gave {predicted.shape}.")
    predicted = predicted.ravel()
    if people.classes is None:
        if predicted.dtype.kind not in "iuf" or not np.isfinite(predicted).all():
            raise CausalExemptError("Some of its predictions are not finite numbers.")
    elif len(odd := pd.Index(pd.unique(predicted)).difference(people.classes, sort=False)):
        raise CausalExemptError(
            f"It predicts {quoted(odd[:3].tolist())}, and y has {quoted(people.classes.tolist())}."
        )
    return predicted


def _examples(
    people: LabelledPeople, rows: np.ndarray, bonus: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Rows, labels and weights whose usual loss is least where the reward is greatest.

    A class's reward is 1 if it is right, plus the bonus if it is favourable. Each class that beats
    the worst is an example, weighted by its lead (Zadrozny, Langford and Abe, 2003).
    """
    y = people.y[rows]
    weights = people.weights_of(rows)
    if bonus is None:
        return rows, y, weights
    if people.classes is None:
        shifted = y + bonus[rows]
        # A model of wages or prices may take their logarithm.
        if shifted.min() <= 0 <= y.min():
            shifted = np.maximum(shifted, y.min())
        return rows, shifted, weights
    rewards = (y[:, None] == people.classes) + np.outer(
        bonus[rows], people.outcomes(people.classes)
    )
    leads = rewards - rewards.min(axis=1, keepdims=True)
    person, label = np.nonzero(leads)
    if weights is None:
        weights = np.ones(len(rows))
    # Their sum is kept, since a penalty on coefficients is weighed against it.
    leads = leads[person, label] * weights[person]
    return rows[person], people.classes[label], leads * (weights.sum() / leads.sum())


def _cut(model: Any, people: LabelledPeople, inputs: Any, rows: np.ndarray) -> Any:
    """The model with the threshold that comes nearest to the selection rate."""
    assert people.favourable is not None
    while isinstance(model, FrozenEstimator) or hasattr(model, "response_method"):
        model = getattr(model, "estimator_", model.estimator)
    method = next(filter(partial(hasattr, model), ("predict_proba", "decision_function")), None)
    if method is None:
        raise CausalExemptError("selection_rate needs its predict_proba or decision_function.")
    wanted = people.favourable.tolist()[0]
    place = list(model.classes_).index(wanted)
    scores = getattr(model, method)(inputs)
    if scores.ndim == 2:
        scores = scores[:, place]
    elif place == 0:
        scores = -scores
    threshold = _threshold(scores, people.weights_of(rows), people.selection_rate)
    cut = FixedThresholdClassifier(
        FrozenEstimator(model), threshold=threshold, pos_label=wanted, response_method=method
    )
    return cut.fit(inputs, people.y[rows])


def _threshold(scores: np.ndarray, weights: np.ndarray | None, rate: Any) -> float:
    """Midway between two scores, so that rounding cannot move anyone across it."""
    values, codes = np.unique(scores.astype(float), return_inverse=True)
    below = np.bincount(codes, weights).cumsum()
    place = np.abs(1 - below / below[-1] - rate).argmin()
    return float((values[place] + np.append(values, values[-1] + 1)[place + 1]) / 2)


def check_estimator(estimator: Any, argument: str, methods: Sequence[str]) -> None:
    if isinstance(estimator, type):
        raise CausalExemptError(f"{argument} is the class {estimator.__name__}. Pass an instance.")
    if lacking := [name for name in methods if not hasattr(estimator, name)]:
        raise CausalExemptError(
            f"{argument} must be a scikit-learn estimator, and {type(estimator).__name__} has no "
            f"{lacking[0]}. For a booster, pass its wrapper, such as LGBMClassifier."
        )
