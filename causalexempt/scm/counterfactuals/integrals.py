"""The sum and integral of a factor over what is hidden, for some cases.

Tensors have the axes ``(draw, setting, node, case)``: a draw of the parameters, a setting of the
discrete latents, and a point in the noise of the continuous ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from math import prod
from operator import add

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.counterfactuals.factors import Cases
from causalexempt.scm.counterfactuals.quadrature import (
    MAX_DIMENSIONS,
    LocationScale,
    finest_level,
    rule,
)
from causalexempt.scm.roles.dependence import dependence_of
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.equations import Given, log_normal
from causalexempt.scm.structure.structural import Tensors
from causalexempt.scm.values.sites import Values

MAX_SETTINGS = 2**12
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Quadrature:
    """The settings of a factor's discrete latents, and the rule for its continuous ones.

    A hidden count is summed up to a bound, which doubles with the level. So raising the level shows
    the error of both the sum and the integral. ``powers`` multiply some sites' log densities.
    """

    model: Model
    cases: Cases
    level: int = 0
    largest_count: int = 0
    powers: Mapping[str, float] = field(default_factory=dict)

    @property
    def dimensions(self) -> int:
        return len(self.cases.factor.integrated)

    @cached_property
    def sizes(self) -> list[int]:
        levels = (self.model.sites[latent.site].levels for latent in self.cases.factor.summed)
        return [own or (self.largest_count + 32) * 2**self.level for own in levels]

    @property
    def unbounded(self) -> int:
        return sum(not self.model.sites[latent.site].levels for latent in self.cases.factor.summed)

    @property
    def within_limits(self) -> bool:
        return self.dimensions <= MAX_DIMENSIONS and prod(self.sizes) <= MAX_SETTINGS

    @cached_property
    def rule(self) -> tuple[Tensor, Tensor]:
        """Standard nodes ``(node, dimension)``, and their log weights."""
        nodes, weights = rule(self.dimensions, min(self.level, finest_level(self.dimensions)))
        return torch.tensor(nodes), torch.tensor(weights)

    @property
    def width(self) -> int:
        return prod(self.sizes) * len(self.rule[0])

    @staticmethod
    def of(model: Model, cases: Cases, values: Values, powers: Mapping[str, float]) -> Quadrature:
        """The coarsest one, for some of a table's ``values``."""
        seen = [np.nanmax(values.get(own.site, 0), initial=0) for own in cases.factor.summed]
        made = Quadrature(model, cases, 0, int(max(seen, default=0)), powers)
        if not made.within_limits:
            hidden = dict.fromkeys(latent.site for latent in cases.factor.unknown)
            raise CausalExemptError(
                f"Row {cases.rows[0]} leaves too much of {quoted(hidden)} unknown at once. The "
                f"limits are {MAX_DIMENSIONS} continuous dimensions and {MAX_SETTINGS:,} discrete "
                "settings. Give their columns, or leave out rows with many gaps."
            )
        return made

    def finer(self) -> Quadrature | None:
        exact = not self.dimensions and not self.unbounded
        too_many = self.level and prod(self.sizes) * 2**self.unbounded > 4 * MAX_SETTINGS
        if exact or too_many or self.level >= finest_level(self.dimensions):
            return None
        return replace(self, level=self.level + 1)

    def integrals(self, draws: int = 1) -> Iterator[Integral]:
        """Integrals over as many cases as fit in memory beside so many draws."""
        plate = self.model.structure.plate_size
        step = max(_CELLS_AT_ONCE // (self.width * draws) // plate, 1) * plate
        for start in range(0, len(self.cases.table), step):
            yield Integral(self, slice(start, start + step))


class Integral:
    """Adaptive quadrature for some of the cases. ``theta`` is ``(draw, *shape)`` for each name."""

    def __init__(self, quadrature: Quadrature, part: slice) -> None:
        self.quadrature, self.part, self.factor = quadrature, part, quadrature.cases.factor
        self.model, self.table = quadrature.model, quadrature.cases.table[part]
        self.location_scale = LocationScale(quadrature.dimensions)
        self.roots: Tensor | None = None
        sites, factor = self.model.sites, self.factor
        # What the factor does not read gets any valid value, so that it need not be computed.
        cells = {n: list(own[0]) for n, own in dependence_of(self.model).sample.items()}
        scored = {name: [False] * len(sites[name].latents) for name in cells}
        for name, index in factor.hidden:
            cells[name][index] = np.nan
        for (name, index), column in zip(factor.inputs, self.table.T, strict=True):
            there = ~np.isnan(column)
            # A gap takes a value that is surely in the support, and is not scored.
            cells[name][index] = np.where(
                there, column, np.append(column[there][:1], cells[name][index])[0]
            )
            if (name, index) in factor.plan.inverted:
                scored[name][index // sites[name].span] = there if not there.all() else True
        settings = np.indices(quadrature.sizes).reshape(-1, prod(quadrature.sizes), 1, 1)
        for latent, level in zip(factor.summed, settings, strict=True):
            site = sites[latent.site]
            scored[site.name][place := site.latents.index(latent)] = True
            own = [level] if site.span == 1 else [level == n for n in range(site.span)]
            cells[site.name][place * site.span : (place + 1) * site.span] = own
        self.forced = {name: _side_by_side(own).double() for name, own in cells.items()}
        self.scored = {n: _side_by_side(own) for n, own in scored.items() if any(map(np.any, own))}

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the table that it covers, and each one's case within it."""
        cases = self.quadrature.cases
        own = (cases.case >= self.part.start) & (cases.case < self.part.stop)
        return cases.rows[own], cases.case[own] - self.part.start

    @property
    def points(self) -> Tensor:
        return self.location_scale.place(self.quadrature.rule[0][:, None])[0]

    def given(self, theta: Tensors, points: Tensor) -> Given:
        noise = dict(zip(self.factor.integrated, points.unbind(-1), strict=True))
        spread = {name: own[:, None, None, None] for name, own in theta.items()}
        return Given(self.model.structure, noise, spread, self.forced)

    @property
    def iterates(self) -> bool:
        """Whether ``log_mass`` has a gradient only when it is given the roots."""
        return any(not equations.affine for equations in self.factor.plan.cases)

    def solve(self, theta: Tensors) -> Tensor:
        """The roots of the equations at the nodes. The search starts from the previous roots."""
        equations = self.factor.plan.cases[0]
        given = self.given(theta, self.points)
        if self.roots is not None:
            start = self.roots.nan_to_num(0)[:1].unbind(-1)
            given = replace(
                given, noise={**given.noise, **dict(zip(equations.solved_rows, start, strict=True))}
            )
        roots, weights = equations.solve(given)
        self.roots = roots.masked_fill(weights.isinf().any(-1, keepdim=True), torch.nan)
        return self.roots

    def terms(
        self, theta: Tensors, points: Tensor, roots: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Given]:
        """Each site's log density at the points, and the noise with the equations solved."""
        structure, plan, given = self.model.structure, self.factor.plan, self.given(theta, points)
        if roots is None:
            noise, terms = plan.solve(structure, given.noise, given.theta, self.forced)
        else:
            solution, weights = plan.cases[0].polish(given, roots)
            noise = {
                **given.noise,
                **dict(zip(plan.cases[0].solved_rows, solution.unbind(-1), strict=True)),
            }
            terms = {plan.cases[0].columns[-1][0]: weights.sum(-1)}
        for name, each in structure.log_density(
            self.forced, given.theta, self.scored, noise
        ).items():
            each = each if self.scored[name].all() else each.where(self.scored[name], 0)
            each = each[..., 0] if each.shape[-1] == 1 else each.sum(-1)
            terms[name] = terms[name] + each if name in terms else each
        asked = dict.fromkeys((name, "natural") for name, _ in self.factor.checked)
        found = structure.evaluate(noise, given.theta, self.forced, asked) if asked else {}
        for name, index in self.factor.checked:
            own, seen = found[name, "natural"][..., index], self.forced[name][..., index]
            tolerance = self.model.rounding[name][index].evidence_tolerance(seen.numpy())
            whole = (own == own.round()) & (seen == seen.round())
            met = (own - seen).abs() <= torch.tensor(tolerance) * ~whole
            terms[name] = terms.get(name, 0) + met.double().log()
        return {n: terms[n] for n in self.model.sites if n in terms}, replace(given, noise=noise)

    def joint(self, terms: dict[str, Tensor], extra: Tensor | None = None) -> Tensor:
        """The sum of some terms, with all four axes."""
        total = reduce(
            add, sorted([*terms.values(), *([] if extra is None else [extra])], key=Tensor.numel)
        )
        shape = (1, prod(self.quadrature.sizes), 1, len(self.table))
        return total.expand(np.broadcast_shapes(total.shape, shape))

    def log_mass(self, theta: Tensors, roots: Tensor | None = None) -> Tensor:
        """What each point adds to its case's likelihood. NaN is as impossible as -inf."""
        nodes, log_weights = self.quadrature.rule
        points, volume = self.location_scale.place(nodes[:, None])
        extra = log_normal(points).sum(-1) + volume + log_weights[:, None]
        terms = self.terms(theta, points, roots)[0]
        terms |= {n: power * terms[n] for n, power in self.quadrature.powers.items() if n in terms}
        return self.joint(terms, extra if nodes.numel() else None)

    @torch.no_grad()
    def adapt(self, theta: Tensors, tolerance: float = 0.02) -> Tensor:
        """Centre the rule on each case's posterior, and return ``log_mass`` there."""
        mass = or_impossible(self.log_mass(theta))
        for step in range(40 if self.quadrature.dimensions else 0):
            before = copy(self.location_scale)
            if (
                self.location_scale.update(*self.quadrature.rule, mass, fit_normal=step < 4)
                < tolerance
            ):
                self.location_scale = before
                break
            mass = or_impossible(self.log_mass(theta))
        return mass

    @torch.no_grad()
    def culprit(self, theta: Tensors, points: Tensor, case: int) -> tuple[int, str]:
        """The first row of an impossible case, and the site that rules it out."""
        rows, cases = self.rows
        terms, so_far = self.terms(theta, points)[0], {}
        for name, term in terms.items():
            so_far[name] = term
            possible = or_impossible(self.joint(so_far))[..., case].flatten(1).isfinite().any(1)
            if name in self.factor.names and not possible.all():
                break
        return int(rows[cases == case][0]), name


def or_impossible(log_mass: Tensor) -> Tensor:
    """The log mass, with -inf in place of anything that is not finite."""
    return log_mass.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def _side_by_side(columns: list) -> Tensor:
    return torch.tensor(np.stack(np.broadcast_arrays(*columns), -1))
