"""Keeping back the figures of a few people, so that no total gives them away."""

from dataclasses import replace

import numpy as np

from causalexempt.contrasts.outcomes import coded
from causalexempt.errors import CausalExemptError, Caveat, option, quoted
from causalexempt.estimates.contrast import Levels, Names, group_name
from causalexempt.tables.cells import Cells


def without_small_groups(
    cells: Cells, protected: Names, min_group: int
) -> tuple[Cells, dict[Levels, int]]:
    """The other groups' people, and the size of each group that is left out."""
    if not protected:
        return cells, {}
    codes, groups = coded(cells, protected)
    dropped = cells.left_out[[*protected]].dropna().drop_duplicates().itertuples(False, None)
    if lost := [group_name(levels) for levels in dropped if levels not in groups]:
        note = f"Everyone of {quoted(lost)} lacks a value, so bias against them is not tested."
        cells = replace(cells, notes=(*cells.notes, Caveat(note)))
    sizes = np.bincount(codes, cells.people).astype(int)
    is_small = sizes < min_group
    if not is_small.any():
        return cells, {}
    withheld = {groups[place]: int(sizes[place]) for place in np.flatnonzero(is_small)}
    finding = f"Under {min_group} people are in each of {quoted(map(group_name, withheld))}"
    if np.count_nonzero(~is_small) < 2:
        raise CausalExemptError(
            f"{finding}, which leaves no two groups in {quoted(protected)} whose figures may be "
            f"shown. Merge groups, cut numbers into bands, or lower {option('min_group')}."
        )
    note = (
        f"{finding}. So those {sum(withheld.values()):,} are in no figure and no total, and bias "
        f"against them is not tested. See {option('min_group')}."
    )
    kept = cells.rows(np.flatnonzero(~is_small[codes]))
    return replace(kept, notes=(*cells.notes, note)), withheld


def hidden_cells(sizes: np.ndarray, min_group: int) -> np.ndarray:
    """By slice and group, as ``sizes`` are, those that get no figures.

    A group's total less its other slices would give a small one back. So where it has too few
    people hidden, its smallest other slice is too: complementary suppression (Cox, 1980).
    """
    hidden = (sizes > 0) & (sizes < min_group)
    for group, column in enumerate(sizes.T):
        if 0 < column @ hidden[:, group] < min_group:
            shown = np.flatnonzero(~hidden[:, group] & (column > 0))
            hidden[shown[column[shown].argsort(kind="stable")[:1]], group] = True
    return hidden
