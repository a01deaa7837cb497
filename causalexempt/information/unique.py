"""Unique information, from the two pair tables that it depends on."""

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.information.checks import as_pair_tables, check_tolerance
from causalexempt.information.solve import certify, certify_batch
from causalexempt.results.information import UniqueInformation

__all__ = ["certify", "certify_batch", "unique_information"]


def unique_information(
    p_ta: ArrayLike, p_tb: ArrayLike, tol: float = 1e-6, *, solver: str = "auto"
) -> UniqueInformation:
    tol = check_tolerance(tol)
    first, second = as_pair_tables(p_ta, p_tb)
    batch = first.shape[:-2]
    lower, upper = certify_batch(
        first.reshape(-1, *first.shape[-2:]), second.reshape(-1, *second.shape[-2:]), tol
    )
    value = np.where(lower > 0, (lower + upper) / 2, 0.0)
    fields = [
        x.reshape(batch) if batch else x.item() for x in (value, lower, upper, upper - lower <= tol)
    ]
    return UniqueInformation(
        value=fields[0], lower=fields[1], upper=fields[2], converged=fields[3], _uncertainty={}
    )
