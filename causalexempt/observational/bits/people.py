"""Bits translated into people: shortfalls, and what a sample could have shown."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from causalexempt.estimates.intervals import LEVEL
from causalexempt.information.shannon import crosstab
from causalexempt.information.unique import unique_information
from causalexempt.observational.adjustment import MOST_LEARNED
from causalexempt.observational.bits.significance import DecisionScore, best_rule, bonferroni_factor
from causalexempt.observational.bits.stratification import (
    Stratification,
    bipartitions,
    main_decisions,
)

#: How often the test would find an effect that is called detectable.
POWER = 0.8
#: How many corners of a frontier are kept for drawing.
MOST_CORNERS = 200


def shortfalls(
    stratified: Stratification, part: np.ndarray, good: np.ndarray
) -> Iterator[tuple[float, float | None]]:
    """For each code in ``part``, which says where each group belongs, with its standard error.

    A shortfall is how many more of them any rule on the strata would select in as many places.
    """
    table = stratified.table
    by_stratum = crosstab(part[table.z], stratified.stratum, table.mass)
    got = np.bincount(part[table.z], table.mass * good[table.y])
    for code, selected in enumerate(got):
        least, error = -_most(-by_stratum[code], by_stratum.sum(0), got.sum()), None
        if len(got) <= MOST_LEARNED:
            error = float(
                np.sqrt(DecisionScore(stratified, part == code, ~good).beyond_rule().variance)
            )
        yield float(max(round(least - selected, 6), 0.0)), error


def _most(members: np.ndarray, sizes: np.ndarray, places: float) -> float:
    """The most members that a rule on the strata can select in filling so many places."""
    return float(members @ best_rule(members / sizes, sizes, places))


def detectable(stratified: Stratification) -> tuple[float, int] | None:
    """The least Uni that the test would find four times in five, in bits and in people."""
    return min(_detectable_by_group(stratified), default=None)


def _detectable_by_group(stratified: Stratification) -> Iterator[tuple[float, int]]:
    table, decisions = stratified.table, main_decisions(stratified.table)
    if not table.y.any():
        return
    reach = (ndtri(1 - LEVEL / bonferroni_factor(stratified)) + ndtri(POWER)) ** 2
    for groups in bipartitions(table.z, table.mass, False):
        by_stratum = crosstab(groups[table.z].astype(np.int64), stratified.stratum, table.mass)
        others, members = by_stratum.sum(1)
        # Either side may be the favoured one. The nearer to the data is the one to be ruled out.
        sides = [DecisionScore(stratified, groups, side) for side in (decisions, ~decisions)]
        scores = [side.beyond_rule() for side in sides]
        nearer = int(scores[1].total > scores[0].total)
        contrast = sides[nearer]
        variance = max(scores[nearer].variance, contrast.covariance().variance)
        # Each person moved adds at most 1 to the variance: moved^2 = reach * (variance + moved).
        moved = int(np.ceil(reach / 2 + np.sqrt(reach**2 / 4 + reach * variance)))
        places = contrast.mass @ contrast.selected
        taken = _most(by_stratum[1], by_stratum.sum(0), places) + moved
        if taken <= min(members, places):
            shifted = np.array(
                [[others - places + taken, places - taken], [members - taken, taken]]
            )
            total = others + members
            yield float(unique_information(shifted / total, by_stratum / total).value), moved


def frontiers(
    stratified: Stratification, good: np.ndarray
) -> tuple[tuple[tuple[float, float], ...], ...]:
    """For each group, corners of the most that a rule can select of it for a rate of the rest."""
    table = stratified.table
    if not good.any() or table.z.max() >= MOST_LEARNED:
        return ()
    by_stratum, found = crosstab(table.z, stratified.stratum, table.mass), []
    for members in by_stratum:
        others = by_stratum.sum(0) - members
        order = np.argsort(others / (members + others), kind="stable")
        corners = np.column_stack([part[order].cumsum() / part.sum() for part in (others, members)])
        kept = np.unique(np.linspace(0, len(corners) - 1, MOST_CORNERS).round().astype(int))
        found.append(((0.0, 0.0), *map(tuple, corners[kept].tolist())))
    return tuple(found)
