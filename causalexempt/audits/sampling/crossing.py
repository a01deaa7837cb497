"""People laid out on a grid, whose noise and interventions vary along different axes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import prod

import numpy as np

from causalexempt.scm.sites import Column
from causalexempt.scm.model import Model
from causalexempt.scm.sites import Values
from causalexempt.scm.symbols import Codebook

_CELLS_PER_CHUNK = 2**22


@dataclass(frozen=True)
class Crossing:
    """A grid of people that is only ever built a chunk at a time.

    Attributes
    ----------
    noise
        Pairs of noise rows and their values ``(row, *axes)``. Later pairs win; other rows are 0.
    do
        Interventions ``(*axes, component)``.

    Any axis may have length 1, and missing ones at the end count as such.
    """

    model: Model
    shape: tuple[int, ...]
    noise: tuple[tuple[Sequence[int], np.ndarray], ...] = ()
    do: Mapping[str, np.ndarray] = field(default_factory=dict)

    def times(self, *lengths: int) -> Crossing:
        return replace(self, shape=(*self.shape, *lengths))

    def with_noise(self, rows: Sequence[int], values: np.ndarray) -> Crossing:
        return replace(self, noise=(*self.noise, (rows, values))) if len(rows) else self

    def with_do(self, do: Mapping[str, np.ndarray]) -> Crossing:
        """Add interventions. Where one is NaN, an earlier one on the same site stands."""
        merged = dict(self.do)
        for name, new in do.items():
            if name in merged:
                new, old = self._padded(new), self._padded(merged[name])
                new = np.where(np.isnan(new), old, new)
            merged[name] = new
        return replace(self, do=merged)

    def chunks(self) -> Iterator[tuple[np.ndarray, Values]]:
        rows, total = self.model.structure.noise_size, prod(self.shape)
        step = max(min(_CELLS_PER_CHUNK // max(rows, 1), 2**17), 1)
        places = cache(partial(_places, self.shape))
        for start in range(0, total, step):
            people = slice(start, start + step)
            noise = np.zeros((rows, min(step, total - start)))
            for own, array in self.noise:
                noise[list(own)] = array.reshape(len(own), -1).take(
                    places(array.shape[1:])[people], 1
                )
            do = {
                name: array.reshape(-1, array.shape[-1]).take(places(array.shape[:-1])[people], 0)
                for name, array in self.do.items()
            }
            yield noise, do

    def decisions(self) -> np.ndarray:
        """A symbol for each person's decision."""
        model, book = self.model, Codebook()
        codes = [
            book.add(model.decide(model.score(model.structure.run(noise, do, model.output_sources))))
            for noise, do in self.chunks()
        ]
        return book.final(model.rounding)[np.concatenate(codes)].reshape(self.shape)

    def columns(self, columns: Sequence[Column]) -> np.ndarray:
        """Each person's values ``(*axes, column)``."""
        if not columns:
            return np.zeros((*self.shape, 0))
        sites = dict.fromkeys(name for name, _ in columns)
        runs = (self.model.structure.run(noise, do, sites) for noise, do in self.chunks())
        parts = [np.column_stack([run[name][:, i] for name, i in columns]) for run in runs]
        return np.concatenate(parts).reshape(*self.shape, -1)

    def setting(self, columns: Sequence[Column], table: np.ndarray) -> Values:
        """The intervention that gives columns the values ``table[*axes, column]``."""
        do: Values = {}
        for position, (name, index) in enumerate(columns):
            blank = np.full((*table.shape[:-1], self.model.sites[name].size), np.nan)
            do.setdefault(name, blank)[..., index] = table[..., position]
        return do

    def _padded(self, array: np.ndarray) -> np.ndarray:
        return np.expand_dims(array, tuple(range(array.ndim - 1, len(self.shape))))


def _places(grid: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Each person's place in a flattened array of this shape."""
    padded = (*shape, *[1] * (len(grid) - len(shape)))
    return np.broadcast_to(np.arange(prod(shape), dtype=np.int32).reshape(padded), grid).ravel()
