"""M*_NE from enumerated worlds, or from a joint table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.dit_bridge import Group, NamedTable
from causalexempt.information.responses import tabulate
from causalexempt.information.shannon import (
    FLOAT32_SLACK,
    check_tolerance,
    equivocation,
    mutual_information,
)
from causalexempt.information.solver.solve import merge_symbols
from causalexempt.information.splits import LeastSplit, SplitTables
from causalexempt.results.estimate import NonExemptBias, Split


@dataclass(frozen=True)
class Worlds:
    """Independent causes: the group Z, then each latent.

    A variable is an integer array with an axis for each cause, holding its symbol in each world.
    Causes are named by their axis, so Z is 0 and the latents count from 1.
    """

    marginals: Sequence[np.ndarray]

    @property
    def latents(self) -> range:
        return range(1, len(self.marginals))

    def weights(self, causes: Sequence[int]) -> np.ndarray:
        """The joint probability of some causes, flattened."""
        return reduce(np.multiply.outer, (self.marginals[c] for c in causes), np.ones(1)).ravel()

    def table(
        self, variable: np.ndarray, target: Sequence[int], revealed: Sequence[int] = ()
    ) -> np.ndarray:
        """The table ``p[*target, symbol]``, where a symbol is the variable with ``revealed``.

        Symbols that say the same about the target are merged. Other causes are summed out.
        """
        active = influences(variable)
        revealed = [cause for cause in revealed if cause in active]
        hidden = sorted(active - {*target, *revealed})
        order = [*revealed, *target, *hidden]
        idle = [cause for cause in range(variable.ndim) if cause not in order]
        symbols = variable.transpose(idle + order)[(0,) * len(idle)]
        weights = [self.weights(causes) for causes in (revealed, target, hidden)]
        table = tabulate(symbols.reshape(*map(len, weights)), *weights)
        return table.reshape(*(len(self.marginals[cause]) for cause in target), -1)


def influences(variable: np.ndarray) -> set[int]:
    """The causes that change the variable, alone, for some setting of the others."""
    causes = set()
    for axis, size in enumerate(variable.shape):
        folded = variable.reshape(prod(variable.shape[:axis]), size, -1)
        if (folded[:, 1:] != folded[:, :1]).any():
            causes.add(axis)
    return causes


def _is_function_of(variable: np.ndarray, other: np.ndarray, causes: list[int]) -> bool:
    """Whether the variable is determined by ``other``, and by all but the ``causes`` of that."""
    order = [*causes, *(axis for axis in range(variable.ndim) if axis not in causes)]
    shape = prod(variable.shape[axis] for axis in causes), -1
    rows, keys = (array.transpose(order).reshape(shape) for array in (variable, other))
    _, first, key = np.unique(keys[:, 0], return_index=True, return_inverse=True)
    return np.array_equal(rows, rows[first[key]])


def total_information(worlds: Worlds, output: np.ndarray, latents: Sequence[int]) -> float:
    """Definition 4: I(Z; (Y, U))."""
    if 0 not in influences(output):
        return 0.0
    return mutual_information(worlds.table(output, [0], latents))


def least_unique(
    worlds: Worlds,
    output: np.ndarray,
    critical: np.ndarray,
    latents: Sequence[int],
    total: float,
    tol: float,
) -> LeastSplit:
    """M*_NE over the splits of ``latents``. Only those that change both Y and X_c are searched."""
    critical_causes = influences(critical)
    if total == 0 or 0 not in critical_causes:
        return LeastSplit(total, total, ())
    common_causes = influences(output) & critical_causes
    shared = [latent for latent in latents if latent in common_causes]
    if _is_function_of(output, critical, sorted(critical_causes)):
        return LeastSplit(0.0, 0.0, tuple(shared))
    rest = [latent for latent in latents if latent not in shared]
    target = [0, *shared]
    tables = SplitTables(worlds.table(output, target, rest), worlds.table(critical, target))
    return tables.minimum(tol, shared)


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
    variables = NamedTable(joint, "joint")
    z = variables.axes(protected, "protected")
    u = variables.axes(latents, "latents")
    x = variables.axes(critical, "critical")
    y = variables.axes(output, "output")
    if not z or not y:
        raise CausalExemptError("protected and output must each name at least one variable.")
    labels: Any = [str(variables.names[axis]) for axis in u] if variables.names else u
    to_output = variables.regrouped([z, *u, y])
    to_critical = variables.regrouped([z, *u, x])
    _check_independent(to_output.sum(-1), labels)

    axes = range(1, len(u) + 1)
    shared = [axis for axis in axes if _matters(to_output, axis) and _matters(to_critical, axis)]
    rest = tuple(axis for axis in axes if axis not in shared)
    critical_table = to_critical.sum(rest)
    shape = critical_table.shape[:-1]
    revealed = merge_symbols(to_output.transpose(0, *shared, *rest, -1).reshape(prod(shape), -1))
    tables = SplitTables(revealed.reshape(*shape, -1), critical_table)
    lower, upper, u_a = tables.minimum(tol / 2, [labels[axis - 1] for axis in shared])
    notes = (
        f"The protected variables and the latents do not determine the {role}. What is left is "
        "averaged out as honest chance, so it cannot count as a mask."
        for role, table in [("output", to_output), ("critical features", to_critical)]
        if equivocation(table.reshape(-1, table.shape[-1]).T) > 1e-9
    )
    return NonExemptBias(
        lower=lower,
        upper=upper,
        converged=upper - lower <= tol,
        split=Split(u_a, tuple(label for label in labels if label not in u_a)),
        method="exact",
        notes=tuple(notes),
        estimates={"value": Bracket.between(lower, upper)},
    )


def _check_independent(causes: np.ndarray, labels: Sequence[Any]) -> None:
    """Check each latent against the protected variables and the latents before it."""
    for axis, label in enumerate(labels, 1):
        pair = causes.sum(tuple(range(axis + 1, causes.ndim))).reshape(-1, causes.shape[axis])
        product = np.outer(pair.sum(1), pair.sum(0))
        if not np.allclose(pair, product, rtol=FLOAT32_SLACK, atol=1e-12):
            raise CausalExemptError(
                f"The latent {label!r} is not independent of the protected variables and the other "
                "latents, as the measure needs. List only independent sources of noise."
            )


def _matters(table: np.ndarray, axis: int) -> bool:
    """Whether a latent changes the distribution of the last axis, given all the other causes."""
    share = table.sum(tuple(other for other in range(table.ndim) if other != axis), keepdims=True)
    return not np.allclose(table, share * table.sum(axis, keepdims=True), rtol=1e-12, atol=0)
