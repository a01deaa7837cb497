"""Evidence on a deterministic site, as equations to solve for some of the noise.

Conditioning a Pyro program on such a site infers nothing. Here each observed column is an equation
"mechanism = evidence", with one row of the noise, its pivot, as the unknown. The change of
variables gives the solution the weight density(pivots) / |det Jacobian|.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtr
from torch import Tensor

from causalexempt.scm.handler import Call, Enough
from causalexempt.scm.program import Program, Values

Column = tuple[str, int]

STEP = 1e-5
REACH = 37.0
_SPREAD_STARTS = (-4.1, -2.6, -1.6, -0.8, -0.15, 0.15, 0.8, 1.6, 2.6, 4.1)


def mechanisms(
    program: Program, noise: np.ndarray, forced: Values, columns: Sequence[Column]
) -> np.ndarray:
    """What each column's mechanism gives, ``(column, person)``, with its parents as forced."""
    wanted = {name for name, _ in columns}

    def visitor(
        normal: Tensor, given: Mapping[str, Tensor], out: dict[Any, Tensor]
    ) -> Callable[[Call], Tensor]:
        def visit(call: Call) -> Tensor:
            if call.name in wanted:
                out[call.name] = call.flatten(program.value(call, normal, {})).clone()
                if len(out) == len(wanted):
                    raise Enough
            return program.value(call, normal, given)

        return visit

    found = np.full((len(columns), noise.shape[1]), np.nan)
    for people, out in program.visit(visitor, noise, forced) if columns else ():
        for row, (name, index) in zip(found, columns, strict=True):
            row[people] = out[name][:, index] if name in out else np.nan
    return found


def take(values: Values, people: Any) -> Values:
    return {name: value[people] for name, value in values.items()}


@dataclass(frozen=True)
class Equations:
    """A square system that falls apart into independent blocks.

    Attributes
    ----------
    pivots
        The row of the noise that each column is solved for.
    blocks
        Positions in ``columns`` that must be solved together.
    monotone
        Whether there is at most one root, which any start leads to.
    """

    program: Program
    columns: tuple[Column, ...]
    pivots: tuple[int, ...]
    blocks: tuple[list[int], ...]
    monotone: bool

    def solve(self, noise: np.ndarray, forced: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the pivots' values, and a log weight ``(block, person)``: -inf for no root.

        Of several roots, the old noise picks one by its weight, and it carries their sum.
        """
        old = noise[list(self.pivots)]
        if self.monotone:
            return self._newton(noise, forced, old)
        tries = [self._newton(noise, forced, np.full(old.shape, start)) for start in _SPREAD_STARTS]
        roots, weights = (np.stack(part) for part in zip(*tries, strict=True))
        chosen, people = old.copy(), np.arange(noise.shape[1])
        for index, block in enumerate(self.blocks):
            found, weight = roots[:, block], weights[:, index]
            for later in range(1, len(found)):
                same = (np.abs(found[:later] - found[later]) < 1e-6).all(axis=1)
                weight[later, (same & (weight[:later] > -np.inf)).any(axis=0)] = -np.inf
            running = np.exp(weight - np.maximum(weight.max(axis=0), -1e300)).cumsum(axis=0)
            pick = (running < ndtr(old[block[0]]) * running[-1]).sum(axis=0)
            chosen[block] = found[pick, :, people].T
        return chosen, logsumexp(weights, axis=0)

    def linearise(self, noise: np.ndarray, forced: Values) -> tuple[np.ndarray, list[np.ndarray]]:
        """The mechanisms' values, and each block's Jacobian ``(person, column, pivot)``."""
        depth, count = max(map(len, self.blocks)), noise.shape[1]
        # Blocks do not touch each other, so one nudge serves a pivot of every block.
        nudged = np.tile(noise[:, None], (1, depth + 1, 1))
        for block in self.blocks:
            for position, member in enumerate(block, 1):
                nudged[self.pivots[member], position] += STEP
        repeated = take(forced, np.tile(np.arange(count), depth + 1))
        found = mechanisms(self.program, nudged.reshape(len(noise), -1), repeated, self.columns)
        found = found.reshape(len(self.columns), depth + 1, count)
        with np.errstate(invalid="ignore", over="ignore"):
            slopes = np.nan_to_num((found[:, 1:] - found[:, :1]) / STEP, posinf=0, neginf=0)
        return found[:, 0], [slopes[b, : len(b)].transpose(2, 0, 1) for b in self.blocks]

    def _newton(
        self, noise: np.ndarray, forced: Values, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's method, which goes back half way whenever a step made things worse."""
        target = np.stack([forced[name][:, index] for name, index in self.columns])
        point, accepted = start.copy(), start.copy()
        shape = (len(self.blocks), noise.shape[1])
        log_weight, error = np.full(shape, -np.inf), np.full(shape, np.inf)
        busy, people = np.ones(shape, bool), np.arange(noise.shape[1])
        for _ in range(100):
            trial = noise[:, people]
            trial[list(self.pivots)] = point[:, people]
            values, jacobians = self.linearise(trial, take(forced, people))
            for index, (block, jacobian) in enumerate(zip(self.blocks, jacobians, strict=True)):
                live = busy[index, people]
                who, cells = people[live], np.ix_(block, people[live])
                residual = target[cells] - values[block][:, live]
                step, log_volume = _solve(jacobian[live], residual)
                here, size = point[cells], np.abs(residual).max(axis=0)
                length = np.abs(step).max(axis=0)
                solved = (length < 1e-8) | (size <= 4e-16 * np.abs(target[cells]).max(axis=0))
                solved &= log_volume > -np.inf
                better = solved | ((size < error[index, who]) & (log_volume > -np.inf))
                limit = np.maximum(np.abs(here).max(axis=0), 4)
                ahead = np.clip(here + step * limit / np.maximum(length, limit), -REACH, REACH)
                accepted[cells] = np.where(better, here, accepted[cells])
                point[cells] = np.where(better, ahead, (here + accepted[cells]) / 2)
                error[index, who[better]] = size[better]
                density = -(ahead**2).sum(axis=0) / 2 - len(block) * np.log(2 * np.pi) / 2
                log_weight[index, who[solved]] = (density - log_volume)[solved]
                # A retreat that has shrunk this far is at the end of the range, or at a turn.
                moved = np.abs(point[cells] - accepted[cells]).max(axis=0)
                busy[index, who] = ~solved & (moved > np.where(better, 0, 1e-4))
            if not (people := people[busy[:, people].any(axis=0)]).size:
                break
        return point, log_weight


def solve_by_cases(
    cases: Sequence[Equations], noise: np.ndarray, forced: Values
) -> dict[str, np.ndarray]:
    """Solve in place, where different people need different pivots. Return log weights by site.

    A root belongs to the first case whose pivots have an effect there, so none is counted twice.
    Each draw keeps one case's root, picked by weight, which carries the weight of them all.
    """
    # The far digits of the old noise are as good as a fresh uniform, and belong to the draw.
    chance = noise[cases[0].pivots[0]] * 2**16 % 1
    old, total = noise.copy(), np.full(noise.shape[1], -np.inf)
    reachable = np.zeros((len(cases[0].columns), noise.shape[1]), bool)
    for index, case in enumerate(cases):
        root = old.copy()
        root[list(case.pivots)], by_block = case.solve(old, forced)
        for block, own in zip(case.blocks, by_block, strict=True):
            reachable[block] |= own > -np.inf
        weight = by_block.sum(axis=0)
        for earlier in cases[:index]:
            volumes = [determinant(jacobian) for jacobian in earlier.linearise(root, forced)[1]]
            weight[np.all(volumes, axis=0)] = -np.inf
        total = np.logaddexp(total, weight)
        share = np.exp(weight - np.maximum(total, -1e300))
        picked = chance < share
        noise[:, picked] = root[:, picked]
        chance = np.where(picked, chance, chance - share) / np.where(picked, share, 1 - share)
    weights = {name: np.zeros(len(total)) for name, _ in cases[0].columns}
    for (name, _), met in zip(cases[0].columns, reachable, strict=True):
        weights[name][~met] = -np.inf
    weights[cases[0].columns[-1][0]] += total
    return weights


def _solve(jacobian: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Newton step ``(pivot, person)`` and log |det|. A singular system takes no step."""
    size = jacobian.shape[1]
    with np.errstate(all="ignore"):
        log_volume = np.log(np.abs(determinant(jacobian)))
        usable = np.isfinite(log_volume) & np.isfinite(residual).all(axis=0)
        matrix = np.where(usable[:, None, None], jacobian, np.eye(size))
        right = np.where(usable, residual, 0).T[..., None]
        step = right / matrix if size == 1 else np.linalg.solve(matrix, right)
    return np.clip(step[..., 0].T, -1e100, 1e100), np.where(usable, log_volume, -np.inf)


def determinant(jacobian: np.ndarray) -> np.ndarray:
    return jacobian[:, 0, 0] if jacobian.shape[1] == 1 else np.linalg.det(jacobian)
