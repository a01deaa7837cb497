"""LightGBM, XGBoost and CatBoost. Their trees read columns by place, and categories by code."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Trained


def libraries_of(model: Any) -> set[str]:
    """The packages that define its class and that class's bases. None of them is imported."""
    return {own.__module__.partition(".")[0] for own in type(model).__mro__}


@dataclass(frozen=True)
class Booster:
    """What a booster, or a wrapper of one, kept of its training frame.

    Attributes
    ----------
    names
        Those of its columns, or None if they had none.
    retyped
        Gives inputs that are in its order the dtypes that it needs.
    """

    names: list[str] | None
    count: int
    retyped: Callable[[Inputs], Inputs]
    underscores: bool = False


def booster_of(model: Any) -> Booster | None:
    libraries = libraries_of(model)
    if "lightgbm" in libraries:
        raw = model.booster_ if hasattr(model, "fit") else model
        names = raw.feature_name()
        return Booster(_given(names, "Column_"), len(names), partial(_for_lightgbm, raw), True)
    if "xgboost" in libraries:
        raw = model.get_booster() if hasattr(model, "fit") else model
        return Booster(_given(raw.feature_names), raw.num_features(), partial(_for_xgboost, raw))
    if "catboost" in libraries:
        retyped = partial(_for_catboost, model.get_cat_feature_indices(), model)
        return Booster(_given(model.feature_names_), len(model.feature_names_), retyped)
    return None


def raw_booster(model: Any, inputs: Inputs) -> Trained | None:
    """The methods of one that lacks scikit-learn's. None for any other model."""
    libraries, kind = libraries_of(model), type(model).__name__
    if "catboost" in libraries and kind == "CatBoost":
        classes = tuple(model.classes_.tolist())
        chances = partial(model.predict, prediction_type="Probability")
        methods = {"predict": model.predict, "decision_function": model.predict}
        return Trained(inputs, methods | ({"predict_proba": chances} if classes else {}), classes)
    if hasattr(model, "fit"):
        return None
    if "lightgbm" in libraries:
        call, margin = model.predict, partial(model.predict, raw_score=True)
        objective = model.dump_model(num_iteration=1).get("objective", "").split(" ")[0]
        binary = objective in ("binary", "cross_entropy")
        count = model.num_model_per_iteration() if objective.startswith("multiclass") else 0
    elif "xgboost" in libraries:
        call, margin = model.inplace_predict, partial(model.inplace_predict, predict_type="margin")
        learner = json.loads(model.save_config())["learner"]
        objective = learner["objective"]["name"]
        binary = objective == "binary:logistic"
        count = int(learner["learner_model_param"]["num_class"])
        if learner["gradient_booster"]["name"] == "gblinear":
            call, margin = partial(_on_matrix, model, False), partial(_on_matrix, model, True)
    else:
        return None
    classes = tuple(range(2 if binary else count))
    returns = "predict_proba" if classes and objective != "multi:softmax" else "predict"
    return Trained(inputs, {returns: call, "decision_function": margin}, classes)


def _on_matrix(booster: Any, margin: bool, frame: pd.DataFrame) -> Any:
    """A linear booster cannot predict in place."""
    from xgboost import DMatrix

    return booster.predict(DMatrix(frame), output_margin=margin)


def _given(names: Sequence[str] | None, prefix: str = "") -> list[str] | None:
    """None if they are only the columns' places."""
    places = [str(place) for place in range(len(names or ()))]
    made_up = not names or list(names) in (places, [prefix + place for place in places])
    return None if made_up else list(names or ())


def _for_lightgbm(booster: Any, inputs: Inputs) -> Inputs:
    """It keeps each categorical's categories, in order, but not which columns those were."""
    lists = booster.pandas_categorical or []
    declared = [name for name in inputs.names if inputs.is_categorical(name)]
    if len(declared) != len(lists):
        if not (ways := list(islice(_assignments(inputs, inputs.names, lists), 1000))):
            words = [name for name in inputs.names if inputs.holds_words(name)]
            for name in words if len(words) > len(lists) else ():
                if not any(set(inputs.values(name)) & set(own) for own in lists):
                    inputs.as_numbers(name)
        # A split on categories tells them, unless they were ordered.
        splits = booster.dump_model(num_iteration=1)["feature_infos"]
        pairs = zip(inputs.names, booster.feature_name(), strict=True)
        sure = {name for name, own in pairs if splits.get(own, {}).get("values")}
        ways = [way for way in ways if sure <= set(way)] or ways
        if len(ways) != 1:
            raise CausalExemptError(
                f"The model was trained on {len(lists)} categorical columns, with the categories "
                f"{quoted(own[:4] for own in lists)}, and it is not clear which of "
                f"{quoted(inputs.names)} those are. Pass a function that gives each its dtype, "
                "such as lambda x: model.predict(x[list(X)].astype(X.dtypes))."
            )
        declared = ways[0]
    for name in inputs.names:
        if name in declared:
            own = lists[declared.index(name)]
            inputs = inputs.among(name, own).typed(name, pd.CategoricalDtype(own))
        else:
            inputs = inputs.as_numbers(name)
    return inputs


def _assignments(inputs: Inputs, names: list[str], lists: list[Any]) -> Iterator[list[str]]:
    """Each choice of columns, in order, whose values fit the lists. Words must be chosen."""
    if len(lists) > len(names):
        return
    if not names:
        yield []
        return
    name, values = names[0], set(inputs.values(names[0]))
    words = inputs.holds_words(name)
    if lists and (values & set(lists[0]) if words else values <= set(lists[0])):
        yield from ([name, *rest] for rest in _assignments(inputs, names[1:], lists[1:]))
    if not words:
        yield from _assignments(inputs, names[1:], lists)


def _for_xgboost(booster: Any, inputs: Inputs) -> Inputs:
    """From 3.1 it keeps the categories and recodes by label. Before, it reads codes as they are."""
    kinds = booster.feature_types or ["float"] * len(inputs.names)
    recodes = hasattr(booster, "get_categories") and not booster.get_categories().empty()
    for name, kind in zip(inputs.names, kinds, strict=True):
        # An array's columns can be declared as categories, and then hold the codes themselves.
        if kind != "c" or (booster.feature_names is None and not recodes):
            inputs = inputs.as_numbers(name)
        elif inputs.is_categorical(name):
            categories = (own := inputs.column(name, inputs.sample)).cat.categories
            inputs = inputs.typed(name, own.dtype)
            if not recodes:
                inputs = inputs.noted(
                    f"The model did not keep the categories of {name!r}, so it gets codes in the "
                    f"order {quoted(categories.tolist())}, which must be that of training."
                )
        elif recodes:
            inputs = inputs.typed(name, pd.CategoricalDtype())
        else:
            raise CausalExemptError(
                f"The model reads the codes of {name!r}, and did not keep its categories. Train it "
                "with XGBoost 3.1 or later, or pass a function that gives each column its dtype, "
                "such as lambda x: model.predict(x[list(X)].astype(X.dtypes))."
            )
    return inputs


def _for_catboost(categorical: Sequence[int], model: Any, inputs: Inputs) -> Inputs:
    """It hashes a category's text, and takes no float as one."""
    for place, name in enumerate(inputs.names):
        if place not in (*categorical, *model.get_text_feature_indices()):
            inputs = inputs.as_numbers(name)
        elif inputs.column(name, inputs.sample).dtype.kind == "f":
            inputs = inputs.typed(name, np.dtype(np.int64))
    return inputs
