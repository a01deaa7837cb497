"""The arguments of ``audit_model``, checked, with the table's rows lined up with the study's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import check_slices
from causalexempt.contrasts.frames.tabulation import check_spread
from causalexempt.contrasts.grouped import GroupedTable, read_grouped
from causalexempt.contrasts.roles import Roles
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.predictors.adapt import Wanted, adapters, trained_columns
from causalexempt.predictors.calls import failure_text
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.mitigators import DRAW, decides_at_random
from causalexempt.predictors.trained import Adapter
from causalexempt.tables.frames import as_frame, named_columns
from causalexempt.trained.features.formulas import Formula, read_derived

MAX_ROWS = 2**24
MAX_COLUMNS = 2**12
#: Rows with counts are split into their people, up to so many, so that each has twins of their own.
_MOST_COPIES = 2**18


@dataclass(frozen=True)
class ModelTable:
    """The columns that an audit uses, with a row for each row of ``study``.

    Attributes
    ----------
    labels
        Each row's label in the user's table.
    features
        The columns that the model takes.
    noise
        The column of each person's own draw, for a model that decides at random.
    """

    frame: pd.DataFrame
    labels: pd.Index
    grouped: GroupedTable
    features: tuple[str, ...]
    critical: tuple[str, ...]
    confounders: tuple[str, ...]
    derived: tuple[Formula, ...]
    noise: tuple[str, ...]

    @property
    def protected(self) -> tuple[str, ...]:
        """The protected columns, of which there are none if groups are only probable."""
        return self.grouped.roles.protected if self.grouped.probabilities is None else ()

    @property
    def given(self) -> tuple[str, ...]:
        return (*self.confounders, *self.critical)

    @property
    def order(self) -> tuple[str, ...]:
        """The columns with a role, causes first."""
        return tuple(
            dict.fromkeys((*self.confounders, *self.protected, *self.critical, *self.features))
        )

    def rows(self, index: np.ndarray, grouped: GroupedTable) -> "ModelTable":
        frame = self.frame
        if not np.array_equal(index, np.arange(len(frame))):
            frame = frame.iloc[index].reset_index(drop=True)
        return replace(self, frame=frame, labels=self.labels[index], grouped=grouped)

    def adapters(self, model: Any, wanted: Wanted) -> list[Adapter]:
        dtypes = self.frame.dtypes.to_dict()
        inputs = Inputs(self.frame[list(self.features)], dtypes)
        groups = Inputs(self.frame[list(self.protected)], dtypes)
        try:
            return adapters(model, inputs, groups, "".join(self.noise), wanted)
        except (CausalExemptError, Warning):
            raise
        except Exception as error:
            raise CausalExemptError(failure_text(error, inputs.sample)) from error


def read_model_table(
    model: Any,
    data: Any,
    roles: Roles,
    columns: Mapping[str, Sequence[str]],
    derived: Any,
    **choices: Any,
) -> ModelTable:
    """``columns`` are the confounders, critical and any features; ``choices`` a study's."""
    table = as_frame(data, "data")
    if not 0 < len(table) <= MAX_ROWS:
        raise CausalExemptError(
            f"data has {len(table):,} rows, and must have from 1 to {MAX_ROWS:,}."
        )
    _check_roles({"protected": roles.protected, **columns})
    described = roles.columns
    if roles.counts is not None:
        described = described | {roles.counts: "counts"}
    of_roles = named_columns(table, described, None)[0]
    features = columns.get("features")
    if features is None:
        features = trained_columns(model, _likely_features(table, roles, of_roles))
    if not 0 < len(features) <= MAX_COLUMNS:
        raise CausalExemptError(
            f"features names {len(features):,} columns, and must name from 1 to {MAX_COLUMNS:,}."
        )
    wanted = dict.fromkeys(features, "features")
    wanted |= {name: role for role in ("confounders", "critical") for name in columns[role]}
    if not roles.group_probabilities:
        wanted |= dict.fromkeys(roles.protected, "protected")
    used = named_columns(table, wanted, None)[0]

    grouped = read_grouped(_frame_of(of_roles), roles, merge=False, **choices)
    check_spread(grouped)
    check_slices(grouped)
    everything = {str(name): column for name, column in table.items()} | used
    formulas = read_derived(derived, _frame_of(everything), table.index)
    for formula in formulas:
        used |= {name: everything[name] for name in (formula.name, *formula.parents)}

    grouped = _one_person_a_row(grouped)
    frame = _frame_of(used)
    read = ModelTable(
        frame=frame,
        labels=table.index,
        grouped=grouped,
        features=tuple(features),
        critical=tuple(columns["critical"]),
        confounders=tuple(columns["confounders"]),
        derived=tuple(formulas),
        noise=(),
    ).rows(grouped.cells.origin, grouped)
    if not decides_at_random(model):
        return read
    name = unused_name(DRAW, frame)
    draws = grouped.rng("decisions").random(len(read.frame))
    return replace(read, frame=read.frame.assign(**{name: draws}), noise=(name,))


def _frame_of(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    plain = {name: column.reset_index(drop=True) for name, column in columns.items()}
    return pd.DataFrame(plain, copy=False)


def _check_roles(roles: Mapping[str, Sequence[str]]) -> None:
    seen: dict[str, str] = {}
    for role in ("confounders", "protected", "critical"):
        for name in roles[role]:
            if seen.setdefault(name, role) != role:
                raise CausalExemptError(
                    f"{name!r} is in both {seen[name]} and {role}. Confounders come before the "
                    "group and critical features after it, and a twin keeps both. Choose one."
                )


def _likely_features(
    table: pd.DataFrame, roles: Roles, of_roles: Mapping[str, pd.Series]
) -> list[str]:
    """Every column, but for those that say how people are counted and what became of them."""
    counting = {roles.counts, roles.weights, roles.label, *roles.group_probabilities.values()}
    left_out = {str(column.name) for name, column in of_roles.items() if name in counting}
    return [str(name) for name in table if str(name) not in left_out]


def _one_person_a_row(grouped: GroupedTable) -> GroupedTable:
    """Past the limit, a row stands for several people who count as one in the errors."""
    people = grouped.sample.people
    if (people == 1).all():
        return grouped
    copies = np.ceil(people * min(_MOST_COPIES / people.sum(), 1.0)).astype(np.int64)
    index = np.arange(len(people)).repeat(copies)
    split = grouped.rows(index)
    alone = np.ones(len(index), np.int64)
    sample = Sample.of(alone, split.sample.mass / copies[index], split.sample.cluster)
    cells = replace(split.cells, people=alone)
    return replace(split, cells=cells, sample=sample, counted=(people / copies)[index])
