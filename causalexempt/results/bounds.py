"""What every causal model that gives one table has in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from causalexempt.errors import CausalExemptError
from causalexempt.results.frames import Rows

if TYPE_CHECKING:
    import pandas as pd


class Range(NamedTuple):
    """The least and the most of one measure. An end is sharp if some SCM is known to reach it."""

    lower: float
    upper: float
    lower_95: float
    upper_95: float
    lower_sharp: bool
    upper_sharp: bool


@dataclass(frozen=True)
class Bounds:
    """By measure. If there are no ``ranges``, the ``refusal`` says why."""

    ranges: Mapping[str, Range]
    refusal: str = ""

    def rows(self, values: Mapping[str, float] | None = None) -> Rows:
        """``values`` are those of one model."""
        records = (
            ((name,), own._asdict() | ({"value": values[name]} if values else {}))
            for name, own in self.ranges.items()
        )
        return Rows(("measure",), tuple(records))

    def frame(self, values: Mapping[str, float] | None = None) -> pd.DataFrame:
        if self.refusal:
            raise CausalExemptError(self.refusal)
        return self.rows(values).frame()
