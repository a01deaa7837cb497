"""A trained model as the output of an SCM. It is called outside the program, on large batches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.predictors.inputs import how_to_pass_codes
from causalexempt.predictors.trained import Adapter
from causalexempt.scm.columns import Columns, recorded
from causalexempt.scm.isolation import InvalidWorldError, borrowed_generators
from causalexempt.scm.precision import MAGNIFIED, ROUNDING, ROUNDING32
from causalexempt.scm.rounding import Rounding
from causalexempt.scm.sites import Values, component_names
from causalexempt.scm.symbols import compact, distinct

_BATCH = 2**17
_MAX_REMEMBERED = 2**20


@dataclass(frozen=True)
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
    features: Columns
    codes: dict[Hashable, int] = field(default_factory=dict)
    numeric: bool = True
    dtype: np.dtype = field(default_factory=lambda: np.dtype(float))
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
        if not self.repeats:
            rows = np.stack(np.broadcast_arrays(*columns), -1)
            scores = self.on_rows(rows.reshape(-1, len(columns))).reshape(*rows.shape[:-1], -1)
            return np.broadcast_to(scores, (*shape, scores.shape[-1]))
        codes, rows = distinct(columns)
        # Rows that do not repeat within a call will not between calls.
        recurring = self.memory is not None and len(rows) < codes.size
        scores = (self._recall(rows) if recurring else self.on_rows(rows))[codes]
        return np.broadcast_to(scores, (*shape, scores.shape[-1]))

    def on_rows(self, rows: np.ndarray) -> np.ndarray:
        """The score of each row of features."""
        batches = np.split(rows, range(_BATCH, len(rows), _BATCH))
        return np.concatenate([self._numbers(self.raw(batch)) for batch in batches])

    def _recall(self, rows: np.ndarray) -> np.ndarray:
        assert self.memory is not None
        if len(self.memory) > _MAX_REMEMBERED:
            self.memory.clear()
            self.remembered.clear()
        keys = np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel()
        places = np.fromiter(map(self.memory.get, keys.tolist(), repeat(-1)), np.intp, len(keys))
        if (new := places < 0).any():
            self.remembered[:] = [np.concatenate([*self.remembered, self.on_rows(rows[new])])]
            places[new] = len(self.memory) + np.arange(new.sum())
            self.memory.update(zip(keys[new].tolist(), places[new].tolist(), strict=True))
        return self.remembered[0][places]

    def raw(self, rows: np.ndarray) -> np.ndarray:
        frame = self.features.of_rows(rows)
        count = len(frame)
        with as_bad_input(frame), borrowed_generators(), torch.no_grad():
            array = _as_array(self.adapter.respond(frame))
        if array.shape[:1] != (count,):
            raise CausalExemptError(
                f"The predictor returned the shape {array.shape} for {count} people. It must "
                "return one output for each row."
            )
        return array.reshape(count, -1)

    def columns(self, name: str, score: np.ndarray) -> dict[str, Any]:
        """The score as the model itself returns it."""
        if self.codes:
            shown = np.array(list(self.codes), object)[score.astype(np.intp)]
        else:
            typed = score.astype(self.dtype if self.dtype.kind in "biu" else float)
            # A callable may return whole numbers for some people only.
            shown = typed if (typed == score).all() else score
        names = component_names(name, score.shape[1:] if score.shape[1] > 1 else ())
        return dict(zip(names, shown.T, strict=True))

    def _numbers(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind in "biuf":
            return array.astype(np.float64)
        try:
            index, seen = pd.factorize(array.astype(object).ravel())
        except TypeError:
            raise CausalExemptError(
                "The predictor must return a number or a label for each row, not "
                f"{type(array.flat[0]).__name__}."
            ) from None
        kinds = {isinstance(label, Real | Decimal | np.bool_) for label in seen}
        if True in kinds and (False in kinds or self.codes):
            raise CausalExemptError(
                "The predictor returns numbers for some people and labels for others. Make it "
                "return one kind."
            )
        if False in kinds:
            seen = [self.codes.setdefault(label, len(self.codes)) for label in seen]
        return np.array([*seen, np.nan], float)[index].reshape(array.shape)


@contextmanager
def as_bad_input(frame: pd.DataFrame) -> Iterator[None]:
    """Report what a model raises on these people as the user's to mend."""
    try:
        yield
    except (CausalExemptError, Warning):
        raise
    except Exception as error:
        words = [name for name, own in frame.items() if isinstance(own.dtype, pd.CategoricalDtype)]
        advice = (
            f" It gets {quoted(words)} as labels. {how_to_pass_codes(words[0])}" if words else ""
        )
        raise InvalidWorldError(
            f"The predictor raised {type(error).__name__} on the columns {quoted(frame)}: "
            f"{' '.join(str(error).split())[:500]}{advice}"
        ) from error


def make_predictor(
    adapters: list[Adapter], features: Columns, sample: Values, cuts: tuple[float, ...] | None
) -> Predictor:
    """Take the first way to call a model that runs on the features of a sample, and check it."""
    rows, failures = np.hstack([sample[name] for name in features.sites]), []
    for adapter in adapters:
        try:
            (predictor := Predictor(adapter, features)).raw(rows)
            break
        except InvalidWorldError as failure:
            failures.append(failure)
    else:
        raise failures[0]
    with borrowed_generators(seed=1):
        dtype, score = predictor.raw(rows).dtype, predictor.on_rows(rows)
    _check_row_by_row(predictor, rows, score)
    if cuts is not None and (score.shape[1] > 1 or predictor.codes):
        returned = "labels" if predictor.codes else f"{score.shape[1]} numbers"
        raise CausalExemptError(
            f"threshold needs one number for each person, and the predictor returns {returned}. "
            "Name the class to cut with positive=, or pass a callable that returns the score."
        )
    nominal = max(adapter.labels, len(predictor.codes)) > 2 and cuts is None
    numeric, rounding = (
        score.shape[1] == 1 and not nominal,
        _rounding(predictor, rows, score, dtype),
    )
    # The sample's farthest people all have the same noise, so a few values repeat regardless.
    repeats = any(
        len(np.unique(recorded(site, c))) < 0.9 * len(c)
        for name, site in features.sites.items()
        for c in sample[name].T
    )
    return replace(predictor, numeric=numeric, dtype=dtype, rounding=rounding, repeats=repeats)


def _rounding(predictor: Predictor, rows: np.ndarray, score: np.ndarray, dtype: Any) -> Rounding:
    """The error of the output's own type, and what the features' errors do to it."""
    error = ROUNDING32 if dtype == np.float32 else ROUNDING
    pattern = np.cos(np.arange(rows.size) ** 2).reshape(rows.shape) * (rows != rows.round())
    pair = [predictor.on_rows(rows * (1 + sign * MAGNIFIED * error * pattern)) for sign in (1, -1)]
    found = Rounding.measured(score, [pair])
    return Rounding(
        np.maximum(found.absolute, ROUNDING * found.spread),
        np.maximum(found.relative, error),
        found.spread,
    )


def _check_row_by_row(predictor: Predictor, rows: np.ndarray, score: np.ndarray) -> None:
    """Refuse a predictor that is random, or whose output for a person depends on the other rows.

    It is asked again about the highest scores alone, the lowest alone, and a larger batch. That
    shifts any mean, maximum, rank or quota that it may be using.
    """
    order, third = np.argsort(score[:, 0], kind="stable"), len(score) // 3
    size = np.abs(score[np.isfinite(score)]).max(initial=0)
    for people in (order[-third:], order[:third], np.tile(order, 8)):
        with borrowed_generators(seed=2):
            again = predictor.on_rows(rows[people])
        # A batch of another size may be summed in another order.
        rtol = 1e-2 if predictor.dtype == np.float16 else 1e-4
        if again.shape[1] != score.shape[1] or not np.allclose(
            again, score[people], rtol=rtol, atol=rtol / 10 * min(size, 1), equal_nan=True
        ):
            raise CausalExemptError(
                "The predictor gives the same person different outputs: it is random, or it looks "
                "at the other rows. Make it a function of one row, with any chance as a sample "
                "site, and any quota as a threshold."
            )


def _as_array(answer: Any) -> np.ndarray:
    if isinstance(answer, torch.Tensor):
        answer = answer.detach().cpu()
        # NumPy has no bfloat16.
        answer = answer.float() if answer.dtype == torch.bfloat16 else answer
    return np.asarray(answer)
