"""A trained model as the output of an SCM. It is called outside the program, on large batches."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.predictors.trained import (
    Adapter,
    as_scores,
    check_can_be_cut,
    check_row_by_row,
    failure_text,
    respond,
)
from causalexempt.scm.structure.structural import batches
from causalexempt.scm.values.encoding import SiteColumns, recorded
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import MAGNIFIED, ROUNDING, ROUNDING32
from causalexempt.scm.values.rounding import Rounding, compact, distinct
from causalexempt.scm.values.sites import Values, component_names

# Only limits on memory.
_BATCH = 2**17
_MAX_REMEMBERED = 2**20


@dataclass
class Predictor:
    """Maps the values of the features to a score ``(..., width)``, asking once about equal rows.

    Attributes
    ----------
    codes
        For a model that returns labels, the number that stands for each label met so far.
    numeric
        Whether the difference between two scores means anything.
    dtype
        That of the model's own output.
    repeats
        Whether any feature has values that several people share. If not, no row repeats.
    memory
        The score of each row that has been met, if rows are remembered from call to call.
    """

    adapter: Adapter
    features: SiteColumns
    codes: dict[Hashable, int] = field(default_factory=dict)
    numeric: bool = True
    dtype: np.dtype = field(default_factory=np.dtypes.Float64DType)
    rounding: Rounding = field(default_factory=lambda: Rounding.joined([]))
    repeats: bool = True
    memory: dict[bytes, int] | None = None
    remembered: list[np.ndarray] = field(default_factory=list)

    def __call__(self, values: Values) -> np.ndarray:
        shape = np.broadcast_shapes(*(values[name].shape[:-1] for name in self.features.sites))
        if 0 in shape:
            return np.zeros((*shape, 1))
        columns = [
            recorded(site, compact(values[name][..., index]))
            for name, site in self.features.sites.items()
            for index in range(site.size)
        ]
        if self.repeats:
            codes, rows = distinct(columns)
            # Rows that do not repeat within a call will not between calls.
            if len(rows) < codes.size:
                scores = self._recall(rows)[codes]
            else:
                scores = self.on_rows(rows)[codes]
        else:
            rows = np.stack(np.broadcast_arrays(*columns), -1)
            scores = self.on_rows(rows.reshape(-1, len(columns))).reshape(*rows.shape[:-1], -1)
        return np.broadcast_to(scores, shape + scores.shape[-1:])

    def on_rows(self, rows: np.ndarray) -> np.ndarray:
        """The score of each row of features."""
        return np.vstack(
            [as_scores(self.raw(batch), self.codes) for batch in batches(rows, _BATCH)]
        )

    def _recall(self, rows: np.ndarray) -> np.ndarray:
        if self.memory is None:
            return self.on_rows(rows)
        if len(self.memory) > _MAX_REMEMBERED:
            self.memory.clear()
            self.remembered.clear()
        keys = np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel()
        places = np.fromiter(map(self.memory.get, keys.tolist(), repeat(-1)), np.intp, len(keys))
        new = places < 0
        if new.any():
            self.remembered[:] = [np.concatenate([*self.remembered, self.on_rows(rows[new])])]
            places[new] = len(self.memory) + np.arange(new.sum())
            self.memory.update(zip(keys[new].tolist(), places[new].tolist(), strict=True))
        return self.remembered[0][places]

    def raw(self, rows: np.ndarray) -> np.ndarray:
        frame = self.features.of_rows(rows)
        with as_bad_input(frame):
            return respond(self.adapter, frame)

    def columns(self, name: str, score: np.ndarray) -> dict[str, Any]:
        """The score as the model itself returns it."""
        shown = score
        if self.codes:
            shown = np.array(list(self.codes), object)[score.astype(np.intp)]
        # A callable may return whole numbers for some people only.
        elif self.dtype.kind in "biu" and (score.astype(self.dtype) == score).all():
            shown = score.astype(self.dtype)
        names = component_names(name, score.shape[1:] if score.shape[1] > 1 else ())
        return dict(zip(names, shown.T, strict=True))


@contextmanager
def as_bad_input(frame: pd.DataFrame) -> Iterator[None]:
    """Report what a model raises on these people as the user's to mend."""
    try:
        yield
    except (CausalExemptError, Warning):
        raise
    except Exception as error:
        raise InvalidWorldError(failure_text(error, frame)) from error


def make_predictor(
    adapters: list[Adapter], features: SiteColumns, sample: Values, cuts: tuple[float, ...] | None
) -> Predictor:
    """Take the first way to call a model that runs on the features of a sample, and check it."""
    rows = np.hstack([sample[name] for name in features.sites])
    failures = []
    for adapter in adapters:
        predictor = Predictor(adapter, features)
        try:
            predictor.raw(rows)
            break
        except InvalidWorldError as failure:
            failures.append(failure)
    else:
        raise failures[0]
    with borrowed_generators(seed=1):
        predictor.dtype = dtype = predictor.raw(rows).dtype
        score = predictor.on_rows(rows)
    check_row_by_row(lambda people: predictor.on_rows(rows[people]), score, dtype)
    if cuts is not None:
        check_can_be_cut(score, predictor.codes)
    nominal = max(len(adapter.labels), len(predictor.codes)) > 2 and cuts is None
    predictor.numeric = score.shape[1] == 1 and not nominal
    # The sample's farthest people all have the same noise, so a few values repeat regardless.
    predictor.repeats = any(
        len(np.unique(recorded(site, column))) < 0.9 * len(rows)
        for name, site in features.sites.items()
        for column in sample[name].T
    )

    # The output has the rounding error of its own type, and what the features' errors do to it.
    error = ROUNDING32 if dtype == np.float32 else ROUNDING
    pattern = np.cos(np.arange(rows.size) ** 2).reshape(rows.shape) * (rows != rows.round())
    pair = [predictor.on_rows(rows * (1 + sign * MAGNIFIED * error * pattern)) for sign in (1, -1)]
    measured = Rounding.measured(score, [pair])
    absolute = measured.absolute.clip(ROUNDING * measured.spread)
    predictor.rounding = Rounding(absolute, measured.relative.clip(error), measured.spread)
    return predictor
