"""Some parameters as one unconstrained vector, and their prior."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from causalexempt.errors import CausalExemptError
from causalexempt.scm.couplings.families import unwrapped
from causalexempt.scm.structure.structural import StructuralModel


class Prior:
    """Maps points, which are vectors that may take any value, to values of the parameters.

    Attributes
    ----------
    shapes
        The shape of each parameter's part of a point.
    logit_offsets
        A coordinate less its offset is the logit of a share: of an interval, or of what is left of
        a simplex as a stick is broken. It is NaN for other coordinates.
    """

    def __init__(self, structure: StructuralModel, names: Sequence[str]) -> None:
        self.structure = structure
        self.shapes: dict[str, torch.Size] = {}
        # Most priors are fixed normals, which cost one operation together.
        self._normal: set[str] = set()
        offsets, moments = [], []

        def measure(name: str, fn: Any) -> Tensor:
            if fn.support.is_discrete:
                raise CausalExemptError(
                    f"The parameter {name!r} is discrete, and only continuous ones can be fitted. "
                    "If each person has their own, move it into the plate of people; if not, set "
                    "it with scm.do."
                )
            value, support = structure.parameters[name], fn.support
            shape = self.shapes[name] = biject_to(support).inverse_shape(value.shape)
            while isinstance(support, constraints.independent):
                support = support.base_constraint
            offset: Any = 0 if isinstance(support, constraints.interval) else np.nan
            if support is constraints.simplex:
                offset = np.log(np.arange(shape[-1], 0, -1))
            offsets.append(np.broadcast_to(offset, shape).ravel())
            plain = unwrapped(fn)
            alone = not structure.mechanisms[name].parameters and name not in structure.weights
            if alone and type(plain) is dist.Normal:
                self._normal.add(name)
            pair = (plain.loc, 1 / plain.scale) if name in self._normal else torch.zeros(2)
            moments.append(torch.stack([own.expand(shape).flatten() for own in pair]))
            return value

        structure.each_prior(names, measure)
        self.logit_offsets = np.concatenate(offsets)
        self._loc, self._inverse_scale = torch.cat(moments, 1)
        self.size = len(self.logit_offsets)

    def constrain(self, points: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The parameters ``(draw, *shape)`` at ``points[draw]``, and each point's log prior."""
        if self.structure.fallback is None and len(points) > 1:
            return torch.vmap(self._constrain)(points)
        values, terms = zip(*map(self._constrain, points), strict=True)
        return {n: torch.stack([own[n] for own in values]) for n in self.shapes}, torch.stack(terms)

    def _constrain(self, point: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        parts = point.split([shape.numel() for shape in self.shapes.values()])
        free, values = dict(zip(self.shapes, parts, strict=True)), dict[str, Tensor]()
        constant = (self._inverse_scale[self._inverse_scale > 0] / (2 * np.pi) ** 0.5).log().sum()
        terms = [constant - ((point - self._loc) * self._inverse_scale).square().sum() / 2]

        def place(name: str, fn: Any) -> Tensor:
            if name in self._normal:
                return values.setdefault(name, free[name].reshape(self.shapes[name]))
            transform, own = biject_to(fn.support), free[name].reshape(self.shapes[name])
            value = values[name] = transform(own)
            power, term = self.structure.weights.get(name, 1), fn.log_prob(value).sum()
            terms.append(term if power == 1 else power * term)
            if value is not own:
                terms.append(transform.log_abs_det_jacobian(own, value).sum())
            return value

        self.structure.each_prior(self.shapes, place)
        return values, torch.stack(terms).sum()

    def median(self, draws: int) -> np.ndarray:
        """The point at the median of so many draws from each prior, by torch's generator."""
        parts = []

        def middle(name: str, fn: Any) -> Tensor:
            transform = biject_to(fn.support)
            drawn = transform.inv(fn.sample((draws,))).nan_to_num(0, 30, -30)
            parts.append(drawn.median(dim=0).values)
            return transform(parts[-1])

        self.structure.each_prior(self.shapes, middle)
        return torch.cat([part.reshape(-1) for part in parts]).numpy()
