"""Each group's rates: of selection, of error, and of the true outcome at each decision."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress

import numpy as np
import pandas as pd
from scipy.special import ndtri

from causalexempt.contrasts.balancing.comparisons import Comparisons
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome, coded, is_selected, named_level, usual_one
from causalexempt.contrasts.sample import Sample
from causalexempt.contrasts.withholding import hidden_cells
from causalexempt.errors import CausalExemptError, check_known, option, quoted
from causalexempt.estimates.contrast import Level, Levels, Names, Scale, is_known, level_name
from causalexempt.estimates.groups import SMALL_SHARE, Group, Selection
from causalexempt.estimates.intervals import LEVEL, UNKNOWN, Quantity, Rate, RateRatio
from causalexempt.information.shannon import crosstab, examples, joint

#: Takes the combination that each of the table's groups belongs to, and gives each combination's
#: shortfall with its error.
Shortfalls = Callable[[np.ndarray], Sequence[tuple[float | None, float | None]]]
#: A row of a frame, after its key.
Record = tuple[tuple, dict]
Records = tuple[Record, ...]
GroupRows = tuple[Group, ...]


def rows_by(codes: np.ndarray, count: int = 0) -> list[np.ndarray]:
    """The rows that have each code, for at least so many codes."""
    ends = np.bincount(codes, minlength=count).cumsum()
    return np.split(codes.argsort(kind="stable"), ends[:-1])


def rate_of(everyone: Sample, happened: np.ndarray, rows: np.ndarray) -> Rate:
    """With the number of equal, independent people that is as precise (Korn and Graubard, 1998)."""
    if not len(rows):
        return Rate(np.nan, 0.0)
    sample = everyone.rows(rows)
    happened = happened[rows]
    mean = sample.mean(happened, np.ones(len(rows)))
    if (happened == happened[0]).all():
        return Rate(float(happened[0]), min(sample.units(mean.loading), sample.size))
    spread = mean.value * (1 - mean.value)
    variance = sample.variance(mean.terms)
    if happened.dtype == bool or not variance:
        return Rate(mean.value, spread / max(variance, spread / sample.people.sum()))
    # Of places. One group's are another's loss, so the errors of their rates go together.
    totals = np.bincount(sample.unit_codes, sample.mass * mean.terms, everyone.unit_codes.max() + 1)
    error = (mean.wald().interval()[1] - mean.value) / ndtri(1 - LEVEL / 2)
    return Rate(mean.value, max(spread / error**2, 1.0), totals / variance**0.5)


def _impact_ratios(rates: Sequence[Rate], eligible: np.ndarray | bool) -> list[RateRatio | None]:
    """Each rate over the highest of those that are ``eligible``, as in 29 CFR 1607.4(D)."""
    values = np.nan_to_num([rate.value for rate in rates]) * eligible
    if not values.any():
        return [None] * len(rates)
    highest = rates[values.argmax()]
    return [None if np.isnan(rate.value) else RateRatio(rate, highest) for rate in rates]


def group_tables(
    grouped: GroupedTable, outcome: Outcome, comparisons: Comparisons, shortfalls: Shortfalls | None
) -> tuple[GroupRows, GroupRows, Records]:
    """The groups, those of each protected column alone, and the impact ratios of them all."""
    protected = grouped.roles.protected
    if grouped.probabilities is None:
        groups = tuple(_known_groups(grouped, outcome, protected, shortfalls))
    else:
        groups = tuple(_imputed_groups(grouped, outcome, comparisons))
    margins = []
    alone = protected + grouped.roles.position
    if len(alone) > 1:
        margins = [tuple(_known_groups(grouped, outcome, (name,), shortfalls)) for name in alone]
    if grouped.roles.position:
        margins[-1] = tuple(_without_small(margins[-1], grouped.min_group))
    # A position is no protected category, and one column alone gives the groups themselves.
    tables = dict.fromkeys([*margins[: len(protected)], groups])
    impact = (row for table in tables for row in _impact_rows(grouped, table))
    return groups, tuple(chain(*margins)), tuple(impact)


def _without_small(groups: GroupRows, min_group: int) -> Iterator[Group]:
    """Those whose rates may be shown."""
    hidden = hidden_cells(np.array([[group.size] for group in groups]), min_group)
    return compress(groups, ~hidden[:, 0])


def _known_groups(
    grouped: GroupedTable, outcome: Outcome, names: Names, shortfalls: Shortfalls | None
) -> Iterator[Group]:
    """The combinations of ``names``, which are some of the protected columns."""
    codes, groups = coded(grouped.cells, names)
    selections: Sequence[Selection | None] = [None] * len(groups)
    if outcome.scale.sign:
        good = outcome.good[outcome.codes]
        if grouped.slates:
            good = outcome.numbers.astype(float)
        rates = [rate_of(grouped.sample, good, rows) for rows in rows_by(codes)]
        dropped = _dropped_applicants(grouped, outcome.scale, names, groups)
        kept = np.bincount(codes, grouped.counted_mass)
        for place in np.flatnonzero(dropped["mass"]):
            rate = rates[place]
            mass = kept[place] + dropped["mass"][place]
            value = (rate.value * kept[place] + dropped["selected_mass"][place]) / mass
            rates[place] = Rate(value, rate.trials * mass / kept[place])
        # People of unknown group set the standard only if there is no other comparison to make.
        known = np.array(list(map(is_known, groups)))
        ratios = _impact_ratios(rates, known | (known.sum() < 2))
        combination = codes[examples(grouped.z)]
        short = shortfalls(combination) if shortfalls else [(None, None)] * len(groups)
        selected = np.bincount(codes, grouped.counted * good) + dropped["selected"]
        counts = zip(map(round, selected), map(round, dropped["people"]), strict=True)
        selections = [
            Selection(rate, ratio, *shortfall, *count)
            for rate, ratio, shortfall, count in zip(rates, ratios, short, counts, strict=True)
        ]
    sizes = np.bincount(codes, grouped.counted)
    masses = crosstab(codes, outcome.codes, grouped.sample.mass)
    everyone = masses.sum()
    for levels, size, row, selection in zip(groups, sizes, masses, selections, strict=True):
        shares = tuple((row / row.sum()).tolist())
        yield Group(names, levels, round(size), row.sum() / everyone, shares, selection)


def _dropped_applicants(
    grouped: GroupedTable, scale: Scale, names: Names, groups: Sequence[Levels]
) -> pd.DataFrame:
    """By group, those with a decision who were dropped. They still applied (6 RCNY 5-300)."""
    rows = grouped.cells.left_out
    if scale.place:
        # They count as rivals instead.
        return pd.DataFrame(0, range(len(groups)), ["people", "mass", "selected"])
    decisions = rows[scale.output].astype(object)
    if scale.counted:
        good = decisions.map(level_name).isin(scale.counted)
    else:
        good = is_selected(scale, decisions.astype(float))
    places = {levels: place for place, levels in enumerate(groups)}
    group = [places.get(levels, -1) for levels in rows[[*names]].itertuples(False, None)]
    totals = pd.DataFrame({"people": grouped.cells.left_out_people, "mass": grouped.dropped_mass})
    totals[["selected", "selected_mass"]] = totals.mul(good.to_numpy(), axis=0)
    totals = totals.mul(decisions.notna().to_numpy(), axis=0)
    return totals.groupby(np.array(group, int)).sum().reindex(range(len(groups)), fill_value=0)


def _imputed_groups(
    grouped: GroupedTable, outcome: Outcome, comparisons: Comparisons
) -> Iterator[Group]:
    """Groups that are known by their probabilities. Their rates are the gaps' own estimates."""
    selections: Sequence[Selection | None] = [None] * len(grouped.groups)
    if outcome.scale.sign and outcome.scale.counted:
        means = [comparisons[group].observed for group in grouped.others]
        means.insert(grouped.reference, comparisons[grouped.others[0]].baseline)
        rates = []
        for mean in means:
            value = float(np.clip(mean.value, 0, 1))
            variance = mean.sample.variance(mean.terms)
            trials = mean.sample.size
            if variance > 0:
                trials = max(value * (1 - value) / variance, 1.0)
            rates.append(Rate(value, trials))
        selections = list(map(Selection, rates, _impact_ratios(rates, True)))
    sizes = np.dot(grouped.counted, np.asarray(grouped.probabilities)).tolist()
    for levels, size, selection in zip(grouped.groups, sizes, selections, strict=True):
        yield Group(grouped.roles.protected, levels, size, size / sum(sizes), (), selection)


def _impact_rows(grouped: GroupedTable, groups: GroupRows) -> Iterator[Record]:
    """As New York City's Local Law 144 tabulates them."""
    known = [(row, row.selection) for row in groups if row.selection and is_known(row.levels)]
    unknown = grouped.cells.lacking(groups[0].columns)
    unknown += sum(
        int(row.size) for row in groups if None not in row.levels and not is_known(row.levels)
    )
    sizes = np.array([group.applicants for group, _ in known])
    everyone = sizes.sum().item()
    small = sizes < SMALL_SHARE * everyone
    rates = [selection.rate for _, selection in known]
    rows = zip(
        known, small, _impact_ratios(rates, True), _impact_ratios(rates, ~small), strict=True
    )
    for (group, selection), is_small, ratio, of_large in rows:
        row = {
            "size": group.applicants,
            "selected": np.nan if selection.selected is None else selection.selected,
            "rate": selection.rate.value,
            "impact_ratio": ratio or UNKNOWN,
            "share": group.applicants / everyone,
            "under_2_percent": bool(is_small),
            "impact_ratio_without_small": of_large.value if of_large and not is_small else np.nan,
            "unknown": unknown,
        }
        yield (" x ".join(group.columns), group.name), row


def against_label(grouped: GroupedTable, outcome: Outcome) -> tuple[Records, Records, list[str]]:
    """The error rates, the calibration, and a note of what was counted as positive."""
    name = grouped.roles.label
    if name is None:
        return (), (), []
    codes, levels = coded(grouped.cells, [name])
    known = [level for (level,) in levels if level is not None]
    labelled = np.flatnonzero(codes < len(known))
    if len(known) != 2:
        if grouped.cells.kinds[name] == "numbers" and len(known) > 2 and np.isfinite(known).all():
            truth = np.array([*known, None], float)[codes]
            return (), tuple(_calibration(grouped, outcome, truth, labelled)), []
        return (), (), [f"Error rates need two values in {name!r}, and calibration two or numbers."]

    counted = outcome.scale.counted
    place = _positive_label(grouped, outcome, known, codes)
    positive = level_name(known[place])
    truth = codes == place
    note = f"{positive!r} in {name!r} counts as the positive outcome."
    if len(labelled) < len(codes):
        note += " People with no label count in the other rates, and not in those of errors."
    errors: Records = ()
    if counted and outcome.scale.sign:
        errors = tuple(_error_rates(grouped, outcome.numbers, truth, labelled))
        note += f" The positive decision is {' or '.join(map(repr, counted))}."
    elif counted:
        note += f" Error rates need the good decision: {option('favourable')}."
    return errors, tuple(_calibration(grouped, outcome, truth, labelled)), [note]


def _positive_label(
    grouped: GroupedTable, outcome: Outcome, labels: Sequence[Level], codes: np.ndarray
) -> int:
    """The place of the one of two labels that goes with the counted decision.

    Unless it is named, both its spelling and the data must point to it.
    """
    names = list(map(level_name, labels))
    scale = outcome.scale
    if grouped.favourable_label is not None:
        named = named_level(grouped.favourable_label, labels)
        check_known([named], names, kind="label", argument="favourable_label")
        return names.index(named)
    if not (scale.counted and scale.sign):
        return 1
    for name in (*scale.counted, usual_one(names)):
        if name in names:
            place = names.index(name)
            counts = crosstab(codes, 1 * outcome.numbers, grouped.sample.mass)[:2]
            if counts.shape[1] < 2 or _agree(counts[place], counts[1 - place]):
                return place
            break
    raise CausalExemptError(
        f"Error rates pair the good decision with the good outcome, and it is not clear which of "
        f"{quoted(names)} in the label {grouped.roles.label!r} goes with {scale.decision}. Name "
        f"it with {option('favourable_label')}."
    )


def _agree(positive: np.ndarray, negative: np.ndarray) -> bool:
    """Whether the decision's odds are no lower with the positive label, from two counts each."""
    return positive[1] * negative[0] >= positive[0] * negative[1]


def _error_rates(
    grouped: GroupedTable, decided: np.ndarray, truth: np.ndarray, labelled: np.ndarray
) -> Iterator[Record]:
    sample = grouped.sample
    negative = ~truth
    by_group = rows_by(grouped.z[labelled], len(grouped.groups))
    for levels, places in zip(grouped.groups, by_group, strict=True):
        rows = labelled[places]
        parts = {
            "true_positive_rate": (decided, rows[truth[rows]]),
            "false_positive_rate": (decided, rows[negative[rows]]),
            "positive_predictive_value": (truth, rows[decided[rows]]),
            "negative_predictive_value": (negative, rows[~decided[rows]]),
        }
        row = {name: rate_of(sample, *part) for name, part in parts.items()}
        if any(0 < grouped.counted[among].sum() < grouped.min_group for _, among in parts.values()):
            # Any two of them would give the others back.
            row = dict.fromkeys(row, Rate(np.nan, 0.0))
        yield levels, {"size": int(sample.people[rows].sum()), **row}


def _calibration(
    grouped: GroupedTable, outcome: Outcome, truth: np.ndarray, labelled: np.ndarray
) -> Iterator[Record]:
    decision = outcome.codes[labelled]
    z = grouped.z[labelled]
    sizes = crosstab(decision, z, grouped.counted[labelled])
    hidden = hidden_cells(sizes, grouped.min_group)
    for places in rows_by(joint(z, decision, sort=True)):
        rows = labelled[places]
        sample = grouped.sample.rows(rows)
        if hidden[decision[places[0]], z[places[0]]]:
            mean: Quantity = UNKNOWN
        elif truth.dtype == bool:
            mean = rate_of(grouped.sample, truth, rows)
        else:
            mean = sample.mean(truth[rows], np.ones(len(rows))).wald()
        key = *grouped.groups[grouped.z[rows[0]]], outcome.decisions[outcome.codes[rows[0]]]
        yield key, {"size": int(sample.people.sum()), "outcome": mean}
