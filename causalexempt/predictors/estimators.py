"""scikit-learn's estimators, whatever they wrap, Fairlearn's, and any other with their methods."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.boosters import booster_of, raw_booster
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import (
    METHODS,
    Adapter,
    Trained,
    class_names,
    class_position,
    last_step,
    libraries_of,
)

DRAW = "prediction_draw"

# Where searches, calibration, thresholds, ensembles, unions and Fairlearn keep what they hand
# the frame to. The last is where histogram boosting keeps its encoder.
_INNER = ["best_estimator_", "estimator_", "calibrated_classifiers_", "estimator", "regressor_"]
_INNER += ["estimators_", "predictors_", "transformer_list", "transformers_", "_preprocessor"]


def estimator(model: Any, inputs: Inputs) -> Trained:
    inputs = inputs_of(model, inputs)
    if raw := raw_booster(model, inputs):
        return raw
    methods = {name: getattr(model, name) for name in METHODS if hasattr(model, name)}
    last = last_step(model)
    # Fairlearn's grid search has no classes, and answers with its best member.
    chosen = last.predictors_[last.best_idx_] if hasattr(last, "best_idx_") else model
    classes = getattr(chosen, "classes_", None)
    # A model of several outputs has a list of classes for each.
    if classes is None or any(map(np.ndim, classes)):
        return Trained(inputs, methods)
    if len(classes) > 2 and getattr(last, "decision_function_shape", None) == "ovo":
        methods["decision_function"] = _refuse_pairs
    return Trained(inputs, methods, tuple(np.asarray(classes).tolist()))


def _refuse_pairs(_: Any) -> None:
    raise CausalExemptError(
        "With decision_function_shape='ovo', each score is of a pair of classes. Set it to 'ovr'."
    )


def trained_names(model: Any) -> list[str] | None:
    return next((names for _, names in _readers(model) if names is not None), None)


def inputs_of(model: Any, inputs: Inputs) -> Inputs:
    """The columns in the model's order, as the parts that first read them need them."""
    readers = list(_readers(model))
    boosters = list(filter(None, (booster_of(part) for part, _ in readers)))
    trained = trained_names(model)
    if trained is not None:
        underscores = any("lightgbm" in libraries_of(part) for part, _ in readers)
        inputs = inputs.in_order_of(trained, underscores=underscores)
    elif boosters:
        inputs = inputs.by_place(boosters[0].count, "numbered")
    elif hasattr(model, "n_features_in_"):
        inputs = inputs.by_place(model.n_features_in_, "array")
    else:
        return inputs.with_words_as_categories()
    for booster in boosters:
        # One in an ensemble may have been given an array, or only some of the columns.
        if (booster.names is None) == (trained is None) and booster.count == len(inputs.names):
            inputs = booster.retyped(inputs)
    for part, names in readers:
        if names and hasattr(part, "categories_") and set(names) <= set(inputs.names):
            for name, categories in zip(names, part.categories_, strict=True):
                inputs = inputs.among(name, categories)
    return inputs


def _readers(
    model: Any, imputed: list[str] | None = None
) -> Iterator[tuple[Any, list[str] | None]]:
    """The model and each fitted part that sees columns unchanged, with the names of those.

    ``imputed`` are the names of the columns that reach it through an imputer, which drops names.
    """
    if booster := booster_of(model):
        yield model, booster.names
        return
    names = getattr(model, "feature_names_in_", imputed)
    if names is not None:
        names = list(map(str, names))
    if hasattr(model, "steps"):
        for _, step in model.steps:
            if step in (None, "passthrough"):
                continue
            # A booster behind an imputer is given the imputer's output, not ours.
            if imputed is None or booster_of(step) is None:
                yield from _readers(step, imputed)
            is_imputer = type(step).__name__ == "SimpleImputer"
            if not (is_imputer and names and len(step.get_feature_names_out()) == len(names)):
                return
            imputed = names
        return
    yield model, names
    for attribute in _INNER:
        held = getattr(model, "__dict__", {}).get(attribute)
        for part in held if isinstance(held, list | pd.Series) else [held]:
            if isinstance(part, tuple):
                part = part[1]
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


def mitigator(model: Any, inputs: Inputs, groups: Inputs, draw: str, positive: Any) -> Adapter:
    """One of Fairlearn's that decides at random. Its draw is a column, so a twin keeps it.

    ``groups`` are the protected columns, and ``draw`` names one that is uniform on 0 to 1.
    """
    last = last_step(model)
    inputs = inputs_of(model, inputs)
    rules = getattr(getattr(last, "interpolated_thresholder_", last), "interpolation_dict", None)
    sensitive = None
    also_reads = [draw]
    if rules:
        sensitive = _sensitive_features(list(rules), groups)
        also_reads = [*sensitive.names, draw]
    classifies = rules or "ClassificationMoment" in class_names(getattr(last, "constraints", None))
    place = class_position((0, 1) if classifies else (), positive)
    notes = [
        f"The model decides at random. Its draw is the latent {draw!r}, which each person keeps in "
        f"another group. ce.audit counts it as honest chance with ignore_latents={draw!r}.",
        *inputs.notes,
    ]
    if place is not None:
        notes.insert(0, f"The prediction is whether the model predicts the class {place}.")
    respond = partial(_decisions, model, inputs, sensitive, draw, bool(classifies), place)
    return Adapter(respond, tuple(notes), place, also_reads=tuple(also_reads))


def _decisions(
    model: Any,
    inputs: Inputs,
    groups: Inputs | None,
    draw: str,
    classifies: bool,
    place: int | None,
    people: pd.DataFrame,
) -> Any:
    last = last_step(model)
    rows = inputs(people)
    if last is not model and len(model) > 1:
        rows = model[:-1].transform(rows)
    sensitive = {"sensitive_features": groups(people)} if groups else {}
    # Fairlearn's guide gives this method as the way to a mitigator's probabilities.
    answer = last._pmf_predict(rows, **sensitive)
    draws = people[draw].to_numpy()
    if classifies:
        is_one = np.asarray(answer)[:, 1] >= draws
        return (~is_one if place == 0 else is_one).astype(np.int64)
    # A regressor is a mixture, and answers with a column of predictions for each of its members.
    shares = last.weights_[answer.columns].to_numpy().cumsum()
    return answer.to_numpy()[np.arange(len(draws)), np.searchsorted(shares, draws * shares[-1])]


def _sensitive_features(known: list[Any], groups: Inputs) -> Inputs:
    """The protected columns that give its groups. It turns down anyone else, with no error."""
    distinct = groups(groups.sample).drop_duplicates()
    choices = []
    for count in range(1, len(groups.names) + 1):
        for names in map(list, permutations(groups.names, count)):
            if set(map(_group_label, distinct[names].to_numpy().tolist())) <= set(known):
                choices.append(names)
    if len(choices) != 1:
        raise CausalExemptError(
            f"The model has a rule for each of the groups {quoted(pd.Index(known).tolist())}, and "
            f"{'more than one choice' if choices else 'none'} of the protected sites "
            f"{quoted(groups.names)} gives those. Protect what it was fitted with as "
            "sensitive_features, and label the groups alike."
        )
    return Inputs(groups.sample[choices[0]], groups.dtypes)


def _group_label(levels: list[Any]) -> Any:
    """As Fairlearn joins several sensitive features."""
    if len(levels) == 1:
        return levels[0]
    return ",".join(str(level).replace(",", r"\,") for level in levels)
