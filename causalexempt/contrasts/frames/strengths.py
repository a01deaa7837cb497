"""How strong the critical features are, on the scale on which a gap's robustness is given."""

from collections.abc import Iterator, Sequence

import numpy as np

from causalexempt.contrasts.balancing.balance import Balance
from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.frames.findings import robustness_value
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.estimates.gaps import TOGETHER, Gap
from causalexempt.estimates.table import Estimates

_MOST_GROUPS, _MOST_ROWS = 5, 2**15


def strengths(
    grouped: GroupedTable,
    features: Sequence[Feature],
    values: np.ndarray | None,
    gaps: Sequence[Gap],
) -> Estimates:
    """For the largest groups that have a robustness, a row for each critical feature."""
    rows = [row for row in gaps if row.robustness > 0 and grouped.probabilities is None]
    largest = sorted(rows, key=lambda row: (not row.found, -row.size))[:_MOST_GROUPS]
    records = [
        ((*row.levels, name), own | {"robustness": row.robustness})
        for row in rows
        if values is not None and row in largest
        for name, own in _of_group(grouped, features, values, grouped.groups.index(row.levels))
    ]
    return Estimates((*grouped.roles.protected, "feature"), tuple(records))


def _of_group(
    grouped: GroupedTable, features: Sequence[Feature], values: np.ndarray, group: int
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each feature's partial R^2 given the others, by least squares (Cinelli and Hazlett, 2020)."""
    rows = np.flatnonzero(np.isin(grouped.z, [group, grouped.reference]))
    if len(rows) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(grouped.seed).choice(rows, _MOST_ROWS, replace=False))
    sample, targets = (
        grouped.sample.rows(rows),
        (1.0 * values[rows], 1.0 * (grouped.z[rows] == group)),
    )

    def left(*without: str) -> np.ndarray:
        """What is left of the outcome, given the group too, and of the group."""
        balance = Balance([own for own in features if own.name not in without], rows, sample)
        y, z = map(balance.residual, targets)
        y = y - z * (sample.mass @ (y * z)) / max(sample.mass @ z**2, 1e-300)
        return np.array([sample.mass @ y**2, sample.mass @ z**2]) * balance.inflation

    whole, every = left(), [own.name for own in features]
    # Features that stand in for each other look weak one at a time.
    sets = {name: [name] for name in every} | ({TOGETHER: every} if len(every) > 1 else {})
    for name, chosen in sets.items():
        outcome, member = (
            (1 - whole / np.maximum(left(*chosen), 1e-300)).clip(0, 1 - 1e-12).tolist()
        )
        # The share of both that would bias the gap as much as these two do.
        strength = robustness_value(outcome * member / (1 - member))
        yield name, {"outcome": outcome, "group": member, "strength": strength}
