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
    """The non-exempt bias under each candidate set of critical features.

    ``interval`` takes a candidate's name.

    Attributes
    ----------
    values : dict
        By candidate, ``M*_NE`` in bits.
    candidates : dict
        By candidate, its critical sites.
    method : {"exact", "sampled", "posterior"}
        ``"posterior"`` for a fitted model. Otherwise ``"exact"`` if every audit was.
    converged : bool
        Whether every audit reached its tolerance.
    """

    candidates: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True, repr=False)
class FeatureShares(_Keyed):
    """Each feature's Shapley share of the non-exempt bias.

    ``interval`` takes a feature's name.

    Attributes
    ----------
    values : dict
        By feature or group of features, its share in bits.
    features : dict
        By the same names, the sites in each.
    critical : tuple of str
        The sites that were exempt from the start.
    non_exempt, remaining : float
        ``M*_NE`` with only ``critical`` exempt, and with all of ``features`` exempt too. The shares
        add up to their difference.
    method : {"exact", "sampled", "posterior"}
        ``"posterior"`` for a fitted model. Otherwise ``"exact"`` if every audit was.
    converged : bool
        Whether every audit reached its tolerance.
    """

    features: Mapping[str, tuple[str, ...]]
    critical: tuple[str, ...]
    non_exempt: float
    remaining: float
