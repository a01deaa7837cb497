"""What users say about people: a dict or a frame, checked and turned into numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.columns import encode
from causalexempt.scm.model import Model
from causalexempt.scm.sites import Values, take


@dataclass(frozen=True)
class Evidence:
    """Observed values, with NaN for what is unknown.

    Attributes
    ----------
    sites, outcomes
        Values of the program's sites, and of the prediction and decision that follow from them.
    rows
        Each person's position in the user's frame.
    """

    sites: Values
    outcomes: Values
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, people: np.ndarray) -> Evidence:
        return Evidence(take(self.sites, people), take(self.outcomes, people), self.rows[people])


def read_evidence(model: Model, observed: Any) -> Evidence:
    frame = _as_frame(model, observed)
    homes = {c: (s.name, i) for s in model.sites.values() for i, c in enumerate(s.columns)}
    after = [model.output_name] if model.predictor else []
    after += [model.decision_column] if model.cuts else []
    check_known(frame.columns, [*homes, *after], kind="site", argument="observed")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise CausalExemptError(f"observed has two columns named {repeated!r}. Keep one.")
    sites: Values = {}
    for column, (name, index) in homes.items():
        if column in frame:
            values = sites.setdefault(name, np.full((len(frame), model.sites[name].size), np.nan))
            values[:, index] = _encoded(model, name, frame[column])
    outcomes = {name: _outcome(model, frame[name])[:, None] for name in after if name in frame}
    return Evidence(sites, outcomes, np.arange(len(frame)))


def outcomes_of(model: Model, values: Values) -> Values:
    """The prediction and the decision, under their column names."""
    score = model.score(values)
    return {model.output_name: score, model.decision_column: model.decide(score)}


def agrees(model: Model, name: str, values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Whether each person's value of a site or an outcome is the evidence."""
    rounding = model.rounding[name] if name in model.sites else model.output_rounding
    return np.asarray(rounding.agrees(values, evidence).all(axis=-1))


def impossible(row: int, site: str, draws: int | None = None) -> CausalExemptError:
    """``draws`` is how many were tried, if the row is not known to be impossible."""
    doubt = f", or too unlikely for {draws:,} draws" if draws and draws > 1 else ""
    return CausalExemptError(
        f"Row {row} is impossible under this model{doubt}: no person has its value of {site!r} "
        "together with the rest of that row. Correct the value, or leave it out if it was rounded."
    )


def as_pandas(frame: Any, argument: str) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    try:
        return pd.DataFrame(nw.from_native(frame, eager_only=True).to_dict(as_series=False))
    except TypeError:
        raise CausalExemptError(
            f"{argument} takes a dict for one person or a DataFrame, not {type(frame).__name__}."
        ) from None


def _as_frame(model: Model, observed: Any) -> pd.DataFrame:
    if isinstance(observed, Mapping | pd.Series):
        cells: dict[Any, Any] = {}
        for name, value in observed.items():
            columns = model.sites[name].columns if name in model.sites else [name]
            items = np.asarray(
                value.tolist() if hasattr(value, "tolist") else value, object
            ).ravel()
            if len(items) != len(columns):
                raise CausalExemptError(
                    f"observed gives {len(items)} values for {name!r}, and one person has "
                    f"{len(columns)}. For several people, pass a DataFrame."
                )
            cells |= dict(zip(columns, items, strict=True))
        return pd.DataFrame([cells], index=[0])
    return as_pandas(observed, "observed")


def _encoded(model: Model, name: str, column: pd.Series) -> np.ndarray:
    try:
        return encode(model.sites[name], column, model.levels)
    except CausalExemptError:
        # Only the first row of each distinct value is tried, to find the one to name.
        for row in np.flatnonzero(~column.duplicated()):
            try:
                encode(model.sites[name], column.iloc[[row]], model.levels)
            except CausalExemptError as error:
                raise CausalExemptError(f"Row {row}: {error}") from None
        raise


def _outcome(model: Model, column: pd.Series) -> np.ndarray:
    if model.predictor and model.predictor.codes:
        numbers = column.map(model.predictor.codes).astype(float)
    else:
        numbers = pd.to_numeric(column, errors="coerce")
    if (stray := np.flatnonzero(numbers.isna() & column.notna())).size:
        raise impossible(int(stray[0]), str(column.name))
    return numbers.to_numpy(float, na_value=np.nan)
