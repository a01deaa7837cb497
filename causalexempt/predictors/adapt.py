"""Tell which library a model is from, and adapt it by that library's conventions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.predictors.boosters import libraries_of
from causalexempt.predictors.estimators import estimator, trained_names, words_as_categories
from causalexempt.predictors.inputs import Inputs, plain_dtype
from causalexempt.predictors.mitigators import decides_at_random, mitigator
from causalexempt.predictors.regressions import regression
from causalexempt.predictors.trained import METHODS, Adapter, scored
from causalexempt.tables.numbers import widen


@dataclass(frozen=True)
class Wanted:
    """The arguments of ``with_predictor`` that say which output is audited."""

    method: str = "auto"
    cuts: tuple[float, ...] | None = None
    positive: Any = None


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
    model: Any, inputs: Inputs, groups: Inputs, draw: str, wanted: Wanted
) -> list[Adapter]:
    """The ways to call a model, of which the first that runs is right. Most models have one.

    ``inputs`` are the features, ``groups`` the protected columns, and ``draw`` the name of a
    column of uniform noise that a model may ask for.
    """
    check_known([wanted.method], ("auto", *METHODS), kind="method", argument="response_method")
    if isinstance(model, type):
        raise CausalExemptError(f"model is the class {model.__name__}. Pass a trained instance.")
    is_module = "torch" in libraries_of(model) and hasattr(model, "state_dict")
    if is_module or (callable(model) and not hasattr(model, "predict")):
        if wanted.method != "auto":
            raise CausalExemptError(
                "response_method is for estimators. A module or a callable is used as it returns."
            )
        found = _of_module(model, inputs) if is_module else _of_callable(model, inputs)
        return (
            found if wanted.positive is None else [_picking(own, wanted.positive) for own in found]
        )
    if not hasattr(model, "predict"):
        raise CausalExemptError(
            "model must be a trained estimator, a booster, a torch module or a callable, not "
            f"{type(model).__name__}."
        )
    if decides_at_random(model):
        check_known([wanted.method], ("auto", "predict"), kind="method", argument="response_method")
        return [mitigator(model, inputs, groups, draw, wanted.positive)]
    if "statsmodels" in libraries_of(model) and not hasattr(model, "model"):
        raise CausalExemptError("model is a statsmodels model. Pass the results of its fit().")
    trained = (regression if "statsmodels" in libraries_of(model) else estimator)(model, inputs)
    adapter = scored(trained, wanted.method, wanted.cuts, wanted.positive)
    own = getattr(model, "best_threshold_", None)
    if own is None or wanted.cuts is None or adapter.labels:
        return [adapter]
    note = f"threshold= stands in for the model's tuned {own:.4g}. Leave it out to audit that one."
    return [replace(adapter, notes=(*adapter.notes, note))]


def trained_columns(model: Any, columns: Sequence[str]) -> list[str]:
    """Those of a table's ``columns`` that a model was trained on. All, if it kept no names."""
    if "statsmodels" in libraries_of(model) and hasattr(model, "model"):
        text = str(getattr(model.model, "formula", "")).partition("~")[2]
        named = [
            n
            for n in columns
            if n in model.model.exog_names or re.search(rf"(?<!\w){re.escape(n)}(?!\w)", text)
        ]
        return named or list(columns)
    is_trained = hasattr(model, "predict") and not isinstance(model, type)
    if not is_trained or (names := trained_names(model)) is None:
        return list(columns)
    # LightGBM writes spaces as underscores.
    own = {name.replace(" ", "_"): name for name in columns} | {name: name for name in columns}
    if absent := [name for name in names if name not in own]:
        raise CausalExemptError(
            f"The model was trained on {quoted(absent)}, which the table lacks. It has "
            f"{quoted(columns)}. If the model takes columns that are made from those, pass a "
            "pipeline or a function that makes them."
        )
    return [own[name] for name in names]


def _of_module(module: Any, inputs: Inputs) -> list[Adapter]:
    from causalexempt.predictors.modules import module_adapters

    return list(module_adapters(module, inputs))


def _of_callable(function: Callable[..., Any], inputs: Inputs) -> list[Adapter]:
    """One that computes with a category's number cannot take it as a categorical."""
    numbered = [name for name in inputs.names if inputs.is_categorical(name)]
    plain = {
        name: plain_dtype(inputs.sample[name]) for name in numbered if not inputs.holds_words(name)
    }
    ways = [words_as_categories(inputs)]
    if plain:
        ways.append(plain)
    return [Adapter(_Composed(replace(inputs, dtypes=dtypes), function)) for dtypes in ways]


@dataclass(frozen=True)
class _Composed:
    first: Callable[[Any], Any]
    second: Callable[[Any], Any]

    def __call__(self, people: pd.DataFrame) -> Any:
        return self.second(self.first(people))


def _picking(adapter: Adapter, positive: Any) -> Adapter:
    """The classes of a module or a callable are the places of its outputs."""
    note = f"The prediction is the model's output for the class {positive!r}."
    picked = _Composed(adapter.respond, _Place(positive))
    return replace(adapter, respond=picked, positive=positive, notes=(note, *adapter.notes))


@dataclass(frozen=True)
class _Place:
    place: Any

    def __call__(self, answer: Any) -> Any:
        answer = answer if hasattr(answer, "detach") else np.asarray(answer)
        count = answer.shape[1] if answer.ndim == 2 else 1
        if count < 2 or self.place not in range(count):
            raise CausalExemptError(
                f"positive={self.place!r} must be the place of one of several outputs of a module "
                f"or a callable, from 0, and this one returns {count}."
            )
        return answer[:, int(self.place)]
