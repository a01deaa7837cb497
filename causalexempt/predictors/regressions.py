"""statsmodels' results. A formula reads columns by name, and any other model by place."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Trained


def regression(results: Any, inputs: Inputs) -> Trained:
    model, call = results.model, results.predict
    if hasattr(model, "formula"):
        # A categorical must have the categories of training, and plain words need not.
        for name in inputs.names:
            if inputs.holds_words(name) and name not in inputs.dtypes:
                inputs = inputs.typed(name, np.dtype(object))
    else:
        # Parameters that are not coefficients, such as cut points, follow the columns.
        names = [str(own) for own in model.exog_names[: len(model.exog_names) - _extra(model)]]
        constant = model.data.const_idx if model.data.k_constant else None
        own = [name for place, name in enumerate(names) if place != constant]
        if set(own) != set(inputs.names) and all(re.fullmatch(r"x?\d+", name) for name in own):
            inputs = inputs.by_place(len(own), "array")
        else:
            inputs = replace(inputs.in_order_of(own), layout="array")
        for name in inputs.names:
            inputs = inputs.as_numbers(name)
        call = partial(_with_constant, results, constant)
    classes = _classes(model)
    return Trained(inputs, {"predict_proba" if classes else "predict": call}, classes)


def _extra(model: Any) -> int:
    """How many of its ``exog_names`` name no column."""
    width = model.exog.shape[1] if model.exog is not None else len(model.exog_names)
    return int(len(model.exog_names) - width)


def _with_constant(results: Any, place: int | None, rows: np.ndarray) -> Any:
    rows = rows.astype(float)
    return results.predict(rows if place is None else np.insert(rows, place, 1.0, axis=1))


def _classes(model: Any) -> tuple[Any, ...]:
    kinds = {own.__name__ for own in type(model).__mro__}
    if "OrderedModel" in kinds:
        return tuple(pd.Index(model.labels).tolist())
    if "MultinomialModel" in kinds:
        return tuple(_level(name) for name in model._ynames_map.values())
    if type(getattr(model, "family", None)).__name__ == "Binomial":
        # A formula makes two columns of words or truth values, and the first counts as success.
        outcomes = model.endog_names
        return tuple(map(_level, outcomes[::-1])) if isinstance(outcomes, list) else (0, 1)
    return (0, 1) if "BinaryModel" in kinds else ()


def _level(name: str) -> str:
    """The level in a name such as ``hired[yes]``."""
    return found[1] if (found := re.fullmatch(r".*?\[(.*)\]", str(name))) else str(name)
