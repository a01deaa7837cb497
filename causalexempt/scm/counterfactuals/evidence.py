"""What users say about people: a dict or a frame, checked and turned into numbers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.roles.actions import functions_in
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.encoding import site_numbers
from causalexempt.scm.values.sites import Values
from causalexempt.tables.columns import UNKNOWN, Column, FrameSpelling, tidy
from causalexempt.tables.source import as_frame, find_column


@dataclass(frozen=True)
class KnownValues:
    """Observed values, with NaN for what is unknown.

    Attributes
    ----------
    sites, outcomes
        Values of the program's sites, and of the prediction and decision that follow from them.
    tests
        What is known only to pass a test. Each is among the ``outcomes``, as a truth value.
    people
        How many there are.
    notes
        The words that were read as missing, or as another spelling of a level.
    """

    sites: Values
    outcomes: Values
    tests: Mapping[str, Callable[[Values], Any]]
    people: int
    notes: tuple[str, ...]


def read_evidence(model: Model, observed: Any) -> KnownValues:
    after = model.outcome_columns
    tests: dict = {}
    if isinstance(observed, Mapping):
        tests = {name: observed[name] for name in observed if callable(observed[name])}
        observed = {name: observed[name] for name in observed if name not in tests}
    for name, test in tests.items():
        if name in after:
            tests[name] = lambda values, name=name, test=test: test(values[name])
        else:
            tests |= functions_in(model, {name: test}, "observed")
    frame = _as_frame(model, observed)
    allowed = [*model.columns.homes, *after]
    names = column_sites(list(frame), allowed)
    unknown = [header for header, name in zip(frame, names, strict=True) if name is None]
    check_known(unknown, allowed, kind="site", argument="observed")
    read = {}
    for place, name in enumerate(map(str, names)):
        if name in read:
            raise CausalExemptError(f"observed has two columns named {name!r}. Keep one.")
        read[name] = Column(name, frame.iloc[:, place], FrameSpelling())
    sites: Values = {}
    for site in model.sites.values():
        for index, name in enumerate(site.columns):
            if name in read:
                values = sites.setdefault(site.name, np.full((len(frame), site.size), np.nan))
                values[:, index] = numbers = site_numbers(site, read[name], model.levels)
                read[name].note_markers(np.isnan(numbers))
    for name, (indicator, fill) in model.blanks.items():
        if name in sites:
            gaps = np.isnan(sites[name])
            sites[name][gaps] = fill
            sites[indicator] = 1.0 * gaps
    outcomes = {name: _outcome(model, read[name])[:, None] for name in after if name in read}
    outcomes |= dict.fromkeys(tests, np.ones((len(frame), 1)))
    notes = tuple(note for column in read.values() for note in column.notes)
    return KnownValues(sites, outcomes, tests, len(frame), notes)


def column_sites(columns: Sequence[Any], known: Collection[str]) -> list[str | None]:
    """For each column, the one of the ``known`` names that it has, if any."""
    headers = [tidy(str(column)) for column in columns]
    names = [column if column in known else None for column in columns]
    for name in known:
        if name not in names:
            for place in find_column(headers, name):
                names[place] = names[place] or name
    return names


def outcomes_of(model: Model, evidence: KnownValues, values: Values) -> Values:
    """Any prediction and decision, under their column names, and who passes each test."""
    if model.predictor or model.cuts:
        score = model.score(values)
        values = values | {model.output_name: score, model.decision_column: model.decide(score)}
    return values | {name: test(values).astype(bool) for name, test in evidence.tests.items()}


def agrees(model: Model, name: str, values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Whether each person's value of a site or an outcome is the evidence."""
    if values.dtype == bool:
        return np.asarray(values.all(axis=-1))
    rounding = model.rounding.get(name) or model.output_rounding
    return np.asarray(rounding.agrees(values, evidence).all(axis=-1))


def impossible(row: int, site: str, draws: int = 0) -> CausalExemptError:
    """``draws`` is how many were tried, if the row is not known to be impossible."""
    doubt = f", or too unlikely for {draws:,} draws" if draws > 1 else ""
    return CausalExemptError(
        f"Row {row} is impossible under this model{doubt}: no person has its value of {site!r} "
        "together with the rest of that row. Correct the value, or leave it out if it was rounded."
    )


def _as_frame(model: Model, observed: Any) -> pd.DataFrame:
    """A Series is one person. So is a dict, unless it has a list in place of each single value."""
    is_person = isinstance(observed, pd.Series)
    if isinstance(observed, Mapping):
        lengths = {
            len(cell) if pd.api.types.is_list_like(cell) else 1 for cell in observed.values()
        }
        has_vector = any(name in observed for name, site in model.sites.items() if site.size > 1)
        is_person = has_vector or len(lengths) != 1 or lengths == {1}
    if not is_person:
        return as_frame(observed, "observed")
    person: dict = {}
    for name, value in observed.items():
        columns = model.sites[name].columns if name in model.sites else [name]
        cells = np.asarray(value.tolist() if hasattr(value, "tolist") else value, object).ravel()
        if len(cells) != len(columns):
            raise CausalExemptError(
                f"observed gives {len(cells)} values for {name!r}, and one person has "
                f"{len(columns)}. For several people, give each column a value for each."
            )
        person.update(zip(columns, cells, strict=True))
    return pd.DataFrame([person], index=[0])


def _outcome(model: Model, column: Column) -> np.ndarray:
    if model.predictor and model.predictor.codes:
        numbers = column.positions(list(model.predictor.codes))
        stray = numbers == UNKNOWN
    elif not (stray := column.not_numbers).any():
        numbers = column.numbers()
    if stray.any():
        raise impossible(int(stray.argmax()), column.name)
    return numbers
