"""The paper's observational measures, each with its test, its interval and what is doubtful in it.

Each variable is an array that gives every row a code from 0 up.

An interval takes the measure's square root to be normal, since the root stabilises its variance.
Its lower end is 0 unless the test rejects. Its upper end adds the Poisson bound on an empty cell,
and each end moves out by the Miller-Madow bias. Cross-fitted strata can only understate what the
features reveal, so the upper end of Uni assumes nothing of the learners.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from causalexempt.contrasts.frames.rates import Shortfalls
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import Outcome
from causalexempt.contrasts.sample import Sample, recoded
from causalexempt.errors import CausalExemptError, Caveat, option, quoted
from causalexempt.estimates.bits import Bounds
from causalexempt.estimates.intervals import LEVEL, Resampled
from causalexempt.estimates.verdict import TableTests
from causalexempt.information.shannon import chance_information, coded_information, joint
from causalexempt.information.unique import unique_information
from causalexempt.observational.adjustment import Adjustment, adjusted
from causalexempt.observational.bits import significance
from causalexempt.observational.bits.resampling import (
    FEWEST,
    MAX_SOLVER_SIZE,
    Decisions,
    Resamples,
    table_bounds,
)
from causalexempt.observational.bits.stratification import MOST_LEARNED, Stratification, stratify

# These shares only decide whether a note is written: of a measure that may be chance, and of the
# information in the group that the critical features hold.
_NOTABLE = 0.25
_GIVEN_AWAY = 0.7


class TableBits(NamedTuple):
    """What the bits add to a ``DataAudit``. The defaults are for groups that are only probable."""

    estimates: Mapping[str, Resampled] = {}
    tests: TableTests | None = None
    ranges: Bounds | None = None
    sensitivity: Mapping[str, float] = {}
    strata: str | None = None
    strata_count: int | None = None
    frontiers: tuple = ()
    shortfalls: Shortfalls | None = None
    notes: tuple[str, ...] = ()


def measure_bits(adjustment: Adjustment, whole: GroupedTable, of_whole: Outcome) -> TableBits:
    """``whole`` is the table with all its columns, and ``of_whole`` its outcome."""
    (outcome,) = adjustment.outcomes
    grouped = adjustment.grouped
    roles = grouped.roles
    rng = np.random.default_rng(grouped.seed)
    stratified = stratify(adjustment)
    table = stratified.table
    x = stratified.stratum
    exact = stratified.learned is None
    harm = "can explain a real disparity away in the bits"
    notes: list[str] = list(map(Caveat, _sparse_notes(adjustment, harm)))

    # Finer than the six decimals that are printed, so that the last of them is right.
    unique, slack = unique_disparity(table, x, 1e-8)
    p_value, driver = significance.unique_test(stratified)
    resamples = Resamples(table, x, rng)
    estimates = _decomposition(stratified, resamples, unique, slack, p_value)
    non_exempt = estimates["visible_non_exempt"]
    # Learned strata may miss what X_c says, and so put Uni too high for a floor.
    floor = 0.0, 0.0
    if exact:
        floor = non_exempt.value, non_exempt.interval(1 - LEVEL)[0]
    ranges = table_bounds(table, x, resamples, floor, exact)
    sensitivity = _sensitivity(stratified, rng)

    further = {
        "conditional_extended": roles.also_given and roles.critical + roles.also_given,
        "equalized_odds": roles.label and (roles.label,),
    }
    for measure, names in further.items():
        if names:
            holding = adjusted(*whole.narrowed(of_whole, names), names=names, splits=1)
            held = stratify(holding)
            notes += holding.notes
            notes += _sparse_notes(holding, f"inflates {measure}")
            estimates[measure] = _conditional(held, Resamples(held.table, held.stratum, rng))[0]

    notes += _giveaway_notes(grouped, stratified)
    visible = estimates["visible"].value
    count = int(x.max()) + 1
    # Decisions can differ between groups in no more ways than there are decisions.
    ways = min(len(grouped.groups), len(outcome.decisions))
    chance = chance_information(ways, count, grouped.sample.size)
    if min(chance, visible - non_exempt.value) > max(_NOTABLE * visible, _tolerance(table)):
        notes.append(
            f"With {adjustment.people:,} people, {count:,} strata of pure noise would "
            f"reveal about {chance:.2g} bits of the group, so some of the exempt part may be "
            "chance."
        )
    moved = max((abs(value - non_exempt.value) for value in sensitivity.values()), default=0)
    if p_value <= LEVEL and moved > _NOTABLE * non_exempt.value:
        notes.append(
            f"The non-exempt part moves by {moved:.2g} bits with the strata or a placebo, so "
            "its size is less certain than its existence."
        )
    if len(outcome.decisions) == 1:
        notes.append(f"Everyone has the same {roles.output[0]!r}, so no disparity is possible.")
    if round(slack, 6):
        notes.append(f"The solver could place visible_non_exempt only within {slack:.2g} bits.")

    detectable, detectable_people = min(significance.detectable(stratified), default=(None, None))
    tests = TableTests(
        p_value=p_value,
        conditional_p_value=estimates["conditional"].p_value,
        driver=grouped.groups[driver] if driver is not None and len(grouped.groups) > 2 else None,
        detectable=detectable,
        detectable_people=detectable_people,
        banded=tuple(name for name in roles.critical if name in grouped.bands),
    )
    return TableBits(
        estimates,
        tests,
        ranges,
        sensitivity,
        "exact" if exact else "learned",
        count,
        tuple(significance.frontiers(stratified, outcome.good)),
        partial(significance.shortfalls, stratified, outcome.good, grouped.counted.sum()),
        tuple(notes),
    )


def disparity(table: Decisions, other: np.ndarray) -> float:
    """I(Z; other)."""
    return float(coded_information(table.z, other, 0 * other, table.shares))


def conditional_disparity(table: Decisions, x: np.ndarray) -> float:
    """I(Z; Y | X)."""
    return float(coded_information(table.z, table.y, x, table.shares))


def unique_disparity(table: Decisions, x: np.ndarray, tolerance: float) -> tuple[float, float]:
    """Uni(Z : Y | X), and how far apart the solver's bounds on it are.

    It is the least I_Q(Z; Y | X) over Q with the table's (Z, Y) and (Z, X) margins.
    """
    groups, decisions, strata = (int(codes.max()) + 1 for codes in (table.z, table.y, x))
    if groups * decisions * strata > MAX_SOLVER_SIZE:
        raise CausalExemptError(
            f"{groups:,} groups x {decisions:,} decisions x {strata:,} strata is past the limit of "
            f"{MAX_SOLVER_SIZE:,}. Cut numbers into bands with {option('bins')}, or use fewer "
            "columns."
        )
    solved = unique_information(table.margin(table.y), table.margin(x), tolerance)
    return max(float(solved.value), 0.0), float(solved.upper - solved.lower)


def _tolerance(table: Decisions) -> float:
    """Far below the sampling error, which is at least one person's worth."""
    return max(0.1 / table.sample.size, 1e-7)


def _decomposition(
    stratified: Stratification, resamples: Resamples, unique: float, slack: float, p_value: float
) -> dict[str, Resampled]:
    """The measures by their names in the result, from Uni with its solver's slack and p-value."""
    table = stratified.table
    conditional, conditionals = _conditional(stratified, resamples)
    visible = disparity(table, table.y)
    # Uni is at most either of these. Rounding must not make a part negative.
    unique = min(unique, visible, conditional.value)

    z = resamples.z
    visibles = coded_information(z, resamples.y, 0 * z, resamples.shares)
    # Every resample is solved for two groups, where there is a closed form.
    count = None if z.max() == 1 else FEWEST
    p_zy = resamples.tables(z, resamples.y, count)
    p_zx = resamples.tables(z, resamples.x, count)
    uniques = np.maximum(unique_information(p_zy, p_zx, _tolerance(table)).value, 0.0)

    # Chance makes Y seem to reveal more of Z, which raises Uni, and so X, which lowers it.
    in_y, p_visible = _independence(table, table.y)
    in_x, p_revealed = _independence(table, stratified.stratum)
    below = in_y + slack
    above = in_x + slack
    if stratified.learned:
        refitted = unique_disparity(table, stratified.refitted, _tolerance(table))[0]
        below += max(unique - refitted, 0)
    exempts = visibles[:count] - uniques
    whole = max(visible, 1e-12)
    return {
        "visible": _resampled(table, visible, visibles, in_y, 0.0, p_visible),
        "visible_non_exempt": _resampled(table, unique, uniques, below, above, p_value),
        "visible_exempt": _resampled(
            table, visible - unique, exempts, above, below, max(p_visible, p_revealed)
        ),
        "synergy": _resampled(
            table,
            conditional.value - unique,
            conditionals[:count] - uniques,
            above + conditional.below,
            below + conditional.above,
            conditional.p_value,
        ),
        "conditional": conditional,
        "non_exempt_share": Resampled.of(
            unique / whole if visible == whole else 0.0,
            np.minimum(uniques / np.maximum(visibles[:count], 1e-12), 1.0),
            people=table.sample.size * whole,
            below=below / whole,
            above=above / whole,
            p_value=p_value,
            ceiling=1.0,
        ),
    }


def _conditional(stratified: Stratification, resamples: Resamples) -> tuple[Resampled, np.ndarray]:
    """I(Z; Y | X), and its value in each resample."""
    table = stratified.table
    x = stratified.stratum
    value = conditional_disparity(table, x)
    draws = coded_information(resamples.z, resamples.y, resamples.x, resamples.shares)
    chance = _independence(table, joint(x, table.y))[0] - _independence(table, x)[0]
    # What is left of X within learned strata moves it by about as much as halving them does.
    loose = 0.0
    if stratified.learned:
        loose = abs(value - conditional_disparity(table, stratified.variants["coarser"]))
    p_value = significance.conditional_p_value(stratified)
    return _resampled(table, value, draws, max(chance, 0.0) + loose, loose, p_value), draws


def _resampled(
    table: Decisions, value: float, draws: np.ndarray, below: float, above: float, p_value: float
) -> Resampled:
    ceiling = np.log2(min(table.z.max(), max(table.y.max(), 1)) + 1)
    size = table.sample.size
    return Resampled.of(
        value, draws, people=size, below=below, above=above, p_value=p_value, ceiling=ceiling
    )


def _independence(table: Decisions, other: np.ndarray) -> tuple[float, float]:
    """The bits of Z that ``other`` would reveal by chance, and the G-test's p-value.

    Both are scaled by the mean design effect of the cells (Rao and Scott, 1984).
    """
    sample = table.sample
    z = table.z
    both = joint(z, other)
    degrees = both.max() - z.max() - other.max()
    effects = np.dot([1, 1, -1, -1], list(map(sample.design_effects, (both, 0 * z, z, other))))
    size = sample.size
    if min(degrees, effects) > 0:
        size = min(sample.mass.sum() * degrees / effects, size)
    statistic = 2 * np.log(2) * size * disparity(table, other)
    p_value = chdtrc(max(z.max() * other.max(), 1), statistic)
    return chance_information(z.max() + 1, other.max() + 1, size), p_value


def _sensitivity(stratified: Stratification, rng: np.random.Generator) -> dict[str, float]:
    """Uni with fewer strata, with more, and with a tossed coin among the critical features."""
    table = stratified.table
    unclustered = replace(table, sample=replace(table.sample, cluster=None))
    cells, x = unclustered.merged(stratified.stratum)
    sizes = cells.sample.people
    heads = rng.binomial(sizes, 0.5)
    both = np.column_stack([heads, sizes - heads])
    rows, side = np.nonzero(both)
    sample = Sample.of(both[rows, side], (cells.mass / sizes)[rows], None)
    tossed = Decisions(cells.z[rows], cells.y[rows], sample, table.ordered)
    trials = [(name, table, strata) for name, strata in stratified.variants.items()]
    sensitivity = {}
    for name, tried, strata in [*trials, ("placebo", tossed, joint(x[rows], side))]:
        with suppress(CausalExemptError):
            sensitivity[name] = unique_disparity(tried, strata, _tolerance(table))[0]
    return sensitivity


def _sparse_notes(adjustment: Adjustment, harm: str) -> Iterator[str]:
    if adjustment.sparse and not adjustment.learns:
        yield f"{adjustment.sparse}. Cells so sparse reveal the group by chance, which {harm}."


def _giveaway_notes(grouped: GroupedTable, stratified: Stratification) -> Iterator[str]:
    """A warning if the critical features all but identify the group."""
    share = _revealed(stratified.table, stratified.stratum)
    if share < _GIVEN_AWAY:
        return
    everyone = Decisions(grouped.z, grouped.z, grouped.sample, False)
    alone = []
    for name in grouped.roles.critical:
        column = grouped.cells.frame[name].cat
        codes = column.codes.to_numpy(np.int64)
        if column.categories.dtype.kind in "iuf" and len(column.categories) > MOST_LEARNED:
            codes = codes * MOST_LEARNED // len(column.categories)
        if _revealed(everyone, recoded(codes)) >= _GIVEN_AWAY:
            alone.append(name)
    yield (
        f"The group is nearly given away by {quoted(alone or grouped.roles.critical)}: the "
        f"critical features hold {share:.0%} of the information in it. Almost any disparity then "
        "counts as exempt, so the exemption itself needs defending."
    )


def _revealed(table: Decisions, strata: np.ndarray) -> float:
    """I(Z; X) / H(Z), less what chance would give."""
    chance = chance_information(table.z.max() + 1, strata.max() + 1, table.sample.size)
    return (disparity(table, strata) - chance) / disparity(table, table.z)
