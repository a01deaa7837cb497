"""The density of deterministic columns, by solving for their noise and changing variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from causalexempt.inference.likelihood.integrand import Integrand, Parameters

_STEP = 1e-4


class Inversion:
    """An integrand with its pivots solved for. Its points hold the other hidden columns.

    Attributes
    ----------
    affine
        Whether one Newton step from 0 lands on the root. If not, ``roots`` must find it first.
    """

    def __init__(self, integrand: Integrand, parameters: Parameters, points: Tensor) -> None:
        self.integrand, self.factor = integrand, integrand.factor
        self.affine = True
        if self.factor.solved:
            generator = torch.Generator().manual_seed(0)
            far = 2 * torch.randn(self.origin(points).shape, generator=generator)
            first, second = [
                start + self._step(*self._linearised(parameters, points, start))
                for start in (self.origin(points), far)
            ]
            self.affine = torch.allclose(first, second, rtol=1e-7, atol=1e-7)

    def origin(self, points: Tensor) -> Tensor:
        return torch.zeros(*points.shape[:2], len(self.factor.pivots))

    def log_joint(self, parameters: Parameters, points: Tensor, roots: Tensor) -> Tensor:
        """The log density ``(node, case)`` of the targets and the point."""
        return sum(self.terms(parameters, points, roots).values())  # type: ignore[return-value]

    def terms(self, parameters: Parameters, points: Tensor, roots: Tensor) -> dict[str, Tensor]:
        if not self.factor.solved:
            return self.integrand.terms(parameters, points)
        pivots, jacobians = self._solved(parameters, points, roots)
        terms = self.integrand.terms(parameters, torch.cat([points, pivots], -1))
        for block, jacobian in zip(self.factor.blocks, jacobians, strict=True):
            one = len(block) == 1
            volume = jacobian[..., 0, 0].abs().log() if one else jacobian.slogdet().logabsdet
            if not self.affine:
                volume = torch.where(roots[..., block[0]].isnan(), torch.inf, volume)
            name = self.factor.solved[block[-1]][0]
            terms[name] = terms[name] - volume
        return terms

    def values(self, parameters: Parameters, points: Tensor, roots: Tensor) -> dict[str, Tensor]:
        if self.factor.solved:
            points = torch.cat([points, self._solved(parameters, points, roots)[0]], -1)
        return self.integrand.values(parameters, points)

    def newton(self, parameters: Parameters, points: Tensor, pivots: Tensor) -> list[Tensor]:
        """The step towards the root, and the size of the residual in each pivot's block."""
        residual, jacobians = self._linearised(parameters, points, pivots)
        size = list(residual.abs().unbind(-1))
        for block in self.factor.blocks:
            total = torch.stack([size[member] for member in block]).sum(0)
            size = [total if member in block else own for member, own in enumerate(size)]
        return [self._step(residual, jacobians), torch.stack(size, -1)]

    def _solved(
        self, parameters: Parameters, points: Tensor, roots: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """A Newton step from the root does not move it, but gives it the right gradient."""
        if self.affine:
            residual, jacobians = self._linearised(parameters, points, self.origin(points))
            return self._step(residual, jacobians), jacobians
        start = roots.nan_to_num(0)
        residual, jacobians = self._linearised(parameters, points, start)
        pivots = start + self._step(torch.where(roots.isnan(), 0, residual), jacobians)
        return pivots, self._linearised(parameters, points, pivots)[1]

    def _linearised(
        self, parameters: Parameters, points: Tensor, pivots: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The residuals, and each block's Jacobian ``(node, case, column, pivot)``."""

        def mechanisms(at: Tensor) -> Tensor:
            values = self.integrand.values(parameters, torch.cat([points, at], -1))
            return torch.stack([values[name][..., i] for name, i in self.factor.solved], -1)

        blocks, here, slopes = self.factor.blocks, mechanisms(pivots), []
        for depth in range(max(map(len, blocks))):
            # Blocks do not touch each other, so one nudge serves a pivot of every block.
            nudged = {block[depth] for block in blocks if depth < len(block)}
            nudge = torch.tensor([float(member in nudged) for member in range(pivots.shape[-1])])
            if self.affine:
                slopes.append(mechanisms(pivots + nudge) - here)
            else:
                rise = mechanisms(pivots + _STEP * nudge) - mechanisms(pivots - _STEP * nudge)
                slopes.append(rise / (2 * _STEP))
        jacobians = [
            torch.stack([torch.stack([s[..., m] for s in slopes[: len(b)]], -1) for m in b], -2)
            for b in blocks
        ]
        return self.integrand.goals - here, jacobians

    def _step(self, residual: Tensor, jacobians: list[Tensor]) -> Tensor:
        steps = {}
        for block, jacobian in zip(self.factor.blocks, jacobians, strict=True):
            if len(block) == 1:
                steps[block[0]] = residual[..., block[0]] / jacobian[..., 0, 0]
            else:
                right = torch.stack([residual[..., member] for member in block], -1)[..., None]
                solution = torch.linalg.solve_ex(jacobian, right).result[..., 0]
                steps |= dict(zip(block, solution.unbind(-1), strict=True))
        return torch.stack([steps[member] for member in sorted(steps)], -1)


def find_roots(newton: Callable[[Tensor], Sequence[Tensor]], start: Tensor) -> Tensor:
    """Newton's method, with a reach that halves whenever a step did not help. NaN for no root."""
    best = start.nan_to_num(0)
    step, size = newton(best)
    reach = torch.full_like(best, 2.0)
    for _ in range(80):
        if ((step.abs() < 1e-7) | (reach < 1e-7) | step.isnan()).all():
            break
        trial = best + step.nan_to_num(0).clamp(-reach, reach)
        new_step, new_size = newton(trial)
        better = (new_size < size.nan_to_num(torch.inf)) & new_step.isfinite() & (trial.abs() < 1e4)
        reach = torch.where(better, 2 * reach, (trial - best).abs() / 2)
        best, step, size = (
            torch.where(better, new, old)
            for new, old in ((trial, best), (new_step, step), (new_size, size))
        )
    return torch.where(step.abs() < 1e-5, best + step, torch.nan)
