"""Points from which to search for the posterior's peak, and the checks that need one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from causalexempt.errors import CausalExemptError
from causalexempt.inference.likelihood.density import Density, DensityTerm
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.likelihood.requirements import impossible_row
from causalexempt.scm.counterfactuals.integrals import or_impossible
from causalexempt.scm.structure.structural import Tensors


def feasible_start(
    prior: Prior, terms: Sequence[DensityTerm], rng: np.random.Generator
) -> np.ndarray:
    """A point at which every row is possible. Failing that, name a row that none allowed."""
    errors = []
    for point in _candidates(prior, rng):
        errors.append(first_impossible(terms, prior.constrain(torch.tensor(point[None]))[0]))
        if errors[-1] is None:
            return point
    raise min(filter(None, errors), key=lambda entry: entry[:2])[2]


def first_impossible(
    terms: Sequence[DensityTerm], theta: Tensors
) -> tuple[int, int, CausalExemptError] | None:
    """The error for the first integral with impossible cases, after two measures of its size."""
    for passed, integral in enumerate(part for term in terms for part in term.integrals):
        alive = or_impossible(integral.log_mass(theta))[0].flatten(0, 1).isfinite().any(0).numpy()
        if not alive.all():
            return -passed, int((~alive).sum()), impossible_row(integral, theta, ~alive)
    return None


def _candidates(prior: Prior, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Near the prior's median, then near 0, then anywhere, as a support that moves may need."""
    median = prior.median(1001)
    # A loading of exactly 0 is a saddle, which no gradient leaves.
    for centre, spread in ((median, 0.1), (0, 0.01), (0, 1e-6), (0, 0.3)):
        yield centre + spread * rng.standard_normal(prior.size)
    yield from (prior.median(1) for _ in range(8))
    yield from (median + shift for shift in (2, 5, 10, -2, -5, -10))


def check_gradient(density: Density, point: np.ndarray, rng: np.random.Generator) -> None:
    """Refuse a program that leaves torch on the way from a parameter, and so loses its gradient.

    It compares the gradient with central differences, along a random direction for each parameter.
    """
    value, gradient = density(point)
    if not np.isfinite(value):
        raise CausalExemptError(
            "The model's density has no gradient where the fit starts. Look for a root, log or "
            "power of 0, or a torch.where whose unused branch is NaN."
        )
    owners = np.repeat([*density.prior.shapes], [s.numel() for s in density.prior.shapes.values()])
    directions = (owners == np.array([*density.prior.shapes])[:, None]) * rng.normal(
        size=len(point)
    )
    steps, slopes = np.array([[1e-5], [1e-7]]), directions @ gradient
    up, down = density(point + np.multiply.outer([1, -1], steps[..., None] * directions))[0]
    with np.errstate(invalid="ignore"):
        margin = 0.02 * np.abs(slopes) + 1e-4 + 1e-13 * abs(value) / steps
        wrong = (np.abs((up - down) / (2 * steps) - slopes) > margin) & np.isfinite(up - down)
    if lost := np.array([*density.prior.shapes])[wrong.all(axis=0)].tolist():
        name = lost[0]
        raise CausalExemptError(
            f"Torch cannot follow the parameter {name!r} through the program. Keep it a tensor: "
            "replace .item(), float(), math, NumPy and torch.tensor([parameter, ...]) with torch's "
            "own functions and torch.stack."
        )
