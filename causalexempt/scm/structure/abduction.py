"""From what is observed of a person back to their noise.

``plan_abduction`` studies, once, how some observed columns depend on the noise. The plan then turns
prior noise into noise that agrees with the evidence, with importance weights.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import inf

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.couplings.families import REACH
from causalexempt.scm.structure.equations import STEP, Equations, Knowns
from causalexempt.scm.structure.structural import (
    Noise,
    StructuralModel,
    Tensors,
    as_tensors,
    probe_noise,
    stacked,
)
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import ROUNDING
from causalexempt.scm.values.sites import Column, Latent, Values, noise_rows, only
from causalexempt.scm.values.sobol import resample

# The number of an extra row of noise, which picks among a plan's cases. It is proposed and
# resampled with the model's own rows, which are numbered from 0.
CHOICE = -1
# Where mechanisms are searched for flat parts and turns. 3 in 10,000 normal draws lie further out.
_SCAN = np.linspace(-3.6, 3.6, 16)
# With more turns than this, Newton's method might miss a root.
_MAX_TURNS = 2
# Only a limit on work.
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
    implied
        Columns that are discrete, or fixed once the others are. They can only be checked.
    cases
        The equations of the columns that are solved for numerically, if any. Later cases solve for
        other rows of the noise, for people on whom the first case's rows have no effect.
    non_monotone
        Solved columns whose mechanism is not strictly monotone: it has a flat part or a turn.
    unsolvable
        Columns with too many solutions for all of them to be found reliably.
    """

    inverted: Sequence[Column]
    determined_rows: frozenset[int] = frozenset()
    implied: Sequence[Column] = ()
    cases: Sequence[Equations] = ()
    non_monotone: Sequence[Column] = ()
    unsolvable: Sequence[Column] = ()

    @property
    def matched(self) -> tuple[Column, ...]:
        """The columns that abduction reproduces exactly: the inverted and the solved ones."""
        solved = self.cases[0].columns if self.cases else ()
        return (*self.inverted, *solved)

    def abduct(
        self, structure: StructuralModel, noise: Noise, theta: Tensors, evidence: Tensors
    ) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
        """Turn prior noise into noise that gives the evidence, with log weights by site.

        A weight is the density of the evidence, given the noise that the plan leaves as it was.
        """
        knowns, weights = self.solve(Knowns(structure, noise, theta, evidence))
        noise = dict(knowns.noise)
        names = dict(self.inverted)
        asked = list(product(names, ["log_prob", "noise"]))
        answers = structure.evaluate(noise, theta, evidence, asked)
        for name in names:
            site = structure.sites[name]
            inverse = answers[name, "noise"]
            terms = answers[name, "log_prob"].nan_to_num(-inf, 1e3, -inf)
            places = sorted({index // site.span for home, index in self.inverted if home == name})
            seen = ~evidence[name][..., :: site.span].isnan()
            weight = terms.where(seen, 0)[..., places].sum(-1)
            # Past the noise's reach, another value would silently stand in for this one. The log
            # of a normal tail there is about -690.
            beyond = (weight < -600) & (inverse.abs() == REACH).any(-1)
            weights[name] = weight.masked_fill(beyond, -inf) + weights.get(name, 0)
            for place in places:
                replaced = seen[..., place] & (weights[name] > -inf)
                for row in noise_rows(site.latents_at(place * site.span)):
                    prior = noise.get(row, 0.0)
                    noise[row] = torch.where(replaced, inverse[..., row - site.rows.start], prior)
        return noise, weights

    def solve(
        self, knowns: Knowns, roots: Tensor | None = None
    ) -> tuple[Knowns, dict[str, Tensor]]:
        """The noise with the equations solved, and each site's log importance weight."""
        if len(self.cases) > 1:
            return self._solve_by_cases(knowns)
        weights: dict[str, Tensor] = {}
        for equations in self.cases:
            solution, by_block = equations.solve(knowns, roots)
            knowns = equations.moved_to(solution, knowns)
            for block, weight in zip(equations.blocks, by_block.unbind(-1), strict=True):
                name, _ = equations.columns[block[-1]]
                weights[name] = weights.get(name, 0) + weight
        return knowns, weights

    def _solve_by_cases(self, knowns: Knowns) -> tuple[Knowns, dict[str, Tensor]]:
        """Each draw keeps one case's root, picked by weight, which carries the weight of them all.

        A root belongs to the first case whose unknowns have an effect there, so none counts twice.
        """
        options = []
        by_case = []
        for index, case in enumerate(self.cases):
            solution, by_block = case.solve(knowns)
            solved = case.moved_to(solution, knowns)
            weight = by_block.sum(-1)
            for earlier in self.cases[:index]:
                _, jacobians = earlier.linearise(solved, earlier.point(solved))
                taken = (earlier.determinants(jacobians).nan_to_num() != 0).all(-1)
                weight = weight.masked_fill(taken, -inf)
            options.append(solved.noise)
            by_case.append(weight)
        weights = stacked(by_case)
        rank = torch.special.ndtr(knowns.noise[CHOICE]).expand(knowns.grid)
        pick = resample(weights, rank[..., None])
        noise = dict(knowns.noise)
        for row in {row for case in self.cases for row in case.solved_rows}:
            noise[row] = stacked(option[row] for option in options).gather(-1, pick)[..., 0]
        return replace(knowns, noise=noise), {case.columns[-1][0]: weights.logsumexp(-1)}


@torch.no_grad()
def plan_abduction(
    structure: StructuralModel,
    columns: Sequence[Column],
    free: Sequence[Latent],
    given: Collection[Column],
) -> AbductionPlan:
    """Plan for evidence on ``columns``, moving only ``free``, with ``given`` held as well."""
    inverted = []
    others = []
    determined: frozenset[int] = frozenset()
    movable = set(free)
    seen = set(columns)
    for name, index in columns:
        site = structure.sites[name]
        latents = site.latents_at(index)
        is_free = site.invertible and movable.issuperset(latents)
        if is_free and seen.issuperset(structure.drawn_by(latents[0])):
            inverted.append((name, index))
            determined = determined.union(noise_rows(latents))
        else:
            others.append((name, index))
    smooth = [latent for latent in free if not structure.sites[latent.site].discrete]
    reached = noise_rows(structure.reached(smooth, dict(others)))
    rows = [row for row in reached if row not in determined]
    if not (rows and others):
        return AbductionPlan(inverted, determined, others)

    noise = probe_noise(structure, seed=2)[:, : 256 if structure.vectorised else 24]
    held = {*columns, *given}
    evidence = only(structure.run(noise, {}, dict(held)), held)
    slopes = _slopes(structure, noise, evidence, others, rows)
    chosen, pivots = _choose_pivots(slopes)
    if not chosen:
        return AbductionPlan(inverted, determined, others)
    slopes = slopes[:, chosen]
    solved = [others[index] for index in chosen]
    knowns = Knowns(structure, dict(enumerate(torch.tensor(noise))), {}, as_tensors(evidence))

    def system(pivots: list[int]) -> Equations:
        touches = nx.from_numpy_array(slopes[..., pivots].any(axis=0))
        blocks = sorted(map(sorted, nx.connected_components(touches)), key=len)
        return Equations(solved, [rows[pivot] for pivot in pivots], blocks)

    first = system(pivots)
    non_monotone, unsolvable = _scan(first, knowns)
    if non_monotone:
        cases = [first, *map(system, _other_pivots(slopes, pivots))]
    else:
        cases = [replace(first, monotone=True, affine=_is_affine(first, knowns))]
    for case in cases[1:]:
        unsolvable += _scan(case, knowns)[1]
    if len(cases) > _MAX_CASES:
        unsolvable += non_monotone
    implied = [column for column in others if column not in solved]
    determined = determined.union(first.solved_rows)
    return AbductionPlan(inverted, determined, implied, cases, non_monotone, unsolvable)


def _slopes(
    structure: StructuralModel,
    noise: np.ndarray,
    evidence: Values,
    columns: list[Column],
    rows: list[int],
) -> np.ndarray:
    """Derivatives ``(person, column, row)``, scaled so that each column's largest has size 1."""
    rises = []
    for row in rows:
        nudged = dict(enumerate(noise)) | {row: noise[row] + [[STEP], [0], [-STEP]]}
        up, centre, down = np.nan_to_num(structure.natural(nudged, evidence, columns))
        # A jump shows on one side only, and rounding is far smaller than any real slope.
        smooth = np.sign(up - centre) == np.sign(centre - down)
        rises.append(np.where(smooth & (abs(up - down) > ROUNDING * abs(centre)), up - down, 0))
    slopes = np.stack(rises, -1)
    scale = abs(slopes).max(axis=2, keepdims=True)
    return slopes / np.where(scale > 0, scale, 1)


def _choose_pivots(slopes: np.ndarray) -> tuple[list[int], list[int]]:
    """Gaussian elimination on everyone's Jacobian at once.

    It returns the observed columns that are independent, and the pivot of each, which is the
    position of the noise row that it is solved for. The best pivot has the same sign for everyone
    and the largest effect, which keeps the importance weights even.
    """
    chosen = []
    pivots = []
    for column in range(slopes.shape[1]):
        # What elimination leaves below this is the error of the central differences.
        row = np.where(abs(slopes[:, column]) > 1e-6, slopes[:, column], 0)
        if not row.any():
            continue
        steadiness = abs(np.sign(row).mean(axis=0))
        # The high power all but rules out a row whose sign varies, unless every row's does.
        pivot = int(np.argmax(abs(row).mean(axis=0) * (1e-3 + steadiness**8)))
        chosen.append(column)
        pivots.append(pivot)
        unmoved = row[:, pivot] == 0
        lead = np.where(unmoved, inf, row[:, pivot])
        slopes = slopes - slopes[..., [pivot]] / lead[:, None, None] * row[:, None]
        # People for whom the pivot does nothing cannot tell whether later columns are redundant.
        slopes[unmoved, :, pivot] = 0
    return chosen, pivots


def _other_pivots(slopes: np.ndarray, pivots: list[int]) -> list[list[int]]:
    """Further choices of pivots, until one works for each person: max(u, v) needs both."""
    rank = len(pivots)
    unserved = slopes[np.linalg.matrix_rank(slopes, tol=1e-5) == rank]
    choices = []
    for _ in range(_MAX_CASES):
        unserved = unserved[np.linalg.det(unserved[..., pivots]) == 0]
        _, pivots = _choose_pivots(unserved[:1])
        if len(pivots) < rank:
            break
        choices.append(pivots)
    return choices


def _scan(equations: Equations, knowns: Knowns) -> tuple[list[Column], list[Column]]:
    """A plan's ``non_monotone`` and ``unsolvable``, by a walk along ``_SCAN``."""
    walk = torch.tensor(_SCAN).view(-1, 1, 1, 1) * equations.ones(knowns)
    values, jacobians = equations.linearise(knowns, walk)
    determinants = equations.determinants(jacobians.nan_to_num(0, 0, 0))
    non_monotone = []
    unsolvable = []
    for index, block in enumerate(equations.blocks):
        columns = [equations.columns[member] for member in block]
        signs = determinants[..., index].sign().numpy()
        has_both_signs = ((signs > 0).any(axis=0) & (signs < 0).any(axis=0)).any()
        turns = max((signs[1:] * signs[:-1] < 0).sum(axis=0).max(), has_both_signs)
        if len(block) == 1:
            goes_back = (np.diff(values[..., index, 0], axis=0) * signs[1:] < 0).any()
            is_sawtooth = goes_back and not turns
            has_many_roots = is_sawtooth or turns > _MAX_TURNS
        else:
            has_many_roots = turns > 0
        if has_many_roots:
            unsolvable += columns
        if has_many_roots or turns or not signs.all():
            non_monotone += columns
    return non_monotone, unsolvable


def _is_affine(equations: Equations, knowns: Knowns) -> bool:
    """Whether the mechanisms are affine in the unknowns, both near 0 and far out in the tails."""
    ones = equations.ones(knowns)
    points = torch.tensor(np.random.default_rng(0).standard_normal(ones.shape)) * ones
    points[::2] = REACH * points[::2].sign()
    try:
        at_origin, jacobians = equations.linearise(knowns, 0 * ones, 1.0)
        rises = equations.linearise(knowns, points)[0] - at_origin
    except InvalidWorldError:
        return False
    errors = (jacobians @ points[..., None])[..., 0] - rises
    rounding = 1e-10 * jacobians.abs().sum(-1) + ROUNDING * REACH * equations.targets(knowns).abs()
    return bool((errors.abs() <= rounding).all())
