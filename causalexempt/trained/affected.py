"""Each real person beside their twin."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, unused_name
from causalexempt.estimates.contrast import group_name
from causalexempt.tables.columns import Column, FrameSpelling
from causalexempt.tables.source import as_frame, named_columns
from causalexempt.trained.assessment import ModelAssessment, TwinFindings
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.scoring import MixedRows, RowScorer, ScoredCohort
from causalexempt.trained.table import ModelTable
from causalexempt.trained.twins.changes import TwinChanges
from causalexempt.trained.twins.couplings import Couplings


def affected_people(audit: ModelAssessment, people: Any) -> pd.DataFrame:
    """The audit's own people, or any others. Only others cost the model more rows."""
    if not audit.twins:
        raise CausalExemptError(
            "A person's twin needs their group, and group_probabilities gives only chances of it."
        )
    table = audit.table
    if people is None:
        first = np.unique(table.grouped.cells.origin, return_index=True)[1]
        frame = _of_audited(audit, audit.twins.changes).iloc[first]
    else:
        people = as_frame(people, "people")
        columns = named_columns(people, dict.fromkeys(table.names, "people"), None)[0]
        people = pd.DataFrame(columns, people.index)
        # They are the audit's own if all have the labels and the cells of audited rows.
        first = np.flatnonzero(~table.labels.duplicated())
        places = table.labels[first].get_indexer(people.index)
        audited = table.frame.iloc[first[places]][table.names].set_axis(people.index)
        if (places >= 0).all() and audited.equals(people):
            frame = _of_audited(audit, audit.twins.changes).iloc[first[places]]
        elif table.grouped.slates:
            raise CausalExemptError("people: only rows of the audited table have rivals.")
        else:
            frame = _of_strangers(audit, audit.twins, people)
    frame.attrs = {
        "method": "sampled",
        "outcome": audit.scored.output.scale.name,
        "reference": audit.evidence.contrast.reference,
        "draws": audit.plan.twins,
    }
    return frame


def _of_audited(audit: ModelAssessment, changes: TwinChanges | None) -> pd.DataFrame:
    """The people of one counted row all get their mean change, and each their own twin."""
    cohort = audit.cohort
    origin = cohort.grouped.cells.origin
    frame = _frame(audit, audit.scored, changes, cohort.everyone)
    averaged = ["change", "raised", "lowered"]
    frame[averaged] = frame[averaged].groupby(origin).transform("mean")
    frame["standard_error"] /= np.sqrt(np.bincount(origin)[origin])
    sizes = np.bincount(cohort.z, cohort.grouped.counted) / np.bincount(cohort.z, cohort.mass)
    weights = np.bincount(origin, cohort.mass * sizes[cohort.z])[origin]
    if not np.allclose(weights, 1):
        frame.insert(frame.columns.get_loc("outcome"), unused_name("people", frame), weights)
    return frame.set_axis(audit.table.labels)


def _of_strangers(
    audit: ModelAssessment, twins: TwinFindings, people: pd.DataFrame
) -> pd.DataFrame:
    """They join the table with no weight, so that the twins are fitted as they were."""
    table = audit.table
    audited = audit.cohort
    people = table.with_noise(people, audited.rng("strangers"))
    columns = {name: CodedColumn.of(_stacked(table.frame[name], people[name])) for name in people}
    z = _groups_of(people, table)
    rows = len(audited) + np.arange(len(people))
    grouped = table.grouped.rows(np.append(audited.everyone, 0 * rows))
    sample = replace(grouped.sample, mass=np.append(audited.mass, 0 * rows))
    grouped = replace(grouped, sample=sample, z=np.append(audited.z, z))
    cohort = Cohort(grouped, columns, audited.ties, audited.given)

    labels = pd.Index([*table.labels, *people.index], dtype=object, tupleize_cols=False)
    scorer = RowScorer(audit.model, cohort, labels, table.derived)
    scorer.score_real_rows(rows)
    scored = replace(audit.scored, cohort=cohort, scorer=scorer)
    members = rows[np.isin(z, list(twins.gaps))]
    changes = None
    if len(members):
        # The blocks are found anew, and each differs where its first column did.
        differs = np.zeros((len(cohort.blocks), cohort.groups), bool)
        for place, block in enumerate(cohort.blocks):
            differs[place] = twins.maker.differs[audited.behind[block.columns[0]]].any(axis=0)
        others = Couplings(cohort, cohort.blocks)
        maker = replace(twins.maker, scored=scored, others=others, differs=differs)
        changes = maker.changes(members, audit.plan.twins)
        if twins.chances.any():
            changes, spares = maker.other_strengths(changes)
            changes = changes.with_spares(spares, twins.chances)
    return _frame(audit, scored, changes, rows).set_axis(people.index)


def _stacked(audited: pd.Series, new: pd.Series) -> pd.Series:
    if isinstance(audited.dtype, pd.CategoricalDtype):
        unseen = pd.Index(new.dropna().unique().tolist()).difference(audited.cat.categories)
        if len(unseen):
            audited = audited.cat.add_categories(unseen)
        new = new.astype(object).astype(audited.dtype)
    return pd.concat([audited, new], ignore_index=True)


def _groups_of(people: pd.DataFrame, table: ModelTable) -> np.ndarray:
    groups = table.grouped.groups
    matches = np.ones((len(people), len(groups)), bool)
    for name, levels in zip(table.protected, zip(*groups, strict=True), strict=True):
        known = [level for level in dict.fromkeys(levels) if level is not None]
        places = Column(name, people[name], FrameSpelling()).positions(known)
        of_groups = [len(known) if level is None else known.index(level) for level in levels]
        matches &= np.nan_to_num(places, nan=len(known))[:, None] == of_groups
    outside = people.index[~matches.any(axis=1)].tolist()
    if outside:
        raise CausalExemptError(
            f"people: row {outside[0]!r} is in none of the audited groups, which are "
            f"{quoted(map(group_name, groups))}."
        )
    return matches.argmax(axis=1)


def _frame(
    audit: ModelAssessment, scored: ScoredCohort, changes: TwinChanges | None, rows: np.ndarray
) -> pd.DataFrame:
    """For these ``rows``, which rise. Someone of the reference is their own twin."""
    cohort = scored.cohort
    figures = np.tile(np.where(cohort.in_reference[rows], 0.0, np.nan), (5, 1))
    real = twins = MixedRows(rows, {})
    if changes:
        places = np.searchsorted(rows, changes.people)
        shown, shown_change = changes.one_each(cohort.rng("shown"))
        scatter = changes.mean((changes.changes - changes.expected[:, None]) ** 2)
        figures[:, places] = [
            changes.expected,
            changes.mean(changes.changes > 0),
            changes.mean(changes.changes < 0),
            np.sqrt(scatter / max(audit.plan.twins - 1, 1)),
            shown_change,
        ]
        order = np.arange(len(rows)) + len(places)
        order[places] = np.arange(len(places))
        twins = MixedRows.joined([shown, real])[order]
    columns = dict(zip(["change", "raised", "lowered", "standard_error"], figures, strict=False))
    columns["outcome"] = scored.values[rows]
    columns["twin_outcome"] = scored.values[rows] - figures[-1]
    for prefix, people in (("", real), ("twin_", twins)):
        cells = scored.scorer.frame(people).reset_index(drop=True)
        for name in audit.table.names:
            columns[unused_name(prefix + name, columns)] = cells[name]
    return pd.DataFrame(columns, copy=False)
