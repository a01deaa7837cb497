"""Parents' values as the columns of a regression: indicators, standard units and splines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from causalexempt.inference.graphs.recipe import Form, Variable

# Harrell's places for the five knots of a restricted cubic spline.
_KNOTS = np.array([0.05, 0.275, 0.5, 0.725, 0.95])
_FEW = 8


@dataclass(frozen=True)
class Term:
    """One parent, the curve in one parent, or the interaction of two."""

    parents: tuple[Variable, ...]
    curve: bool = False

    @property
    def name(self) -> str:
        joined = " * ".join(parent.name for parent in self.parents)
        return f"curve({joined})" if self.curve else joined

    @property
    def size(self) -> int:
        first, *rest = self.parents
        return first.bends if self.curve else first.width * (rest[0].width if rest else 1)

    @property
    def linear(self) -> bool:
        return not self.curve and len(self.parents) == 1

    def columns(self, values: Mapping[str, Tensor]) -> Tensor:
        """``(..., size)``."""
        first, *rest = (_plain(parent, values[parent.name]) for parent in self.parents)
        if self.curve:
            [parent] = self.parents
            return _spline(first, parent.knots) @ as_tensor(parent.mix)
        return (first[..., :, None] * rest[0][..., None, :]).flatten(-2) if rest else first

    def effect(self, values: Mapping[str, Tensor], weights: Tensor) -> Tensor:
        """``columns @ weights`` for one person, with what a level adds looked up in a table."""
        if self.curve and not self.parents[0].levels:
            x, own = (
                standardised(self.parents[0], values[self.parents[0].name]),
                self._cubic @ weights,
            )
            beyond = (x - as_tensor(self.parents[0].knots)).relu()
            return own[0] + x * own[1] + (beyond * beyond * beyond) @ own[2:]
        row: Any = None
        for parent in (parent for parent in self.parents if parent.levels):
            level = values[parent.name].long()
            row = level if row is None else row * len(parent.levels) + level
        found = (self._table @ weights)[0 if row is None else row]
        for parent in (parent for parent in self.parents if not parent.levels):
            found = found * standardised(parent, values[parent.name])
        return found

    @cached_property
    def _cubic(self) -> Tensor:
        """A curve's columns in terms of 1, x and the cube of what lies beyond each knot."""
        [parent] = self.parents
        natural = _natural(torch.eye(len(parent.knots), dtype=torch.float64), parent.knots)
        return torch.block_diag(torch.eye(2), natural) @ as_tensor(parent.mix)

    @cached_property
    def _table(self) -> Tensor:
        """The columns for each combination of levels, with other parents at one standard unit."""
        parents = [own if own.levels else Variable(own.name, "continuous") for own in self.parents]
        axes = [torch.arange(len(own.levels)) if own.levels else torch.ones(1) for own in parents]
        grid = zip(
            parents, torch.meshgrid(*(own.double() for own in axes), indexing="ij"), strict=True
        )
        return replace(self, parents=tuple(parents)).columns({p.name: v.flatten() for p, v in grid})


def terms_of(mechanism: Form, variables: Mapping[str, Variable]) -> list[Term]:
    return [
        *(Term((variables[name],)) for name in mechanism.parents),
        *(Term((variables[name],), curve=True) for name in mechanism.curves),
        *(Term((variables[a], variables[b])) for a, b in mechanism.pairs),
    ]


def design(terms: list[Term], values: Mapping[str, Tensor]) -> Tensor:
    blocks = [term.columns(values) for term in terms]
    people = torch.broadcast_shapes(*(block.shape[:-1] for block in blocks))
    return torch.cat([block.expand(*people, -1) for block in blocks], -1)


def effect(terms: list[Term], values: Mapping[str, Tensor], weights: Tensor) -> Tensor:
    """The sum of the terms, for one person.

    A fit has the same people at every step, so its design matrix is made once. In a simulation the
    people are new, and each term is cheaper alone, over the axes that it depends on, unless there
    are so many terms and equations that one product of matrices is.
    """
    many = len(terms) > _FEW and weights.shape[1:].numel() > _FEW // 2
    if terms and (many or torch.is_grad_enabled()):
        return design(terms, values) @ weights
    parts = zip(terms, weights.split([term.size for term in terms]) if terms else (), strict=True)
    return sum((term.effect(values, own) for term, own in parts), weights.new_zeros(()))


def as_tensor(numbers: object) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float64)


def standardised(variable: Variable, value: Tensor) -> Tensor:
    """A column's number in standard units. Ordered words are numbered by their position."""
    if variable.levels and variable.numbered:
        value = as_tensor(variable.levels)[value.long()]
    number = value.log() if variable.kind == "positive" else value.double()
    if variable.kind == "zero-inflated":
        number = (number / np.exp(variable.inside[0])).log1p()
    return (number - variable.centre) / variable.scale


def calibrated(variable: Variable, values: np.ndarray, people: np.ndarray) -> Variable:
    """The variable with its reference level, or its units and spline, taken from its values."""
    distinct, inverse = np.unique(values, return_inverse=True)
    shares = np.bincount(inverse, people) / people.sum()
    if variable.nominal:
        return replace(variable, reference=int(distinct[shares.argmax()]))
    if variable.kind in ("zero-inflated", "share"):
        ends = [
            end for end in ((0.0, 1.0) if variable.kind == "share" else (0.0,)) if end in distinct
        ]
        inner = ~np.isin(distinct, ends)
        linked = (logit if variable.kind == "share" else np.log)(distinct[inner])
        mean = np.average(linked, weights=shares[inner])
        spread = np.sqrt(np.average((linked - mean) ** 2, weights=shares[inner]))
        variable = replace(variable, ends=ends, inside=[float(mean), float(spread)])
    numbers = standardised(variable, as_tensor(distinct)).numpy()
    centre = shares @ numbers
    scale = np.sqrt(shares @ (numbers - centre) ** 2)
    variable = replace(variable, centre=float(centre), scale=float(scale))
    if len(numbers) < 3:
        return variable
    numbers = (numbers - centre) / scale
    knots = np.unique(numbers[np.searchsorted(shares.cumsum(), _KNOTS)])
    if len(knots) < 3 or len(numbers) <= len(_KNOTS):
        knots = np.unique(np.quantile(numbers, _KNOTS, method="inverted_cdf"))
    basis = _spline(as_tensor(numbers)[:, None], knots.tolist()).numpy()
    # Curves that are orthonormal to each other and to the line suit independent priors.
    triangle = np.linalg.qr(basis * np.sqrt(shares)[:, None], mode="r")
    mix = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
    return replace(variable, knots=knots.tolist(), mix=mix[:, 2:].tolist())


def _plain(variable: Variable, value: Tensor) -> Tensor:
    if not variable.nominal:
        return standardised(variable, value)[..., None]
    indicators = np.delete(np.eye(len(variable.levels)), variable.reference, axis=1)
    return as_tensor(indicators)[value.long()]


def _spline(x: Tensor, knots: list[float]) -> Tensor:
    """1, x and the natural cubic spline's other columns, which are straight outside the knots."""
    cubes = (x - as_tensor(knots)).clamp(min=0) ** 3
    return torch.cat([torch.ones_like(x), x, _natural(cubes, knots)], -1)


def _natural(cubes: Tensor, knots: list[float]) -> Tensor:
    at = as_tensor(knots)
    slopes = (cubes[..., :-1] - cubes[..., -1:]) / (at[-1] - at[:-1])
    return slopes[..., :-1] - slopes[..., -1:]
