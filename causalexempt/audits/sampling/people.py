"""Simulated people: their random numbers, the noise that those give, and the grid they run on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtr, ndtri

from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.abduction import AbductionPlan
from causalexempt.scm.values.broadcasting import in_chunks
from causalexempt.scm.values.rounding import symbols
from causalexempt.scm.values.sites import Column, Values
from causalexempt.scm.values.sobol import as_noise, as_uniform

#: With 7 degrees of freedom, a t interval is a fifth wider than if the variance were known.
REPLICATES = 8
# A latent on which everyone agrees still needs a density.
_LEAST_SLOPE = 1e-4
# Far enough out for the ends of a piecewise linear map never to be met.
_FAR = 1e7
_FEATURES_AT_ONCE = 2**22

#: The values of some rows of the noise.
NoiseRows = dict[int, np.ndarray]


class Stream(IntEnum):
    """What random numbers are drawn for. Each use has its own, independent of the others'."""

    # ``scm.roles.twins.population`` takes 0, for the shares of the groups.
    SUPPORT = 1
    COUNTED_NOISE = 2
    CRITICAL_VALUES = 3
    POSTERIOR_NOISE = 4
    U_B = 5
    IGNORED_LATENTS = 6
    POOL = 7
    TRAINING_TWINS = 8
    GRID = 9


class Replicate(NamedTuple):
    """One of the independent repetitions of an estimate. It is the seed of its main Sobol points.

    Attributes
    ----------
    audit_seed
        The ``seed`` that the user gave, which all replicates share.
    number
        Which replicate this is, counting from 0.
    """

    audit_seed: int
    number: int

    def stream(self, use: Stream) -> list[int]:
        """The seed of the random numbers for one further use."""
        return [*self, use]

    def ranks(self, count: int, replicates: int) -> np.ndarray:
        """Evenly spaced places from 0 to 1, for the edges of bins.

        Fixed edges could blur the same jump at every resolution, so the replicates shift them by
        evenly spaced shares of a bin.
        """
        shift = np.random.default_rng(self.audit_seed).random() + self.number / replicates
        return (np.arange(count) + shift % 1) / count


def pick_by_weight(weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The index along the last axis of ``weights``, which sum to 1, that each Sobol point picks."""
    return (as_uniform(points)[..., None] > weights.cumsum(-1)[..., :-1]).sum(-1)


class NoiseDistribution:
    """Independent standard normals, which are new people from the model."""

    def independent(self, rows: list[int], points: np.ndarray) -> np.ndarray:
        """Noise for Sobol ``points[row, ...]``, with the latents independent of one another."""
        return as_noise(points)

    def people(self, rows: list[int], points: np.ndarray, start: int) -> np.ndarray:
        """The noise of whole people, from the one numbered ``start``."""
        return as_noise(points)

    def log_ratio(self, noise: NoiseRows) -> Any:
        """The log density of some continuous rows of the noise, less the standard normal's."""
        return 0.0


class Pool(NoiseDistribution):
    """Draws of some people's noise, each from its posterior given that person's row.

    There are at least ``size`` draws, in which every person has the same chance to appear.

    Attributes
    ----------
    draws
        ``(row, draw)``, in an order in which any first few are a fair sample.
    knots, quantiles
        Each continuous row of the noise is a piecewise linear function of a standard normal,
        through these points. So it has a density, however few the people, and a normal row is
        reproduced exactly.
    ranked
        A discrete latent is resampled instead, all of its rows together. Each of its rows has the
        latent's first row, and its own draws in the order of that first row's.
    """

    def __init__(self, model: Model, people: Observations, size: int, replicate: Replicate) -> None:
        rng = np.random.default_rng(replicate.stream(Stream.POOL))
        count = int(people.counts.sum())
        ranks = (np.arange(min(count, size)) + rng.random()) * max(count / size, 1)
        chosen = rng.permutation(np.searchsorted(people.counts.cumsum(), ranks))
        copies = -(-size // len(chosen))
        noise = infer_noise(model, people.take(chosen).values, chosen, copies, rng).noise
        self.draws = noise[:, 0].mT.reshape(len(noise), -1)

        # The cube root is a histogram's best rate. More pieces would show the gaps between these
        # very people, which X_c would seem to reveal.
        pieces = int(np.clip(round(len(chosen) ** (1 / 3)), 2, 24))
        knots = np.linspace(-1, 1, pieces + 1) * ndtri(1 - 0.25 / pieces)
        self.knots = np.r_[-_FAR, knots, _FAR]
        self.quantiles: NoiseRows = {}
        self.ranked: dict[int, tuple[int, np.ndarray]] = {}
        for latent in model.latents:
            first = latent.rows.start
            for row in latent.rows:
                if model.sites[latent.site].discrete:
                    self.ranked[row] = first, self.draws[row, self.draws[first].argsort()]
                else:
                    self.quantiles[row] = _extended_quantiles(self.draws[row], knots)

    def independent(self, rows: list[int], points: np.ndarray) -> np.ndarray:
        noise = as_noise(points)
        for place, row in enumerate(rows):
            if row in self.quantiles:
                noise[place] = np.interp(noise[place], self.knots, self.quantiles[row])
            else:
                first, draws = self.ranked[row]
                ranks = as_uniform(points[rows.index(first)]) * len(draws)
                noise[place] = draws[ranks.astype(int)]
        return noise

    def people(self, rows: list[int], points: np.ndarray, start: int) -> np.ndarray:
        return self.draws[rows].take(start + np.arange(points.shape[1]), axis=1, mode="wrap")

    def log_ratio(self, noise: NoiseRows) -> Any:
        total = 0.0
        for row, values in noise.items():
            quantiles = self.quantiles[row]
            # Beyond 40 standard deviations, a normal density is 0 in float64.
            values = np.nan_to_num(values).clip(-40, 40)
            normal = np.interp(values, quantiles, self.knots)
            slopes = np.diff(quantiles) / np.diff(self.knots)
            slope = slopes[quantiles[1:-1].searchsorted(values)]
            total = total + (values**2 - normal**2) / 2 - np.log(slope)
        return total


def _extended_quantiles(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The quantiles at normal scores, carried on in a straight line at both ends."""
    quantiles = np.quantile(values, ndtr(knots)) + _LEAST_SLOPE * knots
    rises = np.diff(quantiles) / np.diff(knots) * (_FAR - knots[-1])
    return np.r_[quantiles[0] - rises[0], quantiles, quantiles[-1] + rises[-1]]


@dataclass(frozen=True)
class SampleGrid:
    """People whose noise and interventions vary along different axes.

    Each site is computed only over the axes that it depends on. Any axis of an array may have
    length 1, and missing ones at the end count as such.

    Attributes
    ----------
    noise
        The values ``(*axes)`` of some rows of the noise. The others are 0.
    do
        Interventions ``(*axes, component)``.
    """

    model: Model
    shape: tuple[int, ...]
    noise: NoiseRows = field(default_factory=dict)
    do: Values = field(default_factory=dict)

    def times(self, *lengths: int) -> SampleGrid:
        """The grid with more axes of these lengths, along which nothing varies yet."""
        return replace(self, shape=self.shape + lengths)

    def with_noise(self, rows: Iterable[int], values: Iterable[np.ndarray]) -> SampleGrid:
        return replace(self, noise=self.noise | dict(zip(rows, values, strict=True)))

    def with_do(self, do: Values) -> SampleGrid:
        return replace(self, do=self.do | do)

    def holding(self, columns: Mapping[Column, np.ndarray]) -> SampleGrid:
        """Intervene to give the columns these values. Their sites' other columns stay."""
        do = self._inputs()[1]
        for (name, index), column in columns.items():
            is_set = np.arange(self.model.sites[name].size) == index
            values = self._padded(column, 0)[..., None]
            do[name] = np.where(is_set, values, do.get(name, np.nan))
        return self.with_do(do)

    def picked(self, places: np.ndarray) -> SampleGrid:
        """The people at these places along axis 1, as ``np.take_along_axis`` has them."""

        def pick(array: np.ndarray, index: np.ndarray) -> np.ndarray:
            return np.take_along_axis(array, index, 1) if array.shape[1] > 1 else array

        noise, do = self._inputs()
        return SampleGrid(
            self.model,
            places.shape,
            {row: pick(noise[row], places) for row in noise},
            {name: pick(do[name], places[..., None]) for name in do},
        )

    def decisions(self) -> np.ndarray:
        """An integer for each person, which is the same for those who get the same decision."""
        model = self.model

        def decide(*chunk: Mapping[Any, torch.Tensor]) -> dict[str, torch.Tensor]:
            noise, do = ({key: tensors[key].numpy() for key in tensors} for tensors in chunk)
            values = model.structure.run(noise, do, model.output_sources)
            return {"decision": torch.tensor(model.decide(model.score(values)))}

        noise, do = self._inputs()
        inputs: Any = [{row: (noise[row], 0) for row in noise}, {key: (do[key], 1) for key in do}]
        width = sum(model.sites[name].size for name in model.output_sources)
        outputs = in_chunks(decide, inputs, self.shape, _FEATURES_AT_ONCE // width)
        return symbols(outputs["decision"], model.output_rounding)

    def columns(self, columns: Collection[Column]) -> dict[Column, np.ndarray]:
        """Each column's values, as a view with all the axes."""
        if not columns:
            return {}
        sites = self.model.structure.run(*self._inputs(), {name for name, _ in columns})
        return {
            (name, index): np.broadcast_to(sites[name][..., index], self.shape)
            for name, index in columns
        }

    def abduct(
        self, plan: AbductionPlan, distribution: NoiseDistribution
    ) -> tuple[NoiseRows, np.ndarray]:
        """Solve for the noise under which each person would have the values that ``do`` sets.

        It returns the rows of the noise that the plan changes, and the log likelihood of the
        values.
        """
        noise, do = self._inputs()
        solved, weights = self.model.structure.condition(do, noise, plan)
        log_likelihood = sum(weights.values()) + distribution.log_ratio(solved)
        solved = {row: np.broadcast_to(solved[row], self.shape) for row in solved}
        return solved, np.broadcast_to(log_likelihood, self.shape)

    def _inputs(self) -> tuple[NoiseRows, Values]:
        noise = {row: self._padded(values, 0) for row, values in self.noise.items()}
        return noise, {name: self._padded(values, 1) for name, values in self.do.items()}

    def _padded(self, array: np.ndarray, component_axes: int) -> np.ndarray:
        return np.expand_dims(array, tuple(range(array.ndim - component_axes, len(self.shape))))
