"""A density as samplers see it: in coordinates where it is as near to normal as we can make it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import betainc, betaincinv, betaln, expit, log_expit, logit, ndtr, ndtri

from causalexempt.inference.density import Density
from causalexempt.inference.mode import Whitening


class Straightening:
    """Coordinates in which the skewed logit of a rare share is as normal as the others.

    Each logit is taken at the quantile of a Beta distribution, the one that has the posterior's
    peak and its curvature along that coordinate (a transport map, after Parno and Marzouk 2018).
    """

    def __init__(self, density: Density, frame: Whitening) -> None:
        self.density, self.shares = density, ~np.isnan(density.prior.logit_offsets)
        self.offset = density.prior.logit_offsets[self.shares]
        logits, precision = frame.centre[self.shares] - self.offset, frame.precision[self.shares]
        # A curvature under the flat prior's comes of data that pull both ways, and shows no skew.
        self.a, self.b = (np.maximum(precision / expit(sign * logits), 1) for sign in (-1, 1))
        centre, self.slopes = frame.centre.copy(), np.ones(len(frame.centre))
        centre[self.shares] = ndtri(betainc(self.a, self.b, expit(logits)))
        self.slopes[self.shares] = np.exp(self._logits(centre[self.shares])[1])
        self.frame = Whitening(centre, frame.root / self.slopes[:, None])

    def point(self, straight: np.ndarray) -> np.ndarray:
        points = straight.copy()
        points[..., self.shares] = self._logits(straight[..., self.shares])[0] + self.offset
        return points

    def log_volume(self, straight: np.ndarray) -> np.ndarray:
        return self._logits(straight[..., self.shares])[1].sum(-1)

    def values(self, straight: np.ndarray) -> np.ndarray:
        return self.density.values(self.point(straight)) + self.log_volume(straight)

    def steering(self, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
        """A cheap stand-in for the gradient: the normal's, bent as that of a subsample is.

        Any force serves HMC, whose last step is judged on the whole table (Neal 2011, section 5.5).
        """
        small, frame = self.density.subsample(self.point(self.frame.centre), rng), self.frame
        centre, basis = self.point(frame.centre), np.eye(len(frame.centre) + 1, len(frame.centre))
        slopes = small(self.point(frame.point(1e-6 * basis)))[1]
        curvature = (slopes[:-1] - slopes[-1]) / 1e-6

        def force(straight: np.ndarray) -> np.ndarray:
            # A subsample has too few people with a rare level to say how its share bends.
            linear = np.where(self.shares, centre + (straight - frame.centre) * self.slopes, straight)
            white = frame.white(straight)
            bend = small(linear)[1] - slopes[-1] - white @ curvature
            return np.where(self.shares, 0, bend) + frame.gradient(white)

        return force

    def __call__(self, straight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, scores = straight.copy(), straight[..., self.shares]
        logits, log_slopes = self._logits(scores)
        points[..., self.shares] = logits + self.offset
        values, gradients = self.density(points)
        own = gradients[..., self.shares] - self.a + (self.a + self.b) * expit(logits)
        gradients[..., self.shares] = own * np.exp(log_slopes) - scores
        return values + log_slopes.sum(-1), gradients

    def _logits(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits at these normal scores, from the nearer tail, and the logs of their slopes."""
        a, b, high = self.a, self.b, scores > 0
        tail = betaincinv(np.where(high, b, a), np.where(high, a, b), ndtr(-np.abs(scores).clip(0, 30)))
        logits = logit(tail) * np.where(high, -1, 1)
        log_beta = a * log_expit(logits) + b * log_expit(-logits) - betaln(a, b)
        return logits, -(scores**2 + np.log(2 * np.pi)) / 2 - log_beta
