"""What closed forms save: Beta posteriors, exact or nearly so, and moments in place of rows.

They are recognised from the density's own values, so they hold however a model was written.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy
import torch
from scipy.special import betainc, betaincinv, betaln, expit, log_expit, logit, ndtr, ndtri

from causalexempt.inference.likelihood.log_density import CHAINS, LikelihoodTerm, PosteriorDensity
from causalexempt.inference.samplers.chains import ChainDraws
from causalexempt.inference.samplers.mode import Whitening
from causalexempt.scm.counterfactuals.factors import Cases
from causalexempt.scm.structure.structural import Tensors
from causalexempt.scm.values.rounding import row_codes

# A formula that holds to this relative error, at random points, is taken to hold everywhere.
_EXACT = 1e-9
# The logit of a share with this many people on both sides has a skew of under 1 / sqrt(25).
_COMMON = 25


def conjugate_draws(
    density: PosteriorDensity, rng: np.random.Generator, draws: int
) -> ChainDraws | None:
    """Exact draws, if the posterior is a product of Beta and Dirichlet distributions.

    Their coordinates are then logits of independent Beta(a, b) shares. So the gradient is
    a - (a + b) share: two points give a and b, and more test them.
    """
    offsets = density.prior.logit_offsets
    size = len(offsets)
    if np.isnan(offsets).any() or any(term.quadrature.finer() for term in density.terms):
        return None
    probes = rng.normal(0, 1.5, (8, size))
    probes[:2] = [[-1], [1]]
    values, gradients = density(probes + offsets)
    total = (gradients[0] - gradients[1]) / (expit(1) - expit(-1))
    a = gradients[0] + total * expit(-1)
    b = total - a
    error = abs(gradients - a + total * expit(probes))
    if not ((a > 0) & (b > 0) & (error < _EXACT * total)).all():
        return None
    # The logarithm of a gamma variable survives a small shape.
    first, second = (
        scipy.stats.loggamma.rvs(shape, size=(CHAINS, draws, size), random_state=rng)
        for shape in (a, b)
    )
    logits = first - second
    lp = values[0] + (_log_beta(logits, a, b) - _log_beta(probes[0], a, b)).sum(-1)
    # An exact draw is an ideal move, with a fresh momentum.
    energy = rng.chisquare(size, lp.shape) / 2 - lp
    return ChainDraws("exact", logits + offsets, lp, np.zeros_like(lp, bool), energy)


def _log_beta(logits: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The log density of the logit of a Beta(a, b) share."""
    return a * log_expit(logits) + b * log_expit(-logits) - betaln(a, b)


class TransportMap:
    """The log density in coordinates where the skewed logit of a rare share is about normal.

    Each such logit is replaced by its normal score in a Beta distribution, the one that has the
    posterior's peak and its curvature along that coordinate (after Parno and Marzouk 2018).
    """

    def __init__(self, density: PosteriorDensity, normal: Whitening) -> None:
        offsets = density.prior.logit_offsets
        logits = normal.centre - offsets
        curvatures = np.square(normal.inverse_root).sum(0)
        # A curvature under the flat prior's comes of data that pull both ways, and shows no skew.
        shapes = (curvatures / expit([-logits, logits])).clip(1)
        rare = self.rare = shapes.min(0) < _COMMON
        self.density = density
        self.a, self.b = shapes[:, rare]
        self.offsets = offsets[rare]
        centre = normal.centre.copy()
        centre[rare] = ndtri(betainc(self.a, self.b, expit(logits[rare])))
        root = normal.root.copy()
        root[rare] /= np.exp(self._points(centre)[1])[:, None]
        self.normal = Whitening(centre, root)

    def __call__(self, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, log_slopes = self._points(mapped)
        values, gradients = self.density(points)
        shares = expit(points[..., self.rare] - self.offsets)
        beyond_beta = gradients[..., self.rare] - self.a + (self.a + self.b) * shares
        gradients[..., self.rare] = beyond_beta * np.exp(log_slopes) - mapped[..., self.rare]
        return values + log_slopes.sum(-1), gradients

    def undo(self, draws: ChainDraws) -> ChainDraws:
        points, log_slopes = self._points(draws.points)
        return draws._replace(points=points, lp=draws.lp - log_slopes.sum(-1))

    def _points(self, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The original points, and the log slope of each logit in its normal score."""
        scores = mapped[..., self.rare]
        # The nearer tail keeps its digits.
        high = scores > 0
        tail = ndtr(-abs(scores).clip(0, 30))
        share = betaincinv(np.where(high, self.b, self.a), np.where(high, self.a, self.b), tail)
        logits = logit(share) * np.where(high, -1, 1)
        points = mapped.copy()
        points[..., self.rare] = logits + self.offsets
        return points, -(scores**2 + np.log(2 * np.pi)) / 2 - _log_beta(logits, self.a, self.b)


def summarised(term: LikelihoodTerm, theta: Tensors) -> LikelihoodTerm:
    """The term with a few rows that have its table's moments, if it is linear-Gaussian.

    Within each combination of the discrete columns, such a log likelihood is quadratic in the d
    others. Its sum then depends only on their mean and covariance, which 2d rows can have.
    """
    cases = term.quadrature.cases
    factor = cases.factor
    smooth = np.array([not term.quadrature.model.sites[name].discrete for name, _ in factor.inputs])
    stratum, strata = row_codes(cases.table[:, ~smooth])
    size = smooth.sum()
    halves_rows = 0 < 4 * size * len(strata) < len(stratum)
    if not halves_rows or factor.summed or factor.checked or np.isnan(cases.table).any():
        return term
    table = np.empty((len(strata), 2 * size, len(smooth)))
    table[..., ~smooth] = strata[:, None]
    for index, rows in enumerate(table):
        cells = cases.table[stratum == index][:, smooth]
        counts = term.counts[stratum == index]
        mean = np.average(cells, 0, counts)
        upper = np.linalg.qr((cells - mean) * np.sqrt(size * counts / counts.sum())[:, None]).R
        root = np.pad(upper, ((0, size - len(upper)), (0, 0)))
        rows[:, smooth] = mean + np.vstack([root, -root])
    counts = np.repeat(np.bincount(stratum, term.counts) / (2 * size), 2 * size)
    places = np.arange(len(counts))
    cases = Cases(factor, np.concatenate(table), places, places)
    summary = LikelihoodTerm(replace(term.quadrature, cases=cases), counts)
    return summary if stands_in(summary, term, theta) else term


def stands_in(summary: LikelihoodTerm, term: LikelihoodTerm, theta: Tensors) -> bool:
    """Whether the two have one log density along a line in the latents, and that is a parabola."""
    if summary is term:
        return True
    along_line = _along_line(term, theta)
    error = torch.maximum(abs(_along_line(summary, theta) - along_line), abs(along_line.diff(3)))
    return bool((error <= _EXACT * abs(along_line).amax(-1, keepdim=True)).all())


def _along_line(term: LikelihoodTerm, theta: Tensors) -> Any:
    """Everyone's log density, at four evenly spaced values of the latents."""
    direction = np.random.default_rng(0).uniform(0.5, 1, term.quadrature.dimensions)
    points = torch.tensor(np.outer([-7, -2, 3, 8], direction))[None, None, :, None]
    return sum(
        part.joint(part.terms(theta, points)[0])[:, 0].expand(-1, 4, -1) @ term.people(part)
        for part in term.integrals
    )
