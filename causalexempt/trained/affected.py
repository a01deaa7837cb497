"""Each real person beside their twin."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, unused_name
from causalexempt.estimates.contrast import group_name
from causalexempt.information.shannon import joint
from causalexempt.tables.source import as_frame, named_columns
from causalexempt.trained.assessment import ModelAssessment, TwinFindings
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.features.columns import CodedColumn
from causalexempt.trained.scoring import MixedRows, RowScorer, ScoredCohort
from causalexempt.trained.twins.changes import TwinChanges
from causalexempt.trained.twins.couplings import Couplings


def affected_people(audit: ModelAssessment, people: object) -> pd.DataFrame:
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
        asked = as_frame(people, "people")
        columns = named_columns(asked, dict.fromkeys(table.everyone, "people"), None)[0]
        asked = pd.DataFrame(columns, asked.index)
        # They are the audit's own if all have the labels and the cells of audited rows.
        first = np.flatnonzero(~table.frame.index.duplicated())
        rows = first[table.frame.index[first].get_indexer(asked.index)]
        if table.frame.iloc[rows][asked.columns].equals(asked):
            frame = _of_audited(audit, audit.twins.changes).iloc[rows]
        elif table.grouped.slates:
            raise CausalExemptError("people: only rows of the audited table have rivals.")
        else:
            frame = _of_strangers(audit, audit.twins, asked)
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
    return frame.set_axis(audit.table.frame.index)


def _of_strangers(
    audit: ModelAssessment, twins: TwinFindings, people: pd.DataFrame
) -> pd.DataFrame:
    """They join the table with no weight, so that the twins are fitted as they were."""
    table = audit.table
    audited = audit.cohort
    people = table.with_noise(people, "strangers")
    columns = {name: CodedColumn.of(_stacked(table.frame[name], people[name])) for name in people}
    rows = len(audited) + np.arange(len(people))
    # Each is in the group of the audited people who have their protected cells.
    cells = reduce(joint, [columns[name].codes for name in table.protected])
    group_of = np.full(cells.max() + 1, -1)
    group_of[cells[: len(audited)]] = audited.z
    z = group_of[cells[rows]]
    if z.min() < 0:
        raise CausalExemptError(
            f"people: row {people.index.tolist()[z.argmin()]!r} is in none of the audited groups, "
            f"which are {quoted(map(group_name, table.grouped.groups))}."
        )
    grouped = table.grouped.rows(np.append(audited.everyone, 0 * rows))
    sample = replace(grouped.sample, mass=np.append(audited.mass, 0 * rows))
    grouped = replace(grouped, sample=sample, z=np.append(audited.z, z))
    cohort = Cohort(grouped, columns, audited.ties, audited.given)

    labels = table.frame.index.append(people.index)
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
    cells = pd.concat([audited, new])
    if isinstance(audited.dtype, pd.CategoricalDtype):
        categories = dict.fromkeys([*audited.cat.categories, *new.dropna()])
        return cells.astype(pd.CategoricalDtype([*categories], audited.cat.ordered))
    return cells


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
        for name in audit.table.everyone:
            columns[unused_name(prefix + name, columns)] = cells[name]
    return pd.DataFrame(columns, copy=False)
