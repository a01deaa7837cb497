"""The parameters as one unconstrained vector, and their prior."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to

from causalexempt.errors import CausalExemptError
from causalexempt.scm.handler import Call, Enough, execute
from causalexempt.scm.model import Model
from causalexempt.scm.precision import Float64


class Prior:
    """Maps ``point``, a vector that may take any value, to ``flat``, the parameters end to end."""

    def __init__(self, model: Model) -> None:
        self.program = model.program
        self.shapes = {name: self.program.parameters[name].shape for name in model.free_parameters}
        self.free_shapes: dict[str, torch.Size] = {}

        def measure(name: str, fn: Any) -> Tensor:
            if fn.support.is_discrete:
                raise CausalExemptError(
                    f"The parameter {name!r} is discrete, and only continuous ones can be fitted. "
                    "If each person has their own, move it into the plate of people; if not, set "
                    "it with scm.do."
                )
            self.free_shapes[name] = biject_to(fn.support).inverse_shape(self.shapes[name])
            return self.program.parameters[name]

        self._each(measure)
        self.size = sum(shape.numel() for shape in self.free_shapes.values())

    def constrain(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The parameters, and the log prior density of ``point``."""
        parts, values, terms = _split(point, self.free_shapes), {}, []

        def place(name: str, fn: Any) -> Tensor:
            transform = biject_to(fn.support)
            value = values[name] = transform(parts[name])
            terms.append(fn.log_prob(value).sum())
            terms.append(transform.log_abs_det_jacobian(parts[name], value).sum())
            return value

        self._each(place)
        flat = torch.cat([values[name].reshape(-1) for name in self.shapes])
        return flat, torch.stack(terms).sum()

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        return {**self.program.parameters, **_split(flat, self.shapes)}

    def median(self, draws: int) -> np.ndarray:
        """The point at the median of so many draws from each prior, by torch's generator."""
        parts = {}

        def middle(name: str, fn: Any) -> Tensor:
            transform = biject_to(fn.support)
            drawn = transform.inv(fn.sample((draws,))).nan_to_num(0, 30, -30)
            parts[name] = drawn.median(dim=0).values
            return transform(parts[name])

        self._each(middle)
        return torch.cat([parts[name].reshape(-1) for name in self.free_shapes]).numpy()

    def _each(self, choose: Callable[[str, Any], Tensor]) -> None:
        """Run the program as far as its last parameter, with ``choose`` giving their values."""
        program, left = self.program, set(self.shapes)
        normal = torch.zeros(program.seats, program.noise_size)

        def parameter(name: str, fn: Any) -> Tensor:
            if name not in left:
                return program.parameters[name]
            value = choose(name, fn)
            left.remove(name)
            if not left:
                raise Enough
            return value

        def visit(call: Call) -> Tensor:
            return program.value(call, normal, {})

        with Float64() as mode:
            execute(program.source, mode, visit, parameter)


def _split(vector: Tensor, shapes: dict[str, torch.Size]) -> dict[str, Tensor]:
    parts = vector.split([shape.numel() for shape in shapes.values()])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
