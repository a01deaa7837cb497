"""The results of the information layer."""

from dataclasses import dataclass
from typing import Any

from causalexempt.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class UniqueInformation(Result):
    value: Any
    lower: Any
    upper: Any
    converged: Any
