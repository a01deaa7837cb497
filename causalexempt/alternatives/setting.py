"""From the arguments of a search to its people, with a way to measure gaps on each part of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.alternatives import problem
from causalexempt.alternatives.gaps import GapEstimator, People, favourable_assumed_quietly
from causalexempt.contrasts.grouped import GroupedTable, weightless_note
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.estimates.contrast import Scale, group_name
from causalexempt.estimates.groups import TINY
from causalexempt.tables.aligned import group_codes


@dataclass(frozen=True)
class Setting:
    """``copies`` are the columns that give each person's group away."""

    problem: problem.Problem
    people: People
    grouped: GroupedTable
    training: GapEstimator
    reporting: GapEstimator
    copies: list[Any]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        label: pd.Series,
        classes: np.ndarray | None,
        protected: pd.DataFrame,
        critical: Sequence[str],
        *,
        parts: tuple[np.ndarray, np.ndarray],
        weights: np.ndarray | None,
        selection_rate: float | None,
        reference: Any,
        favourable: Any,
        seed: int,
    ) -> Setting:
        groups, y = group_codes(protected), label.to_numpy()
        counted = np.arange(len(frame)) if weights is None else np.flatnonzero(weights)
        train, test = (rows[np.isin(rows, counted)] for rows in parts)
        if not (len(train) and len(test)):
            raise CausalExemptError("sample_weight is 0 for all who are trained on, or held out.")
        people = People.of(frame, protected, label, weights, critical, reference, seed)
        grouped = people.grouped(counted)
        outcome = _outcome(grouped, y[counted], classes, favourable)
        notes = [*grouped.cells.notes, *outcome.notes]
        if left_out := len(frame) - len(counted):
            notes.append(weightless_note(left_out))
        asked = problem.Problem(
            frame=frame,
            named=all(isinstance(own, str) for own in frame),
            y=y,
            classes=classes,
            favourable=None if classes is None else np.unique(y[counted][outcome.values]),
            groups=groups,
            weights=weights,
            train=train,
            test=test,
            selection_rate=selection_rate,
            seed=seed,
        )
        return cls(
            asked,
            replace(people, reference=grouped.groups[grouped.reference]),
            grouped,
            GapEstimator(grouped, outcome, np.searchsorted(counted, train)),
            GapEstimator(grouped, outcome, np.searchsorted(counted, test)),
            problem.copies_of_group(frame, protected, groups),
            tuple(notes),
        )

    @property
    def sizes(self) -> dict[str, tuple[int, ...]]:
        """By group, how many are trained on and how many are held out."""
        names, parts = map(group_name, self.grouped.groups), (self.training, self.reporting)
        counts = [np.bincount(own.grouped.z, minlength=len(self.grouped.groups)) for own in parts]
        return dict(zip(names, map(tuple, np.transpose(counts).tolist()), strict=True))

    def large_groups(self, notes: list[str]) -> list[int]:
        """Those, but for the reference, with enough people in both parts."""
        enough = [min(own) >= TINY for own in self.sizes.values()]
        few = quoted(name for name, own in zip(self.sizes, enough, strict=True) if not own)
        large = [at for at, own in enumerate(enough) if own and at != self.grouped.reference]
        if not (large and enough[self.grouped.reference]):
            raise CausalExemptError(
                f"There are too few people in {few} to tell candidates apart. A group and the "
                f"reference each need {TINY} to train on and {TINY} who are held out. Bring more "
                "people, merge groups or change test_size."
            )
        if few:
            notes.append(
                f"The search leaves out the gap of {few}, with too few people to tell candidates "
                f"apart: under {TINY} to train on or held out. Each candidate's gaps still list it."
            )
            warn(notes[-1])
        return large


def _outcome(
    grouped: GroupedTable, y: np.ndarray, classes: np.ndarray | None, favourable: Any
) -> Outcome:
    """The label, with the scale on which predictions of it are compared."""
    name = grouped.roles.output[0]
    if classes is None:
        if favourable is not None:
            raise CausalExemptError("favourable names a class, and y is an amount. Leave it out.")
        with favourable_assumed_quietly():
            found = grouped.outcome(name, None)
        return replace(found, values=y, scale=Scale(f"predicted {name}"), notes=())
    found = grouped.outcome(name, favourable)
    if found.values is None or found.scale is None or not found.scale.counted:
        raise CausalExemptError(
            f"y has {len(classes)} classes, and a gap is in the share who get the good ones. Name "
            "those in favourable= or, if y is an amount, pass a regressor."
        )
    if found.values.all():
        raise CausalExemptError("favourable names every class, so there can be no gap.")
    notes = found.notes if found.scale.favourable else ()
    return replace(found, scale=replace(found.scale, output=f"predicted {name}"), notes=notes)
