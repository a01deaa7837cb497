"""The table of ``audit_model``, checked, with its cells lined up with the people in groups."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.frames.findings import check_slices, check_spread
from causalexempt.contrasts.grouped import GroupedTable, Roles, read_grouped
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, as_names, unused_name
from causalexempt.estimates.contrast import Names
from causalexempt.information.shannon import joint
from causalexempt.predictors.adapt import ScoreChoice, adapters, trained_columns
from causalexempt.predictors.estimators import DRAW
from causalexempt.predictors.inputs import Inputs
from causalexempt.predictors.trained import Adapter, decides_at_random, failure_text
from causalexempt.tables.source import as_frame, named_columns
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
    """The columns that an audit uses, with a row for each row of ``grouped``.

    Attributes
    ----------
    labels
        Each row's label in the user's table.
    everyone
        The same columns for every row of the user's table, audited or not, under their labels.
    features
        The columns that the model takes.
    noise
        The column of each person's own draw, for a model that decides at random.
    """

    frame: pd.DataFrame
    labels: pd.Index
    grouped: GroupedTable
    everyone: pd.DataFrame
    features: Names
    critical: Names
    confounders: Names
    derived: list[Formula]
    noise: Names
    design: DesignedModel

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

    @property
    def names(self) -> list[str]:
        """The columns that come from the user's table."""
        return [name for name in self.frame if name not in self.noise]

    def rows(self, index: np.ndarray, grouped: GroupedTable) -> "ModelTable":
        frame = self.frame
        if not np.array_equal(index, np.arange(len(frame))):
            frame = frame.iloc[index].reset_index(drop=True)
        return replace(self, frame=frame, labels=self.labels[index], grouped=grouped)

    def with_noise(self, people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return people.assign(**{name: rng.random(len(people)) for name in self.noise})

    def people_at(self, places: pd.Index) -> pd.DataFrame:
        """Any rows of the user's table, as the model takes them."""
        return self.with_noise(self.everyone.iloc[places], self.grouped.rng("others"))

    def subsample(self, count: int) -> "ModelTable":
        """So many rows, and as large a share of those that were dropped, weighted to match."""
        rows, grouped = self.grouped.subsample(count, "people")
        cells = grouped.cells
        if count >= len(self.frame) or not cells.dropped:
            return self.rows(rows, grouped)
        share = len(cells.left_out) * count // len(self.frame) + 1
        chosen = grouped.rng("dropped").permutation(np.flatnonzero(cells.left_out_people))[:share]
        totals = cells.left_out_people[chosen].cumsum()
        people = np.diff(np.round(totals / totals[-1] * cells.dropped), prepend=0)
        cells = replace(cells, left_out=cells.left_out.iloc[chosen], left_out_people=people)
        return self.rows(rows, replace(grouped, cells=cells))

    def adapters(self, model: Any, wanted: ScoreChoice) -> list[Adapter]:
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
        for name in self.names:
            cells = self.frame[name]
            if cells.dtype == object:
                cells = cells.map(repr)
            hashes = pd.util.hash_pandas_object(cells, index=False)
            digest.update(repr(name).encode() + hashes.to_numpy("<u8").tobytes())
        return digest.hexdigest()


def read_model_table(
    model: Any,
    data: Any,
    roles: Roles,
    features: Any,
    critical: Any,
    confounders: Any,
    derived: Any,
    **grouping: Any,
) -> ModelTable:
    """The arguments are those of ``audit_model``, and ``grouping`` those of ``read_grouped``."""
    confounders = as_names(confounders, "confounders")
    critical = as_names(critical, "critical")
    frame = as_frame(data, "data")
    if not 0 < len(frame) <= MAX_ROWS:
        raise CausalExemptError(
            f"data has {len(frame):,} rows, and must have from 1 to {MAX_ROWS:,}."
        )
    role_of = _role_of(confounders=confounders, protected=roles.protected, critical=critical)
    described = roles.columns
    if roles.counts is not None:
        described = described | {roles.counts: "counts"}
    of_roles = named_columns(frame, described, None)[0]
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
    else:
        features = as_names(features, "features")
    if not 0 < len(features) <= _MAX_COLUMNS:
        raise CausalExemptError(
            f"features names {len(features):,} columns, and must name from 1 to {_MAX_COLUMNS:,}."
        )
    wanted = dict.fromkeys(features, "features")
    wanted |= {name: role_of[name] for name in confounders + critical}
    if not roles.group_probabilities:
        wanted |= dict.fromkeys(roles.protected, "protected")
    used = named_columns(frame, wanted, None)[0]

    grouped = read_grouped(_frame_of(of_roles), roles, merge=False, **grouping)
    check_spread(grouped)
    check_slices(grouped)
    everything = {str(name): column for name, column in frame.items()} | used
    formulas = read_derived(derived, _frame_of(everything), frame.index)
    for formula in formulas:
        used |= {name: everything[name] for name in (formula.name, *formula.parents)}

    cells = _frame_of(used)
    noise = (unused_name(DRAW, used),) if decides_at_random(model) else ()
    grouped = _one_person_a_row(grouped)
    design = model if isinstance(model, DesignedModel) else DesignedModel()
    crossed = tuple(levels[grouped.cells.origin] for levels in design.crossed)
    grouped = replace(grouped, sample=replace(grouped.sample, crossed=crossed))
    if slates := grouped.slates:
        # What all rivals share, such as the job, belongs to the slate, and a twin stays in it.
        for name in features:
            values = joint(slates.codes, CodedColumn.of(cells[name]).codes[slates.frame.index])
            if name not in role_of and values.max() == slates.codes.max():
                confounders += (name,)
    table = ModelTable(
        cells,
        frame.index,
        grouped,
        cells.set_axis(frame.index),
        tuple(features),
        critical,
        confounders,
        formulas,
        noise,
        design,
    ).rows(grouped.cells.origin, grouped)
    return replace(table, frame=table.with_noise(table.frame, grouped.rng("decisions")))


def _frame_of(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    plain = {name: column.reset_index(drop=True) for name, column in columns.items()}
    return pd.DataFrame(plain, copy=False)


def _role_of(**roles: Names) -> dict[str, str]:
    """By column. None may have two of these."""
    role_of: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            if role_of.setdefault(name, role) != role:
                raise CausalExemptError(
                    f"{name!r} is in both {role_of[name]} and {role}. Confounders come before the "
                    "group and critical features after it, and a twin keeps both. Choose one."
                )
    return role_of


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
