"""From a table and the arguments of an audit to its people in groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from causalexempt.contrasts.grouped import GroupedTable, Roles, reference_group
from causalexempt.contrasts.outcomes import coded
from causalexempt.contrasts.sample import Sample
from causalexempt.contrasts.slates import Slates
from causalexempt.contrasts.withholding import without_small_groups
from causalexempt.errors import (
    CausalExemptError,
    as_names,
    as_texts,
    check_known,
    check_whole,
    option,
    quoted,
)
from causalexempt.estimates.contrast import group_name
from causalexempt.tables.cells import Cells, joint_codes, read_cells
from causalexempt.tables.columns import Spelling
from causalexempt.tables.numbers import Bands, read_bins
from causalexempt.tables.source import Layout
from causalexempt.work import deadline_in, thread_count

#: The roles whose columns say how much a person counts, and in which group.
_WEIGHING = "weights", "group_probabilities"


def how_written(
    names: Iterable[str] | None = None,
    decimal: str | None = None,
    missing_values: Any = (),
    as_text: Any = (),
    **of_layout: Any,
) -> tuple[Layout, Spelling]:
    """From the arguments of ``audit_data`` that describe a file and its values."""
    layout = Layout(names=None if names is None else as_texts(names), **of_layout)
    as_text = as_names(as_text, "as_text")
    markers = as_texts(missing_values)
    return layout, Spelling(decimal=decimal, missing_values=markers, as_text=as_text)


def read_audited(**arguments: Any) -> GroupedTable:
    """As ``read_grouped``, with the roles among the keywords."""
    named = {
        role.name: arguments.pop(role.name) for role in fields(Roles) if role.name in arguments
    }
    return read_grouped(roles=Roles.named(**named), **arguments)


def read_grouped(
    data: Any,
    roles: Roles,
    merge: bool = True,
    *,
    reference: Any = None,
    favourable: Any = None,
    favourable_label: Any = None,
    top: int | None = None,
    min_group: int = 1,
    bins: Mapping[str, Any] | None = None,
    threshold: Any = None,
    strata: str = "auto",
    learner: Any = None,
    missing: str = "error",
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    **written: Any,
) -> GroupedTable:
    """The keywords are those of ``audit_data``, among them those of ``how_written``.

    With ``merge``, equal rows are counted together.
    """
    deadline = deadline_in(time_limit)
    check_known([strata], ("auto", "exact", "learned"), kind="choice", argument="strata")
    seed = check_whole(seed, "seed")
    min_group = check_whole(min_group, "min_group", lowest=1)
    if learner is None:
        learner = []
    elif not isinstance(learner, list | tuple):
        learner = [learner]
    if favourable_label is not None and roles.label is None:
        raise CausalExemptError(
            f"favourable_label is a value of {option('label')}, which is unset."
        )
    columns = roles.columns
    bands = read_bins(bins, [name for name in columns if columns[name] not in _WEIGHING])
    if threshold is not None:
        for name in roles.output:
            if name in bands:
                raise CausalExemptError(f"Both threshold and bins cut {name!r}. Give only one.")
            bands[name] = Bands(threshold, "threshold")
    layout, spelling = how_written(**written)
    # A missing value in one of these does not leave a person out.
    optional = {name for name in columns if columns[name] in (*_WEIGHING, "features")}
    if missing == "drop":
        # Often only those who were selected have a label, and rates are among all who applied.
        optional |= {name for name in columns if columns[name] == "label"}
    cells = read_cells(
        data,
        columns,
        counts=roles.counts,
        bands=bands,
        missing=missing,
        optional=optional - {*roles.by, roles.slate, roles.cluster},
        layout=layout,
        spelling=spelling,
        threads=thread_count(n_jobs),
        merge=merge,
    )
    slates = None
    if roles.slate:
        slates = Slates(cells, roles.slate, top, favourable)
    elif top is not None or roles.position:
        raise CausalExemptError(f"top and position are for a {option('slate')}, which is unset.")
    cells = _with_weight(cells, roles)
    cells, withheld = without_small_groups(
        cells, () if roles.group_probabilities else roles.protected, min_group
    )
    sample = _sample(cells, roles)
    probabilities = None
    if not roles.group_probabilities:
        z, groups = coded(cells, roles.protected)
        sizes = np.bincount(z, sample.mass)
    else:
        z = np.zeros_like(cells.people, int)
        groups = tuple(zip(roles.group_probabilities))
        probabilities = _probabilities(cells, list(roles.group_probabilities.values()))
        sizes = sample.mass @ probabilities
    if len(groups) == 1:
        raise CausalExemptError(
            f"Everyone has {group_name(groups[0])!r} in {quoted(roles.protected)}, so there are no "
            "groups to compare. Check the column, and any filter or bins on it."
        )
    return GroupedTable(
        cells=cells,
        roles=roles,
        sample=sample,
        counted=cells.people,
        groups=groups,
        z=z,
        probabilities=probabilities,
        reference=reference_group(reference, groups, sizes),
        favourable_label=favourable_label,
        min_group=min_group,
        withheld=withheld,
        slates=slates,
        bands=bands,
        strata=strata,
        learners=learner,
        seed=seed,
        deadline=deadline,
    )


def _with_weight(cells: Cells, roles: Roles) -> Cells:
    """The rows that have a weight, with a note of any others."""
    if roles.weights is None:
        return cells
    weights = amounts(cells, roles.weights, "weights")
    if not weights.any():
        raise CausalExemptError(
            f"weights: column {roles.weights!r} is all 0, so there are no people."
        )
    if weights.all():
        return cells
    note = f"Left out for a weight of 0: {cells.people[weights == 0].sum():,} of the people."
    return replace(cells.rows(np.flatnonzero(weights)), notes=(*cells.notes, note))


def _sample(cells: Cells, roles: Roles) -> Sample:
    weights = cluster = None
    if roles.weights is not None:
        weights = amounts(cells, roles.weights, "weights")
    if name := roles.cluster or roles.slate:
        cluster = joint_codes(cells.frame, [name])
        if not cluster.any():
            raise CausalExemptError(
                f"Everyone is in a single cluster of {name!r}, and errors are measured between "
                "clusters or slates. Name a column with many."
            )
    return Sample.of(cells.people, weights, cluster)


def amounts(
    cells: Cells, name: str, argument: str, highest: float = np.inf, may_be_zero: bool = True
) -> np.ndarray:
    """A column of numbers that are neither missing nor negative."""
    levels = cells.frame[name].cat.categories
    if levels.dtype.kind not in "iufb" and len(levels):
        raise CausalExemptError(
            f"{argument}: column {name!r} must hold numbers, but has {levels[0]!r}."
        )
    numbers = cells.frame[name].astype(float).to_numpy()
    problems = {
        "missing": np.isnan(numbers),
        "negative": numbers < 0,
        "zero": (numbers == 0) & (not may_be_zero),
        "infinite": np.isinf(numbers),
        f"above {highest:g}": numbers > highest,
    }
    for problem, rows in problems.items():
        if rows.any():
            raise CausalExemptError(
                f"{argument}: column {name!r} is {problem} for {cells.people[rows].sum():,} of "
                "the people. Correct those rows, or remove them."
            )
    return numbers


def _probabilities(cells: Cells, names: Sequence[str]) -> np.ndarray:
    chances = np.column_stack([amounts(cells, name, "group_probabilities", 1) for name in names])
    totals = chances.sum(axis=1)
    # Each may have been rounded to two decimals.
    wrong = abs(totals - 1) > 0.005 * len(names) + 1e-9
    if wrong.any():
        raise CausalExemptError(
            f"group_probabilities: {quoted(names)} do not add to 1 for "
            f"{cells.people[wrong].sum():,} of the people; one total is {totals[wrong][0]:.3g}. "
            "Give a column for every group, with one for all others if need be."
        )
    empty = np.compress(~chances.any(axis=0), names).tolist()
    if empty:
        raise CausalExemptError(f"group_probabilities: {quoted(empty)} is 0 for everyone.")
    return chances / totals[:, None]
