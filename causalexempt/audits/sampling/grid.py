"""People laid out on a grid, whose noise and interventions vary along different axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from causalexempt.audits.sampling.noise import NoiseDistribution
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import AbductionPlan
from causalexempt.scm.values.broadcasting import in_chunks
from causalexempt.scm.values.sites import Column, Values
from causalexempt.scm.values.symbols import Codebook

_FEATURES_AT_ONCE = 2**22


@dataclass(frozen=True)
class SampleGrid:
    """Each site is computed only over the axes that it depends on.

    Attributes
    ----------
    noise
        The values ``(*axes)`` of some rows of the noise. The others are 0.
    do
        Interventions ``(*axes, component)``.

    Any axis may have length 1, and missing ones at the end count as such.
    """

    model: Model
    shape: tuple[int, ...]
    noise: Mapping[int, np.ndarray] = field(default_factory=dict)
    do: Values = field(default_factory=dict)

    def times(self, *lengths: int) -> SampleGrid:
        """The grid with more axes of these lengths, along which nothing varies yet."""
        return replace(self, shape=(*self.shape, *lengths))

    def with_noise(self, rows: Sequence[int], values: Iterable[np.ndarray]) -> SampleGrid:
        return replace(self, noise={**self.noise, **dict(zip(rows, values, strict=True))})

    def with_do(self, do: Values) -> SampleGrid:
        """Add interventions. Where one is NaN, an earlier one on the same site stands."""
        merged = dict(self.do)
        for name, new in do.items():
            if name in merged:
                new, old = self._padded(new, 1), self._padded(merged[name], 1)
                new = np.where(np.isnan(new), old, new)
            merged[name] = new
        return replace(self, do=merged)

    def picked(self, places: np.ndarray, axis: int) -> SampleGrid:
        """The people at these places along an axis, as ``np.take_along_axis`` has them."""

        def pick(array: np.ndarray, at: np.ndarray) -> np.ndarray:
            return np.take_along_axis(array, at, axis) if array.shape[axis] > 1 else array

        noise, do = self._inputs()
        return SampleGrid(
            self.model,
            (*self.shape[:axis], places.shape[axis], *self.shape[axis + 1 :]),
            {row: pick(own, places) for row, own in noise.items()},
            {name: pick(own, places[..., None]) for name, own in do.items()},
        )

    def decisions(self) -> np.ndarray:
        """An integer for each person, which is the same for those who get the same decision."""
        model, book, (noise, do) = self.model, Codebook(), self._inputs()

        def work(*inputs: Mapping[Any, torch.Tensor]) -> dict[str, torch.Tensor]:
            noise, do = ({key: own.numpy() for key, own in part.items()} for part in inputs)
            decision = model.decide(
                model.score(model.structure.run(noise, do, model.output_sources))
            )
            return {
                "decision": torch.tensor(decision if model.cuts else book.add(decision)[..., None])
            }

        inputs: list[dict[Any, Any]] = [
            {row: (own, 0) for row, own in noise.items()},
            {name: (own, 1) for name, own in do.items()},
        ]
        width = sum(model.sites[name].size for name in model.output_sources)
        codes = in_chunks(work, inputs, self.shape, _FEATURES_AT_ONCE // width)["decision"][..., 0]
        return (
            codes.astype(np.intp)
            if model.cuts
            else book.final(model.output_rounding)[codes.astype(np.intp)]
        )

    def columns(self, columns: Sequence[Column]) -> list[np.ndarray]:
        """Each column's values, as a view with all the axes."""
        found = self.model.structure.run(*self._inputs(), dict(columns)) if columns else {}
        return [np.broadcast_to(found[name][..., index], self.shape) for name, index in columns]

    def setting(self, columns: Sequence[Column], values: Sequence[np.ndarray]) -> Values:
        """The intervention that gives the columns these values, which have one shape."""
        do: Values = {}
        for (name, index), own in zip(columns, values, strict=True):
            if name not in do:
                do[name] = np.full((*own.shape, self.model.sites[name].size), np.nan)
            do[name][..., index] = own
        return do

    def abduct(
        self, plan: AbductionPlan, distribution: NoiseDistribution
    ) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Solve for the noise under which each person would have the values that ``do`` sets.

        It returns the rows of the noise that the plan changes, and the log likelihood of the
        values.
        """
        noise, do = self._inputs()
        solved, weights = self.model.structure.condition(do, noise, plan)
        total = sum(weights.values()) + distribution.log_ratio(solved)
        rows = {row: np.broadcast_to(own, self.shape) for row, own in solved.items()}
        return rows, np.broadcast_to(total, self.shape)

    def _inputs(self) -> tuple[dict[int, np.ndarray], Values]:
        noise = {row: self._padded(own, 0) for row, own in self.noise.items()}
        return noise, {name: self._padded(own, 1) for name, own in self.do.items()}

    def _padded(self, array: np.ndarray, own: int) -> np.ndarray:
        return np.expand_dims(array, tuple(range(array.ndim - own, len(self.shape))))
