"""How strong the critical features are, on the scale on which a gap's robustness is given."""

from collections.abc import Iterator, Sequence

import numpy as np

from causalexempt.contrasts.balance import Balance
from causalexempt.contrasts.features import Feature
from causalexempt.contrasts.findings import robustness_value
from causalexempt.contrasts.study import Study
from causalexempt.results.frames import Rows
from causalexempt.results.gaps import TOGETHER, TableGap

_MOST_GROUPS, _MOST_ROWS = 5, 2**15


def strengths(
    study: Study, features: Sequence[Feature], values: np.ndarray | None, gaps: Sequence[TableGap]
) -> Rows:
    """For the largest groups that have a robustness, a row for each critical feature."""
    rows = [row for row in gaps if row.robustness > 0 and study.probabilities is None]
    largest = sorted(rows, key=lambda row: (not row.found, -row.size))[:_MOST_GROUPS]
    records = [
        ((*row.levels, name), own | {"robustness": row.robustness})
        for row in rows
        if values is not None and row in largest
        for name, own in _of_group(study, features, values, study.groups.index(row.levels))
    ]
    return Rows((*study.roles.protected, "feature"), tuple(records))


def _of_group(
    study: Study, features: Sequence[Feature], values: np.ndarray, group: int
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each feature's partial R^2 given the others, by least squares (Cinelli and Hazlett, 2020)."""
    rows = np.flatnonzero(np.isin(study.z, [group, study.reference]))
    if len(rows) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(study.seed).choice(rows, _MOST_ROWS, replace=False))
    sample, targets = study.sample.rows(rows), (1.0 * values[rows], 1.0 * (study.z[rows] == group))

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
