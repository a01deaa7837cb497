"""Evidence on a deterministic site, as equations to solve for some of the noise.

Conditioning a Pyro program on such a site infers nothing. Here each observed column is an equation
"mechanism = evidence", with one row of the noise as its unknown. The change of variables gives a
solution the weight density(solution) / |det Jacobian|. Jacobians are central differences and not
autograd, since an interpreted program may leave torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log, pi, prod

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from causalexempt.scm.couplings.base import REACH
from causalexempt.scm.structure.structural import Noise, StructuralModel, Tensors, rows_of
from causalexempt.scm.values.sites import Column
from causalexempt.scm.values.sobol import resample

# In the noise, whose scale is 1 whatever the units of the sites.
STEP = 1e-4
# The number of an extra row of noise, which picks among the cases of ``solve_by_cases``. It is
# proposed and resampled with the model's own rows, which are numbered from 0.
CHOICE = -1
_SPREAD_STARTS = (-4.1, -2.6, -1.6, -0.8, -0.15, 0.15, 0.8, 1.6, 2.6, 4.1)


@dataclass(frozen=True)
class Given:
    """What the equations take as given: the model, the other noise, parameters and evidence.

    If ``theta`` has an axis of draws, it must be the first axis of the grid.
    """

    structure: StructuralModel
    noise: Noise
    theta: Tensors
    evidence: Tensors

    @property
    def grid(self) -> tuple[int, ...]:
        ranks = self.structure.parameters
        return np.broadcast_shapes(
            *(own.shape for own in self.noise.values()),
            *(own.shape[:-1] for own in self.evidence.values()),
            *(own.shape[: own.ndim - ranks[name].ndim] for name, own in self.theta.items()),
        )

    def some(self, shape: tuple[int, int], people: Tensor) -> Given:
        """The grid as ``(draw, person)``, with only some of the people."""
        grid, ranks = self.grid, self.structure.parameters

        def part(tensor: Tensor, own: torch.Size) -> Tensor:
            if tensor.numel() == own.numel():
                return tensor.reshape(own)
            return tensor.expand(*grid, *own).reshape(*shape, *own)[:, people]

        return Given(
            self.structure,
            {row: part(own, torch.Size()) for row, own in self.noise.items()},
            {name: own.reshape(-1, 1, *ranks[name].shape) for name, own in self.theta.items()},
            {name: part(own, own.shape[-1:]) for name, own in self.evidence.items()},
        )


@dataclass(frozen=True)
class Equations:
    """A square system that falls apart into independent blocks. Points are ``(..., unknown)``.

    Attributes
    ----------
    solved_rows
        The unknowns: the row of the noise that each column is solved for.
    blocks
        Positions in ``columns`` that must be solved together.
    monotone
        Whether there is at most one root, which Newton's method finds from any start.
    affine
        Whether one Newton step finds it.
    """

    columns: tuple[Column, ...]
    solved_rows: tuple[int, ...]
    blocks: tuple[list[int], ...]
    monotone: bool = False
    affine: bool = False

    def solve(self, given: Given) -> tuple[Tensor, Tensor]:
        """The solution, and log weights ``(..., block)``, which are -inf where there is no root.

        Where there are several roots, one is picked in proportion to its weight, with the unknown's
        prior draw as the random number. It then carries the weight of them all.
        """
        if self.affine:
            return self.polish(given, None)
        old = torch.cat(
            [
                rows_of(given.noise, slice(row, row + 1)).expand(*given.grid, 1)
                for row in self.solved_rows
            ],
            -1,
        )
        if self.monotone:
            return self._newton(given, old)
        tries = [self._newton(given, torch.full_like(old, start)) for start in _SPREAD_STARTS]
        roots, weights = (torch.stack(part, -1) for part in zip(*tries, strict=True))
        for index, block in enumerate(self.blocks):
            found, weight = roots[..., block, :], weights[..., index, :]
            for later in range(1, len(tries)):
                same = ((found[..., :later] - found[..., later, None]).abs() < 1e-6).all(-2)
                weight[..., later][(same & (weight[..., :later] > -torch.inf)).any(-1)] = -torch.inf
            pick = resample(weight, ndtr(old[..., block[:1]]))
            old[..., block] = found.take_along_dim(pick[..., None], -1)[..., 0]
        return old, weights.logsumexp(-1)

    def polish(self, given: Given, roots: Tensor | None) -> tuple[Tensor, Tensor]:
        """``solve``, with gradients. ``roots`` are NaN where there is none, and None if affine.

        A Newton step from a root does not move it, but gives it the right gradient.
        """
        if roots is None:
            origin = torch.zeros(*[1] * len(given.grid), len(self.solved_rows), dtype=torch.float64)
            solution, volumes = self._step(*self.linearise(given, origin, 1.0))
        else:
            residual, jacobians = self.linearise(given, roots.nan_to_num(0))
            solution = roots.nan_to_num(0) + self._step(residual * ~roots.isnan(), jacobians)[0]
            volumes = self._step(*self.linearise(given, solution))[1]
            volumes = volumes.masked_fill(
                roots[..., [b[0] for b in self.blocks]].isnan(), -torch.inf
            )
        return solution, self._log_weights(solution, volumes)

    def linearise(
        self, given: Given, point: Tensor, step: float = STEP
    ) -> tuple[Tensor, list[Tensor]]:
        """The residuals, and each block's Jacobian ``(..., column, unknown)``."""
        depth = max(map(len, self.blocks))
        # Blocks do not touch each other, so one nudge serves an unknown of every block.
        nudges = np.zeros((2 * depth + 1, len(self.solved_rows)))
        for block in self.blocks:
            for position, member in enumerate(block, 1):
                nudges[[position, -position], member] = step, -step
        at = point + torch.from_numpy(nudges).view(len(nudges), *[1] * (point.ndim - 1), -1)
        noise = {**given.noise, **dict(zip(self.solved_rows, at.unbind(-1), strict=True))}
        asked = dict.fromkeys((name, "natural") for name, _ in self.columns)
        found = given.structure.evaluate(noise, given.theta, given.evidence, asked)
        values = [found[name, "natural"][..., index] for name, index in self.columns]
        moved = torch.stack(torch.broadcast_tensors(*values, at[..., 0])[:-1], -1)
        slopes = [(moved[n] - moved[-n]) / (2 * step) for n in range(1, depth + 1)]
        jacobians = [torch.stack([s[..., b] for s in slopes[: len(b)]], -1) for b in self.blocks]
        return self.targets(given) - moved[0], jacobians

    def targets(self, given: Given) -> Tensor:
        own = [given.evidence[name][..., index] for name, index in self.columns]
        return torch.stack(torch.broadcast_tensors(*own), -1)

    def _step(self, residual: Tensor, jacobians: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The Newton step and each block's log |det|. A singular block takes no step."""
        steps, volumes = dict[int, Tensor](), []
        for block, jacobian in zip(self.blocks, jacobians, strict=True):
            volume, right = determinant(jacobian).abs(), residual[..., block]
            usable = (volume > 0) & volume.isfinite() & right.isfinite().all(-1)
            matrix = torch.where(usable[..., None, None], jacobian, torch.eye(len(block)))
            right = torch.where(usable[..., None], right, 0)[..., None]
            step = right / matrix if len(block) == 1 else torch.linalg.solve_ex(matrix, right)[0]
            steps |= dict(zip(block, step[..., 0].unbind(-1), strict=True))
            volumes.append(torch.where(usable, torch.where(usable, volume, 1).log(), -torch.inf))
        return torch.stack([steps[n] for n in sorted(steps)], -1), torch.stack(volumes, -1)

    def _log_weights(self, solution: Tensor, volumes: Tensor) -> Tensor:
        density = log_normal(solution)
        density = torch.stack([density[..., block].sum(-1) for block in self.blocks], -1)
        return torch.where(volumes > -torch.inf, density - volumes, -torch.inf)

    @torch.no_grad()
    def _newton(self, given: Given, start: Tensor) -> tuple[Tensor, Tensor]:
        """Newton's method, which goes back half way whenever a step made things worse."""
        grid = given.grid
        drawn = Given(given.structure, {}, given.theta, {}).grid
        shape = (prod(drawn), prod(grid) // prod(drawn))
        owner = torch.tensor(
            [n for _, n in sorted((m, n) for n, b in enumerate(self.blocks) for m in b)]
        )

        def by_block(sizes: Tensor) -> Tensor:
            return torch.stack([sizes[..., block].amax(-1) for block in self.blocks], -1)[
                ..., owner
            ]

        roots, people = start.reshape(*shape, -1).clone(), torch.arange(shape[1])
        volumes = torch.full_like(roots, -torch.inf)
        point, accepted, error, slope = roots.clone(), roots.clone(), -volumes, volumes.clone()
        busy, given = torch.ones_like(roots, dtype=torch.bool), given.some(shape, people)
        for _ in range(100):
            residual, jacobians = self.linearise(given, point)
            step, volume = self._step(residual, jacobians)
            size, length, volume = (
                by_block(residual.abs()),
                by_block(step.abs()),
                volume[..., owner],
            )
            exact = size <= 4e-16 * by_block(self.targets(given).abs())
            solved = busy & ((length < 1e-8) | exact) & (volume > -torch.inf)
            better = solved | ((size < error) & (volume > -torch.inf))
            limit = by_block(point.abs()).clamp(min=4)
            ahead = (point + step * limit / length.clamp(limit)).nan_to_num().clamp(-REACH, REACH)
            roots[:, people] = torch.where(solved, ahead, roots[:, people])
            volumes[:, people] = torch.where(solved, volume, volumes[:, people])
            # A mechanism that flattens out while it is still far off will not get there.
            busy &= ~(better & (length > limit) & (size > 0.99 * error) & (volume < slope))
            slope = torch.where(better, volume, slope)
            accepted, error = torch.where(better, point, accepted), torch.where(better, size, error)
            point = torch.where(better, ahead, (point + accepted) / 2)
            # A retreat that has shrunk this far is at the end of the range, or at a turn.
            busy &= ~solved & (by_block((point - accepted).abs()) > STEP * ~better)
            if not len(left := busy.any(-1).any(0).nonzero()[:, 0]):
                break
            given = given.some((shape[0], len(people)), left)
            people, point, accepted = people[left], point[:, left], accepted[:, left]
            error, busy, slope = error[:, left], busy[:, left], slope[:, left]
        weights = self._log_weights(roots, volumes[..., [block[0] for block in self.blocks]])
        return roots.reshape(*grid, -1), weights.reshape(*grid, -1)


def solve_by_cases(
    cases: Sequence[Equations], given: Given
) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
    """The noise and log weights by site, where different people may need different unknowns.

    A root belongs to the first case whose unknowns have an effect there, so none is counted twice.
    Each draw keeps one case's root, picked by weight, which carries the weight of them all.
    """
    options, weights = [], []
    for index, case in enumerate(cases):
        solution, by_block = case.solve(given)
        options.append(
            {**given.noise, **dict(zip(case.solved_rows, solution.unbind(-1), strict=True))}
        )
        weights.append(by_block.sum(-1).expand(given.grid))
        for earlier in cases[:index]:
            at = torch.stack(
                [options[-1][row].expand(given.grid) for row in earlier.solved_rows], -1
            )
            jacobians = earlier.linearise(replace(given, noise=options[-1]), at)[1]
            taken = torch.stack([determinant(own).nan_to_num() != 0 for own in jacobians]).all(0)
            weights[-1] = weights[-1].masked_fill(taken, -torch.inf)
    if len(cases) == 1:
        by_site: dict[str, Tensor] = {}
        for block, weight in zip(case.blocks, by_block.unbind(-1), strict=True):
            name = case.columns[block[-1]][0]
            by_site[name] = by_site.get(name, 0) + weight
        return options[0], by_site
    every = torch.stack(weights, -1)
    pick = resample(every, ndtr(given.noise[CHOICE]).expand(given.grid)[..., None])
    noise = dict(given.noise)
    for row in {row for case in cases for row in case.solved_rows}:
        offered = torch.stack([own[row].expand(given.grid) for own in options], -1)
        noise[row] = offered.gather(-1, pick)[..., 0]
    return noise, {case.columns[-1][0]: every.logsumexp(-1)}


def determinant(jacobian: Tensor) -> Tensor:
    return jacobian[..., 0, 0] if jacobian.shape[-1] == 1 else torch.linalg.det(jacobian)


def log_normal(noise: Tensor) -> Tensor:
    return -(noise.square() + log(2 * pi)) / 2
