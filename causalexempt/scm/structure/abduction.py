"""From what is observed of a person back to their noise.

``plan_abduction`` studies, once, how some observed columns depend on the noise. With the plan,
``StructuralModel.abduct`` turns prior noise into noise that agrees with the evidence, with
importance weights.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.couplings.base import REACH
from causalexempt.scm.structure.equations import STEP, Equations, Given, determinant, solve_by_cases
from causalexempt.scm.structure.probes import probe_noise
from causalexempt.scm.structure.structural import Noise, StructuralModel, Tensors
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import ROUNDING
from causalexempt.scm.values.sites import Column, Latent, Site, Values, noise_rows, only

_SCAN = np.linspace(-3.6, 3.6, 16)
# With more turns than this, Newton's method might miss a root.
_MAX_TURNS = 2
_MAX_CASES = 16


@dataclass(frozen=True)
class AbductionPlan:
    """How the noise is to be recovered from each observed column.

    Attributes
    ----------
    inverted
        Columns of sample sites, whose own noise follows from their value by the inverse coupling.
    determined_rows
        The rows of the noise that the inverted and solved columns use up. They can change nothing
        while those columns keep their values.
    cases
        The equations of the columns that are solved for numerically, if any. Later cases solve for
        other rows of the noise, for people on whom the first case's rows have no effect.
    implied
        Columns that are discrete, or fixed once the others are. They can only be checked.
    non_monotone
        Solved columns whose mechanism is not strictly monotone: it has a flat part or a turn.
    unsolvable
        Columns with too many solutions for all of them to be found reliably.
    point_masses
        For each solved column, the values at which its mechanism is flat. They have a probability
        and not a density.
    """

    inverted: tuple[Column, ...]
    determined_rows: frozenset[int] = frozenset()
    cases: tuple[Equations, ...] = ()
    implied: tuple[Column, ...] = ()
    non_monotone: tuple[Column, ...] = ()
    unsolvable: tuple[Column, ...] = ()
    point_masses: Mapping[Column, np.ndarray] = field(default_factory=dict)

    @property
    def matched(self) -> tuple[Column, ...]:
        """The columns that abduction reproduces exactly: the inverted and the solved ones."""
        return (*self.inverted, *(self.cases[0].columns if self.cases else ()))

    def solve(
        self, structure: StructuralModel, noise: Noise, theta: Tensors, evidence: Tensors
    ) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
        """The noise with the equations solved, and each site's log importance weight."""
        if not self.cases:
            return dict(noise), {}
        return solve_by_cases(self.cases, Given(structure, noise, theta, evidence))


def plan_abduction(
    structure: StructuralModel,
    columns: Sequence[Column],
    free: Sequence[Latent],
    given: Collection[Column],
) -> AbductionPlan:
    """Plan for evidence on ``columns``, moving only ``free``, with ``given`` held as well."""
    sites = structure.sites
    inverted = tuple(c for c in columns if _is_inverted(sites[c[0]], c[1], columns, free))
    determined = frozenset(noise_rows(sites[n].latents[i // sites[n].span] for n, i in inverted))
    others = [column for column in columns if column not in inverted]
    smooth = [latent for latent in free if not sites[latent.site].discrete]
    reached = structure.reached(smooth, [name for name, _ in others])
    if not (rows := [row for row in noise_rows(reached) if row not in determined]):
        return AbductionPlan(inverted, determined, implied=tuple(others))

    noise = probe_noise(structure, seed=2)[:, : 256 if structure.vectorised else 24]
    held = {*columns, *given}
    forced = only(structure.run(noise, {}, {name for name, _ in held}), held)
    values, slopes = _slopes(structure, noise, forced, others, rows)
    chosen, pivots = _choose_pivots(slopes)
    plan = AbductionPlan(
        inverted, determined, implied=tuple(c for i, c in enumerate(others) if i not in chosen)
    )
    if not chosen:
        return plan
    slopes, solved = slopes[:, chosen], tuple(others[i] for i in chosen)

    def scanned(pivots: list[int]) -> AbductionPlan:
        touches = (slopes != 0).any(axis=0)[:, pivots] | np.eye(len(solved), dtype=bool)
        blocks = tuple(map(sorted, nx.connected_components(nx.from_numpy_array(touches))))
        equations = Equations(solved, tuple(rows[j] for j in pivots), blocks)
        return _scan(plan, equations, structure, noise, forced)

    first = scanned(pivots)
    rest = list(map(scanned, _other_pivots(slopes, pivots))) if first.non_monotone else []
    unsolvable = [column for own in (first, *rest) for column in own.unsolvable]
    return replace(
        first,
        cases=(
            *first.cases,
            *(replace(own.cases[0], monotone=False, affine=False) for own in rest),
        ),
        unsolvable=(*unsolvable, *(first.non_monotone if len(rest) == _MAX_CASES else ())),
        point_masses={
            column: np.union1d(
                first.point_masses[column], values[~slopes[:, at].any(axis=1), chosen[at]]
            )
            for at, column in enumerate(solved)
        },
    )


def _is_inverted(site: Site, index: int, columns: Sequence[Column], free: Sequence[Latent]) -> bool:
    """Whether the column's latent is free, and all that the latent drives is observed."""
    if not site.invertible or site.latents[index // site.span] not in free:
        return False
    first = index - index % site.span
    return all(column in columns for column in site.components[first : first + site.span])


def _slopes(
    structure: StructuralModel,
    noise: np.ndarray,
    forced: Values,
    columns: list[Column],
    rows: list[int],
) -> tuple[np.ndarray, np.ndarray]:
    """The values ``(person, column)``, and their derivatives ``(person, column, row)``."""
    slopes, nudges = [], np.array([[STEP], [0], [-STEP]])
    for row in rows:
        nudged = {**dict(enumerate(noise)), row: noise[row] + nudges}
        values = structure.natural(nudged, forced, columns)
        up, centre, down = np.nan_to_num(values)
        # A jump shows on one side only, and rounding is far smaller than any real slope.
        rise = np.where(np.sign(up - centre) == np.sign(centre - down), up - down, 0)
        slopes.append(np.where(np.abs(rise) > ROUNDING * np.abs(centre), rise, 0))
    return values[1], np.stack(slopes, -1) / (2 * STEP)


def _choose_pivots(slopes: np.ndarray) -> tuple[list[int], list[int]]:
    """Gaussian elimination on everyone's Jacobian at once.

    It returns the observed columns that are independent, and the pivot of each, which is the
    position of the noise row that it is solved for. The best pivot has the same sign for everyone
    and the largest effect, which keeps the importance weights even.
    """
    scale = np.abs(slopes).max(axis=2, keepdims=True)
    work = slopes / np.where(scale > 0, scale, 1)
    chosen, pivots = [], []
    for column in range(work.shape[1]):
        row = np.where(np.abs(work[:, column]) > 1e-6, work[:, column], 0)
        if not row.any():
            continue
        steadiness = np.abs(np.sign(row).mean(axis=0))
        # The high power all but rules out a row whose sign varies, unless every row's does.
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


@torch.no_grad()
def _scan(
    plan: AbductionPlan,
    equations: Equations,
    structure: StructuralModel,
    noise: np.ndarray,
    forced: Values,
) -> AbductionPlan:
    """The plan with these equations, after a scan of their unknowns for flat parts and turns."""
    evidence = {name: torch.tensor(value) for name, value in forced.items()}
    given = Given(structure, dict(enumerate(torch.tensor(noise))), {}, evidence)
    walked = dict(enumerate(noise)) | dict.fromkeys(equations.solved_rows, _SCAN[:, None])
    values = structure.natural(walked, forced, equations.columns)
    at = torch.tensor(_SCAN)[:, None, None].expand(-1, 1, len(equations.solved_rows))
    jacobians = [own.nan_to_num(0, 0, 0) for own in equations.linearise(given, at)[1]]
    non_monotone: list[Column] = []
    unsolvable: list[Column] = []
    point_masses = {}
    for block, jacobian in zip(equations.blocks, jacobians, strict=True):
        columns = [equations.columns[member] for member in block]
        signs = np.broadcast_to(determinant(jacobian).sign().numpy(), values.shape[:2])
        turns = (signs[1:] * signs[:-1] < 0).sum(axis=0).max()
        turns = max(turns, ((signs > 0).any(axis=0) & (signs < 0).any(axis=0)).any())
        goes_back = (
            len(block) == 1 and (np.diff(values[..., block[0]], axis=0) * signs[1:] < 0).any()
        )
        is_sawtooth = goes_back and not turns
        if is_sawtooth or turns > (_MAX_TURNS if len(block) == 1 else 0):
            unsolvable += columns
        if is_sawtooth or turns or (signs == 0).any():
            non_monotone += columns
        for position, member in enumerate(block):
            flat = np.broadcast_to(~jacobian[..., position, :].any(-1).numpy(), signs.shape)
            seen, counts = np.unique(values[flat, member], return_counts=True)
            point_masses[columns[position]] = seen[counts > len(_SCAN)]
    affine = not non_monotone and _is_affine(equations, given)
    return replace(
        plan,
        determined_rows=plan.determined_rows.union(equations.solved_rows),
        cases=(replace(equations, monotone=not non_monotone, affine=affine),),
        non_monotone=tuple(non_monotone),
        unsolvable=tuple(unsolvable),
        point_masses=point_masses,
    )


def _is_affine(equations: Equations, given: Given) -> bool:
    """Whether the mechanisms are affine in the unknowns, both near 0 and far out in the tails."""
    shape = (*given.grid, len(equations.solved_rows))
    near = np.random.default_rng(0).standard_normal(shape)
    points = torch.tensor(np.where(np.arange(shape[0])[:, None] % 2, near, REACH * np.sign(near)))
    try:
        at_origin, jacobians = equations.linearise(given, torch.zeros_like(points), 1.0)
        rises = at_origin - equations.linearise(given, points)[0]
    except InvalidWorldError:
        return False
    size = ROUNDING * REACH * equations.targets(given).abs()
    return all(
        ((own @ points[:, b, None])[..., 0] - rises[:, b])
        .abs()
        .le(1e-10 * own.abs().sum(-1) + size[:, b])
        .all()
        for b, own in zip(equations.blocks, jacobians, strict=True)
    )
