"""M*_NE from enumerated worlds, or from a joint table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.checks import as_table, check_tolerance
from causalexempt.information.dit_bridge import Group, find_axes, from_dit, is_dit, regroup
from causalexempt.information.shannon import equivocation, mutual_information
from causalexempt.information.solver.presolve import merge_symbols
from causalexempt.information.splits import Minimum, SplitProblem
from causalexempt.information.worlds import Worlds, influences, is_function_of
from causalexempt.results.estimate import NonExemptBias, Split

# What a table built in float32 can be off by, relative to each entry.
_SLACK = 1e-5


def total_information(worlds: Worlds, output: np.ndarray, latents: Sequence[int]) -> float:
    """Definition 4: I(Z; (Y, U))."""
    return (
        mutual_information(worlds.table(output, [0], latents)) if 0 in influences(output) else 0.0
    )


def least_unique(
    worlds: Worlds,
    output: np.ndarray,
    critical: np.ndarray,
    latents: Sequence[int],
    total: float,
    tol: float,
) -> Minimum:
    """M*_NE over the splits of ``latents``. Only those that change both Y and X_c are searched."""
    behind_output, behind_critical = influences(output), influences(critical)
    if total == 0 or 0 not in behind_critical:
        return Minimum(total, total, ())
    shared = [latent for latent in latents if latent in behind_output & behind_critical]
    apart = [latent for latent in worlds.latents if latent not in behind_critical]
    if is_function_of(output, critical, apart):
        return Minimum(0.0, 0.0, tuple(shared))
    rest = [latent for latent in latents if latent not in shared]
    problem = SplitProblem(
        worlds.table(output, [0, *shared], rest), worlds.table(critical, [0, *shared])
    )
    found = problem.minimum(tol)
    return replace(found, u_a=tuple(shared[axis - 1] for axis in found.u_a))


def non_exempt_bias(
    joint: Any,
    *,
    protected: Group,
    latents: Group,
    critical: Group,
    output: Group,
    tol: float = 1e-6,
) -> NonExemptBias:
    """Non-exempt bias, in bits, from a joint distribution (Dutta et al., Definition 7).

    ``M*_NE = min Uni((Z, U_a) : (Y, U_b) | X_c)``, over the splits of the latents into U_a and U_b.

    Parameters
    ----------
    joint : array-like or dit.Distribution
        A probability table, whose variables are named by axis, or a ``dit.Distribution``.
    protected : int, str or list
        The variable or variables that form the groups, Z.
    latents : int, str or list
        The latents. Each is split on its own, and they must be independent of each other and of the
        protected variables.
    critical : int, str or list
        The features that the business needs, X_c. The list may be empty.
    output : int, str or list
        The decision, Y.
    tol : float, default=1e-6
        How far apart the proven bounds may be, in bits.

    Returns
    -------
    NonExemptBias
        ``value`` between the proven ``lower`` and ``upper``, and the ``split`` that attains it.

    Raises
    ------
    CausalExemptError
        If ``joint`` is not a probability table, a variable is unknown, or a latent is not
        independent.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 7.

    Examples
    --------
    >>> import causalexempt as ce
    >>> import numpy as np
    >>> joint = np.zeros((2, 2, 2))
    >>> for z, u in np.ndindex(2, 2):
    ...     joint[z, u, z ^ u] = 0.25
    >>> ce.non_exempt_bias(joint, protected=0, latents=1, critical=1, output=2).value
    1.0
    """
    tol = check_tolerance(tol)
    names = [str(name) for name in joint.dims] if is_dit(joint) else []
    table = from_dit(joint) if names else as_table(joint, "joint")
    roles = {"protected": protected, "latents": latents, "critical": critical, "output": output}
    z, u, x, y = (find_axes(group, names, table.ndim, role) for role, group in roles.items())
    if not z or not y:
        raise CausalExemptError("protected and output must each name at least one variable.")
    labels: list[Any] = [names[axis] if names else axis for axis in u]
    to_output, to_critical = (regroup(table, names, [z, *u, last]) for last in (y, x))
    causes = to_output.sum(-1)
    _check_independent(causes, labels)

    axes = range(1, len(u) + 1)
    shared = [i for i in axes if _matters(to_output, i) and _matters(to_critical, i)]
    rest = [i for i in axes if i not in shared]
    shape = [causes.shape[axis] for axis in (0, *shared)]
    revealed = to_output.transpose(0, *shared, *rest, -1).reshape(int(np.prod(shape)), -1)
    problem = SplitProblem(
        merge_symbols(revealed).reshape(*shape, -1), to_critical.sum(tuple(rest))
    )
    found = problem.minimum(tol / 2)
    u_a = [shared[axis - 1] for axis in found.u_a]
    return NonExemptBias(
        lower=found.lower,
        upper=found.upper,
        converged=found.upper - found.lower <= tol,
        split=Split(
            tuple(labels[i - 1] for i in u_a), tuple(labels[i - 1] for i in axes if i not in u_a)
        ),
        method="exact",
        notes=_notes({"output": to_output, "critical features": to_critical}.items()),
        estimates={"value": Bracket.between(found.lower, found.upper)},
    )


def _check_independent(causes: np.ndarray, labels: list[Any]) -> None:
    """Check each latent against the protected variables and the latents before it."""
    for axis, label in enumerate(labels, 1):
        pair = causes.sum(tuple(range(axis + 1, causes.ndim))).reshape(-1, causes.shape[axis])
        product = np.outer(pair.sum(1), pair.sum(0))
        if not np.allclose(pair, product, rtol=_SLACK, atol=1e-12):
            raise CausalExemptError(
                f"The latent {label!r} is not independent of the protected variables and the other "
                "latents, as the measure needs. List only independent sources of noise."
            )


def _matters(table: np.ndarray, axis: int) -> bool:
    """Whether a latent changes the distribution of the last axis, given all the other causes."""
    share = table.sum(tuple(other for other in range(table.ndim) if other != axis), keepdims=True)
    return not np.allclose(table, share * table.sum(axis, keepdims=True), rtol=1e-12, atol=0)


def _notes(tables: Iterable[tuple[str, np.ndarray]]) -> tuple[str, ...]:
    return tuple(
        f"The protected variables and the latents do not determine the {role}. What is left is "
        "averaged out as honest chance, so it cannot count as a mask."
        for role, table in tables
        if equivocation(table.reshape(-1, table.shape[-1]).T) > 1e-9
    )
