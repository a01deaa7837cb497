"""Evidence on a deterministic site, as equations to solve for some of the noise.

Conditioning a Pyro program on such a site infers nothing. Here each observed column is an equation
"mechanism = evidence", with one row of the noise as its unknown. The change of variables gives a
solution the weight density(solution) / |det Jacobian|. Jacobians are central differences and not
autograd, since an interpreted program may leave torch.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from math import inf, log, pi, prod
from typing import Self

import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.couplings.families import REACH
from causalexempt.scm.structure.structural import ZERO, Noise, StructuralModel, Tensors, stacked
from causalexempt.scm.values.sites import Column
from causalexempt.scm.values.sobol import resample

# The nudge of a central difference, in the noise, whose scale is 1 whatever the units of the sites.
# Its error of truncation is then about 1e-8, and that of rounding about 1e-12.
STEP = 1e-4
# Where Newton's method starts if there may be several roots: all over a standard normal's range.
_STARTS = (-4.1, -2.6, -1.6, -0.8, -0.15, 0.15, 0.8, 1.6, 2.6, 4.1)
# Only a limit on work.
_MAX_STEPS = 100


@dataclass(frozen=True)
class Knowns:
    """What the equations take as given: the model, the other noise, parameters and evidence.

    If ``theta`` has an axis of draws, it must be the first axis of the grid.
    """

    structure: StructuralModel
    noise: Noise
    theta: Tensors
    evidence: Tensors

    @property
    def draws(self) -> tuple[int, ...]:
        """The grid that the parameters alone span."""
        parameters = self.structure.parameters
        shapes = (
            value.shape[: value.ndim - parameters[name].ndim] for name, value in self.theta.items()
        )
        return np.broadcast_shapes(*shapes)

    @cached_property
    def grid(self) -> tuple[int, ...]:
        return np.broadcast_shapes(
            self.draws,
            *(row.shape for row in self.noise.values()),
            *(value.shape[:-1] for value in self.evidence.values()),
        )

    def simulate(self, sites: Collection[str], kind: str) -> Tensors:
        return self.structure.simulate(self.noise, self.theta, self.evidence, sites, kind)

    def natural(self, columns: Collection[Column]) -> list[Tensor]:
        """What each column's own mechanism gives."""
        values = self.simulate(dict(columns), "natural")
        return [values[name][..., index] for name, index in columns]

    def some(self, people: Tensor) -> Self:
        """The grid as ``(draw, person)``, with only some of the people."""
        parameters = self.structure.parameters
        draws = prod(self.draws)

        def part(tensor: Tensor, *shape: int) -> Tensor:
            if tensor.numel() == prod(shape):
                return tensor.reshape(shape)
            return tensor.expand(self.grid + shape).reshape(draws, -1, *shape)[:, people]

        return replace(
            self,
            noise={row: part(value) for row, value in self.noise.items()},
            theta={
                name: value.reshape(-1, 1, *parameters[name].shape)
                for name, value in self.theta.items()
            },
            evidence={name: part(value, value.size(-1)) for name, value in self.evidence.items()},
        )


@dataclass(frozen=True)
class Equations:
    """A square system that falls apart into independent blocks, which are solved side by side.

    Points and values are ``(..., block, member)``. A block that is shorter than the longest is
    padded with the equation "unknown = 0", which has no weight.

    Attributes
    ----------
    solved_rows
        The unknowns: the row of the noise that each column is solved for.
    blocks
        Positions in ``columns`` that must be solved together. Blocks of one come first.
    monotone
        Whether there is at most one root, which Newton's method finds from any start.
    affine
        Whether one Newton step finds it.
    """

    columns: list[Column]
    solved_rows: list[int]
    blocks: list[list[int]]
    monotone: bool = False
    affine: bool = False

    @cached_property
    def members(self) -> np.ndarray:
        """``blocks`` as a matrix, padded with -1."""
        return np.transpose(list(zip_longest(*self.blocks, fillvalue=-1)))

    @cached_property
    def filled(self) -> Tensor:
        """1 for each member, and 0 for the padding."""
        return torch.tensor(self.members >= 0).double()

    @cached_property
    def lone(self) -> int:
        """How many blocks have one member. They need no linear algebra, which is far slower."""
        return sum(len(block) == 1 for block in self.blocks)

    def ones(self, knowns: Knowns) -> Tensor:
        """The point at which all of everyone's unknowns are 1."""
        return self.filled.expand(*knowns.grid, -1, -1)

    def point(self, knowns: Knowns) -> Tensor:
        """What the noise holds for the unknowns."""
        rows = (knowns.noise.get(row, ZERO) for row in self.solved_rows)
        return self._in_blocks(rows) * self.ones(knowns)

    def moved_to(self, point: Tensor, knowns: Knowns) -> Knowns:
        """With the point in the noise."""
        unknowns = dict(zip(self.members.flat, point.flatten(-2).unbind(-1), strict=True))
        rows = {row: unknowns[member] for member, row in enumerate(self.solved_rows)}
        return replace(knowns, noise={**knowns.noise, **rows})

    def targets(self, knowns: Knowns) -> Tensor:
        return self._in_blocks(knowns.evidence[name][..., index] for name, index in self.columns)

    def solve(self, knowns: Knowns, roots: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The solution, and log weights ``(..., block)``, which are -inf where there is no root.

        Unless the system is affine, these have gradients only if given the ``roots``, with NaN
        where there is none. A Newton step does not move a root, but gives it the right gradient.
        """
        if roots is not None:
            start = roots.nan_to_num(0)
            solution = start + self._step(knowns, start)[0].masked_fill(roots.isnan(), 0)
            volume = self._step(knowns, solution)[1].masked_fill(roots[..., :1].isnan(), -inf)
        elif self.affine:
            origin = 0 * self.filled[(None,) * len(knowns.grid)]
            solution, volume, _ = self._step(knowns, origin, 1.0)
        elif self.monotone:
            return self._newton(knowns, self.point(knowns))
        else:
            return self._any_root(knowns)
        return solution, self._log_weights(solution, volume)

    def linearise(
        self, knowns: Knowns, point: Tensor, nudge: float = STEP
    ) -> tuple[Tensor, Tensor]:
        """The mechanisms' values, and their Jacobians ``(..., block, column, unknown)``."""
        depth = point.size(-1)
        # Blocks do not touch each other, so one nudge serves an unknown of every block.
        eye = nudge * torch.eye(depth).double()
        nudges = torch.cat([0 * eye[:1], eye, -eye])
        nudged = point + nudges.view(-1, *[1] * (point.ndim - 1), depth)
        values = self._in_blocks(self.moved_to(nudged, knowns).natural(self.columns))
        centre, up, down = torch.broadcast_tensors(values, nudged)[0].split([1, depth, depth])
        jacobians = (up - down).movedim(0, -1) / (2 * nudge)
        return centre[0], jacobians + torch.diag_embed(1 - self.filled)

    def determinants(self, jacobians: Tensor) -> Tensor:
        slopes = jacobians[..., : self.lone, 0, 0]
        if self.lone == len(self.blocks):
            return slopes
        return torch.cat([slopes, jacobians[..., self.lone :, :, :].det()], -1)

    def _in_blocks(self, by_column: Iterable[Tensor]) -> Tensor:
        padded = [*by_column, ZERO]
        flat = stacked(padded[member] for member in self.members.flat)
        return flat.unflatten(-1, self.members.shape)

    def _step(
        self, knowns: Knowns, point: Tensor, nudge: float = STEP
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The Newton step, each log |det| ``(..., block, 1)``, and the residual.

        A singular block takes no step, and its log |det| is -inf.
        """
        values, jacobians = self.linearise(knowns, point, nudge)
        residual = self.targets(knowns) - values
        volume = self.determinants(jacobians).abs()[..., None]
        usable = (volume > 0) & volume.isfinite() & residual.isfinite().all(-1, keepdim=True)
        matrix = jacobians.where(usable[..., None], torch.eye(point.size(-1)))
        right = residual.where(usable, 0)
        step = right[..., : self.lone, :] / matrix[..., : self.lone, 0, :1]
        if self.lone < len(self.blocks):
            tied = np.s_[..., self.lone :, :, :]
            solution, _ = torch.linalg.solve_ex(matrix[tied], right[..., None][tied])
            step = torch.cat([step, solution[..., 0]], -2)
        return step, volume.where(usable, 1).log().where(usable, -inf), residual

    def _log_weights(self, solution: Tensor, volume: Tensor) -> Tensor:
        density = (log_normal(solution) * self.filled).sum(-1, keepdim=True)
        return (density - volume).where(volume > -inf, -inf)[..., 0]

    def _any_root(self, knowns: Knowns) -> tuple[Tensor, Tensor]:
        """One root, picked in proportion to its weight, which carries the weight of them all.

        The prior draw of a block's first unknown is the random number.
        """
        tries = [self._newton(knowns, start * self.ones(knowns)) for start in _STARTS]
        roots, weights = map(stacked, zip(*tries, strict=True))
        for later in range(1, len(tries)):
            same = ((roots[..., :later] - roots[..., later, None]).abs() < 1e-6).all(-2)
            repeated = (same & (weights[..., :later] > -inf)).any(-1)
            weights[..., later][repeated] = -inf
        pick = resample(weights, torch.special.ndtr(self.point(knowns)[..., :1]))
        return roots.take_along_dim(pick[..., None], -1)[..., 0], weights.logsumexp(-1)

    @torch.no_grad()
    def _newton(self, knowns: Knowns, start: Tensor) -> tuple[Tensor, Tensor]:
        """Newton's method, which goes back half way whenever a step made things worse.

        People leave the work once all their blocks are solved or given up.
        """
        point = accepted = start.reshape(prod(knowns.draws), -1, *self.members.shape)
        people = left = torch.arange(point.size(1))
        roots = point.clone()
        volumes = torch.full_like(point[..., :1], -inf)
        # The residual's size and the log |det| at the point that was last accepted.
        error = -volumes
        slope = volumes.clone()
        busy = error > 0
        for _ in range(_MAX_STEPS):
            knowns = knowns.some(left)
            step, volume, residual = self._step(knowns, point)
            size = _largest(residual)
            length = _largest(step)
            # About two units in the last place of a float64.
            exact = size <= 4e-16 * _largest(self.targets(knowns))
            usable = volume > -inf
            solved = busy & ((length < 1e-8) | exact) & usable
            better = solved | ((size < error) & usable)
            limit = _largest(point).clamp(min=4)
            ahead = (point + step * limit / length.clamp(limit)).nan_to_num().clamp(-REACH, REACH)
            roots[:, people] = ahead.where(solved, roots[:, people])
            volumes[:, people] = volume.where(solved, volumes[:, people])
            # A mechanism that flattens out while it is still far off will not get there.
            busy &= ~(better & (length > limit) & (size > 0.99 * error) & (volume < slope))
            slope = volume.where(better, slope)
            error = size.where(better, error)
            accepted = point.where(better, accepted)
            point = ahead.where(better, (point + accepted) / 2)
            # A retreat that has shrunk this far is at the end of the range, or at a turn.
            busy &= ~solved & (_largest(point - accepted) > STEP * ~better)
            left = busy.any((0, 2, 3)).nonzero()[:, 0]
            if not len(left):
                break
            people = people[left]
            point, accepted, error, busy, slope = (
                state[:, left] for state in (point, accepted, error, busy, slope)
            )
        return roots.reshape(start.shape), self._log_weights(roots, volumes).view(start.shape[:-1])


def _largest(members: Tensor) -> Tensor:
    return members.abs().amax(-1, keepdim=True)


def log_normal(noise: Tensor) -> Tensor:
    return -(noise.square() + log(2 * pi)) / 2
