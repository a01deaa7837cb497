"""A table's people with one score each, whether that is a column's or a trained model's."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import check_spread, lateness
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.reading import how_written, read_audited
from causalexempt.errors import (
    CausalExemptError,
    Caveat,
    as_list,
    as_names,
    check_known,
    check_whole,
    quoted,
)
from causalexempt.estimates.contrast import Contrast, Scale
from causalexempt.observational.audit import audit_data
from causalexempt.tables.columns import tidy
from causalexempt.tables.rows import MAX_LISTED, header_of, read_as_written
from causalexempt.tables.source import DataFile, as_frame, named_columns

_LAYOUT = "names", "skip", "delimiter", "encoding", "sheet"
SPELLING = "decimal", "missing_values"
#: The arguments of a model's audit that say who the people are.
_PEOPLE = (
    *("protected", "counts", "weights", "cluster", "slate", "top", "reference", "favourable"),
    *("missing", "min_group", "as_text", "seed", "time_limit", *SPELLING),
)
#: Those that ask for parts of an audit which only the audit itself has.
_OF_AUDITS = (
    *("data", "model", "label", "favourable_label", "also_given", "position", "stages"),
    *("mechanisms", "group_probabilities"),
)


def picked(arguments: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


def as_outcome(values: np.ndarray, scale: Scale) -> Outcome:
    """With no deciles, through which the gap among some people would depend on the others."""
    return Outcome(np.zeros_like(values, int), (), False, np.zeros(1, bool), values, scale)


class ScoredPeople(NamedTuple):
    """The ``scores`` that gaps are means of, and people's own outcomes as ``values``.

    Both are 0 for anyone whom a model's audit left out, as ``is_scored`` says.
    """

    grouped: GroupedTable
    scores: Outcome
    values: np.ndarray
    is_scored: np.ndarray
    contrast: Contrast


class AuditedTable:
    """A table that is read with the ``arguments`` of an audit, of which ``unused`` are refused.

    ``also`` has further columns, each with the argument that named it. Of a file it reads those
    and any that the arguments or the further ``roles`` name. For a model it reads them all.

    Attributes
    ----------
    frame
        The user's table as it stands.
    grouped
        Its people, apart and in order, so that ``cells.origin`` is their places in ``frame``.
    notes
        What the result is to say of how they were read and scored.
    """

    def __init__(
        self,
        data: Any,
        arguments: dict[str, Any],
        unused: Iterable[str],
        also: Mapping[str, str],
        has_model: bool = False,
        **roles: Any,
    ) -> None:
        self._audit: Any = audit_data
        if has_model:
            from causalexempt.trained.api import audit_model

            self._audit = audit_model
        known = {*signature(self._audit).parameters, "output", *_LAYOUT, *SPELLING}
        known -= {*_OF_AUDITS, *unused}
        check_known(arguments, sorted(known), kind="such argument as", argument="In this call")
        # An iterator of names could be read only once.
        arguments = {name: [*v] if isinstance(v, Iterator) else v for name, v in arguments.items()}
        self.arguments = picked(arguments, known.difference(_LAYOUT))
        self.notes: list[str] = []
        self._digests: list[str] = []
        if isinstance(data, str | PathLike):
            written = picked(arguments, (*_LAYOUT, *SPELLING, "as_text"))
            file = DataFile(Path(data), *how_written(**written))
            header = read = dict.fromkeys(header_of(file), "features")
            if not has_model:
                named = also, *arguments.values(), *roles.values()
                names = {tidy(str(name)).casefold() for value in named for name in as_list(value)}
                read = {name: header[name] for name in header if name.casefold() in names}
            data, self.notes = read_as_written(file, read or header, MAX_LISTED)
            # The others keep their names, for a message to suggest.
            data = data.reindex(columns=[*header], fill_value=False)
        self.frame = as_frame(data, "data")
        named_columns(self.frame, also, None)

        reading = self.arguments | roles
        if has_model:
            held = as_names(arguments["critical"], "critical")
            held += as_names(arguments.get("confounders", ()), "confounders")
            # They are read as features, since a model takes a missing value like any other.
            reading = picked(reading, [*_PEOPLE, *roles]) | {"critical": (), "features": held}
        grouped = read_audited(data=self.frame, merge=False, **{"min_group": 5} | reading)
        check_spread(grouped)
        if has_model:
            grouped = replace(grouped, roles=replace(grouped.roles, critical=held, features=()))
        self.grouped = grouped
        self.notes += grouped.cells.notes

    @classmethod
    def of_either(
        cls, data: Any, model: Any, arguments: dict[str, Any], **options: Any
    ) -> "AuditedTable":
        """For a call that takes an ``output`` or a model."""
        has_model = model is not None
        if has_model != (arguments["output"] is None):
            raise CausalExemptError("Give either output, a column of the table, or a model.")
        unused = ["by"] if has_model else ["by", "features"]
        return cls(data, arguments, unused, has_model=has_model, **options)

    def column(self, name: str) -> pd.Series:
        """As it stands in ``frame``."""
        return named_columns(self.frame, {name: ""}, None)[0][name]

    def fields(self, contrast: Contrast) -> dict[str, Any]:
        """Those that every result has. Ask for them when the work is done."""
        return self.grouped.headcount() | {
            "contrast": contrast,
            "model_fingerprint": " ".join(self._digests) or None,
            "notes": tuple(dict.fromkeys(self.notes + lateness(self.grouped))),
        }

    def scored(self, parts: Sequence[tuple[Any, np.ndarray]]) -> ScoredPeople:
        """``parts`` pairs each model with the people that it is audited on, by themselves.

        Under a model, a person's score is their outcome less their twins'.
        """
        grouped = self.grouped
        origin = grouped.cells.origin
        if grouped.roles.output:
            outcome = grouped.outcome(grouped.roles.output[0], self.arguments.get("favourable"))
            scores = values = outcome.numbers
            contrast = grouped.contrast(outcome.scale)
            is_scored = origin >= 0
        else:
            frame, contrast = self._changes(parts)
            is_scored = np.isin(origin, frame.index)
            scores, values = frame.reindex(origin, fill_value=0).to_numpy().T
        outcome = as_outcome(scores, contrast.scale)
        return ScoredPeople(grouped, outcome, values, is_scored, contrast)

    def _changes(self, parts: Sequence[tuple[Any, np.ndarray]]) -> tuple[pd.DataFrame, Contrast]:
        grouped = self.grouped
        # The gaps get as much time as one model does.
        left = max(grouped.deadline - time.time(), 1e-3) / (len(parts) + 1)
        arguments = picked(self.arguments, signature(self._audit).parameters)
        arguments["time_limit"] = arguments.get("time_limit") and left
        arguments["reference"] = grouped.groups[grouped.reference]
        if arguments.get("max_calls") is not None:
            calls = check_whole(arguments["max_calls"], "max_calls", lowest=len(parts))
            arguments["max_calls"] = calls // len(parts)
        people = self.frame.reset_index(drop=True).iloc[grouped.cells.origin]
        frames = []
        scales = set()
        for model, inside in parts:
            audit = self._audit(model, people[inside], **arguments)
            frames.append(audit.follow_ups.scores())
            scales.add(audit.contrast.scale.name)
            self._digests.append(audit.model_fingerprint)
            self.notes += [note for note in audit.notes if isinstance(note, Caveat)]
            for gap in audit.evidence.doubted:
                suspects = quoted(gap.held.suspects.names)
                note = f"These gaps are findings only if the group itself changes {suspects}."
                self.notes += [Caveat(note)] * (not gap.found)
        if len(scales) > 1:
            raise CausalExemptError(f"The outputs are not on one scale: {quoted(sorted(scales))}.")
        return pd.concat(frames).groupby(level=0).mean(), audit.contrast
