"""Tell which library a model is from, and adapt it by that library's conventions."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.predictors.estimators import estimator, mitigator, trained_names
from causalexempt.predictors.inputs import Inputs, by_model_name
from causalexempt.predictors.regressions import regression
from causalexempt.predictors.trained import (
    METHODS,
    Adapter,
    ScoreChoice,
    decides_at_random,
    libraries_of,
    scored,
)
from causalexempt.tables.numbers import widen


def as_cuts(threshold: Any) -> tuple[float, ...] | None:
    if threshold is None:
        return None
    try:
        cuts = np.ravel(np.asarray(threshold))
    except ValueError:
        cuts = np.empty(0)
    if cuts.dtype.kind not in "iuf" or not cuts.size or not np.isfinite(cuts).all():
        raise CausalExemptError(f"threshold takes one finite number or several, not {threshold!r}.")
    return tuple(np.unique(widen(cuts)).astype(float).tolist())


def adapters(
    model: Any, inputs: Inputs, groups: Inputs, draw: str, choice: ScoreChoice
) -> list[Adapter]:
    """The ways to call a model, of which the first that runs is right. Most models have one.

    ``inputs`` are the features, ``groups`` the protected columns, and ``draw`` the name of a
    column of uniform noise that a model may ask for.
    """
    check_known([choice.method], ("auto", *METHODS), kind="method", argument="response_method")
    if isinstance(model, type):
        raise CausalExemptError(f"model is the class {model.__name__}. Pass a trained instance.")
    libraries = libraries_of(model)
    if "torch" in libraries and hasattr(model, "state_dict"):
        from causalexempt.predictors.modules import module_adapters

        return _as_returned(module_adapters(model, inputs), choice)
    if not hasattr(model, "predict"):
        if not callable(model):
            raise CausalExemptError(
                "model must be a trained estimator, a booster, a torch module or a callable, not "
                f"{type(model).__name__}."
            )
        return _as_returned(_callable_adapters(model, inputs), choice)
    if decides_at_random(model):
        check_known([choice.method], ("auto", "predict"), kind="method", argument="response_method")
        return [mitigator(model, inputs, groups, draw, choice.positive)]
    if "statsmodels" in libraries:
        return [scored(regression(model, inputs), choice)]
    adapter = scored(estimator(model, inputs), choice)
    tuned = getattr(model, "best_threshold_", None)
    if tuned is None or not choice.cuts or adapter.labels:
        return [adapter]
    note = (
        f"threshold= stands in for the model's tuned {tuned:.4g}. Leave it out to audit that one."
    )
    return [replace(adapter, notes=(*adapter.notes, note))]


def trained_columns(model: Any, columns: Sequence[str]) -> list[str]:
    """Those of a table's ``columns`` that a model was trained on. All, if it kept no names."""
    if "statsmodels" in libraries_of(model) and hasattr(model, "model"):
        terms = str(getattr(model.model, "formula", "")).partition("~")[2]
        named = [
            name
            for name in columns
            if name in model.model.exog_names
            or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", terms)
        ]
        return named or list(columns)
    is_trained = hasattr(model, "predict") and not isinstance(model, type)
    if not is_trained or (names := trained_names(model)) is None:
        return list(columns)
    column_of = by_model_name(columns)
    absent = [name for name in names if name not in column_of]
    if absent:
        raise CausalExemptError(
            f"The model was trained on {quoted(absent)}, which the table lacks. It has "
            f"{quoted(columns)}. If the model takes columns that are made from those, pass a "
            "pipeline or a function that makes them."
        )
    return [column_of[name] for name in names]


def _callable_adapters(function: Callable[..., Any], inputs: Inputs) -> Iterator[Adapter]:
    yield Adapter(partial(_called, function, inputs.with_words_as_categories()))
    if inputs.numbered_categories:
        # One that computes with a category's number cannot take it as a categorical.
        dtypes = inputs.plain_dtypes(inputs.numbered_categories)
        yield Adapter(partial(_called, function, replace(inputs, dtypes=dtypes)))


def _called(function: Callable[..., Any], inputs: Inputs, people: pd.DataFrame) -> Any:
    return function(inputs(people))


def _as_returned(ways: Iterable[Adapter], choice: ScoreChoice) -> list[Adapter]:
    """A module or a callable has no methods, and its classes are the places of its outputs."""
    if choice.method != "auto":
        raise CausalExemptError(
            "response_method is for estimators. A module or a callable is used as it returns."
        )
    place = choice.positive
    if place is None:
        return list(ways)
    note = f"The prediction is the model's output for the class {place!r}."
    return [Adapter(partial(_output_at, place, way), (note, *way.notes), place) for way in ways]


def _output_at(place: Any, adapter: Adapter, people: pd.DataFrame) -> Any:
    answer = adapter.respond(people)
    if not hasattr(answer, "detach"):
        answer = np.asarray(answer)
    count = answer.shape[1] if answer.ndim == 2 else 1
    if count < 2 or place not in range(count):
        raise CausalExemptError(
            f"positive={place!r} must be the place of one of several outputs of a module or a "
            f"callable, from 0, and this one returns {count}."
        )
    return answer[:, int(place)]
