"""The least and the most bias over every SCM that gives a table, if the group has no causes.

A person's response type is their decision in each group. The table fixes only its margins.
docs/method.md has the proofs.
"""

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import bits
from causalexempt.information.unique import unique_information

MAX_TYPES = 2**12


class TooManyTypesError(CausalExemptError):
    """There are too many response types to list."""


def response_types(groups: int, decisions: int) -> np.ndarray:
    """Whether each type has each decision in each group: ``(type, group, decision)``."""
    if groups * np.log2(decisions) > np.log2(MAX_TYPES):
        raise TooManyTypesError(
            f"Bounds list each way to give {groups:,} groups one of {decisions:,} decisions, and "
            f"the limit is {MAX_TYPES:,} ways. Merge rare groups or decisions."
        )
    chosen = np.indices((decisions,) * groups).reshape(groups, -1).T
    return np.asarray(chosen[..., None] == np.arange(decisions))


def type_entropies(types: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """H(Y | type) for each type, as a last axis, where groups have these ``shares``."""
    return np.asarray(bits(np.einsum("tgd,...g->...td", types, shares), axis=-1))


def extremes(p_zy: np.ndarray, types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most flip rate, and the same for the total bias. All four are sharp."""
    shares = p_zy.sum(axis=1)
    rates = p_zy / shares[:, None]
    if len(rates) == 2:
        flips = np.array([1 - rates.min(axis=0).sum(), 2 - rates.sum(axis=0).max()]).clip(0, 1)
        return flips, flips * bits(shares)
    from scipy.optimize import linprog

    margins = {"A_eq": types.reshape(len(types), -1).T * 1.0, "b_eq": rates.ravel()}
    costs = 1.0 * (types.any(axis=1).sum(axis=1) > 1), type_entropies(types, shares)
    flips, totals = (
        np.array([sign * linprog(sign * cost, **margins).fun for sign in (1, -1)]).clip(0) + 0.0
        for cost in costs
    )
    return flips, totals


def erasure_bound(p_zx: np.ndarray, flip_rate: float) -> np.ndarray:
    """For two groups, Uni(Z : E | X_c), where E is Z for this share of people and else blank."""
    channel = np.array([[flip_rate, 0, 1 - flip_rate], [0, flip_rate, 1 - flip_rate]])
    return np.maximum(
        unique_information(p_zx.sum(-1, keepdims=True) * channel, p_zx, 1e-8).value, 0
    )
