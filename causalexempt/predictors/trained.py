"""A trained model with its library's conventions read, and the score that is taken from it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.inputs import Inputs

METHODS = ("predict", "predict_proba", "decision_function")


@dataclass(frozen=True)
class Trained:
    """What a model takes, and what it can return.

    Attributes
    ----------
    methods
        By scikit-learn's names. Each takes what ``inputs`` gives. For two classes, a single
        number is that of the second.
    classes
        Empty for a model that is not a classifier.
    """

    inputs: Inputs
    methods: Mapping[str, Callable[[Any], Any]]
    classes: tuple[Hashable, ...] = ()


@dataclass(frozen=True)
class Adapter:
    """A model as a function from people to a score or a label for each.

    Attributes
    ----------
    positive
        The class that the score is of, if it is of one.
    labels
        The classes, if it returns their labels.
    also_reads
        The columns that it needs besides the features.
    """

    respond: Callable[[pd.DataFrame], Any]
    notes: tuple[str, ...] = ()
    positive: Hashable | None = None
    labels: tuple[Hashable, ...] = ()
    also_reads: tuple[str, ...] = ()


def scored(trained: Trained, method: str, cuts: tuple[float, ...] | None, positive: Any) -> Adapter:
    """Choose the method and the class, as ``with_predictor`` documents."""
    classes, notes = trained.classes, trained.inputs.notes
    if method == "auto":
        is_cut = bool(classes) and (cuts is not None or positive is not None)
        method = "predict_proba" if is_cut else "predict"
    if method == "predict" and method not in trained.methods:
        method = "predict_proba"
    if method not in trained.methods:
        raise CausalExemptError(
            f"The estimator has no {method}. Pass one of {quoted(trained.methods)} as "
            "response_method."
        )
    if method == "predict_proba" and cuts is not None and not 0 <= cuts[0] <= cuts[-1] < 1:
        raise CausalExemptError(
            f"threshold cuts a probability here, so it must be from 0 to under 1, not {cuts}. For "
            'a raw score, pass response_method="decision_function".'
        )
    place = None if positive is None else class_position(classes, positive)
    if place is None and method != "predict" and len(classes) == 2:
        place = 1
    response = _Response(trained.inputs, trained.methods[method], method, classes, place)
    if place is None:
        return Adapter(response, notes, labels=classes if method == "predict" else ())
    what = {
        "predict": "whether the model predicts",
        "predict_proba": "the model's probability of",
        "decision_function": "the model's raw score for",
    }[method]
    other = " For the other class, pass positive=." if positive is None else ""
    note = f"The prediction is {what} the class {classes[place]!r}.{other}"
    return Adapter(response, (note, *notes), classes[place])


def class_position(classes: tuple[Hashable, ...], positive: Any) -> int:
    if not classes:
        raise CausalExemptError(
            "positive names a class, and this model has none: it returns one score. Leave it out."
        )
    for place, own in enumerate(classes):
        if np.ndim(positive) == 0 and (own == positive or str(own) == str(positive)):
            return place
    raise CausalExemptError(
        f"positive: the model has no class {positive!r}. Choose from {quoted(classes)}."
    )


@dataclass(frozen=True)
class _Response:
    inputs: Inputs
    call: Callable[[Any], Any]
    method: str
    classes: tuple[Hashable, ...]
    place: int | None

    def __call__(self, people: pd.DataFrame) -> np.ndarray:
        answer = np.asarray(self.call(self.inputs(people)))
        if self.method == "predict_proba" and self.place is None and answer.shape[1:] == (2,):
            return answer[:, 1]
        if self.place is None:
            return answer
        if self.method == "predict":
            return np.asarray(answer.ravel() == self.classes[self.place])
        if answer.size > len(answer):
            return answer[:, self.place]
        if self.place == 1:
            return answer
        return 1 - answer if self.method == "predict_proba" else -answer
