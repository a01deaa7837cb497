"""From what is observed of a person back to their noise.

``plan_abduction`` studies, once, how some observed columns depend on the noise. The plan then
turns prior noise into noise that agrees with the evidence, with importance weights.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.equations import (
    REACH,
    STEP,
    Column,
    Equations,
    determinant,
    mechanisms,
    solve_by_cases,
    take,
)
from causalexempt.scm.handler import Call, Enough
from causalexempt.scm.program import Program, Values
from causalexempt.scm.sites import Latent, Site, noise_rows
from causalexempt.scm.structure import probe_noise

_SCAN = np.linspace(-3.6, 3.6, 16)
# With more turns than this, Newton's method might miss a root.
_MAX_TURNS = 2
_MAX_CASES = 16


@dataclass(frozen=True)
class Plan:
    """How each observed column is dealt with.

    Attributes
    ----------
    explained
        Columns of sample sites, whose own noise follows from their value.
    equations
        Columns that are solved for, if any.
    implied
        Columns that are discrete, or fixed once the others are. They can only be checked.
    irregular
        Solved columns whose mechanism has a flat stretch or a turn.
    stuck
        Columns that cannot be solved for reliably.
    atoms
        For each solved column, the values at which its mechanism is flat.
    other_cases
        The same equations with other pivots, for people on whom the first ones have no effect.
    """

    program: Program
    explained: tuple[Column, ...]
    equations: Equations | None
    implied: tuple[Column, ...]
    irregular: tuple[Column, ...]
    stuck: tuple[Column, ...]
    atoms: Mapping[Column, np.ndarray]
    other_cases: tuple[Equations, ...] = ()

    @property
    def matched(self) -> tuple[Column, ...]:
        return (*self.explained, *(self.equations.columns if self.equations else ()))

    @property
    def spent_rows(self) -> set[int]:
        """The noise that can change nothing while the matched columns keep their values."""
        rows = set(self.equations.pivots if self.equations else ())
        for name, index in self.explained:
            site = self.program.sites[name]
            rows.update(site.latents[index * len(site.latents) // site.size].rows)
        return rows

    def weigh(self, noise: np.ndarray, forced: Values) -> dict[str, np.ndarray]:
        """Rewrite the noise in place to agree with ``forced``. Return log weights by site."""
        weights: dict[str, np.ndarray] = {}
        if self.equations and self.other_cases:
            weights = solve_by_cases([self.equations, *self.other_cases], noise, forced)
        elif self.equations:
            noise[list(self.equations.pivots)], by_block = self.equations.solve(noise, forced)
            for block, weight in zip(self.equations.blocks, by_block, strict=True):
                name = self.equations.columns[block[-1]][0]
                weights[name] = weights.get(name, 0) + weight
        names = dict.fromkeys(name for name, _ in self.explained)

        def visitor(
            normal: Tensor, given: Mapping[str, Tensor], out: dict[Any, Tensor]
        ) -> Callable[[Call], Tensor]:
            def visit(call: Call) -> Tensor:
                value = self.program.value(call, normal, given)
                if call.name in names:
                    old = self.program.noise_of(call, normal)
                    log_prob = call.flatten(call.law.log_prob(value))
                    seen = ~given[call.name].isnan().reshape(*log_prob.shape, -1).any(-1)
                    out["weight", call.name] = torch.where(seen, log_prob, 0).sum(-1, keepdim=True)
                    out["noise", call.name] = call.flatten(call.law.explain(value, old))
                    if len(out) == 2 * len(names):
                        raise Enough
                return value

            return visit

        found = {name: np.full(noise.shape[1], -np.inf) for name in names}
        spent = np.isin(np.arange(len(noise)), list(self.spent_rows))
        for people, out in self.program.visit(visitor, noise, forced) if names else ():
            for name in names.keys() & {name for _, name in out}:
                rows = self.program.sites[name].rows
                weight = np.nan_to_num(out["weight", name][:, 0], nan=-np.inf, neginf=-np.inf)
                # Past the noise's reach, another value would silently stand in for this one.
                weight[(weight < -600) & (np.abs(out["noise", name]) == REACH).any(1)] = -np.inf
                found[name][people] = np.minimum(weight, 1e3)
                replaced = spent[rows, None] & (weight > -np.inf)
                noise[rows, people] = np.where(replaced, out["noise", name].T, noise[rows, people])
        return weights | found


def only(values: Values, columns: Collection[Column]) -> Values:
    """The intervention that sets these columns to these values, and nothing else."""
    return {
        name: np.where([(name, i) in columns for i in range(value.shape[1])], value, np.nan)
        for name, value in values.items()
        if any(site == name for site, _ in columns)
    }


def plan_abduction(
    program: Program, columns: Sequence[Column], free: Sequence[Latent], given: Collection[Column]
) -> Plan:
    """Plan for evidence on ``columns``, moving only ``free``, with ``given`` held as well."""
    explained = [c for c in columns if _is_explained(program.sites[c[0]], c[1], columns, free)]
    plan = Plan(program, tuple(explained), None, (), (), (), {})
    others = [column for column in columns if column not in explained]
    smooth = [latent for latent in free if not program.sites[latent.site].discrete]
    reached = program.reached(smooth, [name for name, _ in others])
    rows = [row for row in noise_rows(reached) if row not in plan.spent_rows]
    if not rows:
        return replace(plan, implied=tuple(others))

    noise = probe_noise(program, seed=2)[:, : 256 if program.vectorised else 24]
    held = {*columns, *given}
    forced = only(program.run(noise, {}, {name for name, _ in held}), held)
    values, slopes = _slopes(program, noise, forced, others, rows)
    chosen, pivots = _choose_pivots(slopes)
    plan = replace(plan, implied=tuple(c for i, c in enumerate(others) if i not in chosen))
    if not chosen:
        return plan
    slopes, solved = slopes[:, chosen], tuple(others[i] for i in chosen)

    def case(pivots: list[int]) -> Equations:
        touches = (slopes != 0).any(axis=0)[:, pivots] | np.eye(len(solved), dtype=bool)
        blocks = tuple(map(sorted, nx.connected_components(nx.from_numpy_array(touches))))
        return Equations(program, solved, tuple(rows[j] for j in pivots), blocks, monotone=False)

    irregular, stuck, atoms = _scan(case(pivots), noise, forced)
    for position, column in enumerate(solved):
        flat = values[chosen[position], ~slopes[:, position].any(axis=1)]
        atoms[column] = np.union1d(atoms[column], flat)
    other_cases = tuple(map(case, _other_pivots(slopes, pivots))) if irregular else ()
    if len(other_cases) == _MAX_CASES:
        stuck += irregular
    else:
        stuck += tuple(column for other in other_cases for column in _scan(other, noise, forced)[1])
    return replace(
        plan,
        equations=replace(case(pivots), monotone=not irregular),
        irregular=irregular,
        stuck=stuck,
        atoms=atoms,
        other_cases=other_cases,
    )


def _is_explained(
    site: Site, index: int, columns: Sequence[Column], free: Sequence[Latent]
) -> bool:
    """Whether the column's latent is free, and all that the latent drives is observed."""
    if not site.explainable:
        return False
    span = site.size // len(site.latents)
    together = range(index - index % span, index - index % span + span)
    return site.latents[index // span] in free and all((site.name, i) in columns for i in together)


def _slopes(
    program: Program, noise: np.ndarray, forced: Values, columns: list[Column], rows: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The columns' values, and their derivatives ``(person, column, row)``."""
    values = mechanisms(program, noise, forced, columns)
    slopes = np.zeros((noise.shape[1], len(columns), len(rows)))
    for position, row in enumerate(rows):
        both = np.tile(noise, 2)
        both[row] += np.repeat([STEP, -STEP], noise.shape[1])
        twice = take(forced, np.tile(np.arange(noise.shape[1]), 2))
        up, down = np.split(np.nan_to_num(mechanisms(program, both, twice, columns)), 2, axis=1)
        centre = np.nan_to_num(values)
        # A jump shows on one side only, and rounding is far smaller than any real slope.
        rise = np.where((up - centre) * (centre - down) > 0, up - down, 0)
        slopes[:, :, position] = np.where(np.abs(rise) > 1e-13 * np.abs(centre), rise, 0).T
    return values, slopes / (2 * STEP)


def _choose_pivots(slopes: np.ndarray) -> tuple[list[int], list[int]]:
    """Gaussian elimination for the whole crowd at once: independent columns, and a pivot for each.

    The best pivot has a steady sign and the largest effect, which keeps the weights even.
    """
    scale = np.abs(slopes).max(axis=2, keepdims=True)
    work = slopes / np.where(scale > 0, scale, 1)
    chosen, pivots = [], []
    for column in range(work.shape[1]):
        row = np.where(np.abs(work[:, column]) > 1e-6, work[:, column], 0)
        if not row.any():
            continue
        steadiness = np.abs(np.sign(row).mean(axis=0))
        pivot = int(np.argmax(np.abs(row).mean(axis=0) * (1e-3 + steadiness**8)))
        chosen.append(column)
        pivots.append(pivot)
        lead = np.where(row[:, pivot] == 0, np.inf, row[:, pivot])
        work = work - (work[:, :, pivot] / lead[:, None])[:, :, None] * row[:, None, :]
        # People for whom the pivot does nothing cannot tell whether later columns are redundant.
        work[row[:, pivot] == 0, :, pivot] = 0
    return chosen, pivots


def _other_pivots(slopes: np.ndarray, pivots: list[int]) -> list[list[int]]:
    """Further choices of pivots, until one works for each person: max(u, v) needs both."""
    scale = np.abs(slopes).max(axis=2, keepdims=True)
    work, found = slopes / np.where(scale > 0, scale, 1), [pivots]
    work = work[np.linalg.matrix_rank(work, tol=1e-5) == len(pivots)]
    while len(found) <= _MAX_CASES:
        work = work[np.linalg.det(work[:, :, found[-1]]) == 0]
        if not len(work) or len(own := _choose_pivots(work[:1])[1]) < len(pivots):
            break
        found.append(own)
    return found[1:]


def _scan(
    equations: Equations, noise: np.ndarray, forced: Values
) -> tuple[tuple[Column, ...], tuple[Column, ...], dict[Column, np.ndarray]]:
    """Walk the pivots across their range, looking for flat stretches and turns."""
    people = np.tile(np.arange(noise.shape[1]), len(_SCAN))
    walked = noise[:, people]
    walked[list(equations.pivots)] = np.repeat(_SCAN, noise.shape[1])
    values, jacobians = equations.linearise(walked, take(forced, people))
    irregular: list[Column] = []
    stuck: list[Column] = []
    atoms = {}
    for block, jacobian in zip(equations.blocks, jacobians, strict=True):
        columns = [equations.columns[member] for member in block]
        signs = np.sign(determinant(jacobian)).reshape(len(_SCAN), -1)
        turns = (signs[1:] * signs[:-1] < 0).sum(axis=0).max()
        turns = max(turns, ((signs > 0).any(axis=0) & (signs < 0).any(axis=0)).any())
        if len(block) == 1:
            # A sawtooth never changes its slope, but it does go back.
            rises = np.diff(values[block[0]].reshape(signs.shape), axis=0)
            turns += _MAX_TURNS * (not turns and (rises * signs[1:] < 0).any()) * 2
        if turns > (_MAX_TURNS if len(block) == 1 else 0):
            stuck += columns
        if turns or (signs == 0).any():
            irregular += columns
        for position, member in enumerate(block):
            flat = values[member, ~jacobian[:, position].any(axis=1)]
            seen, counts = np.unique(flat, return_counts=True)
            atoms[columns[position]] = seen[counts > len(_SCAN)]
    return tuple(irregular), tuple(stuck), atoms
