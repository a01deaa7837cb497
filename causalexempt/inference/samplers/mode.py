"""The posterior's peak: where the search for it starts, the climb, and the normal at the top."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import minimize

from causalexempt.errors import CausalExemptError
from causalexempt.inference.likelihood.log_density import (
    LikelihoodTerm,
    PosteriorDensity,
    UnconstrainedPrior,
    log_likelihoods,
)
from causalexempt.scm.counterfactuals.integrals import Integral
from causalexempt.scm.structure.structural import Tensors

#: From points to the log density and its gradient at each.
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Whitening:
    """A normal, as the map ``point = centre + root @ white`` from a standard one."""

    centre: np.ndarray
    root: np.ndarray

    @cached_property
    def inverse_root(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    def point(self, white: np.ndarray) -> np.ndarray:
        return self.centre + white @ self.root.T

    def white(self, point: np.ndarray) -> np.ndarray:
        return (point - self.centre) @ self.inverse_root.T

    def at(self, centre: np.ndarray) -> "Whitening":
        return Whitening(centre, self.root)


def feasible_start(
    prior: UnconstrainedPrior, terms: Sequence[LikelihoodTerm], rng: np.random.Generator
) -> np.ndarray:
    """A point at which every row is possible. Failing that, name a row that none allowed."""
    failures = []
    for point in _candidates(prior, rng):
        theta, _ = prior.constrain(torch.tensor(point[None]))
        failure = first_impossible(terms, theta)
        if failure is None:
            return point
        failures.append(failure)
    raise min(failures, key=lambda failure: failure[:2])[2]


def _candidates(prior: UnconstrainedPrior, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Near the prior's median, then near 0, then anywhere, as a support that moves may need."""
    median = prior.median(1001)
    # A loading of exactly 0 is a saddle, which no gradient leaves.
    for centre, spread in ((median, 0.1), (0, 0.01), (0, 1e-6), (0, 0.3)):
        yield centre + spread * rng.standard_normal(prior.size)
    yield from (prior.median(1) for _ in range(8))
    yield from (median + shift for shift in (2, 5, 10, -2, -5, -10))


def first_impossible(
    terms: Sequence[LikelihoodTerm], theta: Tensors
) -> tuple[int, int, CausalExemptError] | None:
    """The error for the first integral that has impossible cases.

    Two numbers come before it, which are least for the ``theta`` that gets furthest.
    """
    for passed, integral in enumerate(part for term in terms for part in term.integrals):
        impossible = log_likelihoods(integral.log_mass(theta))[0].isinf().numpy()
        if impossible.any():
            return -passed, impossible.sum(), impossible_row(integral, theta, impossible)
    return None


def impossible_row(integral: Integral, theta: Tensors, impossible: np.ndarray) -> CausalExemptError:
    """Name the first row of the integral's ``impossible`` cases, and the site that rules it out."""
    case = int(impossible.argmax())
    row, name = integral.culprit(theta, integral.points, case)
    cells = integral.forced[name].expand(1, 1, len(impossible), -1)[0, 0, [case]].numpy()
    value = integral.model.columns.frame({name: cells}).iloc[0].tolist()
    if len(value) == 1:
        value = value[0]
    others = impossible[integral.rows[1]].sum() - 1
    rest = f" ({others:,} more rows fail)" if others else ""
    site = integral.model.sites[name]
    where = f"support of its {site.family} site" if site.latents else "mechanism's reach"
    return CausalExemptError(
        f"Row {row} has {name} = {value!r}, which is outside the {where}, given the rest of that "
        f"row{rest}. Correct or round the values, make them missing, or give {name!r} a "
        "distribution that allows them."
    )


def check_gradient(density: PosteriorDensity, point: np.ndarray, rng: np.random.Generator) -> None:
    """Refuse a program that leaves torch on the way from a parameter, and so loses its gradient.

    It compares the gradient with central differences, along a random direction for each parameter.
    """
    density.centre(point)
    value, gradient = density(point)
    if not np.isfinite(value):
        raise CausalExemptError(
            "The model's density has no gradient where the fit starts. Look for a root, log or "
            "power of 0, or a torch.where whose unused branch is NaN."
        )
    names = np.array([*density.prior.shapes])
    directions = (density.prior.owners == names[:, None]) * rng.normal(size=len(point))
    slopes = directions @ gradient
    # A kink can spoil the long step, and rounding the short one. A lost gradient spoils both.
    steps = np.array([[1e-5], [1e-7]])
    up, down = density(point + np.multiply.outer([1, -1], steps[..., None] * directions))[0]
    with np.errstate(invalid="ignore"):
        error = abs((up - down) / (2 * steps) - slopes)
    margin = 0.02 * abs(slopes) + 1e-4 + 1e-13 * abs(value) / steps
    lost = names[((error > margin) & np.isfinite(error)).all(0)].tolist()
    if lost:
        raise CausalExemptError(
            f"Torch cannot follow the parameter {lost[0]!r} through the program. Keep it a tensor: "
            "replace .item(), float(), math and NumPy with torch's own functions."
        )


def climb(density: PosteriorDensity, normal: Whitening, steps: int) -> tuple[np.ndarray, float]:
    """L-BFGS from the normal's centre. Return the best point and its value."""
    best = normal.centre
    highest = -np.inf

    def objective(white: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, highest
        point = normal.point(white)
        value, gradient = density.follow(point)
        if value > highest:
            best = point
            highest = float(value)
        # SciPy's line search gives up on infinity, but backs away from a wall.
        wall = min(abs(highest) + 1e3 - highest, 2e300)
        return min(-float(value), wall), -gradient @ normal.root

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-11, "gtol": 0.01, "maxcor": 30}
    minimize(objective, np.zeros(len(best)), jac=True, method="L-BFGS-B", options=options)
    density.centre(best)
    return best, highest


def find_mode(density: PosteriorDensity, normal: Whitening) -> Whitening:
    """Climb and measure the curvature in turn, so that no scale of the columns slows the climb."""
    for _ in range(8):
        point, _ = climb(density, normal, steps=60 + density.prior.size // 4)
        normal = _laplace(density, normal.at(point))
        step = density(point)[1] @ normal.root
        # Within a tenth of a standard deviation of the peak, one Newton step covers the rest.
        if np.linalg.norm(step) < 0.1:
            peak = normal.point(step)
            # It may cross the edge of a support.
            return normal.at(peak) if np.isfinite(density(peak)[0]) else normal
    # The climb has not levelled off, so each coordinate is moved a little further.
    moves = np.diag(normal.root @ step * 0.01 / np.linalg.norm(step))
    for name in density.prior.owners[np.isinf(density(point + moves)[0])]:
        raise CausalExemptError(
            f"The likeliest value of '{name}' is one beyond which some row is impossible, as for "
            "the end of a Uniform, and no sampler here can follow that edge. Set it with scm.do, "
            "or use a distribution whose support does not depend on it."
        )
    return normal


def _laplace(density: PosteriorDensity, normal: Whitening) -> Whitening:
    """The Laplace approximation at the normal's centre, from differences of gradients.

    Autograd cannot give the Hessian, since the gradient is replayed and may pass through SciPy.
    """
    size = density.prior.size
    values, gradients = density(normal.point(1e-6 * np.eye(size + 1, size)))
    gradients = gradients @ normal.root
    hessian = (gradients[-1] - gradients[:-1]) / 1e-6
    hessian = np.where(np.isfinite(values[:-1, None]), hessian, np.eye(size))
    # The floors keep a flat direction from getting an endless spread.
    scale = np.sqrt(abs(hessian.diagonal()).clip(1e-4))
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 / np.outer(scale, scale))
    root = axes / scale[:, None] / np.sqrt(abs(curvatures).clip(1e-7))
    return Whitening(normal.centre, normal.root @ root)
