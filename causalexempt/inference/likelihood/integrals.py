"""The sum and integral of a factor over its hidden variables, for some cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.likelihood.factors import Cases
from causalexempt.inference.likelihood.integrand import Integrand, Parameters
from causalexempt.inference.likelihood.inversion import Inversion, find_roots
from causalexempt.inference.likelihood.quadrature import (
    MAX_DIMENSIONS,
    Anchors,
    finest_level,
    rule,
)
from causalexempt.inference.likelihood.tracing import recorded
from causalexempt.scm.model import Model
from causalexempt.scm.program import Values

MAX_SETTINGS = 2**12
_CELLS_AT_ONCE = 2**18


class Layout:
    """The settings of a factor's discrete variables, and the rule for its continuous ones.

    A hidden count is summed up to a bound, which doubles with the level. Raising the level so
    shows the error of both kinds of approximation.
    """

    def __init__(self, model: Model, cases: Cases, values: Values, level: int) -> None:
        factor, sites = cases.factor, model.sites
        self.model, self.cases, self.values, self.level = model, cases, values, level
        self.dimensions = len(factor.integrated)
        self.unbounded = sum(not sites[name].levels for name, _ in factor.summed)
        self.sizes = [
            sites[name].levels or int(np.nanmax(values.get(name, 0), initial=0) + 32) * 2**level
            for name, _ in factor.summed
        ]
        if not level and (self.dimensions > MAX_DIMENSIONS or prod(self.sizes) > MAX_SETTINGS):
            hidden = dict.fromkeys(name for name, _ in (*factor.summed, *factor.integrated))
            raise CausalExemptError(
                f"Row {cases.rows[0]} leaves too much of {quoted(hidden)} unknown at once. The "
                f"limits are {MAX_DIMENSIONS} continuous dimensions and {MAX_SETTINGS:,} discrete "
                "settings. Give their columns, or leave out rows with many gaps."
            )
        nodes, log_weights = rule(self.dimensions, min(level, finest_level(self.dimensions)))
        self.nodes, self.log_weights = torch.tensor(nodes), torch.tensor(log_weights)
        self.width = prod(self.sizes) * len(nodes)

    @property
    def exact(self) -> bool:
        return not self.dimensions and not self.unbounded

    def finer(self) -> Layout | None:
        if self.exact or self.level >= finest_level(self.dimensions):
            return None
        if (
            self.unbounded
            and self.level
            and prod(self.sizes) * 2**self.unbounded > 4 * MAX_SETTINGS
        ):
            return None
        return Layout(self.model, self.cases, self.values, self.level + 1)

    def integrals(self, parameters: Parameters, width: int = 0) -> Iterator[Integral]:
        """Integrals over as many cases as fit in memory, at ``width`` points each or more."""
        seats = self.model.program.seats
        step = max(_CELLS_AT_ONCE // max(self.width, width) // seats, 1) * seats
        for start in range(0, len(self.cases.table), step):
            yield Integral(self, slice(start, start + step), parameters)


class Integral:
    """Adaptive quadrature for a stretch of cases. Points are ``(setting * node, case, column)``."""

    def __init__(self, layout: Layout, stretch: slice, parameters: Parameters) -> None:
        self.layout, self.stretch = layout, stretch
        integrand = Integrand(layout.model, layout.cases.factor, layout.cases.table[stretch])
        self.settings = torch.tensor(list(product(*map(range, layout.sizes)))).double()
        self.anchors = Anchors(len(self.settings), integrand.size, layout.dimensions)
        self._place()
        self.inversion = Inversion(integrand, parameters, self.points)
        self.roots = self.inversion.origin(self.points)
        self._newton: Callable[..., Sequence[Tensor]] = self.inversion.newton
        self._joint: Callable[..., Sequence[Tensor]] = lambda *at: [self.inversion.log_joint(*at)]

    def record(self, parameters: Parameters, other: Parameters) -> None:
        """Spend a second now, to make many later calls faster."""
        names = list(parameters)

        def faster(function: Callable[..., Sequence[Tensor]]) -> Callable[..., Sequence[Tensor]]:
            replay = recorded(
                lambda *args: function(dict(zip(names, args, strict=False)), *args[-2:]),
                [*parameters.values(), self.points, self.roots],
                [*other.values(), self.points + self.nudge, self.roots + 0.1],
            )
            return lambda given, *at: replay(*(given[name] for name in names), *at)

        if self.layout.dimensions:
            self._joint = faster(self._joint)
        if not self.inversion.affine:
            self._newton = faster(self._newton)

    @property
    def nudge(self) -> Tensor:
        """A small change to a point that leaves its discrete levels alone."""
        return 0.1 * (torch.arange(self.points.shape[-1]) >= len(self.layout.sizes))

    def spread(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The points at standard ``nodes (node, case or 1, dimension)``, and their log volumes."""
        placed, volume = self.anchors.place(nodes)
        levels = self.settings[:, None, None].expand(*placed.shape[:3], -1)
        return torch.cat([levels, placed], -1).flatten(0, 1), volume.expand(placed.shape[:3])

    def solve(self, parameters: Parameters, points: Tensor, start: Tensor) -> Tensor:
        if self.inversion.affine:
            return start
        return find_roots(lambda at: self._newton(parameters, points, at), start)

    def log_mass(self, parameters: Parameters) -> Tensor:
        """What each point adds to its case's likelihood."""
        self.roots = self.solve(parameters, self.points, self.roots)
        return or_impossible(self._joint(parameters, self.points, self.roots)[0] + self.log_weights)

    def adapt(self, parameters: Parameters, tolerance: float = 0.02, steps: int = 40) -> Tensor:
        """Centre the rule on each case's posterior, and return ``log_mass`` there."""
        mass = self.log_mass(parameters)
        for _ in range(steps if self.layout.dimensions else 0):
            by_setting = mass.unflatten(0, (len(self.settings), -1))
            moved = self.anchors.update(self.layout.nodes, by_setting)
            self._place()
            mass = self.log_mass(parameters)
            if moved < tolerance:
                break
        return mass

    def _place(self) -> None:
        self.points, volume = self.spread(self.layout.nodes[:, None])
        self.log_weights = (volume + self.layout.log_weights[:, None]).flatten(0, 1)


def or_impossible(log_mass: Tensor) -> Tensor:
    return log_mass.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
