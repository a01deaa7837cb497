"""The table of ``audit_model``, checked, with its cells lined up with the people in groups."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import check_slices, check_spread
from causalexempt.contrasts.grouped import GroupedTable, Roles
from causalexempt.contrasts.reading import read_grouped
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, as_names, unused_name
from causalexempt.estimates.contrast import Names
from causalexempt.information.shannon import joint
from causalexempt.predictors.adapt import ScoreChoice, adapters, trained_columns
from causalexempt.predictors.estimators import DRAW
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Adapter, decides_at_random, failure_text
from causalexempt.tables.source import as_frame, named_columns, with_counts
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.features.formulas import Formula, read_derived

# Limits on work and memory.
MAX_ROWS = 2**24
_MAX_COLUMNS = 2**12
#: Rows with counts are split into their people, up to so many, so that each has twins of their own.
_MOST_COPIES = 2**18


class DesignedModel:
    """A model whose table was partly made for it, as that of a scorer of texts is.

    Attributes
    ----------
    signals
        Sets of columns that were drawn by group. A twin takes them with the group.
    kept
        Columns that are the same in every group by design, so that a twin keeps them.
    crossed
        For each row of the table, its level of each factor that was sampled besides the people.
    is_steady
        False if twins differ by chance too, which the bits and masked bias cannot tell from bias.
    """

    signals: tuple[Names, ...] = ()
    kept: Names = ()
    crossed: tuple[np.ndarray, ...] = ()
    is_steady = True


@dataclass(frozen=True)
class ModelTable:
    """The columns that an audit uses.

    Attributes
    ----------
    everyone
        Every row of the user's table, audited or not, under its own label.
    features
        The columns that the model takes.
    noise
        The column of each person's own draw, for a model that decides at random.
    """

    everyone: pd.DataFrame
    grouped: GroupedTable
    features: Names
    critical: Names
    confounders: Names
    derived: list[Formula]
    noise: Names
    design: DesignedModel
    favourable: object

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each row of ``grouped``, as the model takes it, under the user's labels."""
        return self.with_noise(self.everyone.take(self.grouped.cells.origin), "decisions")

    @property
    def protected(self) -> Names:
        """The protected columns, of which there are none if groups are only probable."""
        return self.grouped.roles.protected if self.grouped.probabilities is None else ()

    @property
    def given(self) -> Names:
        """The columns that a twin keeps, whatever the others are."""
        return self.confounders + self.critical

    @property
    def order(self) -> Names:
        """The columns with a role, causes first."""
        return tuple(
            dict.fromkeys(self.confounders + self.protected + self.critical + self.features)
        )

    def with_noise(self, people: pd.DataFrame, purpose: str = "others") -> pd.DataFrame:
        draws = self.grouped.rng(purpose).random(len(people))
        return people.assign(**dict.fromkeys(self.noise, draws))

    def subsample(self, count: int) -> "ModelTable":
        """So many rows, and as large a share of those that were dropped, weighted to match."""
        if count >= len(self.frame):
            return self
        grouped = self.grouped.subsample(count, "people")[1]
        cells = grouped.cells
        if cells.dropped:
            share = len(cells.left_out) * count // len(self.frame) + 1
            chosen = grouped.rng("dropped").permutation(np.flatnonzero(cells.left_out_people))[
                :share
            ]
            totals = cells.left_out_people[chosen].cumsum()
            people = np.diff(np.round(totals / totals[-1] * cells.dropped), prepend=0)
            cells = replace(cells, left_out=cells.left_out.iloc[chosen], left_out_people=people)
        return replace(self, grouped=replace(grouped, cells=cells))

    def adapters(self, model: object, wanted: ScoreChoice) -> list[Adapter]:
        dtypes = self.frame.dtypes.to_dict()
        inputs = Inputs(self.frame[list(self.features)], dtypes)
        groups = Inputs(self.frame[list(self.protected)], dtypes)
        try:
            return adapters(model, inputs, groups, "".join(self.noise), wanted)
        except (CausalExemptError, Warning):
            raise
        except Exception as error:
            raise CausalExemptError(failure_text(error, inputs.sample)) from error

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.grouped.counted.astype("<f8").tobytes())
        for name in self.everyone:
            cells = self.frame[name]
            if cells.dtype == object:
                cells = cells.map(repr)
            hashes = pd.util.hash_pandas_object(cells, index=False)
            digest.update(repr(name).encode() + hashes.to_numpy("<u8").tobytes())
        return digest.hexdigest()


def read_model_table(
    model: object,
    data: object,
    roles: Roles,
    features: str | Iterable[str] | None,
    critical: Names,
    confounders: Names,
    derived: object,
    **grouping: Any,
) -> ModelTable:
    """The arguments are those of ``audit_model``, and ``grouping`` those of ``read_grouped``."""
    frame = as_frame(data, "data")
    if not 0 < len(frame) <= MAX_ROWS:
        raise CausalExemptError(
            f"data has {len(frame):,} rows, and must have from 1 to {MAX_ROWS:,}."
        )
    role_of: dict[str, str] = {}
    for role, names in {
        "confounders": confounders,
        "protected": roles.protected,
        "critical": critical,
    }.items():
        for name in names:
            if role_of.setdefault(name, role) != role:
                raise CausalExemptError(
                    f"{name!r} is in both {role_of[name]} and {role}. Confounders come before the "
                    "group and critical features after it, and a twin keeps both. Choose one."
                )
    of_roles = named_columns(frame, with_counts(roles.columns, roles.counts), None)[0]
    if features is None:
        counting = {
            roles.counts,
            roles.weights,
            roles.label,
            roles.slate,
            *roles.group_probabilities.values(),
        }
        left_out = {str(column.name) for name, column in of_roles.items() if name in counting}
        features = trained_columns(
            model, [name for name in map(str, frame) if name not in left_out]
        )
    features = as_names(features, "features")
    if not 0 < len(features) <= _MAX_COLUMNS:
        raise CausalExemptError(
            f"features names {len(features):,} columns, and must name from 1 to {_MAX_COLUMNS:,}."
        )
    wanted = dict.fromkeys(features, "features") | role_of
    if roles.group_probabilities and roles.protected[0] not in features:
        del wanted[roles.protected[0]]
    used = named_columns(frame, wanted, None)[0]

    frame_of = partial(pd.DataFrame, index=frame.index, copy=False)
    grouped = read_grouped(
        frame_of(of_roles).reset_index(drop=True), roles, merge=False, **grouping
    )
    check_spread(grouped)
    check_slices(grouped)
    everything = {str(name): column for name, column in frame.items()} | used
    formulas = read_derived(derived, frame_of(everything))
    for formula in formulas:
        used |= {name: everything[name] for name in (formula.name, *formula.parents)}

    noise = (unused_name(DRAW, used),) if decides_at_random(model) else ()
    design = model if isinstance(model, DesignedModel) else DesignedModel()
    grouped = _one_person_a_row(grouped)
    crossed = tuple(levels[grouped.cells.origin] for levels in design.crossed)
    grouped = replace(grouped, sample=replace(grouped.sample, crossed=crossed))
    if slates := grouped.slates:
        # What all rivals share, such as the job, belongs to the slate, and a twin stays in it.
        for name in features:
            values = joint(slates.codes, CodedColumn.of(used[name]).codes[slates.frame.index])
            if name not in role_of and values.max() == slates.codes.max():
                confounders += (name,)
    favourable = grouping["favourable"]
    return ModelTable(
        frame_of(used),
        grouped,
        features,
        critical,
        confounders,
        formulas,
        noise,
        design,
        favourable,
    )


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
