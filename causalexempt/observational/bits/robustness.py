"""How far Uni depends on the strata, and whether the critical features give the group away."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalexempt.contrasts.sample import Sample
from causalexempt.errors import quoted
from causalexempt.information.shannon import bits, chance_information, joint
from causalexempt.observational.adjustment import MOST_LEARNED
from causalexempt.observational.bits import measures
from causalexempt.observational.bits.stratification import Decisions, Stratification

_GIVEN_AWAY = 0.7


def unique_within(table: Decisions, strata: np.ndarray, tolerance: float) -> float:
    return max(measures.unique_disparity(table.z, table.y, strata, table.mass, tolerance)[0], 0.0)


def sensitivity(
    stratified: Stratification, tolerance: float, rng: np.random.Generator
) -> dict[str, float]:
    """Uni with fewer strata, with more, and with a tossed coin among the critical features."""
    trials = {
        "coarser": (stratified.table, stratified.coarser),
        "finer": (stratified.table, stratified.learned.finer if stratified.learned else None),
        "placebo": _split_by_coin(*stratified.table.merged(stratified.stratum), rng),
    }
    return {
        name: unique_within(table, strata, tolerance)
        for name, (table, strata) in trials.items()
        if strata is not None and measures.is_solvable(table.z, table.y, strata)
    }


def _split_by_coin(
    table: Decisions, strata: np.ndarray, rng: np.random.Generator
) -> tuple[Decisions, np.ndarray]:
    people = table.sample.people
    heads = rng.binomial(people, 0.5)
    both = np.column_stack([heads, people - heads])
    index, side = np.nonzero(both)
    sample = Sample.of(both[index, side], (table.mass / people)[index], None)
    tossed = Decisions(table.z[index], table.y[index], sample, table.ordered)
    return tossed, joint(strata[index], side)


def giveaway_notes(
    stratified: Stratification, table: Decisions, frame: pd.DataFrame, critical: Sequence[str]
) -> list[str]:
    """A warning if the critical features all but identify the group."""
    if (share := _revealed(stratified.table, stratified.stratum)) < _GIVEN_AWAY:
        return []
    alone = [name for name in critical if _revealed(table, _coarse(frame[name])) >= _GIVEN_AWAY]
    return [
        f"The group is nearly given away by {quoted(alone or critical)}: the critical features "
        f"hold {share:.0%} of the information in it. Almost any disparity then counts as exempt, "
        "so the exemption itself needs defending."
    ]


def _coarse(column: pd.Series) -> np.ndarray:
    codes, levels = column.cat.codes.to_numpy().astype(np.int64), column.cat.categories
    if levels.dtype.kind in "iuf" and len(levels) > MOST_LEARNED:
        codes = codes * MOST_LEARNED // len(levels)
    return pd.factorize(codes)[0]


def _revealed(table: Decisions, strata: np.ndarray) -> float:
    """I(Z;X) / H(Z), less what chance would give."""
    chance = chance_information(int(table.z.max()) + 1, int(strata.max()) + 1, table.sample.size)
    known = measures.disparity(table.z, strata, table.mass) - chance
    return known / float(bits(np.bincount(table.z, table.mass) / table.mass.sum()))
