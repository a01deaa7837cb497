"""The random numbers of one replicate of an estimate."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

REPLICATES = 8


class Stream(IntEnum):
    """What random numbers are drawn for. Each use has its own, independent of the others'."""

    # ``scm.twins.population`` takes 0, for the shares of the groups.
    SUPPORT = 1
    COUNTED_NOISE = 2
    CRITICAL_VALUES = 3
    POSTERIOR_NOISE = 4
    U_B = 5
    IGNORED_LATENTS = 6
    POOL = 7
    TRAINING_TWINS = 8


@dataclass(frozen=True)
class Replicate:
    """One of the independent repetitions of an estimate, each on its own scramble of Sobol points.

    Attributes
    ----------
    audit_seed
        The ``seed`` that the user gave, which all replicates share.
    number
        Which replicate this is, counting from 0.
    """

    audit_seed: int
    number: int

    @property
    def seed(self) -> list[int]:
        """The seed of the replicate's main Sobol points."""
        return [self.audit_seed, self.number]

    def stream(self, use: Stream) -> list[int]:
        """The seed of the random numbers for one further use."""
        return [*self.seed, use.value]
