"""statsmodels' results. A formula reads columns by name, and any other model by place."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Trained, class_names


def regression(results: Any, inputs: Inputs) -> Trained:
    if not hasattr(results, "model"):
        raise CausalExemptError("model is a statsmodels model. Pass the results of its fit().")
    model = results.model
    _check_reads_only_columns(model)
    predict = results.predict
    if hasattr(model, "formula"):
        # A categorical must have the categories of training, and plain words need not.
        plain = dict.fromkeys(inputs.words, np.dtype(object))
        inputs = replace(inputs, dtypes={**plain, **inputs.dtypes})
    else:
        # Parameters that are not coefficients, such as cut points, follow the columns.
        names = list(map(str, model.exog_names))[: model.exog.shape[1]]
        constant = model.data.const_idx if model.data.k_constant else None
        if constant is not None and names[constant] in inputs.names:
            constant = None
        names = [name for place, name in enumerate(names) if place != constant]
        if set(names) != set(inputs.names) and all(re.fullmatch(r"x?\d+", name) for name in names):
            inputs = inputs.by_place(len(names), "array")
        else:
            inputs = replace(inputs.in_order_of(names), layout="array")
        for name in inputs.names:
            inputs = inputs.as_numbers(name)
        predict = partial(_with_constant, results, constant)
    classes = _classes(model)
    return Trained(inputs, {"predict_proba" if classes else "predict": predict}, classes)


def _check_reads_only_columns(model: Any) -> None:
    """Given only rows, ``predict`` leaves out whatever else the model was fitted with."""
    further = ["offset", "exposure", "exog_infl"]
    takes = [name for name in further if name in getattr(model, "_init_keys", ())]
    if model.exog is None and (takes or not hasattr(model, "formula")):
        cause = "After remove_data, the results do not tell all that the model takes"
    elif hasattr(model, "exog_infl"):
        cause = "The model's zero inflation has columns of its own"
    elif used := [name for name in further if np.any(getattr(model, name, None))]:
        cause = f"The model was fitted with an {used[0]}, and which column that was is not kept"
    else:
        return
    raise CausalExemptError(
        f"{cause}. Pass a function, such as lambda x: results.predict(x, offset=x['base'])."
    )


def _with_constant(results: Any, place: int | None, rows: np.ndarray) -> Any:
    rows = rows.astype(float)
    if place is not None:
        rows = np.insert(rows, place, results.model.exog[0, place], axis=1)
    return results.predict(rows)


def _classes(model: Any) -> tuple[Any, ...]:
    kinds = class_names(model)
    if "OrderedModel" in kinds:
        return tuple(pd.Index(model.labels).tolist())
    if "MultinomialModel" in kinds:
        return tuple(map(_level, model._ynames_map.values()))
    is_binomial = type(getattr(model, "family", None)).__name__ == "Binomial"
    if is_binomial and isinstance(model.endog_names, list):
        # A formula makes two columns of words or truth values, and the first counts as success.
        return tuple(map(_level, model.endog_names[::-1]))
    if is_binomial or "BinaryModel" in kinds:
        return (0, 1)
    return ()


def _level(name: str) -> str:
    """The level in a name such as ``hired[yes]``."""
    return re.sub(r"^.*?\[(.*)\]$", r"\1", str(name))
