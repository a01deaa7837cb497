"""The draws that a posterior audit goes through, and the summary of what it found in them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from causalexempt.inference.record import Record
from causalexempt.parallel import each
from causalexempt.progress import progress
from causalexempt.results.uncertainty import Credible

T = TypeVar("T")
Parameters = Mapping[str, np.ndarray]

_PROBES = 8
_BATCH = 10


@dataclass(frozen=True)
class Draws:
    """Evenly spaced draws of a fit, as many from each chain."""

    record: Record
    chosen: list[tuple[int, int]]

    @staticmethod
    def of(record: Record, count: int) -> Draws:
        return Draws(record, record.thinned(count))

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def parameters(self) -> list[Parameters]:
        return [self.record.at(*where) for where in self.chosen]

    @property
    def probes(self) -> list[Parameters]:
        """A few draws on which to try things out."""
        every = self.parameters
        return [every[i] for i in np.unique(np.linspace(0, len(every) - 1, _PROBES).astype(int))]

    @property
    def anchor(self) -> Parameters:
        """The draw nearest to the mean. The mean itself may lie between modes, or be invalid."""
        distance = np.zeros(self.record.shape)
        for values in self.record.parameters.values():
            flat = values.reshape(*distance.shape, -1)
            spread = np.maximum(flat.std(axis=(0, 1)), 1e-12)
            distance += (((flat - flat.mean(axis=(0, 1))) / spread) ** 2).sum(axis=2)
        chain, draw = np.unravel_index(distance.argmin(), distance.shape)
        return self.record.at(int(chain), int(draw))

    def summary(
        self,
        values: Mapping[str, np.ndarray],
        errors: Mapping[str, float],
        notes: Sequence[str],
    ) -> dict[str, Any]:
        """The fields of an ``OverDraws`` result, from each number's value in each draw."""
        import xarray as xr

        chains, problems = self.record.shape[0], self.record.diagnostics.problems
        labels = {
            "chain": np.arange(chains),
            "draw": [draw for chain, draw in self.chosen if chain == 0],
        }
        arrays = {
            name: (("chain", "draw"), own.reshape(chains, -1)) for name, own in values.items()
        }
        return {
            **{name: float(own.mean()) for name, own in values.items()},
            "draws": xr.Dataset(arrays, coords=labels),
            "posterior_sd": {name: float(own.std()) for name, own in values.items()},
            "simulation_error": {name: float(errors[name]) for name in values},
            "fit_problems": problems,
            "notes": (*problems, *notes),
            "_uncertainty": {name: Credible(tuple(own.tolist())) for name, own in values.items()},
        }


def at_each(
    function: Callable[[Parameters], T], draws: Sequence[Parameters], n_jobs: int | None
) -> list[T]:
    """Apply a function to each draw. Batches spare the workers a copy of the model for each."""
    size = min(_BATCH, -(-len(draws) // 4))
    batches = (draws[start : start + size] for start in range(0, len(draws), size))
    found: list[T] = []
    with progress("Auditing each draw", len(draws)) as advance:
        for done in each(partial(_apply, function), batches, n_jobs):
            found += done
            advance(len(done))
    return found


def jitter(first: np.ndarray, second: np.ndarray) -> float:
    """The typical chance error of values that were simulated under two seeds."""
    return float(np.sqrt(np.mean((first - second) ** 2) / 2))


def _apply(function: Callable[[Parameters], T], batch: Sequence[Parameters]) -> list[T]:
    return [function(parameters) for parameters in batch]
