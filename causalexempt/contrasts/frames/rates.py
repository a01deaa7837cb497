"""Each group's rates: of selection, of error, and of the true outcome at each decision."""

from collections.abc import Iterator, Sequence

import numpy as np

from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome, usual_one
from causalexempt.contrasts.sample import Sample
from causalexempt.estimates.contrast import Level, level_name
from causalexempt.estimates.intervals import Quantity, Rate, RateRatio
from causalexempt.estimates.table import Estimates
from causalexempt.tables.cells import joint_codes, joint_levels


def rate_of(sample: Sample, happened: np.ndarray) -> Rate:
    """With the number of equal, independent people that is as precise (Korn and Graubard, 1998)."""
    if not len(happened):
        return Rate(np.nan, 0.0)
    found = sample.mean(happened, np.ones(len(happened)))
    if happened.all() or not happened.any():
        return Rate(float(happened[0]), min(sample.units(found.loading), sample.size))
    spread, variance = found.value * (1 - found.value), sample.variance(found.terms)
    return Rate(found.value, spread / max(variance, spread / sample.people.sum()))


def rates_by(sample: Sample, codes: np.ndarray, happened: np.ndarray, count: int) -> list[Rate]:
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.bincount(codes, minlength=count).cumsum()[:-1])
    return [rate_of(sample.rows(rows), happened[rows]) for rows in parts]


def impact_ratios(rates: Sequence[Rate], eligible: np.ndarray) -> list[RateRatio | None]:
    """Each rate over the highest of those that are ``eligible``, as in 29 CFR 1607.4(D)."""
    values = np.nan_to_num([own.value for own in rates])
    top = int(np.argmax(np.where(eligible, values, -1)))
    if not (eligible[top] and values[top]):
        return [None] * len(rates)
    return [None if np.isnan(rate.value) else RateRatio(rate, rates[top]) for rate in rates]


def against_label(
    grouped: GroupedTable, outcome: Outcome
) -> tuple[Estimates, Estimates, list[str]]:
    """The error rates, the calibration, and a note of what was counted as positive."""
    frame, name, protected = grouped.cells.frame, grouped.roles.label, grouped.roles.protected
    errors, calibration = Estimates(protected), Estimates((*protected, "decision"))
    if name is None:
        return errors, calibration, []
    codes = joint_codes(frame, [name])
    levels = [level for (level,) in joint_levels(frame, [name], codes)]
    known = [level for level in levels if level is not None]
    rows = np.flatnonzero(codes < len(known))
    if len(known) == 2:
        positive = _positive(known, outcome)
        truth, note = codes[rows] == positive, f"{level_name(known[positive])!r}"
    elif grouped.cells.kinds[name] == "numbers" and len(known) > 2 and np.isfinite(known).all():
        truth, note = np.array(known, float)[codes[rows]], ""
    else:
        return (
            errors,
            calibration,
            [f"Error rates need two values in {name!r}, and calibration two or numbers."],
        )
    sample, z, y = grouped.sample.rows(rows), grouped.z[rows], outcome.codes[rows]
    calibration = Estimates(
        calibration.names, tuple(_calibration(grouped, outcome, sample, z, y, truth))
    )
    notes = [f"{note} in {name!r} counts as the positive outcome."] if note else []
    if note and outcome.scale and outcome.scale.counted and outcome.values is not None:
        found = _error_rates(grouped, sample, z, outcome.values[rows], truth)
        errors = Estimates(protected, tuple(found))
        notes[0] += f" The positive decision is {' or '.join(map(repr, outcome.scale.counted))}."
    return errors, calibration, notes


def _positive(levels: Sequence[Level], outcome: Outcome) -> int:
    """The label that is spelt like the counted decision, or else the yes, or else the later."""
    names = list(map(level_name, levels))
    for spelling in (*(outcome.scale.counted if outcome.scale else ()), usual_one(names)):
        if spelling in names:
            return names.index(spelling)
    return 1


def _error_rates(
    grouped: GroupedTable, sample: Sample, z: np.ndarray, decided: np.ndarray, truth: np.ndarray
) -> Iterator[tuple[tuple, dict]]:
    count = len(grouped.groups)
    by_truth = rates_by(sample, 2 * z + truth, decided, 2 * count)
    by_decision = rates_by(sample, 2 * z + decided, truth == decided, 2 * count)
    columns = {
        "true_positive_rate": by_truth[1::2],
        "false_positive_rate": by_truth[::2],
        "positive_predictive_value": by_decision[1::2],
        "negative_predictive_value": by_decision[::2],
    }
    sizes = np.bincount(z, sample.people, count)
    for group, levels in enumerate(grouped.groups):
        rates = {name: column[group] for name, column in columns.items()}
        yield levels, {"size": int(sizes[group]), **rates}


def _calibration(
    grouped: GroupedTable,
    outcome: Outcome,
    sample: Sample,
    z: np.ndarray,
    y: np.ndarray,
    truth: np.ndarray,
) -> Iterator[tuple[tuple, dict]]:
    cell = z * len(outcome.decisions) + y
    order = np.argsort(cell, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        own = sample.rows(rows)
        mean: Quantity = own.mean(truth[rows], np.ones(len(rows))).wald()
        if truth.dtype == bool:
            mean = rate_of(own, truth[rows])
        key = (*grouped.groups[z[rows[0]]], outcome.decisions[y[rows[0]]])
        yield key, {"size": int(own.people.sum()), "outcome": mean}
