"""A trained model with its library's conventions read: the score to take, and how to call it."""

import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.generators import borrowed_generators
from causalexempt.predictors.inputs import Inputs, how_to_pass_codes, is_words

_MEANINGS = {
    "predict": "whether the model predicts",
    "predict_proba": "the model's probability of",
    "decision_function": "the model's raw score for",
}
METHODS = tuple(_MEANINGS)


@dataclass(frozen=True)
class ScoreChoice:
    """The arguments of ``with_predictor`` that say which of a model's outputs is audited."""

    method: str = "auto"
    cuts: tuple[float, ...] | None = None
    positive: Any = None
    #: Whether people are ranked by it, for which a classifier's decisions are too coarse.
    ranks: bool = False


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


def libraries_of(model: Any) -> set[str]:
    """The packages that define its class and that class's bases. None of them is imported."""
    return {base.__module__.partition(".")[0] for base in type(model).__mro__}


def class_names(model: Any) -> set[str]:
    """Those of its class and that class's bases, which tell its kind without an import."""
    return {base.__name__ for base in type(model).__mro__}


def last_step(model: Any) -> Any:
    if hasattr(model, "steps"):
        return model.steps[-1][1]
    return model


def decides_at_random(model: Any) -> bool:
    last = last_step(model)
    return "fairlearn" in libraries_of(last) and hasattr(last, "_pmf_predict")


def scored(trained: Trained, choice: ScoreChoice) -> Adapter:
    """Choose the method and the class, as ``with_predictor`` documents."""
    classes = trained.classes
    method = choice.method
    cuts = choice.cuts
    if method == "auto":
        method = "predict"
        if classes and (cuts or choice.ranks or choice.positive is not None):
            method = "predict_proba"
    if method == "predict" and method not in trained.methods:
        method = "predict_proba"
    if method not in trained.methods:
        raise CausalExemptError(
            f"The estimator has no {method}. Pass one of {quoted(trained.methods)} as "
            "response_method."
        )
    if method == "predict_proba" and cuts and not 0 <= cuts[0] <= cuts[-1] < 1:
        raise CausalExemptError(
            f"threshold cuts a probability here, so it must be from 0 to under 1, not {cuts}. For "
            'a raw score, pass response_method="decision_function".'
        )
    place = class_position(classes, choice.positive)
    advice = ""
    if place is None and method != "predict" and len(classes) == 2:
        place = 1
        advice = " For the other class, pass positive=."
    score = partial(_score, trained, method, place)
    if place is None:
        return Adapter(score, trained.inputs.notes, labels=classes if method == "predict" else ())
    note = f"The prediction is {_MEANINGS[method]} the class {classes[place]!r}.{advice}"
    return Adapter(score, (note, *trained.inputs.notes), classes[place])


def class_position(classes: tuple[Hashable, ...], positive: Any) -> int | None:
    if positive is None:
        return None
    if not classes:
        raise CausalExemptError(
            "positive names a class, and this model has none: it returns one score. Leave it out."
        )
    for place, label in enumerate(classes):
        if np.ndim(positive) == 0 and (label == positive or str(label) == str(positive)):
            return place
    raise CausalExemptError(
        f"positive: the model has no class {positive!r}. Choose from {quoted(classes)}."
    )


def _score(trained: Trained, method: str, place: int | None, people: pd.DataFrame) -> Any:
    answer = np.asarray(trained.methods[method](trained.inputs(people)))
    if place is None:
        if method == "predict_proba" and answer.shape[1:] == (2,):
            return answer[:, 1]
        return answer
    if method == "predict":
        return answer.ravel() == trained.classes[place]
    if answer.size > len(answer):
        return answer[:, place]
    if place == 1:
        return answer
    if method == "predict_proba":
        return 1 - answer
    return -answer


def respond(adapter: Adapter, people: pd.DataFrame) -> np.ndarray:
    """The model's own outputs, with a row for each person."""
    torch = sys.modules.get("torch")
    with borrowed_generators(), torch.no_grad() if torch else nullcontext():
        answer = adapter.respond(people)
    if torch and isinstance(answer, torch.Tensor):
        answer = answer.detach().cpu()
        if answer.dtype == torch.bfloat16:
            # NumPy has no such type.
            answer = answer.float()
    outputs = np.asarray(answer)
    if outputs.shape[:1] != (len(people),):
        raise CausalExemptError(
            f"The predictor returned the shape {outputs.shape} for {len(people)} people. It must "
            "return one output for each row."
        )
    return outputs.reshape(len(people), -1)


def cause_of(error: BaseException) -> str:
    """Its message, on one line."""
    return " ".join(str(error).split())[:500].removesuffix(".")


def failure_text(error: BaseException, people: pd.DataFrame) -> str:
    """What a model raised on these people, and the usual remedy."""
    text = (
        f"The predictor raised {type(error).__name__} on the columns {quoted(people)}: "
        f"{cause_of(error)}"
    )
    words = [name for name, column in people.items() if is_words(column)]
    if not words:
        return text
    return f"{text}. It gets {quoted(words)} as labels. {how_to_pass_codes(people[words[0]])}"


def as_scores(outputs: np.ndarray, codes: dict[Hashable, int]) -> np.ndarray:
    """Outputs as floats. A label becomes its number in ``codes``, which gains any new ones."""
    if outputs.dtype.kind in "biuf":
        return outputs.astype(np.float64)
    try:
        index, seen = pd.factorize(outputs.astype(object).ravel())
    except TypeError:
        raise CausalExemptError(
            "The predictor must return a number or a label for each row, not "
            f"{type(outputs.flat[0]).__name__}."
        ) from None
    is_number = [isinstance(label, Real | Decimal | np.bool_) for label in seen]
    if any(is_number) and (codes or not all(is_number)):
        raise CausalExemptError(
            "The predictor returns numbers for some people and labels for others. Make it "
            "return one kind."
        )
    if not all(is_number):
        seen = [codes.setdefault(label, len(codes)) for label in seen]
    return np.array([*seen, np.nan], float)[index].reshape(outputs.shape)


def check_can_be_cut(scores: np.ndarray, codes: Mapping[Hashable, int]) -> None:
    if scores.shape[1] > 1 or codes:
        returned = "labels" if codes else f"{scores.shape[1]} numbers"
        raise CausalExemptError(
            f"threshold needs one number for each person, and the predictor returns {returned}. "
            "Name the class to cut with positive=, or pass a callable that returns the score."
        )


def check_row_by_row(
    score: Callable[[np.ndarray], np.ndarray], scores: np.ndarray, dtype: Any, copies: int = 8
) -> None:
    """Refuse a predictor that is random, or whose output for a person depends on the other rows.

    ``score`` takes places among ``scores``. It is asked again about the highest alone, the lowest
    alone, and so many ``copies`` of all. That shifts any mean, maximum, rank or quota that it may
    be using.
    """
    order = np.argsort(scores[:, 0], kind="stable")
    third = max(len(scores) // 3, 1)
    size = np.abs(scores[np.isfinite(scores)]).max(initial=0)
    # A batch of another size may be summed in another order. These allow about ten units in the
    # last place of half precision, and a thousand of single precision.
    rtol = 1e-2 if dtype == np.float16 else 1e-4
    for people in (order[-third:], order[:third], np.tile(order, copies)):
        with borrowed_generators(seed=2):
            again = score(people)
        if again.shape[1] != scores.shape[1] or not np.allclose(
            again, scores[people], rtol=rtol, atol=rtol / 10 * min(size, 1), equal_nan=True
        ):
            raise CausalExemptError(
                "The predictor gives the same person different outputs: it is random, or it looks "
                "at the other rows. Make it a function of one row, with any chance as a sample "
                "site, and any quota as a threshold."
            )
