"""scikit-learn's estimators, whatever they wrap, and anything else with their methods."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.predictors.boosters import booster_of, raw_booster
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import METHODS, Trained

# Where searches, calibration, thresholds, ensembles, unions and Fairlearn keep what they hand
# the frame to. The last is where histogram boosting keeps its encoder.
_INNER = ["best_estimator_", "estimator_", "calibrated_classifiers_", "estimator", "regressor_"]
_INNER += ["estimators_", "predictors_", "transformer_list", "transformers_", "_preprocessor"]


def estimator(model: Any, inputs: Inputs) -> Trained:
    inputs = inputs_of(model, inputs)
    if (raw := raw_booster(model, inputs)) is not None:
        return raw
    methods = {name: getattr(model, name) for name in METHODS if hasattr(model, name)}
    classes = getattr(model, "classes_", None)
    # A model of several outputs has a list of them.
    several = classes is None or any(np.ndim(own) for own in classes)
    return Trained(inputs, methods, () if several else tuple(np.asarray(classes).tolist()))


def trained_names(model: Any) -> list[str] | None:
    return next((names for _, names in _readers(model) if names is not None), None)


def inputs_of(model: Any, inputs: Inputs) -> Inputs:
    """The columns in the model's order, as the parts that first read them need them."""
    readers = list(_readers(model))
    boosters = [own for part, _ in readers if (own := booster_of(part)) is not None]
    underscores = any(own.underscores for own in boosters)
    if (trained := trained_names(model)) is not None:
        inputs = inputs.in_order_of(trained, underscores=underscores)
    elif boosters:
        inputs = inputs.by_place(boosters[0].count, "numbered")
    elif hasattr(model, "n_features_in_"):
        inputs = inputs.by_place(model.n_features_in_, "array")
    for own in boosters:
        # One in an ensemble may have been given an array, or only some of the columns.
        if (own.names is None) == (trained is None) and own.count == len(inputs.names):
            inputs = own.retyped(inputs)
    for part, names in readers:
        if names is not None and hasattr(part, "categories_") and set(names) <= set(inputs.names):
            for name, categories in zip(names, part.categories_, strict=True):
                inputs = inputs.among(name, categories)
    if trained is None and not hasattr(model, "n_features_in_") and not boosters:
        return replace(inputs, dtypes=words_as_categories(inputs))
    return inputs


def words_as_categories(inputs: Inputs) -> dict[str, Any]:
    """The table's dtypes, but with words as categoricals, whose codes and dummies are steady."""
    numbers = (name for name in inputs.names if not inputs.holds_words(name))
    return {name: inputs.dtypes[name] for name in numbers if name in inputs.dtypes}


def _readers(model: Any, given: list[str] | None = None) -> Iterator[tuple[Any, list[str] | None]]:
    """The model and each fitted part that sees columns unchanged, with the names of those."""
    booster = booster_of(model)
    names = getattr(model, "feature_names_in_", given) if booster is None else booster.names
    names = None if names is None else [str(name) for name in names]
    if hasattr(model, "steps"):
        for _, step in (pair for pair in model.steps if pair[1] not in (None, "passthrough")):
            # A booster behind an imputer is given the imputer's output, not ours.
            if given is None or booster_of(step) is None:
                yield from _readers(step, given)
            if type(step).__name__ != "SimpleImputer" or names is None:
                return
            if len(step.get_feature_names_out()) != len(given := names):
                return
        return
    yield model, names
    for attribute in _INNER if booster is None else ():
        held = getattr(model, "__dict__", {}).get(attribute)
        parts = list(held) if isinstance(held, list | pd.Series) else [held]
        for part in (own[1] if isinstance(own, tuple) else own for own in parts):
            if is_fitted(part):
                yield from _readers(part)


def is_fitted(part: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if hasattr(part, "is_fitted"):
        return bool(part.is_fitted())
    if not hasattr(part, "fit"):
        # Calibration keeps each classifier in a plain object.
        return hasattr(part, "estimator")
    try:
        check_is_fitted(part)
    except (NotFittedError, AttributeError, TypeError):
        return False
    return True
