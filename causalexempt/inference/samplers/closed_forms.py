"""Posteriors that need no sampler, and tables that their moments can stand in for.

Both are recognised from the density's own values, so they hold however a model was written.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit, log_expit

from causalexempt.inference.likelihood.density import CHAINS, Density, DensityTerm
from causalexempt.inference.samplers.sampling import ChainDraws
from causalexempt.scm.counterfactuals.factors import Cases
from causalexempt.scm.counterfactuals.integrals import Integral
from causalexempt.scm.structure.structural import Tensors
from causalexempt.scm.values.symbols import row_codes

# A formula that holds to this relative error, at random points, is taken to hold everywhere.
_EXACT = 1e-9


def conjugate_draws(density: Density, rng: np.random.Generator, draws: int) -> ChainDraws | None:
    """Exact draws, if the posterior is a product of Beta and Dirichlet distributions.

    Their coordinates are then logits of independent Beta(a, b) shares. So the gradient is
    a - (a + b) share: two points give a and b, and more test them.
    """
    if np.isnan(offset := density.prior.logit_offsets).any():
        return None
    logits = rng.normal(0, 1.5, (8, len(offset)))
    logits[0], logits[1] = -1, 1
    values, gradients = density(logits + offset)
    total = (gradients[0] - gradients[1]) / (expit(1) - expit(-1))
    a = gradients[0] + total * expit(-1)
    predicted = a - total * expit(logits)
    if not ((a > 0) & (total > a) & (np.abs(gradients - predicted) < _EXACT * total)).all():
        return None

    def log_kernel(logits: np.ndarray) -> np.ndarray:
        return log_expit(logits) @ a + log_expit(-logits) @ (total - a)

    # Gamma(a) is Gamma(a + 1) U^(1 / a), whose logarithm survives a small a.
    shapes = np.broadcast_to(np.stack([a, total - a])[:, None, None], (2, CHAINS, draws, len(a)))
    logs = np.log(rng.standard_gamma(shapes + 1)) - rng.exponential(size=shapes.shape) / shapes
    lp = log_kernel(logs[0] - logs[1]) + values[0] - log_kernel(logits[0])
    return ChainDraws(logs[0] - logs[1] + offset, lp, np.zeros(lp.shape, bool))


def summarised(term: DensityTerm, theta: Tensors) -> DensityTerm:
    """The term with a few rows that have its table's moments, if it is linear-Gaussian.

    Within each combination of the discrete columns, such a log likelihood is quadratic in the
    others. Its sum then depends only on their mean and covariance, which 2d rows can have.
    """
    cases, sites = term.quadrature.cases, term.quadrature.model.sites
    smooth = np.array([not sites[name].discrete for name, _ in cases.factor.inputs])
    stratum, strata = row_codes(cases.table[:, ~smooth])
    size = int(smooth.sum())
    if not 0 < 4 * size * len(strata) < len(stratum) or cases.factor.summed or cases.factor.checked:
        return term
    if np.isnan(cases.table).any():
        return term
    table = np.empty((len(strata), 2 * size, len(smooth)))
    table[..., ~smooth] = strata[:, None]
    for index, rows in enumerate(table):
        own, counts = cases.table[stratum == index][:, smooth], term.counts[stratum == index]
        mean = np.average(own, 0, counts)
        upper = np.linalg.qr((own - mean) * np.sqrt(size * counts / counts.sum())[:, None]).R
        root = np.pad(upper, ((0, size - len(upper)), (0, 0)))
        rows[:, smooth] = mean + np.vstack([root, -root])
    places = np.arange(len(strata) * 2 * size)
    few = Cases(cases.factor, table.reshape(len(places), -1), places, places)
    counts = np.repeat(np.bincount(stratum, term.counts) / (2 * size), 2 * size)
    summary = DensityTerm(replace(term.quadrature, cases=few), counts)
    return summary if stands_in(summary, term, theta) else term


@torch.no_grad()
def stands_in(summary: DensityTerm, term: DensityTerm, theta: Tensors) -> bool:
    """Whether the two have one log density along a line in the latents, and that is a parabola."""
    direction = np.random.default_rng(0).uniform(0.5, 1, term.quadrature.dimensions)
    points = torch.tensor(np.outer([-7, -2, 3, 8], direction))[None, None, :, None]

    def total(own: DensityTerm, integral: Integral) -> torch.Tensor:
        joint = integral.joint(integral.terms(theta, points)[0])[:, 0]
        return joint.expand(-1, 4, -1) @ torch.tensor(own.counts[integral.part])

    few, every = (sum(total(own, part) for part in own.integrals) for own in (summary, term))
    bend = torch.as_tensor(every).diff(n=3).abs()
    size = torch.as_tensor(every).abs().amax(-1, keepdim=True)
    return bool((torch.maximum(torch.as_tensor(few - every).abs(), bend) <= _EXACT * size).all())
