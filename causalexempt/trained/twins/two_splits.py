"""M*_NE where the critical features share one latent, so that only two splits are left.

The other latents do not reach the critical features, so they belong in U_b. docs/method.md has
the proof.
"""

import numpy as np

from causalexempt.information.shannon import coded_equivocation, mutual_information
from causalexempt.information.solver.solve import certify

#: Past so many sets of groups that share a decision, the second split is bounded and not solved.
_MOST_SETS = 2**8


def decision_entropy(decisions: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> float:
    """H(Y | person), for each person's ``decisions`` in some worlds that have these ``chances``.

    With the critical features kept and the chances P(Z | X_c), it is the first split's value.
    With those features changed too and the chances P(Z), it is the total bias.
    """
    people = np.arange(len(decisions)).repeat(decisions.shape[1])
    codes = np.unique(decisions.ravel(), return_inverse=True)[1]
    mass = (weights[:, None] * chances).ravel()
    return max(float(coded_equivocation(codes, people, mass / mass.sum())), 0.0)


def second_split(
    decisions: np.ndarray, weights: np.ndarray, p_zx: np.ndarray, tolerance: float
) -> tuple[float, float]:
    """Bounds on Uni(Z : (Y, U) | X_c), from each person's decision in every group.

    Given all latents, a decision tells just the set of groups in which the person would get it.
    """
    shares = p_zx.sum(axis=1)
    sets, chances = _sets_of_groups(decisions, weights / weights.sum())
    p_zs = shares[:, None] * sets.T * chances
    if len(sets) <= _MOST_SETS:
        return certify(p_zs, p_zx, tolerance)
    total = mutual_information(p_zs)
    return max(total - mutual_information(p_zx), 0.0), total


def _sets_of_groups(decisions: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each set as a row of truth values, and the chance that it is one of a person's."""
    codes = np.unique(decisions, return_inverse=True)[1].reshape(decisions.shape)
    cells = np.unique(np.arange(len(codes))[:, None] * (codes.max() + 1) + codes)
    people, given = np.divmod(cells, codes.max() + 1)
    sets, places = np.unique(codes[people] == given[:, None], axis=0, return_inverse=True)
    return sets, np.bincount(places.ravel(), weights[people])
