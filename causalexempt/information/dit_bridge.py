"""``dit.Distribution`` in and out, and dit's cone program as a second opinion."""

import warnings
from collections.abc import Iterable
from importlib import import_module
from itertools import chain
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causalexempt.errors import CausalExemptError, as_list, as_names, check_known, quoted
from causalexempt.information.shannon import as_table, check_size, is_dit

Variable = str | int
Group = Variable | Iterable[Variable]

# dit builds its cone program in Python, one cell at a time.
_MAX_CONE_CELLS = 2**17


class NamedTable:
    """A probability table whose variables go by their axis or, if they came from dit, by name."""

    def __init__(self, pmf: Any, argument: str) -> None:
        self.table = as_table(pmf, argument)
        self.names = list(pmf.dims) if is_dit(pmf) else []

    def axes(self, group: Group, argument: str) -> list[int]:
        """The axes that a name, an index or a list of them stands for, each once."""
        ndim = self.table.ndim
        axes = []
        for member in as_list(group):
            if isinstance(member, Integral) and -ndim <= int(member) < ndim:
                axes.append(int(member) % ndim)
            elif isinstance(member, str) and self.names:
                check_known([member], self.names, kind="variable", argument=argument)
                axes.append(self.names.index(member))
            else:
                names = f", or one of {quoted(self.names)}" if self.names else ""
                raise CausalExemptError(
                    f"{argument}: there is no variable {member!r}. Use an index from 0 to "
                    f"{ndim - 1}{names}."
                )
        return list(dict.fromkeys(axes))

    def regrouped(self, groups: Iterable[Group]) -> np.ndarray:
        """The joint table of some groups of variables."""
        table = self.table
        axes = [self.axes(group, "variables") for group in groups]
        shape = tuple(prod(table.shape[axis] for axis in group) for group in axes)
        check_size(shape, "The table of the chosen variables")
        cells = table.nonzero()
        flat = np.zeros_like(cells[0])
        for axis in chain(*axes):
            flat = flat * table.shape[axis] + cells[axis]
        return np.bincount(flat, table[cells], prod(shape)).reshape(shape)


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
    table = as_table(pmf, "pmf")
    names = list(as_names(names, "names"))
    if len(names) != table.ndim:
        raise CausalExemptError(
            f"pmf has {table.ndim} axes, so it needs that many different names, not {names}."
        )
    return _imported("dit").Distribution.from_array(table, names, list(map(range, table.shape)))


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
    joint = NamedTable(dist, "The distribution")
    if groups is None:
        return joint.table
    return joint.regrouped(groups)


def cone_unique(p_ta: np.ndarray, p_tb: np.ndarray) -> float:
    """Uni(T:A|B) by dit's ``method="cone"``, which gives no bounds.

    The cone solver is called directly: dit's own entry point turns to a randomised solver, without
    a word, when this one fails.
    """
    _imported("ecos")
    cone = _imported("dit.algorithms.broja_cone")
    cells = p_ta.size * p_tb.shape[1]
    if cells > _MAX_CONE_CELLS:
        raise CausalExemptError(
            f'solver="dit" takes at most {_MAX_CONE_CELLS:,} cells of T x A x B, and this problem '
            f'has {cells:,}. Use solver="auto".'
        )
    p_t = p_ta.sum(1, keepdims=True).clip(1e-300)
    coupling = to_dit(np.einsum("ta,tb->abt", p_ta, p_tb / p_t), ["A", "B", "T"])
    # dit counts on NumPy's warnings being off, and ECOS warns about dit's own matrix formats.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            _, solution = cone.broja_cone_solve(coupling, [["A"], ["B"]], ["T"])
        except (RuntimeError, ValueError, ArithmeticError) as error:
            raise CausalExemptError(
                f'dit\'s cone solver failed on these tables ({error}). Use solver="auto".'
            ) from error
    unique = solution["ui_source0"]
    if not (solution["converged"] and np.isfinite(unique)):
        raise CausalExemptError(
            'dit\'s cone solver found no coupling with these marginals. Use solver="auto".'
        )
    return max(0.0, float(unique))


def _imported(module: str) -> Any:
    try:
        # Importing dit turns NumPy's floating-point warnings off; errstate puts them back.
        with np.errstate():
            return import_module(module)
    except ImportError as error:
        raise CausalExemptError(
            f"This needs {error.name}, which is not installed. Install it with: "
            "pip install 'causalexempt[dit]'"
        ) from error
