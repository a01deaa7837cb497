"""Each group's rates: of selection, of error, and of the true outcome at each decision."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from causalexempt.contrasts.outcomes import Outcome, usual_one
from causalexempt.contrasts.sample import Sample
from causalexempt.contrasts.study import Study
from causalexempt.results.frames import Rows
from causalexempt.results.groups import Level, Rate, level_name
from causalexempt.tables.cells import joint_codes, joint_levels

Ratio = tuple[float, float, float]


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


def impact_ratios(rates: Sequence[Rate], eligible: np.ndarray) -> list[Ratio | None]:
    """Each rate over the highest of those that are ``eligible``, as in 29 CFR 1607.4(D)."""
    values = np.nan_to_num([own.value for own in rates])
    top = int(np.argmax(np.where(eligible, values, -1)))
    if not (eligible[top] and values[top]):
        return [None] * len(rates)
    return [
        (1.0, 1.0, 1.0) if at == top else _ratio(own, rates[top]) for at, own in enumerate(rates)
    ]


def _ratio(own: Rate, top: Rate) -> Ratio | None:
    """With a 95% interval built from Wilson's for each rate (Donner and Zou, 2012)."""
    (low, high), (least, most), ratio = own.interval(), top.interval(), own.value / top.value
    if math.isnan(ratio):
        return None
    if ratio == 0:
        return 0.0, 0.0, high / top.value
    down = math.hypot(math.log(own.value / low), math.log(most / top.value))
    up = math.hypot(math.log(high / own.value), math.log(top.value / least))
    return ratio, ratio * math.exp(-down), ratio * math.exp(up)


def against_label(study: Study, outcome: Outcome) -> tuple[Rows, Rows, list[str]]:
    """The error rates, the calibration, and a note of what was counted as positive."""
    frame, name, protected = study.cells.frame, study.roles.label, study.roles.protected
    errors, calibration = Rows(protected), Rows((*protected, "decision"))
    if name is None:
        return errors, calibration, []
    codes = joint_codes(frame, [name])
    levels = [level for (level,) in joint_levels(frame, [name], codes)]
    known = [level for level in levels if level is not None]
    rows = np.flatnonzero(codes < len(known))
    if len(known) == 2:
        positive = _positive(known, outcome)
        truth, note = codes[rows] == positive, f"{level_name(known[positive])!r}"
    elif study.cells.kinds[name] == "numbers" and len(known) > 2 and np.isfinite(known).all():
        truth, note = np.array(known, float)[codes[rows]], ""
    else:
        return (
            errors,
            calibration,
            [f"Error rates need two values in {name!r}, and calibration two or numbers."],
        )
    sample, z, y = study.sample.rows(rows), study.z[rows], outcome.codes[rows]
    calibration = Rows(calibration.names, tuple(_calibration(study, outcome, sample, z, y, truth)))
    notes = [f"{note} in {name!r} counts as the positive outcome."] if note else []
    if note and outcome.scale and outcome.scale.counted and outcome.values is not None:
        found = _error_rates(study, sample, z, outcome.values[rows], truth)
        errors = Rows(protected, tuple(found))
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
    study: Study, sample: Sample, z: np.ndarray, decided: np.ndarray, truth: np.ndarray
) -> Iterator[tuple[tuple, dict[str, float]]]:
    count = len(study.groups)
    by_truth = rates_by(sample, 2 * z + truth, decided, 2 * count)
    by_decision = rates_by(sample, 2 * z + decided, truth == decided, 2 * count)
    columns = {
        "true_positive_rate": by_truth[1::2],
        "false_positive_rate": by_truth[::2],
        "positive_predictive_value": by_decision[1::2],
        "negative_predictive_value": by_decision[::2],
    }
    sizes = np.bincount(z, sample.people, count)
    for group, levels in enumerate(study.groups):
        row: dict[str, float] = {"size": int(sizes[group])}
        for column, rates in columns.items():
            row |= Rows.estimate(column, rates[group].value, rates[group].interval())
        yield levels, row


def _calibration(
    study: Study, outcome: Outcome, sample: Sample, z: np.ndarray, y: np.ndarray, truth: np.ndarray
) -> Iterator[tuple[tuple, dict[str, float]]]:
    cell = z * len(outcome.decisions) + y
    order = np.argsort(cell, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cell[order])) + 1):
        own = sample.rows(rows)
        if truth.dtype == bool:
            found = rate_of(own, truth[rows])
            value, ends = found.value, found.interval()
        else:
            wald = own.mean(truth[rows], np.ones(len(rows))).wald()
            value, ends = wald.value, wald.interval(0.95)
        key = (*study.groups[z[rows[0]]], outcome.decisions[y[rows[0]]])
        yield key, {"size": int(own.people.sum())} | Rows.estimate("outcome", value, ends)
