"""A model's bias in bits, and the bounds on it over every model that gives the same table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.table import Estimates


class Split(NamedTuple):
    """A split of the latents, over which ``M*_NE`` is minimised (Dutta et al., Definition 7).

    With ``splits="functions"``, an entry may be a function of the latents: a partition of their
    settings, such as ``"u: {0, 1} | {2, 3}"``, or a direction, such as ``"0.707 u + 0.707 v"``.

    Attributes
    ----------
    u_a : tuple of str or int
        The latents that go with the group Z.
    u_b : tuple of str or int
        The latents that go with the output, as possible masks.
    """

    u_a: tuple[str | int, ...]
    u_b: tuple[str | int, ...]


class SplitValue(NamedTuple):
    """The value of one split of the latents, ``Uni((Z, U_a) : (Y, U_b) | X_c)``.

    Attributes
    ----------
    u_a, u_b : tuple of str
        The latents that go with the group, and those that go with the output.
    value : float
        The unique information, in bits.
    lower, upper : float
        The ends of its interval.
    """

    u_a: tuple[str, ...]
    u_b: tuple[str, ...]
    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Spread:
    """Each number's ``draws``, in an xarray Dataset, and how far computing may have moved it."""

    draws: Any
    simulation_error: Mapping[str, float]

    @property
    def posterior_sd(self) -> dict[str, float]:
        return {name: float(draws.std()) for name, draws in self.draws.items()}


@dataclass(frozen=True, kw_only=True)
class Bits:
    """The nine parts of the bias, the flip rate and the two influences, by their names.

    Attributes
    ----------
    in_deciles
        Whether the bits and the flip rate are those of the output's deciles.
    over_functions
        Whether the non-exempt bias is the minimum of equation 12, and ``split`` has its functions.
    """

    estimates: Mapping[str, Quantity]
    split: Split
    method: str
    tol: float
    converged: bool
    splits: tuple[SplitValue, ...] | None = None
    spread: Spread | None = None
    in_deciles: bool = False
    over_functions: bool = False
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> float:
        return self.estimates[name].value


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

    def estimates(self, bits: Bits | None) -> Estimates:
        """Beside the values that one model's ``bits`` have."""
        rows = {name: ends._asdict() for name, ends in self.ranges.items()}
        if bits:
            rows = {name: row | {"value": bits[name]} for name, row in rows.items()}
        return Estimates(("measure",), tuple(((name,), row) for name, row in rows.items()))
