"""Where the noise of an audit comes from: the model itself, or the people in a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from causalexempt.audits.sampling.replicate import Replicate, Stream
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sobol import as_noise, as_uniform

# A latent on which everyone agrees still needs a density.
_LEAST_SLOPE = 1e-4
# Far enough out for the ends of a piecewise linear map never to be met.
_FAR = 1e7


class NoiseDistribution:
    """Independent standard normals, which are new people from the model."""

    def independent(self, rows: Sequence[int], points: np.ndarray) -> np.ndarray:
        """Noise for Sobol ``points[row, ...]``, with the latents independent of one another."""
        return as_noise(points)

    def people(self, rows: Sequence[int], points: np.ndarray, start: int) -> np.ndarray:
        """The noise of whole people, from the one numbered ``start``."""
        return as_noise(points)

    def log_ratio(self, noise: Mapping[int, np.ndarray]) -> np.ndarray | float:
        """The log density of some continuous rows of the noise, less the standard normal's."""
        return 0.0

    def shares(self, settings: np.ndarray, rows: Sequence[int], prior: np.ndarray) -> np.ndarray:
        """The probability of each listed setting of finite latents, given the model's own."""
        return prior


@dataclass(frozen=True)
class Pool(NoiseDistribution):
    """Draws of some people's noise, each from its posterior given that person's row.

    Attributes
    ----------
    draws
        ``(row, draw)``, in an order in which any first few are a fair sample.
    knots, quantiles
        Each continuous row of the noise is a piecewise linear function of a standard normal,
        through these points. So it has a density, however few the people, and a normal row is
        reproduced exactly.
    leaders, ranked
        A discrete latent is resampled instead, all of its rows together. ``leaders`` gives each row
        the first row of its latent, and ``ranked`` its draws in the order of that first row.
    """

    draws: np.ndarray
    knots: np.ndarray
    quantiles: dict[int, np.ndarray]
    leaders: dict[int, int]
    ranked: dict[int, np.ndarray]

    def independent(self, rows: Sequence[int], points: np.ndarray) -> np.ndarray:
        noise = as_noise(points)
        for position, row in enumerate(rows):
            if row in self.quantiles:
                noise[position] = np.interp(noise[position], self.knots, self.quantiles[row])
            else:
                rank = as_uniform(points[list(rows).index(self.leaders[row])]) * self.draws.shape[1]
                noise[position] = self.ranked[row][rank.astype(np.intp)]
        return noise

    def people(self, rows: Sequence[int], points: np.ndarray, start: int) -> np.ndarray:
        chosen = np.arange(start, start + points.shape[1]) % self.draws.shape[1]
        return self.draws[np.ix_(list(rows), chosen)]

    def log_ratio(self, noise: Mapping[int, np.ndarray]) -> np.ndarray | float:
        total: np.ndarray | float = 0.0
        for row in noise:
            own, value = self.quantiles[row], np.nan_to_num(noise[row]).clip(-40, 40)
            slopes = np.diff(own) / np.diff(self.knots)
            slope = slopes[np.searchsorted(own[1:-1], value)]
            total = total + (value**2 - np.interp(value, own, self.knots) ** 2) / 2 - np.log(slope)
        return total

    def shares(self, settings: np.ndarray, rows: Sequence[int], prior: np.ndarray) -> np.ndarray:
        shares = np.ones(len(prior))
        for row, values in zip(rows, settings, strict=True):
            interval = np.unique(values, return_inverse=True)[1]
            edges = np.bincount(interval, prior).cumsum()[:-1]
            seen = np.searchsorted(edges, ndtr(self.draws[row]))
            shares *= np.bincount(seen, minlength=len(edges) + 1)[interval] / len(seen)
        # A setting that nobody has keeps a trace, so that its log is finite.
        return np.maximum(shares, 1e-15)


def draw_pool(model: Model, people: Observations, size: int, replicate: Replicate) -> Pool:
    """At least ``size`` draws, in which every person has the same chance to appear."""
    rng, count = np.random.default_rng(replicate.stream(Stream.POOL)), int(people.counts.sum())
    if count > size:
        ranks = (np.arange(size) + rng.random()) * count / size
    else:
        ranks = np.linspace(0.5, count - 0.5, count)
    rows = rng.permutation(np.searchsorted(people.counts.cumsum(), ranks))
    copies = -(-size // len(rows))
    noise = infer_noise(model, people.take(rows).values, rows, copies, rng).noise
    draws = noise[:, 0].mT.reshape(len(noise), -1)

    # More pieces would show the gaps between these very people, which X_c would seem to reveal.
    pieces = int(np.clip(round(len(rows) ** (1 / 3)), 2, 24))
    inner = np.linspace(-1, 1, pieces + 1) * ndtri(1 - 0.25 / pieces)
    quantiles, leaders, ranked = dict[int, np.ndarray](), dict[int, int](), dict[int, np.ndarray]()
    for latent in model.latents:
        if model.sites[latent.site].discrete:
            order = np.argsort(draws[latent.rows.start])
            leaders |= dict.fromkeys(latent.rows, latent.rows.start)
            ranked |= {row: draws[row, order] for row in latent.rows}
        else:
            quantiles |= {row: _quantiles(draws[row], inner) for row in latent.rows}
    return Pool(draws, np.concatenate([[-_FAR], inner, [_FAR]]), quantiles, leaders, ranked)


def _quantiles(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The quantiles at normal scores, carried on in a straight line at both ends."""
    found = np.quantile(values, ndtr(knots)) + _LEAST_SLOPE * knots
    slopes, reach = np.diff(found) / np.diff(knots), _FAR - knots[-1]
    return np.concatenate([[found[0] - slopes[0] * reach], found, [found[-1] + slopes[-1] * reach]])
