"""What users say about people: a dict or a frame, checked and turned into numbers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.columns import site_numbers
from causalexempt.scm.values.sites import Values, take
from causalexempt.tables.columns import UNKNOWN, Column, tidy
from causalexempt.tables.frames import as_frame
from causalexempt.tables.options import FrameSpelling
from causalexempt.tables.source import find_column


@dataclass(frozen=True)
class KnownValues:
    """Observed values, with NaN for what is unknown.

    Attributes
    ----------
    sites, outcomes
        Values of the program's sites, and of the prediction and decision that follow from them.
    rows
        Each person's position in the user's frame.
    notes
        The words that were read as missing, or as another spelling of a level.
    """

    sites: Values
    outcomes: Values
    rows: np.ndarray
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, people: np.ndarray) -> KnownValues:
        return KnownValues(take(self.sites, people), take(self.outcomes, people), self.rows[people])


def read_evidence(model: Model, observed: Any) -> KnownValues:
    frame = _as_frame(model, observed)
    homes = {c: (s.name, i) for s in model.sites.values() for i, c in enumerate(s.columns)}
    after = [model.output_name] if model.predictor else []
    after += [model.decision_column] if model.cuts else []
    names = column_sites(list(frame), [*homes, *after])
    unknown = [own for own, name in zip(frame, names, strict=True) if name is None]
    check_known(unknown, [*homes, *after], kind="site", argument="observed")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise CausalExemptError(f"observed has two columns named {repeated[0]!r}. Keep one.")
    read = {
        str(name): Column(str(name), frame.iloc[:, place], FrameSpelling())
        for place, name in enumerate(names)
    }
    sites: Values = {}
    for column, (name, index) in homes.items():
        if column in read:
            values = sites.setdefault(name, np.full((len(frame), model.sites[name].size), np.nan))
            values[:, index] = site_numbers(model.sites[name], read[column], model.levels)
            read[column].note_markers(np.isnan(values[:, index]))
    for name, (indicator, fill) in model.blanks.items():
        if name in sites:
            gaps = np.isnan(sites[name])
            sites[name], sites[indicator] = np.where(gaps, fill, sites[name]), 1.0 * gaps
    outcomes = {name: _outcome(model, read[name])[:, None] for name in after if name in read}
    notes = tuple(note for column in read.values() for note in column.notes)
    return KnownValues(sites, outcomes, np.arange(len(frame)), notes)


def column_sites(columns: Sequence[Any], known: Collection[str]) -> list[str | None]:
    """For each column, the one of the ``known`` names that it has, if any."""
    headers = [tidy(str(own)) for own in columns]
    found: list[str | None] = [own if own in known else None for own in columns]
    for name in (name for name in known if name not in found):
        for place in find_column(headers, name):
            found[place] = found[place] or name
    return found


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


def _as_frame(model: Model, observed: Any) -> pd.DataFrame:
    if isinstance(observed, pd.Series) or (
        isinstance(observed, Mapping) and not _holds_columns(model, observed)
    ):
        cells: dict[Any, Any] = {}
        for name, value in observed.items():
            columns = model.sites[name].columns if name in model.sites else [name]
            items = np.asarray(
                value.tolist() if hasattr(value, "tolist") else value, object
            ).ravel()
            if len(items) != len(columns):
                raise CausalExemptError(
                    f"observed gives {len(items)} values for {name!r}, and one person has "
                    f"{len(columns)}. For several people, give each column a value for each."
                )
            cells |= dict(zip(columns, items, strict=True))
        return pd.DataFrame([cells], index=[0])
    return as_frame(observed, "observed")


def _holds_columns(model: Model, observed: Mapping[Any, Any]) -> bool:
    """Whether a dict has several people: a list where one person would have a single value."""
    vectors = [name for name in observed if name in model.sites and model.sites[name].size > 1]
    lengths = {len(own) if pd.api.types.is_list_like(own) else 1 for own in observed.values()}
    return not vectors and len(lengths) == 1 and lengths != {1}


def _outcome(model: Model, column: Column) -> np.ndarray:
    if model.predictor and model.predictor.codes:
        stray = (numbers := column.positions(list(model.predictor.codes))) == UNKNOWN
    elif not (stray := column.not_numbers).any():
        numbers = column.numbers()
    if stray.any():
        raise impossible(int(stray.argmax()), column.name)
    return numbers
