"""The results of the information layer."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.errors import check_known
from causalexempt.estimates.intervals import Bracket, Quantity, check_level
from causalexempt.report.charts.points import points
from causalexempt.report.document import Document, Section, figures
from causalexempt.report.phrases import only_if
from causalexempt.report.sections.bits import listing
from causalexempt.results.base import Number, Result, frozen

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 8
_FIELDS = ("value", "lower", "upper", "converged")


@frozen
class Decomposition(Result):
    """What two sources A and B tell about a target T, in bits.

    Attributes
    ----------
    unique_a, unique_b : float
        What only A tells, and what only B tells.
    redundant : float
        What either one tells alone.
    synergy : float
        What they tell only together.
    total : float
        ``I(T; A, B)``, the sum of the four.
    converged : bool
        Whether the solver's bounds came within the tolerance.
    """

    converged: bool
    unique_a = Number()
    unique_b = Number()
    redundant = Number()
    synergy = Number()
    total = Number()

    def document(self) -> Document:
        """:meta private:"""
        title = "Partial information decomposition, in bits"
        return self._document(title, ("converged",), sections=[_section(self.estimates)])


@frozen
class UniqueInformation(Result):
    """The unique information ``Uni(T : A | B)``, in bits.

    The fields are plain numbers for one pair of tables, and read-only arrays for a batch.

    Attributes
    ----------
    value : float or ndarray
        The midpoint of the bounds, or 0 if they have converged and include 0. With ``solver="dit"``
        it is dit's value.
    lower, upper : float or ndarray
        Proven bounds.
    converged : bool or ndarray
        Whether the bounds came within the tolerance.
    """

    value: Any
    lower: Any
    upper: Any
    converged: Any

    def interval(
        self, name: str = "value", level: float = 0.95, group: Any = None
    ) -> tuple[Any, Any]:
        """Return the proven bounds.

        Parameters
        ----------
        name : str, default="value"
            The number's name. Only ``"value"`` has an interval.
        level : float, default=0.95
            Between 0 and 1. The bounds hold with certainty, so it does not change them.
        group : int or tuple of int, optional
            For a batch, the place of one pair of tables. By default, all.

        Returns
        -------
        tuple
            ``(lower, upper)``, which are arrays for a batch.

        Raises
        ------
        CausalExemptError
            If ``name`` is any other, or ``level`` is out of range.
        """
        check_known([name], ["value"], kind="measure", argument="interval")
        check_level(level)
        if group is None:
            return self.lower, self.upper
        return np.asarray(self.lower)[group], np.asarray(self.upper)[group]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, and the bounds again under ``intervals``. A batch gives nested lists.
        """
        plain = {name: np.asarray(getattr(self, name)).tolist() for name in _FIELDS}
        intervals = {"value": [plain["lower"], plain["upper"]]}
        return {"notes": list(self.notes), **plain, "intervals": intervals}

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each pair of tables.

        Returns
        -------
        DataFrame
            The columns ``value``, ``lower``, ``upper`` and ``converged``. A batch is indexed by
            each pair's place in it, and a single pair has the one row ``"value"``.
        """
        import pandas as pd

        shape = np.shape(self.value)
        index = pd.Index(["value"], name="measure")
        if len(shape) > 1:
            index = pd.MultiIndex.from_product([range(size) for size in shape])
        elif shape:
            index = pd.RangeIndex(shape[0])
        return pd.DataFrame({name: np.ravel(getattr(self, name)) for name in _FIELDS}, index=index)

    def document(self) -> Document:
        """:meta private:"""
        bounds = np.stack([self.value, self.lower, self.upper], axis=-1)
        shown = {
            str(list(place) or "Uni(T:A|B)"): Bracket(*bounds[place])
            for place in islice(np.ndindex(bounds.shape[:-1]), _SHOWN)
        }
        rest = np.size(self.value) - len(shown)
        section = _section(shown, only_if(rest > 0, f"... and {rest:,} more"))
        return self._document("Unique information, in bits", sections=[section])


def _section(estimates: Mapping[str, Quantity], rest: str = "") -> Section:
    table = listing(estimates, "", "value", "bounds")
    return figures(table, rest, points(estimates.items(), "bits"))
