"""Whether a table has enough people in each cell for its frequencies to mean anything."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.observational.roles import Roles
from causalexempt.tables.cells import Cells, joint_codes
from causalexempt.tables.options import option

_FEWEST_PEOPLE = 5
# With this few values, a small table is merely noisy, and coarser cells would not help.
_FEW_VALUES = 10
_MANY_VALUES = 50
_CHANCE_BITS = 0.01
_CHANCE_SHARE = 0.1
_MOST_DECISIONS = 20


def chance_information(groups: int, strata: int, people: int) -> float:
    """(G - 1)(K - 1) / (2 N ln 2): what K strata of pure noise seem to reveal of G groups.

    This is the mean of the G statistic under independence, in bits per person.
    """
    return (groups - 1) * (strata - 1) / (2 * people * math.log(2))


def check_is_decision(cells: Cells, output: str) -> None:
    """Refuse an output that is a score, because its exact values identify people."""
    levels = cells.frame[output].cat.categories
    rare_fractions = (
        levels.dtype.kind == "f"
        and len(levels) > 2
        and cells.people.sum() < _FEWEST_PEOPLE * len(levels)
    )
    if levels.dtype.kind in "iuf" and (len(levels) > _MOST_DECISIONS or rare_fractions):
        raise CausalExemptError(
            f"Output {output!r} is a score with {len(levels):,} distinct values. Exact scores all "
            "but identify people, and so their group, however they were made. Give the cut that "
            f"decides with {option('threshold')}, or bands with {option('bins')}; if they are "
            f"codes, use {option('as_text')}."
        )


def thin_roles(cells: Cells, roles: Roles) -> Iterator[str]:
    """Yield a sentence if the groups, or the decisions, spread the people too thinly."""
    people = int(cells.people.sum())
    for names in (roles.protected, (roles.output,)):
        count = int(joint_codes(cells.frame, names).max()) + 1
        if count > _FEW_VALUES and people < _FEWEST_PEOPLE * count:
            yield f"{_spread(names, people, count)}, so chance alone would look like a disparity."


def sparse_strata(
    names: Sequence[str], z: np.ndarray, x: np.ndarray, people: int, visible: float
) -> str | None:
    """Say how thinly the strata ``x`` spread the people, if it is too thinly."""
    groups, count = int(z.max()) + 1, int(x.max()) + 1
    # One contrast between groups is enough to do the harm, so chance is reckoned for two.
    tolerated = max(_CHANCE_BITS if count <= _MANY_VALUES else 0.0, _CHANCE_SHARE * visible, 1e-3)
    thin = chance_information(2, count, people) > tolerated
    thin = thin or people < _FEWEST_PEOPLE * count * groups
    nearly_empty = count > 1 and people < _FEWEST_PEOPLE * count
    return _spread(names, people, count) if nearly_empty or (count > _FEW_VALUES and thin) else None


def _spread(names: Sequence[str], people: int, count: int) -> str:
    return f"The {people:,} people fall into {count:,} cells of {quoted(names)}"
