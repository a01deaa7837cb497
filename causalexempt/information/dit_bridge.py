"""``dit.Distribution`` in and out, and dit's cone program as a second opinion."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.errors import CausalExemptError, as_list, as_names, check_known, quoted
from causalexempt.information.checks import as_table, check_size

Variable = str | int
Group = Variable | Iterable[Variable]

# dit builds its cone program in Python, one cell at a time.
_MAX_CONE_CELLS = 2**17


def is_dit(candidate: object) -> bool:
    """Is this a ``dit.Distribution``? It cannot be unless dit is already imported."""
    dit = sys.modules.get("dit")
    return dit is not None and isinstance(candidate, dit.Distribution)


def to_dit(pmf: ArrayLike, names: Iterable[str]) -> Any:
    """Convert a probability table to a ``dit.Distribution``.

    Parameters
    ----------
    pmf : array-like
        Probabilities that sum to 1, with an axis for each variable.
    names : list of str
        A different name for each axis.

    Returns
    -------
    dit.Distribution
        Each variable's symbols are the positions along its axis, from 0.

    Raises
    ------
    CausalExemptError
        If ``pmf`` is not a probability table, or there is not one name for each axis.
    """
    table, names = as_table(pmf, "pmf"), as_names(names, "names")
    if len(names) != table.ndim:
        raise CausalExemptError(
            f"pmf has {table.ndim} axes, so it needs that many different names, not {list(names)}."
        )
    alphabets = [range(size) for size in table.shape]
    return _imported("dit").Distribution.from_array(table, list(names), alphabets)


def from_dit(dist: Any, groups: Iterable[Group] | None = None) -> np.ndarray:
    """Convert a ``dit.Distribution`` to a table, with one axis for each group of its variables.

    Parameters
    ----------
    dist : dit.Distribution
        A joint distribution.
    groups : list, optional
        Each group is a name, an index or a list of them. By default each variable is a group.
        Variables in no group are summed out, and one variable may be in several.

    Returns
    -------
    ndarray
        The probabilities. The symbols of a group are in row-major order, and an empty group has a
        single symbol.

    Raises
    ------
    CausalExemptError
        If the distribution is conditional, a variable is unknown, or the table would have over
        ``2**26`` cells.
    """
    if dist.is_conditional():
        raise CausalExemptError(
            f"The distribution is conditional on {quoted(sorted(dist.given_vars))}. Multiply it by "
            "their marginal to make it joint."
        )
    data = dist.copy(base="linear").data if dist.is_log() else dist.data
    table = as_table(data.values, "The distribution")
    return regroup(table, dist.dims, range(table.ndim) if groups is None else groups)


def regroup(table: np.ndarray, names: Sequence[str], groups: Iterable[Group]) -> np.ndarray:
    """The joint table of some groups of axes. ``names`` is empty if the axes have none."""
    axes = [find_axes(group, names, table.ndim, "variables") for group in groups]
    sizes = [[table.shape[axis] for axis in group] for group in axes]
    shape = tuple(int(np.prod(size)) for size in sizes)
    check_size(shape, "The table of the chosen variables")
    cells = np.nonzero(table)
    flat = np.zeros(len(cells[0]), np.intp)
    for group in axes:
        for axis in group:
            flat = flat * table.shape[axis] + cells[axis]
    return np.bincount(flat, table[cells], int(np.prod(shape))).reshape(shape)


def find_axes(group: Group, names: Sequence[str], ndim: int, argument: str) -> list[int]:
    """The axes that a name, an index or a list of them stands for, each once."""
    axes = []
    for member in as_list(group):
        if isinstance(member, Integral) and -ndim <= int(member) < ndim:
            axes.append(int(member) % ndim)
        elif isinstance(member, str) and names:
            check_known([member], list(names), kind="variable", argument=argument)
            axes.append(list(names).index(member))
        else:
            raise CausalExemptError(
                f"{argument}: there is no variable {member!r}. Use an index from 0 to {ndim - 1}"
                + (f", or one of {quoted(names)}." if names else ".")
            )
    return list(dict.fromkeys(axes))


def cone_unique(p_ta: np.ndarray, p_tb: np.ndarray) -> float:
    """Uni(T:A|B) by dit's ``method="cone"``, which gives no bounds.

    The cone solver is called directly: dit's own entry point turns to a randomised solver, without
    a word, when this one fails.
    """
    _imported("ecos")
    cone = _imported("dit.algorithms.broja_cone")
    if p_ta.size * p_tb.shape[1] > _MAX_CONE_CELLS:
        raise CausalExemptError(
            f'solver="dit" takes at most {_MAX_CONE_CELLS:,} cells of T x A x B, and this problem '
            f'has {p_ta.size * p_tb.shape[1]:,}. Use solver="auto".'
        )
    p_t = np.maximum(p_ta.sum(1), np.finfo(np.float64).tiny)
    coupling = np.einsum("ta,tb->abt", p_ta, p_tb / p_t[:, None])
    # dit counts on NumPy's warnings being off, and ECOS warns about dit's own matrix formats.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            _, found = cone.broja_cone_solve(
                to_dit(coupling, ["A", "B", "T"]), [["A"], ["B"]], ["T"]
            )
        except (RuntimeError, ValueError, ArithmeticError) as error:
            raise CausalExemptError(
                f'dit\'s cone solver failed on these tables ({error}). Use solver="auto".'
            ) from error
    if not (found["converged"] and np.isfinite(found["ui_source0"])):
        raise CausalExemptError(
            'dit\'s cone solver found no coupling with these marginals. Use solver="auto".'
        )
    return max(0.0, float(found["ui_source0"]))


def _imported(module: str) -> ModuleType:
    try:
        # Importing dit turns NumPy's floating-point warnings off; errstate puts them back.
        with np.errstate():
            return import_module(module)
    except ImportError as error:
        raise CausalExemptError(
            f"This needs {error.name}, which is not installed. Install it with: "
            "pip install 'causalexempt[dit]'"
        ) from error
