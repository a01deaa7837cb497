"""A table as people in groups, with the choices that every estimate from it shares."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from causalexempt.contrasts.outcomes import Outcome, named_level, read_outcome
from causalexempt.contrasts.roles import Roles
from causalexempt.contrasts.sample import Sample
from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, quoted, warn
from causalexempt.estimates.contrast import Contrast, Level, Scale, group_name, level_name
from causalexempt.parallel import thread_count
from causalexempt.tables.cells import Cells, joint_codes, joint_levels, read_cells
from causalexempt.tables.numbers import Bands
from causalexempt.tables.options import Layout, Spelling, as_texts, option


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
    learners
        Those that the user named, if any.
    settings
        What a reader needs to repeat the audit.
    """

    cells: Cells
    roles: Roles
    sample: Sample
    counted: np.ndarray
    groups: tuple[tuple[Level, ...], ...]
    z: np.ndarray
    probabilities: np.ndarray | None
    reference: int
    bands: Mapping[str, Bands]
    strata: str
    learners: tuple[Any, ...]
    seed: int
    settings: Mapping[str, Any]

    def outcome(self, name: str, favourable: Any) -> Outcome:
        possible = self.bands[name].labels() if name in self.bands else None
        return read_outcome(self.cells, self.sample.mass, name, favourable, possible)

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

    def rng(self, purpose: str, draw: int = 0) -> np.random.Generator:
        """A stream apart from all others, even one that simulated the table from the same seed."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), draw])

    def membership(self, group: int) -> np.ndarray:
        """Each row's probability of being in the group."""
        return (
            (self.z == group).astype(float)
            if self.probabilities is None
            else self.probabilities[:, group]
        )

    def rows(self, index: np.ndarray) -> "GroupedTable":
        return replace(
            self,
            cells=self.cells.rows(index),
            sample=self.sample.rows(index),
            counted=self.counted[index],
            z=self.z[index],
            probabilities=None if self.probabilities is None else self.probabilities[index],
        )

    def subsample(self, count: int, purpose: str) -> tuple[np.ndarray, "GroupedTable"]:
        """At most so many of the rows that have a weight, and their study, weighted to match.

        Groups get equal shares, but the reference's is the root of their number (Dunnett, 1955).
        """
        weighted = np.flatnonzero(self.sample.mass)
        if count >= len(weighted) == len(self.z):
            return weighted, self
        sizes = np.bincount(self.z[weighted], minlength=len(self.groups))
        shares = np.ones(len(sizes))
        shares[self.reference] = np.sqrt(len(sizes) - 1)
        levels = np.sort(np.append(sizes / shares, 0))
        level = np.interp(count, np.minimum(levels[:, None] * shares, sizes).sum(axis=1), levels)
        quotas = np.minimum(np.floor(level * shares + 1e-9), sizes).astype(np.int64)
        shuffled = self.rng(purpose).permutation(weighted)
        by_group = shuffled[np.argsort(self.z[shuffled], kind="stable")]
        places = np.arange(len(weighted)) - (sizes.cumsum() - sizes).repeat(sizes)
        rows = np.sort(by_group[places < quotas.repeat(sizes)])
        part = self.rows(rows)
        factors = sizes[part.z] / quotas[part.z]
        people = part.sample.people
        sample = Sample.of(people, factors * part.sample.mass / people, part.sample.cluster)
        return rows, replace(part, sample=sample, counted=factors * part.counted)


def read_grouped(
    data: Any,
    roles: Roles,
    merge: bool = True,
    *,
    reference: Any = None,
    bins: Mapping[str, Any] | None = None,
    threshold: Any = None,
    strata: str = "auto",
    learner: Any = None,
    missing: str = "error",
    seed: int = 0,
    n_jobs: int | None = None,
    names: Iterable[str] | None = None,
    skip: int = 0,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str = ".",
    missing_values: Any = (),
    as_text: str | Iterable[str] = (),
) -> GroupedTable:
    """The keywords are those of ``audit_data``. With ``merge``, equal rows are counted together."""
    check_known([strata], ("auto", "exact", "learned"), kind="choice", argument="strata")
    seed = check_whole(seed, "seed")
    threads = thread_count(n_jobs)
    learners = tuple(learner) if isinstance(learner, list | tuple) else (learner,)
    if learner is None:
        learners = ()
    bands, header = roles.bands(bins, threshold), None if names is None else as_texts(names)
    layout = Layout(names=header, skip=skip, delimiter=delimiter, encoding=encoding, sheet=sheet)
    literal, markers = as_names(as_text, "as_text"), as_texts(missing_values)
    spelling = Spelling(decimal=decimal, missing_values=markers, as_text=literal)
    cells = read_cells(
        data,
        roles.columns,
        counts=roles.counts,
        bands=bands,
        missing=missing,
        optional=roles.optional,
        layout=layout,
        spelling=spelling,
        threads=threads,
        merge=merge,
    )
    cells = _without_weightless(_with_doubt_of_counts(cells, roles), roles.weights)
    sample = Sample.of(
        cells.people, _weights(cells, roles.weights), _clusters(cells, roles.cluster)
    )
    if roles.group_probabilities:
        groups = tuple((label,) for label in roles.group_probabilities)
        z, probabilities = np.zeros(len(cells.people), np.int64), _probabilities(cells, roles)
        sizes = sample.mass @ probabilities
    else:
        z, probabilities = joint_codes(cells.frame, roles.protected), None
        groups, sizes = joint_levels(cells.frame, roles.protected, z), np.bincount(z, sample.mass)
    if len(groups) == 1:
        raise CausalExemptError(
            f"Everyone has {group_name(groups[0])!r} in {quoted(roles.protected)}, so there are no "
            "groups to compare. Check the column, and any filter or bins on it."
        )
    settings = {
        "counts": roles.counts,
        "group_probabilities": dict(roles.group_probabilities),
        "bins": {name: own.labels() for name, own in bands.items()},
        "strata": strata,
        "learner": list(map(str, learners)) or None,
        "missing": missing,
    }
    return GroupedTable(
        cells=cells,
        roles=roles,
        sample=sample,
        counted=cells.people,
        groups=groups,
        z=z,
        probabilities=probabilities,
        reference=reference_group(reference, groups, sizes),
        bands=bands,
        strata=strata,
        learners=learners,
        seed=seed,
        settings=settings | asdict(layout) | asdict(spelling),
    )


def reference_group(asked: Any, groups: Sequence[tuple[Level, ...]], sizes: np.ndarray) -> int:
    """The group that was asked for, or else the largest that is not a missing value."""
    if asked is None:
        known = np.array([None not in levels for levels in groups])
        return int(np.argmax(np.round(sizes / sizes.sum(), 12) + known))
    if isinstance(asked, str) and len(groups[0]) > 1 and asked not in map(group_name, groups):
        asked = asked.split(",")
    parts = list(asked) if isinstance(asked, list | tuple) else [asked]
    if len(parts) == len(groups[0]):
        parts = [named_level(*pair) for pair in zip(parts, zip(*groups, strict=True), strict=True)]
    names, wanted = list(map(group_name, groups)), ", ".join(map(level_name, parts))
    check_known([wanted], names, kind="group", argument="reference")
    return names.index(wanted)


def _numbers(cells: Cells, name: str, argument: str, highest: float) -> np.ndarray:
    column = cells.frame[name]
    if column.cat.categories.dtype.kind not in "iufb" and len(column.cat.categories):
        raise CausalExemptError(
            f"{argument}: column {name!r} must hold numbers, but has {column.cat.categories[0]!r}."
        )
    numbers = column.astype(float).to_numpy()
    problems = {
        "missing": np.isnan(numbers),
        "negative": numbers < 0,
        "infinite": np.isinf(numbers),
        f"above {highest:g}": numbers > highest,
    }
    for problem, found in problems.items():
        if found.any():
            raise CausalExemptError(
                f"{argument}: column {name!r} is {problem} for {cells.people[found].sum():,} of "
                "the people. Correct those rows, or remove them."
            )
    return numbers


def _weights(cells: Cells, name: str | None) -> np.ndarray | None:
    return None if name is None else _numbers(cells, name, "weights", np.inf)


def _without_weightless(cells: Cells, name: str | None) -> Cells:
    if (weights := _weights(cells, name)) is None or weights.all():
        return cells
    if not weights.any():
        raise CausalExemptError(f"weights: column {name!r} is all 0, so there are no people.")
    note = weightless_note(cells.people[weights == 0].sum())
    return replace(cells.rows(np.flatnonzero(weights)), notes=(*cells.notes, note))


def weightless_note(people: int) -> str:
    return f"Left out for a weight of 0: {people:,} of the people."


def _with_doubt_of_counts(cells: Cells, roles: Roles) -> Cells:
    if not cells.like_weights:
        return cells
    note = (
        f"counts: column {roles.counts!r} looks like survey weights. If it is, the table has far "
        f"fewer people than {cells.people.sum():,}, and every interval is too narrow. Name it in "
        f"{option('weights')} instead."
    )
    warn(note)
    return replace(cells, notes=(*cells.notes, note))


def _clusters(cells: Cells, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    if not (codes := joint_codes(cells.frame, [name])).any():
        raise CausalExemptError(
            f"cluster: everyone is in a single cluster of {name!r}, and errors are measured "
            "between clusters. Name a column with many, such as the person or the household."
        )
    return codes


def _probabilities(cells: Cells, roles: Roles) -> np.ndarray:
    names = list(roles.group_probabilities.values())
    found = np.column_stack([_numbers(cells, name, "group_probabilities", 1) for name in names])
    totals = found.sum(axis=1, keepdims=True)
    # Each may have been rounded to two decimals.
    if (wrong := np.abs(totals[:, 0] - 1) > 0.005 * len(names) + 1e-9).any():
        raise CausalExemptError(
            f"group_probabilities: {quoted(names)} do not add to 1 for "
            f"{cells.people[wrong].sum():,} of the people; one total is {totals[wrong][0, 0]:.3g}. "
            "Give a column for every group, with one for all others if need be."
        )
    if empty := [name for name, own in zip(names, found.T, strict=True) if not own.any()]:
        raise CausalExemptError(f"group_probabilities: {quoted(empty)} is 0 for everyone.")
    return found / totals
