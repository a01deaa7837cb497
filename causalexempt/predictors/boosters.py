"""LightGBM, XGBoost and CatBoost. Their trees read columns by place, and categories by code."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Trained, libraries_of

#: Only a limit on work.
_MOST_ASSIGNMENTS = 1000
_OF_TWO_CLASSES = "binary", "cross_entropy", "binary:logistic", "binary:hinge", "reg:logistic"
_TYPING_FUNCTION = (
    "a function that gives each column its dtype, such as lambda x: "
    "model.predict(x[list(X)].astype(X.dtypes))"
)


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


def load_booster(library: Any, path: str) -> Any:
    """From its library's own file, to predict as the wrapper that saved it does."""
    if library.__name__ == "catboost":
        has_classes = len(library.CatBoost().load_model(path).classes_)
        wrapper = library.CatBoostClassifier if has_classes else library.CatBoostRegressor
        return wrapper().load_model(path)
    booster = library.Booster(model_file=path)
    if library.__name__ == "xgboost" and booster.attr("best_iteration") and not _is_linear(booster):
        return booster[: booster.best_iteration + 1]
    return booster


def _is_linear(booster: Any) -> bool:
    return json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear"


def booster_of(model: Any) -> Booster | None:
    libraries = libraries_of(model)
    if "lightgbm" in libraries:
        if hasattr(model, "predict_proba") and callable(model.objective_):
            raise CausalExemptError(
                "With an objective of your own, LightGBM's classifier returns raw scores for its "
                "labels and probabilities. Pass a function that turns them into what you use."
            )
        raw = model.booster_ if hasattr(model, "fit") else model
        names = raw.feature_name()
        return Booster(_real_names(names, "Column_"), len(names), partial(_for_lightgbm, raw))
    if "xgboost" in libraries:
        raw = model.get_booster() if hasattr(model, "fit") else model
        names = raw.feature_names or []
        return Booster(_real_names(names), raw.num_features(), partial(_for_xgboost, raw))
    if "catboost" in libraries:
        names = model.feature_names_
        return Booster(_real_names(names), len(names), partial(_for_catboost, model))
    return None


def raw_booster(model: Any, inputs: Inputs) -> Trained | None:
    """The methods of one that lacks scikit-learn's. None for any other model."""
    libraries = libraries_of(model)
    predict = model.predict
    if "catboost" in libraries and type(model).__name__ == "CatBoost":
        classes = tuple(model.classes_.tolist())
        methods = {"predict": predict, "decision_function": predict}
        if classes:
            methods["predict"] = partial(predict, prediction_type="Class")
            methods["predict_proba"] = partial(predict, prediction_type="Probability")
        return Trained(inputs, methods, classes)
    if hasattr(model, "fit"):
        return None
    if "lightgbm" in libraries:
        margin = partial(predict, raw_score=True)
        objective = model.dump_model(num_iteration=1).get("objective", "").split(" ")[0]
        count = model.num_model_per_iteration() if objective.startswith("multiclass") else 0
    elif "xgboost" in libraries:
        learner = json.loads(model.save_config())["learner"]
        objective = learner["objective"]["name"]
        count = int(learner["learner_model_param"]["num_class"])
        predict = model.inplace_predict
        margin = partial(predict, predict_type="margin")
        if _is_linear(model):
            predict = partial(_on_matrix, model, False)
            margin = partial(_on_matrix, model, True)
    else:
        return None
    if objective in _OF_TWO_CLASSES:
        count = 2
    methods = {"predict_proba" if count else "predict": predict, "decision_function": margin}
    if objective == "multi:softmax":
        methods |= {"predict": predict, "predict_proba": partial(_softmax, margin)}
    elif count > 2:
        methods["predict"] = partial(_likeliest, predict)
    if count:
        inputs = inputs.noted(
            "A booster keeps no labels, so its classes are their places in sorted order, from 0."
        )
    return Trained(inputs, methods, tuple(range(count)))


def _likeliest(probabilities: Callable[[Any], Any], frame: pd.DataFrame) -> Any:
    return probabilities(frame).argmax(axis=1)


def _softmax(margins: Callable[[Any], Any], frame: pd.DataFrame) -> Any:
    return softmax(margins(frame), axis=1)


def _on_matrix(booster: Any, margin: bool, frame: pd.DataFrame) -> Any:
    """A linear booster cannot predict in place."""
    from xgboost import DMatrix

    return booster.predict(DMatrix(frame), output_margin=margin)


def _real_names(names: list[str], prefix: str = "") -> list[str] | None:
    """None if they are only the columns' places."""
    if all(name.removeprefix(prefix) == str(place) for place, name in enumerate(names)):
        return None
    return list(names)


def _for_lightgbm(booster: Any, inputs: Inputs) -> Inputs:
    """It keeps each categorical's categories, in order, but not which columns those were."""
    lists = booster.pandas_categorical or []
    categorical = list(filter(inputs.is_categorical, inputs.names))
    if len(categorical) != len(lists):
        categorical = _categorical_columns(booster, inputs, lists)
    for name in inputs.names:
        if name in categorical:
            categories = lists[categorical.index(name)]
            inputs = inputs.among(name, categories).typed(name, pd.CategoricalDtype(categories))
        else:
            inputs = inputs.as_numbers(name)
    return inputs


def _categorical_columns(booster: Any, inputs: Inputs, lists: list[Any]) -> list[str]:
    """The columns that LightGBM's lists of categories belong to, told from their values."""
    ways = list(islice(_assignments(inputs, inputs.names, lists), _MOST_ASSIGNMENTS))
    if not ways and len(inputs.words) > len(lists):
        for name in inputs.words:
            if set(inputs.values(name)).isdisjoint(chain(*lists)):
                # It was trained on codes for these words, which this refuses.
                inputs.as_numbers(name)
    # A split on categories tells them, unless they were ordered.
    splits = booster.dump_model(num_iteration=1)["feature_infos"]
    pairs = zip(inputs.names, booster.feature_name(), strict=True)
    sure = {name for name, trained in pairs if splits.get(trained, {}).get("values")}
    ways = list(filter(sure.issubset, ways)) or ways
    if len(ways) != 1:
        raise CausalExemptError(
            f"The model was trained on {len(lists)} categorical columns, with the categories "
            f"{quoted(categories[:4] for categories in lists)}, and it is not clear which of "
            f"{quoted(inputs.names)} those are. Pass {_TYPING_FUNCTION}."
        )
    return ways[0]


def _assignments(inputs: Inputs, names: list[str], lists: list[Any]) -> Iterator[list[str]]:
    """Each choice of columns, in order, whose values fit the lists. Words must be chosen."""
    if len(lists) > len(names):
        return
    if not names:
        yield []
        return
    name, *later = names
    values = set(inputs.values(name))
    words = inputs.holds_words(name)
    if lists and (values & set(lists[0]) if words else values <= set(lists[0])):
        for rest in _assignments(inputs, later, lists[1:]):
            yield [name, *rest]
    if not words:
        yield from _assignments(inputs, later, lists)


def _for_xgboost(booster: Any, inputs: Inputs) -> Inputs:
    """From 3.1 it keeps the categories and recodes by label. Before, it reads codes as they are."""
    kinds = booster.feature_types or ["float"] * len(inputs.names)
    has_trees = hasattr(booster, "get_categories") and not _is_linear(booster)
    recodes = has_trees and not booster.get_categories().empty()
    for name, kind in zip(inputs.names, kinds, strict=True):
        # An array's columns can be declared as categories, and then hold the codes themselves.
        if kind != "c" or (booster.feature_names is None and not recodes):
            inputs = inputs.as_numbers(name)
        elif inputs.is_categorical(name):
            dtype = inputs.column(name).dtype
            inputs = inputs.typed(name, dtype)
            if not recodes:
                inputs = inputs.noted(
                    f"The model did not keep the categories of {name!r}, so it gets codes in the "
                    f"order {quoted(dtype.categories.tolist())}, which must be that of training."
                )
        elif recodes:
            inputs = inputs.typed(name, pd.CategoricalDtype())
        else:
            raise CausalExemptError(
                f"The model reads the codes of {name!r}, and did not keep its categories. Train it "
                f"with XGBoost 3.1 or later, or pass {_TYPING_FUNCTION}."
            )
    return inputs


def _for_catboost(model: Any, inputs: Inputs) -> Inputs:
    """It hashes a category's text, and takes no float as one."""
    for place, name in enumerate(inputs.names):
        if place not in (*model.get_cat_feature_indices(), *model.get_text_feature_indices()):
            inputs = inputs.as_numbers(name)
        elif inputs.column(name).dtype.kind == "f":
            inputs = inputs.typed(name, np.dtype(np.int64))
    return inputs
