"""A table's people with one score each, whether that is a column's or a trained model's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import check_spread
from causalexempt.contrasts.grouped import GroupedTable, how_written, read_audited
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, Caveat, as_list, as_names, check_known, quoted
from causalexempt.estimates.contrast import Contrast
from causalexempt.observational.audit import audit_data
from causalexempt.tables.cells import fingerprint
from causalexempt.tables.rows import MAX_LISTED, header_of, read_as_written
from causalexempt.tables.source import DataFile, as_frame, find_column

_LAYOUT = "names", "skip", "delimiter", "encoding", "sheet"
_SPELLING = "decimal", "missing_values"
#: The arguments of an audit that say who the people are.
_PEOPLE = (
    *("protected", "counts", "weights", "cluster", "slate", "top", "reference", "favourable"),
    *("missing", "min_group", "as_text", "seed", *_SPELLING),
)
#: Those that ask for parts of an audit which only the audit itself has.
_OF_AUDITS = "by", "label", "favourable_label", "also_given", "position", "stages", "mechanisms"


class UserTable(NamedTuple):
    """The user's table as it stands, the ``arguments`` that are left to use, and any ``notes``."""

    frame: pd.DataFrame
    arguments: dict[str, Any]
    notes: list[str]


def read_table(data: Any, arguments: Mapping[str, Any], also: Iterable[str] | None) -> UserTable:
    """Of a file, the columns that the arguments or ``also`` name. With None, every column."""
    if arguments.get("group_probabilities"):
        raise CausalExemptError("This needs each person's group, and not group_probabilities.")
    # An iterator of names could be read only once.
    arguments = {name: [*v] if isinstance(v, Iterator) else v for name, v in arguments.items()}
    if not isinstance(data, str | PathLike):
        return UserTable(as_frame(data, "data"), arguments, [])
    written = picked(arguments, (*_LAYOUT, *_SPELLING, "as_text"))
    file = DataFile(Path(data), *how_written(**written))
    header = header_of(file)
    if also is not None:
        named = [name for value in (also, *arguments.values()) for name in as_list(value)]
        places = {place for name in named for place in find_column(header, str(name))}
        header = [header[place] for place in sorted(places)] or header
    frame, notes = read_as_written(file, dict.fromkeys(header, "features"), MAX_LISTED)
    return UserTable(frame, {name: arguments[name] for name in arguments.keys() - _LAYOUT}, notes)


def picked(arguments: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: arguments[name] for name in names if name in arguments}


def check_arguments(arguments: Iterable[str], audit: Any, *unused: str) -> None:
    """They are among the audit's, or say how a file is written."""
    known = {*signature(audit).parameters, *_LAYOUT, *_SPELLING} - {"data", "model", *unused}
    check_known(arguments, sorted(known), kind="such argument as", argument="In this call")


def read_people(table: UserTable, **roles: Any) -> GroupedTable:
    """Its rows stay apart and in order, so that ``cells.origin`` is their places in the frame."""
    arguments = {"min_group": 5} | table.arguments | roles
    grouped = read_audited(data=table.frame, merge=False, **arguments)
    check_spread(grouped)
    notes = tuple(dict.fromkeys([*table.notes, *grouped.cells.notes]))
    return replace(grouped, cells=replace(grouped.cells, notes=notes))


@dataclass(frozen=True)
class ScoredPeople:
    """People with the ``scores`` that gaps are means of, and their own outcomes as ``values``."""

    grouped: GroupedTable
    scores: Outcome
    values: np.ndarray
    contrast: Contrast
    notes: tuple[str, ...] = ()
    model_fingerprint: str | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """Those that every result has."""
        cells = self.grouped.cells
        return {
            "contrast": self.contrast,
            "people": int(cells.people.sum()),
            "dropped": cells.dropped,
            "seed": self.grouped.seed,
            "fingerprint": fingerprint(cells.frame, cells.people),
            "model_fingerprint": self.model_fingerprint,
            "withheld": sum(self.grouped.withheld.values()),
            "notes": tuple(dict.fromkeys([*cells.notes, *self.notes])),
        }


class AuditedTable:
    """A table whose ``output`` is audited, or else a model on it, as ``has_model`` says.

    Attributes
    ----------
    frame, grouped
        The user's table, and its people, who are not yet scored.
    """

    def __init__(
        self, data: Any, has_model: bool, arguments: dict[str, Any], also: Any, by: Any = None
    ) -> None:
        if has_model == (arguments["output"] is not None):
            raise CausalExemptError("Give either output, a column of the table, or a model.")
        if has_model:
            from causalexempt.trained.api import audit_model

            del arguments["output"]
            check_arguments(arguments, audit_model, *_OF_AUDITS)
            table = read_table(data, arguments, None)
            arguments = table.arguments
            confounders = as_names(arguments.get("confounders", ()), "confounders")
            held = as_names(arguments["critical"], "critical") + confounders
            # They are read as features, since a model takes a missing value like any other.
            people = table._replace(arguments=picked(arguments, _PEOPLE))
            grouped = read_people(people, critical=(), features=held, by=by)
            self.grouped = replace(
                grouped, roles=replace(grouped.roles, critical=held, features=())
            )
        else:
            check_arguments(arguments, audit_data, *_OF_AUDITS, "features")
            table = read_table(data, arguments, also)
            self.grouped = read_people(table, by=by)
        self.frame = table.frame
        self._arguments = table.arguments

    def scored(self, parts: Iterable[tuple[Any, np.ndarray]]) -> ScoredPeople:
        """``parts`` pairs each model with the people that it is audited on, by themselves."""
        grouped = self.grouped
        if not grouped.roles.output:
            return self._scored_by(list(parts))
        outcome = grouped.outcome(grouped.roles.output[0], self._arguments.get("favourable"))
        values = outcome.numbers
        assert outcome.scale
        return ScoredPeople(grouped, outcome, values, grouped.contrast(outcome.scale))

    def _scored_by(self, parts: list[tuple[Any, np.ndarray]]) -> ScoredPeople:
        """A person's score is their outcome less their twins'."""
        from causalexempt.trained.api import audit_model

        grouped = self.grouped
        origin = grouped.cells.origin
        arguments = picked(self._arguments, signature(audit_model).parameters)
        arguments["reference"] = grouped.groups[grouped.reference]
        if arguments.get("max_calls"):
            arguments["max_calls"] //= len(parts)
        if arguments.get("time_limit"):
            arguments["time_limit"] /= len(parts)
        people = self.frame.reset_index(drop=True)
        frames = []
        scales = set()
        digests = []
        notes = []
        for model, inside in parts:
            audit = audit_model(model, people.iloc[origin[inside]], **arguments)
            frames.append(audit.follow_ups.scores())
            digests.append(audit.model_fingerprint)
            scales.add(audit.contrast.scale.name)
            notes += [note for note in audit.notes if isinstance(note, Caveat)]
            for gap in audit.evidence.doubted:
                assert gap.held
                suspects = quoted(gap.held.suspects.names)
                note = f"These gaps are findings only if the group itself changes {suspects}."
                notes += [Caveat(note)] * (not gap.found)
        if len(scales) > 1:
            raise CausalExemptError(f"The outputs are not on one scale: {quoted(sorted(scales))}.")
        scores = pd.concat(frames).groupby(level=0).mean().reindex(origin)
        rows = np.flatnonzero(scores.score.notna())
        changes, values = scores.to_numpy()[rows].T
        scale = audit.contrast.scale
        outcome = Outcome(0 * rows, (), False, np.zeros(1, bool), changes, scale)
        return ScoredPeople(
            grouped.rows(rows), outcome, values, audit.contrast, tuple(notes), " ".join(digests)
        )
