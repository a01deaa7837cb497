"""A transport map that makes a posterior nearer to normal, and so easier to sample."""

from __future__ import annotations

import numpy as np
from scipy.special import betainc, betaincinv, betaln, expit, log_expit, logit, ndtr, ndtri

from causalexempt.inference.likelihood.density import Density
from causalexempt.inference.samplers.mode import Whitening

# The logit of a share with this many people on both sides has a skew of under 0.2.
_COMMON = 25


class TransportMap:
    """Coordinates in which the skewed logit of a rare share is as normal as the others.

    Each logit is taken at the quantile of a Beta distribution, the one that has the posterior's
    peak and its curvature along that coordinate (a transport map, after Parno and Marzouk 2018).
    """

    def __init__(self, density: Density, frame: Whitening) -> None:
        offsets = density.prior.logit_offsets
        # A curvature under the flat prior's comes of data that pull both ways, and shows no skew.
        a, b = (
            np.maximum(frame.precision / expit(s * (frame.centre - offsets)), 1) for s in (-1, 1)
        )
        self.density, self.shares = density, np.minimum(a, b) < _COMMON
        self.a, self.b, self.offset = a[self.shares], b[self.shares], offsets[self.shares]
        logits = frame.centre[self.shares] - self.offset
        centre, slopes = frame.centre.copy(), np.ones(len(frame.centre))
        centre[self.shares] = ndtri(betainc(self.a, self.b, expit(logits)))
        slopes[self.shares] = np.exp(self._logits(centre[self.shares])[1])
        self.frame = Whitening(centre, frame.root / slopes[:, None])

    def point(self, mapped: np.ndarray) -> np.ndarray:
        points = mapped.copy()
        points[..., self.shares] = self._logits(mapped[..., self.shares])[0] + self.offset
        return points

    def log_volume(self, mapped: np.ndarray) -> np.ndarray:
        return self._logits(mapped[..., self.shares])[1].sum(-1)

    def __call__(self, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, scores = mapped.copy(), mapped[..., self.shares]
        logits, log_slopes = self._logits(scores)
        points[..., self.shares] = logits + self.offset
        values, gradients = self.density(points)
        own = gradients[..., self.shares] - self.a + (self.a + self.b) * expit(logits)
        gradients[..., self.shares] = own * np.exp(log_slopes) - scores
        return values + log_slopes.sum(-1), gradients

    def _logits(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits at these normal scores, from the nearer tail, and the logs of their slopes."""
        a, b, high = self.a, self.b, scores > 0
        tail = betaincinv(
            np.where(high, b, a), np.where(high, a, b), ndtr(-np.abs(scores).clip(0, 30))
        )
        logits = logit(tail) * np.where(high, -1, 1)
        log_beta = a * log_expit(logits) + b * log_expit(-logits) - betaln(a, b)
        return logits, -(scores**2 + np.log(2 * np.pi)) / 2 - log_beta
