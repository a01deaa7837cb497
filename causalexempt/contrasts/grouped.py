"""A table as people in groups: its columns' roles, and the choices that its estimates share."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalexempt.contrasts.outcomes import Outcome, named_level, read_outcome
from causalexempt.contrasts.sample import Sample
from causalexempt.contrasts.slates import Slates
from causalexempt.errors import (
    CausalExemptError,
    as_names,
    check_known,
    one_name,
)
from causalexempt.estimates.contrast import Contrast, Levels, Names, Scale, group_name, is_known
from causalexempt.tables.cells import Cells, fingerprint, merge_equal
from causalexempt.tables.numbers import Bands


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which column plays which part in an audit."""

    protected: Names
    output: Names = ()
    critical: Names = ()
    also_given: Names = ()
    label: str | None = None
    counts: str | None = None
    weights: str | None = None
    group_probabilities: Mapping[Any, str] = field(default_factory=dict)
    features: Names = ()
    cluster: str | None = None
    by: Names = ()
    slate: str | None = None
    position: Names = ()

    @classmethod
    def named(cls, group_probabilities: Any = None, **asked: Any) -> "Roles":
        """From the arguments of a call. A role that takes one column is None by default."""
        roles: dict[str, Any] = {"group_probabilities": _probability_columns(group_probabilities)}
        for role, names in asked.items():
            if names is not None or role in ("protected", "critical"):
                read = one_name if getattr(cls, role, ()) is None else as_names
                roles[role] = read(names, role)
        return cls(**roles)

    def __post_init__(self) -> None:
        if not self.protected:
            raise CausalExemptError("protected needs at least one column, such as 'sex'.")
        if self.group_probabilities and (len(self.protected) > 1 or self.also_given or self.label):
            raise CausalExemptError(
                "group_probabilities stands in for one protected column, and cannot go with "
                "also_given or label, which need each person's group."
            )
        others = self.counts, self.cluster, self.group_probabilities, self.also_given, self.label
        if self.slate and any(others):
            raise CausalExemptError(
                "slate makes each row a person and each slate a cluster, and cannot go with "
                "counts, cluster, group_probabilities, also_given or label."
            )
        self._first_roles()

    @property
    def columns(self) -> dict[str, str]:
        """The first role of each column that describes people."""
        return {
            name: role
            for name, role in self._first_roles().items()
            if role != "counts" and not (role == "protected" and self.group_probabilities)
        }

    def _first_roles(self) -> dict[str, str]:
        """By column. A further role that cannot go with the first is refused."""
        first_roles: dict[str, str] = {}
        roles = vars(self) | {"group_probabilities": self.group_probabilities.values()}
        for role, names in roles.items():
            if names is None:
                continue
            for name in as_names(names, role):
                first = first_roles.setdefault(name, role)
                describes = first in ("critical", "also_given", "label", "features", "cluster")
                shared = role in ("cluster", "by", "slate", "position")
                shared |= role == "features" and first != "critical"
                if first != role and not (describes and shared):
                    raise CausalExemptError(
                        f"Column {name!r} is given as both {first} and {role}. A column can have "
                        "only one role."
                    )
        return first_roles


def _probability_columns(asked: Any) -> dict[Any, str]:
    if asked is None:
        return {}
    if isinstance(asked, Mapping) and len(asked) > 1:
        columns = {group: one_name(asked[group], "group_probabilities") for group in asked}
        if len(set(columns.values())) == len(columns):
            return columns
    raise CausalExemptError(
        "group_probabilities takes a column of its own for each of two groups or more, such as "
        f"{{'Black': 'p_black', 'White': 'p_white'}}, not {asked!r}."
    )


@dataclass(frozen=True, kw_only=True)
class GroupedTable:
    """The rows of ``cells``.

    Attributes
    ----------
    z, probabilities
        Each row's place in ``groups``. If groups are known only by their ``probabilities``, as
        ``[row, group]``, then ``z`` is all 0.
    counted
        How many people of the table each row stands for. In a subsample, that is more than its own.
    reference
        The place in ``groups`` of the one that the others are compared with.
    favourable_label
        The good value of the label, if the user named it.
    withheld
        The size of each group that is under ``min_group``. Its people are not among the rows.
    slates
        Who competed with whom, in a ranking.
    learners
        Those that the user named, if any.
    deadline
        The time of day after which cross-fitting makes do with the splits that it has.
    """

    cells: Cells
    roles: Roles
    sample: Sample
    counted: np.ndarray
    groups: tuple[Levels, ...]
    z: np.ndarray
    probabilities: np.ndarray | None
    reference: int
    favourable_label: Any
    min_group: int
    withheld: Mapping[Levels, int]
    slates: Slates | None
    bands: Mapping[str, Bands]
    strata: str
    learners: Sequence[Any]
    seed: int
    deadline: float

    @property
    def others(self) -> list[int]:
        """The groups that are compared with the reference."""
        return [group for group in range(len(self.groups)) if group != self.reference]

    def outcome(self, name: str, favourable: Any, possible: Sequence | None = None) -> Outcome:
        """``possible`` are the decisions in their order, if more are known than people got."""
        if self.slates:
            if self.cells.kinds[name] != "numbers" or self.cells.frame[name].hasnans:
                raise CausalExemptError(
                    f"slate: {name!r} must be a rank or a score, with a number for everyone and no "
                    "threshold or bins. Put anyone who was not ranked last, or drop them."
                )
            return self.slates.outcome(self.slates.frame[name].to_numpy(float), self.cells, name)
        if name in self.bands:
            possible = self.bands[name].labels()
        mass = np.append(self.counted_mass, self.dropped_mass)
        return read_outcome(self.cells, mass, name, favourable, possible)

    @property
    def counted_mass(self) -> np.ndarray:
        """Each row's weight, in people of the whole table."""
        return self.sample.mass * self.counted.sum() / self.sample.mass.sum()

    @property
    def dropped_mass(self) -> np.ndarray:
        """The same for the rows that were left out. One that lacks a weight gets the mean."""
        name = self.roles.weights
        if name is None or not self.cells.dropped:
            return self.cells.left_out_people
        mean = np.average(self.cells.frame[name].astype(float), weights=self.counted)
        weights = self.cells.left_out[name].astype(float).fillna(mean).clip(0)
        return self.cells.left_out_people * weights.to_numpy() / mean

    def contrast(self, scale: Scale) -> Contrast:
        return Contrast(
            source="table",
            protected=self.roles.protected,
            critical=self.roles.critical,
            reference_levels=self.groups[self.reference],
            scale=scale,
            by=self.roles.by,
            imputed=self.probabilities is not None,
        )

    def headcount(self) -> dict[str, Any]:
        """The fields of any result that was measured on these people."""
        cells = self.cells
        return {
            "people": round(self.counted.sum()),
            "dropped": cells.dropped,
            "withheld": sum(self.withheld.values()),
            "fingerprint": fingerprint(cells.frame, cells.people),
            "seed": self.seed,
        }

    def rng(self, purpose: str, draw: int = 0) -> np.random.Generator:
        """A stream apart from all others, even one that simulated the table from the same seed."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), draw])

    def membership(self, group: int) -> np.ndarray:
        """Each row's probability of being in the group."""
        if self.probabilities is None:
            return (self.z == group).astype(float)
        return self.probabilities[:, group]

    def rows(self, index: np.ndarray) -> "GroupedTable":
        return replace(
            self,
            cells=self.cells.rows(index),
            sample=self.sample.rows(index),
            counted=self.counted[index],
            z=self.z[index],
            probabilities=None if self.probabilities is None else self.probabilities[index],
        )

    def with_people(self, rows: np.ndarray, people: np.ndarray) -> "GroupedTable":
        """These rows as a table of so many ``people`` each, whose mean weight is 1."""
        part = self.rows(rows)
        sample = Sample.of(people, part.sample.mass / part.sample.people, part.sample.cluster)
        cells = replace(part.cells, people=people)
        return replace(part, sample=sample, cells=cells, counted=people)

    def narrowed(self, outcome: Outcome, names: Names = ()) -> tuple["GroupedTable", Outcome]:
        """As if only the columns of the gap had been read, and ``names``.

        Any other column parts and orders the rows, and so would decide the folds.
        """
        roles = replace(self.roles, also_given=(), label=None, features=(), by=(), position=())
        frame = self.cells.frame[list(roles.columns | dict.fromkeys(names))]
        if frame.shape == self.cells.frame.shape:
            return self, outcome
        rows, people = merge_equal(frame, self.cells.people)
        return self.with_people(rows, people), outcome.rows(rows)

    def subsample(self, count: int, purpose: str) -> tuple[np.ndarray, "GroupedTable"]:
        """At most so many of the rows that have a weight, and their table, weighted to match.

        Groups get equal shares, but the reference's is the root of their number (Dunnett, 1955).
        """
        weighted = np.flatnonzero(self.sample.mass)
        if count >= len(weighted) == len(self.z):
            return weighted, self
        sizes = np.bincount(self.z[weighted], minlength=len(self.groups))
        shares = np.ones(len(sizes))
        shares[self.reference] = np.sqrt(len(sizes) - 1)
        # What a small group cannot fill goes to the others: the level rises until all add up.
        levels = np.sort(np.append(sizes / shares, 0))
        level = np.interp(count, np.minimum(levels[:, None] * shares, sizes).sum(axis=1), levels)
        quotas = np.minimum(level * shares + 1e-9, sizes).astype(np.int64)
        shuffled = self.rng(purpose).permutation(weighted)
        if self.slates:
            # Every group takes its people from the same slates first, so that they keep rivals.
            turns = self.rng(purpose, 1).permutation(len(self.slates.codes))
            shuffled = shuffled[turns[self.sample.unit_codes[shuffled]].argsort(kind="stable")]
        by_group = shuffled[np.argsort(self.z[shuffled], kind="stable")]
        ends = sizes.cumsum() - sizes + quotas
        rows = np.sort(by_group[np.arange(len(weighted)) < ends.repeat(sizes)])
        part = self.rows(rows)
        factors = sizes[part.z] / quotas[part.z]
        people = part.sample.people
        sample = Sample.of(people, factors * part.sample.mass / people, part.sample.cluster)
        sample = replace(sample, crossed=part.sample.crossed)
        return rows, replace(part, sample=sample, counted=factors * part.counted)


def reference_group(asked: Any, groups: Sequence[Levels], sizes: np.ndarray) -> int:
    """The group that was asked for, or else the largest that is known."""
    if asked is None:
        known = list(map(is_known, groups))
        return int(np.argmax(np.round(sizes / sizes.sum(), 12) + known))
    names = list(map(group_name, groups))
    if isinstance(asked, str) and len(groups[0]) > 1 and asked not in names:
        asked = asked.split(",")
    if not isinstance(asked, list | tuple):
        asked = [asked]
    if len(asked) == len(groups[0]):
        asked = list(map(named_level, asked, zip(*groups, strict=True)))
    wanted = group_name(asked)
    check_known([wanted], names, kind="group", argument="reference")
    return names.index(wanted)
