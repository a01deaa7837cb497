"""Whether a table has enough people in each cell for its frequencies to mean anything."""

from collections.abc import Sequence

import numpy as np

from causalexempt.errors import quoted
from causalexempt.information.shannon import chance_information
from causalexempt.tables.cells import Cells

FEWEST_PEOPLE = 5
# With this few values, a small table is merely noisy, and coarser cells would not help.
FEW_VALUES = 10
_MANY_VALUES = 50
_CHANCE_BITS = 0.01
_MOST_DECISIONS = 20


def is_score(cells: Cells, output: str) -> bool:
    """Whether its exact values all but identify people, and so their group."""
    levels = cells.frame[output].cat.categories
    rare_fractions = (
        levels.dtype.kind == "f"
        and len(levels) > 2
        and cells.people.sum() < FEWEST_PEOPLE * len(levels)
    )
    return levels.dtype.kind in "iuf" and (len(levels) > _MOST_DECISIONS or rare_fractions)


def thin_role(names: Sequence[str], count: int, people: int) -> str | None:
    """A sentence if so many groups, or decisions, spread the people too thinly."""
    if count <= FEW_VALUES or people >= FEWEST_PEOPLE * count:
        return None
    return f"{_spread(names, people, count)}, so chance alone would look like a disparity."


def sparse_strata(
    names: Sequence[str], groups: int, x: np.ndarray, people: int, visible: float
) -> str | None:
    """Say how thinly the strata ``x`` spread the people, if it is too thinly."""
    count = int(x.max()) + 1
    # One contrast between groups is enough to do the harm, so chance is reckoned for two.
    tolerated = max(_CHANCE_BITS if count <= _MANY_VALUES else _CHANCE_BITS / 10, visible / 10)
    thin = chance_information(2, count, people) > tolerated
    thin = thin or people < FEWEST_PEOPLE * count * groups
    nearly_empty = count > 1 and people < FEWEST_PEOPLE * count
    return _spread(names, people, count) if nearly_empty or (count > FEW_VALUES and thin) else None


def _spread(names: Sequence[str], people: int, count: int) -> str:
    return f"The {people:,} people fall into {count:,} cells of {quoted(names)}"
