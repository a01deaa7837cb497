"""What a fit leaves behind: plain numbers and text, with no code in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.diagnostics import Diagnostics


@dataclass(frozen=True)
class FitRecord:
    """The draws of a fit, and how they were made.

    Attributes
    ----------
    parameters
        Each ``(chain, draw, *shape)``.
    statistics
        ``lp``, the log density, and for MCMC ``diverging`` and ``energy``. Each ``(chain, draw)``.
    recipe
        For ``fit_graph``, plain data from which its program can be built again.
    points
        The point estimate of each ``pyro.param`` that was learned.
    """

    parameters: Mapping[str, np.ndarray]
    statistics: Mapping[str, np.ndarray]
    observations: Observations
    diagnostics: Diagnostics
    method: str
    seed: int
    notes: tuple[str, ...] = ()
    recipe: Mapping[str, Any] | None = None
    points: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = self.statistics["lp"].shape
        return chains, draws

    def at(self, chain: int, draw: int) -> dict[str, np.ndarray]:
        return {name: values[chain, draw] for name, values in self.parameters.items()}

    def stacked(self, chosen: list[tuple[int, int]]) -> dict[str, np.ndarray]:
        """Each parameter ``(draw, *shape)``, at some pairs of chain and draw."""
        return {name: values[*np.transpose(chosen)] for name, values in self.parameters.items()}

    def thinned(self, count: int) -> list[tuple[int, int]]:
        """About ``count`` pairs of chain and draw, evenly spaced, and as many from each chain."""
        chains, draws = self.shape
        kept = np.linspace(0, draws - 1, min(-(-count // chains), draws)).round()
        return [(chain, int(draw)) for chain in range(chains) for draw in kept]

    @property
    def centre(self) -> dict[str, np.ndarray]:
        """The posterior mean."""
        return {name: values.mean(axis=(0, 1)) for name, values in self.parameters.items()}
