"""Theorem 2: four measured quantities give all nine parts of the bias, on either path."""

import numpy as np
from numpy.typing import ArrayLike

MEASURED = ("total", "visible", "visible_non_exempt", "non_exempt")
EFFECTS = ("cci", "path_specific", "flip_rate")

# Each part as a combination of the measured quantities.
PARTS = {
    "total": (1, 0, 0, 0),
    "visible": (0, 1, 0, 0),
    "masked": (1, -1, 0, 0),
    "exempt": (1, 0, 0, -1),
    "non_exempt": (0, 0, 0, 1),
    "visible_exempt": (0, 1, -1, 0),
    "visible_non_exempt": (0, 0, 1, 0),
    "masked_exempt": (1, -1, 1, -1),
    "masked_non_exempt": (0, 0, -1, 1),
}


def decompose(
    total: ArrayLike, visible: ArrayLike, visible_non_exempt: ArrayLike, non_exempt: ArrayLike
) -> dict[str, np.ndarray]:
    """Theorem 2's four parts, their sums, and Definition 6: masked bias is total less visible.

    Estimates that break the theorem's inequalities are moved onto them. Each may be an array.
    """
    visible = np.clip(visible, 0, total)
    non_exempt = np.clip(non_exempt, 0, total)
    least = np.maximum(non_exempt + visible - total, 0)
    unique = np.clip(visible_non_exempt, least, np.minimum(visible, non_exempt))
    parts = np.inner([*PARTS.values()], np.stack([total, visible, unique, non_exempt], -1))
    # Subtraction leaves dust of about 1e-16 where a part is really 0.
    return dict(zip(PARTS, parts * (parts > 1e-14) + 0.0, strict=True))
