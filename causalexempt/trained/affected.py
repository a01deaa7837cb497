"""Each real person beside their twin."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, unused_name
from causalexempt.estimates.contrast import group_label, group_name
from causalexempt.tables.columns import Column
from causalexempt.tables.frames import as_frame, named_columns
from causalexempt.tables.options import FrameSpelling
from causalexempt.trained.assessment import ModelAssessment
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.scoring import Hybrids, RowScorer
from causalexempt.trained.twins import changes
from causalexempt.trained.twins.making import Mechanisms


def affected_people(audit: ModelAssessment, people: Any) -> pd.DataFrame:
    """The audit's own people, or any others. Only others cost the model more rows."""
    if not audit.has_twins:
        raise CausalExemptError(
            "A person's twin needs their group, and group_probabilities gives only chances of it."
        )
    table = audit.table
    rows: np.ndarray | None = np.arange(len(table.frame))
    if people is not None:
        people = as_frame(people, "people")
        wanted = {name: "people" for name in table.frame if name not in table.noise}
        given = pd.DataFrame(named_columns(people, wanted, None)[0], people.index)
        rows = _rows_of(given, audit)
    found = audit.calibration[0] if len(audit.members) else None
    if rows is None:
        frame = _of_strangers(audit, given)
    else:
        frame = _frame(audit, audit.borrowed, found, np.arange(len(table.frame)))
        # The people of one counted row are given as one, with the twin of the first.
        origin = table.grouped.cells.origin
        means = frame.iloc[:, :3].groupby(origin).transform("mean")
        frame = pd.concat([means, frame.iloc[:, 3:]], axis=1).set_axis(table.labels)
        frame["standard_error"] /= np.sqrt(np.bincount(origin)[origin])
        grouped = table.grouped
        sizes = np.bincount(grouped.z, grouped.counted) / np.bincount(
            grouped.z, grouped.sample.mass
        )
        weights = np.bincount(origin, grouped.sample.mass * sizes[grouped.z])[origin]
        if not np.allclose(weights, 1):
            frame.insert(frame.columns.get_loc("outcome"), unused_name("people", frame), weights)
        frame = frame.iloc[np.unique(origin, return_index=True)[1] if people is None else rows]
    frame.attrs = {
        "method": "sampled",
        "outcome": audit.borrowed.output.scale.name,
        "reference": group_label(audit.grouped.groups[audit.grouped.reference]),
        "draws": audit.plan.twins,
    }
    return frame


def _rows_of(people: pd.DataFrame, audit: ModelAssessment) -> np.ndarray | None:
    """Their places, if all are rows of the audited table with the same labels and cells."""
    table = audit.table
    first = np.flatnonzero(~table.labels.duplicated())
    places = table.labels[first].get_indexer(people.index)
    if (places < 0).any():
        return None
    audited = table.frame.iloc[first[places]][list(people)].set_axis(people.index)
    return first[places] if audited.equals(people) else None


def _of_strangers(audit: ModelAssessment, people: pd.DataFrame) -> pd.DataFrame:
    """They join the table with no weight, so that the twins are fitted as they were."""
    table = audit.table
    count = len(table.frame)
    rng = table.grouped.rng("strangers")
    people = people.assign(**{name: rng.random(len(people)) for name in table.noise})
    columns = {name: CodedColumn.of(_stacked(table.frame[name], people[name])) for name in people}
    grouped = table.grouped.rows(np.append(np.arange(count), np.zeros(len(people), int)))
    is_audited = np.arange(len(grouped.z)) < count
    sample = replace(grouped.sample, mass=grouped.sample.mass * is_audited)
    grouped = replace(
        grouped, sample=sample, z=np.append(table.grouped.z, _groups_of(people, audit))
    )
    cohort = Cohort(grouped, columns, audit.cohort.ties, audit.cohort.given)

    rows = np.flatnonzero(~is_audited)
    labels = pd.Index([*table.labels, *people.index], dtype=object, tupleize_cols=False)
    scorer = RowScorer(audit.borrowed.scorer.model, columns, labels, table.derived)
    scorer.score_real_rows(rows)
    borrowed = replace(audit.borrowed, cohort=cohort, scorer=scorer)
    members = rows[np.isin(grouped.z[rows], table.grouped.z[audit.members])]
    found = None
    if len(members):
        fitted = audit.maker.others
        pairs = zip(fitted.blocks, fitted.differs, strict=True)
        by_name = {name: differs for block, differs in pairs for name in block.columns}
        nowhere = np.zeros(len(grouped.groups), bool)
        differs = [by_name.get(block.columns[0], nowhere) for block in cohort.blocks]
        others = Mechanisms.fitted(cohort, cohort.blocks, np.reshape(differs, (-1, len(nowhere))))
        maker = replace(audit.maker, others=others)
        found = changes.find_changes(borrowed, maker, members, audit.plan.twins)
        chances = audit.calibration[1]
        if chances.any():
            found, spares = changes.other_strengths(found, borrowed, maker)
            found = found.with_spares(spares, chances[grouped.z[members]])
    return _frame(audit, borrowed, found, rows).set_axis(people.index)


def _stacked(audited: pd.Series, new: pd.Series) -> pd.Series:
    if isinstance(audited.dtype, pd.CategoricalDtype):
        unseen = pd.Index(new.dropna().unique().tolist()).difference(audited.cat.categories)
        if len(unseen):
            audited = audited.cat.add_categories(unseen)
        new = new.astype(object).astype(audited.dtype)
    return pd.concat([audited, new], ignore_index=True)


def _groups_of(people: pd.DataFrame, audit: ModelAssessment) -> np.ndarray:
    groups = audit.grouped.groups
    matches = np.ones((len(people), len(groups)), bool)
    for name, levels in zip(audit.table.protected, zip(*groups, strict=True), strict=True):
        known = [level for level in dict.fromkeys(levels) if level is not None]
        places = Column(name, people[name], FrameSpelling()).positions(known)
        of_groups = [len(known) if level is None else known.index(level) for level in levels]
        matches &= np.nan_to_num(places, nan=len(known))[:, None] == of_groups
    if not matches.any(axis=1).all():
        label = people.index[~matches.any(axis=1)].tolist()[0]
        raise CausalExemptError(
            f"people: row {label!r} is in none of the audited groups, which are "
            f"{quoted(map(group_name, groups))}."
        )
    return np.asarray(matches.argmax(axis=1))


def _frame(
    audit: ModelAssessment, borrowed: Borrowed, found: changes.TwinChanges | None, rows: np.ndarray
) -> pd.DataFrame:
    """For these ``rows``, which rise. Someone of the reference is their own twin."""
    grouped = borrowed.cohort.grouped
    nothing = np.where(grouped.z[rows] == grouped.reference, 0.0, np.nan)
    names = ("change", "raised", "lowered", "standard_error", "twin_outcome")
    figures = {name: nothing.copy() for name in names}
    twins = Hybrids(rows)
    if found is not None:
        places = np.searchsorted(rows, found.people)
        typical, change = found.one_each(grouped)
        scatter = found.mean((found.changes - found.expected[:, None]) ** 2)
        figures["change"][places] = found.expected
        figures["raised"][places] = found.mean(found.changes > 0)
        figures["lowered"][places] = found.mean(found.changes < 0)
        figures["standard_error"][places] = np.sqrt(scatter / max(audit.plan.twins - 1, 1))
        figures["twin_outcome"][places] = -change
        order = np.arange(len(rows)) + len(places)
        order[places] = np.arange(len(places))
        twins = Hybrids.joined([typical, twins])[order]
    figures["outcome"] = borrowed.values[rows]
    figures["twin_outcome"] = figures.pop("twin_outcome") + figures["outcome"]

    table = audit.table
    shown = [name for name in table.frame if name not in table.noise]
    real = borrowed.scorer.frame(Hybrids(rows)).reset_index(drop=True)
    changed = borrowed.scorer.frame(twins).reset_index(drop=True)
    columns: dict[str, Any] = dict(figures)
    for name in shown:
        columns[unused_name(name, columns)] = real[name]
    for name in shown:
        columns[unused_name(f"twin_{name}", columns)] = changed[name]
    return pd.DataFrame(columns, copy=False)
