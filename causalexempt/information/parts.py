"""Theorem 2: four measured quantities give all nine parts of the bias, on either path."""

import numpy as np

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
    total: float, visible: float, visible_non_exempt: float, non_exempt: float
) -> dict[str, float]:
    """Theorem 2's four parts, their sums, and Definition 6: masked bias is total less visible.

    Estimates that break the theorem's inequalities are moved onto them.
    """
    visible = min(max(visible, 0.0), total)
    non_exempt = min(max(non_exempt, 0.0), total)
    masked = total - visible
    unique = np.clip(visible_non_exempt, max(non_exempt - masked, 0), min(visible, non_exempt))
    measured = np.array([total, visible, unique, non_exempt])
    # Subtraction leaves dust of about 1e-16 where a part is really 0.
    parts = {name: float(measured @ weights) for name, weights in PARTS.items()}
    return {name: value if value > 1e-14 else 0.0 for name, value in parts.items()}
