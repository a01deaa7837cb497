"""Unique information, from the two pair tables that it depends on."""

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.errors import check_known
from causalexempt.information.checks import as_pair_tables, check_tolerance
from causalexempt.information.dit_bridge import cone_unique
from causalexempt.information.solver.solve import certify, certify_batch
from causalexempt.results.information import UniqueInformation

__all__ = ["certify", "certify_batch", "unique_information"]

_SOLVERS = ("auto", "newton", "scaling", "dit")


def unique_information(
    p_ta: ArrayLike, p_tb: ArrayLike, tol: float = 1e-6, *, solver: str = "auto"
) -> UniqueInformation:
    """What A tells about T that B does not, in bits, between proven bounds.

    ``Uni(T : A | B)`` is the least ``I_Q(T; A | B)`` over all ``Q(t, a, b)`` with the two given
    marginals.

    Parameters
    ----------
    p_ta, p_tb : array-like
        Joint tables ``p[..., t, a]`` and ``p[..., t, b]`` that agree about T. Leading axes are a
        batch, and broadcast.
    tol : float, default=1e-6
        How far apart the bounds may be, in bits.
    solver : {"auto", "newton", "scaling", "dit"}, default="auto"
        ``"newton"`` and ``"scaling"`` use only that method on whatever presolve leaves, and
        ``"auto"`` chooses between them. ``"dit"`` gives the value of dit's cone program beside our
        bounds, and needs the ``dit`` extra.

    Returns
    -------
    UniqueInformation
        ``value``, ``lower``, ``upper`` and ``converged``. For a batch they are arrays.

    Raises
    ------
    CausalExemptError
        If either is not a probability table, or they disagree about T.

    References
    ----------
    Bertschinger, Rauh, Olbrich, Jost and Ay (2014), "Quantifying Unique Information".

    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 1.

    Examples
    --------
    A copies a fair bit, and B erases it half of the time:

    >>> import causalexempt as ce
    >>> ce.unique_information([[0.5, 0], [0, 0.5]], [[0.25, 0.25, 0], [0, 0.25, 0.25]]).value
    0.5
    """
    check_known([solver], _SOLVERS, kind="solver", argument="solver")
    tol = check_tolerance(tol)
    first, second = as_pair_tables(p_ta, p_tb)
    batch = first.shape[:-2]
    first, second = first.reshape(-1, *first.shape[-2:]), second.reshape(-1, *second.shape[-2:])

    lower, upper = certify_batch(first, second, tol, solver="auto" if solver == "dit" else solver)
    converged = upper - lower <= tol
    value = np.where(converged & (lower == 0), 0.0, (lower + upper) / 2)
    notes = []
    if not converged.all():
        notes.append(
            f"The solver stopped short of tol={tol:g}: the bounds hold, but are up to "
            f"{(upper - lower).max():.2g} bits apart."
        )
    if solver == "dit":
        value = np.array([cone_unique(*pair) for pair in zip(first, second, strict=True)])
        outside = np.maximum(lower - value, value - upper).clip(0.0)
        converged &= outside <= tol
        notes.append(
            "The value is dit's, which is not certified. The bounds are ours, and the value lies "
            + (f"up to {outside.max():.2g} bits outside them." if outside.any() else "within them.")
        )

    for array in (value, lower, upper, converged):
        array.flags.writeable = False
    return UniqueInformation(
        value=value.reshape(batch) if batch else value.item(),
        lower=lower.reshape(batch) if batch else lower.item(),
        upper=upper.reshape(batch) if batch else upper.item(),
        converged=converged.reshape(batch) if batch else converged.item(),
        notes=tuple(notes),
    )
