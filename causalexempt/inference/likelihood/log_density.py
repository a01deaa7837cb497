"""The log posterior density of some parameters, and its gradient, at several points at once.

A point is a vector that may take any value. ``theta`` is each parameter's value at some points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from causalexempt.errors import CausalExemptError
from causalexempt.inference.likelihood.recording import RecordedFunction
from causalexempt.scm.counterfactuals.integrals import Integral, Quadrature, or_impossible
from causalexempt.scm.couplings.families import unwrapped
from causalexempt.scm.programs.execution import FlatPrior
from causalexempt.scm.structure.structural import StructuralModel, Tensors
from causalexempt.work import check_time

#: The fewest that Vehtari et al. (2021) advise for R-hat.
CHAINS = 4
# With up to this many cells, five times the chains take under four times as long to move, and need
# a quarter of the moves.
_FEW_CELLS = 2**13


class UnconstrainedPrior:
    """The prior of some parameters, over points.

    Attributes
    ----------
    shapes
        The shape of each parameter's part of a point.
    owners
        The parameter that each coordinate belongs to.
    logit_offsets
        A coordinate less its offset is the logit of a share: of an interval, or of what is left of
        a simplex as a stick is broken. It is NaN for other coordinates.
    """

    def __init__(self, structure: StructuralModel, names: Sequence[str]) -> None:
        self.structure = structure
        self.shapes: dict[str, torch.Size] = {}
        # Most priors are fixed normals, which cost one operation together.
        self._normal: set[str] = set()
        offsets = []
        moments = []

        def measure(name: str, prior: Any) -> Tensor:
            if prior.support.is_discrete:
                raise CausalExemptError(
                    f"The parameter {name!r} is discrete, and only continuous ones can be fitted. "
                    "If each person has their own, move it into the plate of people; if not, set "
                    "it with scm.do."
                )
            value = structure.parameters[name]
            shape = self.shapes[name] = biject_to(prior.support).inverse_shape(value.shape)
            offsets.append(np.full(shape, _logit_offset(prior.support, shape)))
            plain = unwrapped(prior)
            moment_pair: Any = torch.zeros(2)
            varies = structure.mechanisms[name].parameters or name in structure.weights
            if type(plain) is dist.Normal and not varies:
                self._normal.add(name)
                moment_pair = [plain.loc, 1 / plain.scale]
            moments.append(torch.stack([moment.expand(shape).flatten() for moment in moment_pair]))
            return value

        structure.each_prior(names, measure)
        self._loc, self._inverse_scale = torch.cat(moments, 1)
        self._sizes = [offset.size for offset in offsets]
        self.logit_offsets = np.concatenate(offsets, axis=None)
        self.owners = np.repeat([*self.shapes], self._sizes)
        self.size = len(self.owners)

    def constrain(self, points: Tensor) -> tuple[Tensors, Tensor]:
        """The parameters ``(draw, *shape)`` at ``points[draw]``, and each point's log prior."""
        try:
            *values, log_prior = torch.vmap(self._constrain)(points)
        except RuntimeError:
            # The program branches on a parameter, or passes one to NumPy.
            *values, log_prior = map(torch.stack, zip(*map(self._constrain, points), strict=True))
        return dict(zip(self.shapes, values, strict=True)), log_prior

    def _constrain(self, point: Tensor) -> list[Tensor]:
        """Each parameter's value, and then the log prior."""
        parts = iter(point.split(self._sizes))
        constant = (self._inverse_scale[self._inverse_scale > 0] / (2 * np.pi) ** 0.5).log().sum()
        terms = [constant - ((point - self._loc) * self._inverse_scale).square().sum() / 2]
        values = []

        def place(name: str, prior: Any) -> Tensor:
            value = free = next(parts).reshape(self.shapes[name])
            if name not in self._normal:
                transform = biject_to(prior.support)
                value = transform(free)
                terms.append(prior.log_prob(value).sum())
            if name in self.structure.weights:
                terms[-1] = terms[-1] * self.structure.weights[name]
            if value is not free:
                terms.append(transform.log_abs_det_jacobian(free, value).sum())
            values.append(value)
            return value

        self.structure.each_prior(self.shapes, place)
        return [*values, torch.stack(terms).sum()]

    def median(self, draws: int) -> np.ndarray:
        """The point at the median of so many draws from each prior, by torch's generator."""
        parts = []

        def place(name: str, prior: Any) -> Tensor:
            transform = biject_to(prior.support)
            # A weight's prior has one value to draw, and a network has many weights.
            count = 1 if isinstance(prior, FlatPrior) else draws
            drawn = transform.inv(prior.sample((count,))).nan_to_num(0, 30, -30)
            parts.append(drawn.median(0).values)
            return transform(parts[-1])

        self.structure.each_prior(self.shapes, place)
        return np.concatenate([part.numpy() for part in parts], axis=None)


def _logit_offset(support: Any, shape: torch.Size) -> Any:
    if isinstance(support, constraints.independent):
        return _logit_offset(support.base_constraint, shape)
    if support is constraints.simplex:
        return np.log(np.arange(shape[-1], 0, -1))
    return 0.0 if isinstance(support, constraints.interval) else np.nan


@dataclass(frozen=True, eq=False)
class LikelihoodTerm:
    """A factor's part of the log likelihood. ``counts`` is how many people each case stands for."""

    quadrature: Quadrature
    counts: np.ndarray

    @cached_property
    def integrals(self) -> list[Integral]:
        return list(self.quadrature.integrals(CHAINS))

    @property
    def parameters(self) -> frozenset[str]:
        return self.quadrature.cases.factor.parameters

    def people(self, integral: Integral) -> Tensor:
        return torch.tensor(self.counts[integral.part])


def count_cells(terms: Sequence[LikelihoodTerm]) -> int:
    """The combinations of a case and its latents that one gradient evaluates."""
    return sum(term.quadrature.width * len(term.counts) for term in terms)


def log_likelihoods(log_mass: Tensor) -> Tensor:
    """``(draw, case)``, from the log mass at each of an integral's points."""
    return or_impossible(log_mass).flatten(1, 2).logsumexp(1)


class PosteriorDensity:
    """A function of points. Each person's quadrature stays where ``centre`` last put it."""

    def __init__(self, prior: UnconstrainedPrior, terms: Sequence[LikelihoodTerm]) -> None:
        self.prior = prior
        self.terms = terms
        self._people = {part: term.people(part) for term in terms for part in term.integrals}
        self._moving = [integral for integral in self._people if integral.quadrature.dimensions]
        # NumPy may read the nodes. They are then constants of a recording, which a move discards.
        self._passed = self._moving if prior.structure.traced else []
        self._solved = [integral for integral in self._people if integral.iterates]
        self._gradient = RecordedFunction(self._with_gradient)
        self.batch_size = CHAINS
        if count_cells(terms) <= _FEW_CELLS and prior.structure.vectorised:
            self.batch_size *= 5

    def theta(self, points: np.ndarray) -> Tensors:
        """The parameters ``(draw, *shape)`` at one point or several."""
        return self.prior.constrain(torch.tensor(points.reshape(-1, self.prior.size)))[0]

    def centre(self, point: np.ndarray, tolerance: float = 0.02) -> None:
        """Move each person's quadrature to their posterior under these parameters."""
        for integral in self._moving:
            integral.adapt(self.theta(point), tolerance)
            if not self._passed:
                self._gradient.replays.clear()

    def follow(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and gradient, with the quadrature moved roughly there first."""
        self.centre(point, 0.1)
        return self(point)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and gradient, or minus infinity and zero wherever either is not finite."""
        flat = points.reshape(-1, self.prior.size)
        count = len(flat)
        # Only two sizes of batch are used, since each is recorded apart.
        size = self.batch_size if count > 1 else 1
        padded = torch.tensor(np.resize(flat, (count + -count % size, self.prior.size)))
        batches = zip(*map(self._at, padded.split(size)), strict=True)
        values, gradients = (torch.cat(parts)[:count].numpy() for parts in batches)
        broken = ~np.isfinite(values) | ~np.isfinite(gradients).all(1)
        values[broken] = -np.inf
        gradients[broken] = 0
        return values.reshape(points.shape[:-1]), gradients.reshape(points.shape)

    def _at(self, points: Tensor) -> Sequence[Tensor]:
        """All that changes between calls is an argument, since a recording fixes the rest."""
        check_time()
        arguments = []
        for integral in self._passed:
            arguments += [integral.location_scale.mean, integral.location_scale.root]
        arguments += [integral.solve(self.prior.constrain(points)[0]) for integral in self._solved]
        return self._gradient(points, *arguments)

    @torch.enable_grad()
    def _with_gradient(self, points: Tensor, *arguments: Tensor) -> list[Tensor]:
        remaining = iter(arguments)
        for integral in self._passed:
            integral.location_scale.mean = next(remaining)
            integral.location_scale.root = next(remaining)
        roots = dict(zip(self._solved, remaining, strict=True))
        points = points.clone().requires_grad_()
        theta, log_prior = self.prior.constrain(points)
        # Each integral is differentiated on its own, so that only one is in memory at a time.
        leaves = {name: value.detach().requires_grad_() for name, value in theta.items()}
        total = log_prior.detach()
        slopes = {log_prior: torch.ones_like(total)}
        for integral, people in self._people.items():
            log_mass = integral.log_mass(leaves, roots.get(integral)).flatten(1, 2)
            by_case, mass_slope = _log_sum(log_mass.detach(), people)
            total = total + by_case @ people
            if not log_mass.requires_grad:
                continue
            parts = torch.autograd.grad(log_mass, [*leaves.values()], mass_slope, allow_unused=True)
            for value, part in zip(theta.values(), parts, strict=True):
                if part is not None:
                    slopes[value] = slopes[value] + part if value in slopes else part
        return [total, *torch.autograd.grad([*slopes], points, [*slopes.values()])]


def _log_sum(log_mass: Tensor, people: Tensor) -> tuple[Tensor, Tensor]:
    """Each case's log likelihood, and the slope of everyone's in each point's log mass."""
    if log_mass.shape[1] == 1:
        return log_mass[:, 0], people.expand(log_mass.shape)
    log_mass = or_impossible(log_mass)
    return log_mass.logsumexp(1), log_mass.softmax(1) * people
