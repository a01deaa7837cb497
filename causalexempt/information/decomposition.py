"""The partial information decomposition of Bertschinger, Rauh, Olbrich, Jost and Ay."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError, as_list
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.dit_bridge import Group, NamedTable
from causalexempt.information.shannon import as_table, equivocation, is_dit
from causalexempt.information.solver.solve import ZERO
from causalexempt.information.unique import unique_information
from causalexempt.results.information import Decomposition


def pid(
    pmf: Any,
    tol: float = 1e-6,
    *,
    solver: str = "auto",
    target: Group | None = None,
    sources: Sequence[Group] | None = None,
) -> Decomposition:
    """Decompose what two sources A and B tell about a target T, ``I(T; A, B)``, in bits.

    The parts are what only A tells, what only B tells, what both do, and what needs both:
    ``unique_a = Uni(T : A | B)``, ``redundant = I(T; A) - unique_a``,
    ``unique_b = I(T; B) - redundant`` and ``synergy = I(T; A | B) - unique_a``.

    Parameters
    ----------
    pmf : array-like or dit.Distribution
        A table ``pmf[t, a, b]``, or a ``dit.Distribution`` in dit's order: A, B and then T.
    tol : float, default=1e-6
        How far apart the bounds on the unique information may be, in bits.
    solver : {"auto", "newton", "scaling", "dit"}, default="auto"
        As for ``ce.unique_information``.
    target : int, str or list, optional
        T, as an index, a dit variable's name, or a list of these taken jointly. By default it
        follows the order above, or is the variable that ``sources`` leaves.
    sources : pair, optional
        A and B, each given as ``target`` is. By default they are the two variables that ``target``
        leaves. Any other variables are summed out.

    Returns
    -------
    Decomposition
        The four parts and their ``total``, with proven bounds from ``interval(name)``.

    Raises
    ------
    CausalExemptError
        If ``pmf`` is not a probability table, or there are not one target and two sources.

    References
    ----------
    Bertschinger, Rauh, Olbrich, Jost and Ay (2014), "Quantifying Unique Information".

    Examples
    --------
    >>> import causalexempt as ce
    >>> xor = [[[0.25, 0.0], [0.0, 0.25]], [[0.0, 0.25], [0.25, 0.0]]]
    >>> ce.pid(xor).synergy
    1.0
    """
    p = _joint(pmf, target, sources)
    p_ta = p.sum(2)
    p_tb = p.sum(1)
    unique = unique_information(p_ta, p_tb, tol, solver=solver)

    prior = equivocation(p_ta.sum(1, keepdims=True))
    from_a, from_b, total = (
        max(0.0, _on_grid(prior - equivocation(table.reshape(len(p), -1))))
        for table in (p_ta, p_tb, p)
    )
    total = max(total, from_a, from_b)
    # unique_a must lie in this range for no part to be negative. At either end, one part is 0.
    least = max(0.0, from_a - from_b)
    most = min(from_a, total - from_b)
    value = min(max(_on_grid(unique.value), least), most)
    if unique.converged and solver != "dit":
        if unique.lower <= least:
            value = least
        elif unique.upper >= most:
            value = most

    # Each part is offset + sign * unique_a.
    forms = {
        "unique_a": (0.0, 1),
        "unique_b": (from_b - from_a, 1),
        "redundant": (from_a, -1),
        "synergy": (total - from_b, -1),
        "total": (total, 0),
    }
    rounding = ZERO * (4 + sum(p.shape))
    brackets = {}
    for name, (offset, sign) in forms.items():
        low, high = sorted((offset + sign * unique.lower, offset + sign * unique.upper))
        brackets[name] = Bracket(offset + sign * value, max(0.0, low - rounding), high + rounding)
    return Decomposition(converged=unique.converged, notes=unique.notes, estimates=brackets)


def _on_grid(value: float) -> float:
    """Round to a grid on which sums and differences of these sizes are exact."""
    return round(float(value) / ZERO) * ZERO


def _joint(pmf: Any, target: Group | None, sources: Sequence[Group] | None) -> np.ndarray:
    """The table ``p[t, a, b]`` that the arguments describe."""
    if target is None and sources is None and not is_dit(pmf):
        return as_table(pmf, "pmf", 3)
    joint = NamedTable(pmf, "pmf")
    axes = range(joint.table.ndim)
    t = joint.axes(-1 if target is None else target, "target")
    if sources is None:
        pair = [[axis] for axis in axes if axis not in t]
    else:
        pair = [joint.axes(source, "sources") for source in as_list(sources)]
        if target is None:
            t = list(set(axes).difference(*pair))
    if len(pair) != 2:
        raise CausalExemptError(
            f"pid needs two sources, and has {len(pair)}. Choose them with sources=[A, B], where "
            "each is a variable or a list of variables."
        )
    if not t or (target is None and len(t) > 1):
        raise CausalExemptError(
            f"pid needs one target, and has {len(t)} candidates. Choose it with target=, as a "
            "variable or a list of variables."
        )
    return joint.regrouped([t, *pair])
