"""Unique information, from the two pair tables that it depends on."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.information.dit_bridge import cone_unique
from causalexempt.information.shannon import (
    FLOAT32_SLACK,
    as_weights,
    check_size,
    check_tolerance,
    first_index,
    normalised,
)
from causalexempt.information.solver.solve import certify_batch
from causalexempt.results.information import UniqueInformation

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
    first, second = _as_pair_tables(p_ta, p_tb)
    batch = first.shape[:-2]
    first = first.reshape(-1, *first.shape[-2:])
    second = second.reshape(-1, *second.shape[-2:])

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
        value = np.array(list(map(cone_unique, first, second)))
        outside = np.maximum(lower - value, value - upper).clip(0.0)
        converged &= outside <= tol
        notes.append(
            "The value is dit's, which is not certified. The bounds are ours, and the value lies "
            + (f"up to {outside.max():.2g} bits outside them." if outside.any() else "within them.")
        )

    def shaped(array: np.ndarray) -> Any:
        array.flags.writeable = False
        if batch:
            return array.reshape(batch)
        return array.item()

    return UniqueInformation(
        value=shaped(value),
        lower=shaped(lower),
        upper=shaped(upper),
        converged=shaped(converged),
        notes=tuple(notes),
    )


def _as_pair_tables(p_ta: ArrayLike, p_tb: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return ``p[..., t, a]`` and ``p[..., t, b]`` with one batch shape and one marginal of T."""
    first = _as_pair_table(p_ta, "p_ta")
    second = _as_pair_table(p_tb, "p_tb")
    if first.shape[-2] != second.shape[-2]:
        raise CausalExemptError(
            f"p_ta has {first.shape[-2]} symbols of T but p_tb has {second.shape[-2]}. T runs "
            "along the rows of both tables (the last axis but one): is one of them transposed?"
        )
    try:
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    except ValueError:
        raise CausalExemptError(
            f"The batch axes of p_ta {first.shape[:-2]} and of p_tb {second.shape[:-2]} do not "
            "broadcast. Give both the same leading axes, or give one of them none."
        ) from None
    check_size(batch + first.shape[-2:], "p_ta")
    check_size(batch + second.shape[-2:], "p_tb")

    from_a = first.sum(-1, keepdims=True)
    from_b = second.sum(-1, keepdims=True)
    apart = abs(from_a - from_b)[..., 0]
    if apart.max() > FLOAT32_SLACK:
        *table, symbol = first_index(apart == apart.max())
        within = f" of table {table}" if table else ""
        raise CausalExemptError(
            f"p_ta and p_tb disagree about T: the sums of row {symbol}{within} differ by "
            f"{apart.max():.3g}. Both must be marginals of one joint distribution, with T along "
            "the rows."
        )
    # Within the slack, p_ta's marginal stands, except for symbols that p_tb does not have.
    first = first * (from_b > 0)
    first /= first.sum((-2, -1), keepdims=True)
    from_a = first.sum(-1, keepdims=True)
    return first, second / np.where(from_b > 0, from_b, 1.0) * from_a


def _as_pair_table(array: ArrayLike, name: str) -> np.ndarray:
    table = as_weights(array, name)
    if table.ndim < 2:
        raise CausalExemptError(
            f"{name} needs at least 2 axes, but its shape is {table.shape}. Pass a joint table "
            "with a row for each symbol of T; any axes before those two are a batch."
        )
    return normalised(table, name, 2)
