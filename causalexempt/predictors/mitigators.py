"""Fairlearn's mitigators that decide at random. Their draw is a column, so a twin keeps it."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.boosters import libraries_of
from causalexempt.predictors.estimators import inputs_of
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Adapter, class_position

DRAW = "prediction_draw"


def decides_at_random(model: Any) -> bool:
    last = _last_step(model)
    return "fairlearn" in libraries_of(last) and hasattr(last, "_pmf_predict")


def mitigator(model: Any, inputs: Inputs, groups: Inputs, draw: str, positive: Any) -> Adapter:
    """``groups`` are the protected columns, and ``draw`` names one that is uniform on 0 to 1."""
    last, inputs = _last_step(model), inputs_of(model, inputs)
    rules = getattr(getattr(last, "interpolated_thresholder_", last), "interpolation_dict", None)
    read = None if rules is None else _sensitive_features(list(rules), groups)
    moments = {own.__name__ for own in type(getattr(last, "constraints", None)).__mro__}
    classes = (0, 1) if rules is not None or "ClassificationMoment" in moments else ()
    place = None if positive is None else class_position(classes, positive)
    notes = [
        f"The model decides at random. Its draw is the latent {draw!r}, which each person keeps in "
        f"another group. ce.audit counts it as honest chance with ignore_latents={draw!r}.",
        *inputs.notes,
    ]
    if place is not None:
        notes.insert(0, f"The prediction is whether the model predicts the class {place}.")
    response = _RandomResponse(model, inputs, read, draw, bool(classes), place)
    return Adapter(response, tuple(notes), place, also_reads=(*(read.names if read else ()), draw))


@dataclass(frozen=True)
class _RandomResponse:
    model: Any
    inputs: Inputs
    groups: Inputs | None
    draw: str
    classifies: bool
    place: int | None

    def __call__(self, people: pd.DataFrame) -> np.ndarray:
        last, rows = _last_step(self.model), self.inputs(people)
        if last is not self.model and len(self.model) > 1:
            rows = self.model[:-1].transform(rows)
        given = {} if self.groups is None else {"sensitive_features": self.groups(people)}
        # Fairlearn's guide gives this method as the way to a mitigator's probabilities.
        found, draw = last._pmf_predict(rows, **given), people[self.draw].to_numpy()
        if self.classifies:
            chosen = np.asarray(found)[:, 1] >= draw
            return (~chosen if self.place == 0 else chosen).astype(np.int64)
        shares = last.weights_[found.columns].to_numpy().cumsum()
        return np.asarray(
            found.to_numpy()[np.arange(len(draw)), np.searchsorted(shares, draw * shares[-1])]
        )


def _last_step(model: Any) -> Any:
    return model.steps[-1][1] if hasattr(model, "steps") else model


def _sensitive_features(known: list[Any], groups: Inputs) -> Inputs:
    """The protected columns that give its groups. It refuses anyone in another, without a word."""
    typed, found = groups(groups.sample).drop_duplicates(), []
    for count in range(1, len(groups.names) + 1):
        for names in map(list, permutations(groups.names, count)):
            rows = typed[names].to_numpy().tolist()
            joined = (",".join(str(own).replace(",", r"\,") for own in row) for row in rows)
            if set(joined if count > 1 else (row[0] for row in rows)) <= set(known):
                found.append(names)
    if len(found) != 1:
        raise CausalExemptError(
            f"The model has a rule for each of the groups {quoted(pd.Index(known).tolist())}, and "
            f"{'more than one choice' if found else 'none'} of the protected sites "
            f"{quoted(groups.names)} gives those. Protect what it was fitted with as "
            "sensitive_features, and label the groups alike."
        )
    return Inputs(groups.sample[found[0]], groups.dtypes)
