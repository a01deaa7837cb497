"""How far Uni depends on the strata, and whether the critical features give the group away."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalexempt.errors import quoted
from causalexempt.information.shannon import bits
from causalexempt.observational import measures
from causalexempt.observational.matching import Decisions, Matching
from causalexempt.observational.sparsity import chance_information

_GIVEN_AWAY = 0.7
_BINS = 20


def unique_within(table: Decisions, strata: np.ndarray, tolerance: float) -> float:
    return max(measures.unique_disparity(table.z, table.y, strata, table.people, tolerance)[0], 0.0)


def split_by_coin(matching: Matching, rng: np.random.Generator) -> tuple[Decisions, np.ndarray]:
    """The table and its exact strata once a tossed coin is a critical feature too."""
    heads = rng.binomial(matching.table.people, 0.5)
    both = np.column_stack([heads, matching.table.people - heads])
    index, side = np.nonzero(both)
    strata = measures.joint(matching.stratum[index], side)
    return matching.table.rows(index, both[index, side]), strata


def proxy_notes(
    matching: Matching, table: Decisions, frame: pd.DataFrame, critical: Sequence[str]
) -> list[str]:
    """A warning if the critical features all but identify the group."""
    if (share := _revealed(matching.table, matching.stratum)) < _GIVEN_AWAY:
        return []
    alone = [name for name in critical if _revealed(table, _coarse(frame[name])) >= _GIVEN_AWAY]
    return [
        f"The group is nearly given away by {quoted(alone or critical)}: the critical features "
        f"hold {share:.0%} of the information in it. Almost any disparity then counts as exempt, "
        "so the exemption itself needs defending."
    ]


def _coarse(column: pd.Series) -> np.ndarray:
    codes, levels = column.cat.codes.to_numpy().astype(np.int64), column.cat.categories
    if levels.dtype.kind in "iuf" and len(levels) > _BINS:
        codes = codes * _BINS // len(levels)
    return pd.factorize(codes)[0]


def _revealed(table: Decisions, strata: np.ndarray) -> float:
    """I(Z;X) / H(Z), less what chance would give."""
    people = int(table.people.sum())
    chance = chance_information(int(table.z.max()) + 1, int(strata.max()) + 1, people)
    known = measures.disparity(table.z, strata, table.people) - chance
    return known / float(bits(np.bincount(table.z, table.people) / people))
