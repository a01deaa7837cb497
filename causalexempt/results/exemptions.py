"""The results that help to choose which features to exempt."""

from collections.abc import Mapping
from dataclasses import dataclass

from causalexempt.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class _Keyed(Result):
    """Numbers in bits under the user's own names, which ``interval`` also takes."""

    values: Mapping[str, float]
    method: str
    converged: bool

    def _value(self, name: str) -> float:
        return self.values[name]


@dataclass(frozen=True, kw_only=True, repr=False)
class Exemptions(_Keyed):
    """``values`` holds M*_NE for each candidate, and ``candidates`` its critical features."""

    candidates: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True, repr=False)
class FeatureShares(_Keyed):
    """``values`` holds each feature's Shapley share of the non-exempt bias.

    Attributes
    ----------
    non_exempt, remaining
        M*_NE with only ``critical`` exempt, and with all of ``features`` exempt too. The shares
        add up to their difference.
    """

    features: Mapping[str, tuple[str, ...]]
    critical: tuple[str, ...]
    non_exempt: float
    remaining: float
