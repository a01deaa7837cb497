"""An audit under assumptions that the data cannot check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from causalexempt.results.base import Result, detail
from causalexempt.results.frames import Rows, plain_label
from causalexempt.results.gaps import Scale, estimate_columns
from causalexempt.results.groups import Level
from causalexempt.results.uncertainty import Quantity

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("non_exempt", "flip_rate", "unexplained")


class Point(NamedTuple):
    """The audit at one ``value`` of the ``"stability"`` or the ``"correlation"``."""

    assumption: str
    value: float
    non_exempt: Quantity
    flip_rate: Quantity
    unexplained: Quantity


@dataclass(frozen=True, kw_only=True)
class SensitivityDetails:
    """What the frames and the report are made from. It is not part of the API."""

    levels: tuple[Level, ...]
    scale: Scale
    #: Whether the bits and the flip rate are those of the output's deciles.
    in_deciles: bool
    points: tuple[Point, ...]


@dataclass(frozen=True, kw_only=True, repr=False)
class Sensitivity(Result):
    """How an audit moves as twins keep less of their rank, or a hidden cause ties two columns.

    Attributes
    ----------
    tipping_point : float or None
        The correlation nearest to 0 at which the unexplained gap is 0. None if there is none
        between 0 and the correlations that were asked for.
    robustness : float or None
        For a trained model's audit, how much of both the outcome and the group an omitted
        qualification must explain to remove the gap.
    hidden : tuple of str
        The two sites that the hidden cause ties. Empty if there is none.
    group : label or tuple of labels
        The group whose unexplained gap is followed: the one where it comes to most people.
    protected, critical : tuple of str
        The sites in each role.
    output : str
        The name of what was audited.
    reference : label or tuple of labels
        The group that the others are compared with.
    seed : int
        The seed that was used.
    """

    tipping_point: float | None
    robustness: float | None = None
    hidden: tuple[str, ...]
    group: Any
    protected: tuple[str, ...]
    output: str
    critical: tuple[str, ...]
    reference: Any
    seed: int
    details: SensitivityDetails = detail()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each audit that was made.

        Returns
        -------
        DataFrame
            Numbered from 0. ``assumption`` is ``"stability"`` or ``"correlation"``, and ``value``
            is its setting. ``non_exempt`` in bits, ``flip_rate`` and the group's ``unexplained``
            gap each have ``_lower`` and ``_upper``.
        """
        return self._rows().frame().reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data fit for JSON.

        Returns
        -------
        dict
            Every field, and as ``points`` a record for each row of ``to_frame()``.
        """
        labels = {"group": plain_label(self.group)}
        return super().to_dict() | labels | {"points": self._rows().plain("at")}

    def _rows(self) -> Rows:
        records = []
        for point in self.details.points:
            columns = [estimate_columns(name, getattr(point, name)) for name in MEASURES]
            row = {name: own[name] for name, own in zip(MEASURES, columns, strict=True)}
            records.append((point[:2], row | columns[0] | columns[1] | columns[2]))
        return Rows(("assumption", "value"), tuple(records))
