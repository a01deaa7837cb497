"""Points from which to search for the posterior's peak, and the checks that need one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from causalexempt.errors import CausalExemptError
from causalexempt.inference.likelihood.density import Density
from causalexempt.inference.likelihood.integrals import Layout
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.requirements import impossible_row


def feasible_start(prior: Prior, layouts: Sequence[Layout], rng: np.random.Generator) -> np.ndarray:
    """A point at which every row is possible. Failing that, name a row that none allowed."""
    errors: list[tuple[int, int, CausalExemptError]] = []
    for point in _candidates(prior, rng):
        parameters = prior.unflatten(prior.constrain(torch.tensor(point))[0])
        integrals = (part for layout in layouts for part in layout.integrals(parameters))
        for passed, integral in enumerate(integrals):
            dead = ~integral.log_mass(parameters).amax(0).isfinite().numpy()
            if dead.any():
                errors.append((-passed, dead.sum(), impossible_row(integral, parameters, dead)))
                break
        else:
            return point
    raise min(errors, key=lambda entry: entry[:2])[2]


def _candidates(prior: Prior, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Near the prior's median, then near 0, then anywhere, as a support that moves may need."""
    median = prior.median(1001)
    # A loading of exactly 0 is a saddle, which no gradient leaves.
    for centre, spread in ((median, 0.1), (0, 0.01), (0, 1e-6), (0, 0.3)):
        yield centre + spread * rng.standard_normal(prior.size)
    yield from (prior.median(1) for _ in range(8))
    yield from (median + shift for shift in (2, 5, 10, -2, -5, -10))


def check_gradient(density: Density, point: np.ndarray, rng: np.random.Generator) -> None:
    """A program that leaves torch on the way from a parameter loses part of its gradient."""
    value, gradient = density(point)
    if not np.isfinite(value):
        raise CausalExemptError(
            "The model's density has no gradient where the fit starts. Look for a root, log or "
            "power of 0, or a torch.where whose unused branch is NaN."
        )
    ends = np.cumsum([shape.numel() for shape in density.prior.free_shapes.values()])
    for name, own in zip(
        density.prior.free_shapes, np.split(np.arange(len(point)), ends), strict=False
    ):
        direction = np.zeros(len(point))
        direction[own] = rng.standard_normal(len(own))
        slope = gradient @ direction

        def agrees(step: float, along: np.ndarray = direction, slope: float = slope) -> bool:
            rise = density(point + step * along)[0] - density(point - step * along)[0]
            margin = 0.02 * abs(slope) + 1e-4 + 1e-13 * abs(value) / step
            return not abs(rise / (2 * step) - slope) > margin or not np.isfinite(rise)

        if not any(map(agrees, (1e-5, 1e-7))):
            raise CausalExemptError(
                f"Torch cannot follow the parameter {name!r} through the program. Keep it a "
                "tensor: replace .item(), float(), math, NumPy and torch.tensor([parameter, ...]) "
                "with torch's own functions and torch.stack."
            )
