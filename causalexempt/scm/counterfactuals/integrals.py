"""The sum and integral of a factor over what is hidden, by adaptive quadrature.

Tensors have the axes ``(draw, setting, node, case)``: a draw of the parameters, a setting of the
discrete latents, and a point in the noise of the continuous ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from itertools import product
from math import inf, nan, prod

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.scm.counterfactuals.factors import Cases
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.equations import Knowns, log_normal
from causalexempt.scm.structure.structural import Tensors, stacked
from causalexempt.scm.values.sites import Values
from causalexempt.scm.values.sobol import as_noise, sobol

# Only limits on memory and work.
_MAX_DIMENSIONS = 16
_MAX_SETTINGS = 2**12
_MAX_NODES = 2**13
_CELLS_AT_ONCE = 2**18
# The nodes along each dimension of a product rule, by level. Past four dimensions even the second
# level has thousands of nodes, so Sobol points take over.
_ORDERS = (3, 5, 9, 17, 33, 65, 129, 257, 513, 1025)
_PRODUCT_DIMENSIONS = 4
# In standard deviations of the rule. From further off, moments take many steps to arrive.
_FAR = 0.25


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

    @staticmethod
    def of(model: Model, cases: Cases, values: Values, powers: Mapping[str, float]) -> Quadrature:
        """The coarsest one, for some of a table's ``values``."""
        seen = [np.nanmax(values.get(latent.site, 0), initial=0) for latent in cases.factor.summed]
        coarsest = Quadrature(model, cases, 0, int(max(seen, default=0)), powers)
        if not coarsest.within_limits:
            hidden = dict.fromkeys(latent.site for latent in cases.factor.unknown)
            raise CausalExemptError(
                f"Row {cases.rows[0]} leaves too much of {quoted(hidden)} unknown at once. The "
                f"limits are {_MAX_DIMENSIONS} continuous dimensions and {_MAX_SETTINGS:,} "
                "discrete settings. Give their columns, or leave out rows with many gaps."
            )
        return coarsest

    @property
    def dimensions(self) -> int:
        return len(self.cases.factor.integrated)

    @cached_property
    def levels(self) -> list[int | None]:
        """How many values each discrete latent has, or None for a count."""
        return [self.model.sites[latent.site].levels for latent in self.cases.factor.summed]

    @property
    def sizes(self) -> list[int]:
        return [levels or (self.largest_count + 32) * 2**self.level for levels in self.levels]

    @property
    def settings(self) -> int:
        return prod(self.sizes)

    @property
    def within_limits(self) -> bool:
        return self.dimensions <= _MAX_DIMENSIONS and self.settings <= _MAX_SETTINGS

    @property
    def finest_level(self) -> int:
        if self.dimensions > _PRODUCT_DIMENSIONS:
            return 5
        return sum(order**self.dimensions <= _MAX_NODES for order in _ORDERS) - 1

    @cached_property
    def rule(self) -> tuple[Tensor, Tensor]:
        """Standard nodes ``(node, dimension)``, and their log weights."""
        return _rule(self.dimensions, min(self.level, self.finest_level))

    @property
    def width(self) -> int:
        return self.settings * len(self.rule[0])

    def finer(self) -> Quadrature | None:
        counts = self.levels.count(None)
        exact = not self.dimensions and not counts
        too_many = self.level and self.settings * 2**counts > 4 * _MAX_SETTINGS
        if exact or too_many or self.level >= self.finest_level:
            return None
        return replace(self, level=self.level + 1)

    def integrals(self, draws: int = 1) -> Iterator[Integral]:
        """Integrals over as many cases as fit in memory beside so many draws."""
        plate = self.model.structure.plate_size
        step = max(_CELLS_AT_ONCE // (self.width * draws * plate), 1) * plate
        for start in range(0, len(self.cases.table), step):
            yield Integral(self, slice(start, start + step))


class Integral:
    """Adaptive quadrature for some of the cases. ``theta`` is ``(draw, *shape)`` for each name.

    Attributes
    ----------
    summed
        The value of each hidden discrete column, in each setting.
    forced
        Each site's values, with NaN where they follow from the noise.
    scored
        For each site that has a density here, which of its latents count in each case.
    """

    def __init__(self, quadrature: Quadrature, part: slice) -> None:
        self.quadrature = quadrature
        self.part = part
        self.model = model = quadrature.model
        self.factor = factor = quadrature.cases.factor
        self.table = quadrature.cases.table[part]
        self.location_scale = LocationScale(quadrature.dimensions)
        self.roots: Tensor | None = None
        self.summed = {}
        settings = torch.tensor(np.indices(quadrature.sizes)).view(-1, quadrature.settings, 1, 1)
        for latent, level in zip(factor.summed, settings, strict=True):
            columns = model.structure.drawn_by(latent)
            for place, column in enumerate(columns):
                # Several columns are one-hot.
                self.summed[column] = level if len(columns) == 1 else level == place
        # What the factor does not read gets any valid value, so that it need not be computed.
        cells = dict(model.column_graph.nodes("example")) | dict.fromkeys(factor.hidden, nan)
        scored = dict.fromkeys(self.summed, np.True_)
        for column, values in zip(factor.inputs, self.table.T, strict=True):
            there = ~np.isnan(values)
            # A gap takes a value that is surely in the support, and is not scored.
            cells[column] = np.where(there, values, next(iter(values[there]), cells[column]))
            if column in factor.plan.inverted and there.any():
                scored[column] = np.True_ if there.all() else there
        cells |= self.summed
        self.forced = {}
        self.scored = {}
        for name, site in model.sites.items():
            self.forced[name] = stacked(
                torch.as_tensor(cells[column], dtype=torch.float64) for column in site.components
            )
            if scored.keys() & site.components:
                firsts = site.components[:: site.span]
                self.scored[name] = stacked(
                    torch.tensor(scored.get(first, False)) for first in firsts
                )

    @property
    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the table that it covers, and each one's case within it."""
        cases = self.quadrature.cases
        case = cases.case - self.part.start
        covered = (case >= 0) & (case < len(self.table))
        return cases.rows[covered], case[covered]

    @property
    def points(self) -> Tensor:
        return self.location_scale.place(self.quadrature.rule[0][:, None])[0]

    @property
    def iterates(self) -> bool:
        """Whether ``log_mass`` has a gradient only when it is given the roots."""
        return not all(equations.affine for equations in self.factor.plan.cases)

    def solve(self, theta: Tensors) -> Tensor:
        """The roots of the equations at the nodes. The search starts from the previous roots."""
        equations = self.factor.plan.cases[0]
        knowns = self._knowns(theta, self.points)
        if self.roots is not None:
            knowns = equations.moved_to(self.roots[:1].nan_to_num(0), knowns)
        roots, weights = equations.solve(knowns)
        self.roots = roots.masked_fill(weights.isinf().any(-1)[..., None, None], nan)
        return self.roots

    def terms(
        self, theta: Tensors, points: Tensor, roots: Tensor | None = None
    ) -> tuple[dict[str, Tensor], Knowns]:
        """Each site's log density at the points, and the noise with the equations solved."""
        solved, terms = self.factor.plan.solve(self._knowns(theta, points), roots)
        structure = self.model.structure
        densities = solved.simulate(self.scored, "log_prob")
        # These run at each step of a sampler, so a mask or a sum that does nothing is left out.
        for name, density in densities.items():
            if not self.scored[name].all():
                density = density.where(self.scored[name], 0)
            density = density[..., 0] if density.size(-1) == 1 else density.sum(-1)
            terms[name] = terms[name] + density if name in terms else density
        if checked := self.factor.checked:
            for (name, index), natural in zip(checked, solved.natural(checked), strict=True):
                seen = self.forced[name][..., index].numpy()
                met = self.model.rounding[name][index].agrees(natural.numpy(force=True), seen)
                terms[name] = terms.get(name, 0) + torch.tensor(met).double().log()
        return {name: terms[name] for name in structure.sites if name in terms}, solved

    def joint(self, terms: Tensors, *others: Tensor) -> Tensor:
        """The sum of some terms, with all four axes."""
        total = reduce(torch.add, sorted([*terms.values(), *others], key=Tensor.numel))
        shape = (1, self.quadrature.settings, 1, len(self.table))
        return total.expand(np.broadcast_shapes(total.shape, shape))

    def log_mass(self, theta: Tensors, roots: Tensor | None = None) -> Tensor:
        """What each point adds to its case's likelihood. NaN is as impossible as -inf."""
        nodes, log_weights = self.quadrature.rule
        points, volume = self.location_scale.place(nodes[:, None])
        terms, _ = self.terms(theta, points, roots)
        for name, power in self.quadrature.powers.items():
            if name in terms:
                terms[name] = power * terms[name]
        if not nodes.numel():
            return self.joint(terms)
        return self.joint(terms, log_normal(points).sum(-1) + volume + log_weights[:, None])

    @torch.no_grad()
    def adapt(self, theta: Tensors, tolerance: float = 0.02) -> Tensor:
        """Centre the rule on each case's posterior, and return ``log_mass`` there."""
        mass = or_impossible(self.log_mass(theta))
        if not self.quadrature.dimensions:
            return mass
        for step in range(40):
            moved = copy(self.location_scale)
            if moved.update(*self.quadrature.rule, mass, fit_normal=step < 4) < tolerance:
                break
            self.location_scale = moved
            mass = or_impossible(self.log_mass(theta))
        return mass

    @torch.no_grad()
    def culprit(self, theta: Tensors, points: Tensor, case: int) -> tuple[int, str]:
        """The first row of an impossible case, and the site that rules it out."""
        rows, cases = self.rows
        so_far = {}
        for name, term in self.terms(theta, points)[0].items():
            so_far[name] = term
            possible = self.joint(so_far)[..., case].isfinite().any((1, 2))
            if name in self.factor.names and not possible.all():
                break
        return int(rows[cases == case][0]), name

    def _knowns(self, theta: Tensors, points: Tensor) -> Knowns:
        noise = dict(zip(self.factor.integrated, points.unbind(-1), strict=True))
        by_draw = {name: theta[name][:, None, None, None] for name in theta}
        return Knowns(self.model.structure, noise, by_draw, self.forced)


def or_impossible(log_mass: Tensor) -> Tensor:
    """The log mass, with -inf in place of anything that is not finite."""
    return log_mass.nan_to_num(-inf, -inf, -inf)


@cache
def _rule(dimensions: int, level: int) -> tuple[Tensor, Tensor]:
    """Nodes ``(node, dimension)`` and log weights for the integral of f(x) dx, f about normal."""
    if dimensions > _PRODUCT_DIMENSIONS:
        half = as_noise(sobol(dimensions, 2 ** (7 + level), [level])).T
        # Exact first and second moments make the rule's error vanish for a normal f.
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        nodes = np.vstack([half, -half])
        weights = np.full(len(nodes), 1 / len(nodes))
    else:
        order = _ORDERS[level]
        if order <= 9:
            line, mass = np.polynomial.hermite_e.hermegauss(order)
        else:
            # Even steps cope better than Gauss-Hermite with kinks and with several peaks.
            line = np.linspace(-1, 1, order) * min(np.sqrt(np.pi * order / 2), 10)
            mass = np.exp(-(line**2) / 2)
        nodes = np.array(list(product(line, repeat=dimensions)))
        weights = np.prod(list(product(mass / mass.sum(), repeat=dimensions)), axis=1)
    log_weights = np.log(weights) + (nodes**2).sum(axis=1) / 2 + dimensions * np.log(2 * np.pi) / 2
    return torch.tensor(nodes), torch.tensor(log_weights)


class LocationScale:
    """Where adaptive quadrature puts its nodes, for each ``(draw, setting, case)``.

    It holds the mean of the latents' posterior, and a square root of its covariance.
    """

    def __init__(self, dimensions: int) -> None:
        self.mean = torch.zeros(1, 1, 1, dimensions).double()
        self.root = torch.diag_embed(self.mean + 1)

    def place(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Points ``(draw, setting, node, case, dimension)`` at standard nodes, and log volumes."""
        points = self.mean[:, :, None] + (self.root[:, :, None] * nodes[..., None, :]).sum(-1)
        return points, self.root.diagonal(0, -2, -1).log().sum(-1)[:, :, None]

    def update(
        self, nodes: Tensor, log_weights: Tensor, log_mass: Tensor, fit_normal: bool
    ) -> float:
        """Move to the moments that ``log_mass[draw, setting, node, case]`` shows. Return how far.

        With ``fit_normal``, a rule that is far off goes to the normal whose log density best fits
        the integrand at the nodes. For a linear-Gaussian model that is the posterior itself.
        """
        log_mass = log_mass.mT
        eye = torch.eye(nodes.shape[1]).double()
        weights = log_mass.softmax(-1).nan_to_num(0)
        squares = (nodes[:, :, None] * nodes[:, None]).flatten(1)
        shift = weights @ nodes
        second = (weights @ squares).unflatten(-1, eye.shape)
        # A quarter of the shift is left in, so that the rule widens while it is still travelling.
        spread = second - 0.75 * shift[..., :, None] * shift[..., None, :]
        # Mass on one node says only that the posterior is narrower than the nodes' spacing.
        floor = (0.1 - _least_eigenvalue(spread)).clamp(min=0)
        spread = (spread + floor * eye).where(weights.any(-1)[..., None, None], eye)
        moved = torch.maximum(shift.abs().amax(-1), (spread - eye).abs().amax((-1, -2)))
        far = moved > _FAR
        if fit_normal and far.any():
            terms = torch.cat([nodes, -squares / 2, torch.ones_like(nodes[:, :1])], 1)
            fitted = ((log_mass - log_weights) @ terms.pinverse().T).nan_to_num(0, 0, 0)
            precision = fitted[..., len(eye) : -1].unflatten(-1, eye.shape)
            refits = far[..., None, None] & (_least_eigenvalue(precision) > 0.1)
            covariance = precision.where(refits, eye).inverse()
            peak = (covariance * fitted[..., None, : len(eye)]).sum(-1)
            shift = peak.where(refits[..., 0], shift)
            spread = torch.where(refits, (covariance + covariance.mT) / 2, spread)
        self.mean = self.mean + (self.root * shift[..., None, :]).sum(-1)
        root = spread.sqrt() if len(eye) == 1 else torch.linalg.cholesky_ex(spread)[0]
        self.root = (self.root[..., None] * root[..., None, :, :]).sum(-2)
        # A setting that carries next to none of a case's mass need not settle.
        matters = log_mass.logsumexp(-1).softmax(1).nan_to_num(0) > 1e-9
        return float((moved * matters).max())


def _least_eigenvalue(matrix: Tensor) -> Tensor:
    if matrix.shape[-1] == 1:
        return matrix
    return torch.linalg.eigvalsh(matrix)[..., :1, None]
